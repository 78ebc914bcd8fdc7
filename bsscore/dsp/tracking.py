"""The direction of arrival (DOA) of each separated source over time."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bsscore.dsp.activity import Turn
from bsscore.dsp.doa import AZIMUTHS_DEG, find_peak_azimuths, normalise_observations, select_doa_bins
from bsscore.dsp.geometry import compute_steering_vectors
from bsscore.stft import Stft, from_planes
from bsscore.util.arrays import Real

DOA_HOP_S = 0.5
_WINDOW_MS = 32
_CHUNK_HOPS = 32  # that are transformed at a time
_GRID_STEP = 3  # in elements of `AZIMUTHS_DEG`
_SMOOTHING_WEIGHTS = (0.02, 0.5, 1, 0.5, 0.02)  # of the spatial spectra of consecutive hops


def track_directions(
    samples: Real, sources: Real, rate: int, positions: Real, activity: Sequence[Turn]
) -> Real:
    """Return each source's azimuth in degrees: shape (n_sources, n_hops), NaN outside its turns.

    Value k is for the `DOA_HOP_S` seconds from `k * DOA_HOP_S`. It is the peak of the steered response power
    with phase transform (SRP-PHAT) of the source's transfer function to the microphones.
    samples: (n_samples, n_mics). sources: (n_samples, n_sources). positions: (n_mics, 3), in metres.
    """
    stft, hop_length = Stft.from_ms(rate, _WINDOW_MS, _WINDOW_MS / 2), DOA_HOP_S * rate
    is_active = np.zeros((sources.shape[1], int(np.ceil(len(samples) / hop_length))), bool)
    for index, start_s, end_s in activity:
        first = min(round(start_s / DOA_HOP_S), is_active.shape[1] - 1)
        is_active[index, first : max(round(end_s / DOA_HOP_S), first + 1)] = True
    band = select_doa_bins(stft.frequencies_hz)
    bins = slice(band.start, band.stop, 2)  # adjacent bins are correlated
    grid_deg = AZIMUTHS_DEG[::_GRID_STEP]
    steering = compute_steering_vectors(positions, grid_deg, stft.frequencies_hz[bins].astype(np.float32))
    spectra = np.zeros((*is_active.shape, len(grid_deg)), np.float32)
    for first in range(0, is_active.shape[1], _CHUNK_HOPS):
        hops = slice(first, first + _CHUNK_HOPS)
        chunk = slice(int(hops.start * hop_length), int(hops.stop * hop_length))
        n_frames = stft.count_frames(len(samples[chunk]))
        x, s = (from_planes(stft.analyse(part[chunk])[bins], n_frames) for part in (samples, sources))
        edges = np.searchsorted(
            stft.get_frame_times_s(n_frames), DOA_HOP_S * np.arange(is_active[:, hops].shape[1])
        )
        edges = np.minimum(edges, n_frames - 1)
        power = s.real**2 + s.imag**2
        mixture_power = (x.real**2 + x.imag**2).mean(axis=1, keepdims=True)
        mask = power / (np.maximum(power.sum(axis=1, keepdims=True), mixture_power) + 1e-20)
        # A bin counts as far as the source dominates it, so a pause takes the DOA of the adjacent hops.
        weights = np.add.reduceat(mask**2, edges, axis=2).swapaxes(0, 1)
        for index in np.flatnonzero(is_active[:, hops].any(axis=1)).tolist():
            transfer = np.add.reduceat((s[:, [index]] * mask[:, [index]]) * x.conj(), edges, axis=2)
            response = steering @ normalise_observations(transfer, positions, 1)
            spectra[index, hops] = np.einsum(
                "fdh,fh->hd", response.real**2 + response.imag**2, weights[index]
            )
    tracks = np.full(is_active.shape, np.nan)
    for track, spectrum, active in zip(tracks, spectra, is_active, strict=True):
        padded = np.pad(spectrum, [(len(_SMOOTHING_WEIGHTS) // 2,) * 2, (0, 0)])
        smoothed = sliding_window_view(padded, len(_SMOOTHING_WEIGHTS), axis=0)[active] @ _SMOOTHING_WEIGHTS
        interpolated = np.fft.irfft(np.fft.rfft(smoothed), len(AZIMUTHS_DEG)) * _GRID_STEP
        track[active] = find_peak_azimuths(interpolated, positions)
    return tracks

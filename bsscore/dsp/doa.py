"""Direction of arrival (DOA) estimation, by matching inter-microphone phases to plane waves."""

import numpy as np
from numpy.typing import ArrayLike

from bsscore.dsp.geometry import compute_steering_vectors, find_line_axis_deg, is_ambisonic
from bsscore.dsp.preprocessing import preprocess_recording
from bsscore.dsp.spectrogram import Spectrogram, correlate
from bsscore.stft import Stft, from_planes
from bsscore.util.arrays import Complex, Real
from bsscore.util.threads import run_in_parallel

BAND_HZ = (500, 4000)  # lower bins have poor angular resolution, and higher ones little energy
AZIMUTHS_DEG = np.arange(360.0)
_MAX_BINS = 128
_N_PARTITIONS = 4  # of the bins, for the threads
_SPECTRUM_DURATION_S = 30


def select_doa_bins(frequencies_hz: Real) -> slice:
    """Return the slice of `frequencies_hz` within `BAND_HZ`, starting no later than the middle bin."""
    low, high = np.searchsorted(frequencies_hz, BAND_HZ)
    return slice(int(min(low, len(frequencies_hz) // 2)), int(high))


def normalise_magnitude(values: Complex) -> Complex:
    """Return `values` with unit magnitude: the phase transform (PHAT). Zeros stay zero."""
    phases: Complex = values / np.maximum(np.abs(values), 1e-30)
    return phases


def normalise_observations(values: Complex, positions: Real, mic_axis: int = -1) -> Complex:
    """Scale `values` to a squared norm of n_mics along `mic_axis`, for comparison with steering vectors.

    That is the phase transform, except for ambisonics, whose direction is in the channels' gains.
    positions: (mics, 3), metres.
    """
    if not is_ambisonic(positions):
        return normalise_magnitude(values)
    norms = np.linalg.norm(values, axis=mic_axis, keepdims=True)
    scaled: Complex = values * len(positions) ** 0.5 / np.maximum(norms, 1e-30)
    return scaled


def compute_steered_power(covariances: Complex, frequencies_hz: Real, positions: Real) -> Real:
    """Return the mean of `a^H C a` over bins, for each steering vector of `AZIMUTHS_DEG`: (outputs, 360).

    covariances: (bins, outputs, mics, mics). frequencies_hz: (bins,). positions: (mics, 3), metres.
    """
    sums = np.empty((_N_PARTITIONS, covariances.shape[1], len(AZIMUTHS_DEG)), np.float32)

    def accumulate_partition(partition: int) -> None:
        a = compute_steering_vectors(
            positions, AZIMUTHS_DEG, frequencies_hz[partition::_N_PARTITIONS].astype(np.float32)
        )
        steered = a[:, None] @ covariances[partition::_N_PARTITIONS].conj().astype(np.complex64)
        sums[partition] = np.einsum("fndm,fdm->nd", steered.view(np.float32), a.view(np.float32))

    run_in_parallel(accumulate_partition, _N_PARTITIONS)
    steered_power: Real = sums.sum(axis=0) / len(covariances)
    return steered_power


def compute_output_spectra(x: Spectrogram, planes: Real, positions: Real) -> Real:
    """Return each output's spatial spectrum over `AZIMUTHS_DEG`: (outputs, 360), from 0 to 1.

    It measures how well the output's transfer function to the microphones matches each steering vector.
    x: the mixture. planes: the outputs, (bins, 2 * outputs, frames). positions: (mics, 3), metres.
    """
    bins = select_doa_bins(x.frequencies_hz)
    transfer_vectors = normalise_observations(
        correlate(x.planes[bins], planes[bins]).swapaxes(1, 2), positions
    )
    starts = np.arange(
        0, len(transfer_vectors), -(-len(transfer_vectors) // _MAX_BINS)
    )  # adjacent bins share a steering vector
    sizes = np.diff(starts, append=len(transfer_vectors))
    covariances = np.add.reduceat(transfer_vectors[..., None] * transfer_vectors[..., None, :].conj(), starts)
    centres = np.add.reduceat(x.frequencies_hz[bins], starts) / sizes
    return compute_steered_power(covariances / (x.n_mics * sizes[:, None, None, None]), centres, positions)


def find_peak_azimuths(spectra: Real, positions: Real) -> Real:
    """Return the azimuth of each spectrum's maximum, in degrees: (outputs,).

    For a line array it is in the half-plane counter-clockwise of the axis.
    spectra: (outputs, 360). positions: (mics, 3), metres.
    """
    axis = find_line_axis_deg(positions)
    in_half_plane = True if axis is None else (AZIMUTHS_DEG - round(axis)) % 360 <= 180
    peaks: Real = AZIMUTHS_DEG[np.where(in_half_plane, spectra, -1).argmax(axis=1)]
    return peaks


def compute_spatial_spectrum(samples: ArrayLike, rate: int, mic_positions_m: ArrayLike) -> tuple[Real, Real]:
    """Return azimuths in degrees and the recording's spatial spectrum, with a maximum of 1: (360,) each.

    It uses 30 s from just before the first activity. Each time-frequency point at an onset adds to a
    histogram at its best-matching DOA, which resolves adjacent sources that a beamformer's power would merge.
    samples: (samples, channels). rate: Hz. mic_positions_m: (channels, 2 or 3).
    Raises InputError if the recording or the positions are invalid, or do not fit each other.
    """
    recording = preprocess_recording(samples, rate, mic_positions_m)
    positions = recording.require_positions()
    first_active_sample = int(np.argmax(np.abs(recording.samples[::64, 0]) > 0.5)) * 64
    x = Spectrogram.from_samples(
        recording.samples[max(first_active_sample - rate, 0) :][: _SPECTRUM_DURATION_S * rate],
        Stft.from_ms(rate, 32, 16),
    )
    bins = select_doa_bins(x.frequencies_hz)
    values = from_planes(x.planes[bins], x.n_frames)
    magnitude = np.abs(values[:, 0])
    onsets = (
        np.argsort(magnitude[:, 1:] - 1.5 * magnitude[:, :-1], axis=1)[:, None, -max(x.n_frames // 10, 1) :]
        + 1
    )
    # The direct path dominates at onsets.
    points = normalise_observations(np.take_along_axis(values, onsets, axis=2), positions, 1)
    a = compute_steering_vectors(positions, AZIMUTHS_DEG, x.frequencies_hz[bins].astype(np.float32))
    spectrum = np.zeros(len(AZIMUTHS_DEG))
    for vectors, observations in zip(a, points, strict=True):
        similarity = np.abs(vectors.conj() @ observations) ** 2 / x.n_mics
        maximum, minimum = similarity.max(axis=0), similarity.min(axis=0)
        spectrum += np.exp(60 * (similarity - maximum) / (maximum - minimum + 1e-6)) @ maximum**8
    return AZIMUTHS_DEG.copy(), spectrum / spectrum.max()

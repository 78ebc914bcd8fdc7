"""Estimate the start offset and the clock drift between the channels of several recorders, and resample."""

from dataclasses import dataclass
from functools import cache
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from bsscore.dsp.coherence import BLOCK_S, N_BLOCKS, BlockSpectra
from bsscore.dsp.geometry import MAX_APERTURE_M, SPEED_OF_SOUND_M_S
from bsscore.dsp.levels import Levels
from bsscore.kernels.launch import launch_kernel, split_range
from bsscore.kernels.samples import interpolate_samples
from bsscore.util.arrays import Complex, Integer, Real

ACOUSTIC_DELAY_S = 0.007  # a delay of up to 2.4 m is never an offset
_MAX_ACOUSTIC_DELAY_S = MAX_APERTURE_M / SPEED_OF_SOUND_M_S
_COMPACT_COHERENCE = 0.7  # below 300 Hz; microphones that are metres apart in a room stay below it
_MAX_DRIFT = 1e-3
# The drift is searched as the change of the delay over the recording, which sets the resolution.
_MIN_DELAY_CHANGE_S, _MAX_DELAY_CHANGE_S = 3e-5, 0.016
_DIRECT_PATH_S = 0.0015  # on each side of the cross-correlation's peak
_MIN_PERSISTENCE, _MIN_SIMILARITY = 0.6, 0.15
_MIN_COHERENCE_GAIN = 1.08
_MIN_Z_SCORE = 7
_MIN_ENVELOPE_CORRELATION = 0.2
_N_SEARCH_BLOCKS, _SEARCH_BLOCK_S, _SEARCH_RANGE_S = 8, 2.0, 1.0
_N_PHASES, _N_TAPS = 2048, 96


@dataclass(frozen=True)
class Clock:
    """Sample `t` of the common time base is at `offset + (1 + drift) * t` in a channel with this clock."""

    offset: float = 0.0  # in samples
    drift: float = 0.0

    def relative_to(self, base: Clock) -> Clock:
        """Return this clock with the channels of `base` as the time base."""
        drift = (self.drift - base.drift) / (1 + base.drift)
        return Clock(self.offset - (1 + drift) * base.offset, drift)

    def map_intervals(self, intervals: Integer, n_samples: int) -> Integer:
        """Map the channel's sample `intervals`, (n, 2), to the time base, within `n_samples`."""
        edges = (intervals - self.offset) / (1 + self.drift)
        return (
            np.column_stack([np.floor(edges[:, 0]), np.ceil(edges[:, 1])]).clip(0, n_samples).astype(np.int64)
        )

    def find_unrecorded_intervals(self, n_samples: int) -> Integer:
        """Return the intervals of the time base, (2, 2), before and after the channel's `n_samples`."""
        return self.map_intervals(np.array([[-4 * n_samples, 0], [n_samples, 4 * n_samples]]), n_samples)

    def resample(self, signal: Real, start: int = 0, length: int | None = None) -> Real:
        """Return `length` samples of the 1-D `signal` from `start` of the time base, with 0 outside it."""
        out = np.zeros(len(signal) if length is None else length, np.float32)
        position = self.offset + (1 + self.drift) * start
        first = max(int(position) - _N_TAPS, 0)
        part = signal[first : max(int(position + (1 + self.drift) * len(out)) + _N_TAPS, 0)]
        if self.drift == 0 and position % 1 == 0:
            part = part[max(int(position) - first, 0) :][: max(len(out) + min(int(position), 0), 0)]
            out[max(-int(position), 0) :][: len(part)] = part
        else:
            arguments = np.array(part, np.float32), position - first, 1.0 + self.drift, _create_filters(), out
            launch_kernel(interpolate_samples, split_range(len(out)), *arguments)
        return out


@cache
def _create_filters() -> Real:
    """Return Kaiser-windowed sinc filters, shape (n_phases + 1, n_taps)."""
    distance = np.arange(_N_TAPS) + 1 - _N_TAPS // 2 - np.linspace(0, 1, _N_PHASES + 1)[:, None]
    window = np.i0(8 * np.sqrt(1 - (2 * distance / _N_TAPS) ** 2)) / np.i0(8)
    return np.asarray(np.sinc(distance) * window, np.float32)


def compute_block_spectra(
    samples: Real, rate: int, levels: Levels, clocks: dict[int, Clock], n_blocks: int = N_BLOCKS
) -> BlockSpectra:
    """Return the spectra of up to `n_blocks` active blocks of `samples`, shape (n_samples, n_channels).

    clocks: the channels to include, with the clock by which each is resampled.
    """
    length = round(BLOCK_S * rate)
    starts = levels.select_blocks(n_blocks, length)
    blocks = np.empty((len(starts), length, len(clocks)), np.float32)
    for block, start in zip(blocks, starts.tolist(), strict=True):
        for index, (channel, clock) in enumerate(clocks.items()):
            block[:, index] = clock.resample(samples[:, channel], start, length)
    return BlockSpectra.from_blocks(blocks, starts, rate)


def estimate_clocks(
    samples: Real, rate: int, levels: Levels, spectra: BlockSpectra, aperture_m: float | None
) -> dict[int, Clock]:
    """Return the clock of each channel, omitting those that share no sound with the others.

    The channels of one recorder get one clock, so the delays between them are preserved.
    samples: (n_samples, n_channels). spectra: of all channels. aperture_m: None without a geometry.
    """
    anchor = int((np.abs(spectra.pooled_coherence) ** 2).sum(axis=(0, 1)).argmax())
    recorders = {Clock(): set(np.flatnonzero(_are_synchronous(spectra, anchor)).tolist())}
    for channel in range(samples.shape[1]):
        assigned = set().union(*recorders.values())
        if channel in assigned:
            continue
        if (clock := _estimate_clock(samples, rate, levels, anchor, channel, aperture_m)) is not None:
            members = set(np.flatnonzero(_are_synchronous(spectra, channel)).tolist())
            for other, other_members in recorders.items():
                # Channels of one recorder differ by acoustic delays, and by the error of the drift estimate.
                drift_tolerance = max(_MIN_DELAY_CHANGE_S * rate / len(samples), 0.05 * abs(other.drift))
                is_near = abs(clock.offset - other.offset) < ACOUSTIC_DELAY_S * rate
                if is_near and (members & other_members or abs(clock.drift - other.drift) < drift_tolerance):
                    clock = other
            recorders.setdefault(clock, set()).update(members - assigned)
    return dict(sorted((channel, clock) for clock, members in recorders.items() for channel in members))


def _are_synchronous(spectra: BlockSpectra, anchor: int) -> NDArray[np.bool]:
    """Return whether each channel has an acoustic delay from `anchor`, and no drift: (n_channels,)."""
    coherence = spectra.coherence[..., anchor]
    pooled = spectra.pooled_coherence[..., anchor]
    correlation = np.abs(np.fft.irfft(pooled / (np.abs(pooled) + 1e-20), axis=0))
    has_peak = correlation.max(axis=0) > _MIN_Z_SCORE * np.sqrt((correlation**2).mean(axis=0))
    delays_s = np.fft.fftfreq(len(correlation), spectra.frequencies_hz[1])[correlation.argmax(axis=0)]
    changes_s = _MIN_DELAY_CHANGE_S * np.array([0, -2, 2, -6, 6, -18, 18])
    both = np.concatenate([coherence, _remove_direct_path(coherence, spectra)], axis=2)
    scores = _score_drifts(both, spectra, changes_s / max(np.ptp(spectra.times_s), BLOCK_S))
    is_stable = ((scores.argmax(axis=0) == 0) & (scores[0] > _MIN_Z_SCORE)).reshape(2, -1).any(axis=0)
    is_synchronous: NDArray[np.bool] = has_peak & is_stable & (np.abs(delays_s) < ACOUSTIC_DELAY_S)
    is_synchronous[anchor] = True
    return is_synchronous


def _remove_direct_path(coherence: Complex, spectra: BlockSpectra) -> Complex:
    """Return the part of `coherence`, (n_blocks, n_bins, n_channels), that is due to reflections.

    A source that moves changes the direct path's delay as a clock drift does, but it also changes this part.
    """
    correlation = np.fft.irfft(coherence, axis=1)
    length = correlation.shape[1]
    distance = (np.arange(length)[:, None] - np.abs(correlation).argmax(axis=1)[:, None]) % length
    radius = _DIRECT_PATH_S * spectra.frequencies_hz[1] * length
    correlation[(distance < radius) | (distance > length - radius)] = 0
    return np.fft.rfft(correlation, axis=1)


def _score_drifts(coherence: Complex, spectra: BlockSpectra, drifts: Real) -> Real:
    """Return the z-score of the similarity of the blocks' coherence after compensating each of `drifts`.

    coherence: (n_blocks, n_bins, n_channels). Returns shape (n_drifts, n_channels).
    """
    delays_s = np.outer(drifts, spectra.times_s - spectra.times_s.mean()).astype(np.float32)
    phase = (2 * np.pi * spectra.frequencies_hz).astype(np.float32)[:, None, None] * delays_s
    sums = (np.cos(phase) + 1j * np.sin(phase)) @ coherence.swapaxes(0, 1)
    power = np.abs(coherence) ** 2
    variance = np.maximum((power.sum(axis=0) ** 2 - (power**2).sum(axis=0)).sum(axis=0), 1e-3)
    scores: Real = ((np.abs(sums) ** 2).sum(axis=0) - power.sum(axis=(0, 1))) / np.sqrt(variance)
    return scores


def _estimate_clock(
    samples: Real, rate: int, levels: Levels, anchor: int, channel: int, aperture_m: float | None
) -> Clock | None:
    """Return the clock of `channel` relative to `anchor`, or None if the two are unrelated."""
    first, second = (
        np.diff(np.log(power + 1e-3 * power.mean() + 1e-20)) for power in levels.power[[anchor, channel]]
    )
    first, second = (np.convolve(onsets, np.ones(5), "same") for onsets in (first, second))
    size = 1 << (2 * len(first)).bit_length()
    similarity = np.fft.irfft(np.fft.rfft(second, size) * np.fft.rfft(first, size).conj())
    similarity /= np.linalg.norm(first) * np.linalg.norm(second) + 1e-9
    envelope_offset = int((similarity.argmax() + size // 2) % size - size // 2) * levels.frame_length
    times, delays = _measure_delays(samples[:, anchor], samples[:, channel], rate, levels, 0)
    if len(times) < _N_SEARCH_BLOCKS / 2 and abs(envelope_offset) > _SEARCH_RANGE_S * rate / 2:
        shifted = _measure_delays(samples[:, anchor], samples[:, channel], rate, levels, envelope_offset)
        times, delays = max((times, delays), shifted, key=lambda points: len(points[0]))
    if not len(times):
        return Clock() if similarity[0] > _MIN_ENVELOPE_CORRELATION else None

    def compute_spectra(drift: float, n_blocks: int) -> BlockSpectra:
        clocks = {anchor: Clock(), channel: Clock(float(np.median(delays - drift * times)), drift)}
        return compute_block_spectra(samples, rate, levels, clocks, n_blocks)

    drift, is_inlier = _fit_slope(times, delays, ACOUSTIC_DELAY_S * rate)
    times, delays, duration_s = times[is_inlier], delays[is_inlier], len(samples) / rate
    spectra = compute_spectra(drift, 2 * N_BLOCKS)
    max_change_s = min(_MAX_DELAY_CHANGE_S, _MAX_DRIFT * duration_s)
    residual_drift, gain = _find_residual_drift(spectra, duration_s, max_change_s, -drift)
    if aperture_m is not None:
        max_delay_s = max(ACOUSTIC_DELAY_S, 1.1 * aperture_m / SPEED_OF_SOUND_M_S)
    elif _is_compact(spectra):
        max_delay_s = ACOUSTIC_DELAY_S
    else:
        max_delay_s = _MAX_ACOUSTIC_DELAY_S

    def create_clock(drift: float) -> Clock:
        offset = round(np.median(delays - drift * times))
        candidates = [Clock(0, drift), Clock(offset, drift)]
        if abs(offset) <= max_delay_s * rate:
            return candidates[0]
        # An echo is a peak of the cross-correlation too, but aligning with it does not raise the coherence.
        unaligned, aligned = (
            compute_block_spectra(samples, rate, levels, {anchor: Clock(), channel: clock}).pooled_coherence
            for clock in candidates
        )
        gain = np.linalg.norm(aligned[:, 0, 1]) / (np.linalg.norm(unaligned[:, 0, 1]) + 1e-20)
        return candidates[bool(gain > _MIN_COHERENCE_GAIN)]

    if gain > _MIN_Z_SCORE and abs(drift + residual_drift) * duration_s > _MIN_DELAY_CHANGE_S:
        spectra = compute_spectra(drift + residual_drift, 8 * N_BLOCKS)
        total = drift + residual_drift
        total += _find_residual_drift(spectra, duration_s, 4 * _MIN_DELAY_CHANGE_S, -total)[0]
        clock, is_acoustic = create_clock(total), abs(total) * duration_s < 2 * max_delay_s
        if clock.offset or not is_acoustic or _are_reflections_persistent(spectra):
            return clock
    return create_clock(drift if abs(drift) * duration_s > 2 * _MAX_ACOUSTIC_DELAY_S else 0.0)


def _is_compact(spectra: BlockSpectra) -> bool:
    """Return whether the two channels of `spectra` are too coherent to be metres apart."""
    coherence = spectra.pooled_coherence[spectra.select_band(100, 300), 0, 1]
    return bool(np.abs(coherence).mean() > _COMPACT_COHERENCE)


def _are_reflections_persistent(spectra: BlockSpectra) -> bool:
    """Return whether distant blocks have reflections as similar as adjacent ones, as with a fixed source."""
    coherence = _remove_direct_path(spectra.coherence[..., 1, :1], spectra)
    vectors = coherence[:, len(spectra.frequencies_hz) // 5 :, 0]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-20
    similarity = (vectors @ vectors.conj().T).real
    is_distant = spectra.times_s - spectra.times_s[:, None] > np.ptp(spectra.times_s) / 2
    if not is_distant.any():
        return False
    distant, adjacent = np.quantile(similarity[is_distant], 0.99), np.quantile(similarity.diagonal(1), 0.9)
    return bool(distant > max(_MIN_PERSISTENCE * adjacent, _MIN_SIMILARITY))


def _measure_delays(first: Real, second: Real, rate: int, levels: Levels, offset: int) -> tuple[Real, Real]:
    """Return the times and delays, in samples, of the blocks with a clear GCC-PHAT peak near `offset`."""
    length, margin = min(round(_SEARCH_BLOCK_S * rate), len(first)), round(_SEARCH_RANGE_S * rate)
    size, points = length + 2 * margin, []
    for start in levels.select_blocks(_N_SEARCH_BLOCKS, length).tolist():
        block = Clock().resample(first, start, length) * np.hanning(length) ** 0.25
        context = Clock(offset).resample(second, start - margin, size) * np.hanning(size) ** 0.25
        cross_spectrum = np.fft.rfft(context) * np.fft.rfft(block, size).conj()
        cross_spectrum[4000 * size // rate :] = 0
        correlation = np.fft.irfft(cross_spectrum / (np.abs(cross_spectrum) + 1e-20), size)
        lag = int(np.abs(correlation[: 2 * margin]).argmax())
        neighbourhood = np.take(correlation, np.arange(-rate // 8, rate // 8) + lag, mode="wrap")
        if abs(correlation[lag]) > _MIN_Z_SCORE * 1.48 * np.median(np.abs(neighbourhood)):
            points.append((start + length / 2, offset + lag - margin))
    times, delays = np.array(points).reshape(-1, 2).T
    return times, delays


def _fit_slope(times: Real, delays: Real, tolerance: float) -> tuple[float, NDArray[np.bool]]:
    """Return the slope of the line with the most points within `tolerance`, 0 if possible, and their mask."""
    slopes = [(delays[j] - delays[i]) / (times[j] - times[i]) for i, j in combinations(range(len(times)), 2)]
    candidates = (
        (slope, np.abs(delays - delay - slope * (times - time)) < tolerance)
        for slope in [0.0, *slopes]
        if abs(slope) < _MAX_DRIFT
        for time, delay in zip(times, delays, strict=True)
    )
    slope, is_inlier = max(candidates, key=lambda candidate: candidate[1].sum())
    return slope and float(np.polyfit(times[is_inlier], delays[is_inlier], 1)[0]), is_inlier


def _find_residual_drift(
    spectra: BlockSpectra, duration_s: float, max_change_s: float, baseline_drift: float
) -> tuple[float, float]:
    """Return the drift of the second channel of `spectra`, and its z-score minus that of `baseline_drift`.

    max_change_s: the search range, as the change of the delay over `duration_s`.
    """
    coherence = _remove_direct_path(spectra.coherence[..., 1, :1], spectra)
    n_steps = max(int(max_change_s / (3 * _MIN_DELAY_CHANGE_S)), 8)
    drifts, step = np.linspace(
        -max_change_s / duration_s, max_change_s / duration_s, 2 * n_steps + 1, retstep=True
    )
    drifts = drifts[_score_drifts(coherence, spectra, drifts).argmax()] + step * np.linspace(-1, 1, 81)
    *scores, baseline = _score_drifts(coherence, spectra, np.append(drifts, baseline_drift))[:, 0].tolist()
    drift = float(drifts[np.argmax(scores)])
    # The direct path must agree, since without reflections the rest is noise.
    total_scores = _score_drifts(spectra.coherence[..., 1, :1], spectra, np.array([drift, baseline_drift]))
    return drift, min(max(scores) - max(baseline, 0), float(total_scores[0, 0] - total_scores[1, 0]))

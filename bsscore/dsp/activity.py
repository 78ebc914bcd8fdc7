"""Source activity detection: when each separated source is active."""

import numpy as np
from numpy.typing import NDArray

from bsscore.util.arrays import Integer, Real

type Turn = tuple[int, float, float]  # (source_index, start_s, end_s)

_FRAME_S = 0.02
_SMOOTHING_FRAMES = 7
_LEVEL_FRAMES = 50  # a source's level is the power that it exceeds for this many frames
_NOISE_QUANTILE = 0.2
_MAX_NOISE = 10**-1.4  # relative to the level; a stationary source is not its own noise
_MAX_LEAKAGE = 10**-1.3  # relative to the leaking source
_MIN_POWER = 10**-3.5  # relative to the level
_THRESHOLD, _ONSET_THRESHOLD = 2.0, 4.0  # hysteresis, relative to the power of noise and leakage
_MAX_PAUSE_S, _MIN_TURN_S = 1.3, 0.25


def detect_activity(sources: Real, rate: int) -> tuple[Turn, ...]:
    """Return the turns `(source_index, start_s, end_s)` of `sources`, in order of their start.

    A source is active where its power exceeds that of its noise and of the leakage from the other sources.
    Pauses of up to `_MAX_PAUSE_S` belong to the turn.
    sources: shape (n_samples, n_sources). rate: in Hz.

    >>> sources = np.zeros((80000, 1))
    >>> sources[16000:48000] = 1
    >>> [(index, round(start_s), round(end_s)) for index, start_s, end_s in detect_activity(sources, 16000)]
    [(0, 1, 3)]
    """
    frame_length = min(round(_FRAME_S * rate), len(sources))
    frames = sources[: len(sources) // frame_length * frame_length].reshape(
        -1, frame_length, sources.shape[1]
    )
    power = np.array([np.einsum("ts,ts->t", frames[..., n], frames[..., n]) for n in range(frames.shape[2])])
    padded = np.pad(power.astype(np.float64), [(0, 0), (_SMOOTHING_FRAMES // 2,) * 2], "edge")
    power = np.array([np.convolve(row, np.ones(_SMOOTHING_FRAMES), "valid") for row in padded])
    background = _estimate_background_power(power)
    frame_s, turns = frame_length / rate, []
    for index, ratio in enumerate(power / background):
        intervals = find_intervals(ratio > _THRESHOLD)
        onset_counts = np.concatenate([[0], np.cumsum(ratio > _ONSET_THRESHOLD)])
        intervals = intervals[onset_counts[intervals[:, 1]] > onset_counts[intervals[:, 0]]]
        for start, stop in merge_intervals(intervals, _MAX_PAUSE_S / frame_s).tolist():
            if stop - start >= min(_MIN_TURN_S / frame_s, len(ratio) / 2):
                turns.append((index, round(start * frame_s, 3), round(stop * frame_s, 3)))
    return tuple(sorted(turns, key=lambda turn: turn[1]))


def _estimate_background_power(power: Real) -> Real:
    """Return the power of noise and leakage in each source. Both shapes: (n_sources, n_frames)."""
    rank = -min(_LEVEL_FRAMES, -(-power.shape[1] // 10))
    levels = np.partition(power, rank, axis=1)[:, rank]
    noise = np.clip(np.quantile(power, _NOISE_QUANTILE, axis=1), _MIN_POWER * levels, _MAX_NOISE * levels)
    leakage, dominant_sources = np.zeros((len(power), len(power))), power.argmax(axis=0)
    for index, level in enumerate(levels):
        dominated = power[:, (dominant_sources == index) & (power[index] > 0.1 * level)]
        if dominated.size:
            leakage[:, index] = np.minimum(np.median(dominated / dominated[index], axis=1), _MAX_LEAKAGE)
    np.fill_diagonal(leakage, 0)
    background: Real = noise[:, None] + leakage @ power + 1e-12 * levels.max() + np.finfo(float).tiny
    return background


def find_intervals(mask: NDArray[np.bool]) -> Integer:
    """Return the `[start, stop)` indices of each run of True in the 1-D `mask`: shape (n_runs, 2)."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def merge_intervals(intervals: Integer, max_gap: float) -> Integer:
    """Sort `intervals`, shape (n, 2), and merge those that overlap or are at most `max_gap` apart."""
    intervals = np.sort(intervals, axis=0)
    is_kept = np.ones(intervals.shape, bool)
    is_kept[1:, 0] = is_kept[:-1, 1] = intervals[1:, 0] - intervals[:-1, 1] > max_gap
    merged: Integer = intervals[is_kept].reshape(-1, 2)
    return merged


def widen_intervals(intervals: Integer, margin: int) -> Integer:
    """Return `intervals`, shape (n, 2), with `margin` added at each end, but from 0 at the earliest."""
    widened: Integer = np.maximum(intervals + np.array([-margin, margin]), 0)
    return widened

"""Repair damaged samples, hide the long damage from the method, and fill its outputs there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bsscore.dsp.activity import merge_intervals, widen_intervals
from bsscore.dsp.damage import Damage
from bsscore.stft import Stft
from bsscore.util.arrays import Complex, Integer, Real

_MAX_INTERPOLATED_S = 0.012  # a longer dropout or burst is a gap
_FADE_S = 0.03
_CHUNK_S = 10  # that are processed at a time
_CONTEXT_S = 12  # of the nearest intact signal, from which the statistics are estimated
_REPAIR_WINDOW_MS, _FILL_WINDOW_MS = 128, 384
_N_ROUNDS, _N_SOLVER_ITERATIONS = 2, 40
_SOLVER_TOLERANCE = 1e-5  # of the squared residual norm, relative to its initial value
_DIAGONAL_LOADING = 1e-5


@dataclass(frozen=True, eq=False)
class Gaps:
    """The time spans that are digital silence in a method's input, because a channel is damaged there."""

    intervals: Integer  # (n_gaps, 2): [start, stop) sample indices, with the fades
    removed: list[Real]  # for each gap, the repaired samples that were subtracted: (length, n_channels)

    def fill_sources(self, sources: Real, samples: Real, rate: int) -> None:
        """Add the removed signal to `sources`, through the least-squares filters from `samples` to them.

        sources: (n_samples, n_sources), modified in place. samples: the method's input. rate: in Hz.
        """
        stft = _create_stft(
            rate, _FILL_WINDOW_MS, len(samples) - int(np.diff(self.intervals).sum()), samples.shape[1]
        )
        for (start, stop), removed in zip(self.intervals.tolist(), self.removed, strict=True):
            context = _select_context(self.intervals, len(samples), (start, stop), round(_CONTEXT_S * rate))
            x, s = (
                stft.transform(np.concatenate([part[a:b] for a, b in context])) for part in (samples, sources)
            )
            filters = (s @ x.conj().swapaxes(1, 2) @ _invert_covariance(x)).astype(np.complex64)
            for first in range(0, stop - start, _CHUNK_S * rate):
                chunk = np.pad(removed[first : first + _CHUNK_S * rate], [(stft.length, stft.length), (0, 0)])
                filtered = stft.invert(filters @ stft.transform(chunk), len(chunk))
                offset = start + first - stft.length
                target = sources[max(offset, 0) : offset + len(chunk)]
                target += filtered[max(-offset, 0) :][: len(target)]


def find_gap_intervals(damage: Sequence[Damage], rate: int) -> Integer:
    """Return the sample intervals, shape (n_gaps, 2), of the damage that is too long to interpolate."""
    intervals = _concatenate_intervals([item for item in damage if item.kind in ("dropout", "burst")])
    return merge_intervals(
        intervals[np.diff(intervals)[:, 0] > _MAX_INTERPOLATED_S * rate], 4 * _FADE_S * rate
    )


def erase_damage(samples: Real, damage: Sequence[Damage]) -> None:
    """Set the damaged samples of `samples`, (n_samples, n_channels), to zero, unless they are clipped."""
    for item in damage:
        for start, stop in item.intervals.tolist() if item.kind != "clipping" else ():
            samples[start:stop, item.channel] = 0


def repair_damage(samples: Real, rate: int, damage: Sequence[Damage]) -> Gaps:
    """Replace the `damage` in `samples`, (n_samples, n_channels), in place. Then silence the gaps.

    A gap's estimate lacks a spatial dimension, which would attract the filters of a method that read it.
    """
    gap_intervals = find_gap_intervals(damage, rate)
    erase_damage(samples, damage)
    n_intact = len(samples) - int(np.diff(gap_intervals).sum())
    stft = _create_stft(rate, _REPAIR_WINDOW_MS, n_intact, samples.shape[1])
    for start, stop in _iterate_chunks(
        merge_intervals(_concatenate_intervals(damage), rate), _CHUNK_S * rate
    ):
        span = max(start - 2 * stft.length, 0), min(stop + 2 * stft.length, len(samples))
        context = _select_context(gap_intervals, len(samples), span, round(_CONTEXT_S * rate))
        segment = samples[span[0] : span[1]]
        is_missing = _create_mask(damage, span, samples.shape[1])
        is_clipped = _create_mask(
            [item for item in damage if item.kind == "clipping"], span, samples.shape[1]
        )
        limits, estimate = segment[is_clipped], segment.copy()
        for round_index in range(_N_ROUNDS):
            precision = _invert_covariance(stft.transform(np.concatenate([samples[a:b] for a, b in context])))
            _interpolate_missing(estimate, is_missing, precision.astype(np.complex64), stft, round_index > 0)
            estimate[is_clipped] = np.sign(limits) * np.maximum(
                np.sign(limits) * estimate[is_clipped], np.abs(limits)
            )
            samples[start:stop] = estimate[start - span[0] : stop - span[0]]
    fade_length = round(_FADE_S * rate)
    intervals, removed = widen_intervals(gap_intervals, fade_length).clip(0, len(samples)), []
    for (start, stop), (first, last) in zip(intervals.tolist(), gap_intervals.tolist(), strict=True):
        part = samples[start:stop].copy()
        fade = np.sin(np.linspace(0, np.pi / 2, fade_length, dtype=np.float32))[:, None] ** 2
        part[: first - start] *= fade[fade_length - (first - start) :]
        part[last - start :] *= fade[::-1][: stop - last]
        samples[start:stop] -= part
        removed.append(part)
    return Gaps(intervals, removed)


def _interpolate_missing(
    segment: Real, is_missing: NDArray[np.bool], precision: Complex, stft: Stft, is_weighted: bool
) -> None:
    """Set the missing samples to their conditional mean, by preconditioned conjugate gradients.

    That minimises the sum of `x^H precision x / variance` over the time-frequency points of `segment`.
    is_weighted: whether the variances are estimated from `segment`, or constant.
    """
    weights: Real = np.ones((1, 1, 1), np.float32)
    if is_weighted:
        x = stft.transform(segment)
        variance = (x.conj() * (precision @ x)).real.sum(axis=1, keepdims=True)
        weights = 1 / (variance + variance.mean(axis=0) + 1e-3 * variance.mean() + 1e-20)
    inverse_diagonal = 1 / (np.einsum("fmm->fm", precision).real[..., None] * weights)

    def apply_precision(signal: Real) -> Real:
        return stft.invert(precision @ stft.transform(signal) * weights, len(signal)) * is_missing

    residual, direction, norms = -apply_precision(segment), np.zeros_like(segment), []
    for _ in range(_N_SOLVER_ITERATIONS):
        preconditioned = stft.invert(inverse_diagonal * stft.transform(residual), len(segment)) * is_missing
        norms.append(float(np.vdot(residual, preconditioned)))
        if not norms[-1] > _SOLVER_TOLERANCE * norms[0] + 1e-20:
            return
        direction = preconditioned + norms[-1] / norms[-2:][0] * direction
        response = apply_precision(direction)
        step = norms[-1] / float(np.vdot(direction, response))
        segment += step * direction
        residual -= step * response


def _invert_covariance(x: Complex) -> Complex:
    """Return the inverse of the sum of `x x^H` in each bin. x: (n_bins, n_channels, n_frames)."""
    covariance = (x @ x.conj().swapaxes(1, 2)).astype(np.complex128)
    power = np.einsum("fmm->fm", covariance).real
    loading = _DIAGONAL_LOADING * power + 1e-8 * power.mean() + 1e-20
    return np.linalg.inv(covariance + loading[..., None] * np.eye(x.shape[1]))


def _create_stft(rate: int, window_ms: float, n_intact_samples: int, n_channels: int) -> Stft:
    """Return an STFT of at most `window_ms`, with enough frames in the context to estimate a covariance."""
    window_ms = min(window_ms, 1000 * min(n_intact_samples / rate, _CONTEXT_S) / (5 * n_channels))
    return Stft.from_ms(rate, window_ms, window_ms / 4)


def _select_context(gaps: Integer, n_samples: int, span: tuple[int, int], length: int) -> list[list[int]]:
    """Return the intervals of the `length` samples outside `gaps` nearest to the centre of `span`."""
    intact = np.concatenate([[0], gaps.ravel(), [n_samples]]).reshape(-1, 2)
    lengths = np.diff(intact)[:, 0]
    offsets = np.cumsum(lengths) - lengths  # of each interval, with the gaps cut out
    centre = np.clip(sum(span) // 2 - intact[:, 0], 0, lengths).sum()
    first = max(min(centre - length // 2, lengths.sum() - length), 0)
    selected = intact[:, :1] + np.clip(
        np.array([first, first + length]) - offsets[:, None], 0, lengths[:, None]
    )
    context: list[list[int]] = selected[np.diff(selected)[:, 0] > 0].tolist()
    return context


def _concatenate_intervals(damage: Sequence[Damage]) -> Integer:
    return np.concatenate([np.empty((0, 2), np.int64), *(item.intervals for item in damage)])


def _iterate_chunks(intervals: Integer, max_length: int) -> Iterator[tuple[int, int]]:
    for start, stop in intervals.tolist():
        for first in range(start, stop, max_length):
            yield first, min(first + max_length, stop)


def _create_mask(damage: Sequence[Damage], span: tuple[int, int], n_channels: int) -> NDArray[np.bool]:
    """Return which samples of `span` have `damage`: shape (length, n_channels)."""
    changes = np.zeros((span[1] - span[0] + 1, n_channels), np.int32)
    for item in damage:
        first, last = (
            np.searchsorted(item.intervals[:, 1], span[0]),
            np.searchsorted(item.intervals[:, 0], span[1]),
        )
        np.add.at(changes[:, item.channel], item.intervals[first:last].clip(*span) - span[0], [1, -1])
    return changes.cumsum(axis=0)[:-1] > 0

"""Detect damaged samples: dropouts, bursts of noise on one channel, clicks and clipping."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from bsscore.dsp.activity import find_intervals, merge_intervals, widen_intervals
from bsscore.dsp.levels import FRAME_S, Levels
from bsscore.dsp.synchronisation import Clock
from bsscore.util.arrays import Integer, Real

type DamageKind = Literal["dropout", "burst", "click", "clipping"]

_LEVEL_QUANTILE = 0.98  # of a channel's frame powers, which stands for its gain
# A channel's power relative to the strongest other channel, after equalising the gains:
_LOW_RATIO, _DROPOUT_RATIO, _PANNED_RATIO, _BURST_RATIO = 10**-1.5, 10**-2.3, 1e-3, 10**1.5
_MIN_AUDIBLE_POWER = 1e-7
_MIN_DROPOUT_FRAMES = 3  # a shorter difference may be an acoustic delay
_MIN_EDGE_RATIO = 10  # of a channel's power outside and inside a dropout, at its edges
# A click's largest step, relative to those of the nearby frames and to the channel's level, exceeds a pair:
_CLICK_THRESHOLDS = ((12, 4), (3, 11))
_CLIPPING_TOLERANCE, _MIN_CLIPPED_FRAMES = 1e-4, 3
_MIN_RUN_LENGTH = 8  # of equal samples, for a dropout within a frame


@dataclass(frozen=True, eq=False)
class Damage:
    """One kind of damage on one channel."""

    kind: DamageKind
    channel: int
    intervals: Integer  # (n_intervals, 2): sorted [start, stop) sample indices

    @property
    def n_samples(self) -> int:
        """The number of damaged samples."""
        return int(np.diff(self.intervals).sum())


def detect_damage(samples: Real, levels: Levels, clocks: Sequence[Clock]) -> list[Damage]:
    """Return the damage in `samples`, shape (n_samples, n_channels), in each channel's own time.

    levels: of `samples`. clocks: of each channel, by which their levels are compared.
    """
    gains = np.array(
        [np.quantile(power[power > 0], _LEVEL_QUANTILE) if power.any() else 1 for power in levels.power]
    )
    power = levels.power / gains[:, None]
    found = []

    @cache
    def get_strongest_two(base: Clock) -> Real:
        aligned, frames = power.copy(), np.arange(power.shape[1])
        for index, clock in enumerate(clock.relative_to(base) for clock in clocks):
            if clock != Clock():
                positions = clock.offset / levels.frame_length + (1 + clock.drift) * frames
                aligned[index] = np.interp(np.rint(positions), frames, power[index], 0, 0)
        aligned.partition(-2, axis=0)
        strongest_two: Real = aligned[-2:]
        return strongest_two

    for channel, signal in enumerate(samples.T):
        second, strongest = get_strongest_two(clocks[channel])
        others = np.where(power[channel] == strongest, second, strongest)
        quantum = _estimate_quantum(signal, levels, channel)
        is_audible = others > max(_MIN_AUDIBLE_POWER, 2 * quantum**2 / gains[channel])
        dropouts, bursts = _find_level_faults(power[channel], others, is_audible)
        is_dropout = np.zeros(len(others), bool)
        for start, stop in dropouts.tolist():
            is_dropout[max(start - 1, 0) : stop + 1] = True
        clipping = _find_clipping(signal, levels, channel)
        short_dropouts = _find_short_dropouts(signal, levels, channel, quantum, is_dropout)
        dropouts = np.concatenate([widen_intervals(dropouts, 1) * levels.frame_length, short_dropouts])
        clicks = _find_clicks(signal, levels, channel, gains[channel] ** 0.5, is_dropout)
        bursts = bursts[np.diff(bursts)[:, 0] > (2 if len(clicks) else 0)]  # a click is a short burst too
        bursts = widen_intervals(bursts, 1) * levels.frame_length
        kinds: dict[DamageKind, Integer]
        kinds = {"dropout": dropouts, "burst": bursts, "click": clicks, "clipping": clipping}
        for kind, intervals in kinds.items():
            if len(intervals):
                found.append(Damage(kind, channel, merge_intervals(intervals.clip(0, len(samples)), 0)))
    return found


def _estimate_quantum(signal: Real, levels: Levels, channel: int) -> float:
    """Return the quantisation step. It turns a signal that is smaller into a constant."""
    values = signal[max(levels.step_power[channel].argmax() - 5, 0) * levels.frame_length :][:2000]
    steps = np.diff(np.unique(values[values != 0]))  # digital silence lacks the DC offset of the other values
    return float(steps.min()) if len(steps) > 2 else 0.0


def _find_level_faults(power: Real, others: Real, is_audible: NDArray[np.bool]) -> tuple[Integer, Integer]:
    """Return the frame intervals in which `power` is abruptly far below `others`, and far above.

    A close microphone is far below the others too, but it follows the room's decay and has a noise floor.
    """
    is_low = (power < _LOW_RATIO * others) | (power == 0)
    is_dropout = np.zeros(len(power), bool)
    for start, stop in merge_intervals(find_intervals(is_low & is_audible), 2).tolist():
        inside, reference = power[start:stop], others[start:stop]
        if stop - start < _MIN_DROPOUT_FRAMES or np.median(inside) > _DROPOUT_RATIO * np.quantile(
            reference, 0.8
        ):
            continue
        floor = np.median(inside)
        # The noise that fills a dropout may exceed `_LOW_RATIO` in pauses, so the interval is extended.
        is_above = power > 3 * floor
        start -= int(np.argmax(np.append(is_above[:start][::-1][:1000], True)))
        stop += int(np.argmax(np.append(is_above[stop:][:1000], True)))
        edges = power[max(start - 2, 0) : start], power[stop : stop + 2]
        if floor == 0 or (
            np.quantile(inside, 0.9) < 4 * floor
            and all(edge.max() > _MIN_EDGE_RATIO * floor for edge in edges if len(edge))
        ):
            is_dropout[start:stop] = True
    is_intact = ~is_dropout & (others > 0.01)
    ratios = power[is_intact] / others[is_intact]
    if is_dropout.any() and (not len(ratios) or np.mean(ratios < _PANNED_RATIO) > 0.02):
        is_dropout[:] = False  # panned sources, of which this channel lacks one
    is_burst = (power > _BURST_RATIO * others) & (power > 4)
    if not len(ratios) or np.mean((ratios < 0.1) | (ratios > 10)) > 0.05:
        is_burst[:] = False  # the channels differ in level anyway
    return find_intervals(is_dropout), merge_intervals(find_intervals(is_burst), 2)


def _get_nearby_maximum(values: Real) -> Real:
    """Return the larger of the medians of the frames 2 to 4 before and after each. An event may span 2."""
    padded = np.pad(values, 4)
    a, b, c = padded[:-2], padded[1:-1], padded[2:]
    medians = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
    maximum: Real = np.maximum(medians[:-6], medians[6:])
    return maximum


def _find_clicks(
    signal: Real, levels: Levels, channel: int, level: float, is_dropout: NDArray[np.bool]
) -> Integer:
    """Return the sample intervals of loud impulses that, unlike sounds in a room, have no decay."""
    nearby_steps = _get_nearby_maximum(levels.step_peak[channel])
    thresholds = [np.maximum(ratio * nearby_steps, peak * level) for ratio, peak in _CLICK_THRESHOLDS]
    is_click = levels.step_peak[channel] > np.minimum(*thresholds)
    clicks: list[Integer] = [np.empty((0, 2), np.int64)]
    for frame in np.flatnonzero(is_click & ~is_dropout).tolist():
        first = max((frame - 1) * levels.frame_length, 0)
        steps = np.abs(np.diff(signal[first : (frame + 2) * levels.frame_length]))
        outliers = merge_intervals(find_intervals(steps > 2 * nearby_steps[frame]), levels.frame_length / 5)
        if np.diff(outliers).sum() < levels.frame_length / 2:
            clicks.append(widen_intervals(first + outliers, 2))
    return np.concatenate(clicks)


def _find_clipping(signal: Real, levels: Levels, channel: int) -> Integer:
    """Return the sample intervals at a limit that many frames reach exactly, in runs of equal samples."""
    found = [np.empty((0, 2), np.int64)]
    for sign, peaks in ((1, levels.maximum[channel]), (-1, -levels.minimum[channel])):
        limit = (1 - _CLIPPING_TOLERANCE) * peaks.max()
        is_clipped = (peaks >= limit) & (levels.power[channel] > 0)
        if is_clipped.sum() >= _MIN_CLIPPED_FRAMES and levels.repeat_fraction[channel, is_clipped].any():
            spans = merge_intervals(find_intervals(is_clipped), 1 / FRAME_S) * levels.frame_length
            runs = np.concatenate(
                [a + find_intervals(sign * signal[a:b] >= limit) for a, b in spans.tolist()]
            )
            # A sinusoid has 13 times as many samples just below its peak as within the tolerance.
            n_below = sum(np.count_nonzero(sign * signal[a:b] >= 0.98 * limit) for a, b in spans.tolist())
            if np.diff(runs).max() > 1 and np.diff(runs).sum() > 0.5 * n_below:
                found.append(runs)
    return np.concatenate(found)


def _find_short_dropouts(
    signal: Real, levels: Levels, channel: int, quantum: float, is_dropout: NDArray[np.bool]
) -> Integer:
    """Return the sample intervals of runs of equal samples that interrupt a signal on this channel only."""
    length, repeats = levels.frame_length, levels.repeat_fraction
    min_length = max(_MIN_RUN_LENGTH, length // 20)
    is_candidate = (repeats[channel] - 2 * repeats.min(axis=0)) * length >= min_length / 2 - 1
    is_candidate &= (_get_nearby_maximum(levels.step_peak[channel]) > 8 * quantum) & ~is_dropout
    limit = (1 - _CLIPPING_TOLERANCE) * min(levels.maximum[channel].max(), -levels.minimum[channel].min())
    found = []
    for first, last in widen_intervals(merge_intervals(find_intervals(is_candidate), 2), 1) * length:
        steps = np.abs(np.diff(signal[first:last]))
        runs = find_intervals(steps == 0)
        for start, stop in runs[np.diff(runs)[:, 0] >= min_length - 1].tolist():
            sides = steps[max(start - min_length, 0) : start], steps[stop : stop + min_length]
            if abs(signal[first + start]) < limit and all(
                len(side) and np.median(side) > 3 * quantum for side in sides
            ):
                found.append((first + start, first + stop + 1))
    return np.array(found, np.int64).reshape(-1, 2)

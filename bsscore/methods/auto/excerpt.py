"""Fit on an excerpt of the recording, and apply the result to all of it in segments."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from bsscore.dsp.activity import find_intervals, merge_intervals
from bsscore.dsp.spectrogram import Spectrogram
from bsscore.methods.auto.clustering import Clustering
from bsscore.methods.memory import get_max_excerpt_length
from bsscore.methods.task import Estimate, Task
from bsscore.util.arrays import Integer, Real

_BLOCK_S = 5
_MAX_PAUSE_S, _MARGIN_S = 3, 0.5  # the outputs are silent in a longer pause, except in its margins
_SEGMENT_S = 30

type SegmentSeparator = Callable[[Spectrogram, Real], Estimate]  # (segment, its frames' times in seconds)


@dataclass(frozen=True)
class Excerpt:
    """Sample ranges of a recording of `n_samples` at `rate` Hz, in ascending order."""

    ranges: tuple[slice, ...]
    remaining: Integer  # (intervals, 2): the other sample ranges in which a source is active
    n_samples: int
    rate: int

    @classmethod
    def from_clustering(cls, task: Task, clustering: Clustering) -> Excerpt:
        """Choose blocks that give every component its share, within the size limit, skipping long pauses."""
        n_samples, rate = len(task.samples), task.rate
        frame_edges = np.append(0, clustering.times_s * rate).astype(int).clip(0, n_samples)
        active = frame_edges[find_intervals(clustering.activity.any(axis=0))]
        margin = int(_MARGIN_S * rate)
        spans = merge_intervals(np.vstack([[0, 0], active, [n_samples] * 2]), _MAX_PAUSE_S * rate)
        spans = (spans[spans[:, 1] > spans[:, 0]] + np.array([-margin, margin])).clip(0, n_samples)
        trimmed = (_trim_digital_silence(task.samples[:, 0], a, b, rate) for a, b in spans)
        blocks = np.array([block for a, b in trimmed for block in _split_range(a, b, _BLOCK_S * rate)])
        cumulative = np.cumsum(clustering.frame_counts, axis=1, dtype=float)
        counts = np.diff(cumulative[:, np.searchsorted(frame_edges[1:-1], blocks)])[..., 0]
        lengths, is_chosen = np.diff(blocks)[:, 0], np.zeros(len(blocks), bool)
        totals, max_length = (
            np.full(len(counts), counts.max() / 10 + 1e-9),
            get_max_excerpt_length(task.n_mics, rate),
        )
        while not is_chosen.all():
            block = np.where(is_chosen, -1, np.log1p(counts / totals[:, None]).sum(axis=0)).argmax()
            if is_chosen.any() and lengths[is_chosen].sum() + lengths[block] > max_length:
                break
            is_chosen[block] = True
            totals += counts[:, block]
        ranges = tuple(slice(*interval) for interval in merge_intervals(blocks[is_chosen], 0).tolist())
        return cls(ranges, blocks[~is_chosen], n_samples, rate)

    def select_samples(self, samples: Real) -> Real:
        """Return the concatenated ranges of `samples`; without a copy if there is one."""
        parts = [samples[sample_range] for sample_range in self.ranges]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def locate_frames(self, x: Spectrogram) -> Real:
        """Return each padded frame's time in the recording, in seconds. x: the excerpt's spectrogram."""
        starts_s, stops_s = np.array([(part.start, part.stop) for part in self.ranges]).T / self.rate
        ends_s, times_s = np.cumsum(stops_s - starts_s), x.stft.get_frame_times_s(x.planes.shape[2])
        located: Real = times_s + (stops_s - ends_s)[np.searchsorted(ends_s[:-1], times_s)]
        return located

    def extend_estimate(
        self, task: Task, estimate: Estimate, separate_segment: SegmentSeparator, cost: float
    ) -> Estimate:
        """Return the excerpt's `estimate`, able to render all of `task.samples`. Segments report `cost`."""
        stft, n_samples = estimate.spectrogram.stft, len(task.samples)
        margin, offsets = 2 * stft.length, np.cumsum([0, *(part.stop - part.start for part in self.ranges)])

        def render_full_signals(mic: int, outputs: Sequence[int]) -> Real:
            sources = np.zeros((n_samples, len(outputs)), np.float32)
            fitted = estimate.render_signals(mic, outputs)
            for part, offset in zip(self.ranges, offsets, strict=False):
                sources[part] = fitted[offset:][: part.stop - part.start]
            del fitted
            for start, stop in self._list_segments(margin):
                first = max(start - margin, 0)
                x = _analyse_segment(estimate.spectrogram, task.samples[first : stop + margin])
                times_s = first / task.rate + stft.get_frame_times_s(x.planes.shape[2])
                sources[start:stop] = separate_segment(x, times_s).render_signals(mic, outputs)[
                    start - first : stop - first
                ]
                task.report(stop / n_samples, cost, lambda: estimate)
            return sources

        return replace(estimate, render_full_signals=render_full_signals)

    def _list_segments(self, margin: int) -> Iterator[tuple[int, int]]:
        """Yield sample ranges that cover `remaining`, and the splices of the excerpt within `margin`."""
        intervals = (self.remaining + np.array([-margin, margin])).clip(0, self.n_samples)
        for start, stop in merge_intervals(intervals, 4 * margin).tolist():
            yield from _split_range(start, stop, _SEGMENT_S * self.rate)


def _trim_digital_silence(channel: Real, start: int, stop: int, rate: int) -> tuple[int, int]:
    """Return the range without the runs of constant samples at its ends, if they last 0.1 s or more."""
    part, length = channel[start:stop], min((_MAX_PAUSE_S + 1) * rate, (stop - start) // 2)
    head, tail = (int(np.argmax(x[: length + 1] != x[0])) for x in (part, part[::-1]))
    return start + head * (head >= rate / 10), stop - tail * (tail >= rate / 10)


def _split_range(start: int, stop: int, max_length: int) -> Iterator[tuple[int, int]]:
    return pairwise(np.linspace(start, stop, -(-(stop - start) // max_length) + 1).astype(int).tolist())


def _analyse_segment(excerpt: Spectrogram, samples: Real) -> Spectrogram:
    """The segment keeps the excerpt's bins and levels, and may be silent."""
    planes = excerpt.stft.analyse(samples)
    is_active = np.any(planes[:: max(len(planes) // 16, 1)], axis=(0, 1))[None].astype(np.float32)
    return replace(excerpt, n_samples=len(samples), all_planes=planes, active_frame_mask=is_active)

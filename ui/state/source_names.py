"""Source names that belong to signals, so that they follow their sources when the rows change."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.optimize import linear_sum_assignment

from bsscore.util.arrays import Real

_FRAME_LENGTH = 512
_MAX_FRAMES = 200  # evenly spaced, so that the cost is independent of the recording's length
_MIN_CORRELATION = 0.2


@dataclass(frozen=True, eq=False)
class SourceSignal:
    """One row of a comparison.

    samples: shape (n_samples,). start: the index of its first sample in the untrimmed recording.
    key: equal for rows that are known to be the same source, such as one reference or one DOA.
    """

    samples: Real
    start: int
    key: object


class SourceNames:
    """The names that the user gave to the sources of one recording."""

    def __init__(self, names: Mapping[SourceSignal, str] | None = None) -> None:
        self._names = dict(names or {})

    def copy(self) -> SourceNames:
        """Return an independent copy, which shares the signals."""
        return SourceNames(self._names)

    def match_rows(self, rows: Mapping[int, SourceSignal]) -> dict[int, str]:
        """Return the name of each of `rows` that has one, by row index."""
        return {row: self._names[signal] for row, signal in self._match_signals(rows).items()}

    def rename_row(self, rows: Mapping[int, SourceSignal], row: int, name: str) -> None:
        """Set the name of the source in `rows[row]`. A row that does not exist is ignored."""
        if row in rows:
            if previous := self._match_signals(rows).get(row):
                del self._names[previous]
            self._names[rows[row]] = name

    def _match_signals(self, rows: Mapping[int, SourceSignal]) -> dict[int, SourceSignal]:
        by_key = {signal.key: signal for signal in self._names}
        matches = {row: by_key[signal.key] for row, signal in rows.items() if signal.key in by_key}
        free_rows = [row for row in rows if row not in matches]
        free_signals = [signal for signal in self._names if signal not in matches.values()]
        if free_rows and free_signals:
            correlations = np.array([[_correlate(rows[row], x) for x in free_signals] for row in free_rows])
            for i, j in zip(*linear_sum_assignment(correlations, maximize=True), strict=True):
                if correlations[i, j] >= _MIN_CORRELATION:
                    matches[free_rows[i]] = free_signals[j]
        return matches


def _correlate(first: SourceSignal, second: SourceSignal) -> float:
    """The correlation of the magnitude spectrograms where they overlap. It tolerates another microphone."""
    start = max(first.start, second.start)
    length = min(signal.start + len(signal.samples) for signal in (first, second)) - start
    if length < 4 * _FRAME_LENGTH:
        return 0.0
    spectrograms = []
    for signal in first, second:
        frames = sliding_window_view(signal.samples[start - signal.start :][:length], _FRAME_LENGTH)
        frames = frames[:: max(_FRAME_LENGTH // 2, length // _MAX_FRAMES)]
        magnitudes = np.abs(np.fft.rfft(frames * np.hanning(_FRAME_LENGTH)))
        magnitudes -= magnitudes.mean(axis=0)  # all voices have a similar mean spectrum
        spectrograms.append(magnitudes.ravel() / (np.linalg.norm(magnitudes) or 1))
    return float(spectrograms[0] @ spectrograms[1])

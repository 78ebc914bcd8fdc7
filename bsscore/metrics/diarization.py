"""The diarization error rate (NIST RT), with overlap scored and no collar."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from bsscore.util.arrays import Real


def compute_der(
    reference: Sequence[tuple[int, float, float]], hypothesis: Sequence[tuple[int, float, float]]
) -> float:
    """Return missed, false-alarm and confused speaker time, in percent of the reference's speaker time.

    reference, hypothesis: turns `(source_index, start_s, end_s)`. Their sources are mapped one to one so as
    to minimise the error. Returns NaN if `reference` has no speaker time.

    >>> compute_der([(0, 0, 3), (1, 3, 4)], [(5, 0, 4)])
    25.0
    """
    boundaries_s = np.unique([time_s for _, *times_s in (*reference, *hypothesis) for time_s in times_s])
    durations_s = np.diff(boundaries_s)
    true, detected = (_build_activity_matrix(turns, boundaries_s) for turns in (reference, hypothesis))
    if not (speaker_time_s := true.sum(axis=0) @ durations_s):
        return np.nan
    overlaps_s = (true * durations_s) @ detected.T
    correct_s = overlaps_s[linear_sum_assignment(overlaps_s, maximize=True)].sum()
    scored_s = np.maximum(true.sum(axis=0), detected.sum(axis=0)) @ durations_s
    return max(0.0, float(100 * (scored_s - correct_s) / speaker_time_s))


def _build_activity_matrix(turns: Sequence[tuple[int, float, float]], boundaries_s: Real) -> Real:
    """1 where a source is active between consecutive boundaries, else 0: (n_sources, n_segments)."""
    rows = {source: row for row, source in enumerate({source for source, _, _ in turns})}
    matrix = np.zeros((len(rows), max(0, len(boundaries_s) - 1)))
    for source, *times_s in turns:
        matrix[rows[source], slice(*np.searchsorted(boundaries_s, times_s))] = 1
    return matrix

"""What an estimated SDR and its uncertainty justify saying about a result."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from bsscore.metrics.scores import Scores
from bsscore.util.arrays import Real

ESTIMATE_CAPTION = (
    "There are no references, so the SDR is an estimate from the mixture and the outputs. "
    "The true value is within its uncertainty about 8 times in 10."
)
FAILURE_ADVICE = (
    "Try another method or auto, set the number of sources, use a longer window in a reverberant room, or "
    "use more microphones or a longer excerpt."
)
FAILURE_NOTE = (
    f"The separation has probably failed: it is estimated no better than the mixture. {FAILURE_ADVICE}"
)


def compute_failure_threshold_db(n_outputs: ArrayLike) -> Real:
    """Return the SDR of the mixture, shared equally among `n_outputs` sources of equal power.

    For K sources that is K / (K - 1): 3 dB for two, and 1.8 dB for three. One output counts as two.
    """
    n_sources = np.maximum(2, n_outputs)
    return np.asarray(10 * np.log10(n_sources / (n_sources - 1)))


def has_failed(scores: Scores) -> bool:
    """Return whether the mean estimated SDR is at most `compute_failure_threshold_db`."""
    return bool(scores.get_mean("estimated_sdr_db") <= compute_failure_threshold_db(len(scores.order)))


def list_score_notes(scores: Scores) -> list[str]:
    """Return `scores.notes`, after FAILURE_NOTE if `has_failed`."""
    return [FAILURE_NOTE] * has_failed(scores) + list(scores.notes)


def find_probably_best(estimates_db: Sequence[float], uncertainties_db: Sequence[float]) -> int | None:
    """Return the index whose estimate leads every other by more than both of their uncertainties, or None.

    NaN estimates are ignored, and a single estimate leads nothing.

    >>> find_probably_best([9, 12], [2, 2]), find_probably_best([9, 12], [4, 2])
    (1, None)
    """
    ranking = [int(k) for k in np.argsort(estimates_db)[::-1] if not np.isnan(estimates_db[k])]
    if len(ranking) < 2:
        return None
    best, *others = ranking
    is_ahead = all(
        estimates_db[best] - estimates_db[k] > max(uncertainties_db[best], uncertainties_db[k])
        for k in others
    )
    return best if is_ahead else None

"""Reduce a cACGMM with too many classes to the recording's sources."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from bsscore.methods.auto import grouping
from bsscore.methods.auto.grouping import ClassStatistics
from bsscore.methods.auto.observations import Observations
from bsscore.methods.cacgmm import Cacgmm
from bsscore.util.arrays import Integer, Real

MAX_SOURCES = 16
_N_REFIT_ITERATIONS = 5
_CERTAIN_REJECTION_ODDS = -7.0  # above this, a refit without the class decides
_MIN_CLASS_ODDS, _MIN_SOURCE_ODDS = -1.5, 3.0  # above these, a class or a group stays without a test
_MIN_RELATIVE_LOSS, _MIN_GAIN = 0.55, 0.35  # see `_is_needed`
_MIN_DUPLICATE_ODDS, _MIN_CONCURRENCY = 2.0, 0.3
# A class that is doubtful and quiet stays in the model, as noise. The limit is higher if it would
# make concurrent sources outnumber the microphones.
_MAX_NOISE_ODDS, _NOISE_LEVEL_DB, _CONCURRENT_NOISE_LEVEL_DB = 1.5, -10, -6
_MAX_NOISE_CLASSES = 4  # the quietest stay; more of them could explain a source's points


def run_em(
    model: Cacgmm, n_iterations: int, report: Callable[[float], None], mask: Real | float = 1.0
) -> None:
    """Update the covariances and the frame priors of `model`, and report the cost of each iteration.

    mask: (classes, frames), 0 where a class is excluded.
    """
    for _ in range(n_iterations):
        sums = model.update_covariances()
        counts = uniform_filter1d(sums.frame_counts.sum(axis=0), 3, axis=1) + 1e-3
        model.frame_priors = np.maximum(counts / counts.sum(axis=0), 1e-4) * mask
        report(-float(sums.log_likelihoods.sum()))


def fit_single_class(model: Cacgmm) -> float:
    """Return the log-likelihood of the observations of `model` under one class."""
    single = Cacgmm(model.planes, model.point_weights, np.ones_like(model.frame_priors[:1]))
    return [float(single.update_covariances().log_likelihoods.sum()) for _ in range(3)][-1]


def compute_gain_per_point(model: Cacgmm, statistics: ClassStatistics, single_likelihood: float) -> float:
    """Return the log-likelihood that `model` gains over one class, per point and degree of freedom."""
    size = model.planes.shape[1] // 2
    gain = (
        model.compute_sums().log_likelihoods.sum()
        - single_likelihood
        - statistics.estimate_overfit(size).sum()
    )
    return float(gain / (statistics.frame_counts.sum() * (size - 1)))


class Pruning:
    """Removes the weakest class and refits, until every class is a source, part of one, or noise.

    n_sources: the known count. That many remain, and others only if they are beyond doubt.
    report: called with the cost after each iteration.
    """

    def __init__(
        self,
        model: Cacgmm,
        observations: Observations,
        n_sources: int | None,
        report: Callable[[float], None],
    ) -> None:
        self._model, self._observations, self._n_sources, self._report = (
            model,
            observations,
            n_sources,
            report,
        )
        self._statistics = ClassStatistics.from_model(model, observations)
        self._single_likelihood = fit_single_class(model)
        self._is_noise, self._is_confirmed = np.zeros((2, len(model.frame_priors)), bool)

    def prune_classes(self) -> tuple[Integer, Cacgmm]:
        """Return the group index of each remaining class (-1 for noise), and the model."""
        min_count, cepstra = self._n_sources or 1, self._observations.cepstra
        while True:
            groups = np.where(self._is_noise, -1, np.cumsum(~self._is_noise) - 1)
            # A class of two overlapping sources would link them, so single classes are reviewed first.
            if groups.max() >= min_count and self._review_weakest(groups, _MIN_CLASS_ODDS):
                continue
            spatial_odds = grouping.compute_spatial_odds(self._model, self._observations, self._statistics)
            groups = grouping.link_classes(spatial_odds, self._statistics, cepstra, groups, min_count)
            if groups.max() < min_count or not (
                self._review_weakest(groups, _MIN_SOURCE_ODDS) or self._remove_duplicate(groups, spatial_odds)
            ):
                return groups, self._model

    def _review_weakest(self, groups: Integer, min_odds: float) -> bool:
        """Remove or confirm the weakest group, or mark it as noise. Returns False if none is in doubt."""
        odds, levels_db = grouping.compute_source_odds(self._model, self._statistics, groups)
        is_final = min_odds == _MIN_SOURCE_ODDS
        has_too_many = is_final and len(odds) > max(MAX_SOURCES, self._n_sources or 0)
        if not has_too_many:
            odds[groups[self._is_confirmed & ~self._is_noise]] = np.inf
        weakest = odds.argmin()
        if odds[weakest] > min_odds and not has_too_many:
            return False
        is_member = groups == weakest
        coactivity = self._statistics.coactivity[np.ix_(is_member, ~is_member & ~self._is_noise)].max()
        is_surplus = is_final and len(odds) > self._observations.n_dimensions
        is_concurrent = is_surplus and coactivity > _MIN_CONCURRENCY
        is_quiet = levels_db[weakest] < (_CONCURRENT_NOISE_LEVEL_DB if is_concurrent else _NOISE_LEVEL_DB)
        if has_too_many or (is_quiet and odds[weakest] < _MAX_NOISE_ODDS):
            self._is_noise |= is_member
            return True
        if self._is_noise.sum() > _MAX_NOISE_CLASSES:
            amplitudes = np.where(self._is_noise, self._statistics.amplitudes, np.inf)
            is_excess = self._is_noise & (np.argsort(np.argsort(amplitudes)) >= _MAX_NOISE_CLASSES)
            self._adopt_model(self._refit_without(is_excess), is_excess)
            return True
        # A moving source's many classes could replace any group, so then the refit proves nothing.
        if odds[weakest] > 0 and np.sum(~is_member & ~self._is_noise) > len(odds) + 1:
            self._is_confirmed |= is_member
            return True
        reduced = self._refit_without(is_member)
        is_testable = odds[weakest] > _CERTAIN_REJECTION_ODDS and not self._n_sources
        if is_testable and self._is_needed(is_member, reduced):
            self._is_confirmed |= is_member
        else:
            self._adopt_model(reduced, is_member)
        return True

    def _is_needed(self, is_member: NDArray[np.bool], reduced: Cacgmm) -> bool:
        """Whether each of the group's points loses about as much without it as an average point gains."""
        size, statistics = self._observations.n_dimensions, self._statistics
        loss = self._model.compute_sums().log_likelihoods.sum() - reduced.compute_sums().log_likelihoods.sum()
        loss -= statistics.estimate_overfit(size)[is_member].sum()
        gain = max(compute_gain_per_point(self._model, statistics, self._single_likelihood), _MIN_GAIN)
        return bool(loss > _MIN_RELATIVE_LOSS * gain * statistics.frame_counts[is_member].sum() * (size - 1))

    def _remove_duplicate(self, groups: Integer, spatial_odds: Real) -> bool:
        """Remove the weaker of two concurrent classes of one source. Returns False if there are none.

        `_is_needed` compares with the gain of all classes, which is no measure if there is only one source.
        """
        if compute_gain_per_point(self._model, self._statistics, self._single_likelihood) > _MIN_GAIN:
            return False
        odds = grouping.compute_link_odds(
            spatial_odds, self._statistics.compare_voices(self._observations.cepstra)
        )
        odds[self._is_noise | self._is_noise[:, None] | (groups == groups[:, None])] = -np.inf
        if odds.max() <= _MIN_DUPLICATE_ODDS:
            return False
        pair = np.array(np.unravel_index(odds.argmax(), odds.shape))
        is_weaker = np.arange(len(groups)) == pair[self._statistics.frame_counts[pair].sum(axis=1).argmin()]
        self._adopt_model(self._refit_without(is_weaker), is_weaker)
        return True

    def _refit_without(self, is_removed: NDArray[np.bool]) -> Cacgmm:
        model = self._model
        priors, covariances = model.frame_priors[~is_removed] + 0.01, model.covariances[:, ~is_removed]
        reduced = Cacgmm(model.planes, model.point_weights, priors, covariances, model.shrinkage)
        is_noise = self._is_noise[~is_removed]
        for _ in range(_N_REFIT_ITERATIONS):
            run_em(reduced, 1, self._report)
            reduced.covariances[:, is_noise] = covariances[:, is_noise]  # or noise could replace a source
        return reduced

    def _adopt_model(self, model: Cacgmm, is_removed: NDArray[np.bool]) -> None:
        self._model, self._statistics = model, ClassStatistics.from_model(model, self._observations)
        self._is_noise, self._is_confirmed = self._is_noise[~is_removed], self._is_confirmed[~is_removed]

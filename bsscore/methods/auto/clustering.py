"""Find the sources, and when each is active, from the direction of each time-frequency point.

The model is a cACGMM whose priors vary in time and are shared by all bins (Ito et al., 2013), so its classes
need no permutation alignment. It starts with too many classes, and removes one at a time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d, uniform_filter1d

from bsscore.dsp.doa import compute_steered_power, find_peak_azimuths, normalise_observations, select_doa_bins
from bsscore.methods.auto.grouping import ClassStatistics, to_membership
from bsscore.methods.auto.observations import Observations
from bsscore.methods.auto.pruning import Pruning, compute_gain_per_point, fit_single_class, run_em
from bsscore.methods.auto.seeding import select_seeds
from bsscore.methods.cacgmm import Cacgmm
from bsscore.methods.covariance import pack_matrices, unpack_matrices
from bsscore.util.arrays import Complex, Integer, Real

_MAX_CLASSES = 32
_SHRINKAGE = 2.0
_N_INITIAL_ITERATIONS = 14
_STATIONARY_FRACTION, _STATIONARY_GAIN = 0.65, 0.15
_ACTIVITY_SMOOTHING_S, _MAX_PAUSE_S, _MARGIN_S = 0.25, 0.8, 0.15
_MIN_ACTIVE_COUNT, _MIN_ACTIVE_AMPLITUDE = 0.2, 0.1  # relative to the source's mean while it is active


@dataclass(frozen=True, eq=False)
class Clustering:
    """The sources of a recording. A *component* is a source in one position; a source may have several."""

    frame_counts: Real  # (components, frames): the sum of the weighted posteriors over the bins
    activity: Real  # (components, frames): 0 or 1, with a margin around each turn
    owners: Integer  # (components,): the source index; sources are in descending order of their counts
    times_s: Real  # (frames,)
    steering: Complex  # (bins, sources, mics): the principal eigenvector of each source's covariance
    frequencies_hz: Real  # (bins,)
    is_stationary: bool  # the level varies too little to tell the sources apart

    @property
    def n_sources(self) -> int:
        """The number of sources."""
        return int(self.owners.max()) + 1

    @cached_property
    def overlap(self) -> float:
        """The mean number of further sources that are active with one, as a fraction of all further ones."""
        n_active = (np.einsum("sk,kt->st", to_membership(self.owners), self.activity) > 0).sum(axis=0)
        return float((n_active[n_active > 0].mean() - 1) / max(self.n_sources - 1, 1))

    @property
    def has_movement(self) -> bool:
        """Whether sources take several positions. One surplus component is often only part of a spectrum."""
        n_surplus = len(self.owners) - self.n_sources
        n_active = np.einsum("sk,kt->st", to_membership(self.owners), self.activity)
        return n_surplus > 1 or (n_surplus == 1 and np.mean(n_active.max(axis=0) > 1) < 0.2)

    def estimate_azimuths_deg(self, positions: Real) -> Real:
        """Return each source's DOA. positions: (mics, 3), in metres."""
        bins = select_doa_bins(self.frequencies_hz)
        vectors = normalise_observations(self.steering[bins], positions)
        covariances = vectors[..., None] * vectors[..., None, :].conj()
        spectra = compute_steered_power(covariances, self.frequencies_hz[bins], positions)
        return find_peak_azimuths(spectra, positions)


def cluster_blindly(
    observations: Observations, n_sources: int | None, report: Callable[[float], None]
) -> Clustering:
    """Count the sources and find their activity.

    n_sources: the known count, which is a minimum. report: called with the cost after each iteration.
    """
    min_count = n_sources or 1
    seed_masks = select_seeds(observations, min_count, max(_MAX_CLASSES, min_count))
    weights = observations.weights
    seeded = Cacgmm(observations.planes, weights * seed_masks.max(axis=0), seed_masks, shrinkage=_SHRINKAGE)
    seeded.update_covariances()
    model = Cacgmm(observations.planes, weights, np.ones_like(seed_masks), seeded.covariances, _SHRINKAGE)
    run_em(model, _N_INITIAL_ITERATIONS, report)
    groups, model = Pruning(model, observations, n_sources, report).prune_classes()
    statistics = ClassStatistics.from_model(model, observations)
    masses = to_membership(groups) @ statistics.frame_counts.sum(axis=1)
    ranks = np.append(np.argsort(np.argsort(-masses, kind="stable")), -1)
    return _summarise_model(model, observations, ranks[groups])


def cluster_from_start(
    observations: Observations, priors: Real, covariances: Real | None, report: Callable[[float], None]
) -> Clustering:
    """Fit one class per source, from what is known about each.

    priors: (sources, frames), the start; 0 where a source is known to be inactive.
    covariances: whitened and packed, (bins, sources, M * M), or None. report: as for `cluster_blindly`.
    """
    weights = observations.weights * priors.any(axis=0)
    model = Cacgmm(observations.planes, weights, priors, covariances, _SHRINKAGE)
    run_em(model, 2 * _N_INITIAL_ITERATIONS, report, np.sign(priors))
    return _summarise_model(model, observations, np.arange(len(priors)))


def _summarise_model(model: Cacgmm, observations: Observations, owners: Integer) -> Clustering:
    """owners: each class's source index, or -1 for noise."""
    statistics, membership = ClassStatistics.from_model(model, observations), to_membership(owners)
    sources, is_source = statistics.merge_classes(membership), owners >= 0
    width, pause, margin = map(
        observations.count_frames, (_ACTIVITY_SMOOTHING_S, _MAX_PAUSE_S, 2 * _MARGIN_S)
    )
    counts = uniform_filter1d(sources.frame_counts, width, axis=1)
    amplitudes = uniform_filter1d(np.sqrt(sources.frame_power), width, axis=1)
    is_active = (
        counts >= _MIN_ACTIVE_COUNT * np.average(counts, axis=1, weights=sources.frame_counts)[:, None]
    )
    is_active &= amplitudes >= _MIN_ACTIVE_AMPLITUDE * sources.amplitudes[:, None]
    # A component is active where its source is, unless another component clearly has those frames.
    shares = uniform_filter1d(statistics.frame_counts[is_source], width, axis=1) / (
        counts[owners[is_source]] + 1e-9
    )
    is_active = is_active[owners[is_source]] & (shares > 0.1)
    activity = minimum_filter1d(maximum_filter1d(is_active, pause + margin - 1, axis=1), pause, axis=1)
    largest = (membership * statistics.frame_counts.sum(axis=1)).argmax(axis=1)
    # The power sharpens each covariance, or a louder source's leakage would set its principal eigenvector.
    sharpened = np.linalg.matrix_power(unpack_matrices(model.covariances[:, largest]), 3)
    covariances = observations.whitening.restore_covariances(pack_matrices(sharpened))
    return Clustering(
        statistics.frame_counts[is_source],
        activity.astype(np.float32),
        owners[is_source],
        observations.times_s,
        np.linalg.eigh(covariances)[1][..., -1],
        observations.frequencies_hz,
        _is_stationary(model, observations, statistics),
    )


def _is_stationary(model: Cacgmm, observations: Observations, statistics: ClassStatistics) -> bool:
    """Whether much of the power is at the noise floor, and the classes explain hardly more than one does."""
    bin_power = observations.power.sum(axis=1) + 1e-20
    varying_fractions = np.einsum("ft,ft->f", observations.weights, observations.power) / bin_power
    return bool(
        np.average(varying_fractions, weights=np.sqrt(bin_power)) < _STATIONARY_FRACTION
        and compute_gain_per_point(model, statistics, fit_single_class(model)) < _STATIONARY_GAIN
    )

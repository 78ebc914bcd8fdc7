"""Decide which classes of the clustering are one source, and which sources are real.

Both decisions are log-odds of a logistic regression. docs/methods.md says how the weights were fitted.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d

from bsscore.kernels.cacgmm import POSTERIOR_MARGIN
from bsscore.methods.auto.observations import Observations
from bsscore.methods.cacgmm import Cacgmm
from bsscore.methods.covariance import get_identity, normalise_covariances, pack_matrices
from bsscore.util.arrays import Integer, Real

_SPLIT_HZ = 1200  # a head's movement changes the room response only above this
_SMOOTHING_HZ = 250  # wide enough to average out the reflections
_SYLLABLE_FRAMES = 7
_FRAMES_PER_PHONE, _SAME_VOICE_DISTANCE = 5, 0.04
_MAX_LINK_COACTIVITY = 0.27  # one source is never in two positions at once
_MAX_VOICE_DISTANCE, _MAX_VOICE_COACTIVITY, _MAX_ALTERNATIONS = 1.45, 0.11, 4
_MIN_VOICE_FRAMES = 110  # about 7 s of speech; with less, different voices can be as close as one


@dataclass(frozen=True, eq=False)
class ClassStatistics:
    """Sums of the weighted posteriors of each class, and of the power that they assign to it."""

    bin_counts: Real  # (classes, bins)
    frame_counts: Real  # (classes, frames)
    frame_power: Real  # (classes, frames)
    voice_weights: Real  # (classes, frames): large where the class is active alone

    @classmethod
    def from_model(cls, model: Cacgmm, observations: Observations) -> ClassStatistics:
        """Run two E-steps of `model`."""
        weights = model.point_weights * observations.power
        power = Cacgmm(model.planes, weights, model.frame_priors, model.covariances).compute_sums()
        counts = model.compute_sums()
        frame_counts, frame_power = (sums.frame_counts.sum(axis=0) + 1e-12 for sums in (counts, power))
        return cls(
            counts.bin_counts.T, frame_counts, frame_power, frame_counts * model.frame_priors**3 + 1e-12
        )

    def merge_classes(self, membership: Real) -> ClassStatistics:
        """Return the statistics of groups. membership: (groups, classes), 0 or 1."""
        arrays = self.bin_counts, self.frame_counts, self.frame_power, self.voice_weights
        return ClassStatistics(*(np.einsum("gk,kx->gx", membership, array) for array in arrays))

    @property
    def amplitudes(self) -> Real:
        """The mean amplitude of each class while it is active."""
        amplitudes: Real = np.average(np.sqrt(self.frame_power), axis=1, weights=self.frame_counts)
        return amplitudes

    @property
    def coactivity(self) -> Real:
        """The cosine similarity of the frame counts, smoothed over a syllable: (classes, classes)."""
        return _compute_cosines(uniform_filter1d(self.frame_counts, _SYLLABLE_FRAMES, axis=1))

    def estimate_overfit(self, size: int) -> Real:
        """Return the log-likelihood that each class gains by chance from its covariances of this `size`."""
        overfit: Real = (self.bin_counts / (self.bin_counts + 2 * size)).sum(axis=1) * (size**2 - 1) / 2
        return overfit

    @property
    def voice_frame_counts(self) -> Real:
        """The effective number of frames in which each class is active alone."""
        counts: Real = self.voice_weights.sum(axis=1) ** 2 / np.sum(self.voice_weights**2, axis=1)
        return counts

    def compare_voices(self, cepstra: Real) -> Real:
        """Return how far the classes' mean `cepstra` differ: (classes, classes), about 1 for one voice.

        The squared Mahalanobis distance is divided by its expected value for one voice and this much speech.
        """
        weights = self.voice_weights / self.voice_weights.sum(axis=1, keepdims=True)
        means = np.einsum("kt,ct->kc", weights, cepstra)
        variances = np.einsum("kt,ct->kc", weights, cepstra**2) - means**2 + 1e-3
        distances = np.mean(2 * (means[:, None] - means) ** 2 / (variances[:, None] + variances), axis=2)
        sampling_errors = _FRAMES_PER_PHONE / self.voice_frame_counts
        ratios: Real = distances / (_SAME_VOICE_DISTANCE + sampling_errors[:, None] + sampling_errors) + 1e-3
        return ratios


def to_membership(groups: Integer) -> Real:
    """Return the 0/1 matrix (groups, classes) of each class's group index. A negative index is in none."""
    return np.equal.outer(np.arange(groups.max() + 1), groups).astype(np.float32)


def compute_spatial_odds(model: Cacgmm, observations: Observations, statistics: ClassStatistics) -> Real:
    """Return the spatial part of the log-odds that two classes are one source: (classes, classes).

    It compares the room's reflections (what smoothing over frequency removes from a covariance) in two bands,
    and the deviations from the mixture's covariance in the high band.
    """
    frequencies_hz, counts = observations.frequencies_hz, statistics.bin_counts.T[..., None]
    is_low, width = (
        frequencies_hz < _SPLIT_HZ,
        2 * int(_SMOOTHING_HZ / np.diff(frequencies_hz).mean() / 2) + 1,
    )
    covariances = observations.whitening.restore_covariances(model.covariances)
    covariances /= np.trace(covariances, axis1=2, axis2=3)[..., None, None]
    # The smoothed real part resembles a diffuse field, so whitening by it favours no source.
    values, vectors = np.linalg.eigh(uniform_filter1d(covariances.real.mean(axis=1), width, axis=0))
    neutral = ((vectors / np.sqrt(values + 1e-3)[:, None]) @ vectors.swapaxes(1, 2))[:, None]
    packed = normalise_covariances(pack_matrices(neutral @ covariances @ neutral))[0]
    reflections, confidence = packed - uniform_filter1d(packed, width, axis=0), np.sqrt(counts / (counts + 4))

    def compare_classes(matrices: Real, bins: Integer) -> Real:
        features = (matrices * confidence * np.sqrt(2 - get_identity(matrices)))[bins]
        return _compute_cosines(features.swapaxes(0, 1).reshape(matrices.shape[1], -1))

    low_bins, high_bins = np.flatnonzero(is_low), np.flatnonzero(~is_low)
    odds: Real = (
        7.0 * compare_classes(reflections, low_bins)
        + 10.0 * compare_classes(reflections, high_bins)
        + 7.3 * compare_classes(model.covariances - get_identity(model.covariances), high_bins)
    )
    return odds


def compute_link_odds(spatial_odds: Real, voice_distances: Real) -> Real:
    """Return the log-odds that two classes or groups are one source, with -inf on the diagonal."""
    odds: Real = spatial_odds - 5.2 * np.log(np.maximum(voice_distances, 0.7)) - 7.2
    np.fill_diagonal(odds, -np.inf)
    return odds


def link_classes(
    spatial_odds: Real, statistics: ClassStatistics, cepstra: Real, groups: Integer, min_count: int
) -> Integer:
    """Merge the `groups` (each class's index, or -1) that are one source in several positions.

    They must never be active together, and either adjacent, or have one voice and alternate only a few times,
    as when a talker changes seat. At least `min_count` groups remain.
    """
    while groups.max() >= max(min_count, 1):
        membership = to_membership(groups)
        merged, is_member = statistics.merge_classes(membership), membership > 0
        nearest = [[spatial_odds[np.ix_(a, b)].max() for b in is_member] for a in is_member]
        voice_distances, coactivity = merged.compare_voices(cepstra), merged.coactivity
        odds = compute_link_odds(np.array(nearest), voice_distances)
        for a, b in np.argwhere(
            np.triu((voice_distances < _MAX_VOICE_DISTANCE) & (coactivity < _MAX_VOICE_COACTIVITY), 1)
        ):
            is_clear = merged.voice_frame_counts[[a, b]].min() >= _MIN_VOICE_FRAMES
            if is_clear and _count_alternations(merged.frame_counts[[a, b]]) <= _MAX_ALTERNATIONS:
                odds[a, b] = max(odds[a, b], _MAX_VOICE_DISTANCE - voice_distances[a, b])
        odds[coactivity > _MAX_LINK_COACTIVITY] = -np.inf
        if odds.max() <= 0:
            break
        kept, removed = sorted(np.unravel_index(odds.argmax(), odds.shape))
        groups = np.where(groups == removed, kept, groups - (groups > removed))
    return groups


def compute_source_odds(model: Cacgmm, statistics: ClassStatistics, groups: Integer) -> tuple[Real, Real]:
    """Return the log-odds that each group is a source, and its level in dB relative to the loudest.

    A source dominates the frames in which it is active, no other class explains its points, and it is not
    much quieter than the others.
    """
    membership, size = to_membership(groups), math.isqrt(model.covariances.shape[2])
    merged = statistics.merge_classes(membership)
    priors, counts = np.einsum("gk,kt->gt", membership, model.frame_priors), merged.frame_counts.sum(axis=1)
    dominance = np.average(priors, axis=1, weights=merged.frame_counts)
    # The fall in log-likelihood without the group, less the part that its parameters gain by overfitting.
    # Priors near 1 would hide that fall, so they are flattened.
    flattened = 0.9 * model.frame_priors + 0.1 / len(model.frame_priors)
    sums = Cacgmm(model.planes, model.point_weights, flattened, model.covariances).compute_sums(
        groups=membership
    )
    losses, priors = sums.group_losses.sum(axis=0), np.einsum("gk,kt->gt", membership, flattened)
    losses += np.einsum("gt,t->g", np.log(POSTERIOR_MARGIN - priors), model.point_weights.sum(axis=0))
    loss_per_point = (losses - 2 * membership @ statistics.estimate_overfit(size)) / (counts * (size - 1))
    levels_db = 20 * np.log10(merged.amplitudes / merged.amplitudes.max())
    odds = (
        12 * dominance + 2.7 * np.log(loss_per_point.clip(0.03, 2)) + 0.3 * levels_db + 1.9 * np.log(size) - 6
    )
    return odds, levels_db


def _compute_cosines(vectors: Real) -> Real:
    unit = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-20)
    cosines: Real = np.einsum("ax,bx->ab", unit, unit)
    return cosines


def _count_alternations(frame_counts: Real) -> int:
    """How often the activity passes from one of two groups to the other. frame_counts: (2, frames)."""
    smoothed = uniform_filter1d(frame_counts, 31, axis=1)
    is_active = smoothed > 0.4 * np.average(smoothed, axis=1, weights=frame_counts)[:, None]
    return int(np.count_nonzero(np.diff(is_active[0, is_active[0] != is_active[1]])))

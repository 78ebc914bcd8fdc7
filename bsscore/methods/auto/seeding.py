"""Initial classes for the clustering: short segments with alike spatial covariances, chosen greedily."""

import numpy as np
from numpy.typing import NDArray

from bsscore.methods.auto.observations import Observations
from bsscore.methods.covariance import compute_power, get_identity, pack_matrices
from bsscore.stft import from_planes
from bsscore.util.arrays import Real
from bsscore.util.threads import run_in_parallel

_N_SEGMENTS = 400  # as far as the limits on their length allow
_SEGMENT_FRAMES = (1, 32)
_MIN_SEED_FRAMES, _MIN_SEED_SEGMENTS = 8, 4
_MIN_RELATIVE_GAIN = 0.25  # a segment of two overlapping sources gains about this much over both
_N_SURPLUS_SEEDS = 3


def select_seeds(observations: Observations, min_count: int, max_count: int) -> Real:
    """Return the frames of `min_count` to `max_count` seeds as 0/1 masks: (seeds, padded frames).

    A seed's gain is how much more alike its segments are to each other than to any earlier seed. It does not
    grow with their number, so a source that is seldom active gains as much as any other.
    """
    length = int(np.clip(observations.n_frames // _N_SEGMENTS, *_SEGMENT_FRAMES))
    features, masses = _compute_features(observations, length)
    similarities = features @ features.T
    np.fill_diagonal(similarities, 0)
    reliabilities = np.minimum(2 * masses / (np.quantile(masses[masses > 0], 0.75) if masses.any() else 1), 1)
    n_members = min(max(_MIN_SEED_SEGMENTS, _MIN_SEED_FRAMES // length), len(features) - 1)
    explained = np.zeros(len(features), np.float32)
    masks: list[NDArray[np.bool]] = []
    first_gain, n_weak = 0.0, 0
    while len(masks) < max_count and (n_weak < _N_SURPLUS_SEEDS or len(masks) < min_count + _N_SURPLUS_SEEDS):
        improvements = np.maximum(similarities - explained, 0) * reliabilities
        scores = np.partition(improvements, -n_members)[:, -n_members:].mean(axis=1) * reliabilities + 1e-9
        centre = scores.argmax()
        first_gain = first_gain or scores[centre]
        n_weak += scores[centre] < _MIN_RELATIVE_GAIN * first_gain
        members = np.append(np.argsort(-improvements[centre])[:n_members], centre)
        centroid = features[members].sum(axis=0)
        matches = features @ centroid / (np.linalg.norm(centroid) + 1e-9)
        matches[members] = similarities[members].max(axis=1)  # without their match with themselves
        explained = np.maximum(explained, matches)
        masks.append(np.isin(np.arange(observations.planes.shape[2]) // length, members))
    return np.array(masks, np.float32)


def _compute_features(observations: Observations, length: int) -> tuple[Real, Real]:
    """Return each segment's covariances without their isotropic part, as a unit vector, and its weight."""
    n_bins, size, n_segments = (
        len(observations.planes),
        observations.n_dimensions,
        observations.n_frames // length,
    )
    features = np.empty((n_segments, n_bins, size**2), np.float32)
    identity = get_identity(features)
    masses = observations.weights[:, : n_segments * length].reshape(n_bins, n_segments, length).sum(axis=2)

    def fill_bins(part: int) -> None:
        bins = slice(8 * part, 8 * part + 8)
        planes = observations.planes[bins]
        scales = np.sqrt(observations.weights[bins] / (size * compute_power(planes) + np.float32(1e-20)))
        z = from_planes(planes * scales[:, None], n_segments * length).reshape(-1, size, n_segments, length)
        z = z.transpose(2, 0, 1, 3)
        mass = masses[bins].T[..., None]
        deviations = pack_matrices(z @ z.conj().swapaxes(2, 3)) - mass * identity / size
        features[:, bins] = deviations * np.sqrt((2 - identity) / (mass + 1))

    run_in_parallel(fill_bins, -(-n_bins // 8))
    vectors = features.reshape(n_segments, -1)
    vectors /= np.sqrt(np.einsum("se,se->s", vectors, vectors))[:, None] + 1e-9
    return vectors, masses.sum(axis=0)

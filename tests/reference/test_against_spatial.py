"""The cACGMM and FCA kernels against their literal equations."""

import numpy as np
import pytest

from bsscore.dsp.spectrogram import Spectrogram
from bsscore.methods.cacgmm import Cacgmm
from bsscore.methods.covariance import Whitening, invert_covariances, pack_matrices, unpack_matrices
from bsscore.methods.fca import Fca
from bsscore.stft import Stft, from_planes
from tests.reference import spatial
from tests.support.mixtures import make_burst_scene

N_CLASSES, BIN = 5, 7


def make_problem(n_mics):
    """The frames fill more than one tile, and end within a vector."""
    x = Spectrogram.from_samples(make_burst_scene(2500, n_mics), Stft(8000, 32, 16))
    whitening, rng = Whitening.from_covariance(x.compute_covariance()), np.random.default_rng(n_mics)
    factors = rng.standard_normal((x.n_bins, N_CLASSES, n_mics, 4 * n_mics)).view(complex)
    return x, whitening, whitening.transform_planes(x), factors @ factors.conj().swapaxes(2, 3) / n_mics, rng


@pytest.mark.parametrize("n_mics", [2, 3, 8])
def test_packed_inverse_matches_numpy(n_mics):
    covariances = make_problem(n_mics)[3]
    expected = np.linalg.inv(covariances) * np.linalg.det(covariances).real[..., None, None] ** (1 / n_mics)
    actual = unpack_matrices(invert_covariances(pack_matrices(covariances)))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("n_mics", [2, 3, 8])
def test_cacgmm_iteration_matches_the_equations(n_mics):
    x, _, planes, covariances, rng = make_problem(n_mics)
    priors = rng.dirichlet(np.ones(N_CLASSES), planes.shape[2]).T
    weights = np.tile(x.active_frame_mask, (x.n_bins, 1))
    model = Cacgmm(planes, weights, priors, pack_matrices(covariances), shrinkage=0)
    z = from_planes(planes, x.n_frames)[BIN].astype(complex)
    arguments = z, covariances[BIN], priors[:, : x.n_frames]
    posteriors, _, log_likelihood = spatial.compute_cacgmm_posteriors(*arguments)

    sums = model.compute_sums(keep_posteriors=True, groups=np.array([[1, 1, 0, 0, 0]]))
    np.testing.assert_allclose(sums.posteriors[:, BIN, : x.n_frames], posteriors, atol=1e-4)
    constant = 2 * n_mics * np.log(np.linalg.norm(z, axis=0)).sum()
    assert sums.log_likelihoods[BIN] + constant == pytest.approx(log_likelihood, abs=0.05)
    assert sums.group_losses[BIN, 0] == pytest.approx(-np.log(1.001 - posteriors[:2].sum(axis=0)).sum(), 1e-3)

    model.update_covariances()
    expected = spatial.update_cacgmm_covariances(*arguments)
    expected *= n_mics / np.trace(expected, axis1=1, axis2=2)[:, None, None]
    np.testing.assert_allclose(unpack_matrices(model.covariances[BIN]), expected, atol=1e-3)


@pytest.mark.parametrize("n_mics", [2, 3, 8])
def test_fca_matches_the_wiener_filter_and_lowers_its_cost(n_mics):
    x, whitening, planes, covariances, rng = make_problem(n_mics)
    variances = rng.random((N_CLASSES, x.n_bins, planes.shape[2]), np.float32)
    activity = np.ones((N_CLASSES, planes.shape[2]))
    model = Fca(x, whitening, planes, pack_matrices(covariances), variances, activity)
    z = from_planes(planes, planes.shape[2]).astype(complex)
    images, costs = zip(
        *map(spatial.compute_fca_images, z, covariances, model.variances.swapaxes(0, 1), strict=True),
        strict=True,
    )

    estimate = model.create_estimate(np.array([1, 0, 1, -1, 2]), 3)
    at_mic = np.einsum("m,kmt->kt", whitening.backward[BIN, 1], images[BIN])
    actual = from_planes(estimate.render_planes(1, [1, 0]), planes.shape[2])[BIN]
    np.testing.assert_allclose(actual, [at_mic[0] + at_mic[2], at_mic[1]], atol=1e-3)

    model_costs = [model.update_model() for _ in range(5)]
    assert model_costs[0] == pytest.approx(sum(costs), 1e-4)
    assert np.all(np.diff(model_costs) < 0)

"""The kernels work on four inputs or source models at a time; the tests cover every remainder."""

import numpy as np
import pytest

from bsscore.dsp.spectrogram import Spectrogram
from bsscore.kernels.nmf import KEEP_COVARIANCES
from bsscore.methods.linear import apply_filters, initialise_filters
from bsscore.methods.nmf import Nmf
from bsscore.stft import Stft, from_planes

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("n_mics", [2, 3, 4, 5, 6, 7, 9, 16])
def test_outputs_and_covariances_match_numpy(n_mics):
    rng = np.random.default_rng(n_mics)
    samples = rng.standard_normal((4500, n_mics), np.float32)  # two tiles of frames
    x = Spectrogram.from_samples(samples, Stft(1000, 16, 8))
    w = rng.standard_normal((x.n_bins, 1, n_mics, 2 * n_mics)).view(complex)
    y, planes = w[:, 0] @ x.values, np.empty_like(x.planes)
    apply_filters(x, w, planes)
    assert from_planes(planes, x.n_frames) == pytest.approx(y, abs=1e-5 * abs(y).max())

    nmf = Nmf.from_random(x, n_mics, 3, rng)
    nmf.run_passes(KEEP_COVARIANCES, initialise_filters(x, w))
    weights = (x.active_frame_mask / (nmf.model.bases @ nmf.model.activations))[..., : x.n_frames]
    expected = np.einsum("nft,fit,fjt->fnij", weights, y, y.conj()) / x.n_active_frames
    lower = np.tril(nmf.sums.covariances[:, :, :-1])
    assert lower == pytest.approx(np.tril(expected), abs=1e-5 * abs(expected).max())

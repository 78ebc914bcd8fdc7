"""Permutation alignment, on an instantaneous mixture whose true demixing matrix is known."""

import numpy as np
import pytest

from bsscore.dsp.spectrogram import Spectrogram
from bsscore.methods.alignment import align_permutations
from bsscore.methods.linear import initialise_filters
from bsscore.stft import Stft


def make_permuted_filters(n_sources, n_mics, permuted_bins):
    """Return the spectrogram, the true filters with random scales and permutations, and the permutations."""
    rng = np.random.default_rng(0)
    envelopes = np.repeat(rng.random((40, n_mics)) ** 3, 2000, axis=0)
    envelopes[:, n_sources:] = 0.01
    mixing = np.eye(n_mics) + rng.uniform(0.3, 0.6, (n_mics, n_mics))
    samples = np.float32(envelopes * rng.standard_normal(envelopes.shape) @ mixing.T)
    x = Spectrogram.from_samples(samples, Stft(8000, 1024, 256))  # 513 bins: three chunks
    permutations = np.tile(np.arange(n_mics), (x.n_bins, 1))
    permutations[permuted_bins, :n_sources] = rng.permuted(permutations[permuted_bins, :n_sources], axis=1)
    scales = 10 ** rng.uniform(-2, 2, (x.n_bins, n_mics, 1)) * np.exp(6j * rng.random((x.n_bins, n_mics, 1)))
    return x, initialise_filters(x, (scales * np.linalg.inv(mixing)[permutations])[:, None]), permutations


@pytest.mark.parametrize(("n_sources", "n_mics"), [(2, 2), (3, 3), (4, 4), (2, 4)])
@pytest.mark.parametrize(
    "permuted_bins", [np.s_[::2], np.s_[240:], np.s_[:0]], ids=["alternate", "band", "none"]
)
def test_random_permutations_are_inverted(n_sources, n_mics, permuted_bins):
    x, filters, applied = make_permuted_filters(n_sources, n_mics, permuted_bins)
    original = filters.demixing[:, 0].copy()
    permutations = align_permutations(x, filters, n_sources, margin=0.05)
    bins = np.arange(x.n_bins)[:, None]
    assert (applied[bins, permutations] == np.arange(n_sources)).all()
    np.testing.assert_array_equal(filters.demixing[:, 0, :n_sources], original[bins, permutations])
    np.testing.assert_array_equal(filters.demixing[:, 0, n_sources:], original[:, n_sources:])
    assert np.abs(filters.mixing @ filters.demixing - np.eye(n_mics)).max() < 1e-9


def test_swap_below_the_margin_is_not_applied():
    x, filters, applied = make_permuted_filters(2, 2, np.s_[::2])
    assert (applied != [0, 1]).any()
    assert (align_permutations(x, filters, 2, margin=4) == [0, 1]).all()

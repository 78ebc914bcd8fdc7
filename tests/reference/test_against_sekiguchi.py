import numpy as np
import pytest

from bsscore import separate
from bsscore.methods import fastmnmf
from bsscore.stft import Stft
from tests.reference import sekiguchi
from tests.reference import stft as reference_stft
from tests.support.mixtures import make_burst_scene

RATE, WINDOW_MS, N_IVA_ITERATIONS, N_ITERATIONS = 2000, 16, 3, 6


def run_reference(samples, q, g, w, h, mic):
    """Yield the source images and the cost after each iteration.

    The update rules are the paper's. The schedule is bsscore's: five NMF updates come first, and the
    activations and gains are updated simultaneously. 0 Hz and Nyquist have half weight in the cost.
    """
    stft = Stft.from_ms(RATE, WINDOW_MS, WINDOW_MS / 4)
    x = reference_stft.forward(stft, samples)
    h, bin_weights = h[..., : x.shape[2]], np.r_[0.5, np.ones(len(x) - 2), 0.5]
    for _ in range(5):
        w = sekiguchi.compute_updated_bases(x, q, g, w, h)
        h = sekiguchi.compute_updated_activations(x, q, g, w, h, bin_weights)
    for _ in range(N_ITERATIONS):
        sekiguchi.update_diagonalisers(x, q, g, w, h)
        cost = sekiguchi.compute_cost(x, q, g, w, h, bin_weights)
        w = sekiguchi.compute_updated_bases(x, q, g, w, h)
        h, g = (
            sekiguchi.compute_updated_activations(x, q, g, w, h, bin_weights),
            sekiguchi.compute_updated_gains(x, q, g, w, h),
        )
        images = sekiguchi.compute_images(x, q, g, w, h, mic)[:, :-1]  # the last source is the noise
        yield reference_stft.inverse(stft, images, len(samples)), cost


@pytest.mark.parametrize(("n_mics", "n_sources", "mic"), [(2, 2, 0), (3, 2, 1), (2, 3, 1), (5, 5, 4)])
def test_each_iteration_matches_the_equations(n_mics, n_sources, mic, monkeypatch):
    initial_state, run_passes = [], fastmnmf.Nmf.run_passes

    def record_initial_state(nmf, steps, filters):
        if not initial_state:
            parameters = nmf.model.gains[0], nmf.model.bases, nmf.model.activations
            initial_state.extend([filters.demixing[:, 0].copy(), *map(np.float64, parameters)])
        return run_passes(nmf, steps, filters)

    monkeypatch.setattr(fastmnmf.Nmf, "run_passes", record_initial_state)
    samples, actual = make_burst_scene(2400, n_mics), []
    separate(
        samples, RATE, "fastmnmf", n_sources=n_sources, reference_mic=mic, n_bases=3, window_ms=WINDOW_MS,
        iterations=N_IVA_ITERATIONS + N_ITERATIONS, progress=lambda p: actual.append((p.sources(), p.cost)),
    )  # fmt: skip
    expected = run_reference(samples, *initial_state, mic)
    for (sources, cost), (expected_sources, expected_cost) in zip(
        actual[N_IVA_ITERATIONS:], expected, strict=True
    ):
        assert np.linalg.norm(sources - expected_sources) < 1e-4 * np.linalg.norm(expected_sources)
        assert cost == pytest.approx(expected_cost, rel=1e-5)

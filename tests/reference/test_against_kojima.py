import numpy as np
import pytest
from scipy.signal import get_window

from bsscore import separate
from bsscore.dsp.spectrogram import Spectrogram
from bsscore.methods import consistency, ilrma
from bsscore.methods.nmf import Nmf
from bsscore.stft import Stft
from tests.reference import kojima
from tests.support.mixtures import make_burst_scene

RATE, LENGTH, HOP, N_SAMPLES, N_BASES, ITERATIONS = 1000, 16, 4, 240, 3, 5
F = kojima.create_stft_matrix(get_window("hamming", LENGTH), HOP, N_SAMPLES)


def make_mixture(n_mics):
    """Quiet at both ends, where the paper's zero padding makes G differ from its interior form."""
    samples = make_burst_scene(N_SAMPLES, n_mics, burst=12)
    samples[LENGTH:-LENGTH] -= samples[LENGTH:-LENGTH].mean(axis=0)
    for end in samples[:LENGTH], samples[-LENGTH:]:
        end[:] = 0.02 * np.random.default_rng(1).standard_normal(end.shape)
    samples -= samples.mean(axis=0)
    return samples / samples.std()


def run_reference(samples, method, weight, tempering):
    n_mics = samples.shape[1]
    x = (F @ samples).reshape(LENGTH, -1, n_mics).swapaxes(1, 2)
    level = np.sqrt(np.mean(abs(x[: LENGTH // 2 + 1]) ** 2) / ilrma.MEAN_POWER)
    x, n_frames = x / level, x.shape[2]
    spectrogram = Spectrogram.from_samples(np.float32(samples), Stft(RATE, LENGTH, HOP, "hamming"))
    initial_model = Nmf.from_random(spectrogram, n_mics, N_BASES, np.random.default_rng(0)).model
    t = np.float64(initial_model.bases[:, np.minimum(np.arange(LENGTH), LENGTH - np.arange(LENGTH))])
    v = np.float64(initial_model.activations[..., :n_frames])
    w = np.tile(np.eye(n_mics, dtype=complex), (LENGTH, 1, 1))
    g = (
        kojima.compute_white_noise_g(F, LENGTH, n_mics)
        if method == "oicr-ilrma"
        else kojima.compute_observed_g(F, x)
    )
    if method == "odcr-ilrma":
        weight *= n_frames / np.sum(abs(x) ** 2)  # (24)
    for c in range(1, ITERATIONS + 1):
        current_weight = max(0, weight - weight * (c - 1) / (tempering - 1)) if tempering else weight
        y = w.conj() @ x
        kojima.update_nmf(kojima.project_to_consistent(F, y) if method == "consistent-ilrma" else y, t, v)
        kojima.update_filters(x, w, t @ v, g, current_weight)
        images = kojima.compute_images(x, w).swapaxes(1, 2).reshape(len(F), -1)
        cost_offset = len(F) * n_mics * np.log(level)  # the cost is reported for samples of unit power
        yield (
            np.linalg.lstsq(F, images)[0].real * level,
            kojima.compute_cost(x, w, t @ v, g, current_weight) + cost_offset,
        )
        if method == "consistent-ilrma":
            scale = np.linalg.inv(w.conj())[:, 0]
            w, t = w * scale.conj()[..., None], t * abs(scale.T[..., None]) ** 2


@pytest.mark.parametrize(
    ("method", "n_mics", "settings", "half_bandwidth", "tolerance"),
    [
        ("ilrma", 2, {}, 2, 1e-4),
        ("ilrma", 3, {}, 2, 1e-4),
        ("consistent-ilrma", 2, {}, 2, 1e-4),
        ("oicr-ilrma", 2, {"consistency_weight": 0.15}, 7, 0.02),
        ("odcr-ilrma", 2, {"consistency_weight": 30, "tempering_iterations": 0}, 7, 1e-3),
        ("odcr-ilrma", 3, {"consistency_weight": 30, "tempering_iterations": 4}, 7, 1e-3),
        ("odcr-ilrma", 2, {"consistency_weight": 30, "tempering_iterations": 0}, 2, 0.02),
    ],
)
def test_each_iteration_matches_the_equations(
    method, n_mics, settings, half_bandwidth, tolerance, monkeypatch
):
    """With a band as wide as G the sweep is the paper's; the default band stays close to it."""
    monkeypatch.setattr(consistency, "HALF_BANDWIDTH", half_bandwidth)
    samples, actual = make_mixture(n_mics), []
    separate(
        samples, RATE, method, iterations=ITERATIONS, n_bases=N_BASES, window_ms=LENGTH, **settings,
        progress=lambda p: actual.append((p.sources(), p.cost)),
    )  # fmt: skip
    weight, tempering = settings.get("consistency_weight", 0), settings.get("tempering_iterations", 0)
    expected = list(run_reference(samples, method, weight, tempering))
    for (sources, cost), (expected_sources, expected_cost) in zip(actual, expected, strict=True):
        assert np.linalg.norm(sources - expected_sources) < tolerance * np.linalg.norm(expected_sources)
        assert cost == pytest.approx(expected_cost, abs=tolerance * len(F))
    if weight:  # the penalty changes the output by much more than the tolerance
        unpenalised = list(run_reference(samples, "ilrma", 0, 0))[-1][0]
        assert np.linalg.norm(unpenalised - expected[-1][0]) > 5 * tolerance * np.linalg.norm(unpenalised)


def test_dense_g_is_equation_7():
    x = (F @ make_mixture(2)).reshape(LENGTH, -1, 2).swapaxes(1, 2)
    w = np.fft.fft(np.random.default_rng(0).standard_normal((LENGTH, 2, 2)), axis=0)
    quadratic = np.einsum("ina,ikab,knb->", w.conj(), kojima.compute_observed_g(F, x), w)
    assert quadratic == pytest.approx(kojima.compute_inconsistency(F, w.conj() @ x))

"""The reference-free SDR estimate, against the literal images SDR on a measured room."""

import numpy as np
import pytest
from scipy.signal import resample_poly

from bsscore import InputError
from bsscore.metrics.estimation import estimate_sdr, estimate_sdr_interval
from bsscore.metrics.estimation_features import _select_excerpt
from bsscore.samples import load_sample

SCENE = load_sample("talkers")
RATE = SCENE.rate
SAMPLES = SCENE.samples[: 6 * RATE]
IMAGES = SCENE.references[:, : 6 * RATE, 0].T
UNDERESTIMATED = pytest.mark.xfail(reason="The model gives 7 dB for these 12 dB outputs", strict=True)


def add_leakage(fraction):
    return IMAGES + fraction * (SAMPLES[:, :1] / 3 - IMAGES)


def compute_sdr(outputs):
    return 10 * np.log10(np.sum(IMAGES**2, axis=0) / np.sum((IMAGES - outputs) ** 2, axis=0))


@pytest.mark.parametrize(
    "outputs",
    [
        pytest.param(add_leakage(0.3), marks=UNDERESTIMATED),
        add_leakage(1),
        SAMPLES[:, [0, 0, 0]],
        0.1 * IMAGES,
        3 * IMAGES,
    ],
    ids=["leakage", "shared mixture", "mixture", "attenuated", "amplified"],
)
def test_estimate_is_near_the_true_sdr(outputs):
    assert estimate_sdr(SAMPLES, RATE, outputs).mean() == pytest.approx(compute_sdr(outputs).mean(), abs=3)


def test_estimate_decreases_with_leakage():
    means_db = [estimate_sdr(SAMPLES, RATE, add_leakage(fraction)).mean() for fraction in (0.1, 0.3, 0.6, 1)]
    assert np.all(np.diff(means_db) < -1)


def test_estimate_is_invariant_to_level_order_and_rate():
    outputs = add_leakage(0.3)
    expected = estimate_sdr(SAMPLES, RATE, outputs)
    np.testing.assert_allclose(estimate_sdr(1e-6 * SAMPLES, RATE, 1e-6 * outputs), expected, atol=0.05)
    np.testing.assert_allclose(estimate_sdr(SAMPLES, RATE, outputs[:, ::-1])[::-1], expected, atol=0.05)
    np.testing.assert_allclose(estimate_sdr(SAMPLES[:, ::-1], RATE, outputs, 2), expected, atol=0.05)
    samples, resampled = (resample_poly(signal, 3, 1) for signal in (SAMPLES, outputs))
    np.testing.assert_allclose(estimate_sdr(samples, 3 * RATE, resampled), expected, atol=0.5)


def test_silent_outputs_are_exactly_0_db():
    estimates_db, half_widths_db = estimate_sdr_interval(SAMPLES, RATE, IMAGES * [1, 0, 1])
    assert estimates_db[1] == half_widths_db[1] == 0 and np.all(half_widths_db[[0, 2]] > 0)
    assert not estimate_sdr(SAMPLES, RATE, 0 * IMAGES).any()


@pytest.mark.parametrize(("n_mics", "n_sources", "rate"), [(2, 1, 8000), (32, 2, 44100), (2, 16, 16000)])
def test_extreme_shapes_give_finite_estimates(n_mics, n_sources, rate):
    rng = np.random.default_rng(0)
    samples = rng.integers(-9000, 9000, (rate, n_mics), np.int16)
    interval = np.array(estimate_sdr_interval(samples, rate, rng.normal(0, 0.1, (rate, n_sources))))
    assert interval.shape == (2, n_sources) and np.isfinite(interval).all()


def test_silent_and_duplicate_channels_do_not_change_the_estimate():
    samples = np.column_stack([SAMPLES, SAMPLES[:, 0], np.zeros(len(SAMPLES))])
    expected = estimate_sdr(SAMPLES, RATE, add_leakage(0.3))
    np.testing.assert_allclose(estimate_sdr(samples, RATE, add_leakage(0.3)), expected, atol=1)


def test_excerpt_is_bounded_and_contains_a_brief_source():
    sources = np.zeros((600_000, 2))
    sources[:, 0], sources[333_100:333_400, 1] = 1, 0.01
    indices, _ = _select_excerpt(sources.sum(axis=1), sources, 1000)
    assert len(indices) <= 12_000 and 333_200 in indices


@pytest.mark.parametrize(
    ("samples", "sources", "reference_mic", "message"),
    [
        (SAMPLES[:, :1], IMAGES, 0, "mono"),
        (SAMPLES, IMAGES.T, 0, "sources has shape"),
        (SAMPLES, IMAGES * np.nan, 0, "NaN"),
        (SAMPLES, IMAGES * 1e9, 0, "one scale"),
        (SAMPLES, IMAGES, 3, "reference_mic"),
        (SAMPLES * [0, 1, 1], IMAGES, 0, "silent at reference_mic=0"),
        (SAMPLES[:800], IMAGES[:800], 0, "needs 1 s"),
    ],
)
def test_invalid_input_is_rejected(samples, sources, reference_mic, message):
    with pytest.raises(InputError, match=message):
        estimate_sdr(samples, RATE, sources, reference_mic)

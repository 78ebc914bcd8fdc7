"""Degraded and invalid recordings."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.signal import resample_poly

from bsscore import METHODS, InputError, line_array, separate
from bsscore.simulate import random_scene
from tests.support.mixtures import compute_sdr_improvement_db, make_burst_scene

OPTIONS = {"iva": {"window_ms": 128}, "ilrma": {"iterations": 60, "window_ms": 128}, "auto": {}}
for_each_method = pytest.mark.parametrize("method", OPTIONS)


@cache
def get_scene():
    return random_scene(1, n_sources=2, mic_positions_m=line_array(2, 0.06), seconds=6, rt60_s=(0.2, 0.25))


def run_method(method, samples, rate=16000, **overrides):
    return separate(samples, rate, method, **OPTIONS[method], **overrides)


@cache
def get_baseline_improvement_db(method):
    improvement_db = compute_sdr_improvement_db(get_scene(), run_method(method, get_scene().samples).sources)
    assert improvement_db > 6
    return improvement_db


@for_each_method
@pytest.mark.parametrize(
    ("transform", "scale"),
    [
        (lambda x: x * 1e-6, 1e-6),
        (lambda x: x * 32768, 32768),
        (lambda x: np.int16(x * 32767), 1),
        (lambda x: np.int32(x * 2.0**31), 1),
        (lambda x: x + np.float32([0.3, -0.1]), 1),
        (lambda x: x * [1, 0.01], 1),
        (np.asfortranarray, 1),
    ],
    ids=["low level", "high level", "int16", "int32", "offset", "unequal gains", "column order"],
)
def test_level_dtype_and_offset_do_not_reduce_sdr(method, transform, scale):
    sources = run_method(method, transform(get_scene().samples)).sources / scale
    assert compute_sdr_improvement_db(get_scene(), sources) > get_baseline_improvement_db(method) - 0.5


@for_each_method
@pytest.mark.parametrize(
    ("make_columns", "note", "mic"),
    [
        (lambda a, b: [a, 0 * a, b], "Channel 2 is silent", 0),
        (lambda a, b: [0 * a + 0.2, a, b], "Channel 1 is silent", 1),
        (lambda a, b: [np.random.default_rng(0).normal(0, 3e-5, len(a)), a, b], "Channel 1 is silent", 1),
        (lambda a, b: [a, b, -0.5 * b], "Channel 3 is a copy of channel 2", 0),
    ],
    ids=["silent", "constant reference", "noise-only reference", "duplicate"],
)
def test_silent_or_duplicate_channel_is_excluded(method, make_columns, note, mic):
    result = run_method(method, np.column_stack(make_columns(*get_scene().samples.T)))
    assert note in result.notes[0] and result.reference_mic == mic
    assert compute_sdr_improvement_db(get_scene(), result.sources) == pytest.approx(
        get_baseline_improvement_db(method), abs=0.1
    )


@for_each_method
@pytest.mark.parametrize("offset", [0, 0.2])
def test_long_digital_silence_does_not_reduce_sdr(method, offset):
    padding = 20 * 8192
    sources = run_method(method, np.pad(get_scene().samples + offset, [(padding, padding), (0, 0)])).sources
    assert (
        compute_sdr_improvement_db(get_scene(), sources[padding:-padding])
        > get_baseline_improvement_db(method) - 0.5
    )


@for_each_method
@pytest.mark.parametrize("rate", [44100, 96000])
def test_empty_upper_band_does_not_reduce_sdr(method, rate):
    samples = np.int16(resample_poly(get_scene().samples, rate, 16000) * 30000)
    sources = resample_poly(run_method(method, samples, rate).sources, 16000, rate) * 32768 / 30000
    assert (
        compute_sdr_improvement_db(get_scene(), sources[: len(get_scene().samples)])
        > get_baseline_improvement_db(method) - 1
    )


@for_each_method
def test_8_khz_input_loses_under_2_db(method):
    samples, references = (
        resample_poly(get_scene().samples, 1, 2),
        resample_poly(get_scene().references, 1, 2, axis=1),
    )
    narrowband_scene = replace(get_scene(), samples=samples, references=references)
    assert (
        compute_sdr_improvement_db(narrowband_scene, run_method(method, samples, 8000).sources)
        > get_baseline_improvement_db(method) - 2
    )


def make_tones():
    return np.sin(np.outer(np.arange(16000), [0.1, 0.7])) @ [[1, 0.5, 0.2], [0.3, 1, 0.9]]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "samples",
    [
        np.clip(make_burst_scene(16000, 3), -0.05, 0.05),
        make_burst_scene(16000, 3) * [1, 1e-4, 1e-2],
        make_burst_scene(16000, 2) @ [[1, 0, 1], [0, 1, 1]],
        make_tones(),
    ],
    ids=["clipped", "unequal gains", "with a mixdown", "two tones"],
)
def test_ill_conditioned_input_gives_bounded_outputs(method, samples):
    geometry = {"mic_positions_m": line_array(3, 0.05), "azimuths_deg": [40, 140]}
    sources = separate(samples, 16000, method, window_ms=16, iterations=100, **geometry).sources
    assert np.abs(sources).max() < 4 * np.abs(samples).max()


@pytest.mark.parametrize("method", ["iva", "swiva", "ilrma"])
def test_noiseless_tone_gives_bounded_outputs(method):
    samples = np.sin(np.arange(48000)[:, None] * 0.10274 + [0, 1])
    result = separate(samples, 16000, method, iterations=50)
    assert np.abs(result.sources).max() <= 3
    np.testing.assert_allclose(result.residual, samples[:, 0].mean(), atol=0.01)


def make_mixture_with_nan():
    samples = make_burst_scene(16000, 2)
    samples[99, 1] = np.nan
    return samples


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (make_burst_scene(16000, 2)[:, 0], "mono"),
        (make_burst_scene(16000, 2)[:, :1], "mono"),
        (make_burst_scene(16000, 2)[:, [0, 0]], "dual mono"),
        (make_burst_scene(16000, 2) * [1, 0], "Channel 2 is silent"),
        (np.zeros((16000, 2)), "silent"),
        (np.full((16000, 2), 0.1), "silent"),
        (make_mixture_with_nan(), "Channel 2 holds NaN .* sample 100"),
        (make_burst_scene(300, 2), "too short"),
        (make_burst_scene(16000, 2).T, "transposed"),
        (np.zeros((0, 2)), "empty"),
        (make_burst_scene(16000, 2) + 0j, "real numbers"),
        (np.zeros((16000, 2, 2)), "samples, channels"),
    ],
)
def test_invalid_recording_raises_input_error(samples, message):
    with pytest.raises(InputError, match=message):
        separate(samples, 16000)


@pytest.mark.parametrize("rate", [16, 0, 16000.5, "16000", None])
def test_invalid_rate_raises_input_error(rate):
    with pytest.raises(InputError, match="sample rate"):
        separate(make_burst_scene(16000, 2), rate)


def test_input_array_is_not_modified():
    samples = np.float32(make_burst_scene(8000, 2) + 1)
    samples.flags.writeable = False
    assert np.allclose(separate(samples, 8000, "iva", iterations=2).residual, 1, atol=1e-3)

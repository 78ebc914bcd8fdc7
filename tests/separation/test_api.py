import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bsscore import METHODS, Cancelled, InputError, line_array, separate
from bsscore.separation.memory import estimate_separation_bytes
from bsscore.stft import Stft
from bsscore.util import threads
from tests.support.mixtures import make_burst_scene

RATE = 8000
MIXTURE = make_burst_scene(12000, 3, burst=400)
GEOMETRY = {"mic_positions_m": line_array(3, 0.05), "azimuths_deg": [40, 90, 140]}


def run_method(method, samples=MIXTURE, **overrides):
    return separate(samples, RATE, method, **{"iterations": 6, "window_ms": 32, **GEOMETRY, **overrides})


@pytest.fixture
def set_thread_count():
    yield threads.set_thread_count
    threads.set_thread_count(None)


@pytest.mark.parametrize("method", METHODS)
def test_output_is_bit_identical_for_any_thread_count(method, set_thread_count, monkeypatch):
    monkeypatch.setattr("bsscore.kernels.launch._SMALL_BYTES", 0)
    results = []
    for n_threads in 1, 2, 5:
        set_thread_count(n_threads)
        results.append(run_method(method))
    for other in results[1:]:
        np.testing.assert_array_equal(other.sources, results[0].sources)
        np.testing.assert_array_equal(other.costs, results[0].costs)


@pytest.mark.parametrize("method", ["iva", "sr-swiva", "ilrma"])
@pytest.mark.parametrize("n_threads", [2, 16])
def test_batched_iterations_are_bit_identical_to_unbatched(method, n_threads, set_thread_count, monkeypatch):
    monkeypatch.setattr("bsscore.methods.task._BATCH_DURATION_S", 60)
    unbatched = run_method(method, iterations=40, progress=lambda _: None)
    set_thread_count(n_threads)
    batched = run_method(method, iterations=40)
    np.testing.assert_array_equal(batched.sources, unbatched.sources)
    np.testing.assert_array_equal(batched.costs, unbatched.costs)


@pytest.mark.parametrize("method", ["swiva", "ilrma", "cacgmm"])
def test_output_depends_on_the_seed(method):
    first, second = (run_method(method, seed=seed, azimuths_deg=None).sources for seed in (0, 1))
    assert not np.array_equal(first, second)


def test_concurrent_runs_equal_sequential_runs():
    with ThreadPoolExecutor(6) as pool:
        concurrent_results = list(pool.map(run_method, METHODS))
    for method, result in zip(METHODS, concurrent_results, strict=True):
        np.testing.assert_array_equal(result.sources, run_method(method).sources)


@pytest.mark.parametrize("method", [name for name in METHODS if "swiva" not in name])
@settings(max_examples=4, derandomize=True, deadline=None)
@given(exponent=st.floats(-9, 9))
def test_output_is_scale_equivariant(method, exponent):
    expected, scaled = (
        run_method(method).sources,
        run_method(method, MIXTURE * 10**exponent).sources / 10**exponent,
    )
    assert np.linalg.norm(scaled - expected) < 1e-2 * np.linalg.norm(expected)


@pytest.mark.parametrize("method", METHODS)
def test_sources_and_residual_sum_to_the_reference_microphone(method):
    result = run_method(method, azimuths_deg=[40, 140], reference_mic=2, all_mics=True)
    assert result.sources.shape == (len(MIXTURE), 2)
    np.testing.assert_allclose(result.sources.sum(axis=1) + result.residual, MIXTURE[:, 2], atol=1e-4)
    np.testing.assert_allclose(result.images[:, :, 2].T, result.sources, atol=1e-5)
    assert len(result.estimated_azimuths_deg) == 2


@pytest.mark.parametrize("method", ["iva", "sr-swiva", "ilrma", "consistent-ilrma", "odcr-ilrma"])
def test_determined_source_images_sum_to_the_mixture(method):
    result = run_method(method, all_mics=True)
    np.testing.assert_allclose(result.images.sum(axis=0), MIXTURE, atol=2e-3)


@pytest.mark.parametrize(
    ("method", "options"),
    [("mpdr", {}), ("sr-swiva", {}), ("sr-swiva", {"extraction": "on", "azimuths_deg": [40]}), ("ilrma", {})],
)
def test_exported_filters_reproduce_the_sources(method, options):
    result = run_method(method, window="hann", hop_ms=8, reference_mic=1, **options)
    stft = Stft.from_ms(RATE, 32, 8)
    outputs = result.filters @ stft.transform(MIXTURE)
    if result.states is not None:
        outputs = np.take_along_axis(outputs, result.states[None, :, None, :], axis=0)
    np.testing.assert_allclose(stft.invert(outputs[0], len(MIXTURE)), result.sources, atol=2e-3)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("iva", {}),
        ("iva", {"update": "iss"}),
        ("iva", {"dereverb_taps": 2}),
        ("iva", {"dereverb_taps": 2, "update": "iss"}),
        ("sr-iva", {"spatial_weight": 0.4}),
        ("sr-iva", {"spatial_weight": 0.4, "update": "iss"}),
        ("sr-iva", {"extraction": "on", "azimuths_deg": [40]}),
        ("ilrma", {}),
        ("oicr-ilrma", {"consistency_weight": 1e-3}),
        ("odcr-ilrma", {"consistency_weight": 100, "tempering_iterations": 0}),
        ("odcr-ilrma", {"consistency_weight": 1e4, "tempering_iterations": 20}),
    ],
)
def test_cost_is_non_increasing(method, options):
    costs = run_method(method, iterations=40, **options).costs
    assert len(costs) == 40
    assert np.diff(costs).max() < 1e-6 * np.abs(costs).max() < (costs[0] - costs[-1]) / 100


def test_fastmnmf_cost_decreases_after_initialisation():
    costs = run_method("fastmnmf", iterations=45).costs[15:]
    assert np.diff(costs).max() < 0


@pytest.mark.parametrize("method", [name for name in METHODS if name != "mpdr"])
def test_progress_increases_and_cancel_stops_the_run(method):
    reports, cancel = [], Event()
    result = run_method(method, progress=reports.append)
    assert [report.cost for report in reports] == result.costs.tolist()
    assert np.all(np.diff([0] + [report.fraction for report in reports]) > 0) and reports[-1].fraction <= 1
    reports.clear()
    with pytest.raises(Cancelled):
        run_method(
            method,
            cancel=cancel,
            progress=lambda report: (reports.append(report), report.iteration == 2 and cancel.set()),
        )
    assert len(reports) == 2


@pytest.mark.parametrize("n_mics", [2, 7, 16])
@pytest.mark.parametrize("method", ["iva", "ilrma", "auto"])
def test_determined_separation_supports_2_to_16_microphones(method, n_mics):
    result = separate(
        make_burst_scene(16000, n_mics), RATE, method, iterations=4, window_ms=16, n_sources=n_mics
    )
    assert result.sources.shape == (16000, n_mics) and np.isfinite(result.sources).all()


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("ivaa", {}, "Did you mean iva"),
        ("iva", {"iteration": 3}, "Did you mean iterations"),
        ("iva", {"iterations": 0}, "an integer from 1 to"),
        ("iva", {"update": "ip"}, "vcd, iss"),
        ("iva", {"window_ms": 2000}, "too short for a window of 2000 ms"),
        ("iva", {"dereverb_taps": 20, "window_ms": 64}, "too short for 20 dereverberation taps"),
        ("sr-iva", {"spatial_weight": float("nan")}, "a number from 0"),
        ("sr-iva", {"azimuths_deg": None}, "needs the microphone positions and one direction"),
        ("swiva", {"init": "spg", "azimuths_deg": None}, "needs the microphone positions"),
        ("mpdr", {"steering": "oracle"}, "source images at every microphone"),
        ("iva", {"mic_positions_m": None}, "need the array's geometry"),
        ("iva", {"n_sources": 2}, "2 sources requested but 3 directions"),
        ("iva", {"azimuths_deg": [10, 50, 90, 130]}, "at most 3 sources .* use auto or fastmnmf"),
        ("iva", {"reference_mic": 3}, "reference_mic cannot be 3"),
        ("iva", {"seed": -1}, "seed cannot be -1"),
        ("iva", {"progress": True}, "progress must be callable"),
        ("iva", {"cancel": True}, "cancel must be a threading.Event"),
    ],
)
def test_invalid_argument_raises_input_error(method, options, message):
    with pytest.raises(InputError, match=message):
        run_method(method, **options)


def test_run_over_the_memory_limit_is_refused_before_it_starts(monkeypatch):
    monkeypatch.setenv("BSSCORE_MEMORY_MB", "10")
    with pytest.raises(InputError, match="memory"):
        run_method("iva", progress=pytest.fail)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_memory_estimate_bounds_the_peak(method):
    samples = np.float32(make_burst_scene(800_000, 3))
    run_method(method)
    tracemalloc.start()
    # `auto` must allow for surplus sources, since it counts them later.
    separate(samples, 16000, method, iterations=4, **({"n_sources": 5} if method == "auto" else GEOMETRY))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < estimate_separation_bytes(*samples.shape, 16000, method) < 2 * peak_bytes + 60e6


@pytest.mark.slow
def test_the_library_does_not_import_streamlit():
    code = (
        "import importlib, pkgutil, sys, bsscore\n"
        "for module in pkgutil.walk_packages(bsscore.__path__, 'bsscore.'):\n"
        "    module.name.endswith('__main__') or importlib.import_module(module.name)\n"
        "sys.exit('streamlit' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

"""Methods that return waveforms or a complex STFT. The test method returns the true source images."""

from threading import Event

import numpy as np
import pytest

from bsscore import METHODS, Cancelled, InputError, separate
from bsscore.methods import Method
from tests.support.mixtures import get_geometry_arguments
from tests.support.recordings import RATE, make_recording

SCENE = make_recording(n_sources=3, n_mics=3, noise=0)


@pytest.fixture
def run_method(monkeypatch):
    def register_and_separate(run, samples=SCENE.samples, **options):
        monkeypatch.setitem(METHODS, "probe", Method("probe", "Probe", run, underdetermined=True))
        return separate(samples, RATE, "probe", **options)

    return register_and_separate


def get_true_waveforms(task):
    scale = task.samples[:, 0].std() / SCENE.samples[:, 0].std()
    return scale * SCENE.references[:, :, task.reference_mic].T


def get_true_stft(task):
    task.spectrogram(window_ms=32)  # only the last call defines the STFT
    return task.spectrogram(window_ms=64, hop_ms=32, window="hamming").stft.transform(
        get_true_waveforms(task)
    )


def assert_relative_error_below(actual, expected, tolerance=1e-4):
    assert actual.shape == expected.shape
    assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


for_each_form = pytest.mark.parametrize("get_output", [get_true_waveforms, get_true_stft])


@for_each_form
def test_outputs_are_the_sources_at_the_input_scale(run_method, get_output):
    result = run_method(get_output, reference_mic=1)
    assert_relative_error_below(result.sources, SCENE.references[:, :, 1].T)


@for_each_form
def test_all_mics_recovers_the_images_at_the_other_microphones(run_method, get_output):
    result = run_method(get_output, reference_mic=1, all_mics=True)
    assert_relative_error_below(result.images, SCENE.references, 0.02)
    np.testing.assert_allclose(result.images[:, :, 1].T, result.sources, atol=1e-6)


@for_each_form
def test_directions_determine_the_permutation(run_method, get_output):
    result = run_method(lambda task: get_output(task)[:, [2, 0, 1]], **get_geometry_arguments(SCENE))
    assert result.own_order == (1, 2, 0)
    assert result.estimated_azimuths_deg == pytest.approx(SCENE.azimuths_deg, abs=3)
    assert_relative_error_below(result.sources, SCENE.references[:, :, 0].T)


@for_each_form
def test_n_sources_selects_the_strongest_outputs(run_method, get_output):
    result = run_method(lambda task: np.insert(get_output(task), 1, 0, axis=1), n_sources=3, all_mics=True)
    assert result.own_order == (0, 2, 3)
    assert_relative_error_below(result.images, SCENE.references, 0.02)


@for_each_form
def test_sources_may_outnumber_the_microphones(run_method, get_output):
    result = run_method(get_output, SCENE.samples[:, :2], n_sources=3, all_mics=True)
    assert_relative_error_below(result.images, SCENE.references[:, :, :2], 0.02)


@for_each_form
def test_progress_renders_the_reported_array(run_method, get_output):
    def run_with_report(task):
        task.report(0.5, 7.0, lambda: get_output(task) / 2)
        return get_output(task)

    reports = []
    result = run_method(run_with_report, progress=lambda p: reports.append((p.sources(), p.inconsistency())))
    ((sources, inconsistency),) = reports
    assert_relative_error_below(2 * sources, result.sources)
    assert inconsistency < 1e-8 and result.costs.tolist() == [7.0]


def test_method_that_never_reports_is_cancelled_when_it_returns(run_method):
    cancel = Event()
    with pytest.raises(Cancelled):
        run_method(lambda task: cancel.set() or task.samples, cancel=cancel)


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda task: None, "returned NoneType"),
        (lambda task: list(task.samples.T), "returned list"),
        (lambda task: np.int16(task.samples), "returned dtype int16"),
        (lambda task: task.samples.T, r"shape \(3, 24000\). Return shape \(n_samples=24000, n_outputs\)"),
        (lambda task: task.samples[:-1], r"shape \(23999, 3\)"),
        (lambda task: task.samples[:, 0], r"shape \(24000,\)"),
        (lambda task: task.samples[:, :2], "n_outputs from 3 to 16"),
        (lambda task: task.samples * np.nan, "NaN"),
        (lambda task: task.samples * 100, "peak far above the reference microphone"),
        (lambda task: task.samples + 0j, "without calling task.spectrogram"),
        (lambda task: get_true_stft(task)[..., 1:], r"\(n_bins=257, n_outputs, n_frames=95\)"),
        (lambda task: get_true_stft(task).swapaxes(0, 1), r"shape \(3, 257, 95\)"),
        (lambda task: abs(get_true_stft(task)), r"float32 array of shape \(257, 3, 95\)"),
        (lambda task: get_true_stft(task) * np.nan, "NaN"),
    ],
)
def test_invalid_output_raises_input_error(run_method, run, message):
    with pytest.raises(InputError, match=f"probe .*{message}"):
        run_method(run, n_sources=3)

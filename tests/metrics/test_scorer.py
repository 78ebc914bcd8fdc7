"""The scores against unmodified museval, in float64."""

import gc
import re
import subprocess
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.signal import fftconvolve, resample_poly

from bsscore import InputError
from bsscore.metrics import Scorer, estimate_scoring_bytes, evaluate
from bsscore.metrics.bss_eval import load_museval
from bsscore.metrics.projection import HOP, TAPS
from tests.support.recordings import make_recording


def run_museval(references, estimates, best_order=True):
    """SDR, SIR, SAR and the order."""
    sdr, _, sir, sar, order = load_museval().bss_eval(
        references.astype(float), estimates.T.astype(float), np.inf, np.inf, compute_permutation=best_order
    )
    return sdr[:, 0], sir[:, 0], sar[:, 0], tuple(order[:, 0])


def make_estimates(references, seed=0):
    """(samples, sources) with crosstalk, filtering and artefacts."""
    rng, n_sources = np.random.default_rng(seed), len(references)
    leaky = (np.eye(n_sources) + 0.2 * rng.normal(size=(n_sources, n_sources))) @ references
    return (leaky + 0.2 * np.roll(leaky, 7, axis=1) + 0.1 * references.std() * rng.normal(size=leaky.shape)).T


def assert_equals_museval(scores, references, estimates, tolerance_db=1e-3):
    *expected, order = run_museval(references, estimates)
    np.testing.assert_allclose([scores.sdr_db, scores.sir_db, scores.sar_db], expected, atol=tolerance_db)
    assert scores.order == order


@pytest.mark.parametrize(("order", "mic"), [([0, 1], 0), ([1, 0], 1), ([1, 2, 0], 0)])
def test_scores_and_improvements_equal_museval(order, mic):
    scene = make_recording(n_sources=len(order), seconds=2, noise=0.3)
    references = scene.references[..., mic]
    estimates = make_estimates(references)[:, order]
    scores = evaluate(scene.references, estimates, scene.samples, mic)
    assert_equals_museval(scores, references, estimates)
    assert scores.order_correct == (order == sorted(order))
    assert scores.is_own_order_correct(order)
    assert not scores.is_own_order_correct(order[::-1])
    sdr, sir, _, _ = run_museval(references, scene.samples[:, [mic] * len(order)], best_order=False)
    np.testing.assert_allclose(scores.sdr_improvement_db, scores.sdr_db - sdr, atol=1e-3)
    np.testing.assert_allclose(scores.sir_improvement_db, scores.sir_db - sir, atol=1e-3)


@pytest.mark.parametrize("n_samples", [3000, HOP - TAPS + 1, HOP, HOP + 1, 9 * HOP + 5])
def test_lengths_at_block_boundaries_equal_museval(n_samples):
    references = make_recording(seconds=9).references[:, :n_samples, 0]
    estimates = make_estimates(references)
    assert_equals_museval(evaluate(references, estimates, references.sum(axis=0)), references, estimates)


def test_permutation_of_poor_estimates_equals_museval():
    references = make_recording(n_sources=3, seconds=1).references[..., 0]
    scorer, rng = Scorer(references, references.sum(axis=0)), np.random.default_rng(1)
    for _ in range(3):
        estimates = make_estimates(references) @ rng.random((3, 3))
        assert_equals_museval(scorer.score(estimates), references, estimates)


@pytest.mark.parametrize("gain", [1e-4, 0.5, 1])
@pytest.mark.parametrize("error_db", [-40, -80, -110])  # every ratio stays below the 150 dB cap
def test_high_ratios_equal_museval_at_any_gain(error_db, gain):
    references = make_recording(seconds=1).references[..., 0].astype(np.float32)
    error = make_estimates(references) - references.T
    estimates = (gain * (references.T + 10 ** (error_db / 20) * error)).astype(np.float32)
    assert_equals_museval(evaluate(references, estimates, references.sum(axis=0)), references, estimates)


@pytest.mark.parametrize("noise_db", [-60, -100])
def test_high_sar_of_filtered_leaky_estimates_equals_museval(noise_db):
    references = np.pad(make_recording(seconds=1).references[..., 0], [(0, 0), (0, 8)]).astype(np.float32)
    noise = 10 ** (noise_db / 20) * references.std() * np.random.default_rng(0).normal(size=references.shape)
    estimates = (np.roll(references, 5, axis=1) + 0.3 * references[::-1] + noise).T.astype(np.float32)
    scores = Scorer(references, references.sum(axis=0), check_fit=False).score(estimates)  # keeps the delay
    assert_equals_museval(scores, references, estimates)


def test_exact_estimates_have_infinite_sdr_and_capped_sir_and_sar():
    references = make_recording(seconds=1).references[..., 0]
    scores = evaluate(references, references.T, references.sum(axis=0))
    assert np.isposinf(scores.sdr_db).all()
    np.testing.assert_allclose([scores.sir_db, scores.sar_db], 150)


def test_band_limited_signals_equal_museval():
    narrow = make_recording(seconds=1).references[..., 0]
    references = resample_poly(narrow, 6, 1, axis=1).astype(np.float32)
    estimates = resample_poly(make_estimates(narrow), 6, 1)
    assert_equals_museval(
        evaluate(references, estimates, references.sum(axis=0)), references, estimates, 0.02
    )


@pytest.mark.parametrize("level", [1e-20, 1e-6, 32768.0])
def test_scores_are_invariant_to_a_common_gain(level):
    scene = make_recording()
    estimates = make_estimates(scene.references[..., 0])
    unscaled = evaluate(scene.references, estimates, scene.samples)
    scaled = evaluate(scene.references * level, estimates * level, scene.samples * level)
    np.testing.assert_allclose([scaled.sdr_db, scaled.sir_db], [unscaled.sdr_db, unscaled.sir_db], atol=1e-3)


def test_integer_samples_are_read_as_pcm():
    scene = make_recording()
    estimates = make_estimates(scene.references[..., 0])
    references, mixture = (
        (signal * 32768).round().astype(np.int16) for signal in (scene.references, scene.samples)
    )
    expected = evaluate(scene.references, estimates, scene.samples).sdr_improvement_db
    np.testing.assert_allclose(
        evaluate(references, estimates, mixture).sdr_improvement_db, expected, atol=0.01
    )


def test_surplus_and_silent_estimates_are_ignored():
    scene = make_recording()
    references = scene.references[..., 0]
    good = make_estimates(references)
    noise_with_leakage = references[0] + 2 * references.std() * np.random.default_rng(1).normal(
        size=len(good)
    )
    estimates = np.column_stack([0 * good[:, 0], good[:, 1], noise_with_leakage, good[:, 0]])
    scores = evaluate(references, estimates, scene.samples)
    assert scores.order == (3, 1)
    np.testing.assert_allclose(scores.sdr_db, run_museval(references, good)[0], atol=1e-3)


def test_unmatched_reference_uses_its_best_sir_estimate():
    scene = make_recording(n_sources=3)
    references = scene.references[..., 0]
    good = make_estimates(references)
    estimates = np.column_stack([good[:, 1], good[:, 0] + 0.7 * good[:, 2]])
    scores = evaluate(references, estimates, scene.samples)
    assert scores.order == (1, 0, 1)
    expected = run_museval(references, estimates[:, [1, 0, 1]], best_order=False)
    np.testing.assert_allclose([scores.sdr_db, scores.sir_db], expected[:2], atol=1e-3)


def test_a_single_source_has_no_sir():
    scene = make_recording(n_sources=1, noise=0.5)
    references = scene.references[..., 0]
    estimates = np.column_stack([scene.samples[:, 0] - references[0], make_estimates(references)])
    scores = evaluate(references, estimates, scene.samples)
    sdr, _, sar, _ = run_museval(references, estimates[:, 1:])
    np.testing.assert_allclose([scores.sdr_db, scores.sar_db], [sdr, sar], atol=1e-3)
    assert scores.order == (1,)
    assert np.isnan(scores.sir_db).all()


def test_scorer_is_thread_safe():
    scene = make_recording()
    scorer = Scorer(scene.references, scene.samples)
    candidates = [make_estimates(scene.references[..., 0], seed) for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        concurrent_sir = [scores.sir_db for scores in pool.map(scorer.score, candidates)]
    np.testing.assert_allclose(
        concurrent_sir, [scorer.score(candidate).sir_db for candidate in candidates], atol=1e-6
    )


def test_the_memory_estimate_covers_the_peak():
    scene = make_recording(n_sources=3, seconds=120)
    estimates = make_estimates(scene.references[..., 0])
    evaluate(scene.references[:, :4000], estimates[:4000], scene.samples[:4000])  # the imports
    tracemalloc.start()
    evaluate(scene.references, estimates, scene.samples)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= estimate_scoring_bytes(3, len(estimates)) <= 1.5 * peak


def test_scorer_is_freed_without_garbage_collection():
    scene = make_recording(seconds=1)
    gc.disable()
    try:
        projector = weakref.ref(Scorer(scene.references, scene.samples)._projector)
        assert projector() is None
    finally:
        gc.enable()


def test_neither_ffmpeg_nor_a_slow_import_is_needed():
    code = (
        "import os, sys, numpy, bsscore; os.environ['PATH'] = '';"
        "x = numpy.random.default_rng(0).random((2, 900));"
        "print(bsscore.evaluate(x, x.T, x.sum(0)).order, 'scipy.signal' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "(0, 1) False\n"


def add_reverberation(signal):
    tail = np.random.default_rng(0).normal(size=900) * np.exp(-np.arange(900) / 200) * 0.1
    return fftconvolve(signal, np.r_[1, tail])[: len(signal)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda dry: dry, r"is not a source image at microphone 1 \(dry"),
        (lambda dry: np.roll(add_reverberation(dry), 1), "is 1 sample late"),
        (lambda dry: np.roll(add_reverberation(dry), -3000), "is 3000 samples early"),
        (lambda dry: 2 * add_reverberation(dry), r"is (6\.[0-2]|5\.[89]) dB louder"),
        (lambda dry: -add_reverberation(dry), "has its polarity inverted"),
        (lambda dry: dry[::-1], "is not a source image at microphone 1"),
    ],
)
def test_mismatched_reference_is_diagnosed(change, message):
    first, dry = make_recording(seconds=6).references[..., 0]
    mixture, references = first + add_reverberation(dry), np.stack([first, change(dry)])
    scores = Scorer(references, mixture, names=["a.wav", "b.wav"]).score(make_estimates(references))
    assert re.match(r"Reference 2 \(b\.wav\) " + message, scores.notes[0])
    assert np.isnan([scores.sdr_db, scores.sdr_improvement_db]).tolist() == [[False, True]] * 2
    is_shifted = "late" in message or "early" in message
    assert np.isnan([scores.si_sdr_db, scores.sources_sdr_db]).tolist() == [[False, is_shifted]] * 2
    unchecked = Scorer(references, mixture, check_fit=False).score(make_estimates(references))
    assert not unchecked.notes and np.isfinite(unchecked.sdr_db).all()


@pytest.mark.parametrize("seconds", [0.3, 2, 10])
def test_true_references_pass_with_noise_and_unreferenced_sources(seconds):
    for seed in range(4):
        scene = make_recording(n_sources=4, seconds=seconds, seed=seed, noise=2)
        assert Scorer(scene.references[:1], scene.samples).unprocessed.sdr_db[0] < 0


def test_true_references_pass_with_clipping_and_dc_offset():
    scene = make_recording()
    mixture = np.clip(scene.samples, -0.03, 0.03) + 0.2
    assert Scorer(scene.references, mixture).has_source_images


def test_invalid_arrays_raise_input_error():
    scene = make_recording(seconds=1)
    references, mixture, estimates = scene.references, scene.samples, scene.references[..., 0].T
    for arguments, message in [
        ((references, estimates.T, mixture), r"\(samples, sources\)"),
        ((references[..., 0].T, estimates, mixture), r"\(sources, samples, channels\)"),
        ((references, 0 * estimates, mixture), "Every estimate is silent"),
        ((references, np.nan * estimates, mixture), "NaN"),
        ((references[[0, 0]], estimates, mixture), "Reference 2 repeats reference 1"),
        ((references, estimates, mixture * [0, 1]), "Microphone 1 is silent"),
        ((references, estimates, mixture, 2), "no microphone 3"),
    ]:
        with pytest.raises(InputError, match=message):
            evaluate(*arguments)

"""Each further metric against its established implementation, and the checks on estimates."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pystoi
import pytest
from mir_eval.separation import bss_eval_sources
from scipy.signal import ShortTimeFFT, fftconvolve, get_window, resample_poly

from bsscore import InputError, evaluate, read_scene
from bsscore.external import create_external_run, wrap_sources
from bsscore.metrics import Scorer
from bsscore.metrics.bss_eval import load_museval
from bsscore.metrics.diarization import compute_der
from bsscore.metrics.scene_scorer import SceneScorer
from bsscore.samples import load_sample
from bsscore.scene import Scene

pytestmark = pytest.mark.filterwarnings("ignore:mir_eval.separation")
RATE = 16000
SISEC = Path(__file__).parents[3] / "shared/data/real/sisec-2-talkers-130ms"
REFERENCES = np.ascontiguousarray(load_sample("talkers").references[:2, RATE : 5 * RATE, 0])
MIXTURE = REFERENCES.sum(axis=0)
NOISE = 0.05 * MIXTURE.std() * np.random.default_rng(0).normal(size=REFERENCES.shape)
ESTIMATES = (REFERENCES + 0.15 * REFERENCES[::-1] + NOISE).T.astype(np.float32)


def compute_si_sdr(reference, estimate):
    """Le Roux et al. (2019), equation (5)."""
    reference, estimate = reference.astype(float), estimate.astype(float)
    target = (estimate @ reference) / (reference @ reference) * reference
    return 10 * np.log10(np.sum(target**2) / np.sum((target - estimate) ** 2))


def assert_equals_mir_eval(scores, references, estimates, mixture):
    references = references.astype(float)
    sdr, sir, sar, order = bss_eval_sources(references, estimates.T.astype(float))
    unprocessed, *_ = bss_eval_sources(references, np.stack([mixture.astype(float)] * 2), False)
    actual = [scores.sources_sdr_db, scores.sir_db, scores.sar_db, scores.sources_sdr_improvement_db]
    np.testing.assert_allclose(actual, [sdr, sir, sar, sdr - unprocessed], atol=0.01)
    assert scores.order == tuple(order)


def test_si_sdr_equals_its_definition():
    scores = evaluate(REFERENCES, ESTIMATES, MIXTURE)
    expected = np.array([compute_si_sdr(*pair) for pair in zip(REFERENCES, ESTIMATES.T, strict=True)])
    unprocessed = [compute_si_sdr(reference, MIXTURE) for reference in REFERENCES]
    np.testing.assert_allclose(scores.si_sdr_db, expected, atol=1e-3)
    np.testing.assert_allclose(scores.si_sdr_improvement_db, expected - unprocessed, atol=1e-3)
    np.testing.assert_allclose(scores.baselines["unprocessed"].si_sdr_db, unprocessed, atol=1e-3)
    assert scores.notes == ()


@pytest.mark.slow
def test_sources_sdr_of_dry_references_equals_mir_eval():
    tails = np.random.default_rng(0).normal(size=(2, 900)) * np.exp(-np.arange(900) / 200) * 0.1
    responses = np.hstack([np.zeros((2, 60)), np.ones((2, 1)), tails])
    images = fftconvolve(REFERENCES, responses, axes=1)[:, : len(MIXTURE)]
    estimates = (images[::-1] + 0.1 * images + NOISE).T
    scores = evaluate(REFERENCES, estimates, images.sum(axis=0))
    assert_equals_mir_eval(scores, REFERENCES, estimates, images.sum(axis=0))
    assert np.isnan(scores.sdr_db).all() and "(dry" in scores.notes[0]


@pytest.mark.slow
@pytest.mark.skipif(not SISEC.exists(), reason="needs the SiSEC recordings in ../shared")
def test_sisec_recording_equals_mir_eval():
    scene = read_scene(SISEC)
    mixture, dry = scene.samples, scene.references[..., 0]
    scores = evaluate(dry, mixture, mixture)
    assert_equals_mir_eval(scores, dry, mixture, mixture[:, 0])
    assert np.isnan(scores.sdr_db).all()


def test_normalised_references_empty_only_the_images_sdr():
    expected = evaluate(REFERENCES, ESTIMATES, MIXTURE)
    scores = evaluate(REFERENCES * [[40], [2]], ESTIMATES, MIXTURE)
    np.testing.assert_allclose(scores.si_sdr_improvement_db, expected.si_sdr_improvement_db, atol=1e-3)
    np.testing.assert_allclose(scores.sources_sdr_db, expected.sources_sdr_db, atol=1e-3)
    assert np.isnan(scores.sdr_db).all() and all(
        "louder than in the mixture" in note for note in scores.notes
    )


def test_silent_reference_empties_only_its_row():
    expected = evaluate(REFERENCES, ESTIMATES, MIXTURE)
    scores = evaluate(np.insert(REFERENCES, 1, 0, axis=0), ESTIMATES, MIXTURE)
    np.testing.assert_allclose(scores.sdr_db, np.insert(expected.sdr_db, 1, np.nan))
    assert scores.get_mean("si_sdr_db") == pytest.approx(expected.si_sdr_db.mean())
    assert scores.notes[0].startswith("Reference 2 is silent")


def test_references_that_are_all_shifted_are_rejected():
    with pytest.raises(InputError, match=r"Reference 1 is 900 samples late.*likewise 2"):
        evaluate(np.roll(REFERENCES, 900, axis=1), ESTIMATES, MIXTURE)


@pytest.mark.parametrize(("delay", "upsampling"), [(1, 1), (-40, 1), (700, 1), (20000, 1), (5, 3)])
def test_constant_delay_is_compensated(delay, upsampling):
    references, estimates = (
        np.pad(resample_poly(signals, upsampling, 1, axis=1), [(0, 0), (100, 20000)])
        for signals in (REFERENCES, ESTIMATES.T)
    )
    scorer = Scorer(references, references.sum(axis=0))
    scores = scorer.score(np.roll(estimates, delay, axis=1)[::-1].T)
    np.testing.assert_allclose(scores.sdr_db, scorer.score(estimates.T).sdr_db, atol=1e-3)
    assert scores.order == (1, 0) and f"Estimates 1, 2 are {abs(delay)} sample" in scores.notes[0]


def test_gain_error_of_a_poor_estimate_is_no_level_mismatch():
    scores = evaluate(REFERENCES, (1.3 * REFERENCES + 0.9 * REFERENCES[::-1]).T, MIXTURE)
    assert (scores.si_sdr_db > scores.sdr_db + 1).all() and scores.notes == ()


def test_level_mismatch_is_named():
    scores = evaluate(REFERENCES, ESTIMATES * [2, -1], MIXTURE)
    np.testing.assert_allclose(scores.level_mismatch_db, [6.02, 0], atol=0.1)
    assert "6.0 dB louder than reference 1" in scores.notes[0] and "polarity" in scores.notes[1]
    np.testing.assert_allclose(
        scores.si_sdr_db, evaluate(REFERENCES, ESTIMATES, MIXTURE).si_sdr_db, atol=1e-3
    )


@pytest.mark.slow
def test_stoi_and_framewise_sdr_equal_their_packages():
    options = ("stoi", "estoi", "framewise")
    scores = evaluate(REFERENCES, ESTIMATES[:, ::-1], MIXTURE, rate=RATE, extra_metrics=options)
    for n, reference in enumerate(REFERENCES):
        assert scores.stoi[n] == pytest.approx(pystoi.stoi(reference, ESTIMATES[:, n], RATE), abs=1e-5)
        assert scores.estoi[n] == pytest.approx(pystoi.stoi(reference, ESTIMATES[:, n], RATE, True), abs=1e-5)
    framewise, *_ = load_museval().bss_eval(REFERENCES.astype(float), ESTIMATES.T.astype(float), RATE, RATE)
    np.testing.assert_allclose(scores.framewise_sdr_db, framewise, atol=1e-3)
    np.testing.assert_allclose(scores.median_sdr_db, np.nanmedian(framewise, axis=1), atol=1e-3)


@pytest.mark.slow
def test_pesq_equals_its_package():
    pesq = pytest.importorskip("pesq")
    scores = evaluate(REFERENCES, ESTIMATES, MIXTURE, rate=RATE, extra_metrics=["pesq"])
    assert scores.pesq[0] == pytest.approx(pesq.pesq(RATE, REFERENCES[0], ESTIMATES[:, 0], "wb"), abs=1e-3)


def test_extra_metric_that_does_not_apply_has_a_reason():
    signals = REFERENCES[:, :4000], ESTIMATES[:4000], MIXTURE[:4000]
    scores = evaluate(*signals, rate=RATE, extra_metrics=["stoi"])
    assert np.isnan(scores.stoi).all() and "STOI has empty values" in scores.notes[0]
    for options, message in (["stoi"], "Pass rate"), (["snr"], "no extra metric 'snr'"):
        with pytest.raises(InputError, match=message):
            evaluate(*signals, extra_metrics=options)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:'uem' was approximated")
def test_der_equals_pyannote():
    from pyannote.core import Annotation, Segment
    from pyannote.metrics.diarization import DiarizationErrorRate

    rng = np.random.default_rng(0)

    def draw_turns(n_sources):
        times_s = np.sort(rng.uniform(0, 60, (n_sources, 8)).round(1)).reshape(n_sources, -1, 2)
        return [(n, start, end) for n, turns in enumerate(times_s) for start, end in turns]

    def to_annotation(turns):
        annotation = Annotation()
        for index, (source, start_s, end_s) in enumerate(turns):
            annotation[Segment(start_s, end_s), index] = str(source)
        return annotation

    for n_true, n_detected in [(1, 1), (2, 3), (4, 2), (5, 5), (2, 0)]:
        true, detected = draw_turns(n_true), draw_turns(n_detected) if n_detected else []
        expected = 100 * DiarizationErrorRate()(to_annotation(true), to_annotation(detected))
        assert compute_der(true, detected) == pytest.approx(expected)


@pytest.mark.slow
def test_scene_scores_have_the_oracle_mask_and_the_der():
    scene = Scene("", MIXTURE[:, None], RATE, references=REFERENCES[..., None], activity=((0, 0.0, 4.0),))
    separation = wrap_sources("a", ESTIMATES, scene)
    scores = SceneScorer(scene).score(separation)
    stft = ShortTimeFFT(get_window("hann", 2048), 1024, RATE)
    powers = np.abs(stft.stft(REFERENCES)) ** 2
    masked = stft.istft(powers / powers.sum(axis=0) * stft.stft(MIXTURE), k1=len(MIXTURE))
    expected = evaluate(REFERENCES, masked.T, MIXTURE).sdr_db
    np.testing.assert_allclose(scores.baselines["oracle-wiener"].sdr_db, expected, atol=0.01)
    assert scores.der_percent.tolist() == [compute_der(scene.activity, separation.activity)] * 2
    assert SceneScorer(replace(scene, activity=None), with_oracle=False).score(separation).der_percent is None


@pytest.mark.slow
def test_external_run_is_aligned_unless_it_follows_its_references():
    scene = Scene("", MIXTURE[:, None], RATE, references=REFERENCES[..., None])
    run = create_external_run("mynet", np.roll(ESTIMATES, 30, axis=0), scene)
    np.testing.assert_array_equal(run.separation.sources[:-30], ESTIMATES[:-30])
    assert "30 samples late" in run.separation.notes[0] and run.scores.sdr_db.min() > 10
    dry_scene = replace(scene, samples=np.roll(scene.samples, 60, axis=0))
    run = create_external_run("mynet", ESTIMATES, dry_scene)
    np.testing.assert_allclose(run.scores.si_sdr_db, evaluate(REFERENCES, ESTIMATES, MIXTURE).si_sdr_db)

"""The estimated SDR reaches every interface when a scene has no references."""

import csv
import io
from dataclasses import replace

import numpy as np
import pytest
import soundfile

import bsscore
from bsscore.analysis.statistics import list_caveats
from bsscore.batch import checkpoint
from bsscore.batch.table import read_trials
from bsscore.batch.trials import Trial, TrialRunner
from bsscore.comparison import Comparison
from bsscore.demos import Demo, read_demo
from bsscore.external import create_external_run
from bsscore.report.table import build_table_rows
from bsscore.samples import load_sample
from tests.support.cli import run_successfully
from tests.support.demos import encode_demo

pytestmark = pytest.mark.slow
SAMPLE = load_sample("talkers")
SAMPLES = SAMPLE.samples[: 8 * SAMPLE.rate]
SCENE = replace(SAMPLE, samples=SAMPLES, references=None, activity=None)


@pytest.fixture(scope="module")
def outputs():
    result = bsscore.separate(SAMPLES, SCENE.rate, "ilrma", window_ms=256, hop_ms=64, iterations=30)
    return {"good": result.sources, "mixture": np.repeat(SAMPLES[:, :1], 3, axis=1)}


def test_table_and_demo_show_the_estimate_with_verdicts(outputs):
    runs = tuple(create_external_run(name, sources, SCENE) for name, sources in outputs.items())
    comparison = read_demo(io.BytesIO(encode_demo(Demo(Comparison(SCENE, runs))))).comparison
    row = build_table_rows(comparison)[0]
    assert (row.title, row.remarks) == ("Estimated SDR (dB)", ["probably best", "failed"])
    assert row.values[0] == pytest.approx(bsscore.estimate_sdr(SAMPLES, SCENE.rate, outputs["good"]).mean())


def test_batch_summary_has_the_verdicts(outputs):
    checkpoint.write_header(file := io.StringIO())
    for name, sources in outputs.items():
        trial = Trial(name, 0, estimates=sources)
        checkpoint.write_trial(
            file, [trial.get_key_columns("a") | row for row in TrialRunner(SCENE).run(trial).rows]
        )
    caveats = " ".join(list_caveats(read_trials(file.getvalue().encode()), list(outputs)))
    assert "good is probably best" in caveats and "failed in 1 run of mixture. Try" in caveats


def test_evaluate_prints_the_estimate(outputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, samples in ({"recording": SAMPLES} | outputs).items():
        soundfile.write(f"{name}.wav", samples, SCENE.rate, subtype="FLOAT")
    rows = list(
        csv.DictReader(run_successfully("evaluate good.wav --mixture recording.wav --csv").splitlines())
    )
    expected = bsscore.estimate_sdr(SAMPLES, SCENE.rate, outputs["good"])
    np.testing.assert_allclose([float(row["estimated_sdr_db"]) for row in rows], expected, atol=1e-3)
    assert all(float(row["estimated_sdr_uncertainty_db"]) > 0 for row in rows)
    text = run_successfully("evaluate mixture.wav --mixture recording.wav")
    assert "is an estimate" in text and "probably failed" in text

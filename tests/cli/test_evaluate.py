import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

from bsscore.metrics.bss_eval import load_museval
from bsscore.scene import write_scene
from tests.support.cli import get_error_message, read_sources, run_successfully
from tests.support.recordings import RATE, make_recording

SCENE = make_recording(n_mics=3)
SWAPPED = SCENE.references[::-1, :, 0].T + 0.1 * SCENE.samples[:, 1:]


def evaluate_to_rows(arguments):
    return list(csv.DictReader(run_successfully(f"evaluate {arguments} --csv").splitlines()))


def assert_equals_museval(rows, references, estimates):
    signals = references.astype(float), estimates.T.astype(float)
    sdr, _, sir, sar, _ = load_museval().bss_eval(*signals, np.inf, np.inf, compute_permutation=True)
    printed = [[float(row[column]) for column in ("sdr_db", "sir_db", "sar_db")] for row in rows]
    np.testing.assert_allclose(printed, np.hstack([sdr, sir, sar]), atol=1e-3)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_scene(SCENE, "scene")
    soundfile.write("both.wav", SWAPPED, RATE, subtype="FLOAT")
    for name, estimate in zip(("=a.wav", "b.wav"), SWAPPED.T, strict=True):
        soundfile.write(name, estimate, RATE, subtype="FLOAT")


def test_run_json_supplies_scene_excerpt_and_reference_mic():
    run_successfully(
        "separate scene -o out -m iva:iterations=9 --channels 3 2 --reference-mic 2 --start 1 --all-mics"
    )
    assert_equals_museval(evaluate_to_rows("out"), SCENE.references[:, RATE:, 1], read_sources("out"))
    text = run_successfully("evaluate out")
    assert "Order: right" in text
    assert "microphone 2" in text


@pytest.mark.parametrize("estimates", ["b.wav =a.wav", "both.wav"])
def test_external_estimates_are_scored(estimates):
    rows = evaluate_to_rows(f"{estimates} -r scene/references --mixture scene/mixture.wav")
    assert_equals_museval(rows, SCENE.references[..., 0], SWAPPED)
    assert [row["estimate"] for row in rows] in (
        ["b.wav", "'=a.wav"],
        [f"both.wav, channel {n}" for n in (2, 1)],
    )
    assert rows[0]["order_correct"] == "False"
    assert float(rows[0]["sdr_improvement_db"]) > 10


def test_without_a_mixture_there_is_no_improvement():
    rows = evaluate_to_rows("both.wav -r scene/references")
    assert_equals_museval(rows, SCENE.references[..., 0], SWAPPED)
    assert "sdr_improvement_db" not in rows[0]


def test_attenuated_flac_outputs_score_like_wav():
    soundfile.write("loud.wav", 40 * SCENE.samples, RATE, subtype="FLOAT")
    write_scene(replace(SCENE, references=40 * SCENE.references), "loud")
    scores = []
    for audio_format in "wav", "flac":
        run_successfully(f"separate loud.wav -o {audio_format} -m iva:iterations=5 --format {audio_format}")
        scores.append([float(row["sdr_db"]) for row in evaluate_to_rows(f"{audio_format} -r loud")])
    np.testing.assert_allclose(*scores, atol=0.01)


def test_unequal_counts_are_reported():
    assert "fewer estimates" in run_successfully("evaluate b.wav --mixture scene")
    text = run_successfully("evaluate both.wav -r scene/references/1.wav --mixture scene")
    assert "Not matched to a reference: both.wav, channel 1" in text
    assert "nan" not in text


def test_delayed_reference_is_diagnosed():
    soundfile.write("scene/references/2.wav", np.roll(SCENE.references[1], 80, axis=0), RATE)
    assert "Reference 2 (2.wav) is 80 samples late" in run_successfully("evaluate both.wav --mixture scene")
    assert [bool(row["sdr_db"]) for row in evaluate_to_rows("both.wav --mixture scene")] == [True, False]
    assert float(evaluate_to_rows("both.wav --mixture scene --allow-misfit")[1]["sdr_db"]) < 0


@pytest.mark.slow
def test_extra_metrics_baselines_and_activity():
    Path("scene/activity.rttm").write_text("SPEAKER scene 1 0 1 <NA> <NA> 1 <NA> <NA>")
    rows = evaluate_to_rows("both.wav --mixture scene --metric stoi --oracle --plot sdr.svg")
    assert [row["estimate"] for row in rows[2::2]] == ["unprocessed", "oracle-wiener"]
    assert float(rows[0]["stoi"]) > float(rows[2]["stoi"]) and float(rows[2]["sdr_improvement_db"]) == 0
    assert float(rows[0]["median_sdr_db"]) > 10 and float(rows[0]["der_percent"]) > 0
    assert Path("sdr.svg").read_text().count("<svg") == 1


def test_missing_input_error_names_the_option():
    assert "--references" in get_error_message("evaluate both.wav")
    run_successfully("separate scene/mixture.wav -o out -m iva:iterations=2")
    soundfile.write("scene/mixture.wav", SCENE.samples[::-1], RATE)
    assert "has changed" in get_error_message("evaluate out -r scene")
    Path("scene/mixture.wav").unlink()
    assert "--mixture" in get_error_message("evaluate out -r scene/references")

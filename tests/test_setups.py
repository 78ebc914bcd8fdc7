"""The source count rule, and the agreement of Compare, Sweep, batch and the command line."""

import io
import runpy
import time
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from bsscore import InputError, evaluate, separate
from bsscore.batch.trials import Trial, TrialRunner
from bsscore.comparison import Comparison
from bsscore.report.archive import encode_comparison_zip
from bsscore.scene import write_scene
from bsscore.setups import ScoringError, Setup
from bsscore.sweep import Sweep
from tests.support.cli import get_error_message, read_sources, run_command, run_successfully
from tests.support.recordings import make_recording
from ui.state.method_entry import MethodEntry
from ui.state.recording import RecordingState
from ui.state.workspace import Workspace

SETTINGS = {"iterations": 12}


def make_scene(n_mics, n_sources, *, keep_azimuths=False, **options):
    """A scene with references and without microphone positions."""
    scene = make_recording(n_mics=n_mics, n_sources=n_sources, seconds=2, **options)
    return replace(scene, mic_positions_m=None, azimuths_deg=scene.azimuths_deg if keep_azimuths else None)


def make_weak_reference_scene():
    """Two sources on three microphones; only the one that is 10 dB weaker has a reference."""
    scene = make_scene(3, 2)
    strong, weak = scene.references
    weak_reference = np.float32(0.3 * strong.std() / weak.std()) * weak
    return replace(scene, samples=scene.samples - weak + weak_reference, references=weak_reference[None])


def run_on_compare(scene, method):
    workspace = Workspace([entry := MethodEntry(method, SETTINGS)])
    workspace.start_jobs(RecordingState(scene).build_inputs())
    deadline = time.monotonic() + 300  # includes kernel compilation
    while workspace.get_active_jobs():
        assert time.monotonic() < deadline
        time.sleep(0.02)
        workspace.collect_results()
    assert entry.run, entry.error
    return entry.run


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("scene", "method", "n_sources"),
    [
        pytest.param(make_scene(3, 2), "fastmnmf", 2, id="fewer references than microphones"),
        pytest.param(make_scene(2, 3), "iva", 2, id="more references than a determined method gives"),
        pytest.param(make_scene(2, 3), "fastmnmf", 3, id="underdetermined"),
        pytest.param(make_scene(3, 2, keep_azimuths=True), "iva", 2, id="DOAs without positions"),
        pytest.param(make_weak_reference_scene(), "iva", 3, id="only the weaker source has a reference"),
    ],
)
def test_all_interfaces_agree(scene, method, n_sources):
    sources = separate(scene.samples, scene.rate, method, n_sources=n_sources, **SETTINGS).sources
    expected = evaluate(scene.references, sources, scene.samples).sdr_improvement_db

    compare_run = run_on_compare(scene, method)
    np.testing.assert_array_equal(compare_run.separation.sources, sources)
    np.testing.assert_array_equal(compare_run.scores.sdr_improvement_db, expected)

    (point,) = Sweep(Setup(scene, method, {}), "iterations", (12,), n_seeds=1).run()
    assert point["sdr_improvement_db"] == expected.mean()

    rows = TrialRunner(scene).run(Trial(f"{method}:iterations=12", 0)).rows
    assert [row["sdr_improvement_db"] for row in rows] == [f"{value:.3f}" for value in expected]

    write_scene(scene, "scene")
    run_successfully(f"separate scene -o first -m {method}:iterations=12")
    run_successfully("separate --repeat first/run.json -o repeat")
    for directory in "first", "repeat":
        np.testing.assert_array_equal(read_sources(directory), sources)


def test_weak_referenced_source_is_not_discarded():
    scene = make_weak_reference_scene()
    assert Setup(scene, "iva", {}).run().scores.sdr_db[0] > 5
    assert Setup(scene, "iva", {}, n_sources=1).run().scores.sdr_db[0] < 0


def test_source_count_precedence():
    scene = make_recording(n_mics=4, n_sources=3, seconds=2)
    blind = replace(scene, azimuths_deg=None)
    assert Setup(blind, "iva", {}, n_sources=1).resolve_source_count() == 1
    assert Setup(replace(scene, azimuths_deg=(40,)), "iva", SETTINGS).run().separation.sources.shape[1] == 1
    assert Setup(blind, "auto", {}).resolve_source_count() == 3
    mono = replace(blind, references=scene.references[:, :, 2:3])
    assert Setup(mono, "iva", {}, reference_mic=2).resolve_source_count() == 3
    for references in None, scene.references[:2], 2 * scene.references:
        assert Setup(replace(blind, references=references), "iva", {}).resolve_source_count() is None


def test_steered_method_without_positions_is_an_error_everywhere():
    scene = make_scene(3, 2, keep_azimuths=True)
    assert MethodEntry("sr-iva").find_error(RecordingState(scene).build_inputs())
    with pytest.raises(InputError, match="needs directions and an array"):
        Sweep(Setup(scene, "sr-iva", {}), "iterations", (2,))
    assert "positions" in TrialRunner(scene).run(Trial("sr-iva", 0)).rows[0]["error"]
    write_scene(scene, "scene")
    assert "--spacing" in get_error_message("separate scene -o out -m sr-iva")


def test_exported_script_repeats_a_count_taken_from_references():
    scene = make_scene(3, 2, keep_azimuths=True)
    run = Setup(scene, "fastmnmf", SETTINGS).run()
    assert "Separated 2 sources, one per reference." in run.separation.notes
    zipfile.ZipFile(io.BytesIO(encode_comparison_zip(Comparison(scene, (run,))))).extractall()
    np.testing.assert_array_equal(runpy.run_path("repeat-1.py")["result"].sources, run.separation.sources)


@pytest.mark.parametrize("method", ["auto", "fastmnmf"])
def test_from_run_repeats_a_run_with_the_default_count(method):
    scene = make_scene(3, 2)
    run = Setup(replace(scene, references=None), method, SETTINGS).run()
    np.testing.assert_array_equal(Setup.from_run(scene, run).run().separation.sources, run.separation.sources)


def test_unreadable_references_do_not_prevent_separation():
    write_scene(make_scene(3, 2), "scene")
    Path("scene/references/1.wav").write_text("not audio")
    status, _, stderr = run_command("separate scene -o out -m iva:iterations=2")
    assert (status, read_sources("out").shape[1]) == (0, 3)
    assert "references are ignored" in stderr


def test_mismatched_references_stop_a_sweep():
    scene = make_scene(2, 2)
    setup = Setup(replace(scene, references=np.roll(scene.references, 900, axis=1)), "iva", {})
    with pytest.raises(ScoringError, match="Reference 1"):
        next(Sweep(setup, "iterations", (2, 3)).run())

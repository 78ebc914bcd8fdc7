"""Whole batches, on a real scheduler with an in-process worker."""

import itertools
import shutil
import socket
import weakref
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from distributed import LocalCluster

import bsscore
from bsscore import InputError
from bsscore.batch import cluster, connection, runner
from bsscore.batch.results_csv import METRIC_COLUMNS
from bsscore.batch.table import read_trials
from bsscore.batch.trials import Trial, TrialRunner
from bsscore.cli import main
from bsscore.experiments import UEDA, identify_experiment
from bsscore.formats import datasets
from bsscore.methods import parse_method
from bsscore.scene import write_scene
from tests.support.batch import get_trial_keys, make_scene, read_rows, write_scenes

IVA, SWIVA = "iva:iterations=8", "sr-swiva:init=spg,iterations=4"


@pytest.fixture(scope="module")
def scheduler():
    options = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(
        n_workers=1, threads_per_worker=1, processes=False, host="tcp://127.0.0.1", **options
    ) as local_cluster:
        yield local_cluster.scheduler_address


@pytest.fixture
def scenes(tmp_path):
    return write_scenes(tmp_path / "scenes", 2)


@pytest.fixture
def output(tmp_path):
    return tmp_path / "results.csv"


@pytest.fixture
def batch(scheduler, scenes, output):
    def run_methods(*methods, **options):
        runner.run_batch(scenes, methods, output, scheduler=scheduler, **options)
        return read_rows(output)

    return run_methods


def test_rows_and_audio_are_those_of_a_direct_run(batch, scenes, output):
    rows = batch(IVA, SWIVA, n_seeds=2, keep_audio=True)
    assert get_trial_keys(rows) == sorted(itertools.product(["scene-1", "scene-2"], [IVA, SWIVA], "01", "12"))
    assert len({row["audio"] for row in rows}) == len(rows)
    for row in rows:
        scene, (name, settings) = bsscore.read_scene(scenes / row["scene"]), parse_method(row["method"])
        geometry = {"mic_positions_m": scene.mic_positions_m, "azimuths_deg": scene.azimuths_deg}
        result = bsscore.separate(
            scene.samples, scene.rate, name, seed=int(row["seed"]), **geometry, **settings
        )
        scores, n = bsscore.evaluate(scene.references, result.sources, scene.samples), int(row["source"]) - 1
        for column in METRIC_COLUMNS:
            expected = pytest.approx(scores.get_values(column)[n], abs=2e-3, nan_ok=True)
            assert float(row[column] or "nan") == expected
        saved = soundfile.read(output.parent / row["audio"])[0]
        np.testing.assert_allclose(saved, result.sources[:, scores.order[n]], atol=1e-6)


def test_own_order_is_evaluated_before_permutation_alignment():
    """A blind method's own permutation matches one of two source orders. Alignment by DOA matches both."""
    scene = make_scene(0)
    swapped = replace(scene, references=scene.references[::-1], azimuths_deg=scene.azimuths_deg[::-1])
    rows = [TrialRunner(variant).run(Trial(IVA, 0)).rows[0] for variant in (scene, swapped)]
    assert sorted(row["own_order_correct"] for row in rows) == ["False", "True"]
    assert [row["order_correct"] for row in rows] == ["True", "True"]


def test_a_rerun_runs_only_missing_trials(batch, output):
    first = batch(IVA)
    output.write_bytes(output.read_bytes()[:-40])
    rows = batch(IVA, SWIVA, n_seeds=2)
    assert rows[:2] == first[:2]
    assert len(set(get_trial_keys(rows))) == len(rows) == 16
    assert batch(IVA, SWIVA, n_seeds=2) == rows


def test_scene_names_match_across_unicode_normalisation_forms(batch, scenes):
    (scenes / "scene-1").rename(scenes / "caf\u00e9")
    first = batch(IVA)
    (scenes / "caf\u00e9").rename(scenes / "cafe\u0301")
    assert batch(IVA) == first


def test_keep_audio_on_resume_writes_the_missing_audio(batch, output):
    before = batch(IVA)
    rows = batch(IVA, keep_audio=True)
    assert get_trial_keys(rows) == get_trial_keys(before)
    assert all((output.parent / row["audio"]).is_file() for row in rows)
    output.unlink()
    with pytest.raises(InputError, match="left from another batch"):
        batch(IVA, keep_audio=True)


def test_a_changed_batch_is_rejected_without_modifying_the_csv(batch, scenes, output):
    batch(IVA, n_seeds=2)
    original = output.read_text()

    def assert_rejected(expected_message, method=IVA, n_seeds=2, content=original):
        output.write_text(content)
        with pytest.raises(InputError, match=expected_message):
            batch(method, n_seeds=n_seeds)
        assert output.read_text() == content

    assert_rejected(f"--method {IVA}", method="iva:iterations=9")
    assert_rejected("seed 1", n_seeds=1)
    assert_rejected("the settings are now", content=original.replace("window_ms=64", "window_ms=32"))
    assert_rejected(
        "bsscore 0.0.1", content=original.replace(f"bsscore {bsscore.__version__}", "bsscore 0.0.1")
    )
    shutil.rmtree(scenes / "scene-2")
    assert_rejected("scene-2, which is not among")
    write_scene(make_scene(7), scenes / "scene-2")
    assert_rejected("scene-2, which has changed")


def test_invalid_scenes_get_error_rows_and_are_retried(batch, scenes):
    (scenes / "scene-2" / "mixture.wav").write_text("not audio")
    (scenes / "empty").mkdir()
    write_scene(replace(make_scene(3, references=False), mic_positions_m=None), scenes / "=plain")
    rows = batch(IVA, SWIVA)
    failed = sorted((row["scene"], row["method"]) for row in rows if row["error"])
    assert failed == [("'=plain", SWIVA), *itertools.product(["empty", "scene-2"], [IVA, SWIVA])]
    unscored = [
        (row["source"], row["sdr_db"]) for row in rows if row["scene"] == "'=plain" and not row["error"]
    ]
    assert unscored == [("1", ""), ("2", "")]

    shutil.rmtree(scenes / "scene-2")
    write_scene(make_scene(1), scenes / "scene-2")
    rerun_rows = batch(IVA, SWIVA)
    assert [row["error"] for row in rerun_rows if row["scene"] == "scene-2"] == [""] * 4
    assert len(rerun_rows) == len(rows) + 2


def test_a_dangling_symlink_gets_an_error_row(batch, scenes):
    (scenes / "linked").symlink_to("elsewhere")
    errors = {row["scene"]: row["error"] for row in batch(IVA)}
    assert "No such file" in errors.pop("linked")
    assert errors == {"scene-1": "", "scene-2": ""}


def test_scenes_are_read_once_and_released(batch, scenes, monkeypatch):
    shutil.rmtree(scenes)
    write_scenes(scenes, 12)
    referenced_scenes, scene_counts = weakref.WeakSet(), []

    def read_and_track_scene(directory):
        referenced_scenes.add(scene := bsscore.read_scene(directory))
        scene_counts.append(len(referenced_scenes))
        return scene

    monkeypatch.setattr(datasets, "read_scene", read_and_track_scene)
    batch("mpdr", n_seeds=2)
    assert len(scene_counts) == 12
    assert max(scene_counts) <= 4


def test_a_worker_with_another_version_is_rejected(batch, monkeypatch):
    monkeypatch.setattr(cluster, "__version__", "0.0.1")
    with pytest.raises(InputError, match=r"A worker has bsscore 0\.0\.1"):
        batch(IVA)


def test_the_command_prints_a_summary(scheduler, scenes, output, capsys):
    assert main(["batch", str(scenes), "--method", IVA, "-o", str(output), "--scheduler", scheduler]) == 0
    mean = np.mean([float(row["sdr_improvement_db"]) for row in read_rows(output)])
    captured = capsys.readouterr()
    assert f"| {mean:.2f} [" in captured.out
    assert "2/2" in captured.err


def test_estimates_and_baselines_on_a_source_directory_layout(scheduler, tmp_path, output, capsys):
    scene = make_scene(0)
    estimates = 3 * np.roll(scene.references[::-1, :, 0] + 0.1 * scene.references[:, :, 0], 50, axis=1)
    files = {"data/mix": scene.samples, "net/s1": estimates[0], "net/s2": estimates[1]}
    for directory, samples in (files | {f"data/s{n + 1}": scene.references[n] for n in range(2)}).items():
        (tmp_path / directory).mkdir(parents=True)
        for name in "ab":
            soundfile.write(tmp_path / directory / f"{name}.wav", samples, scene.rate, subtype="FLOAT")
    (tmp_path / "net/s2/b.wav").unlink()
    command = ["batch", str(tmp_path / "data"), "-o", str(output), "--scheduler", scheduler, "--seeds", "2"]
    command += ["-m", "unprocessed", "-m", "oracle-wiener", "-m", IVA, "--estimates", f"mynet={tmp_path}/net"]
    assert main([*command, "--spacing", "0.04"]) == 0
    assert "compare SI-SDRi" in capsys.readouterr().out
    trials = read_trials(output).set_index(["method", "scene"])
    assert list(trials.index.unique("method")) == ["unprocessed", "oracle-wiener", IVA, "mynet"]
    assert len(trials) == 10 and "b.wav is missing" in trials.loc[[("mynet", "b")], "error"].item()
    means = trials.groupby("method")["si_sdr_improvement_db"].mean()
    assert means["mynet"] == pytest.approx(20, abs=0.5) and means["unprocessed"] == 0 < means["oracle-wiener"]

    shutil.copy(tmp_path / "net/s2/a.wav", tmp_path / "net/s2/b.wav")
    assert main([*command, "--spacing", "0.04", "--metric", "stoi"]) == 0
    assert read_trials(output)["stoi"].count() == 10
    shutil.copy(tmp_path / "net/s1/a.wav", tmp_path / "net/s2/b.wav")
    assert main([*command, "--spacing", "0.04"]) == 2
    assert "whose files have changed" in capsys.readouterr().err


def test_one_array_preset_selects_the_microphones_of_every_file(scheduler, tmp_path, output):
    (tmp_path / "data").mkdir()
    samples = np.pad(make_scene(0, n_mics=4).samples, [(0, 0), (1, 1)])
    soundfile.write(tmp_path / "data/take.wav", samples, 8000, subtype="FLOAT")
    options = ["-o", str(output), "--scheduler", scheduler, "--array", "respeaker-usb-4", "--keep-audio"]
    assert main(["batch", str(tmp_path / "data"), "-m", IVA, *options]) == 0
    kept_scene = bsscore.read_scene(tmp_path / "results-audio/take/input")
    np.testing.assert_array_equal(kept_scene.samples, samples[:, 1:5])
    np.testing.assert_array_equal(
        kept_scene.mic_positions_m, bsscore.find_array("respeaker-usb-4").positions_m
    )


def test_reproduce_runs_the_table_that_fits_the_scenes(scheduler, tmp_path, output, capsys):
    scenes = write_scenes(tmp_path / "three", 2, n_mics=3)
    options = [str(scenes), "-o", str(output), "--scheduler", scheduler]
    assert main(["reproduce", "kojima", *options]) == 2
    assert "2 microphones" in capsys.readouterr().err
    assert main(["reproduce", "ueda", *options]) == 0
    assert "Table I(a)" in capsys.readouterr().out
    trials, experiment = identify_experiment(read_trials(output))
    assert experiment is UEDA[3]
    assert trials["sdr_improvement_db"].count() == 22


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--method", "ivy"], "no method 'ivy'"),
        (["--method", "iva:iterations=0"], "iterations"),
        (["--estimates", "mynet"], "NAME=DIR"),
        (["--estimates", "iva=."], "not the name of a method"),
        (["--metric", "snr"], "no extra metric"),
        (["--mics", "0,0,0; left"], "--mics"),
        (["--seeds", "0"], "number of seeds"),
        (["--workers", "0"], "number of workers"),
        (["--scheduler", "tpc://127.0.0.1:1"], "not a Dask scheduler's address"),
        (["--scheduler", "127.0.0.1:87x6"], "not a Dask scheduler's address"),
        (["--scheduler", "tls://127.0.0.1:1"], "needs certificates"),
    ],
)
def test_invalid_options_are_rejected_before_anything_is_written(
    scenes, output, capsys, options, expected_message
):
    assert main(["batch", str(scenes), "-o", str(output), *options]) == 2
    assert expected_message in capsys.readouterr().err
    assert not output.exists()


def test_an_unreachable_scheduler_is_reported(scenes, output, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_TIMEOUT_S", 0.1)
    with socket.socket() as unlistening_socket, pytest.raises(InputError, match="No Dask scheduler answers"):
        unlistening_socket.bind(("127.0.0.1", 0))
        runner.run_batch(scenes, [IVA], output, scheduler=f"127.0.0.1:{unlistening_socket.getsockname()[1]}")


def test_a_directory_without_scenes_is_rejected(tmp_path, scenes, output):
    with pytest.raises(InputError, match="holds no scenes"):
        runner.run_batch(tmp_path, [IVA], output)

"""Every version of each stored format stays readable, and the writers keep the keys of the latest.

The code of each version wrote its fixtures from synthetic audio. Never regenerate them.
"""

import csv
import io
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import bsscore
from bsscore.batch.checkpoint import resume_results
from bsscore.batch.runner import compute_scene_digest, run_batch
from bsscore.batch.table import read_trials
from bsscore.demos import read_demo
from bsscore.demos.store import DemoStore
from bsscore.formats.filters_npz import encode_filters
from bsscore.formats.run_json import read_run_json
from bsscore.scene import write_scene
from tests.support.cli import run_successfully
from tests.support.demos import assert_fields_equal, encode_demo, make_example_demo, make_version_2_demo

FIXTURES = Path(__file__).parents[1] / "fixtures"
DEMO_FILE = Path(__file__).parents[1] / "demos" / "version1.bssdemo"
DEMO_V2_FILE = DEMO_FILE.with_name("version2.bssdemo")
DEMO_ID = "1c05bf53de84f84710ee907395c4bd83"
BATCH_CSV = FIXTURES / "batch_v1" / "results.csv"
BATCH_V2_CSV = FIXTURES / "batch_v2" / "results.csv"


def list_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())


def read_json(path):
    return json.loads(path.read_bytes())


def read_csv_rows(path):
    return list(csv.DictReader(io.StringIO(path.read_text(encoding="utf-8"))))


def assert_same_arrays(actual_file, expected_file):
    with np.load(actual_file) as actual, np.load(expected_file) as expected:
        assert sorted(actual) == sorted(expected)
        for key in expected.keys() - {"demo.json"}:
            np.testing.assert_array_equal(actual[key], expected[key], err_msg=key, strict=True)


def test_demo_v1_is_readable():
    assert_fields_equal(read_demo(DEMO_FILE), make_example_demo())


def test_demo_v2_is_readable():
    assert_fields_equal(read_demo(DEMO_V2_FILE), make_version_2_demo())


def test_demo_writer_matches_v2():
    written = io.BytesIO(encode_demo(make_version_2_demo()))
    assert_same_arrays(written, DEMO_V2_FILE)
    with zipfile.ZipFile(written) as actual, zipfile.ZipFile(DEMO_V2_FILE) as expected:
        assert json.loads(actual.read("demo.json")) == json.loads(expected.read("demo.json"))


def test_demo_store_v1_is_readable():
    store = DemoStore(FIXTURES / "demo_store_v1", 10**8)
    (metadata,) = store.list_metadata()
    assert (metadata.id, metadata.title, metadata.listed) == (DEMO_ID, "Two tones", True)
    assert metadata.saved_at == 1799409174.4903147
    assert metadata.summary.startswith("2 microphones · 0 s · 2 sources · SR-SwIVA")
    assert metadata.derive_key("fixture") is not None
    assert metadata.derive_key("another secret") is None
    assert_fields_equal(read_demo(store.get_path(DEMO_ID)), make_example_demo(n_samples=240))


def test_demo_store_writer_matches_v1(tmp_path):
    metadata = DemoStore(tmp_path, 10**8).save(
        make_example_demo(n_samples=240), owner_secret="fixture", listed=True
    )
    assert list_files(tmp_path) == [f"{metadata.id}/card.json", f"{metadata.id}/demo.bssdemo"]
    expected = read_json(FIXTURES / "demo_store_v1" / DEMO_ID / "card.json")
    expected["card"] |= {"id": metadata.id, "saved_at": metadata.saved_at, "key_hash": metadata.key_hash}
    assert read_json(tmp_path / metadata.id / "card.json") == expected


def test_run_json_v1_is_readable():
    recipe, outcome = read_run_json(FIXTURES / "run_v1" / "run.json")
    assert recipe.inputs == (str(FIXTURES / "run_v1" / "mixture.flac"),)
    assert (recipe.channels, recipe.reference_mic, recipe.start_s, recipe.end_s) == ((2, 0, 1), 1, 0.1, 1.5)
    assert (recipe.method, recipe.seed, recipe.n_sources) == ("sr-swiva", 5, None)
    assert recipe.settings == read_json(FIXTURES / "run_v1" / "run.json")["settings"]
    assert recipe.mic_positions_m.tolist() == [[-0.086, 0, 0], [0, 0, 0], [-0.043, 0, 0]]
    assert (recipe.azimuths_deg, recipe.references, recipe.all_mics) == ((140, 40), (), False)
    assert outcome.get_required("audio_sha256", str).startswith("0122e757eb868d03")


def test_run_json_v1_repeats_and_keeps_its_keys(tmp_path, monkeypatch):
    shutil.copytree(FIXTURES / "run_v1", tmp_path / "v1")
    monkeypatch.chdir(tmp_path)
    run_successfully("separate --repeat v1/run.json -o repeated")
    actual, expected = read_json(Path("repeated/run.json")), read_json(Path("v1/run.json"))
    actual_outcome, expected_outcome = actual.pop("outcome"), expected.pop("outcome")
    expected |= {
        "format_version": 2,
        "bsscore_version": bsscore.__version__,
        "inputs": ["../v1/mixture.flac"],
    }
    assert {key: actual[key] for key in expected} == expected
    assert expected_outcome.keys() - actual_outcome.keys() == {"audio_sha256"}  # only the excerpt is decoded
    assert set(expected_outcome["files"]) < set(actual_outcome["files"])
    assert actual_outcome["reference_mic"] == expected_outcome["reference_mic"]


def test_run_json_v2_is_readable():
    recipe, _ = read_run_json(FIXTURES / "run_v2" / "run.json")
    assert recipe.activity == str(FIXTURES / "run_v2" / "turns.rttm")
    assert (recipe.source_order, recipe.source_names) == ((1, None, 0), ("Ann", "", "Zoë"))
    assert (recipe.audio_format, recipe.channel_order, recipe.filters) == ("flac", "stored", True)


def test_scene_v1_is_readable():
    scene = bsscore.read_scene(FIXTURES / "scene_v1")
    assert (scene.name, scene.rate, scene.content) == ("scene_v1", 8000, "speech")
    assert scene.azimuths_deg == (30, 150)
    assert scene.mic_positions_m.tolist() == [[0, 0, 0], [-0.05, 0, 0]]
    assert scene.references.shape == (2, 4800, 2)
    assert (scene.references[:, 0] * 2048).tolist() == [[9, 23], [-56, 72]]
    np.testing.assert_array_equal(scene.samples, scene.references.sum(axis=0))


def test_scene_writer_matches_v1(tmp_path):
    write_scene(bsscore.read_scene(FIXTURES / "scene_v1"), tmp_path)
    assert list_files(tmp_path) == ["mixture.wav", "references/1.wav", "references/2.wav", "scene.json"]
    assert read_json(tmp_path / "scene.json") == read_json(FIXTURES / "scene_v1" / "scene.json")


def test_filters_v1_is_readable_without_pickle():
    with np.load(FIXTURES / "filters_v1.npz", allow_pickle=False) as file:
        arrays = dict(file)
    np.testing.assert_array_equal(arrays.pop("filters"), np.arange(1, 25).reshape(2, 3, 2, 2) * (1 + 1j))
    assert {key: array.tolist() for key, array in arrays.items()} == {
        "format_version": 1,
        "states": [[0, 1, 0, 1]] * 3,
        "frequencies_hz": [0, 2000, 4000],
        "hop_s": 0.075,
        "rate": 8000,
        "window": "hann",
        "channels": [0, 1],
        "reference_mic": 0,
    }


def test_filters_writer_matches_v1():
    written = encode_filters(make_example_demo().comparison.runs[0].separation)
    assert_same_arrays(io.BytesIO(written), FIXTURES / "filters_v1.npz")


def test_batch_csv_v1_is_readable():
    failed, scored = read_trials(BATCH_CSV.read_bytes()).dropna(axis=1, how="all").to_dict("records")
    assert failed["scene"] == "empty"
    assert "is not a scene folder" in failed["error"]
    assert scored == pytest.approx(
        {
            "scene": "scene_v1",
            "method": "mpdr:window_ms=32",
            "seed": 0,
            "sdr_db": 14.393,
            "sir_db": 18.021,
            "sar_db": 17.997,
            "sdr_improvement_db": 14.3935,
            "sir_improvement_db": 17.135,
            "perm_error": 0,
            "seconds": 0.422,
            "error": "",
            "has_level_mismatch": False,
            "has_failed": False,
        }
    )


def test_batch_csv_v1_is_resumable(tmp_path):
    path = Path(shutil.copy(BATCH_CSV, tmp_path))
    assert resume_results(path, lambda _: True) == {("scene_v1", "mpdr:window_ms=32", "0")}
    rows = read_csv_rows(path)
    added_cells = dict.fromkeys(read_csv_rows(BATCH_V2_CSV)[0], "")
    _, *scored_rows = read_csv_rows(BATCH_CSV)  # the error row is removed, to be retried
    assert rows == [added_cells | row for row in scored_rows]
    assert rows[0]["scene_digest"] == compute_scene_digest(bsscore.read_scene(FIXTURES / "scene_v1"))


def test_batch_csv_v2_is_readable():
    trials = read_trials(BATCH_V2_CSV).set_index("scene")
    assert trials.loc["scene_v1", "sdr_improvement_db"] == pytest.approx(14.39, abs=0.02)
    assert trials.loc["scene_v1", ["si_sdr_improvement_db", "sources_sdr_improvement_db"]].min() > 10


def test_batch_writer_matches_v2(tmp_path):
    shutil.copytree(FIXTURES / "scene_v1", tmp_path / "scenes" / "scene_v1")
    (tmp_path / "scenes" / "empty").mkdir()
    path = tmp_path / "output" / "results.csv"
    run_batch(tmp_path / "scenes", ["mpdr:window_ms=32"], path, keep_audio=True, n_workers=1)
    assert list_files(path.parent) == list_files(BATCH_V2_CSV.parent)
    for actual, expected in zip(read_csv_rows(path), read_csv_rows(BATCH_V2_CSV), strict=True):
        assert list(actual) == list(expected)
        for column, cell in expected.items():
            if column in ("seconds", "error", "notes", "code"):  # timing, message text and version may vary
                assert bool(actual[column]) == bool(cell), column
            elif column.endswith("_db") and cell:
                assert float(actual[column]) == pytest.approx(float(cell), abs=0.02), column
            else:
                assert actual[column] == cell, column

import io
import runpy
import shlex
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile

import bsscore
from bsscore.cli import main
from bsscore.comparison import Comparison, Run
from bsscore.report.archive import encode_comparison_zip, list_run_files
from bsscore.samples import load_sample
from tests.support.comparisons import make_noise, make_run, make_scene, make_scored_comparison
from tests.support.recordings import make_recording


def test_member_names_cannot_traverse_directories():
    names = zipfile.ZipFile(io.BytesIO(encode_comparison_zip(make_scored_comparison()))).namelist()
    assert len(set(names)) == len(names)
    assert all(".." not in name.split("/") and not name.startswith("/") for name in names)
    assert sum(name.startswith("2 ") and name.count("/") == 1 for name in names) == 6


def test_files_and_filters_follow_the_rows():
    sources = make_noise()
    scene = make_scene(sources, references=True)
    order = np.array([2, 0, 1])
    images, filters = scene.references[order], np.ones((1, 4, 3, 2)) * order[:, None]
    comparison = Comparison(scene, (make_run(scene, sources, order, leak=0, images=images, filters=filters),))
    files = list_run_files(comparison, comparison.runs[0])
    assert np.array_equal(soundfile.read(io.BytesIO(files["1 Source 1.wav"]()))[0], sources[:, 0])
    all_mics_image = soundfile.read(io.BytesIO(files["2 Source 2 at every microphone.wav"]()))[0]
    assert np.array_equal(all_mics_image, scene.references[1])
    assert np.load(io.BytesIO(files["filters.npz"]()))["filters"][0, 0, :, 0].tolist() == [0, 1, 2]


def read_contents(directory):
    readers = {".wav": lambda path: soundfile.read(path)[0], ".npz": lambda path: dict(np.load(path))}
    paths = (path for path in Path(directory).iterdir() if path.name != "run.json")
    return {path.name: readers.get(path.suffix, Path.read_bytes)(path) for path in paths}


def assert_repeats_write_the_zip_files():
    """Call it after repeat-1.py has run."""
    Path("repeat-1").rename("from-python")
    assert main(shlex.split(Path("repeat-1.sh").read_text())[1:]) == 0
    assert main(["separate", "repeat-1.json", "-o", "from-json"]) == 0
    for directory in ("from-python", "repeat-1", "from-json"):
        np.testing.assert_equal(read_contents(directory), read_contents("1 Mine"))


def test_the_zip_repeats_its_run_three_ways(tmp_path, monkeypatch):
    full_scene = load_sample("talkers")
    scene = replace(
        full_scene, samples=full_scene.samples[:40000], references=full_scene.references[:, :40000]
    )
    settings = {"iterations": 4, "spatial_weight": 2.0, "steering": "oracle"}
    options = {"mic_positions_m": scene.mic_positions_m, "azimuths_deg": scene.azimuths_deg}
    options |= {"reference_images": scene.references, "reference_mic": 1, "seed": 5}
    separation = bsscore.separate(scene.samples, scene.rate, "sr-swiva", **options, **settings)
    comparison = Comparison(scene, (Run("Mine", "sr-swiva", settings, separation),))
    zipfile.ZipFile(io.BytesIO(encode_comparison_zip(comparison))).extractall(tmp_path)
    monkeypatch.chdir(tmp_path)

    assert np.array_equal(runpy.run_path("repeat-1.py")["result"].sources, separation.sources)
    assert_repeats_write_the_zip_files()


def test_repeats_of_a_blind_method_number_the_sources_by_row(tmp_path, monkeypatch):
    scene = replace(make_recording(n_sources=3, n_mics=3), azimuths_deg=None)
    separation = bsscore.separate(
        scene.samples, scene.rate, "iva", iterations=4, mic_positions_m=scene.mic_positions_m, all_mics=True
    )
    run = Run("Mine", "iva", {"iterations": 4}, separation, rows=(2, None, 0, 1))
    comparison = Comparison(scene, (run,), source_names=("-Zoë's $HOME", "", "a/b"))
    zipfile.ZipFile(io.BytesIO(encode_comparison_zip(comparison))).extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert np.array_equal(soundfile.read("1 Mine/3 a_b.wav")[0], separation.sources[:, 0])
    runpy.run_path("repeat-1.py")
    assert_repeats_write_the_zip_files()

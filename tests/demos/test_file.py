import dataclasses
import io
import json
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest

from bsscore import METHODS, InputError, separate
from bsscore.comparison import Comparison, Run
from bsscore.demos import Demo, estimate_demo_bytes, read_demo
from bsscore.demos.file import _SCENE_ARRAYS, _SCENE_KEYS, _SEPARATION_ARRAYS, _SEPARATION_KEYS
from bsscore.samples import load_sample
from bsscore.scene import Scene
from bsscore.separation.result import Separation
from tests.support.demos import assert_fields_equal, encode_demo, make_example_demo

VALID_DEMO = encode_demo(make_example_demo())


def decode_demo(data, **options):
    return read_demo(io.BytesIO(data), **options)


def repack_demo(changes, compression=zipfile.ZIP_STORED):
    """VALID_DEMO with some members replaced, or removed where the value is None."""
    source, file = zipfile.ZipFile(io.BytesIO(VALID_DEMO)), io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, data in ({name: source.read(name) for name in source.namelist()} | changes).items():
            if isinstance(data, np.ndarray):
                with archive.open(name, "w") as member:
                    np.save(member, data)
            elif data is not None:
                archive.writestr(name, data)
    return file.getvalue()


def edit_document(path, value):
    document = part = json.loads(zipfile.ZipFile(io.BytesIO(VALID_DEMO)).read("demo.json"))
    for step in path[:-1]:
        part = part[step]
    part[path[-1]] = value
    return repack_demo({"demo.json": json.dumps(document)})


def test_round_trip_is_lossless():
    assert_fields_equal(decode_demo(VALID_DEMO), make_example_demo())
    assert len(VALID_DEMO) <= estimate_demo_bytes(make_example_demo()) <= len(VALID_DEMO) + 20_000


def test_the_version_1_file_still_opens():
    """Never regenerate this fixture: it represents demos that users have saved."""
    assert_fields_equal(read_demo(Path(__file__).with_name("version1.bssdemo")), make_example_demo())


def test_the_format_stores_every_field():
    def get_field_names(kind):
        return {field.name for field in dataclasses.fields(kind)}

    def get_attributes(table):
        return [attribute for attribute, _, _ in table.values()]

    assert get_field_names(Scene) == {"provenance", *_SCENE_KEYS.values(), *get_attributes(_SCENE_ARRAYS)}
    assert get_field_names(Separation) == {
        "rate",
        *_SEPARATION_KEYS.values(),
        *get_attributes(_SEPARATION_ARRAYS),
    }
    assert get_field_names(Run) == {"label", "method", "settings", "separation", "scores", "rows"}
    assert get_field_names(Comparison) == {"scene", "runs", "source_names", "n_sources"}


def test_integer_scene_without_metadata_is_stored():
    run = make_example_demo().comparison.runs[1]
    samples = np.arange(4800, dtype=np.int16).reshape(-1, 2)
    scene = decode_demo(
        encode_demo(Demo(Comparison(Scene("", samples, np.int64(8000)), (run,))))
    ).comparison.scene
    assert np.array_equal(scene.samples, samples)
    assert scene.references is scene.mic_positions_m is scene.azimuths_deg is None


@pytest.mark.parametrize("method", METHODS)
def test_result_of_every_method_round_trips(method):
    scene = load_sample("talkers")
    samples = scene.samples[scene.rate : 4 * scene.rate]
    geometry = {"mic_positions_m": scene.mic_positions_m, "azimuths_deg": scene.azimuths_deg[:2]}
    fast_settings = {"iterations": 2} if "iterations" in METHODS[method].resolve_settings({}) else {}
    result = separate(samples, scene.rate, method, all_mics=True, **geometry, **fast_settings)
    demo = Demo(
        Comparison(Scene("", samples, scene.rate, **geometry), (Run("", method, fast_settings, result),))
    )
    assert_fields_equal(decode_demo(encode_demo(demo)), demo)


def test_inconsistent_demo_is_not_written():
    comparison = make_example_demo().comparison
    shorter = dataclasses.replace(comparison.scene, samples=comparison.scene.samples[:100], references=None)
    with pytest.raises(InputError, match="run1/sources has the wrong type or shape"):
        encode_demo(Demo(Comparison(shorter, comparison.runs)))


def test_error_names_an_array_with_too_few_axes():
    comparison = make_example_demo().comparison
    flat = dataclasses.replace(comparison.scene, mic_positions_m=np.zeros(2))
    with pytest.raises(InputError, match="scene/mic_positions_m has the wrong type or shape"):
        encode_demo(Demo(Comparison(flat, comparison.runs)))


def test_numpy_alone_reads_the_audio():
    assert np.array_equal(
        np.load(io.BytesIO(VALID_DEMO))["scene/samples"], make_example_demo().comparison.scene.samples
    )


def test_a_file_that_was_zipped_again_opens():
    assert_fields_equal(
        decode_demo(repack_demo({".DS_Store": b"x"}, zipfile.ZIP_DEFLATED)), make_example_demo()
    )


def test_corrupted_byte_is_rejected_or_has_no_effect():
    rng, small = random.Random(0), make_example_demo(n_samples=8)
    data, rejected_count = encode_demo(small), 0
    for _ in range(600):
        offset = rng.randrange(len(data))
        changed = bytes([data[offset] ^ rng.randrange(1, 256)])
        try:
            decoded = decode_demo(
                data[:offset] + changed + data[offset + 1 :] if rng.random() < 0.9 else data[:offset]
            )
        except InputError:
            rejected_count += 1
        else:
            assert_fields_equal(decoded, small)
    assert rejected_count > 300


def truncate_costs(claimed):
    """The last 8 bytes of an array are missing, though the directory may still count them."""
    file = io.BytesIO(repack_demo({"run1/costs.npy": None}))
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(
            "run1/costs.npy", zipfile.ZipFile(io.BytesIO(VALID_DEMO)).read("run1/costs.npy")[:-8]
        )
        archive.getinfo("run1/costs.npy").file_size += 8 * claimed
    return file.getvalue()


DAMAGED = {
    "an array shorter than its header says": truncate_costs(claimed=False),
    "an array shorter than the directory says": truncate_costs(claimed=True),
    "empty": b"",
    "audio": b"RIFF" + bytes(100),
    "another ZIP": repack_demo({"demo.json": None}),
    "not an object": repack_demo({"demo.json": "[]"}),
    "no recording": repack_demo({"scene/samples.npy": None}),
    "no sources": repack_demo({"run1/sources.npy": None}),
    "a missing score": repack_demo({"run1/sdr_db.npy": None}),
    "pickled objects": repack_demo({"run1/costs.npy": np.array([{}], dtype=object)}),
    "too short a source": repack_demo({"run2/sources.npy": np.zeros((5, 2))}),
    "NaN audio": repack_demo({"run2/residual.npy": np.full(2400, np.nan)}),
    "NaN coordinates": repack_demo({"scene/mic_positions_m.npy": np.full((2, 3), np.nan)}),
    "a row without a source": edit_document(["runs", 0, "rows"], [0, 2]),
    "a row that is no index": edit_document(["runs", 0, "rows"], [0, 1.0]),
    "an absent microphone": edit_document(["runs", 0, "separation", "reference_mic"], 2),
    "code for a setting": edit_document(["runs", 0, "settings"], {"a); print(b": 1}),
    "a turn without an end": edit_document(["scene", "activity"], [[0, 1]]),
    "a stage without an iteration": edit_document(["runs", 0, "separation", "stages"], [["start"]]),
    "DOA tracks without a hop": repack_demo({"run1/doa_tracks_deg.npy": np.zeros((2, 3))}),
    "scores that deny the references": edit_document(["runs", 0, "scores", "has_references"], False),
    "no rate": edit_document(["scene", "rate"], 0),
    "a NaN angle": edit_document(["scene", "azimuths_deg"], [float("nan"), 1]),
    "half a character": edit_document(["title"], "\ud800"),
}


@pytest.mark.parametrize("kind", DAMAGED)
def test_a_damaged_file_is_refused(kind):
    with pytest.raises(InputError, match="damaged"):
        decode_demo(DAMAGED[kind])


def test_newer_format_version_is_reported():
    with pytest.raises(InputError, match="newer bsscore"):
        decode_demo(edit_document(["format_version"], 3))


def test_the_limit_is_on_the_unpacked_size(monkeypatch):
    monkeypatch.setenv("BSSCORE_MAX_FILE_MB", "1")
    small_on_disk = repack_demo({"run1/costs.npy": np.zeros(500_000)}, zipfile.ZIP_DEFLATED)
    assert len(small_on_disk) < 100_000
    with pytest.raises(InputError, match=r"holds 4\.\d MB, and the limit is 1\.0 MB"):
        decode_demo(small_on_disk)

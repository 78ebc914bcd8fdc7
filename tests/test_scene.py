import json

import numpy as np
import pytest
import soundfile

from bsscore import InputError
from bsscore.scene import Scene, read_scene, write_scene
from tests.support.recordings import RATE, make_recording


@pytest.fixture
def scene_directory(tmp_path):
    write_scene(make_recording(seconds=0.5), tmp_path / "take")
    return tmp_path / "take"


def test_write_and_read_round_trip(scene_directory):
    scene, actual = make_recording(seconds=0.5), read_scene(scene_directory)
    for field in vars(scene):
        np.testing.assert_array_equal(getattr(actual, field), getattr(scene, field))
    np.testing.assert_array_equal(
        soundfile.read(scene_directory / "references" / "2.wav")[0], scene.references[1]
    )
    assert json.loads((scene_directory / "scene.json").read_text())["azimuths_deg"] == [40, 140]


@pytest.mark.parametrize("entry", ["references", "scene.json"])
def test_dangling_symlink_is_reported(scene_directory, entry):
    (scene_directory / entry).rename(scene_directory / "moved")
    (scene_directory / entry).symlink_to("elsewhere")
    with pytest.raises(InputError, match=f"{entry}: No such file"):
        read_scene(scene_directory)


def test_flac_mixture_alone_is_a_valid_scene(tmp_path):
    soundfile.write(tmp_path / "mixture.flac", make_recording(seconds=0.5).samples, RATE)
    scene = read_scene(tmp_path)
    assert scene.samples.shape == (4000, 2)
    assert scene.references is scene.mic_positions_m is scene.azimuths_deg is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_edited_scene_json_is_read_in_each_unicode_encoding(scene_directory, encoding):
    text = '{"room": "Büro",\r\n"mic_positions_m": [[0, 0], [-0.05, 0]], "azimuths_deg": null}'
    (scene_directory / "scene.json").write_text(text, encoding=encoding)
    assert read_scene(scene_directory).mic_positions_m.tolist() == [[0, 0, 0], [-0.05, 0, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not valid JSON"),
        ('{"content": "music",}', "not valid JSON.*line 1"),
        ("[1]", "one JSON object"),
        ('{"format_version": 2}', "newer bsscore"),
        ('{"azimuth_deg": [1, 2]}', "Rename it to 'azimuths_deg'"),
        ('{"azimuths_deg": [30, NaN]}', "list of numbers"),
        ('{"azimuths_deg": "30, 90"}', "must be a list"),
        ('{"azimuths_deg": [30]}', "1 direction, but the scene has 2 references"),
        ('{"azimuths_deg": [1, 2], "azimuths_deg": [3, 4]}', "twice"),
        ('{"mic_positions_m": [[0, 0, 0]]}', "1 microphone, but the mixture has 2"),
        ('{"mic_positions_m": [[0], [1]]}', r"one \[x, y, z\]"),
    ],
)
def test_invalid_scene_json_error_names_the_cause(scene_directory, text, message):
    (scene_directory / "scene.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_scene(scene_directory)


@pytest.mark.parametrize("content", [" Music ", "music.", "ｍｕｓｉｃ"])
def test_content_is_normalised(scene_directory, content):
    (scene_directory / "scene.json").write_text(json.dumps({"content": content}))
    assert read_scene(scene_directory).content == "music"


def test_reading_a_non_scene_and_overwriting_a_scene_are_rejected(scene_directory):
    with pytest.raises(InputError, match="not a scene directory"):
        read_scene(scene_directory / "references")
    with pytest.raises(InputError, match="not empty"):
        write_scene(Scene("other", np.zeros((9, 2)), RATE), scene_directory)
    assert len(read_scene(scene_directory).samples) == 4000

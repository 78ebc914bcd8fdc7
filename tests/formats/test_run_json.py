import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

import bsscore
from bsscore.formats.run_json import (
    Recipe,
    format_command_line,
    format_python_script,
    format_run_json,
    read_run_json,
)
from tests.support.cli import get_error_message, read_sources, run_successfully
from tests.support.recordings import RATE, make_recording

VERSION_1_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "run_v1"  # synthetic audio; never regenerate
RECORDING = make_recording(n_mics=3)
SHELL_UNSAFE_NAME = "-Zoë's $HOME; take.wav"
RECIPES = {
    "plain": Recipe(inputs=(SHELL_UNSAFE_NAME,), method="iva"),
    "everything": Recipe(
        inputs=(SHELL_UNSAFE_NAME,),
        method="sr-swiva",
        settings={"iterations": np.int64(6), "spatial_weight": 1e-05, "n_states": 2, "hop_ms": None},
        channels=(2, 0, 1),
        start_s=0.25,
        end_s=2.75,
        mic_positions_m=RECORDING.mic_positions_m[[2, 0, 1]],
        azimuths_deg=(-40.5, np.float64(140)),
        n_sources=2,
        reference_mic=1,
        seed=3,
        all_mics=True,
    ),
    "oracle on two channels": Recipe(
        inputs=(SHELL_UNSAFE_NAME,),
        method="mpdr",
        settings={"steering": "oracle"},
        channels=(2, 1),
        mic_positions_m=RECORDING.mic_positions_m[[2, 1]],
        references=("1.wav", "2.wav"),
    ),
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, samples in zip(
        (SHELL_UNSAFE_NAME, "1.wav", "2.wav"), (RECORDING.samples, *RECORDING.references), strict=True
    ):
        soundfile.write(name, samples, RATE, subtype="FLOAT")


@pytest.mark.parametrize("name", RECIPES)
def test_script_command_line_and_run_json_give_identical_output(name):
    recipe, namespace = RECIPES[name], {}
    exec(format_python_script(recipe), namespace)
    run_successfully(format_command_line(recipe, "typed").removeprefix("bsscore "))
    Path("run.json").write_text(format_run_json(recipe))
    run_successfully("separate --repeat run.json -o repeated")
    np.testing.assert_array_equal(read_sources("typed"), namespace["result"].sources)
    np.testing.assert_array_equal(read_sources("repeated"), namespace["result"].sources)


def test_a_version_1_file_still_repeats_its_run():
    shutil.copytree(VERSION_1_DIRECTORY, "old")
    run_successfully("separate --repeat old/run.json -o again")
    samples, rate = soundfile.read("old/mixture.flac", dtype="float32")
    expected = bsscore.separate(
        samples[800:12000, [2, 0, 1]],
        rate,
        "sr-swiva",
        mic_positions_m=[[-0.086, 0, 0], [0, 0, 0], [-0.043, 0, 0]],
        azimuths_deg=[140, 40],
        reference_mic=1,
        seed=5,
        **json.loads(Path("old/run.json").read_text())["settings"],
    )
    np.testing.assert_array_equal(read_sources("again"), expected.sources)
    assert read_run_json(Path("old/run.json"))[0].settings["n_states"] == 3


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"format_version": 3}, "newer bsscore"),
        ({"method": None}, "lacks 'method'"),
        ({"method": "unknown"}, "no method"),
        ({"settings": {"seed": 1}}, "no setting"),
        ({"channels": [0, 1]}, "counted from 1"),
        ({"seed": "3"}, "'seed' must be an integer; seed is \"3\""),
        ({"inputs": "mix.wav"}, "a list"),
        ({"inputs": ["missing.wav"]}, "Cannot read missing.wav"),
        ({"end_s": "2"}, "a number"),
    ],
)
def test_invalid_run_json_error_names_the_cause(overrides, cause):
    Path("run.json").write_text(json.dumps(json.loads(format_run_json(RECIPES["plain"])) | overrides))
    assert cause in get_error_message("separate --repeat run.json -o out")

import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

import bsscore.formats
from bsscore import InputError
from bsscore.formats.run_json import read_run_json
from bsscore.samples import SAMPLE_DIRECTORY

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def read_members(tmp_path):
    """Read a run.json that has a method and the given JSON members."""

    def write_and_read(members):
        (tmp_path / "run.json").write_text(f'{{"method": "iva", {members}}}')
        return read_run_json(tmp_path / "run.json")

    return write_and_read


@pytest.mark.parametrize(
    "path",
    [FIXTURES / "run_v1/run.json", FIXTURES / "scene_v1/scene.json", SAMPLE_DIRECTORY / "duo/scene.json"],
)
def test_stored_files_satisfy_their_schema_in_a_standard_validator(path):
    schema_path = Path(bsscore.formats.__file__).with_name(f"{path.stem}.schema.json")
    jsonschema.validate(json.loads(path.read_bytes()), json.loads(schema_path.read_bytes()))


def test_integral_floats_nulls_and_unknown_keys_are_accepted(read_members):
    recipe, _ = read_members('"channels": [2.0, 1], "end_s": null, "output": NaN, "format_version": 1.0')
    assert (repr(recipe.channels), recipe.end_s) == ("(1, 0)", None)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ('"azimuths_deg": [30, NaN]', r"list of numbers.*; azimuths_deg\[1\] is NaN"),
        ('"mic_positions_m": [[0, 0], [1, "2"]]', r'mic_positions_m\[1\]\[1\] is "2"'),
        ('"channels": [1, 1.0]', r"distinct integers.*; channels is \[1, 1.0\]"),
        ('"seed": true', "an integer; seed is true"),
        ('"end_s": 1' + "0" * 400, r"end_s is 10{39}\.\.\.\.$"),
        ('"outcome": []', r"'outcome' must be an object; outcome is \[\]"),
        ('"format_version": 99, "seed": "x", "sed": 1', "newer bsscore"),
        ('"chanels": [1]', "unknown key 'chanels'. Rename it to 'channels'"),
        ('"settings": {"a": 1, "a": 2}', "'a' is given twice"),
        *[('"seed": ' + "[" * depth + "]" * depth, "run.json") for depth in (2_000, 45_000, 400_000)],
    ],
    ids=lambda value: value[:30],
)
def test_error_names_the_key_the_expected_form_and_the_value(read_members, members, message):
    with pytest.raises(InputError, match=message):
        read_members(members)


def test_an_invalid_outcome_value_fails_only_when_it_is_accessed(read_members):
    _, outcome = read_members('"outcome": {"audio_sha256": "ab", "reference_mic": "left"}')
    assert outcome.get_optional("audio_sha256", str) == "ab"
    with pytest.raises(InputError, match='reference_mic is "left"'):
        outcome.get_optional("reference_mic", int)


def test_importing_the_readers_does_not_import_jsonschema():
    code = "import sys, bsscore.scene, bsscore.formats.run_json; print('jsonschema' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"

from dataclasses import replace

import numpy as np
import pytest

from bsscore import InputError
from bsscore.formats.rttm import crop_activity, format_audacity_labels, format_rttm, parse_rttm
from bsscore.scene import Scene, encode_scene_files, read_scene, write_scene

TURNS = ((2, 0.0, 0.25), (0, 0.125, 0.5))


def format_record(speaker="a", start="0", duration="1", recording="mix"):
    return f"SPEAKER {recording} 1 {start} {duration} <NA> <NA> {speaker} <NA> <NA>\n"


def test_round_trip_keeps_source_indices_with_a_gap():
    assert parse_rttm(format_rttm(TURNS, "two words")) == TURNS


@pytest.mark.parametrize("speakers", [("spk2", "spk10"), ("0", "1"), ("19", "1272"), ("Alice", "bob")])
def test_named_speakers_are_indexed_in_natural_order(speakers):
    text = format_record(speakers[1]) + format_record(speakers[0], start="2")
    assert parse_rttm(text) == ((1, 0, 1), (0, 2, 3))


def test_comments_other_records_and_windows_text_are_accepted():
    text = ";; note\nSPKR-INFO mix 1 <NA> <NA> <NA> unknown a <NA>\n\n" + format_record().replace(" ", "\t")
    assert parse_rttm(text.replace("\n", "\r\n").encode("utf-8-sig")) == ((0, 0, 1),)


@pytest.mark.parametrize(
    "line",
    [
        *(format_record(start=value) for value in ("-1", "nan", "1,5", "1e999", "<NA>")),
        format_record(duration="-2"),
        format_record(speaker="<NA>"),
        format_record(speaker="Ann Lee"),
        "SPEAKER mix 1 0 1 <NA> <NA> Ann Lee <NA>",
        "SPEAKER mix 1 0 1",
        "0.5\t1.5\tAnn",
    ],
)
def test_malformed_record_is_reported_with_its_line(line):
    with pytest.raises(InputError, match=r"turns\.rttm, line 3: "):
        parse_rttm(format_record() + "\n" + line, "turns.rttm")


def test_one_of_several_recordings_is_selected_by_file_id():
    text = format_record(recording="first") + format_record(start="5", recording="second")
    assert parse_rttm(text, recording="second") == ((0, 5, 6),)
    with pytest.raises(InputError, match="covers 2 recordings"):
        parse_rttm(text, recording="third")


def test_audacity_labels_keep_a_name_on_one_line():
    assert format_audacity_labels([(0, 1, 2)], ["a\tb\nc"]) == "1.000000\t2.000000\ta b c\n"


def test_cropped_turns_are_timed_from_the_excerpt():
    assert crop_activity([(0, 0, 1), (1, 1.5, 9), (0, 4, 5)], 1, 4) == ((1, 0.5, 3),)


def test_scene_directory_keeps_its_activity(tmp_path):
    scene = Scene("mix", np.zeros((8000, 2), np.float32), 8000, activity=TURNS)
    write_scene(scene, tmp_path / "scene")
    assert read_scene(tmp_path / "scene").activity == TURNS
    assert parse_rttm(encode_scene_files(scene)["activity.rttm"]) == TURNS
    assert "activity.rttm" not in encode_scene_files(replace(scene, activity=None))

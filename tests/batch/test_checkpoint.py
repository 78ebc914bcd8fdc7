import csv
import io

import pytest

from bsscore import InputError
from bsscore.batch import checkpoint
from tests.support.batch import read_rows


def encode_results(*scenes):
    file = io.StringIO()
    checkpoint.write_header(file)
    for scene in scenes:
        trial = {"scene": scene, "method": "iva:update=iss,iterations=3", "seed": "0", "sdr_db": "-1.5"}
        trial["order_correct"] = "True"
        checkpoint.write_trial(file, [trial | {"source": source} for source in "12"])
    return file.getvalue().encode()


def test_a_file_truncated_at_any_byte_keeps_exactly_its_complete_trials(tmp_path):
    path, stages = (
        tmp_path / "results.csv",
        [encode_results(), encode_results("a"), encode_results("a", 'é, "b"')],
    )
    for size in range(len(stages[0]), len(stages[-1]) + 1):
        path.write_bytes(stages[-1][:size])
        complete_count = sum(size >= len(stage) - 1 for stage in stages[1:])
        assert len(checkpoint.resume_results(path, lambda row: True)) == complete_count
        assert path.read_bytes() == stages[complete_count]


@pytest.mark.parametrize(
    "content", [b"name,grade\nA,1\n", b"\xff\x00RIFF", encode_results("a", "b").replace(b",2\n", b"\n", 1)]
)
def test_an_unrelated_or_corrupt_file_is_not_modified(tmp_path, content):
    path = tmp_path / "results.csv"
    path.write_bytes(content)
    with pytest.raises(InputError, match="another -o"):
        checkpoint.resume_results(path, lambda row: True)
    assert path.read_bytes() == content


def test_resuming_normalises_a_spreadsheet_dialect(tmp_path):
    path, original = tmp_path / "results.csv", encode_results("é", "b")
    localised_cells = {"-1.5": "-1,5", "True": "TRUE", "0": "0,00"}
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        rows = [*csv.reader(original.decode().splitlines()), [""] * len(checkpoint.COLUMNS)]
        csv.writer(file, delimiter=";").writerows(
            [localised_cells.get(cell, cell) for cell in row[::-1]] for row in rows
        )
    assert len(checkpoint.resume_results(path, lambda row: True)) == 2
    assert path.read_bytes() == original


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"Monday's run\n" + encode_results("a"), "Monday's run.*would be lost"),
        (
            encode_results("a").replace(b"\n", b",\n", 1).replace(b",2\n", b",2,good\n"),
            "'good', added in line 2",
        ),
        (encode_results("é").decode().encode("cp1252"), "not UTF-8"),
    ],
)
def test_the_error_names_content_that_resuming_would_lose(tmp_path, content, expected_message):
    path = tmp_path / "results.csv"
    path.write_bytes(content)
    with pytest.raises(InputError, match=expected_message):
        checkpoint.resume_results(path, lambda row: True)
    assert path.read_bytes() == content


def test_text_cannot_become_a_formula_and_numbers_stay_numbers(tmp_path):
    path = tmp_path / "results.csv"
    path.write_bytes(encode_results("=1+1"))
    assert [(row["scene"], row["sdr_db"]) for row in read_rows(path)] == [("'=1+1", "-1.5")] * 2


def test_the_results_lock_is_exclusive(tmp_path):
    path = tmp_path / "results.csv"
    with (
        checkpoint.lock_results(path),
        pytest.raises(InputError, match="Another batch"),
        checkpoint.lock_results(path),
    ):
        pass
    assert list(tmp_path.iterdir()) == []

import pandas as pd
import pytest

from bsscore import InputError
from bsscore.analysis.statistics import build_summary_table
from bsscore.batch.table import add_missing_trials, read_trials

CSV = """scene,method,seed,source,sdr_improvement_db,own_order_correct,error,n_sources
001,"sr-iva:update=iss,iterations=5",0,1,4.5,True,,2
001,"sr-iva:update=iss,iterations=5",0,2,-1.5,True,,2
NA,iva,0,1,7.25,False,,1
café,iva,0,,,,It is mono.,1
"""
SEMICOLON_CSV = """scene;method;seed;source;sdr_improvement_db;own_order_correct;error;n_sources
001;sr-iva:update=iss,iterations=5;0;1;4,5;TRUE;;2
001;sr-iva:update=iss,iterations=5;0;2;−1,5;TRUE;;2
NA;iva;0;1;7,25;FALSE;;1
café;iva;0;;;;It is mono.;1
"""


def test_sources_are_averaged_and_names_stay_text():
    trials = read_trials(CSV.encode())
    assert list(trials["scene"]) == ["001", "NA", "café"]
    assert list(trials["sdr_improvement_db"][:2]) == [1.5, 7.25]
    assert list(trials["perm_error"][:2]) == [0, 100]
    assert list(trials["error"]) == ["", "", "It is mono."]


@pytest.mark.parametrize(
    "saved",
    [
        SEMICOLON_CSV,
        SEMICOLON_CSV.replace("TRUE", "WAHR").replace("FALSE", "FALSCH"),
        SEMICOLON_CSV.replace("TRUE", "VRAI").replace("FALSE", "FAUX"),
        SEMICOLON_CSV.replace(";", "\t"),
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r"),
        "Monday's run\n\n" + CSV + ",,,,,,,\n\n",
        CSV.replace("scene,method", "Scene, Method "),
    ],
)
def test_spreadsheet_variants_read_identically(saved):
    pd.testing.assert_frame_equal(read_trials(saved.encode()), read_trials(CSV.encode()))


def test_path_reads_like_bytes(tmp_path):
    path = tmp_path / "results.csv"
    with pytest.raises(InputError, match=r"results\.csv"):
        read_trials(path)
    path.write_bytes(CSV.encode())
    for argument in path, str(path):
        pd.testing.assert_frame_equal(read_trials(argument), read_trials(CSV.encode()))


def test_erased_score_makes_a_trial_incomplete_but_a_silent_reference_does_not():
    lines = ["é,x,0,1,1", "e\u0301,x,0,2,3", "é,x,0,3,", "é,y,0,1,5", "é,y,0,2,", "é,y,0,3,"]
    trials = read_trials("\n".join(["scene,method,seed,source,sdr_improvement_db", *lines]).encode())
    assert trials["sdr_improvement_db"].tolist() == pytest.approx([2, float("nan")], nan_ok=True)
    assert [error[:10] for error in trials["error"]] == ["", "Incomplete"]


@pytest.mark.parametrize("count_column", ["n_sources", "comment"])
def test_deleted_rows_are_counted_and_named(count_column):
    lines = [f"{scene},{method},0,{n},{10 * n},2" for scene in "abc" for method in "xy" for n in (1, 2)]
    del lines[8:10], lines[3]
    text = "\n".join([f"scene,method,seed,source,sdr_improvement_db,{count_column}", *lines])
    trials = add_missing_trials(read_trials(text.encode()))
    assert trials.loc[trials["error"] != "", ["scene", "method", "error"]].to_numpy().tolist() == [
        ["a", "y", "Incomplete: the CSV has 1 of its 2 rows."],
        ["c", "x", "Incomplete: the CSV has none of its rows."],
    ]
    for row in build_summary_table(trials, ["x", "y"]):
        assert (row["Failed"], row["Incomplete"], row["SDRi, dB"][:5]) == ("0", "1", "15.00")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a batch's CSV"),
        (CSV.splitlines()[0], "no rows"),
        ("\n".join(CSV.splitlines()[:2]), "lacks some of its sources"),
        (CSV.replace("sdr_improvement_db", "score"), "no column sdr_improvement_db"),
        (CSV.replace("n_sources", "seed"), "two columns named seed"),
        (CSV.replace("7.25", "high"), "Line 4: sdr_improvement_db is 'high'"),
        (CSV.replace("7.25", "7,25"), "Line 4 has 9 cells"),
        (CSV.replace("False", "maybe"), "True or False"),
        (CSV.replace("NA,", ","), "Line 4 lacks a scene"),
        (CSV + "NA,iva,0,1,7.25,False,,1\n", "Line 6 repeats"),
        (CSV.replace("n_sources", "format").replace(",2\n", ",3\n"), "newer bsscore"),
    ],
)
def test_malformed_csv_raises_with_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        read_trials(text.encode())

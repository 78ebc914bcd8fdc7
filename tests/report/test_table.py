import csv
import io
from dataclasses import replace

import numpy as np
import pytest

from bsscore.comparison import Comparison
from bsscore.external import create_external_run
from bsscore.metrics import Scores
from bsscore.report.table import build_table_rows, render_table_csv, render_table_html, render_table_latex
from tests.support.comparisons import (
    SPECIAL_CHARACTER_TEXT,
    make_noise,
    make_run,
    make_scene,
    make_scored_comparison,
)


@pytest.fixture(scope="module")
def comparison():
    return make_scored_comparison()


def test_rows_have_means_permutations_and_best_marks(comparison):
    by_title = {row.title: row for row in build_table_rows(comparison)}
    improvement = by_title["SDR improvement (dB)"]
    assert improvement.values == pytest.approx(-20 * np.log10([0.1, 0.3]), abs=0.01)
    assert improvement.cells == [("20.0", True), ("10.5", False)]
    assert by_title["Order"].cells == [("right", False), ("wrong", False)]
    assert by_title["Run time (s)"].cells == [("1.00", False), ("0.50", True)]


def test_repaired_permutation_has_its_own_row():
    sources = make_noise()
    scene = make_scene(sources, references=True, azimuths_deg=(30, 90, 150))
    run = make_run(scene, sources, (0, 1, 2), scored=True, own_order=(1, 0, 2))
    by_title = {row.title: row.values for row in build_table_rows(Comparison(scene, (run,)))}
    assert (by_title["Order"], by_title["Order before repair"]) == ([True], [False])


def test_without_references_nothing_is_scored():
    sources = make_noise(2)
    scene = make_scene(sources)
    comparison = Comparison(scene, (make_run(scene, sources, (0, 1), leak=0),))
    values_by_title = {row.title: row.values for row in build_table_rows(comparison)}
    assert list(values_by_title) == [
        "Level re mixture (dB)",
        "Source 1",
        "Source 2",
        "Residual",
        "Run time (s)",
    ]
    assert values_by_title["Source 1"] == pytest.approx([-3], abs=0.2)
    assert "no references" in render_table_html(comparison)


def test_folded_table_has_a_few_means_and_the_window():
    sources = make_noise()
    scene = make_scene(sources, references=True)
    run = make_run(scene, sources, (0, 1, 2), scored=True, frequencies_hz=np.fft.rfftfreq(4096, 1 / 8000))
    rows = {row.title: row for row in build_table_rows(Comparison(scene, (run,))) if row.is_summary}
    assert len(rows) == 6 and rows["Window (ms)"].values == [512]
    assert rows["SDR (dB)"].baselines == pytest.approx([-3], abs=0.1)


def test_level_mismatch_is_named_beside_the_sdr_and_ranks_nothing():
    sources = make_noise()
    scene = make_scene(sources, references=True)
    runs = make_run(scene, sources, (0, 1, 2), scored=True), create_external_run("a", 4 * sources, scene)
    rows = build_table_rows(Comparison(scene, runs))
    assert rows[0].list_cells(4)[:2] == [("20.0", False, ""), ("-6.5", False, "level mismatch")]
    assert rows[1].remarks == ["", "level +12.0 dB"]


@pytest.mark.parametrize(
    ("estimates_db", "remarks"),
    [((9, 11.5), ["", "probably best"]), ((9, 10.5), ["", ""]), ((-4, 1), ["failed", "failed"])],
)
def test_estimate_is_marked_only_beyond_its_uncertainty(estimates_db, remarks):
    sources = make_noise()
    scene, runs = make_scene(sources), []
    for n, estimate_db in enumerate(estimates_db):
        values = {
            "estimated_sdr_db": np.full(3, estimate_db),
            "estimated_sdr_uncertainty_db": np.full(3, 2.0),
        }
        scores = Scores.from_values(range(3), has_references=False, **values)
        runs.append(replace(make_run(scene, sources, (0, 1, 2), seconds=n + 1.0), scores=scores))
    comparison = Comparison(scene, tuple(runs))
    estimate_row, *_, time_row = build_table_rows(comparison)
    is_decided = "probably best" in remarks
    assert estimate_row.remarks == remarks
    assert estimate_row.cells[1] == (f"{estimates_db[1]:.1f} ± 2.0", is_decided)
    assert time_row.cells[0] == ("1.00", is_decided)
    assert ("Try another method" in render_table_html(comparison)) == ("failed" in remarks)


def test_csv_has_a_row_for_each_run_and_source(comparison):
    rows = list(csv.DictReader(io.StringIO(render_table_csv(comparison))))
    assert [row["source"] for row in rows] == ["1", "2", "3"] * 3
    assert [(row["method"], row["recording"]) for row in rows[5:7]] == [
        ("iva", "noise"),
        ("unprocessed", "noise"),
    ]
    assert [float(row["sir_db"]) for row in rows[3:6]] == list(comparison.runs[1].scores.sir_db)
    assert rows[3]["label"] == rows[3]["name"] == "'" + SPECIAL_CHARACTER_TEXT


def test_latex_is_rectangular_and_escaped(comparison):
    latex = render_table_latex(comparison)
    rows = [line for line in latex.splitlines() if line.endswith(r"\\")]
    assert {row.replace(r"\&", "").count("&") for row in rows} == {3}
    assert r"\textbf{20.0} & 10.5" in latex
    assert r"50\%\_\$" in latex
    assert latex.isascii()


def test_html_escapes_names_labels_and_notes(comparison):
    html = render_table_html(comparison)
    assert "<img" not in html
    assert html.count("&lt;img") == 11  # nine scores' rows, the column and the note

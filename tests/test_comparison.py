import itertools

import numpy as np
import pytest

from bsscore.comparison import Comparison
from tests.support.comparisons import make_noise, make_run, make_scene


def identify_source(run, row, sources):
    signal = run.get_signal(row)
    return None if signal is None else int(np.argmax(np.abs(signal @ sources)))


def identify_all_sources(comparison, sources):
    return [[identify_source(run, row, sources) for row in comparison.rows] for run in comparison.runs]


@pytest.mark.parametrize("level", [1e-6, 1, 32768])
def test_rows_agree_without_references_or_directions(level):
    sources = level * make_noise()
    scene = make_scene(sources)
    runs = tuple(make_run(scene, sources, order, leak=0.4) for order in itertools.permutations((1, 2, 0)))
    assert identify_all_sources(Comparison(scene, runs), sources) == [[1, 2, 0]] * 6


@pytest.mark.parametrize("scored", [False, True])
def test_row_n_is_reference_n_before_and_after_scoring(scored):
    sources = make_noise()
    scene = make_scene(sources, references=True, azimuths_deg=(30, 90, 150))
    comparison = Comparison(scene, (make_run(scene, sources, (2, 0, 1), scored=scored),))
    assert identify_all_sources(comparison, sources) == [[0, 1, 2]]


def test_directions_keep_the_order_of_the_result():
    sources = make_noise()
    scene = make_scene(sources, azimuths_deg=(30, 90, 150))
    runs = (make_run(scene, sources, (0, 1, 2)), make_run(scene, sources, (1, 0, 2)))
    assert [run.rows for run in Comparison(scene, runs).runs] == [(0, 1, 2)] * 2


def test_runs_with_different_numbers_of_sources_leave_gaps():
    sources = make_noise()
    scene = make_scene(sources)
    runs = tuple(make_run(scene, sources, order) for order in [(2, 0), (0, 1, 2), (1,)])
    comparison = Comparison(scene, runs, ("", " Flute "))
    assert identify_all_sources(comparison, sources) == [[2, 0, None], [2, 0, 1], [None, None, 1]]
    assert comparison.row_names == ["Source 1", "Flute", "Source 3"]


def test_unreferenced_output_gets_a_new_row():
    sources = make_noise()
    scene = make_scene(sources[:, :2], references=True)
    comparison = Comparison(scene, (make_run(scene, sources, (2, 1, 0), leak=0.01, scored=True),))
    assert identify_all_sources(comparison, sources) == [[0, 1, 2]]


def test_silent_output_gets_the_remaining_row():
    sources = make_noise()
    scene = make_scene(sources)
    second = make_run(scene, sources, (2, 0, 1))
    second.separation.sources[:, 0] = 0
    assert Comparison(scene, (make_run(scene, sources, (0, 1, 2)), second)).runs[1].rows == (1, 2, 0)

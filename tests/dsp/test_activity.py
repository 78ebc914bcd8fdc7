import numpy as np
import pytest

from bsscore.dsp.activity import detect_activity, merge_intervals
from bsscore.samples import load_dry

RATE = 16000
TURNS = [(0, 1, 6), (1, 5, 11), (2, 13, 15), (0, 16, 22), (1, 21, 27), (0, 29, 36)]


def convert_to_mask(turns):
    mask = np.zeros((3, 4000), bool)
    for index, start_s, end_s in turns:
        mask[index, round(100 * start_s) : round(100 * end_s)] = True
    return mask


@pytest.mark.parametrize("interference_db", [-np.inf, -30, -15])
def test_turns_are_found_despite_leakage_and_noise(interference_db):
    expected = convert_to_mask(TURNS)
    speech = np.array(
        [np.resize(load_dry(name)[0], 40 * RATE) for name in ("recipe", "saturn", "night-train")]
    )
    sources = (speech / speech.std(axis=1, keepdims=True) * expected.repeat(RATE // 100, axis=1)).T
    leakage = sources.sum(axis=1, keepdims=True) - sources
    sources += 10 ** (interference_db / 20) * (leakage + np.random.default_rng(0).normal(size=sources.shape))
    turns = detect_activity(sources, RATE)
    assert (convert_to_mask(turns) != expected).sum() / expected.sum() < 0.15
    assert [turn[0] for turn in turns] == [turn[0] for turn in TURNS]


def test_stationary_source_is_always_active_and_silent_source_never():
    sources = np.random.default_rng(0).normal(size=(5 * RATE, 3)) * [1, 0.5, 0]
    assert detect_activity(sources, RATE) == ((0, 0, 5), (1, 0, 5))
    assert detect_activity(0 * sources[:10], RATE) == ()


def test_nested_and_unsorted_intervals_merge():
    intervals = np.array([[20, 22], [0, 10], [2, 3], [11, 12]])
    assert merge_intervals(intervals, 1).tolist() == [[0, 12], [20, 22]]

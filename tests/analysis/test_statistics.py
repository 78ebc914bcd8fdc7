import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bsscore.analysis.statistics import (
    build_summary_table,
    compute_holm_p_values,
    estimate_mean,
    estimate_paired_difference,
)


def make_trials(scores):
    """scores: {method: (scenes, seeds)}."""
    return pd.DataFrame(
        {"scene": f"s{scene}", "method": method, "seed": seed, "sdr_improvement_db": value}
        for method, values in scores.items()
        for (scene, seed), value in np.ndenumerate(values)
    ).assign(sir_improvement_db=np.nan, perm_error=np.nan, seconds=1.0, error="")


def test_intervals_over_scenes_equal_scipy():
    a, b = np.random.default_rng(0).normal(size=(2, 7, 3))
    trials = make_trials({"a": a, "b": b}).sample(frac=1, random_state=0)
    unpaired = stats.ttest_1samp(a.mean(1), 0).confidence_interval()
    assert estimate_mean(trials, "a", "sdr_improvement_db") == pytest.approx((a.mean(), *unpaired))
    paired = stats.ttest_rel(a.mean(1), b.mean(1)).confidence_interval()
    assert estimate_paired_difference(trials, "a", "b") == pytest.approx(((a - b).mean(), *paired))


@pytest.mark.parametrize("error_count", [0, 3, 20])
def test_perm_error_uses_the_wilson_interval(error_count):
    trials = make_trials({"a": np.zeros((20, 1))}).assign(perm_error=100.0 * (np.arange(20) < error_count))
    expected = 100 * np.array(
        [error_count / 20, *stats.binomtest(error_count, 20).proportion_ci(method="wilson")]
    )
    assert estimate_mean(trials, "a", "perm_error") == pytest.approx(expected, abs=1e-9)


def test_single_scene_has_no_interval():
    (row,) = build_summary_table(make_trials({"a": np.array([[1.0, 2.0]])}), ["a"])
    assert row["SDRi, dB"] == "1.50" and "SIRi, dB" not in row


def test_p_values_follow_holms_procedure():
    baseline, noise = np.random.default_rng(0).normal(size=(2, 8, 2))
    others = {name: baseline + noise + shift for name, shift in {"b": 0.7, "c": 2, "d": 0.72, "e": 0}.items()}
    raw = {name: stats.ttest_rel(values.mean(1), baseline.mean(1)).pvalue for name, values in others.items()}
    assert raw["c"] < raw["d"] < raw["b"] < raw["e"] and 2 * raw["b"] < 3 * raw["d"]
    expected = {"c": 4 * raw["c"], "d": 3 * raw["d"], "b": 3 * raw["d"], "e": raw["e"]}
    trials = make_trials({"a": baseline, "single": baseline[:1]} | others)
    actual = compute_holm_p_values(trials, ["a", "single", *others], "a", "sdr_improvement_db")
    assert actual == pytest.approx(expected)


def test_method_with_one_seed_is_paired_with_every_seed():
    trials = make_trials({"a": np.array([[1.0, 3], [2, 6]]), "mynet": np.array([[5.0], [9]])})
    assert estimate_paired_difference(trials, "mynet", "a").mean == 4

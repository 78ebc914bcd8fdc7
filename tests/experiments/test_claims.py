import numpy as np
import pandas as pd
import pytest

from bsscore.experiments.claims import (
    claim_degradation,
    claim_gain,
    claim_improvement,
    claim_no_improvement,
    claim_non_inferiority,
    claim_permutation_errors,
    claim_worst_quartile_gain,
)

RNG = np.random.default_rng(0)
BASELINE_DB = RNG.normal(10, 4, 100)
JITTER_DB = np.tile([0.1, -0.1], 50)


def evaluate_claim(claim, scores, perm_error=0.0):
    trials = pd.concat(
        pd.DataFrame({"scene": range(100), "method": name, "seed": 0, "sdr_improvement_db": values})
        for name, values in {"a": scores, "b": BASELINE_DB}.items()
    )
    return claim.evaluate_trials(trials.assign(perm_error=perm_error))[0]


@pytest.mark.parametrize(
    ("claim", "true_at_db", "false_at_db"),
    [
        (claim_improvement("a", "b"), 0.05, 0.01),
        (claim_no_improvement("a", "b"), 0.01, 0.05),
        (claim_degradation("a", "b"), -0.05, -0.01),
        (claim_degradation("a", "b", margin_db=3), -3.05, -2.9),
        (claim_gain("a", "b", 0.8), 0.79, 0.7),
        (claim_non_inferiority("a", "b", 0.1), -0.09, -0.11),
    ],
)
def test_claims_use_paired_differences_regardless_of_scene_variance(claim, true_at_db, false_at_db):
    assert evaluate_claim(claim, BASELINE_DB + JITTER_DB + true_at_db)
    assert not evaluate_claim(claim, BASELINE_DB + JITTER_DB + false_at_db)


def test_a_single_permutation_error_decides_the_claim():
    single_error = 100.0 * (np.arange(200) == 7)
    assert evaluate_claim(claim_permutation_errors("a", expected=False), BASELINE_DB)
    assert not evaluate_claim(claim_permutation_errors("a", expected=False), BASELINE_DB, single_error)
    assert evaluate_claim(claim_permutation_errors("a", expected=True), BASELINE_DB, single_error)


def test_regression_to_the_mean_is_not_a_worst_quartile_gain():
    assert evaluate_claim(claim_worst_quartile_gain("a", "b"), np.maximum(BASELINE_DB, 7))
    assert not evaluate_claim(claim_worst_quartile_gain("a", "b"), RNG.permutation(BASELINE_DB * 1.05))


def test_an_insignificant_gain_is_not_a_worst_quartile_gain():
    assert not evaluate_claim(
        claim_worst_quartile_gain("a", "b"), RNG.permutation(np.maximum(BASELINE_DB, 5))
    )

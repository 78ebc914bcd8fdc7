"""Constructors for the types of claim that the papers make, each with its decision rule.

`method` and `baseline` are labels of an experiment's entries. A difference is the SDR improvement of
`method` minus that of `baseline`, paired by scene and seed, with its 95 % confidence interval over scenes.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bsscore.analysis.statistics import Interval, estimate_paired_difference, pair_trials


@dataclass(frozen=True)
class Claim:
    """A paper's statement `text` about the labels in `methods`, with the function that tests it."""

    text: str
    methods: tuple[str, ...]
    evaluate_trials: Callable[[pd.DataFrame], tuple[bool, str]]  # trials -> (claim held, evidence)


def _claim_difference(text: str, method: str, baseline: str, predicate: Callable[[Interval], bool]) -> Claim:
    def evaluate_trials(trials: pd.DataFrame) -> tuple[bool, str]:
        interval = estimate_paired_difference(trials, method, baseline)
        return predicate(interval), f"{interval.format(sign='+')} dB"

    return Claim(text, (method, baseline), evaluate_trials)


def claim_improvement(method: str, baseline: str) -> Claim:
    """Return the claim that the difference's confidence interval is entirely above zero."""
    return _claim_difference(
        f"{method} outperforms {baseline}", method, baseline, lambda interval: interval.low > 0
    )


def claim_degradation(method: str, baseline: str, margin_db: float = 0) -> Claim:
    """Return the claim that the difference's confidence interval is entirely below -`margin_db`."""
    text = f"{method} is {f'over {margin_db:g} dB ' if margin_db else ''}below {baseline}"
    return _claim_difference(text, method, baseline, lambda interval: interval.high < -margin_db)


def claim_no_improvement(method: str, baseline: str) -> Claim:
    """Return the claim that the difference's confidence interval is not entirely above zero."""
    return _claim_difference(
        f"{method} does not outperform {baseline}", method, baseline, lambda interval: not interval.low > 0
    )


def claim_gain(method: str, baseline: str, gain_db: float) -> Claim:
    """Return the claim that the difference's confidence interval is above zero and reaches `gain_db`."""
    text = f"{method} adds {gain_db:g} dB to {baseline}"
    return _claim_difference(
        text, method, baseline, lambda interval: interval.low > 0 and interval.high >= gain_db
    )


def claim_non_inferiority(method: str, baseline: str, margin_db: float) -> Claim:
    """Return the claim that the mean difference is at least -`margin_db`."""
    text = f"{method} is at most {margin_db:g} dB below {baseline}"
    return _claim_difference(text, method, baseline, lambda interval: interval.mean >= -margin_db)


def claim_permutation_errors(method: str, *, expected: bool) -> Claim:
    """Return the claim that `method` makes some permutation errors if `expected`, and otherwise none."""

    def evaluate_trials(trials: pd.DataFrame) -> tuple[bool, str]:
        errors = trials.loc[trials["method"] == method, "perm_error"].dropna()
        error_count = int((errors > 0).sum())
        return (error_count > 0) == expected, f"{error_count} of {len(errors)} wrong"

    return Claim(f"{method} makes {'' if expected else 'no '}permutation errors", (method,), evaluate_trials)


def claim_worst_quartile_gain(method: str, baseline: str) -> Claim:
    """Return the claim that `method` outperforms `baseline`, and by more in the worst quartile of the runs.

    Each method's runs are ranked by its own scores. Selecting the baseline's worst runs instead would
    show such a gain for any method, by regression to the mean.
    """

    def evaluate_trials(trials: pd.DataFrame) -> tuple[bool, str]:
        pairs = pair_trials(trials, method, baseline)
        quantile_gains_db = pd.Series(np.sort(pairs["first"]) - np.sort(pairs["second"]))
        quartile_size = len(quantile_gains_db) // 4
        worst_gain_db, remaining_gain_db = (
            quantile_gains_db[:quartile_size].mean(),
            quantile_gains_db[quartile_size:].mean(),
        )
        is_supported = (
            estimate_paired_difference(trials, method, baseline).low > 0 and worst_gain_db > remaining_gain_db
        )
        return is_supported, f"worst quartile {worst_gain_db:+z.2f} dB, the rest {remaining_gain_db:+z.2f} dB"

    return Claim(f"{method} gains most in the worst runs", (method, baseline), evaluate_trials)

"""Means with 95 % confidence intervals, and paired tests.

The scene is the statistical unit: its sources and seeds are averaged first, since they are not independent.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtr, stdtrit

from bsscore.metrics import METRICS, PERMUTATION_ERROR
from bsscore.metrics.verdicts import FAILURE_ADVICE, find_probably_best
from bsscore.util.text import format_count, to_single_line

_UPPER_TAIL = 0.975
INCOMPLETE = "Incomplete"  # how the error of a trial starts whose rows were deleted or not yet written
MEASURES = METRICS | {PERMUTATION_ERROR.key: PERMUTATION_ERROR}
SUMMARY_TITLES = {key: metric.short_title for key, metric in MEASURES.items() if metric.in_summary}
_PRIMARY_MEASURES = ("sdr_improvement_db", "sources_sdr_improvement_db", "estimated_sdr_db")


class Interval(NamedTuple):
    """A mean with its 95 % confidence interval."""

    mean: float
    low: float  # NaN where there are too few scenes
    high: float

    def format(self, digits: int = 2, sign: str = "") -> str:
        """Return "mean [low, high]" with `digits` decimals, or "-" for NaN. sign: "+" forces a sign."""
        if math.isnan(self.mean):
            return "-"
        mean, low, high = (f"{value:{sign}z.{digits}f}" for value in self)
        return mean if math.isnan(self.low) else f"{mean} [{low}, {high}]"


def compute_mean_interval(per_scene: pd.Series) -> Interval:
    """Return the mean of `per_scene` with Student's t interval. NaN values are ignored."""
    values = per_scene.dropna()
    mean, half_width = float(values.mean()), float(stdtrit(len(values) - 1, _UPPER_TAIL) * values.sem())
    return Interval(mean, mean - half_width, mean + half_width)


def compute_wilson_interval(per_scene: pd.Series) -> Interval:
    """Return the mean of percentages with Wilson's interval, which remains valid at 0 and 100 %."""
    if not (count := per_scene.count()):
        return Interval(math.nan, math.nan, math.nan)
    proportion, z_squared_per_n = float(per_scene.mean()) / 100, float(ndtri(_UPPER_TAIL)) ** 2 / count
    centre, half_width = (
        proportion + z_squared_per_n / 2,
        math.sqrt(z_squared_per_n * proportion * (1 - proportion) + z_squared_per_n**2 / 4),
    )
    return Interval(
        100 * proportion,
        100 * (centre - half_width) / (1 + z_squared_per_n),
        100 * (centre + half_width) / (1 + z_squared_per_n),
    )


def estimate_mean(trials: pd.DataFrame, method: str, measure: str) -> Interval:
    """Return the mean over scenes of `measure` (in MEASURES) for `method`. trials: from `read_trials`."""
    per_scene = trials[trials["method"] == method].groupby("scene")[measure].mean()
    return (
        compute_wilson_interval(per_scene)
        if measure == PERMUTATION_ERROR.key
        else compute_mean_interval(per_scene)
    )


def list_measures(trials: pd.DataFrame) -> list[str]:
    """Return the keys of `SUMMARY_TITLES` that have values in `trials`, with the one to rank by first.

    That is SDRi; SI-SDRi if some outputs have the wrong level; and else what the references allow.
    """
    keys = [key for key in SUMMARY_TITLES if key in trials and trials[key].notna().any()]
    has_level_mismatch = np.any(trials.get("has_level_mismatch", False))
    preferred = ["si_sdr_improvement_db"] * bool(has_level_mismatch) + list(_PRIMARY_MEASURES)
    return list(dict.fromkeys([*[key for key in preferred if key in keys][:1], *keys]))


def pair_trials(
    trials: pd.DataFrame, first: str, second: str, measure: str = "sdr_improvement_db"
) -> pd.DataFrame:
    """Return `measure` of two methods in columns `first` and `second`, for each (scene, seed) they share.

    A method with a single seed, such as another tool's outputs, is paired with every seed of the other.
    """
    tables = [
        trials.loc[trials["method"] == method, ["scene", "seed", measure]].rename(columns={measure: column})
        for column, method in (("first", first), ("second", second))
    ]
    fewer_seeds, more_seeds = sorted(tables, key=lambda table: table["seed"].nunique())
    if fewer_seeds["seed"].nunique() == 1:
        fewer_seeds = fewer_seeds.drop(columns="seed")
    return more_seeds.merge(fewer_seeds).set_index(["scene", "seed"])[["first", "second"]].dropna()


def estimate_paired_difference(
    trials: pd.DataFrame, method: str, baseline: str, measure: str = "sdr_improvement_db"
) -> Interval:
    """Return `measure` of `method` minus that of `baseline`. Pairing removes the variance between scenes."""
    return compute_mean_interval(_compute_differences(trials, method, baseline, measure))


def compute_holm_p_values(
    trials: pd.DataFrame, methods: Sequence[str], baseline: str, measure: str
) -> dict[str, float]:
    """Return the p-value of each method's two-sided paired t-test against `baseline`, by method.

    They are corrected by Holm's (1979) step-down procedure. A method that shares fewer than two scored scenes
    with the baseline is omitted, and does not count as a test.
    """
    p_values = {}
    for method in methods:
        differences = _compute_differences(trials, method, baseline, measure)
        if method != baseline and len(differences) > 1:
            mean, error = abs(differences.mean()), differences.sem()
            p_values[method] = 2 * stdtr(len(differences) - 1, -mean / error) if error else float(not mean)
    ranked = sorted(p_values, key=p_values.__getitem__)
    corrected = np.maximum.accumulate([(len(ranked) - n) * p_values[m] for n, m in enumerate(ranked)])
    return {method: min(1.0, float(p_value)) for method, p_value in zip(ranked, corrected, strict=True)}


def _compute_differences(trials: pd.DataFrame, method: str, baseline: str, measure: str) -> pd.Series:
    pairs = pair_trials(trials, method, baseline, measure)
    return (pairs["first"] - pairs["second"]).groupby("scene").mean()


def build_summary_table(trials: pd.DataFrame, methods: Sequence[str]) -> list[dict[str, str]]:
    """Return a row of text cells per method, by column title. Differences are relative to `methods[0]`."""
    measures, table = list_measures(trials), []
    is_incomplete = trials["error"].str.startswith(INCOMPLETE)
    for method in methods:
        is_selected = trials["method"] == method
        row = {
            "Method": method,
            "Runs": str(is_selected.sum()),
            "Failed": str((is_selected & ~is_incomplete & (trials["error"] != "")).sum()),
        }
        if is_incomplete.any():
            row[INCOMPLETE] = str((is_selected & is_incomplete).sum())
        row |= {SUMMARY_TITLES[measure]: format_mean(trials, method, measure) for measure in measures}
        if len(methods) > 1 and measures:
            difference = estimate_paired_difference(trials, method, methods[0], measures[0])
            title = f"{MEASURES[measures[0]].abbreviation} over the first"
            row[title] = "-" if method == methods[0] else difference.format(sign="+")
        table.append(
            row | {"Seconds": Interval(trials["seconds"][is_selected].mean(), math.nan, math.nan).format()}
        )
    return table


def list_caveats(trials: pd.DataFrame, methods: Sequence[str]) -> list[str]:
    """Return the sentences that must accompany the means of `methods`. trials: from `read_trials`."""
    trials, caveats = trials[trials["method"].isin(methods)], []

    def format_counts(is_counted: pd.Series) -> str:
        counts = trials["method"][is_counted].value_counts(sort=False)
        return ", ".join(f"{format_count(count, 'run')} of {method}" for method, count in counts.items())

    if counts := format_counts(trials["error"] != ""):
        caveats.append(f"The means exclude {counts} (failed or incomplete), so compare paired differences.")
    if counts := format_counts(trials["has_level_mismatch"]):
        caveats.append(f"A wrong output level lowers SDRi in {counts}, so compare SI-SDRi.")
    if counts := format_counts(trials["sdr_improvement_db"].isna() & trials["si_sdr_db"].notna()):
        caveats.append(
            f"SDRi is empty in {counts}, whose references are not source images; see the notes column."
        )
    if trials["estimated_sdr_db"].notna().any():
        uncertainties_db = [estimate_mean(trials, m, "estimated_sdr_uncertainty_db").mean for m in methods]
        caveats.append(
            "Without references the SDR is an estimate from the mixture and the outputs, with a mean "
            f"uncertainty of {np.nanmean(uncertainties_db):.1f} dB (90 %) that their intervals omit."
        )
        if len(methods) > 1:
            # Only the scenes that every method separated can rank them.
            by_scene = trials.pivot_table("estimated_sdr_db", "scene", "method").dropna()
            best = find_probably_best(by_scene.mean().reindex(methods).tolist(), uncertainties_db)
            caveats.append(
                "No method leads by more than that." if best is None else f"{methods[best]} is probably best."
            )
    if counts := format_counts(trials["has_failed"]):
        caveats.append(f"The separation has probably failed in {counts}. {FAILURE_ADVICE}")
    return caveats


def format_mean(trials: pd.DataFrame, method: str, measure: str) -> str:
    """Return `estimate_mean` as text."""
    metric = MEASURES[measure]
    return estimate_mean(trials, method, measure).format(digits=metric.digits + (metric.digits == 1))


def format_table(table: Sequence[Mapping[str, str]]) -> str:
    """Return the rows as aligned text that is also a Markdown table. The header is the first row's keys."""
    rows = [list(table[0]), *([to_single_line(cell) for cell in row.values()] for row in table)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths, strict=True))} |" for row in rows)

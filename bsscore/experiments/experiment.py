"""An experiment: one table of a paper, with the results of reproducing it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from bsscore.analysis.statistics import SUMMARY_TITLES, format_mean
from bsscore.batch.table import read_trials
from bsscore.experiments.claims import Claim


@dataclass(frozen=True)
class Entry:
    """One method in the paper's table."""

    label: str
    method: str  # with every setting that the paper states, so that it is independent of the defaults
    published: dict[str, float]  # the paper's values, by metric key


@dataclass(frozen=True)
class Experiment:
    """A paper's table: its methods, published values and claims. `name` is the stem of its results CSV."""

    name: str
    title: str
    description: str  # the conditions of the committed results, in one sentence
    n_mics: int
    n_seeds: int
    entries: tuple[Entry, ...]
    claims: tuple[Claim, ...]
    baseline: str
    highlighted_labels: tuple[str, ...]  # the labels that pair plots compare with the baseline

    @property
    def labels(self) -> list[str]:
        """The paper's names for the methods, in table order."""
        return [entry.label for entry in self.entries]

    @property
    def results_path(self) -> Path:
        """The results CSV that is distributed with the package."""
        return Path(__file__).with_name("results") / f"{self.name}.csv"

    @cached_property
    def committed_trials(self) -> pd.DataFrame:
        """The trials in `results_path`."""
        return read_trials(self.results_path)

    @property
    def simulated_scene_prefix(self) -> str:
        """The scenes of the simulated experiment are named with this prefix and a number."""
        return f"{self.name}-room-"

    def is_simulated(self, trials: pd.DataFrame) -> bool:
        """Return whether all `trials` come from the simulated version of this experiment."""
        return bool(trials["scene"].str.startswith(self.simulated_scene_prefix).all())

    def apply_labels(self, trials: pd.DataFrame) -> pd.DataFrame:
        """Return `trials` with each method replaced by its label, as the `build_*_table` methods require."""
        return trials.replace({"method": {entry.method: entry.label for entry in self.entries}})

    def get_published_values(self, measure: str) -> dict[str, float]:
        """Return the paper's values for the metric key `measure`, by label."""
        return {entry.label: entry.published[measure] for entry in self.entries if measure in entry.published}

    def build_results_table(self, trials: pd.DataFrame) -> list[dict[str, str]]:
        """Return a row per method in the labelled `trials`: each metric's mean, then its published value."""
        table = []
        for entry in self.entries:
            if (trials["method"] == entry.label).any():
                row = {"Method": entry.label}
                for measure, value in entry.published.items():
                    row[SUMMARY_TITLES[measure]] = format_mean(trials, entry.label, measure)
                    row[f"Paper's {SUMMARY_TITLES[measure].partition(',')[0]}"] = f"{value:g}"
                table.append(row)
        return table

    def build_claims_table(self, trials: pd.DataFrame) -> list[dict[str, str]]:
        """Return a row, with evidence and verdict, per claim whose methods have scores in `trials`."""
        scored_methods = set(trials.dropna(subset="sdr_improvement_db")["method"])
        table = []
        for claim in self.claims:
            if scored_methods.issuperset(claim.methods):
                is_supported, evidence = claim.evaluate_trials(trials)
                verdict = "held" if is_supported else "did not hold"
                table.append({"Claim": claim.text, "Ours": evidence, "Verdict": verdict})
        return table

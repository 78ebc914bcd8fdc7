"""The papers' experiments as data: their methods, published figures and claims, and our results."""

import pandas as pd

from bsscore.experiments.experiment import Experiment
from bsscore.experiments.kojima import KOJIMA
from bsscore.experiments.ueda import UEDA

__all__ = ["EXPERIMENTS", "KOJIMA", "UEDA", "Experiment", "identify_experiment"]

EXPERIMENTS = (*UEDA.values(), KOJIMA)


def identify_experiment(trials: pd.DataFrame) -> tuple[pd.DataFrame, Experiment | None]:
    """Find the experiment that produced `trials`, a table from `read_trials`.

    The trials may come from `bsscore reproduce` or from the Experiments page.
    Returns them with the experiment's labels and the experiment, or unchanged and None if none matches.
    """
    methods = set(trials["method"])
    for experiment in EXPERIMENTS:
        if methods == {entry.method for entry in experiment.entries}:
            return experiment.apply_labels(trials), experiment
        # Ueda's two tables have the same labels, so the scenes distinguish them.
        if methods <= set(experiment.labels) and (
            experiment.is_simulated(trials)
            or trials["scene"].isin(experiment.committed_trials["scene"]).all()
        ):
            return trials, experiment
    return trials, None

import pytest

from bsscore.experiments import EXPERIMENTS
from bsscore.methods import parse_method
from docs.refresh_reproduction import PAGE_PATH, regenerate_tables

parametrize_experiments = pytest.mark.parametrize(
    "experiment", EXPERIMENTS, ids=lambda experiment: experiment.name
)


@parametrize_experiments
def test_the_eleven_methods_exist_and_differ(experiment):
    assert len({repr(parse_method(entry.method)) for entry in experiment.entries}) == 11


@parametrize_experiments
def test_committed_results_score_every_method_on_every_scene_and_seed(experiment):
    trials = experiment.committed_trials
    trial_counts = trials.groupby("method")["sdr_improvement_db"].count()
    assert dict(trial_counts) == dict.fromkeys(experiment.labels, 100)  # both papers have a hundred trials
    assert trials["seed"].nunique() == experiment.n_seeds
    assert len(experiment.build_claims_table(trials)) == len(experiment.claims)


def test_the_manual_shows_the_committed_results():
    page = PAGE_PATH.read_text(encoding="utf-8")
    assert regenerate_tables(page) == page

"""`bsscore reproduce`: a batch of a paper's methods, with its table and claims."""

import argparse

from bsscore.cli.batch import add_batch_options, run_trials
from bsscore.util.errors import InputError
lazy from bsscore.analysis.statistics import format_table
lazy from bsscore.experiments import KOJIMA, UEDA
lazy from bsscore.formats.datasets import list_scenes
lazy from bsscore.scene import is_scene


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `bsscore reproduce` to `parser`."""
    parser.add_argument(
        "paper",
        choices=("ueda", "kojima"),
        help="Ueda's Table I(a) or I(b), for scenes with 3 or 4 microphones, or Kojima's Table I, with 2",
    )
    add_batch_options(
        parser, output_help="ueda-a.csv, ueda-b.csv or kojima.csv", seeds_help="1 for ueda, 10 for kojima"
    )


def run(args: argparse.Namespace) -> None:
    """Run the experiment for the first scene's microphone count, and print its results and claims.

    Raises InputError if that scene has no references or matches no experiment, or as `run_trials` does.
    """
    experiments = UEDA if args.paper == "ueda" else {KOJIMA.n_mics: KOJIMA}
    entries = list_scenes(args.scenes)
    scene = next((e for e in entries if e.path.is_file() or is_scene(e.path)), entries[0]).read_scene()
    if (experiment := experiments.get(scene.samples.shape[1])) is None or scene.references is None:
        raise InputError(
            f"This experiment needs scenes with references and {' or '.join(map(str, experiments))} "
            f"microphones, which {scene.name} does not have. For other scenes, use `bsscore batch`."
        )
    methods = [entry.method for entry in experiment.entries]
    trials = experiment.apply_labels(
        run_trials(args, methods, default_output=f"{experiment.name}.csv", default_n_seeds=experiment.n_seeds)
    )
    print(experiment.title, format_table(experiment.build_results_table(trials)), sep="\n\n")
    if claims := experiment.build_claims_table(trials):
        print("", format_table(claims), sep="\n")

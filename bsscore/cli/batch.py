"""`bsscore batch`: its options, which `reproduce` shares, and its summary."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

lazy import pandas as pd

from bsscore.cli.options import add_array_options, resolve_array
from bsscore.util.errors import InputError
from bsscore.util.text import format_count, to_single_line
lazy from bsscore.analysis.statistics import build_summary_table, format_table, list_caveats
lazy from bsscore.batch.runner import run_batch
lazy from bsscore.batch.table import read_trials
lazy from bsscore.batch.trials import deduplicate_methods
lazy from bsscore.methods import DEFAULT_METHOD
lazy from bsscore.scene import Scene
lazy from bsscore.setups import apply_array

MAX_PRINTED_ERRORS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `bsscore batch` to `parser`."""
    parser.add_argument(
        "-m",
        "--method",
        action="append",
        metavar="NAME[:SETTING=VALUE,...]",
        help="a method, or the baseline unprocessed or oracle-wiener; repeat it for several "
        "(default: the default method, or none with --estimates)",
    )
    parser.add_argument(
        "--estimates",
        action="append",
        default=[],
        metavar="NAME=DIR",
        help="score another tool's outputs: s1/ s2/ with the scenes' file names, or a directory per scene",
    )
    add_metric_option(parser)
    add_batch_options(parser, output_help="results.csv", seeds_help="1")
    add_array_options(parser)


def add_metric_option(parser: argparse.ArgumentParser) -> None:
    """Add --metric, whose values are the keys of `EXTRA_METRICS`, to `parser`."""
    parser.add_argument(
        "--metric",
        action="append",
        default=[],
        type=str.lower,
        metavar="NAME",
        help="also compute stoi, estoi, pesq or framewise (SDR, with its median); repeat it for several",
    )


def add_batch_options(parser: argparse.ArgumentParser, *, output_help: str, seeds_help: str) -> None:
    """Add the options that `batch` and `reproduce` share to `parser`.

    output_help, seeds_help: the defaults of --output and --seeds, as the help text shows them.
    """
    parser.add_argument(
        "scenes",
        type=Path,
        metavar="DATA",
        help="scene directories, a mix/ s1/ s2/ layout, a CSV manifest, or a directory of multichannel files",
    )
    parser.add_argument(
        "-o", "--output", type=Path, help=f"the CSV to write or resume (default: {output_help})"
    )
    parser.add_argument("--seeds", type=int, metavar="N", help=f"run seeds 0 to N-1 (default: {seeds_help})")
    parser.add_argument(
        "--keep-audio", action="store_true", help="write the scenes and sources beside the CSV"
    )
    cluster_group = parser.add_mutually_exclusive_group()
    cluster_group.add_argument(
        "--workers", type=int, metavar="N", help="local processes (default: one per core)"
    )
    cluster_group.add_argument(
        "--scheduler", metavar="ADDRESS", help="use this Dask scheduler: tcp://HOST:8786"
    )


def run(args: argparse.Namespace) -> None:
    """Run the batch and print its summary table. Raises InputError as `run_trials` does."""
    estimates = _parse_estimates(args.estimates)
    resolve_array(args, 2)  # so that an invalid option fails once, and not for each scene
    methods = deduplicate_methods(args.method or ([] if estimates else [DEFAULT_METHOD]))
    trials = run_trials(
        args,
        methods,
        default_output="results.csv",
        default_n_seeds=1,
        estimates=estimates,
        extra_metrics=args.metric,
        prepare_scene=partial(_apply_array, args),
    )
    print(format_table(build_summary_table(trials, [*methods, *estimates])))
    for caveat in list_caveats(trials, [*methods, *estimates]):
        print(to_single_line(caveat))


def _parse_estimates(values: list[str]) -> dict[str, Path]:
    estimates: dict[str, Path] = {}
    for value in values:
        name, _, directory = value.partition("=")
        if not directory or name in estimates:
            raise InputError(f"--estimates is {value!r}. Write NAME=DIR, with a different NAME each time.")
        estimates[name] = Path(directory).expanduser()  # a shell does not expand ~ after NAME=
    return estimates


def _apply_array(args: argparse.Namespace, scene: Scene) -> Scene:
    """Return `scene` with the microphones of the array options, which replace its own."""
    array = resolve_array(args, scene.samples.shape[1])
    return scene if array is None else apply_array(scene, array)


def run_trials(
    args: argparse.Namespace, methods: list[str], *, default_output: str, default_n_seeds: int, **options: Any
) -> pd.DataFrame:
    """Run `methods` with the options in `args`, and print the run count and the first errors.

    default_output, default_n_seeds: used when --output or --seeds is absent. options: for `run_batch`.
    Returns the trials, as `read_trials` does. Raises InputError as `run_batch` does, or if every run failed.
    """
    path = args.output or Path(default_output)
    run_batch(
        args.scenes,
        methods,
        path,
        n_seeds=default_n_seeds if args.seeds is None else args.seeds,
        keep_audio=args.keep_audio,
        scheduler=args.scheduler,
        n_workers=args.workers,
        **options,
    )
    trials = read_trials(path)
    failed_trials = trials[trials["error"] != ""]
    error_lines = [
        to_single_line(f"{row.scene}, {row.method}: {row.error}")
        for row in failed_trials.drop_duplicates("error").head(MAX_PRINTED_ERRORS).itertuples()
    ]
    if len(failed_trials) == len(trials):
        raise InputError(f"Every run failed; {path} has the causes. The first: {error_lines[0]}")
    print(
        f"{format_count(len(trials), 'run')} on {format_count(trials['scene'].nunique(), 'scene')} in {path}."
    )
    if error_lines:
        print(f"{len(failed_trials)} failed, and the same command retries them:", *error_lines, sep="\n  ")
    print("Means, with 95 % confidence intervals over scenes:\n")
    return trials

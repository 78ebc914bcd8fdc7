"""`bsscore report`: a LaTeX table and figures for a paper, from a batch's CSV or a demo."""

import argparse
from pathlib import Path

from bsscore.util.errors import InputError
from bsscore.util.text import format_count, to_single_line
lazy from bsscore.analysis.statistics import list_caveats
lazy from bsscore.batch.listening import list_audio_files
lazy from bsscore.batch.paper import list_paper_files, select_measures
lazy from bsscore.batch.table import add_missing_trials, read_trials
lazy from bsscore.demos.file import SUFFIX, read_demo
lazy from bsscore.experiments import identify_experiment
lazy from bsscore.report.paper_figures import list_comparison_figures
lazy from bsscore.report.table import render_table_latex


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `bsscore report` to `parser`."""
    add = parser.add_argument
    add("results", type=Path, metavar="RESULTS", help="the CSV of `batch` or `reproduce`, or a demo file")
    add("-o", "--output", type=Path, default=Path("report"), metavar="DIR", help="(default: report)")
    add("--baseline", metavar="METHOD", help="the method to test the others against (default: the first)")
    add("-m", "--method", action="append", help="report only this method; repeat it for several, in order")
    add(
        "--metric",
        action="append",
        default=[],
        metavar="COLUMN",
        help="a column to report, such as si_sdr_db; repeat it for several (default: the summary's)",
    )
    add("--overwrite", action="store_true", help="replace the files of an earlier report")


def run(args: argparse.Namespace) -> None:
    """Write the report's files. Raises InputError for bad input, or rather than replace a file."""
    if args.results.suffix == SUFFIX:
        if args.baseline or args.method or args.metric:
            raise InputError("--baseline, --method and --metric apply to a batch's CSV, not to a demo.")
        comparison = read_demo(args.results).comparison
        files = {"table.tex": render_table_latex(comparison).encode()} | list_comparison_figures(comparison)
    else:
        files = _list_batch_files(args)
    existing = [name for name in files if (args.output / name).exists(follow_symlinks=False)]
    if existing and not args.overwrite:
        raise InputError(f"{args.output / existing[0]} exists. Pass --overwrite, or choose another -o.")
    args.output.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        (args.output / name).write_bytes(data)
    print(f"Wrote {format_count(len(files), 'file')} to {args.output}: {', '.join(files)}.")


def _list_batch_files(args: argparse.Namespace) -> dict[str, bytes]:
    trials = add_missing_trials(read_trials(args.results))
    labelled, experiment = identify_experiment(trials)
    labels = dict(zip(trials["method"], labelled["method"], strict=True))  # a paper's names, for `reproduce`
    methods_by_name = {name: method for method, label in labels.items() for name in (method, label)}
    for name in [*(args.method or ()), *filter(None, [args.baseline])]:
        if name not in methods_by_name:
            raise InputError(f"The CSV has no method {name!r}. Choose from: {'; '.join(labels.values())}.")
    methods = [methods_by_name[name] for name in args.method or labels]
    default_baseline = experiment.baseline if experiment and not args.method else None
    baseline = methods_by_name.get(args.baseline or default_baseline, methods[0])
    methods = list(dict.fromkeys(methods if baseline in methods else [baseline, *methods]))
    names, measures = [labels[method] for method in methods], select_measures(trials, args.metric)
    for caveat in list_caveats(labelled, names):
        print(to_single_line(caveat))
    files = list_paper_files(labelled, names, labels[baseline], measures)
    return files | list_audio_files(args.results, trials, methods, measures[0])

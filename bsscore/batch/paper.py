"""The files that `bsscore report` and the Experiments page make of a batch's trials."""

from collections.abc import Sequence
from functools import partial

import pandas as pd

from bsscore.analysis.statistics import list_measures, pair_trials
from bsscore.metrics import METRICS, PERMUTATION_ERROR
from bsscore.report.paper_table import render_document_latex, render_results_latex
from bsscore.util.errors import InputError
lazy from bsscore.report.paper_figures import draw_distributions, draw_pairs, encode_figure

MAX_METHODS = 30


def select_measures(trials: pd.DataFrame, requested: Sequence[str] = ()) -> list[str]:
    """Return the metric keys to report: `requested`, or else the summary's. The first ranks the scenes.

    Raises InputError if a requested metric, or every metric, has no values in `trials`.
    """
    available = [key for key in METRICS if trials[key].notna().any()]
    if not available:
        raise InputError("No run in the CSV has a score, so there is nothing to report.")
    if unknown := [key for key in requested if key not in available]:
        raise InputError(f"The CSV has no values of {unknown[0]!r}. Choose from {', '.join(available)}.")
    defaults = [key for key in list_measures(trials) if key != PERMUTATION_ERROR.key]
    return list(dict.fromkeys(requested)) or defaults or available


def list_paper_files(
    trials: pd.DataFrame, methods: Sequence[str], baseline: str, measures: Sequence[str]
) -> dict[str, bytes]:
    """Return table.tex, distribution and pair plots as PDF and SVG, and report.tex, by file name.

    trials: from `read_trials`. measures: from `select_measures`; the pair plots show the first.
    Raises InputError if `baseline` is not among `methods`, or there are over MAX_METHODS.
    """
    if baseline not in methods:
        raise InputError(f"The baseline {baseline!r} is not in the CSV. Choose from: {'; '.join(methods)}.")
    if len(methods) > MAX_METHODS:
        raise InputError(
            f"A report holds {MAX_METHODS} methods, not {len(methods)}. Select some with --method."
        )
    files = {"table.tex": render_results_latex(trials, methods, baseline, measures).encode()}
    for measure in measures:
        name = f"distribution-{measure.replace('_', '-')}"
        files |= encode_figure(name, partial(draw_distributions, trials, methods, measure))
    for number, method in enumerate(methods, start=1):
        if method != baseline and len(pair_trials(trials, method, baseline, measures[0])):
            files |= encode_figure(
                f"pairs-{number}", partial(draw_pairs, trials, method, baseline, measures[0])
            )
    return files | {
        "report.tex": render_document_latex([name for name in files if name.endswith(".pdf")]).encode()
    }

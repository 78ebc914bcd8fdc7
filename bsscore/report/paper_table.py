"""A batch's results as a LaTeX table of one column's width, and a document that shows it with the figures."""

import itertools
import math
import re
from collections.abc import Sequence

import pandas as pd

from bsscore.analysis.statistics import (
    MEASURES,
    Interval,
    compute_holm_p_values,
    estimate_mean,
    estimate_paired_difference,
    list_caveats,
)
from bsscore.report.latex import RULES, format_latex_text
from bsscore.util.text import format_count

MAX_ROWS = 40  # a page holds these, even if half of the names wrap


def render_results_latex(
    trials: pd.DataFrame, methods: Sequence[str], baseline: str, measures: Sequence[str]
) -> str:
    """Return a `table` with a block per measure: each method's mean, and its paired test against `baseline`.

    trials: from `read_trials`. measures: keys of `MEASURES`. Beyond MAX_ROWS, they continue in another table.
    """
    groups = itertools.batched(measures, max(1, MAX_ROWS // (len(methods) + 1)), strict=False)
    return "\n".join(_render_table(trials, methods, baseline, group) for group in groups)


def _render_table(
    trials: pd.DataFrame, methods: Sequence[str], baseline: str, measures: Sequence[str]
) -> str:
    caption = (
        f"Means over {format_count(trials['scene'].nunique(), 'scene')} with 95 % confidence intervals. The "
        f"difference from {baseline} is paired by scene, and p is that of a two-sided paired t-test, "
        "Holm-corrected within each metric."
    )
    body, widest_cells = [], ["", "", "$<$0.001"]
    for measure in measures:
        metric = MEASURES[measure]
        body += [
            r"\midrule",
            rf"\multicolumn{{4}}{{@{{}}l}}{{\emph{{{format_latex_text(metric.title)}}}}} \\",
        ]
        p_values = compute_holm_p_values(trials, methods, baseline, measure)
        for method in methods:
            difference = estimate_paired_difference(trials, method, baseline, measure)
            cells = [
                _format_interval(estimate_mean(trials, method, measure), metric.digits),
                "baseline" if method == baseline else _format_interval(difference, metric.digits, "+"),
                _format_p_value(p_values.get(method)),
            ]
            widest_cells = [max(pair, key=_estimate_width) for pair in zip(widest_cells, cells, strict=True)]
            name = re.sub("([,:])", r"\1\\allowbreak{}", format_latex_text(method))
            body.append(" & ".join([rf"\raggedright\hangindent=1em {name}", *cells]) + r" \\")
    lines = [
        r"\begin{table}",
        RULES,
        rf"\caption{{{format_latex_text(' '.join([caption, *list_caveats(trials, methods)]))}}}",
        r"\smallskip\centering\scriptsize\setlength{\tabcolsep}{2.5pt}\renewcommand{\arraystretch}{1.15}",
        "% The method column takes the width that the widest numbers leave.",
        rf"\sbox0{{{' '.join(widest_cells)}}}\edef\methodwidth{{\the\dimexpr\columnwidth-\wd0-6\tabcolsep}}",
        r"\begin{tabular}{@{}p{\methodwidth}rrr@{}}",
        r"\toprule",
        r"Method & Mean & Difference & $p$ \\",
    ]
    return "\n".join([*lines, *body, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])


def render_document_latex(figure_names: Sequence[str]) -> str:
    """Return a two-column document that includes table.tex and the PDF files in `figure_names`."""
    lines = [
        r"\documentclass[twocolumn]{article}",
        r"\usepackage[a4paper,textwidth=178mm,textheight=250mm,columnsep=6mm]{geometry}",
        r"\usepackage{graphicx}",
        r"\begin{document}",
        r"\input{table.tex}",
        *(rf"\noindent\includegraphics[width=\columnwidth]{{{name}}}\par\medskip" for name in figure_names),
    ]
    return "\n".join([*lines, r"\end{document}", ""])


def _estimate_width(cell: str) -> float:
    return len(cell) + 0.6 * (cell.count("-") + cell.count("+"))  # a sign is wider than a digit


def _format_interval(interval: Interval, digits: int, sign: str = "") -> str:
    if math.isnan(interval.mean):
        return "--"
    mean = f"${interval.mean:{sign}z.{digits}f}$"
    return (
        mean
        if math.isnan(interval.low)
        else f"{mean} $[{interval.low:z.{digits}f}, {interval.high:z.{digits}f}]$"
    )


def _format_p_value(p_value: float | None) -> str:
    if p_value is None:
        return ""
    return "$<$0.001" if p_value < 0.001 else f"{p_value:.3f}"

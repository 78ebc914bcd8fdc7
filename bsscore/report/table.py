"""The metric table of a comparison, as HTML, CSV and LaTeX."""

import csv
import io
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bsscore.comparison import MATCHED_SAMPLES, Comparison, Run
from bsscore.methods import format_method
from bsscore.metrics import METRICS, VARIANT, Metric, Scores
from bsscore.metrics.scores import BASELINES, METRICS_IN_DISPLAY_ORDER
from bsscore.metrics.verdicts import ESTIMATE_CAPTION, find_probably_best, has_failed, list_score_notes
from bsscore.report.colours import get_colour
from bsscore.report.latex import RULES, format_latex_text
from bsscore.report.templates import render_template
from bsscore.util import text
from bsscore.util.arrays import Real

NO_REFERENCES = "There are no references, so SDR, SIR and SAR cannot be measured."
# The metrics of the folded table, where the references are source images and where they are not.
_IMAGE_SUMMARY = ("sdr_improvement_db", "si_sdr_improvement_db", "sir_improvement_db", "sdr_db")
_SOURCE_SUMMARY = (
    "sources_sdr_improvement_db",
    "si_sdr_improvement_db",
    "sir_improvement_db",
    "sources_sdr_db",
)
_ESTIMATE, _UNCERTAINTY = "estimated_sdr_db", "estimated_sdr_uncertainty_db"

Value = float | bool | None


@dataclass(frozen=True)
class TableRow:
    """One row of the table, with a value per run; a heading has none.

    digits: decimals shown. select_best: `max` or `min`, or None to mark no cell.
    is_summary: whether the folded table shows it. baselines: a value per baseline column; never the best.
    uncertainties: per run; with them, `probably_best` is the only run that can be marked.
    remarks: per run, a few words that qualify its value.
    """

    title: str
    values: Sequence[Value]
    digits: int = 1
    select_best: Callable[[list[float]], float] | None = None
    is_per_source: bool = False
    is_summary: bool = False
    baselines: Sequence[Value] = ()
    uncertainties: Sequence[float | None] = ()
    probably_best: int | None = None
    remarks: Sequence[str] = ()

    @property
    def cells(self) -> list[tuple[str, bool]]:
        """Each run's value as text, and whether it is the best of several. Equal rounded values tie."""
        if self.uncertainties:
            return [
                (self._format_cell(value) + (f" ± {margin:.1f}" if margin else ""), k == self.probably_best)
                for k, (value, margin) in enumerate(zip(self.values, self.uncertainties, strict=True))
            ]
        shown = [round(v, self.digits) if isinstance(v, float) else v for v in self.values]
        numbers = [value for value in shown if isinstance(value, float)]
        best = self.select_best(numbers) if self.select_best and len(numbers) > 1 else np.nan
        return [(self._format_cell(value), value == best) for value in shown]

    def list_cells(self, n_columns: int) -> list[tuple[str, bool, str]]:
        """Return (text, is_best, remark) for the runs, then the baselines, padded to `n_columns`."""
        remarks = self.remarks or [""] * len(self.values)
        cells = [(*cell, remark) for cell, remark in zip(self.cells, remarks, strict=True)]
        cells += [(self._format_cell(value), False, "") for value in self.baselines]
        return cells + [("", False, "")] * (n_columns - len(cells))

    def _format_cell(self, value: Value) -> str:
        if isinstance(value, bool):
            return "right" if value else "wrong"
        return "–" if value is None else f"{value:z.{self.digits}f}"


def build_table_rows(comparison: Comparison) -> list[TableRow]:
    """Return the rows: scores, or the estimated SDR and output levels; then DOAs, window and run time."""
    runs, names = comparison.runs, comparison.row_names

    def build_source_rows(get_value: Callable[[Run, int], Value], digits: int = 1) -> list[TableRow]:
        return [
            TableRow(names[row], [get_value(run, row) for run in runs], digits, is_per_source=True)
            for row in comparison.rows
        ]

    table = [row for metric in _list_metrics(comparison) for row in _build_metric_rows(comparison, metric)]
    if comparison.references:
        table.append(TableRow("Order", [_is_order_correct(run) for run in runs]))
        if comparison.scene.azimuths_deg is not None:
            table.append(TableRow("Order before repair", [_is_own_order_correct(run) for run in runs]))
    else:
        mixture = comparison.mixture
        table.append(TableRow("Level re mixture (dB)", []))
        table += build_source_rows(lambda run, row: _compute_level_db(run.get_signal(row), mixture))
        residuals = [_compute_level_db(run.separation.residual, mixture) for run in runs]
        table.append(TableRow("Residual", residuals, is_per_source=True))
    if any(run.separation.estimated_azimuths_deg for run in runs):
        table += [TableRow("Direction found (°)", []), *build_source_rows(_get_azimuth_deg, digits=0)]
    # A lone mark on the fastest method would read as a verdict on quality.
    has_best = any(is_best for row in table if row.is_summary for _, is_best in row.cells)
    run_times_s = [float(run.separation.seconds) or None for run in runs]
    if any(windows_ms := [_get_window_ms(run) for run in runs]):
        table.append(TableRow("Window (ms)", windows_ms, 0, is_summary=True))
    return [*table, TableRow("Run time (s)", run_times_s, 2, min if has_best else None, is_summary=True)]


def format_source_caption(run: Run, row: int) -> str:
    """Return the headline score of `run` in `row`, such as "+12.3 dB" or "≈ 9 dB"; empty if it has none."""
    for key, template in (
        ("sdr_improvement_db", "{:+.1f} dB"),
        ("sources_sdr_improvement_db", "{:+.1f} dB"),
        (_ESTIMATE, "≈ {:z.0f} dB"),
    ):
        if (value := _get_score(run, key, row)) is not None:
            return template.format(value)
    return ""


def render_table_html(comparison: Comparison, *, stale: Collection[Run] = ()) -> str:
    """Return the table with its caption and notes, all escaped. stale: runs to mark as out of date."""
    return render_template(
        "table.html",
        runs=comparison.runs,
        baselines=[BASELINES[name] for name in _get_baselines(comparison)],
        stale=stale,
        rows=build_table_rows(comparison),
        scored=bool(comparison.references),
        caption=_format_caption(comparison),
        notes=_group_notes(comparison),
        framewise=_build_framewise_plot(comparison),
    )


def render_table_csv(comparison: Comparison) -> str:
    """Return CSV text with a row per run and source, then per baseline and source, at full precision."""
    keys = [metric.key for metric in _list_metrics(comparison)]
    keys = list(dict.fromkeys([*(metric.key for metric in METRICS_IN_DISPLAY_ORDER), *keys]))
    keys += [_UNCERTAINTY] * (_ESTIMATE in keys)
    columns = ["label", "method", "source", "name", *keys, "order_correct", "own_order_correct"]
    columns += ["azimuth_deg", "seconds", "window_ms", "recording", "notes"]
    writer = csv.DictWriter(file := io.StringIO(), columns)
    writer.writeheader()

    def write_row(row: int, **cells: Any) -> None:
        cells |= {"source": row + 1, "name": comparison.row_names[row], "recording": comparison.scene.name}
        writer.writerow({k: text.escape_csv_cell(v) if isinstance(v, str) else v for k, v in cells.items()})

    for run in comparison.runs:
        for row in (row for row in comparison.rows if run.get_output_index(row) is not None):
            write_row(
                row,
                label=run.label,
                method=format_method(run.method, run.settings),
                **{key: _get_score(run, key, row) for key in keys},
                order_correct=_is_order_correct(run),
                own_order_correct=_is_own_order_correct(run),
                azimuth_deg=_get_azimuth_deg(run, row),
                seconds=run.separation.seconds or None,
                window_ms=_get_window_ms(run),
                notes=" ".join(_collect_notes(run)),
            )
    for name, scores in _get_baselines(comparison).items():
        for row in range(len(scores.order)):
            values = {key: _to_value(scores.get_values(key)[row]) for key in keys}
            write_row(row, label=BASELINES[name], method=name, **values)
    return file.getvalue()


def render_table_latex(comparison: Comparison) -> str:
    """Return a `tabular`, with the best value of each row in bold."""
    labels = [
        *(run.label for run in comparison.runs),
        *map(BASELINES.__getitem__, _get_baselines(comparison)),
    ]
    comments = [f"Recording: {comparison.scene.name}", _format_caption(comparison)]
    comments += [f"{', '.join(run_labels)}: {note}" for note, run_labels in _group_notes(comparison).items()]
    lines = [f"% {text.to_single_line(comment)}" for comment in comments]
    lines += [RULES, rf"\begin{{tabular}}{{l{'r' * len(labels)}}}", r"\toprule"]
    lines += [" & ".join(["", *map(format_latex_text, labels)]) + r" \\", r"\midrule"]
    for row in build_table_rows(comparison):
        title = r"\quad " * row.is_per_source + format_latex_text(row.title)
        cells = []
        for cell, is_best, remark in row.list_cells(len(labels)):
            cell = format_latex_text(cell)
            cells.append((rf"\textbf{{{cell}}}" if is_best else cell) + (f" ({remark})" if remark else ""))
        lines.append(" & ".join([title, *cells]) + r" \\")
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _list_metrics(comparison: Comparison) -> list[Metric]:
    """The metrics to show, in order: those that some run computed, and with references the required ones."""
    return [
        metric
        for metric in dict.fromkeys([*METRICS_IN_DISPLAY_ORDER, *METRICS.values()])
        if metric.key != _UNCERTAINTY
        and (comparison.references or not metric.needs_references)
        and (
            not metric.is_optional
            or any(getattr(run.scores, metric.key, None) is not None for run in comparison.runs)
        )
    ]


def _build_metric_rows(comparison: Comparison, metric: Metric) -> list[TableRow]:
    """The row of the means, then a row per source."""
    runs, key, baselines = comparison.runs, metric.key, _get_baselines(comparison).values()
    has_images = any(_get_mean(run, "sdr_db") is not None for run in runs) or not any(r.scores for r in runs)
    is_summary = key in (_IMAGE_SUMMARY if has_images else _SOURCE_SUMMARY) or (
        metric.in_summary and not metric.improvement_of
    )
    mean_row = TableRow(
        metric.title,
        [_get_mean(run, key) for run in runs],
        metric.digits,
        max if metric.higher_is_better else min,
        is_summary=is_summary,
        baselines=[_to_value(scores.get_mean(key)) for scores in baselines],
    )
    if metric.ground_truth == "activity":
        return [mean_row]
    source_rows = []
    for row in range(len(comparison.references)) if metric.needs_references else comparison.rows:
        levels_db = [
            _get_score(run, "level_mismatch_db", row) for run in runs if metric.ground_truth == "images"
        ]
        source_rows.append(
            replace(
                mean_row,
                title=comparison.row_names[row],
                values=[_get_score(run, key, row) for run in runs],
                is_per_source=True,
                is_summary=False,
                baselines=[_to_value(scores.get_values(key)[row]) for scores in baselines],
                uncertainties=[_get_score(run, _UNCERTAINTY, row) for run in runs if key == _ESTIMATE],
                remarks=[_format_level_remark(level_db) for level_db in levels_db],
            )
        )
    if key == _ESTIMATE:
        mean_row = _add_verdicts(mean_row, runs)
    elif any(remark for row in source_rows for remark in row.remarks):  # the values do not rank quality
        has_mismatch = map(any, zip(*(row.remarks for row in source_rows), strict=True))
        mean_row = replace(mean_row, remarks=["level mismatch" if flag else "" for flag in has_mismatch])
        return [replace(row, select_best=None) for row in (mean_row, *source_rows)]
    return [mean_row, *source_rows]


def _format_level_remark(level_db: float | None) -> str:
    if level_db is None:
        return ""
    return f"level {level_db:+.1f} dB" if abs(level_db) > 1 else "inverted"


def _add_verdicts(row: TableRow, runs: Sequence[Run]) -> TableRow:
    uncertainties = [_get_mean(run, _UNCERTAINTY) for run in runs]
    remarks = ["failed" if run.scores and has_failed(run.scores) else "" for run in runs]
    best = find_probably_best(*np.array([row.values, uncertainties], dtype=float).tolist())
    if best is not None and remarks[best]:
        best = None
    if best is not None:
        remarks[best] = "probably best"
    return replace(row, uncertainties=uncertainties, probably_best=best, remarks=remarks)


def _get_baselines(comparison: Comparison) -> dict[str, Scores]:
    return {
        name: item for run in comparison.runs if run.scores for name, item in run.scores.baselines.items()
    }


def _build_framewise_plot(comparison: Comparison) -> dict[str, Any] | None:
    """The variables of the SVG plots of framewise SDR: a path per run, for each reference."""
    curves = {
        (run.label, get_colour(k)): np.where(np.isfinite(frames), frames, np.nan)
        for k, run in enumerate(comparison.runs)
        if run.scores and (frames := run.scores.framewise_sdr_db) is not None and np.isfinite(frames).any()
    }
    if not curves:
        return None
    values = np.concatenate([frames.ravel() for frames in curves.values()])

    def format_path(frames: Real) -> str:  # a step per second, with gaps at NaN
        return "".join(
            f"M{second},{-value:.1f}h1" if np.isnan(previous) else f"V{-value:.1f}h1"
            for second, (previous, value) in enumerate(zip([np.nan, *frames], frames, strict=False))
            if not np.isnan(value)
        )

    return {
        "low_db": 5 * int(np.floor((np.nanmin(values) - 1) / 5)),
        "high_db": 5 * int(np.ceil((np.nanmax(values) + 1) / 5)),
        "duration_s": max(frames.shape[1] for frames in curves.values()),
        "legend": list(curves),
        "panels": [
            (name, [(colour, format_path(frames[row])) for (_, colour), frames in curves.items()])
            for row, name in enumerate(comparison.row_names[: len(comparison.references)])
        ],
    }


def _format_caption(comparison: Comparison) -> str:
    if not comparison.references:
        is_estimated = any(_get_mean(run, _ESTIMATE) is not None for run in comparison.runs)
        return ESTIMATE_CAPTION if is_estimated else NO_REFERENCES
    return f"Means over the sources. SDR, SIR and SAR: {VARIANT} {comparison.reference_mic + 1}."


def _group_notes(comparison: Comparison) -> dict[str, list[str]]:
    """The labels of the runs that have each note."""
    labels_by_note: dict[str, list[str]] = {}
    for run in comparison.runs:
        for note in _collect_notes(run):
            labels_by_note.setdefault(note, []).append(run.label)
    return labels_by_note


def _collect_notes(run: Run) -> list[str]:
    if run.scores is None:
        return list(run.separation.notes)
    notes = [*list_score_notes(run.scores), *run.separation.notes]
    if len(set(outputs := [k for k in run.rows if k is not None])) < len(outputs):
        notes.append(
            "There are fewer outputs than references, so an output is shown and scored in more than one row."
        )
    return notes


def _to_value(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def _get_mean(run: Run, key: str) -> float | None:
    return _to_value(run.scores.get_mean(key)) if run.scores else None


def _get_score(run: Run, key: str, row: int) -> float | None:
    if run.scores is None:
        return None
    index = row if run.scores.has_references else run.get_output_index(row)
    return (
        None
        if index is None or index >= len(run.scores.order)
        else _to_value(run.scores.get_values(key)[index])
    )


def _get_window_ms(run: Run) -> float | None:
    """From the bin spacing, since `auto` chooses its own window."""
    if (
        (frequencies_hz := run.separation.frequencies_hz) is not None
        and len(frequencies_hz) > 1
        and frequencies_hz[1] > 0
    ):
        return float(1000 / frequencies_hz[1])
    window_ms = run.separation.settings.get("window_ms")
    return float(window_ms) if isinstance(window_ms, int | float) else None


def _is_order_correct(run: Run) -> bool | None:
    return run.scores.order_correct if run.scores and run.scores.has_references else None


def _is_own_order_correct(run: Run) -> bool | None:
    if run.scores is None or not (run.scores.has_references and run.separation.own_order):
        return None
    return run.scores.is_own_order_correct(run.separation.own_order)


def _get_azimuth_deg(run: Run, row: int) -> float | None:
    azimuths_deg, output = run.separation.estimated_azimuths_deg, run.get_output_index(row)
    return None if azimuths_deg is None or output is None else float(azimuths_deg[output])


def _compute_level_db(signal: Real | None, mixture: Real) -> float | None:
    """From evenly spaced samples. None for no signal, or one that is only rounding error."""
    if signal is None:
        return None
    step = max(1, len(mixture) // MATCHED_SAMPLES)
    power, mixture_power = (np.square(x[::step], dtype=np.float64).sum() for x in (signal, mixture))
    return float(10 * np.log10(power / mixture_power)) if power > 1e-9 * mixture_power > 0 else None

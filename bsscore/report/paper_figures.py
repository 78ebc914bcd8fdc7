"""Figures for a paper: PDF and SVG at the width of one column, drawn by matplotlib without a display."""

import io
import re
import textwrap
import threading
import zipfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
lazy import pandas as pd

from bsscore.comparison import Comparison
from bsscore.methods import METHODS
from bsscore.report.colours import NEUTRAL, PALETTE, SPECTROGRAM_SCALE, get_colour
from bsscore.setups import Setup
from bsscore.util.arrays import Real
from bsscore.util.errors import InputError
from bsscore.util.text import to_single_line
lazy from bsscore.analysis.convergence import trace_convergence
lazy from bsscore.analysis.statistics import MEASURES, estimate_mean, pair_trials

COLUMN_WIDTH_IN = 86 / 25.4  # of ICASSP and Interspeech papers
MAX_TRACED_S = 60  # an SDR curve repeats the run, so a longer recording gets only the cost curves
MAX_VECTOR_POINTS = 2000  # more are drawn as a bitmap
DYNAMIC_RANGE_DB = 70
_LINE_STYLES = ("-", "--", "-.", ":")  # for greyscale printing
_STYLE = {
    "font.size": 7,
    "axes.titlesize": 7,
    "axes.linewidth": 0.6,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "legend.frameon": False,
    "lines.linewidth": 1,
    "pdf.fonttype": 42,  # IEEE rejects Type 3 fonts
    "savefig.dpi": 300,
    "svg.hashsalt": "bsscore",
    "text.parse_math": False,  # names are literal text
}
_style_lock = threading.Lock()  # matplotlib's style is process-wide

type Curves = Mapping[str, tuple[Real, Real]]  # x and y by label


def encode_figure(name: str, draw: Callable[[Figure], None]) -> dict[str, bytes]:
    """Return the content of `name`.pdf and `name`.svg. draw: fills an empty figure, and sets its height."""
    files = {}
    with _style_lock, matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        draw(figure := Figure(figsize=(COLUMN_WIDTH_IN, 2.3), layout="constrained"))
        for suffix, date_key in ("pdf", "CreationDate"), ("svg", "Date"):
            figure.savefig(file := io.BytesIO(), format=suffix, metadata={date_key: None})
            figure.set_layout_engine("none")  # the second format reuses the layout
            files[f"{name}.{suffix}"] = file.getvalue()
    return files


def draw_distributions(trials: pd.DataFrame, methods: Sequence[str], measure: str, figure: Figure) -> None:
    """Draw each method's quartiles, runs, and mean with its 95 % interval. trials: from `read_trials`."""
    labels, axes, rng = (
        [_wrap_label(method, 22) for method in methods],
        figure.subplots(),
        np.random.default_rng(0),
    )
    figure.set_figheight(
        0.65 + len(methods) * max(0.24, 0.12 * max(len(text.splitlines()) for text in labels))
    )
    box_style: dict[str, Any] = {
        f"{part}props": {"color": NEUTRAL, "linewidth": 0.7} for part in ("box", "whisker", "cap", "median")
    }
    point_size = 9 if len(trials) <= 30 * len(methods) else 4
    for index, method in enumerate(methods):
        values = trials.loc[trials["method"] == method, measure].dropna().to_numpy()
        axes.boxplot(
            values, positions=[index], widths=0.65, orientation="horizontal", showfliers=False, **box_style
        )
        points = axes.scatter(
            values,
            index + rng.uniform(-0.25, 0.25, len(values)),
            point_size,
            get_colour(0),
            alpha=0.45,
            linewidths=0,
        )
        points.set_rasterized(len(trials) > MAX_VECTOR_POINTS)
        mean, _, high = estimate_mean(trials, method, measure)
        marker = axes.errorbar(mean, index, xerr=high - mean, fmt="D", color="black", markersize=2.5).lines[0]
    figure.legend(
        [points, marker], ["Run", "Mean, 95 % interval"], loc="outside upper right", ncols=2, borderpad=0
    )
    axes.set_yticks(range(len(methods)), labels)
    axes.set(xlabel=MEASURES[measure].title, ylim=(len(methods) - 0.5, -0.5))


def draw_pairs(trials: pd.DataFrame, method: str, baseline: str, measure: str, figure: Figure) -> None:
    """Draw `method` (y) against `baseline` (x), with a point per scene and seed."""
    pairs, axes = pair_trials(trials, method, baseline, measure), figure.subplots()
    figure.set_figheight(COLUMN_WIDTH_IN * 0.9)
    points = axes.scatter(pairs["second"], pairs["first"], 9, get_colour(0), alpha=0.65, linewidths=0)
    points.set_rasterized(len(pairs) > MAX_VECTOR_POINTS)
    limits = min(axes.get_xlim()[0], axes.get_ylim()[0]), max(axes.get_xlim()[1], axes.get_ylim()[1])
    axes.plot(limits, limits, ":", color=NEUTRAL)
    axes.set(xlim=limits, ylim=limits, aspect="equal", title=MEASURES[measure].title)
    axes.set(xlabel=_wrap_label(baseline, 44), ylabel=_wrap_label(method, 44))


def draw_curves(curves: Curves, x_label: str, y_label: str, figure: Figure) -> None:
    """Draw a line per method on shared axes, with a legend below."""
    axes = figure.subplots(subplot_kw={"xlabel": x_label, "ylabel": y_label})
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    lines = [
        axes.plot(
            x,
            y,
            color=get_colour(n),
            linestyle=_LINE_STYLES[(n + n // len(PALETTE)) % 4],
            marker="." if len(x) <= 60 else "",
            markersize=2.5,
        )[0]
        for n, (x, y) in enumerate(curves.values())
    ]
    labels = [_wrap_label(label, 24) for label in curves]
    figure.legend(lines, labels, loc="outside lower center", ncols=2)
    figure.set_figheight(2 + 0.075 * sum(len(label.splitlines()) for label in labels))


def draw_spectrograms(comparison: Comparison, figure: Figure) -> None:
    """Draw the mixture, then a row per result with a column per source, on one colour scale."""
    rows, rate, references = comparison.rows, comparison.scene.rate, dict(enumerate(comparison.references))
    signals: list[tuple[str, list[Real | None]]] = [("Mixture", [comparison.mixture])]
    if references:
        signals.append(("Reference", [references.get(row) for row in rows]))
    signals += [(run.label, [run.get_signal(row) for row in rows]) for run in comparison.runs]
    figure.set_figheight(1 + 0.72 * len(signals))
    grid = figure.subplots(len(signals), len(rows), sharex=True, sharey=True, squeeze=False)
    mixture_db = _compute_spectrogram_db(comparison.mixture, rate)
    peak_db, extent = mixture_db.max(), (0, len(comparison.mixture) / rate, 0, rate / 2000)
    for (label, row_signals), row_axes in zip(signals, grid, strict=True):
        label = textwrap.shorten(_wrap_label(label, 200), 60, placeholder="…")
        row_axes[0].set_title(label, loc="left", pad=2)
        for column, axes in enumerate(row_axes):
            axes.tick_params(labelsize=6, length=2)
            axes.set_visible(column < len(row_signals))
            if column >= len(row_signals) or (signal := row_signals[column]) is None:
                continue
            levels_db = _compute_spectrogram_db(signal, rate) - peak_db
            image = axes.imshow(
                levels_db,
                SPECTROGRAM_SCALE.lower(),
                vmin=-DYNAMIC_RANGE_DB,
                vmax=0,
                origin="lower",
                aspect="auto",
                extent=extent,
            )
    for axes, row in zip(grid[-1], rows, strict=True):
        axes.set_xlabel(_wrap_label(comparison.row_names[row], 44 // len(rows) + 1))
    audible_bins = np.flatnonzero(mixture_db.max(axis=1) > peak_db - DYNAMIC_RANGE_DB + 10)
    grid[0, 0].set_ylim(0, extent[3] * (audible_bins[-1] + 1) / len(mixture_db))
    figure.supxlabel("Time (s)", fontsize=7)
    figure.supylabel("Frequency (kHz)", fontsize=7)
    figure.colorbar(
        image,
        ax=grid,
        location="top",
        aspect=40,
        shrink=0.7,
        pad=0.01,
        label="Level (dB re the mixture's peak)",
    )


def trace_sdr_curves(setups: Mapping[str, tuple[Setup, int]]) -> Curves:
    """Repeat each setup, given by label with its iteration count, and return its mean SDRi per iteration.

    A setup is omitted if it does not iterate, cannot run, has no SDR, or lasts over MAX_TRACED_S.
    """
    curves = {}
    for label, (setup, n_iterations) in setups.items():
        scene = setup.scene
        if n_iterations < 2 or scene.references is None or len(scene.samples) > MAX_TRACED_S * scene.rate:
            continue
        try:
            trace = trace_convergence(setup, n_iterations)
        except InputError:
            continue
        if (values := trace.sdr_improvement_db) is not None and np.isfinite(values).any():
            curves[label] = (
                trace.iterations.astype(float),
                np.ma.masked_invalid(values).mean(axis=1).filled(np.nan),
            )
    return curves


def encode_sdr_curves(curves: Curves) -> dict[str, bytes]:
    """Return the files of the figure of `trace_sdr_curves`; none if `curves` is empty."""
    draw = partial(draw_curves, curves, "Iteration", "SDR improvement (dB)")
    return encode_figure("convergence-sdr", draw) if curves else {}


def list_comparison_figures(comparison: Comparison) -> dict[str, bytes]:
    """Return the spectrograms, convergence curves and any framewise SDR as PDF and SVG, by file name."""
    files = encode_figure("spectrograms", partial(draw_spectrograms, comparison))
    costs, setups = {}, {}
    for run in comparison.runs:
        values = run.separation.costs
        if np.isfinite(values).all() and len(values) > 1 and np.ptp(values):
            costs[run.label] = np.arange(1.0, len(values) + 1), (values - values.min()) / np.ptp(values)
        if run.method in METHODS:
            setups[run.label] = Setup.from_run(comparison.scene, run), len(values)
    if costs:
        files |= encode_figure(
            "convergence-cost", partial(draw_curves, costs, "Iteration", "Cost, scaled to its range")
        )
    files |= encode_sdr_curves(trace_sdr_curves(setups))
    for row, name in enumerate(comparison.row_names[: len(comparison.references)]):
        curves = {
            run.label: (np.arange(frames.shape[1]) + 0.5, frames[row])
            for run in comparison.runs
            if run.scores and (frames := run.scores.framewise_sdr_db) is not None
        }
        if curves:
            y_label = f"SDR of {_wrap_label(name, 20)} (dB)"
            files |= encode_figure(
                f"framewise-sdr-{row + 1}", partial(draw_curves, curves, "Time (s)", y_label)
            )
    return files


def encode_comparison_figures(comparison: Comparison) -> bytes:
    """Return a ZIP of `list_comparison_figures`."""
    return encode_zip(list_comparison_figures(comparison))


def encode_zip(files: Mapping[str, bytes]) -> bytes:
    """Return a compressed ZIP of `files`, given by name."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def _wrap_label(label: str, width: int) -> str:
    """Wrap at spaces, and after the separators of a method's settings."""
    spaced = re.sub(r"([,:])(?=[^\s\d])", r"\1 ", to_single_line(label))
    return textwrap.fill(spaced, width, max_lines=4, placeholder="…") or " "


def _compute_spectrogram_db(signal: Real, rate: int, n_frames: int = 600) -> Real:
    """Levels of evenly spaced 32 ms frames, at a cost independent of the length: (n_bins, n_frames)."""
    length = min(len(signal), max(16, round(0.032 * rate)))
    starts = np.linspace(0, len(signal) - length, n_frames).astype(int)
    spectra = np.fft.rfft(signal[starts[:, None] + np.arange(length)] * np.hanning(length))
    return np.asarray(20 * np.log10(np.abs(spectra.T) + 1e-20))

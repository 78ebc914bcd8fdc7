"""Figures of a batch's trials.

In each function, `trials` has one row per scene, method and seed, as `read_trials` returns it;
methods are values of its `method` column, and `metric_key` names the column to plot.
"""

import re
import textwrap
from collections.abc import Mapping, Sequence

import pandas as pd
import plotly.graph_objects as go

from bsscore.analysis.statistics import SUMMARY_TITLES, estimate_mean, pair_trials
from bsscore.report.colours import NEUTRAL, get_colour
from ui.components.plots import escape_label

MAX_POINTS = 20_000  # more points make the browser unresponsive
_LABEL_WIDTH = 32


def plot_means(
    trials: pd.DataFrame, methods: Sequence[str], metric_key: str, published: Mapping[str, float]
) -> go.Figure:
    """Plot each method's mean with its 95 % confidence interval.

    published: the paper's value by method label; may be empty.
    """
    means = pd.DataFrame([estimate_mean(trials, method, metric_key) for method in methods])
    figure = go.Figure()
    figure.add_scatter(
        x=means["mean"],
        error_x={"array": means["high"] - means["mean"], "arrayminus": means["mean"] - means["low"]},
        marker={"color": get_colour(0), "size": 9},
        name="Mean, 95 % interval",
    )
    if published:
        marker = {"color": get_colour(1), "size": 10, "symbol": "diamond"}
        figure.add_scatter(x=[published.get(method) for method in methods], marker=marker, name="Paper")
    figure.update_traces(y=list(range(len(methods))), mode="markers", hovertemplate="%{x:.2f}")
    return _apply_method_layout(figure, methods, metric_key)


def plot_distributions(trials: pd.DataFrame, methods: Sequence[str], metric_key: str) -> go.Figure:
    """Plot one box per method, with one point per trial if there are at most MAX_POINTS trials."""
    figure = go.Figure()
    for index, method in enumerate(methods):
        method_trials = trials[trials["method"] == method]
        figure.add_box(
            x=method_trials[metric_key],
            y0=index,
            text=_format_trial_labels(method_trials),
            showlegend=index == 0,
        )
    is_sparse = len(trials) <= 20 * len(methods)
    figure.update_traces(
        name="Quartiles, and each run",
        orientation="h",
        boxpoints="all" if len(trials) <= MAX_POINTS else False,
        pointpos=0,
        jitter=0.6,
        marker={"color": get_colour(0), "size": 7 if is_sparse else 4, "opacity": 0.55},
        line={"color": NEUTRAL, "width": 1.5},
        fillcolor="rgba(0,0,0,0)",
        hovertemplate="%{text}: %{x:.2f}<extra></extra>",
    )
    return _apply_method_layout(figure, methods, metric_key)


def plot_pairs(trials: pd.DataFrame, method: str, baseline: str, metric_key: str) -> go.Figure:
    """Plot `method` (y) against `baseline` (x), one point per scene and seed (Kojima et al., Fig. 3)."""
    pairs = pair_trials(trials, method, baseline, metric_key)
    if len(pairs) > MAX_POINTS:
        pairs = pairs.sample(MAX_POINTS, random_state=0)
    axis_range = [pairs.min().min() - 1, pairs.max().max() + 1]
    figure = go.Figure()
    figure.add_scatter(
        x=axis_range, y=axis_range, mode="lines", line={"color": NEUTRAL, "dash": "dot"}, hoverinfo="skip"
    )
    figure.add_scatter(
        x=pairs["second"],
        y=pairs["first"],
        text=_format_trial_labels(pairs.reset_index()),
        mode="markers",
        marker={"color": get_colour(0), "size": 7, "opacity": 0.65},
        hovertemplate="%{text}<br>%{x:.2f} → %{y:.2f}<extra></extra>",
    )
    axis_options = {"range": axis_range, "constrain": "domain", "showgrid": True, "zeroline": False}
    figure.update_xaxes(
        title=f"{_format_method_label(baseline)}: {SUMMARY_TITLES[metric_key]}", **axis_options
    )
    figure.update_yaxes(
        title=f"{_format_method_label(method)}: {SUMMARY_TITLES[metric_key]}", scaleanchor="x", **axis_options
    )
    return figure.update_layout(showlegend=False)


def _apply_method_layout(figure: go.Figure, methods: Sequence[str], metric_key: str) -> go.Figure:
    # Both figures have a legend, so that their rows align. A legend click would hide only the first box.
    figure.update_layout(showlegend=True, legend={"itemclick": False, "itemdoubleclick": False})
    figure.update_xaxes(title=SUMMARY_TITLES[metric_key], showgrid=True)
    return figure.update_yaxes(
        tickvals=list(range(len(methods))),
        ticktext=[_format_method_label(method) for method in methods],
        range=[len(methods) - 0.5, -0.5],
        zeroline=False,
        automargin=True,
    )


def _format_method_label(method: str) -> str:
    lines = textwrap.wrap(re.sub(", *", ", ", method), _LABEL_WIDTH, max_lines=3)
    return "<br>".join(map(escape_label, lines))


def _format_trial_labels(trials: pd.DataFrame) -> list[str]:
    scene_seed_pairs = zip(trials["scene"], trials["seed"], strict=True)
    return [f"{escape_label(scene)}, seed {seed:.0f}" for scene, seed in scene_seed_pairs]

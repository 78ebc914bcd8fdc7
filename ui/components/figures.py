"""The figures of the Inspect and Sweep pages."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.colors import sample_colorscale

from bsscore.analysis.inspection import Image
from bsscore.report.colours import NEUTRAL, SPECTROGRAM_SCALE, get_colour
from bsscore.sweep import format_value
from bsscore.util.arrays import Integer, Real
from ui.components.plots import escape_label

TIME, FREQUENCY, AZIMUTH, BASIS = "Time (s)", "Frequency (Hz)", "Azimuth (°)", "Basis"
# As rgb(), because Streamlit treats the scale's black, "#000004", as a theme placeholder and replaces it.
LEVEL_SCALE = sample_colorscale(SPECTROGRAM_SCALE, 10)


def plot_curves(
    iterations: Integer, curves: Mapping[str, Real], y_title: str, colours: Sequence[str] = (NEUTRAL,)
) -> go.Figure:
    """Return a line plot of `curves`, each of shape (n_iterations,), against `iterations`.

    colours: one per curve.
    """
    figure = go.Figure()
    for (name, values), colour in zip(curves.items(), colours, strict=False):
        mode = "lines+markers" if len(iterations) <= 30 else "lines"
        figure.add_scatter(x=iterations, y=values, name=escape_label(name), mode=mode, line={"color": colour})
    figure.update_traces(marker={"size": 5}, hovertemplate="%{y:.4g}")
    return figure.update_layout(xaxis_title="Iteration", yaxis_title=y_title, hovermode="x unified")


def plot_costs(costs: Real, stages: Sequence[tuple[str, int]]) -> go.Figure:
    """Return a line plot of `costs`, shape (n_iterations,), with `stages` as in `Separation`.

    Each stage has its own cost function, so with several each is scaled to the range from 0 to 1.
    """
    iterations = np.arange(len(costs)) + 1
    starts = sorted({0, *(first_iteration - 1 for _, first_iteration in stages)})
    if len(starts) == 1:
        return mark_stages(plot_curves(iterations, {"Cost": costs}, "Cost"), stages)
    figure = go.Figure()
    for x, values in zip(np.split(iterations, starts[1:]), np.split(costs, starts[1:]), strict=True):
        finite = values[np.isfinite(values)]
        scaled = (values - finite.min()) / (np.ptp(finite) or 1) if len(finite) else values
        mode = "lines" if len(x) > 1 else "markers"
        figure.add_scatter(x=x, y=scaled, customdata=values, name="Cost", mode=mode, line={"color": NEUTRAL})
    figure.update_traces(hovertemplate="%{customdata:.4g}", showlegend=False)
    figure.update_layout(xaxis_title="Iteration", yaxis_title="Cost, scaled within each stage")
    return mark_stages(figure.update_layout(hovermode="x unified"), stages)


def mark_stages(figure: go.Figure, stages: Sequence[tuple[str, int]]) -> go.Figure:
    """Add a labelled vertical line at the first iteration of each of `stages` to `figure`, and return it."""
    for name, first_iteration in stages:
        x, line = first_iteration - 0.5, {"color": NEUTRAL, "width": 1, "dash": "dot"}
        figure.add_shape(type="line", x0=x, x1=x, y0=0, y1=1, yref="paper", line=line)
        label = {"text": escape_label(name), "textangle": -90, "showarrow": False, "font": {"size": 11}}
        figure.add_annotation(x=x, y=1, yref="paper", xanchor="left", yanchor="top", **label)
    return figure


def plot_levels(image: Image, x_title: str, y_title: str, range_db: tuple[int, int]) -> go.Figure:
    """Return a heatmap of `image`, in dB, with the colour limits `range_db`.

    Values are rounded to int8, a quarter of the payload of float32.
    """
    return _plot_heatmap(
        image,
        x_title,
        y_title,
        z=image.values.clip(-120, 120).round().astype(np.int8),
        zmin=range_db[0],
        zmax=range_db[1],
        colorscale=LEVEL_SCALE,
        colorbar={"title": "dB", "thickness": 8},
        hovertemplate=f"{x_title}: %{{x:.4~g}}<br>{y_title}: %{{y:.0f}}<br>%{{z}} dB<extra></extra>",
    )


def plot_switch(image: Image, n_states: int) -> go.Figure:
    """Return a heatmap of the switching state, from 1 to `n_states`, of each time-frequency bin."""
    steps = [[(n + edge) / n_states, get_colour(n)] for n in range(n_states) for edge in (0, 1)]
    return _plot_heatmap(
        image,
        TIME,
        FREQUENCY,
        z=image.values.astype(np.uint8),
        zmin=0.5,
        zmax=n_states + 0.5,
        colorscale=steps,
        colorbar={"title": "State", "thickness": 8, "dtick": 1},
        hovertemplate="%{x:.2f} s, %{y:.0f} Hz: state %{z}<extra></extra>",
    )


def mark_directions(figure: go.Figure, azimuths_deg: Mapping[int, float], target_row: int) -> go.Figure:
    """Add a numbered vertical line at each DOA to `figure`, and return it.

    azimuths_deg: by 0-based source row.
    target_row: the filter's target source, whose line is solid. The others are dashed.
    """
    for row, azimuth_deg in azimuths_deg.items():
        line = {"color": "white", "width": 2, "dash": "solid" if row == target_row else "dash"}
        figure.add_shape(type="line", x0=azimuth_deg, x1=azimuth_deg, y0=0, y1=1, yref="paper", line=line)
        label = {
            "text": f"<b>{row + 1}</b>",
            "font": {"color": get_colour(row), "size": 14},
            "showarrow": False,
        }
        figure.add_annotation(x=azimuth_deg, y=1, yref="paper", yanchor="bottom", **label)
    return figure


def plot_spread(summary: pd.DataFrame, x_title: str, y_title: str, *, logarithmic: bool) -> go.Figure:
    """Return a plot of the mean within a band from low to high.

    summary: the result of `sweep_table.spread`, indexed by the swept value.
    logarithmic: whether the x axis is.
    """
    x, figure = summary.index.tolist(), go.Figure()
    band = {"mode": "lines", "line": {"width": 0}, "hoverinfo": "skip", "showlegend": False}
    figure.add_scatter(x=x, y=summary["low"], **band)
    figure.add_scatter(x=x, y=summary["high"], fill="tonexty", fillcolor="rgba(0,114,178,0.2)", **band)
    figure.add_scatter(
        x=x, y=summary["mean"], name="Mean", line={"color": get_colour(0)}, mode="lines", hoverinfo="skip"
    )
    if logarithmic:
        figure.update_xaxes(type="log")
    if len(x) <= 9:
        figure.update_xaxes(tickvals=x, ticktext=[format_value(value) for value in x])
    return figure.update_layout(xaxis_title=escape_label(x_title), yaxis_title=y_title, showlegend=False)


def add_points(
    figure: go.Figure, x: pd.Series, y: pd.Series, labels: Sequence[str], selected_index: int | None
) -> None:
    """Add clickable points to `figure`, with the index of `x` as their customdata.

    labels: the hover text of each point.
    selected_index: the entry of that index to circle, or None.
    """
    marker = {"color": get_colour(0), "size": 9, "opacity": 0.75}
    figure.add_scatter(
        x=x.tolist(),
        y=y.tolist(),
        customdata=[[index] for index in x.index.tolist()],
        text=labels,
        mode="markers",
        marker=marker,
        unselected={"marker": {"opacity": 0.75}},
        hovertemplate="%{text}: %{y:.1f}<extra></extra>",
    )
    if selected_index is not None and selected_index in x.index:
        ring = {"color": get_colour(1), "size": 18, "symbol": "circle-open", "line": {"width": 3}}
        figure.add_scatter(
            x=[x[selected_index]], y=[y[selected_index]], mode="markers", marker=ring, hoverinfo="skip"
        )
        figure.update_traces(unselected={"marker": {"opacity": 1}}, selector=-1)


def _plot_heatmap(image: Image, x_title: str, y_title: str, **style: Any) -> go.Figure:
    figure = go.Figure(go.Heatmap(x=image.x, y=image.y, **style))
    for axis, values in ((figure.layout.xaxis, image.x), (figure.layout.yaxis, image.y)):
        axis.update(showgrid=False, zeroline=False, dtick=1 if len(values) <= 12 and values[0] == 1 else None)
    return figure.update_layout(xaxis_title=x_title, yaxis_title=y_title)

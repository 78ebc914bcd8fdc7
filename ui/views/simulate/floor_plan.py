"""The floor plan of a simulated room."""

from collections.abc import Sequence

import plotly.graph_objects as go

from bsscore.report.colours import NEUTRAL, get_colour
from bsscore.room import Room
from ui.components.plots import escape_label


def plot_floor_plan(room: Room, names: Sequence[str]) -> go.Figure:
    """Plot the walls, the microphones and a numbered marker per source of `room`, in metres.

    names: one per source, for the hover text.
    """
    width_m, depth_m, _ = room.size_m
    figure = go.Figure()
    figure.add_scatter(
        x=[0, width_m, width_m, 0, 0],
        y=[0, 0, depth_m, depth_m, 0],
        mode="lines",
        line={"color": NEUTRAL, "width": 3},
        fill="toself",
        fillcolor="rgba(136,136,136,0.08)",
        hoverinfo="skip",
        showlegend=False,
    )
    x_m, y_m, _ = room.array_at_m
    for n, (name, (x, y, _)) in enumerate(zip(names, room.source_coordinates_m, strict=True)):
        figure.add_scatter(
            x=[x_m, x],
            y=[y_m, y],
            mode="lines+markers+text",
            line={"color": get_colour(n), "width": 1, "dash": "dot"},
            marker={"size": [0, 24], "opacity": 1},
            text=["", f"<b>S{n + 1}</b>"],
            textfont={"color": "white"},
            hovertext=["", f"{escape_label(name)}: {room.azimuths_deg[n]:g}°, {room.distances_m[n]:g} m"],
            hoverinfo="text",
            showlegend=False,
        )
    figure.add_scatter(
        x=room.mic_coordinates_m[:, 0],
        y=room.mic_coordinates_m[:, 1],
        mode="markers",
        marker={"color": NEUTRAL, "size": 7},
        hovertext=[f"Microphone {n + 1}" for n in range(len(room.mic_coordinates_m))],
        hoverinfo="text",
        name="Microphones",
    )
    zero_azimuth_arrow = {
        "x": x_m + width_m / 6,
        "y": y_m,
        "ax": float(room.mic_coordinates_m[:, 0].max()),
        "ay": y_m,
    }
    figure.add_annotation(
        **zero_azimuth_arrow, axref="x", ayref="y", arrowhead=2, arrowcolor=NEUTRAL, startstandoff=10, text=""
    )
    figure.add_annotation(x=zero_azimuth_arrow["x"], y=y_m, text="0°", showarrow=False, xanchor="left")
    figure.update_xaxes(title="x (m)", zeroline=False, showgrid=False, constrain="domain")
    figure.update_yaxes(title="y (m)", zeroline=False, showgrid=False, constrain="domain", scaleanchor="x")
    return figure

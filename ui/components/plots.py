"""The common style of the app's plotly figures."""

import html

import plotly.graph_objects as go
import streamlit as st

from bsscore.report.colours import PALETTE


def escape_label(text: str) -> str:
    """Return `text` escaped for a plotly label, which would otherwise interpret tags, links and LaTeX."""
    return html.escape(text, quote=False).replace("$", "&#36;").replace("%{", "%&#123;")


def show_figure(
    figure: go.Figure, *, key: str, height: int = 360, selectable: bool = False
) -> list[dict[str, object]]:
    """Show `figure` in the user's theme, `height` pixels high. Returns the clicked points if `selectable`."""
    figure.update_layout(
        colorway=PALETTE,
        height=height,
        margin={"l": 8, "r": 8, "t": 36, "b": 8},
        legend={"orientation": "h", "yanchor": "bottom", "y": 1.02, "x": 0},
    )
    config = {"displaylogo": False, "modeBarButtonsToRemove": ["select2d", "lasso2d", "autoScale2d"]}
    if not selectable:
        st.plotly_chart(figure, key=key, config=config)
        return []
    event = st.plotly_chart(figure, key=key, config=config, on_select="rerun", selection_mode="points")
    return list(event.selection.points)

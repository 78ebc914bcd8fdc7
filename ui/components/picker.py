"""A top view of the microphone array, with a draggable handle for each DOA."""

from collections.abc import Callable, Sequence

import numpy as np
import streamlit as st

from bsscore.dsp.geometry import find_line_axis_deg, is_ambisonic
from bsscore.report import templates
from bsscore.report.colours import PALETTE
from bsscore.util.arrays import Real
from ui.components.player import WEB_DIRECTORY


def show_direction_picker(
    mic_positions_m: Real,
    mic_numbers: Sequence[int],
    azimuths_deg: Sequence[float],
    *,
    curve: tuple[Real, Real] | None,
    on_move: Callable[[list[float]], None],
    key: str,
) -> None:
    """Show the array and a handle at each of `azimuths_deg`.

    mic_positions_m: shape (n_mics, 3).
    mic_numbers: the label of each microphone.
    curve: the spatial spectrum, as (azimuths in degrees, values from 0 to 1), or None.
    on_move: called with all azimuths, in degrees, after the user changes any.
    """

    def handle_move() -> None:
        if change := st.session_state[key].get("moved"):
            on_move([float(azimuth) for azimuth in change["azimuthsDeg"]])

    component = st.components.v2.component(
        "bsscore_picker",
        js=templates.read_text_files(templates.WEB_DIRECTORY / "dom.js", WEB_DIRECTORY / "picker.js"),
        css=templates.read_text_files(templates.WEB_DIRECTORY / "viewer.css", WEB_DIRECTORY / "picker.css"),
        isolate_styles=False,
    )
    centred_m = (mic_positions_m - mic_positions_m.mean(axis=0))[:, :2]
    data = {
        "micPositions": [] if is_ambisonic(mic_positions_m) else centred_m.tolist(),
        "micNumbers": list(mic_numbers),
        "axisDeg": find_line_axis_deg(mic_positions_m),
        "azimuthsDeg": list(azimuths_deg),
        "curve": curve and np.column_stack(curve).round(3).tolist(),
        "colours": PALETTE,
    }
    component(key=key, data=data, on_moved_change=handle_move)

"""The viewer as a Streamlit component. Use it instead of `st.audio`."""

import json
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path

import streamlit as st

from bsscore.audio import OUTPUT_FORMATS
from bsscore.comparison import Comparison, Run
from bsscore.report.exports import encode_viewer_file
from bsscore.report.templates import read_viewer_script, read_viewer_style
from bsscore.report.tracks import TrackRegistry
from bsscore.report.viewer_model import ViewerModel, build_comparison_model, build_player_model
from bsscore.util.arrays import Real
from ui import jobs
from ui.components.download import register_download
from ui.server.cookies import get_base_path
from ui.server.routes import PLOTLY_PATH, SERVED_TRACKS

WEB_DIRECTORY = Path(__file__).with_name("web")
_EXPORT_BYTES_PER_SAMPLE = 24  # the sum, a scaled or resampled copy, and the file


def preload_plotly() -> None:
    """Fetch the viewer's plotly.js in the background, without evaluating it: that would block the page."""
    link = {"rel": "modulepreload", "fetchPriority": "low", "href": f"{get_base_path()}/{PLOTLY_PATH}"}
    script = f'document.head.append(Object.assign(document.createElement("link"), {json.dumps(link)}))'
    st.container(key="script-plotly").html(f"<script>{script}</script>", unsafe_allow_javascript=True)


def show_player(signals: Mapping[str, Real], rate: int, *, key: str) -> None:
    """Show a player with one playhead and one gain for all `signals`.

    signals: by label, each of shape (n_samples,). Pass the same arrays, or views of them, on every rerun:
        a copy is sent again as new audio.
    rate: sample rate in Hz.
    """
    _mount_viewer(lambda tracks: build_player_model(signals, tracks), rate, key)


def show_comparison_viewer(
    comparison: Comparison,
    *,
    key: str,
    stale: Collection[Run] = (),
    rename: Callable[[int, str], None] | None = None,
) -> None:
    """Show the player, the table and the spectrograms of `comparison`.

    stale: the runs to mark as out of date.
    rename: called with (row, name) when the user renames a source. If None, the names are read-only.
    """
    _mount_viewer(
        lambda tracks: build_comparison_model(comparison, tracks, stale=stale),
        comparison.scene.rate,
        key,
        rename,
        comparison.scene.name,
    )


def _mount_viewer(
    build_model: Callable[[TrackRegistry], ViewerModel],
    rate: int,
    key: str,
    rename: Callable[[int, str], None] | None = None,
    recording_name: str = "",
) -> None:
    registries: dict[str, TrackRegistry] = st.session_state.setdefault("track_registries", {})
    tracks = TrackRegistry(rate, *registries.values())
    model = build_model(tracks)
    registries[key] = tracks
    SERVED_TRACKS.update(tracks.finalise())
    encode_file = jobs.defer_job(
        partial(encode_viewer_file, tracks=tracks.finalise(), recording=recording_name),
        memory_bytes=_EXPORT_BYTES_PER_SAMPLE * model["sampleCount"],
    )

    def handle_rename() -> None:
        if rename and (change := st.session_state[key].get("renamed")):
            rename(int(change["row"]), str(change["name"]))

    # Plotly keeps its styles in the document, so it cannot draw inside a shadow root.
    component = st.components.v2.component(
        "bsscore_viewer",
        js=read_viewer_script(WEB_DIRECTORY / "request.js", WEB_DIRECTORY / "served.js"),
        css=read_viewer_style(),
        isolate_styles=False,
    )
    data = {
        "key": key,
        "baseUrl": f"{get_base_path()}/viewer",
        "plotlyUrl": f"{get_base_path()}/{PLOTLY_PATH}",
        "download": register_download(encode_file, "", key),
        "audioFormats": OUTPUT_FORMATS,
        "model": model,
        "canRename": rename is not None,
    }
    component(key=key, data=data, on_renamed_change=handle_rename)

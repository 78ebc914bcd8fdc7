"""The method list of Compare, its presets, and the STFT that all methods can share."""

from typing import Any

import streamlit as st

from bsscore.methods import DEFAULT_METHOD, METHODS, parse_method
from bsscore.util.text import escape_markdown
from ui import state
from ui.components.forms import select_method, show_settings_form
from ui.state.method_entry import COMMON_OVERLAP, MethodEntry
from ui.state.recording import RecordingState, RunInputs
from ui.state.workspace import Workspace
from ui.views.compare.upload_form import show_results_uploader

MIN_CARD_WIDTH_PX = 290
COMMON_WINDOWS_MS = (32.0, 64.0, 128.0, 256.0, 512.0, 1024.0)
PRESETS = {  # name: (description, methods)
    "Ueda's comparison": ("IVA steered by directions", ("mpdr", "iva", "sr-iva", "swiva", "sr-swiva")),
    "Kojima's comparison": (
        "blind ILRMA variants",
        ("ilrma", "consistent-ilrma", "oicr-ilrma", "odcr-ilrma:tempering_iterations=0", "odcr-ilrma"),
    ),
}


def show_method_toolbar(workspace: Workspace, recording: RecordingState) -> None:
    """Show the buttons that add to `workspace.entries` or replace them, and the choice of a common STFT."""

    def add_method() -> None:
        state.save_checkpoint("add a method")
        workspace.entries.append(MethodEntry(DEFAULT_METHOD))

    def apply_preset(name: str) -> None:
        state.save_checkpoint(f"load {name}")
        entries = [MethodEntry.from_settings(*parse_method(spec)) for spec in PRESETS[name][1]]
        workspace.set_entries([*entries, *(entry for entry in workspace.entries if entry.is_imported)])

    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        st.button("Add a method", icon=":material/add:", size="small", on_click=add_method)
        for name, (description, _) in PRESETS.items():
            st.button(f"{name}: :gray[{description}]", size="small", on_click=apply_preset, args=(name,))
        with st.popover("Upload results", icon=":material/upload:", size="small"):
            show_results_uploader(workspace, recording)
        windows_ms = (0.0, *COMMON_WINDOWS_MS)
        window_ms = st.selectbox(
            "STFT",
            windows_ms,
            windows_ms.index(recording.common_window_ms or 0.0),
            format_func=lambda ms: f"Same STFT for all: {ms:g} ms" if ms else "Each method's own STFT",
            key=f"common-window-{recording.form_id}",
            label_visibility="collapsed",
            width=230,
        )
        recording.common_window_ms = window_ms or None


def show_method_cards(workspace: Workspace, inputs: RunInputs | None) -> None:
    """Show one card per entry of `workspace`, with the reason if it cannot run on `inputs`.

    inputs: None while the form is invalid.
    """
    with st.grid(min_column_width=MIN_CARD_WIDTH_PX, gap="xsmall"):
        for number, entry in enumerate(workspace.entries, start=1):
            with st.container(border=True, gap="xxsmall", key=f"card-{entry.id}", height="stretch"):
                _show_method_card(workspace, entry, number)
                if error_message := inputs and entry.find_error(inputs):
                    st.markdown(f":small[:orange[{escape_markdown(error_message)}]]")  # st.caption dims it


def _show_method_card(workspace: Workspace, entry: MethodEntry, number: int) -> None:
    def remove_entry() -> None:
        state.save_checkpoint(f"remove {entry.label}")
        workspace.set_entries([other for other in workspace.entries if other is not entry])

    with st.container(horizontal=True, wrap=False, vertical_alignment="center", gap="xsmall"):
        if entry.is_imported:
            st.markdown(f"**{escape_markdown(entry.label)}**", width="stretch")
        else:
            _show_method_fields(entry, number)
        st.button("Remove", key=f"remove-{entry.id}", type="tertiary", size="small", on_click=remove_entry)
    if entry.is_imported:
        st.caption("An uploaded result, or one of a method that this server lacks. It cannot run here.")
    else:
        settings_text = f" **{escape_markdown(entry.settings_text)}**" if entry.settings_text else ""
        st.caption(escape_markdown(METHODS[entry.method].summary) + settings_text)


def _show_method_fields(entry: MethodEntry, number: int) -> None:
    previous: tuple[str, dict[str, Any]] = entry.method, entry.settings
    entry.method = select_method(
        entry.method, key=f"method-{entry.id}", label=f"Method {number}", show_label=False
    )
    with st.popover("Settings", type="tertiary", size="small"):
        if window_ms := state.get_recording().common_window_ms:
            st.caption(
                f"The common STFT replaces the one below: a Hann window of {window_ms:g} ms, and a hop of "
                f"{window_ms / COMMON_OVERLAP:g} ms."
            )
        entry.settings = show_settings_form(
            entry.method,
            entry.settings if entry.method == previous[0] else {},
            key=entry.id,
            before_reset=lambda: state.save_checkpoint(f"reset {entry.label}"),
        )
    entry.is_initial &= (entry.method, entry.settings) == previous

"""The bar at the bottom of Compare, with Run, Undo and the progress, and the results above it."""

import secrets
from functools import partial

import streamlit as st

from bsscore.util.text import escape_markdown
from ui import state
from ui.components.demo_save import show_save_demo_button
from ui.components.player import show_player
from ui.components.progress import show_job_progress
from ui.components.results import show_results
from ui.components.widgets import STALE_WARNING, run_script, show_recording_caption
from ui.jobs import warmup
from ui.state.recording import RecordingState, RunInputs
from ui.state.workspace import ResultSet, Workspace

_MAX_ACTION_LENGTH = 32  # characters on the Undo and Redo buttons
_SCROLL_SCRIPT = 'document.querySelector(".st-key-result-area")?.scrollIntoView({ behavior: "smooth" })'


def show_run_bar(workspace: Workspace, inputs: RunInputs | None) -> None:
    """Show the Run button, which starts the pending entries of `workspace`, Undo, Redo and the progress.

    inputs: None while the form is invalid, which disables Run.
    """
    can_run = inputs and any(not entry.find_error(inputs) for entry in workspace.entries)
    with st.bottom, st.container(horizontal=True, vertical_alignment="center", gap="xsmall", key="run-bar"):
        icon = ":material/play_arrow:"
        should_scroll = st.button(
            "Run", key="run", type="primary", icon=icon, width=120, disabled=not can_run
        )
        if should_scroll and inputs:
            if not workspace.get_pending_entries(inputs) and not any(
                e.stale for e in state.get_result_sets()
            ):
                st.toast("Nothing has changed since the last run.")
            workspace.start_jobs(inputs)
        should_scroll |= st.button("Listen", key="listen", icon=":material/arrow_downward:")  # on phones only
        with st.container(key="run-status"):
            show_job_progress(workspace.get_active_jobs(), key="runs")
            if not can_run:
                reason = (
                    "Add a method that can run on this recording." if inputs else "Correct the error above."
                )
                st.markdown(f":small[:red[{reason}]]")
        _show_history_buttons()
    # The comment makes the text differ on each click, without which the script would run only once.
    run_script(f"{_SCROLL_SCRIPT} // {secrets.token_hex(4)}" if should_scroll else "", key="scroll")


def show_workspace_results(workspace: Workspace, recording: RecordingState, inputs: RunInputs | None) -> None:
    """Show the errors and the finished runs of `workspace`, or a player of `recording` while it has none.

    inputs: the form's current values, or None while it is invalid. Runs that differ are marked as stale.
    """
    result_sets = workspace.build_result_sets(inputs)
    with st.container(key="result-area"):
        with st.container():
            _show_job_messages(workspace, inputs)
            if all(each.inputs.recording_id != recording.id for each in result_sets):
                _show_recording_player(recording, inputs)
        for index, result_set in enumerate(result_sets):
            if index == 0:
                _show_latest_results(workspace, result_set)
            elif not all(entry.job for entry in workspace.entries if entry.run in result_set.comparison.runs):
                st.header("Earlier results", anchor=False)
                show_recording_caption(result_set.inputs, is_stale=True)
                _show_result_set(result_set, key=f"earlier-{index}")


def _show_history_buttons() -> None:
    history = state.get_history()
    for name, stack, restore in (
        ("Undo", history.undo_stack, state.undo_action),
        ("Redo", history.redo_stack, state.redo_action),
    ):
        if stack:
            action = stack[-1].action
            action = action if len(action) <= _MAX_ACTION_LENGTH else action[:_MAX_ACTION_LENGTH] + "…"
            label, icon = f"{name}: :gray[{escape_markdown(action)}]", f":material/{name.lower()}:"
            st.button(label, key=name.lower(), icon=icon, type="tertiary", on_click=restore)


def _show_job_messages(workspace: Workspace, inputs: RunInputs | None) -> None:
    if workspace.get_active_jobs() and not warmup.is_ready():
        st.info("Loading the kernels, which compile once after an install. Your run starts next.")
    for entry, message in workspace.get_errors(inputs).items():
        st.error(f"**{escape_markdown(entry.label)}:** {escape_markdown(message)}")
    if score_error := workspace.get_score_error(inputs):
        st.warning(f"There are no scores. {escape_markdown(score_error)}")


def _show_recording_player(recording: RecordingState, inputs: RunInputs | None) -> None:
    scene = inputs.scene if inputs else recording.full_scene
    mic = inputs.recipe.reference_mic if inputs else 0
    channel = recording.channels[mic] if inputs else 0
    st.header("Listen", anchor=False)
    st.caption(f"{escape_markdown(recording.title)}, before separation. Press **Run** to separate it.")
    show_player({f"Microphone {channel + 1}": scene.samples[:, mic]}, scene.rate, key="recording-player")


def _show_latest_results(workspace: Workspace, result_set: ResultSet) -> None:
    with st.container(horizontal=True, vertical_alignment="center", key="results-heading"):
        st.header("Results", anchor=False, width="content")
        with st.container():
            show_recording_caption(result_set.inputs, is_stale=False)
        unfinished = [entry.label for entry in workspace.entries if entry.job]
        show_save_demo_button(result_set.comparison, stale=result_set.stale, unfinished=unfinished)
    warning_placeholder = st.empty()  # unconditional, so that the viewer is not remounted
    if any(entry.run in result_set.stale and not entry.job for entry in workspace.entries):
        warning_placeholder.warning(STALE_WARNING)
    _show_result_set(result_set, key="results")


def _show_result_set(result_set: ResultSet, *, key: str) -> None:
    comparison, inputs = result_set.comparison, result_set.inputs
    show_results(
        comparison,
        key=key,
        stale=result_set.stale,
        rename=partial(inputs.rename_source, comparison),
        input_recipe=inputs.recipe if inputs.recipe.inputs else None,
        offer_offline_page=True,
    )

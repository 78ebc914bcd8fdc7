"""Small widgets that several pages share."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import streamlit as st

from bsscore import InputError
from bsscore.comparison import Run
from bsscore.util.text import escape_markdown
from ui.state.recording import RunInputs

COMPARE_PAGE = "pages/compare.py"
STALE_WARNING = (
    "Out of date: the recording or the settings have changed since. **Run** on Compare updates it."
)


def show_error(error: InputError | str | None) -> None:
    """Show `error`, if any. It may contain user input, so Markdown is escaped."""
    if error:
        st.error(escape_markdown(str(error)))


@contextmanager
def catch_input_errors() -> Iterator[None]:
    """Show an InputError raised in the block, and continue with the rest of the page."""
    try:
        yield
    except InputError as error:
        show_error(error)


def show_recording_caption(inputs: RunInputs, *, is_stale: bool) -> None:
    """Name the recording of the results that follow. is_stale: whether Compare's form has changed since."""
    st.caption(f"Recording: **{escape_markdown(inputs.title)}**")
    if is_stale:
        st.warning(STALE_WARNING)


def run_script(script: str, *, key: str) -> None:
    """Run the JavaScript `script` in the page when it is first shown and whenever its text changes."""
    st.container(key=f"script-{key}").html(f"<script>{script}</script>", unsafe_allow_javascript=True)


def track_open_state(key: str) -> dict[str, Any]:
    """Return the keyword arguments of an expander that exposes `.open`, and stays open across pages."""
    if key in st.session_state:
        st.session_state[f"{key}-previous"] = st.session_state[key]
    else:  # only on entering the page: a new default would recreate the expander
        st.session_state[f"{key}-initial"] = st.session_state.get(f"{key}-previous", False)
    return {"key": key, "expanded": st.session_state.get(f"{key}-initial", False), "on_change": "rerun"}


def persist_widget(key: str) -> dict[str, Any]:
    """Return the keyword arguments with which the widget `key` keeps its value across pages."""
    return {"key": key, "persist_state": "session"}


def select_run(label: str, runs: Sequence[Run], **options: Any) -> Run:
    """Show a select box of `runs` and return the selected one. `options` are passed to `st.selectbox`."""
    runs_by_label = {f"{number}. {run.label}": run for number, run in enumerate(runs, start=1)}
    return runs_by_label[st.selectbox(label, list(runs_by_label), width=480, **options)]


def show_persistent_tabs(labels: Iterable[str], *, key: str) -> Sequence[Any]:
    """Show and return tabs that expose `.open`. The selection persists across pages."""
    if key not in st.session_state:  # only on entering the page: a new default would recreate the tabs
        st.session_state[f"{key}-initial"] = st.session_state.get(f"{key}-previous")
    tabs = st.tabs(list(labels), default=st.session_state.get(f"{key}-initial"), key=key, on_change="rerun")
    st.session_state[f"{key}-previous"] = st.session_state[key]
    return tabs

"""The "Save as demo" button, and the functions that it shares with the Demos page."""

import io
import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import urljoin

import streamlit as st

from bsscore import InputError
from bsscore.comparison import Comparison, Run
from bsscore.demos import SUFFIX, Demo, estimate_demo_bytes, write_demo
from bsscore.demos.file import MAX_NOTES, MAX_TITLE
from bsscore.demos.store import DemoMetadata, DemoStore
from bsscore.report.exports import mark_stale_runs
from bsscore.report.page import encode_offline_html
from bsscore.util import hosting
from bsscore.util.text import escape_markdown, sanitize_file_name, to_single_line
from ui import jobs
from ui.components.download import show_download_button
from ui.components.widgets import show_error
from ui.server import cookies

UNTITLED = "Untitled demo"
# Present in the session state while the dialog is open, so that the rerun after a job does not close it.
_DIALOG_KEY = "demo_dialog"
_BUTTON_KEY = "demo_save"


@dataclass(eq=False)
class _SaveDialog:
    """An open dialog. It belongs to the page `url`, and saves at most once."""

    url: str | None
    saved: DemoMetadata | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)

    def save(self, demo: Demo, owner_secret: str, *, listed: bool) -> None:
        """Store `demo`. The job itself records the result, because a second click interrupts the script."""
        with self.lock:
            self.saved = self.saved or get_demo_store().save(demo, owner_secret=owner_secret, listed=listed)


def get_demo_store() -> DemoStore:
    """Return the server's demo store, as configured by the environment."""
    return DemoStore(hosting.get_demos_directory(), hosting.get_demos_quota_bytes())


def build_demo_url(demo_id: str) -> str:
    """Return the URL of the demo `demo_id`, with the origin that this client uses."""
    return urljoin(st.context.url or "", f"{cookies.get_base_path()}/demos?demo={demo_id}")


def show_save_demo_button(
    comparison: Comparison,
    title: str = "",
    notes: str = "",
    *,
    stale: Collection[Run] = (),
    unfinished: Sequence[str] = (),
) -> None:
    """Show a button that opens a dialog to store `comparison` on the server. At most one per page.

    title, notes: initial values of the fields. The title defaults to the scene's name.
    stale: the runs to mark as out of date. unfinished: the labels of the methods that have no result yet.
    """
    dialog = st.session_state.get(_DIALOG_KEY)
    # The browser's Back leaves a dialog without dismissing it. A page without the button drops its key.
    was_left = _BUTTON_KEY not in st.session_state
    if dialog and (was_left or dialog.url != st.context.url):
        _close_dialog()
    if st.button(
        "Save as demo", icon=":material/bookmark_add:", disabled=not comparison.runs, key=_BUTTON_KEY
    ):
        st.session_state[_DIALOG_KEY] = _SaveDialog(st.context.url)
    if dialog := st.session_state.get(_DIALOG_KEY):
        marked = mark_stale_runs(comparison, stale)
        _show_save_dialog(dialog, marked, title or comparison.scene.name, notes, unfinished)


def is_save_dialog_open() -> bool:
    """Return whether the dialog is open. A full rerun would remount it and take its keyboard focus."""
    return _DIALOG_KEY in st.session_state and _BUTTON_KEY in st.session_state


def show_export_buttons(demo: Demo, *, key: str) -> None:
    """Show buttons that download `demo` as a demo file and as an offline page. key: widget key prefix."""

    def encode_file() -> bytes:
        with io.BytesIO() as file:
            write_demo(demo, file)
            return file.getvalue()

    encode_page = partial(encode_offline_html, demo.comparison, title=demo.title, notes=demo.notes)
    name, n_bytes = sanitize_file_name(demo.title, "demo"), estimate_demo_bytes(demo)
    for label, encode, suffix in ("Demo file", encode_file, SUFFIX), ("Offline page", encode_page, ".html"):
        generate = jobs.defer_job(encode, memory_bytes=2 * n_bytes)
        show_download_button(label, generate, file_name=name + suffix, key=key + suffix)


def _close_dialog() -> None:
    st.session_state.pop(_DIALOG_KEY, None)


@st.dialog("Save as demo", on_dismiss=_close_dialog)
def _show_save_dialog(
    dialog: _SaveDialog, comparison: Comparison, title: str, notes: str, unfinished: Sequence[str]
) -> None:
    # The form keeps its position on every rerun, or its text would be lost. It stays after saving, or the
    # second click of a double click would land outside the dialog and dismiss it.
    with st.form("demo_form", border=False):
        title = st.text_input("Title", title[:MAX_TITLE], max_chars=MAX_TITLE, key="demo_title")
        notes = st.text_area("Notes", notes, max_chars=MAX_NOTES, key="demo_notes")
        listed = st.checkbox("List it on the Demos page, for every visitor", key="demo_listed")
        is_submitted = st.form_submit_button("Save", type="primary", disabled=bool(dialog.saved))
    if metadata := dialog.saved:
        st.success(escape_markdown(f"Saved “{metadata.title}”: {metadata.summary}."))
        st.code(build_demo_url(metadata.id), language=None, wrap_lines=True)
        st.link_button("Open it in a new tab", build_demo_url(metadata.id), icon=":material/open_in_new:")
        return
    labels = ", ".join(run.label for run in comparison.runs)
    st.caption(
        escape_markdown(f"Stores “{comparison.scene.name}” on the server, with the results of {labels}.")
        + " Anyone with the link can play them."
    )
    if unfinished:
        st.warning(
            escape_markdown(f"Left out, as they were still running: {', '.join(unfinished)}.")
            + " To include their new results, close this and open it again when they finish."
        )
    if not is_submitted:
        return
    demo = Demo(comparison, to_single_line(title) or UNTITLED, notes)
    save = partial(dialog.save, demo, cookies.get_owner_secret(), listed=listed)
    try:
        # The arrays are written in small chunks; validating them takes one byte per float32 element.
        jobs.run_job(lambda _: save(), memory_bytes=estimate_demo_bytes(demo) // 4, label="Saving")
    except InputError as error:
        show_error(error)
        with st.container(horizontal=True):
            show_export_buttons(demo, key="demo_unsaved")
    else:
        st.rerun()

"""The views of the Demos page: the demo lists, the uploader, and one open demo."""

from collections.abc import Sequence
from datetime import UTC, datetime

import streamlit as st

from bsscore import InputError
from bsscore.demos import SUFFIX, Demo, read_demo
from bsscore.demos.archive import read_unpacked_size
from bsscore.demos.sample import load_sample_demo
from bsscore.demos.store import DemoMetadata
from bsscore.util.limits import get_limits
from bsscore.util.text import escape_markdown
from ui import jobs, state
from ui.components.demo_save import (
    UNTITLED,
    build_demo_url,
    get_demo_store,
    show_export_buttons,
    show_save_demo_button,
)
from ui.components.results import show_results
from ui.components.widgets import COMPARE_PAGE, catch_input_errors, show_error
from ui.server import cookies

UPLOADED_DEMO_ID = "uploaded"  # the value of `?demo=` for an uploaded demo, which has no ID
SAMPLE_DEMO_ID = "sample"
_OPEN_DEMO_KEY = "demo_open"  # session state: (ID, Demo). Only one, since a Demo holds its audio.
_PAGE_SIZE = 12


def show_demo_lists() -> None:
    """Show the demos saved from this browser, listed or not, the listed demos of others, and the sample."""
    owner_secret, demos = cookies.get_owner_secret(), get_demo_store().list_metadata()
    own_demos = [metadata for metadata in demos if metadata.derive_key(owner_secret)]
    listed_demos = [metadata for metadata in demos if metadata.listed and metadata not in own_demos]
    _show_demo_list("Saved from this browser", own_demos)
    _show_demo_list("Listed by others", listed_demos)
    st.subheader("Included with bsscore", anchor=False)
    sample = load_sample_demo()
    _show_demo_row(SAMPLE_DEMO_ID, sample.title, f"Synthetic · {sample.summary}")
    if not own_demos:
        st.info("You have saved no demos. Choose **Save as demo** above the results on Compare.")


def show_uploader() -> None:
    """Show an uploader that opens a demo file in this session without storing it."""
    st.subheader("Open a demo file", anchor=False)
    upload = st.file_uploader(f"A {SUFFIX} file. It is not stored unless you save it.", key="demo_upload")
    if upload is None:
        return
    with catch_input_errors():
        n_bytes = read_unpacked_size(upload, get_limits().max_file_bytes)
        demo = jobs.run_job(lambda _: read_demo(upload), memory_bytes=n_bytes, label="Opening")
        st.session_state[_OPEN_DEMO_KEY] = UPLOADED_DEMO_ID, demo
        _set_demo_query(UPLOADED_DEMO_ID)
        st.rerun()


def show_demo(demo_id: str) -> None:
    """Show a demo with its actions and results, or the error that prevents loading it.

    demo_id: the ID of a stored demo, UPLOADED_DEMO_ID or SAMPLE_DEMO_ID.
    """
    st.button(
        "All demos", icon=":material/arrow_back:", type="tertiary", on_click=_set_demo_query, args=(None,)
    )
    try:
        is_stored = demo_id not in (UPLOADED_DEMO_ID, SAMPLE_DEMO_ID)
        metadata = get_demo_store().read_metadata(demo_id) if is_stored else None
        with st.container():  # keeps the indices of later elements fixed when the progress bar disappears
            demo = _load_demo(demo_id)
    except InputError as error:
        show_error(error)
        # A demo whose file is corrupt can still be deleted.
        if demo_id in [metadata.id for metadata in get_demo_store().list_metadata()]:
            _show_delete_button(get_demo_store().read_metadata(demo_id))
        return
    st.title(escape_markdown(demo.title or UNTITLED), anchor=False)
    st.caption(escape_markdown(f"Recording: {demo.comparison.scene.name} · {demo.summary}"))
    if demo.notes:
        st.text(demo.notes)
    with st.container(horizontal=True):
        if st.button("Continue from a copy", icon=":material/content_copy:", type="primary"):
            with catch_input_errors():
                state.use_comparison(demo.comparison)
                st.switch_page(COMPARE_PAGE)
        show_export_buttons(demo, key="demo_export")
        if metadata:
            st.popover("Link", icon=":material/link:").code(
                build_demo_url(metadata.id), language=None, wrap_lines=True
            )
            _show_delete_button(metadata)
        elif demo_id == UPLOADED_DEMO_ID:
            show_save_demo_button(demo.comparison, demo.title, demo.notes)
    show_results(demo.comparison, key="demo")


def _load_demo(demo_id: str) -> Demo:
    if demo_id == SAMPLE_DEMO_ID:
        return load_sample_demo()
    if st.session_state.get(_OPEN_DEMO_KEY, [None])[0] != demo_id:
        if demo_id == UPLOADED_DEMO_ID:
            raise InputError("An uploaded demo is available only in the tab that opened it. Upload it again.")
        path = get_demo_store().get_path(demo_id)
        n_bytes = read_unpacked_size(path, get_limits().memory_bytes)
        loaded_demo = jobs.run_job(
            lambda _: read_demo(path, max_bytes=n_bytes), memory_bytes=n_bytes, label="Opening"
        )
        st.session_state[_OPEN_DEMO_KEY] = demo_id, loaded_demo
    demo: Demo = st.session_state[_OPEN_DEMO_KEY][1]
    return demo


def _show_demo_list(heading: str, demos: Sequence[DemoMetadata]) -> None:
    if not demos:
        return
    st.subheader(heading, anchor=False)
    list_container = st.container()
    n_pages = -(-len(demos) // _PAGE_SIZE)
    page = st.pagination(n_pages, key=f"demo_page_{heading}") if n_pages > 1 else 1
    for metadata in demos[(page - 1) * _PAGE_SIZE : page * _PAGE_SIZE]:
        saved_date = datetime.fromtimestamp(metadata.saved_at, UTC).date()
        with list_container:
            caption = f"{saved_date} · {metadata.summary}"
            _show_demo_row(metadata.id, metadata.title, caption, listed=metadata.listed)


def _show_demo_row(demo_id: str, title: str, caption: str, *, listed: bool = True) -> None:
    with st.container(border=True, horizontal=True, vertical_alignment="center"):
        with st.container(gap=None):
            st.markdown(
                f"**{escape_markdown(title or UNTITLED)}**" + ("" if listed else " :gray-badge[unlisted]")
            )
            st.caption(escape_markdown(caption))
        st.button("Open", key=f"demo_open_{demo_id}", on_click=_set_demo_query, args=(demo_id,))


def _show_delete_button(metadata: DemoMetadata) -> None:
    with st.popover("Delete", icon=":material/delete:"):
        if delete_key := metadata.derive_key(cookies.get_owner_secret()):
            st.caption("You saved this demo. To delete it later from another browser, keep this key:")
            st.code(delete_key, language=None)
        else:
            delete_key = st.text_input("Enter the delete key of this demo.", type="password")
        if st.button("Delete permanently", type="primary"):
            with catch_input_errors():
                get_demo_store().delete(metadata.id, delete_key)
                st.session_state.pop(_OPEN_DEMO_KEY, None)
                _set_demo_query(None)
                st.rerun()


def _set_demo_query(demo_id: str | None) -> None:
    st.query_params.from_dict({"demo": demo_id} if demo_id else {})

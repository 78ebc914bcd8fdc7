"""Every use of Streamlit's private API. requirements.txt pins Streamlit's version for this module."""

import logging
from collections.abc import Iterable
from typing import Any

from streamlit import runtime
from streamlit.runtime.scriptrunner import get_script_run_ctx
from streamlit.runtime.state import SessionState


def get_session_id() -> str:
    """Return the id of the session (browser tab) of this script run, or "" outside a script run."""
    context = get_script_run_ctx(suppress_warning=True)
    return context.session_id if context else ""


def is_session_connected(session_id: str) -> bool:
    """Return whether the session's WebSocket is open."""
    return runtime.get_instance().is_active_session(session_id)


def disable_session_eviction() -> None:
    """Stop Streamlit from dropping disconnected sessions by age or count, which sessions.py does instead."""
    session_manager: Any = runtime.get_instance()._session_mgr
    session_manager._session_storage._cache = {}


def list_disconnected_sessions() -> list[str]:
    """Return the ids of the sessions that Streamlit stores for a reconnection."""
    session_manager: Any = runtime.get_instance()._session_mgr
    return [info.session.id for info in session_manager._session_storage.list()]


def get_session_objects(session_id: str) -> list[object]:
    """Return the objects that hold a session's data: its state and its uploaded files."""
    server: Any = runtime.get_instance()
    info = server._session_mgr.get_session_info(session_id)
    return [info and info.session.session_state, server.uploaded_file_mgr.file_storage.get(session_id)]


def unmount_widgets() -> None:
    """Drop this session's widget values and uploads, as a page switch does: a reloaded page has neither."""
    if context := get_script_run_ctx():
        context.session_state.on_script_finished(frozenset())
        context.uploaded_file_mgr.remove_session_files(context.session_id)


def release_uploads(file_ids: Iterable[str]) -> None:
    """Drop Streamlit's copies of this session's uploads, which it keeps after their uploader is gone."""
    context: Any = get_script_run_ctx()
    for file_id in file_ids:
        context.uploaded_file_mgr.remove_file(context.session_id, file_id)


def close_session(session_id: str) -> None:
    """Shut down a session and release its state, callbacks and uploads. Call it on the event loop."""
    server = runtime.get_instance()
    # Streamlit's send loop keeps a reference to the last session that it served, so that must be emptied.
    if info := server._session_mgr.get_session_info(session_id):
        info.session._session_state = SessionState()  # clear() would keep the widgets' callbacks
        info.session._fragment_storage.clear()
    server.close_session(session_id)


def suppress_stale_fragment_log() -> None:
    """Stop logging reruns of removed fragments: a poll in flight when its job ends causes one."""
    logging.getLogger("streamlit.runtime.app_session").addFilter(
        lambda record: "does not exist anymore" not in record.getMessage()
    )

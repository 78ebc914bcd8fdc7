"""Retains disconnected sessions, and evicts them by age and by memory.

A tab's workspace is the state of its Streamlit session. The session outlives the connection, and resume.py
returns the tab to it, so a page keeps its work in `st.session_state` and needs nothing else.
"""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Protocol

import streamlit as st
from starlette.formparsers import MultiPartParser

from bsscore.util.hosting import get_retention_s
from ui.server import memory, streamlit_internals

# Request headers that resume.py sets on a WebSocket
TOKEN_HEADER = "x-bsscore-token"
EXPIRED_HEADER = "x-bsscore-expired"

MAX_DISCONNECTED_SESSIONS = 1000
_MIN_RETENTION_S = 10.0  # so that a reload keeps its workspace even when the memory budget is exceeded
_MONITOR_INTERVAL_S = 1.0
_MEASUREMENT_INTERVAL_S = 5.0  # between memory measurements of a session that is in use
_COLLECTION_INTERVAL_S = 30.0  # between garbage collections, while any session is in use


class SessionJobs(Protocol):
    """What the monitor needs of the job queue."""

    @property
    def unreserved_bytes(self) -> int:
        """The part of the memory budget that no job has reserved."""

    def get_session_ids(self) -> set[str]:
        """Return the sessions that have unfinished jobs."""

    def set_disconnected(self, session_ids: Collection[str]) -> None:
        """Give the jobs of these sessions the lowest priority."""

    def cancel_all(self, session_id: str) -> None:
        """Cancel the jobs of a session."""


@dataclass
class _SessionRecord:
    """Times are monotonic. active_s: when it last was connected or had a job. buffers: bytes, by `id`."""

    token: str
    connected_s: float = field(default_factory=time.monotonic)
    active_s: float = field(default_factory=time.monotonic)
    measured_s: float = -float("inf")
    buffers: dict[int, int] = field(default_factory=dict)
    is_reloaded: bool = False


_records: dict[str, _SessionRecord] = {}  # by session id


def register_session() -> bool:
    """Start monitoring the session of this script run. The app calls it before any page.

    Returns whether this is the first run of a tab whose earlier workspace is gone.
    """
    session_id, headers = streamlit_internals.get_session_id(), st.context.headers
    if (record := _records.get(session_id)) is None:
        _records[session_id] = _SessionRecord(headers.get(TOKEN_HEADER, ""))
        return bool(headers.get(EXPIRED_HEADER))
    if record.is_reloaded:
        record.is_reloaded = False
        streamlit_internals.unmount_widgets()
    return False


def find_session(token: str) -> str | None:
    """Return the id of the session of the tab that holds `token`, or None if there is none."""
    records = list(_records.items())  # script threads add to it
    return next((session_id for session_id, record in records if token and record.token == token), None)


def resume_session(token: str, previous_token: str, *, is_page_load: bool) -> str | None:
    """Assign the session of `previous_token` to `token`.

    The tokens differ in a tab that was duplicated or restored, which does not displace a connected tab.
    Returns the session id; "" if the tab needs a new session; None if its session no longer exists.
    """
    if not previous_token:
        return ""
    if (session_id := find_session(previous_token)) is None:
        return None
    if token != previous_token and streamlit_internals.is_session_connected(session_id):
        return ""
    record = _records[session_id]
    record.token, record.connected_s = token, time.monotonic()
    record.is_reloaded |= is_page_load
    return session_id


@asynccontextmanager
async def manage_lifespan(jobs: SessionJobs) -> AsyncIterator[None]:
    """Monitor the sessions while the server runs. jobs: the queue that holds their jobs."""
    MultiPartParser.spool_max_size = sys.maxsize  # otherwise uploads pass through a temporary file
    memory.use_single_arena()
    streamlit_internals.suppress_stale_fragment_log()
    streamlit_internals.disable_session_eviction()
    monitor = asyncio.create_task(_monitor_sessions(get_retention_s(), jobs))
    yield
    monitor.cancel()


async def _monitor_sessions(retention_s: float, jobs: SessionJobs) -> None:
    pending_collections, last_collection_s = 0, time.monotonic()
    while True:
        await asyncio.sleep(_MONITOR_INTERVAL_S)
        now_s, disconnected_ids = time.monotonic(), _update_records(jobs)
        jobs.set_disconnected(disconnected_ids)
        while disconnected_ids and (
            (age_s := now_s - _records[disconnected_ids[0]].connected_s) >= retention_s
            or len(disconnected_ids) > MAX_DISCONNECTED_SESSIONS
            or (age_s >= _MIN_RETENTION_S and _measure_total_bytes(jobs) > jobs.unreserved_bytes)
        ):
            session_id = disconnected_ids.pop(0)
            jobs.cancel_all(session_id)
            streamlit_internals.close_session(session_id)
            del _records[session_id]
            pending_collections = 2  # its threads may still be running during the first
        is_in_use = any(record.active_s > last_collection_s for record in list(_records.values()))
        if pending_collections or (is_in_use and now_s - last_collection_s > _COLLECTION_INTERVAL_S):
            pending_collections, last_collection_s = max(pending_collections - 1, 0), now_s
            memory.release_freed_memory()


def _update_records(jobs: SessionJobs) -> list[str]:
    """Return the ids of the disconnected sessions, the longest disconnected first."""
    now_s, busy_ids, disconnected_ids = time.monotonic(), jobs.get_session_ids(), []
    for session_id in streamlit_internals.list_disconnected_sessions():
        # A session that never ran the script has no workspace, and expires at once.
        _records.setdefault(session_id, _SessionRecord("", connected_s=-float("inf")))
    for session_id, record in list(_records.items()):
        if streamlit_internals.is_session_connected(session_id):
            record.connected_s = record.active_s = now_s
        else:
            disconnected_ids.append(session_id)
            if session_id in busy_ids:
                record.active_s = now_s
    return sorted(disconnected_ids, key=lambda session_id: _records[session_id].connected_s)


def _measure_total_bytes(jobs: SessionJobs) -> int:
    """The memory of all workspaces. A buffer that several of them share counts once."""
    now_s = time.monotonic()
    buffers: dict[int, int] = {}
    for session_id, record in list(_records.items()):
        # The state can still change in the interval after the session was last seen active.
        is_outdated = record.measured_s < record.active_s + 2 * _MONITOR_INTERVAL_S
        if is_outdated and now_s - record.measured_s >= _MEASUREMENT_INTERVAL_S:
            roots = streamlit_internals.get_session_objects(session_id)
            record.buffers, record.measured_s = memory.find_buffers(roots, excluded=[jobs]), now_s
        buffers |= record.buffers
    return sum(buffers.values())

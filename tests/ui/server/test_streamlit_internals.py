"""The private API, and the session monitor that uses it, against a real Streamlit runtime."""

import asyncio
import gc
import logging
import sys
import threading
import time
import weakref
from contextlib import asynccontextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import streamlit as st
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.runtime import Runtime, RuntimeConfig
from streamlit.runtime.memory_media_file_storage import MemoryMediaFileStorage
from streamlit.runtime.memory_uploaded_file_manager import MemoryUploadedFileManager

from ui import jobs
from ui.jobs.queue import JobQueue
from ui.server import sessions, streamlit_internals

TIMEOUT_S = 30
SCRIPT_RUNS = {}  # what `run_page` created, by session id


def run_page():
    """Reference one object each from the session state, a widget callback and a fragment."""
    sessions.register_session()
    in_state, in_callback, in_fragment = objects = [threading.Event() for _ in range(3)]
    st.session_state["object"] = in_state
    st.session_state["samples"] = np.ones(1_000_000)[:1]  # a view, which keeps 8 MB alive
    st.button("Button", on_click=in_callback.set)
    st.fragment(lambda: st.text(str(in_fragment.is_set())))()
    SCRIPT_RUNS[streamlit_internals.get_session_id()] = SimpleNamespace(
        references=[weakref.ref(item) for item in objects],
        job=jobs.submit_job(run_until_cancelled, memory_bytes=1),
    )


def run_until_cancelled(job):
    while True:
        job.report_progress(0)
        time.sleep(0.01)


class Client:
    """The browser's end of a session."""

    client_context = None

    def __init__(self):
        self.script_finished = asyncio.Event()

    def write_forward_msg(self, message):
        if message.WhichOneof("type") == "script_finished":
            self.script_finished.set()


@pytest.fixture
def start_runtime(tmp_path, monkeypatch):
    script = tmp_path / "script.py"
    script.write_text(f"import sys\nsys.modules[{__name__!r}].run_page()\n")
    monkeypatch.setattr(Runtime, "_instance", None)  # a singleton, which other tests must not inherit
    monkeypatch.setattr(sessions, "_records", {})
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # a script replaces it

    @asynccontextmanager
    async def start():
        runtime = Runtime(
            RuntimeConfig(
                script_path=str(script),
                media_file_storage=MemoryMediaFileStorage("/media"),
                uploaded_file_manager=MemoryUploadedFileManager("/upload"),
            )
        )
        await runtime.start()
        try:
            yield runtime
        finally:
            runtime.stop()
            await runtime.stopped

    yield start
    while SCRIPT_RUNS:
        SCRIPT_RUNS.popitem()[1].job.cancel_event.set()


def request_rerun(runtime, session_id, fragment_id=""):
    runtime.handle_backmsg(session_id, BackMsg(rerun_script={"fragment_id": fragment_id}))


async def open_session(runtime):
    client = Client()
    session_id = runtime.connect_session(client, user_info={})
    request_rerun(runtime, session_id)
    await asyncio.wait_for(client.script_finished.wait(), TIMEOUT_S)
    return session_id


def count_reachable_objects(session_id):
    gc.collect()
    return sum(reference() is not None for reference in SCRIPT_RUNS[session_id].references)


async def wait_until(condition):
    async with asyncio.timeout(TIMEOUT_S):
        while not condition():
            await asyncio.sleep(0.1)


def test_session_id_and_connection_state_match_the_runtime(start_runtime):
    async def check():
        async with start_runtime() as runtime:
            session_id = await open_session(runtime)
            assert list(SCRIPT_RUNS) == [session_id]
            assert streamlit_internals.get_session_id() == ""
            assert streamlit_internals.is_session_connected(session_id)
            runtime.disconnect_session(session_id)
            assert not streamlit_internals.is_session_connected(session_id)

    asyncio.run(check())


def test_only_an_expired_session_loses_its_jobs_and_state(start_runtime, monkeypatch):
    monkeypatch.setenv("BSSCORE_KEEP_S", "0.1")

    async def check():
        async with start_runtime() as runtime, sessions.manage_lifespan(jobs.QUEUE):
            connected, disconnected = await open_session(runtime), await open_session(runtime)
            runtime.disconnect_session(disconnected)
            assert count_reachable_objects(disconnected) == 3
            await wait_until(lambda: SCRIPT_RUNS[disconnected].job.state == "cancelled")
            await wait_until(lambda: count_reachable_objects(disconnected) == 0)
            assert count_reachable_objects(connected) == 3
            assert not SCRIPT_RUNS[connected].job.finished

    asyncio.run(check())


def test_the_longest_disconnected_session_is_evicted_when_memory_is_short(start_runtime, monkeypatch):
    monkeypatch.setattr(jobs, "QUEUE", JobQueue(worker_count=4, memory_bytes=28_000_000))
    monkeypatch.setattr(sessions, "_MIN_RETENTION_S", 0)
    monkeypatch.setattr(sessions, "_MONITOR_INTERVAL_S", 0.05)

    async def check():
        async with start_runtime() as runtime, sessions.manage_lifespan(jobs.QUEUE):
            connected, newer, older = [await open_session(runtime) for _ in range(3)]
            for session_id in older, newer:
                runtime.disconnect_session(session_id)
                await asyncio.sleep(0.3)
            assert not any(run.job.finished for run in SCRIPT_RUNS.values())  # 24 MB fit in the budget
            await open_session(runtime)
            await wait_until(lambda: count_reachable_objects(older) == 0)
            assert count_reachable_objects(newer) == count_reachable_objects(connected) == 3
            assert not SCRIPT_RUNS[newer].job.finished

    asyncio.run(check())


def test_a_rerun_of_a_removed_fragment_is_not_logged(start_runtime, monkeypatch, caplog):
    logger = logging.getLogger("streamlit.runtime.app_session")
    monkeypatch.setattr(logger, "filters", [])
    monkeypatch.setattr(logger, "handlers", [caplog.handler])

    async def check():
        async with start_runtime() as runtime:
            session_id = await open_session(runtime)
            with caplog.at_level(logging.INFO, logger.name):
                request_rerun(runtime, session_id, "before-filter")
                streamlit_internals.suppress_stale_fragment_log()
                request_rerun(runtime, session_id, "after-filter")

    asyncio.run(check())
    assert "before-filter" in caplog.text and "after-filter" not in caplog.text

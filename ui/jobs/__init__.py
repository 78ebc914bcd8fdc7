"""Submits a page's expensive work to the server's job queue."""

from collections.abc import Callable
from typing import cast

import streamlit as st

from bsscore import InputError
from bsscore.util.limits import get_limits
from bsscore.util.resources import get_cpu_count
from ui.jobs.queue import Job, JobQueue
from ui.server.streamlit_internals import get_session_id

__all__ = ["QUEUE", "Job", "defer_job", "get_poll_interval_s", "run_job", "submit_job"]


# Each job is multithreaded, so more workers would only make every job slower.
QUEUE = JobQueue(worker_count=max(2, get_cpu_count() // 4), memory_bytes=get_limits().memory_bytes)


def get_poll_interval_s() -> float:
    """Return the interval between polls of a job. It grows with the sessions, as each poll costs CPU time."""
    return max(0.6, QUEUE.session_count / 10)


def submit_job[T](work: Callable[[Job[T]], T], *, memory_bytes: int) -> Job[T]:
    """Queue `work(job)` and return the job immediately. Store it in the session state, and poll it.

    work: runs on another thread, so it must not use Streamlit.
    memory_bytes: its peak memory.
    Raises InputError if the queue is full or `memory_bytes` exceeds the limit per job.
    """
    return QUEUE.submit(work, session_id=get_session_id(), memory_bytes=memory_bytes)


def run_job[T](work: Callable[[Job[T]], T], *, memory_bytes: int, label: str) -> T:
    """Queue brief work, as `submit_job` does, and block until it returns its result.

    label: of the progress bar that appears after 0.25 s.
    Raises InputError if the work fails. A rerun in the meantime cancels it.
    """
    job = submit_job(work, memory_bytes=memory_bytes)
    progress_bar = st.empty()
    try:
        while not job.wait(0.25):
            progress_bar.progress(job.fraction, f"{label} · {job.status}")
    finally:
        job.cancel_event.set()
    progress_bar.empty()
    return _get_result(job)


def defer_job[**P, T](generate: Callable[P, T], *, memory_bytes: int) -> Callable[P, T]:
    """Wrap `generate` for a download button, so that a call on any thread runs as this session's job.

    memory_bytes: its peak memory.
    Returns a blocking function, which raises InputError if the job is rejected, fails or is cancelled.
    """
    session_id = get_session_id()

    def run_queued(*args: P.args, **kwargs: P.kwargs) -> T:
        job: Job[T] = QUEUE.submit(
            lambda _: generate(*args, **kwargs), session_id=session_id, memory_bytes=memory_bytes
        )
        job.wait()
        return _get_result(job)

    return run_queued


def _get_result[T](job: Job[T]) -> T:
    if job.state != "done":
        raise InputError(job.error or "The job was cancelled. Try again.")
    return cast(T, job.result)

"""Shows the progress of background jobs, and reruns the page when each one finishes."""

import time
from collections.abc import Callable, Collection, Mapping
from typing import Any
from weakref import WeakSet

import streamlit as st

from bsscore.util.text import escape_markdown
from ui.components.demo_save import is_save_dialog_open
from ui.jobs import Job, get_poll_interval_s

_CANCEL_WAIT_S = 0.3  # most jobs stop sooner, which saves waiting for the next poll


def show_job_progress(jobs: Mapping[str, Job[Any]], *, key: str) -> None:
    """Show the progress or queue position of each of `jobs`, by label, and one button that cancels all."""

    def cancel_jobs() -> None:
        for job in jobs.values():
            job.cancel_event.set()
        deadline = time.monotonic() + _CANCEL_WAIT_S
        for job in jobs.values():
            job.wait(max(deadline - time.monotonic(), 0))

    def show_progress_bars() -> None:
        with st.container(
            horizontal=True, wrap=False, gap="xsmall", vertical_alignment="bottom", key=f"job-progress-{key}"
        ):
            st.button("Cancel", key=f"{key}-cancel", icon=":material/stop:", on_click=cancel_jobs)
            for label, job in jobs.items():
                st.progress(job.fraction, f"{escape_markdown(label)} · {job.status}", width=176)

    if jobs:
        _poll_jobs(jobs.values(), show_progress_bars)


def rerun_after(job: Job[Any]) -> None:
    """Rerun the page when `job` finishes. Shows nothing."""
    _poll_jobs([job], lambda: None)


def _poll_jobs(jobs: Collection[Job[Any]], show_content: Callable[[], None]) -> None:
    is_full_run = True

    @st.fragment(run_every=get_poll_interval_s())
    def check_jobs() -> None:
        # Tracked per job, because a job can finish at any time after the script checked it.
        handled: WeakSet[Job[Any]] = st.session_state.setdefault("handled_jobs", WeakSet())
        # A rerun during the full script run would discard a click on a button further down.
        # One while the Save dialog is open would remount it, and lose keystrokes.
        if not (is_full_run or is_save_dialog_open()) and (
            finished := [job for job in jobs if job.finished and job not in handled]
        ):
            handled.update(finished)
            st.rerun()
        show_content()

    check_jobs()
    is_full_run = False

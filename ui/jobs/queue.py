"""The job queue that runs the expensive work of all sessions.

Sessions are scheduled round-robin. A job whose time slice has expired is preempted at its next progress
report if another job ranks first, so a long job cannot starve short ones and no run time is estimated.
A preempted job keeps its memory, so an eighth of the memory budget is reserved for small jobs.
The jobs of disconnected sessions run only while no job of a connected session does.
"""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any, Literal

from bsscore import Cancelled, InputError
from bsscore.util.resources import get_available_memory_bytes

JobState = Literal["waiting", "running", "done", "failed", "cancelled"]

MAX_JOBS = 400
MAX_JOBS_PER_SESSION = 64
_LARGE_JOBS_BUDGET_FRACTION = 7 / 8
_SMALL_JOB_MAX_FRACTION = 1 / 32


class _CancelEvent(threading.Event):
    """An event that also calls `on_set`, so that the queue removes a waiting job immediately."""

    def __init__(self, on_set: Callable[[], None]) -> None:
        super().__init__()
        self._on_set = on_set

    def set(self) -> None:
        super().set()
        self._on_set()


class Job[T]:
    """One unit of work, created by `JobQueue.submit`. Pages read its attributes and set its cancel event."""

    def __init__(self, queue: JobQueue, session_id: str, memory_bytes: int) -> None:
        self.session_id = session_id
        self.memory_bytes = memory_bytes
        self.cancel_event: threading.Event = _CancelEvent(queue.schedule)
        self.state: JobState = "waiting"
        self.fraction = 0.0
        self.result: T | None = None
        self.error: str | None = None  # a one-line message for the user, if the state is "failed"
        self.paused_s = 0.0  # time spent preempted; subtract it from a measured run time
        self._queue = queue
        self._finished_event = threading.Event()

    @property
    def finished(self) -> bool:
        """Whether the job is done, failed or cancelled."""
        return self._finished_event.is_set()

    @property
    def queue_position(self) -> int | None:
        """The 1-based position among the waiting jobs, or None if the job is not waiting."""
        return self._queue.get_position(self)

    @property
    def status(self) -> str:
        """A short status text for a progress bar."""
        if self.cancel_event.is_set() and not self.finished:
            return "Stopping"  # at its next report, which can be seconds away
        if position := self.queue_position:
            return f"Waiting: position {position} in the queue"
        return f"{self.fraction:.0%}" if self.state == "running" else self.state.capitalize()

    def report_progress(self, fraction: float) -> None:
        """Record the completed `fraction`, from 0 to 1. Call it often: it is the only preemption point.

        Raises Cancelled if the job was cancelled.
        """
        self.fraction = min(max(fraction, 0.0), 1.0)
        self._queue.yield_time_slice(self)

    def wait(self, timeout_s: float | None = None) -> bool:
        """Block until the job has finished or `timeout_s` has elapsed. Returns whether it has finished."""
        return self._finished_event.wait(timeout_s)

    def mark_finished(self, state: JobState) -> None:
        """Set the final `state` and wake the waiting threads. Only the queue calls this, once."""
        self.state = state
        self._finished_event.set()


class JobQueue:
    """Runs at most `worker_count` jobs at a time, whose total declared memory is within `memory_bytes`.

    time_slice_s: how long a job runs before it can be preempted.
    """

    def __init__(self, *, worker_count: int, memory_bytes: int, time_slice_s: float = 2.0) -> None:
        self._worker_count = worker_count
        self._memory_bytes = memory_bytes
        self._time_slice_s = time_slice_s
        self._condition = threading.Condition()
        self._jobs: list[Job[Any]] = []  # unfinished, oldest first
        self._unstarted: dict[Job[Any], Callable[[Job[Any]], Any]] = {}
        self._job_scheduled_s: dict[Job[Any], float] = {}  # start of each started job's latest time slice
        self._session_scheduled_s: dict[str, float] = {}
        self._disconnected_ids: frozenset[str] = frozenset()

    def submit[T](self, work: Callable[[Job[T]], T], *, session_id: str, memory_bytes: int) -> Job[T]:
        """Queue `work(job)` for a session, with a peak memory of `memory_bytes`, and return the job.

        Raises InputError if the queue is full or `memory_bytes` exceeds the limit per job.
        """
        self.check_memory(memory_bytes)
        with self._condition:
            if sum(job.session_id == session_id for job in self._jobs) >= MAX_JOBS_PER_SESSION:
                raise InputError(f"You have {MAX_JOBS_PER_SESSION} jobs queued. Let some finish, or cancel.")
            if len(self._jobs) >= MAX_JOBS:
                raise InputError("The server's queue is full. Try again in a minute.")
            job: Job[T] = Job(self, session_id, memory_bytes)
            self._jobs.append(job)
            self._unstarted[job] = work
            self.schedule()
        return job

    def check_memory(self, memory_bytes: int) -> None:
        """Raise InputError if `memory_bytes` exceeds the limit per job."""
        max_job_bytes = self._memory_bytes * _LARGE_JOBS_BUDGET_FRACTION
        if memory_bytes > max_job_bytes:
            raise InputError(
                f"This needs {memory_bytes / 1e9:.1f} GB of memory, and the server's limit per job is "
                f"{max_job_bytes / 1e9:.1f} GB. Trim the recording or use fewer channels."
            )

    def cancel_all(self, session_id: str) -> None:
        """Cancel every job of the session `session_id`."""
        with self._condition:
            for job in self._jobs[::-1]:
                if job.session_id == session_id:
                    job.cancel_event.set()

    def set_disconnected(self, session_ids: Collection[str]) -> None:
        """Set the sessions whose jobs yield to those of all others."""
        with self._condition:
            self._disconnected_ids = frozenset(session_ids)
            self.schedule()

    def get_session_ids(self) -> set[str]:
        """Return the sessions with a waiting or running job."""
        with self._condition:
            return {job.session_id for job in self._jobs}

    @property
    def session_count(self) -> int:
        """The number of connected sessions with a waiting or running job."""
        return len(self.get_session_ids() - self._disconnected_ids)

    @property
    def unreserved_bytes(self) -> int:
        """The memory budget, less the declared memory of the started jobs that are not cancelled."""
        with self._condition:
            started = [job for job in self._job_scheduled_s if not job.cancel_event.is_set()]
            return self._memory_bytes - sum(job.memory_bytes for job in started)

    def get_position(self, job: Job[Any]) -> int | None:
        """Return the 1-based position of `job` among the waiting jobs, or None if it is not waiting."""
        with self._condition:
            waiting = self._rank_waiting_jobs()
            return waiting.index(job) + 1 if job in waiting else None

    def yield_time_slice(self, job: Job[Any]) -> None:
        """If the time slice of `job` has expired, block until its next one. Raises Cancelled."""
        with self._condition:
            now = time.monotonic()
            if now - self._job_scheduled_s.get(job, now) >= self._time_slice_s:
                job.state = "waiting"
                self.schedule()
                self._condition.wait_for(lambda: job.state == "running" or job.cancel_event.is_set())
                job.paused_s += time.monotonic() - now
        if job.cancel_event.is_set():
            raise Cancelled

    def schedule(self) -> None:
        """Remove the cancelled jobs that never started, and assign the idle workers."""
        with self._condition:
            for dropped in [job for job in self._unstarted if job.cancel_event.is_set()]:
                self._remove_job(dropped, "cancelled")
            while sum(job.state == "running" for job in self._jobs) < self._worker_count and (
                job := self._select_next_job()
            ):
                job.state = "running"
                self._job_scheduled_s[job] = self._session_scheduled_s[job.session_id] = time.monotonic()
                if work := self._unstarted.pop(job, None):
                    threading.Thread(target=self._run_job, args=(job, work), daemon=True).start()
            self._condition.notify_all()

    def _rank_waiting_jobs(self) -> list[Job[Any]]:
        """Waiting jobs in scheduling order: one per session in each round, new jobs before preempted ones."""
        waiting = [job for job in self._jobs if job.state == "waiting"]
        job_counts: Counter[str] = Counter()
        rank = {}
        for job in sorted(waiting, key=lambda job: job not in self._unstarted):
            rank[job] = (
                job.session_id in self._disconnected_ids,
                job_counts[job.session_id],
                self._session_scheduled_s.get(job.session_id, 0.0),
            )
            job_counts[job.session_id] += 1
        return sorted(waiting, key=rank.__getitem__)

    def _select_next_job(self) -> Job[Any] | None:
        """The first waiting job that fits in memory. Large jobs start in order, to prevent starvation."""
        max_small_bytes = self._memory_bytes * _SMALL_JOB_MAX_FRACTION
        reserved_bytes = [job.memory_bytes for job in self._job_scheduled_s]
        free_bytes = self._memory_bytes - sum(reserved_bytes)
        large_free_bytes = self._memory_bytes * _LARGE_JOBS_BUDGET_FRACTION - sum(
            n for n in reserved_bytes if n > max_small_bytes
        )
        running_ids = {job.session_id for job in self._jobs if job.state == "running"}
        for job in self._rank_waiting_jobs():
            if job.session_id in self._disconnected_ids and running_ids - self._disconnected_ids:
                break
            is_small = job.memory_bytes <= max_small_bytes
            available_bytes = free_bytes if is_small else min(free_bytes, large_free_bytes)
            if job not in self._unstarted or job.memory_bytes <= available_bytes:
                return job
            if not is_small:
                large_free_bytes = 0
        return None

    def _run_job[T](self, job: Job[T], work: Callable[[Job[T]], T]) -> None:
        state: JobState = "failed"
        try:
            # The budget excludes the sessions' recordings and results, and other processes.
            if job.memory_bytes > get_available_memory_bytes():
                raise MemoryError
            job.result = work(job)
            job.fraction, state = 1.0, "done"
        except Cancelled:
            state = "cancelled"
        except InputError as error:
            job.error = str(error)
        except MemoryError:
            job.error = "The server is out of memory. Try later, trim the recording or use fewer channels."
        except Exception as error:
            logging.getLogger(__name__).exception("A job failed")
            job.error = (
                f"The job failed unexpectedly ({type(error).__name__}). The server's log has the details."
            )
        finally:
            with self._condition:
                self._remove_job(job, state)
                self.schedule()

    def _remove_job(self, job: Job[Any], state: JobState) -> None:
        self._jobs.remove(job)
        self._unstarted.pop(job, None)
        self._job_scheduled_s.pop(job, None)
        if all(other.session_id != job.session_id for other in self._jobs):
            self._session_scheduled_s.pop(job.session_id, None)
        job.mark_finished(state)

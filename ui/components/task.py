"""A background job that a page keeps in its session state, with the request that started it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ui import jobs
from ui.components.progress import show_job_progress
from ui.components.widgets import show_error
from ui.jobs import warmup


@dataclass(frozen=True)
class BackgroundTask[T]:
    """A job with a result of type T, and its request."""

    job: jobs.Job[T]
    request: Any  # compared with the form, to tell whether the result is out of date

    @classmethod
    def start(
        cls,
        work: Callable[[Callable[[float], None]], T],
        *,
        memory_bytes: int,
        request: Any = None,
        previous_task: BackgroundTask[Any] | None = None,
    ) -> BackgroundTask[T]:
        """Queue `work(report_progress)` and return the task.

        memory_bytes: its peak memory.
        request: stored in the task.
        previous_task: a task to cancel once this one is queued.
        Raises InputError if the queue rejects the job.
        """
        task = cls(
            jobs.submit_job(
                warmup.wait_for_kernels(lambda job: work(job.report_progress)), memory_bytes=memory_bytes
            ),
            request,
        )
        if previous_task:
            previous_task.job.cancel_event.set()
        return task

    def show(self, label: str, *, key: str) -> T | None:
        """Return the result. If there is none, show the progress under `label`, or the error."""
        if not self.job.finished:
            show_job_progress({label: self.job}, key=key)
            return None
        show_error(self.job.error)
        return self.job.result

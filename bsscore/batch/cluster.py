"""Run trials on Dask. Scenes, plug-ins and results are sent with the tasks, never through files."""

import queue
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from uuid import uuid4

from dask.typing import Key
from distributed import Client, Future, KilledWorker, Scheduler, SchedulerPlugin
from distributed.client import ClosedClientError
from distributed.scheduler import NoValidWorkerError, NoWorkerError

from bsscore import __version__
from bsscore.batch.results_csv import Row
from bsscore.batch.thread_limits import limit_to_one_thread
from bsscore.batch.trials import Trial, TrialResult, TrialRunner
from bsscore.methods import load_plugin
from bsscore.scene import Scene
from bsscore.util.errors import InputError

TASKS_PER_THREAD = 2  # one running and one queued; bounds memory independently of the scene count
_KEY_PREFIX = "bsscore-"
_RESUME_HINT = "Finished rows are kept: run the same command to resume."
_PLUGIN_LOCK = threading.Lock()


@dataclass(frozen=True)
class WorkerConfig:
    """The batch-wide parameters that are sent with each trial.

    keep_audio: whether results include the separated sources as WAV bytes.
    version: the client's bsscore version, which the worker's must equal.
    """

    keep_audio: bool
    plugins: tuple[bytes, ...]  # the source of each file in $BSSCORE_METHODS
    version: str


@dataclass(frozen=True)
class BatchTask:
    """One trial on one scene."""

    scene: Scene
    trial: Trial
    columns: Row  # CSV cells that identify the trial; they stay on the client


def run_tasks(
    client: Client, tasks: Iterable[BatchTask], config: WorkerConfig, on_thread_count: Callable[[int], None]
) -> Iterator[tuple[BatchTask, TrialResult]]:
    """Run `tasks` on the cluster of `client`, and yield (task, result) in completion order.

    tasks: consumed lazily, as worker slots become free.
    on_thread_count: called with the cluster's total thread count, at least about once a second.
    Raises InputError if the scheduler is lost, its no-workers timeout expires, or the cluster cannot
    import this version of bsscore.
    """
    with _translate_connection_errors(), _translate_cluster_errors():
        client.register_plugin(_WorkerRestrictionPlugin(), name="bsscore")
    pending_tasks, submitted = iter(tasks), _SubmittedTasks(client, config)
    while True:
        with _translate_connection_errors():
            thread_counts = client.nthreads()
        on_thread_count(sum(thread_counts.values()))
        for worker in submitted.list_free_slots(thread_counts):
            if task := next(pending_tasks, None):
                with _translate_connection_errors():
                    submitted.submit_task(task, worker)
        if not submitted:
            return
        with _translate_connection_errors():
            yield from submitted.collect_results()


@contextmanager
def _translate_connection_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, CancelledError, ClosedClientError) as error:
        raise InputError(f"The Dask scheduler is gone: the connection was lost. {_RESUME_HINT}") from error


@contextmanager
def _translate_cluster_errors() -> Iterator[None]:
    try:
        yield
    except InputError, OSError, CancelledError, ClosedClientError:
        raise
    except (NoWorkerError, NoValidWorkerError) as error:
        raise InputError(f"The cluster has no workers left. {_RESUME_HINT}") from error
    except Exception as error:
        raise InputError(
            f"The cluster cannot run bsscore ({type(error).__name__}: {error}). "
            f"Install bsscore {__version__} for the scheduler and every worker."
        ) from error


class _WorkerRestrictionPlugin(SchedulerPlugin):
    """Clear the worker restriction of a bsscore task that enters the "no-worker" state.

    When a worker joins, Dask ignores `allow_other_workers` for such tasks, so one that prefers a dead
    worker would never run.
    """

    idempotent = True  # batches on the same scheduler share one instance

    async def start(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler

    def transition(self, key: Key, start: str, finish: str, *_: object, **__: object) -> None:
        if finish == "no-worker" and str(key).startswith(_KEY_PREFIX):
            self._scheduler.set_restrictions({key: None})


class _SubmittedTasks:
    """The tasks that have been submitted to the scheduler and not yet collected."""

    def __init__(self, client: Client, config: WorkerConfig) -> None:
        self._client, self._config = client, config
        # Future -> its task and the address of its preferred worker.
        self._tasks: dict[Future[TrialResult], tuple[BatchTask, str | None]] = {}
        self._finished_futures: queue.SimpleQueue[Future[TrialResult]] = queue.SimpleQueue()
        self._scene_future: tuple[Scene, Future[TrialRunner]] | None = None

    def __len__(self) -> int:
        return len(self._tasks)

    def list_free_slots(self, thread_counts: dict[str, int]) -> list[str | None]:
        """Return one worker address per task to submit, least loaded first. None means any worker.

        thread_counts: by worker address. Dask's own placement prefers data locality: it queues all of a
        scene's tasks on the worker that holds the scene, while the others are idle.
        """
        if not thread_counts:  # queue one task until the first worker joins
            return [] if self._tasks else [None]
        task_counts = Counter(worker for _, worker in self._tasks.values())
        slots = [
            (slot_index / thread_count, worker)
            for worker, thread_count in thread_counts.items()
            for slot_index in range(task_counts[worker], TASKS_PER_THREAD * thread_count)
        ]
        return [worker for _, worker in sorted(slots)]

    def submit_task(self, task: BatchTask, worker: str | None = None) -> None:
        """Submit `task`, preferring the address `worker`. The tasks of a scene share a TrialRunner."""
        submit = partial(self._client.submit, workers=worker, allow_other_workers=bool(worker))
        # A task rather than scattered data: the scheduler can recompute it if its worker dies.
        if self._scene_future is None or self._scene_future[0] is not task.scene:
            self._scene_future = task.scene, submit(TrialRunner, task.scene, key=_generate_key("scene"))
        future = submit(_run_trial, self._scene_future[1], task.trial, self._config, key=_generate_key("run"))
        self._tasks[future] = task, worker
        future.add_done_callback(self._finished_futures.put)

    def collect_results(self) -> Iterator[tuple[BatchTask, TrialResult]]:
        """Wait up to 1 s for a task to finish, and yield (task, result) for all finished tasks."""
        killed_tasks: list[BatchTask] = []
        while self._tasks:
            try:
                future = self._finished_futures.get(timeout=1)
            except queue.Empty:
                if killed_tasks:
                    continue
                break
            task, _ = self._tasks.pop(future)
            if (result := _get_result(future)) is None:
                killed_tasks.append(task)
            else:
                yield task, result
            if not killed_tasks and self._finished_futures.empty():
                break
        # KilledWorker is raised for every task that a dead worker held. Retry each in isolation.
        for task in killed_tasks:
            self._scene_future = None
            self.submit_task(task)
            self._tasks.pop(future := self._finished_futures.get())
            error_message = "The worker died on every attempt at this run. It may need more memory."
            yield task, _get_result(future) or TrialResult.from_error(error_message)


def _generate_key(kind: str) -> str:
    return f"{_KEY_PREFIX}{kind}-{uuid4()}"


def _get_result(future: Future[TrialResult]) -> TrialResult | None:
    """Return the task's result, or None if Dask failed it with KilledWorker."""
    with _translate_cluster_errors(), suppress(KilledWorker):
        return future.result()
    return None


def _run_trial(runner: TrialRunner, trial: Trial, config: WorkerConfig) -> TrialResult:
    """Run `trial` on a worker, single-threaded, because Dask runs one task per worker thread."""
    if config.version != __version__:
        raise InputError(
            f"A worker has bsscore {__version__}, not {config.version}. Install one version on all workers."
        )
    with _PLUGIN_LOCK:
        _load_plugins(config.plugins)
    with limit_to_one_thread():
        return runner.run(trial, keep_audio=config.keep_audio)


@lru_cache(maxsize=1)
def _load_plugins(sources: tuple[bytes, ...]) -> tempfile.TemporaryDirectory[str]:
    """Load the client's plug-ins. The cache keeps their directory, where numba reads the source."""
    directory = tempfile.TemporaryDirectory(prefix="bsscore-")
    for index, source in enumerate(sources):
        path = Path(directory.name, f"plugin_{index}.py")
        path.write_bytes(source)
        load_plugin(path)
    return directory

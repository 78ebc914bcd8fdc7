"""Limit a Dask worker's thread pools while trials run on it, and restore them afterwards.

bsscore's thread count and OpenBLAS's are process-wide, so concurrent trials share one reference-counted
limit. threadpoolctl lets only the thread that limited OpenBLAS restore it, and the first trial to start
need not be the last to finish, so a dedicated thread does both. OpenMP and MKL limits are thread-local, so
each trial also limits its own thread.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_info, threadpool_limits

from bsscore.util.threads import set_thread_count


class _ProcessLimit:
    """The process-wide limit, as a context manager that any number of threads can be inside."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="bsscore-limits")
        self._reference_count = 0  # this and the stack are accessed only from the executor's thread
        self._restore_stack = ExitStack()

    def __enter__(self) -> None:
        self._executor.submit(self._acquire_limit).result()

    def __exit__(self, *_: object) -> None:
        self._executor.submit(self._release_limit).result()

    def _acquire_limit(self) -> None:
        is_first = self._reference_count == 0
        # A running trial may have loaded another library since the first one started.
        if is_first or any(pool["num_threads"] != 1 for pool in threadpool_info()):
            self._restore_stack.enter_context(threadpool_limits(1))
        if is_first:
            self._restore_stack.callback(set_thread_count, set_thread_count(1))
        self._reference_count += 1

    def _release_limit(self) -> None:
        self._reference_count -= 1
        if self._reference_count == 0:
            self._restore_stack.close()


_PROCESS_LIMIT = _ProcessLimit()


@contextmanager
def limit_to_one_thread() -> Iterator[None]:
    """Limit bsscore, BLAS and OpenMP to one thread until the last concurrent block exits."""
    with _PROCESS_LIMIT, threadpool_limits(1):
        yield

"""One thread pool for every run in the process.

Kernels release the GIL and claim their work block by block, so several runs can share the pool safely.
numba's own `parallel=True` cannot be used: without OpenMP or TBB, two threads in it abort the process.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from bsscore.util.errors import InputError
from bsscore.util.resources import get_cpu_count

MAX_THREADS = 16

_pool = ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="bsscore")
_thread_count_override: int | None = None


def set_thread_count(n_threads: int | None) -> int | None:
    """Set the number of threads that a run uses. None restores $BSSCORE_THREADS, or else one per core.

    Returns the previous setting, which restores the old behaviour when passed back.
    """
    global _thread_count_override
    previous, _thread_count_override = _thread_count_override, n_threads
    return previous


def get_thread_count() -> int:
    """Return the number of threads that a run uses, at most `MAX_THREADS`.

    Raises InputError if the configured count is not a positive integer.
    """
    requested = str(_thread_count_override or os.environ.get("BSSCORE_THREADS") or get_cpu_count())
    if not requested.isdecimal() or int(requested) < 1:
        raise InputError(f"The thread count is {requested!r}. Set BSSCORE_THREADS to 1 or more.")
    return min(int(requested), MAX_THREADS)


def run_on_threads(function: Callable[[int], object], n_threads: int) -> None:
    """Call `function(thread_index)` on the calling thread and on up to `n_threads - 1` pool threads.

    The calls must consume one shared work queue: those not started when `function(0)` returns are cancelled.
    """
    futures = [_pool.submit(function, thread_index) for thread_index in range(1, n_threads)]
    try:
        function(0)
    finally:
        for future in futures:
            if not future.cancel():
                future.result()


def run_in_parallel(function: Callable[[int], object], count: int) -> None:
    """Call `function(0)` to `function(count - 1)` on the pool. For NumPy code that releases the GIL."""
    indices = iter(range(count))
    run_on_threads(lambda _: [function(index) for index in indices], min(get_thread_count(), count))


def _recreate_pool() -> None:
    """A forked child inherits the pool without its threads."""
    global _pool
    _pool = ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="bsscore")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_recreate_pool)

import ctypes
import ctypes.util
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy  # noqa: F401  (loads BLAS)
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from bsscore.batch.thread_limits import limit_to_one_thread
from bsscore.util.threads import get_thread_count


def test_the_environment_variable_applies_again_after_an_exception(monkeypatch):
    monkeypatch.setenv("BSSCORE_THREADS", "3")
    with pytest.raises(KeyError), limit_to_one_thread():
        assert get_thread_count() == 1
        raise KeyError
    monkeypatch.setenv("BSSCORE_THREADS", "5")
    assert get_thread_count() == 5


def test_the_thread_local_openmp_limit_is_applied_and_restored():
    if not (library_name := ctypes.util.find_library("gomp")):
        pytest.skip("libgomp is not installed")
    openmp = ctypes.CDLL(library_name)
    assert "openmp" in {pool["user_api"] for pool in threadpool_info()}

    def read_thread_counts():
        openmp.omp_set_num_threads(3)
        with limit_to_one_thread():
            limited_count = openmp.omp_get_max_threads()
        return limited_count, openmp.omp_get_max_threads()

    with limit_to_one_thread(), ThreadPoolExecutor(1) as executor:
        assert executor.submit(read_thread_counts).result() == (1, 3)


@pytest.mark.parametrize("exit_order", [(0, 1), (1, 0)], ids=["fifo", "lifo"])
def test_the_limits_apply_until_the_last_overlapping_block_exits(monkeypatch, exit_order):
    def get_thread_counts():
        blas_pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
        return get_thread_count(), {pool["num_threads"] for pool in blas_pools}

    monkeypatch.setenv("BSSCORE_THREADS", "5")
    with threadpool_limits(None), ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        with ThreadPoolExecutor(1) as setup_executor:  # its thread must exit, or it keeps control of OpenBLAS
            setup_executor.submit(threadpool_limits, 3, "blas").result()
        assert get_thread_counts() == (5, {3})
        executors, stacks = (first, second), (ExitStack(), ExitStack())
        for executor, stack in zip(executors, stacks, strict=True):
            executor.submit(stack.enter_context, limit_to_one_thread()).result()
        counts_after_exit = []
        for index in exit_order:
            executors[index].submit(stacks[index].close).result()
            counts_after_exit.append(get_thread_counts())
    assert counts_after_exit == [(1, {1}), (5, {3})]

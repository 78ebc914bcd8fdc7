"""Connect to Dask: the user's scheduler, or a loopback cluster that is stopped with the batch."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker

import dask
from distributed import Client, LocalCluster, Security
from distributed.comm.addressing import get_address_host_port
from distributed.utils import silence_logging_cmgr

from bsscore.util.errors import InputError

CONNECT_TIMEOUT_S = 10
STOP_TIMEOUT_S = 1  # after which a worker is killed, so that Ctrl-C does not wait for a run to end
_DASK_CONFIG = {
    "distributed.admin.large-graph-warning-threshold": "1TB",  # tasks contain scenes by design
    "distributed.admin.low-level-log-length": 0,  # the default retains 1,000 messages, scenes included
    # By default Dask removes a local worker that is down 15 s after it died, even if it ran in between.
    "distributed.deploy.lost-worker-timeout": "365d",
    "distributed.scheduler.no-workers-timeout": "5m",  # longer than any restart of a local worker
    # With Dask's default, every large allocation is mapped and page-faulted again.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    # Only the dashboard uses these, and they wake every process 50 to 100 times a second.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
}


def check_address(scheduler: str) -> None:
    """Validate the address `scheduler`. With a malformed one, Dask's client hangs when it closes.

    Raises InputError if it has no host or valid port, or uses tls:// without configured certificates.
    """
    try:
        host, port = get_address_host_port(scheduler)
    except ValueError:
        host, port = "", 0
    if not host or not 0 < port < 2**16:
        raise InputError(f"{scheduler!r} is not a Dask scheduler's address. Write it like tcp://HOST:8786.")
    if scheduler.startswith("tls://") and not Security().get_connection_args("client")["ssl_context"]:
        raise InputError(f"{scheduler} needs certificates. Set distributed.comm.tls in Dask's configuration.")


@contextmanager
def connect_client(scheduler: str | None, n_workers: int) -> Iterator[Client]:
    """Yield a client of the address `scheduler`, or if None, of a new local cluster of `n_workers` processes.

    Raises InputError if the connection takes over CONNECT_TIMEOUT_S, or a local worker fails to start.
    """
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_DASK_CONFIG))
        stack.enter_context(silence_logging_cmgr(logging.CRITICAL))  # these errors become InputError
        address = scheduler or stack.enter_context(_open_local_cluster(n_workers))
        try:
            client = Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
        except OSError as error:
            raise InputError(
                f"No Dask scheduler answers at {address} ({error}). Check the address and the scheduler."
            ) from error
        yield stack.enter_context(client)


@contextmanager
def _open_local_cluster(n_workers: int) -> Iterator[str]:
    clusters: list[LocalCluster] = []
    try:
        try:
            _call_with_sigint_blocked(lambda: clusters.append(_start_cluster(n_workers)))
        except RuntimeError as error:
            raise InputError(
                "A local worker exited during startup. Memory may be insufficient, or a script "
                'calls the batch outside `if __name__ == "__main__":`.'
            ) from error
        yield clusters[0].scheduler_address
    finally:
        if clusters:
            _call_with_sigint_blocked(lambda: _stop_cluster(clusters[0]))


def _start_cluster(n_workers: int) -> LocalCluster:
    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        # Dask always serves a few HTTP routes. Without a dashboard address it binds port 8787 for them.
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        memory_limit=0,  # a per-worker limit would reject a long scene that fits in total memory
        silence_logs=logging.CRITICAL,
        preload=["import atexit, gc; atexit.register(gc.freeze)"],  # see `cli.main`
    )


def _stop_cluster(cluster: LocalCluster) -> None:
    async def stop_workers() -> None:
        await asyncio.gather(*(nanny.close(timeout=STOP_TIMEOUT_S) for nanny in cluster.workers.values()))

    with cluster:
        cluster.sync(stop_workers)


def _call_with_sigint_blocked(function: Callable[[], None]) -> None:
    """Run `function` to completion despite SIGINT, which stays blocked in the processes that it starts.

    A terminal sends SIGINT to the whole process group, and each worker would print a traceback.
    """

    def block_sigint() -> None:
        if sys.platform != "win32":
            _start_resource_tracker()  # first, because starting it unblocks the signal
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])

    with ThreadPoolExecutor(1, initializer=block_sigint) as executor:
        executor.submit(function).result()


def _start_resource_tracker() -> None:
    """Start the process that unlinks Dask's semaphores after a kill, with its warning suppressed."""
    previous_filters = os.environ.get("PYTHONWARNINGS", "")
    os.environ["PYTHONWARNINGS"] = f"{previous_filters},ignore:resource_tracker:UserWarning"
    try:
        resource_tracker.ensure_running()
    finally:
        os.environ["PYTHONWARNINGS"] = previous_filters  # Python treats an empty value as unset

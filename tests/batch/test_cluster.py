"""The command against real processes, some of which are killed."""

import itertools
import json
import os
import signal
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from distributed import Client

from bsscore import InputError, __version__
from bsscore.batch import cluster, connection
from bsscore.batch.trials import Trial
from tests.support.batch import get_trial_keys, make_scene, read_rows, start_process, wait_until, write_scenes

LOOPBACK_OPTIONS = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")

# The first process to find the file `hold` renames it with its PID and blocks, so a kill interrupts a run.
PLUGIN_SOURCE = """
import os, pathlib, time
from threadpoolctl import threadpool_info
from bsscore.methods import METHODS, Method
from bsscore.util.threads import get_thread_count

def run_blocking(task):
    assert get_thread_count() == 1 and all(pool["num_threads"] == 1 for pool in threadpool_info())
    try:
        os.rename({directory!r} + "/hold", {directory!r} + f"/held-{{os.getpid()}}")
        time.sleep(600)
    except FileNotFoundError:
        return METHODS["iva"].run(task, **METHODS["iva"].complete_settings({{"iterations": 5}}))

MINE = Method("mine", "Mine", run_blocking)
FATAL = Method("fatal", "Fatal", lambda task: os._exit(1))
"""


@pytest.fixture
def launch_module(tmp_path):
    """Starts `python -m ...` in a subdirectory, and kills the remaining processes at teardown."""
    (tmp_path / "client").mkdir()
    (tmp_path / "client" / "mine.py").write_text(PLUGIN_SOURCE.format(directory=str(tmp_path)))
    with ExitStack() as stack:

        def launch_module(directory_name, *command, **environment):
            (tmp_path / directory_name).mkdir(exist_ok=True)
            process = stack.enter_context(
                start_process(*command, cwd=tmp_path / directory_name, **environment)
            )
            stack.callback(kill_process_tree, process)
            return process

        yield launch_module


def kill_process_tree(process):
    if process.poll() is None:
        for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
            member.kill()


def start_batch(launch_module, *options, **environment):
    return launch_module(
        "client", "bsscore", "batch", "scenes", *options, BSSCORE_METHODS="mine.py", **environment
    )


def wait_for_exit(process, expected_status=0):
    _, stderr = process.communicate(timeout=300)
    assert process.returncode == expected_status, stderr
    assert "Traceback" not in stderr
    return stderr


def block_one_run(directory):
    """Wait for some rows, then block a worker in the middle of a run. Returns its PID."""
    results = directory / "client" / "results.csv"
    wait_until(lambda: results.exists() and read_rows(results))
    (directory / "hold").touch()
    wait_until(lambda: list(directory.glob("held-*")))
    (flag := next(directory.glob("held-*"))).unlink()
    return int(flag.name.removeprefix("held-"))


def build_expected_keys(n_scenes, n_seeds):
    scenes = [f"scene-{n + 1}" for n in range(n_scenes)]
    return sorted(itertools.product(scenes, ["mine"], map(str, range(n_seeds)), "12"))


def start_scheduler(launch_module, scheduler_file):
    """Return the scheduler's process and address."""
    options = (*LOOPBACK_OPTIONS, "--port", 0, "--scheduler-file", scheduler_file)
    scheduler = launch_module("remote", "distributed.cli.dask_scheduler", *options)
    wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
    return scheduler, json.loads(scheduler_file.read_text())["address"]


def start_worker(launch_module, address, n_threads):
    options = (*LOOPBACK_OPTIONS, "--no-nanny", "--nthreads", n_threads)
    return launch_module("remote", "distributed.cli.dask_worker", address, *options)


def test_a_real_scheduler_survives_losing_one_of_two_workers(launch_module, tmp_path):
    """The relative paths of the scenes and the plug-in do not resolve in the workers' directory."""
    write_scenes(tmp_path / "client" / "scenes", 6)
    scheduler, address = start_scheduler(launch_module, tmp_path / "scheduler.json")
    workers = [start_worker(launch_module, address, n_threads) for n_threads in (1, 2)]
    batch_process = start_batch(
        launch_module, "--method", "mine", "--seeds", 10, "--scheduler", address, "--keep-audio"
    )
    blocked_pid = block_one_run(tmp_path)
    next(worker for worker in workers if worker.pid == blocked_pid).kill()
    wait_for_exit(batch_process)
    rows = read_rows(tmp_path / "client" / "results.csv")
    assert get_trial_keys(rows) == build_expected_keys(6, 10)
    assert all(float(row["sdr_db"]) and (tmp_path / "client" / row["audio"]).is_file() for row in rows)

    batch_process = start_batch(launch_module, "--method", "mine", "--seeds", 20, "--scheduler", address)
    block_one_run(tmp_path)
    scheduler.kill()
    assert "scheduler is gone" in wait_for_exit(batch_process, expected_status=2)


def test_a_new_worker_takes_over_after_the_last_one_died(launch_module, tmp_path):
    write_scenes(tmp_path / "client" / "scenes", 3)
    _, address = start_scheduler(launch_module, tmp_path / "scheduler.json")
    worker = start_worker(launch_module, address, 1)
    batch_process = start_batch(launch_module, "--method", "mine", "--seeds", 10, "--scheduler", address)
    block_one_run(tmp_path)
    worker.kill()
    start_worker(launch_module, address, 1)
    wait_for_exit(batch_process)
    assert get_trial_keys(read_rows(tmp_path / "client" / "results.csv")) == build_expected_keys(3, 10)


# Two trials overlap. One finishes, and the other then checks that the limits still apply.
OVERLAPPING_PLUGIN_SOURCE = """
import itertools, threading, time
from distributed import get_worker
from threadpoolctl import threadpool_info
from bsscore.methods import METHODS, Method
from bsscore.util.threads import get_thread_count

call_indices, barrier = itertools.count(), threading.Barrier(2, timeout=120)

def run_overlapping(task):
    call_index = next(call_indices)
    barrier.wait()
    while call_index == 1 and get_worker().state.executing_count > 1:
        time.sleep(0.01)
    assert {get_thread_count(), *(pool["num_threads"] for pool in threadpool_info())} == {1}
    return METHODS["iva"].run(task, **METHODS["iva"].complete_settings({"iterations": 5}))

MINE = Method("mine", "Mine", run_overlapping)
"""


def test_concurrent_trials_restore_the_thread_limits_of_a_worker(launch_module, tmp_path):
    def set_thread_counts():
        import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS)
        from threadpoolctl import threadpool_limits

        from bsscore.util.threads import set_thread_count

        set_thread_count(5)
        thread = threading.Thread(target=threadpool_limits, args=[3])  # a running thread would own the limit
        thread.start()
        thread.join()

    def get_thread_counts():
        from threadpoolctl import threadpool_info

        from bsscore.util.threads import get_thread_count

        blas_pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
        return get_thread_count(), {pool["num_threads"] for pool in blas_pools}

    write_scenes(tmp_path / "client" / "scenes", 1)
    (tmp_path / "client" / "mine.py").write_text(OVERLAPPING_PLUGIN_SOURCE)
    _, address = start_scheduler(launch_module, tmp_path / "scheduler.json")
    start_worker(launch_module, address, 2)
    with Client(address, set_as_default=False) as client:
        client.wait_for_workers(1, timeout=180)
        client.run(set_thread_counts)
        assert list(client.run(get_thread_counts).values()) == [(5, {3})]
        wait_for_exit(start_batch(launch_module, "--method", "mine", "--seeds", 2, "--scheduler", address))
        assert [row["error"] for row in read_rows(tmp_path / "client" / "results.csv")] == [""] * 4
        assert list(client.run(get_thread_counts).values()) == [(5, {3})]


def test_a_scheduler_without_bsscore_is_reported(launch_module, tmp_path):
    write_scenes(tmp_path / "client" / "scenes", 1)
    (tmp_path / "remote").mkdir()
    (tmp_path / "remote" / "bsscore.py").write_text("raise ModuleNotFoundError('bsscore')")
    _, address = start_scheduler(launch_module, tmp_path / "scheduler.json")
    assert "Install bsscore" in wait_for_exit(
        start_batch(launch_module, "--method", "mine", "--scheduler", address), expected_status=2
    )


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no process groups")
def test_a_local_batch_stays_on_loopback_and_resumes_after_a_kill_and_ctrl_c(launch_module, tmp_path):
    write_scenes(tmp_path / "client" / "scenes", 4)
    options = ("--method", "mine", "--seeds", 10, "--workers", 1)
    batch_process = start_batch(launch_module, *options)
    block_one_run(tmp_path)
    process_tree = [
        psutil.Process(batch_process.pid),
        *psutil.Process(batch_process.pid).children(recursive=True),
    ]
    sockets = [
        connection_info
        for member in process_tree
        for connection_info in member.net_connections()
        if connection_info.status == "LISTEN"
    ]
    assert {connection_info.laddr.ip for connection_info in sockets} == {"127.0.0.1"}
    kill_process_tree(batch_process)
    batch_process.wait()
    earlier_rows = read_rows(tmp_path / "client" / "results.csv")
    batch_process = start_batch(launch_module, *options)
    worker = block_one_run(tmp_path)
    os.killpg(batch_process.pid, signal.SIGINT)
    assert wait_for_exit(batch_process, expected_status=130).endswith("bsscore: Interrupted.\n")
    assert not psutil.pid_exists(worker)
    wait_for_exit(start_batch(launch_module, *options))
    rows = read_rows(tmp_path / "client" / "results.csv")
    assert 0 < len(earlier_rows) < len(rows)
    assert rows[: len(earlier_rows)] == earlier_rows
    assert get_trial_keys(rows) == build_expected_keys(4, 10)

    with (tmp_path / "client" / "mine.py").open("a") as file:
        file.write("# edited\n")
    assert "with plug-ins" in start_batch(launch_module, *options).communicate(timeout=300)[1]


@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGKILL"])
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and /dev/shm")
def test_a_killed_batch_leaves_no_warning_and_no_semaphore(launch_module, tmp_path, signal_name):
    signal_number = getattr(signal, signal_name)
    write_scenes(tmp_path / "client" / "scenes", 4)
    batch_process = start_batch(launch_module, "--method", "mine", "--seeds", 10, "--workers", 1)
    block_one_run(tmp_path)
    memory_maps = Path(f"/proc/{batch_process.pid}/maps").read_text().splitlines()
    inodes = {int(line.split()[4]) for line in memory_maps if "/dev/shm/sem." in line}

    def list_semaphores():
        return [entry.name for entry in os.scandir("/dev/shm") if entry.inode() in inodes]

    assert list_semaphores()
    batch_process.send_signal(signal_number)
    assert "Warning" not in wait_for_exit(batch_process, expected_status=-signal_number)
    assert not list_semaphores()


def test_a_run_that_kills_its_worker_fails_alone(launch_module, tmp_path):
    write_scenes(tmp_path / "client" / "scenes", 1)
    dask_environment = {
        "DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0",
        "DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT": "0s",  # as if each restart took too long for Dask
    }
    wait_for_exit(
        start_batch(
            launch_module, "--method", "fatal", "--method", "mine", "--workers", 1, **dask_environment
        )
    )
    errors = {row["method"]: row["error"] for row in read_rows(tmp_path / "client" / "results.csv")}
    assert errors["mine"] == ""
    assert "worker died" in errors["fatal"]


def test_the_no_workers_timeout_stops_the_batch(monkeypatch):
    monkeypatch.setitem(connection._DASK_CONFIG, "distributed.scheduler.no-workers-timeout", "100ms")
    tasks = [cluster.BatchTask(make_scene(0), Trial("iva", 0), {})]
    with connection.connect_client(None, 1) as client:
        client.retire_workers(list(client.nthreads()), close_workers=True)
        with pytest.raises(InputError, match="no workers left"):
            list(cluster.run_tasks(client, tasks, cluster.WorkerConfig(False, (), __version__), print))


def test_a_missing_main_guard_is_reported(launch_module, tmp_path):
    write_scenes(tmp_path / "client" / "scenes", 1)
    script = "from bsscore.batch.runner import run_batch\nrun_batch('scenes', ['iva'], 'results.csv')"
    (tmp_path / "client" / "script.py").write_text(script)
    _, stderr = launch_module("client", "script").communicate(timeout=300)
    assert "calls the batch outside `if __name__" in stderr.splitlines()[-1]

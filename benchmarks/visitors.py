"""Load test on loopback: errors, leaks between sessions, response times, and retained memory.

    python -m benchmarks.visitors [--visitors 20]

Each client uploads a distinct recording (a synthetic sample at a different offset), runs Compare's
default methods, clicks periodically while waiting, and fetches the audio. Every tenth closes its tab midway,
and every fourth reloads it and must get the same results. Each downloads its table.
The clients use Streamlit's protocol directly, because real browsers would dominate the CPU time.
"""

import argparse
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import psutil

from bsscore.samples import load_sample
from tests.support.server import serve_app
from tests.support.visitor import ProtocolClient

RETENTION_S = 10  # instead of 24 hours, to measure the memory after the workspaces expire
CLICK_INTERVAL_S = 3
RECORDING_S = 10


@dataclass
class SessionResult:
    """What one client observed. has_leak: it received data of another session."""

    errors: list[str]
    clicks_s: list[float] = field(default_factory=list)
    completion_s: float | None = None  # from Run to the last result
    saw_queue_position: bool = False
    has_leak: bool = False
    has_resumed: bool | None = None  # None if it did not reload


def run_session(url, index, scene, barrier):
    """Upload, wait at `barrier` for the other clients, and run. Returns a `SessionResult`."""
    name = f"recording{index:03}"
    recording = np.roll(scene.samples, -index * scene.rate // 3, axis=0)[: RECORDING_S * scene.rate]
    client = ProtocolClient(url)
    result = SessionResult(client.errors)
    try:
        client.upload(f"{name}.wav", recording, scene.rate)
        barrier.wait()
        start = time.monotonic()
        client.click("Run")
        if index % 10 == 9:
            return result
        if index % 4 == 1:
            client.close()
            client = ProtocolClient(url, client.token)
            client.errors = result.errors
            result.has_resumed = name.encode() in client.received_bytes
        next_click = start + CLICK_INTERVAL_S * index / barrier.parties
        while client.poll():
            if time.monotonic() > next_click:
                result.clicks_s.append(client.rerun())
                next_click = time.monotonic() + CLICK_INTERVAL_S
        result.completion_s = time.monotonic() - start
        result.saw_queue_position = b"in the queue" in client.received_bytes
        if name not in client.download_file("Table as CSV").text:
            result.errors.append("The download failed.")
        other_names = [f"recording{other:03}" for other in range(barrier.parties) if other != index]
        saw_other_names = any(other.encode() in client.received_bytes for other in other_names)
        result.has_leak = saw_other_names or not client.has_results_for(recording)
        return result
    except BaseException:
        barrier.abort()
        raise
    finally:
        client.close()


def run_concurrent_sessions(url, n_visitors, server):
    """Return each session's result, the server's peak resident MB, and its MB after all sessions expire."""
    scene, barrier, peak_mb = load_sample("talkers"), threading.Barrier(n_visitors), 0
    with ThreadPoolExecutor(n_visitors) as pool:
        sessions = [pool.submit(run_session, url, index, scene, barrier) for index in range(n_visitors)]
        while not all(session.done() for session in sessions):
            peak_mb = max(peak_mb, server.memory_info().rss / 1e6)
            time.sleep(0.2)
    time.sleep(RETENTION_S + 4)
    return [session.result() for session in sessions], peak_mb, server.memory_info().rss / 1e6


def format_percentiles(seconds):
    """Return the median, 95th percentile and maximum of `seconds`, and their count, as text."""
    median, p95, maximum = np.percentile(seconds, [50, 95, 100])
    return f"median {median:.2f} s, 95 % {p95:.2f} s, worst {maximum:.2f} s ({len(seconds)})"


def main():
    """Print the results. Exits with status 1 after any error or leak."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--visitors", type=int, default=20)
    n_visitors = parser.parse_args().visitors
    with serve_app(env={"BSSCORE_KEEP_S": str(RETENTION_S)}) as url:
        [server] = psutil.Process().children()
        _, _, start_mb = run_concurrent_sessions(url, 1, server)  # warm-up: imports and kernels
        sessions, peak_mb, end_mb = run_concurrent_sessions(url, n_visitors, server)
    errors = [error for session in sessions for error in session.errors]
    leak_count = sum(session.has_leak for session in sessions)
    print(f"{n_visitors} visitors at once, {psutil.cpu_count()} cores")
    clicks_s = [click_s for session in sessions for click_s in session.clicks_s]
    completions_s = [session.completion_s for session in sessions if session.completion_s]
    print(f"Errors (target 0)          {len(errors)}", *errors[:3], sep="\n" if errors else "")
    print(f"Leaks (target 0)           {leak_count}")
    resumed = [session.has_resumed for session in sessions if session.has_resumed is not None]
    print(f"Reloads that kept the work {sum(resumed)} of {len(resumed)}")
    print(f"Saw a queue position       {sum(session.saw_queue_position for session in sessions)}")
    print(f"A click while all run      {format_percentiles(clicks_s)}")
    print(f"Run to last result         {format_percentiles(completions_s)}")
    print(
        f"Memory (target: as before) {start_mb:.0f} MB before, {peak_mb:.0f} at the peak, {end_mb:.0f} after"
    )
    raise SystemExit(bool(errors or leak_count or not all(resumed)))


if __name__ == "__main__":
    main()

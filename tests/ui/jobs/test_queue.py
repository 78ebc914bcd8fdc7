import gc
import random
import threading
import time
import weakref

import pytest

from bsscore import InputError
from ui.jobs.queue import MAX_JOBS, MAX_JOBS_PER_SESSION, JobQueue

TIMEOUT_S = 30


class BlockingWork:
    """Work that reports progress until it is released."""

    def __init__(self):
        self.started, self.release = threading.Event(), threading.Event()

    def __call__(self, job):
        self.started.set()
        while not self.release.wait(0.002):
            job.report_progress(0.5)
        return "released"


def create_queue(*, worker_count=1, time_slice_s=1e9):
    return JobQueue(worker_count=worker_count, memory_bytes=800, time_slice_s=time_slice_s)


def submit_job(queue, work, session_id="a", memory_bytes=1):
    return queue.submit(work, session_id=session_id, memory_bytes=memory_bytes)


def test_sessions_run_round_robin_in_the_order_of_their_queue_positions():
    queue, first, served = create_queue(), BlockingWork(), []
    submit_job(queue, first)
    jobs = {
        name: submit_job(queue, lambda job, name=name: served.append(name), name[0])
        for name in ["a1", "a2", "a3", "b1", "b2", "c1"]
    }
    displayed = sorted(jobs, key=lambda name: jobs[name].queue_position)
    assert jobs["c1"].status == "Waiting: position 2 in the queue"
    first.release.set()
    assert all(job.wait(TIMEOUT_S) for job in jobs.values())
    assert served == displayed == ["b1", "c1", "a1", "b2", "a2", "a3"]


@pytest.mark.parametrize("session_id", ["a", "b"])
def test_a_short_job_preempts_long_jobs_that_use_all_workers_and_the_large_job_budget(session_id):
    queue, works = (
        create_queue(worker_count=2, time_slice_s=0.01),
        [BlockingWork(), BlockingWork(), BlockingWork()],
    )
    long_jobs = [submit_job(queue, work, memory_bytes=350) for work in works]
    short = submit_job(queue, lambda job: "short", session_id, memory_bytes=20)
    assert short.wait(TIMEOUT_S) and short.result == "short"
    assert not any(job.finished for job in long_jobs) and not works[2].started.is_set()
    for work in works:
        work.release.set()
    assert all(job.wait(TIMEOUT_S) and job.result == "released" for job in long_jobs)


def test_the_largest_job_is_not_starved():
    queue, first = create_queue(worker_count=3), BlockingWork()
    submit_job(queue, first, "a", 300)
    largest = submit_job(queue, lambda job: time.monotonic(), "b", 700)
    later = submit_job(queue, lambda job: time.monotonic(), "c", 300)
    assert (largest.queue_position, later.queue_position) == (1, 2)
    first.release.set()
    assert later.wait(TIMEOUT_S) and largest.result <= later.result


def test_random_load_respects_the_worker_count_and_the_memory_budget():
    queue, rng = create_queue(worker_count=3, time_slice_s=0.002), random.Random(0)
    reserved_bytes, running, peaks = {}, set(), []

    def work(job):
        reserved_bytes[job] = job.memory_bytes
        try:
            for _ in range(5):
                running.add(job)
                time.sleep(0.001)
                peaks.append((len(running), sum(list(reserved_bytes.values()))))
                running.remove(job)
                job.report_progress(0.5)
        finally:
            del reserved_bytes[job]
        return job.session_id

    jobs = [submit_job(queue, work, str(n % 7), rng.choice([5, 20, 100, 300, 700])) for n in range(100)]
    cancelled = rng.sample(jobs, 20)
    for job in cancelled:
        job.cancel_event.set()
    assert all(job.wait(TIMEOUT_S) for job in jobs)
    assert all(job.result == job.session_id for job in jobs if job not in cancelled)
    assert max(n for n, _ in peaks) <= 3 and max(n_bytes for _, n_bytes in peaks) <= 800
    assert any(job.paused_s > 0 for job in jobs)


def test_cancelling_a_session_ends_running_paused_and_waiting_jobs_and_no_others():
    queue, works, other = create_queue(time_slice_s=0.01), [BlockingWork(), BlockingWork()], BlockingWork()
    jobs = [submit_job(queue, work, memory_bytes=300) for work in [*works, BlockingWork()]]
    other_job = submit_job(queue, other, "b")
    assert all(work.started.wait(TIMEOUT_S) for work in works)
    queue.cancel_all("a")
    assert all(job.wait(TIMEOUT_S) and job.state == "cancelled" for job in jobs)
    other.release.set()
    assert other_job.wait(TIMEOUT_S) and other_job.state == "done"


def test_a_cancelled_job_has_status_stopping_until_it_stops():
    release = threading.Event()
    job = submit_job(create_queue(), lambda job: release.wait(TIMEOUT_S) and job.report_progress(0))
    job.cancel_event.set()
    assert job.status == "Stopping"
    release.set()
    assert job.wait(TIMEOUT_S) and job.status == "Cancelled"


def test_the_queue_keeps_no_reference_to_the_work_of_a_cancelled_job():
    queue, first, work = create_queue(), BlockingWork(), BlockingWork()
    submit_job(queue, first)
    job, work_reference = submit_job(queue, work), weakref.ref(work)
    job.cancel_event.set()
    del work
    gc.collect()
    assert job.state == "cancelled" and work_reference() is None
    first.release.set()


@pytest.mark.parametrize(
    ("error", "expected"),
    [(InputError("Too short."), "Too short."), (KeyError("/secret"), "KeyError"), (MemoryError(), "memory")],
)
def test_a_failure_is_one_line_and_frees_the_worker(error, expected):
    def raise_error(job):
        raise error

    queue = create_queue()
    failed, after = submit_job(queue, raise_error), submit_job(queue, lambda job: 1)
    assert after.wait(TIMEOUT_S) and after.result == 1
    assert failed.state == "failed" and expected in failed.error and "secret" not in failed.error


def test_a_job_does_not_start_on_a_machine_that_lacks_the_memory():
    job = submit_job(JobQueue(worker_count=1, memory_bytes=10**18), lambda job: "ran", memory_bytes=10**17)
    assert job.wait(TIMEOUT_S) and job.result is None and "out of memory" in job.error


def test_the_queue_is_bounded():
    queue, first = create_queue(), BlockingWork()
    with pytest.raises(InputError, match="memory"):
        submit_job(queue, first, memory_bytes=701)
    jobs = [submit_job(queue, first) for _ in range(MAX_JOBS_PER_SESSION)]
    with pytest.raises(InputError, match="You have"):
        submit_job(queue, first)
    jobs += [submit_job(queue, first, str(n)) for n in range(MAX_JOBS - len(jobs))]
    with pytest.raises(InputError, match="full"):
        submit_job(queue, first, "late")
    for job in reversed(jobs):
        job.cancel_event.set()


def test_the_job_of_a_disconnected_session_yields_and_then_continues():
    queue, background, foreground = (
        create_queue(worker_count=2, time_slice_s=0.01),
        BlockingWork(),
        BlockingWork(),
    )
    background_job = submit_job(queue, background, "closed")
    queue.set_disconnected(["closed"])
    submit_job(queue, foreground, "open")
    deadline = time.monotonic() + TIMEOUT_S
    while background_job.queue_position is None:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    background.release.set()
    assert not background_job.wait(0.1)  # although a worker is idle
    foreground.release.set()
    assert background_job.wait(TIMEOUT_S) and background_job.result == "released"


def test_a_disconnected_job_finishes_if_a_connected_one_waits_for_its_memory():
    queue, background = create_queue(worker_count=2, time_slice_s=0.01), BlockingWork()
    submit_job(queue, background, "closed", memory_bytes=600)
    queue.set_disconnected(["closed"])
    waiting_job = submit_job(queue, lambda job: "done", "open", memory_bytes=600)
    assert not waiting_job.wait(0.1)
    background.release.set()
    assert waiting_job.wait(TIMEOUT_S)

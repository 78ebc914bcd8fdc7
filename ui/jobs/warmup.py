"""Compiles the kernels in the background as the server starts, so that no page waits for them."""

import importlib
import sys
import threading
from collections.abc import Callable

import numpy as np

from bsscore import metrics
from bsscore.demos.sample import load_sample_demo
from bsscore.separation import api
from ui.jobs import Job

_READY = threading.Event()
_READY.set()
_REQUESTED = threading.Event()
_START_DELAY_S = 5.0  # in which the first page loads, unless a job needs the kernels sooner
# The compiler holds the GIL, and a page's thread would wait 5 ms for it after each call that releases it.
_SWITCH_INTERVAL_S = 0.0002


def start_compilation() -> None:
    """Load the stored comparison and compile the kernels, on a daemon thread."""
    _READY.clear()
    threading.Thread(target=_compile_kernels, name="warm-up", daemon=True).start()


def is_ready() -> bool:
    """Return whether no compilation is in progress."""
    return _READY.is_set()


def wait_for_kernels[T](work: Callable[[Job[T]], T]) -> Callable[[Job[T]], T]:
    """Return `work` preceded by a cancellable wait for the kernels, so its run time excludes compilation."""

    def run_after_compilation(job: Job[T]) -> T:
        _REQUESTED.set()
        while not _READY.wait(0.1):
            job.report_progress(0)
        return work(job)

    return run_after_compilation


def _compile_kernels() -> None:
    switch_interval_s = sys.getswitchinterval()
    try:
        load_sample_demo()
        importlib.import_module("pandas")  # Streamlit imports it when the first component is shown
        _REQUESTED.wait(_START_DELAY_S)
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        api.compile_kernels()
        signals = np.random.default_rng(0).standard_normal((2, 2000))
        metrics.evaluate(signals, signals.T, signals.sum(axis=0))  # imports the metrics' dependencies
    finally:
        sys.setswitchinterval(switch_interval_s)
        _READY.set()

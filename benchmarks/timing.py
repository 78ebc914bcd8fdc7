"""Timing and reporting that the benchmarks have in common."""

import timeit
from collections.abc import Callable


def measure_min_time(function: Callable[[], object], repeats: int = 3) -> float:
    """Return the minimum wall time of `repeats` calls of `function`, in seconds."""
    return min(timeit.repeat(function, "gc.enable()", number=1, repeat=repeats))


def print_timing(label: str, elapsed_s: float, target_s: float | None = None, remark: str = "") -> None:
    """Print one result. With `target_s`, whether the target is met replaces `remark`."""
    if target_s:
        remark = f"target {target_s:g} s: {'met' if elapsed_s <= target_s else 'MISSED'}"
    print(f"{label:62}{elapsed_s:8.3f} s  {remark}", flush=True)

"""Dynamic scheduling of a kernel's work: threads claim blocks through atomic counters.

A kernel may process its blocks in several *rounds*, which saves a call from Python per iteration. The thread
that finishes a round's last block runs the reduction and opens the next round, so there is no barrier. Rounds
suit iterations of a few milliseconds at most: in longer ones, idle threads time out.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import types

from bsscore.kernels.compiler import jit_routine
from bsscore.kernels.simd import intrinsic
from bsscore.util.arrays import Integer
from bsscore.util.threads import MAX_THREADS, get_thread_count, run_on_threads

_CLAIMED, _FINISHED, _ROUND = range(3)
_MAX_SPIN_COUNT = 4_000_000  # polls for the next round (about 2 ms) before an idle thread returns
_SMALL_BYTES = 1_000_000  # a single round over smaller arrays ends before a second thread starts


class Blocks(NamedTuple):
    """Work split into index ranges. The split, and so the results, are independent of the thread count."""

    edges: Integer  # (blocks + 1,)
    n_rounds: int
    counters: Integer  # blocks claimed, blocks finished, and rounds completed


def _get_counter_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, args[0]).data, [args[1]])


@intrinsic
def _atomic_load(_: Any, counters: Any, index: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_get_counter_address(context, builder, signature, args), "acquire", 8)

    return types.int64(counters, types.intp), lower


@intrinsic
def _atomic_increment(_: Any, counters: Any, index: Any) -> Any:
    """Add 1, and return the old value."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw(
            "add", _get_counter_address(context, builder, signature, args), args[1].type(1), "acq_rel"
        )

    return types.int64(counters, types.intp), lower


@intrinsic
def _compare_and_increment(_: Any, counters: Any, index: Any, expected: Any) -> Any:
    """Add 1 if the value is still `expected`, and return whether it was."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, new = (
            _get_counter_address(context, builder, signature, args),
            builder.add(args[2], args[2].type(1)),
        )
        return builder.extract_value(builder.cmpxchg(address, args[2], new, "monotonic"), 1)

    return types.boolean(counters, types.intp, types.int64), lower


@jit_routine
def claim_block(blocks: Blocks) -> tuple[int, int, int]:
    """Claim the next block and return (index, start, stop). The range is empty if none is available."""
    n_blocks = len(blocks.edges) - 1
    for _ in range(_MAX_SPIN_COUNT):
        n_claimed = _atomic_load(blocks.counters, _CLAIMED)
        if n_claimed == n_blocks * blocks.n_rounds:
            break
        index = n_claimed - n_blocks * _atomic_load(blocks.counters, _ROUND)
        if index < n_blocks and _compare_and_increment(blocks.counters, _CLAIMED, n_claimed):
            return index, blocks.edges[index], blocks.edges[index + 1]
    return 0, 0, 0


@jit_routine
def finish_block(blocks: Blocks) -> int:
    """Mark a claimed block as finished.

    Returns the round's index if this was its last block, and the caller must then call `open_round`; else -1.
    """
    n_finished, n_blocks = _atomic_increment(blocks.counters, _FINISHED) + 1, len(blocks.edges) - 1
    return -1 if n_finished % n_blocks else int(n_finished // n_blocks - 1)


@jit_routine
def open_round(blocks: Blocks) -> None:
    """Make the next round's blocks available to `claim_block`."""
    _atomic_increment(blocks.counters, _ROUND)


def split_range(count: int, multiple: int = 1) -> Integer:
    """Return edges of up to `MAX_THREADS` blocks of `range(count)`, each aligned to `multiple`.

    >>> split_range(10, 4).tolist()
    [0, 4, 8, 10]
    """
    n_units = -(-count // multiple)
    n_blocks = min(n_units, MAX_THREADS)
    return np.array([k * n_units // n_blocks * multiple for k in range(n_blocks)] + [count], np.int64)


def allocate_per_thread(allocate: Callable[[], Any]) -> list[Any]:
    """Return one scratch workspace, from `allocate()`, for each thread of a run."""
    return [allocate() for _ in range(get_thread_count())]


def launch_kernel(
    function: Callable[..., None], edges: Integer, *args: Any, scratch: Sequence[Any] = (), n_rounds: int = 1
) -> None:
    """Run `function(blocks, *args)` on the thread pool, and wait for it.

    edges: block boundaries, from `split_range`.
    scratch: one workspace per thread, passed as the last argument if given.
    n_rounds: number of passes over the blocks.
    """
    blocks = Blocks(edges, n_rounds, np.zeros(3, np.int64))
    is_small = n_rounds == 1 and all(arg.nbytes < _SMALL_BYTES for arg in args if isinstance(arg, np.ndarray))
    n_threads = 1 if is_small else min(len(scratch) or get_thread_count(), len(edges) - 1)
    run_on_threads(lambda thread: function(blocks, *args, *scratch[thread : thread + 1]), n_threads)

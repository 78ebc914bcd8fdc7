"""Measures the memory that a session's state references, and returns freed memory to the system."""

import ctypes
import gc
import platform
from collections import deque
from collections.abc import Iterable
from functools import partial
from io import BytesIO
from types import CellType, FunctionType, MethodType

import numpy as np

_M_ARENA_MAX = -8  # from glibc's malloc.h
_CONTAINERS = (dict, list, tuple, set, frozenset, deque, partial, CellType, MethodType, BytesIO)
# Instances from other modules, such as threads and loggers, lead to the whole process.
_TRAVERSED_MODULES = ("bsscore.", "ui.", "weakref", "streamlit.runtime.state", "streamlit.runtime.uploaded")
_MIN_BUFFER_BYTES = 1024


def find_buffers(roots: Iterable[object], *, excluded: Iterable[object] = ()) -> dict[int, int]:
    """Return the size in bytes of each array and string that `roots` reference, by its `id`.

    A view counts as the array that it keeps alive. excluded: objects that are not traversed.

    >>> samples = np.zeros(1000)
    >>> sum(find_buffers([{"views": [samples[:10], lambda first=samples[:1]: first]}]).values())
    8000
    """
    sizes, pending = {}, list(roots)
    visited = {id(item): item for item in excluded}  # the values prevent the reuse of an id
    while pending:
        item = pending.pop()
        if id(item) in visited:
            continue
        visited[id(item)] = item
        if isinstance(item, np.ndarray):
            if isinstance(item.base, np.ndarray):
                pending.append(item.base)
            else:
                sizes[id(item)] = item.nbytes
        elif isinstance(item, bytes | str):
            sizes[id(item)] = len(item)
        elif isinstance(item, FunctionType):
            pending += [item.__closure__, item.__defaults__]
        elif isinstance(item, _CONTAINERS) or str(type(item).__module__).startswith(_TRAVERSED_MODULES):
            pending += gc.get_referents(item)
    return {buffer_id: n_bytes for buffer_id, n_bytes in sizes.items() if n_bytes >= _MIN_BUFFER_BYTES}


def use_single_arena() -> None:
    """Make all threads allocate from one arena, because `malloc_trim` cannot trim those of other threads."""
    _call_glibc("mallopt", _M_ARENA_MAX, 1)


def release_freed_memory() -> None:
    """Collect reference cycles, such as closed sessions, and return the freed pages to the system."""
    gc.collect()
    _call_glibc("malloc_trim", 0)


def _call_glibc(function_name: str, *arguments: int) -> None:
    """Call a function of glibc's allocator; do nothing under another C library."""
    if platform.libc_ver()[0] == "glibc":
        getattr(ctypes.CDLL(None), function_name)(*arguments)

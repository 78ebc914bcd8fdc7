"""The decorators that compile kernels. All access to numba's private attributes and options is here."""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numba
from numba import types
from numba.core import caching

from bsscore.kernels.simd import LANES

# Without numba's runtime (`_nrt`), threads do not contend for the reference counts of shared arrays.
_OPTIONS = {
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz"},
    "_nrt": False,
    "no_cfunc_wrapper": True,
}
_jit: Any = numba.njit
_numba_caching: Any = caching
_SOURCE_HASH = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
)


def _generalise_type(numba_type: Any) -> Any:
    """Return `numba_type` without its literal value and, for a float32 matrix, without its layout."""
    if isinstance(numba_type, types.Array) and numba_type.ndim == 2 and numba_type.dtype == types.float32:
        return numba_type.copy(layout="A")
    return types.unliteral(numba_type)


def jit_routine[Function: Callable[..., Any]](function: Function, inline: bool = False) -> Function:
    """Compile a function that only kernels call, once for all literal values and float32 matrix layouts.

    inline: whether LLVM must inline it at each call site.
    """
    compiled = _jit(no_cpython_wrapper=True, forceinline=inline, **_OPTIONS)(function)
    get_call_template = compiled.get_call_template
    compiled.get_call_template = lambda arg_types, keywords: get_call_template(
        tuple(map(_generalise_type, arg_types)), keywords
    )
    return cast(Function, compiled)


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile an always-inlined routine, for which passing the arrays would be a significant overhead."""
    return jit_routine(function, inline=True)


def jit_unrolled[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a routine with one specialisation for each value, 1 to 4, of its first argument.

    Larger values are clamped to 4. Branches on that argument are resolved at compile time.
    """
    inlined = jit_inline(function)

    def dispatch_by_count(count: int, *args: Any) -> None:
        if count == 1:
            inlined(1, *args)
        elif count == 2:
            inlined(2, *args)
        elif count == 3:
            inlined(3, *args)
        else:
            inlined(4, *args)

    dispatch_by_count.__qualname__ = f"{function.__name__}_by_count"  # for profilers and error messages
    return cast(Function, jit_inline(dispatch_by_count))


def jit_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL, and its machine code is cached on disk."""
    compiled = _jit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # no cache directory is writable, so each process compiles
        cache: Any = _numba_caching.FunctionCache(function)
        # With NUMBA_CPU_NAME=generic, numba's key omits the processor, on which the vector width depends.
        file_stem = f"{cache._impl.filename_base}.lanes{LANES}"
        # numba's stamp covers only the kernel's file, so a change to a routine would leave stale code.
        cache._cache_file = _VerifiedCacheFile(cache.cache_path, file_stem, _SOURCE_HASH.digest())
        compiled._cache = cache
    return cast(Function, compiled)


class _VerifiedCacheFile(_numba_caching.IndexDataCacheFile):  # type: ignore[misc]
    """numba's cache files, where a damaged entry is a cache miss and a failed write is ignored."""

    def save(self, key: Any, data: Any) -> None:
        payload = self._dump((self._source_stamp, key, data))
        with suppress(OSError):  # such as a full disk
            super().save(key, (hashlib.sha256(payload).digest(), payload))

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # unpickling a damaged file can raise any exception
            digest, payload = super().load(key)
            if hashlib.sha256(payload).digest() == digest:
                # numba writes the index first, so after a kill or a race it can point to other code.
                stamp, stored_key, data = pickle.loads(payload)
                return data if (stamp, stored_key) == (self._source_stamp, key) else None
        return None

    def _load_index(self) -> Any:
        with suppress(Exception):
            return super()._load_index()
        return {}

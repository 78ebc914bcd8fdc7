"""Each private numba hook takes effect, and none affects other numba code."""

import importlib
import shutil
import subprocess
import sys

import numba
import numpy as np
import pytest

from bsscore.kernels import compiler
from bsscore.kernels.compiler import jit_kernel, jit_routine, jit_unrolled

pytestmark = pytest.mark.slow

COMPILE_BEFORE_AND_AFTER_IMPORT = """
import importlib, pkgutil
import numba

def iterate_map(x, count):
    for _ in range(count):
        x = x * x + 0.1
    return x

def count_multiplications():
    compiled = numba.njit("float64(float64, int64)")(iterate_map)
    return compiled.inspect_llvm(compiled.signatures[0]).count("fmul")

before = count_multiplications()
import bsscore.kernels
for module in pkgutil.iter_modules(bsscore.kernels.__path__):
    importlib.import_module("bsscore.kernels." + module.name)
print(before, count_multiplications())
"""


def test_importing_kernels_preserves_loop_unrolling_in_other_code():
    command = [sys.executable, "-c", COMPILE_BEFORE_AND_AFTER_IMPORT]
    before, after = map(int, subprocess.check_output(command, text=True).split())
    assert after == before


@pytest.mark.parametrize("decorator", [jit_routine, jit_kernel])
def test_reference_counting_is_disabled(decorator, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))  # cached code cannot be inspected

    def select_array(a, b):
        return a if a[0] > 0 else b

    def has_reference_counting(function):
        function.compile("(float64[:], float64[:])")
        return "@NRT_incref(" in function.inspect_llvm(function.signatures[0])

    assert has_reference_counting(numba.njit(select_array))
    assert not has_reference_counting(decorator(select_array))


def test_routine_compiles_once_for_all_layouts_and_literals():
    @jit_routine
    def get_element(matrix, row):
        return matrix[row, 1]

    @numba.njit
    def get_elements(matrix):
        return get_element(matrix, 0), get_element(matrix.T, 2), get_element(matrix[:, ::2], 1)

    assert get_elements(np.arange(9, dtype=np.float32).reshape(3, 3)) == (1, 5, 5)
    assert len(get_element.signatures) == 1


def test_unrolled_routine_clamps_count_to_four():
    @jit_unrolled
    def store_count(count, out):
        out[0] = count

    @numba.njit
    def store_counts(out):
        for index in range(len(out)):
            store_count(index + 1, out[index:])

    counts = np.zeros(6)
    store_counts(counts)
    assert counts.tolist() == [1, 2, 3, 4, 4, 4]


def test_cache_is_invalidated_by_a_change_in_another_kernel_file(tmp_path, monkeypatch):
    shutil.copy(compiler.__file__, tmp_path / "copied_compiler.py")
    routine_source = "from copied_compiler import *\n@jit_routine\ndef get_value(): return {}\n"
    (tmp_path / "cached_kernel.py").write_text(
        "from called_routine import *\n@jit_kernel\ndef run_kernel(): return get_value()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)

    def import_and_run(value):
        """Return the kernel's result and its number of cache hits."""
        (tmp_path / "called_routine.py").write_text(routine_source.format(value))
        importlib.invalidate_caches()
        try:
            kernel = importlib.import_module("cached_kernel").run_kernel
            return kernel(), kernel.stats.cache_hits.total()
        finally:
            for name in "cached_kernel", "called_routine", "copied_compiler":
                sys.modules.pop(name, None)

    assert [import_and_run(value) for value in (1, 1, 20)] == [(1, 0), (1, 1), (20, 0)]


def increment(value):
    return value + 1


def count_cache_hits():
    """Compile and run `increment` as a new process would."""
    kernel = jit_kernel(increment)
    assert kernel(1) == 2
    return kernel.stats.cache_hits.total()


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: data[: len(data) // 2], lambda data: data[:-90] + bytes(60) + data[-30:]],
    ids=["empty", "truncated", "zeroed"],
)
def test_damaged_cache_file_is_replaced(suffix, damage, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    count_cache_hits()
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]


def test_each_vector_width_has_its_own_cache_entry(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    hit_counts = []
    for lanes in (8, 16, 8, 16):
        monkeypatch.setattr(compiler, "LANES", lanes)
        hit_counts.append(count_cache_hits())
    assert hit_counts == [0, 0, 1, 1]


def test_kernel_runs_without_a_writable_cache_directory(monkeypatch):
    def raise_read_only(_):
        raise OSError(30, "Read-only file system")

    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", raise_read_only)
    assert [count_cache_hits(), count_cache_hits()] == [0, 0]

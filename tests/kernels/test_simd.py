"""The float32 vector type against NumPy, at the host's vector width and, in a subprocess, at the other."""

import os
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bsscore.kernels import products, simd
from bsscore.kernels.simd import LANES, STEP, load, store

pytestmark = pytest.mark.slow

# Only simd.py sees the patched features: numba must still generate code for the real processor.
RUN_TESTS_AT_WIDTH = """
import sys
import pytest
from llvmlite import binding

lanes, get_features = int(sys.argv[1]), binding.get_host_cpu_features
binding.get_host_cpu_features = lambda: (
    {"avx512f": lanes == 16}
    if sys._getframe(1).f_globals["__name__"] == "bsscore.kernels.simd"
    else get_features()
)
from bsscore.kernels.simd import LANES

assert LANES == lanes
sys.exit(pytest.main(sys.argv[2:]))
"""


def make_matrix(n_rows, n_columns=LANES):
    return np.random.default_rng(n_rows).standard_normal((n_rows, n_columns), np.float32)


def test_suite_passes_at_the_other_vector_width(tmp_path):
    paths = [__file__, Path(__file__).with_name("test_group.py")]
    options = ["-q", "-p", "no:cacheprovider", "-k", "not other_vector_width"]
    result = subprocess.run(
        [sys.executable, "-c", RUN_TESTS_AT_WIDTH, {8: "16", 16: "8"}[LANES], *options, *paths],
        env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)},  # the cache key does not include the width
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_arrays_are_aligned_and_frames_are_padded():
    for size in range(1, 20):
        array = simd.zeros(3, size)
        assert array.ctypes.data % 64 == 0
        assert_array_equal(array, np.zeros((3, size), np.float32), strict=True)
    assert [simd.round_up_frames(n) for n in (0, 1, STEP, STEP + 1)] == [0, STEP, STEP, 2 * STEP]


def test_load_and_store_access_one_unaligned_vector_of_a_strided_view():
    @numba.njit
    def copy_vector(source, target):
        simd.prefetch(source, 1000, 0)
        store(target, 1, 5, load(source, 2, 3))

    source, target = make_matrix(6, 40)[::2, 1:], np.zeros((6, 40), np.float32)
    expected = target.copy()
    expected[3, 5 : 5 + LANES] = source[2, 3 : 3 + LANES]
    copy_vector(source, target[::3])
    assert_array_equal(target, expected)


def test_arithmetic_matches_numpy():
    def compute_expressions(a, b):
        c = a * 1
        c += b
        c *= a
        c -= 2
        c /= b
        return a + b, a - b, a * b, a / b, a + 2, 2 - a, a - 0.5, 0.5 * a, 3 / a, a / 3, c

    compiled = numba.njit(compute_expressions)

    @numba.njit
    def store_expressions(values, out):
        for row, vector in enumerate(compiled(load(values, 0, 0), load(values, 1, 0))):
            store(out, row, 0, vector)

    values, out = make_matrix(2), simd.zeros(11, LANES)
    store_expressions(values, out)
    assert_allclose(out, compute_expressions(*values), rtol=1e-5)


def test_selection_and_broadcast_match_numpy():
    @numba.njit
    def select_lanes(values, out):
        a, b = load(values, 0, 0), load(values, 1, 0)
        store(out, 0, 0, simd.select_if_less(a, b, load(values, 2, 0), b))
        store(out, 1, 0, simd.select_if_less(0, a, 1.5, simd.splat(-2)))

    values, out = make_matrix(3), simd.zeros(2, LANES)
    a, b, c = values
    a[0], a[1] = b[0], np.nan
    select_lanes(values, out)
    assert_array_equal(out, [np.where(a < b, c, b), np.where(a > 0, 1.5, -2)])


def test_reductions_match_numpy():
    @numba.njit
    def reduce_lanes(values):
        return simd.sum_lanes(load(values, 0, 0)), simd.multiply_lanes(load(values, 0, 0))

    values = make_matrix(1) + 3
    assert_allclose(reduce_lanes(values), [values.sum(), values.prod()], rtol=1e-5)


def test_split_exponent_matches_frexp():
    @numba.njit
    def split_lanes(values, out):
        mantissa, exponent = simd.split_exponent(load(values, 0, 0))
        store(out, 0, 0, mantissa), store(out, 1, 0, exponent)

    values, out = np.float32([[1, 2, *np.geomspace(2e-38, 3e38, LANES - 2)]]), simd.zeros(2, LANES)
    split_lanes(values, out)
    mantissa, exponent = np.frexp(values[0])
    assert_array_equal(out, [2 * mantissa, exponent - 1])


@pytest.mark.parametrize("n_rows", [1, 4, 7])
def test_matrix_products_match_numpy(n_rows):
    weights, rows = make_matrix(n_rows, 3), make_matrix(3, 3 * STEP)
    product, transposed = simd.zeros(n_rows, 3 * STEP) + 9, simd.zeros(n_rows, 3)
    compute_products(product, transposed, weights, rows)
    assert_allclose(product, 2 * weights @ rows, atol=1e-5)
    assert_allclose(transposed, product @ rows.T, atol=1e-3)


@numba.njit
def compute_products(product, transposed, weights, rows):
    products.multiply_matrices(product, weights, rows, False)
    products.multiply_matrices(product, weights, rows, True)
    products.multiply_transposed(transposed, product, rows)


def test_gaussian_cost_matches_its_definition():
    power, variance = np.exp(3 * make_matrix(4, 3 * STEP)).reshape(2, 2, -1)
    mask = np.float32(make_matrix(1, 3 * STEP) > -1)
    compute_cost = numba.njit(lambda *arrays: products.compute_gaussian_cost(*arrays))
    power *= variance
    expected = np.sum(mask * (np.float64(power) / variance + np.log(variance)))
    assert compute_cost(power, mask / variance, mask) == pytest.approx(expected, rel=1e-5)

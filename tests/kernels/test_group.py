"""The complex128 group type against NumPy."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bsscore.kernels import group
from bsscore.kernels.group import GROUP_SIZE, gather, scatter

pytestmark = pytest.mark.slow


def make_complex_matrix(n_columns):
    return np.random.default_rng(0).standard_normal((GROUP_SIZE, 2 * n_columns)).view(complex)


def test_arithmetic_matches_numpy():
    def compute_expressions(a, b):
        c = a * 1
        c += b
        c *= a
        c -= 2j
        c /= b.real
        return a + b, a - b, a * b, a / b.real, 2 - a, a * (1 + 2j), 3 / a.real, a.conjugate(), a.real, c

    compiled = numba.njit(compute_expressions)

    @numba.njit
    def store_expressions(values, out):
        for column, value in enumerate(compiled(gather(values, (0,)), gather(values, (1,)))):
            scatter(out, (column,), value)

    values, out = make_complex_matrix(2), np.zeros((GROUP_SIZE, 10), complex)
    store_expressions(values, out)
    assert_allclose(out.T, compute_expressions(*values.T), rtol=1e-13)


def test_division_sqrt_log_and_comparison_use_real_parts():
    @numba.njit
    def apply_functions(values, out):
        a, b = gather(values, (0,)), gather(values, (1,))
        scatter(out, (0,), b / a), scatter(out, (1,), group.sqrt(a)), scatter(out, (2,), group.log(a))
        scatter(out, (3,), group.select_if_less(a, b, a, group.splat(2j)))

    values, out = make_complex_matrix(2) + 4, np.zeros((GROUP_SIZE, 4), complex)
    a, b = values.T
    a[0] = b[0]
    apply_functions(values, out)
    expected = [b / a.real, np.sqrt(a.real), np.log(a.real), np.where(a.real < b.real, a, 2j)]
    assert_allclose(out.T, expected, rtol=1e-13)


@numba.njit
def copy_column(source, target):
    scatter(target, (0,), gather(source, (1,)))


@pytest.mark.parametrize("n_bins", [1, 5, GROUP_SIZE])
def test_partial_groups_stay_within_bounds(n_bins):
    values = make_complex_matrix(2)
    padded, real_parts = np.zeros((GROUP_SIZE, 1), complex), np.zeros((GROUP_SIZE + 1, 1))
    copy_column(values[:n_bins], padded)
    copy_column(values[:n_bins], real_parts[:n_bins])
    assert_array_equal(padded[:, 0], np.pad(values[:n_bins, 1], (0, GROUP_SIZE - n_bins), "edge"))
    assert_array_equal(real_parts[:, 0], np.pad(values[:n_bins, 1].real, (0, GROUP_SIZE + 1 - n_bins)))


def test_group_array_stores_groups_and_broadcasts_scalars():
    @numba.njit
    def store_and_read(memory, values, out):
        matrix = group.view_as_groups(memory)
        matrix[0, 0], matrix[0, 1] = gather(values, (0,)), True
        matrix[1, 0], matrix[1, 1] = 2.5, 1j
        for index in range(4):
            scatter(out, (index,), matrix[index // 2, index % 2])
        return matrix.shape

    values, out = make_complex_matrix(1), np.zeros((GROUP_SIZE, 4), complex)
    assert store_and_read(group.allocate_groups(2, 3), values, out) == (2, 3)
    assert_array_equal(out.T, np.broadcast_arrays(values[:, 0], 1, 2.5, 1j))

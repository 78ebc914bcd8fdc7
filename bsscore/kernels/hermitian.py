"""Hermitian matrices with one matrix in each vector lane.

A *packed* matrix of size M takes M * M rows. For i >= j, row `i * M + j` is the real part of entry (i, j),
and for i > j, row `j * M + i` is its imaginary part. Sums and traces over many matrices are then the real
matrix products of `products`.
"""

import numpy as np

from bsscore.kernels.compiler import jit_inline, jit_kernel, jit_routine
from bsscore.kernels.launch import Blocks, claim_block
from bsscore.kernels.simd import LANES, load, splat, store
from bsscore.util.arrays import Real

TILE_FRAMES = 128  # the packed matrices of a tile stay in the L1 cache


@jit_inline
def _locate_entry(size: int, i: int, j: int) -> tuple[int, int, np.float32]:
    """Return the rows of the real and imaginary parts of entry (i, j), and the sign of the latter."""
    return max(i, j) * size + min(i, j), min(i, j) * size + max(i, j), np.float32((i > j) - (i < j))


@jit_routine
def pack_outer_products(out: Real, x: Real) -> None:
    """Write the packed `x x^H` of each frame to `out`. x: one bin's planes, (2 * size, frames)."""
    size = len(x) // 2
    for i in range(size):
        for j in range(i + 1):
            for t in range(0, x.shape[1], LANES):
                ir, ii = load(x, 2 * i, t), load(x, 2 * i + 1, t)
                jr, ji = load(x, 2 * j, t), load(x, 2 * j + 1, t)
                store(out, j * size + i, t, ii * jr - ir * ji)  # on the diagonal, the next store replaces it
                store(out, i * size + j, t, ir * jr + ii * ji)


@jit_routine
def multiply_packed(out: Real, matrices: Real, x: Real) -> None:
    """`out = matrix @ x` for each frame. matrices: packed. x, out: planes, (2 * size, frames)."""
    size = len(x) // 2
    for i in range(size):
        for t in range(0, x.shape[1], LANES):
            re = im = splat(0.0)
            for j in range(size):
                real_row, imaginary_row, sign = _locate_entry(size, i, j)
                ar, ai = load(matrices, real_row, t), load(matrices, imaginary_row, t) * sign
                xr, xi = load(x, 2 * j, t), load(x, 2 * j + 1, t)
                re, im = re + ar * xr - ai * xi, im + ar * xi + ai * xr
            store(out, 2 * i, t, re), store(out, 2 * i + 1, t, im)


@jit_routine
def invert_packed(a: Real, reciprocals: Real) -> None:
    """Invert the packed, positive definite matrices `a` in place, with the sweep operator.

    reciprocals: (size, frames); receives the pivots' reciprocals, whose product is the inverse's determinant.
    """
    size, width = len(reciprocals), a.shape[1]
    for k in range(size):
        for t in range(0, width, LANES):
            reciprocal = 1 / load(a, k * size + k, t)
            store(reciprocals, k, t, reciprocal), store(a, k * size + k, t, 0 - reciprocal)
        for i in range(size):
            for j in range(i + 1 if i != k else 0):
                i_real, i_imaginary, i_sign = _locate_entry(size, i, k)
                j_real, j_imaginary, j_sign = _locate_entry(size, j, k)
                for t in range(0, width if j != k else 0, LANES):  # a_ij -= a_ik conj(a_jk) / a_kk
                    reciprocal = load(reciprocals, k, t)
                    ir, ii = load(a, i_real, t) * reciprocal, load(a, i_imaginary, t) * reciprocal * i_sign
                    jr, ji = load(a, j_real, t), load(a, j_imaginary, t) * j_sign
                    re = load(a, i * size + j, t) - ir * jr - ii * ji
                    store(a, j * size + i, t, load(a, j * size + i, t) - ii * jr + ir * ji)
                    store(a, i * size + j, t, re)
        for i in range(size):
            for t in range(0, width if i != k else 0, LANES):
                for row in (i * size + k, k * size + i):
                    store(a, row, t, load(a, row, t) * load(reciprocals, k, t))
    for row in range(len(a)):
        for t in range(0, width, LANES):
            store(a, row, t, 0 - load(a, row, t))


@jit_kernel
def invert_matrices(blocks: Blocks, matrices: Real, reciprocals: Real) -> None:
    """Apply `invert_packed` to every column. Blocks count columns."""
    for _ in blocks.edges:
        _, start, stop = claim_block(blocks)
        for first in range(start, stop, TILE_FRAMES):
            last = min(first + TILE_FRAMES, stop)
            invert_packed(matrices[:, first:last], reciprocals[:, first:last])

"""The small matrix products and sums over frames from which the source models are built.

A product keeps a block of sums in registers. Row indices past the end are clamped to the last row.
"""

import numpy as np

from bsscore.kernels.compiler import jit_inline, jit_routine
from bsscore.kernels.simd import LANES, STEP, load, multiply_lanes, splat, split_exponent, store, sum_lanes
from bsscore.util.arrays import Real


@jit_routine
def multiply_matrices(out: Real, weights: Real, rows: Real, accumulate: bool) -> None:
    """`out = weights @ rows`, or `+=` if `accumulate`. weights: (outputs, inputs); rows: (inputs, frames)."""
    last = len(weights) - 1
    for r0 in range(0, last + 1, 4):
        r1, r2, r3 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last)
        for t in range(0, rows.shape[1], STEP):
            u = t + LANES
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat(0.0)
            if accumulate:
                a0, a1, a2, a3 = load(out, r0, t), load(out, r1, t), load(out, r2, t), load(out, r3, t)
                b0, b1, b2, b3 = load(out, r0, u), load(out, r1, u), load(out, r2, u), load(out, r3, u)
            for c in range(len(rows)):
                a, b = load(rows, c, t), load(rows, c, u)
                w0, w1, w2, w3 = weights[r0, c], weights[r1, c], weights[r2, c], weights[r3, c]
                a0, a1, a2, a3 = a0 + w0 * a, a1 + w1 * a, a2 + w2 * a, a3 + w3 * a
                b0, b1, b2, b3 = b0 + w0 * b, b1 + w1 * b, b2 + w2 * b, b3 + w3 * b
            store(out, r0, t, a0), store(out, r1, t, a1), store(out, r2, t, a2), store(out, r3, t, a3)
            store(out, r0, u, b0), store(out, r1, u, b1), store(out, r2, u, b2), store(out, r3, u, b3)


@jit_routine
def multiply_transposed(out: Real, left: Real, right: Real) -> None:
    """`out = left @ right.T`. left: (rows, frames); right: (columns, frames)."""
    last = len(left) - 1
    for r0 in range(0, last + 1, 4):
        r1, r2, r3 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last)
        for c0 in range(0, len(right), 2):
            c1 = min(c0 + 1, len(right) - 1)
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat(0.0)
            for t in range(0, left.shape[1], LANES):
                a, b = load(right, c0, t), load(right, c1, t)
                v0, v1, v2, v3 = load(left, r0, t), load(left, r1, t), load(left, r2, t), load(left, r3, t)
                a0, a1, a2, a3 = a0 + v0 * a, a1 + v1 * a, a2 + v2 * a, a3 + v3 * a
                b0, b1, b2, b3 = b0 + v0 * b, b1 + v1 * b, b2 + v2 * b, b3 + v3 * b
            out[r0, c0], out[r1, c0], out[r2, c0], out[r3, c0] = (
                sum_lanes(a0),
                sum_lanes(a1),
                sum_lanes(a2),
                sum_lanes(a3),
            )
            out[r0, c1], out[r1, c1], out[r2, c1], out[r3, c1] = (
                sum_lanes(b0),
                sum_lanes(b1),
                sum_lanes(b2),
                sum_lanes(b3),
            )


@jit_inline
def sum_row(rows: Real, row: int) -> float:
    """Return the sum of `rows[row]`. rows: (rows, frames)."""
    sums = splat(0.0)
    for t in range(0, rows.shape[1], STEP):
        sums += load(rows, row, t) + load(rows, row, t + LANES)
    return float(sum_lanes(sums))


@jit_routine
def sum_blocks(partial_sums: Real) -> None:
    """Sum `partial_sums`, (blocks, rows, frames), over axis 0 into `partial_sums[0]`."""
    for row in range(partial_sums.shape[1]):
        for t in range(0, partial_sums.shape[2], STEP):
            a = b = splat(0.0)
            for block in range(len(partial_sums)):
                a, b = a + load(partial_sums[block], row, t), b + load(partial_sums[block], row, t + LANES)
            store(partial_sums[0], row, t, a), store(partial_sums[0], row, t + LANES, b)


@jit_routine
def compute_gaussian_cost(power: Real, inverse: Real, active_frame_mask: Real) -> float:
    """Return `sum power / variance + log variance` over active frames, with one log of a running product.

    power, inverse: (outputs, frames); `inverse` is `active_frame_mask / variance`.
    """
    ratio_sum, mantissa, exponent = splat(0.0), splat(1.0), splat(0.0)
    for m in range(len(power)):
        for t in range(0, power.shape[1], LANES):
            ratio_sum += load(power, m, t) * load(inverse, m, t)
            mantissa, carry = split_exponent(
                mantissa * (load(inverse, m, t) + (1 - load(active_frame_mask, 0, t)))
            )
            exponent += carry
    return float(sum_lanes(ratio_sum) - np.log(2.0) * sum_lanes(exponent) - np.log(multiply_lanes(mantissa)))


@jit_inline
def compute_log(value: Real) -> Real:
    """Return the natural logarithm of positive lanes, to within 2e-5, by the series of artanh."""
    mantissa, exponent = split_exponent(value)
    u = (mantissa - 1) / (mantissa + 1)
    logarithm: Real = exponent * 0.69314718 + u * (2 + u * u * (2 / 3 + u * u * (2 / 5 + u * u * (2 / 7))))
    return logarithm

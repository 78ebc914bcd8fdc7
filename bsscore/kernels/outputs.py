"""One bin's demixed signals, powers and weighted covariances, computed in tiles of frames."""

from typing import NamedTuple

import numpy as np

from bsscore.kernels.compiler import jit_inline, jit_kernel, jit_routine, jit_unrolled
from bsscore.kernels.group import GROUP_SIZE
from bsscore.kernels.launch import Blocks, claim_block
from bsscore.kernels.products import sum_row
from bsscore.kernels.simd import LANES, empty, load, prefetch, splat, store, sum_lanes, zeros
from bsscore.kernels.update import allocate_solver_workspace, square_magnitude
from bsscore.util.arrays import Complex, Real

TILE_FRAMES = 512


class Workspace(NamedTuple):
    """One thread's scratch space for a group of bins."""

    inputs: Real  # (2 * inputs, frames): current and delayed frames; empty without dereverberation
    delay: int  # prediction delay, in frames
    tile: Real  # (2 * inputs, tile): the outputs
    covariances: Complex  # (GROUP_SIZE, source models, inputs + 1, inputs)
    solver: Real


def allocate_workspace(planes: Real, n_inputs: int, n_models: int, delay: int = 0) -> Workspace:
    """Allocate a `Workspace` for `planes`, (bins, 2 * mics, frames).

    n_inputs: microphones plus their delayed copies. n_models: source models. delay: in frames.
    """
    n_frames, n_rows = planes.shape[2], 2 * n_inputs
    return Workspace(
        inputs=zeros(n_rows if n_rows > planes.shape[1] else 0, n_frames),
        delay=delay,
        # Padded by LANES, because rows with a power-of-two stride would map to the same cache sets.
        tile=empty(n_rows, min(n_frames, TILE_FRAMES) + LANES),
        covariances=np.zeros((GROUP_SIZE, n_models, n_inputs + 1, n_inputs), np.complex128),
        solver=allocate_solver_workspace(n_inputs, n_models),
    )


@jit_inline
def stack_delayed_frames(x: Real, stack: Real, delay: int) -> Real:
    """Return `stack`, filled with `x` and its copies delayed by `delay`, `delay + 1`, ... frames.

    x: (2 * mics, frames). stack: (2 * inputs, frames), initially zero; if it is empty, returns `x`.
    """
    if len(stack) == 0:
        return x
    for row in range(len(stack)):
        tap = row // len(x)
        source, target = x[row % len(x)], stack[row, (delay + tap - 1 if tap else 0) :]
        for t in range(len(target)):
            target[t] = source[t]
    return stack


@jit_routine
def _add_product(re: Real, im: Real, w: complex, x: Real, k: int, t: int) -> tuple[Real, Real]:
    xr, xi = load(x, 2 * k, t), load(x, 2 * k + 1, t)
    return re + w.real * xr - w.imag * xi, im + w.real * xi + w.imag * xr


@jit_unrolled
def _accumulate_demixed(count: int, out: Real, w: Complex, x: Real, k: int) -> None:
    """Add the terms of `w @ x` for `count` inputs from index `k`, with the coefficients in registers."""
    for n in range(len(w)):
        w0, w1, w2, w3 = w[n, k], w[n, k + 1 % count], w[n, k + 2 % count], w[n, k + 3 % count]
        for t in range(0, x.shape[1], LANES):
            if k:
                re, im = load(out, 2 * n, t), load(out, 2 * n + 1, t)
            else:
                re = im = splat(0.0)
                prefetch(x, len(x) + 2 * n, t), prefetch(x, len(x) + 2 * n + 1, t)
            re, im = _add_product(re, im, w0, x, k, t)
            if count > 1:
                re, im = _add_product(re, im, w1, x, k + 1, t)
            if count > 2:
                re, im = _add_product(re, im, w2, x, k + 2, t)
            if count > 3:
                re, im = _add_product(re, im, w3, x, k + 3, t)
            store(out, 2 * n, t, re), store(out, 2 * n + 1, t, im)


@jit_inline
def demix_tile(out: Real, w: Complex, x: Real, start: int) -> int:
    """Write `w @ x` for the tile at frame `start` to the first columns of `out`, and prefetch the next bin.

    w: (outputs, inputs). x: (2 * inputs, frames). Returns the tile's width in frames.
    """
    width = min(TILE_FRAMES, x.shape[1] - start)
    for k in range(0, w.shape[1], 4):
        _accumulate_demixed(w.shape[1] - k, out, w, x[:, start : start + width], k)
    return width


@jit_inline
def compute_output_powers(
    out: Real, w: Complex, x: Real, noise_floor: float, accumulate: bool, y: Real
) -> None:
    """Set `out[n] = |w[n] @ x|^2 + noise_floor * |w[n]|^2`, or add that to it if `accumulate`.

    out: (outputs, frames). w: (outputs, inputs). x: (2 * inputs, frames). y: `Workspace.tile`.
    """
    for start in range(0, x.shape[1], TILE_FRAMES):
        width = demix_tile(y, w, x, start)
        for n in range(len(w)):
            noise_power = 0.0
            for k in range(w.shape[1]):
                noise_power += noise_floor * square_magnitude(w[n, k])
            for t in range(0, width, LANES):
                re, im = load(y, 2 * n, t), load(y, 2 * n + 1, t)
                power = re * re + noise_power + im * im
                store(out, n, start + t, power + load(out, n, start + t) if accumulate else power)


@jit_unrolled
def _add_weighted_products(count: int, out: Complex, y: Real, weights: Real, scale: float) -> None:
    """Add `scale * sum_t weights[r, t] y y^H` to the lower triangle of `out[r]`, for the first `count` r.

    An entry takes two sums, its real and imaginary parts. Diagonal entries are real, and are paired.
    """
    size = out.shape[2]
    for i in range(size):
        for j in range(i + 1 - i % 2):
            other = j if j < i else min(i + 1, size - 1)
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat(0.0)
            for t in range(0, weights.shape[1], LANES):
                ir, ii = load(y, 2 * i, t), load(y, 2 * i + 1, t)
                jr, ji = load(y, 2 * other, t), load(y, 2 * other + 1, t)
                if j < i:
                    a, b = ir * jr + ii * ji, ii * jr - ir * ji
                else:
                    a, b = ir * ir + ii * ii, jr * jr + ji * ji
                a0, b0 = a0 + a * load(weights, 0, t), b0 + b * load(weights, 0, t)
                if count > 1:
                    a1, b1 = a1 + a * load(weights, 1, t), b1 + b * load(weights, 1, t)
                if count > 2:
                    a2, b2 = a2 + a * load(weights, 2, t), b2 + b * load(weights, 2, t)
                if count > 3:
                    a3, b3 = a3 + a * load(weights, 3, t), b3 + b * load(weights, 3, t)
            first_sums = sum_lanes(a0), sum_lanes(a1), sum_lanes(a2), sum_lanes(a3)
            second_sums = sum_lanes(b0), sum_lanes(b1), sum_lanes(b2), sum_lanes(b3)
            for r in range(count):
                first, second = scale * first_sums[r], scale * second_sums[r]
                if j < i:
                    out[r, i, j] += complex(first, second)
                else:
                    out[r, i, i] += first
                    out[r, other, other] += second if other > i else 0


@jit_inline
def compute_weighted_covariances(
    out: Complex, w: Complex, x: Real, weights: Real, noise_floor: float, frame_count: float, y: Real
) -> None:
    """Set the lower triangle of `out[r]` to `sum_t weights[r, t] y y^H / frame_count`, for the outputs y.

    out: (source models, inputs + 1, inputs); `out[r, -1, 0]` receives `noise_floor`, weighted likewise.
    w: (mics, inputs). x: (2 * inputs, frames). weights: (source models, frames). y: `Workspace.tile`.
    """
    (n_mics, size), scale = w.shape, 1 / frame_count
    for r in range(len(out)):
        for i in range(size):
            for j in range(i + 1):
                out[r, i, j] = 0
        out[r, size, 0] = scale * noise_floor * sum_row(weights, r)
    for start in range(0, x.shape[1], TILE_FRAMES):
        width = demix_tile(y, w, x, start)
        for row in range(2 * n_mics, 2 * size):
            for t in range(0, width, LANES):
                store(y, row, t, load(x, row, start + t))
        for r in range(0, len(out), 4):
            _add_weighted_products(len(out) - r, out[r:], y, weights[r:, start : start + width], scale)


@jit_kernel
def apply_filters(
    blocks: Blocks, planes: Real, filters: Complex, switch: Real, out: Real, workspace: Workspace
) -> None:
    """Set `out = sum_j switch_j * (filters_j @ x)`, Ueda eq. (12).

    blocks: ranges of bins. planes: (bins, 2 * mics, frames). filters: (bins, states, outputs, inputs).
    switch: (bins, states, frames); unused with one state. out: (bins, 2 * outputs, frames).
    """
    y, n_states = workspace.tile, filters.shape[1]
    for _ in blocks.edges:
        block = claim_block(blocks)
        for f in range(block[1], block[2]):
            x, target = stack_delayed_frames(planes[f], workspace.inputs, workspace.delay), out[f]
            for state in range(n_states):
                for start in range(0, x.shape[1], TILE_FRAMES):
                    width = demix_tile(y if n_states > 1 else target[:, start:], filters[f, state], x, start)
                    for row in range(len(target) if n_states > 1 else 0):
                        for t in range(start, start + width, LANES):
                            value = load(y, row, t - start) * load(switch[f], state, t)
                            store(target, row, t, value + load(target, row, t) if state else value)


@jit_kernel
def correlate_planes(blocks: Blocks, a: Real, b: Real, lag: int, out: Complex) -> None:
    """`out[f, i, j] = sum_t a[f, i, t] conj(b[f, j, t + lag])` for two sets of planes, summed in float64."""
    a_offset, b_offset, frame_count = max(-lag, 0), max(lag, 0), a.shape[2] - abs(lag)
    for _ in blocks.edges:
        block = claim_block(blocks)
        for f in range(block[1], block[2]):
            for i in range(out.shape[1]):
                for j in range(out.shape[2]):
                    ar, ai = a[f, 2 * i, a_offset:], a[f, 2 * i + 1, a_offset:]
                    br, bi = b[f, 2 * j, b_offset:], b[f, 2 * j + 1, b_offset:]
                    re = im = 0.0
                    for t in range(frame_count):
                        re += np.float64(ar[t]) * br[t] + np.float64(ai[t]) * bi[t]
                        im += np.float64(ai[t]) * br[t] - np.float64(ar[t]) * bi[t]
                    out[f, i, j] = complex(re, im)

"""Full-rank spatial covariance analysis (Duong et al., 2010): `z ~ N(0, sum_k v_k R_k)` at each point.

With `P` the inverse of that covariance and `y = P z`, the image of component k is `v_k R_k y`. Every update
is a ratio of terms in `y y^H` and in `P`. Matrices are packed; see `hermitian`.
"""

from typing import NamedTuple

from bsscore.kernels.compiler import jit_kernel, jit_routine
from bsscore.kernels.hermitian import TILE_FRAMES, invert_packed, multiply_packed, pack_outer_products
from bsscore.kernels.launch import Blocks, claim_block
from bsscore.kernels.outputs import demix_tile
from bsscore.kernels.products import compute_log, multiply_matrices, multiply_transposed
from bsscore.kernels.simd import LANES, load, splat, store, sum_lanes
from bsscore.util.arrays import Complex, Integer, Real

VARIANCE_FLOOR = 1e-9  # relative to the bin's mean power


class FcaWorkspace(NamedTuple):
    """One thread's scratch arrays for a tile. An axis of 2 holds the terms in `y y^H` and in `P`."""

    matrices: Real  # (2, M * M, tile)
    y: Real  # (2 * M, tile)
    reciprocals: Real  # (M, tile)
    traces: Real  # (2, components, tile)
    sums: Real  # (components, M * M)
    images: Real  # (2 * components, tile)


@jit_routine
def _solve_tile(z: Real, covariances: Real, variances: Real, workspace: FcaWorkspace) -> None:
    """Compute `P` and `y` for the frames of `z`."""
    precision = workspace.matrices[1, :, : z.shape[1]]
    multiply_matrices(precision, covariances.T, variances[:, : z.shape[1]], False)
    invert_packed(precision, workspace.reciprocals)
    multiply_packed(workspace.y, precision, z)


@jit_routine
def _compute_cost(z: Real, workspace: FcaWorkspace) -> float:
    cost = splat(0.0)
    for t in range(0, z.shape[1], LANES):
        for row in range(len(z)):
            cost += load(z, row, t) * load(workspace.y, row, t)
        for row in range(len(workspace.reciprocals)):
            cost -= compute_log(load(workspace.reciprocals, row, t))
    return float(sum_lanes(cost))


@jit_kernel
def run_fca_pass(
    blocks: Blocks, planes: Real, covariances: Real, trace_weights: Real, variances: Real, updated: Real,
    sums: Real, costs: Real, workspace: FcaWorkspace,
) -> None:  # fmt: skip
    """Write `v tr(R y y^H) / tr(R P)` to `updated`, and add `sum_t v y y^H` and `sum_t v P` to `sums`.

    covariances: (bins, components, M * M). trace_weights: the same, with the off-diagonal entries doubled.
    variances, updated: (components, bins, frames). sums: (2, bins, components, M * M), or empty.
    costs: (bins,); receives the sum of `z^H P z - log det P`.
    """
    for _ in blocks.edges:
        _, first_bin, last_bin = claim_block(blocks)
        for f in range(first_bin, last_bin):
            for start in range(0, planes.shape[2], TILE_FRAMES):
                width = min(TILE_FRAMES, planes.shape[2] - start)
                v, out = variances[:, f, start : start + width], updated[:, f, start:]
                _solve_tile(planes[f, :, start : start + width], covariances[f], v, workspace)
                costs[f] += _compute_cost(planes[f, :, start : start + width], workspace)
                pack_outer_products(workspace.matrices[0], workspace.y[:, :width])
                for side in range(2):
                    matrices = workspace.matrices[side, :, :width]
                    multiply_matrices(workspace.traces[side], trace_weights[f], matrices, False)
                    if len(sums):
                        multiply_transposed(workspace.sums, v, matrices)
                        for k in range(len(v)):
                            for entry in range(len(matrices)):
                                sums[side, f, k, entry] += workspace.sums[k, entry]
                for k in range(len(v)):
                    for t in range(0, width, LANES):
                        ratio = load(workspace.traces[0], k, t) / load(workspace.traces[1], k, t)
                        store(out, k, t, load(v, k, t) * ratio)


@jit_kernel
def smooth_variances(blocks: Blocks, updated: Real, activity: Real, out: Real) -> None:
    """Write `updated`, smoothed by (1, 2, 1) / 4 along both axes and multiplied by `activity`, to `out`.

    updated: (components, bins, frames), with a readable column before its first and after its last.
    activity: (components, frames). Blocks count bins.
    """
    for _ in blocks.edges:
        _, first_bin, last_bin = claim_block(blocks)
        for k in range(len(out)):
            rows = updated[k]
            for f in range(first_bin, last_bin):
                for t in range(0, out.shape[2], LANES):
                    total = splat(0.0)
                    for row in (max(f - 1, 0), f, f, min(f + 1, len(rows) - 1)):
                        total += load(rows, row, t - 1) + 2 * load(rows, row, t) + load(rows, row, t + 1)
                    store(out[k], f, t, total * (1 / 16) * load(activity, k, t) + VARIANCE_FLOOR)


@jit_kernel
def render_images(
    blocks: Blocks, planes: Real, covariances: Real, variances: Real, filters: Complex, targets: Integer,
    out: Real, workspace: FcaWorkspace,
) -> None:  # fmt: skip
    """Add each component's image `v * (filter @ y)` to the output `targets[k]` of the planes `out`.

    filters: (bins, components, M). targets: (components,), negative for a component that is left out.
    """
    images = workspace.images
    for _ in blocks.edges:
        _, first_bin, last_bin = claim_block(blocks)
        for f in range(first_bin, last_bin):
            for start in range(0, planes.shape[2], TILE_FRAMES):
                width = min(TILE_FRAMES, planes.shape[2] - start)
                v, target = variances[:, f, start:], out[f, :, start:]
                _solve_tile(planes[f, :, start : start + width], covariances[f], v, workspace)
                demix_tile(images, filters[f], workspace.y[:, :width], 0)
                for k in range(len(v)):
                    for part in range(2 if targets[k] >= 0 else 0):
                        row = 2 * targets[k] + part
                        for t in range(0, width, LANES):
                            image = load(images, 2 * k + part, t) * load(v, k, t)
                            store(target, row, t, load(target, row, t) + image)

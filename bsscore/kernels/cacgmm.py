"""One EM iteration of the complex angular central Gaussian mixture model (Ito et al., 2016).

With `det B = 1`, class k has the likelihood `(z^H B_k^-1 z)^-M`, up to a factor that all classes share.
Matrices are packed; see `hermitian`.
"""

from typing import NamedTuple

from bsscore.kernels.compiler import jit_kernel, jit_routine
from bsscore.kernels.hermitian import TILE_FRAMES, pack_outer_products
from bsscore.kernels.launch import Blocks, claim_block
from bsscore.kernels.products import compute_log, multiply_matrices, multiply_transposed, sum_row
from bsscore.kernels.simd import LANES, load, select_if_less, splat, store, sum_lanes
from bsscore.util.arrays import Real

POSTERIOR_MARGIN = 1.001  # bounds log(1 - posterior)


class CacgmmModel(NamedTuple):
    """The parameters. The prior of a class is the product of its frame prior and its bin prior."""

    point_weights: Real  # (bins, frames): the weight of each observation
    precisions: Real  # (bins, classes, M * M): B^-1, with the off-diagonal entries doubled
    frame_priors: Real  # (classes, frames)
    bin_priors: Real  # (bins, classes)
    membership: Real  # (groups, classes): 1 where a class is in a group; may be empty


class CacgmmSums(NamedTuple):
    """The weighted sums of one pass, to which it adds."""

    scatter: Real  # (bins, classes, M * M): of posterior * z z^H / (z^H B^-1 z)
    bin_counts: Real  # (bins, classes): of the posteriors
    frame_counts: Real  # (blocks, classes, frames): of the posteriors
    log_likelihoods: Real  # (bins,)
    group_losses: Real  # (bins, groups): of -log(1 - the group's posterior)
    posteriors: Real  # (classes, bins, frames), unweighted; may be empty


class CacgmmWorkspace(NamedTuple):
    """One thread's scratch arrays for a tile."""

    products: Real  # (M * M, tile)
    inverse_forms: Real  # (classes, tile): 1 / (z^H B^-1 z)
    posteriors: Real  # (classes, tile)
    group_posteriors: Real  # (classes, tile)
    scatter: Real  # (classes, M * M)


@jit_routine
def _compute_posteriors(
    forms: Real, posteriors: Real, frame_priors: Real, bin_priors: Real, weights: Real, n_dimensions: int
) -> float:
    """Fill `posteriors`, invert `forms` in place, and return the weighted log-likelihood."""
    log_likelihood = splat(0.0)
    for t in range(0, weights.shape[1], LANES):
        largest = splat(0.0)
        for k in range(len(forms)):
            inverse = 1 / select_if_less(load(forms, k, t), 1e-15, 1e-15, load(forms, k, t))
            store(forms, k, t, inverse)
            largest = select_if_less(largest, inverse, inverse, largest)
        smallest_form, total = 1 / largest, splat(0.0)
        for k in range(len(forms)):
            joint, ratio = load(frame_priors, k, t) * bin_priors[k], load(forms, k, t) * smallest_form
            for _ in range(n_dimensions):
                joint = joint * ratio + 1e-20  # the constant avoids slow subnormal numbers
            store(posteriors, k, t, joint)
            total += joint
        log_likelihood += load(weights, 0, t) * (compute_log(total) + n_dimensions * compute_log(largest))
        total = 1 / total
        for k in range(len(forms)):
            store(posteriors, k, t, load(posteriors, k, t) * total)
    return float(sum_lanes(log_likelihood))


@jit_kernel
def run_cacgmm_pass(
    blocks: Blocks, planes: Real, model: CacgmmModel, sums: CacgmmSums, workspace: CacgmmWorkspace
) -> None:
    """Compute the posteriors of every point of `planes`, and add to `sums`. Blocks count bins."""
    products, forms, posteriors, group_posteriors, scatter = workspace
    for _ in blocks.edges:
        block, first_bin, last_bin = claim_block(blocks)
        for f in range(first_bin, last_bin):
            for start in range(0, planes.shape[2], TILE_FRAMES):
                width = min(TILE_FRAMES, planes.shape[2] - start)
                weights = model.point_weights[f : f + 1, start : start + width]
                pack_outer_products(products, planes[f, :, start : start + width])
                multiply_matrices(forms, model.precisions[f], products[:, :width], False)
                frame_priors, frame_counts = (
                    model.frame_priors[:, start:],
                    sums.frame_counts[block, :, start:],
                )
                sums.log_likelihoods[f] += _compute_posteriors(
                    forms, posteriors, frame_priors, model.bin_priors[f], weights, planes.shape[1] // 2
                )
                multiply_matrices(group_posteriors, model.membership, posteriors[:, :width], False)
                for group in range(len(model.membership)):
                    loss = splat(0.0)
                    for t in range(0, width, LANES):
                        complement = POSTERIOR_MARGIN - load(group_posteriors, group, t)
                        loss -= load(weights, 0, t) * compute_log(complement)
                    sums.group_losses[f, group] += sum_lanes(loss)
                for k in range(len(forms)):
                    for t in range(0, width if len(sums.posteriors) else 0, LANES):
                        store(sums.posteriors[k], f, start + t, load(posteriors, k, t))
                    for t in range(0, width, LANES):
                        weighted = load(posteriors, k, t) * load(weights, 0, t)
                        store(posteriors, k, t, weighted), store(forms, k, t, load(forms, k, t) * weighted)
                        store(frame_counts, k, t, load(frame_counts, k, t) + weighted)
                    sums.bin_counts[f, k] += sum_row(posteriors[:, :width], k)
                multiply_transposed(scatter, forms[:, :width], products)
                for k in range(len(scatter)):
                    for entry in range(len(products)):
                        sums.scatter[f, k, entry] += scatter[k, entry]

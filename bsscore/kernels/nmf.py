"""ILRMA or FastMNMF, one iteration per round. Each bin group updates its filters, bases and partial sums.

The variance of output m is `sum_n gains[n, m] * (bases[n] @ activations[n])`. ILRMA has no gains: source n is
output n. The updates are the usual multiplicative ones for the Itakura-Saito divergence, with exponent 1/2.
"""

from typing import NamedTuple

import numpy as np

from bsscore.kernels.compiler import jit_kernel, jit_routine
from bsscore.kernels.group import GROUP_SIZE
from bsscore.kernels.launch import Blocks, claim_block, finish_block, open_round
from bsscore.kernels.outputs import (
    TILE_FRAMES,
    Workspace,
    compute_output_powers,
    compute_weighted_covariances,
    demix_tile,
)
from bsscore.kernels.products import compute_gaussian_cost, multiply_matrices, multiply_transposed, sum_blocks
from bsscore.kernels.simd import LANES, load, splat, store
from bsscore.kernels.update import Filters, Penalty, update_filters
from bsscore.util.arrays import Complex, Integer, Real

FLOOR = 1e-12  # of bases and activations; their product stays above float32's slow subnormal range
GAIN_ROUNDS = 3
TINY = np.finfo(np.float32).tiny  # makes an update's factor 1 where there are no data
# The steps of a pass. UPDATE_MODEL computes sums for shared gains; UPDATE_GAINS fits per-bin gains.
UPDATE_FILTERS, KEEP_COVARIANCES, MEASURE_COST, UPDATE_MODEL, UPDATE_GAINS = 1, 2, 4, 8, 16


class NmfModel(NamedTuple):
    """The NMF source model."""

    active_frame_mask: Real  # (1, frames): 0 in digital silence and in the padding, else 1
    n_active_frames: float
    bin_weights: Real  # (bins,): each bin's weight in the cost
    bases: Real  # (sources, bins, bases)
    activations: Real  # (sources, bases, frames)
    gains: Real  # (bins, sources, outputs); empty for ILRMA
    fixed_variances: Real  # (sources, bins, frames): replace `bases @ activations`, unless empty


class NmfSums(NamedTuple):
    """The outputs of a pass. An axis of 2 holds the numerator and the denominator of an update."""

    activations: Real  # (blocks, 2, sources, bases, frames)
    gains: Real  # (bins, 2, sources, outputs)
    cost: Real  # (bins,)
    covariances: Complex  # (bins, outputs, mics + 1, mics), with KEEP_COVARIANCES


class NmfWorkspace(NamedTuple):
    """One thread's scratch arrays for a group of bins."""

    bin: Workspace
    power: Real  # (GROUP_SIZE, outputs, frames)
    variances: Real  # (GROUP_SIZE, sources, frames)
    ratios: Real  # (2, GROUP_SIZE, outputs, frames): power / variance^2 and 1 / variance
    source_ratios: Real  # (2, GROUP_SIZE, sources, frames): weighted by the gains; for ILRMA it is `ratios`
    bases: Real  # (2, GROUP_SIZE, bases)


@jit_routine
def _compute_variances(model: NmfModel, first: int, size: int, workspace: NmfWorkspace) -> None:
    """Fill `variances`, and `ratios[1]` with the outputs' inverse variances."""
    for n in range(workspace.variances.shape[1]):
        if len(model.fixed_variances):
            for k in range(size):
                for t in range(0, model.active_frame_mask.shape[1], LANES):
                    store(workspace.variances[k], n, t, load(model.fixed_variances[n], first + k, t))
        else:
            bases = model.bases[n, first : first + size]
            multiply_matrices(workspace.variances[:, n], bases, model.activations[n], False)
    for k in range(size):
        _invert_variances(model, first + k, workspace.variances[k], workspace.ratios[1, k])


@jit_routine
def _invert_variances(model: NmfModel, f: int, variances: Real, inverse: Real) -> None:
    if len(model.gains):
        multiply_matrices(inverse, model.gains[f].T, variances, False)
        variances = inverse
    for m in range(len(inverse)):
        for t in range(0, inverse.shape[1], LANES):
            store(inverse, m, t, load(model.active_frame_mask, 0, t) / load(variances, m, t))


@jit_routine
def _compute_numerator(numerator: Real, power: Real, inverse: Real) -> None:
    for m in range(len(power)):
        for t in range(0, power.shape[1], LANES):
            store(numerator, m, t, load(power, m, t) * load(inverse, m, t) * load(inverse, m, t))


@jit_routine
def _compute_ratios(model: NmfModel, first: int, size: int, workspace: NmfWorkspace) -> None:
    for k in range(size):
        _compute_numerator(workspace.ratios[0, k], workspace.power[k], workspace.ratios[1, k])
        for term in range(2 if len(model.gains) else 0):
            gains = model.gains[first + k]
            multiply_matrices(workspace.source_ratios[term, k], gains, workspace.ratios[term, k], False)


@jit_routine
def _compute_gain_sums(sums: Real, k: int, workspace: NmfWorkspace) -> None:
    for term in range(2):
        multiply_transposed(sums[term], workspace.variances[k], workspace.ratios[term, k])


@jit_routine
def _apply_multiplicative_update(values: Real, numerator: Real, denominator: Real) -> None:
    for i in range(len(values)):
        values[i] = max(
            values[i] * np.sqrt((numerator[i] + TINY) / (denominator[i] + TINY)), np.float32(FLOOR)
        )


@jit_routine
def _update_model(
    model: NmfModel, first: int, size: int, sums: Real, accumulate: bool, workspace: NmfWorkspace
) -> None:
    """Update the group's bases, then add its contribution to the sums that update the activations."""
    _compute_ratios(model, first, size, workspace)
    for n in range(len(model.bases)):
        for term in range(2):
            multiply_transposed(
                workspace.bases[term], workspace.source_ratios[term, :size, n], model.activations[n]
            )
        for k in range(size):
            _apply_multiplicative_update(
                model.bases[n, first + k], workspace.bases[0, k], workspace.bases[1, k]
            )
    _compute_variances(model, first, size, workspace)
    _compute_ratios(model, first, size, workspace)
    for n in range(len(model.bases)):
        weighted = workspace.bases[0, :size]
        for k in range(size):
            for b in range(weighted.shape[1]):
                weighted[k, b] = model.bases[n, first + k, b] * model.bin_weights[first + k]
        for term in range(2):
            multiply_matrices(sums[term, n], weighted.T, workspace.source_ratios[term, :size, n], accumulate)


@jit_routine
def _update_activations(activations: Real, sums: Real) -> None:
    for n in range(len(activations)):
        for term in range(2):
            sum_blocks(sums[:, term, n])
        for b in range(activations.shape[1]):
            _apply_multiplicative_update(activations[n, b], sums[0, 0, n, b], sums[0, 1, n, b])


@jit_kernel
def run_nmf_pass(
    blocks: Blocks, planes: Real, filters: Filters, empty_penalty: Penalty, model: NmfModel, sums: NmfSums,
    steps: int, costs: Real, workspace: NmfWorkspace,
) -> None:  # fmt: skip
    """Run one pass per round, updating `filters`, `model` and `sums` in place.

    blocks: ranges of bins. planes: (bins, 2 * mics, frames). empty_penalty: a `Penalty` on no outputs.
    steps: bitwise OR of the step flags. costs: (rounds,); receives the sum of `sums.cost` after each pass.
    """
    while True:
        block, start, stop = claim_block(blocks)
        if start == stop:
            return
        for first in range(start, stop, GROUP_SIZE):
            size = min(GROUP_SIZE, stop - first)
            _compute_variances(model, first, size, workspace)
            covariances = sums.covariances[first:] if steps & KEEP_COVARIANCES else workspace.bin.covariances
            for k in range(size if steps & (UPDATE_FILTERS | KEEP_COVARIANCES) else 0):
                x, w, noise_floor = (
                    planes[first + k],
                    filters.demixing[first + k, 0],
                    filters.noise_floor[first + k],
                )
                compute_weighted_covariances(
                    covariances[k],
                    w,
                    x,
                    workspace.ratios[1, k],
                    noise_floor,
                    model.n_active_frames,
                    workspace.bin.tile,
                )
            if steps & UPDATE_FILTERS:
                update_filters(
                    covariances[:size], filters, first, 0, empty_penalty, False, workspace.bin.solver
                )
            for k in range(size):
                f, inverse = first + k, workspace.ratios[1, k]
                if steps & (MEASURE_COST | UPDATE_MODEL | UPDATE_GAINS):
                    compute_output_powers(
                        workspace.power[k],
                        filters.demixing[f, 0],
                        planes[f],
                        filters.noise_floor[f],
                        False,
                        workspace.bin.tile,
                    )
                for _round in range(GAIN_ROUNDS if steps & UPDATE_GAINS else 0):
                    _compute_numerator(workspace.ratios[0, k], workspace.power[k], inverse)
                    _compute_gain_sums(sums.gains[f], k, workspace)
                    for n in range(model.gains.shape[1]):
                        _apply_multiplicative_update(
                            model.gains[f, n], sums.gains[f, 0, n], sums.gains[f, 1, n]
                        )
                    _invert_variances(model, f, workspace.variances[k], inverse)
                if steps & MEASURE_COST:
                    cost = compute_gaussian_cost(workspace.power[k], inverse, model.active_frame_mask)
                    sums.cost[f] = model.bin_weights[f] * (
                        cost - model.n_active_frames * filters.log_det[f, 0]
                    )
            if steps & UPDATE_MODEL:
                _update_model(model, first, size, sums.activations[block], first > start, workspace)
                for k in range(size if len(model.gains) else 0):
                    _compute_gain_sums(sums.gains[first + k], k, workspace)
        round_index = finish_block(blocks)
        if round_index >= 0:
            if steps & UPDATE_MODEL:
                _update_activations(model.activations, sums.activations)
            cost = 0.0
            for f in range(len(sums.cost)):
                cost += sums.cost[f]
            costs[round_index] = cost
            open_round(blocks)


@jit_kernel
def apply_wiener_filter(
    blocks: Blocks, planes: Real, filters: Filters, model: NmfModel, reference_mic: int, sources: Integer,
    out: Real, workspace: NmfWorkspace,
) -> None:  # fmt: skip
    """Estimate source images at `reference_mic` with FastMNMF's multichannel Wiener filter.

    blocks: ranges of bins, aligned to `GROUP_SIZE`. planes: the mixture, (bins, 2 * mics, frames).
    sources: indices of the sources to estimate. out: planes, (bins, 2 * len(sources), frames).
    """
    y = workspace.bin.tile
    for _ in blocks.edges:
        block = claim_block(blocks)
        for f in range(block[1], block[2]):
            if f % GROUP_SIZE == 0:
                _compute_variances(model, f, min(GROUP_SIZE, block[2] - f), workspace)
            w, image_filters = filters.demixing[f, 0], workspace.bin.covariances[0, 0, :-1]
            for m in range(len(w)):
                for k in range(len(w)):
                    image_filters[m, k] = filters.mixing[f, 0, reference_mic, m] * w[m, k]
            target, inverse, variances = (
                out[f],
                workspace.ratios[1, f % GROUP_SIZE],
                workspace.variances[f % GROUP_SIZE],
            )
            for start in range(0, planes.shape[2], TILE_FRAMES):
                width = demix_tile(y, image_filters, planes[f], start)
                for row in range(len(target)):
                    for t in range(start, start + width, LANES):
                        value = splat(0.0)
                        for m in range(len(w)):
                            wiener_gain = model.gains[f, sources[row // 2], m] * load(inverse, m, t)
                            value += wiener_gain * load(y, 2 * m + row % 2, t - start)
                        store(target, row, t, value * load(variances, sources[row // 2], t))

"""Switching IVA, one iteration per round. Each bin group updates its filters, switch and output powers."""

from typing import NamedTuple

from bsscore.kernels.compiler import jit_kernel, jit_routine
from bsscore.kernels.group import GROUP_SIZE
from bsscore.kernels.launch import Blocks, claim_block, finish_block, open_round
from bsscore.kernels.outputs import (
    Workspace,
    compute_output_powers,
    compute_weighted_covariances,
    stack_delayed_frames,
)
from bsscore.kernels.products import compute_gaussian_cost, sum_blocks, sum_row
from bsscore.kernels.simd import LANES, load, select_if_less, splat, store
from bsscore.kernels.update import Filters, Penalty, square_magnitude, update_filters
from bsscore.util.arrays import Real

MEASURE, VCD, ISS = range(3)  # the filter update of a pass; MEASURE only evaluates the cost
SWITCH_FLOOR = 1e-3  # the eps of the switch's per-bin variance, as a fraction of the frame's


class IvaModel(NamedTuple):
    """The source model. With extraction, the last row of `weights` is the stationary background's."""

    active_frame_mask: Real  # (1, frames): 0 in digital silence and in the padding, else 1
    n_active_frames: float
    weights: Real  # (source models, frames): active_frame_mask / variance
    floors: Real  # (outputs, frames): added to the switch's per-bin variance
    n_sources: int  # number of outputs with a time-varying variance
    switch: Real  # (bins, states, frames); empty for one state
    frame_counts: Real  # (bins, states): T_j of eq. (27)
    spatial_weight: float
    power: Real  # (blocks, outputs, frames): each block's sum over its bins
    filter_costs: Real  # (blocks,): the same for the terms of the cost that depend on the filters alone


class IvaWorkspace(NamedTuple):
    """One thread's scratch arrays for `run_iva_pass`."""

    bin: Workspace
    weights: Real  # (source models, frames), of one state
    powers: Real  # (states, outputs, frames)
    inverse: Real  # (outputs, LANES): inverse variances


@jit_routine
def _select_states(switch: Real, log_det: Real, model: IvaModel, workspace: IvaWorkspace) -> None:
    """Assign each frame to the state of minimum cost, eq. (19)."""
    n_states, n_outputs, n_frames = workspace.powers.shape
    for t in range(0, n_frames, LANES):
        for n in range(n_outputs):
            variance = load(model.floors, n, t)
            for state in range(n_states if n < model.n_sources else 0):
                variance += load(switch, state, t) * load(workspace.powers[state], n, t)
            store(workspace.inverse, n, 0, 1 / variance)
        min_cost, best_state = splat(3e38), splat(0.0)
        for state in range(n_states):
            cost = splat(log_det[0] - log_det[state])
            for n in range(n_outputs):
                cost += load(workspace.powers[state], n, t) * load(workspace.inverse, n, 0)
            min_cost, best_state = (
                select_if_less(cost, min_cost, cost, min_cost),
                select_if_less(cost, min_cost, state, best_state),
            )
        for state in range(n_states):
            difference = best_state - state
            store(
                switch,
                state,
                t,
                select_if_less(difference * difference, 0.5, load(model.active_frame_mask, 0, t), 0.0),
            )


@jit_routine
def _accumulate_switched_powers(sums: Real, switch: Real, state_powers: Real, accumulate: bool) -> None:
    for n in range(len(sums)):
        for t in range(0, sums.shape[1], LANES):
            power = load(sums, n, t) if accumulate else splat(0.0)
            for state in range(len(switch)):
                power += load(switch, state, t) * load(state_powers[state], n, t)
            store(sums, n, t, power)


@jit_routine
def _compute_state_weights(out: Real, weights: Real, switch: Real, state: int) -> Real:
    """Return the weights of eq. (26): `weights`, masked to the frames assigned to `state`."""
    if len(switch) == 0:
        return weights
    for r in range(len(out)):
        for t in range(0, out.shape[1], LANES):
            store(out, r, t, load(weights, r, t) * load(switch, state, t))
    return out


@jit_routine
def _compute_filter_cost(filters: Filters, penalty: Penalty, model: IvaModel, first: int, size: int) -> float:
    """Return the filter terms of eq. (18). The penalty counts once per frame, as eqs. (23)-(26) imply."""
    cost, weight = 0.0, model.spatial_weight
    for f in range(first, first + size):
        for state in range(model.frame_counts.shape[1]):
            cost_per_frame = -filters.log_det[f, state]
            for n in range(penalty.linear_term.shape[1]):
                for m in range(penalty.linear_term.shape[2]):
                    error = (
                        weight * filters.demixing[f, state, n, m] - penalty.linear_term[f, n, m].conjugate()
                    )
                    cost_per_frame += square_magnitude(error) / weight
            cost += model.frame_counts[f, state] * cost_per_frame
    return cost


@jit_routine
def _update_variances(model: IvaModel, n_mics: int) -> float:
    """Set each frame's variance to the mean power over frequency. Returns the resulting cost, eq. (18)."""
    sum_blocks(model.power)
    n_bins, variances = len(model.frame_counts), model.power[0, : model.n_sources]
    for n in range(len(variances)):
        for t in range(0, variances.shape[1], LANES):
            active = load(model.active_frame_mask, 0, t)
            variance = select_if_less(0, active, load(variances, n, t) / n_bins, 1)
            store(variances, n, t, variance)
            store(model.weights, n, t, active / variance)
            store(model.floors, n, t, SWITCH_FLOOR * variance)
    background_cost = (n_mics - model.n_sources) * model.n_active_frames
    cost = n_bins * (
        compute_gaussian_cost(variances, model.weights, model.active_frame_mask) + background_cost
    )
    for block_cost in model.filter_costs:
        cost += block_cost
    return cost


@jit_kernel
def run_iva_pass(
    blocks: Blocks, planes: Real, filters: Filters, penalty: Penalty, model: IvaModel, step: int, costs: Real,
    workspace: IvaWorkspace,
) -> None:  # fmt: skip
    """Run one iteration per round, updating `filters` and `model` in place.

    blocks: ranges of bins. planes: the mixture, (bins, 2 * mics, frames). step: MEASURE, VCD or ISS.
    costs: (rounds,); receives eq. (18) of Ueda et al. after each iteration.
    """
    n_states, n_outputs = workspace.powers.shape[:2]
    covariances, tile = workspace.bin.covariances, workspace.bin.tile
    while True:
        block, start, stop = claim_block(blocks)
        if start == stop:
            return
        sums, cost = model.power[block], 0.0
        for first in range(start, stop, GROUP_SIZE):
            size = min(GROUP_SIZE, stop - first)
            for state in range(n_states if step != MEASURE else 0):
                for f in range(first, first + size):
                    w, frame_count = filters.demixing[f, state], model.frame_counts[f, state]
                    covariances[f - first, 0, -1, 0] = 0
                    if frame_count >= 2 * w.shape[1]:  # with fewer frames, keep the demixing matrix
                        x = stack_delayed_frames(planes[f], workspace.bin.inputs, workspace.bin.delay)
                        weights = _compute_state_weights(
                            workspace.weights, model.weights, model.switch[f], state
                        )
                        compute_weighted_covariances(
                            covariances[f - first], w, x, weights, filters.noise_floor[f], frame_count, tile
                        )
                update_filters(
                    covariances[:size], filters, first, state, penalty, step == ISS, workspace.bin.solver
                )
            for f in range(first, first + size):
                x = stack_delayed_frames(planes[f], workspace.bin.inputs, workspace.bin.delay)
                for state in range(n_states):
                    out, accumulate = (sums, f > start) if n_states == 1 else (workspace.powers[state], False)
                    compute_output_powers(
                        out,
                        filters.demixing[f, state, :n_outputs],
                        x,
                        filters.noise_floor[f],
                        accumulate,
                        tile,
                    )
                if n_states > 1:
                    if step != MEASURE:
                        _select_states(model.switch[f], filters.log_det[f], model, workspace)
                        for state in range(n_states):
                            model.frame_counts[f, state] = sum_row(model.switch[f], state)
                    _accumulate_switched_powers(sums, model.switch[f], workspace.powers, f > start)
            cost += _compute_filter_cost(filters, penalty, model, first, size)
        model.filter_costs[block] = cost
        round_index = finish_block(blocks)
        if round_index >= 0:
            costs[round_index] = _update_variances(model, filters.demixing.shape[2])
            open_round(blocks)

"""The ILRMA loop, with a consistency option (Kojima et al., sections III and IV)."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np

from bsscore.kernels.nmf import FLOOR, KEEP_COVARIANCES, MEASURE_COST, UPDATE_FILTERS, UPDATE_MODEL
from bsscore.kernels.simd import empty
from bsscore.kernels.update import Filters
from bsscore.methods.consistency import ConsistencyPenalty, OdcrPenalty, OicrPenalty
from bsscore.methods.linear import apply_filters, create_filter_estimate, initialise_filters
from bsscore.methods.nmf import Nmf
from bsscore.methods.task import Estimate, Task

# The mean power that the spectrogram is scaled to. The penalties' strength depends on it, and the paper
# does not state its own.
MEAN_POWER = 1.0


def run_ilrma(
    task: Task,
    *,
    iterations: int,
    n_bases: int,
    consistency: str = "",
    consistency_weight: float = 0.0,
    tempering_iterations: int = 0,
    **stft: Any,
) -> Estimate:
    """Run ILRMA with `n_bases` bases per source. Returns one output per microphone.

    consistency: "" for plain ILRMA, "projection" for Consistent ILRMA, or the penalty "oicr" or "odcr".
    consistency_weight: the penalty's initial weight.
    tempering_iterations: the iteration at which the weight reaches zero; 0 keeps it constant.
    stft: the keywords of `Task.spectrogram`.
    """
    x = task.spectrogram(**stft)
    gain = np.sqrt(MEAN_POWER / x.power.mean())  # applied to the filters, which is equivalent to scaling x
    filters = initialise_filters(x, gain * np.eye(x.n_mics))
    model = Nmf.from_random(x, x.n_mics, n_bases, task.rng)
    model.run_passes(UPDATE_MODEL, filters)  # the initial outputs are already consistent

    def create_estimate() -> Estimate:
        bases = model.project_bases(task.reference_mic, filters)
        return replace(create_filter_estimate(x, filters), bases=bases, activations=model.model.activations)

    costs: Iterable[float] = ()
    if consistency == "projection":
        costs = iterate_consistent(model, filters, task.reference_mic)
    elif consistency_weight:
        penalty = (OdcrPenalty if consistency == "odcr" else OicrPenalty)(x)
        costs = iterate_penalised(model, filters, penalty, consistency_weight / gain**2, tempering_iterations)
    n_completed = 0
    for n_completed, cost in enumerate(islice(costs, iterations), start=1):
        task.report(n_completed / iterations, cost, create_estimate)
    # An iteration updates the NMF, then the filters. Each pass includes the next iteration's NMF update.
    iterate_unpenalised = partial(model.run_passes, UPDATE_FILTERS | MEASURE_COST | UPDATE_MODEL, filters)
    task.create_stage(n_completed / iterations, 1).run_iterations(
        iterate_unpenalised, iterations - n_completed, create_estimate
    )
    return create_estimate()


def iterate_consistent(model: Nmf, filters: Filters, mic: int) -> Iterator[float]:
    """Iterate Consistent ILRMA (Kitamura and Yatabe, 2020) in place, with projection back to `mic`.

    Yields the cost after each iteration, without end.
    """
    x, bases = model.x, model.model.bases
    outputs, identity = empty(*x.planes.shape), initialise_filters(x, np.eye(x.n_mics))
    while True:
        model.run_passes(UPDATE_FILTERS | MEASURE_COST, filters)
        yield model.cost
        # Projection back, with the bases rescaled to match: the STFT projection needs one scale in all bins.
        # The next pass recomputes `mixing`.
        scale = filters.mixing[:, 0, mic]
        scale[np.abs(scale) < 1e-10] = 1e-10
        filters.demixing[:, 0] *= scale[:, :, None]
        bases *= np.square(np.abs(scale.T), dtype=np.float32, order="C")[:, :, None]
        np.maximum(bases, FLOOR, out=bases)
        apply_filters(x, filters.demixing, outputs)
        x.stft.project(outputs, x.n_samples, out=outputs)
        model.run_passes(UPDATE_MODEL, identity, planes=outputs)


def iterate_penalised(
    model: Nmf, filters: Filters, penalty: ConsistencyPenalty, weight: float, tempering_iterations: int
) -> Iterator[float]:
    """Iterate OICR or ODCR in place, and yield the cost after each iteration.

    With `tempering_iterations` > 0, `weight` decreases linearly, and the iterator ends before it is zero.
    """
    gradient, previous_cost = penalty.compute_gradient(filters), np.inf
    for n_completed in range(tempering_iterations - 1) if tempering_iterations else count():
        current_weight = (
            weight * (1 - n_completed / (tempering_iterations - 1)) if tempering_iterations else weight
        )
        model.run_passes(KEEP_COVARIANCES, filters)
        penalty.update_filters(model.sums.covariances, filters, gradient, current_weight)
        gradient = penalty.compute_gradient(filters)
        model.run_passes(MEASURE_COST | UPDATE_MODEL, filters)
        inconsistency = np.einsum(
            "f,fnm,fnm->", model.model.bin_weights, filters.demixing[:, 0], gradient
        ).real
        cost = model.cost + current_weight * penalty.scale * model.x.n_active_frames * inconsistency
        if cost > previous_cost + 1e-6 * abs(
            previous_cost
        ):  # the band approximates G poorly, as for pure tones
            penalty.use_upper_bound()
        yield (previous_cost := cost)

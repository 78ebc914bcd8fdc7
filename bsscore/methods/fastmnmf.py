"""FastMNMF2 (Sekiguchi et al., 2020): NMF sources with jointly diagonalisable spatial covariances."""

from dataclasses import replace
from typing import Any

import numpy as np

from bsscore.dsp.source_count import rank_outputs
from bsscore.dsp.spectrogram import Spectrogram
from bsscore.kernels.nmf import FLOOR, MEASURE_COST, TINY, UPDATE_FILTERS, UPDATE_MODEL
from bsscore.kernels.update import Filters
from bsscore.methods.alignment import align_permutations
from bsscore.methods.iva import Iva
from bsscore.methods.linear import create_filter_estimate, initialise_filters
from bsscore.methods.nmf import Nmf
from bsscore.methods.task import Estimate, Task
from bsscore.util.arrays import Real

_N_INITIAL_PASSES = 5  # NMF updates before the first filter update


def run_fastmnmf(task: Task, *, iterations: int, n_bases: int, **stft: Any) -> Estimate:
    """Run IVA for the first third of `iterations`, then FastMNMF with `n_bases` bases per source.

    stft: the keywords of `Task.spectrogram`. Returns the multichannel Wiener estimate.
    """
    x, n_warmup_iterations = task.spectrogram(**stft), iterations // 3
    filters = initialise_with_iva(
        task.create_stage(0, n_warmup_iterations / iterations), x, n_warmup_iterations
    )
    stage = task.create_stage(n_warmup_iterations / iterations, 1)
    return _create_estimate(
        task,
        fit_fastmnmf(stage, x, filters, task.n_sources, n_bases, iterations - n_warmup_iterations),
        filters,
    )


def _create_estimate(task: Task, model: Nmf, filters: Filters) -> Estimate:
    bases = model.project_bases(task.reference_mic, filters)
    return replace(model.create_wiener_estimate(filters), bases=bases, activations=model.model.activations)


def initialise_with_iva(task: Task, x: Spectrogram, iterations: int) -> Filters:
    """Run `iterations` iterations of IVA on `x`. Returns its filters, with the strongest outputs first."""
    filters = initialise_filters(x, np.eye(x.n_mics))
    iva, estimate = Iva(x, filters), create_filter_estimate(x, filters)
    task.run_iterations(iva.iterate, iterations, lambda: estimate)
    ranking = rank_outputs(estimate.render_planes(task.reference_mic, range(x.n_mics)))
    return initialise_filters(x, filters.demixing[:, :, ranking])


def initialise_gains(
    n_sources: int, n_mics: int, cross_gain: float, surplus_gain: float, noise_gain: float
) -> Real:
    """Return the initial diagonalised spatial covariances, shape (n_sources + 1, n_mics).

    Source n has gain 1 at output n, `cross_gain` at the other sources' outputs, and `surplus_gain` at the
    outputs from `n_sources` on, which contain reverberation and noise. The last row is the noise: 1 at those
    surplus outputs, else `noise_gain`.
    """
    gains = np.full((n_sources + 1, n_mics), cross_gain, np.float32)
    gains[:, n_sources:] = surplus_gain
    gains[np.arange(n_sources), np.arange(n_sources) % n_mics] = 1
    gains[n_mics:n_sources] += 0.5  # underdetermined case: further sources start between the outputs
    gains[-1], gains[-1, n_sources:] = noise_gain, 1
    return gains


def fit_fastmnmf(
    task: Task, x: Spectrogram, filters: Filters, n_sources: int, n_bases: int, iterations: int
) -> Nmf:
    """Align the permutations of `filters`, then update them in place for `iterations` iterations.

    Returns the fitted model of `n_sources` sources and the noise, with `n_bases` bases each.
    """
    align_permutations(x, filters, min(n_sources, x.n_mics), margin=0.05)
    gains = initialise_gains(n_sources, x.n_mics, cross_gain=0.03, surplus_gain=0.09, noise_gain=0.1)
    model = Nmf.from_random(x, n_sources + 1, n_bases, task.rng, gains)
    for _ in range(_N_INITIAL_PASSES):
        model.run_passes(UPDATE_MODEL, filters)
    for iteration in range(1, iterations + 1):
        model.run_passes(UPDATE_FILTERS | MEASURE_COST | UPDATE_MODEL, filters)
        # The gains and the activations are updated simultaneously, from the same pass.
        numerator, denominator = model.sums.gains.sum(axis=0) + TINY
        model.model.gains[:] = np.maximum(model.model.gains[0] * np.sqrt(numerator / denominator), FLOOR)
        task.report(iteration / iterations, model.cost, lambda: _create_estimate(task, model, filters))
    return model

"""The IVA family (Ueda et al., section IV): initialisation and input transforms.

One state is IVA or SR-IVA. `extraction` makes any of them IVE, and `dereverb_taps` makes any of them CIVA.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from bsscore.dsp.spectrogram import Spectrogram
from bsscore.kernels.simd import empty, zeros
from bsscore.kernels.update import Filters
from bsscore.methods.iva import Iva
from bsscore.methods.linear import apply_filters, create_filter_estimate, initialise_filters
from bsscore.methods.mpdr import initialise_spatially_guided
from bsscore.methods.task import Estimate, Task
from bsscore.util.arrays import Complex, Real
from bsscore.util.errors import InputError

FilterTransform = Callable[
    [Filters], Filters
]  # maps filters on a transformed spectrogram to filters on its input


def run_iva(
    task: Task,
    *,
    iterations: int,
    update: str,
    extraction: str,
    dereverb_taps: int,
    dereverb_delay: int,
    n_states: int = 1,
    init: str = "simple",
    spatial_weight: float = 0.0,
    steering: str = "directions",
    **stft: Any,
) -> Estimate:
    """Run a method of the IVA family. `methods.settings` describes the parameters.

    stft: the keywords of `Task.spectrogram`.
    Returns one output per microphone, or at most n_sources + 1 with extraction.
    Raises InputError if the recording has too few frames for `dereverb_taps`.
    """
    x = mixture = task.spectrogram(**stft)
    steering_vectors = task.steering(x, steering) if init in ("spg", "srss") or spatial_weight else None
    n_modelled = task.n_sources if extraction == "on" else x.n_mics
    if x.n_active_frames < 2 * min(x.n_mics, n_modelled + 1) * (dereverb_taps + 1):
        raise InputError(
            f"The recording is too short for {dereverb_taps} dereverberation taps. "
            "Use fewer taps, a shorter hop or a longer clip."
        )
    transforms: list[FilterTransform] = []
    if x.n_mics > n_modelled + 1:
        x, steering_vectors, transform_filters = _project_to_principal_subspace(
            x, steering_vectors, n_modelled + 1
        )
        transforms.append(transform_filters)

    def run_stage(filters: Filters, switch: Real | None, start: int, stop: int) -> Callable[[], Estimate]:
        def create_estimate() -> Estimate:
            mixture_filters = filters
            for transform_filters in reversed(transforms):
                mixture_filters = transform_filters(mixture_filters)
            return create_filter_estimate(mixture, mixture_filters, switch, dereverb_delay)

        penalty_targets = steering_vectors if spatial_weight else None
        iva = Iva(x, filters, switch, penalty_targets, spatial_weight, n_modelled, update, dereverb_delay)
        task.create_stage(start / iterations, stop / iterations).run_iterations(
            iva.iterate, stop - start, create_estimate
        )
        return create_estimate

    switch = initialise_switch(x, n_states, task.rng) if n_states > 1 else None
    demixing: Complex | Real = np.eye(x.n_mics)
    if steering_vectors is not None and init != "simple":
        # The paper does not specify the start of SRSS. From the identity, bands get different permutations.
        state_weights = [None] if switch is None or init == "srss" else switch.swapaxes(0, 1)
        demixing = np.stack(
            [initialise_spatially_guided(x, steering_vectors, weights) for weights in state_weights], axis=1
        )
    n_warmup_iterations = iterations // 2 if init in ("bss", "srss") and n_states > 1 else 0
    if n_warmup_iterations:
        single_state = initialise_filters(x, demixing, 1, dereverb_taps)
        run_stage(single_state, None, 0, n_warmup_iterations)
        demixing = single_state.demixing[..., : x.n_mics]
        if dereverb_taps:
            x, transform_filters = _dereverberate(x, single_state, dereverb_delay)
            transforms.append(transform_filters)
    filters = initialise_filters(x, demixing, n_states, 0 if n_warmup_iterations else dereverb_taps)
    return run_stage(filters, switch, n_warmup_iterations, iterations)()


def initialise_switch(x: Spectrogram, n_states: int, rng: np.random.Generator) -> Real:
    """Return state weights of 1 ± 0.001, normalised over axis 1: (n_bins, n_states, n_padded_frames)."""
    switch = zeros(x.n_bins, n_states, x.planes.shape[2])
    for weights in switch[:, :, : x.n_frames]:
        weights[:] = rng.random(weights.shape, np.float32)
    switch += 499.5
    switch *= x.active_frame_mask / switch.sum(axis=1, keepdims=True)
    return switch


def _filter_spectrogram(x: Spectrogram, filters: Complex, delay: int = 0) -> Spectrogram:
    planes = empty(x.n_bins, 2 * filters.shape[2], x.planes.shape[2])
    apply_filters(x, filters, planes, delay=delay)
    return replace(x, all_planes=planes)


def _project_to_principal_subspace(
    x: Spectrogram, steering: Complex | None, n_components: int
) -> tuple[Spectrogram, Complex | None, FilterTransform]:
    """Keep each bin's principal components. The rest is background whose filters need no updates."""
    basis = np.linalg.eigh(x.compute_covariance())[1][:, None, :, : -n_components - 1 : -1]
    rows = basis.conj().swapaxes(2, 3)

    def transform_filters(filters: Filters) -> Filters:
        shape = filters.demixing.shape
        demixing = (filters.demixing.reshape(*shape[:2], -1, n_components) @ rows).reshape(*shape[:3], -1)
        return filters._replace(demixing=demixing, mixing=basis @ filters.mixing)

    return (
        _filter_spectrogram(x, rows),
        None if steering is None else steering @ basis[:, 0].conj(),
        transform_filters,
    )


def _dereverberate(x: Spectrogram, filters: Filters, delay: int) -> tuple[Spectrogram, FilterTransform]:
    """Subtract the predicted reverberation from the microphones. All states use this one prediction."""
    prediction = filters.mixing @ filters.demixing
    return _filter_spectrogram(x, prediction, delay), lambda subsequent: subsequent._replace(
        demixing=subsequent.demixing @ prediction
    )

"""Demixing matrices: initialisation, projection back and filtering."""

from collections.abc import Callable

import numpy as np

from bsscore.dsp.spectrogram import Spectrogram
from bsscore.kernels import outputs
from bsscore.kernels.launch import allocate_per_thread, launch_kernel, split_range
from bsscore.kernels.simd import empty
from bsscore.kernels.update import Filters, Penalty
from bsscore.methods.task import Estimate
from bsscore.util.arrays import Complex, Integer, Real


def initialise_filters(
    x: Spectrogram, demixing: Complex | Real, n_states: int = 1, n_taps: int = 0
) -> Filters:
    """Create `Filters` for `x`, with `n_taps` dereverberation taps that start at zero.

    demixing: broadcastable to (n_bins, n_states, n_mics, n_mics), and invertible.
    """
    shape = (x.n_bins, n_states, x.n_mics)
    w = np.zeros((*shape, x.n_mics * (n_taps + 1)), np.complex128)
    w[..., : demixing.shape[-1]] = demixing
    square = demixing[..., : x.n_mics]
    mixing = np.broadcast_to(np.linalg.inv(square), (*shape, x.n_mics)).astype(np.complex128, order="C")
    log_det = np.broadcast_to(2 * np.linalg.slogdet(square)[1], shape[:2]).copy()
    return Filters(w, mixing, log_det, x.noise_floor)


def create_empty_penalty(x: Spectrogram) -> Penalty:
    """Return the `Penalty` that the kernels treat as no penalty."""
    return Penalty(np.empty((0, 0, 0), np.complex128), np.empty((0, 0, x.n_mics), np.complex128))


def apply_projection_back(filters: Filters, mic: int) -> Complex:
    """Rescale each output to its source image at `mic`, in each state (Murata et al., 2001).

    Returns shape (n_bins, n_states, n_outputs, n_inputs).
    """
    return filters.demixing * filters.mixing[:, :, mic, :, None]


def apply_filters(
    x: Spectrogram, filters: Complex, out: Real, switch: Real | None = None, delay: int = 0
) -> None:
    """Filter `x` into the planes `out`, shape (n_bins, 2 * n_outputs, n_padded_frames).

    filters: shape (n_bins, n_states, n_outputs, n_inputs).
    switch: state weights, shape (n_bins, n_states, n_padded_frames); None for one state.
    delay: the prediction delay of the dereverberation taps, in frames.
    """
    assert filters.shape[2] <= filters.shape[3], "more outputs than inputs"
    workspaces = allocate_per_thread(lambda: outputs.allocate_workspace(x.planes, filters.shape[3], 0, delay))
    arguments = (x.planes, np.ascontiguousarray(filters), empty(0, 0, 0) if switch is None else switch, out)
    launch_kernel(outputs.apply_filters, split_range(x.n_bins), *arguments, scratch=workspaces)


def create_linear_estimate(
    x: Spectrogram,
    n_outputs: int,
    filters: Callable[[int], Complex],
    switch: Real | None = None,
    delay: int = 0,
) -> Estimate:
    """Return the `Estimate` of a linear filter. `switch` and `delay` are as in `apply_filters`.

    filters: maps a microphone to the filters for its source images, shape (n_bins, n_states, n_outputs,
        n_inputs).
    """

    def render_images(mic: int, output_indices: Integer, out: Real) -> None:
        apply_filters(x, filters(mic)[:, :, output_indices], out, switch, delay)

    return Estimate(x, n_outputs, render_images, filters, switch)


def create_filter_estimate(
    x: Spectrogram, filters: Filters, switch: Real | None = None, delay: int = 0
) -> Estimate:
    """Return the `Estimate` of `filters` after projection back. See `apply_filters` for the rest."""
    return create_linear_estimate(
        x, filters.demixing.shape[2], lambda mic: apply_projection_back(filters, mic), switch, delay
    )


def demixing_estimate(x: Spectrogram, demixing: Complex) -> Estimate:
    """Return the `Estimate` of one demixing matrix per bin, after projection back.

    demixing: shape (n_bins, n_mics, n_mics), such that the outputs are `demixing @ x.values`.
    """
    return create_filter_estimate(x, initialise_filters(x, demixing[:, None]))

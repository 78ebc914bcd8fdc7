"""Select the outputs that are sources, and solve the global permutation from their DOAs."""

from dataclasses import dataclass
from functools import cache

import numpy as np
lazy from scipy.optimize import linear_sum_assignment

from bsscore.dsp.doa import compute_output_spectra, find_peak_azimuths
from bsscore.dsp.geometry import compute_angle_between_deg, compute_delays_s, find_line_axis_deg
from bsscore.dsp.source_count import count_sources, rank_outputs
from bsscore.methods.task import Estimate, Task
from bsscore.util.arrays import Real

_MAX_DOA_ERROR_DEG = 40  # near a line array's endfire, correct DOAs are estimated up to 28° off


@dataclass(frozen=True)
class OutputAssignment:
    """The mapping from sources to a method's outputs, with warnings about the given DOAs in `notes`."""

    outputs: list[int]  # the output index of each source
    azimuths_deg: list[float] | None  # the estimated DOA of each source
    notes: tuple[str, ...] = ()


def assign_outputs(estimate: Estimate, task: Task) -> OutputAssignment:
    """Select the outputs at the task's DOAs, in their order; else the strongest, in the method's order.

    With `task.activity`, output n is source n.
    """
    x, outputs = estimate.spectrogram, np.arange(estimate.n_outputs)
    n_sources = task.given_source_count or estimate.n_outputs
    render_planes = cache(lambda: estimate.render_planes(task.reference_mic, range(estimate.n_outputs)))
    if task.activity is not None or (estimate.azimuths_deg is not None and task.azimuths_deg is None):
        outputs = outputs[:n_sources]
    elif n_sources < estimate.n_outputs and estimate.azimuths_deg is None:
        if task.azimuths_deg is not None:  # the DOAs may select sources other than the strongest
            n_sources = max(n_sources, count_sources(x, render_planes()))
        outputs = np.sort(rank_outputs(render_planes())[:n_sources])
    if task.positions is None:
        return OutputAssignment(outputs.tolist(), None)
    if estimate.azimuths_deg is None:
        spectra = compute_output_spectra(x, render_planes(), task.positions)
        estimated_deg = find_peak_azimuths(spectra[outputs], task.positions)
    else:
        estimated_deg = np.asarray(estimate.azimuths_deg, float)[outputs]
    if task.azimuths_deg is None:
        return OutputAssignment(outputs.tolist(), estimated_deg.tolist())
    permutation = outputs.tolist()
    if task.activity is None:
        permutation = match_directions(task.azimuths_deg, estimated_deg, task.positions)
    notes = _get_doa_warnings(task.azimuths_deg, estimated_deg[permutation], task.positions)
    return OutputAssignment(outputs[permutation].tolist(), estimated_deg[permutation].tolist(), notes)


def _get_doa_warnings(given_deg: Real, estimated_deg: Real, positions: Real) -> tuple[str, ...]:
    errors_deg = compute_angle_between_deg(given_deg, estimated_deg)
    if (axis := find_line_axis_deg(positions)) is not None:
        errors_deg = np.minimum(errors_deg, compute_angle_between_deg(2 * axis - given_deg, estimated_deg))
    if errors_deg[n := errors_deg.argmax()] <= _MAX_DOA_ERROR_DEG:
        return ()
    return (
        f"The estimated DOA of source {n + 1} is {estimated_deg[n]:g}°, far from the "
        f"{given_deg[n]:g}° given. Check the geometry, and that the directions are in degrees.",
    )


def match_directions(given_deg: Real, estimated_deg: Real, positions: Real) -> list[int]:
    """Return the index into `estimated_deg` that matches each azimuth of `given_deg`.

    positions: shape (n_mics, 3), in metres.
    The cost is the squared distance between delays. On a line array that preserves the order despite bias.
    """
    differences = compute_delays_s(positions, given_deg)[:, None] - compute_delays_s(positions, estimated_deg)
    permutation: list[int] = linear_sum_assignment(differences.var(axis=2))[1].tolist()
    return permutation

"""The first stage of `auto`: cluster the recording, with whatever the task knows about its sources."""

from dataclasses import replace
from functools import cache
from itertools import count

import numpy as np
from scipy.optimize import linear_sum_assignment
lazy from scipy.signal import find_peaks

from bsscore.dsp.doa import compute_spatial_spectrum
from bsscore.dsp.geometry import compute_angle_between_deg, find_line_axis_deg
from bsscore.methods.auto.clustering import Clustering, cluster_blindly, cluster_from_start
from bsscore.methods.auto.observations import Observations
from bsscore.methods.cacgmm import create_mask_estimate, mark_turns
from bsscore.methods.task import Estimate, Task
from bsscore.util.arrays import Real

_MAX_DOA_ERROR_DEG = 35  # near a line array's endfire, correct DOAs are estimated up to 30° off
_MIN_PEAK_HEIGHT, _MIN_PEAK_PROMINENCE = 0.4, 0.25
_TURN_MARGIN_S = 0.1
_PREVIEW_S = 30


def find_sources(task: Task) -> tuple[Clustering, Real | None]:
    """Return the clustering, and for stationary sources that a geometry can tell apart, their DOAs.

    Known turns replace the blind search. Known DOAs replace it only where it finds no source at one of them,
    so they cannot make a correct clustering worse.
    """
    observations, iterations = Observations.from_samples(task.samples, task.rate), count(1)

    @cache
    def get_preview() -> Estimate:
        """Clustering has no outputs yet, so each source is an equal part of the mixture."""
        excerpt, n_outputs = (
            slice(0, min(_PREVIEW_S * task.rate, len(task.samples))),
            task.given_source_count or 1,
        )
        x = replace(task, samples=task.samples[excerpt]).spectrogram(window_ms=2000 * observations.hop_s)
        masks = np.broadcast_to(np.float32(1 / n_outputs), (n_outputs, x.n_bins, x.planes.shape[2]))
        return replace(create_mask_estimate(x, masks), excerpt=(excerpt,))

    def report(cost: float) -> None:
        task.report(1 - 0.97 ** next(iterations), cost, get_preview)

    if task.activity is not None:
        turn_mask = mark_turns(task.activity, task.n_sources, observations.times_s, _TURN_MARGIN_S)
        # Sources with the same turns need different starts.
        priors = turn_mask * task.rng.uniform(0.5, 1, turn_mask.shape).astype(np.float32)
        clustering = cluster_from_start(observations, priors, None, report)
        return replace(clustering, activity=turn_mask), None
    clustering = cluster_blindly(observations, task.given_source_count, report)
    if task.positions is None:
        return clustering, None
    if clustering.is_stationary:
        azimuths_deg = _find_spectrum_peaks(task) if task.azimuths_deg is None else task.azimuths_deg
        if len(azimuths_deg) >= max(task.given_source_count or 0, 2):
            return replace(clustering, activity=np.ones_like(clustering.activity)), azimuths_deg
    if task.azimuths_deg is not None and (missing := _count_missing_directions(task, clustering)):
        covariances = observations.whitening.model_plane_waves(
            task.positions, task.azimuths_deg, observations.frequencies_hz
        )
        priors = np.ones((task.n_sources, len(observations.times_s)), np.float32)
        steered = cluster_from_start(observations, priors, covariances, report)
        if clustering.n_sources == task.n_sources and _count_missing_directions(task, steered) < missing:
            return steered, None
    return clustering, None


def _count_missing_directions(task: Task, clustering: Clustering) -> int:
    assert task.positions is not None and task.azimuths_deg is not None
    given_deg, found_deg = task.azimuths_deg[:, None], clustering.estimate_azimuths_deg(task.positions)
    errors_deg = compute_angle_between_deg(given_deg, found_deg)
    if (axis_deg := find_line_axis_deg(task.positions)) is not None:
        errors_deg = np.minimum(errors_deg, compute_angle_between_deg(2 * axis_deg - given_deg, found_deg))
    is_far = errors_deg > _MAX_DOA_ERROR_DEG
    return int(is_far[linear_sum_assignment(is_far)].sum())


def _find_spectrum_peaks(task: Task) -> Real:
    """Return the DOAs of the spatial spectrum's clear peaks, highest first."""
    assert task.positions is not None
    azimuths_deg, spectrum = compute_spatial_spectrum(task.samples, task.rate, task.positions)
    peaks = find_peaks(np.tile(spectrum, 3), _MIN_PEAK_HEIGHT, prominence=_MIN_PEAK_PROMINENCE)[0]
    peaks = peaks[(peaks >= len(spectrum)) & (peaks < 2 * len(spectrum))] - len(spectrum)
    if (axis_deg := find_line_axis_deg(task.positions)) is not None:
        peaks = peaks[(azimuths_deg[peaks] - round(axis_deg)) % 360 <= 180]
    highest_deg: Real = azimuths_deg[peaks[np.argsort(-spectrum[peaks])][: task.given_source_count]]
    return highest_deg

"""`auto`: find who is active when and from where, then choose the filter that suits those sources."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bsscore.dsp.spectrogram import Spectrogram
from bsscore.methods.auto import determined
from bsscore.methods.auto.clustering import Clustering
from bsscore.methods.auto.excerpt import Excerpt, SegmentSeparator
from bsscore.methods.auto.full_rank import FullRankFilter
from bsscore.methods.auto.sources import find_sources
from bsscore.methods.cacgmm import Cacgmm, create_mask_estimate
from bsscore.methods.covariance import Whitening
from bsscore.methods.linear import demixing_estimate
from bsscore.methods.task import Estimate, Task
from bsscore.util.arrays import Real
from bsscore.util.text import format_count

_WINDOWS_MS = (32, 48, 64, 96, 128, 192, 256, 384, 512)
_MIN_WINDOWS_PER_MIC = 4.5  # the signal duration that determines a demixing matrix
_MIN_WINDOWS_FULL_RANK = 45  # and that determines full-rank covariances; one source needs half
_MOVEMENT_WINDOW_MS, _PLANE_WAVE_WINDOW_MS = 192, 128
_MAX_TURN_TAKING_OVERLAP = 0.35
_DEFAULT_ITERATIONS = 94


class _Fit(NamedTuple):
    """A filter that was fitted to the excerpt."""

    estimate: Estimate
    separate_segment: SegmentSeparator
    description: str


def run_auto(task: Task, *, iterations: int, window_ms: float | None) -> Estimate:
    """Cluster the whole recording, fit a filter to an excerpt of it, and apply that in segments.

    iterations: scales the iterations of every filter stage.
    window_ms: the longest STFT window, or None to choose it from the recording.
    """
    clustering, plane_waves_deg = find_sources(task.create_stage(0, 0.15, "clustering"))
    excerpt = Excerpt.from_clustering(task, clustering)
    samples, costs = excerpt.select_samples(task.samples), [0.0]
    ranges = () if len(samples) == len(task.samples) else excerpt.ranges
    fitted_fraction = 0.15 + 0.85 * (len(samples) / len(task.samples)) ** 0.5
    stage = task.create_stage(0.15, fitted_fraction)

    def report_iteration(
        fraction: float, cost: float, get_output: Callable[[], Any], name: str = "", /
    ) -> None:
        costs.append(cost)
        stage.report(fraction, cost, lambda: replace(get_output(), excerpt=ranges), name)

    excerpt_task = replace(task, samples=samples, report=report_iteration)
    effort = iterations / _DEFAULT_ITERATIONS
    if plane_waves_deg is not None:
        fit = _mask_by_direction(excerpt_task, plane_waves_deg, window_ms)
    elif task.activity is None and _is_determined(clustering, task.n_mics):
        fit = _fit_determined(excerpt_task, excerpt, clustering, effort, window_ms)
    else:
        fit = _fit_full_rank(excerpt_task, excerpt, clustering, effort, window_ms)
    stft = fit.estimate.spectrogram.stft
    note = "" if task.given_source_count else f"Counted {format_count(fit.estimate.n_outputs, 'source')}. "
    note += f"{fit.description}, with a window of {1000 * stft.length / stft.rate:.0f} ms."
    if not ranges:
        return replace(fit.estimate, notes=(note,))
    note += f" The filters were fitted to {len(samples) / task.rate:.0f} s from across the recording."
    filtering = task.create_stage(fitted_fraction, 1, "segments")
    estimate = replace(fit.estimate, notes=(note,), excerpt=ranges)
    return excerpt.extend_estimate(filtering, estimate, fit.separate_segment, costs[-1])


def _is_determined(clustering: Clustering, n_mics: int) -> bool:
    is_concurrent = clustering.overlap > _MAX_TURN_TAKING_OVERLAP
    return is_concurrent and not clustering.has_movement and clustering.n_sources <= n_mics


def _scale_iterations(count: int, effort: float) -> int:
    return math.ceil(count * effort - 1e-9)


def _choose_window_ms(max_ms: float) -> float:
    return max([ms for ms in _WINDOWS_MS if ms <= max_ms], default=_WINDOWS_MS[0])


def _measure_duration_ms(task: Task) -> float:
    """The duration without digital silence."""
    return 16_000 * np.count_nonzero(np.diff(task.samples[::16, 0])) / task.rate


def _fit_full_rank(
    task: Task, excerpt: Excerpt, clustering: Clustering, effort: float, window_ms: float | None
) -> _Fit:
    max_ms = _measure_duration_ms(task) / (_MIN_WINDOWS_FULL_RANK * min(clustering.n_sources / 2, 1))
    # A moving source divides its frames among its components.
    max_ms = min(max_ms, max(max_ms * clustering.n_sources / len(clustering.owners), _MOVEMENT_WINDOW_MS))
    x = task.spectrogram(window_ms=window_ms or _choose_window_ms(max_ms))
    model = FullRankFilter(x, excerpt.locate_frames(x), clustering)
    estimate = model.fit_model(task.create_stage(0, 1, "full-rank model"), _scale_iterations(10, effort))
    if task.positions is not None:
        estimate = replace(estimate, azimuths_deg=clustering.estimate_azimuths_deg(task.positions))
    return _Fit(estimate, model.separate_segment, "Fitted a full-rank spatial model to their activity")


def _fit_determined(
    task: Task, excerpt: Excerpt, clustering: Clustering, effort: float, window_ms: float | None
) -> _Fit:
    """Long windows model more reverberation but need a good start, so IVA uses half the length."""
    max_window_ms = _measure_duration_ms(task) / (_MIN_WINDOWS_PER_MIC * task.n_mics)
    x = task.spectrogram(window_ms=(window_ms or _choose_window_ms(max_window_ms)) / 2)
    n_iva, n_fastmnmf, n_refinement = (_scale_iterations(count, effort) for count in (50, 30, 14))
    filters, n_counted = determined.run_iva_stage(task.create_stage(0, 0.2, "IVA"), x, n_iva)
    if clustering.n_sources < min(n_counted, len(clustering.owners)):  # IVA split a moving source
        return _fit_full_rank(task.create_stage(0.2, 1), excerpt, clustering, effort, window_ms)
    # Every source is modelled, even if fewer were requested: the others would leak into those.
    n_sources = max(n_counted if n_counted > 1 else clustering.n_sources, task.given_source_count or 0)
    if n_sources == task.n_mics and (panning := determined.find_panning_matrix(filters)) is not None:
        demixing = np.tile(np.linalg.inv(panning).astype(complex), (x.n_bins, 1, 1))
        return _Fit(
            demixing_estimate(x, demixing),
            lambda segment, _: demixing_estimate(segment, demixing),
            "Inverted an instantaneous mixture that IVA found",
        )
    sources = determined.run_fastmnmf_stage(
        task.create_stage(0.2, 0.5, "FastMNMF"), x, filters, n_sources, n_fastmnmf
    )
    refinement = determined.refine_sources(
        task.create_stage(0.5, 1), x, sources, n_refinement, 0 if window_ms else max_window_ms
    )
    return _Fit(
        refinement.create_estimate(),
        lambda segment, _: refinement.separate_segment(segment),
        "Ran IVA, FastMNMF and refinement",
    )


def _mask_by_direction(task: Task, azimuths_deg: Real, window_ms: float | None) -> _Fit:
    """Stationary Gaussian sources cannot be separated blindly, so no part of this model is fitted."""
    assert task.positions is not None
    x = task.spectrogram(window_ms=window_ms or _PLANE_WAVE_WINDOW_MS)
    whitening = Whitening.from_covariance(x.compute_covariance())
    covariances = whitening.model_plane_waves(task.positions, azimuths_deg, x.frequencies_hz)

    def separate_segment(segment: Spectrogram, _: Real | None = None) -> Estimate:
        planes = whitening.transform_planes(segment)
        weights, priors = (
            np.ones((rows, planes.shape[2]), np.float32) for rows in (x.n_bins, len(azimuths_deg))
        )
        masks = Cacgmm(planes, weights, priors, covariances).compute_sums(keep_posteriors=True).posteriors
        return create_mask_estimate(segment, masks)

    return _Fit(separate_segment(x), separate_segment, "Masked stationary sources by their directions")

"""`separate`: validate the input, run a method, solve the permutation and invert the STFT."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from threading import Event
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bsscore.dsp.activity import Turn, detect_activity
from bsscore.dsp.geometry import check_azimuths, compute_aperture_m, is_ambisonic, line_array
from bsscore.dsp.preprocessing import Recording, preprocess_recording
from bsscore.dsp.spectrogram import correlate
from bsscore.dsp.synchronisation import Clock
from bsscore.dsp.tracking import DOA_HOP_S, track_directions
from bsscore.methods import DEFAULT_METHOD, find_method
from bsscore.methods.registry import BUILT_IN_METHODS
from bsscore.methods.task import Estimate, MethodOutput, Task
from bsscore.separation.conversion import convert_to_estimate
from bsscore.separation.divergence import has_diverged, replace_diverged_bins
from bsscore.separation.memory import estimate_separation_bytes
from bsscore.separation.permutation import assign_outputs
from bsscore.separation.result import Progress, Separation
from bsscore.separation.validation import check_integer, create_task
from bsscore.util.arrays import Real
from bsscore.util.errors import Cancelled, InputError
from bsscore.util.limits import check_memory
from bsscore.util.provenance import get_provenance
from bsscore.util.validation import check_array


def separate(
    samples: ArrayLike,
    rate: int,
    method: str = DEFAULT_METHOD,
    *,
    mic_positions_m: ArrayLike | None = None,
    azimuths_deg: ArrayLike | None = None,
    n_sources: int | None = None,
    activity: Iterable[Turn] | None = None,
    reference_mic: int = 0,
    reference_images: ArrayLike | None = None,
    all_mics: bool = False,
    seed: int = 0,
    progress: Callable[[Progress], None] | None = None,
    cancel: Event | None = None,
    **settings: Any,
) -> Separation:
    """Separate a multichannel recording into source images.

    samples: shape (n_samples, n_channels); floats, or PCM integers. rate: in Hz. method: a key of `METHODS`.
    mic_positions_m: one (x, y, z) per channel.
    azimuths_deg: one DOA per source, counter-clockwise from +x. Source n of the result is the one at DOA n.
    n_sources: by default the number of directions, else of usable channels; `auto` counts the sources.
    activity: known turns `(source_index, start_s, end_s)`, which guide the method and set the source order.
    reference_mic: the channel, from 0, at which the source images are estimated.
    reference_images: shape (n_sources, n_samples, n_channels); read only with `steering="oracle"`.
    all_mics: also return the source images at every microphone.
    seed: of the method's random initialisation. progress: called after each iteration.
    settings: the method's; see `METHODS[method].settings`.

    Raises InputError for invalid input or insufficient memory, and Cancelled once `cancel` is set.

    >>> mixture = np.random.default_rng(0).laplace(size=(16000, 2)) @ [[1, 0.5], [0.3, 1]]
    >>> separate(mixture, 16000, "iva", iterations=5).sources.shape
    (16000, 2)
    """
    start_time = time.perf_counter()
    if not (progress is None or callable(progress)) or not (cancel is None or hasattr(cancel, "is_set")):
        raise InputError("progress must be callable and cancel must be a threading.Event, or None.")
    declaration, array = find_method(method), check_array(samples, rate)
    check_memory(
        estimate_separation_bytes(
            len(array), array.shape[1], rate, method, n_sources=n_sources, all_mics=all_mics, **settings
        )
    )
    reference_mic = check_integer(reference_mic, "reference_mic", 0, array.shape[1] - 1)
    provenance = get_provenance(samples)
    if mic_positions_m is not None:
        provenance.check_channel_order()
    min_channel_count = 2
    if not declaration.underdetermined and azimuths_deg is not None:
        min_channel_count = len(check_azimuths(azimuths_deg, None))
    elif not declaration.underdetermined and n_sources is not None:
        min_channel_count = check_integer(n_sources, "n_sources", 1)
    recording = preprocess_recording(array, rate, mic_positions_m, reference_mic, min_channel_count)
    recording = replace(recording, notes=(*provenance.notes, *recording.notes))
    task = create_task(
        recording,
        declaration,
        settings,
        azimuths_deg=azimuths_deg,
        n_sources=n_sources,
        reference_images=reference_images,
        activity=activity,
        seed=seed,
    )
    aperture_m = np.inf  # ambisonics resolves directions at every frequency, as a wide array does
    if task.positions is not None and not is_ambisonic(task.positions):
        aperture_m = compute_aperture_m(task.positions)
    settings = declaration.complete_settings(settings, aperture_m)
    costs: list[float] = []
    stages: list[tuple[str, int]] = []

    def raise_if_cancelled() -> None:
        if cancel is not None and cancel.is_set():
            raise Cancelled

    def report_iteration(
        fraction: float, cost: float, get_output: Callable[[], MethodOutput], stage: str = ""
    ) -> None:
        @cache
        def get_estimate() -> Estimate:
            return convert_to_estimate(get_output(), task, method)

        def render_sources() -> Real:
            estimate = replace(get_estimate(), render_full_signals=None)
            return (
                estimate.render_signals(task.reference_mic, sorted(assign_outputs(estimate, task).outputs))
                * recording.scale
            )

        costs.append(cost)
        if stage != (stages[-1][0] if stages else ""):
            stages.append((stage, len(costs)))
        if progress is not None:
            progress(
                Progress(
                    fraction,
                    len(costs),
                    cost,
                    render_sources,
                    lambda: _compute_inconsistency(get_estimate(), task),
                    stage,
                    lambda: get_estimate().excerpt,
                )
            )
        raise_if_cancelled()

    raise_if_cancelled()
    output = declaration.run(
        replace(task, report=report_iteration, has_progress_callback=progress is not None), **settings
    )
    raise_if_cancelled()  # a method without iterations never reports
    estimate = convert_to_estimate(output, task, method)
    fields = _compute_result_fields(estimate, task, recording, all_mics, method)
    seconds = time.perf_counter() - start_time
    return Separation(
        method=method,
        settings=settings,
        seed=seed,
        seconds=seconds,
        costs=np.array(costs),
        stages=tuple(stages),
        **fields,
    )


def _compute_result_fields(
    estimate: Estimate, task: Task, recording: Recording, all_mics: bool, method: str
) -> dict[str, Any]:
    """Return the fields of a `Separation` that derive from the method's outputs."""
    x, assignment = estimate.spectrogram, assign_outputs(estimate, task)
    outputs, mic = assignment.outputs, recording.channels[task.reference_mic]
    sources = estimate.render_signals(task.reference_mic, outputs)
    if has_diverged(sources, task.samples[:, task.reference_mic], method):
        estimate = replace_diverged_bins(estimate, task.reference_mic)
        sources = estimate.render_signals(task.reference_mic, outputs)
    _restore_sources(sources, recording)
    residual = recording.original[:, mic].astype(np.float32)
    for source in sources.T:
        residual -= source
    images = _render_all_images(estimate, outputs, recording) if all_mics else None
    if estimate.filters is not None:
        filters = estimate.filters(task.reference_mic)[:, :, outputs]
    else:  # the least-squares fixed filter
        cross_covariance = correlate(x.planes, estimate.render_planes(task.reference_mic, outputs))
        filters = (
            np.linalg.solve(x.compute_covariance(), cross_covariance / x.n_active_frames)
            .conj()
            .swapaxes(1, 2)[:, None]
        )
    states = None
    if estimate.switch is not None:
        states = np.zeros((x.n_bins, x.n_frames), np.uint8)
        for state in range(1, estimate.switch.shape[1]):
            states += (estimate.switch[:, state, : x.n_frames] > 0.5) * np.uint8(state)
    tracks = None
    if task.positions is not None:
        activity = detect_activity(sources, task.rate)
        tracks = track_directions(task.samples, sources, task.rate, task.positions, activity)
    notes = list(recording.notes)
    if recording.geometry_mismatch:
        notes.append(f"{recording.geometry_mismatch} No direction was used or estimated.")
    if mic != recording.requested_mic:
        notes.append(f"The reference microphone is microphone {mic + 1}.")
    return {
        "sources": sources,
        "residual": residual,
        "rate": recording.rate,
        "reference_mic": mic,
        "azimuths_deg": assignment.azimuths_deg if task.azimuths_deg is None else task.azimuths_deg.tolist(),
        "estimated_azimuths_deg": assignment.azimuths_deg,
        "own_order": tuple(outputs),
        "notes": (*notes, *estimate.notes, *assignment.notes),
        "channels": recording.channels,
        "images": images,
        "frequencies_hz": x.frequencies_hz,
        "hop_s": x.stft.hop / recording.rate,
        "filters": filters.swapaxes(0, 1).astype(np.complex64),
        "states": states,
        "doa_tracks_deg": tracks,
        "doa_hop_s": None if tracks is None else DOA_HOP_S,
        "bases": None if estimate.bases is None else estimate.bases[outputs],
        "activations": None
        if estimate.activations is None
        else estimate.activations[outputs, :, : x.n_frames],
    }


def _restore_sources(sources: Real, recording: Recording) -> None:
    """Fill the recording's gaps in `sources`, (n_samples, n_sources), and restore the scale, in place."""
    if recording.gaps is not None:
        recording.gaps.fill_sources(sources, recording.samples, recording.rate)
    sources *= recording.scale


def _render_all_images(estimate: Estimate, outputs: list[int], recording: Recording) -> Real:
    """Return the source images on each input channel's own clock: (n_sources, n_samples, n_channels).

    An excluded channel that is a weighted sum of the others, such as a copy, has that sum. Others are silent.
    """
    images, channels = (
        np.zeros((len(outputs), *recording.original.shape), np.float32),
        list(recording.channels),
    )
    for task_mic, channel in enumerate(channels):
        sources = estimate.render_signals(task_mic, outputs)
        _restore_sources(sources, recording)
        images[:, :, channel] = sources.T
        if channel in recording.clocks:
            for image in images[:, :, channel]:
                image[:] = Clock().relative_to(recording.clocks[channel]).resample(image)
    subset = np.float64(recording.original[:: max(len(recording.original) // 50_000, 1)])
    subset -= subset.mean(axis=0)
    for channel in sorted(set(range(images.shape[2])) - set(channels)):
        original = recording.duplicate_channels.get(channel)
        inputs = [original] if original in channels else channels
        gains = np.linalg.lstsq(subset[:, inputs], subset[:, channel])[0]
        if np.var(subset[:, channel] - subset[:, inputs] @ gains) < 1e-3 * np.var(subset[:, channel]):
            for gain, source_channel in zip(gains.tolist(), inputs, strict=True):
                images[:, :, channel] += gain * images[:, :, source_channel]
    return images


def _compute_inconsistency(estimate: Estimate, task: Task) -> float:
    """Return Kojima et al., eq. (7), divided by the outputs' energy."""
    x, planes = estimate.spectrogram, estimate.render_planes(task.reference_mic, range(estimate.n_outputs))
    projected = np.empty_like(planes)
    x.stft.project(planes, x.n_samples, out=projected)
    projected -= planes
    return float(np.vdot(projected, projected) / np.vdot(planes, planes))


def compile_kernels() -> None:
    """Compile the kernels of every built-in method, or load them from the cache."""
    rng = np.random.default_rng(0)
    sources = rng.standard_normal((12000, 2)) * rng.random((24, 2)).repeat(500, axis=0) ** 4
    samples = (sources + np.roll(sources[:, ::-1], 1, axis=0)).astype(np.float32)
    geometry: dict[str, Any] = {"mic_positions_m": line_array(2, 0.05), "azimuths_deg": [45, 135]}
    for method in BUILT_IN_METHODS:
        separate(samples, 8000, method.name, iterations=4, window_ms=16, **geometry)
        if method.guided:  # turns select other kernels
            separate(samples, 8000, method.name, iterations=4, window_ms=16, activity=[(0, 0, 1)])
    concurrent = rng.standard_normal((24000, 2)) * rng.random((120, 2)).repeat(200, axis=0) ** 2
    separate(concurrent + np.roll(concurrent[:, ::-1], 1, axis=0), 8000, iterations=20)  # auto's refinement

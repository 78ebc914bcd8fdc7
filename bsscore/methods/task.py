"""The input of a method (`Task`) and its output (`Estimate`)."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from bsscore.dsp.activity import Turn
from bsscore.dsp.geometry import compute_steering_vectors
from bsscore.dsp.spectrogram import Spectrogram, correlate
from bsscore.kernels.simd import empty
from bsscore.methods.memory import DEFAULT_OVERLAP
from bsscore.stft import Stft
from bsscore.util.arrays import Complex, Integer, Real
from bsscore.util.errors import InputError

_BATCH_DURATION_S = 0.01  # target duration of the iterations in one kernel launch


@dataclass(frozen=True, eq=False)
class Estimate:
    """A method's outputs, in its own order. If they outnumber the sources, `separate` selects among them."""

    spectrogram: Spectrogram
    n_outputs: int
    render: Callable[[int, Integer, Real], None]  # (mic, output indices, planes to fill)
    filters: Callable[[int], Complex] | None = None  # mic -> (bins, states, outputs, inputs)
    switch: Real | None = None  # (bins, states, frames)
    bases: Real | None = None  # (outputs, bins, bases)
    activations: Real | None = None  # (outputs, bases, frames)
    notes: tuple[str, ...] = ()
    # Replaces `render_signals` where `spectrogram` covers only an excerpt.
    render_full_signals: Callable[[int, Sequence[int]], Real] | None = None
    excerpt: tuple[slice, ...] = ()  # of `Task.samples`, that `spectrogram` concatenates; empty for all
    # One DOA per output. It declares that every output is a source, with the most important first.
    azimuths_deg: Sequence[float] | Real | None = None

    def render_planes(self, mic: int, outputs: Sequence[int]) -> Real:
        """Return the STFT of the source images of `outputs` at `mic`. An empty upper band is divided equally.

        Returns planes of shape (all bins, 2 * len(outputs), n_padded_frames); see `bsscore.kernels`.
        """
        x = self.spectrogram
        planes = empty(len(x.all_planes), 2 * len(outputs), x.planes.shape[2])
        self.render(mic, np.array(outputs, np.int64), planes[: x.n_bins])
        for row in range(planes.shape[1]):
            np.divide(x.all_planes[x.n_bins :, 2 * mic + row % 2], len(outputs), out=planes[x.n_bins :, row])
        return planes

    def render_signals(self, mic: int, outputs: Sequence[int]) -> Real:
        """Return the source images of `outputs` at `mic`, shape (n_samples, len(outputs))."""
        if self.render_full_signals is not None:
            return self.render_full_signals(mic, outputs)
        return self.spectrogram.stft.synthesise(self.render_planes(mic, outputs), self.spectrogram.n_samples)


type MethodOutput = Estimate | Real | Complex  # see `separation.conversion` for the arrays' shapes


class ReportCallback(Protocol):
    """The type of `Task.report`."""

    def __call__(
        self, fraction: float, cost: float, get_output: Callable[[], MethodOutput], stage: str = "", /
    ) -> None:
        """Report one iteration. `get_output` returns the current outputs; `create_stage` sets `stage`."""


@dataclass(frozen=True, eq=False)
class Task:
    """A validated, preprocessed recording and its side information. Channel indices refer to `samples`."""

    samples: Real  # (samples, mics), with unit power
    rate: int
    given_source_count: int | None  # None if neither a count nor directions were given
    rng: np.random.Generator
    report: ReportCallback  # call after each iteration: (fraction, cost, function that returns the outputs)
    reference_mic: int = 0
    positions: Real | None = None  # (mics, 3)
    azimuths_deg: Real | None = None
    reference_images: Real | None = None  # (sources, samples, mics)
    activity: tuple[Turn, ...] | None = None  # the known turns; output n must then be source n
    has_progress_callback: bool = True  # whether `report` may request each iteration's Estimate
    stfts: list[Stft] = field(default_factory=list)  # of each call of `spectrogram`, in order

    @property
    def n_mics(self) -> int:
        """The number of usable channels."""
        return int(self.samples.shape[1])

    @property
    def n_sources(self) -> int:
        """The requested number of sources, by default `n_mics`."""
        return self.given_source_count or self.n_mics

    def spectrogram(
        self, *, window_ms: float, hop_ms: float | None = None, window: str = "hann"
    ) -> Spectrogram:
        """Compute the STFT of `samples`.

        hop_ms: None is a quarter of `window_ms`. window: "hann" or "hamming".
        Raises InputError if the hop does not suit the window, or the recording is too short for it.
        """
        if window_ms is None:
            raise InputError("task.spectrogram got window_ms=None. Give the setting a default, in ms.")
        stft = Stft.from_ms(
            self.rate, window_ms, window_ms / DEFAULT_OVERLAP if hop_ms is None else hop_ms, window
        )
        self.stfts.append(stft)
        return Spectrogram.from_samples(self.samples, stft)

    def steering(self, x: Spectrogram, steering: str = "directions") -> Complex:
        """Return unit steering vectors for the bins of `x`, real at the first microphone.

        steering: "directions" for plane waves, or "oracle" for the principal eigenvector of each reference's
            spatial covariance.
        Returns shape (n_bins, n_sources, n_mics).
        """
        if steering == "directions":
            assert self.positions is not None and self.azimuths_deg is not None  # validated by `separate`
            return compute_steering_vectors(self.positions, self.azimuths_deg, x.frequencies_hz)
        assert self.reference_images is not None
        images = (x.stft.analyse(image)[: x.n_bins] for image in self.reference_images)
        eigenvectors = np.stack([np.linalg.eigh(correlate(s, s))[1][..., -1] for s in images], axis=1)
        vectors: Complex = eigenvectors * np.exp(-1j * np.angle(eigenvectors[..., :1]))
        return vectors

    def run_iterations(
        self, iterate: Callable[[int], Real], n_iterations: int, get_estimate: Callable[[], Estimate]
    ) -> None:
        """Run `n_iterations` iterations, and report each with `get_estimate`.

        iterate: `iterate(k)` runs k iterations, and returns the cost after each.
        """
        n_completed, batch_size = 0, 1
        while n_completed < n_iterations:
            start_time = time.perf_counter()
            costs = iterate(min(batch_size, n_iterations - n_completed))
            if not self.has_progress_callback:
                batch_size = max(int(_BATCH_DURATION_S * len(costs) / (time.perf_counter() - start_time)), 1)
            for cost in costs.tolist():
                n_completed += 1
                self.report(n_completed / n_iterations, cost, get_estimate)

    def create_stage(self, start: float, stop: float, name: str = "") -> Task:
        """Return this task for one stage of a method, with progress mapped from [0, 1] to [start, stop].

        name: labels the stage's iterations, except those of a named stage within it.
        """

        def report_iteration(
            fraction: float, cost: float, get_output: Callable[[], MethodOutput], stage: str = ""
        ) -> None:
            self.report(start + fraction * (stop - start), cost, get_output, stage or name)

        return replace(self, report=report_iteration)

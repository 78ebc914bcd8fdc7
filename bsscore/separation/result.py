"""The progress reports and the result of `separate`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bsscore.dsp.activity import Turn, detect_activity
from bsscore.util.arrays import Complex, Integer, Real
lazy from bsscore.report import render_notebook_html


@dataclass(frozen=True)
class Progress:
    """Passed to `separate`'s `progress` after each iteration. The functions are valid only in that call."""

    fraction: float
    iteration: int
    cost: float
    sources: Callable[[], Real]  # (samples, sources), in the method's order, over `excerpt`
    inconsistency: Callable[[], float]  # the fraction of the outputs' energy that STFT(ISTFT(.)) removes
    stage: str = ""  # the name of the method's current stage
    get_excerpt: Callable[[], tuple[slice, ...]] = field(default=tuple, repr=False)

    @property
    def excerpt(self) -> tuple[slice, ...]:
        """The sample slices whose concatenation `sources()` covers; empty for the whole recording."""
        return self.get_excerpt()


@dataclass(frozen=True, eq=False)
class Separation:
    """The result of `separate`. Every per-source field is in the order of `sources`."""

    sources: Real = field(repr=False)  # (samples, sources): the source images at `reference_mic`
    residual: Real = field(repr=False)  # (samples,): that microphone minus all the sources
    rate: int
    method: str
    settings: dict[str, Any]  # every setting, with the defaults filled in
    seed: int = 0
    reference_mic: int = 0
    seconds: float = 0.0
    azimuths_deg: list[float] | None = None  # as given, else as estimated; None without a geometry
    estimated_azimuths_deg: list[float] | None = None
    own_order: tuple[int, ...] = ()  # the method's output index of each source
    costs: Real = field(default_factory=lambda: np.empty(0), repr=False)  # after each iteration
    notes: tuple[str, ...] = ()  # excluded channels, the choices of `auto`, and warnings
    channels: tuple[int, ...] = ()  # the channels that were used
    images: Real | None = field(default=None, repr=False)  # (sources, samples, channels), with `all_mics`
    frequencies_hz: Real | None = field(default=None, repr=False)  # of the bins below
    hop_s: float | None = None
    # (states, bins, sources, used channels): a source is `filters @ x`. With dereverberation the last axis
    # also covers the past frames. A method without a fixed filter gives the least-squares fixed filter.
    filters: Complex | None = field(default=None, repr=False)
    states: Integer | None = field(default=None, repr=False)  # (bins, frames): the switch
    bases: Real | None = field(default=None, repr=False)  # (sources, bins, bases)
    activations: Real | None = field(default=None, repr=False)  # (sources, bases, frames)
    stages: tuple[tuple[str, int], ...] = ()  # (name, first iteration, from 1) of each stage, if any is named
    # (sources, times): the azimuth in the `doa_hop_s` from each multiple of it; NaN where inactive.
    doa_tracks_deg: Real | None = field(default=None, repr=False)
    doa_hop_s: float | None = None

    @cached_property
    def activity(self) -> tuple[Turn, ...]:
        """The turns `(source_index, start_s, end_s)` in which each source is active, ordered by start."""
        return detect_activity(self.sources, self.rate)

    def _repr_html_(self) -> str:
        return render_notebook_html(self)

"""Estimate the sources' directions of arrival (DOAs), and their number, from the recording."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import Any

from numpy.typing import ArrayLike

from bsscore.dsp.preprocessing import preprocess_recording
from bsscore.methods import DEFAULT_METHOD, find_method
from bsscore.methods.auto.sources import find_sources
from bsscore.separation.memory import estimate_separation_bytes
from bsscore.separation.result import Progress
from bsscore.separation.validation import create_task
from bsscore.util.arrays import Real
from bsscore.util.errors import InputError
from bsscore.util.limits import check_memory
from bsscore.util.provenance import get_provenance
from bsscore.util.validation import check_array


def find_directions(
    samples: ArrayLike,
    rate: int,
    mic_positions_m: ArrayLike,
    n_sources: int | None = None,
    *,
    progress: Callable[[Progress], None] | None = None,
) -> list[float]:
    """Return each source's azimuth in degrees, in ascending order, from the first stage of `auto`.

    The parameters are those of `separate`. If `n_sources` is None, the sources are counted. Nothing is
    separated, so `Progress.sources()` gives equal parts of the mixture.
    Raises InputError if the input is invalid, or `mic_positions_m` is None or does not fit the recording.
    """
    if mic_positions_m is None:
        raise InputError("Finding directions needs the microphone positions. Pass mic_positions_m.")
    array = check_array(samples, rate)
    check_memory(estimate_separation_bytes(len(array), array.shape[1], rate))
    get_provenance(samples).check_channel_order()
    recording = preprocess_recording(array, rate, mic_positions_m)
    positions, iterations = recording.require_positions(), count(1)
    unknown: dict[str, Any] = dict.fromkeys(("azimuths_deg", "reference_images", "activity"))
    task = create_task(recording, find_method(DEFAULT_METHOD), {}, n_sources=n_sources, seed=0, **unknown)

    def report_iteration(fraction: float, cost: float, get_output: Callable[[], Any], _: str = "", /) -> None:
        def render_sources() -> Real:
            sources: Real = get_output().render_signals(task.reference_mic, range(n_sources or 1))
            return sources * recording.scale

        if progress is not None:
            progress(Progress(fraction, next(iterations), cost, render_sources, lambda: 0.0))

    clustering, azimuths_deg = find_sources(replace(task, report=report_iteration))
    if azimuths_deg is None:
        azimuths_deg = clustering.estimate_azimuths_deg(positions)
    return sorted(azimuths_deg[:n_sources].tolist())

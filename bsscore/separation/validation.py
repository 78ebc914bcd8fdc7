"""Validate the arguments of `separate` against the recording and the method, and create the `Task`."""

from collections.abc import Iterable
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from bsscore.dsp.activity import Turn
from bsscore.dsp.geometry import check_azimuths
from bsscore.dsp.preprocessing import Recording
from bsscore.methods import DEFAULT_METHOD, METHODS
from bsscore.methods.declaration import Method, Settings
from bsscore.methods.task import Task
from bsscore.util.arrays import Real
from bsscore.util.errors import InputError

MAX_SOURCES = 16  # in the underdetermined case


def check_integer(value: object, name: str, minimum: int, maximum: float = np.inf) -> int:
    """Return `value` as an int. Raises InputError, naming `name`, unless it is an integer in the range."""
    if not isinstance(value, Integral) or isinstance(value, bool) or not minimum <= int(value) <= maximum:
        valid_range = f"from {minimum} to {maximum:g}" if maximum < np.inf else f"of {minimum} or more"
        raise InputError(f"{name} cannot be {value!r}. Give an integer {valid_range}.")
    return int(value)


def create_task(
    recording: Recording,
    method: Method,
    settings: Settings,
    *,
    azimuths_deg: ArrayLike | None,
    n_sources: int | None,
    reference_images: ArrayLike | None,
    activity: Iterable[Turn] | None,
    seed: int,
) -> Task:
    """Return the `Task` for `method` on the usable channels of `recording`, with a `report` that does
    nothing.

    The keywords are those of `separate`.
    Raises InputError if one is invalid, the source counts disagree, or an input that `method` needs is
    missing.
    """
    requirements, positions = method.get_requirements(settings), recording.positions
    azimuths = None if azimuths_deg is None else check_azimuths(azimuths_deg, positions)
    if azimuths is not None and recording.given_positions is None:
        raise InputError("Directions need the array's geometry. Give the microphone positions too.")
    if "directions" in requirements and recording.geometry_mismatch:
        raise InputError(
            f"{recording.geometry_mismatch} {method.name} needs the geometry; {DEFAULT_METHOD} does not."
        )
    if "directions" in requirements and azimuths is None:
        raise InputError(
            f"{method.name} needs the microphone positions and one direction per source. "
            f"Give them, or choose a blind method such as {DEFAULT_METHOD}."
        )
    images = _check_images(reference_images, recording) if "references" in requirements else None
    turns = None if activity is None else _check_activity(activity, method, recording)

    counts = {
        "sources requested": None if n_sources is None else check_integer(n_sources, "n_sources", 1),
        "directions": None if azimuths is None else len(azimuths),
        "references": None if images is None else len(images),
        "sources in activity": None if turns is None else max(turn[0] for turn in turns) + 1,
    }
    given_counts = {label: count for label, count in counts.items() if count is not None}
    if len(set(given_counts.values())) > 1:
        listing = " but ".join(f"{count} {label}" for label, count in given_counts.items())
        raise InputError(f"There are {listing}. Give one direction and one reference per source.")
    n_sources = next(iter(given_counts.values()), None)
    if n_sources is not None:
        _check_source_count(n_sources, method, recording)
    rng = np.random.default_rng(check_integer(seed, "seed", 0))
    mic = recording.channels.index(recording.reference_mic)
    side_information = positions, None if positions is None else azimuths, images, turns
    return Task(recording.samples, recording.rate, n_sources, rng, lambda *_: None, mic, *side_information)


def _check_activity(activity: Iterable[Turn], method: Method, recording: Recording) -> tuple[Turn, ...]:
    """Return the turns of `activity` that are within the recording, cut at its end and ordered by start."""
    if not method.guided:
        alternatives = " or ".join(name for name, other in METHODS.items() if other.guided)
        raise InputError(f"{method.name} cannot use activity. Omit it, or use {alternatives}.")
    try:
        given = [(index, float(start_s), float(end_s)) for index, start_s, end_s in activity]
    except TypeError, ValueError:
        raise InputError("activity must be a sequence of turns (source_index, start_s, end_s).") from None
    if not given:
        raise InputError("activity is empty. Give at least one turn per source, or omit it.")
    duration_s, turns = len(recording.samples) / recording.rate, []
    for position, (index, start_s, end_s) in enumerate(given):
        index = check_integer(index, f"The source_index of activity[{position}]", 0, MAX_SOURCES - 1)
        if not 0 <= start_s < end_s < np.inf:
            raise InputError(
                f"activity[{position}] has start_s={start_s:g}, end_s={end_s:g}. Give 0 <= start_s < end_s."
            )
        if start_s < duration_s:
            turns.append((index, start_s, min(end_s, duration_s)))
    if missing := set(range(max(turn[0] for turn in given) + 1)) - {turn[0] for turn in turns}:
        raise InputError(
            f"activity has no turn for source_index {min(missing)} within the recording's {duration_s:g} s. "
            "Number the sources from 0 without gaps, and give times in seconds."
        )
    return tuple(sorted(turns, key=lambda turn: turn[1]))


def _check_source_count(n_sources: int, method: Method, recording: Recording) -> None:
    n_mics = len(recording.channels)
    if n_sources > max(MAX_SOURCES, n_mics):
        raise InputError(f"{n_sources} sources exceed the limit. Request at most {max(MAX_SOURCES, n_mics)}.")
    if n_sources > n_mics and not method.underdetermined:
        cause = f"{method.name} gives at most {n_mics} sources from {n_mics} microphones, not {n_sources}."
        alternatives = " or ".join(name for name, other in METHODS.items() if other.underdetermined)
        raise InputError(" ".join([*recording.notes, cause, f"Request fewer, or use {alternatives}."]))


def _check_images(reference_images: ArrayLike | None, recording: Recording) -> Real:
    images = np.asarray([] if reference_images is None else reference_images)
    if images.shape[1:] != recording.original.shape or images.dtype.kind not in "fiu":
        raise InputError(
            "steering=oracle needs the source images at every microphone. Give references of "
            f"{recording.original.shape[1]} channels and the recording's length, or steer by directions."
        )
    peaks = np.maximum(images.max(axis=(1, 2)), -images.min(axis=(1, 2)).astype(np.float64))
    if not np.all((peaks > 0) & (peaks < np.inf)):
        raise InputError("A reference is silent or contains NaN, so it gives no steering vector. Replace it.")
    scaled: Real = np.divide(images[:, :, list(recording.channels)], peaks[:, None, None], dtype=np.float32)
    for channel, clock in recording.clocks.items():
        for image in scaled[:, :, recording.channels.index(channel)]:
            image[:] = clock.resample(image)
    return scaled

"""The viewer's downloads (a track, a remix, the turns), and how every export is named and marked."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bsscore.audio import encode_audio
from bsscore.comparison import Comparison, Run
from bsscore.formats.rttm import format_rttm
from bsscore.report.tracks import Track
from bsscore.util.errors import InputError
from bsscore.util.text import sanitize_file_name

STALE_SUFFIX = " (out of date)"
_MAX_NAME_CHARACTERS = 40  # of the recording and of the run, so that the rest fits in a file name


def mark_stale_runs(comparison: Comparison, stale: Collection[Run]) -> Comparison:
    """Return `comparison` with `STALE_SUFFIX` after the label of each run in `stale`."""
    runs = (replace(run, label=run.label + STALE_SUFFIX) if run in stale else run for run in comparison.runs)
    return replace(comparison, runs=tuple(runs))


def format_file_stem(comparison: Comparison, run: Run, *, is_stale: bool = False) -> str:
    """Return the start of the file names of `run`: its recording and label, and whether it is stale."""
    label, is_stale = run.label.removesuffix(STALE_SUFFIX), is_stale or run.label.endswith(STALE_SUFFIX)
    names = (name[:_MAX_NAME_CHARACTERS] for name in (comparison.scene.name, label) if name)
    return sanitize_file_name(" - ".join(names)) + STALE_SUFFIX * is_stale


def encode_viewer_file(request: Any, tracks: Mapping[str, Track], recording: str) -> bytes:
    """Return the file that the viewer asks for.

    request: `{"format": "rttm", "turns": [[row, start_s, end_s], ...]}`, or an audio format with
        `"gains"`, the linear gain of each track to sum, by track id.
    tracks: the viewer's, by id. recording: the RTTM's file ID.
    Raises InputError if `request` is malformed, has no track, or names one that is not in `tracks`.
    """
    try:
        if (file_format := str(request["format"])) == "rttm":
            turns = [(int(row), float(start_s), float(end_s)) for row, start_s, end_s in request["turns"]]
            return format_rttm(turns, recording).encode()
        gains = {tracks[track_id]: float(gain) for track_id, gain in request["gains"].items()}
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError("The results have changed since the page showed them. Try again.") from error
    if not gains:
        raise InputError("Every source is muted. Unmute one to download the remix.")
    first_track = next(iter(gains))
    mix = np.zeros(len(first_track.signal), np.float32)
    for track, gain in gains.items():
        mix += gain * track.signal
    return encode_audio(mix, first_track.rate, file_format)

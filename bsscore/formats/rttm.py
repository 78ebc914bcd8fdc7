"""Source activity as RTTM (NIST Rich Transcription Time Marked) and as Audacity labels.

A turn is (source_index, start_s, end_s), with `source_index` from 0. In both formats source N is speaker N,
counted from 1.
"""

import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from bsscore.dsp.activity import Turn as Turn
from bsscore.formats.json_reader import read_small_file
from bsscore.util.errors import InputError
from bsscore.util.text import get_natural_sort_key, to_single_line

MAX_RTTM_BYTES = 50_000_000  # one file may cover a whole corpus
MAX_SPEAKER_NUMBER = 16  # a larger number is an identifier, as in LibriSpeech, and not a source number
_OTHER_RECORD_TYPES = (
    *("SEGMENT", "NOSCORE", "NO_RT_METADATA", "LEXEME", "NON-LEX", "NON-SPEECH", "FILLER", "EDIT"),
    *("IP", "SU", "CB", "A/P", "SPKR-INFO"),
)
_EXAMPLE = "SPEAKER meeting 1 0.50 2.25 <NA> <NA> alice <NA> <NA>"


def read_rttm(path: str | Path, recording: str | None = None) -> tuple[Turn, ...]:
    """Read the turns in the RTTM file at `path`. See `parse_rttm` for `recording`, the result and errors."""
    return parse_rttm(read_small_file(Path(path), MAX_RTTM_BYTES), Path(path).name, recording)


def parse_rttm(text: str | bytes, name: str = "The RTTM", recording: str | None = None) -> tuple[Turn, ...]:
    """Return the SPEAKER records of `text` as turns, sorted by start time.

    name: for error messages. recording: the file ID to select if `text` covers several recordings.
    If every speaker is a number from 1 to 16, speaker N is source index N - 1. Otherwise the speakers are
    indexed in natural sort order of their names. Turns of zero duration are dropped.
    Raises InputError, with the line number, for a malformed record.

    >>> parse_rttm("SPEAKER meeting 1 0.5 2 <NA> <NA> 2 <NA> <NA>")
    ((1, 0.5, 2.5),)
    """
    name = to_single_line(name)
    if isinstance(text, bytes):
        text = text.decode("utf-8", errors="surrogateescape")  # keeps names in other encodings distinct
    if "\0" in text:
        raise InputError(f"{name} is not UTF-8 text. Save it as UTF-8.")
    records: dict[str, list[tuple[str, float, float]]] = {}
    for line_number, line in enumerate(re.split(r"\r\n?|\n", text.replace("\ufeff", "")), start=1):
        fields = line.split()
        if not fields or fields[0].startswith((";", "#")) or fields[0].upper() in _OTHER_RECORD_TYPES:
            continue
        record = _parse_speaker_record(fields, f"{name}, line {line_number}")
        records.setdefault(fields[1], []).append(record)
    if len(records) > 1 and recording not in records:
        raise InputError(
            f"{name} covers {len(records)} recordings, such as {next(iter(records))[:40]!r}, "
            f"and none has the file ID {recording!r}. Keep only the lines of one recording."
        )
    selected = records.get(recording or "") or next(iter(records.values()), [])
    indices = _index_speakers({speaker for speaker, _, _ in selected})
    turns = [(indices[speaker], start_s, end_s) for speaker, start_s, end_s in selected if end_s > start_s]
    return tuple(_sort_turns(turns))


def format_rttm(activity: Iterable[Turn], recording: str = "recording") -> str:
    """Return the turns in `activity` as RTTM, with the file ID `recording` and a resolution of 1 ms.

    >>> format_rttm([(0, 0.5, 2.0)], "team meeting")
    'SPEAKER team_meeting 1 0.500 1.500 <NA> <NA> 1 <NA> <NA>\\n'
    """
    file_id = to_single_line(recording).replace(" ", "_") or "recording"
    return "".join(
        f"SPEAKER {file_id} 1 {start_s:.3f} {round(end_s, 3) - round(start_s, 3):.3f} "
        f"<NA> <NA> {source_index + 1} <NA> <NA>\n"
        for source_index, start_s, end_s in _sort_turns(activity)
    )


def format_audacity_labels(activity: Iterable[Turn], names: Sequence[str] = ()) -> str:
    """Return the turns in `activity` as an Audacity label track. names: per source; default "Source N".

    >>> format_audacity_labels([(0, 0.5, 2.0)])
    '0.500000\\t2.000000\\tSource 1\\n'
    """
    return "".join(
        f"{start_s:.6f}\t{end_s:.6f}\t{to_single_line(names[index]) if names else f'Source {index + 1}'}\n"
        for index, start_s, end_s in _sort_turns(activity)
    )


def crop_activity(activity: Iterable[Turn], start_s: float, end_s: float) -> tuple[Turn, ...]:
    """Return the parts of the turns in `activity` between `start_s` and `end_s`, timed from `start_s`."""
    return tuple(
        (source_index, max(first_s, start_s) - start_s, min(last_s, end_s) - start_s)
        for source_index, first_s, last_s in activity
        if first_s < end_s and last_s > start_s
    )


def _parse_speaker_record(fields: list[str], location: str) -> tuple[str, float, float]:
    """Return (speaker, start_s, end_s). The two fields after the speaker are optional."""
    if fields[0].upper() != "SPEAKER":
        raise InputError(
            f"{location}: {fields[0][:30]!r} is not an RTTM record type. Write it like {_EXAMPLE}"
        )
    if not 8 <= len(fields) <= 10:
        raise InputError(
            f"{location}: expected 10 fields, with no space in a name, but found {len(fields)}. "
            f"Write it like {_EXAMPLE}"
        )
    start_s = _parse_seconds(fields[3], f"{location}: the start")
    duration_s = _parse_seconds(fields[4], f"{location}: the duration")
    if fields[7].upper() == "<NA>":
        raise InputError(f"{location}: field 8 must name the speaker. Write it like {_EXAMPLE}")
    if not all(re.fullmatch(r"<?na>?|[-+\d.,e]+\*?", field, re.IGNORECASE) for field in fields[8:]):
        raise InputError(f"{location}: the speaker name has a space. Write it like {_EXAMPLE}")
    return fields[7], start_s, round(start_s + duration_s, 9)


def _parse_seconds(field: str, subject: str) -> float:
    is_number = re.fullmatch(r"\+?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|-0\.?0*", field, re.IGNORECASE)
    if not is_number or not math.isfinite(float(field)):
        raise InputError(f"{subject} is {field[:30]!r}. It must be 0 or more seconds, such as 1.5.")
    return abs(float(field))


def _index_speakers(speakers: set[str]) -> dict[str, int]:
    indices = {str(index + 1): index for index in range(MAX_SPEAKER_NUMBER)}
    if speakers <= indices.keys():
        return indices
    ordered = sorted(speakers, key=lambda speaker: (get_natural_sort_key(speaker), speaker))
    return {speaker: index for index, speaker in enumerate(ordered)}


def _sort_turns(activity: Iterable[Turn]) -> list[Turn]:
    return sorted(activity, key=lambda turn: (turn[1], turn[0]))

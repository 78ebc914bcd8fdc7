"""Several audio files as one recording: whether they belong together, and how they align in time."""

import math
import re
from collections.abc import Sequence
from functools import cache

from bsscore.dsp.simultaneity import SpectralFlux, find_offset
from bsscore.formats.decoders import Decoder
from bsscore.util.errors import InputError
from bsscore.util.validation import MAX_MICROPHONES

DURATION_TOLERANCE_S = 1.0
DURATION_TOLERANCE_FRACTION = 0.05
PROBE_S = 30  # of each file are compared; further parts only if they show no common sound
PROBE_CHANNELS = 4
MIN_OVERLAP_FRACTION = 0.5
MAX_ACOUSTIC_DELAY_S = 0.06
MAX_RESIDUAL_OFFSET_S = 1.0  # `separate` corrects a smaller offset, to a fraction of a sample
# Different mixtures that share one dry source correlate too, at some offset, but less than this.
MIN_SHIFTED_CORRELATION = 0.2
# Recorders that are started by hand rarely give equal lengths, as the mixtures of a data set do.
MIN_EQUAL_LENGTH_CORRELATION = 0.4
_PART_NUMBER = re.compile(r"(take|part|segment|chunk)[ _-]?\d+|(?<!\d)00\d+(?=\.\w+$)", re.IGNORECASE)
_REMEDY = (
    "Give only the files of one recording, one per microphone. Join consecutive parts end to end first, and "
    "use `bsscore batch` for separate recordings."
)


def is_same_duration(n_samples: int, other_n_samples: int, rate: int) -> bool:
    """Return whether two lengths at `rate` Hz are within the absolute or the relative duration tolerance."""
    max_length = max(n_samples, other_n_samples)
    return abs(n_samples - other_n_samples) <= max(
        DURATION_TOLERANCE_S * rate, DURATION_TOLERANCE_FRACTION * max_length
    )


def check_not_corpus(decoders: Sequence[Decoder]) -> None:
    """Raise InputError for many multichannel files, which may be mixtures of the same dry sources."""
    if len(decoders) < 3 or any(decoder.n_channels == 1 for decoder in decoders):
        return
    n_channels = sum(decoder.n_channels for decoder in decoders)
    is_named_mixture = all(re.search(r"mix(?!er|pre)|scene", decoder.name.lower()) for decoder in decoders)
    if n_channels > MAX_MICROPHONES or is_named_mixture:
        raise InputError(
            f"These {len(decoders)} multichannel files look like separate recordings, not one array of "
            f"{n_channels} microphones. {_REMEDY}"
        )


def align_files(decoders: Sequence[Decoder]) -> tuple[list[int], list[str]]:
    """Return the samples by which each file starts later than the first, and a note for each that is not 0.

    An offset comes from the BWF timestamps, unless the sound contradicts them; else from the sound.
    Raises InputError if the files differ in rate, or were not recorded at the same time.
    """
    first, rate = decoders[0], decoders[0].rate
    for decoder in decoders:
        if decoder.rate != rate:
            raise InputError(
                f"{decoder.name} is at {decoder.rate} Hz and {first.name} at {rate} Hz. "
                "Export all files of the recording at one rate."
            )
    timestamps = [decoder.time_reference for decoder in decoders]
    bwf_offsets = [
        0 if None in timestamps else (timestamp or 0) - (timestamps[0] or 0) for timestamp in timestamps
    ]
    measured_offsets = _measure_offsets(decoders, bwf_offsets)
    offsets, notes = [], []
    for index, decoder in enumerate(decoders):
        offset, evidence = bwf_offsets[index], "its BWF timestamp"
        measured = measured_offsets.get(index)
        if measured is not None and abs(measured - offset) > MAX_ACOUSTIC_DELAY_S * rate:
            offset, evidence = measured if abs(measured) > MAX_RESIDUAL_OFFSET_S * rate else 0, "its sound"
        _check_overlap(first, decoder, offset, is_verified=bool(offset) or measured is not None)
        offsets.append(offset)
        if offset:
            notes.append(
                f"{decoder.name} starts {abs(offset) / rate:.3f} s {'after' if offset > 0 else 'before'} "
                f"{first.name}, according to {evidence}. It was aligned to {first.name}."
            )
    return offsets, notes


def _check_overlap(first: Decoder, other: Decoder, offset: int, *, is_verified: bool) -> None:
    if not first.n_samples or not other.n_samples:  # the header has no length
        return
    overlap = min(first.n_samples, other.n_samples + offset) - max(0, offset)
    is_sufficient = is_verified and overlap >= MIN_OVERLAP_FRACTION * first.n_samples
    if offset and not is_sufficient:
        raise InputError(
            f"{other.name} starts {offset / first.rate:+.1f} s from {first.name}, so they overlap for only "
            f"{max(0, overlap) / first.rate:.1f} s: they were not recorded at the same time. {_REMEDY}"
        )
    if not is_sufficient and not is_same_duration(first.n_samples, other.n_samples, first.rate):
        raise InputError(
            f"{other.name} lasts {other.n_samples / first.rate:.1f} s and {first.name} "
            f"{first.n_samples / first.rate:.1f} s. {_REMEDY}"
        )


def _get_min_correlation(first: Decoder, second: Decoder, offset: int) -> float:
    """Return the correlation above which a match at `offset` shows that two files are simultaneous."""
    if abs(offset) <= MAX_ACOUSTIC_DELAY_S * first.rate:
        return 0.0
    if first.name != second.name and _PART_NUMBER.sub("", first.name) == _PART_NUMBER.sub("", second.name):
        return math.inf  # consecutive parts of music that repeats itself match at an offset too
    is_suspect = first.n_samples == second.n_samples and abs(offset) > MAX_RESIDUAL_OFFSET_S * first.rate
    return MIN_EQUAL_LENGTH_CORRELATION if is_suspect else MIN_SHIFTED_CORRELATION


def _measure_offsets(decoders: Sequence[Decoder], bwf_offsets: Sequence[int]) -> dict[int, int]:
    """Return the offset from the first file, by file index, of the files whose sound determines it.

    Raises InputError if two files both have sound, and no chain of files with common sound links them.
    """
    rate = decoders[0].rate

    @cache
    def compute_flux(index: int, start: int, channel: int | None = None) -> SpectralFlux:
        decoder = decoders[index]
        channels = range(min(decoder.n_channels, PROBE_CHANNELS)) if channel is None else [channel]
        return SpectralFlux(decoder.decode(start, start + PROBE_S * rate, channels), rate)

    def has_sound(index: int, start: int) -> bool:
        """Stationary sound differs from a microphone's self-noise in that two channels share it."""
        return compute_flux(index, start).has_events or (
            decoders[index].n_channels > 1
            and find_offset(compute_flux(index, start, 0), compute_flux(index, start, 1)) is not None
        )

    def measure_offset(anchor: int, index: int, start: int) -> int | None:
        for prior in dict.fromkeys([bwf_offsets[index] - bwf_offsets[anchor], 0]):
            fluxes = compute_flux(anchor, start + max(0, prior)), compute_flux(index, start + max(0, -prior))
            match = find_offset(*fluxes)
            if match and match[1] >= _get_min_correlation(decoders[anchor], decoders[index], match[0]):
                return prior + match[0]
        return None

    # A recording may begin with silence, or with handling noise that only one recorder picks up.
    length = min(decoder.n_samples for decoder in decoders)
    starts = [0, *(length * n // 4 for n in (2, 1, 3) if length > PROBE_S * rate * 1.5)]
    offsets: dict[int, int] = {}
    sounding: set[int] = set()
    for start in starts:
        sounding |= {
            index for index in range(len(decoders)) if index not in offsets and has_sound(index, start)
        }
        offsets = offsets or {min(sounding, default=0): bwf_offsets[min(sounding, default=0)]}
        anchors = list(offsets)
        for anchor in anchors:  # grows, so that distant microphones are linked through nearer ones
            for index in sorted(set(range(len(decoders))) - offsets.keys()):
                if (offset := measure_offset(anchor, index, start)) is not None:
                    offsets[index] = offsets[anchor] + offset
                    anchors.append(index)
        if len(offsets) == len(decoders):
            break
        if len(offsets) == 1:
            offsets = {}
        compute_flux.cache_clear()
    if len(sounding) > 1 and (unlinked := sorted(sounding - (offsets.keys() or {min(sounding)}))):
        raise InputError(
            f"{decoders[unlinked[0]].name} and {decoders[min(offsets or sounding)].name} have no sound in "
            "common, so they were not recorded at the same time: they may be consecutive parts of a take, or "
            f"different takes. {_REMEDY}"
        )
    return {index: offset - offsets.get(0, 0) for index, offset in offsets.items()}

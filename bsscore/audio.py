"""Audio decoding and encoding. Samples are float32, shape (n_samples, n_channels), with full scale at 1."""

import errno
import io
import math
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import soundfile
lazy from scipy.signal import resample_poly  # a second to import, and seldom needed

from bsscore.formats.decoders import CHANNEL_ORDERS as CHANNEL_ORDERS
from bsscore.formats.decoders import Decoder, create_no_audio_error, open_decoder
from bsscore.formats.file_set import align_files, check_not_corpus
from bsscore.util.arrays import Real
from bsscore.util.errors import InputError
from bsscore.util.limits import check_file_size, check_size, get_limits
from bsscore.util.provenance import Provenance, attach_provenance, get_provenance
from bsscore.util.text import format_count, get_natural_sort_key, to_single_line

PathLike = str | os.PathLike[str]

# Extensions that select the audio files of a directory. An explicit path is identified by content only.
EXTENSIONS = (
    *("wav", "wave", "bwf", "rf64", "w64", "aif", "aiff", "aifc", "caf", "au", "snd", "sph", "nist", "flac"),
    *("ogg", "oga", "opus", "mp3", "aac", "m4a", "mp4", "mov", "mka", "mkv", "webm"),
)
RESULT_AUDIO_NAME = re.compile(r"(source_\d+(_all_mics)?|residual)\.(wav|flac|mp3)")
MAX_INPUT_FILES = 200  # all are open at once, and macOS allows 256
_FLOAT_WAV = {"format": "WAV", "subtype": "FLOAT"}
OUTPUT_FORMATS = ("wav", "flac", "mp3")
# The largest sample that each format stores. MP3 needs headroom, because its decoded waveform overshoots.
_MAX_PEAKS = {"wav": math.inf, "flac": 1 - 2**-23, "mp3": 0.9}
_MAX_OUTPUT_CHANNELS = {"wav": 1024, "flac": 8, "mp3": 2}
_MP3_RATES_HZ = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)


class ReadingWarning(UserWarning):
    """`read_audio` cut, aligned or skipped audio, or found a wrong header."""


@dataclass(frozen=True)
class Selection:
    """The part of a recording to decode. The size limits apply to this part only.

    start_s, end_s: the excerpt; `end_s` None for the end of the recording.
    channels: channel indices from 0, in the order of the result; None for all.
    channel_order: "wav" or "stored", for Ogg files with 3 to 8 channels; None if it is not known.
    """

    start_s: float = 0.0
    end_s: float | None = None
    channels: tuple[int, ...] | None = None
    channel_order: str | None = None

    @property
    def is_whole(self) -> bool:
        """Whether every sample of every channel is selected."""
        return (self.start_s, self.end_s, self.channels) == (0, None, None)

    def get_sample_range(self, n_samples: int, rate: int) -> slice:
        """Return the slice from `start_s` to `end_s` of `n_samples` at `rate` Hz.

        Raises InputError if the range is empty or starts outside the recording.
        """
        length_s = n_samples / rate
        if not 0 <= self.start_s < min(length_s if self.end_s is None else self.end_s, length_s):
            raise self._create_range_error(length_s)
        return slice(round(self.start_s * rate), round(min(self.end_s or length_s, length_s) * rate))

    def resolve_channels(self, n_channels: int) -> tuple[int, ...]:
        """Return the selected indices among `n_channels`. Raises InputError if one does not exist."""
        for channel in self.channels or ():
            if not 0 <= channel < n_channels:
                raise InputError(
                    f"There is no channel {channel + 1}: "
                    f"the audio has {format_count(n_channels, 'channel')}. Choose one of those."
                )
        return self.channels or tuple(range(n_channels))

    def _create_range_error(self, length_s: float) -> InputError:
        return InputError(
            f"There is no audio from {self.start_s:g} s to "
            f"{length_s if self.end_s is None else self.end_s:g} s. "
            f"Choose a start and a later end within the recording's {length_s:g} s."
        )


WHOLE_RECORDING = Selection()


def read_audio(
    source: PathLike | Iterable[PathLike],
    *,
    start_s: float = 0.0,
    end_s: float | None = None,
    channels: Iterable[int] | None = None,
    channel_order: str | None = None,
) -> tuple[Real, int]:
    """Read one multichannel file, or one file per microphone.

    source: a file, a directory, or a list of either. Files become channels in the order of `audio_files`.
    The other parameters select the part to decode; see `Selection`.
    Returns (samples, rate): float32 of shape (n_samples, n_channels), and the sample rate in Hz.
    Whatever was cut, aligned or repaired gives a ReadingWarning, and a note in the result of `separate`.
    Raises InputError if a file is unreadable, damaged or over a limit, or the files do not belong together.

    >>> samples, rate = read_audio("sample_data/duo/mixture.flac")
    >>> samples.shape, rate
    ((288000, 2), 16000)
    >>> read_audio("sample_data/duo/mixture.flac", start_s=1, end_s=3, channels=[1])[0].shape
    (32000, 1)
    """
    selection = Selection(start_s, end_s, None if channels is None else tuple(channels), channel_order)
    samples, rate = read_selection(source, selection)
    for note in get_provenance(samples).notes:
        warnings.warn(note, ReadingWarning, stacklevel=2)
    return samples, rate


def read_selection(
    source: PathLike | Iterable[PathLike], selection: Selection = WHOLE_RECORDING
) -> tuple[Real, int]:
    """Like `read_audio`, without warnings: the caller reports `get_provenance(samples).notes`."""
    paths, notes = list_recording_files(source)
    with ExitStack() as stack:
        files = [(path.name, stack.enter_context(_open_without_name(path))) for path in paths]
        return _decode_files(files, selection, notes)


def read_channel_count(source: PathLike | Iterable[PathLike]) -> int:
    """Return the channel count of `source` from its headers. Raises InputError if one is unreadable."""
    n_channels = 0
    for path in list_recording_files(source)[0]:
        with _open_without_name(path) as file:
            n_channels += _open_decoder(path.name, file, None).n_channels
    return n_channels


def read_uploads(files: Iterable[tuple[str, bytes]], channel_order: str | None = None) -> tuple[Real, int]:
    """Like `read_selection`, for `files` given as (name, content) pairs, in natural order of the names."""
    ordered = sorted(files, key=lambda file: get_natural_sort_key(file[0]))
    skipped, notes = _find_result_files([name for name, _ in ordered])
    streams = [(name, io.BytesIO(data)) for name, data in ordered if name not in skipped]
    return _decode_files(streams, Selection(channel_order=channel_order), notes)


def decode_audio(data: bytes, name: str = "The file") -> tuple[Real, int]:
    """Like `read_selection`, for the content `data` of one file. `name` appears only in messages."""
    return read_uploads([(name, data)])


def list_recording_files(source: PathLike | Iterable[PathLike]) -> tuple[list[Path], list[str]]:
    """Return the `audio_files` of `source` without the results of an earlier run, and a note on those.

    Raises InputError as `audio_files` does, or if there are only results, or over `MAX_INPUT_FILES`.
    """
    paths = audio_files(source)
    skipped, notes = _find_result_files([path.name for path in paths])
    if len(paths) > 1 and all(
        RESULT_AUDIO_NAME.fullmatch(path.name) and path.with_name("run.json").exists() for path in paths
    ):
        raise InputError(
            f"{paths[0].name} and the other files are the results of an earlier run, not microphones. "
            "Give the recording, or repeat that run with --repeat."
        )
    if len(paths) > MAX_INPUT_FILES:
        raise InputError(f"{len(paths)} files are not one recording. Give one file per microphone.")
    return [path for path in paths if path.name not in skipped], notes


def audio_files(source: PathLike | Iterable[PathLike]) -> list[Path]:
    """Return the paths in `source` in natural sort order (mic2 before mic10).

    source: a file, a directory, or a list of either. A directory expands to its audio files.
    Raises InputError if a directory is unreadable or has no audio files.
    """
    paths: list[Path] = []
    for path in map(Path, [source] if isinstance(source, str | os.PathLike) else source):
        with translate_read_errors(path):
            files = [file for file in path.iterdir() if is_audio_file(file)] if path.is_dir() else [path]
        if not files:
            raise InputError(f"Directory {to_single_line(str(path))} has no audio files. Check the path.")
        paths += files
    return sorted(paths, key=lambda path: get_natural_sort_key(str(path)))


def is_audio_file(path: Path) -> bool:
    """Return whether `path` has an audio extension and is neither a directory nor hidden (macOS ._ files)."""
    return path.suffix[1:].lower() in EXTENSIONS and not path.name.startswith(".") and not path.is_dir()


def encode_wav(samples: Real, rate: int) -> bytes:
    """Return the content of a 32-bit float WAV file, which cannot clip.

    samples: shape (n_samples,) or (n_samples, n_channels). rate: Hz.
    """
    file = io.BytesIO()
    soundfile.write(file, samples, rate, **_FLOAT_WAV)
    return file.getvalue()


def encode_audio(samples: Real, rate: int, format: str = "wav") -> bytes:
    """Return the content of an audio file: 32-bit float WAV, 24-bit FLAC or MP3.

    samples: shape (n_samples,) or (n_samples, n_channels). rate: Hz. format: one of `OUTPUT_FORMATS`.
    Samples that would clip are scaled by `compute_safe_gain`, which the file's comment tag then states.
    MP3 is resampled if it does not support `rate`.
    Raises InputError for another `format`, or more channels than it holds (FLAC 8, MP3 2).
    """
    if format not in OUTPUT_FORMATS:
        raise InputError(f"format={format!r} must be one of {', '.join(OUTPUT_FORMATS)}.")
    if (n_channels := math.prod(samples.shape[1:])) > _MAX_OUTPUT_CHANNELS[format]:
        raise InputError(
            f"{format.upper()} holds at most {_MAX_OUTPUT_CHANNELS[format]} channels, "
            f"not {n_channels}. Use WAV."
        )
    if format == "wav":
        return encode_wav(samples, rate)
    options: dict[str, Any] = {"subtype": "PCM_24"}
    if format == "mp3":
        new_rate = next((supported for supported in _MP3_RATES_HZ if supported >= rate), _MP3_RATES_HZ[-1])
        samples, rate = resample_audio(samples, rate, new_rate), new_rate
        options = {"bitrate_mode": "VARIABLE", "compression_level": 0.1}
    file, gain = io.BytesIO(), compute_safe_gain([samples], format)
    with soundfile.SoundFile(file, "w", rate, n_channels, format=format, **options) as encoder:
        if gain < 1:
            encoder.comment = f"Attenuated by {-20 * math.log10(gain):.2f} dB to avoid clipping"
        encoder.write(samples * gain if gain < 1 else samples)
    return file.getvalue()


def compute_safe_gain(signals: Iterable[Real], format: str) -> float:
    """Return the largest gain, at most 1, with which none of `signals` clips in `format`.

    Apply it to all tracks of one result, so that their relative levels are kept.
    """
    peak = max((float(max(signal.max(), -signal.min())) for signal in signals if signal.size), default=0.0)
    return _MAX_PEAKS[format] * (1 - 1e-6) / peak if peak > _MAX_PEAKS[format] else 1.0


def write_wav(path: Path, samples: Real, rate: int) -> None:
    """Like `encode_wav`, but write to `path` without an in-memory copy. Raises OSError if writing fails."""
    with path.open("wb") as file:
        try:
            soundfile.write(os.dup(file.fileno()), samples, rate, **_FLOAT_WAV)
        except soundfile.LibsndfileError as error:  # its message is only "System error"
            raise OSError(errno.EIO, "Writing failed. The disk may be full", str(path)) from error


def resample_audio(samples: Real, rate: int, new_rate: int) -> Real:
    """Resample axis 0 of `samples` from `rate` to `new_rate`, in Hz, with zero delay.

    Returns float32, or `samples` itself if the rates are equal.
    Raises InputError if the result would exceed the size limit.
    """
    if rate == new_rate:
        return samples
    check_size(len(samples) * new_rate // rate, math.prod(samples.shape[1:]), "The resampled audio")
    return np.asarray(resample_poly(samples, new_rate, rate), dtype=np.float32)


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Re-raise an OSError in the block as an InputError that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot read {to_single_line(str(path))}: {error.strerror}. Check the path."
        ) from error


def _open_without_name(path: Path) -> BinaryIO:
    """Open by descriptor, so that FFmpeg can neither parse the name as a URL nor infer a format from it."""
    with translate_read_errors(path):
        return os.fdopen(os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0)), "rb")


def _find_result_files(names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the names that `bsscore separate` wrote, if others remain, and a note that lists them."""
    results = [name for name in names if RESULT_AUDIO_NAME.fullmatch(name)]
    if len(results) in (0, len(names)):
        return [], []
    return results, [f"Skipped the results of an earlier run beside the input: {', '.join(results)}."]


def _open_decoder(name: str, file: BinaryIO, channel_order: str | None) -> Decoder:
    name = to_single_line(name)
    if channel_order not in (None, *CHANNEL_ORDERS):
        raise InputError(f"channel_order={channel_order!r} must be one of {', '.join(CHANNEL_ORDERS)}.")
    if not file.seekable():
        raise InputError(f"{name} is a pipe or a device. Save the audio as a file first.")
    return open_decoder(file, name, channel_order)


def _decode_files(
    files: Sequence[tuple[str, BinaryIO]], selection: Selection, notes: Sequence[str]
) -> tuple[Real, int]:
    """Decode files as consecutive channels. All headers are checked against the limits before decoding."""
    if not files:
        raise InputError("No audio file was given. Give one multichannel file, or one file per microphone.")
    all_decoders = [_open_decoder(name, file, selection.channel_order) for name, file in files]
    if selection.is_whole:
        for decoder, (_, file) in zip(all_decoders, files, strict=True):
            check_file_size(file.seek(0, os.SEEK_END), decoder.name)
    channel_map = [(decoder, index) for decoder in all_decoders for index in range(decoder.n_channels)]
    selected = [channel_map[channel] for channel in selection.resolve_channels(len(channel_map))]
    decoders = [decoder for decoder in all_decoders if decoder in dict(selected)]
    check_not_corpus(decoders)

    first, n_channels = decoders[0], len(selected)
    description = first.name if len(decoders) == 1 else "The set of files"
    if not 0 <= selection.start_s < (math.inf if selection.end_s is None else selection.end_s):
        raise selection._create_range_error(first.n_samples / first.rate)
    start, stop = (round(min(s, 1e9) * first.rate) for s in (selection.start_s, selection.end_s or math.inf))
    check_size(min(stop, first.n_samples) - start, n_channels, description)
    stop = min(stop, start + get_limits().max_samples // n_channels + 1)  # a header may have no length
    if len(decoders) == 1:
        samples, set_notes = first.decode(start, stop, [index for _, index in selected]), list[str]()
    else:
        samples, set_notes = _decode_file_set(decoders, selected, start, stop)
    check_size(len(samples), n_channels, description)
    if not len(samples):
        empty = min(decoders, key=lambda decoder: decoder.n_samples)
        if not empty.n_samples:
            raise create_no_audio_error(empty.name)
        raise selection._create_range_error(empty.n_samples / empty.rate)
    file_notes = [note for decoder in decoders for note in decoder.notes]
    ambiguity = next(filter(None, (decoder.order_ambiguity for decoder in decoders)), None)
    attach_provenance(samples, Provenance((*notes, *file_notes, *set_notes), ambiguity))
    return samples, first.rate


def _decode_file_set(
    decoders: Sequence[Decoder], selected: Sequence[tuple[Decoder, int]], start: int, stop: int
) -> tuple[Real, list[str]]:
    """Decode on the first file's timeline. Shifted files are zero-padded; the others are cut alike."""
    offsets, notes = align_files(decoders)
    columns = [[n for n, (owner, _) in enumerate(selected) if owner is decoder] for decoder in decoders]
    parts = [
        decoder.decode(max(0, start - offset), max(0, stop - offset), [selected[n][1] for n in indices])
        for decoder, offset, indices in zip(decoders, offsets, columns, strict=True)
    ]
    lengths = {
        decoder.name: len(part)
        for decoder, offset, part in zip(decoders, offsets, parts, strict=True)
        if not offset
    }
    length = min(len(part) for offset, part in zip(offsets, parts, strict=True) if not offset)
    samples, n_cut = np.zeros((length, len(selected)), np.float32), 0
    for offset, indices, part in zip(offsets, columns, parts, strict=True):
        first_row = min(length, max(0, offset - start))
        samples[first_row : first_row + len(part), indices] = part[: length - first_row]
        n_cut = max(n_cut, first_row + len(part) - length)
    if n_cut:
        rate, shortest = decoders[0].rate, min(lengths, key=lengths.__getitem__)
        notes.append(
            f"The files differ in length. Up to {n_cut / rate:.3f} s ({format_count(n_cut, 'sample')}) "
            "was cut "
            f"from their end, to the {(start + length) / rate:.3f} s of {shortest}."
        )
    return samples, notes

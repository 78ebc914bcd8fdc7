"""The decoder of one audio file, chosen by its container: libsndfile or FFmpeg.

FFmpeg misreads WAV whose samples are narrower than their container, and reorders ALAC's channels, so it gets
only the containers and codecs that libsndfile does not read exactly.
"""

import math
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import av
import numpy as np
import soundfile
from av.audio.stream import AudioStream
from av.container import InputContainer

from bsscore.formats.pcm_header import SIGNATURES, PcmHeader, read_pcm_header
from bsscore.util.arrays import Real
from bsscore.util.errors import InputError
from bsscore.util.text import format_count, to_single_line
from bsscore.util.validation import MAX_RATE_HZ, MIN_RATE_HZ

# Without these a playlist makes FFmpeg open other files and URLs.
CONTAINER_OPTIONS = {
    "protocol_whitelist": "none",
    "format_whitelist": "wav,w64,aiff,caf,flac,ogg,mp3,aac,mov,matroska",
}
CHANNEL_ORDERS = ("wav", "stored")
MAX_TIMESTAMP_GAP_S = 0.08  # exceeds the longest Vorbis block, which bounds the timestamp error
MIN_TRUNCATION_S = 0.15  # exceeds the delay and padding of every lossy codec
BLOCK_VALUES = 2**18
MAX_FILE_CHANNELS = 1024  # libsndfile's limit
_SAMPLE_BYTES = {"PCM_U8": 1, "PCM_S8": 1, "ULAW": 1, "ALAW": 1, "PCM_16": 2, "PCM_24": 3, "PCM_32": 4}
_SAMPLE_BYTES |= {"FLOAT": 4, "DOUBLE": 8}
# For each stored channel of Vorbis or Opus, its index in FFmpeg's output (Vorbis I specification, 4.3.9).
_STORED_TO_WAV_ORDER = {
    3: (0, 2, 1),
    5: (0, 2, 1, 3, 4),
    6: (0, 2, 1, 4, 5, 3),
    7: (0, 2, 1, 5, 6, 4, 3),
    8: (0, 2, 1, 6, 7, 4, 5, 3),
}
_ARCHIVE_SIGNATURES = {
    rb"PK[\x03\x05\x07]": "ZIP",
    rb"\x1f\x8b\x08": "gzip",
    rb"7z\xbc\xaf": "7z",
    rb"Rar!": "RAR",
}
_UNSUPPORTED_SIGNATURES = {
    rb"\x30\x26\xb2\x75": "WMA",
    rb"wvpk": "WavPack",
    rb"MAC ": "Monkey's Audio",
    rb"TTA1": "True Audio",
    rb"#!AMR": "AMR",
    rb"DSD |FRM8": "DSD",
    rb"RIFF....AVI ": "AVI",
    rb"FLV\x01": "Flash Video",
    rb"\x00\x00\x01\xba|(....)?G.{187}(....)?G.{187}(....)?G.{187}(....)?G": "MPEG stream",
    rb"\x06\x0e\x2b\x34": "MXF",
    rb"MThd": "MIDI",
    rb"ajkg|NIST_1A.*embedded-shorten": "Shorten",
}
_SUPPORTED_SIGNATURE = rb"RIF[FX]|RF64|BW64|riff|FORM|caff|\.snd|NIST|fLaC|OggS|ID3|\x1a\x45\xdf\xa3|....ftyp"
_CONVERT_RAW = (
    "Convert it with its own sample format, rate and channel count, as in "
    "`ffmpeg -f s16le -ar 16000 -ac 4 -i take.raw take.wav`."
)


class Decoder(ABC):
    """The header of one file, and access to any part of its samples.

    name: for messages. rate: Hz. n_samples: per channel; an estimate, or 0, until the end has been decoded.
    time_reference: the BWF start time in samples. notes: what was wrong with the file.
    order_ambiguity: a message if the channel order depends on the program that wrote the file.
    """

    name: str
    rate: int
    n_channels: int
    n_samples: int
    time_reference: int | None = None
    notes: tuple[str, ...] = ()
    order_ambiguity: str | None = None

    @abstractmethod
    def decode(self, start: int, stop: int, channels: Sequence[int]) -> Real:
        """Return samples `start` to `stop` of `channels`, as far as they exist: (n_samples, n_channels).

        Raises InputError if that part of the file is damaged.
        """

    def note_missing_bytes(self, header: PcmHeader) -> None:
        """Add a note if the file is shorter than `header` declares, assuming a constant bit rate."""
        if header.declared_bytes and header.declared_bytes > header.available_bytes > 0:
            self._note_truncation(round(self.n_samples * header.declared_bytes / header.available_bytes))

    def _note_truncation(self, n_declared: int) -> None:
        self.notes = (
            f"{self.name} is truncated: its header declares {n_declared / self.rate:.2f} s, "
            f"but it contains {self.n_samples / self.rate:.2f} s.",
        )


def open_decoder(file: BinaryIO, name: str, channel_order: str | None = None) -> Decoder:
    """Read the header of the seekable `file`, and return its decoder.

    name: for messages. channel_order: one of `CHANNEL_ORDERS`, for Ogg; None reads "wav", marked ambiguous.
    Raises InputError, naming the format where it is known, if the file is not supported audio.
    """
    file.seek(0)
    head = file.read(1024)
    _reject_unsupported_format(head, name)
    decoder: Decoder
    if head.startswith(SIGNATURES) and (info := _read_libsndfile_info(file)):
        decoder = _LibsndfileDecoder(file, name, info)
    else:
        decoder = _FfmpegDecoder(file, name, channel_order)
        if head.startswith(b"caff") and b"alac" in head[:32]:  # FFmpeg would reorder its channels
            raise InputError(f"{name} is damaged or truncated. Copy or export it again.")
        if head.startswith(SIGNATURES) and (header := read_pcm_header(file)):
            decoder.note_missing_bytes(header)  # libsndfile refuses a truncated CAF
    if not MIN_RATE_HZ <= decoder.rate <= MAX_RATE_HZ:
        raise InputError(
            f"{name} declares a sample rate of {decoder.rate} Hz. Export it again at 8 to 96 kHz."
        )
    return decoder


def create_no_audio_error(name: str) -> InputError:
    """Return the error for the file `name`, whose container is supported but yields no samples."""
    return InputError(
        f"{name} has no audio, is truncated before its audio data, or uses a codec that is not supported. "
        "Copy it again, or export it as WAV or FLAC."
    )


def _reject_unsupported_format(head: bytes, name: str) -> None:
    if re.search(r"\.(raw|pcm)$", name, re.IGNORECASE) and not re.match(
        _SUPPORTED_SIGNATURE, head, re.DOTALL
    ):
        raise InputError(f"{name} is headerless PCM, which is not supported. {_CONVERT_RAW}")
    for pattern, format_name in _ARCHIVE_SIGNATURES.items():
        if re.match(pattern, head):
            raise InputError(
                f"{name} is a {format_name} archive. Extract it, and give the audio files in it."
            )
    for pattern, format_name in _UNSUPPORTED_SIGNATURES.items():
        if re.match(pattern, head, re.DOTALL):
            raise InputError(
                f"{name} is in the {format_name} format, which is not supported. Export it as WAV or FLAC."
            )


def _create_unreadable_error(file: BinaryIO, name: str) -> InputError:
    file.seek(0)
    head = file.read(1024)
    if re.match(_SUPPORTED_SIGNATURE, head, re.DOTALL):
        return create_no_audio_error(name)
    if not re.search(rb"[\0-\x08\x0e-\x1f]", head):
        return InputError(
            f"{name} is not an audio file: it is {'text' if head else 'empty'}. Check the path."
        )
    return InputError(
        f"The format of {name} is not supported. Export it as WAV or FLAC. "
        f"Is it headerless PCM? {_CONVERT_RAW}"
    )


def _read_libsndfile_info(file: BinaryIO) -> soundfile.SoundFile | None:
    """Return the closed SoundFile, or None if libsndfile lacks the codec, as for AAC in CAF."""
    file.seek(0)
    try:
        with soundfile.SoundFile(_FileView(file, 0)) as info:
            return None if info.subtype.startswith("MPEG") else info  # libsndfile's MP3 length is an estimate
    except soundfile.SoundFileError:
        return None


class _FileView:
    """`file` from `offset` on. Seeks are clamped, since an exception cannot pass through libsndfile."""

    def __init__(self, file: BinaryIO, offset: int) -> None:
        self._file, self._offset = file, offset
        self._size = file.seek(0, os.SEEK_END) - offset
        self.readinto = file.readinto  # type: ignore[attr-defined]
        self.seek(0)

    def seek(self, position: int, whence: int = os.SEEK_SET) -> int:
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self.tell(), os.SEEK_END: self._size}[whence]
        return self._file.seek(self._offset + min(max(0, origin + position), self._size)) - self._offset

    def tell(self) -> int:
        return self._file.tell() - self._offset


class _LibsndfileDecoder(Decoder):
    def __init__(self, file: BinaryIO, name: str, info: soundfile.SoundFile) -> None:
        self.name, self.rate, self.n_channels, self.n_samples = (
            name,
            info.samplerate,
            info.channels,
            info.frames,
        )
        self._file, self._offset = file, 0
        self._options: dict[str, Any] = {}
        if header := read_pcm_header(file):
            self.time_reference = header.time_reference
            self._correct_length(header, info)

    def _correct_length(self, header: PcmHeader, info: soundfile.SoundFile) -> None:
        declared_bytes = header.declared_bytes
        frame_bytes = _SAMPLE_BYTES.get(info.subtype, 0) * self.n_channels
        if header.is_stale and not frame_bytes:
            raise InputError(
                f"{self.name} has more data than its header declares. Export it again as PCM WAV."
            )
        if header.is_stale:  # without its header, libsndfile reads to the end of the file
            default_endian = "LITTLE" if info.format in ("WAV", "WAVEX", "RF64", "W64", "NIST") else "BIG"
            self._offset, self.n_samples = header.data_offset, header.available_bytes // frame_bytes
            self._options = {"format": "RAW", "subtype": info.subtype, "samplerate": self.rate}
            self._options |= {
                "channels": self.n_channels,
                "endian": info.endian.replace("FILE", default_endian),
            }
            if declared_bytes and self.n_samples > declared_bytes // frame_bytes:
                self.notes = (
                    f"The header of {self.name} declares {declared_bytes // frame_bytes / self.rate:.2f} "
                    "s, but "
                    f"the file contains {self.n_samples / self.rate:.2f} s. All of it is used.",
                )
        self.note_missing_bytes(header)

    def decode(self, start: int, stop: int, channels: Sequence[int]) -> Real:
        samples = np.empty((max(0, min(stop, self.n_samples) - start), len(channels)), np.float32)
        if not len(samples):
            return samples
        block_length, n_read = BLOCK_VALUES // self.n_channels, 0
        is_every_channel = list(channels) == list(range(self.n_channels))
        try:
            with soundfile.SoundFile(_FileView(self._file, self._offset), **self._options) as file:
                if file.seekable():
                    file.seek(start)
                else:  # GSM and some ADPCM codecs
                    file.read(start, "int16")
                while n_read < len(samples):
                    block = file.read(min(block_length, len(samples) - n_read), "float32", always_2d=True)
                    if not len(block):
                        break
                    samples[n_read : n_read + len(block)] = block if is_every_channel else block[:, channels]
                    n_read += len(block)
        except soundfile.SoundFileError as error:
            raise InputError(f"{self.name} is damaged. Copy or export it again.") from error
        if n_read < len(samples):
            n_declared, self.n_samples = self.n_samples, start + n_read
            self._note_truncation(n_declared)
            samples.resize((n_read, len(channels)), refcheck=False)
        return samples


class _FfmpegDecoder(Decoder):
    """The channels are those of all audio tracks, in order."""

    def __init__(self, file: BinaryIO, name: str, channel_order: str | None) -> None:
        self.name, self._file = name, file
        with self._open_container() as container:
            self._tracks = [
                _Track(stream, container)
                for stream in container.streams.audio
                if stream.codec_context and stream.codec_context.channels and stream.codec_context.rate
            ]
        if not self._tracks:
            raise create_no_audio_error(name)
        if sum(track.n_channels for track in self._tracks) > MAX_FILE_CHANNELS:
            raise InputError(f"{name} declares over {MAX_FILE_CHANNELS} channels. Copy or export it again.")
        first = self._tracks[0]
        self.rate, self.n_samples = first.rate, first.n_samples
        self._channel_map = [(track, index) for track in self._tracks for index in range(track.n_channels)]
        self.n_channels = len(self._channel_map)
        if first.is_reordered and channel_order == "stored":
            self._channel_map[: first.n_channels] = [
                (first, n) for n in _STORED_TO_WAV_ORDER[first.n_channels]
            ]
        elif first.is_reordered and channel_order is None:
            self.order_ambiguity = (
                f"The channel order of {name} is ambiguous, so a geometry cannot be applied. Set the channel "
                'order (--channel-order, or channel_order in Python) to "wav" if FFmpeg, oggenc or opusenc '
                'wrote it, or to "stored" if soundfile or SoX did. Or use a WAV or FLAC file.'
            )

    def decode(self, start: int, stop: int, channels: Sequence[int]) -> Real:
        selected = [self._channel_map[channel] for channel in channels]
        tracks = [track for track in self._tracks if track in dict(selected)]
        self._check_tracks(tracks)
        parts = {
            track: self._decode_track(track, start, stop, [n for owner, n in selected if owner is track])
            for track in tracks
        }
        if len(tracks) == 1:
            return parts[tracks[0]]
        length = min(map(len, parts.values()))
        columns = {track: iter(part[:length].T) for track, part in parts.items()}
        return np.column_stack([next(columns[track]) for track, _ in selected])

    def _check_tracks(self, tracks: list[_Track]) -> None:
        """Raise InputError, with a list of all tracks, unless `tracks` are parts of one array."""
        if all(track.rate == self.rate and track.is_same_array(tracks[0]) for track in tracks):
            return
        descriptions, first = [], 1
        for number, track in enumerate(self._tracks, start=1):
            descriptions.append(
                f"track {number}, channels {first}-{first + track.n_channels - 1} ({track.description})"
            )
            first += track.n_channels
        raise InputError(
            f"{self.name} has {format_count(len(self._tracks), 'audio track')} that are alternatives, "
            "not one "
            f"array: {'; '.join(descriptions)}. Select one with --channels, or extract it with "
            "`ffmpeg -i FILE -map 0:a:0 track1.wav`."
        )

    def _open_container(self) -> InputContainer:
        self._file.seek(0)
        try:
            return av.open(self._file, "r", container_options=CONTAINER_OPTIONS)
        except (av.FFmpegError, OSError) as error:
            raise _create_unreadable_error(self._file, self.name) from error

    def _decode_track(self, track: _Track, start: int, stop: int, channels: list[int]) -> Real:
        # Resized in place if the header understates the length; a list of blocks would double the memory.
        samples = np.empty((max(0, min(stop, track.n_samples) - start), len(channels)), np.float32)
        is_every_channel, n_read, end = channels == list(range(track.n_channels)), 0, 0
        with self._open_container() as container:
            for position, block in self._iterate_blocks(container, track, start):
                end = position + len(block)
                part = block[max(0, start - position) : max(0, stop - position)]
                if n_read + len(part) > len(samples):
                    samples.resize((n_read + n_read // 16 + len(part), len(channels)), refcheck=False)
                samples[n_read : n_read + len(part)] = part if is_every_channel else part[:, channels]
                n_read += len(part)
                if end >= stop:
                    break
            else:
                self.n_samples = end
                if track.has_exact_length and end < track.n_samples - MIN_TRUNCATION_S * self.rate:
                    self._note_truncation(track.n_samples)
        samples.resize((n_read, len(channels)), refcheck=False)
        return samples

    def _iterate_blocks(
        self, container: InputContainer, track: _Track, start: int
    ) -> Iterator[tuple[int, Real]]:
        """Yield the index of each block's first sample, and the block, from `start` or earlier."""
        stream, resampler = container.streams[track.index], av.AudioResampler(format="flt")
        position: int | None = 0
        if track.is_seekable and 0 < start < track.n_samples:
            try:
                container.seek(start, stream=stream)
                position = None
            except av.FFmpegError:  # beyond the end of a truncated file
                container.seek(0, stream=stream)
        for frame in _iterate_frames(container, track.index, self.name):
            if (frame.rate, frame.layout.nb_channels) != (track.rate, track.n_channels):
                raise InputError(
                    f"{self.name} changes sample rate or channels mid-stream. Export it as WAV or FLAC."
                )
            if position is None:
                position = frame.pts or 0
                if position > start:
                    raise InputError(
                        f"{self.name} is damaged near {start / self.rate:.1f} s. Copy or export it again."
                    )
            try:
                blocks = resampler.resample(frame)
            except (av.FFmpegError, ValueError) as error:
                raise InputError(
                    f"{self.name} has an unsupported sample format. Export it as float WAV."
                ) from error
            for block in blocks:
                values = np.frombuffer(
                    memoryview(block.planes[0]), np.float32, block.samples * track.n_channels
                )
                yield position, values.reshape(-1, track.n_channels)
                position += block.samples


class _Track:
    """The header of one audio stream, which outlives its container."""

    def __init__(self, stream: AudioStream, container: InputContainer) -> None:
        codec, container_name = stream.codec_context, container.format.name.split(",")[0]
        self.index, self.rate, self.n_channels, self.codec = (
            stream.index,
            codec.rate,
            codec.channels,
            codec.name,
        )
        self.language = (stream.language or "").replace("und", "")
        time_base = stream.time_base or 0
        self.start_s = float((stream.start_time or 0) * time_base)
        duration_s = (stream.duration or 0) * time_base or (container.duration or 0) / av.time_base
        self.n_samples = max(0, int(duration_s * self.rate))
        # Without a Xing header, which also sets the start time, the length of an MP3 is an estimate.
        is_estimate = container_name == "aac" or (container_name == "mp3" and not self.start_s)
        self.has_exact_length = not is_estimate and bool(stream.duration or len(container.streams) == 1)
        self.is_lossless = self.codec.startswith(("pcm_", "flac", "alac"))
        # Only then does decoding from a timestamp give the same samples as decoding from the start.
        self.is_seekable = self.is_lossless and time_base * self.rate == 1 and not stream.start_time
        flags = av.stream.Disposition
        self.is_alternative = bool(
            stream.disposition
            & (flags.dub | flags.comment | flags.karaoke | flags.hearing_impaired | flags.visual_impaired)
        )
        is_surround = "vorbis" in self.codec or (
            "opus" in self.codec and (codec.extradata or b"")[18:19] == b"\1"
        )
        self.is_reordered = (
            container_name == "ogg" and is_surround and self.n_channels in _STORED_TO_WAV_ORDER
        )
        details = [
            self.codec,
            f"{self.rate} Hz",
            f"{float(duration_s):.1f} s",
            self.language,
            stream.metadata.get("title"),
        ]
        self.description = to_single_line(", ".join(filter(None, details)))[:100]

    def is_same_array(self, other: _Track) -> bool:
        """Whether `other` has further microphones of this recording, and is not another mix or language."""
        # A recorder may store mono inputs beside a stereo pair, but losslessly and never beside surround.
        is_mono_and_stereo = self.is_lossless and max(self.n_channels, other.n_channels) <= 2
        return self is other or (
            (self.codec, self.language) == (other.codec, other.language)
            and (self.n_channels == other.n_channels or is_mono_and_stereo)
            and not (self.is_alternative or other.is_alternative)
            and abs(self.start_s - other.start_s) < 1 / self.rate
            and abs(self.n_samples - other.n_samples) < MIN_TRUNCATION_S * self.rate
        )


def _iterate_frames(container: InputContainer, stream_index: int, name: str) -> Iterator[av.AudioFrame]:
    """Skip corrupt leading and trailing packets. Reject an interior gap: it would shift later samples."""
    # These demuxers skip corrupt data without an error, but their exact timestamps reveal the gap.
    has_exact_timestamps = container.format.name in ("flac", "ogg")
    stream = next(stream for stream in container.streams.audio if stream.index == stream_index)
    had_decode_error, expected_start_s = False, math.inf
    try:
        for packet in container.demux(stream):
            try:
                frames = packet.decode()
            except av.FFmpegError:
                had_decode_error = expected_start_s < math.inf
                continue
            for frame in frames:
                start_s = frame.time or 0.0
                if (had_decode_error and packet.size) or (
                    has_exact_timestamps and start_s > expected_start_s + MAX_TIMESTAMP_GAP_S
                ):
                    raise InputError(
                        f"{name} is damaged near {expected_start_s:.1f} s. Copy or export it again."
                    )
                expected_start_s = start_s + frame.samples / frame.rate
                yield frame
    except (av.FFmpegError, OSError) as error:
        raise InputError(f"{name} is damaged or truncated. Copy or export it again.") from error

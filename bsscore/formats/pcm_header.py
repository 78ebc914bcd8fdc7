"""The header fields that libsndfile does not report: the declared size of the audio, and the BWF timestamp.

libsndfile reads the smaller of the declared and the actual size, and does not say when they differ.
"""

import math
import os
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

MAX_METADATA_BYTES = 2**26  # a larger size after a plausible chunk ID is audio that happens to look like one
MAX_CHUNKS = 10_000
_MAX_PADDING_BYTES = 4096


@dataclass(frozen=True)
class _ChunkSyntax:
    first_offset: int
    header_format: str  # for struct: the ID and the size
    alignment: int = 2
    data_id: bytes = b"data"
    data_prefix_bytes: int = 0  # fields between the data chunk's header and its samples
    counted_header_bytes: int = 0


_CHUNK_SYNTAXES = {
    b"RIFF": _ChunkSyntax(12, "<4sI"),
    b"RF64": _ChunkSyntax(12, "<4sI"),
    b"RIFX": _ChunkSyntax(12, ">4sI"),
    b"FORM": _ChunkSyntax(12, ">4sI", data_id=b"SSND", data_prefix_bytes=8),
    b"riff": _ChunkSyntax(40, "<4s12xQ", alignment=8, counted_header_bytes=24),
    b"caff": _ChunkSyntax(8, ">4sQ", alignment=1, data_prefix_bytes=4),
}
SIGNATURES = (*_CHUNK_SYNTAXES, b".snd", b"NIST")


@dataclass(frozen=True)
class PcmHeader:
    """The position and size of a file's samples.

    data_offset: of the first sample, in bytes. available_bytes: from there to the end of the file.
    declared_bytes: None for a placeholder, which a writer leaves when it cannot seek.
    is_stale: the samples continue beyond the declared size, as when a recorder loses power.
    time_reference: BWF's start time, in samples since midnight; None without a bext chunk.
    """

    data_offset: int
    available_bytes: int
    declared_bytes: int | None
    is_stale: bool = False
    time_reference: int | None = None


def read_pcm_header(file: BinaryIO) -> PcmHeader | None:
    """Return the header of `file`, which starts with one of `SIGNATURES`, or None if it is malformed."""
    file_size, head = file.seek(0, os.SEEK_END), _read_at(file, 0, 1024)
    try:
        if head.startswith(b".snd"):
            offset, size = struct.unpack_from(">II", head, 4)
            return _create_header(file, file_size, offset, size)
        if head.startswith(b"NIST"):
            fields = dict(re.findall(rb"(\w+) -\w+ (\d{1,18})\s", head))
            keys = b"sample_count", b"channel_count", b"sample_n_bytes"
            return _create_header(file, file_size, int(head[8:16]), math.prod(int(fields[k]) for k in keys))
        return _read_chunked_header(file, file_size, _CHUNK_SYNTAXES[head[:4]])
    except struct.error, KeyError, ValueError:
        return None


def _read_chunked_header(file: BinaryIO, file_size: int, syntax: _ChunkSyntax) -> PcmHeader | None:
    chunks: dict[bytes, tuple[int, int]] = {}
    for chunk_id, offset, size in _iterate_chunks(file, file_size, syntax):
        chunks.setdefault(chunk_id, (offset, size))
    offset, size = chunks[syntax.data_id]
    prefix_bytes, time_reference = syntax.data_prefix_bytes, None
    if syntax.data_id == b"SSND":
        prefix_bytes += int.from_bytes(_read_at(file, offset, 4))
    if b"bext" in chunks:  # EBU Tech 3285
        time_reference = int.from_bytes(_read_at(file, chunks[b"bext"][0] + 338, 8), "little")
    size = max(0, size - prefix_bytes)
    return _create_header(file, file_size, offset + prefix_bytes, size, syntax, time_reference)


def _iterate_chunks(file: BinaryIO, file_size: int, syntax: _ChunkSyntax) -> Iterator[tuple[bytes, int, int]]:
    """Yield the ID, content offset and content size of each chunk."""
    offset, header_size, rf64_data_size = syntax.first_offset, struct.calcsize(syntax.header_format), None
    for _ in range(MAX_CHUNKS):
        if offset + header_size > file_size:
            return
        chunk_id, size = struct.unpack(syntax.header_format, _read_at(file, offset, header_size))
        offset, size = offset + header_size, max(0, size - syntax.counted_header_bytes)
        if chunk_id == b"ds64":
            rf64_data_size = int.from_bytes(_read_at(file, offset + 8, 8), "little")
        elif chunk_id == syntax.data_id and rf64_data_size is not None:
            size = rf64_data_size
        yield chunk_id, offset, size
        offset += size + -size % syntax.alignment


def _create_header(
    file: BinaryIO,
    file_size: int,
    offset: int,
    size: int,
    syntax: _ChunkSyntax | None = None,
    time_reference: int | None = None,
) -> PcmHeader | None:
    if not 0 < offset <= file_size:
        return None
    is_stale = offset + size < file_size and not _is_metadata(file, offset + size, file_size, syntax)
    # Writers to a pipe declare 0, or nearly the largest signed or unsigned value.
    is_maximal = size > 2**62 or any(0 <= limit - size < 2**25 for limit in (2**31 + 64, 2**32))
    is_placeholder = not size or (is_maximal and offset + size > file_size)
    return PcmHeader(offset, file_size - offset, None if is_placeholder else size, is_stale, time_reference)


def _is_metadata(file: BinaryIO, offset: int, file_size: int, syntax: _ChunkSyntax | None) -> bool:
    """Whether the bytes from `offset` are padding, a tag or a chunk, rather than further samples."""
    tail = _read_at(file, offset, _MAX_PADDING_BYTES + 1)
    if len(tail) <= _MAX_PADDING_BYTES and (len(tail) < 8 or not any(tail)):
        return True
    content = tail[:8].lstrip(b"\0") + tail[8:]  # the pad byte of an odd size may be missing
    if re.match(rb"ID3[\x02-\x04]|APETAGEX", content) or (content.startswith(b"TAG") and len(content) == 128):
        return True
    if syntax is None or len(content) < struct.calcsize(syntax.header_format):
        return False
    chunk_id, size = struct.unpack_from(syntax.header_format, content)
    return bool(re.fullmatch(rb"[\w(][\w )]{3}", chunk_id)) and size < min(MAX_METADATA_BYTES, 2 * file_size)


def _read_at(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)

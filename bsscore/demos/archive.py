"""The container of a demo: a ZIP of one JSON document and NumPy arrays."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

from numpy.lib import format as npy
from numpy.typing import NDArray

from bsscore.util.errors import InputError
from bsscore.util.limits import MB
from bsscore.util.threads import run_in_parallel

_DOCUMENT_NAME = "demo.json"
DAMAGED_MESSAGE = (
    "This file is damaged, or is not a bsscore demo. Download it again, with the Demo file button."
)
_MAX_DOCUMENT_BYTES = 10 * MB
_MEMBER_OVERHEAD_BYTES = 512  # ZIP and .npy headers

# The exceptions of zipfile, zlib, json and NumPy's header parser on corrupt input.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, KeyError)
_PARSER_ERRORS = (ValueError, TypeError, TokenError, SyntaxError, OverflowError, MemoryError)

Arrays = dict[str, NDArray[Any]]


def write_archive(document: Any, arrays: Arrays, file: BinaryIO) -> None:
    """Write `document` as demo.json, and each of `arrays` as NAME.npy, to the ZIP `file`.

    Members are uncompressed: floating-point audio barely compresses, and inflating would slow loading.
    Raises ValueError as `encode_json` does.
    """
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT_NAME), encode_json(document))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array, allow_pickle=False)


def read_archive(file: str | Path | BinaryIO, max_bytes: int) -> tuple[Any, Arrays]:
    """Return the JSON document of the archive `file`, and its arrays by name.

    Raises InputError if the file is missing or corrupt, or unpacks to more than `max_bytes`.
    """
    with _open_archive(file, max_bytes) as archive, ExitStack() as stack:
        with archive.open(_DOCUMENT_NAME) as member:
            document = json.loads(member.read(_MAX_DOCUMENT_BYTES))
        # Open every member, whatever its suffix: opening detects a corrupt member name.
        members = [stack.enter_context(archive.open(name)) for name in archive.namelist()]
        arrays: Arrays = {}

        def read_member(index: int) -> None:
            if (member := members[index]).name.endswith(".npy"):
                arrays[member.name.removesuffix(".npy")] = npy.read_array(member, allow_pickle=False)
                if member.read(1):  # reaching EOF also makes zipfile verify the CRC
                    raise InputError(DAMAGED_MESSAGE)

        run_in_parallel(read_member, len(members))  # checksums and page faults dominate, without the GIL
        return document, arrays


def estimate_archive_bytes(document: Any, arrays: Arrays) -> int:
    """Return the size in bytes of the archive of `document` and `arrays`, slightly overestimated."""
    content_bytes = len(encode_json(document)) + sum(array.nbytes for array in arrays.values())
    return content_bytes + _MEMBER_OVERHEAD_BYTES * (1 + len(arrays))


def read_unpacked_size(file: str | Path | BinaryIO, max_bytes: int) -> int:
    """Return the uncompressed size in bytes of the archive `file`, reading only its central directory.

    Raises InputError if the file is missing or not a valid ZIP, or the size exceeds `max_bytes`.
    """
    with _open_archive(file, max_bytes) as archive:
        return _sum_member_sizes(archive)


def encode_json(document: Any) -> bytes:
    """Return `document` as strict UTF-8 JSON. Raises ValueError for NaN, infinity and lone surrogates."""
    text = json.dumps(
        document, indent=1, ensure_ascii=False, allow_nan=False, default=lambda array: array.tolist()
    )
    return text.encode()


@contextmanager
def _open_archive(file: str | Path | BinaryIO, max_bytes: int) -> Iterator[zipfile.ZipFile]:
    """Open `file` and check its size. Parsing errors inside the block are translated to InputError."""
    try:
        with zipfile.ZipFile(file) as archive:
            if (n_bytes := _sum_member_sizes(archive)) > max_bytes:
                raise InputError(
                    f"This demo holds {n_bytes / MB:,.1f} MB, and the limit is {max_bytes / MB:,.1f} MB. "
                    "Save it with a shorter recording or fewer methods, or ask the host to raise the limit."
                )
            # zipfile enforces the declared sizes only for these two compression methods.
            compression_types = {member.compress_type for member in archive.infolist()}
            if compression_types - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
                raise InputError(DAMAGED_MESSAGE)
            yield archive
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError("The demo's file does not exist. Check its path.") from error
    except _ZIP_ERRORS + _PARSER_ERRORS as error:
        raise InputError(DAMAGED_MESSAGE) from error


def _sum_member_sizes(archive: zipfile.ZipFile) -> int:
    return sum(member.file_size for member in archive.infolist())

"""Options and output formatting common to several commands. Slow imports are deferred."""

import argparse
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path

from bsscore.util.errors import InputError
lazy from bsscore.dsp.geometry import circle_array, line_array
lazy from bsscore.formats.json_reader import read_small_file
lazy from bsscore.formats.mic_arrays import MicArray, find_array, parse_array
lazy from bsscore.util.arrays import Real

# The keys of `ARRAY_PRESETS`, which --help does not import.
ARRAY_NAMES = "respeaker-usb-4, respeaker-6, matrix-creator, uma-8, uma-16, ps-eye, ambix"


def number(text: str) -> float:
    """Parse `text` with a decimal point or comma. Raises ValueError unless it is a finite number.

    As for `int` and `float`, argparse shows the function's name as the type: "invalid number value".
    """
    value = float(text.replace(",", "."))
    if not math.isfinite(value):
        raise ValueError(text)
    return value


def add_array_options(parser: argparse.ArgumentParser) -> None:
    """Add the mutually exclusive options --array, --spacing, --radius and --mics to `parser`."""
    group = parser.add_argument_group("array (one of)").add_mutually_exclusive_group()
    group.add_argument(
        "--array", metavar="NAME", help=f"a device, with its microphone channels: {ARRAY_NAMES}"
    )
    group.add_argument(
        "--spacing", type=number, metavar="METRES", help="a line array, with channel 1 at the 0 degree end"
    )
    group.add_argument(
        "--radius",
        type=number,
        metavar="METRES",
        help="a circle, counter-clockwise from channel 1 at 0 degrees",
    )
    group.add_argument(
        "--mics",
        metavar="FILE",
        help="x, y, z in metres for each channel: a table, an Acoular or ODAS file, or '0,0,0; 0.05,0,0'",
    )


def resolve_array(args: argparse.Namespace, n_mics: int) -> MicArray | None:
    """Return the array that `args` specifies, or None.

    n_mics: the microphone count for --spacing and --radius; --array and --mics determine their own.
    Raises InputError if the geometry is invalid.
    """
    if args.spacing is not None:
        return MicArray("The line array", line_array(n_mics, args.spacing))
    if args.radius is not None:
        return MicArray("The circular array", circle_array(n_mics, args.radius))
    if args.array is not None:
        return find_array(args.array)
    if args.mics is None:
        return None
    try:
        return parse_array(read_file_or_literal(args.mics))
    except InputError as error:
        raise InputError(f"--mics: {error}") from error


def resolve_array_positions(args: argparse.Namespace, n_mics: int) -> Real | None:
    """Like `resolve_array`, but return only the positions, shape (n_mics, 3), in metres."""
    array = resolve_array(args, n_mics)
    return None if array is None else array.positions_m


def read_file_or_literal(value: str) -> str | bytes:
    """Return the file's content if `value` is or looks like a path, otherwise `value` itself.

    Raises InputError if the file is unreadable or too large.
    """
    # os.path, because pathlib treats an empty string as the current directory.
    if os.path.exists(value) or re.search(r"\.[A-Za-z]{2,4}$|[/\\]", value):  # noqa: PTH110
        return read_small_file(Path(value))
    return value


def print_table(rows: Sequence[Sequence[str]], n_text_columns: int) -> None:
    """Print `rows` with the first `n_text_columns` columns left-aligned and the others right-aligned."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [c.ljust(widths[n]) if n < n_text_columns else c.rjust(widths[n]) for n, c in enumerate(row)]
        print("  ".join(cells).rstrip())

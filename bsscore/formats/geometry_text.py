"""Parsers for microphone coordinates, DOAs and channel lists, typed or exported from a spreadsheet.

Ambiguous input raises InputError.
"""

import re
from itertools import zip_longest

import numpy as np

from bsscore.formats.text_table import (
    Row,
    is_numeric,
    normalise_text,
    parse_axis_name,
    skip_title_rows,
    split_rows,
)
from bsscore.util.arrays import Real
from bsscore.util.errors import InputError
from bsscore.util.limits import get_limits
from bsscore.util.text import format_count

MAX_CHANNEL_NUMBER = 1024  # libsndfile's limit; the channel limit applies after the selection
METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254, "ft": 0.3048}
DEGREES_PER_UNIT = {"°": 1.0, "deg": 1.0, "degree": 1.0, "degrees": 1.0, "rad": 180 / np.pi}
_ANGLE_HEADER = re.compile(r"azimuth|doa|angle|direction|theta")


def parse_positions(text: str | bytes) -> Real:
    """Parse microphone coordinates from `text`: one row of x, y and optionally z per channel.

    Returns shape (n_mics, 3), in metres. Raises InputError if the table is empty, malformed or ambiguous.

    >>> parse_positions("x (cm);y (cm)\\n0;0\\n2,5;0").tolist()
    [[0.0, 0.0, 0.0], [0.025, 0.0, 0.0]]
    """
    text = normalise_text(text)
    if "\n" not in text.strip():  # all on one line, as in MATLAB
        text = text.replace(";", "\n")
    rows = split_rows(text)
    header = next((row for row in rows if {"x", "y"} <= set(map(parse_axis_name, row.cells))), None)
    if header:
        body = [row for row in rows if row.line_number > header.line_number]
        columns = _map_axes_from_header(header)
        if body and set(body[0].cells) <= {*METRES_PER_UNIT, "-", ""}:  # the units have a row of their own
            units = zip_longest(header.cells, body.pop(0).cells, fillvalue="")
            header = Row(header.line_number, list(map("_".join, units)))
    else:
        body = skip_title_rows(rows)
        if any(_ANGLE_HEADER.search(cell) for row in rows[: len(rows) - len(body)] for cell in row.cells):
            raise InputError("These look like polar coordinates. Give x, y and optionally z, in metres.")
        width = max((len(row.cells) for row in body), default=0)
        body = [row.pad_cells(width) for row in body]
        columns = _infer_axis_columns(body) if body else {}
    if not body:
        raise InputError("No coordinates found. Give one line per microphone: x, y and optionally z.")
    _check_widths([header, *body] if header else body)
    _check_numbering(body, min(columns))
    columns = _drop_empty_z_column(columns, body)
    positions = np.zeros((len(body), 3))
    for mic, row in enumerate(body):
        for column, axis in columns.items():
            positions[mic, axis] = row.parse_number(
                column, METRES_PER_UNIT, header.cells[column] if header else ""
            )
    return positions


def parse_azimuths(text: str | bytes) -> list[float]:
    """Parse DOAs from `text`: one row, one column, or a table column with a header such as "azimuth".

    Returns degrees; empty for blank text. Raises InputError if the text is malformed or ambiguous.

    >>> parse_azimuths("30°; -22,5°")
    [30.0, -22.5]
    """
    text = normalise_text(text)
    table = split_rows(text)
    for header in reversed(table[:-1]):
        columns = [n for n, cell in enumerate(header.cells) if _ANGLE_HEADER.search(cell)]
        if len(columns) == 1 and len(header.cells) > 1 and not any(map(is_numeric, header.cells)):
            body = [row for row in table if row.line_number > header.line_number]
            _check_widths([header, *body])
            return [row.parse_number(columns[0], DEGREES_PER_UNIT, header.cells[columns[0]]) for row in body]

    # A comma between digits stays in its token and is disambiguated below.
    lines = [
        re.findall(r'(?:[^\s;,"]|(?<=\d),(?=\d))+', line) for line in text.replace("°", "° ").split("\n")
    ]
    rows = [Row(number, tokens) for number, tokens in enumerate(lines, start=1) if tokens]
    body = skip_title_rows(rows) or rows
    header_text = " ".join(token for row in rows[: len(rows) - len(body)] for token in row.cells)
    if sum(len(row.cells) > 1 for row in body) > 1:
        raise InputError('The directions are in several columns. Give the right one the header "azimuth".')
    tokens = [token for row in body for token in row.cells]
    tokens = [",".join(tokens)] if len(body) == 1 and not re.search(r'[\s;"]', text.strip()) else tokens
    if len(tokens) == 1:  # 30,90 lists directions, but 22,5 may be a single one
        _reject_ambiguous_commas(tokens, r"(?<![\d.])\d+,(\d|0\d+)(?![\d.])")
        body = [Row(body[0].line_number, tokens[0].split(","))]
    elif not set(';\t"') & set(text):  # among other tokens 22,5 is one, but 30,90 may be two
        _reject_ambiguous_commas(tokens, r"\d,\d\d")
    return [row.parse_number(n, DEGREES_PER_UNIT, header_text) for row in body for n in range(len(row.cells))]


def parse_channels(text: str) -> list[int]:
    """Parse 1-based channel numbers and ranges from `text`, and return 0-based indices.

    Raises InputError if a channel is malformed, repeated or out of range.

    >>> parse_channels("4, 1-2")
    [3, 0, 1]
    """
    channels: list[int] = []
    for token in re.findall(r"[^\s,;]+", re.sub(r" *- *", "-", normalise_text(text))):
        match = re.fullmatch(r"(\d{1,6})(?:-(\d{1,6}))?", token)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if (
            not 1
            <= min(first, last)
            <= max(first, last)
            <= max(MAX_CHANNEL_NUMBER, get_limits().max_channels)
        ):
            raise InputError(f"{token[:30]!r} is not a channel. Count from 1, and write them like 1 3 5-8.")
        step = 1 if last >= first else -1
        channels += range(first - 1, last - 1 + step, step)
        if len(set(channels)) < len(channels):
            raise InputError(f"{token!r} repeats a channel. Name each one once.")
    return channels


def _reject_ambiguous_commas(tokens: list[str], ambiguous_pattern: str) -> None:
    for token in tokens:
        if re.search(ambiguous_pattern, token):
            raise InputError(
                f"In {token[:30]!r} a comma could be decimal or between directions. "
                "Write decimals with a point, and put spaces between directions."
            )


def _map_axes_from_header(header: Row) -> dict[int, int]:
    """Return the axis index for each coordinate column index."""
    columns = {n: "xyz".index(axis) for n, cell in enumerate(header.cells) if (axis := parse_axis_name(cell))}
    if len(set(columns.values())) < len(columns):
        raise InputError(
            f"Line {header.line_number} names an axis twice. Keep one column each for x, y and z."
        )
    return columns


def _infer_axis_columns(rows: list[Row]) -> dict[int, int]:
    """Map columns to x, y and z from the left, after an optional column of names or microphone numbers."""
    width, first_cells = len(rows[0].cells), [row.cells[0] for row in rows]
    has_index_column = (
        len(rows) > 1 and all(cell.isdecimal() for cell in first_cells) and len(set(first_cells)) == len(rows)
    )
    if has_index_column and width == 3 and first_cells[:3] in (["1", "2"], ["0", "1", "2"], ["1", "2", "3"]):
        raise InputError(
            "The first column could be microphone numbers or x in metres. Add a header: mic x y, or x y z."
        )
    n_label_columns = int((has_index_column and width == 4) or not any(map(is_numeric, first_cells)))
    if width - n_label_columns not in (2, 3):
        raise InputError(
            f"Line {rows[0].line_number} has {format_count(width - n_label_columns, 'number')}. "
            "Give one line per microphone with x, y and optionally z. "
            "With decimal commas, use semicolons as delimiters."
        )
    for row in rows:
        if len(row.cells) == 2 and re.fullmatch(r"0\d+", row.cells[1]):
            raise InputError(
                f"Line {row.line_number} could be one number or two. Write x and y, like 0.05 0."
            )
    return {n_label_columns + axis: axis for axis in range(width - n_label_columns)}


def _drop_empty_z_column(columns: dict[int, int], rows: list[Row]) -> dict[int, int]:
    """Treat an all-empty z column as absent. Rows that are merely short could lack any cell, so they fail."""
    xy_columns = {column: axis for column, axis in columns.items() if axis != 2}
    for z_column in columns.keys() - xy_columns.keys():
        empty_rows = [row for row in rows if not row.get_cell(z_column)]
        if len(empty_rows) == len(rows) and any(z_column < len(row.cells) + row.n_blank for row in rows):
            return xy_columns
        if empty_rows:
            raise InputError(
                f"Line {empty_rows[0].line_number} has no z. Give z on every line, or only x and y on all."
            )
    return columns


def _check_widths(rows: list[Row]) -> None:
    """Reject a row wider than the first: it was split at a decimal comma, or is otherwise malformed."""
    for row in rows[1:]:
        if len(row.cells) > len(rows[0].cells):
            raise InputError(
                f"Line {row.line_number} has {format_count(len(row.cells), 'column')} and line "
                f"{rows[0].line_number} has {len(rows[0].cells)}. Give every line the same columns; "
                "with decimal commas, use semicolons as delimiters."
            )


def _check_numbering(rows: list[Row], first_axis_column: int) -> None:
    """Reject microphone numbers that contradict the row order, which defines the channel order."""
    labels = [re.fullmatch(r"\D*(\d{1,6})", row.cells[0]) for row in rows]
    numbers = [int(label[1]) for label in labels if label]
    if first_axis_column > 0 and len(numbers) == len(rows) and numbers != sorted(set(numbers)):
        raise InputError("The microphones' numbers are not ascending. Put the lines in channel order.")

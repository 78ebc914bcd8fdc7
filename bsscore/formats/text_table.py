"""Tokenisation of small numeric tables, typed or exported from a spreadsheet, into rows of cells."""

import csv
import re
import unicodedata
from dataclasses import dataclass

from bsscore.util.errors import InputError

MAX_CHARACTERS = 50_000
_UNITS = "mm|cm|m|in|ft|°|deg|degrees?|rad"
_SUBSTITUTIONS = {
    r"\bmillimet(?:er|re)s?\b": "mm",
    r"\bcentimet(?:er|re)s?\b": "cm",
    r"\bmet(?:er|re)s?\b": "m",
    r"\binch(?:es)?\b": "in",
    r"\bfeet\b": "ft",
    r"\bradians?\b": "rad",
    rf"(?<=\d) (?=(?:{_UNITS})(?!\w))": "",  # 2.8 cm is one cell
    rf"(?<=[a-z]) ?(?:[(\[/]|\bin ) ?({_UNITS})(?!\w)(?: ?[)\]])?": r"_\1",  # so is x (cm)
    r"(?m)^ ?(mic|microphone|ch|channel) (?=\d)": r"\1",  # and mic 1
    r"(?m)^ ?[a-z]+\d+ ?:": "",
    r"[\])] ?[,;]? ?[\[(]": "\n",  # rows of a Python list
    r"[\[\]()]|```\w*": " ",
}
_HOMOGLYPHS = str.maketrans("\u2212\u2013\u2011\u00ba\u02da", "---°°")  # minus signs and degree signs
_NUMBER = re.compile(r"([+-]?(?:\d{1,20}(?:[.,]\d{0,30})?|[.,]\d{1,30})(?:e[+-]?\d{1,2})?)([a-z°]*)")
_AXIS = re.compile(r"(?:^|[\W_])(?:pos|mic)?([xyz])(?:$|[\W_])")


@dataclass(frozen=True)
class Row:
    """One non-empty line of a table.

    line_number: from 1. cells: without trailing empty cells. n_blank: the number of those.
    """

    line_number: int
    cells: list[str]
    n_blank: int = 0

    def get_cell(self, column: int) -> str:
        """Return the cell at index `column`, or "" beyond the end of the row."""
        return self.cells[column] if column < len(self.cells) else ""

    def pad_cells(self, width: int) -> Row:
        """Return a copy with its trailing empty cells restored, up to `width` cells in total."""
        return Row(self.line_number, self.cells + [""] * min(self.n_blank, width - len(self.cells)))

    def parse_number(self, column: int, units: dict[str, float], header: str = "") -> float:
        """Return the cell at index `column` as a float, scaled by its unit suffix or by the unit in `header`.

        units: scale factor by unit name. Raises InputError if the cell is not a number in one of these.
        """
        cell = self.get_cell(column)
        match = _NUMBER.fullmatch(cell)
        if not match or (match[2] and match[2] not in units):
            actual = repr(cell[:30]) if cell else "an empty cell"
            raise InputError(
                f"Line {self.line_number} has {actual} where a number is expected. Write it like 1.5 or -30."
            )
        header_units = [word for word in re.split(r"[^a-z°]+", header) if word in units]
        return float(match[1].replace(",", ".")) * units.get(match[2] or (header_units or [""])[-1], 1.0)


def normalise_text(text: str | bytes) -> str:
    """Return `text` in lower case, with canonical signs and units, and without comments or brackets.

    Raises InputError if it is too long, contains NUL, or has a number in accounting parentheses.
    """
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"The table exceeds {MAX_CHARACTERS} characters. Check that it is the right file.")
    if isinstance(text, bytes):
        text = text.decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError("The file is not plain UTF-8 text. Save it as CSV UTF-8, or paste its content.")
    text = unicodedata.normalize("NFKC", text.translate(_HOMOGLYPHS)).lower().replace("\ufeff", "")
    text = re.sub(" +", " ", "\n".join(text.splitlines()))
    if match := re.search(r"\(\d+\)|\(\d*\.\d+\)", text):
        raise InputError(f"{match[0][:30]!r} may be a negative number in brackets. Write it with its sign.")
    for pattern, replacement in _SUBSTITUTIONS.items():
        text = re.sub(pattern, replacement, text)
    return "\n".join(map(_strip_comment, text.split("\n")))


def split_rows(text: str) -> list[Row]:
    """Split `text`, from `normalise_text`, into its non-empty rows, without leading all-empty columns."""
    lines = text.split("\n")
    delimiter = _detect_delimiter(lines)
    rows = []
    for number, line in enumerate(lines, start=1):
        line = line.replace("\t", " ").strip() if delimiter == " " else line
        cells = [
            cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        ]
        width = len(cells)
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append(Row(number, cells, width - len(cells)))
    n_empty_columns = min((next(n for n, cell in enumerate(row.cells) if cell) for row in rows), default=0)
    return [Row(row.line_number, row.cells[n_empty_columns:], row.n_blank) for row in rows]


def skip_title_rows(rows: list[Row]) -> list[Row]:
    """Return `rows` from the first that is at least half numeric, so a row with a typo is still reported."""
    for index, row in enumerate(rows):
        if 2 * sum(map(is_numeric, row.cells)) >= len(row.cells):
            return rows[index:]
    return []


def is_numeric(cell: str) -> bool:
    """Return whether `cell` starts like a number, or is nan or inf."""
    return bool(re.match(r"[+-]?([.,]?\d|nan$|inf$)", cell))


def parse_axis_name(header: str) -> str | None:
    """Return the axis ("x", "y" or "z") that the column `header` names, or None."""
    match = _AXIS.search(header)
    return match[1] if match else None


def _strip_comment(line: str) -> str:
    """Remove a comment, but keep a commented header: numpy.savetxt writes one, and it may give the unit."""
    if re.match(r" *[#%](?!n/a|[\w/]+[!?])", line):  # #N/A and #DIV/0! are a spreadsheet's errors
        words = re.split(r"[\s,;]+", line.lstrip(" #%"))
        if len(words) <= 4 and {"x", "y"} <= set(map(parse_axis_name, words)):
            return (
                line.lstrip(" ").replace("#", "mic", 1)
                if re.match(r" *#[,;\t]", line)
                else line.lstrip(" #%")
            )
        return ""
    return re.sub(r"(?<=\s)#\s.*", "", line)


def _detect_delimiter(lines: list[str]) -> str:
    """Return the cell delimiter. A comma is a decimal separator unless no other delimiter is present."""
    numeric_lines = [line.strip() for line in lines if len(re.findall(r"[\d.]+", line)) > 1]
    data = re.sub(r'"[^"\n]*"', "0", "\n".join(numeric_lines[-2:] or lines))  # titles precede the data
    if delimiter := next((delimiter for delimiter in ";\t|" if delimiter in data), None):
        return "," if delimiter == "\t" and ",\t" in data else delimiter
    is_space_delimited = re.search(r"[\d°m] +[+-]?[.,]?\d", data) and not re.search(
        r", | ,|,[+-]|[a-z],|,\d*[.,]", data
    )
    return " " if is_space_delimited or "," not in data else ","

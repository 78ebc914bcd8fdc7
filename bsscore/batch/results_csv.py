"""The rows of a batch's CSV, as it was written or as a spreadsheet saved it again."""

from collections.abc import Iterator, Sequence
from typing import TextIO

from bsscore.formats.csv_table import CsvTable
from bsscore.metrics import METRICS
from bsscore.util.errors import InputError
from bsscore.util.text import format_count

Row = dict[str, str]

FORMAT_VERSION = 2
METRIC_COLUMNS = tuple(METRICS)
INTEGER_COLUMNS = ("seed", "source", "output", "n_sources", "method_number", "format")
NUMERIC_COLUMNS = (*INTEGER_COLUMNS, *METRIC_COLUMNS, "level_mismatch_db", "seconds")
# Format version 1 lacks these.
_ADDED_COLUMNS = {"level_mismatch_db", "method_number", "extra_metrics"} | {
    key for key, metric in METRICS.items() if metric.is_optional
}
BOOLEAN_COLUMNS = ("own_order_correct", "order_correct")
_MISSING_VALUES = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
# A spreadsheet writes TRUE and FALSE in the language of its interface.
_TRUE_WORDS = (
    "true 1 yes wahr vrai verdadero verdadeiro vero waar sant sand sann tosi prawda pravda igaz истина doğru"
)
_FALSE_WORDS = (
    "false 0 no falsch faux falso onwaar falskt falsk usann epätosi fałsz nepravda hamis ложь yanliş"
)
_BOOLEANS = dict.fromkeys(_TRUE_WORDS.split(), "True") | dict.fromkeys(_FALSE_WORDS.split(), "False")


class TruncatedRowError(InputError):
    """The last row lacks cells, as it does when a batch is killed while it writes."""


class ResultsReader:
    """Reads a batch's CSV from the text stream `file`, with any delimiter that a spreadsheet writes.

    strict: reject titles and extra columns, for a caller that rewrites the file and would lose them.
    Raises InputError if there is no header.
    """

    def __init__(self, file: TextIO, *, strict: bool = False) -> None:
        self._table = table = CsvTable(
            file,
            lambda names: {"scene", "method"} <= set(names),
            "This is not a batch's CSV: no header names scene and method. Save it as CSV (UTF-8).",
        )
        self._strict, self._column_names = strict, table.column_names
        self._reject_extra_text(table.title, "above the header")

    def read_rows(self, required: Sequence[str], optional: Sequence[str] = ()) -> Iterator[tuple[int, Row]]:
        """Yield each row's line number, and its cells in those columns, normalised as a batch writes them.

        Raises InputError for a missing `required` column, an invalid cell or a newer format version, and
        TruncatedRowError for an incomplete last row.
        """
        column_indices, lines, width = (
            self._find_columns(required, optional),
            self._table.read_lines(),
            len(self._column_names),
        )
        last_index, other_indices = (
            max(column_indices.values()),
            sorted(set(range(width)) - set(column_indices.values())),
        )
        for line, cells in lines:
            if len(cells) <= last_index or "".join(cells[width:]).strip():
                error = (
                    TruncatedRowError
                    if len(cells) <= last_index and next(lines, None) is None
                    else InputError
                )
                raise error(
                    f"Line {line} has {format_count(len(cells), 'cell')}, not {width}. Correct or delete it."
                )
            self._reject_extra_text(
                " ".join(cells[n] for n in other_indices if n < len(cells)), f"in line {line}"
            )
            row = {
                name: self._parse_cell(line, name, cells[index].strip())
                for name, index in column_indices.items()
            }
            if not (row["scene"] and row["method"] and row["seed"]):
                raise InputError(f"Line {line} lacks a scene, method or seed. Fill it in or delete it.")
            if int(row.get("format") or 0) > FORMAT_VERSION:
                raise InputError("This CSV was written by a newer bsscore. Upgrade bsscore to open it.")
            yield line, row

    def _find_columns(self, required: Sequence[str], optional: Sequence[str]) -> dict[str, int]:
        accepted = {*self._column_names, *_ADDED_COLUMNS}
        if missing := [name for name in required if name not in accepted]:
            raise InputError(f"The CSV has no column {missing[0]}. Use a file that `bsscore batch` wrote.")
        column_indices = {
            name: self._column_names.index(name)
            for name in (*required, *optional)
            if name in self._column_names
        }
        if duplicates := [name for name in column_indices if self._column_names.count(name) > 1]:
            raise InputError(f"The CSV has two columns named {duplicates[0]}. Delete one.")
        return column_indices

    def _reject_extra_text(self, text: str, location: str) -> None:
        if self._strict and text.strip():
            raise InputError(
                f"{text.strip()[:40]!r}, added {location}, would be lost. Keep additions in a copy."
            )

    def _parse_cell(self, line: int, name: str, cell: str) -> str:
        if name not in (*NUMERIC_COLUMNS, *BOOLEAN_COLUMNS, "error"):
            return cell
        if cell.casefold() in _MISSING_VALUES:
            return ""
        try:
            if name in BOOLEAN_COLUMNS:
                return _BOOLEANS[cell.casefold()]
            return cell if name == "error" else self._parse_number(cell, is_integer=name in INTEGER_COLUMNS)
        except KeyError, ValueError:
            kind = "an integer" if name in INTEGER_COLUMNS else "a number"
            expected = "True or False" if name in BOOLEAN_COLUMNS else kind
            raise InputError(f"Line {line}: {name} is {cell[:40]!r}. Write {expected}.") from None

    def _parse_number(self, cell: str, *, is_integer: bool) -> str:
        text = (cell if self._table.delimiter == "," else cell.replace(",", ".")).replace("−", "-")
        value = float(text)
        if is_integer and not value.is_integer():
            raise ValueError(text)
        return str(int(value)) if is_integer else text

"""A CSV with a header row, as a program wrote it or as a spreadsheet saved it again."""

import csv
import re
from collections.abc import Callable, Iterator
from typing import TextIO

from bsscore.util.errors import InputError

_MAX_HEADER_LINE = 20


class CsvTable:
    """Finds the header in the text stream `file`, below any titles, with a comma, semicolon or tab.

    is_header: called with a line's column names, in lower case and with underscores for spaces.
    Raises InputError with `missing_header_message` if no line satisfies it.
    """

    def __init__(
        self, file: TextIO, is_header: Callable[[list[str]], bool], missing_header_message: str
    ) -> None:
        self._file, self.title = file, ""
        for line_number in range(1, _MAX_HEADER_LINE):
            line = file.readline(10_000)
            self._header_line, self.delimiter = line_number, max(",;\t", key=line.count)
            headings = (cell.strip().strip('"').strip().casefold() for cell in line.split(self.delimiter))
            self.column_names = [re.sub(r"[\s-]+", "_", heading) for heading in headings]
            if is_header(self.column_names):
                return
            if any(self.column_names) and not line.startswith("sep="):
                self.title = self.title or line.strip(",;\t\n")
        raise InputError(missing_header_message)

    def read_lines(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the line number and the cells of each row that is not empty. Raises InputError."""
        reader = csv.reader(self._file, delimiter=self.delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                if "".join(cells).strip():
                    yield self._header_line + reader.line_num, cells
        except csv.Error as error:
            line = self._header_line + reader.line_num
            raise InputError(f"Line {line}: {error}. Correct or delete it.") from error

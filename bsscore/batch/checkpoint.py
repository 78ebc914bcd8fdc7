"""Write and resume the results CSV, which is a batch's only persistent state."""

import csv
import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import locket

from bsscore.batch.results_csv import (
    BOOLEAN_COLUMNS,
    FORMAT_VERSION,
    METRIC_COLUMNS,
    ResultsReader,
    Row,
    TruncatedRowError,
)
from bsscore.util.errors import InputError
from bsscore.util.text import escape_csv_cell

COLUMNS = (
    *("scene", "method", "seed", "source", *METRIC_COLUMNS, "level_mismatch_db", *BOOLEAN_COLUMNS),
    *("seconds", "error", "notes", "output", "audio", "n_sources", "method_number", "extra_metrics"),
    *("settings", "scene_digest", "code"),
    "format",  # last, so that its presence shows that a row is not truncated
)
TEXT_COLUMNS = ("scene", "method", "error", "notes", "audio", "settings")
TrialKey = tuple[str, str, str]  # a trial's scene, method and seed, as stored in the CSV


def get_scene_key(name: str) -> str:
    """Return the CSV cell for the scene `name`, normalised to NFC because macOS decomposes file names."""
    return escape_csv_cell(unicodedata.normalize("NFC", name))


def get_trial_key(row: Row) -> TrialKey:
    """Return the (scene, method, seed) cells that identify the trial of `row`."""
    return get_scene_key(row["scene"]), escape_csv_cell(row["method"]), row["seed"]


def write_header(file: TextIO) -> None:
    """Write COLUMNS to `file` as the header row."""
    csv.writer(file, lineterminator="\n").writerow(COLUMNS)


def write_trial(file: TextIO, rows: Sequence[Row]) -> None:
    """Append all `rows` of one trial to `file`, with text escaped and the row count in `n_sources`."""
    writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
    for row in rows:
        escaped_cells = {column: escape_csv_cell(row.get(column, "")) for column in TEXT_COLUMNS}
        writer.writerow(row | escaped_cells | {"n_sources": len(rows), "format": FORMAT_VERSION})


@contextmanager
def lock_results(path: Path) -> Iterator[None]:
    """Hold an exclusive lock for the CSV at `path`. The OS releases it if this process is killed.

    Raises InputError if another batch holds the lock.
    """
    lock_path = path.with_name(f".{path.name}.lock")
    lock = locket.lock_file(str(lock_path), timeout=0)
    try:
        lock.acquire()
    except locket.LockError:
        raise InputError(f"Another batch is writing {path}. Wait for it, or choose another -o.") from None
    try:
        yield
    finally:
        lock.release()
        lock_path.unlink(missing_ok=True)


def resume_results(
    path: Path, should_keep: Callable[[Row], bool], methods: Sequence[str] = ()
) -> set[TrialKey]:
    """Atomically rewrite the CSV at `path` with only its complete, successful trials, or create it.

    should_keep: called with each successful row; False discards its trial.
        If it raises, the file is unchanged.
    methods: in the command's order, which replaces the stored `method_number`.
    Returns the keys of the retained trials.
    Raises InputError if the file is not a UTF-8 results CSV, or has content that a rewrite would lose.
    """
    row_counts: Counter[TrialKey] = Counter()
    completed_keys = set()
    for row in _read_complete_rows(path):
        if not row["error"] and should_keep(row):
            row_counts[key := get_trial_key(row)] += 1
            if str(row_counts[key]) == row["n_sources"]:
                completed_keys.add(key)
            else:
                completed_keys.discard(key)
    temporary_path = path.with_name(f".{path.name}.draft")
    with temporary_path.open("w", encoding="utf-8", newline="") as file:
        write_header(file)
        numbers = {escape_csv_cell(method): {"method_number": str(n + 1)} for n, method in enumerate(methods)}
        rows = (
            row | numbers.get(get_trial_key(row)[1], {})
            for row in _read_complete_rows(path)
            if not row["error"] and get_trial_key(row) in completed_keys
        )
        csv.DictWriter(file, COLUMNS, lineterminator="\n").writerows(rows)
        file.flush()
        os.fsync(file.fileno())
    temporary_path.replace(path)
    return completed_keys


def _read_complete_rows(path: Path) -> Iterator[Row]:
    """Yield the rows at `path` that are not truncated."""
    if not path.exists() or path.stat().st_size == 0:
        return
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield from (
                row for _, row in ResultsReader(file, strict=True).read_rows(COLUMNS) if row["format"]
            )
    except TruncatedRowError:
        return
    except UnicodeDecodeError as error:
        if error.reason != "unexpected end of data":  # the last row truncated within a character
            raise InputError(f"{path} is not UTF-8. Save it as CSV UTF-8, or choose another -o.") from error
    except InputError as error:
        raise InputError(f"Cannot resume {path}. {error} To start a new batch, choose another -o.") from error

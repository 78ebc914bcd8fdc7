"""A batch's CSV as a table with a row per trial."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bsscore.analysis.statistics import INCOMPLETE
from bsscore.audio import PathLike, translate_read_errors
from bsscore.batch.results_csv import NUMERIC_COLUMNS, ResultsReader
from bsscore.metrics import METRICS, PERMUTATION_ERROR
from bsscore.metrics.verdicts import compute_failure_threshold_db
from bsscore.util.errors import InputError

TRIAL_KEY_COLUMNS = ["scene", "method", "seed"]
MEMORY_PER_BYTE = 40  # peak memory of `read_trials` per byte of the most compact CSV
MAX_EXPECTED_TRIALS = 1_000_000
_REQUIRED = [*TRIAL_KEY_COLUMNS, "source", "sdr_improvement_db"]
_OPTIONAL = [
    *(key for key in METRICS if key not in _REQUIRED),
    *("level_mismatch_db", "own_order_correct", "seconds", "error", "n_sources", "method_number", "format"),
]


def read_trials(data: bytes | PathLike) -> pd.DataFrame:
    """Return a row per trial, with the methods in the order of the command line where the CSV records it.

    The columns are TRIAL_KEY_COLUMNS, each metric's mean over the sources, perm_error (0 or 100), seconds,
    error, has_level_mismatch and has_failed (by its estimated SDR). A trial that lacks some of its rows has
    no scores, and an error that starts with INCOMPLETE.
    data: the path of a batch's CSV, or its content as bytes.
    Raises InputError if the file cannot be read, is malformed or has no complete trial.
    """
    rows = read_rows(data, _OPTIONAL)
    if (repeated := rows.duplicated([*TRIAL_KEY_COLUMNS, "source"])).any():
        raise InputError(
            f"Line {repeated.idxmax()} repeats the scene, method, seed and source of an earlier one. "
            "Give each batch's scenes or methods their own names."
        )
    if "own_order_correct" in rows:
        rows[PERMUTATION_ERROR.key] = rows["own_order_correct"].map({"True": 0.0, "False": 100.0})
    # A row whose score was erased counts as deleted: both its trial and its reference have other scores.
    is_scored = rows["sdr_improvement_db"].notna()
    is_erased = ~is_scored
    for columns in TRIAL_KEY_COLUMNS, ["scene", "source"]:
        is_erased &= is_scored.groupby([rows[name] for name in columns], dropna=False).transform("any")
    rows = rows.assign(row_count=(~is_erased).astype(int), error=rows.get("error", ""))
    measures = [*METRICS, PERMUTATION_ERROR.key, "seconds"]
    aggregations = dict.fromkeys([*measures, "level_mismatch_db", "method_number", "n_sources"], "mean")
    aggregations |= {"error": "first", "row_count": "sum", "source": "max"}
    groups = rows.groupby(TRIAL_KEY_COLUMNS, sort=False)
    trials = groups.agg({name: how for name, how in aggregations.items() if name in rows})
    trials = trials.reindex(columns=list(aggregations)).reset_index()

    # Without the column n_sources, a scored trial should have a row for each of its scene's references.
    n_references = trials["source"].where(trials["sdr_improvement_db"].notna()).groupby(trials["scene"])
    expected_counts = trials["n_sources"].fillna(n_references.transform("max"))
    is_incomplete = (trials["row_count"] < expected_counts) & (trials["error"] == "")
    if is_incomplete.all():
        raise InputError("Every run in the CSV lacks some of its sources. Open a file with all their rows.")
    trials.loc[is_incomplete, [*measures, "level_mismatch_db"]] = np.nan  # means over the wrong sources
    trials.loc[is_incomplete, "error"] = [
        f"{INCOMPLETE}: the CSV has {count} of its {expected:.0f} rows."
        for count, expected in zip(
            trials["row_count"][is_incomplete], expected_counts[is_incomplete], strict=True
        )
    ]
    trials["has_level_mismatch"] = trials["level_mismatch_db"].notna()
    trials["has_failed"] = trials["estimated_sdr_db"] <= compute_failure_threshold_db(trials["row_count"])
    trials = trials.sort_values("method_number", kind="stable", ignore_index=True)
    return trials[[*TRIAL_KEY_COLUMNS, *measures, "error", "has_level_mismatch", "has_failed"]]


def add_missing_trials(trials: pd.DataFrame) -> pd.DataFrame:
    """Return `trials` plus an INCOMPLETE row for each scene that a method and seed in it does not cover.

    Raises InputError if that would exceed MAX_EXPECTED_TRIALS.
    """
    scenes, runs = trials[["scene"]].drop_duplicates(), trials[["method", "seed"]].drop_duplicates()
    if len(scenes) * len(runs) > max(MAX_EXPECTED_TRIALS, 2 * len(trials)):
        raise InputError("The CSV's methods share almost no scenes. Split it into one file per batch.")
    expected = runs.merge(scenes, how="cross").merge(trials[TRIAL_KEY_COLUMNS], how="left", indicator=True)
    missing = expected.loc[expected["_merge"] == "left_only", TRIAL_KEY_COLUMNS]
    cells = {
        "error": f"{INCOMPLETE}: the CSV has none of its rows.",
        "has_level_mismatch": False,
        "has_failed": False,
    }
    return pd.concat([trials, missing.assign(**cells)], ignore_index=True)


def read_rows(data: bytes | PathLike, optional: Sequence[str]) -> pd.DataFrame:
    """Return the CSV's rows by line number: the trial's key, source, SDRi, and those of `optional` it has.

    data: as for `read_trials`. A missing or infinite number is NaN. Raises InputError for a malformed file.
    """
    if not isinstance(data, bytes):
        with translate_read_errors(path := Path(data)):
            data = path.read_bytes()
    reader = ResultsReader(io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig", errors="replace"))
    cells: dict[int, list[str]] = {}
    names: list[str] = []
    for line, row in reader.read_rows(_REQUIRED, optional):
        cells[line], names = list(row.values()), names or list(row)
    if not cells:
        raise InputError("The CSV has no rows yet. Open it when the batch has finished some runs.")
    rows = pd.DataFrame(list(cells.values()), index=list(cells), columns=names)
    for name in "scene", "method":  # macOS decomposes file names
        rows[name] = rows[name].str.normalize("NFC")
    numbers = rows.filter(NUMERIC_COLUMNS).replace("", "nan").astype(float)
    return rows.assign(**numbers.where(np.isfinite(numbers)))

"""A sweep's results as a table, and their spread."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bsscore.analysis.statistics import compute_wilson_interval
from bsscore.metrics import PERMUTATION_ERROR
from bsscore.sweep import METRIC_TITLES, Sweep, format_value
from bsscore.util.text import escape_csv_cell


def as_table(rows: Sequence[dict[str, Any]]) -> pd.DataFrame:
    """Return the rows of `Sweep.run` as a table, with every column present."""
    columns = ["value", "seed", *METRIC_TITLES, PERMUTATION_ERROR.key, "error", "notes"]
    return pd.DataFrame(
        list(rows), columns=list(dict.fromkeys([*columns, *(key for row in rows for key in row)]))
    )


def spread(table: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Return the columns mean, low and high of `measure`, indexed by the swept value.

    table: from `as_table`. low, high: the range over the seeds; for `perm_error`, Wilson's 95 % interval.
    """
    groups = table.dropna(subset=measure).groupby("value", sort=False)[measure]
    intervals = {
        value: compute_wilson_interval(runs)
        if measure == PERMUTATION_ERROR.key
        else (runs.mean(), runs.min(), runs.max())
        for value, runs in groups
    }
    return pd.DataFrame.from_dict(intervals, orient="index", columns=["mean", "low", "high"])


def add_run_columns(table: pd.DataFrame, sweep: Sweep, recording: str, names: Sequence[str]) -> pd.DataFrame:
    """Return `table`, from `as_table`, with the columns that say what `sweep` ran on and with which settings.

    recording: the scene's title. names: of its sources. Neither applies to simulated rooms.
    """
    table = table.assign(method=table["value"].map(sweep.format_point_method))
    if sweep.new_rooms:
        return table.assign(recording=[f"simulated room {seed}" for seed in table["seed"]])
    return table.assign(
        recording=recording,
        sources="; ".join(names),
        azimuths_deg="; ".join(map(format_value, sweep.base.azimuths_deg or ())),
        reference_mic=sweep.base.reference_mic,
    )


def format_csv(table: pd.DataFrame, swept: str) -> str:
    """Return `table` as CSV text, with the column `value` renamed to `swept`."""
    cells = table.map(lambda cell: escape_csv_cell(cell) if isinstance(cell, str) else cell)
    return str(cells.rename(columns={"value": swept}).to_csv(index=False, float_format="%.6g"))


def is_log_spaced(values: Sequence[Any]) -> bool:
    """Return whether `values` are spaced more evenly on a logarithmic axis than on a linear one."""
    if len(values) < 3 or isinstance(values[0], str) or min(values) <= 0:
        return False
    linear, logarithmic = (np.diff(scale).std() / np.ptp(scale) for scale in (values, np.log(values)))
    return bool(logarithmic < linear)

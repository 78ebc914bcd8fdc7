"""Several separations of one scene, aligned so that a row is the same source in each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from bsscore.metrics import Scores
from bsscore.references import select_channel
from bsscore.scene import Scene
from bsscore.separation.result import Separation
from bsscore.util.arrays import Real
lazy from bsscore.report import render_notebook_html

# Matching uses this many evenly spaced samples, so its cost is independent of the recording's length.
MATCHED_SAMPLES = 100_000


@dataclass(frozen=True, eq=False)
class Run:
    """One column of a comparison.

    settings: the explicit ones; `separation.settings` has them all.
    rows: `rows[r]` is the column of `separation.sources` shown in row r, or None where this run
        has no such source. A `Comparison` fills it in when it is empty.
    """

    label: str
    method: str
    settings: dict[str, Any]
    separation: Separation
    scores: Scores | None = None
    rows: tuple[int | None, ...] = ()

    def get_output_index(self, row: int) -> int | None:
        """Return the column of `separation.sources` shown in `row`, or None if there is none."""
        return self.rows[row] if row < len(self.rows) else None

    def get_signal(self, row: int) -> Real | None:
        """Return the estimate of the source in `row`, shape (n_samples,), or None if there is none."""
        output = self.get_output_index(row)
        return None if output is None else self.separation.sources[:, output]


@dataclass(frozen=True, eq=False)
class Comparison:
    """A scene and its runs. With references, row n is reference n; else with directions, direction n.

    source_names: by row; an empty or missing name reads "Source n".
    n_sources: the explicit source count, or None for the default.
    """

    scene: Scene
    runs: tuple[Run, ...]
    source_names: tuple[str, ...] = ()
    n_sources: int | None = None

    def __post_init__(self) -> None:
        runs = list(self.runs)
        for index, run in enumerate(runs):
            if not run.rows:
                runs[index] = assign_rows(run, self.scene, runs)
        object.__setattr__(self, "runs", tuple(runs))

    @property
    def reference_mic(self) -> int:
        """The channel index at which the mixture, the references and the outputs are given."""
        return self.runs[0].separation.reference_mic if self.runs else 0

    @property
    def rows(self) -> list[int]:
        """The rows that hold a reference or an output."""
        used_rows = {row for run in self.runs for row, output in enumerate(run.rows) if output is not None}
        return sorted(used_rows.union(range(len(self.references))))

    @property
    def row_names(self) -> list[str]:
        """The name of every row up to the last in use."""
        names = dict(enumerate(self.source_names))
        return [
            names.get(row, "").strip() or f"Source {row + 1}" for row in range(max(self.rows, default=-1) + 1)
        ]

    @property
    def mixture(self) -> Real:
        """(samples,) at the reference microphone."""
        return select_channel(self.scene.samples, self.reference_mic)

    @property
    def references(self) -> list[Real]:
        """Each reference, (samples,) at the reference microphone. Empty where the scene has none."""
        return _select_references(self.scene, self.reference_mic)

    def _repr_html_(self) -> str:
        return render_notebook_html(self)


def assign_rows(run: Run, scene: Scene, others: Sequence[Run]) -> Run:
    """Return `run` with `rows` set, consistently with the scene and the runs in `others`.

    The scores' permutation decides if there is one, then the DOAs. A remaining output goes to the row with
    which it correlates best: all outputs are projected back to one microphone, so their waveforms are
    comparable. An output without a free row gets a new one.
    """
    sources = run.separation.sources
    anchors = dict(enumerate(_select_references(scene, run.separation.reference_mic)))
    output_by_row: dict[int, int] = {}
    if run.scores is not None and run.scores.has_references:
        order, is_scored = run.scores.order, ~np.isnan(run.scores.sar_db)
        output_by_row = {row: k for row, k in enumerate(order) if is_scored[row] or order.count(k) == 1}
    elif not anchors and scene.azimuths_deg is not None:
        output_by_row = {n: n for n in range(min(len(scene.azimuths_deg), sources.shape[1]))}
    for other in others:
        for row in range(len(other.rows)):
            if (signal := other.get_signal(row)) is not None:
                anchors.setdefault(row, signal)

    free_rows = [row for row in anchors if row not in output_by_row]
    free_outputs = [n for n in range(sources.shape[1]) if n not in output_by_row.values()]
    if free_rows and free_outputs:
        anchor_signals = _subsample_and_normalise([anchors[row] for row in free_rows])
        output_signals = _subsample_and_normalise([sources[:, n] for n in free_outputs])
        for row, output in zip(
            *linear_sum_assignment(np.abs(anchor_signals @ output_signals.T), maximize=True), strict=True
        ):
            output_by_row[free_rows[row]] = free_outputs[output]
    for output in free_outputs:
        if output not in output_by_row.values():
            output_by_row[max([-1, *output_by_row, *anchors]) + 1] = output
    return replace(run, rows=tuple(output_by_row.get(row) for row in range(max(output_by_row) + 1)))


def _select_references(scene: Scene, mic: int) -> list[Real]:
    return [] if scene.references is None else list(select_channel(scene.references, mic))


def _subsample_and_normalise(signals: Sequence[Real]) -> Real:
    """(signals, about MATCHED_SAMPLES), each of unit norm or all zeros."""
    step = max(1, len(signals[0]) // MATCHED_SAMPLES)
    excerpts = np.array([signal[::step] for signal in signals], dtype=np.float64)
    norms: Real = np.linalg.norm(excerpts, axis=1, keepdims=True)
    return excerpts / np.where(norms > 0, norms, 1)

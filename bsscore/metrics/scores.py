"""The metric registry. Each metric is declared once, as a field of `Scores`.

To add a metric, add a field with `default=None` (earlier CSVs and demos lack it) and return its values from
`Scorer._compute_metrics`. A field with `improvement_of` needs no computation. Tables, CSVs, sweeps,
statistics and demos derive from `METRICS`. A field's name is its stored key, and never changes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, MISSING, dataclass, field, fields, replace
from typing import Any, Literal

import numpy as np

from bsscore.util.arrays import Real

# The names of the baselines, in `Scores.baselines` and as batch methods, with their labels.
UNPROCESSED, ORACLE_WIENER = "unprocessed", "oracle-wiener"
BASELINES = {UNPROCESSED: "Unprocessed", ORACLE_WIENER: "Oracle Wiener mask"}


@dataclass(frozen=True)
class Metric:
    """The declaration of one metric.

    label, abbreviation: for titles and for column headers. unit: empty if dimensionless. digits: shown.
    improvement_of: key of the metric whose gain over the unprocessed mixture this is.
    in_summary: whether batch summaries, the Experiments page and the folded table show it.
    ground_truth: what it compares with. "images" are references at their level and timing in the mixture.
    option: the name that requests it, in `extra_metrics` and `--metric`; empty if it is computed by default.
    key: the `Scores` attribute, CSV column and demo array. is_optional: whether stored data may lack it.
    `METRICS` takes these two from the field.
    """

    label: str
    abbreviation: str
    unit: str
    _: KW_ONLY
    digits: int = 1
    higher_is_better: bool = True
    improvement_of: str | None = None
    in_summary: bool = False
    ground_truth: Literal["references", "images", "activity", "none"] = "references"
    option: str = ""
    key: str = ""
    is_optional: bool = False

    @property
    def title(self) -> str:
        """The label with its unit, such as "SDR improvement (dB)"."""
        return f"{self.label} ({self.unit})" if self.unit else self.label

    @property
    def short_title(self) -> str:
        """The abbreviation with its unit, such as "SDRi, dB"."""
        return f"{self.abbreviation}, {self.unit}" if self.unit else self.abbreviation

    @property
    def needs_references(self) -> bool:
        """Whether it compares waveforms with references."""
        return self.ground_truth in ("references", "images")


def _declare(label: str, abbreviation: str, unit: str = "dB", **options: Any) -> dict[type, Metric]:
    return {Metric: Metric(label, abbreviation, unit, **options)}


def _declare_improvement(label: str, key: str, **options: Any) -> dict[type, Metric]:
    return _declare(f"{label} improvement", f"{label}i", improvement_of=key, in_summary=True, **options)


def _declare_extra(label: str, unit: str, option: str, **options: Any) -> dict[type, Metric]:
    return _declare(label, label, unit, option=option, in_summary=True, **options)


@dataclass(frozen=True, eq=False)
class Scores:
    """The scores of one separation, with a row per reference or, without references, per output.

    Each metric has shape (n_rows,), with NaN where it does not apply, or is None if it was not computed.
    With one reference SIR is NaN, since no interferer is known. `der_percent` is equal in every row.
    order: the permutation; `order[n]` is the index of the estimate in row n.
    notes: why a value is NaN, and what was compensated.
    level_mismatch_db: shape (n_rows,); the estimate's level re its reference where that lowers SDR, else NaN.
    framewise_sdr_db: shape (n_rows, n_seconds); the SDR of each second, with `median_sdr_db`.
    baselines: the scores of the `BASELINES` on the same scene, by name.
    """

    sdr_db: Real = field(metadata=_declare("SDR", "SDR", ground_truth="images"))
    sir_db: Real = field(metadata=_declare("SIR", "SIR"))
    sar_db: Real = field(metadata=_declare("SAR", "SAR"))
    sdr_improvement_db: Real = field(metadata=_declare_improvement("SDR", "sdr_db", ground_truth="images"))
    sir_improvement_db: Real = field(metadata=_declare_improvement("SIR", "sir_db"))
    order: tuple[int, ...]
    si_sdr_db: Real | None = field(default=None, metadata=_declare("SI-SDR", "SI-SDR"))
    si_sdr_improvement_db: Real | None = field(
        default=None, metadata=_declare_improvement("SI-SDR", "si_sdr_db")
    )
    sources_sdr_db: Real | None = field(default=None, metadata=_declare("Sources SDR", "Sources SDR"))
    sources_sdr_improvement_db: Real | None = field(
        default=None, metadata=_declare_improvement("Sources SDR", "sources_sdr_db")
    )
    median_sdr_db: Real | None = field(
        default=None, metadata=_declare_extra("Median SDR", "dB", "framewise", ground_truth="images")
    )
    stoi: Real | None = field(default=None, metadata=_declare_extra("STOI", "", "stoi", digits=3))
    estoi: Real | None = field(default=None, metadata=_declare_extra("ESTOI", "", "estoi", digits=3))
    pesq: Real | None = field(default=None, metadata=_declare_extra("PESQ", "", "pesq", digits=2))
    der_percent: Real | None = field(
        default=None,
        metadata=_declare(
            "Diarization error rate",
            "DER",
            "%",
            higher_is_better=False,
            in_summary=True,
            ground_truth="activity",
        ),
    )
    estimated_sdr_db: Real | None = field(
        default=None,
        metadata=_declare("Estimated SDR", "Estimated SDR", in_summary=True, ground_truth="none"),
    )
    estimated_sdr_uncertainty_db: Real | None = field(  # the half-width of the 90 % interval
        default=None, metadata=_declare("Uncertainty, 90 %", "Uncertainty", ground_truth="none")
    )
    has_references: bool = True
    notes: tuple[str, ...] = ()
    level_mismatch_db: Real | None = None
    framewise_sdr_db: Real | None = field(default=None, repr=False)
    baselines: Mapping[str, Scores] = field(default_factory=dict, repr=False)

    @classmethod
    def from_values(cls, order: Sequence[int], **values: Any) -> Scores:
        """Return `Scores(order=order, **values)`, with NaN for each required metric that `values` lacks."""
        required = (key for key, metric in METRICS.items() if not metric.is_optional)
        defaults: dict[str, Any] = {key: np.full(len(order), np.nan) for key in required}
        return cls(order=tuple(order), **defaults | values)

    @property
    def order_correct(self) -> bool:
        """Whether estimate n was matched to reference n, for every reference."""
        return self.order == tuple(range(len(self.order)))

    def is_own_order_correct(self, own_order: Sequence[int]) -> bool:
        """Return `order_correct` before the outputs were sorted by DOA (Ueda et al., eq. 22).

        own_order: `Separation.own_order`.
        """
        return all(own_order[estimate] == n for n, estimate in enumerate(self.order))

    def get_values(self, key: str) -> Real:
        """Return the metric `key` of `METRICS`, shape (n_rows,); NaN if it was not computed."""
        values: Real | None = getattr(self, key)
        return np.full(len(self.order), np.nan) if values is None else values

    def get_mean(self, key: str) -> float:
        """Return the mean of the metric `key` over the rows that have a value; NaN if none has."""
        values = self.get_values(key)
        values = values[~np.isnan(values)]
        return float(values.mean()) if len(values) else np.nan


METRICS: dict[str, Metric] = {
    item.name: replace(item.metadata[Metric], key=item.name, is_optional=item.default is not MISSING)
    for item in fields(Scores)
    if Metric in item.metadata
}
EXTRA_METRICS = {metric.option: metric for metric in METRICS.values() if metric.option}
# The metrics that references give by default, with the improvements first.
METRICS_IN_DISPLAY_ORDER = sorted(
    (metric for metric in METRICS.values() if metric.needs_references and not metric.option),
    key=lambda metric: metric.improvement_of is None,
)

# One value per run, not per reference: 0 if `Scores.is_own_order_correct`, else 100.
PERMUTATION_ERROR = Metric(
    "permE", "permE", "%", digits=0, higher_is_better=False, in_summary=True, key="perm_error"
)

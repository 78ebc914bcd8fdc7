"""Kojima et al., "Design of Spectrogram-Consistency Regularization Term Dependent on Observation in
Independent Low-Rank Matrix Analysis for Blind Source Separation", Table I."""

from bsscore.experiments.claims import (
    claim_degradation,
    claim_gain,
    claim_improvement,
    claim_no_improvement,
    claim_worst_quartile_gain,
)
from bsscore.experiments.experiment import Entry, Experiment

ILRMA, CONSISTENT = "ILRMA", "Consistent ILRMA"
_COMMON_SETTINGS = "n_bases=10,iterations=400,window=hamming,window_ms=256,hop_ms=64"


def _make_entry(label: str, method: str, sdr_improvement_db: float) -> Entry:
    return Entry(label, method + _COMMON_SETTINGS, {"sdr_improvement_db": sdr_improvement_db})


_OICR = {
    weight: _make_entry(f"OICR ({weight})", f"oicr-ilrma:consistency_weight={weight},", published_db)
    for weight, published_db in {"1e-6": 9.6, "1e-5": 9.5, "1e-4": 8.7}.items()
}
_CONSTANT_ODCR = {
    weight: _make_entry(
        f"ODCR ({weight})", f"odcr-ilrma:consistency_weight={weight},tempering_iterations=0,", published_db
    )
    for weight, published_db in {"1e3": 10.5, "1e4": 10.8, "1e5": 5.3}.items()
}
_TEMPERED_ODCR = {
    weight: _make_entry(
        f"Tempered ODCR ({weight})",
        f"odcr-ilrma:consistency_weight={weight},tempering_iterations=50,",
        published_db,
    )
    for weight, published_db in {"1e3": 10.4, "1e4": 11.2, "1e5": 8.7}.items()
}
PROPOSED = _TEMPERED_ODCR["1e4"].label

KOJIMA = Experiment(
    name="kojima",
    title="Kojima, Table I",
    description="Pairs of music stems, 2 microphones 5.62 cm apart, 400 iterations, measured room.",
    n_mics=2,
    n_seeds=10,
    entries=(
        _make_entry(ILRMA, "ilrma:", 9.6),
        _make_entry(CONSISTENT, "consistent-ilrma:", 11.0),
        *_OICR.values(),
        *_CONSTANT_ODCR.values(),
        *_TEMPERED_ODCR.values(),
    ),
    claims=(
        claim_improvement(CONSISTENT, ILRMA),
        claim_gain(CONSISTENT, ILRMA, 1.4),
        claim_worst_quartile_gain(CONSISTENT, ILRMA),
        claim_improvement(PROPOSED, ILRMA),
        claim_gain(PROPOSED, ILRMA, 1.6),
        claim_worst_quartile_gain(PROPOSED, ILRMA),
        claim_improvement(PROPOSED, CONSISTENT),
        *(
            claim_improvement(entry.label, ILRMA)
            for entry in (_TEMPERED_ODCR["1e3"], _CONSTANT_ODCR["1e3"], _CONSTANT_ODCR["1e4"])
        ),
        *(claim_degradation(entry.label, ILRMA) for entry in (_CONSTANT_ODCR["1e5"], _TEMPERED_ODCR["1e5"])),
        *(
            claim_improvement(_TEMPERED_ODCR[weight].label, _CONSTANT_ODCR[weight].label)
            for weight in ("1e4", "1e5")
        ),
        *(claim_no_improvement(entry.label, ILRMA) for entry in _OICR.values()),
    ),
    baseline=ILRMA,
    highlighted_labels=(CONSISTENT, PROPOSED),
)

"""Ueda et al., "Spatially-Regularized Switching Independent Vector Analysis", Table I."""

from bsscore.experiments.claims import (
    claim_degradation,
    claim_gain,
    claim_improvement,
    claim_non_inferiority,
    claim_permutation_errors,
)
from bsscore.experiments.experiment import Entry, Experiment

IVA, SWIVA_BSS, MPDR, SR_IVA, SWIVA_SPG = "IVA", "SwIVA (BSS)", "MPDR", "SR-IVA", "SwIVA (SPG)"
SIMPLE, SPG, SRSS = "SR-SwIVA (simple)", "SR-SwIVA (SPG)", "SR-SwIVA (SRSS)"
ORACLE_MPDR, ORACLE_SWIVA_SPG, ORACLE_SRSS = "MPDR (oracle)", "SwIVA (SPG, oracle)", "SR-SwIVA (SRSS, oracle)"

_STFT_SETTINGS = "window=hann,window_ms=64,hop_ms=32"
_IVA_SETTINGS = f"update=vcd,iterations=50,{_STFT_SETTINGS}"
_SWIVA_SETTINGS = f"n_states=2,{_IVA_SETTINGS}"
_SR_SWIVA_SETTINGS = f"spatial_weight={{weight}},{_SWIVA_SETTINGS}"

_METRIC_KEYS = ("sdr_improvement_db", "sir_improvement_db", "perm_error")
# Label -> (method, published (SDRi, SIRi, permE) with three microphones, the same with four).
_TABLE = {
    IVA: (f"iva:{_IVA_SETTINGS}", (7.73, 19.97, 87.5), (8.67, 23.65, 87.5)),
    SWIVA_BSS: (f"swiva:init=bss,{_SWIVA_SETTINGS}", (8.55, 22.43, 87.5), (9.27, 25.33, 100)),
    MPDR: (f"mpdr:{_STFT_SETTINGS}", (3.21, 12.26, 0), (2.31, 3.83, 80)),
    SR_IVA: (f"sr-iva:spatial_weight={{weight}},{_IVA_SETTINGS}", (7.68, 19.77, 0), (8.70, 23.63, 0)),
    SWIVA_SPG: (f"swiva:init=spg,{_SWIVA_SETTINGS}", (8.28, 21.78, 5), (8.75, 23.52, 100)),
    SIMPLE: (f"sr-swiva:init=simple,{_SR_SWIVA_SETTINGS}", (7.99, 20.64, 7.5), (8.81, 23.47, 0)),
    SPG: (f"sr-swiva:init=spg,{_SR_SWIVA_SETTINGS}", (7.34, 19.44, 6), (8.93, 24.28, 37.5)),
    SRSS: (f"sr-swiva:init=srss,{_SR_SWIVA_SETTINGS}", (8.52, 22.38, 0), (9.30, 25.31, 0)),
    ORACLE_MPDR: (f"mpdr:steering=oracle,{_STFT_SETTINGS}", (6.55, 15.01, 0), (7.63, 18.22, 0)),
    ORACLE_SWIVA_SPG: (
        f"swiva:steering=oracle,init=spg,{_SWIVA_SETTINGS}",
        (8.67, 22.73, 0),
        (9.05, 24.47, 0),
    ),
    ORACLE_SRSS: (
        f"sr-swiva:steering=oracle,init=srss,{_SR_SWIVA_SETTINGS}",
        (8.50, 22.32, 5),
        (9.27, 25.22, 0),
    ),
}


def _make_experiment(part: str, *, n_mics: int, weight: float, switching_gain_db: float) -> Experiment:
    entries = (
        Entry(
            label,
            method.format(weight=weight),
            dict(zip(_METRIC_KEYS, published_values[n_mics - 3], strict=True)),
        )
        for label, (method, *published_values) in _TABLE.items()
    )
    claims = (
        claim_improvement(SWIVA_BSS, IVA),
        claim_gain(SWIVA_BSS, IVA, switching_gain_db),
        claim_non_inferiority(SR_IVA, IVA, 0.1),
        claim_permutation_errors(SR_IVA, expected=False),
        claim_non_inferiority(SRSS, SWIVA_BSS, 0.1),
        claim_permutation_errors(SRSS, expected=False),
        *(claim_improvement(SRSS, baseline_label) for baseline_label in (SIMPLE, SPG, SWIVA_SPG, SR_IVA)),
        claim_permutation_errors(SWIVA_SPG, expected=True),
        claim_permutation_errors(ORACLE_SWIVA_SPG, expected=False),
        claim_non_inferiority(SRSS, ORACLE_SRSS, 0.1),
        claim_non_inferiority(SRSS, ORACLE_SWIVA_SPG, 0.2),
        claim_degradation(MPDR, IVA, margin_db=3),
        claim_improvement(ORACLE_MPDR, MPDR),
    )
    return Experiment(
        name=f"ueda-{part}",
        title=f"Ueda, Table I({part})",
        description=f"Three talkers in noise, {n_mics} microphones 2.81 cm apart, "
        f"λ = {weight:g}, measured room.",
        n_mics=n_mics,
        n_seeds=1,
        entries=tuple(entries),
        claims=claims,
        baseline=IVA,
        highlighted_labels=(SWIVA_BSS, SRSS),
    )


UEDA = {  # by the number of microphones
    3: _make_experiment("a", n_mics=3, weight=0.4, switching_gain_db=0.8),
    4: _make_experiment("b", n_mics=4, weight=1, switching_gain_db=0.6),
}

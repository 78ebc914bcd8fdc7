"""The metrics that are computed on request, each by its established implementation."""

import warnings
from collections.abc import Collection
from importlib.util import find_spec

import numpy as np
lazy import pesq
lazy import pystoi

from bsscore.audio import resample_audio
from bsscore.metrics.scores import EXTRA_METRICS
from bsscore.util.arrays import Real
from bsscore.util.errors import InputError
from bsscore.util.limits import check_memory
lazy from bsscore.metrics.bss_eval import load_museval

MAX_PESQ_S = 20  # the ITU code overruns a table of 50 utterances, each of which takes at least 0.4 s
_STOI_TOO_SHORT = 1e-5  # what pystoi returns for fewer than 30 non-silent frames
_STOI_BYTES_PER_S = 2_000_000
_MUSEVAL_BYTES_PER_SAMPLE = 100  # per source
MISSING_VALUE_REASONS = {
    "stoi": "it needs at least 0.4 s of sound in the reference",
    "estoi": "it needs at least 0.4 s of sound in the reference",
    "pesq": "it found no utterance in the reference",
    "framewise": "museval skips each second in which a reference or an estimate is silent, and none remains",
}


def list_extra_metrics() -> list[str]:
    """Return the keys of `EXTRA_METRICS` whose packages are installed."""
    return [option for option in EXTRA_METRICS if option != "pesq" or find_spec("pesq")]


def check_extra_metrics(options: Collection[str]) -> None:
    """Raise InputError unless each of `options` is in `list_extra_metrics()`."""
    for option in options:
        if option not in EXTRA_METRICS:
            raise InputError(f"There is no extra metric {option!r}. Choose from {', '.join(EXTRA_METRICS)}.")
        if option not in list_extra_metrics():
            raise InputError("PESQ needs an optional package. Install it with `pip install pesq`.")


def compute_speech_metric(option: str, reference: Real, estimate: Real, rate: int) -> float:
    """Return "stoi", "estoi" or "pesq" of two signals of shape (n_samples,) at `rate` Hz, or NaN."""
    if option == "pesq":
        return _compute_pesq(reference, estimate, rate)
    if len(reference) < 0.4 * rate:
        return np.nan
    check_memory(_STOI_BYTES_PER_S * len(reference) // rate)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        value = pystoi.stoi(reference.astype(float), estimate.astype(float), rate, extended=option == "estoi")
    return np.nan if value == _STOI_TOO_SHORT else float(value)


def compute_framewise_sdr(references: Real, estimates: Real, rate: int) -> Real:
    """Return museval's SDR of each second, as in SiSEC 2018: shape (n_sources, n_seconds).

    references, estimates: shape (n_sources, n_samples), in the same order. rate: Hz.
    """
    check_memory(_MUSEVAL_BYTES_PER_SAMPLE * references.size)
    try:
        sdr_db, *_ = load_museval().bss_eval(references.astype(float), estimates.astype(float), rate, rate)
    except AttributeError as error:  # museval's handler of a singular matrix fails on NumPy 2
        raise InputError("museval cannot compute framewise SDR: the references are dependent.") from error
    return np.asarray(sdr_db)


def _compute_pesq(reference: Real, estimate: Real, rate: int) -> float:
    """Wide-band from 16 kHz, else narrow-band; the mean over equal segments of at most MAX_PESQ_S."""
    pesq_rate, mode = (16000, "wb") if rate >= 16000 else (8000, "nb")
    pair = resample_audio(np.column_stack([reference, estimate]), rate, pesq_rate)
    values = [
        pesq.pesq(pesq_rate, *segment.T, mode, on_error=pesq.PesqError.RETURN_VALUES)
        for segment in np.array_split(pair, -(-len(pair) // (MAX_PESQ_S * pesq_rate)))
        if segment[:, 0].any()
    ]
    valid = [value for value in values if value > 0]  # error codes are negative
    return float(np.mean(valid)) if valid else np.nan

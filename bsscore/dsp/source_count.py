"""Source counting: classify demixed outputs as sources, or as reverberation and noise."""

from itertools import pairwise

import numpy as np
lazy from scipy.optimize import nnls

from bsscore.dsp.spectrogram import Spectrogram
from bsscore.util.arrays import Integer, Real

_BANDS_HZ = np.geomspace(150, 6000, 9)
_SCORE_THRESHOLD = 0.2  # talkers score about 0.3 to 0.5, and other outputs 0.05 to 0.18


def _compute_energies(planes: Real) -> Real:
    """Return the energy of `planes` summed over frames: (bins, outputs)."""
    rows = np.einsum("fct,fct->fc", planes, planes)
    energies: Real = rows[:, 0::2] + rows[:, 1::2] + 1e-30
    return energies


def rank_outputs(planes: Real) -> Integer:
    """Return the output indices, strongest first. planes: (bins, 2 * outputs, frames).

    Bins are weighted by amplitude, not power, so that low-frequency noise does not dominate.
    """
    energies = _compute_energies(planes)
    return np.argsort(-np.sum(energies / np.sqrt(energies.sum(axis=1, keepdims=True)), axis=0), kind="stable")


def count_sources(x: Spectrogram, planes: Real) -> int:
    """Count the outputs that are strong and whose power envelope the stronger outputs do not predict.

    The outputs are ranked per band, so a source that is split between two outputs counts once.
    x: the mixture. planes: the outputs at the reference microphone, (bins, 2 * outputs, frames).
    Returns a count from 1 to the number of outputs.
    """
    edges = np.unique(np.searchsorted(x.frequencies_hz, _BANDS_HZ))
    scores, lag = [], x.stft.length // (2 * x.stft.hop)
    for low, high in list(pairwise(edges)) or [(0, x.n_bins)]:
        band = planes[low:high]
        rows = np.einsum("fct,fct,f->ct", band, band, 1 / _compute_energies(band).sum(axis=1)).astype(
            np.float64
        )
        scores.append(
            _compute_source_scores((rows[0::2] + rows[1::2])[:, x.active_frame_mask[0] > 0] + 1e-30, lag)
        )
    leakage_factor = (
        max(0.256 * x.stft.rate / x.stft.length, 1) ** 0.25
    )  # short windows leak more reverberation
    return 1 + int(np.sum(np.mean(scores, axis=0) > _SCORE_THRESHOLD * leakage_factor))


def _compute_source_scores(envelopes: Real, lag: int) -> list[float]:
    """Return descending scores for the presence of a second source, a third, and so on.

    envelopes: power, (outputs, frames). lag: delay of the reverberation, in frames.
    """
    envelopes = envelopes[np.argsort(-envelopes.sum(axis=1))]
    scores = []
    for rank, envelope in enumerate(envelopes[1:], start=1):
        regressors = np.vstack(
            [envelopes[:rank], np.roll(envelopes[:rank], lag, axis=1), np.ones(len(envelope))]
        ).T
        weights = 1 / np.sqrt(envelope + 0.1 * envelope.mean())
        prediction = regressors @ nnls(regressors * weights[:, None], envelope * weights, maxiter=10_000)[0]
        relative_residual = np.abs(envelope - prediction).sum() / envelope.sum()
        scores.append(np.sqrt(envelope.sum() / envelopes[0].sum()) * relative_residual**2)
    return sorted(scores, reverse=True)

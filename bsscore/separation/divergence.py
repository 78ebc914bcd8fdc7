"""Detect and replace diverged outputs.

Where a bin has fewer independent components than microphones, as with noiseless tones, its demixing matrix is
nearly singular. It gives very large outputs that cancel each other.
"""

from dataclasses import replace

import numpy as np

from bsscore.methods.task import Estimate
from bsscore.util.arrays import Complex, Integer, Real
from bsscore.util.errors import InputError

_MAX_PEAK_RATIO = 3  # a source's peak over the reference microphone's
_MAX_BIN_PEAK_RATIO = 2  # the same, within one bin


def has_diverged(sources: Real, mic_signal: Real, method: str) -> bool:
    """Return whether the peak of `sources` exceeds `_MAX_PEAK_RATIO` times that of `mic_signal`.

    Raises InputError, naming `method`, if `sources` contains NaN or infinity.
    """
    peak = max(sources.max(), -sources.min())
    if not np.isfinite(peak):
        raise InputError(f"{method} diverged: its outputs contain NaN or infinity. Try other settings.")
    return bool(peak > _MAX_PEAK_RATIO * max(mic_signal.max(), -mic_signal.min()))


def replace_diverged_bins(estimate: Estimate, mic: int) -> Estimate:
    """Return `estimate` with the mixture divided equally among the outputs in each diverged bin.

    A bin has diverged if an output's peak exceeds `_MAX_BIN_PEAK_RATIO` times that of `mic`.
    """
    x, n_outputs = estimate.spectrogram, estimate.n_outputs
    peaks = np.abs(estimate.render_planes(mic, range(n_outputs))[: x.n_bins]).max(axis=(1, 2))
    diverged_mask = peaks > _MAX_BIN_PEAK_RATIO * np.abs(x.planes[:, 2 * mic : 2 * mic + 2]).max(axis=(1, 2))

    def render_images(target_mic: int, outputs: Integer, out: Real) -> None:
        estimate.render(target_mic, outputs, out)
        out[diverged_mask] = np.tile(
            x.planes[diverged_mask, 2 * target_mic : 2 * target_mic + 2] / n_outputs, (1, len(outputs), 1)
        )

    def get_filters(target_mic: int) -> Complex:
        assert estimate.filters is not None
        matrices = estimate.filters(target_mic).copy()
        matrices[diverged_mask] = np.eye(matrices.shape[3])[target_mic] / n_outputs
        return matrices

    note = f"The filters diverged in {diverged_mask.sum()} of {x.n_bins} bins. "
    note += "The mixture in those bins is divided equally among the sources."
    return replace(
        estimate,
        render=render_images,
        filters=estimate.filters and get_filters,
        notes=(*estimate.notes, note),
    )

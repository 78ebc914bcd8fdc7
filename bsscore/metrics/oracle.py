"""The oracle Wiener mask, an upper reference for single-channel masking."""

import numpy as np

from bsscore.stft import Stft
from bsscore.util.arrays import Complex, Real

WINDOW_MS = 128


def apply_oracle_wiener_mask(references: Real, mixture: Real, rate: int) -> Real:
    """Return the mixture masked by each reference's share of the power: shape (n_samples, n_sources).

    references: source images, shape (n_sources, n_samples). mixture: shape (n_samples,). rate: Hz.
    What the references leave of the mixture counts as one more source.
    """
    stft = Stft.from_ms(rate, WINDOW_MS, WINDOW_MS / 2)

    def transform_signal(signal: Real) -> Complex:
        return stft.transform(signal[:, None])

    total_power = np.abs(transform_signal(mixture - references.sum(axis=0))) ** 2 + np.float32(1e-20)
    for reference in references:  # one at a time, which bounds the memory
        total_power += np.abs(transform_signal(reference)) ** 2
    weighted_mixture = transform_signal(mixture) / total_power
    outputs = np.empty(references.shape[::-1], np.float32)
    for n, reference in enumerate(references):
        masked = weighted_mixture * np.abs(transform_signal(reference)) ** 2
        outputs[:, n] = stft.invert(masked, len(mixture))[:, 0]
    return outputs

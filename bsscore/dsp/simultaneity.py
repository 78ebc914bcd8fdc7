"""Whether two recordings captured the same sound, and at which offset.

It compares spectral flux, which gain, clock drift and the delays across a room barely change.
"""

import numpy as np

from bsscore.util.arrays import Real

HOP_S = 0.016
WINDOW_HOPS = 4
MAX_FREQUENCY_HZ = 3000
FINE_STRUCTURE_BINS = 3
MIN_FRAMES = 60
MIN_PEAK_SCORE = 10.0  # of the correlation peak, in robust standard deviations over all lags
MIN_DYNAMIC_RANGE_DB = 6.0
_BLOCK_FRAMES = 256


class SpectralFlux:
    """The frame-to-frame change of a recording's log spectrum.

    samples: shape (n_samples, n_channels). rate: Hz.
    has_events: False for a signal that is silent, stationary or too short, of which nothing can be concluded.
    """

    def __init__(self, samples: Real, rate: int) -> None:
        self.hop = max(1, round(HOP_S * rate))
        self.values: Real = np.zeros((0, 0), np.float32)
        self.has_events = False
        if len(samples) < (MIN_FRAMES + WINDOW_HOPS) * self.hop or not np.isfinite(samples).all():
            return
        if not (peak := np.abs(samples).max()):
            return
        power = self._compute_power((samples / peak).T, rate)
        log_power = 10 * np.log10(power + 1e-3 * power.mean(axis=1, keepdims=True) + 1e-20)
        # A lag of half a window decorrelates the frames, and widens the peak enough for any sub-hop offset.
        flux = log_power[:, WINDOW_HOPS // 2 :] - log_power[:, : -WINDOW_HOPS // 2]
        # Without its smooth part across frequency, a regular beat correlates far less with itself.
        flux = flux[FINE_STRUCTURE_BINS:] - flux[:-FINE_STRUCTURE_BINS]
        self.values = flux / (flux.std() + 1e-20)
        is_audible = power.any(axis=0)  # digital silence, as in a dropout, is not an event
        low_db, high_db = np.percentile(
            log_power.mean(axis=0)[is_audible] if is_audible.any() else [0], [5, 95]
        )
        self.has_events = bool(high_db - low_db > MIN_DYNAMIC_RANGE_DB)

    def _compute_power(self, channels: Real, rate: int) -> Real:
        """Return the power summed over `channels`, (n_channels, n_samples): (n_bins, n_frames)."""
        length = WINDOW_HOPS * self.hop
        window, n_bins = np.hanning(length).astype(np.float32), MAX_FREQUENCY_HZ * length // rate
        frames = np.lib.stride_tricks.sliding_window_view(np.ascontiguousarray(channels), length, 1)[
            :, :: self.hop
        ]
        blocks = (
            frames[:, first : first + _BLOCK_FRAMES] for first in range(0, frames.shape[1], _BLOCK_FRAMES)
        )
        return np.vstack(
            [(np.abs(np.fft.rfft(block * window)[..., 2:n_bins]) ** 2).sum(axis=0) for block in blocks]
        ).T


def find_offset(first: SpectralFlux, second: SpectralFlux) -> tuple[int, float] | None:
    """Return (offset, correlation) if both contain the same sound at any offset, else None.

    offset: the samples by which `second` starts later than `first`, to within `HOP_S`.
    correlation: of the flux at that offset, up to 1. It is lower the less sound the two have in common.
    """
    n_first, n_second = first.values.shape[1], second.values.shape[1]
    if not n_first or not n_second:
        return None
    size = 1 << (n_first + n_second).bit_length()
    products = np.fft.rfft(first.values, size) * np.fft.rfft(second.values, size).conj()
    lags = np.arange(-n_second, n_first)
    overlaps = np.minimum(n_first, n_second + lags) - np.maximum(0, lags)
    is_valid = overlaps >= min(n_first, n_second) / 4
    lags, overlaps = lags[is_valid], overlaps[is_valid]
    sums = np.fft.irfft(products.mean(axis=0), size)[lags]
    scores = sums / np.sqrt(overlaps)
    best = int(np.argmax(scores))
    if scores[best] <= MIN_PEAK_SCORE * 1.4826 * np.median(np.abs(scores)):
        return None
    return int(lags[best]) * first.hop, float(sums[best] / overlaps[best])

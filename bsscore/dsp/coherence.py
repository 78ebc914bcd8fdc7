"""Cross-spectra of a few blocks of a recording, on which the checks for faults run in constant time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bsscore.stft import Stft, from_planes
from bsscore.util.arrays import Complex, Integer, Real

N_BLOCKS, BLOCK_S = 12, 0.32
_WINDOW_MS = 64
_MAX_FREQUENCY_HZ = 7000


@dataclass(frozen=True, eq=False)
class BlockSpectra:
    """The STFT of blocks of a recording, from 0 Hz to `_MAX_FREQUENCY_HZ`."""

    values: Complex  # (n_blocks, n_bins, n_channels, n_frames)
    frequencies_hz: Real
    times_s: Real  # of the blocks' centres

    @classmethod
    def from_blocks(cls, blocks: Real, starts: Integer, rate: int) -> BlockSpectra:
        """Transform `blocks`, (n_blocks, block_length, n_channels), that begin at the samples `starts`."""
        stft = Stft.from_ms(rate, _WINDOW_MS, _WINDOW_MS / 2)
        n_blocks, n_hops = len(blocks), blocks.shape[1] // stft.hop
        n_bins = int(np.searchsorted(stft.frequencies_hz, min(_MAX_FREQUENCY_HZ, 0.45 * rate)))
        planes = stft.analyse(blocks[:, : n_hops * stft.hop].reshape(-1, blocks.shape[2]))[:n_bins]
        values = from_planes(planes, n_blocks * n_hops).reshape(n_bins, -1, n_blocks, n_hops)
        values = values[..., 1:].transpose(2, 0, 1, 3)  # the first frame spans two blocks
        times_s = (starts + n_hops * stft.hop / 2) / rate
        return cls(np.ascontiguousarray(values), stft.frequencies_hz[:n_bins], times_s)

    @cached_property
    def covariance(self) -> Complex:
        """The spatial covariance of the unit-norm frames: (n_blocks, n_bins, n_channels, n_channels)."""
        norms = (self.values.real**2 + self.values.imag**2).sum(axis=2, keepdims=True)
        covariance: Complex = (self.values / (norms + 1e-20)) @ self.values.conj().swapaxes(2, 3)
        return covariance

    @cached_property
    def coherence(self) -> Complex:
        """The complex coherence in each block, in the shape of `covariance`."""
        return _normalise_covariance(self.covariance)

    @cached_property
    def pooled_coherence(self) -> Complex:
        """The complex coherence over all blocks: (n_bins, n_channels, n_channels)."""
        return _normalise_covariance(self.covariance.sum(axis=0))

    def select_band(self, low_hz: float, high_hz: float) -> slice:
        """Return the slice of the bins from `low_hz` to `high_hz`."""
        return slice(*np.searchsorted(self.frequencies_hz, (low_hz, high_hz)).tolist())


def _normalise_covariance(covariance: Complex) -> Complex:
    scale = (np.einsum("...mm->...m", covariance).real + 1e-20) ** -0.5
    coherence: Complex = covariance * (scale[..., None] * scale[..., None, :])
    return coherence

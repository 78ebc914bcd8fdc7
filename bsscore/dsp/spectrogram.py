"""The mixture's spectrogram, as the methods use it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bsscore.kernels import outputs
from bsscore.kernels.launch import launch_kernel, split_range
from bsscore.kernels.simd import zeros
from bsscore.stft import Stft, from_planes
from bsscore.util.arrays import Complex, Real
from bsscore.util.errors import InputError
from bsscore.util.threads import run_in_parallel

_SILENCE_THRESHOLD = 1e-7  # a frame's power relative to the mean
_EMPTY_BAND_FRACTION = 1e-5  # an upper band's fraction of the energy above `_LOW_CUTOFF_HZ`
_LOW_CUTOFF_HZ = 200
_CHUNK_BINS, _CHUNK_VALUES = 64, 2**18  # minimum work per thread


@dataclass(frozen=True, eq=False)
class Spectrogram:
    """Frames of digital silence and an empty upper band are excluded from the fit.

    The source models are scale-invariant, so they would weight rounding noise there as much as the signal.
    """

    stft: Stft
    n_samples: int
    all_planes: Real  # every bin; see `bsscore.kernels` for the layout
    power: Real  # (bins in use,): mean over microphones and active frames
    active_frame_mask: Real  # (1, padded frames): 0 in digital silence and in the padding, else 1

    @classmethod
    def from_samples(cls, samples: Real, stft: Stft) -> Spectrogram:
        """Transform `samples`, (samples, mics), and find the active frames and the bins in use.

        Raises InputError if the non-silent part is too short for the window of `stft`.
        """
        planes = stft.analyse(samples)
        chunk_bins = max(_CHUNK_BINS, _CHUNK_VALUES // planes[0].size)
        n_chunks = -(-len(planes) // chunk_bins)
        bin_energy, frame_energy = np.empty(len(planes)), np.empty((n_chunks, planes.shape[2]))

        def measure_chunk(index: int) -> None:
            bins = slice(index * chunk_bins, (index + 1) * chunk_bins)
            power = np.einsum("fct,fct->ft", planes[bins], planes[bins])
            bin_energy[bins] = power.sum(axis=1)
            frame_energy[index] = power[0 if index else 2 :].sum(axis=0)  # skip the 2 DC-offset bins

        run_in_parallel(measure_chunk, n_chunks)
        frame_power = frame_energy.sum(axis=0)
        active = zeros(1, planes.shape[2])
        active[0] = frame_power > _SILENCE_THRESHOLD * frame_power.mean()
        n_active_samples, min_samples = (
            min(len(samples), int(active.sum()) * stft.hop),
            stft.length + 2 * samples.shape[1] * stft.hop,
        )
        if n_active_samples < min_samples:
            raise InputError(
                f"The recording is too short for a window of {1000 * stft.length / stft.rate:.0f} ms: it has "
                f"{n_active_samples / stft.rate:.2g} s of signal and needs {min_samples / stft.rate:.2g} s. "
                "Use a longer clip or a shorter window."
            )
        energy_above = np.cumsum(bin_energy[::-1])[::-1]
        n_used = int(
            np.sum(
                energy_above
                >= _EMPTY_BAND_FRACTION * energy_above[np.searchsorted(stft.frequencies_hz, _LOW_CUTOFF_HZ)]
            )
        )
        if n_used > 0.9 * len(planes):  # only the edge of an anti-aliasing filter
            n_used = len(planes)
        return cls(
            stft, len(samples), planes, bin_energy[:n_used] / (active.sum() * samples.shape[1]), active
        )

    @property
    def n_bins(self) -> int:
        """The number of bins in use."""
        return len(self.power)

    @property
    def n_mics(self) -> int:
        """The number of microphones."""
        return int(self.all_planes.shape[1] // 2)

    @property
    def n_frames(self) -> int:
        """The number of frames, without padding."""
        return self.stft.count_frames(self.n_samples)

    @cached_property
    def n_active_frames(self) -> float:
        """The number of frames that are not digital silence."""
        return float(self.active_frame_mask.sum())

    @property
    def planes(self) -> Real:
        """The bins in use: (bins, 2 * mics, padded frames)."""
        return self.all_planes[: self.n_bins]

    @property
    def frequencies_hz(self) -> Real:
        """The centre frequency of each bin in use: (bins,)."""
        return self.stft.frequencies_hz[: self.n_bins]

    @property
    def values(self) -> Complex:
        """A complex64 copy: (bins, mics, frames)."""
        return from_planes(self.planes, self.n_frames)

    @property
    def bin_weights(self) -> Real:
        """Each bin's weight in half of a two-sided spectral sum: 0.5 at 0 Hz and Nyquist, else 1."""
        return np.where(np.arange(self.n_bins) % (self.stft.length // 2) == 0, 0.5, 1).astype(np.float32)

    @property
    def noise_floor(self) -> Real:
        """The assumed white noise power per bin, at -100 dB, which keeps covariances non-singular."""
        noise: Real = 1e-10 * self.power + 1e-14 * self.power.mean()
        return noise

    def compute_covariance(self, weights: Real | None = None) -> Complex:
        """Return the spatial covariance, the mean of `x x^H` plus `noise_floor`: (bins, mics, mics).

        weights: of each time-frequency point, (bins, padded frames), or None for 1.
        """
        sums = correlate(self.planes if weights is None else self.planes * weights[:, None], self.planes)
        return sums / self.n_active_frames + self.noise_floor[:, None, None] * np.eye(self.n_mics)


def correlate(a: Real, b: Real, lag: int = 0) -> Complex:
    """Return `sum_t a[t] b[t + lag]^H` in each bin: (bins, channels of a, channels of b).

    a, b: planes, (bins, 2 * channels, padded frames). lag: in frames.
    """
    sums = np.empty((len(a), a.shape[1] // 2, b.shape[1] // 2), np.complex128)
    launch_kernel(outputs.correlate_planes, split_range(len(a)), a, b, lag, sums)
    return sums

"""The short-time Fourier transform and its least-squares inverse."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from bsscore.kernels import fourier
from bsscore.kernels.launch import allocate_per_thread, launch_kernel, split_range
from bsscore.kernels.simd import STEP, empty, round_up_frames, zeros
from bsscore.util.arrays import Complex, Real
from bsscore.util.errors import InputError

WINDOWS = {"hann": 0.5, "hamming": 0.54}  # the constant term of each raised cosine
MAX_OVERLAP = 16


def to_planes(spectrogram: Complex) -> Real:
    """Convert `spectrogram`, (bins, channels, frames), to the kernels' layout; see `bsscore.kernels`.

    Returns float32 (bins, 2 * channels, padded frames).
    """
    n_bins, n_channels, n_frames = spectrogram.shape
    planes = zeros(n_bins, 2 * n_channels, round_up_frames(n_frames))
    planes[:, 0::2, :n_frames], planes[:, 1::2, :n_frames] = spectrogram.real, spectrogram.imag
    return planes


def from_planes(planes: Real, n_frames: int) -> Complex:
    """Convert the first `n_frames` frames of `planes` to complex64 (bins, channels, n_frames)."""
    spectrogram = np.empty((len(planes), planes.shape[1] // 2, n_frames), np.complex64)
    spectrogram.real, spectrogram.imag = planes[:, 0::2, :n_frames], planes[:, 1::2, :n_frames]
    return spectrogram


def _factorise_length(length: int) -> list[int]:
    """Return the factors of `length` that the FFT supports, omitting any others."""
    radices = []
    for radix in (4, 2, 3, 5, fourier.MAX_RADIX):
        while length % radix == 0:
            radices.append(radix)
            length //= radix
    return radices


@dataclass(frozen=True)
class Stft:
    """An STFT with frames of `length` samples, `hop` samples apart, at a sample rate of `rate` Hz.

    The signal is zero-padded so that every sample is covered by a full set of windows.

    >>> stft = Stft.from_ms(16000, 64, 32)
    >>> stft.transform(np.zeros((16000, 2))).shape
    (513, 2, 33)
    """

    rate: float
    length: int
    hop: int
    window: str = "hann"

    @classmethod
    @lru_cache(maxsize=16)  # also retains each instance's windows and FFT plan
    def from_ms(cls, rate: float, window_ms: float, hop_ms: float, window: str = "hann") -> Stft:
        """Create an STFT from durations in milliseconds, preserving their ratio.

        The length is the nearest multiple of 4 with no prime factor above 7.
        rate: sample rate, Hz. window: a key of `WINDOWS`.
        Raises InputError unless `window_ms / MAX_OVERLAP <= hop_ms <= window_ms / 2`.
        """
        if not window_ms / MAX_OVERLAP <= hop_ms <= window_ms / 2:
            raise InputError(
                f"A hop of {hop_ms:g} ms is out of range for a window of {window_ms:g} ms. "
                f"Set hop_ms between {window_ms / MAX_OVERLAP:g} and {window_ms / 2:g}."
            )
        quarter_length = max(round(rate * window_ms / 4000), 4)
        candidates = (quarter_length + sign * step for step in range(quarter_length) for sign in (1, -1))
        length = 4 * next(n for n in candidates if np.prod(_factorise_length(n)) == n)
        return cls(rate, length, int(np.ceil(length * hop_ms / window_ms - 1e-6)), window)

    @property
    def n_bins(self) -> int:
        """The number of frequency bins, from 0 Hz to Nyquist."""
        return self.length // 2 + 1

    @property
    def frequencies_hz(self) -> Real:
        """The centre frequency of each bin: (bins,)."""
        return np.arange(self.n_bins) * (self.rate / self.length)

    def count_frames(self, n_samples: int) -> int:
        """Return the number of frames in the transform of `n_samples` samples."""
        return (n_samples - 1 + self.length - self.hop) // self.hop + 1

    def get_frame_times_s(self, n_frames: int) -> Real:
        """Return the centre time of each frame, in seconds: (n_frames,)."""
        return ((np.arange(n_frames) + 1) * self.hop - self.length / 2) / self.rate

    @cached_property
    def windows(self) -> tuple[Real, Real]:
        """The analysis window, and the synthesis window that makes the inverse the Moore-Penrose one."""
        n = np.arange(self.length)
        window = WINDOWS[self.window] - (1 - WINDOWS[self.window]) * np.cos(2 * np.pi * n / self.length)
        return window, window / np.bincount(n % self.hop, window**2)[n % self.hop]

    def transform(self, samples: Real) -> Complex:
        """Return the STFT of `samples`, (samples, channels), as complex64 (bins, channels, frames)."""
        return from_planes(self.analyse(samples), self.count_frames(len(samples)))

    def invert(self, spectrogram: Complex, n_samples: int) -> Real:
        """Return the inverse STFT of (bins, channels, frames) as float32 (n_samples, channels)."""
        return self.synthesise(to_planes(spectrogram), n_samples)

    def analyse(self, samples: Real) -> Real:
        """Return the STFT of `samples`, (samples, channels), as planes; see `to_planes`."""
        planes = empty(self.n_bins, 2 * samples.shape[1], round_up_frames(self.count_frames(len(samples))))
        folded = self._allocate_folded(planes)
        self._fold_samples(np.require(samples, np.float32, ["C", "W"]), folded, unfold=False)
        self._transform_signal(folded, len(samples), planes)
        return planes

    def synthesise(self, planes: Real, n_samples: int) -> Real:
        """Return the inverse STFT of `planes` as float32 (n_samples, channels). Missing upper bins are 0."""
        samples = np.empty((n_samples, planes.shape[1] // 2), np.float32)
        self._fold_samples(samples, self._overlap_add(planes), unfold=True)
        return samples

    def project(self, planes: Real, n_samples: int, out: Real) -> None:
        """Write the consistency projection `analyse(synthesise(planes))` to `out`, which may be `planes`."""
        self._transform_signal(self._overlap_add(planes), n_samples, out)

    def _transform_signal(self, folded: Real, n_samples: int, out: Real) -> None:
        """Zero the padding of `folded`, and write its transform to `out`."""
        left_padding = self.length - self.hop
        (first, head), (last, tail) = (
            divmod(left_padding, self.hop),
            divmod(left_padding + n_samples, self.hop),
        )
        folded[:, :, :first] = folded[:, :head, first] = folded[:, tail:, last] = folded[:, :, last + 1 :] = 0
        self._run_transform(fourier.ANALYSE, folded, out)

    @cached_property
    def _plan(self) -> fourier.FftPlan:
        radices = _factorise_length(self.length)
        angles = -2 * np.pi * np.arange(self.length) / self.length
        roots = np.column_stack([np.cos(angles), np.sin(angles)]).astype(np.float32)
        output_index = np.arange(self.length).reshape(radices).T.flatten()
        window, synthesis_window = (part.astype(np.float32) for part in self.windows)
        return fourier.FftPlan(np.array(radices), roots, output_index, window, synthesis_window / self.length)

    def _allocate_folded(self, planes: Real) -> Real:
        return empty(planes.shape[1] // 2, self.hop, planes.shape[2] + MAX_OVERLAP)

    def _fold_samples(self, samples: Real, folded: Real, *, unfold: bool) -> None:
        launch_kernel(
            fourier.fold_samples,
            split_range(folded.shape[2], STEP),
            samples,
            folded,
            self.length - self.hop,
            unfold,
        )

    def _overlap_add(self, planes: Real) -> Real:
        folded = self._allocate_folded(planes)
        self._run_transform(fourier.START_SUM, folded, planes)
        self._run_transform(fourier.FINISH_SUM, folded, planes)
        return folded

    def _run_transform(self, step: int, folded: Real, planes: Real) -> None:
        first, stride = STEP * (step == fourier.FINISH_SUM), STEP if step == fourier.ANALYSE else 2 * STEP
        starts = np.arange(first, planes.shape[2], stride)
        if len(starts):
            buffers = allocate_per_thread(lambda: empty(self.length + fourier.MAX_RADIX, STEP))
            edges = split_range(len(folded) * len(starts))
            launch_kernel(
                fourier.transform_frames, edges, starts, folded, self._plan, planes, step, scratch=buffers
            )

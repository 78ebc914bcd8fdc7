"""What the clustering stage sees: a thinned, whitened spectrogram of the whole recording."""

from dataclasses import dataclass

import numpy as np
from scipy.fft import dct

from bsscore.dsp.spectrogram import Spectrogram, correlate
from bsscore.kernels.simd import round_up_frames, zeros
from bsscore.methods.covariance import Whitening, compute_power
from bsscore.stft import Stft
from bsscore.util.arrays import Real

WINDOW_MS = 64
_BAND_HZ = (90, 5000)
_BIN_STEPS = {60: 2, 600: 3, np.inf: 5}  # by the longest duration in s; a longer recording needs fewer bins
_MAX_DIMENSIONS = 6  # more do not improve the clustering
_CHUNK_FRAMES = 1024
_FLOOR_QUANTILE, _FLOOR_MARGIN = 0.15, 4  # a point counts if it is this far above its bin's noise floor
_MEL_EDGES_HZ = 700 * np.geomspace(1 + 80 / 700, 1 + 7000 / 700, 31) - 700
_N_CEPSTRA = 19
_ECHO_LAG, _ECHO_GAIN = 2, 0.5  # and above this fraction of the power so many frames earlier


@dataclass(frozen=True, eq=False)
class Observations:
    """Frame t is centred at `(t + 1) * hop_s`."""

    planes: Real  # whitened, (bins, 2 * dimensions, padded frames)
    whitening: Whitening
    frequencies_hz: Real  # (bins,)
    hop_s: float
    n_frames: int
    power: Real  # (bins, padded frames), before whitening
    weights: Real  # (bins, padded frames): the fraction of the power above noise and reverberation
    cepstra: Real  # (coefficients, padded frames): mel-frequency cepstral coefficients, without the level

    @classmethod
    def from_samples(cls, samples: Real, rate: int) -> Observations:
        """Analyse `samples`, shape (n_samples, n_mics), in chunks, so that only the kept bins take memory."""
        window_ms = min(WINDOW_MS, 1000 * len(samples) / rate / 8)
        stft = Stft.from_ms(rate, window_ms, window_ms / 2)
        step = next(step for max_s, step in _BIN_STEPS.items() if len(samples) <= max_s * rate)
        low, high = np.searchsorted(stft.frequencies_hz[:-1], _BAND_HZ)
        bins = slice(low, high, step)
        frequencies_hz, n_frames = stft.frequencies_hz[bins], len(samples) // stft.hop - 1
        planes = zeros(len(frequencies_hz), 2 * samples.shape[1], round_up_frames(n_frames))
        mel_starts = np.unique(np.searchsorted(stft.frequencies_hz[:-1], _MEL_EDGES_HZ))
        mel_power = np.ones((len(mel_starts), planes.shape[2]), np.float32)
        for first in range(0, n_frames, _CHUNK_FRAMES):
            count = min(_CHUNK_FRAMES, n_frames - first)
            chunk = stft.analyse(samples[first * stft.hop : (first + count + 1) * stft.hop])
            planes[:, :, first : first + count] = chunk[bins, :, 1 : count + 1]
            chunk_power = compute_power(chunk[: mel_starts[-1] + 1, :, 1 : count + 1])
            mel_power[:, first : first + count] = np.add.reduceat(chunk_power, mel_starts)
        cepstra = dct(np.log(mel_power[:-1] + 1e-6 * mel_power.mean()), axis=0, norm="ortho")[
            1 : _N_CEPSTRA + 1
        ]
        power = compute_power(planes)
        whitening = Whitening.from_covariance(correlate(planes, planes) / n_frames, 1e-5, _MAX_DIMENSIONS)
        x = Spectrogram(stft, len(samples), planes, power.mean(axis=1), np.ones_like(power[:1]))
        planes = whitening.transform_planes(x)
        return cls(
            planes,
            whitening,
            frequencies_hz,
            stft.hop / rate,
            n_frames,
            power,
            _compute_weights(power),
            cepstra,
        )

    @property
    def times_s(self) -> Real:
        """The centre of each padded frame."""
        return (np.arange(self.planes.shape[2]) + 1) * self.hop_s

    @property
    def n_dimensions(self) -> int:
        """The size of an observation vector."""
        return int(self.planes.shape[1] // 2)

    def count_frames(self, duration_s: float) -> int:
        """Return the odd number of frames that is closest to `duration_s`."""
        return 2 * int(duration_s / self.hop_s / 2) + 1


def _compute_weights(power: Real) -> Real:
    frame_power = power.sum(axis=0)
    is_audible = frame_power >= 1e-7 * frame_power.mean()  # digital silence has no noise floor
    weights = np.empty_like(power)
    weights[:] = _FLOOR_MARGIN * np.quantile(power[:, is_audible], _FLOOR_QUANTILE, axis=1)[:, None] + 1e-20
    weights[:, _ECHO_LAG:] += _ECHO_GAIN * power[:, :-_ECHO_LAG]
    weights /= power + np.float32(1e-20)
    return np.maximum(1 - weights, 0, out=weights)

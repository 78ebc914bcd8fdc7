"""A float64 STFT from SciPy's, framed as bsscore frames it."""

import numpy as np
from scipy.signal import ShortTimeFFT, get_window


def _create_scipy_stft(stft):
    return ShortTimeFFT(get_window(stft.window, stft.length), stft.hop, stft.rate, phase_shift=None)


def forward(stft, samples):
    """(samples, channels) to (bins, channels, frames)."""
    padded = np.pad(np.float64(samples), [(stft.length - stft.hop, stft.length), (0, 0)])
    n_frames = stft.count_frames(len(samples))
    return _create_scipy_stft(stft).stft(padded, p0=0, p1=n_frames, k_offset=stft.length // 2, axis=0)


def inverse(stft, spectrogram, n_samples):
    frames = np.fft.irfft(spectrogram, axis=0) * _create_scipy_stft(stft).dual_win[:, None, None]
    signal = np.zeros((stft.hop * frames.shape[2] + stft.length, frames.shape[1]))
    for t in range(frames.shape[2]):
        signal[t * stft.hop :][: stft.length] += frames[..., t]
    return signal[stft.length - stft.hop :][:n_samples]

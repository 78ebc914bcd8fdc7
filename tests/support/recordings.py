"""Small synthetic recordings for the tests of files, scores and the command line."""

import numpy as np
from scipy.signal import lfilter

from bsscore.scene import Scene

RATE = 8000


def make_recording(n_sources=2, n_mics=2, seconds=3.0, seed=0, noise=0.01):
    """Amplitude-modulated coloured noise, arriving as plane waves at a line array with 4.3 cm spacing."""
    rng = np.random.default_rng(seed)
    n_samples = int(seconds * RATE)
    envelopes = np.repeat(rng.random((n_sources, n_samples // 800 + 1)) ** 3, 800, axis=1)[:, :n_samples]
    dry = lfilter([1], [1, -0.7], rng.normal(size=(n_sources, n_samples))) * envelopes * 0.1
    azimuths = np.linspace(40, 140, n_sources)
    positions = np.outer(np.arange(n_mics), [-0.043, 0, 0])
    delays_s = -np.outer(np.cos(np.radians(azimuths)), positions[:, 0]) / 343
    phases = np.exp(-2j * np.pi * np.fft.rfftfreq(n_samples, 1 / RATE)[:, None] * delays_s[:, None])
    images = np.fft.irfft(np.fft.rfft(dry)[..., None] * phases, n_samples, axis=1).astype(np.float32)
    mixture = images.sum(axis=0) + noise * images.std() * rng.normal(size=images.shape[1:])
    return Scene(
        "take", mixture.astype(np.float32), RATE, positions, tuple(azimuths.tolist()), images, "speech"
    )

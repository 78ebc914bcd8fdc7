"""Source counting on synthetic outputs, whose source count is known by construction."""

import numpy as np
import pytest
from scipy.signal import fftconvolve

from bsscore.dsp.source_count import count_sources, rank_outputs
from bsscore.dsp.spectrogram import Spectrogram
from bsscore.stft import Stft, to_planes

RATE, N_SAMPLES = 16000, 96000
STFT = Stft.from_ms(RATE, 256, 64)


def make_noise(seed):
    return np.random.default_rng(seed).standard_normal(N_SAMPLES)


def make_source(seed):
    """Return white noise with a random amplitude in each 0.25 s."""
    return make_noise(seed) * np.repeat(np.random.default_rng(100 + seed).random(24) ** 3, RATE // 4)


def count_outputs(outputs):
    x = Spectrogram.from_samples(np.column_stack(outputs), STFT)
    return count_sources(x, x.planes)


@pytest.mark.parametrize("n_sources", [1, 2, 3, 4])
@pytest.mark.parametrize("gain", [1e-3, 1e3])
def test_count_excludes_stationary_noise_at_any_scale(n_sources, gain):
    noises = [0.2 * make_noise(seed) for seed in range(n_sources, 4)]
    sources = [make_source(seed) for seed in range(n_sources)]
    assert count_outputs([gain * output for output in noises + sources]) == n_sources


def test_reverberation_of_a_source_is_not_counted():
    decay = 10 ** (-3 * np.arange(RATE // 2) / (RATE // 2))  # RT60 of 0.5 s
    response = make_noise(9)[: len(decay)] * decay
    reverberation = fftconvolve(make_source(0), response / np.linalg.norm(response))[:N_SAMPLES]
    assert count_outputs([make_source(0), 0.7 * reverberation]) == 1


@pytest.mark.parametrize(("level_db", "expected"), [(-3, 2), (-30, 1)])
def test_independent_output_is_counted_only_if_strong(level_db, expected):
    assert count_outputs([make_source(0), 10 ** (level_db / 20) * make_source(1)]) == expected


def test_source_split_by_frequency_between_outputs_counts_once():
    spectrum = np.fft.rfft(make_source(0))
    is_low = np.fft.rfftfreq(N_SAMPLES, 1 / RATE) < 950
    low, high = np.fft.irfft([spectrum * is_low, spectrum * ~is_low])
    assert count_outputs([low, high, make_source(1)]) == 2


def test_digital_silence_does_not_change_the_count():
    outputs = [make_source(0), make_source(1), 0.2 * make_noise(2), np.zeros(N_SAMPLES)]
    assert count_outputs([np.pad(output, (N_SAMPLES, 0)) for output in outputs]) == 2


def test_outputs_are_ranked_by_descending_level():
    assert rank_outputs(to_planes(np.ones((5, 1, 9)) * [[1], [3j], [0], [-2]])).tolist() == [1, 3, 0, 2]


def test_broadband_output_outranks_stronger_low_frequency_noise():
    outputs = np.zeros((100, 2, 9), complex)
    outputs[0, 0], outputs[:, 1] = 30, 1  # output 0 has 9 times the energy, all in one bin
    assert rank_outputs(to_planes(outputs)).tolist() == [1, 0]

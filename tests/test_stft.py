import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bsscore import InputError
from bsscore.stft import Stft, from_planes, to_planes
from tests.reference import stft as reference_stft

given_stft_cases = given(
    rate=st.sampled_from([8000, 11025, 16000, 44100, 48000]),
    window_ms=st.floats(4, 70),
    overlap=st.floats(2, 16),
    window=st.sampled_from(["hann", "hamming"]),
    n_samples=st.integers(1, 6000),
    n_channels=st.integers(1, 3),
)
quick_settings = settings(max_examples=40, derandomize=True, deadline=None)


@quick_settings
@given_stft_cases
def test_transform_matches_scipy_and_inverts(rate, window_ms, overlap, window, n_samples, n_channels):
    stft = Stft.from_ms(rate, window_ms, window_ms / overlap, window)
    samples = np.random.default_rng(n_samples).standard_normal((n_samples, n_channels))
    spectrogram, expected = stft.transform(samples), reference_stft.forward(stft, samples)
    np.testing.assert_allclose(spectrogram, expected, atol=1e-5 * np.abs(expected).max())
    np.testing.assert_allclose(stft.invert(spectrogram, n_samples), samples, atol=1e-5)


@quick_settings
@given_stft_cases
def test_projection_matches_inverse_then_forward(rate, window_ms, overlap, window, n_samples, n_channels):
    stft = Stft.from_ms(rate, window_ms, window_ms / overlap, window)
    shape = (stft.n_bins, n_channels, stft.count_frames(n_samples))
    rng = np.random.default_rng(0)
    spectrogram = rng.standard_normal(shape) + 1j * rng.standard_normal(shape)
    planes = to_planes(spectrogram)
    stft.project(planes, n_samples, out=planes)
    expected = reference_stft.forward(stft, reference_stft.inverse(stft, spectrogram, n_samples))
    np.testing.assert_allclose(from_planes(planes, shape[2]), expected, atol=1e-5)


def test_impulse_peaks_at_its_frame_time():
    stft, samples = Stft.from_ms(16000, 64, 16), np.zeros((16000, 1))
    samples[8192] = 1
    energy = np.abs(stft.transform(samples)[:, 0]).sum(axis=0)
    assert stft.get_frame_times_s(len(energy))[energy.argmax()] == pytest.approx(8192 / 16000)


@pytest.mark.parametrize("hop_ms", [1, 48])
def test_out_of_range_hop_raises_input_error(hop_ms):
    with pytest.raises(InputError, match="hop_ms between 4 and 32"):
        Stft.from_ms(16000, 64, hop_ms)

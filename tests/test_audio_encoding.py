import io

import av
import numpy as np
import pytest

from bsscore import InputError
from bsscore.audio import decode_audio, encode_audio

TONE = np.sin(2 * np.pi * 440 * np.arange(16000) / 16000).astype(np.float32) * np.hanning(16000)


@pytest.mark.parametrize(("format", "tolerance"), [("wav", 1e-7), ("flac", 3e-7), ("mp3", 0.02)])
def test_encoded_audio_keeps_its_level_and_timing(format, tolerance):
    samples, rate = decode_audio(encode_audio(0.5 * TONE, 16000, format))
    assert rate == 16000
    np.testing.assert_allclose(samples[:, 0], 0.5 * TONE, atol=tolerance)


@pytest.mark.parametrize(("format", "peak"), [("flac", 1.0), ("mp3", 0.9)])
def test_audio_over_full_scale_is_attenuated_and_tagged(format, peak):
    data = encode_audio(4 * TONE, 16000, format)
    np.testing.assert_allclose(decode_audio(data)[0][:, 0], peak * TONE, atol=0.03)
    with av.open(io.BytesIO(data)) as container:
        assert "Attenuated by 12." in str(container.metadata)


def test_mp3_is_resampled_to_a_supported_rate():
    samples, rate = decode_audio(encode_audio(TONE / 2, 96000, "mp3"))
    assert (len(samples), rate) == (8000, 48000)


@pytest.mark.parametrize(("format", "n_channels"), [("mp3", 3), ("flac", 9), ("ogg", 1)])
def test_unsupported_output_is_refused(format, n_channels):
    with pytest.raises(InputError, match=f"(?i){format}"):
        encode_audio(np.zeros((100, n_channels), np.float32), 16000, format)

import numpy as np
import pytest

from bsscore import InputError, line_array, mixing
from bsscore.mixing import mix_scene

RATE = 8000
RNG = np.random.default_rng(0)
DRY = [(RNG.standard_normal(RATE), RATE), (1e-4 * RNG.standard_normal((RATE // 2, 1)), RATE)]
RESPONSES = [(RNG.standard_normal((50, 2)), RATE) for _ in DRY]


@pytest.mark.parametrize("segment_samples", [RATE, 223])
def test_references_are_equal_power_convolutions_that_sum_to_the_mixture(monkeypatch, segment_samples):
    monkeypatch.setattr(mixing, "SEGMENT_SAMPLES", segment_samples)
    scene = mix_scene(DRY, RESPONSES, snr_db=None)
    for image, (signal, _), (response, _) in zip(scene.references, DRY, RESPONSES, strict=True):
        padded = np.pad(signal.ravel(), (0, RATE))
        expected = np.stack([np.convolve(padded, taps)[:RATE] for taps in response.T], axis=1)
        np.testing.assert_allclose(image / image.std(), expected / expected.std(), atol=1e-4)
    assert scene.references[0].std() == pytest.approx(scene.references[1].std(), rel=1e-2)
    np.testing.assert_allclose(scene.references.sum(axis=0), scene.samples, atol=1e-6)
    assert np.abs(scene.samples).max() < 1


@pytest.mark.parametrize("positions", [None, line_array(2, 0.05)])
def test_source_to_noise_ratio_equals_snr_db(positions):
    scene = mix_scene(DRY, RESPONSES, mic_positions_m=positions, snr_db=7)
    noise = scene.samples - scene.references.sum(axis=0)
    assert 20 * np.log10(scene.references[0].std() / noise.std()) == pytest.approx(7, abs=0.05)


def test_a_stereo_integer_source_at_another_rate_keeps_its_pitch_and_length():
    tone = (30000 * np.sin(2 * np.pi * 440 * np.arange(44100) / 44100)).astype(np.int16)
    scene = mix_scene([(np.stack([tone, tone], axis=1), 44100)], RESPONSES[:1], snr_db=None)
    assert (scene.rate, len(scene.samples)) == (RATE, RATE)
    assert np.abs(np.fft.rfft(scene.samples[:, 0])).argmax() == 440


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"responses": RESPONSES[:1]}, "2 dry sources and 1 impulse response"),
        ({"responses": [RESPONSES[0], (np.ones((9, 1)), RATE)]}, "response 2 has 1 channel"),
        ({"responses": [RESPONSES[0], (np.ones((9, 3)), RATE)]}, "one array"),
        ({"responses": [RESPONSES[0], (np.ones((9, 2)), 16000)]}, "one rate"),
        ({"responses": [RESPONSES[0], (np.ones((30 * RATE, 2)), RATE)]}, "Trim it"),
        ({"responses": [RESPONSES[0], (np.zeros((9, 2)), RATE)]}, "response 2 is silent"),
        ({"responses": [RESPONSES[0], (np.pad([[1, 1]], [(2 * RATE, 0), (0, 0)]), RATE)]}, "does not reach"),
        ({"dry": [DRY[0], (np.zeros(RATE), RATE)]}, "source 2 is silent"),
        ({"dry": [DRY[0], (np.full(RATE, np.nan), RATE)]}, "source 2 contains NaN"),
        ({"dry": [DRY[0], (np.ones((2, RATE)), RATE)]}, "transpose"),
        ({"seconds": 1e9}, "too long"),
        ({"seconds": np.nan}, "cannot last"),
        ({"snr_db": -900}, "SNR"),
        ({"azimuths_deg": (10, 50)}, "microphone positions"),
        ({"mic_positions_m": line_array(3, 0.05)}, "3 microphones"),
    ],
)
def test_invalid_input_error_names_the_cause(overrides, message):
    with pytest.raises(InputError, match=message):
        mix_scene(**{"dry": DRY, "responses": RESPONSES} | overrides)

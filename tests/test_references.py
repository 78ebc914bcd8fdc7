import numpy as np
import pytest

from bsscore import InputError
from bsscore.references import fit_references
from tests.support.recordings import RATE, make_recording

RECORDING = make_recording(n_mics=3)
FIRST, SECOND = RECORDING.references


def fit_images(*images, **options):
    files = [(f"{name}.wav", image, RATE) for name, image in zip("abc", images, strict=False)]
    return fit_references(files, RECORDING.samples, RATE, **options)


def test_references_are_padded_or_truncated_to_the_mixture_length():
    fitted = fit_images(FIRST[:-100], np.vstack([SECOND, SECOND]))
    np.testing.assert_array_equal(fitted[0], np.vstack([FIRST[:-100], np.zeros((100, 3))]))
    np.testing.assert_array_equal(fitted[1], SECOND)


def test_one_mono_reference_makes_all_mono_at_the_reference_microphone():
    np.testing.assert_array_equal(
        fit_images(FIRST[:, 2], SECOND, reference_mic=2), RECORDING.references[..., 2:]
    )


@pytest.mark.parametrize("rate", [6000, 44100])
def test_resampling_preserves_level_and_timing(rate):
    def generate_chirp(rate):
        return np.sin(2 * np.pi * 300 * (np.arange(3 * rate) / rate) ** 2)

    fitted = fit_references([("a.wav", generate_chirp(rate), rate)], RECORDING.samples, RATE)
    np.testing.assert_allclose(fitted[0, :-50, 0], generate_chirp(RATE)[:-50], atol=0.005)


def test_references_with_a_silent_first_channel_are_accepted():
    assert fit_images(FIRST * [0, 1, 1], SECOND * [0, 1, 1]).shape == RECORDING.references.shape


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ((0 * FIRST, 0 * SECOND), r"Reference 1 \(a.wav\) is silent"),
        ((FIRST, SECOND, -0.5 * FIRST), r"Reference 3 \(c.wav\) repeats reference 1 \(a.wav\)"),
        ((FIRST, np.nan * SECOND), r"b.wav\) contains NaN"),
        ((FIRST[:RATE], SECOND), r"a.wav\) lasts 1.0 s and the mixture 3.0 s"),
        ((FIRST, SECOND[:, :2]), r"b.wav\) has 2 channels and the mixture 3"),
        ((), "1 to 16 references"),
    ],
)
def test_invalid_reference_error_names_the_file(images, message):
    with pytest.raises(InputError, match=message):
        fit_images(*images)

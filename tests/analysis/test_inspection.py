from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import ShortTimeFFT

from bsscore import InputError, Separation, circle_array, line_array, separate
from bsscore.analysis.inspection import (
    MAX_COLUMNS,
    MAX_ROWS,
    compute_beam_pattern,
    compute_nmf_images,
    compute_state_fractions,
    compute_switch_image,
    map_azimuth_to_pattern,
    permute_bins,
)
from bsscore.samples import load_dry
from bsscore.simulate import random_scene
from bsscore.stft import Stft

RATE = 16000
STFT = Stft.from_ms(RATE, 64, 32)
EMPTY_SEPARATION = Separation(
    np.zeros((RATE, 1)), np.zeros(RATE), RATE, "iva", {}, frequencies_hz=STFT.frequencies_hz, hop_s=0.032
)


def test_uniform_weights_give_the_analytic_beam_pattern_of_a_line_array():
    # The third of five channels is unused, so its position must be ignored.
    positions = np.insert(line_array(4, 0.04), 2, [0, 1, 0], axis=0)
    average = replace(EMPTY_SEPARATION, filters=np.full((1, 513, 1, 4), 0.25), channels=(0, 1, 3, 4))
    image = compute_beam_pattern(average, positions, 0)
    half_phase = np.pi * image.y[:, None] * 0.04 * np.cos(np.radians(image.x)) / 343
    expected_gain = np.abs(np.sinc(4 * half_phase / np.pi) / np.sinc(half_phase / np.pi))
    np.testing.assert_allclose(10 ** (image.values / 20), expected_gain, atol=1e-6)
    assert (image.x[0], image.x[-1]) == (0, 180)
    assert map_azimuth_to_pattern(image, -30) == map_azimuth_to_pattern(image, 330) == 30


def test_demixing_filters_have_unit_gain_at_the_target_and_a_null_at_the_interferer():
    positions = circle_array(3, 0.04)
    scene = random_scene(0, n_sources=2, mic_positions_m=positions, seconds=4, rt60_s=(0, 0), snr_db=40)
    geometry = {"mic_positions_m": positions, "azimuths_deg": scene.azimuths_deg}
    result = separate(scene.samples, RATE, "sr-iva", iterations=30, **geometry)
    for source in (0, 1):
        image = compute_beam_pattern(result, positions, source)
        speech_band = (image.y > 500) & (image.y < 3000)
        columns = [np.abs(image.x - map_azimuth_to_pattern(image, a)).argmin() for a in scene.azimuths_deg]
        gains_db = np.median(image.values[speech_band][:, columns], axis=0)
        assert gains_db[source] == pytest.approx(0, abs=1.5)
        assert gains_db[1 - source] < -20


def test_the_switch_image_has_correct_time_and_frequency_axes():
    states = np.zeros((513, 10_000), np.uint8)
    states[256:, 5000:] = 1  # above 4 kHz, from 160 s
    separation = replace(EMPTY_SEPARATION, states=states)
    for time_range_s in [(0, 320), (159, 161), (200, 200)]:
        image = compute_switch_image(separation, *time_range_s)
        np.testing.assert_array_equal(image.values == 2, (image.y[:, None] >= 4000) & (image.x >= 160))
        assert 1 <= len(image.x) <= MAX_COLUMNS
        assert image.x[0] == pytest.approx(time_range_s[0], abs=0.04)
    np.testing.assert_allclose(compute_state_fractions(separation), [0.75, 0.25], atol=0.001)


def test_nmf_images_are_scale_invariant_and_preserve_narrow_peaks():
    bases, activations = np.full((1, 513, 2), 1e-6), np.full((1, 2, 5001), 1e-6)
    bases[0, 65, 0], bases[0, 129, 1], activations[0, 0, 1001], activations[0, 1, 4001] = 1, 1, 0.1, 1
    images = compute_nmf_images(replace(EMPTY_SEPARATION, bases=bases, activations=activations), 0)
    rescaled_images = compute_nmf_images(
        replace(EMPTY_SEPARATION, bases=bases * [1e3, 1], activations=activations / [[1e3], [1]]), 0
    )
    for image_a, image_b in zip(images, rescaled_images, strict=True):
        np.testing.assert_allclose(image_a.values, image_b.values, atol=1e-6)
        assert len(image_a.y) <= MAX_ROWS
    bases_image, activations_image = images
    np.testing.assert_allclose(bases_image.y[bases_image.values.argmax(axis=0)], [2000, 1000], atol=32)
    np.testing.assert_allclose(
        activations_image.x[activations_image.values.argmax(axis=1)], [128, 32], atol=0.3
    )
    np.testing.assert_allclose(activations_image.values.max(axis=1), [0, -10], atol=1e-6)


@pytest.fixture(scope="module")
def talkers():
    return np.hstack([load_dry(name)[0][: 2 * RATE] for name in ("recipe", "saturn")])


def test_permute_bins_only_swaps_sources_and_matches_the_scipy_inverse_stft(talkers):
    example = permute_bins(talkers, STFT)
    original, permuted, projected = example.spectrograms
    unchanged_bins = (permuted == original).all(axis=(1, 2))
    assert 0.4 < unchanged_bins.mean() < 0.6
    np.testing.assert_array_equal(permuted[~unchanged_bins], original[~unchanged_bins, ::-1])

    scipy_stft = ShortTimeFFT(STFT.windows[0], STFT.hop, RATE)
    scipy_spectrogram = scipy_stft.stft(talkers.T)
    scipy_spectrogram[:, ~unchanged_bins] = scipy_spectrogram[::-1][:, ~unchanged_bins]
    np.testing.assert_allclose(
        example.permuted_signals, scipy_stft.istft(scipy_spectrogram, k1=len(talkers)).T, atol=1e-5
    )
    removed_fraction = 1 - np.sum(np.abs(projected) ** 2) / np.sum(np.abs(permuted) ** 2)  # Pythagoras
    assert example.inconsistency == pytest.approx(removed_fraction, rel=0.02)
    assert removed_fraction > 0.05


def test_an_unpermuted_spectrogram_is_consistent(talkers):
    assert permute_bins(talkers, STFT, fraction=0).inconsistency < 1e-10


def test_permute_bins_rejects_one_source_and_silence(talkers):
    for sources in (talkers[:, :1], 0 * talkers):
        with pytest.raises(InputError, match="two sources"):
            permute_bins(sources, STFT)

import numpy as np
import pyroomacoustics as pra
import pytest

from bsscore import InputError, circle_array
from bsscore.simulate import random_scene


def test_scene_is_deterministic_given_the_seed():
    first, repeated, other = (random_scene(seed, seconds=1) for seed in (3, 3, 4))
    np.testing.assert_array_equal(first.samples, repeated.samples)
    assert first.azimuths_deg != other.azimuths_deg
    assert first.references.shape == (3, 16000, 3)


def test_pyroomacoustics_doa_estimates_match_the_scene():
    scene = random_scene(1, mic_positions_m=circle_array(6, 0.05), seconds=2, rt60_s=(0.15, 0.15))
    for image, azimuth_deg in zip(scene.references, scene.azimuths_deg, strict=True):
        estimator = pra.doa.SRP(scene.mic_positions_m.T[:2], scene.rate, 256)
        estimator.locate_sources(pra.transform.stft.analysis(image, 256, 128).T, freq_range=[500, 3500])
        assert abs((np.degrees(estimator.azimuth_recon[0]) - azimuth_deg + 180) % 360 - 180) < 5


def test_short_source_is_looped():
    burst = np.random.default_rng(0).standard_normal(4000)
    scene = random_scene(0, dry=[(burst, 8000)], seconds=2, snr_db=None)
    assert scene.samples[-8000:].std() == pytest.approx(scene.samples[8000:16000].std(), rel=0.1)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"n_sources": 4}, "4 sources from 3 dry sources"),
        ({"min_gap_deg": 90}, "gap of 1 to 80"),
        ({"rt60_s": (0.2, 300)}, "RT60"),
        ({"seconds": 1e7}, "too long"),
        ({"rate": 16}, "8000 to 96000"),
        ({"content": "birds"}, "speech, music"),
    ],
)
def test_invalid_input_error_names_the_cause(overrides, message):
    with pytest.raises(InputError, match=message):
        random_scene(0, **overrides)

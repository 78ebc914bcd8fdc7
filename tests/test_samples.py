import numpy as np
import pytest

from bsscore import InputError, evaluate, separate
from bsscore.samples import DRY_SOURCES, SAMPLE_DIRECTORY, SAMPLES, load_dry, load_sample


def test_the_samples_stay_under_15_mb():
    assert 1e6 < sum(path.stat().st_size for path in SAMPLE_DIRECTORY.rglob("*.flac")) < 14.9e6


@pytest.mark.parametrize(
    ("name", "n_mics", "snr_db"), [("talkers", 3, 22), ("duo", 2, 35), ("meeting", 6, 25)]
)
def test_sample_has_the_documented_snr_and_geometry(name, n_mics, snr_db):
    scene = load_sample(name)
    noise = scene.samples - scene.references.sum(axis=0)
    assert 20 * np.log10(scene.references[0].std() / noise.std()) == pytest.approx(snr_db, abs=0.2)
    assert len(scene.mic_positions_m) == n_mics
    assert len(scene.azimuths_deg) == len(scene.references) == len(SAMPLES[name].source_names)
    assert "synthetic" in SAMPLES[name].description


def test_conversation_is_underdetermined_and_its_turns_match_its_references():
    scene = load_sample("conversation")
    assert (scene.samples.shape[1], len(scene.references)) == (2, 3)
    is_active = np.zeros(scene.references.shape[:2], bool)
    for index, start_s, end_s in scene.activity:
        is_active[index, round(start_s * scene.rate) : round(end_s * scene.rate)] = True
    power = scene.references[..., 0] ** 2
    assert ((power * is_active).sum(axis=1) > 0.999 * power.sum(axis=1)).all()
    assert (is_active.mean(axis=1) < 0.45).all()
    assert 0.1 < (is_active.sum(axis=0) > 1).mean() < 0.3


@pytest.mark.parametrize("name", [name for name in SAMPLES if name != "conversation"])
def test_sample_separates_with_outputs_in_doa_order(name):
    scene = load_sample(name)
    geometry = {"mic_positions_m": scene.mic_positions_m, "azimuths_deg": scene.azimuths_deg}
    result = separate(scene.samples, scene.rate, "sr-iva", window_ms=128, hop_ms=64, **geometry)
    scores = evaluate(scene.references, result.sources, scene.samples)
    assert scores.order_correct
    assert scores.sdr_improvement_db.min() > 8


def test_every_dry_source_is_mono_and_not_silent():
    for name in DRY_SOURCES["speech"] + DRY_SOURCES["music"]:
        samples, rate = load_dry(name)
        assert samples.shape == (18 * rate, 1)
        assert 0.5 < np.abs(samples).max() < 1


def test_unknown_sample_error_lists_the_valid_names():
    with pytest.raises(InputError, match="talkers, duo, meeting"):
        load_sample("choir")

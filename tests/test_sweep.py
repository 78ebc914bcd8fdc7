from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest

from bsscore import METHODS, InputError, evaluate, separate
from bsscore.setups import Setup
from bsscore.simulate import random_scene
from bsscore.sweep import Sweep, get_sweepable_settings, space_values, suggest_range
from bsscore.sweep_table import as_table, format_csv, is_log_spaced, spread

FAST_SETTINGS = {"iterations": 10}


@pytest.fixture(scope="module")
def scene():
    return random_scene(2, n_sources=2, seconds=2, rt60_s=(0.15, 0.15))


def test_point_equals_a_direct_run_and_is_repeatable(scene):
    sweep = Sweep(Setup(scene, "ilrma", FAST_SETTINGS | {"window_ms": 64}), "n_bases", (1, 4), n_seeds=2)
    fractions = []
    rows = list(sweep.run(fractions.append))
    assert [(row["value"], row["seed"]) for row in rows] == [(1, 0), (4, 0), (1, 1), (4, 1)]
    assert fractions == sorted(fractions)
    assert fractions[-1] == pytest.approx(1, abs=0.05)
    result = separate(
        scene.samples, scene.rate, "ilrma", n_sources=2, n_bases=4, seed=1, window_ms=64, **FAST_SETTINGS
    )
    scores = evaluate(scene.references, result.sources, scene.samples)
    assert rows[3]["sdr_improvement_db"] == pytest.approx(scores.sdr_improvement_db.mean(), abs=1e-3)
    assert rows[1]["sdr_improvement_db"] != rows[3]["sdr_improvement_db"]
    assert sweep.rerun_point(4, 1).runs[0].scores.sar_db.mean() == rows[3]["sar_db"]


def test_perm_error_uses_the_unrepaired_permutation(scene):
    def get_perm_error(variant):
        (row,) = Sweep(Setup(variant, "sr-iva", {}), "spatial_weight", (1,), n_seeds=1).run()
        return row["perm_error"]

    assert get_perm_error(scene) == 0
    assert get_perm_error(replace(scene, azimuths_deg=scene.azimuths_deg[::-1])) == 100


def test_direction_error_offsets_every_doa_and_degrades_mpdr(scene):
    sweep = Sweep(Setup(scene, "mpdr", {}), "direction_error_deg", (0, 19), n_seeds=4)
    errors = (
        np.array([sweep.rerun_point(19, seed).scene.azimuths_deg for seed in range(4)]) - scene.azimuths_deg
    )
    np.testing.assert_allclose(np.abs(errors), 19)
    assert len(np.unique(np.sign(errors), axis=0)) > 1
    means = spread(as_table(list(sweep.run())), "sdr_improvement_db")["mean"]
    assert means[0] > means[19]


def test_hop_scales_with_the_window_and_a_failed_point_is_isolated(scene):
    sweep = Sweep(Setup(scene, "iva", FAST_SETTINGS | {"hop_ms": 16}), "window_ms", (32, 2048), n_seeds=1)
    assert sweep.rerun_point(32, 0).runs[0].separation.settings["hop_ms"] == 8
    short = replace(scene, samples=scene.samples[:16000], references=scene.references[:, :16000])
    good, bad = replace(sweep, base=replace(sweep.base, scene=short)).run()
    assert "error" not in good
    assert "window" in bad["error"]


def test_dead_reference_mic_is_replaced_for_scoring(scene):
    dead = replace(scene, samples=scene.samples * [0, 1, 1], references=scene.references * [0, 1, 1])
    sweep = Sweep(Setup(dead, "iva", {}), "iterations", (30,), n_seeds=1)
    (row,) = sweep.run()
    assert row["sdr_improvement_db"] > 3
    assert sweep.rerun_point(30, 0).reference_mic == 1


def test_new_rooms_use_only_the_array_of_the_scene(scene):
    audio_only = replace(scene, references=None, azimuths_deg=None)
    sweep = Sweep(Setup(audio_only, "mpdr", {}), "window", ("hann",), n_seeds=2, new_rooms=True)
    first, second = (sweep.rerun_point("hann", seed) for seed in (0, 1))
    assert first.scene.azimuths_deg != second.scene.azimuths_deg
    np.testing.assert_array_equal(first.scene.mic_positions_m, scene.mic_positions_m)
    assert list(sweep.run())[1]["sar_db"] == second.runs[0].scores.sar_db.mean()


@pytest.mark.parametrize(
    ("missing_field", "method", "swept", "values", "message"),
    [
        ("references", "iva", "iterations", (5,), "need references"),
        ("azimuths_deg", "iva", "direction_error_deg", (5,), "needs directions"),
        ("azimuths_deg", "swiva", "init", ("bss", "spg"), "needs directions"),
        ("content", "iva", "n_bases", (5,), "Cannot sweep"),
        ("content", "iva", "iterations", (5, -1), "iterations cannot be"),
        ("content", "iva", "direction_error_deg", (np.nan,), "direction_error_deg cannot be"),
        ("content", "iva", "iterations", (), "1 to 25 values"),
    ],
)
def test_invalid_sweep_raises_on_construction(scene, missing_field, method, swept, values, message):
    with pytest.raises(InputError, match=message):
        Sweep(Setup(replace(scene, **{missing_field: None}), method, {}), swept, values)


def test_suggested_range_is_valid_for_every_numeric_setting():
    for method in METHODS:
        for setting in get_sweepable_settings(method).values():
            if setting.value_type is not str:
                values = space_values(
                    setting, *suggest_range(method, setting), 5, logarithmic=setting.logarithmic
                )
                assert len(values) > 1, setting.name
                assert tuple(map(setting.parse_value, values)) == values


def test_linear_and_logarithmic_spacing():
    settings = get_sweepable_settings("sr-swiva")
    windows = space_values(settings["window_ms"], 16, 256, 5, logarithmic=True)
    assert windows == (16, 32, 64, 128, 256)
    assert is_log_spaced(windows)
    assert space_values(settings["n_states"], 3, 1, 9, logarithmic=False) == (1, 2, 3)
    assert not is_log_spaced((1, 2, 3))
    with pytest.raises(InputError, match="above 0"):
        space_values(settings["spatial_weight"], 0, 1, 3, logarithmic=True)


def test_spread_is_the_range_or_the_wilson_interval():
    rows = [{"value": "=a", "seed": n, "sar_db": n**2, "perm_error": 100 * (n == 0)} for n in range(4)]
    table = as_table([*rows, {"value": "=a", "seed": 4, "error": "no"}])
    assert spread(table, "sar_db").loc["=a"].tolist() == [3.5, 0, 9]
    wilson = binomtest(1, 4).proportion_ci(method="wilson")
    assert spread(table, "perm_error").loc["=a"].tolist() == pytest.approx(
        [25, 100 * wilson.low, 100 * wilson.high]
    )
    heading, first = format_csv(table, "init").splitlines()[:2]
    assert heading.startswith("init,seed,")
    assert first.startswith("'=a,0,")

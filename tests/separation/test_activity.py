"""Given turns, stages, a method's own DOAs, and the DOA tracks."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from bsscore import METHODS, InputError, circle_array, separate
from bsscore.dsp.geometry import compute_angle_between_deg
from bsscore.dsp.tracking import track_directions
from bsscore.methods.declaration import Method
from bsscore.samples import load_dry
from tests.support.recordings import make_recording

SCENE = make_recording(n_sources=3, n_mics=3)


def run_plugin(monkeypatch, estimate_fields=None, **options):
    """Return the result of IVA as a guided plug-in with two stages, and what that received."""
    seen = SimpleNamespace(stages=[])

    def run_stages(task):
        seen.task, settings = task, METHODS["iva"].complete_settings({"iterations": 2, "window_ms": 32})
        METHODS["iva"].run(task.create_stage(0, 0.5, "first").create_stage(0, 1), **settings)
        stage = task.create_stage(0.5, 1, "outer").create_stage(0, 1, "second")
        return replace(METHODS["iva"].run(stage, **settings), **estimate_fields or {})

    monkeypatch.setitem(METHODS, "plugin", Method("plugin", "Plugin", run_stages, guided=True))
    progress = lambda step: seen.stages.append(step.stage)  # noqa: E731
    return separate(SCENE.samples, SCENE.rate, "plugin", progress=progress, **options), seen


def test_innermost_named_stage_labels_the_iterations(monkeypatch):
    result, seen = run_plugin(monkeypatch)
    assert seen.stages == ["first", "first", "second", "second"]
    assert result.stages == (("first", 1), ("second", 3))
    assert separate(SCENE.samples, SCENE.rate, "iva", iterations=2).stages == ()


@pytest.mark.parametrize(
    ("options", "order"), [({}, (0, 1, 2)), ({"n_sources": 2}, (0, 1)), ({"azimuths_deg": [150, 20]}, (2, 1))]
)
def test_doas_of_the_method_select_its_outputs(monkeypatch, options, order):
    azimuths_deg = [77.0, 25.0, 155.0]
    fields = {"azimuths_deg": azimuths_deg}
    result, _ = run_plugin(monkeypatch, fields, mic_positions_m=SCENE.mic_positions_m, **options)
    assert result.own_order == order
    assert result.estimated_azimuths_deg == [azimuths_deg[index] for index in order]


def test_turns_reach_the_method_and_fix_the_order(monkeypatch):
    geometry = {"mic_positions_m": SCENE.mic_positions_m, "azimuths_deg": [150, 20]}
    turns = [(1, 2, 9), (0, 0, 1), (0, 5, 6)]
    result, seen = run_plugin(monkeypatch, {"azimuths_deg": [20, 90, 150]}, activity=turns, **geometry)
    assert (seen.task.activity, seen.task.given_source_count) == (((0, 0, 1), (1, 2, 3)), 2)
    assert result.own_order == (0, 1)


@pytest.mark.parametrize(
    ("activity", "message"),
    [
        ([], "empty"),
        ([(0, 1)], "sequence of turns"),
        (7, "sequence of turns"),
        ([(0.5, 0, 1)], r"source_index of activity\[0\]"),
        ([(0, 0, 1), (1, 2, 1)], r"activity\[1\] has start_s=2"),
        ([(0, 0, np.nan)], "end_s=nan"),
        ([(1, 0, 1)], "no turn for source_index 0"),
        ([(0, 0, 1), (1, 900, 1000)], "no turn for source_index 1"),
        ([(0, 0, 1)], "2 sources requested but 1 sources in activity"),
    ],
)
def test_invalid_activity_raises_input_error(monkeypatch, activity, message):
    with pytest.raises(InputError, match=message):
        run_plugin(monkeypatch, activity=activity, n_sources=2)


def test_method_without_guidance_refuses_activity():
    with pytest.raises(InputError, match="iva cannot use activity"):
        separate(SCENE.samples, SCENE.rate, "iva", activity=[(0, 0, 1)])


def test_track_follows_a_moving_source_and_is_nan_outside_turns():
    positions, times_s = circle_array(4, 0.1), np.arange(20 * 16000) / 16000
    paths_deg = [320 + 4 * times_s, np.full(len(times_s), 170)]
    sources = np.array([np.resize(load_dry(name)[0], len(times_s)) for name in ("recipe", "saturn")])
    sources[1, times_s > 12] = 0
    samples = np.zeros((len(times_s), 4))
    for source, angles in zip(sources, np.radians(paths_deg), strict=True):
        for mic, (x, y, _) in enumerate(positions - positions[0]):
            samples[:, mic] += np.interp(
                times_s + (x * np.cos(angles) + y * np.sin(angles)) / 343, times_s, source
            )
    tracks = track_directions(samples, sources.T, 16000, positions, [(0, 0, 20), (1, 0, 12)])
    assert np.quantile(compute_angle_between_deg(tracks[0], 321 + 2 * np.arange(40)), 0.9) <= 2
    assert np.quantile(compute_angle_between_deg(tracks[1, :24], 170), 0.9) <= 2
    assert np.isnan(tracks[1, 24:]).all()

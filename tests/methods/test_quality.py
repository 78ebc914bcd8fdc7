"""Separation quality in simulated and measured rooms, and against pyroomacoustics."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import fftconvolve

from benchmarks.peers import separate_with_pyroomacoustics
from bsscore import METHODS, circle_array, find_directions, line_array, separate
from bsscore.dsp.doa import compute_spatial_spectrum
from bsscore.dsp.geometry import compute_angle_between_deg
from bsscore.methods import memory
from bsscore.samples import load_sample
from bsscore.simulate import random_scene
from tests.support.mixtures import (
    compute_sdr_improvement_db,
    for_each_room_type,
    get_geometry_arguments,
    make_simulated_scene,
)


@pytest.mark.parametrize(
    ("method", "peer_method", "options"), [("iva", "auxiva", {}), ("ilrma", "ilrma", {"n_bases": 2})]
)
@for_each_room_type
def test_sdr_matches_pyroomacoustics(make_scene, method, peer_method, options):
    improvements_db = []
    for scene in (make_scene("short", index) for index in range(5)):
        result = separate(
            scene.samples, 16000, method, window="hann", window_ms=128, hop_ms=32, iterations=50, **options
        )
        peer = separate_with_pyroomacoustics(scene, peer_method, 128)
        improvements_db.append(
            [compute_sdr_improvement_db(scene, result.sources), compute_sdr_improvement_db(scene, peer)]
        )
    mean_db, peer_mean_db = np.mean(improvements_db, axis=0)
    assert mean_db > peer_mean_db - 0.5 and peer_mean_db > 4


@pytest.mark.parametrize("method", [name for name in METHODS if name != "mpdr"])
def test_source_order_follows_the_given_doas(method):
    scene = random_scene(5, n_sources=2, seconds=6, rt60_s=(0.2, 0.25))
    for permutation in [0, 1], [1, 0]:
        permuted = replace(
            scene,
            azimuths_deg=np.array(scene.azimuths_deg)[permutation],
            references=scene.references[permutation],
        )
        result = separate(
            scene.samples,
            scene.rate,
            method,
            iterations=40,
            window_ms=128,
            **get_geometry_arguments(permuted),
        )
        assert compute_sdr_improvement_db(permuted, result.sources, in_order=True) > 3


@for_each_room_type
def test_oracle_steering_outperforms_plane_waves(make_scene):
    scene = make_scene("speech3", seconds=10)
    plane = separate(scene.samples, scene.rate, "mpdr", **get_geometry_arguments(scene))
    oracle = separate(scene.samples, scene.rate, "mpdr", steering="oracle", reference_images=scene.references)
    assert (
        compute_sdr_improvement_db(scene, oracle.sources, in_order=True)
        > compute_sdr_improvement_db(scene, plane.sources) + 2
    )


@pytest.mark.parametrize(("suite", "seconds"), [("speech3", 15), ("short", None), ("hall", None)])
@for_each_room_type
def test_auto_counts_the_sources_and_outperforms_fastmnmf(make_scene, suite, seconds, request):
    scene = make_scene(suite, seconds=seconds)
    result = separate(scene.samples, scene.rate)
    assert result.sources.shape[1] == len(scene.references)
    assert f"Counted {len(scene.references)} sources" in result.notes[0]
    if make_scene is make_simulated_scene and suite == "speech3":
        reason = "auto is 1.6 dB below FastMNMF on this scene; see docs/methods.md"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))
    baseline = separate(scene.samples, scene.rate, "fastmnmf", n_sources=len(scene.references), window_ms=512)
    assert (
        compute_sdr_improvement_db(scene, result.sources)
        > compute_sdr_improvement_db(scene, baseline.sources) + 1
    )


def test_auto_extracts_the_source_at_one_doa():
    scene = random_scene(2, mic_positions_m=circle_array(4, 0.05), seconds=6)
    for reference, azimuth in zip(scene.references, scene.azimuths_deg, strict=True):
        single_source = replace(scene, references=reference[None], azimuths_deg=[azimuth])
        assert (
            compute_sdr_improvement_db(
                single_source,
                separate(scene.samples, scene.rate, **get_geometry_arguments(single_source)).sources,
            )
            > 5
        )


def test_auto_filters_a_long_recording_in_segments(monkeypatch):
    scene = random_scene(3, n_sources=2, seconds=40)
    monkeypatch.setattr(memory, "_MAX_EXCERPT_S", 16)
    fractions = []
    result = separate(
        scene.samples,
        scene.rate,
        **get_geometry_arguments(scene),
        progress=lambda report: fractions.append(report.fraction),
    )
    assert "15 s from across" in result.notes[0] and fractions[-1] == 1
    for start in range(0, 40, 10):
        interval = slice(start * scene.rate, (start + 10) * scene.rate)
        segment = replace(scene, samples=scene.samples[interval], references=scene.references[:, interval])
        assert compute_sdr_improvement_db(segment, result.sources[interval], in_order=True) > 9


@pytest.mark.parametrize("method", ["fastmnmf", "auto"])
@for_each_room_type
def test_underdetermined_separation_of_three_talkers(make_scene, method):
    scene = make_scene("speech4", seconds=10)
    assert (
        compute_sdr_improvement_db(
            scene, separate(scene.samples[:, [0, 3]], scene.rate, method, n_sources=3).sources
        )
        > 4
    )


@pytest.mark.parametrize(
    ("method", "base_method", "harmful", "content", "array"),
    [
        ("sr-iva", "iva", {"spatial_weight": 0.02}, "speech", line_array(3, 0.01)),
        ("sr-swiva", "swiva", {"spatial_weight": 0.02}, "speech", line_array(3, 0.02)),
        ("oicr-ilrma", "ilrma", {"consistency_weight": 1e-6}, "speech", line_array(3, 0.02)),
        ("odcr-ilrma", "ilrma", {"consistency_weight": 1e4}, "music", line_array(2, 0.15)),
    ],
)
def test_default_weight_preserves_sdr_where_a_larger_one_reduces_it(
    method, base_method, harmful, content, array
):
    scenes = [random_scene([2, index], content=content, mic_positions_m=array) for index in range(6)]

    def compute_mean_improvement_db(name, **settings):
        runs = (
            separate(s.samples, s.rate, name, iterations=60, **get_geometry_arguments(s), **settings)
            for s in scenes
        )
        return np.mean(
            [compute_sdr_improvement_db(scene, run.sources) for scene, run in zip(scenes, runs, strict=True)]
        )

    assert (
        compute_mean_improvement_db(method)
        > compute_mean_improvement_db(base_method) - 0.3
        > compute_mean_improvement_db(method, **harmful)
    )


@for_each_room_type
def test_extraction_matches_the_sdr_of_the_full_method(make_scene):
    scene = make_scene("circle")
    full, extracted = (
        separate(scene.samples, 16000, "sr-swiva", extraction=extraction, **get_geometry_arguments(scene))
        for extraction in (False, True)
    )
    assert (
        compute_sdr_improvement_db(scene, extracted.sources, in_order=True)
        > compute_sdr_improvement_db(scene, full.sources) - 1
    )


@pytest.mark.parametrize(
    "options", [{"n_states": 1}, {}, {"init": "spg"}, {"extraction": "on"}, {"update": "iss"}]
)
def test_dereverberation_removes_a_late_echo(options):
    scene = random_scene(4, n_sources=2, mic_positions_m=circle_array(4, 0.05), seconds=8, rt60_s=(0.15, 0.2))
    echo = np.zeros((1537, 1))
    echo[[0, 1536], 0] = 1, 0.6
    reverberant = replace(scene, samples=fftconvolve(scene.samples, echo, axes=0)[: len(scene.samples)])
    plain, dereverberated = (
        separate(
            reverberant.samples,
            reverberant.rate,
            "sr-swiva",
            dereverb_taps=taps,
            iterations=24,
            **get_geometry_arguments(reverberant),
            **options,
        )
        for taps in (0, 3)
    )
    assert (
        compute_sdr_improvement_db(reverberant, dereverberated.sources)
        > compute_sdr_improvement_db(reverberant, plain.sources) + 2
    )


@for_each_room_type
def test_doas_are_estimated_on_a_circular_array(make_scene):
    scene = make_scene("circle", seconds=8)
    estimated_deg = find_directions(scene.samples, scene.rate, scene.mic_positions_m)
    assert compute_angle_between_deg(estimated_deg, sorted(scene.azimuths_deg)).max() <= 3


@pytest.mark.parametrize("name", ["talkers", "meeting"])
def test_spatial_spectrum_peaks_at_the_doas(name):
    scene = load_sample(name)
    azimuths, spectrum = compute_spatial_spectrum(scene.samples, scene.rate, scene.mic_positions_m)
    peaks = azimuths[
        (spectrum >= np.roll(spectrum, 1)) & (spectrum >= np.roll(spectrum, -1)) & (spectrum > 0.2)
    ]
    assert len(peaks) <= 2 * len(scene.azimuths_deg)
    assert max(compute_angle_between_deg(peaks, azimuth).min() for azimuth in scene.azimuths_deg) <= 8


def test_wrong_doas_give_a_warning():
    scene = load_sample("talkers")
    correct, mirrored, radians = (
        separate(
            scene.samples, scene.rate, "iva", mic_positions_m=scene.mic_positions_m, azimuths_deg=given
        ).notes
        for given in (scene.azimuths_deg, np.negative(scene.azimuths_deg), np.radians(scene.azimuths_deg))
    )
    assert correct == mirrored == ()
    assert "directions are in degrees" in radians[0]

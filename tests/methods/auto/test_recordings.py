"""`auto` and `cacgmm` on conversations, stereo, movement and other difficult recordings."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.signal import butter, sosfilt

from bsscore import circle_array, find_directions, line_array, separate
from bsscore.dsp.geometry import compute_angle_between_deg
from bsscore.methods import memory
from bsscore.metrics.diarization import compute_der
from bsscore.room import Room
from bsscore.samples import DRY_SOURCES, load_dry, load_sample
from bsscore.simulate import simulate_scene
from tests.support.mixtures import get_geometry_arguments, make_measured_scene

pytestmark = pytest.mark.slow
RATE = 16000
CIRCLE = circle_array(4, 0.1)


@cache
def load_voice(index):
    samples, rate = load_dry(DRY_SOURCES["speech"][index])
    assert rate == RATE
    return samples[:, 0]


def simulate(signals, azimuths_deg, positions=CIRCLE, snr_db=25, rt60_s=0.25):
    room = Room(
        size_m=(6.5, 5.5, 2.9),
        rt60_s=rt60_s,
        mic_positions_m=positions,
        array_at_m=(3.1, 2.6, 1.3),
        azimuths_deg=azimuths_deg,
        distances_m=(1.5,) * len(azimuths_deg),
    )
    return simulate_scene([(signal, RATE) for signal in signals], room, snr_db=snr_db)


def gate_voice(voice, intervals_s, duration_s):
    """The voice, repeated as needed, within the intervals only."""
    times_s = np.arange(duration_s * RATE) / RATE
    is_active = np.any([(start <= times_s) & (times_s < end) for start, end in intervals_s], axis=0)
    signal = np.zeros(len(times_s), np.float32)
    signal[is_active] = np.resize(load_voice(voice), is_active.sum())
    return signal


def compute_sdr_db(references, sources):
    """Images SDR of each (samples,) reference, matched one to one. A missed source scores 0."""
    errors = np.sum((references[:, None] - sources.T) ** 2, axis=2, dtype=float)
    sdr_db = 10 * np.log10(np.sum(references**2, axis=1, dtype=float)[:, None] / errors)
    scores, (rows, columns) = np.zeros(len(references)), linear_sum_assignment(sdr_db, maximize=True)
    scores[rows] = sdr_db[rows, columns]
    return scores


def check_separation(scene, min_sdr_db, references=None, **options):
    references = scene.references[:, :, 0] if references is None else references
    result = separate(scene.samples, scene.rate, **options)
    assert result.sources.shape[1] == len(references)
    assert compute_sdr_db(references, result.sources).min() > min_sdr_db
    return result


def test_conversation_with_more_talkers_than_microphones():
    scene = load_sample("conversation")
    assert compute_der(scene.activity, check_separation(scene, 12).activity) < 15


@pytest.mark.parametrize(("method", "min_sdr_db"), [("auto", 12), ("cacgmm", 6)])
def test_known_turns_set_the_source_order(method, min_sdr_db):
    scene = load_sample("conversation")
    turns = [((source + 1) % 3, start_s, end_s) for source, start_s, end_s in scene.activity]
    sources = separate(scene.samples, scene.rate, method, activity=turns).sources
    for source, reference in enumerate(scene.references[:, :, 0]):
        assert compute_sdr_db(reference[None], sources[:, [(source + 1) % 3]]) > min_sdr_db


def test_talker_with_one_short_turn_outside_the_excerpt_limit_gets_a_track(monkeypatch):
    monkeypatch.setattr(memory, "_MAX_EXCERPT_S", 20)
    first = gate_voice(0, [(start, start + 5) for start in range(0, 90, 10) if start != 70], 90)
    second = gate_voice(1, [(start, start + 5.5) for start in range(5, 90, 10)], 90)
    scene = simulate([first, second, gate_voice(2, [(71, 74.5)], 90)], (20, 140, 250), snr_db=None)
    images = scene.references * np.float32([1, 1, 0.3])[:, None, None]  # equally loud while active
    result = check_separation(replace(scene, samples=images.sum(axis=0), references=images), 12)
    [(_, start_s, end_s)] = [turn for turn in result.activity if turn[0] == 2]
    assert abs(start_s - 71) < 0.5 and abs(end_s - 74.5) < 0.7


@pytest.mark.parametrize(("late_voice", "n_sources"), [(0, 2), (2, 3)])
def test_a_new_position_keeps_the_track_only_for_the_same_voice(late_voice, n_sources):
    early, late = gate_voice(0, [(0, 5), (10, 15)], 40), gate_voice(late_voice, [(20, 25), (30, 35)], 40)
    other = gate_voice(1, [(start, start + 5) for start in range(5, 40, 10)], 40)
    scene = simulate([early, late, other], (30, 260, 140))
    images = scene.references[:, :, 0]
    check_separation(scene, 14, images if n_sources == 3 else np.stack([images[0] + images[1], images[2]]))


def test_swaying_talker_is_one_source_with_a_direction_track():
    phase = np.sin(2 * np.pi * 0.2 * np.arange(15 * RATE) / RATE)
    parts = [
        gate_voice(0, [(0, 15)], 15) * np.maximum(1 - 2 * abs(phase - at), 0) for at in np.linspace(-1, 1, 5)
    ]
    scene = simulate([*parts, gate_voice(1, [(0, 15)], 15)], (56, 58, 60, 62, 64, 200), snr_db=None)
    gains = np.float32([*(part.std() for part in parts), sum(parts).std()])
    images = scene.references * gains[:, None, None]
    references = np.stack([images[:5, :, 0].sum(axis=0), images[5, :, 0]])
    result = check_separation(
        replace(scene, samples=images.sum(axis=0)), 11, references, mic_positions_m=CIRCLE
    )
    np.testing.assert_allclose(np.sort(np.nanmedian(result.doa_tracks_deg, axis=1)), [60, 200], atol=5)


def test_three_concurrent_talkers_on_two_microphones_are_counted():
    scene = simulate(
        [gate_voice(n, [(0, 10)], 10) for n in range(3)], (35, 90, 145), line_array(2, 0.06), None
    )
    check_separation(scene, 6)
    check_separation(scene, 4, method="cacgmm", n_sources=3)


def test_noise_after_the_speech_does_not_lower_the_sdr():
    voices = [gate_voice(n, [(0, 10)], 70) for n in range(2)]
    scene = simulate(voices, (30, 150), snr_db=10)
    references, speech = scene.references[:, :, 0], slice(10 * RATE)
    alone_db = compute_sdr_db(references[:, speech], separate(scene.samples[speech], RATE).sources).mean()
    assert compute_sdr_db(references, separate(scene.samples, RATE).sources).mean() > alone_db - 1


def test_one_talker_gives_one_source():
    check_separation(simulate([load_voice(0)[: 5 * RATE]], (90,), snr_db=40), 25)


def test_instantaneous_mixture_is_inverted_exactly():
    images = np.stack(
        [gate_voice(n, [(0, 6)], 6)[:, None] * gains for n, gains in enumerate([(1, 0.3), (-0.4, 1)])]
    )
    assert compute_sdr_db(images[:, :, 0], separate(images.sum(axis=0), RATE).sources).min() > 30


def test_stationary_sources_are_separated_by_their_directions():
    noise = np.random.default_rng(0).standard_normal((2, 6 * RATE))
    bands = (
        butter(2, cutoff_hz, kind, fs=RATE, output="sos")
        for cutoff_hz, kind in [(900, "low"), (2000, "high")]
    )
    scene = simulate(list(map(sosfilt, bands, noise, strict=True)), (30, 150), rt60_s=0.15)
    assert "stationary" in check_separation(scene, 7, **get_geometry_arguments(scene)).notes[0]


def test_find_directions_counts_the_talkers_of_a_conversation():
    voices = [gate_voice(n, [(4 * n, 4 * n + 4.5)], 13) for n in range(3)]
    scene, fractions = simulate(voices, (20, 140, 250)), []
    found_deg = find_directions(
        scene.samples, RATE, CIRCLE, progress=lambda step: fractions.append(step.fraction)
    )
    assert compute_angle_between_deg(found_deg, scene.azimuths_deg).max() <= 4
    assert fractions == sorted(fractions) and len(fractions) > 10


@pytest.mark.parametrize(("suite", "min_sdr_db"), [("interview", 11), ("stereo3", 7), ("sway", 5)])
def test_measured_suites(suite, min_sdr_db):
    check_separation(make_measured_scene(suite, 2), min_sdr_db)

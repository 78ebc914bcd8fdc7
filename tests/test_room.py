import numpy as np
import pyroomacoustics as pra
import pytest
from scipy.signal import csd, welch

from bsscore import InputError, circle_array, line_array
from bsscore.room import Room, create_random_room, generate_diffuse_noise, simulate_responses

RATE = 16000


def make_room(**overrides):
    defaults = {
        "size_m": (6, 5, 3),
        "rt60_s": 0.3,
        "mic_positions_m": line_array(2, 0.5),
        "array_at_m": (2.8, 2.1, 1.4),
        "azimuths_deg": (40,),
        "distances_m": (1.5,),
    }
    return Room(**defaults | overrides)


def simulate_first_response(room):
    return simulate_responses(room, RATE, np.random.default_rng(0))[0]


@pytest.mark.parametrize(
    ("size_m", "rt60_s"), [((6, 5, 3), 0.3), ((6, 5, 3), 1.2), ((4.5, 4, 2), 5), ((50, 50, 50), 5)]
)
def test_the_response_decays_at_the_rt60(size_m, rt60_s):
    response = simulate_first_response(make_room(size_m=size_m, rt60_s=rt60_s))
    assert pra.experimental.measure_rt60(response[:, 0], RATE, decay_db=30) == pytest.approx(rt60_s, rel=0.15)


def test_diffuse_tail_power_matches_the_image_source_method():
    room = make_room(size_m=(5, 4.5, 4), rt60_s=0.6)
    volume, surface = 90, 2 * (22.5 + 20 + 18)
    absorption = 1 - np.exp(-0.161 * volume / (surface * 0.6))  # Eyring
    reference_room = pra.ShoeBox(room.size_m, fs=RATE, materials=pra.Material(absorption), max_order=30)
    reference_room.add_microphone_array(room.mic_coordinates_m.T).add_source(
        room.source_coordinates_m[0]
    ).compute_rir()
    late = slice(1600, 2800)
    actual_power, expected_power = (
        welch(h[late], RATE)[1][8:100].sum()
        for h in (simulate_first_response(room)[:, 0], reference_room.rir[0][0])
    )
    # A shoebox decays a little slower than Eyring's formula predicts.
    assert 10 * np.log10(actual_power / expected_power) == pytest.approx(0, abs=2)


@pytest.mark.parametrize("azimuth_deg", [0, 60, 90, 180])
def test_inter_microphone_delay_matches_the_azimuth(azimuth_deg):
    arrivals = simulate_first_response(
        make_room(rt60_s=0, azimuths_deg=(azimuth_deg,), distances_m=(2.5,))
    ).argmax(axis=0)
    assert arrivals[1] - arrivals[0] == pytest.approx(
        0.5 * np.cos(np.radians(azimuth_deg)) / 343 * RATE, abs=1
    )


def test_diffuse_noise_has_the_coherence_of_a_diffuse_field():
    noise = generate_diffuse_noise(line_array(2, 0.1), 10 * RATE, RATE, np.random.default_rng(0))
    frequencies_hz, cross_spectrum = csd(*noise.T, RATE, nperseg=128)
    kd = 2 * np.pi * frequencies_hz[2:] / 343 * 0.1
    np.testing.assert_allclose(
        (cross_spectrum.real / welch(noise[:, 0], RATE, nperseg=128)[1])[2:], np.sin(kd) / kd, atol=0.08
    )
    assert noise.std() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"size_m": (600, 500, 300)}, "2 to 50 metres"),
        ({"size_m": (np.nan, 5, 3)}, "2 to 50 metres"),
        ({"rt60_s": 300}, "0 to 5 seconds"),
        ({"distances_m": (9,)}, "Source 1 is outside"),
        ({"distances_m": (np.nan,)}, "Source 1 is outside"),
        ({"distances_m": (-1,)}, "positive"),
        ({"array_at_m": (0.2, 2, 1)}, "Microphone 2 is outside"),
        ({"azimuths_deg": (0,), "distances_m": (0.25,)}, "of microphone 1"),
        ({"distances_m": (1, 1)}, "one distance for each"),
    ],
)
def test_invalid_room_is_rejected(overrides, message):
    with pytest.raises(InputError, match=message):
        simulate_first_response(make_room(**overrides))


@pytest.mark.parametrize("positions", [line_array(3, 0.03), line_array(4, 1.0), circle_array(6, 1.0)])
def test_random_rooms_respect_min_gap_deg(positions):
    for seed in range(50):
        room = create_random_room(
            positions, 4, np.random.default_rng(seed), rt60_s=(0.2, 0.4), min_gap_deg=45
        )
        room.validate_geometry()
        azimuths_deg = np.sort(room.azimuths_deg)
        assert np.diff(azimuths_deg, append=azimuths_deg[0] + 360).min() > 44.85
        assert 0.2 <= room.rt60_s <= 0.4
        assert positions[:, 1].any() or 10 <= azimuths_deg[0] <= azimuths_deg[-1] <= 170

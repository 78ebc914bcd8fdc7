import numpy as np
import pytest
from scipy.signal import butter, get_window, sosfilt

from bsscore.report.tracks import CHUNK_S, Track, TrackRegistry
from tests.support.comparisons import RATE, make_noise


def decode_tile(data):
    _, _, n_columns, n_bins, peak_db = np.frombuffer(data[:20], "<i4")
    return peak_db - np.frombuffer(data[20:], np.uint8).reshape(n_columns, n_bins)


@pytest.mark.parametrize("level", [1e-6, 1, 32768])
def test_chunks_concatenate_to_the_signal_at_any_level(level):
    signal = level * make_noise(seconds=2 * CHUNK_S + 1)[:, 0]
    track = Track(signal, RATE)
    decoded = np.frombuffer(b"".join(track.encode_chunk(index) for index in range(3)), "<i2")
    assert np.abs(decoded / 32767 * track.peak - signal).max() < 2e-5 * np.abs(signal).max()


def test_chunks_at_a_low_rate_are_upsampled_without_seams():
    def create_tone(rate):
        return np.sin(2 * np.pi * 313.7 * np.arange(11 * rate) / rate)

    track = Track(create_tone(1500), 1500)
    decoded = np.frombuffer(b"".join(track.encode_chunk(index) for index in range(3)), "<i2")
    assert np.abs(decoded / 32767 - create_tone(9000))[200:-200].max() < 0.005


@pytest.mark.parametrize(
    ("cutoff_hz", "noise", "is_gated"), [(4000, 0, False), (4000, 1e-2, True), (500, 0, True)]
)
def test_the_band_ends_just_above_the_sound(cutoff_hz, noise, is_gated):
    white, hiss = np.random.default_rng(0).normal(size=(2, 4 * 48000))
    gate = np.arange(len(white)) // 12000 % 3 == 0 if is_gated else 1
    signal = sosfilt(butter(24, cutoff_hz, fs=48000, output="sos"), white * gate) + noise * hiss
    assert cutoff_hz < Track(signal, 48000).band_hz < max(1.7 * cutoff_hz, 1201)
    assert Track(white, 48000).band_hz == Track(0 * white, 48000).band_hz == 24000


def test_a_tile_is_the_fourier_transform_at_each_column():
    signal = make_noise()[:, 1]
    actual = decode_tile(Track(signal, RATE).encode_tile(4000, 5600, 16))
    frames = [signal[centre - 256 : centre + 256] for centre in range(4050, 5600, 100)]
    expected = 20 * np.log10(np.abs(np.fft.rfft(frames * get_window("hann", 512))))
    assert np.abs(actual - expected).max() < 0.51


def test_zooming_in_resolves_bursts_that_the_overview_merges():
    signal = np.zeros(60 * RATE, np.float32)
    signal[[30 * RATE + 400, 30 * RATE + 1200]] = 1
    track = Track(signal, RATE)

    def count_bursts(tile):
        is_active = decode_tile(tile)[:, 10] > -20
        return np.count_nonzero(is_active[1:] & ~is_active[:-1])

    assert count_bursts(track.encode_tile(0, len(signal), 256)) == 1
    assert count_bursts(track.encode_tile(29 * RATE, 31 * RATE, 256)) == 2


def test_the_error_tile_shows_the_difference():
    reference, error = make_noise(2).T
    actual = Track(reference + 0.01 * error, RATE).encode_tile(0, RATE, 32, subtrahend=Track(reference, RATE))
    assert (
        np.abs(decode_tile(actual) - (decode_tile(Track(error, RATE).encode_tile(0, RATE, 32)) - 40)).max()
        <= 1
    )


def test_a_zero_signal_encodes_as_silence():
    track = Track(np.zeros(100, np.float32), RATE)
    assert track.encode_chunk(0) == bytes(200)
    assert max(track.normalised_envelope) == 0
    assert decode_tile(track.encode_tile(0, 100, 4)).max() < -700


def test_only_a_view_of_the_same_buffer_reuses_a_track():
    sources = make_noise()
    first = TrackRegistry(RATE)
    reused, unused = first.add(sources[:, 0]), first.add(sources[:, 1])
    second = TrackRegistry(RATE, first)
    assert second.add(sources[:, 0]) is reused
    assert second.add(sources[:, 0].copy()) is not reused
    assert TrackRegistry(RATE).add(sources[:, 0]).id != reused.id
    assert unused.id not in second.finalise()

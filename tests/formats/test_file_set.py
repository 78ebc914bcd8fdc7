import struct

import numpy as np
import pytest

from bsscore import InputError
from bsscore.audio import Selection, encode_wav, read_selection, read_uploads
from bsscore.samples import load_sample
from bsscore.util.provenance import get_provenance

RATE = 16000
TALKERS, DUO = load_sample("talkers").samples, load_sample("duo").samples
NOISE = np.random.default_rng(0).normal(0, 1e-3, (len(TALKERS), 2)).astype(np.float32)


def encode_bwf(samples, start_s=None):
    data = encode_wav(samples, RATE)
    if start_s is None:
        return data
    bext = bytes(338) + struct.pack("<Q", round((50_000 + start_s) * RATE)) + bytes(256)
    body = b"WAVEbext" + struct.pack("<I", len(bext)) + bext + data[12:]
    return b"RIFF" + struct.pack("<I", len(body)) + body


def read_files(*contents):
    samples, _ = read_uploads([(f"{n}.wav", data) for n, data in enumerate(contents, start=1)])
    return samples, " ".join(get_provenance(samples).notes)


@pytest.mark.parametrize(
    "parts",
    [np.split(TALKERS, 2), np.split(TALKERS[:, 0], 3), [TALKERS[:, :2], DUO], np.split(NOISE[:, [0, 0]], 2)],
    ids=["split take", "mono parts", "two takes", "stationary"],
)
def test_files_from_different_times_are_not_stacked(parts):
    with pytest.raises(InputError, match="not recorded at the same time"):
        read_files(*map(encode_bwf, parts))


def test_many_mixtures_of_the_same_sources_are_not_stacked():
    with pytest.raises(InputError, match="20 multichannel files look like separate recordings"):
        read_files(*[encode_bwf(DUO[:RATE])] * 20)


def test_microphones_that_record_a_regular_beat_belong_together():
    beat = NOISE[:, :1] * np.exp(-(np.arange(len(NOISE)) % 4000) / 400)[:, None]
    channels = np.hstack([beat, np.roll(beat, 5)]) + 0.01 * np.roll(NOISE, 7)[::-1]
    assert read_files(*map(encode_bwf, channels.T))[0].shape == channels.shape
    with pytest.raises(InputError, match="not recorded at the same time"):
        read_files(*map(encode_bwf, np.split(channels, 2)))


def test_consecutive_parts_of_a_loop_are_not_two_recorders():
    loop = np.tile(DUO[RATE : 4 * RATE], (3, 1))[: 7 * RATE]
    with pytest.raises(InputError, match="not recorded at the same time"):
        read_uploads([(f"song_00{n}.wav", encode_bwf(part)) for n, part in enumerate(np.split(loop, 2))])


def test_dead_and_noisy_microphones_stay_in_the_set():
    channels = [NOISE[:, 0], TALKERS[:, 0], 0 * NOISE[:, 0], TALKERS[:, 2] + 30 * NOISE[:, 1]]
    samples, notes = read_files(*map(encode_bwf, channels))
    np.testing.assert_array_equal(samples, np.column_stack(channels))
    assert not notes


@pytest.mark.parametrize("offset_s", [0.01, 0.25, 5])
def test_bwf_timestamps_align_recorders_to_the_sample(offset_s, tmp_path):
    offset = round(offset_s * RATE)
    late, notes = read_files(encode_bwf(TALKERS[:, :2], 0), encode_bwf(TALKERS[offset:, 2], offset_s))
    np.testing.assert_array_equal(late[offset:], TALKERS[offset:])
    assert f"2.wav starts {offset_s:.3f} s after 1.wav, according to its BWF timestamp" in notes
    (tmp_path / "1.wav").write_bytes(encode_bwf(TALKERS[offset:, :2], offset_s))
    (tmp_path / "2.wav").write_bytes(encode_bwf(TALKERS[:, 2], 0))
    np.testing.assert_array_equal(read_selection(tmp_path, Selection(1))[0], TALKERS[offset + RATE :])


@pytest.mark.parametrize("clock_error_s", [0.5, 3600])
def test_sound_overrules_a_wrong_timestamp(clock_error_s):
    samples, notes = read_files(encode_bwf(TALKERS[:, :2], 0), encode_bwf(TALKERS[:, 2], clock_error_s))
    np.testing.assert_array_equal(samples, TALKERS)
    assert not notes


def test_timestamps_expose_consecutive_parts_without_sound():
    with pytest.raises(InputError, match="not recorded at the same time"):
        read_files(encode_bwf(NOISE[:, 0], 0), encode_bwf(NOISE[:, 1], len(NOISE) / RATE))


def test_large_offset_is_found_from_the_sound():
    samples, notes = read_files(encode_bwf(TALKERS[:, :2]), encode_bwf(TALKERS[4 * RATE :, 2]))
    np.testing.assert_array_equal(samples[4 * RATE :], TALKERS[4 * RATE :])
    assert "4.000 s after 1.wav, according to its sound" in notes


def test_results_of_an_earlier_run_are_not_channels(tmp_path):
    for name in ("source_1.wav", "source_2.wav", "residual.wav", "run.json", "take.wav"):
        (tmp_path / name).write_bytes(encode_wav(DUO if name == "take.wav" else DUO[:, 0], RATE))
    samples, _ = read_selection(tmp_path)
    np.testing.assert_array_equal(samples, DUO)
    assert "residual.wav, source_1.wav, source_2.wav" in get_provenance(samples).notes[0]
    (tmp_path / "take.wav").unlink()
    with pytest.raises(InputError, match="results of an earlier run"):
        read_selection(tmp_path)

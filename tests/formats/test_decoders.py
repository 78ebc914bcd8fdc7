import io
import struct
import zipfile

import av
import numpy as np
import pytest
import soundfile

import bsscore
from bsscore import InputError
from bsscore.audio import decode_audio, read_audio, read_uploads
from bsscore.util.provenance import get_provenance
from tests.support.recordings import RATE, make_recording

PCM = np.random.default_rng(0).integers(-9000, 9000, (3 * RATE, 6), np.int16)
SAMPLES = PCM / np.float32(32768)


def encode(samples, container="WAV", subtype="PCM_16"):
    file = io.BytesIO()
    soundfile.write(file, samples, RATE, subtype, format=container)
    return file.getvalue()


def encode_tracks(channel_counts, languages=("und", "und", "und")):
    file, columns = io.BytesIO(), iter(np.tile(PCM, 2).T)
    with av.open(file, "w", format="mov") as container:
        layouts = [{1: "mono", 2: "stereo", 6: "5.1"}[count] for count in channel_counts]
        streams = [container.add_stream("pcm_s16le", RATE, layout=layout) for layout in layouts]
        for stream, language in zip(streams, languages, strict=False):
            stream.metadata["language"] = language
        for stream, layout, count in zip(streams, layouts, channel_counts, strict=True):
            track = np.column_stack([next(columns) for _ in range(count)])
            frame = av.AudioFrame.from_ndarray(track.reshape(1, -1), "s16", layout)
            frame.rate, frame.pts = RATE, 0
            container.mux(stream.encode(frame) + stream.encode())
    return file.getvalue()


def assert_decodes_to(data, expected, note=None):
    samples, _ = decode_audio(data)
    np.testing.assert_array_equal(samples, expected)
    assert [note in text for text in get_provenance(samples).notes] == ([True] if note else [])


@pytest.mark.parametrize(("subtype", "valid_bits"), [("PCM_32", 24), ("PCM_24", 16), ("PCM_24", 20)])
def test_samples_narrower_than_their_container_are_exact(subtype, valid_bits):
    data = bytearray(encode(PCM, "WAVEX", subtype))
    struct.pack_into("<H", data, 38, valid_bits)
    assert_decodes_to(bytes(data), SAMPLES)


@pytest.mark.parametrize(("container", "subtype"), [("NIST", "PCM_16"), ("AU", "PCM_24"), ("CAF", "ALAC_16")])
def test_libsndfile_formats_keep_their_order_and_length(container, subtype):
    assert_decodes_to(encode(PCM // 64, container, subtype), (PCM // 64) / np.float32(32768))


@pytest.mark.parametrize("container", ["WAV", "WAVEX", "RF64", "W64", "AIFF", "AU", "CAF"])
@pytest.mark.parametrize("n_declared", [0, RATE])
def test_stale_header_does_not_limit_the_length(container, n_declared):
    stale, complete = encode(PCM[:n_declared], container, "PCM_24"), encode(PCM, container, "PCM_24")
    note = "declares 1.00 s, but the file contains 3.00 s" if n_declared else None
    assert_decodes_to(stale + complete[len(stale) :], SAMPLES, note)


@pytest.mark.parametrize(
    "tail", [b"LIST\x0c\0\0\0INFOISFT\0\0\0\0", b"ID3\x03" + bytes(90), b"TAG" + bytes(125), bytes(512)]
)
def test_trailing_metadata_is_not_audio(tail):
    assert_decodes_to(encode(PCM) + tail, SAMPLES)


@pytest.mark.parametrize("size", [0x7FFFF000 // 6 * 6, 0x80000000, 0xFFFFFFFF])
def test_placeholder_size_is_not_a_truncation(size):
    data = encode(PCM[:, :3])
    assert_decodes_to(data[:40] + struct.pack("<I", size) + data[44:], SAMPLES[:, :3])


@pytest.mark.parametrize("channel_counts", [(2, 2, 2), (1, 1, 1), (2, 1)])
def test_tracks_of_one_array_are_stacked(channel_counts):
    assert_decodes_to(encode_tracks(channel_counts), SAMPLES[:, : sum(channel_counts)])


def test_alternative_tracks_are_listed_and_can_be_selected(tmp_path):
    with pytest.raises(InputError, match=r"track 1, channels 1-2 \(.*eng.*track 2, channels 3-4 \(.*fra"):
        decode_audio(encode_tracks((2, 2), ("eng", "fra")))
    (tmp_path / "film.mov").write_bytes(encode_tracks((2, 6)))
    with pytest.raises(InputError, match="track 2, channels 3-8"):
        read_audio(tmp_path / "film.mov")
    np.testing.assert_array_equal(read_audio(tmp_path / "film.mov", channels=[3, 2])[0], SAMPLES[:, [3, 2]])


@pytest.mark.parametrize("subtype", ["VORBIS", "OPUS"])
@pytest.mark.parametrize("n_channels", range(2, 9))
def test_ogg_channel_order_is_ambiguous_until_specified(n_channels, subtype):
    frequencies_hz = 40 + 10 * np.arange(n_channels)  # low enough for the LFE channel
    data = encode(0.3 * np.sin(2 * np.pi * np.arange(RATE)[:, None] * frequencies_hz / RATE), "OGG", subtype)
    stored, rate = read_uploads([("take.ogg", data)], "stored")
    assert np.abs(np.fft.rfft(stored, rate, axis=0)).argmax(axis=0).tolist() == frequencies_hz.tolist()
    assert not get_provenance(stored).order_ambiguity
    default, _ = decode_audio(data)
    assert bool(get_provenance(default).order_ambiguity) != np.array_equal(default, stored)


def test_reading_problems_reach_separate():
    scene = make_recording(n_mics=3)
    samples, _ = decode_audio(encode(scene.samples, "OGG", "VORBIS"))
    with pytest.raises(InputError, match=r"channel order .* is ambiguous"):
        bsscore.separate(samples, RATE, "iva", mic_positions_m=scene.mic_positions_m)
    samples, _ = decode_audio(encode(scene.samples)[:-6000])
    assert "is truncated" in bsscore.separate(samples[800:], RATE, "iva", iterations=1).notes[0]


@pytest.mark.parametrize("container", ["WAV", "FLAC", "CAF", "MP3", "OGG", "MOV"])
def test_selection_equals_a_slice_of_the_whole(container, tmp_path, monkeypatch):
    path = tmp_path / "take"
    path.write_bytes(encode_tracks((1, 1)) if container == "MOV" else encode(SAMPLES[:, :2], container, None))
    whole, _ = read_audio(path)
    monkeypatch.setenv("BSSCORE_MAX_SAMPLES", "9000")
    np.testing.assert_array_equal(
        read_audio(path, start_s=1.7, end_s=2.2, channels=[1, 0])[0], whole[13600:17600, ::-1]
    )
    np.testing.assert_array_equal(read_audio(path, start_s=2, end_s=99, channels=[1])[0], whole[16000:, 1:])
    with pytest.raises(InputError, match="no audio from 4 s"):
        read_audio(path, start_s=4)


def test_unsupported_input_is_named():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        writer.writestr("take.wav", encode(PCM))
    for name, data, message in [
        ("take.wav", archive.getvalue(), "is a ZIP archive"),
        ("take.wv", b"wvpk" + bytes(99), "WavPack format, which is not supported"),
        ("take.raw", PCM.tobytes(), "headerless PCM.*ffmpeg -f s16le"),
        ("take.bin", bytes(9999), "not supported.*ffmpeg -f s16le"),
    ]:
        with pytest.raises(InputError, match=message):
            decode_audio(data, name)

import csv
import io
import struct
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile

from bsscore import InputError, audio
from bsscore.audio import audio_files, decode_audio, encode_wav, read_audio, read_uploads
from bsscore.formats import decoders
from bsscore.util.provenance import get_provenance

DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"
requires_shared_data = pytest.mark.skipif(not DATA_DIRECTORY.is_dir(), reason="../shared/data is missing")


def generate_noise(n_samples, n_channels, seed=0):
    return np.random.default_rng(seed).uniform(-0.5, 0.5, (n_samples, n_channels)).astype(np.float32)


def encode_with_soundfile(samples, container, subtype=None, rate=8000):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format=container, subtype=subtype)
    return file.getvalue()


@pytest.fixture
def decoded_frames(monkeypatch):
    """The length of every frame that gets decoded."""
    lengths, iterate_frames = [], decoders._iterate_frames

    def record_frames(*arguments):
        for frame in iterate_frames(*arguments):
            lengths.append(frame.samples)
            yield frame

    monkeypatch.setattr(decoders, "_iterate_frames", record_frames)
    return lengths


@requires_shared_data
def test_files_from_recorders_phones_and_editors_match_their_manifest():
    rows = list(csv.DictReader((DATA_DIRECTORY / "formats" / "files.csv").read_text().splitlines()))
    assert len(rows) >= 18
    for row in rows:
        samples, rate = read_audio(DATA_DIRECTORY / "formats" / row["file"])
        listed_rate, opus = int(row["sample_rate"]), row["file"].endswith(".opus")
        assert rate == (48000 if opus else listed_rate), row["file"]
        assert not get_provenance(samples).notes, row["file"]
        assert samples.shape[1] == int(row["channels"]), row["file"]
        assert round(len(samples) * listed_rate / rate) == int(row["frames"]), row["file"]
        assert np.sqrt(np.mean(samples.astype(float) ** 2)) == pytest.approx(float(row["rms"]), rel=0.005)


@requires_shared_data
def test_real_per_microphone_files_match_soundfile():
    directory = DATA_DIRECTORY / "real" / "one-file-per-mic"
    expected = np.column_stack([soundfile.read(directory / f"Array1-{n}.wav")[0] for n in range(1, 9)])
    np.testing.assert_array_equal(read_audio(directory)[0], expected)


@pytest.mark.parametrize("n_channels", [1, 3, 8, 32, 64])
@pytest.mark.parametrize(
    ("container", "subtype"),
    [
        ("WAV", "PCM_U8"),
        ("WAVEX", "PCM_24"),
        ("RF64", "DOUBLE"),
        ("W64", "PCM_32"),
        ("AIFF", "PCM_16"),
        ("CAF", "FLOAT"),
    ],
)
def test_samples_and_channel_order_equal_soundfiles(container, subtype, n_channels):
    data = encode_with_soundfile(generate_noise(3001, n_channels), container, subtype)
    samples, rate = decode_audio(data)
    assert (rate, samples.dtype, samples.flags.writeable) == (8000, np.float32, True)
    np.testing.assert_allclose(samples, soundfile.read(io.BytesIO(data), always_2d=True)[0], atol=1e-7)


@pytest.mark.parametrize(
    ("container", "codec"), [("webm", "libopus"), ("matroska", "flac"), ("adts", "aac"), ("mov", "pcm_s24le")]
)
def test_browser_and_camera_containers_decode(container, codec):
    tones = 0.3 * np.sin(np.arange(48000)[:, None] * [0.05, 0.11], dtype=np.float32) * np.float32([1, 0.5])
    file = io.BytesIO()
    with av.open(file, "w", format=container) as output:
        stream = output.add_stream(codec, rate=48000)
        frame = av.AudioFrame.from_ndarray(tones.reshape(1, -1), format="flt", layout="stereo")
        frame.rate, frame.pts = 48000, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])
    samples, rate = decode_audio(file.getvalue())
    assert (rate, len(samples)) == (48000, pytest.approx(48000, abs=2048))
    np.testing.assert_allclose(samples.std(axis=0), tones.std(axis=0), rtol=0.05)


@pytest.mark.parametrize("size", [0, 2**32 - 1])
def test_wav_with_unset_length_field_decodes_completely(size):
    data = encode_with_soundfile(generate_noise(8000, 2), "WAV")
    unfinished = data[:4] + struct.pack("<I", size) + data[8:40] + struct.pack("<I", size) + data[44:]
    np.testing.assert_array_equal(decode_audio(unfinished)[0], decode_audio(data)[0])


def test_out_of_range_sample_rate_is_rejected():
    with pytest.raises(InputError, match="rate of 5 Hz"):
        decode_audio(encode_with_soundfile(generate_noise(100, 2), "WAV", rate=5))


def test_float_wav_does_not_clip():
    samples = generate_noise(100, 2) * 65536
    np.testing.assert_array_equal(decode_audio(encode_wav(samples, 44100))[0], samples)


def test_write_beyond_file_size_limit_raises_os_error(tmp_path):
    resource = pytest.importorskip("resource")
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, original_limits[1]))
    try:
        with pytest.raises(OSError, match="disk may be full"):
            audio.write_wav(tmp_path / "take.wav", generate_noise(8000, 2), 8000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


def test_cp1252_metadata_does_not_affect_decoding():
    data = encode_with_soundfile(generate_noise(800, 2), "WAV")
    tags = b"LIST" + struct.pack("<I", 20) + b"INFOINAM" + struct.pack("<I", 8) + "Größe !\0".encode("cp1252")
    np.testing.assert_array_equal(decode_audio(data[:36] + tags + data[36:])[0], decode_audio(data)[0])


def test_per_microphone_files_are_in_natural_sort_order(tmp_path):
    samples, names = generate_noise(8000, 4), ["Mic1.WAV", "mic2.wav", "mic03.wav", "mic10.wav"]
    files = [(name, encode_wav(samples[: 8000 - 9 * n, n], 8000)) for n, name in enumerate(names)]
    for name, data in [*files, ("._mic1.wav", b"resource fork"), ("notes.txt", b"take 3")]:
        (tmp_path / name).write_bytes(data)
    assert [path.name for path in audio_files(tmp_path)] == names
    listed = [tmp_path / name for name in sorted(names)]
    with pytest.warns(audio.ReadingWarning, match=r"0\.003 s \(27 samples\) was cut .* of mic10"):
        recordings = read_audio(tmp_path), read_audio(listed), read_uploads(files[::-1])
    for joined, _ in recordings:
        np.testing.assert_array_equal(joined, samples[:7973])


def test_rate_or_duration_mismatch_names_both_files():
    first = ("a.wav", encode_wav(generate_noise(24000, 1), 8000))
    with pytest.raises(InputError, match=r"b\.wav is at 16000 Hz and a\.wav at 8000 Hz"):
        read_uploads([first, ("b.wav", encode_wav(generate_noise(24000, 1), 16000))])
    with pytest.raises(InputError, match=r"b\.wav lasts 0\.5 s and a\.wav 3\.0 s"):
        read_uploads([first, ("b.wav", encode_wav(generate_noise(4000, 1), 8000))])


@pytest.mark.parametrize("container", ["WAV", "FLAC", "OGG", "AIFF"])
def test_truncated_header_is_rejected(container):
    for size in (0, 3, 12, 30, 44):
        with pytest.raises(InputError, match=r"take\.x (is not an audio file: it is|.*is truncated before)"):
            decode_audio(encode_with_soundfile(generate_noise(8000, 2), container)[:size], "take.x")


@pytest.mark.parametrize("container", ["WAV", "RF64", "W64", "AU", "NIST", "CAF", "FLAC", "AIFF", "MP3"])
def test_truncated_audio_data_decodes_to_a_prefix(container):
    data = encode_with_soundfile(generate_noise(80000, 2), container)
    complete, truncated = decode_audio(data)[0], decode_audio(data[: len(data) // 2 + 1])[0]
    assert 30000 < len(truncated) < 45000
    (note,) = get_provenance(truncated).notes
    assert f"declares 10.00 s, but it contains {len(truncated) / 8000:.2f} s" in note
    np.testing.assert_array_equal(truncated[:30000], complete[:30000])


@pytest.mark.parametrize("container", ["FLAC", "OGG"])
def test_interior_corruption_is_rejected(container):
    data = bytearray(encode_with_soundfile(generate_noise(80000, 2), container))
    middle = len(data) // 2
    data[middle : middle + 9000] = bytes(9000)
    with pytest.raises(InputError, match="damaged"):
        decode_audio(bytes(data))


@pytest.mark.parametrize("container", ["WAV", "FLAC", "OGG", "MP3", "CAF"])
def test_corrupt_header_decodes_or_raises_input_error(container):
    rng, data = (
        np.random.default_rng(0),
        np.frombuffer(encode_with_soundfile(generate_noise(4000, 2), container), np.uint8),
    )
    rejection_count = 0
    for _ in range(60):
        damaged = data.copy()
        damaged[rng.integers(0, 60, 3)] = rng.integers(0, 256, 3)
        try:
            assert decode_audio(damaged.tobytes())[0].ndim == 2
        except InputError:
            rejection_count += 1
    assert rejection_count or container == "MP3"


def test_a_playlist_does_not_open_the_file_it_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("other.wav").write_bytes(encode_wav(generate_noise(800, 2), 8000))
    Path("list.wav").write_text("ffconcat version 1.0\nfile other.wav\n")
    with av.open("list.wav") as unrestricted:
        assert next(unrestricted.decode(audio=0)).samples
    with pytest.raises(InputError, match="not an audio file"):
        read_audio("list.wav")
    with pytest.raises(InputError, match="not an audio file"):
        decode_audio(Path("list.wav").read_bytes())


def test_missing_or_empty_source_is_rejected(tmp_path):
    for source, message in [
        (tmp_path / "missing.wav", "Cannot read"),
        (tmp_path, "no audio files"),
        ([], "No audio"),
    ]:
        with pytest.raises(InputError, match=message):
            read_audio(source)


def test_header_over_the_limit_is_rejected_before_decoding(monkeypatch, decoded_frames):
    monkeypatch.setenv("BSSCORE_MAX_SAMPLES", "20000")
    with pytest.raises(InputError, match=r"too long.*BSSCORE_MAX_SAMPLES"):
        decode_audio(encode_with_soundfile(generate_noise(10001, 2), "FLAC"))
    with pytest.raises(InputError, match="set of files is too long"):
        read_uploads([(f"{n}.wav", encode_with_soundfile(generate_noise(8000, 1), "WAV")) for n in range(3)])
    with pytest.raises(InputError, match="65 channels"):
        decode_audio(encode_with_soundfile(generate_noise(10, 65), "WAV"))
    assert not decoded_frames
    assert decode_audio(encode_with_soundfile(generate_noise(10000, 2), "FLAC"))[0].size == 20000


def test_decoding_stops_at_the_limit_where_no_length_is_stated(monkeypatch, decoded_frames):
    data = bytearray(encode_with_soundfile(generate_noise(200_000, 2), "FLAC"))
    data[22:26] = bytes(4)  # STREAMINFO's total of samples
    monkeypatch.setenv("BSSCORE_MAX_SAMPLES", "20000")
    with pytest.raises(InputError, match="too long"):
        decode_audio(bytes(data))
    assert 10000 < sum(decoded_frames) < 15000


def test_file_over_the_size_limit_is_rejected(monkeypatch):
    monkeypatch.setenv("BSSCORE_MAX_FILE_MB", "0.01")
    with pytest.raises(InputError, match="BSSCORE_MAX_FILE_MB"):
        decode_audio(encode_with_soundfile(generate_noise(8000, 2), "WAV"))

import numpy as np
import pytest

from bsscore import InputError
from bsscore.audio import decode_audio
from bsscore.formats.rttm import parse_rttm
from bsscore.report.exports import encode_viewer_file, format_file_stem, mark_stale_runs
from bsscore.report.tracks import Track
from tests.support.comparisons import RATE, make_scored_comparison

TIME_S = np.arange(2 * RATE) / RATE
TRACKS = {name: Track(0.3 * np.sin(2 * np.pi * hz * TIME_S), RATE) for name, hz in [("a", 300), ("b", 700)]}


@pytest.mark.parametrize(("file_format", "tolerance"), [("wav", 1e-6), ("flac", 1e-6), ("mp3", 0.02)])
def test_a_remix_is_the_weighted_sum_of_its_tracks(file_format, tolerance):
    data = encode_viewer_file({"format": file_format, "gains": {"a": 2, "b": 0.5}}, TRACKS, "")
    samples, rate = decode_audio(data)
    error = samples[: len(TIME_S), 0] - 2 * TRACKS["a"].signal - 0.5 * TRACKS["b"].signal
    assert rate == RATE and error.std() < tolerance


def test_the_rttm_names_the_recording():
    data = encode_viewer_file({"format": "rttm", "turns": [[2, 3, 4.5], [0, 0.5, 1]]}, TRACKS, "take")
    assert parse_rttm(data) == ((0, 0.5, 1), (2, 3, 4.5))
    assert data.startswith(b"SPEAKER take ")


@pytest.mark.parametrize(
    ("file_request", "message"),
    [
        ({"format": "wav", "gains": {}}, "muted"),
        ({"format": "wav", "gains": {"replaced": 1}}, "changed"),
        ({"format": "ogg", "gains": {"a": 1}}, "wav, flac, mp3"),
    ],
)
def test_an_invalid_request_is_an_input_error(file_request, message):
    with pytest.raises(InputError, match=message):
        encode_viewer_file(file_request, TRACKS, "")


def test_stale_runs_are_marked_in_labels_and_file_names():
    comparison = make_scored_comparison("x" * 200)
    marked = mark_stale_runs(comparison, comparison.runs[1:])
    stems = [format_file_stem(marked, run) for run in marked.runs]
    assert stems == ["noise - Good", f"noise - {'x' * 40} (out of date)"]

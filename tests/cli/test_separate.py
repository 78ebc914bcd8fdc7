import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

import bsscore
from bsscore.cli import outputs
from bsscore.cli.options import ARRAY_NAMES
from bsscore.formats.mic_arrays import ARRAY_PRESETS
from bsscore.formats.rttm import format_rttm, read_rttm
from bsscore.scene import write_scene
from bsscore.stft import Stft
from bsscore.util.staging import open_staging_directory
from tests.support.cli import get_error_message, read_sources, run_command, run_successfully
from tests.support.recordings import RATE, make_recording

SCENE = make_recording(n_mics=3)
FAST_METHOD = "--method iva:iterations=5"
TWO_SOURCE_FILES = {"source_1.wav", "source_2.wav", "activity.rttm", "activity_labels.txt", "run.json"}


def write_audio(name, samples):
    soundfile.write(name, samples, RATE, subtype="FLOAT")


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def read_run_record(directory="out"):
    return json.loads(Path(directory, "run.json").read_text())


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_audio("mix.wav", SCENE.samples)


def test_output_files_equal_the_python_result():
    status, out, err = run_command(
        "separate mix.wav -o out --method sr-swiva:spatial_weight=1,n_states=3 --doa 140 40 --spacing 0.043"
    )
    geometry = {"mic_positions_m": SCENE.mic_positions_m, "azimuths_deg": [140, 40]}
    expected = bsscore.separate(SCENE.samples, RATE, "sr-swiva", spatial_weight=1, n_states=3, **geometry)
    assert status == 0
    assert set(read_files("out")) == {*TWO_SOURCE_FILES, "residual.wav", "doa_tracks.csv"}
    np.testing.assert_array_equal(read_sources("out"), expected.sources)
    np.testing.assert_array_equal(soundfile.read("out/residual.wav")[0], expected.residual)
    assert "100%" in err
    assert f" {expected.estimated_azimuths_deg[0]:.0f} deg" in out


def test_options_may_come_before_the_input():
    run_successfully(f"separate -o out {FAST_METHOD} mix.wav")
    assert "Name it first" in get_error_message("separate -o other --spacing 0.04 --doa 30 90 mix.wav")


def test_loud_sources_are_not_clipped():
    write_audio("loud.wav", SCENE.samples * 32768)
    run_successfully(f"separate loud.wav -o out {FAST_METHOD}")
    np.testing.assert_allclose(read_sources("out").sum(axis=1), SCENE.samples[:, 0] * 32768, atol=50)
    assert not Path("out/residual.wav").exists()


@pytest.mark.parametrize(
    ("options", "positions"),
    [
        ("--spacing 0,05", [[0, 0, 0], [-0.05, 0, 0], [-0.1, 0, 0]]),
        ("--radius 0.1", [[0.1, 0, 0], [-0.05, 0.0866, 0], [-0.05, -0.0866, 0]]),
        ("--mics mics.csv", [[0, 0, 0], [0.025, 0, 0], [0, 0.04, 0]]),
        ("--mics mics.csv --channels 3 1", [[0, 0.04, 0], [0, 0, 0]]),
        ("--mics '-0.1,0; 0.2,0' --channels 3,1", [[0.2, 0, 0], [-0.1, 0, 0]]),
        ("--spacing 0.05 --channels 1 3", [[0, 0, 0], [-0.1, 0, 0]]),
    ],
)
def test_array_options_set_the_positions(options, positions):
    Path("mics.csv").write_text("x (cm);y (cm)\n0;0\n2,5;0\n0;4\n", encoding="utf-8-sig")
    run_successfully(f"separate mix.wav -o out {FAST_METHOD} {options} --doa -22,5° 100°")
    np.testing.assert_allclose(read_run_record()["mic_positions_m"], positions, atol=1e-4)
    assert read_run_record()["azimuths_deg"] == [-22.5, 100]


def test_channels_excerpt_and_reference_mic_are_applied():
    run_successfully(
        f"separate mix.wav -o out {FAST_METHOD} --channels 3 2 --reference-mic 2 --start 0.5 --end 2.5"
    )
    expected = bsscore.separate(SCENE.samples[4000:20000, [2, 1]], RATE, "iva", iterations=5, reference_mic=1)
    np.testing.assert_array_equal(read_sources("out"), expected.sources)


def test_one_file_per_microphone_shows_its_order():
    for number, channel in zip((1, 2, 10), SCENE.samples.T, strict=True):
        write_audio(f"mic{number}.wav", channel)
    assert "mic1.wav, mic2.wav, mic10.wav" in run_successfully(
        f"separate mic1.wav mic10.wav mic2.wav -o a {FAST_METHOD}"
    )
    run_successfully(f"separate mix.wav -o b {FAST_METHOD}")
    np.testing.assert_array_equal(read_sources("a"), read_sources("b"))


def test_scene_directory_supplies_geometry_doas_and_oracle_references():
    write_scene(SCENE, "scene")
    run_successfully("separate scene -o out --method mpdr:steering=oracle")
    geometry = {"mic_positions_m": SCENE.mic_positions_m, "azimuths_deg": SCENE.azimuths_deg}
    expected = bsscore.separate(
        SCENE.samples, RATE, "mpdr", steering="oracle", reference_images=SCENE.references, **geometry
    )
    np.testing.assert_array_equal(read_sources("out"), expected.sources)


def test_the_exported_filters_and_images_give_the_sources():
    run_successfully(
        "separate mix.wav -o out -m swiva:iterations=6 --sources 2 --reference-mic 2 --filters --all-mics"
    )
    sources, saved = read_sources("out"), np.load("out/filters.npz")
    images = soundfile.read("out/source_2_all_mics.wav")[0]
    assert images.shape == SCENE.samples.shape
    np.testing.assert_allclose(images[:, 1], sources[:, 1], atol=1e-6)

    window_ms = 1000 / saved["frequencies_hz"][1]
    stft = Stft.from_ms(int(saved["rate"]), window_ms, 1000 * saved["hop_s"], str(saved["window"]))
    mixture = stft.transform(SCENE.samples - SCENE.samples.mean(axis=0))
    outputs = np.einsum("jfnm,fmt->jfnt", saved["filters"], mixture)
    chosen = np.take_along_axis(outputs, saved["states"][None, :, None, :].astype(int), axis=0)[0]
    np.testing.assert_allclose(stft.invert(chosen, len(sources)), sources, atol=1e-3)


def test_run_json_repeats_the_run_after_a_move(monkeypatch):
    Path("project").mkdir()
    shutil.move("mix.wav", "project")
    options = (
        "-m ilrma:iterations=4 --seed 7 --channels 3 1 --reference-mic 1 --end 2 --spacing 0.043 --filters"
    )
    run_successfully(f"separate project/mix.wav -o project/out {options}")
    shutil.move("project", "moved")
    run_successfully("separate --repeat moved/out/run.json -o again")
    np.testing.assert_array_equal(read_sources("again"), read_sources("moved/out"))
    assert read_files("again").keys() == read_files("moved/out").keys()

    run_successfully("separate again/run.json -o other --seed 8 -m ilrma:n_bases=3")
    assert read_run_record("other")["settings"] == read_run_record("again")["settings"] | {"n_bases": 3}
    assert not np.array_equal(read_sources("other"), read_sources("again"))


def test_repeat_rejects_changed_audio():
    run_successfully(f"separate mix.wav -o out {FAST_METHOD}")
    write_audio("mix.wav", SCENE.samples[::-1])
    assert "no longer" in get_error_message("separate --repeat out/run.json -o again")
    run_successfully("separate mix.wav --repeat out/run.json -o again")


def test_results_are_replaced_only_on_request_and_entirely():
    run_successfully(f"separate mix.wav -o out {FAST_METHOD}")
    Path("out/notes.txt").write_text("mine")
    before = read_files("out")
    assert "--overwrite" in get_error_message(f"separate mix.wav -o out {FAST_METHOD}")
    get_error_message(f"separate mix.wav -o out {FAST_METHOD} --overwrite --sources 9")
    assert "input" in get_error_message(
        f"separate out/source_1.wav out/source_2.wav -o out {FAST_METHOD} --overwrite"
    )
    assert read_files("out") == before
    run_successfully(f"separate mix.wav -o out {FAST_METHOD} --overwrite --channels 1 2")
    assert set(read_files("out")) == {*TWO_SOURCE_FILES, "notes.txt"}


def test_full_disk_leaves_earlier_results_intact(monkeypatch):
    run_successfully(f"separate mix.wav -o out {FAST_METHOD}")
    before = read_files("out")

    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(outputs, "format_run_json", raise_disk_full)
    status, _, err = run_command("separate mix.wav -o out -m ilrma:iterations=2 --overwrite --quiet")
    assert (status, err) == (1, "bsscore: No space left on device.\n")
    assert read_files("out") == before


@pytest.mark.parametrize("dead", [0, 1])
def test_a_dead_channel_is_noted_even_when_quiet(dead):
    write_audio("dead.wav", SCENE.samples * (np.arange(3) != dead))
    status, out, err = run_command(f"separate dead.wav -o out {FAST_METHOD} --quiet")
    assert (status, out) == (0, "")
    assert f"Channel {dead + 1} is silent" in err


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        (SCENE.samples[:, 0], "mono"),
        (SCENE.samples[:, [0, 0]], "dual mono"),
        (0 * SCENE.samples, "silent"),
        (np.where(SCENE.samples > 0.3, np.nan, SCENE.samples), "NaN"),
        (SCENE.samples[:200], "short"),
    ],
)
def test_invalid_recording_is_rejected(samples, cause):
    write_audio("bad.wav", samples)
    assert cause in get_error_message("separate bad.wav -o out")
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--method sr-swivva", "sr-swiva"),
        ("--method iva:iterations=-1", "iterations"),
        ("--method sr-iva", "--doa"),
        ("--method mpdr:steering=oracle", "--references"),
        ("--references mix.wav", "evaluate"),
        ("--doa 30 90", "--spacing"),
        ("--doa 30 30 --spacing 0.03", "equal"),
        ("--doa 30 ninety --spacing 0.03", "'ninety'"),
        ("--spacing 2.81", "centimetres"),
        ("--spacing nan", "--spacing"),
        ("--spacing 0.03 --radius 0.1", "not allowed"),
        ("--mics '0,0; 0.1,0'", "3 channels"),
        ("--mics gone.csv", "Cannot read gone.csv"),
        ("--mics mix.wav", "--mics"),
        (f"{FAST_METHOD} --sources 4", "at most 3 sources"),
        ("--channels 1 4", "no channel 4"),
        ("--channels 1 2 --reference-mic 3", "not a channel in use"),
        ("--reference-mic 4", "no channel 4"),
        ("--seed -1", "seed"),
        ("--start 5", "no audio from 5 s"),
        ("--repeat mix.wav", "not valid JSON"),
        ("-o mix.wav/out", "not a writable directory"),
    ],
)
def test_invalid_option_prints_one_error_line(options, cause):
    assert cause in get_error_message(f"separate mix.wav -o out {options}")
    assert not Path("out").exists()


def test_run_above_the_memory_limit_is_rejected(monkeypatch):
    monkeypatch.setenv("BSSCORE_MEMORY_MB", "1")
    assert "BSSCORE_MEMORY_MB" in get_error_message("separate mix.wav -o out")


def test_activity_and_doa_tracks_equal_the_python_result():
    run_successfully(f"separate mix.wav -o out {FAST_METHOD} --spacing 0.043")
    expected = bsscore.separate(
        SCENE.samples, RATE, "iva", iterations=5, mic_positions_m=SCENE.mic_positions_m
    )
    np.testing.assert_allclose(read_rttm("out/activity.rttm"), expected.activity, atol=1e-3)
    labels = [line.split("\t") for line in Path("out/activity_labels.txt").read_text().splitlines()]
    assert [label[2] for label in labels] == [f"Source {turn[0] + 1}" for turn in expected.activity]
    table = np.genfromtxt("out/doa_tracks.csv", delimiter=",", skip_header=1)
    np.testing.assert_allclose(table[:, 1:].T, expected.doa_tracks_deg, atol=0.06)


def test_guidance_is_cropped_stored_and_repeated(monkeypatch):
    received, separate = [], bsscore.separate

    def record_activity(*arguments, activity, **options):
        received.append(activity)
        return separate(*arguments, **options | {"n_sources": 2})

    monkeypatch.setattr(bsscore, "separate", record_activity)
    Path("turns.rttm").write_text(format_rttm([(0, 0, 2), (1, 0, 0.5), (2, 1.5, 9)]))
    run_successfully(f"separate mix.wav -o out {FAST_METHOD} --activity turns.rttm --start 1")
    run_successfully("separate --repeat out/run.json -o again")
    assert received == [((0, 0, 1), (1, 0.5, 2))] * 2
    assert sorted(path.name for path in Path("again").glob("source*")) == ["source_1.wav", "source_3.wav"]
    Path("turns.rttm").write_text(format_rttm([(0, 0, 3)]))
    assert "turns are no longer" in get_error_message("separate --repeat out/run.json -o third")

    write_scene(replace(SCENE, activity=((0, 0, 1), (1, 1, 2))), "scene")
    run_successfully(f"separate scene -o blind {FAST_METHOD}")
    assert received[-1] is None


def test_flac_tracks_share_one_gain():
    write_audio("loud.wav", SCENE.samples * 40)
    assert "attenuated by" in run_successfully(f"separate loud.wav -o out {FAST_METHOD} --format flac")
    total = sum(soundfile.read(path)[0] for path in Path("out").glob("*.flac"))
    np.testing.assert_allclose(
        total / read_run_record()["outcome"]["gain"], SCENE.samples[:, 0] * 40, atol=0.1
    )


def test_array_preset_selects_the_microphone_channels():
    microphones = make_recording(n_mics=4).samples
    write_audio("usb.wav", np.column_stack([microphones.sum(axis=1), microphones, 0 * microphones[:, 0]]))
    command = f"separate usb.wav -o out {FAST_METHOD} --array respeaker-usb-4 --overwrite"
    run_successfully(command)
    assert (read_run_record()["channels"], read_run_record()["reference_mic"]) == ([2, 3, 4, 5], 2)
    run_successfully(f"{command} --channels 4 2")
    assert read_run_record()["mic_positions_m"] == [[0.032, 0, 0], [-0.032, 0, 0]]
    assert "not a microphone" in get_error_message(f"{command} --channels 1 2")
    assert ARRAY_NAMES.split(", ") == list(ARRAY_PRESETS)


def test_limits_apply_to_the_selected_part(monkeypatch):
    write_audio("wide.wav", np.tile(SCENE.samples, 24))
    assert "32 microphones" in get_error_message("separate wide.wav -o out")
    monkeypatch.setenv("BSSCORE_MAX_SAMPLES", "40000")
    monkeypatch.setenv("BSSCORE_MAX_FILE_MB", "1")
    run_successfully(f"separate wide.wav -o out {FAST_METHOD} --channels 70 71 --start 1")
    run_successfully("separate --repeat out/run.json -o again")


def test_wildcards_are_expanded_and_the_cut_is_noted():
    for number, channel in enumerate(SCENE.samples.T):
        write_audio(f"mic[{number}].wav", channel[: 24000 - 400 * number])
    assert (
        run_successfully(f"separate mic[*.wav -o out {FAST_METHOD}").count("0.100 s (800 samples) was cut")
        == 1
    )
    assert "was cut" in read_run_record()["outcome"]["notes"][0]


def test_no_output_replaces_an_input():
    write_scene(replace(SCENE, activity=((0, 0, 1),)), "scene")
    for number in (1, 2):
        Path(f"scene/references/{number}.wav").rename(f"scene/references/source_{number}.wav")
    before = read_files("scene/references")
    for source in ("scene", "mix.wav"):
        assert "input" in get_error_message(
            f"separate {source} -o scene/references --overwrite {FAST_METHOD}"
        )
    assert read_files("scene/references") == before
    run_successfully(f"separate scene -o scene --overwrite {FAST_METHOD}")
    assert read_rttm("scene/activity.rttm") == ((0, 0, 1),)
    run_successfully(f"separate mix.wav -o out {FAST_METHOD}")
    assert "input" in get_error_message("separate mix.wav -o out --overwrite --activity out/activity.rttm")


@pytest.mark.parametrize("name", ["run.json", "source_1.wav", "source_3.wav", "activity.rttm"])
def test_overwrite_refuses_a_file_that_no_run_lists(name):
    Path("out").mkdir()
    Path("out", name).write_text('{"method": "mine"}')
    assert name in get_error_message(f"separate mix.wav -o out {FAST_METHOD} --overwrite --quiet")
    assert read_files("out") == {name: b'{"method": "mine"}'}


def test_overwrite_removes_only_listed_files_of_its_own_directory():
    run_successfully(f"separate mix.wav -o out {FAST_METHOD}")
    record = read_run_record()
    record["outcome"]["files"].append("../mix.wav")
    Path("out/run.json").write_text(json.dumps(record))
    for name in ("Source_7.WAV", "source_8.wav"):
        Path("out", name).write_text("mine")
    run_successfully(f"separate mix.wav -o out {FAST_METHOD} --overwrite --channels 1 2")
    assert set(read_files("out")) == {*TWO_SOURCE_FILES, "Source_7.WAV", "source_8.wav"}
    assert Path("mix.wav").exists()


def test_next_run_removes_only_abandoned_staging_directories():
    script = (
        "import os, pathlib; from bsscore.util.staging import open_staging_directory\n"
        "with open_staging_directory(pathlib.Path('out')) as path: (path / 'a.flac').touch(); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert len(list(Path("out").glob(".writing-*/a.flac"))) == 1
    for name in (".writing-k3j2h1g0/source_1.wav", ".writing-thesis/chapter.tex"):
        Path("out", name).parent.mkdir()
        Path("out", name).touch()
    run_successfully(f"separate mix.wav -o out {FAST_METHOD}")
    assert [path.name for path in Path("out").glob(".*")] == [".writing-thesis"]
    with open_staging_directory(Path("out")) as in_use:
        run_successfully(f"separate mix.wav -o out {FAST_METHOD} --overwrite")
        assert in_use.stat().st_mode == Path("out").stat().st_mode

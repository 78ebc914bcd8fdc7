import numpy as np
import pytest
import soundfile

from bsscore import read_scene
from bsscore import scene as scene_module
from bsscore.cli import main


def run_simulate(output_directory, *options):
    return main(["simulate", "-o", str(output_directory), "--seconds", "1", *map(str, options)])


def test_scenes_are_distinct_and_independent_of_count(tmp_path):
    options = ("--radius", 0.05, "--channels", 4, "--sources", 2, "--no-noise")
    assert run_simulate(tmp_path / "two", "--count", 2, *options) == 0
    assert run_simulate(tmp_path / "one", "--count", 1, *options) == 0
    first, second = (read_scene(directory) for directory in sorted((tmp_path / "two").iterdir()))
    assert first.references.shape == (2, 16000, 4)
    assert first.azimuths_deg != second.azimuths_deg
    np.testing.assert_allclose(np.linalg.norm(first.mic_positions_m, axis=1), 0.05)
    np.testing.assert_allclose(first.samples, first.references.sum(axis=0), atol=1e-6)
    np.testing.assert_array_equal(first.samples, read_scene(tmp_path / "one" / "scene-001").samples)


def test_dry_files_are_convolved_with_measured_responses(tmp_path):
    rng = np.random.default_rng(0)
    for directory in ("dry", "rirs"):
        (tmp_path / directory).mkdir()
    for n, gain in enumerate((0.5, -0.25)):
        soundfile.write(tmp_path / "dry" / f"{n}.wav", 0.1 * rng.standard_normal(8000), 8000)
        soundfile.write(tmp_path / "rirs" / f"{n}.wav", [[0.5, 0.5 * gain], [0, 0], [0, 0]], 8000)
    assert (
        run_simulate(
            tmp_path / "out", "--count", 1, "--dry", tmp_path / "dry", "--responses", tmp_path / "rirs"
        )
        == 0
    )
    scene = read_scene(tmp_path / "out" / "scene-001")
    gains = [image[:, 1] @ image[:, 0] / (image[:, 0] @ image[:, 0]) for image in scene.references]
    assert sorted(gains) == pytest.approx([-0.25, 0.5], abs=1e-3)
    assert scene.rate == 8000


def test_rerun_continues_after_a_full_disk_and_refuses_other_options(tmp_path, monkeypatch, capsys):
    write_wav = scene_module.write_wav

    def write_until_full(path, samples, rate):
        is_full = path.name == "mixture.wav" and (tmp_path / "scene-001").exists()
        write_wav(path, samples[:4000] if is_full else samples, rate)
        if is_full:
            assert not (tmp_path / "scene-002").exists()
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(scene_module, "write_wav", write_until_full)
        assert run_simulate(tmp_path, "--count", 2) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["scene-001"]
    assert run_simulate(tmp_path, "--count", 2, "--seed", 1) == 2
    assert "not the scene that these options give" in capsys.readouterr().err
    assert run_simulate(tmp_path, "--count", 2) == 0
    assert "Wrote 1 scene" in capsys.readouterr().out
    assert read_scene(tmp_path / "scene-002").samples.shape == (16000, 3)


def test_32_microphones_are_simulated(tmp_path):
    assert run_simulate(tmp_path, "--count", 1, "--channels", 32, "--radius", 0.1, "--sources", 1) == 0
    assert read_scene(tmp_path / "scene-001").samples.shape == (16000, 32)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--count", 0), "--count"),
        (("--seed", -1), "--seed"),
        (("--rt60", 300), "RT60"),
        (("--rt60", 0.1, 0.2, 0.3), "--rt60 has 3 values"),
        (("--channels", 10**9), "2 to 32"),
        (("--array", "ambix"), "omnidirectional"),
        (("--spacing", 5), "centimetres"),
        (("--mics", "0,0,0; 0.1,0,0", "--channels", 3), "has 2 microphones"),
        (("--responses", "x.wav", "--rt60", 1), "simulated rooms"),
        (("--dry", "missing.wav"), "missing.wav"),
    ],
)
def test_invalid_options_print_one_error_line_and_write_nothing(tmp_path, capsys, options, message):
    assert run_simulate(tmp_path, *options) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())

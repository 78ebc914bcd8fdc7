import numpy as np
import pytest
import soundfile

from bsscore import InputError
from bsscore.formats.datasets import EstimateDirectory, list_scenes

SOURCES = np.random.default_rng(0).normal(0, 0.1, (2, 800)).astype(np.float32)
MANIFEST = (
    "name,mixture,reference_1,reference_2,azimuth_1,azimuth_2\n007,mix/a.wav,s2/a.wav,s1/a.wav,30.5,-60\n"
)


def write_files(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        signal = {"s1": SOURCES[0], "s2": SOURCES[1]}.get(path.split("/")[0], SOURCES.sum(axis=0))
        soundfile.write(root / path, signal, 8000, subtype="FLOAT")
    return root


@pytest.mark.parametrize("mixtures", ["mix", "mix_clean", "mix_both"])
def test_source_directory_layout(tmp_path, mixtures):
    write_files(tmp_path, f"{mixtures}/a10.wav", f"{mixtures}/a2.wav", "s1/a2.wav", "s2/a2.wav", "s1/a10.wav")
    complete, incomplete = list_scenes(tmp_path)
    assert list_scenes(tmp_path / mixtures) == [complete, incomplete]
    assert (complete.name, incomplete.name) == ("a2", "a10")
    np.testing.assert_array_equal(complete.read_scene().references[..., 0], SOURCES)
    with pytest.raises(InputError, match=r"a10\.wav"):
        incomplete.read_scene()


def test_several_kinds_of_mixture_are_not_guessed(tmp_path):
    write_files(tmp_path, "mix_clean/a.wav", "mix_both/a.wav", "mix_single/a.wav", "s1/a.wav", "s2/a.wav")
    with pytest.raises(InputError, match=r"mix_both or .*mix_clean"):
        list_scenes(tmp_path)
    assert [len(list_scenes(tmp_path / kind)[0].references) for kind in ("mix_both", "mix_single")] == [2, 1]


def test_directory_of_files_has_no_references(tmp_path):
    (write_files(tmp_path, "b.wav", "a.wav", "._a.wav") / "notes.txt").write_text("text")
    assert [(entry.name, entry.references) for entry in list_scenes(tmp_path)] == [("a", ()), ("b", ())]


@pytest.mark.parametrize(
    "text",
    [
        MANIFEST,
        "\ufeffTest set\r\n\r\n"
        + MANIFEST.replace(",", ";").replace("30.5", "30,5").replace("/", "\\")
        + ";;;;;\n",
        "azimuth 2,Azimuth 1,source_2_path,source_1_path,length,mixture_path,mixture_ID\n"
        "−60°,30.5,s1/a.wav,s2/a.wav,800,mix/a.wav,007",
    ],
)
def test_manifest_keeps_its_source_order(tmp_path, text):
    (write_files(tmp_path, "mix/a.wav", "s1/a.wav", "s2/a.wav") / "set.csv").write_bytes(text.encode())
    (entry,) = list_scenes(tmp_path / "set.csv")
    scene = entry.read_scene()
    assert (scene.name, scene.azimuths_deg) == ("007", (30.5, -60))
    np.testing.assert_array_equal(scene.references[..., 0], SOURCES[::-1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.wav,b.wav\n", "No header"),
        (MANIFEST.splitlines()[0], "no rows"),
        (MANIFEST.replace("mix/a.wav", ""), "Line 2 has no mixture"),
        (MANIFEST.replace("30.5", "30,5"), "Line 2 has 7 cells"),
        (MANIFEST.replace("30.5", "left"), "Line 2 has 'left'"),
        (MANIFEST.replace("30.5", ""), "Line 2 has 1 azimuth"),
        (MANIFEST.replace("reference_2", "s1"), "reference_1 and s1"),
    ],
)
def test_malformed_manifest_names_the_cause(tmp_path, text, message):
    (tmp_path / "set.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        list_scenes(tmp_path / "set.csv")


def test_estimates_are_found_in_each_layout(tmp_path):
    paths = ["s1/a.wav", "s2/a.wav", "s1/b.wav", "c/source_2.wav", "c/source_10.wav", "c/residual.wav"]
    estimates = EstimateDirectory(write_files(tmp_path, *paths))
    assert estimates.find_files("a") == (tmp_path / paths[0], tmp_path / paths[1])
    assert estimates.find_files("c") == (tmp_path / paths[3], tmp_path / paths[4])
    with pytest.raises(InputError, match=r"s2.b\.wav is missing"):
        estimates.find_files("b")
    assert EstimateDirectory(tmp_path / "s1").find_files("b") == (tmp_path / paths[2],)

"""The synthetic scenes and dry sources that ship with bsscore."""

from dataclasses import dataclass, replace
from pathlib import Path

from bsscore.audio import read_audio
from bsscore.scene import Scene, read_scene
from bsscore.util.arrays import Real
from bsscore.util.errors import InputError

# sample_data/ is inside the package in a wheel, and beside the package in a source checkout.
_PACKAGE_DIRECTORY = Path(__file__).resolve().parent
SAMPLE_DIRECTORY = _PACKAGE_DIRECTORY / "sample_data"
if not SAMPLE_DIRECTORY.is_dir():
    SAMPLE_DIRECTORY = _PACKAGE_DIRECTORY.parent / "sample_data"


@dataclass(frozen=True)
class SampleMetadata:
    """Display metadata of a sample scene. `source_names` is in the order of its references."""

    title: str
    description: str
    source_names: tuple[str, ...]


SAMPLES = {
    "talkers": SampleMetadata(
        "Three talkers",
        "Three synthetic voices at once, in noise, on a line of 3 microphones in a simulated room.",
        ("Talker 1 (recipe)", "Talker 2 (train)", "Talker 3 (Saturn)"),
    ),
    "duo": SampleMetadata(
        "Music duo",
        "A waltz for synthetic guitar and drums, on 2 microphones in a simulated room.",
        ("Guitar", "Drums"),
    ),
    "meeting": SampleMetadata(
        "Meeting",
        "Three synthetic voices interrupt each other around a circle of 6 microphones in a simulated room.",
        ("Talker 1 (helper)", "Talker 2 (gardener)", "Talker 3 (chair)"),
    ),
    "conversation": SampleMetadata(
        "Conversation",
        "Three synthetic voices take turns and overlap, on only 2 microphones in a simulated room.",
        ("Talker 1 (doubter)", "Talker 2 (walker)", "Talker 3 (planner)"),
    ),
}

DRY_SOURCES = {"speech": ("recipe", "night-train", "saturn"), "music": ("guitar", "drums")}


def load_sample(name: str) -> Scene:
    """Return the sample scene `name`, with references and DOAs. Raises InputError if not in `SAMPLES`."""
    if name not in SAMPLES:
        raise InputError(f"There is no sample {name!r}. Choose from {', '.join(SAMPLES)}.")
    return replace(read_scene(SAMPLE_DIRECTORY / name), name=name)


def load_dry(name: str) -> tuple[Real, int]:
    """Return the dry source `name`, from `DRY_SOURCES`, as (samples, rate): shape (n_samples, 1), and Hz.

    Raises InputError if there is no such source.
    """
    return read_audio(SAMPLE_DIRECTORY / "dry" / f"{name}.flac")

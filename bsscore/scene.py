"""A recording with its metadata and references, and its storage as a scene directory.

docs/recordings.md specifies the directory layout, and formats/scene.schema.json the keys of scene.json.
"""

import json
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bsscore.audio import (
    PathLike,
    encode_wav,
    is_audio_file,
    read_selection,
    translate_read_errors,
    write_wav,
)
from bsscore.formats.json_reader import JsonObject
from bsscore.formats.rttm import Turn, format_rttm, read_rttm
from bsscore.references import read_references
from bsscore.util.arrays import Real
from bsscore.util.errors import InputError
from bsscore.util.provenance import Provenance, get_provenance
from bsscore.util.staging import open_staging_directory, remove_abandoned_staging
from bsscore.util.text import format_count, to_single_line

FORMAT_VERSION = 1
SUBDIRECTORY_NAMES = ("references", "dry", "mixture")


@dataclass(frozen=True, eq=False)
class Scene:
    """A multichannel recording with optional geometry and references.

    name: the display name; for a stored scene, its directory's name.
    samples: the mixture, shape (n_samples, n_channels). rate: Hz.
    mic_positions_m: shape (n_channels, 3). azimuths_deg: one DOA per source.
    references: source images, shape (n_sources, n_samples, n_channels), or one channel if they are mono.
    content: "speech" or "music".
    activity: the true turns, (source_index, start_s, end_s), indexed like the references. They are ground
        truth for scoring, and no method receives them.
    provenance: the notes from decoding, which `Setup.run` adds to each result.
    """

    name: str
    samples: Real
    rate: int
    mic_positions_m: Real | None = None
    azimuths_deg: tuple[float, ...] | None = None
    references: Real | None = None
    content: str | None = None
    activity: tuple[Turn, ...] | None = None
    provenance: Provenance = field(default_factory=Provenance)


def is_scene(path: PathLike) -> bool:
    """Return whether `path` is a directory that contains a mixture. Raises InputError if it is unreadable."""
    return bool(_list_mixture_paths(Path(path)))


def may_be_directory(path: Path) -> bool:
    """Return whether `path` is a directory or a dangling symlink, which must be reported and not skipped."""
    return path.is_dir() or (path.is_symlink() and not path.exists())


def read_scene(folder: PathLike, *, with_references: bool = True) -> Scene:
    """Read a scene directory.

    folder: its path. with_references: if False, the references and the activity are not read.
    Raises InputError if a file is invalid, or scene.json disagrees with the channel or reference count.

    >>> scene = read_scene("sample_data/talkers")
    >>> scene.azimuths_deg, scene.references.shape
    ((30.0, 90.0, 150.0), (3, 288000, 3))
    """
    directory = Path(folder)
    samples, rate = read_selection(find_mixture_path(directory))
    positions, azimuths, content = read_scene_metadata(directory, samples.shape[1])
    references = None
    if with_references and (files := list_reference_files(directory)):
        references = read_references(files, samples, rate)
        if azimuths is not None and len(azimuths) != len(references):
            raise InputError(
                f"scene.json lists {format_count(len(azimuths), 'direction')}, but the scene has "
                f"{format_count(len(references), 'reference')}. Give one of each per source."
            )
    name, activity = directory.resolve().name, None
    if with_references and (directory / "activity.rttm").exists(follow_symlinks=False):
        activity = read_rttm(directory / "activity.rttm", name) or None
    return Scene(
        name, samples, rate, positions, azimuths, references, content, activity, get_provenance(samples)
    )


def read_scene_metadata(
    directory: Path, n_channels: int
) -> tuple[Real | None, tuple[float, ...] | None, str | None]:
    """Return the microphone positions, DOAs and content in the scene.json of `directory`, if it has one.

    Raises InputError if the file is invalid, or has positions for other than `n_channels` channels.
    """
    if not (directory / "scene.json").exists(follow_symlinks=False):
        return None, None, None
    record = JsonObject.read_file(directory / "scene.json", "scene", FORMAT_VERSION)
    positions = record.get_positions("mic_positions_m")
    if positions is not None and len(positions) != n_channels:
        raise InputError(
            f"scene.json lists {format_count(len(positions), 'microphone')}, but the mixture has "
            f"{format_count(n_channels, 'channel')}. Give one position per channel."
        )
    content = unicodedata.normalize("NFKC", record.get_optional("content", str) or "")
    azimuths = tuple(record.get_list("azimuths_deg", float))
    return positions, azimuths or None, content.strip().rstrip(".").lower() or None


def find_mixture_path(directory: Path) -> Path:
    """Return the mixture file or subdirectory of `directory`. Raises InputError unless there is just one."""
    mixtures = _list_mixture_paths(directory)
    if len(mixtures) != 1:
        cause = "has several mixtures" if mixtures else "is not a scene directory"
        raise InputError(f"{to_single_line(str(directory))} {cause}. A scene has exactly one mixture.wav.")
    return mixtures[0]


def list_reference_files(directory: Path) -> list[Path]:
    """Return the reference files of the scene in `directory`, unsorted; empty if it has none."""
    name = "references" if may_be_directory(directory / "references") else "dry"
    return [path for path in _list_entries(directory / name) if is_audio_file(path)]


def encode_scene_files(scene: Scene) -> dict[str, bytes]:
    """Return the content of each file of `scene`, keyed by its path relative to the scene directory."""
    audio = {name: encode_wav(samples, scene.rate) for name, samples in _get_audio_by_path(scene).items()}
    return _encode_metadata_files(scene) | audio


def write_scene(scene: Scene, directory: PathLike) -> None:
    """Write `scene` to `directory`, where it appears only once it is complete.

    Raises InputError if `directory` exists and is not empty, and OSError if writing fails.
    """
    directory = Path(directory)
    remove_abandoned_staging(directory)
    if _list_entries(directory):
        raise InputError(
            f"{to_single_line(str(directory))} is not empty. Remove it, or choose another directory."
        )
    is_new = not directory.exists()
    with open_staging_directory(directory.parent if is_new else directory) as staging_directory:
        for name, data in _encode_metadata_files(scene).items():
            (staging_directory / name).write_bytes(data)
        for name, samples in _get_audio_by_path(scene).items():
            (staging_directory / name).parent.mkdir(exist_ok=True)
            write_wav(staging_directory / name, samples, scene.rate)
        if is_new:
            staging_directory.rename(directory)
        else:  # it may be the working directory or a mount point; it is no scene until it has the mixture
            for path in sorted(staging_directory.iterdir(), key=lambda path: path.stem == "mixture"):
                path.rename(directory / path.name)


def _encode_metadata_files(scene: Scene) -> dict[str, bytes]:
    metadata = {
        "mic_positions_m": scene.mic_positions_m,
        "azimuths_deg": scene.azimuths_deg,
        "content": scene.content,
    }
    record = {key: np.asarray(value).tolist() for key, value in metadata.items() if value is not None}
    files = {"scene.json": json.dumps({"format_version": FORMAT_VERSION} | record) + "\n"}
    if scene.activity is not None:
        files["activity.rttm"] = format_rttm(scene.activity, scene.name)
    return {name: text.encode() for name, text in files.items()}


def _get_audio_by_path(scene: Scene) -> dict[str, Real]:
    images = () if scene.references is None else scene.references
    return {f"references/{n + 1}.wav": image for n, image in enumerate(images)} | {
        "mixture.wav": scene.samples
    }


def _list_mixture_paths(directory: Path) -> list[Path]:
    candidates = [path for path in _list_entries(directory) if path.stem.lower() == "mixture"]
    return [path for path in candidates if is_audio_file(path) or path.is_dir()]


def _list_entries(directory: Path) -> list[Path]:
    with translate_read_errors(directory):
        return list(directory.iterdir()) if may_be_directory(directory) else []

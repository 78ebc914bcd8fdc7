"""The recording that `separate` and `evaluate` are given."""

import hashlib
import re
from pathlib import Path

import numpy as np

from bsscore.audio import WHOLE_RECORDING, Selection, read_selection
from bsscore.formats.json_reader import JsonObject
from bsscore.scene import Scene, find_mixture_path, is_scene, list_reference_files, read_scene
from bsscore.util.arrays import Real
from bsscore.util.provenance import get_provenance


def find_scene_directory(inputs: tuple[str, ...]) -> Path | None:
    """Return the input if it is one scene directory, else None."""
    return Path(inputs[0]) if len(inputs) == 1 and is_scene(inputs[0]) else None


def resolve_audio_source(inputs: tuple[str, ...]) -> tuple[str, ...]:
    """Return the paths of the audio: `inputs`, or the mixture of a scene directory."""
    directory = find_scene_directory(inputs)
    return (str(find_mixture_path(directory)),) if directory else inputs


def get_recording_name(inputs: tuple[str, ...]) -> str:
    """Return the name of the first input, without an extension. It is the file ID in RTTM files."""
    path = Path(inputs[0])
    return path.resolve().name if path.is_dir() else path.stem


def read_input(inputs: tuple[str, ...], selection: Selection = WHOLE_RECORDING) -> Scene:
    """Return the part `selection` of audio files or a scene directory, without references.

    Only a whole scene has its metadata. Raises InputError if `inputs` cannot be read.
    """
    if (directory := find_scene_directory(inputs)) and selection == WHOLE_RECORDING:
        return read_scene(directory, with_references=False)
    samples, rate = read_selection(resolve_audio_source(inputs), selection)
    return Scene(get_recording_name(inputs), samples, rate, provenance=get_provenance(samples))


def list_scene_references(inputs: tuple[str, ...]) -> tuple[str, ...]:
    """Return the paths of the reference files if the input is a scene directory, else ()."""
    return tuple(map(str, list_reference_files(Path(inputs[0])))) if is_scene(inputs[0]) else ()


def list_source_files(directory: Path, outcome: JsonObject) -> list[Path]:
    """Return the files of the sources at the reference microphone that `outcome` lists in `directory`."""
    pattern = r"(source_\d+|\d+ [^/\\]*(?<! at every microphone))\.(wav|flac|mp3)"
    return [directory / name for name in outcome.get_list("files", str) if re.fullmatch(pattern, name)]


def compute_audio_digest(samples: Real) -> str:
    """Return the hexadecimal SHA-256 of the samples, which run.json stores."""
    return hashlib.sha256(np.ascontiguousarray(samples).data).hexdigest()


def is_audio_unchanged(inputs: tuple[str, ...], selection: Selection, outcome: JsonObject) -> bool:
    """Return whether `inputs` decode to the audio whose digest `outcome` has, if it has one.

    selection: that of the run. Raises InputError if `inputs` cannot be read.
    """
    digest = outcome.get_optional("excerpt_sha256", str)
    if digest is None:
        digest, selection = (
            outcome.get_optional("audio_sha256", str),
            Selection(channel_order=selection.channel_order),
        )
    return digest is None or digest == compute_audio_digest(read_input(inputs, selection).samples)

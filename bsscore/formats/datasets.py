"""Data sets and other tools' outputs in their usual layouts, which docs/batch.md describes.

Listing reads no audio, so that a missing or damaged file fails only its own scene.
"""

import os
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from bsscore.audio import is_audio_file, read_audio, translate_read_errors
from bsscore.formats.csv_table import CsvTable
from bsscore.formats.rttm import read_rttm
from bsscore.formats.text_table import Row, normalise_text
from bsscore.references import fit_references
from bsscore.scene import Scene, is_scene, may_be_directory, read_scene
from bsscore.util.errors import InputError
from bsscore.util.provenance import get_provenance
from bsscore.util.text import format_count, get_natural_sort_key

MIXTURE_DIRECTORIES = ("mix", "mix_clean", "mix_both", "mix_single")
# A manifest's columns, with those of LibriMix's and SpeechBrain's metadata. A group is a source number.
_MANIFEST_COLUMNS = {
    "name": r"name|scene|id|mixture_id",
    "mixture": r"mix(?:ture)?(?:_path|_wav)?",
    "reference": r"(?:reference|source|s)_?(\d{1,2})(?:_path|_wav)?",
    "azimuth": r"azimuth_?(\d{1,2})(?:_deg)?",
    "activity": r"activity|rttm",
}


@dataclass(frozen=True)
class SceneEntry:
    """Where one scene of a data set is stored.

    path: a scene directory, or the mixture's file; the other fields apply only to a file.
    """

    name: str
    path: Path
    references: tuple[Path, ...] = ()
    azimuths_deg: tuple[float, ...] | None = None
    activity: Path | None = None

    def read_scene(self) -> Scene:
        """Decode the scene. Raises InputError if a file is missing or invalid."""
        if may_be_directory(self.path):
            return read_scene(self.path)
        samples, rate = read_audio(self.path)
        files = ((f"{path.parent.name}/{path.name}", *read_audio(path)) for path in self.references)
        return Scene(
            self.name,
            samples,
            rate,
            azimuths_deg=self.azimuths_deg,
            references=fit_references(files, samples, rate) if self.references else None,
            activity=read_rttm(self.activity, self.name) if self.activity else None,
            provenance=get_provenance(samples),
        )


def list_scenes(data: Path, *, ignore: Path | None = None) -> list[SceneEntry]:
    """Return the scenes in `data`: scene directories, a mix/ s1/ s2/ layout, a CSV manifest, or audio files.

    An incomplete scene is included, so that reading it reports the cause. ignore: a resolved path to exclude.
    Raises InputError if `data` is unreadable, ambiguous or contains no scene.
    """
    if data.is_file():
        return [SceneEntry(data.stem, data)] if is_audio_file(data) else _read_manifest(data)
    if is_scene(data):
        return [SceneEntry(data.resolve().name, data.resolve())]
    directories = [path for path in _list_sorted(data) if may_be_directory(path) and path.resolve() != ignore]
    if any(os.access(path, os.R_OK | os.X_OK) and is_scene(path) for path in directories):
        return [SceneEntry(path.name, path) for path in directories]
    mixture_directories = [path for path in directories if path.name.lower() in MIXTURE_DIRECTORIES]
    if len(mixture_directories) > 1:
        choices = " or ".join(map(str, mixture_directories))
        raise InputError(f"{data} has several kinds of mixture. Pass one of them: {choices}.")
    directory = mixture_directories[0] if mixture_directories else data.resolve()
    kind = directory.name.lower()
    sources = _index_source_directories(directory.parent) if kind in MIXTURE_DIRECTORIES else {}
    entries = [
        SceneEntry(
            path.stem, path, _find_source_files(sources, path.stem)[: 1 if kind == "mix_single" else None]
        )
        for path in _list_sorted(directory)
        if is_audio_file(path)
    ]
    if not entries:
        raise InputError(
            f"{data} holds no scenes. Pass a directory of scene directories (each with a mixture.wav), one "
            "with mix/, s1/ and s2/, one of multichannel files, or a CSV manifest."
        )
    return entries


class EstimateDirectory:
    """Another tool's outputs in `root`: s1/ s2/ with a file per scene, or a directory or a file per scene.

    Raises InputError if `root` is unreadable.
    """

    def __init__(self, root: Path) -> None:
        self._root, self._sources, self._files = (
            root,
            _index_source_directories(root),
            _index_audio_files(root),
        )
        self._directories = {_normalise_name(path.name): path for path in _list_sorted(root) if path.is_dir()}

    def find_files(self, scene_name: str) -> tuple[Path, ...]:
        """Return the output files of a scene, in source order. Raises InputError if one is missing."""
        key = _normalise_name(scene_name)
        directory = self._directories.get(key)
        if directory and not any(key in files for files in self._sources.values()):  # a scene may be named s1
            paths = list_output_files(directory)
        elif self._sources:
            paths = _find_source_files(self._sources, scene_name)
        else:
            paths = (self._files[key],) if key in self._files else ()
        if not paths:
            raise InputError(
                f"{self._root} has no estimates of {scene_name}. Add its directory or its files."
            )
        if missing := [path for path in paths if not path.exists()]:
            raise InputError(f"The estimate {missing[0]} is missing.")
        return paths


def list_output_files(directory: Path) -> tuple[Path, ...]:
    """Return the audio files in `directory` in natural sort order, without a residual or the mixture."""
    paths = filter(is_audio_file, _list_sorted(directory))
    return tuple(path for path in paths if path.stem.lower() not in ("residual", "mixture", "mix", "remix"))


def _normalise_name(name: str) -> str:
    return unicodedata.normalize("NFC", name)  # macOS decomposes file names


def _list_sorted(directory: Path) -> list[Path]:
    with translate_read_errors(directory):
        paths = [path for path in directory.iterdir() if not path.name.startswith((".", "__"))]
    return sorted(paths, key=lambda path: (get_natural_sort_key(path.name), path.name))


def _index_audio_files(directory: Path) -> dict[str, Path]:
    return {_normalise_name(path.stem): path for path in _list_sorted(directory) if is_audio_file(path)}


def _index_source_directories(root: Path) -> dict[Path, dict[str, Path]]:
    """The audio files of each of s1, s2, ... in `root`, by stem."""
    paths = (path for path in _list_sorted(root) if re.fullmatch(r"[sS]\d{1,2}", path.name) and path.is_dir())
    return {path: _index_audio_files(path) for path in paths}


def _find_source_files(sources: dict[Path, dict[str, Path]], name: str) -> tuple[Path, ...]:
    """The file `name` in each source directory; where it is missing, a path that does not exist."""
    return tuple(files.get(_normalise_name(name), path / f"{name}.wav") for path, files in sources.items())


def _read_manifest(path: Path) -> list[SceneEntry]:
    message = "No header names a mixture column. Write a CSV (UTF-8) with mixture, reference_1, reference_2."
    try:
        with translate_read_errors(path), path.open(encoding="utf-8-sig") as file:
            table = CsvTable(
                file, lambda names: any(_match_column("mixture", name) for name in names), message
            )
            columns = {kind: _find_columns(kind, table.column_names) for kind in _MANIFEST_COLUMNS}
            entries = [
                _parse_row(line, cells, columns, len(table.column_names), path.parent)
                for line, cells in table.read_lines()
            ]
    except UnicodeDecodeError as error:
        raise InputError(f"The manifest {path} is not UTF-8. Save it as CSV UTF-8.") from error
    except InputError as error:
        raise InputError(f"Manifest {path}: {error}") from error
    if not entries:
        raise InputError(f"The manifest {path} has no rows. Add one per scene.")
    return entries


def _match_column(kind: str, name: str) -> re.Match[str] | None:
    return re.fullmatch(_MANIFEST_COLUMNS[kind], name)


def _find_columns(kind: str, names: list[str]) -> list[int]:
    """The indices of the columns of `kind`, ordered by source number."""
    indices: dict[int, int] = {}
    for index, name in enumerate(names):
        if match := _match_column(kind, name):
            first = indices.setdefault(int(match[1]) if match.groups() else 0, index)
            if first != index:
                raise InputError(f"The columns {names[first]} and {name} have one meaning. Delete one.")
    return [index for _, index in sorted(indices.items())]


def _parse_row(
    line: int, cells: list[str], columns: dict[str, list[int]], width: int, base: Path
) -> SceneEntry:
    if "".join(cells[width:]).strip():
        raise InputError(
            f"Line {line} has {format_count(len(cells), 'cell')}, not {width}. Quote its commas."
        )
    cells = [cell.strip() for cell in cells] + [""] * width
    values = {kind: [cells[index] for index in indices if cells[index]] for kind, indices in columns.items()}
    if not values["mixture"]:
        raise InputError(f"Line {line} has no mixture. Fill it in or delete it.")
    (mixture,), references, activity = (
        [base / cell.replace("\\", "/") for cell in values[kind]]
        for kind in ("mixture", "reference", "activity")
    )
    azimuth_row = Row(line, [normalise_text(cell) for cell in values["azimuth"]])
    azimuths_deg = tuple(
        azimuth_row.parse_number(n, {"°": 1, "deg": 1}) for n in range(len(azimuth_row.cells))
    )
    if azimuths_deg and references and len(azimuths_deg) != len(references):
        raise InputError(
            f"Line {line} has {format_count(len(azimuths_deg), 'azimuth')}. Give one per reference."
        )
    name = next(iter(values["name"]), mixture.name if mixture.is_dir() else mixture.stem)
    return SceneEntry(name, mixture, tuple(references), azimuths_deg or None, next(iter(activity), None))

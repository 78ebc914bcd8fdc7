"""The output directory that `bsscore separate` writes. No output replaces an input or a user's file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bsscore.audio import RESULT_AUDIO_NAME, list_recording_files
from bsscore.formats.result_files import LABELS_FILE_NAME, ResultFiles, check_no_collision
from bsscore.formats.run_json import Recipe, format_run_json, read_run_json
from bsscore.scene import SUBDIRECTORY_NAMES, is_scene
from bsscore.util.errors import InputError
from bsscore.util.staging import remove_abandoned_staging
from bsscore.util.text import to_single_line


@dataclass(frozen=True)
class Destination:
    """directory: the output directory. input_paths: every file and directory that the run reads.

    overwrite: whether the files that an earlier run.json lists may be replaced.
    """

    directory: Path
    input_paths: Sequence[str]
    overwrite: bool

    @property
    def rttm_name(self) -> str:
        """The RTTM's file name. In a scene directory, activity.rttm would be read as the ground truth."""
        return "estimated_activity.rttm" if is_scene(self.directory) else "activity.rttm"

    def check(self, recipe: Recipe) -> None:
        """Raise InputError for whatever would stop `write_results`, as far as it is known before the run."""
        directory = self.directory
        existing_ancestor = next(path for path in (directory, *directory.absolute().parents) if path.exists())
        if not existing_ancestor.is_dir() or not os.access(existing_ancestor, os.W_OK):
            raise InputError(
                f"{to_single_line(str(existing_ancestor))} is not a writable directory. "
                "Choose another with -o."
            )
        remove_abandoned_staging(directory)
        names = ["run.json", self.rttm_name, LABELS_FILE_NAME]
        if not recipe.source_names and not recipe.source_order:
            names += [f"source_{n + 1}.{recipe.audio_format}" for n in range(recipe.n_sources or 1)]
        check_no_collision(directory, names, self._list_replaceable())

    def write_results(self, recipe: Recipe, files: ResultFiles, digests: dict[str, str]) -> list[str]:
        """Write `files` and run.json, and return their names. Raises what `check` raises, or OSError.

        digests: of the inputs, by their key in run.json.
        """
        result = files.result
        estimated_azimuths = result.estimated_azimuths_deg
        outcome: dict[str, Any] = {
            **digests,
            "files": list(files.list_encoders()),
            "reference_mic": recipe.get_input_channel(result.reference_mic) + 1,
            "estimated_azimuths_deg": estimated_azimuths
            and [estimated_azimuths[n] for n in files.columns.values()],
            "gain": files.gain,
            "notes": result.notes,
            "seconds": round(result.seconds, 3),
        }
        # With every setting stored, the run repeats even after a default has changed.
        text = format_run_json(replace(recipe, settings=dict(result.settings)), outcome, self.directory)
        return files.write(self.directory, {"run.json": text.encode()}, self._list_replaceable)

    def _list_replaceable(self) -> list[str]:
        """Return the names of the earlier run's files. Raises InputError if they must not be replaced."""
        directory, name = self.directory.resolve(), to_single_line(str(self.directory))
        earlier_names = _list_earlier_results(directory)
        earlier_paths = {directory / earlier_name for earlier_name in earlier_names}
        is_mixed = directory.name in SUBDIRECTORY_NAMES and is_scene(directory.parent)
        for path in map(Path, self.input_paths):
            is_plain_directory = path.is_dir() and not is_scene(path)
            is_mixed |= is_plain_directory and path.resolve() == directory
            for file in list_recording_files(path)[0] if is_plain_directory else [path]:
                is_mixed |= bool({file.resolve(), file.parent.resolve() / file.name} & earlier_paths)
        if is_mixed:
            raise InputError(f"The results would mix with or replace the input in {name}. Choose another -o.")
        if not self.overwrite:
            similar_names = (
                path.name for path in directory.glob("*") if RESULT_AUDIO_NAME.fullmatch(path.name)
            )
            if existing := earlier_names or sorted(similar_names):
                raise InputError(
                    f"{name} already holds {existing[0]}. Choose another -o, or add --overwrite."
                )
        return earlier_names


def _list_earlier_results(directory: Path) -> list[str]:
    """Return the run.json in `directory` and the files that it lists, if bsscore wrote it."""
    try:
        _, outcome = read_run_json(directory / "run.json")
        listed_names = outcome.get_list("files", str)
    except InputError:
        return []
    if not listed_names or not outcome.values.keys() & {"audio_sha256", "excerpt_sha256"}:
        return []
    existing_names = {path.name for path in directory.iterdir() if not path.is_dir()}
    return [name for name in [*listed_names, "run.json"] if name in existing_names]

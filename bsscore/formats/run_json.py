"""The inputs and parameters of a separation, serialised as run.json, a command line or a Python script."""

import json
import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bsscore.audio import Selection
from bsscore.formats.json_reader import JsonObject
from bsscore.methods import METHODS, format_method
from bsscore.util.arrays import Real
from bsscore.util.errors import InputError
from bsscore.util.text import to_single_line
from bsscore.version import __version__

FORMAT_VERSION = 2


@dataclass(frozen=True, eq=False, kw_only=True)
class Recipe:
    """Everything needed to repeat a separation from files.

    Indices count from 0 here, and from 1 in run.json and on the command line.
    inputs: one file or directory, or one file per microphone.
    channels: the selected input channels, in order; None for all.
    start_s, end_s: the excerpt; `end_s` None for the end of the recording.
    channel_order: see `Selection`.
    mic_positions_m: shape (n_selected_channels, 3). reference_mic: index into the selected channels.
    references: paths of the source images, for oracle steering.
    activity: the path of an RTTM file that guides the method, timed in the whole input.
    source_order, source_names, audio_format, filters: see `ResultFiles`.
    The other fields are the arguments of `separate`.
    """

    inputs: tuple[str, ...]
    method: str
    settings: dict[str, Any] = field(default_factory=dict)
    channels: tuple[int, ...] | None = None
    start_s: float = 0.0
    end_s: float | None = None
    mic_positions_m: Real | None = None
    azimuths_deg: tuple[float, ...] | None = None
    n_sources: int | None = None
    reference_mic: int = 0
    seed: int = 0
    references: tuple[str, ...] = ()
    all_mics: bool = False
    channel_order: str | None = None
    activity: str | None = None
    source_order: tuple[int | None, ...] = ()
    source_names: tuple[str, ...] = ()
    audio_format: str = "wav"
    filters: bool = False

    @property
    def selection(self) -> Selection:
        """The part of the input to decode."""
        return Selection(self.start_s, self.end_s, self.channels, self.channel_order)

    def get_input_channel(self, mic: int) -> int:
        """Return the input channel index of `mic`, an index into the selected channels."""
        return self.channels[mic] if self.channels else mic

    def get_sample_range(self, n_samples: int, rate: int) -> slice:
        """Return the excerpt's slice of `n_samples` at `rate` Hz. Raises InputError if it is empty."""
        return self.selection.get_sample_range(n_samples, rate)

    def select_audio(self, audio: Real, rate: int) -> Real:
        """Return the selected excerpt and channels of `audio`.

        audio: shape (..., n_samples, n_channels). rate: Hz.
        Raises InputError if a channel or the excerpt is out of range.
        """
        n_samples, n_channels = audio.shape[-2:]
        Selection(channels=self.channels or (self.reference_mic,)).resolve_channels(n_channels)
        audio = audio[..., self.get_sample_range(n_samples, rate), :]
        return audio.take(self.channels, axis=-1) if self.channels else audio


def format_run_json(
    recipe: Recipe, outcome: dict[str, Any] | None = None, base_directory: Path | None = None
) -> str:
    """Return the run.json text for `recipe`, with `outcome` stored under the key "outcome".

    base_directory: paths are stored relative to it, so that it can be moved with the inputs. None keeps them.
    """
    record = {
        "format_version": FORMAT_VERSION,
        "bsscore_version": __version__,
        "inputs": [_make_relative_path(base_directory, path) for path in recipe.inputs],
        "channels": recipe.channels and [channel + 1 for channel in recipe.channels],
        "start_s": recipe.start_s,
        "end_s": recipe.end_s,
        "method": recipe.method,
        "settings": recipe.settings,
        "mic_positions_m": recipe.mic_positions_m,
        "azimuths_deg": recipe.azimuths_deg,
        "n_sources": recipe.n_sources,
        "reference_mic": recipe.get_input_channel(recipe.reference_mic) + 1,
        "seed": recipe.seed,
        "references": [_make_relative_path(base_directory, path) for path in recipe.references],
        "all_mics": recipe.all_mics,
        "channel_order": recipe.channel_order,
        "activity": recipe.activity and _make_relative_path(base_directory, recipe.activity),
        "source_order": _number_outputs(recipe),
        "source_names": recipe.source_names,
        "audio_format": recipe.audio_format,
        "filters": recipe.filters,
        "outcome": outcome,
    }
    lines = [f'  "{key}": {json.dumps(value, default=_convert_to_builtin)}' for key, value in record.items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def read_run_json(path: Path) -> tuple[Recipe, JsonObject]:
    """Return the recipe in the run.json at `path`, and its "outcome" object (empty if it has none).

    Paths are resolved against the file's directory. Raises InputError if it violates run.schema.json.
    """
    record = JsonObject.read_file(path, "run", FORMAT_VERSION)
    method = record.get_required("method", str)
    channels = tuple(number - 1 for number in record.get_list("channels", int)) or None
    recipe = Recipe(
        inputs=tuple(str(path.parent / name) for name in record.get_list("inputs", str)),
        method=method,
        settings=record.get_optional("settings", dict) or {},
        channels=channels,
        start_s=record.get_optional("start_s", float) or 0.0,
        end_s=record.get_optional("end_s", float),
        mic_positions_m=record.get_positions("mic_positions_m"),
        azimuths_deg=tuple(record.get_list("azimuths_deg", float)) or None,
        n_sources=record.get_optional("n_sources", int),
        reference_mic=resolve_mic_index(record.get_optional("reference_mic", int), channels),
        seed=record.get_optional("seed", int) or 0,
        references=tuple(str(path.parent / name) for name in record.get_list("references", str)),
        all_mics=bool(record.get_optional("all_mics", bool)),
        channel_order=record.get_optional("channel_order", str),
        activity=(activity := record.get_optional("activity", str)) and str(path.parent / activity),
        source_order=tuple(number - 1 if number else None for number in record.get_list("source_order", int)),
        source_names=tuple(record.get_list("source_names", str)),
        audio_format=record.get_optional("audio_format", str) or "wav",
        filters=bool(record.get_optional("filters", bool)),
    )
    return recipe, record.get_object("outcome")


def resolve_mic_index(number: int | None, channels: tuple[int, ...] | None) -> int:
    """Convert the 1-based input channel `number` to an index into `channels` (None: all). None gives 0.

    Raises InputError if that channel is not selected.
    """
    if number is None:
        return 0
    if number < 1 or (channels and number - 1 not in channels):
        raise InputError(f"The reference microphone {number} is not a channel in use. Choose one that is.")
    return channels.index(number - 1) if channels else number - 1


def format_command_line(recipe: Recipe, output: str = "separated") -> str:
    """Return the `bsscore separate` command that runs `recipe` into `output`, quoted for a POSIX shell."""
    argv = [
        "bsscore",
        "separate",
        *map(_escape_leading_dash, recipe.inputs),
        "-o",
        _escape_leading_dash(output),
    ]
    argv += ["--method", format_method(recipe.method, _get_non_default_settings(recipe))]
    reference_mic = recipe.get_input_channel(recipe.reference_mic) + 1
    options: dict[str, list[Any]] = {
        "--channels": [channel + 1 for channel in recipe.channels or ()],
        "--start": [recipe.start_s] if recipe.start_s else [],
        "--end": [] if recipe.end_s is None else [recipe.end_s],
        "--mics": [] if recipe.mic_positions_m is None else [_format_positions(recipe)],
        "--doa": [repr(float(azimuth)).removesuffix(".0") for azimuth in recipe.azimuths_deg or ()],
        "--sources": [] if recipe.n_sources is None else [recipe.n_sources],
        "--reference-mic": [reference_mic] if recipe.reference_mic else [],
        "--seed": [recipe.seed] if recipe.seed else [],
        "--references": list(map(_escape_leading_dash, recipe.references)),
        "--channel-order": [recipe.channel_order] if recipe.channel_order else [],
        "--activity": [_escape_leading_dash(recipe.activity)] if recipe.activity else [],
        "--format": [] if recipe.audio_format == "wav" else [recipe.audio_format],
        "--order": _number_outputs(recipe),
    }
    argv += [str(token) for option, values in options.items() if values for token in (option, *values)]
    argv += [f"--name={to_single_line(name)}" for name in recipe.source_names]
    return shlex.join(argv + ["--all-mics"] * recipe.all_mics + ["--filters"] * recipe.filters)


def format_python_script(recipe: Recipe, output: str = "separated") -> str:
    """Return a Python script that runs `recipe`, assigns it to `result`, and writes its files to `output`."""
    imports = ["import bsscore", "from bsscore.formats.result_files import ResultFiles"]
    inputs = recipe.inputs[0] if len(recipe.inputs) == 1 else list(recipe.inputs)
    selection = _format_keywords(
        start_s=recipe.start_s or None,
        end_s=recipe.end_s,
        channels=recipe.channels,
        channel_order=recipe.channel_order,
    )
    lines = [f"samples, rate = bsscore.read_audio({', '.join([repr(inputs), *selection])})"]
    arguments = _format_keywords(
        mic_positions_m=recipe.mic_positions_m,
        azimuths_deg=recipe.azimuths_deg,
        n_sources=recipe.n_sources,
        reference_mic=recipe.reference_mic or None,
        all_mics=recipe.all_mics or None,
        seed=recipe.seed,
        **_get_non_default_settings(recipe),
    )
    if recipe.references:
        imports += ["from bsscore.audio import Selection", "from bsscore.references import read_references"]
        part = f"selection=Selection({', '.join(selection)})"
        lines.append(f"images = read_references({list(recipe.references)!r}, samples, rate, {part})")
        arguments.append("reference_images=images")
    if recipe.activity:
        imports.append("from bsscore.formats.rttm import crop_activity, read_rttm")
        start = repr(float(recipe.start_s))
        lines.append(
            f"turns = crop_activity(read_rttm({recipe.activity!r}), {start}, {start} + len(samples) / rate)"
        )
        arguments.append("activity=turns")
    file_options = _format_keywords(
        source_order=recipe.source_order or None,
        source_names=[to_single_line(name) for name in recipe.source_names] or None,
        audio_format=None if recipe.audio_format == "wav" else recipe.audio_format,
        filters=recipe.filters or None,
        recording=Path(recipe.inputs[0]).stem if recipe.inputs else None,
    )
    lines += _format_call("result = bsscore.separate", "samples", "rate", repr(recipe.method), *arguments)
    lines += [*_format_call("files = ResultFiles", "result", *file_options), f"files.write({output!r})"]
    return "\n".join([imports[0], *sorted(imports[1:]), "", *lines, ""])


def _format_keywords(**values: Any) -> list[str]:
    return [f"{name}={_convert_to_builtin(value)!r}" for name, value in values.items() if value is not None]


def _format_call(head: str, *arguments: str) -> list[str]:
    return [f"{head}(", *(f"    {argument}," for argument in arguments), ")"]


def _number_outputs(recipe: Recipe) -> list[int]:
    return [0 if column is None else int(column) + 1 for column in recipe.source_order]


def _get_non_default_settings(recipe: Recipe) -> dict[str, Any]:
    defaults = {setting.name: setting.default for setting in METHODS[recipe.method].settings}
    return {name: value for name, value in recipe.settings.items() if value != defaults[name]}


def _format_positions(recipe: Recipe) -> str:
    """Format the positions in input channel order, as `--mics` expects."""
    rows = np.asarray(recipe.mic_positions_m, dtype=float)
    rows = rows[np.argsort(recipe.channels)] if recipe.channels else rows
    return "; ".join(",".join(map(repr, row)) for row in rows.tolist())


def _escape_leading_dash(path: str) -> str:
    return "./" + path if path.startswith("-") else path


def _make_relative_path(base_directory: Path | None, path: str) -> str:
    if base_directory is None:
        return path
    target, base = Path(path).parent.resolve() / Path(path).name, base_directory.resolve()
    return Path(os.path.relpath(target, base) if target.drive == base.drive else target).as_posix()


def _convert_to_builtin(value: Any) -> Any:
    """Convert NumPy scalars and arrays to Python numbers and lists."""
    return np.asarray(value).tolist()

"""A session's recording and the edits made to it. It does not import Streamlit."""

import copy
import secrets
from dataclasses import InitVar, dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from bsscore.comparison import MATCHED_SAMPLES, Comparison
from bsscore.dsp.geometry import check_azimuths, check_positions, circle_array, line_array
from bsscore.formats.geometry_text import parse_azimuths
from bsscore.formats.mic_arrays import ARRAY_PRESETS, MicArray, parse_array
from bsscore.formats.run_json import Recipe
from bsscore.methods import DEFAULT_METHOD
from bsscore.references import fit_references, select_channel
from bsscore.samples import SAMPLES
from bsscore.scene import Scene
from bsscore.setups import Setup, apply_recipe
from bsscore.util.arrays import Real
from bsscore.util.errors import InputError
from bsscore.util.text import format_count
from ui.state.source_names import SourceNames, SourceSignal

UNKNOWN, LINE, CIRCLE, COORDINATES = "Unknown", "Line", "Circle", "Coordinates"
PRESETS_BY_TITLE = {array.title: array for array in ARRAY_PRESETS.values()}
SHAPES = (UNKNOWN, LINE, CIRCLE, COORDINATES, *PRESETS_BY_TITLE)


@dataclass(frozen=True, eq=False)
class UploadedFile:
    """An uploaded file. It is kept, so that the recording can be read again with another file added."""

    name: str
    data: bytes = field(repr=False)
    id: str = field(default_factory=lambda: secrets.token_hex(8))


@dataclass(frozen=True, eq=False)
class RunInputs:
    """Everything that a run depends on besides its method. Equal keys mean equal content.

    recipe: how the scene derives from the uploaded files; its `inputs` are empty if there are none.
    title: the recording's name, with its time range and channels if they are not all.
    names: shared with the recording, so that a renamed source persists.
    common_window_ms: the window length that all methods use, or None for each method's own.
    extra_metrics: keys of `metrics.EXTRA_METRICS`.
    """

    scene: Scene
    recipe: Recipe
    title: str
    names: SourceNames
    audio_key: tuple[Any, ...]
    references_key: str
    common_window_ms: float | None
    extra_metrics: tuple[str, ...]

    @property
    def recording_id(self) -> str:
        """The `id` of the `RecordingState`."""
        return str(self.audio_key[0])

    @property
    def key(self) -> tuple[Any, ...]:
        """Excludes the references; `MethodEntry.get_cache_key` adds their effect on a separation."""
        recipe, positions = self.recipe, self.scene.mic_positions_m
        options = (recipe.azimuths_deg, recipe.n_sources, recipe.reference_mic, recipe.seed, recipe.all_mics)
        return (self.audio_key, None if positions is None else positions.tobytes(), options)

    @property
    def score_key(self) -> tuple[Any, ...]:
        """What the scores of a separation depend on."""
        return self.references_key, self.extra_metrics

    @property
    def scene_key(self) -> tuple[Any, ...]:
        """Equal for inputs whose results belong in one comparison."""
        return self.key, self.score_key

    def create_setup(self, method: str, settings: dict[str, Any]) -> Setup:
        """Return the setup of `method` on these inputs, with a copy of `settings`."""
        return Setup.from_recipe(self.scene, replace(self.recipe, method=method, settings=dict(settings)))

    def name_sources(self, comparison: Comparison) -> Comparison:
        """Return `comparison`, of runs on these inputs, with the user's name on the row of each source."""
        names = self.names.match_rows(self._get_row_signals(comparison))
        n_rows = max(names, default=-1) + 1
        return replace(comparison, source_names=tuple(names.get(row, "") for row in range(n_rows)))

    def rename_source(self, comparison: Comparison, row: int, name: str) -> None:
        """Give `name` to the source in `row` of `comparison`, of runs on these inputs."""
        self.names.rename_row(self._get_row_signals(comparison), row, name)

    def _get_row_signals(self, comparison: Comparison) -> dict[int, SourceSignal]:
        start = round(self.recipe.start_s * self.scene.rate)
        references, azimuths_deg = comparison.references, self.scene.azimuths_deg or ()
        signals = {
            row: SourceSignal(x, start, (self.references_key, row)) for row, x in enumerate(references)
        }
        for run in comparison.runs:
            for row in range(len(run.rows)):
                if row not in signals and (samples := run.get_signal(row)) is not None:
                    has_doa = not references and row < len(azimuths_deg)
                    key = (self.key[1], azimuths_deg[row]) if has_doa else samples.ctypes.data
                    signals[row] = SourceSignal(samples, start, key)
        return signals


@dataclass
class ArraySpec:
    """The array geometry as entered in the form. shape: one of SHAPES."""

    shape: str = UNKNOWN
    spacing_cm: float = 5.0
    radius_cm: float = 10.0
    coordinates: str = ""

    @staticmethod
    def format_positions(positions: Real) -> str:
        """Return `positions`, shape (n_mics, 3) in metres, as text with one line per microphone."""
        return "\n".join(", ".join(map(repr, row)) for row in positions.tolist())

    @classmethod
    def from_positions(cls, positions: Real | None) -> ArraySpec:
        """Return `positions`, shape (n_mics, 3) in metres, as a preset, a line, a circle or coordinates."""
        if positions is None or len(positions) < 2:
            return cls()
        for title, preset in PRESETS_BY_TITLE.items():
            if np.array_equal(preset.positions_m, positions):
                return cls(title)
        array = cls(COORDINATES, coordinates=cls.format_positions(positions))
        spacing_cm, radius_cm = (round(100 * float(size), 4) for size in (-positions[1, 0], positions[0, 0]))
        for candidate in (
            replace(array, shape=LINE, spacing_cm=spacing_cm),
            replace(array, shape=CIRCLE, radius_cm=radius_cm),
        ):
            is_valid = min(candidate.spacing_cm, candidate.radius_cm) >= 0.1
            if is_valid and np.allclose(
                np.asarray(candidate.get_positions(len(positions))), positions, rtol=0, atol=1e-9
            ):
                return candidate
        return array

    def get_positions(self, n_mics: int) -> Real | None:
        """Return shape (n_mics, 3) in metres, or None if unknown. Raises InputError for invalid positions."""
        if self.shape == LINE:
            return check_positions(line_array(n_mics, self.spacing_cm / 100), n_mics)
        if self.shape == CIRCLE:
            return check_positions(circle_array(n_mics, self.radius_cm / 100), n_mics)
        array = self._get_mic_array()
        return None if array is None else check_positions(array.positions_m, n_mics)

    def get_device_positions(self, n_channels: int) -> dict[int, Real]:
        """Return each microphone's position by channel index; empty unless the array specifies its channels.

        Raises InputError if the array is invalid, or does not record `n_channels`.
        """
        array = self._get_mic_array()
        if array is None or array.channels is None:
            return {}
        return dict(zip(array.resolve_channels(n_channels), array.positions_m, strict=True))

    def _get_mic_array(self) -> MicArray | None:
        if self.shape == COORDINATES and self.coordinates.strip():
            return parse_array(self.coordinates)
        return PRESETS_BY_TITLE.get(self.shape)


@dataclass(eq=False)
class RecordingState:
    """A scene as loaded, with the user's edits. It outlives the widgets, which reset on a page switch.

    uploads: the files of `full_scene`. source_names: by reference index.
    """

    full_scene: Scene
    description: str = ""
    sample: str | None = None
    uploads: tuple[UploadedFile, ...] = ()
    source_names: InitVar[dict[int, str] | None] = None
    channel_order: str | None = None  # with which `uploads` were read, as in `read_uploads`
    array_excludes_unused: bool = False  # the array lists the channels in use, not those of the file
    n_sources: int | None = None
    reference_channel: int = 0  # of the file
    seed: int = 0
    all_mics: bool = False
    common_window_ms: float | None = None
    extra_metrics: tuple[str, ...] = ()

    def __post_init__(self, source_names: dict[int, str] | None) -> None:
        self.form_id = self._initial_id = secrets.token_hex(8)  # form_id is in the keys of the widgets
        self._device_channels: tuple[int, ...] | None = None
        self.span_s = (0.0, self.length_s)
        self.channels = tuple(range(self.full_scene.samples.shape[1]))
        self.array = ArraySpec.from_positions(self.full_scene.mic_positions_m)
        self.directions_revision = 0  # counts changes made from code, each of which needs a new text field
        self.set_directions(self.full_scene.azimuths_deg or ())
        self.set_listed_uploads(self.uploads)
        self._cached_excerpt: tuple[Any, Scene] | None = None
        references, names = self.full_scene.references, source_names or {}
        n_references = 0 if references is None else len(references)
        self.reference_files = tuple(names.get(n, f"Source {n + 1}") for n in range(n_references))
        self._references_scene, self._references_key = self.full_scene, self._initial_id
        signals: Real = np.empty(0) if references is None else select_channel(references, 0)
        self.names = SourceNames(
            {
                SourceSignal(x, 0, (self._references_key, n)): names[n]
                for n, x in enumerate(signals)
                if n in names
            }
        )

    def copy(self) -> RecordingState:
        """Return a copy that shares the audio, and has new widgets."""
        other = copy.copy(self)
        other.array, other.names, other.form_id = replace(self.array), self.names.copy(), secrets.token_hex(8)
        return other

    def replace_audio(self, scene: Scene, uploads: tuple[UploadedFile, ...]) -> RecordingState:
        """Return this recording with microphones added or removed: `scene`, read from `uploads`.

        The references, the array, the DOAs, the names and the options stay. Multichannel references that lack
        a new microphone are used at the reference microphone only, until it is removed again.
        """
        other, n_channels = self.copy(), scene.samples.shape[1]
        other.uploads, other.full_scene = uploads, scene
        other.set_listed_uploads(uploads)
        vars(other).pop("levels_db", None)
        if self.span_s[1] == self.length_s or self.span_s[1] > other.length_s:
            other.span_s = (self.span_s[0] if self.span_s[0] < other.length_s else 0.0, other.length_s)
        old_channels = _match_channels(scene, self.full_scene)
        new_channels = {old: new for new, old in enumerate(old_channels) if old is not None}
        added = [new for new in range(n_channels) if new not in new_channels.values()]
        selected = [*(new_channels[old] for old in self.channels if old in new_channels), *added]
        other.channels = tuple(sorted(selected) if list(self.channels) == sorted(self.channels) else selected)
        other.reference_channel = new_channels.get(self.reference_channel, 0)
        if (references := self._references_scene.references) is not None:
            if references.shape[2] > 1:
                channels = _match_channels(scene, self._references_scene)
                selection = [channels[other.reference_channel] or 0] if None in channels else channels
                references = references[:, :, np.array(selection)]
            images = zip(self.reference_files, references, repeat(self._references_scene.rate), strict=False)
            other.full_scene = replace(scene, references=fit_references(images, scene.samples, scene.rate))
        return other

    def set_listed_uploads(
        self, uploads: tuple[UploadedFile, ...], error: str = "", *, needs_microphones: bool = False
    ) -> None:
        """Set the file list, which differs from `self.uploads` while `error` says why it cannot be read.

        needs_microphones: whether the error is that the list is one mono file.
        """
        self.listed_uploads, self.upload_error, self.needs_microphones = uploads, error, needs_microphones

    @property
    def id(self) -> str:
        """Equal for equal audio, so that results are current again once an added file is removed."""
        return "-".join([self._initial_id, self.channel_order or "", *(file.id for file in self.uploads)])

    @property
    def title(self) -> str:
        """The recording's display name."""
        return SAMPLES[self.sample].title if self.sample else self.full_scene.name or "Recording"

    @property
    def files(self) -> tuple[str, ...]:
        """The names of the uploaded files, in channel order."""
        return tuple(file.name for file in self.uploads)

    @property
    def length_s(self) -> float:
        """The duration of the untrimmed recording."""
        return len(self.full_scene.samples) / self.full_scene.rate

    @cached_property
    def levels_db(self) -> Real:
        """Each channel's RMS level re full scale, from evenly spaced samples; -inf for silence."""
        samples = self.full_scene.samples[:: max(1, len(self.full_scene.samples) // MATCHED_SAMPLES)]
        with np.errstate(divide="ignore"):
            return np.asarray(20 * np.log10(samples.std(axis=0, dtype=np.float64)))

    def set_directions(self, azimuths_deg: tuple[float, ...] | list[float]) -> None:
        """Replace the text of the DOA field."""
        self.directions = ", ".join(repr(float(azimuth)).removesuffix(".0") for azimuth in azimuths_deg)
        self.directions_revision += 1

    def set_references(self, references: Real | None, files: tuple[str, ...]) -> None:
        """Replace the references, shape (n_sources, n_samples, n_channels). files: their names."""
        self.full_scene = self._references_scene = replace(self.full_scene, references=references)
        self.reference_files, self._references_key = files, secrets.token_hex(8)

    def remove_reference(self, index: int) -> None:
        """Remove reference `index`, from 0."""
        references, files = self.full_scene.references, self.reference_files
        assert references is not None
        remaining = np.delete(references, index, axis=0) if len(files) > 1 else None
        self.set_references(remaining, files[:index] + files[index + 1 :])

    def select_device_channels(self) -> bool:
        """After a change of array, select its microphone channels. Returns whether `channels` changed.

        Raises InputError if the array is invalid, or is a device with another channel count.
        """
        n_channels = self.full_scene.samples.shape[1]
        device_channels = tuple(sorted(self.array.get_device_positions(n_channels))) or None
        if device_channels == self._device_channels:
            return False
        previous, self._device_channels = self.channels, device_channels
        self.channels = device_channels or tuple(range(n_channels))
        if self.channels != previous:
            self.form_id = secrets.token_hex(8)
        return self.channels != previous

    def get_positions(self) -> Real | None:
        """Return the used channels' positions, shape (n_mics, 3) in metres, or None. Raises InputError."""
        if positions_by_channel := self.array.get_device_positions(self.full_scene.samples.shape[1]):
            if others := [channel + 1 for channel in self.channels if channel not in positions_by_channel]:
                raise InputError(
                    f"Channel {others[0]} is not a microphone of this array. Remove it under Channels."
                )
            return np.array([positions_by_channel[channel] for channel in self.channels])
        if self.array_excludes_unused:
            return self.array.get_positions(len(self.channels))
        positions = self.array.get_positions(self.full_scene.samples.shape[1])
        return None if positions is None else positions[list(self.channels)]

    def get_azimuths_deg(self) -> tuple[float, ...]:
        """Return the parsed DOA field, which a run ignores without an array. Raises InputError."""
        return tuple(parse_azimuths(self.directions)) if self.directions.strip() else ()

    def build_inputs(self, *, with_array: bool = True) -> RunInputs:
        """Return the scene as edited. Raises InputError for an invalid edit.

        with_array: False omits the positions and DOAs, and so does not validate them.
        """
        if len(self.channels) < 2:
            raise InputError("Separation needs at least 2 microphones. Choose more under Channels.")
        positions = self.get_positions() if with_array else None
        if positions is not None and self.full_scene.provenance.order_ambiguity:
            raise InputError("An array needs the file's channel order. Select it under Channel order.")
        azimuths = None if positions is None else self.get_azimuths_deg() or None
        if azimuths:
            check_azimuths(azimuths, positions)
            if self.n_sources not in (None, len(azimuths)):
                raise InputError(
                    f"Directions has {format_count(len(azimuths), 'value')}, but Number of sources is "
                    f"{self.n_sources}. Give one direction per source, or select Automatic."
                )
        channels = self.channels
        recipe = Recipe(
            inputs=self.files,
            method=DEFAULT_METHOD,
            channels=None if channels == tuple(range(self.full_scene.samples.shape[1])) else channels,
            start_s=self.span_s[0],
            end_s=self.span_s[1] if self.span_s[1] < self.length_s else None,
            mic_positions_m=positions,
            azimuths_deg=azimuths,
            n_sources=self.n_sources,
            reference_mic=channels.index(self.reference_channel) if self.reference_channel in channels else 0,
            seed=self.seed,
            references=self.reference_files,
            all_mics=self.all_mics,
            channel_order=self.channel_order,
        )
        audio_key = (self.id, self.span_s, channels)
        if self._cached_excerpt is None or self._cached_excerpt[0] != (audio_key, self._references_key):
            self._cached_excerpt = (audio_key, self._references_key), apply_recipe(self.full_scene, recipe)
        scene = replace(self._cached_excerpt[1], mic_positions_m=positions, azimuths_deg=azimuths)
        return RunInputs(
            scene,
            recipe,
            self._format_title(recipe),
            self.names,
            audio_key,
            self._references_key,
            self.common_window_ms,
            self.extra_metrics,
        )

    def find_inputs(self) -> RunInputs | None:
        """Return the result of `build_inputs`, or None if an edit is invalid."""
        try:
            return self.build_inputs()
        except InputError:
            return None

    def _format_title(self, recipe: Recipe) -> str:
        parts = [self.title]
        if recipe.start_s or recipe.end_s is not None:
            parts.append(f"{self.span_s[0]:g} to {self.span_s[1]:.5g} s")
        if recipe.channels is not None:
            parts.append("microphones " + ", ".join(str(channel + 1) for channel in recipe.channels))
        return ", ".join(parts)


def _match_channels(scene: Scene, other: Scene) -> list[int | None]:
    """For each channel of `scene`, the channel of `other` with the same samples, or None."""
    length = min(len(scene.samples), len(other.samples))
    first, second = (each.samples[: length : max(1, length // 1000)].T for each in (scene, other))
    unmatched = dict(enumerate(second))
    matches: list[int | None] = []
    for channel in first:
        matches.append(
            next((n for n, x in unmatched.items() if np.array_equal(x, channel, equal_nan=True)), None)
        )
        unmatched.pop(-1 if matches[-1] is None else matches[-1], None)
    return matches

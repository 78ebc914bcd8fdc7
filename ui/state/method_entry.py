"""One entry in a session's method list."""

import secrets
from dataclasses import dataclass, field, replace
from typing import Any

from bsscore.comparison import Run
from bsscore.methods import METHODS, format_method
from bsscore.setups import Setup
from bsscore.util.errors import InputError
from bsscore.util.text import format_count
from ui import jobs
from ui.state.recording import RunInputs

REQUIREMENT_TEXTS = {"directions": "an array and directions", "references": "references"}
COMMON_OVERLAP = 4  # window length over hop length; with the Hann window, the STFT that `auto` uses


def _create_id() -> str:
    return secrets.token_hex(8)


@dataclass(eq=False)
class MethodEntry:
    """One method of the list, with its latest result and its jobs.

    method: a name that is not in METHODS marks an imported result, which is kept but cannot run.
    settings: without the defaults. run_key, job_key: the `get_cache_key` of `run` and of `job`.
    run_inputs: what `run` was computed from. run_label: its label, before duplicates are numbered.
    error_key: the `get_cache_key` for which `error` holds.
    is_initial: the app started with this entry, and the user has not edited it.
    has_stored_run: `run` came with the app, so Run computes it again.
    """

    method: str
    settings: dict[str, Any] = field(default_factory=dict)
    id: str = field(default_factory=_create_id)
    run: Run | None = None
    run_key: tuple[Any, ...] = ()
    run_inputs: RunInputs | None = None
    run_label: str = ""
    error: str | None = None
    error_key: tuple[Any, ...] = ()
    job: jobs.Job[Run] | None = None
    job_key: tuple[Any, ...] = ()
    score_job: jobs.Job[Run] | None = None
    is_initial: bool = False
    has_stored_run: bool = False

    @classmethod
    def from_settings(cls, method: str, settings: dict[str, Any]) -> MethodEntry:
        """Return an entry for `method`, without those of `settings` that equal their defaults."""
        declared = METHODS[method].settings if method in METHODS else ()
        defaults = {setting.name: setting.default for setting in declared}
        return cls(
            method, {name: value for name, value in settings.items() if value != defaults.get(name, value)}
        )

    @classmethod
    def from_run(cls, run: Run, inputs: RunInputs) -> MethodEntry:
        """Return an entry whose result is `run`, computed from `inputs`."""
        entry = cls.from_settings(run.method, run.settings)
        entry.run, entry.run_label, entry.run_inputs = run, run.label, inputs
        entry.run_key = entry.get_cache_key(inputs)
        return entry

    def copy(self) -> MethodEntry:
        """Return a copy with the result, without the jobs, and with new widgets."""
        return replace(self, id=_create_id(), job=None, score_job=None)

    @property
    def is_imported(self) -> bool:
        """Whether the result was uploaded, or comes from a method that this server lacks."""
        return self.method not in METHODS

    @property
    def settings_text(self) -> str:
        """The non-default settings as display text."""
        settings_text = format_method(self.method, self.settings).partition(":")[2]
        return settings_text.replace("_", " ").replace("=", " ").replace(",", ", ")

    @property
    def label(self) -> str:
        """The method's title, with the settings that differ from the defaults."""
        if self.is_imported:
            return self.run_label
        return METHODS[self.method].title + (f" ({self.settings_text})" if self.settings_text else "")

    @property
    def identity(self) -> tuple[Any, ...]:
        """Equal for entries with the same method and settings, or with the same imported result."""
        if self.is_imported and self.run:
            return self.method, id(self.run.separation)
        return self.method, *sorted(self.settings.items())

    def create_setup(self, inputs: RunInputs) -> Setup:
        """Return this method's setup on `inputs`, whose common STFT overrides the entry's own."""
        return inputs.create_setup(self.method, self.settings | self._get_common_settings(inputs))

    def format_run_label(self, inputs: RunInputs) -> str:
        """Return `label` without the settings that the common STFT of `inputs` overrides."""
        common = self._get_common_settings(inputs)
        return replace(
            self, settings={name: x for name, x in self.settings.items() if name not in common}
        ).label

    def find_error(self, inputs: RunInputs) -> str | None:
        """Return why this method cannot run on `inputs`, or None if it can or is imported."""
        try:
            if not self.is_imported:
                _check_setup(self.create_setup(inputs))
        except InputError as error:
            return str(error)
        return None

    def get_cache_key(self, inputs: RunInputs) -> tuple[Any, ...]:
        """Return a key that is equal for equal separations."""
        if self.is_imported:
            return inputs.audio_key, inputs.recipe.reference_mic
        setup = self.create_setup(inputs)
        try:
            uses_references = "references" in METHODS[self.method].get_requirements(setup.settings)
        except InputError:
            uses_references = False
        settings, n_sources = sorted(setup.settings.items()), setup.resolve_source_count()
        return inputs.key, self.method, settings, n_sources, uses_references and inputs.references_key

    def has_run_for(self, inputs: RunInputs) -> bool:
        """Return whether `run` was computed in this session from the equivalent of `inputs`."""
        return not self.has_stored_run and self.run_key == self.get_cache_key(inputs)

    def cancel_jobs(self) -> None:
        """Cancel the separation and scoring jobs, and forget them."""
        for job in self.job, self.score_job:
            if job:
                job.cancel_event.set()
        self.job = self.score_job = None

    def _get_common_settings(self, inputs: RunInputs) -> dict[str, Any]:
        if not (window_ms := inputs.common_window_ms):
            return {}
        stft = {"window": "hann", "window_ms": window_ms, "hop_ms": window_ms / COMMON_OVERLAP}
        return {
            setting.name: stft[setting.name]
            for setting in METHODS[self.method].settings
            if setting.name in stft
        }


def _check_setup(setup: Setup) -> None:
    """Raise InputError if the settings and the shapes, without the samples, show that `setup` must fail."""
    method, scene = METHODS[setup.method], setup.scene
    (n_samples, n_mics), requirements = scene.samples.shape, method.get_requirements(setup.settings)
    available = {"directions": scene.azimuths_deg, "references": scene.references}
    if missing := [REQUIREMENT_TEXTS[name] for name in sorted(requirements) if available[name] is None]:
        raise InputError(f"Needs {', and '.join(missing)}.")
    n_sources = setup.resolve_source_count() or len(setup.azimuths_deg or ())
    if "references" in requirements and scene.references is not None:
        if scene.references.shape[2] != n_mics or n_sources not in (0, len(scene.references)):
            raise InputError("Needs one reference per source, each with all microphones.")
        n_sources = len(scene.references)
    if n_sources > n_mics and not method.underdetermined:
        raise InputError(
            f"Needs a microphone per source: there are {n_sources} sources and {n_mics} microphones."
        )
    settings = method.complete_settings(setup.settings)
    if window_ms := settings.get("window_ms"):
        hop_ms = settings.get("hop_ms") or window_ms / COMMON_OVERLAP
        if hop_ms > window_ms:
            raise InputError(f"Hop ({hop_ms:g} ms) must not exceed Window ({window_ms:g} ms).")
        if n_samples / scene.rate < (min_s := (window_ms + 2 * n_mics * hop_ms) / 1000):
            microphones = format_count(n_mics, "microphone")
            raise InputError(f"Needs {min_s:.2g} s of audio for a {window_ms:g} ms window and {microphones}.")
    jobs.QUEUE.check_memory(setup.estimate_bytes())

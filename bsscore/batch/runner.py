"""`run_batch`: find the scenes, skip completed trials, run the rest, and append each result to the CSV."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from tqdm import tqdm

from bsscore import __version__
from bsscore.audio import PathLike, read_audio, translate_read_errors
from bsscore.batch import checkpoint, cluster, connection
from bsscore.batch.results_csv import FORMAT_VERSION, Row
from bsscore.batch.trials import (
    INPUT_DIRECTORY,
    Trial,
    TrialResult,
    deduplicate_methods,
    format_all_settings,
    plan_trials,
)
from bsscore.external import fit_estimates
from bsscore.formats.datasets import EstimateDirectory, SceneEntry, list_scenes
from bsscore.methods import METHODS, get_plugin_paths
from bsscore.metrics.extras import check_extra_metrics
from bsscore.metrics.scores import BASELINES
from bsscore.scene import Scene, encode_scene_files
from bsscore.util.errors import InputError
from bsscore.util.resources import get_cpu_count
from bsscore.util.text import escape_csv_cell, format_count, sanitize_file_name, to_single_line

MAX_SEEDS = 10_000


def run_batch(
    scenes_dir: PathLike,
    methods: Sequence[str],
    output: PathLike,
    *,
    n_seeds: int = 1,
    keep_audio: bool = False,
    scheduler: str | None = None,
    n_workers: int | None = None,
    estimates: Mapping[str, PathLike] | None = None,
    extra_metrics: Sequence[str] = (),
    prepare_scene: Callable[[Scene], Scene] = lambda scene: scene,
) -> None:
    """Run every method with every seed on every scene. If `output` exists, run only the missing trials.

    scenes_dir: a data set in any layout that `list_scenes` reads.
    methods: in command-line syntax, such as "sr-swiva:init=spg", or keys of `BASELINES`.
    output: the path of the results CSV. A failed trial is written as an error row, and raises nothing.
    n_seeds: run seeds 0 to n_seeds - 1.
    keep_audio: also write the scenes and the separated sources, under `get_audio_directory(output)`.
    scheduler: the address of a Dask scheduler. None starts local worker processes, which import the main
        module, so a script needs `if __name__ == "__main__":`.
    n_workers: the number of local worker processes. None means one per core.
    estimates: directories of other tools' outputs, by the name that their rows get in the method column.
    extra_metrics: as for `Scorer`. prepare_scene: applied to each scene as it is read, as to set a geometry.
    Raises InputError if an argument is invalid, `output` is locked or belongs to a different batch,
    or the cluster fails.
    """
    if not 1 <= n_seeds <= MAX_SEEDS:
        raise InputError(f"The number of seeds (--seeds, n_seeds) is {n_seeds}. It must be 1 to {MAX_SEEDS}.")
    cpu_count = get_cpu_count()
    if n_workers is not None and not 1 <= n_workers <= cpu_count:
        raise InputError(
            f"The number of workers (--workers, n_workers) is {n_workers}. "
            f"It must be 1 to {cpu_count}, the CPU count."
        )
    if scheduler is not None:
        connection.check_address(scheduler)
    path = Path(output).resolve()
    if path.exists() and not path.is_file():
        raise InputError(f"{output} is not a file. Set -o to the path of a CSV file.")
    check_extra_metrics(extra_metrics)
    methods, estimate_directories = deduplicate_methods(methods), _open_estimates(estimates or {})
    batch = _Batch(
        path=path,
        scenes=find_scenes(Path(scenes_dir), ignore=get_audio_directory(path)),
        prepare_scene=prepare_scene,
        trials=plan_trials(methods, n_seeds, list(estimate_directories), extra_metrics),
        settings={method: format_all_settings(method) for method in methods},
        estimates=estimate_directories,
        worker_config=cluster.WorkerConfig(
            keep_audio, tuple(file.read_bytes() for file in get_plugin_paths()), __version__
        ),
    )
    if keep_audio and not path.exists() and get_audio_directory(path).exists():
        raise InputError(
            f"{get_audio_directory(path)} is left from another batch. Move it, or choose another -o."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    with checkpoint.lock_results(path):
        completed_keys = checkpoint.resume_results(path, batch.make_row_filter(), batch.methods)
        batch.run_pending_trials(completed_keys, scheduler, n_workers or cpu_count)


def _open_estimates(estimates: Mapping[str, PathLike]) -> dict[str, EstimateDirectory]:
    for name in estimates:
        if not name or name != to_single_line(name) or name.partition(":")[0] in (*METHODS, *BASELINES):
            raise InputError(
                f"The name of the estimates (--estimates NAME=DIR) is {name!r}. "
                "It must be one line of text, and not the name of a method."
            )
    return {name: EstimateDirectory(Path(directory)) for name, directory in estimates.items()}


def get_audio_directory(output: Path) -> Path:
    """Return the audio directory of the batch whose CSV is `output`.

    >>> get_audio_directory(Path("results.csv")).name
    'results-audio'
    """
    return output.with_name(f"{output.name.removesuffix('.csv')}-audio")


def find_scenes(data: Path, *, ignore: Path | None = None) -> dict[str, SceneEntry]:
    """Return `list_scenes(data, ignore=ignore)`, keyed by the scenes' CSV names.

    Raises InputError as `list_scenes` does, or if two names are equal once normalised.
    """
    entries: dict[str, SceneEntry] = {}
    for entry in list_scenes(data, ignore=ignore):
        if (existing := entries.setdefault(checkpoint.get_scene_key(entry.name), entry)) is not entry:
            raise InputError(
                f"Scenes {existing.path} and {entry.path} have the same normalised name, {entry.name!r}. "
                "Rename one, or name them in a manifest's name column."
            )
    return entries


def compute_scene_digest(scene: Scene) -> str:
    """Return a hash of every field of `scene` that a result depends on."""
    digest = hashlib.sha256(repr((scene.rate, scene.azimuths_deg)).encode())
    if scene.activity is not None:
        digest.update(repr(scene.activity).encode())
    for array in (scene.samples, scene.mic_positions_m, scene.references):
        if array is not None:
            digest.update(repr(array.shape).encode())
            digest.update(np.ascontiguousarray(array).data)
    return f"sha256:{digest.hexdigest()[:16]}"  # the prefix stops spreadsheets from parsing it as a number


@dataclass(frozen=True)
class _Batch:
    path: Path
    scenes: dict[str, SceneEntry]
    prepare_scene: Callable[[Scene], Scene]
    trials: list[Trial]
    settings: dict[str, str]  # by method
    estimates: dict[str, EstimateDirectory]  # by name
    worker_config: cluster.WorkerConfig

    @property
    def methods(self) -> list[str]:
        return [*self.settings, *self.estimates]

    @property
    def code_version(self) -> str:
        plugin_digest = hashlib.sha256(b"\0".join(self.worker_config.plugins)).hexdigest()[:8]
        return f"bsscore {__version__}" + (
            f" with plug-ins {plugin_digest}" if self.worker_config.plugins else ""
        )

    def make_row_filter(self) -> Callable[[Row], bool]:
        """Return the `should_keep` predicate for `checkpoint.resume_results`.

        It returns False for a row that lacks required audio or metrics, and raises InputError for a row that
        this batch would not reproduce.
        """
        methods = {escape_csv_cell(method): method for method in self.methods}
        extra_metrics = {option for trial in self.trials for option in trial.extra_metrics}
        seeds, code_version = {str(trial.seed) for trial in self.trials}, self.code_version
        get_digest = cache(lambda name: compute_scene_digest(self._read_scene(name)))
        get_settings = cache(self._format_settings)

        def should_keep(row: Row) -> bool:
            scene, method, seed = checkpoint.get_trial_key(row)
            if scene not in self.scenes:
                mismatch = (
                    f"scene {scene}, which is not among these scenes (did a spreadsheet change its name?)"
                )
            elif method not in methods:
                mismatch = f"--method {method}, which this command does not have"
            elif seed not in seeds:
                mismatch = f"seed {seed}, which is out of range for --seeds {len(seeds)}"
            elif row["settings"] != (settings := get_settings(methods[method], scene)):
                mismatch = f"{row['settings']}, but the settings are now {settings}"
                if methods[method] in self.estimates:
                    mismatch = f"{method} on scene {scene}, whose files have changed since"
            elif row["code"] != code_version:
                mismatch = f"{row['code']!r}, but this is {code_version!r}"
            elif row["scene_digest"] != get_digest(scene):
                mismatch = f"scene {scene}, which has changed since"
            else:
                has_audio = bool(row["audio"]) and (self.path.parent / self._get_audio_path(row)).is_file()
                has_metrics = extra_metrics <= set(row.get("extra_metrics", "").split())
                is_current = has_metrics and row["format"] == str(FORMAT_VERSION)
                return is_current and (has_audio or not self.worker_config.keep_audio)
            raise InputError(
                f"{self.path.name} holds results of {mismatch}. "
                "Resume with the original scenes and options, or choose another -o."
            )

        return should_keep

    def run_pending_trials(
        self, completed_keys: set[checkpoint.TrialKey], scheduler: str | None, n_workers: int
    ) -> None:
        """Run the trials that are not in `completed_keys`, and append their rows to the CSV."""
        trial_count = len(self.scenes) * len(self.trials)
        if len(completed_keys) == trial_count:
            return
        with (
            self.path.open("a", encoding="utf-8", newline="") as file,
            connection.connect_client(scheduler, min(n_workers, trial_count - len(completed_keys))) as client,
            tqdm(total=trial_count, initial=len(completed_keys), unit="run", smoothing=0.05) as progress_bar,
        ):

            def record_result(columns: Row, result: TrialResult) -> None:
                rows = [columns | row for row in result.rows]
                checkpoint.write_trial(file, self._save_audio(rows, result.audio))
                file.flush()
                progress_bar.update()

            def show_thread_count(thread_count: int) -> None:
                progress_bar.set_postfix_str(
                    "" if thread_count else "waiting for workers", refresh=not thread_count
                )

            for task, result in cluster.run_tasks(
                client,
                self._generate_tasks(completed_keys, record_result),
                self.worker_config,
                show_thread_count,
            ):
                record_result(task.columns, result)

    def _generate_tasks(
        self, completed_keys: set[checkpoint.TrialKey], record_result: Callable[[Row, TrialResult], None]
    ) -> Iterator[cluster.BatchTask]:
        """Yield the pending tasks, reading each scene lazily. An unreadable scene is recorded as errors."""
        for name in self.scenes:
            pending_trials = {
                trial: columns
                for trial in self.trials
                if checkpoint.get_trial_key(columns := self._build_columns(name, trial)) not in completed_keys
            }
            if not pending_trials:
                continue
            try:
                scene = self._read_scene(name)
            except Exception as error:
                for columns in pending_trials.values():
                    record_result(columns, TrialResult.from_error(error))
                continue
            if self.worker_config.keep_audio:
                for file_name, data in encode_scene_files(scene).items():
                    self._write_file(self._get_scene_audio_path(name) / INPUT_DIRECTORY / file_name, data)
            digest = compute_scene_digest(scene)
            for trial, columns in pending_trials.items():
                try:
                    columns |= {"scene_digest": digest, "settings": self._format_settings(trial.method, name)}
                    task = cluster.BatchTask(scene, self._attach_estimates(trial, name, scene), columns)
                except InputError as error:
                    record_result(columns, TrialResult.from_error(error))
                else:
                    yield task

    def _read_scene(self, name: str) -> Scene:
        return self.prepare_scene(self.scenes[name].read_scene())

    def _attach_estimates(self, trial: Trial, name: str, scene: Scene) -> Trial:
        if trial.method not in self.estimates:
            return trial
        paths = self.estimates[trial.method].find_files(self.scenes[name].name)
        _, sources = fit_estimates(((str(path), *read_audio(path)) for path in paths), scene)
        if scene.references is not None and sources.shape[1] < len(scene.references):
            raise InputError(
                f"An estimate is missing: {paths[0].parent} gives {format_count(sources.shape[1], 'source')} "
                f"for {len(scene.references)} references. For a source that was not found, add a silent file."
            )
        return replace(trial, estimates=sources)

    def _format_settings(self, method: str, name: str) -> str:
        """The method's settings or, for estimates, a hash of their files for the scene `name`."""
        if method not in self.estimates:
            return self.settings[method]
        digest = hashlib.sha256()
        for path in self.estimates[method].find_files(self.scenes[name].name):
            with translate_read_errors(path), path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return f"estimates sha256:{digest.hexdigest()[:16]}"

    def _build_columns(self, name: str, trial: Trial) -> Row:
        return trial.get_key_columns(name) | {
            "settings": self.settings.get(trial.method, ""),
            "code": self.code_version,
            "method_number": str(self.methods.index(trial.method) + 1),
            "extra_metrics": " ".join(trial.extra_metrics),
        }

    def _get_scene_audio_path(self, name: str) -> Path:
        """Return the audio directory of the scene `name`, relative to the CSV's directory."""
        entry = self.scenes[name]
        directory_name = entry.name
        is_file_name = entry.name == entry.path.name and entry.name not in ("", "..")
        if not is_file_name and (safe_name := sanitize_file_name(entry.name)) != entry.name:
            directory_name = f"{safe_name}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"  # from a manifest
        return Path(get_audio_directory(self.path).name, directory_name)

    def _get_audio_path(self, row: Row) -> Path:
        """Return the path of the WAV file of `row`, relative to the CSV's directory."""
        scene, method, seed = checkpoint.get_trial_key(row)
        directory = self._get_scene_audio_path(scene) / Trial(method, int(seed)).audio_directory
        return directory / f"source_{row['output']}.wav"

    def _write_file(self, relative_path: Path, data: bytes) -> None:
        path = self.path.parent / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)

    def _save_audio(self, rows: list[Row], audio: list[bytes]) -> list[Row]:
        """Write a trial's WAV files, before the rows that refer to them. Returns `rows` with those paths."""
        if not audio:
            return rows
        for row, wav in zip(rows, audio, strict=True):
            self._write_file(self._get_audio_path(row), wav)
        return [row | {"audio": self._get_audio_path(row).as_posix()} for row in rows]

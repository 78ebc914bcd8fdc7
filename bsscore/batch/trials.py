"""A trial is one method with one seed on one scene. It gives one row per source."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bsscore.audio import encode_wav
from bsscore.batch.results_csv import Row
from bsscore.comparison import Run
from bsscore.external import create_baseline_run, create_external_run
from bsscore.methods import METHODS, format_method, parse_method
from bsscore.metrics import METRICS
from bsscore.metrics.scene_scorer import SceneScorer
from bsscore.metrics.scores import BASELINES
from bsscore.metrics.verdicts import list_score_notes
from bsscore.scene import Scene
from bsscore.separation.result import Progress
from bsscore.setups import Setup
from bsscore.util.arrays import Real
from bsscore.util.errors import Cancelled, InputError
from bsscore.util.text import sanitize_file_name, to_single_line

INPUT_DIRECTORY = "input"  # with `keep_audio`, the copy of a scene, beside its methods' directories


@dataclass(frozen=True)
class Trial:
    """One method with one seed.

    method: as typed, such as "sr-swiva:init=spg"; a key of `BASELINES`; or the name of `estimates`.
    extra_metrics: as for `Scorer`. estimates: another tool's outputs, shape (n_samples, n_sources).
    """

    method: str
    seed: int
    extra_metrics: tuple[str, ...] = ()
    estimates: Real | None = field(default=None, compare=False, repr=False)

    def get_key_columns(self, scene: str) -> Row:
        """Return the CSV cells that identify this trial on the scene named `scene`."""
        return {"scene": scene, "method": self.method, "seed": str(self.seed)}

    @property
    def audio_directory(self) -> str:
        """The relative directory of its audio. Sanitising is lossy, so a digest distinguishes names."""
        name, _, settings = self.method.partition(":")
        if settings or sanitize_file_name(name) != name.lower():
            name = f"{name}-{hashlib.sha256(self.method.encode()).hexdigest()[:8]}"
        return f"{sanitize_file_name(name)}/seed-{self.seed}"


@dataclass(frozen=True)
class TrialResult:
    """The CSV rows of one trial, without its key columns."""

    rows: list[Row]
    audio: list[bytes] = field(default_factory=list)  # a WAV file per row, with `keep_audio`

    @classmethod
    def from_error(cls, error: Exception | str) -> TrialResult:
        """Return the single error row for `error`."""
        is_user_message = isinstance(error, InputError | str)
        return cls([{"error": str(error) if is_user_message else f"{type(error).__name__}: {error}"}])


def format_all_settings(method: str) -> str:
    """Return `method` with every default written out. Raises InputError for an invalid method or setting."""
    if method in BASELINES:
        return method
    name, settings = parse_method(method)
    resolved = METHODS[name].resolve_settings(settings)
    return format_method(name, {key: value for key, value in sorted(resolved.items()) if value is not None})


def deduplicate_methods(methods: Iterable[str]) -> list[str]:
    """Return the methods as the CSV names them, in order and without duplicates."""
    return list(dict.fromkeys(map(to_single_line, methods)))


def plan_trials(
    methods: Sequence[str],
    n_seeds: int,
    estimate_names: Sequence[str] = (),
    extra_metrics: Sequence[str] = (),
) -> list[Trial]:
    """Return a trial per method and seed below `n_seeds`. Baselines and estimates have only seed 0."""
    return [
        Trial(method, seed, tuple(sorted(set(extra_metrics))))
        for seed in range(n_seeds)
        for method in deduplicate_methods([*methods, *estimate_names])
        if seed == 0 or method not in (*BASELINES, *estimate_names)
    ]


class TrialRunner:
    """Runs trials on `scene`. They share its samples and its scorer."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._scorers: dict[tuple[str, ...], SceneScorer] = {}  # by extra metrics

    def __reduce__(self) -> tuple[type[TrialRunner], tuple[Scene]]:
        """Pickle only the scene; a worker rebuilds the scorer."""
        return TrialRunner, (self._scene,)

    def run(
        self, trial: Trial, *, keep_audio: bool = False, progress: Callable[[Progress], None] | None = None
    ) -> TrialResult:
        """Separate and score. Any exception but `Cancelled` becomes an error row.

        keep_audio: also return a WAV file per row. progress: as for `separate`.
        """
        try:
            run = self._create_run(trial, progress)
            rows = _build_rows(run)
        except Cancelled:
            raise
        except Exception as error:
            return TrialResult.from_error(error)
        if not keep_audio:
            return TrialResult(rows)
        signals = [run.separation.sources[:, int(row["output"]) - 1] for row in rows]
        return TrialResult(rows, [encode_wav(signal, run.separation.rate) for signal in signals])

    def _create_run(self, trial: Trial, progress: Callable[[Progress], None] | None) -> Run:
        scene, options = self._scene, trial.extra_metrics
        scorer = self._scorers.setdefault(
            options, SceneScorer(scene, extra_metrics=options, with_oracle=False)
        )
        if trial.estimates is not None:
            run = create_external_run(trial.method, trial.estimates, scene, score=False)
        elif trial.method in BASELINES:
            return create_baseline_run(trial.method, scene, scorer)
        else:
            run = Setup(scene, *parse_method(trial.method), seed=trial.seed).run(progress, score=False)
        return replace(run, scores=scorer.score(run.separation))


def _build_rows(run: Run) -> list[Row]:
    """One CSV row per reference, or per output if there are no references."""
    separation, scores = run.separation, run.scores
    assert scores is not None
    common = {"notes": " ".join([*separation.notes, *list_score_notes(scores)])}
    if separation.seconds:
        common["seconds"] = f"{separation.seconds:.3f}"
    if scores.has_references and run.method not in BASELINES:
        common["order_correct"] = str(scores.order_correct)
        common["own_order_correct"] = str(scores.is_own_order_correct(separation.own_order))
    values = {key: scores.get_values(key) for key in (*METRICS, "level_mismatch_db")}
    return [
        common
        | {"source": str(n + 1), "output": str(output + 1)}
        | {
            key: f"{value[n]:.{3 if key.endswith('_db') else 4}f}"
            for key, value in values.items()
            if not np.isnan(value[n])
        }
        for n, output in enumerate(scores.order)
    ]

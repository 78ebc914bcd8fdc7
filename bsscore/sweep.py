"""Run one method over a range of one setting, with several seeds."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bsscore import mixing
from bsscore.comparison import Comparison
from bsscore.methods import METHODS, Setting, format_method
from bsscore.metrics.extras import check_extra_metrics
from bsscore.metrics.scene_scorer import SceneScorer, ScoringError
from bsscore.metrics.scores import EXTRA_METRICS, METRICS_IN_DISPLAY_ORDER, PERMUTATION_ERROR
from bsscore.samples import DRY_SOURCES
from bsscore.scene import Scene
from bsscore.separation.result import Progress
from bsscore.setups import Setup
from bsscore.simulate import create_default_array, random_scene
from bsscore.util.arrays import Real
from bsscore.util.errors import InputError

DIRECTION_ERROR = Setting(
    "direction_error_deg",
    0.0,
    "An error added to every DOA, with a sign that the seed chooses.",
    unit="deg",
    minimum=0,
    maximum=90,
)
# A sweep reports a metric's improvement where there is one, and otherwise the metric itself.
METRIC_TITLES = {
    metric.key: metric.title
    for metric in METRICS_IN_DISPLAY_ORDER
    if all(other.improvement_of != metric.key for other in METRICS_IN_DISPLAY_ORDER)
}
MAX_VALUES, MAX_SEEDS = 25, 20
ROOM_DURATION_S, ROOM_RATE = 10, 16000


def get_sweepable_settings(method: str) -> dict[str, Setting]:
    """Return the settings that a sweep of `method` (a name in `METHODS`) can vary, by name."""
    return {setting.name: setting for setting in (*METHODS[method].settings, DIRECTION_ERROR)}


def suggest_range(method: str, setting: Setting) -> tuple[float, float]:
    """Return (low, high) around the default of a numeric `setting` of `method`, within its limits."""
    if setting is DIRECTION_ERROR:
        return 0, 30
    default = METHODS[method].complete_settings({})[setting.name]
    if default is None:  # the method chooses it, so use the geometric mean of its limits
        default = np.sqrt((setting.minimum or 0) * (setting.maximum or 0))
    if setting.name == "hop_ms":  # a longer hop may be too long for the window
        limits = default / 4, default
    elif setting.name.endswith("weight") and default:
        limits = default / 100, default * 100
    elif setting.value_type is int and default < 10:
        limits = default // 2, default + 3
    else:
        limits = default / 4, default * 4 or 1
    low, high = np.clip(limits, setting.minimum, setting.maximum).tolist()
    return (
        (round(low), round(high))
        if setting.value_type is int
        else (_round_significant(low), _round_significant(high))
    )


def space_values(
    setting: Setting, low: float, high: float, count: int, *, logarithmic: bool
) -> tuple[Any, ...]:
    """Return up to `count` distinct, sorted values from `low` to `high`; integers for an integer `setting`.

    Raises InputError if `count` is not from 1 to MAX_VALUES, or a logarithmic range includes 0.
    """
    if not 1 <= count <= MAX_VALUES:
        raise InputError(f"A sweep takes 1 to {MAX_VALUES} values, not {count}.")
    if logarithmic and min(low, high) <= 0:
        raise InputError("Logarithmic steps cannot reach 0. Start above 0, or use linear steps.")
    values = (np.geomspace if logarithmic else np.linspace)(low, high, count).tolist()
    values[1:-1] = map(_round_significant, values[1:-1])
    return tuple(sorted(set(map(round, values) if setting.value_type is int else values)))


def format_value(value: Any) -> str:
    """Return a setting's value as short text, for labels."""
    return value if isinstance(value, str) else f"{value:g}"


def _round_significant(value: float) -> float:
    return float(f"{value:.4g}")


@dataclass(frozen=True, eq=False)
class Sweep:
    """Runs `base` with one setting at each of `values`, with seeds 0 to `n_seeds` - 1.

    swept: a name from `get_sweepable_settings`.
    new_rooms: simulate a room for each seed, with the base scene's array and content type.
    extra_metrics: keys of `EXTRA_METRICS` to compute as well, such as "stoi".

    Raises InputError if a value is invalid, or the scene lacks the references or DOAs that the sweep needs.
    """

    base: Setup
    swept: str
    values: Sequence[Any]
    n_seeds: int = 3
    new_rooms: bool = False
    extra_metrics: Sequence[str] = ()

    def __post_init__(self) -> None:
        scene = self.base.scene
        check_extra_metrics(self.extra_metrics)
        if self.swept not in (settings := get_sweepable_settings(self.base.method)):
            raise InputError(f"Cannot sweep {self.swept!r}. Choose from {', '.join(settings)}.")
        if not (1 <= len(self.values) <= MAX_VALUES and 1 <= self.n_seeds <= MAX_SEEDS):
            raise InputError(
                f"A sweep takes 1 to {MAX_VALUES} values and 1 to {MAX_SEEDS} seeds, "
                f"not {len(self.values)} and {self.n_seeds}."
            )
        for value in self.values:
            settings[self.swept].parse_value(value)
        method = METHODS[self.base.method]
        requirements = {
            requirement
            for value in self.values
            for requirement in method.get_requirements(method.resolve_settings(self._build_settings(value)))
        }
        if self.new_rooms:
            return
        if scene.references is None:
            raise InputError("Scores need references. Add them to the recording, or use simulated rooms.")
        if self.base.azimuths_deg is None and (
            "directions" in requirements or self.swept == DIRECTION_ERROR.name
        ):
            raise InputError(
                "This sweep needs directions and an array. Add them to the recording, or use simulated rooms."
            )

    @property
    def metric_titles(self) -> dict[str, str]:
        """The title of each metric in the rows of `run`, by key."""
        extras = (EXTRA_METRICS[option] for option in self.extra_metrics)
        return METRIC_TITLES | {metric.key: metric.title for metric in extras}

    def rerun_point(
        self, value: Any, seed: int, progress: Callable[[float], None] = lambda _: None
    ) -> Comparison:
        """Repeat the run at `value` and `seed`, and return it with its audio.

        Runs are deterministic, so a sweep stores no audio. progress: called with the fraction completed.
        """
        setup = self._apply_value(self._create_seeded_setup(seed), value)
        run = setup.run(lambda step: progress(step.fraction))
        run = replace(run, label=f"{run.label}, {self.swept} {format_value(value)}, seed {seed}")
        return Comparison(setup.scene, (run,), n_sources=setup.n_sources)

    def format_point_method(self, value: Any) -> str:
        """Return the method at `value` with all its settings, in the syntax of the option `--method`."""
        settings = METHODS[self.base.method].resolve_settings(self._build_settings(value))
        return format_method(self.base.method, settings)

    def estimate_bytes(self) -> int:
        """Return the peak memory of the sweep's largest run."""
        scene = self.base.scene
        n_mics = len(self._room_mic_positions)
        if self.new_rooms:
            placeholder = np.broadcast_to(np.float32(0), (3, ROOM_DURATION_S * ROOM_RATE, n_mics))
            scene = Scene("", placeholder[0], ROOM_RATE, references=placeholder)
        setups = (
            replace(self.base, scene=scene, settings=self._build_settings(value)) for value in self.values
        )
        simulation_bytes = (
            mixing.estimate_mixing_bytes(len(scene.samples), n_mics, 3) if self.new_rooms else 0
        )
        return max(setup.estimate_bytes() for setup in setups) + simulation_bytes

    def run(self, progress: Callable[[float], None] = lambda _: None) -> Iterator[dict[str, Any]]:
        """Yield a row per run: `value`, `seed`, and either `error` or the scores.

        The scores are each of `metric_titles` as the mean over the references (NaN where it does not apply),
        `perm_error` (0 or 100), and their `notes`. progress: called with the fraction completed.
        Raises ScoringError if the references are unusable.
        """
        scorer = None
        for seed in range(self.n_seeds):
            seeded_setup = self._create_seeded_setup(seed)
            if scorer is None or self.new_rooms:
                scorer = SceneScorer(seeded_setup.scene, extra_metrics=self.extra_metrics, with_oracle=False)
            for run_index, value in enumerate(self.values, start=seed * len(self.values)):
                report_progress = partial(
                    _report_progress, progress, run_index, self.n_seeds * len(self.values)
                )
                yield {"value": value, "seed": seed} | _run_point(
                    self._apply_value(seeded_setup, value), scorer, self.metric_titles, report_progress
                )

    @property
    def _room_mic_positions(self) -> Real:
        positions = self.base.scene.mic_positions_m
        return create_default_array(3) if positions is None else positions

    def _create_seeded_setup(self, seed: int) -> Setup:
        scene = self.base.scene
        if not self.new_rooms:
            return replace(self.base, seed=seed)
        content = scene.content if scene.content in DRY_SOURCES else "speech"
        room = random_scene(
            seed,
            content=content,
            n_sources=min(len(DRY_SOURCES[content]), len(self._room_mic_positions)),
            mic_positions_m=self._room_mic_positions,
            seconds=ROOM_DURATION_S,
            rate=ROOM_RATE,
        )
        return Setup(room, self.base.method, self.base.settings, seed=seed)

    def _apply_value(self, setup: Setup, value: Any) -> Setup:
        scene = setup.scene
        if self.swept == DIRECTION_ERROR.name:
            assert scene.azimuths_deg is not None
            signs = np.random.default_rng(setup.seed).choice((-1, 1), len(scene.azimuths_deg))
            scene = replace(scene, azimuths_deg=tuple((scene.azimuths_deg + value * signs).tolist()))
        return replace(setup, scene=scene, settings=self._build_settings(value))

    def _build_settings(self, value: Any) -> dict[str, Any]:
        settings = dict(self.base.settings)
        if self.swept == DIRECTION_ERROR.name:
            return settings
        if self.swept == "window_ms" and settings.get("hop_ms"):  # keep the overlap ratio
            settings["hop_ms"] *= value / METHODS[self.base.method].resolve_settings(settings)["window_ms"]
        return settings | {self.swept: value}


def _report_progress(
    progress: Callable[[float], None], run_index: int, run_count: int, step: Progress
) -> None:
    progress((run_index + step.fraction) / run_count)


def _run_point(
    setup: Setup, scorer: SceneScorer, metric_keys: Iterable[str], progress: Callable[[Progress], None]
) -> dict[str, Any]:
    try:
        run = setup.run(progress, scorer=scorer)
    except ScoringError:  # unusable references would fail every point
        raise
    except InputError as error:  # such as a window longer than the recording; other points may succeed
        return {"error": str(error)}
    scores, separation = run.scores, run.separation
    assert scores is not None
    row = {key: scores.get_mean(key) for key in metric_keys} | {"notes": " ".join(scores.notes)}
    return row | {PERMUTATION_ERROR.key: 0 if scores.is_own_order_correct(separation.own_order) else 100}

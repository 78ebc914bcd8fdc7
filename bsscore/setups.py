"""`Setup`: the one specification of a run, for Compare, Sweep, batch and the command line."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import bsscore
from bsscore import metrics
from bsscore.comparison import Run
from bsscore.dsp.activity import Turn
from bsscore.formats.mic_arrays import MicArray
from bsscore.formats.rttm import crop_activity
from bsscore.formats.run_json import Recipe
from bsscore.methods import find_method
from bsscore.metrics.scene_scorer import SceneScorer as SceneScorer
from bsscore.metrics.scene_scorer import ScoringError as ScoringError
from bsscore.references import select_channel
from bsscore.scene import Scene
from bsscore.separation.memory import estimate_separation_bytes
from bsscore.separation.result import Progress
from bsscore.util.text import format_count
from bsscore.util.validation import to_full_scale

_MIN_REFERENCE_TO_RESIDUAL = 4.0  # power ratio (6 dB) above which the references count as complete
_POWER_SAMPLES = 20_000  # evenly spaced, so that the test is cheap at any length


@dataclass(frozen=True, eq=False)
class Setup:
    """Everything that determines one separation of a scene.

    method: a name in `METHODS`. settings: that method's; missing ones take their defaults.
    n_sources: None leaves it to `resolve_source_count`. reference_mic: channel index, from 0.
    all_mics: also compute the source images at every microphone.
    activity: known turns that guide the method. `scene.activity` is ground truth, and is never used for this.
    """

    scene: Scene
    method: str
    settings: Mapping[str, Any]
    n_sources: int | None = None
    reference_mic: int = 0
    seed: int = 0
    all_mics: bool = False
    activity: tuple[Turn, ...] | None = None

    @classmethod
    def from_recipe(cls, scene: Scene, recipe: Recipe) -> Setup:
        """Return the setup that a run.json stores. scene: from `apply_recipe`."""
        options = recipe.n_sources, recipe.reference_mic, recipe.seed, recipe.all_mics
        return cls(scene, recipe.method, recipe.settings, *options)

    @classmethod
    def from_run(cls, scene: Scene, run: Run) -> Setup:
        """Return the setup that repeats the sources of `run`, however their count was chosen."""
        separation = run.separation
        options = separation.sources.shape[1], separation.reference_mic, separation.seed
        return cls(scene, run.method, run.settings, *options)

    @property
    def azimuths_deg(self) -> tuple[float, ...] | None:
        """The DOAs that the method receives. Without microphone positions they are ignored."""
        return None if self.scene.mic_positions_m is None else self.scene.azimuths_deg

    def resolve_source_count(self) -> int | None:
        """Return the `n_sources` to pass to `separate`; None for its default, which counts any DOAs.

        docs/scores.md states the rule. `separate` keeps the strongest outputs, so a count from incomplete
        references could discard the very sources that they belong to.

        Raises InputError if the method or `reference_mic` does not exist.
        """
        references, n_channels = self.scene.references, self.scene.samples.shape[1]
        if self.n_sources is not None or self.azimuths_deg is not None or self.activity or references is None:
            return self.n_sources
        if len(references) >= n_channels:
            return len(references) if find_method(self.method).underdetermined else None
        return len(references) if self._has_complete_references() else None

    def run(
        self,
        progress: Callable[[Progress], None] | None = None,
        *,
        scorer: SceneScorer | None = None,
        score: bool = True,
    ) -> Run:
        """Separate the scene, and score the result: against its references, or else by an estimate.

        progress: as for `separate`. scorer: of this scene, to reuse across runs. score: False skips scoring.
        Returns a `Run` that is labelled with the method's title.
        Raises what `separate` raises, or ScoringError.
        """
        scene, n_sources = self.scene, self.resolve_source_count()
        if scene.mic_positions_m is not None:
            scene.provenance.check_channel_order()
        separation = bsscore.separate(
            scene.samples,
            scene.rate,
            self.method,
            mic_positions_m=scene.mic_positions_m,
            azimuths_deg=self.azimuths_deg,
            n_sources=n_sources,
            activity=self.activity,
            reference_mic=self.reference_mic,
            reference_images=scene.references,
            all_mics=self.all_mics,
            seed=self.seed,
            progress=progress,
            **self.settings,
        )
        if notes := [note for note in scene.provenance.notes if note not in separation.notes]:
            separation = replace(separation, notes=(*notes, *separation.notes))
        if self.n_sources is None and n_sources is not None and n_sources != scene.samples.shape[1]:
            note = f"Separated {format_count(n_sources, 'source')}, one per reference."
            separation = replace(separation, notes=(*separation.notes, note))
        scores = (scorer or SceneScorer(scene)).score(separation) if score else None
        return Run(find_method(self.method).title, self.method, dict(self.settings), separation, scores)

    def estimate_bytes(self) -> int:
        """Return the peak memory of `run`."""
        (n_samples, n_channels), references = self.scene.samples.shape, self.scene.references
        n_references = 0 if references is None else len(references)
        # The oracle mask and the reference-free estimate take as much as two references.
        scoring_bytes = metrics.estimate_scoring_bytes(n_references + 2, n_samples)
        return scoring_bytes + estimate_separation_bytes(
            n_samples,
            n_channels,
            self.scene.rate,
            self.method,
            n_sources=self.resolve_source_count(),
            all_mics=self.all_mics,
            **self.settings,
        )

    def _has_complete_references(self) -> bool:
        """Whether what the references leave of the mixture is well below the weakest of them."""
        assert self.scene.references is not None
        step = max(1, len(self.scene.samples) // _POWER_SAMPLES)
        mixture = to_full_scale(self.scene.samples[::step])
        references = to_full_scale(np.atleast_3d(self.scene.references)[:, ::step])
        if references.shape[2] == 1:
            mixture = select_channel(mixture, self.reference_mic)[:, None]
        if references.shape[1:] != mixture.shape:  # the scorer reports this
            return False
        residual_power = (mixture - references.sum(axis=0)).var(axis=0, dtype=np.float64).sum()
        weakest_power = references.var(axis=1, dtype=np.float64).sum(axis=1).min()
        return bool(weakest_power > _MIN_REFERENCE_TO_RESIDUAL * residual_power)


def apply_recipe(scene: Scene, recipe: Recipe) -> Scene:
    """Return the recipe's excerpt and channels of `scene`, with the recipe's positions and DOAs.

    Raises InputError if the scene has no such excerpt or channel.
    """
    samples, references = recipe.select_audio(scene.samples, scene.rate), scene.references
    if references is not None:
        selection = recipe if references.shape[2] > 1 else replace(recipe, channels=None, reference_mic=0)
        references = selection.select_audio(references, scene.rate)
    end_s = recipe.start_s + len(samples) / scene.rate
    return replace(
        scene,
        samples=samples,
        references=references,
        mic_positions_m=recipe.mic_positions_m,
        azimuths_deg=recipe.azimuths_deg,
        activity=scene.activity and crop_activity(scene.activity, recipe.start_s, end_s),
    )


def apply_array(scene: Scene, array: MicArray) -> Scene:
    """Return the microphone channels of `scene` with the positions of `array`.

    Raises InputError if the scene's channel count is not the array's.
    """
    channels, positions = array.select_channels(scene.samples.shape[1])
    recipe = Recipe(
        inputs=(), method="", channels=channels, mic_positions_m=positions, azimuths_deg=scene.azimuths_deg
    )
    return apply_recipe(scene, recipe)

"""Score separations of a scene with whatever ground truth it has."""

import threading
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from bsscore.metrics.scorer import Scorer
from bsscore.metrics.scores import ORACLE_WIENER, Scores
from bsscore.scene import Scene
from bsscore.separation.result import Separation
from bsscore.util.errors import InputError
lazy from bsscore.metrics.diarization import compute_der
lazy from bsscore.metrics.estimation import estimate_sdr_interval


class ScoringError(InputError):
    """The separation succeeded, but it cannot be scored against the scene's references."""


class SceneScorer:
    """Scores separations of any scene. Thread-safe.

    names, check_fit, extra_metrics: as for `Scorer`. with_oracle: add the oracle to `Scores.baselines`.
    A dead channel changes a result's reference microphone, so there is one `Scorer` per microphone.
    """

    def __init__(
        self,
        scene: Scene,
        names: Sequence[str] = (),
        *,
        check_fit: bool = True,
        extra_metrics: Collection[str] = (),
        with_oracle: bool = True,
    ) -> None:
        self._scene, self._names, self._check_fit = scene, names, check_fit
        self._extra_metrics, self._with_oracle = extra_metrics, with_oracle
        self._scorers: dict[int, Scorer] = {}
        self._oracle_scores: dict[int, Scores] = {}
        self._lock = threading.Lock()

    def get_scorer(self, mic: int) -> Scorer:
        """Return the `Scorer` at channel index `mic`, built on first use. Raises what `Scorer` raises."""
        scene = self._scene
        assert scene.references is not None
        with self._lock:
            if mic not in self._scorers:
                self._scorers[mic] = Scorer(
                    scene.references,
                    scene.samples,
                    mic,
                    names=self._names,
                    check_fit=self._check_fit,
                    rate=scene.rate,
                    extra_metrics=self._extra_metrics,
                )
            return self._scorers[mic]

    def score(self, separation: Separation) -> Scores:
        """Return the scores at the separation's reference microphone. Raises ScoringError.

        They include the diarization error rate if the scene has `activity`. Without references they have a
        row per output, with its estimated SDR.
        """
        try:
            has_references = self._scene.references is not None
            scores = self._score_references(separation) if has_references else self._estimate_sdr(separation)
        except InputError as error:
            raise ScoringError(str(error)) from error
        if not self._scene.activity:
            return scores
        der_percent = compute_der(self._scene.activity, separation.activity)
        return replace(scores, der_percent=np.full(len(scores.order), der_percent))

    def _score_references(self, separation: Separation) -> Scores:
        scorer = self.get_scorer(mic := separation.reference_mic)
        scores = scorer.score(separation.sources)
        if not (self._with_oracle and scorer.has_source_images):
            return scores
        with self._lock:
            if mic not in self._oracle_scores:
                try:
                    self._oracle_scores[mic] = replace(scorer.score(scorer.apply_oracle_mask()), baselines={})
                except InputError as error:  # the memory limit
                    return replace(scores, notes=(*scores.notes, f"The oracle mask is omitted. {error}"))
        return replace(scores, baselines={**scores.baselines, ORACLE_WIENER: self._oracle_scores[mic]})

    def _estimate_sdr(self, separation: Separation) -> Scores:
        scene, order = self._scene, range(separation.sources.shape[1])
        try:
            estimates_db, half_widths_db = estimate_sdr_interval(
                scene.samples, scene.rate, separation.sources, separation.reference_mic
            )
        except InputError as error:  # the separation and its DER remain valid
            return Scores.from_values(order, has_references=False, notes=(f"No SDR is estimated. {error}",))
        return Scores.from_values(
            order,
            has_references=False,
            estimated_sdr_db=estimates_db,
            estimated_sdr_uncertainty_db=half_widths_db,
        )

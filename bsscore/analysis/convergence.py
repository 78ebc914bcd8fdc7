"""Measure a run per iteration. That is slow, so it is done on request, by repeating the run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from bsscore.metrics import Scorer
from bsscore.scene import Scene
from bsscore.separation.result import Progress
from bsscore.setups import Setup
from bsscore.util.arrays import Integer, Real
from bsscore.util.errors import InputError

MIN_CHECKPOINTS, MAX_CHECKPOINTS = 8, 24
MEASURED_SAMPLES = 24_000_000  # over all checkpoints: above 1 minute at 16 kHz there are fewer


@dataclass(frozen=True, eq=False)
class ConvergenceTrace:
    """Measurements at the checkpoints of one run."""

    iterations: Integer  # (checkpoints,), from 1
    inconsistency: Real  # (checkpoints,): the fraction of the outputs' energy that an STFT round trip removes
    sdr_improvement_db: Real | None  # (checkpoints, references), NaN where undefined; None without references
    is_excerpt: bool = False  # whether some checkpoints cover only an excerpt of the recording


def trace_convergence(
    setup: Setup, n_iterations: int, progress: Callable[[float], None] = lambda _: None
) -> ConvergenceTrace:
    """Run `setup`, and measure it at up to MAX_CHECKPOINTS iterations, spaced more densely at the start.

    n_iterations: how many the run reports. progress: called with the fraction completed.
    Raises InputError if the setup cannot run or its references are unusable.
    """
    checkpoint_count = np.clip(MEASURED_SAMPLES // len(setup.scene.samples), MIN_CHECKPOINTS, MAX_CHECKPOINTS)
    checkpoints = set((1 + (n_iterations - 1) * np.linspace(0, 1, checkpoint_count) ** 1.5).round().tolist())
    iterations, inconsistency, improvements = [], [], []
    references, is_excerpt = setup.scene.references, False
    get_scorer = lru_cache(maxsize=1)(
        lambda excerpt: _create_scorer(setup.scene, setup.reference_mic, excerpt)
    )

    def measure_iteration(step: Progress) -> None:
        nonlocal is_excerpt
        progress(step.fraction)
        if not (step.iteration in checkpoints or n_iterations <= checkpoint_count):
            return
        iterations.append(step.iteration)
        inconsistency.append(step.inconsistency())
        is_excerpt |= bool(step.excerpt)
        if references is None:
            return
        if (scorer := get_scorer(step.excerpt)) is None:
            improvements.append(np.full(len(references), np.nan))
        else:
            scores = scorer.score(step.sources())
            values, fallback = scores.sdr_improvement_db, scores.sources_sdr_improvement_db
            # A dry reference has no images SDR.
            improvements.append(values if fallback is None else np.where(np.isnan(values), fallback, values))

    setup.run(measure_iteration, score=False)
    sdr_improvement_db = np.array(improvements) if improvements else None
    return ConvergenceTrace(np.array(iterations), np.array(inconsistency), sdr_improvement_db, is_excerpt)


def _create_scorer(scene: Scene, mic: int, excerpt: tuple[slice, ...]) -> Scorer | None:
    """Return the scorer of `excerpt`, or None if its references cannot be scored, as when all are silent."""
    assert scene.references is not None
    if not excerpt:
        return Scorer(scene.references, scene.samples, mic)
    references = np.concatenate([scene.references[:, part] for part in excerpt], axis=1)
    try:
        return Scorer(references, np.concatenate([scene.samples[part] for part in excerpt]), mic)
    except InputError:
        return None

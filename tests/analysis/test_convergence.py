from dataclasses import replace

import numpy as np
import pytest

from bsscore import METHODS, evaluate, separate
from bsscore.analysis import convergence
from bsscore.analysis.convergence import MAX_CHECKPOINTS, trace_convergence
from bsscore.methods.declaration import Method
from bsscore.setups import Setup
from bsscore.simulate import random_scene


@pytest.fixture(scope="module")
def scene():
    return random_scene(0, n_sources=2, seconds=3)


@pytest.mark.parametrize(("method", "settings"), [("iva", {}), ("ilrma", {"window_ms": 64, "n_bases": 2})])
def test_a_checkpoint_scores_as_a_run_stopped_there(scene, method, settings):
    trace = trace_convergence(
        Setup(scene, method, settings | {"iterations": 40}, reference_mic=1, seed=3), 40
    )
    assert (trace.iterations[0], trace.iterations[-1]) == (1, 40)
    assert len(trace.iterations) <= MAX_CHECKPOINTS
    for checkpoint in (5, -1):
        stopped = (
            Setup(scene, method, settings | {"iterations": trace.iterations[checkpoint]}, None, 1, 3)
            .run(score=False)
            .separation
        )
        scores = evaluate(scene.references, stopped.sources, scene.samples, 1)
        np.testing.assert_allclose(trace.sdr_improvement_db[checkpoint], scores.sdr_improvement_db, atol=0.01)


def test_a_long_recording_has_fewer_checkpoints(scene, monkeypatch):
    monkeypatch.setattr(convergence, "MEASURED_SAMPLES", 10 * len(scene.samples))
    trace = trace_convergence(Setup(replace(scene, references=None), "iva", {"iterations": 40}), 40)
    assert (len(trace.iterations), trace.iterations[-1]) == (10, 40)


def test_only_inconsistency_is_traced_without_references(scene):
    fractions = []
    trace = trace_convergence(
        Setup(replace(scene, references=None), "iva", {"iterations": 4}), 4, fractions.append
    )
    assert trace.sdr_improvement_db is None
    assert trace.iterations.tolist() == [1, 2, 3, 4]
    assert ((trace.inconsistency > 0) & (trace.inconsistency < 1)).all()
    assert fractions == sorted(fractions)


def test_a_checkpoint_is_scored_on_its_excerpt(scene, monkeypatch):
    excerpt = (slice(2000, 18000), slice(30000, 44000))

    def run_on_excerpt(task):
        part = replace(task, samples=np.concatenate([task.samples[piece] for piece in excerpt]))
        estimate = METHODS["iva"].run(replace(part, report=lambda *_: None), **settings)
        task.report(1, 0, lambda: replace(estimate, excerpt=excerpt))
        return task.samples

    settings = METHODS["iva"].complete_settings({"window_ms": 64})
    monkeypatch.setitem(METHODS, "excerpt", Method("excerpt", "Excerpt", run_on_excerpt))
    trace = trace_convergence(Setup(scene, "excerpt", {}), 1)
    samples, references = scene.samples[np.r_[excerpt]], scene.references[:, np.r_[excerpt]]
    sources = separate(samples, scene.rate, "iva", n_sources=2, window_ms=64).sources
    assert trace.is_excerpt
    np.testing.assert_allclose(
        trace.sdr_improvement_db, [evaluate(references, sources, samples).sdr_improvement_db], atol=0.2
    )

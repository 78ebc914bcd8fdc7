"""Small comparisons whose expected scores are metadata by construction."""

import numpy as np

from bsscore.comparison import Comparison, Run
from bsscore.metrics import evaluate
from bsscore.scene import Scene
from bsscore.separation.result import Separation

RATE = 8000
SPECIAL_CHARACTER_TEXT = '=<img src=x onerror="window.broken=1"></script> & 50%_$ ../x'


def make_noise(n_sources=3, seconds=2):
    """(samples, sources), independent."""
    return np.random.default_rng(0).normal(0, 0.1, (seconds * RATE, n_sources)).astype(np.float32)


def make_scene(sources, *, references=False, **metadata):
    images = np.stack([sources.T, 0.5 * sources.T], axis=2)
    return Scene("noise", images.sum(axis=0), RATE, references=images if references else None, **metadata)


def make_run(scene, sources, order, *, label="IVA", leak=0.1, scored=False, **fields):
    """A run whose output k is source `order[k]`, with `leak` of every other source."""
    mixture = scene.samples[:, 0]
    outputs = (sources + leak * (mixture[:, None] - sources))[:, list(order)]
    fields = {"own_order": tuple(range(len(order))), "seconds": 1.0} | fields
    separation = Separation(outputs, mixture - outputs.sum(axis=1), RATE, "iva", {}, **fields)
    scores = evaluate(scene.references, outputs, scene.samples) if scored else None
    return Run(label, "iva", {}, separation, scores)


def make_scored_comparison(name=SPECIAL_CHARACTER_TEXT, seconds=2):
    """Two runs, with leaks of -20 dB and -10.5 dB; the second has its outputs in the wrong order."""
    sources = make_noise(seconds=seconds)
    scene = make_scene(sources, references=True)
    good = make_run(scene, sources, (0, 1, 2), label="Good", scored=True, notes=(name,))
    poor = make_run(scene, sources, (2, 0, 1), label=name, leak=0.3, scored=True, seconds=0.5)
    return Comparison(scene, (good, poor), (name,))

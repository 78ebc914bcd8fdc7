"""The finished comparison that ships with bsscore. Loading it needs no numba, so the app opens on it.

`python -m bsscore.demos.sample` recomputes it. The file is a ZIP that refers to the sample scene:

results.bssdemo   a demo with every signal cut to one sample
runN.flac         the sources of run N, a channel each
"""

import io
import zipfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import soundfile

from bsscore.comparison import Comparison, Run
from bsscore.demos.file import SUFFIX, Demo, read_demo, write_demo
from bsscore.samples import SAMPLE_DIRECTORY, SAMPLES, load_sample
from bsscore.util.arrays import Real
lazy from bsscore.metrics.scene_scorer import SceneScorer
lazy from bsscore.setups import Setup

SAMPLE_NAME = "talkers"
SAMPLE_METHODS = ("auto", "iva", "sr-swiva")
SAMPLE_PATH = SAMPLE_DIRECTORY / "comparison.zip"
# 12 bits. The rounding error, at -77 dB re full scale, is far below the noise in the recording.
QUANTISATION_STEP = 2.0**-11
_RESULTS_NAME = f"results{SUFFIX}"


@cache
def load_sample_demo() -> Demo:
    """Return the stored comparison of `SAMPLE_METHODS`, with default settings, on the sample `SAMPLE_NAME`.

    All callers share the result, so they must not modify its arrays.

    >>> [run.method for run in load_sample_demo().comparison.runs]
    ['auto', 'iva', 'sr-swiva']
    """
    scene, metadata = load_sample(SAMPLE_NAME), SAMPLES[SAMPLE_NAME]
    runs = []
    with zipfile.ZipFile(SAMPLE_PATH) as archive:
        stored = read_demo(io.BytesIO(archive.read(_RESULTS_NAME)), max_bytes=2**26)
        for number, run in enumerate(stored.comparison.runs, start=1):
            sources, _ = soundfile.read(io.BytesIO(archive.read(f"run{number}.flac")), dtype="float32")
            runs.append(_replace_sources(run, sources, scene.samples))
    return Demo(Comparison(scene, tuple(runs), metadata.source_names), metadata.title, metadata.description)


def compute_sample_comparison() -> Comparison:
    """Return the comparison that `load_sample_demo` holds, computed with the current code."""
    scene = load_sample(SAMPLE_NAME)
    scorer = SceneScorer(scene)
    return Comparison(scene, tuple(Setup(scene, method, {}).run(scorer=scorer) for method in SAMPLE_METHODS))


def write_sample_comparison(path: Path = SAMPLE_PATH) -> None:
    """Recompute the stored comparison, and write it to `path`."""
    compute_sample_comparison()  # so that the stored run times exclude loading the kernels
    comparison = compute_sample_comparison()
    scene = comparison.scene
    assert scene.references is not None
    cut_scene = replace(scene, samples=scene.samples[:1], references=scene.references[:, :1])
    cut_runs = (
        _replace_sources(run, run.separation.sources[:1], cut_scene.samples) for run in comparison.runs
    )
    with zipfile.ZipFile(path, "w") as archive:
        results = io.BytesIO()
        write_demo(Demo(Comparison(cut_scene, tuple(cut_runs))), results)
        archive.writestr(zipfile.ZipInfo(_RESULTS_NAME), results.getvalue(), zipfile.ZIP_DEFLATED, 9)
        for number, run in enumerate(comparison.runs, start=1):
            sources = np.rint(run.separation.sources / QUANTISATION_STEP) * QUANTISATION_STEP
            flac = io.BytesIO()
            samples = (sources * 2**15).clip(-(2**15), 2**15 - 1).astype(np.int16)
            soundfile.write(flac, samples, scene.rate, format="FLAC", compression_level=1)
            archive.writestr(zipfile.ZipInfo(f"run{number}.flac"), flac.getvalue())


def _replace_sources(run: Run, sources: Real, mixture: Real) -> Run:
    residual = mixture[:, run.separation.reference_mic] - sources.sum(axis=1)
    return replace(run, separation=replace(run.separation, sources=sources, residual=residual))


if __name__ == "__main__":
    write_sample_comparison()

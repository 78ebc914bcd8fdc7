"""The stored comparison of a sample. If it is out of date, run `python -m bsscore.demos.sample`."""

import subprocess
import sys

import pytest

from bsscore import evaluate
from bsscore.demos.sample import SAMPLE_METHODS, SAMPLE_PATH, compute_sample_comparison, load_sample_demo
from bsscore.methods import DEFAULT_METHOD


@pytest.mark.slow
def test_stored_comparison_matches_the_current_code():
    stored, current = load_sample_demo().comparison, compute_sample_comparison()
    assert SAMPLE_METHODS[0] == DEFAULT_METHOD
    for stored_run, run in zip(stored.runs, current.runs, strict=True):
        assert (stored_run.label, stored_run.rows) == (run.label, run.rows)
        assert stored_run.separation.settings == run.separation.settings
        # Processors with different vector widths sum in a different order.
        assert stored_run.scores.sdr_db == pytest.approx(run.scores.sdr_db, abs=0.3)


@pytest.mark.slow
def test_stored_audio_has_the_stored_scores():
    comparison = load_sample_demo().comparison
    for run in comparison.runs:
        scores = evaluate(comparison.scene.references, run.separation.sources, comparison.scene.samples)
        assert scores.order == run.scores.order
        assert scores.sdr_db == pytest.approx(run.scores.sdr_db, abs=0.02)


@pytest.mark.slow
def test_stored_comparison_is_small_and_loads_without_numba():
    script = "import sys; sys.modules['numba'] = None; import bsscore.demos.sample as s; s.load_sample_demo()"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert SAMPLE_PATH.stat().st_size < 2.5e6

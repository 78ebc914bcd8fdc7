"""A metric that is declared and computed reaches every interface, and earlier files still open."""

import shutil
import subprocess
import sys
from pathlib import Path

import bsscore

ROOT = Path(__file__).parents[2]
DECLARATION = """
    peak: Real | None = field(
        default=None, metadata={Metric: Metric("Peak", "Pk", "FS", higher_is_better=False, in_summary=True)}
    )
"""
SCRIPT = """
import io, sys
from pathlib import Path
import numpy as np
from bsscore.analysis.statistics import build_summary_table
from bsscore.batch import checkpoint
from bsscore.batch.table import read_trials
from bsscore.batch.trials import _build_rows
from bsscore.demos import Demo, read_demo, write_demo
from bsscore.report.table import build_table_rows, render_table_csv
from bsscore.sweep import METRIC_TITLES
from tests.support.comparisons import make_scored_comparison

comparison = make_scored_comparison()
peaks = comparison.runs[0].scores.peak
(row,) = (row for row in build_table_rows(comparison) if row.title == "Peak (FS)")
assert [is_best for _, is_best in row.cells] == [True, False], row
assert ",peak," in render_table_csv(comparison) and METRIC_TITLES["peak"] == "Peak (FS)"

write_demo(Demo(comparison), file := io.BytesIO())
assert np.array_equal(read_demo(io.BytesIO(file.getvalue())).comparison.runs[0].scores.peak, peaks)
earlier = read_demo(Path(sys.argv[1], "tests/demos/version1.bssdemo")).comparison
assert earlier.runs[0].scores.peak is None and render_table_csv(earlier)

checkpoint.write_header(file := io.StringIO())
key = {"scene": "a", "method": "iva", "seed": "0"}
checkpoint.write_trial(file, [key | row for row in _build_rows(comparison.runs[0])])
(summary,) = build_summary_table(read_trials(file.getvalue().encode()), ["iva"])
assert abs(float(summary["Pk, FS"]) - peaks.mean()) < 0.01
assert read_trials("results.csv")["peak"].isna().all()
assert checkpoint.resume_results(Path("results.csv"), lambda row: True)
"""


def replace_once(path, old, new):
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))


def test_new_metric_needs_only_a_declaration_and_a_computation(tmp_path):
    package = tmp_path / "bsscore"
    shutil.copytree(Path(bsscore.__file__).parent, package, ignore=shutil.ignore_patterns("*.nb?", "*.csv"))
    shutil.copy(ROOT / "tests/fixtures/batch_v1/results.csv", tmp_path)
    last_field = "    has_references: bool = True\n"
    replace_once(package / "metrics/scores.py", last_field, last_field + DECLARATION)
    call = "return ratios | speech_metrics"
    replace_once(package / "metrics/scorer.py", call, call + ' | {"peak": 10 * estimate.std()}')
    script = f"import sys; sys.path.append({str(ROOT)!r})\n{SCRIPT}"
    result = subprocess.run(
        [sys.executable, "-c", script, ROOT], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from bsscore.report.table import render_table_latex
from tests.support.cli import get_error_message, run_successfully
from tests.support.comparisons import make_scored_comparison

TESTS = Path(__file__).parents[1]
NAME = "my_net & $x^2$ 50% #1 γ é 音"
VALUES = np.random.default_rng(0).normal([[5], [8]], 1, (2, 6)).round(3)
needs_tex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex (texlive-latex-base)")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Glyph")]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = ["scene,method,seed,source,sdr_improvement_db,method_number"]
    for index, method in reversed(list(enumerate(["iva:iterations=5", NAME]))):
        lines += [f"s{n},{method},0,1,{value},{index + 1}" for n, value in enumerate(VALUES[index])]
    Path("results.csv").write_text("\n".join(lines), encoding="utf-8")


def compile_latex(directory):
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "report.tex"]
    result = subprocess.run(
        command, cwd=directory, capture_output=True, text=True, errors="replace", timeout=120
    )
    assert result.returncode == 0, result.stdout[-2000:]
    return result.stdout


def test_table_has_paired_tests_and_figures_have_the_column_width():
    run_successfully("report results.csv -o out")
    table = Path("out/table.tex").read_text(encoding="utf-8")
    test = stats.ttest_rel(VALUES[1], VALUES[0])
    low, high = test.confidence_interval()
    assert "difference from iva:iterations=5" in table
    assert f"${np.diff(VALUES, axis=0).mean():+.1f}$ $[{low:.1f}, {high:.1f}]$ & {test.pvalue:.3f}" in table
    for name in "distribution-sdr-improvement-db", "pairs-2":
        width_pt = re.search(r'width="([\d.]+)pt"', Path(f"out/{name}.svg").read_text(encoding="utf-8"))[1]
        assert float(width_pt) * 25.4 / 72 == pytest.approx(86)
        assert b"/Type3" not in Path(f"out/{name}.pdf").read_bytes()
    assert "--overwrite" in get_error_message("report results.csv -o out -m iva:iterations=5")


@needs_tex
def test_latex_compiles_within_the_column():
    run_successfully("report results.csv -o out")
    assert "Overfull" not in compile_latex("out")
    Path("out/table.tex").write_text(render_table_latex(make_scored_comparison(NAME)), encoding="utf-8")
    compile_latex("out")


def test_invalid_choices_are_named():
    assert "no method 'ilrma'" in get_error_message("report results.csv --baseline ilrma")
    assert "no values of 'stoi'" in get_error_message("report results.csv --metric stoi")
    assert not Path("report").exists()


@pytest.mark.parametrize("version", [1, 2])
def test_kept_audio_gives_a_listening_page(version):
    shutil.copytree(TESTS / f"fixtures/batch_v{version}", "batch")
    run_successfully("report batch/results.csv")
    page = Path("report/listen.html").read_text(encoding="utf-8")
    assert "Best and median and worst scene: scene_v1" in page
    assert ("did not keep the mixture" in page) == (version == 1)
    assert Path("report/spectrograms.pdf").exists()


def test_demo_gives_its_figures():
    shutil.copy(TESTS / "demos/version2.bssdemo", ".")
    run_successfully("report version2.bssdemo")
    assert {"spectrograms", "convergence-cost", "framewise-sdr-1"} <= {
        p.stem for p in Path("report").glob("*.svg")
    }

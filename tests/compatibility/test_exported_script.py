"""The `repeat-1.py` that release 0.1.0 exported. Its .txt suffix excludes it from formatters and renames."""

import runpy
import shutil
from pathlib import Path

import numpy as np

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_exported_script_reproduces_its_separation(tmp_path, monkeypatch):
    shutil.copytree(FIXTURES / "scene_v1", tmp_path / "scene")
    monkeypatch.chdir(tmp_path)
    result = runpy.run_path(str(FIXTURES / "repeat-1.py.txt"))["result"]
    assert (result.method, result.seed, result.reference_mic) == ("mpdr", 3, 1)
    assert (result.settings["steering"], result.settings["window_ms"]) == ("oracle", 32)
    assert result.images.shape == (2, 4800, 2)
    np.testing.assert_allclose(result.sources.std(axis=0), [0.05189, 0.04572], rtol=1e-3)

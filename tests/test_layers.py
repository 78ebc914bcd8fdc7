"""The import-linter contracts in pyproject.toml reject violations, including those made by `lazy import`."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("contract", "importer", "statement", "imported"),
    [
        ("library-layers", "bsscore.util.probe", "lazy import bsscore.stft", "bsscore.stft"),
        ("library-layers", "bsscore.dsp.probe", "lazy from bsscore.scene import Scene", "bsscore.scene"),
        ("app-layers", "ui.jobs.probe", "lazy from ui import views", "ui.views"),
        ("library-without-app", "bsscore.cli.probe", "lazy import streamlit", "streamlit"),
        ("library-without-app", "bsscore.cli.probe", "import ui", "ui"),
    ],
)
def test_contract_rejects_import(tmp_path, contract, importer, statement, imported):
    for package in "bsscore", "ui":
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    tmp_path.joinpath(*importer.split(".")).with_suffix(".py").write_text(statement + "\n")
    process = subprocess.run(
        [Path(sysconfig.get_path("scripts"), "lint-imports"), "--contract", contract],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        encoding="utf-8",
    )
    assert process.returncode == 1
    assert f"{importer} -> {imported} (l.1)" in process.stdout

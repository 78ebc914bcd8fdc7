import subprocess
import sys

import pytest

from bsscore.cli import COMMANDS, methods
from bsscore.methods import METHODS
from bsscore.scene import write_scene
from tests.support.cli import get_error_message, run_command, run_successfully
from tests.support.recordings import make_recording


def trace_imports(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "bsscore", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    return process.stdout, {line.split("|")[-1].strip() for line in process.stderr.splitlines()}


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)], ids=str)
def test_help_loads_no_numerics(command):
    text, modules = trace_imports(*command, "--help")
    assert all(name in text for name in command or COMMANDS)
    assert "bsscore.cli" in modules
    assert "numpy" not in modules


def test_separate_does_not_import_unneeded_libraries(tmp_path):
    write_scene(make_recording(), tmp_path / "scene")
    _, modules = trace_imports("separate", tmp_path / "scene", "-o", tmp_path / "out", "-m", "sr-swiva")
    assert "numba" in modules
    assert not modules & {"scipy.signal", "scipy.stats", "pandas", "plotly", "streamlit"}


@pytest.mark.parametrize("line", ["seperate", "separate", "separate -o out", "methods --all", "methods ivaa"])
def test_usage_errors_are_one_line(line):
    assert get_error_message(line).startswith("bsscore: ")


@pytest.mark.parametrize(
    ("error", "status", "expected_text"),
    [
        (KeyboardInterrupt(), 130, "Interrupted"),
        (MemoryError(), 1, "memory"),
        (KeyError("a"), 1, "BSSCORE_DEBUG"),
    ],
)
def test_exceptions_are_reported_without_a_traceback(monkeypatch, error, status, expected_text):
    def raise_error(_):
        raise error

    monkeypatch.delenv("BSSCORE_DEBUG", raising=False)
    monkeypatch.setattr(methods, "run", raise_error)
    actual_status, _, stderr = run_command("methods")
    assert (actual_status, stderr.count("\n"), expected_text in stderr) == (status, 1, True)


def test_methods_lists_every_method_and_setting():
    listed_names = [line.split()[0] for line in run_successfully("methods").splitlines() if line]
    for name, method in METHODS.items():
        assert name in listed_names
        text = run_successfully(f"methods {name}")
        assert all(f"\n{setting.name} = " in text for setting in method.settings)

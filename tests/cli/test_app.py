"""The command that `bsscore app` executes. Nothing listens here; tests/browser/ starts real servers."""

import os
import socket
from pathlib import Path

import pytest

from bsscore.cli import app, main


@pytest.fixture
def exec_calls(monkeypatch):
    """Records the command and environment of each os.execve call."""
    calls = []
    for variable in "BSSCORE_PASSPHRASE", "BSSCORE_OPEN_TO_ALL":
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(os, "execve", lambda _, command, environment: calls.append((command, environment)))
    return calls


@pytest.fixture
def skip_address_check(monkeypatch):
    monkeypatch.setattr(app, "_check_address", lambda host, port: None)


def test_the_default_address_is_loopback(exec_calls):
    assert main(["app"]) == 0
    [(command, environment)] = exec_calls
    assert "--server.address=127.0.0.1" in command and "BSSCORE_OPEN_TO_ALL" not in environment
    assert Path(command[command.index("run") + 1]) == Path(__file__).parents[2] / "app.py"


@pytest.mark.parametrize(
    "options", [["--host", "0.0.0.0"], ["--host", "::"], ["--host", ""], ["--base-path", "/x"]]
)
def test_remote_access_requires_a_passphrase_or_open_to_all(
    options, exec_calls, skip_address_check, monkeypatch, capsys
):
    assert main(["app", *options]) != 0
    assert "BSSCORE_PASSPHRASE" in capsys.readouterr().err and not exec_calls
    assert main(["app", *options, "--open-to-all"]) == 0
    assert exec_calls[-1][1]["BSSCORE_OPEN_TO_ALL"] == "1"
    monkeypatch.setenv("BSSCORE_PASSPHRASE", "some words")
    assert main(["app", *options]) == 0
    assert not any("some words" in argument for argument in exec_calls[-1][0])
    assert main(["app", *options, "--open-to-all"]) != 0


def test_the_passphrase_is_prompted_for_on_a_terminal(exec_calls, skip_address_check, monkeypatch):
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("getpass.getpass", lambda prompt: "typed words")
    assert main(["app", "--host", "0.0.0.0"]) == 0
    assert exec_calls[0][1]["BSSCORE_PASSPHRASE"] == "typed words"


def test_startup_errors_are_one_line_each(exec_calls, monkeypatch, capsys):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        assert main(["app", "--port", str(occupied_socket.getsockname()[1])]) != 0
    assert main(["app", "--port", "70000"]) != 0
    assert main(["app", "--open-to-all", "--base-path", "a b?"]) != 0
    monkeypatch.setenv("BSSCORE_DEMOS_MB", "ten")
    assert main(["app"]) != 0
    expected_messages = ["in use", "0-65535", "base path", "BSSCORE_DEMOS_MB"]
    lines = capsys.readouterr().err.splitlines()
    assert (
        all(expected in line for expected, line in zip(expected_messages, lines, strict=True))
        and not exec_calls
    )

"""Run `bsscore` command lines in this process."""

import io
import shlex
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import soundfile

from bsscore.cli import main


def run_command(command_line):
    """Return the exit status, standard output and standard error."""
    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        status = main(shlex.split(command_line))
    return status, stdout.getvalue(), stderr.getvalue()


def run_successfully(command_line):
    status, stdout, stderr = run_command(command_line)
    assert status == 0, stderr
    return stdout


def get_error_message(command_line):
    """Assert that the command exits with status 2 and a one-line message, and return that message."""
    status, _, stderr = run_command(command_line)
    assert status == 2, stderr
    assert len(stderr.splitlines()) == 1, stderr
    return stderr


def read_sources(directory):
    return np.column_stack([soundfile.read(path)[0] for path in sorted(Path(directory).glob("source_?.wav"))])

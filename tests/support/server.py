"""Start the real app for a browser. The benchmarks use this too."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]


def find_chromium():
    return shutil.which("chromium") or shutil.which("chromium-browser")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serve_app(*, env=None, args=(), port=None):
    """Run `bsscore app` with its demos in a temporary directory, and yield its URL."""
    port = port or find_free_port()
    command = [sys.executable, "-m", "bsscore", "app", "--port", str(port), "--no-browser", *args]
    with tempfile.TemporaryDirectory() as demos_directory:
        environment = os.environ | {"PYTHONPATH": str(ROOT), "BSSCORE_DEMOS": demos_directory} | (env or {})
        process = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.DEVNULL)
        try:
            wait_for_port(port, process)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()
            process.wait()


def wait_for_port(port, process, timeout_s=90):
    deadline = time.monotonic() + timeout_s
    while True:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        assert process.poll() is None, "the server exited"
        assert time.monotonic() < deadline, "timed out waiting for the server's port"
        time.sleep(0.1)

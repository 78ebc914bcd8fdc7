"""nginx on loopback, with the configuration in docs/hosting.md."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.server import ROOT, find_free_port, wait_for_port

CONFIG_TEMPLATE = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    {temporary_paths}
    server {{
        listen 127.0.0.1:{port};
        {location}
    }}
}}
"""


@contextmanager
def serve_nginx(directory, app_port):
    """Yield the URL of the app behind the proxy."""
    executable = shutil.which("nginx", path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
    if executable is None:
        pytest.skip("nginx is not installed")
    [location] = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs" / "hosting.md").read_text("utf-8"), re.S)
    kinds, port = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"), find_free_port()
    (directory / "nginx.conf").write_text(
        CONFIG_TEMPLATE.format(
            temporary_paths=" ".join(f"{kind}_temp_path {kind};" for kind in kinds),
            port=port,
            location=location.replace(":8501;", f":{app_port};"),
        )
    )
    process = subprocess.Popen([executable, "-p", directory, "-c", "nginx.conf", "-e", "stderr"])
    try:
        wait_for_port(port, process)
        yield f"http://127.0.0.1:{port}/bsscore"
    finally:
        process.kill()
        process.wait()

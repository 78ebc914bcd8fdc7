"""Install bsscore into a clean environment, and run it from an unrelated directory.

python -m tests.support.check_install dist/bsscore-0.2.0-py3-none-any.whl
python -m tests.support.check_install git+file://$PWD
"""

import os
import subprocess
import sys
import tempfile
import venv
from contextlib import closing
from pathlib import Path

from app import PAGES
from bsscore.audio import read_audio
from bsscore.samples import SAMPLES, load_sample
from tests.support.server import ROOT, find_free_port, wait_for_port
from tests.support.visitor import ProtocolClient


def check_files(site_packages):
    """Assert that every tracked product file is installed, and only under bsscore/."""
    [record] = site_packages.glob("bsscore-*.dist-info/RECORD")
    top_level_names = {line.partition("/")[0] for line in record.read_text().splitlines()}
    assert top_level_names == {"..", "bsscore", record.parent.name}, top_level_names
    install_roots = {"bsscore": site_packages, "sample_data": site_packages / "bsscore"}
    tracked_paths = ["bsscore", "sample_data", "app.py", "pages", "ui", ".streamlit"]
    for name in subprocess.check_output(
        ["git", "ls-files", *tracked_paths], cwd=ROOT, text=True
    ).splitlines():
        assert (
            install_roots.get(name.partition("/")[0], site_packages / "bsscore" / "webapp") / name
        ).is_file(), name


def check_separate(executable, working_directory, environment):
    scene = ROOT / "sample_data" / "talkers"
    command = [
        executable,
        "separate",
        next(scene.glob("mixture.*")),
        "-o",
        "out",
        "--method",
        "iva:iterations=5",
    ]
    subprocess.run(command, cwd=working_directory, env=environment, check=True)
    lengths = [len(read_audio(path)[0]) for path in (working_directory / "out").glob("source*.wav")]
    assert lengths == [len(load_sample("talkers").samples)] * 3, lengths


def check_app(executable, working_directory, environment):
    port = find_free_port()
    server = subprocess.Popen(
        [executable, "app", f"--port={port}", "--no-browser"], cwd=working_directory, env=environment
    )
    try:
        wait_for_port(port, server)
        with closing(ProtocolClient(f"http://127.0.0.1:{port}")) as client:
            assert all(sample.title.encode() in client.received_bytes for sample in SAMPLES.values())
            client.click("Run")
            while client.poll():
                pass
            assert client.has_results_for(load_sample("talkers").samples)
            assert "SDR improvement" in client.get_viewer_model()["tableHtml"]
            for title, _ in list(PAGES.values())[1:]:
                client.page = title.lower()
                client.rerun()
            assert not client.errors, client.errors
    finally:
        server.kill()
        server.wait()


def main(requirement):
    with tempfile.TemporaryDirectory() as temporary_directory:
        venv_directory, working_directory = (
            Path(temporary_directory, "venv"),
            Path(temporary_directory, "work"),
        )
        venv.create(venv_directory)
        pip_arguments = [
            "--python",
            venv_directory / "bin" / "python",
            "install",
            "--quiet",
            "--no-compile",
            requirement,
        ]
        subprocess.run([sys.executable, "-m", "pip", *pip_arguments], check=True)
        # A user's modules in the working directory must not shadow the app's modules of the same name.
        working_directory.mkdir()
        for name in "app.py", "ui.py":
            (working_directory / name).write_text("raise SystemExit('the wrong file was imported')")
        environment = os.environ | {
            "PYTHONPATH": "",
            "BSSCORE_DEMOS": str(Path(temporary_directory, "demos")),
        }
        check_files(next(venv_directory.glob("lib/*/site-packages")))
        check_separate(venv_directory / "bin" / "bsscore", working_directory, environment)
        check_app(venv_directory / "bin" / "bsscore", working_directory, environment)
    print(f"{requirement} installs and works.")


if __name__ == "__main__":
    main(sys.argv[1])

"""The manual's examples run, and its relative links resolve.

A page's ```python blocks share their variables, and run in order with its ```console blocks in a
temporary directory that contains sample_data/. Blocks marked sh or text are not run.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    *(ROOT / name for name in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md")),
    *sorted(ROOT.glob("docs/*.md")),
]
CODE_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def extract_script(page):
    """Return the page's examples as one Python script, which runs each console command in a shell."""
    statements = []
    for indent, language, body in CODE_BLOCK.findall(page.read_text(encoding="utf-8")):
        body = re.sub(f"^{indent}", "", body, flags=re.MULTILINE)
        if language == "python":
            statements.append(body)
        elif language == "console":
            commands = re.findall(r"^\$ (.+)", body.replace("\\\n", " "), re.MULTILINE)
            assert commands, f"A console block of {page.name} has no line that starts with $"
            statements += [
                f"__import__('subprocess').run({line!r}, shell=True, check=True)" for line in commands
            ]
    return "\n".join(statements)


def extract_anchors(page):
    headings = re.findall(r"^#+ (.+)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", [page for page in PAGES if extract_script(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    working_directory, bin_directory = tmp_path / "work", tmp_path / "bin"
    shutil.copytree(ROOT / "sample_data", working_directory / "sample_data")
    bin_directory.mkdir()
    (bin_directory / "bsscore").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m bsscore "$@"\n')
    (bin_directory / "bsscore").chmod(0o755)
    environment = os.environ | {
        "PATH": os.pathsep.join([str(bin_directory), str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": str(ROOT),
        "BSSCORE_DEMOS": str(tmp_path / "demos"),
    }
    process = subprocess.run(
        [sys.executable, "-c", extract_script(page)],
        cwd=working_directory,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stderr[-3000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", re.sub(r"`[^`\n]*`", "", read_prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in extract_anchors(target), link


def test_readme_links_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []

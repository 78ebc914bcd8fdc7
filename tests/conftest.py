"""Session setup: BLAS threads, kernel compilation, and the `slow` marker."""

import os
import sys
from pathlib import Path

import pytest

lazy from bsscore.separation.api import compile_kernels

# The reference code multiplies small matrices, for which more BLAS threads are slower.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

TEST_DIRECTORY = Path(__file__).parent
# Tests that start a browser, a server, a cluster or a compiler, or that run many full separations.
MAIN_MODULE = sys.modules["__main__"]
SLOW_PATHS = [
    TEST_DIRECTORY / name
    for name in (
        "batch/test_cluster.py",
        "batch/test_runner.py",
        "browser",
        "cli",
        "kernels/test_compiler.py",
        "methods/test_plugins.py",
        "methods/test_quality.py",
        "pages",
        "separation/test_validation.py",
        "test_docs.py",
        "ui/server",
    )
]


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    """Fill numba's cache before the workers start, so that they do not each compile the kernels."""
    compile_kernels()


def pytest_itemcollected(item):
    if any(item.path.is_relative_to(path) for path in SLOW_PATHS):
        item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def restore_main_module():
    """AppTest leaves its script as `__main__`, which every process that a later test spawns would run."""
    sys.modules["__main__"] = MAIN_MODULE

"""Plug-in loading and declarations, with the examples of docs/extending.md."""

import csv
import inspect
import os
import re
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from bsscore import METHODS, InputError, separate
from bsscore.methods import Method, Setting, load_plugin, load_plugins
from bsscore.methods.declaration import RESERVED_SETTING_NAMES
from bsscore.samples import load_sample
from bsscore.separation.memory import estimate_separation_bytes
from tests.support.app_driver import open_app
from tests.support.mixtures import compute_sdr_improvement_db, make_burst_scene

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8")
LAPLACE_SOURCE, NETWORK_SOURCE, MASKING_SOURCE = re.findall(r"```py(?:thon)?\n(.*?)```", MANUAL, re.DOTALL)
MIXTURE = make_burst_scene(16000, 2)
# Calls `separate` while it loads, and logs each load.
REENTRANT_SOURCE = """
import time
import numpy as np
from bsscore import METHODS, separate
from bsscore.methods import Method

with open(__file__ + ".log", "a") as log:
    log.write("loaded\\n")
IVA = METHODS["iva"]
separate(np.random.default_rng(0).normal(size=(8000, 2)), 8000, "iva", iterations=1)
time.sleep(0.1)
WRAPPER = Method("wrapper", "Wrapper", lambda task: separate(task.samples, task.rate, "iva").sources)
"""


@pytest.fixture(autouse=True)
def isolated_registry(monkeypatch):
    monkeypatch.setattr("bsscore.methods._methods", dict(METHODS))


@pytest.fixture
def write_plugin(tmp_path, monkeypatch):
    """A function that writes a plug-in file, lists it in BSSCORE_METHODS and returns its path."""

    def write_source(source):
        path = tmp_path / "plugin.py"
        path.write_text(source, encoding="utf-8")
        monkeypatch.setenv("BSSCORE_METHODS", str(path))
        return path

    return write_source


def run_python(*arguments, cwd):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, *arguments]
    process = subprocess.run(command, cwd=cwd, env=environment, check=False, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_plugin_runs_on_the_command_line_and_in_a_batch(write_plugin, tmp_path):
    def run_command(line):
        return run_python("-m", "bsscore", *line.split(), cwd=tmp_path)

    write_plugin("from bsscore import separate\n" + LAPLACE_SOURCE)
    shutil.copytree(ROOT / "sample_data" / "talkers", tmp_path / "scenes" / "talkers")
    assert "laplace-iva" in run_command("methods")
    run_command("separate scenes/talkers -o out --method laplace-iva:iterations=2,floor=0.1")
    assert len(list((tmp_path / "out").glob("source*.wav"))) == 3
    run_command("batch scenes --method laplace-iva --workers 1 -o results.csv")
    with (tmp_path / "results.csv").open(encoding="utf-8") as file:
        improvements_db = [float(row["sdr_improvement_db"]) for row in csv.DictReader(file)]
    assert len(improvements_db) == 3 and min(improvements_db) > 4


def test_plugin_appears_in_the_app(write_plugin):
    write_plugin(LAPLACE_SOURCE)
    assert any("Laplace IVA" in box.options for box in open_app().selectbox)


def test_plugin_loads_at_the_first_lookup_and_not_at_import(write_plugin, tmp_path):
    write_plugin(REENTRANT_SOURCE)
    code = (
        "import importlib, os, pkgutil, numpy, bsscore\n"
        "for module in pkgutil.walk_packages(bsscore.__path__, 'bsscore.'):\n"
        "    module.name.endswith('__main__') or importlib.import_module(module.name)\n"
        "print(os.path.exists('plugin.py.log'))\n"
        "samples = numpy.random.default_rng(0).laplace(size=(8000, 2))\n"
        "print(bsscore.separate(samples, 8000, 'wrapper').sources.shape)"
    )
    assert run_python("-c", code, cwd=tmp_path).splitlines() == ["False", "(8000, 2)"]


def test_concurrent_lookups_load_a_reentrant_plugin_once(write_plugin, tmp_path):
    write_plugin(REENTRANT_SOURCE)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: "wrapper" in METHODS, range(4))) == [True] * 4
    load_plugins()
    assert (tmp_path / "plugin.py.log").read_text() == "loaded\n"


def test_listing_the_methods_does_not_import_numba(tmp_path):
    code = "import sys, bsscore; print(len(bsscore.METHODS) > 0, 'numba' in sys.modules)"
    assert run_python("-c", code, cwd=tmp_path) == "True False\n"


def test_load_plugin_replaces_the_method_from_the_environment(write_plugin, tmp_path):
    write_plugin(LAPLACE_SOURCE)
    (path := tmp_path / "edited.py").write_text(LAPLACE_SOURCE.replace("Laplace IVA", "Edited"), "utf-8")
    load_plugin(path)
    assert METHODS["laplace-iva"].title == "Edited"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import numpy", "import nompy", "failed: .*nompy"),
        ('"laplace-iva"', '"iva"', "new name"),
        ("LAPLACE = ", "", "no Method"),
        ('"floor"', '"rate"', "setting 'rate', which is a parameter"),
        ('"floor"', '"hop_ms"', "setting 'hop_ms' twice"),
    ],
)
def test_invalid_plugin_raises_at_every_lookup_until_fixed(write_plugin, old, new, message):
    write_plugin(LAPLACE_SOURCE.replace(old, new))
    for _ in range(2):
        with pytest.raises(InputError, match=f"plugin.py .*{message}"):
            METHODS["iva"]
    write_plugin(LAPLACE_SOURCE)
    assert "laplace-iva" in METHODS


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("w", r"laplace-iva returned a complex128 array of shape \(1025, 2, 2\)"),
        ("demixing_estimate(spectrogram, w * np.nan)", "laplace-iva diverged"),
    ],
)
def test_invalid_demixing_result_raises_input_error(write_plugin, expression, message):
    write_plugin(LAPLACE_SOURCE.replace("return demixing_estimate(spectrogram, w)", f"return {expression}"))
    with pytest.raises(InputError, match=message):
        separate(MIXTURE, 16000, "laplace-iva", iterations=1)


def test_network_example_returns_the_predictions_at_the_input_scale(write_plugin, monkeypatch):
    mock_model = SimpleNamespace(predict=lambda waveform, rate: np.outer([0.75, 0.25], waveform))
    monkeypatch.setitem(sys.modules, "my_model", mock_model)
    write_plugin(NETWORK_SOURCE)
    sources = separate(5 * MIXTURE, 16000, "network", reference_mic=1).sources
    np.testing.assert_allclose(sources, np.outer(5 * MIXTURE[:, 1], [0.75, 0.25]), atol=1e-4)


def test_masking_example_separates_an_underdetermined_mixture(write_plugin):
    write_plugin(MASKING_SOURCE)
    scene = load_sample("talkers")
    result = separate(scene.samples[:, :2], scene.rate, "masking", n_sources=3)
    assert compute_sdr_improvement_db(scene, result.sources) > 4


def test_reserved_setting_names_are_the_parameters_of_separate():
    assert set(inspect.signature(separate).parameters) - {"settings"} | {"task"} == RESERVED_SETTING_NAMES


@pytest.mark.parametrize("name", ["n_samples", "n_channels", "n_states", "n_bases", "window_ms", "hop_ms"])
def test_setting_name_that_bsscore_uses_internally_reaches_the_plugin(name):
    received = []

    def record_settings(task, **settings):
        received.append(settings)
        return task.samples

    METHODS["probe"] = Method("probe", "Probe", record_settings, (Setting(name, "small", ""),))
    separate(MIXTURE, 16000, "probe", **{name: "large"})
    assert received == [{name: "large"}]


@pytest.mark.parametrize(("hop_ms", "expected_s"), [(None, 0.016), ("8", 0.008)])
def test_hop_of_none_is_a_quarter_of_the_window(hop_ms, expected_s):
    settings = (Setting("window_ms", 64.0, ""), Setting("hop_ms", None, ""))
    METHODS["probe"] = Method(
        "probe", "Probe", lambda task, **stft: task.spectrogram(**stft).values, settings
    )
    assert separate(MIXTURE, 16000, "probe", hop_ms=hop_ms).hop_s == expected_s


def test_window_of_none_raises_input_error():
    METHODS["probe"] = Method("probe", "Probe", lambda task: task.spectrogram(window_ms=None).values)
    with pytest.raises(InputError, match="window_ms=None"):
        separate(MIXTURE, 16000, "probe")


def test_declared_memory_need_is_checked_before_the_run():
    METHODS["probe"] = Method("probe", "Probe", pytest.fail, memory=lambda size, _: size.n_samples * 1e9)
    with pytest.raises(InputError, match=r"16,000\.1 GB"):
        separate(MIXTURE, 16000, "probe")


@pytest.mark.parametrize(("method", "settings"), [("laplace-iva", {"iterations": 1}), ("masking", {})])
def test_default_memory_estimate_covers_the_examples(write_plugin, method, settings):
    write_plugin(LAPLACE_SOURCE + MASKING_SOURCE)
    samples = make_burst_scene(800_000, 3).astype("float32")
    separate(MIXTURE, 16000, method, **settings)  # loads the kernels
    tracemalloc.start()
    separate(samples, 16000, method, **settings)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < estimate_separation_bytes(*samples.shape, 16000, method) < 3 * peak_bytes + 60e6

"""Small synthetic scenes, and helpers to run a batch and read its CSV."""

import csv
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from bsscore.dsp.geometry import line_array
from bsscore.scene import Scene, write_scene

ROOT = Path(__file__).parents[2]
RATE = 8000
SPACING_M = 343 / RATE  # an endfire delay of one sample


def make_scene(seed, *, references=True, n_mics=2):
    """Return 2 s of two amplitude-modulated noise sources at the endfire directions of a line array."""
    rng = np.random.default_rng(seed)
    dry = rng.standard_normal((2, 2 * RATE)) * np.repeat(rng.random((2, 20)) ** 3, RATE // 10, axis=1)
    images = [
        np.stack([np.roll(signal_samples, delay_sign * m) for m in range(n_mics)], 1)
        for signal_samples, delay_sign in zip(dry, (1, -1), strict=True)
    ]
    images = 0.1 * np.array(images, dtype=np.float32)
    mixture = images.sum(0) + 1e-4 * rng.standard_normal(images.shape[1:], dtype=np.float32)
    positions = line_array(n_mics, SPACING_M)
    return Scene("", mixture, RATE, positions, (0.0, 180.0), images if references else None)


def write_scenes(directory, scene_count, **options):
    for seed in range(scene_count):
        write_scene(make_scene(seed, **options), directory / f"scene-{seed + 1}")
    return directory


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def get_trial_keys(rows):
    return sorted((row["scene"], row["method"], row["seed"], row["source"]) for row in rows)


def start_process(module, *arguments, cwd, **environment):
    return subprocess.Popen(
        [sys.executable, "-m", module, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": str(ROOT)} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,  # a separate process group, as under a shell
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores Ctrl-C
    )


def wait_until(condition, timeout_s=180):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, f"condition not met within {timeout_s} s"
        time.sleep(0.05)

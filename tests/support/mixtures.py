"""Small synthetic mixtures, and test scenes in simulated rooms or the measured rooms of ../shared."""

import importlib.util
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.signal import fftconvolve

from bsscore.dsp.geometry import circle_array, line_array
from bsscore.scene import Scene
from bsscore.simulate import random_scene

SHARED = Path(__file__).parents[3] / "shared"
# Simulated counterparts of the measured suites, as keywords of `random_scene`.
SIMULATED_SUITES = {
    "speech3": {"mic_positions_m": line_array(3, 0.0281), "n_sources": 3, "snr_db": 10},
    "speech4": {"mic_positions_m": line_array(4, 0.0281), "n_sources": 3, "snr_db": 10},
    "short": {"mic_positions_m": line_array(2, 0.0562), "n_sources": 2, "snr_db": 25, "seconds": 6},
    "hall": {"mic_positions_m": line_array(4, 0.0562), "n_sources": 2, "rt60_s": (0.5, 0.6)},
    "circle": {"mic_positions_m": circle_array(8, 0.15), "n_sources": 3, "snr_db": 15},
}


def make_burst_scene(n_samples, n_mics, seed=0, burst=40):
    """Amplitude-modulated noises, convolved with short random filters: (samples, mics)."""
    rng = np.random.default_rng(seed)
    envelopes = np.repeat(0.1 + rng.random((n_mics, n_samples // burst + 1)) ** 3, burst, axis=1)
    sources = rng.standard_normal((n_mics, n_samples)) * envelopes[:, :n_samples]
    filters = 0.3 * rng.standard_normal((n_mics, n_mics, 3))
    filters[..., 0] += np.eye(n_mics)
    mixture = fftconvolve(sources[None], filters, axes=2)[..., :n_samples].sum(axis=1).T
    mixture -= mixture.mean(axis=0)
    return mixture / mixture.std()


@cache
def make_measured_scene(suite, index=0, seconds=None):
    if not (SHARED / "data").is_dir():
        pytest.skip("../shared, which holds the measured rooms, is missing")
    spec = importlib.util.spec_from_file_location("make_scenes", SHARED / "make_scenes.py")
    scene_module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(scene_module)
    mixture, images, metadata = scene_module.mix(scene_module.SUITES[suite], SHARED / "data", index, 0)
    end = seconds and seconds * scene_module.RATE
    positions, azimuths = np.array(metadata["mic_positions_m"]), tuple(metadata["azimuths_deg"])
    references = np.float32(images.swapaxes(1, 2)[:, :end])
    return Scene(
        suite,
        np.float32(mixture.T[:end]),
        scene_module.RATE,
        positions,
        azimuths,
        references,
        metadata["content"],
    )


@cache
def make_simulated_scene(suite, index=0, seconds=None):
    options = {"rt60_s": (0.25, 0.3)} | SIMULATED_SUITES[suite] | ({"seconds": seconds} if seconds else {})
    return random_scene(index, **options)


for_each_room_type = pytest.mark.parametrize(
    "make_scene", [make_simulated_scene, make_measured_scene], ids=["simulated", "measured"]
)


def get_geometry_arguments(scene):
    return {"mic_positions_m": scene.mic_positions_m, "azimuths_deg": scene.azimuths_deg}


def compute_sdr_improvement_db(scene, sources, mic=0, in_order=False):
    """Mean SDR improvement by its definition, for the best permutation or the given one."""
    references = np.float64(scene.references[:, :, mic])
    mixture_errors = np.sum((references - scene.samples[:, mic]) ** 2, axis=1)
    estimate_errors = np.sum((references[:, None] - sources.T) ** 2, axis=2)
    improvements_db = 10 * np.log10(mixture_errors[:, None] / estimate_errors)
    return np.mean(
        improvements_db.diagonal()
        if in_order
        else improvements_db[linear_sum_assignment(improvements_db, maximize=True)]
    )

"""A tiny demo of synthetic tones, made without any method, so that its content never changes."""

import dataclasses
import io

import numpy as np

from bsscore.comparison import Comparison, Run
from bsscore.demos import Demo, write_demo
from bsscore.metrics import Scores
from bsscore.scene import Scene
from bsscore.separation.result import Separation
from bsscore.util.provenance import Provenance

RATE = 8000
SPECIAL_CHARACTER_TEXT = '<b>Ünï</b> "x" **y** ![z](w) $a$ ../=1'


def make_example_demo(title="Two tones", n_samples=2400):
    """Return a demo with two runs: one with every optional field, and one with none."""
    sample_indices = np.arange(n_samples)
    tones = np.array([(sample_indices % 20 - 10) / 64, (sample_indices % 32 - 16) / 128], np.float32)
    references = tones[:, :, None] * np.array([[1, 0.5], [0.75, 1]], np.float32)[:, None, :]
    positions = np.array([[0.0, 0, 0], [0.05, 0, 0]])
    scene = Scene(
        SPECIAL_CHARACTER_TEXT, references.sum(0), RATE, positions, (40.0, 120.0), references, "music"
    )
    sources = references[:, :, 0].T
    ramp = np.arange(1, 25, dtype=np.float32)
    full_separation = Separation(
        sources=sources,
        residual=np.zeros(n_samples, np.float32),
        rate=RATE,
        method="sr-swiva",
        settings={"iterations": 3, "spatial_weight": 0.25, "window": "hann"},
        seed=7,
        seconds=0.5,
        azimuths_deg=[40.0, 120.0],
        estimated_azimuths_deg=[41.5, 118.0],
        own_order=(1, 0),
        costs=np.array([3.0, 2.0, 1.5]),
        notes=("A note.",),
        channels=(0, 1),
        images=references,
        frequencies_hz=np.array([0.0, 2000, 4000]),
        hop_s=0.075,
        filters=(ramp * (1 + 1j)).astype(np.complex64).reshape(2, 3, 2, 2),
        states=(np.arange(12, dtype=np.int8) % 2).reshape(3, 4),
        bases=ramp[:12].reshape(2, 3, 2),
        activations=ramp[:16].reshape(2, 2, 4),
    )
    minimal_separation = Separation(
        sources[:, ::-1] / 2, sources.sum(1) / 2, RATE, "a-plug-in", {"gain": 0.5}
    )
    scores = Scores(*np.array([[20, 21.5], [np.inf, 30], [22, 23], [18, 24], [np.nan, 29]]), order=(0, 1))
    runs = (
        Run("SR-SwIVA", "sr-swiva", {"spatial_weight": 0.25}, full_separation, scores),
        Run(SPECIAL_CHARACTER_TEXT, "a-plug-in", {}, minimal_separation),
    )
    return Demo(
        Comparison(scene, runs, ("High", SPECIAL_CHARACTER_TEXT), 2),
        title,
        f"First line\n{SPECIAL_CHARACTER_TEXT}",
    )


def make_version_2_demo(n_samples=240):
    """Return `make_example_demo` with every field that format version 2 adds."""
    demo, replace = make_example_demo(n_samples=n_samples), dataclasses.replace
    full_run, minimal_run = demo.comparison.runs
    separation = replace(
        full_run.separation,
        stages=(("start", 1), ("refinement", 3)),
        doa_tracks_deg=np.array([[40, 42, np.nan], [np.nan, 120, 118]]),
        doa_hop_s=0.01,
    )
    keys = (
        "si_sdr_db si_sdr_improvement_db sources_sdr_db sources_sdr_improvement_db median_sdr_db stoi estoi"
    )
    keys += " pesq der_percent estimated_sdr_db estimated_sdr_uncertainty_db"
    scores = replace(
        full_run.scores,
        **{key: np.array([n, n + 0.5]) for n, key in enumerate(keys.split())},
        notes=("A note on the scores.",),
        level_mismatch_db=np.array([6, np.nan]),
        framewise_sdr_db=np.array([[1, np.nan], [3, 4]]),
        baselines={"unprocessed": replace(full_run.scores, order=(0, 0), notes=("A baseline's note.",))},
    )
    scene = replace(
        demo.comparison.scene,
        activity=((0, 0.0, 0.02), (1, 0.01, 0.03)),
        provenance=Provenance(("A decoding note.",), "An ambiguous order."),
    )
    runs = replace(full_run, separation=separation, scores=scores), minimal_run
    return replace(demo, comparison=replace(demo.comparison, scene=scene, runs=runs))


def encode_demo(demo):
    file = io.BytesIO()
    write_demo(demo, file)
    return file.getvalue()


def assert_fields_equal(actual, expected, field_path="demo"):
    """Compare dataclasses recursively, to detect any field that the format does not store."""
    if isinstance(expected, np.generic):
        expected = expected.item()
    assert type(actual) is type(expected), field_path
    if dataclasses.is_dataclass(expected):
        for field in dataclasses.fields(expected):
            assert_fields_equal(
                getattr(actual, field.name), getattr(expected, field.name), f"{field_path}.{field.name}"
            )
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(actual, expected, err_msg=field_path, strict=True)
    elif isinstance(expected, dict):
        assert actual.keys() == expected.keys(), field_path
        for key, value in expected.items():
            assert_fields_equal(actual[key], value, f"{field_path}[{key}]")
    elif isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_fields_equal(*pair, field_path)
    else:
        assert actual == expected, field_path

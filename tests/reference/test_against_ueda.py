import numpy as np
import pytest

from bsscore import line_array, separate
from bsscore.dsp.spectrogram import Spectrogram
from bsscore.methods import switching
from bsscore.methods.iva import Iva
from bsscore.methods.linear import initialise_filters
from bsscore.methods.switching import initialise_switch
from bsscore.stft import Stft
from tests.reference import stft as literal_stft
from tests.reference import ueda
from tests.support.mixtures import (
    compute_sdr_improvement_db,
    for_each_room_type,
    get_geometry_arguments,
    make_burst_scene,
)

RATE, SPACING_M = 2000, 0.2


def compute_steering(stft, n_mics, spacing_m, azimuths_deg):
    """Eqs. (5) and (21)."""
    tau = stft.rate * spacing_m * np.arange(n_mics) / 343 * np.cos(np.radians(azimuths_deg))[:, None]
    return np.exp(-2j * np.pi * np.arange(stft.n_bins)[:, None, None] / stft.length * tau) / np.sqrt(n_mics)


def initialise_binary_switch(x, n_states, rng):
    """Binary initial weights. With the paper's, the states are nearly equal and rounding selects one."""
    switch = initialise_switch(x, n_states, rng)
    switch[:] = (switch.argmax(axis=1)[:, None] == np.arange(n_states)[:, None]) * x.active_frame_mask
    return switch


def run_reference(samples, stft, a, iterations, n_states=1, init="simple", weight=0.0, **options):
    """The sources and the cost after each iteration."""
    x = literal_stft.forward(stft, samples)
    n_bins, n_mics, n_frames = x.shape
    initial_switch = switching.initialise_switch(
        Spectrogram.from_samples(np.float32(samples), stft), n_states, np.random.default_rng(0)
    )
    initial_switch = np.float64(initial_switch[..., :n_frames])
    w = np.tile(np.eye(n_mics, dtype=complex), (n_bins, n_states, 1, 1))
    if init == "spg":  # at 0 Hz the beamformers coincide
        w[1:] = [
            [ueda.compute_mpdr(x[f], a[f], delta) for delta in initial_switch[f]] for f in range(1, n_bins)
        ]
    if init == "srss":
        w[1:] = [[ueda.compute_mpdr(x[f], a[f], np.ones(n_frames))] for f in range(1, n_bins)]
    n_warmup_iterations = iterations // 2 if init in ("bss", "srss") else 0
    history = []
    for iteration in range(iterations):
        if iteration < n_warmup_iterations:
            w, delta = w[:, :1], np.ones((n_bins, 1, n_frames))
        elif iteration == n_warmup_iterations:
            w, delta = np.broadcast_to(w, (n_bins, n_states, n_mics, n_mics)).copy(), initial_switch
        ueda.run_iteration(x, w, delta, a, weight, **options)
        sources = literal_stft.inverse(stft, ueda.compute_images(x, w, delta), len(samples))
        history.append((sources, ueda.compute_cost(x, w, delta, a, weight)))
    return history


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("method", "n_mics", "azimuths", "settings"),
    [
        ("iva", 2, [40, 120], {}),
        ("iva", 5, [20, 60, 90, 120, 160], {}),
        ("iva", 3, [40, 90, 140], {"update": "iss"}),
        ("sr-iva", 3, [40, 90, 140], {"spatial_weight": 0.4}),
        ("sr-iva", 3, [40, 90, 140], {"spatial_weight": 0.4, "update": "iss"}),
        ("sr-iva", 4, [40, 120], {"spatial_weight": 1.0}),
        ("sr-iva", 3, [40, 120], {"spatial_weight": 1.0, "extraction": "on"}),
        ("swiva", 2, [40, 120], {"n_states": 2, "init": "bss"}),
        ("swiva", 2, [40, 120], {"n_states": 2, "init": "spg"}),
        ("sr-swiva", 3, [40, 90, 140], {"n_states": 2, "init": "srss", "spatial_weight": 0.4}),
        ("sr-swiva", 3, [40, 120], {"n_states": 3, "init": "simple", "spatial_weight": 0.4}),
        ("sr-swiva", 3, [40, 120], {"n_states": 2, "init": "srss", "spatial_weight": 1, "extraction": "on"}),
    ],
)
def test_each_iteration_matches_the_equations(method, n_mics, azimuths, settings, monkeypatch):
    monkeypatch.setattr(switching, "initialise_switch", initialise_binary_switch)
    samples, stft = make_burst_scene(5000, n_mics), Stft.from_ms(RATE, 8, 4)  # 626 frames: more than one tile
    actual = []
    geometry = {"mic_positions_m": line_array(n_mics, SPACING_M), "azimuths_deg": azimuths}
    separate(
        samples, RATE, method, iterations=4, window_ms=8, **geometry, **settings,
        progress=lambda p: actual.append((p.sources(), p.cost)),
    )  # fmt: skip
    extraction = "extraction" in settings
    init = settings.get("init", "srss" if method == "sr-iva" else "simple")
    expected = run_reference(
        samples, stft, compute_steering(stft, n_mics, SPACING_M, azimuths), 4,
        settings.get("n_states", 1), init, settings.get("spatial_weight", 0),
        update=getattr(ueda, "update_" + settings.get("update", "vcd")),
        n_modelled=len(azimuths) if extraction else None,
    )  # fmt: skip
    # Float32 may select another state where two nearly tie.
    # The MPDR initialisation is nearly singular in the lowest bins, and magnifies rounding.
    tolerance = 0.02 if "n_states" in settings else 5e-3 if method == "sr-iva" else 2e-4
    for (sources, cost), (literal, literal_cost) in zip(actual, expected, strict=True):
        for source in sources.T:
            assert min(compute_relative_error(source, candidate) for candidate in literal.T) < tolerance
        if not extraction:
            assert cost == pytest.approx(literal_cost, rel=tolerance / 20)


@pytest.mark.parametrize(("n_states", "n_modelled"), [(2, 3), (4, 3), (2, 2), (2, 1)])
@pytest.mark.parametrize("create_switch", [initialise_switch, initialise_binary_switch])
def test_each_step_of_switching_matches_closely(n_states, n_modelled, create_switch):
    samples, stft = np.float32(make_burst_scene(5000, 3)), Stft.from_ms(RATE, 8, 4)
    x, literal_x = Spectrogram.from_samples(samples, stft), literal_stft.forward(stft, samples)
    a, rng = compute_steering(stft, 3, SPACING_M, [40, 120][:n_modelled]), np.random.default_rng(0)
    switch = create_switch(x, n_states, rng)
    iva = Iva(
        x,
        initialise_filters(x, np.eye(3), n_states),
        switch,
        steering=a,
        spatial_weight=0.4,
        n_modelled=n_modelled,
    )
    for iteration in range(5):
        w, delta = iva.filters.demixing.conj().swapaxes(2, 3), np.float64(switch[..., : x.n_frames])
        ueda.run_iteration(literal_x, w, delta, a, 0.4, n_modelled=n_modelled)
        iva.iterate()
        assert compute_relative_error(iva.filters.demixing, w.conj().swapaxes(2, 3)) < 1e-4
        if iteration or create_switch is initialise_binary_switch:
            assert np.mean(switch[..., : x.n_frames] != delta) < 1e-3


def test_mpdr_is_equation_15():
    samples, stft, azimuths = make_burst_scene(4000, 3), Stft.from_ms(RATE, 16, 8), [40, 120]
    geometry = {"mic_positions_m": line_array(3, SPACING_M), "azimuths_deg": azimuths}
    result = separate(samples, RATE, "mpdr", window_ms=16, **geometry)
    x, a = literal_stft.forward(stft, samples), compute_steering(stft, 3, SPACING_M, azimuths)
    y = np.array([ueda.compute_mpdr(x[f], a[f], np.ones(x.shape[2])).conj().T @ x[f] for f in range(len(x))])
    assert (
        compute_relative_error(
            result.sources, literal_stft.inverse(stft, y, len(samples))[:, result.own_order]
        )
        < 1e-5
    )


@pytest.mark.parametrize(
    ("method", "options"), [("iva", {}), ("sr-swiva", {"n_states": 2, "init": "srss", "weight": 0.4})]
)
@pytest.mark.slow
@for_each_room_type
def test_float32_matches_the_sdr_of_float64(make_scene, method, options):
    scene, stft = make_scene("speech3", seconds=8), Stft.from_ms(16000, 64, 32)
    a = compute_steering(stft, 3, 0.0281, scene.azimuths_deg)
    literal = run_reference(scene.samples - scene.samples.mean(axis=0), stft, a, 30, **options)[-1][0]
    settings = {"spatial_weight": 0.4} if options else {}
    sources = separate(
        scene.samples, scene.rate, method, iterations=30, **get_geometry_arguments(scene), **settings
    ).sources
    assert compute_sdr_improvement_db(scene, literal) > 5
    assert compute_sdr_improvement_db(scene, sources) == pytest.approx(
        compute_sdr_improvement_db(scene, literal), abs=0.1
    )

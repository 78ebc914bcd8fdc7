"""Run the public tools that bsscore is compared with."""

import time
from contextlib import suppress
from typing import Any

import numpy as np
import pyroomacoustics as pra

from bsscore.scene import Scene
from bsscore.stft import Stft

ITERATIONS = 50


def separate_with_pyroomacoustics(scene: Scene, method: str, window_ms: float) -> np.ndarray:
    """Return the source images at microphone 0, shape (n_samples, n_outputs). Hann window, 75 % overlap."""
    length = round(scene.rate * window_ms / 1000)
    hop, window = length // 4, pra.hann(length)
    padded = np.pad(scene.samples.astype(np.float64), [(0, length), (0, 0)])
    x = pra.transform.stft.analysis(padded, length, hop, win=window)
    assert scene.references is not None
    n_sources = len(scene.references)
    options: dict[str, dict[str, Any]] = {
        "auxiva": {"n_src": n_sources, "model": "gauss"},
        "ilrma": {},
        "fastmnmf2": {"n_src": n_sources},
    }
    np.random.seed(0)  # noqa: NPY002  (pyroomacoustics draws from the global state)
    y = getattr(pra.bss, method)(x, n_iter=ITERATIONS, **options[method])
    synthesis_window = pra.transform.stft.compute_synthesis_window(window, hop)
    sources: np.ndarray = pra.transform.stft.synthesis(y, length, hop, win=synthesis_window)
    return sources[length - hop :][: len(scene.samples)]


def time_peer_iteration(peer: str, samples: np.ndarray, stft: Stft, iterations: int, n_bases: int) -> float:
    """Return the seconds between the peer's callbacks, per iteration.

    This excludes its initialisation, cost computation and projection back.
    """
    from ssspy.bss import ilrma, iva, mnmf

    timestamps: list[float] = []

    def record_timestamp(_: object) -> None:
        timestamps.append(time.perf_counter())
        if len(timestamps) > iterations // callback_interval:
            raise StopIteration

    library, name = peer.split(" ", 1)
    x, callback_interval = stft.transform(samples).astype(np.complex128), 10 if library == "pra" else 1
    ssspy_options = {"callbacks": record_timestamp, "record_loss": False}
    with suppress(StopIteration):
        if library == "pra":  # it calls back every ten iterations
            options: dict[str, Any] = {"model": "gauss"} if name == "auxiva" else {"n_components": n_bases}
            options |= {} if name == "fastmnmf2" else {"proj_back": False}
            getattr(pra.bss, name)(
                x.transpose(2, 0, 1).copy(), n_iter=iterations + 1, callback=record_timestamp, **options
            )
        else:
            {
                "AuxGaussIVA, ISS": lambda: iva.AuxGaussIVA("ISS", **ssspy_options),
                "GaussILRMA, ISS": lambda: ilrma.GaussILRMA(n_bases, "ISS", **ssspy_options),
                "FastGaussMNMF": lambda: mnmf.FastGaussMNMF(n_bases, **ssspy_options),
            }[name]()(x.transpose(1, 0, 2).copy(), iterations)
    return min(np.diff(timestamps)) / callback_interval

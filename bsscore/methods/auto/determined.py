"""The filter for fixed sources that are active together and do not outnumber the microphones.

IVA separates and counts them, FastMNMF models noise and reverberation, and refinement follows.
"""

from dataclasses import replace

import numpy as np

from bsscore.dsp.source_count import count_sources
from bsscore.dsp.spectrogram import Spectrogram
from bsscore.kernels.update import Filters
from bsscore.methods import fastmnmf
from bsscore.methods.auto.refinement import Refinement
from bsscore.methods.linear import create_filter_estimate
from bsscore.methods.task import Task
from bsscore.util.arrays import Real

_N_BASES = 12
_INITIAL_STAGES_MAX_HZ = 8000  # higher bins add little to IVA and the NMF; refinement includes them
_REVERBERANT_WINDOW_MS = 768
_REVERBERANT_FRACTION = 0.04  # of the source power in surplus outputs, above which the long window is used
_MAX_PANNING_DEVIATION = 0.03


def run_iva_stage(task: Task, x: Spectrogram, iterations: int) -> tuple[Filters, int]:
    """Run IVA on the lower bins of `x`. Returns its filters, strongest output first, and the source count."""
    low_band = _select_low_band(x)
    filters = fastmnmf.initialise_with_iva(task, low_band, iterations)
    planes = create_filter_estimate(low_band, filters).render_planes(task.reference_mic, range(x.n_mics))
    return filters, count_sources(low_band, planes)


def find_panning_matrix(filters: Filters) -> Real | None:
    """Return the real mixing matrix, (mics, sources), that most bins share; None if there is none."""
    mixing = filters.mixing[:, 0]
    loudest = np.median(np.abs(mixing) / np.linalg.norm(mixing, axis=1, keepdims=True), axis=0).argmax(axis=0)
    gains = mixing / mixing[:, None, loudest, np.arange(len(loudest))]
    panning: Real = np.median(gains.real, axis=0)
    deviation = np.median(np.linalg.norm(gains - panning, axis=1), axis=0).max()
    return panning if deviation < _MAX_PANNING_DEVIATION * np.linalg.svd(panning)[1][-1] else None


def run_fastmnmf_stage(task: Task, x: Spectrogram, filters: Filters, n_sources: int, iterations: int) -> Real:
    """Continue from IVA's `filters`. Returns the source images at the reference microphone."""
    model = fastmnmf.fit_fastmnmf(task, _select_low_band(x), filters, n_sources, _N_BASES, iterations)
    return model.create_wiener_estimate(filters).render_signals(task.reference_mic, range(n_sources))


def refine_sources(
    task: Task, x: Spectrogram, sources: Real, iterations: int, max_window_ms: float
) -> Refinement:
    """Refine `sources`, (samples, sources), at the window of `x` and at twice that length.

    If the room is reverberant and `max_window_ms` allows it, a still longer window follows.
    """
    mic, outputs = task.reference_mic, range(sources.shape[1])
    refinement = Refinement(x, sources, mic).run_iterations(
        task.create_stage(0, 0.5, "refinement"), iterations
    )
    stages = [(task.create_stage(0.5, 0.8, "longer window"), 2000 * x.stft.length / x.stft.rate)]
    if max_window_ms >= _REVERBERANT_WINDOW_MS:
        stages.append((task.create_stage(0.8, 1, "longest window"), _REVERBERANT_WINDOW_MS))
    for stage, window_ms in stages:
        sources = refinement.create_estimate().render_signals(mic, outputs)
        del refinement
        refinement = Refinement(task.spectrogram(window_ms=window_ms), sources, mic)
        refinement.run_iterations(stage, -(-iterations * 4 // 7), is_first_stage=False)
        if refinement.compute_reverberant_fraction() <= _REVERBERANT_FRACTION:
            break
    return refinement


def _select_low_band(x: Spectrogram) -> Spectrogram:
    return replace(
        x, power=x.power[: np.searchsorted(x.frequencies_hz, _INITIAL_STAGES_MAX_HZ, side="right")]
    )

"""Refine a separation: each source's estimate gives its variance, and the filters are fitted to that.

The spatial model is FastMNMF's, with separate gains in each bin. Every estimate is projected onto the
consistent spectrograms, by STFT(ISTFT(.)), before it is used.
"""

import numpy as np

from bsscore.dsp.spectrogram import Spectrogram, correlate
from bsscore.kernels.nmf import MEASURE_COST, UPDATE_FILTERS, UPDATE_GAINS
from bsscore.kernels.simd import empty
from bsscore.methods.alignment import align_permutations
from bsscore.methods.auto.variances import Variances
from bsscore.methods.fastmnmf import initialise_gains
from bsscore.methods.linear import apply_filters, apply_projection_back, initialise_filters
from bsscore.methods.nmf import Nmf
from bsscore.methods.task import Estimate, Task
from bsscore.util.arrays import Complex, Real

_EARLY_NONLOCAL_WEIGHT, _LATE_NONLOCAL_WEIGHT = 0.9, 0.5  # of the non-local mean in the variance
_ALIGNMENT_MARGIN = 0.15
_SEGMENT_ROUNDS = 3


class Refinement:
    """The state of the refinement of the mixture `x` at one window length.

    initial_sources: the source images at `mic` to start from, shape (n_samples, n_sources).
    """

    def __init__(self, x: Spectrogram, initial_sources: Real, mic: int) -> None:
        self.x, self.mic, self.n_sources = x, mic, initial_sources.shape[1]
        self.sources = x.stft.analyse(initial_sources)[: x.n_bins]
        self.filters = initialise_filters(x, _estimate_initial_demixing(x, self.sources)[:, None])
        self.variances = Variances(x, self.n_sources)
        self.gains = np.tile(initialise_gains(self.n_sources, x.n_mics, 0.01, 0.3, 0.02), (x.n_bins, 1, 1))
        self.model = Nmf.from_variances(x, self.variances.values, self.gains)
        self.variances.fit_sources(self.sources, _LATE_NONLOCAL_WEIGHT)
        for _ in range(2):
            self.model.run_passes(UPDATE_FILTERS, self.filters)

    def run_iterations(self, task: Task, iterations: int, is_first_stage: bool = True) -> Refinement:
        """Update the variances, filters and gains `iterations` times, and report to `task`. Returns self.

        is_first_stage: in the first half of the iterations, weight the non-local mean more, and align the
            permutations at its start and end.
        """
        n_early_iterations = iterations // 2 if is_first_stage else 0
        for iteration in range(iterations):
            if iteration:
                _render_consistent_sources(
                    self.model.create_wiener_estimate(self.filters), self.mic, self.sources
                )
                self.variances.fit_sources(
                    self.sources,
                    _EARLY_NONLOCAL_WEIGHT if iteration < n_early_iterations else _LATE_NONLOCAL_WEIGHT,
                )
            self.model.run_passes(UPDATE_FILTERS | UPDATE_GAINS | MEASURE_COST, self.filters)
            if n_early_iterations and iteration in (0, n_early_iterations - 1):
                self._align_permutations()
            task.report((iteration + 1) / iterations, self.model.cost, self.create_estimate)
        return self

    def _align_permutations(self) -> None:
        n, values = self.n_sources, self.variances.values
        permutations = align_permutations(self.x, self.filters, n, _ALIGNMENT_MARGIN)
        for f in np.flatnonzero((permutations != np.arange(n)).any(axis=1)):
            self.gains[f, :n], values[:n, f] = self.gains[f, permutations[f]], values[permutations[f], f]
            self.gains[f, :, :n] = self.gains[f][:, permutations[f]]

    def create_estimate(self) -> Estimate:
        """Return the multichannel Wiener estimate of the current model."""
        return self.model.create_wiener_estimate(self.filters)

    def compute_reverberant_fraction(self) -> float:
        """Return the fraction of source power in surplus outputs: reverberation longer than the window."""
        image_power = np.abs(self.filters.mixing[:, 0, self.mic, None]) ** 2 * self.gains[:, :-1]
        fractions = image_power[..., self.n_sources :].sum(axis=(1, 2)) / image_power.sum(axis=(1, 2))
        return float(np.average(fractions, weights=np.sqrt(self.x.power)))

    def separate_segment(self, x: Spectrogram) -> Estimate:
        """Return the estimate for another segment `x` of the recording, with the fitted filters and gains."""
        variances = Variances(x, self.n_sources, self.variances.levels)
        estimate = Nmf.from_variances(x, variances.values, self.gains).create_wiener_estimate(self.filters)
        sources = empty(x.n_bins, 2 * self.n_sources, x.planes.shape[2])
        apply_filters(x, apply_projection_back(self.filters, self.mic)[:, :, : self.n_sources], sources)
        variances.fit_sources(sources, _LATE_NONLOCAL_WEIGHT)
        for _ in range(_SEGMENT_ROUNDS):
            _render_consistent_sources(estimate, self.mic, sources)
            variances.fit_sources(sources, _LATE_NONLOCAL_WEIGHT)
        return estimate


def _estimate_initial_demixing(x: Spectrogram, sources: Real) -> Complex:
    """Return the least-squares filters for `sources`, then blocking filters: (n_bins, n_mics, n_mics)."""
    cross_covariance = correlate(x.planes, sources)[..., : x.n_mics]
    filters = np.linalg.qr(cross_covariance, mode="complete")[0]
    filters[..., : cross_covariance.shape[2]] = np.linalg.solve(x.compute_covariance(), cross_covariance)
    filters /= np.linalg.norm(filters, axis=1, keepdims=True) + 1e-30
    demixing: Complex = filters.conj().swapaxes(1, 2) + 1e-3 * np.eye(
        x.n_mics
    )  # invertible even for equal sources
    return demixing


def _render_consistent_sources(estimate: Estimate, mic: int, sources: Real) -> None:
    """Fill `sources` with STFT(ISTFT(.)) of the source images at `mic`."""
    estimate.render(mic, np.arange(estimate.n_outputs), sources)
    estimate.spectrogram.stft.project(sources, estimate.spectrogram.n_samples, out=sources)

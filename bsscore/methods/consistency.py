"""The penalty `sum w_i^H G_ii' w_i'` on inconsistent outputs (Kojima et al., eqs. (7)-(10)).

The paper omits `G`. With `P` the projector STFT(ISTFT(.)), window `h` of length `I`, its dual `g` and hop
`tau`:

    G_ii' = [i = i'] sum_j x_ij x_ij^H - sum_{j,d} conj(P[(i,j),(i',j+d)]) x_ij x_i',j+d^H
    P[(i,j),(i',j+d)] = FFT(h * delay(g, d tau))[i - i'] * exp(-2 pi sqrt(-1) i' d tau / I) / I

Dense `G` would need up to 1 GB. The product `G w` is computed exactly once per sweep, and a narrow band of
`G` corrects it while the sweep moves up the bins.
"""

from abc import ABC, abstractmethod

import numpy as np

from bsscore.dsp.spectrogram import Spectrogram, correlate
from bsscore.kernels.simd import empty
from bsscore.kernels.sweep import run_consistency_sweep
from bsscore.kernels.update import Filters, Penalty, allocate_solver_workspace
from bsscore.methods.linear import apply_filters
from bsscore.stft import Stft
from bsscore.util.arrays import Complex, Real

HALF_BANDWIDTH = 2  # bins on each side of the diagonal; they hold 99.7 % of G


class ConsistencyPenalty(ABC):
    """The quadratic penalty, with a banded approximation of `G` for the sweep.

    band: the diagonals of `G`, shape (n_bins, 2 * HALF_BANDWIDTH + 1, n_mics, n_mics).
    upper_bound: the first term of `G`, which majorises it, shape (n_bins, n_mics, n_mics).
    scale: the factor, beside the user's weight, on `G` in `D`.
    """

    def __init__(self, x: Spectrogram, band: Complex, upper_bound: Complex, scale: float) -> None:
        self.x, self.band, self.upper_bound, self.scale = x, band, upper_bound, scale
        self.curvature = band[:, HALF_BANDWIDTH].copy()
        for i in range(
            x.n_bins
        ):  # eq. (15) bounds the term that couples a bin to its conjugate-symmetric bin
            offset = (-2 * i + HALF_BANDWIDTH) % x.stft.length
            if offset <= 2 * HALF_BANDWIDTH and offset != HALF_BANDWIDTH:
                u, singular_values, _ = np.linalg.svd(band[i, offset])
                self.curvature[i] += (u * singular_values) @ u.conj().T

    def use_upper_bound(self) -> None:
        """Majorise by `upper_bound` from now on. Convergence is slower, but the cost cannot increase."""
        self.curvature, self.band = self.upper_bound, np.zeros_like(self.band)

    @abstractmethod
    def compute_gradient(self, filters: Filters) -> Complex:
        """Return `(G w_n)_i`, shape (n_bins, n_outputs, n_mics)."""

    def update_filters(
        self, covariances: Complex, filters: Filters, gradient: Complex, weight: float
    ) -> None:
        """Update `filters` once in every bin, in place.

        covariances: `NmfSums.covariances`. gradient: from `compute_gradient`; it is overwritten.
        """
        weight *= self.scale
        penalty, workspace = (
            Penalty(weight * self.curvature, np.empty_like(gradient)),
            allocate_solver_workspace(self.x.n_mics, self.x.n_mics),
        )
        run_consistency_sweep(
            covariances, filters, penalty, self.band, gradient, self.x.stft.length, weight, workspace
        )


class OdcrPenalty(ConsistencyPenalty):
    """ODCR: `G` of the recording itself, with the weight normalised as in eq. (24)."""

    def __init__(self, x: Spectrogram) -> None:
        length, bins = x.stft.length, np.arange(x.n_bins)
        bin_indices = np.arange(-HALF_BANDWIDTH, x.n_bins + HALF_BANDWIDTH) % length
        extended = x.all_planes[np.minimum(bin_indices, length - bin_indices)]
        extended[bin_indices > length // 2, 1::2] *= -1
        band = np.zeros((x.n_bins, 2 * HALF_BANDWIDTH + 1, x.n_mics, x.n_mics), np.complex128)
        band[:, HALF_BANDWIDTH] = covariance = correlate(x.planes, x.planes)
        for lag, spectrum in _compute_overlap_spectra(x.stft, x.stft.windows[1] / length).items():
            for k, offset in enumerate(range(-HALF_BANDWIDTH, HALF_BANDWIDTH + 1)):
                projector = spectrum[-offset] * np.exp(
                    -2j * np.pi * (bins + offset) * lag * x.stft.hop / length
                )
                band[:, k] -= projector.conj()[:, None, None] * correlate(x.planes, extended[k:], lag)
        super().__init__(
            x, band, covariance, 1 / (float(x.power @ x.bin_weights) * x.n_mics * x.n_active_frames)
        )
        self.outputs = empty(*x.planes.shape)

    def compute_gradient(self, filters: Filters) -> Complex:
        """Return `sum_j x_ij conj(Y - STFT(ISTFT(Y)))_ij`."""
        x = self.x
        apply_filters(x, filters.demixing, self.outputs)
        x.stft.project(self.outputs, x.n_samples, out=self.outputs)
        gradient = -correlate(self.outputs, x.planes)
        for k in range(x.n_mics):  # NumPy's matrix products are slow for so many small matrices
            gradient += filters.demixing[:, 0, :, k, None] * self.upper_bound[:, None, k]
        return gradient.conj()


class OicrPenalty(ConsistencyPenalty):
    """OICR: the expectation of `G` for white noise of unit variance. It depends on `i - i'` alone."""

    def __init__(self, x: Spectrogram) -> None:
        window, dual = x.stft.windows
        projector, noise = (
            _compute_overlap_spectra(x.stft, dual / x.stft.length),
            _compute_overlap_spectra(x.stft, window),
        )
        g = -np.sum([projector[lag].conj() * noise[lag] for lag in noise], axis=0)
        g[0] += np.sum(window**2)
        g *= x.n_active_frames
        band = g[-np.arange(-HALF_BANDWIDTH, HALF_BANDWIDTH + 1), None, None] * np.eye(x.n_mics)
        upper_bound = np.tile(
            x.n_active_frames * np.sum(window**2) * np.eye(x.n_mics), (x.n_bins, 1, 1)
        ).astype(complex)
        super().__init__(x, np.tile(band, (x.n_bins, 1, 1, 1)), upper_bound, 2 / x.n_active_frames)
        self.taper = np.fft.ifft(g).real * x.stft.length

    def compute_gradient(self, filters: Filters) -> Complex:
        """Return `G w`: a convolution along the bins, computed as a taper on the impulse responses."""
        responses = np.fft.irfft(filters.demixing[:, 0].conj().T, self.x.stft.length)
        return np.ascontiguousarray(np.fft.rfft(responses * self.taper).T[: self.x.n_bins])


def _compute_overlap_spectra(stft: Stft, other_window: Real) -> dict[int, Complex]:
    """Return `FFT(h * delay(other_window, d tau))` for each frame lag d at which the windows overlap."""
    max_lag, padded_window = (stft.length - 1) // stft.hop, np.pad(other_window, stft.length)
    return {
        lag: np.fft.fft(stft.windows[0] * padded_window[stft.length - lag * stft.hop :][: stft.length])
        for lag in range(-max_lag, max_lag + 1)
    }

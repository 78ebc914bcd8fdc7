"""Full-rank spatial covariance analysis (FCA; Duong et al., 2010), with variances that are locally smooth."""

import numpy as np

from bsscore.dsp.spectrogram import Spectrogram
from bsscore.kernels import fca
from bsscore.kernels.hermitian import TILE_FRAMES
from bsscore.kernels.launch import allocate_per_thread, launch_kernel, split_range
from bsscore.kernels.simd import STEP, empty, zeros
from bsscore.methods.covariance import (
    Whitening,
    get_identity,
    normalise_covariances,
    pack_matrices,
    unpack_matrices,
)
from bsscore.methods.task import Estimate
from bsscore.util.arrays import Integer, Real
from bsscore.util.threads import run_in_parallel

_CHUNK_BINS = 128


class Fca:
    """The mixture `x` as a sum of components, each with a variance per point and a covariance per bin.

    planes: `x` after `whitening`. covariances: whitened and packed, (bins, components, M * M).
    variances: the start, (components, bins, frames); it is overwritten.
    activity: (components, frames), 0 where a component is absent and otherwise 1.
    """

    def __init__(
        self,
        x: Spectrogram,
        whitening: Whitening,
        planes: Real,
        covariances: Real,
        variances: Real,
        activity: Real,
    ) -> None:
        self.x, self.whitening, self.planes = x, whitening, planes
        self.covariances, self.variances = covariances, variances
        self.activity = np.ascontiguousarray(activity, np.float32)
        self._edges = split_range(x.n_bins)
        # Smoothing reads one value past each end.
        self._updated = zeros(variances.size + 2 * STEP)[STEP:-STEP].reshape(variances.shape)
        self._updated[:] = variances
        self._smooth_variances()
        n_components, n_entries, size = *covariances.shape[1:], planes.shape[1] // 2
        self._workspaces = allocate_per_thread(
            lambda: fca.FcaWorkspace(
                empty(2, n_entries, TILE_FRAMES),
                empty(2 * size, TILE_FRAMES),
                empty(size, TILE_FRAMES),
                empty(2, n_components, TILE_FRAMES),
                empty(n_components, n_entries),
                empty(2 * n_components, TILE_FRAMES),
            )
        )

    def update_model(self, *, update_covariances: bool = True) -> float:
        """Update the variances, and the covariances from the same pass. Returns the cost before that."""
        costs = np.zeros(self.x.n_bins)
        sums = zeros(2 if update_covariances else 0, *self.covariances.shape)
        trace_weights = self.covariances * (2 - get_identity(self.covariances))
        arguments = (self.planes, self.covariances, trace_weights, self.variances, self._updated, sums, costs)
        launch_kernel(fca.run_fca_pass, self._edges, *arguments, scratch=self._workspaces)
        self._smooth_variances()
        if update_covariances:
            run_in_parallel(
                lambda chunk: self._update_covariances(
                    sums, slice(chunk * _CHUNK_BINS, (chunk + 1) * _CHUNK_BINS)
                ),
                -(-self.x.n_bins // _CHUNK_BINS),
            )
        return float(costs.sum())

    def create_estimate(self, owners: Integer, n_outputs: int) -> Estimate:
        """Return the multichannel Wiener estimate. owners: each component's output, or -1 for noise."""

        def render(mic: int, outputs: Integer, out: Real) -> None:
            rows = self.whitening.backward[:, mic]
            filters = np.einsum("fm,fkmn->fkn", rows, unpack_matrices(self.covariances), order="C")
            positions = np.full(n_outputs + 1, -1)
            positions[outputs] = np.arange(len(outputs))
            out.fill(0)
            arguments = (self.planes, self.covariances, self.variances, filters, positions[owners], out)
            launch_kernel(fca.render_images, self._edges, *arguments, scratch=self._workspaces)

        return Estimate(self.x, n_outputs, render)

    def _smooth_variances(self) -> None:
        launch_kernel(fca.smooth_variances, self._edges, self._updated, self.activity, self.variances)

    def _update_covariances(self, sums: Real, bins: slice) -> None:
        """`R <- G R G^H`, with `G = (A + 3 B)^-1 (2 A + 2 B)`, `A = sum v y y^H` and `B = sum v P`.

        This is the majorisation step `G = (B^-1 A)^(1/4)` to first order, without its eigendecomposition.
        """
        identity = get_identity(sums)
        a, b = sums[:, bins] / (np.einsum("fke,e->fk", sums[1, bins], identity)[..., None] + 1e-30)
        loading = 1e-5 * identity
        g = np.linalg.solve(unpack_matrices(a + 3 * b + loading), unpack_matrices(2 * (a + b) + loading))
        updated = g @ unpack_matrices(self.covariances[bins]) @ g.conj().swapaxes(2, 3)
        self.covariances[bins] = normalise_covariances(pack_matrices(updated))[0]

"""The NMF source model that ILRMA and FastMNMF share."""

import numpy as np

from bsscore.dsp.spectrogram import Spectrogram
from bsscore.kernels import nmf
from bsscore.kernels.group import GROUP_SIZE
from bsscore.kernels.launch import allocate_per_thread, launch_kernel, split_range
from bsscore.kernels.outputs import allocate_workspace
from bsscore.kernels.simd import empty
from bsscore.kernels.update import Filters
from bsscore.methods.linear import create_empty_penalty
from bsscore.methods.task import Estimate
from bsscore.util.arrays import Integer, Real


class Nmf:
    """A model of the outputs' variances, and the passes that fit it."""

    def __init__(
        self, x: Spectrogram, bases: Real, activations: Real, gains: Real, fixed_variances: Real
    ) -> None:
        """Use `from_random` or `from_variances`. For the shapes, see `kernels.nmf.NmfModel`."""
        self.x, self.block_edges, self.empty_penalty = (
            x,
            split_range(x.n_bins, GROUP_SIZE),
            create_empty_penalty(x),
        )
        self.model = nmf.NmfModel(
            x.active_frame_mask, x.n_active_frames, x.bin_weights, bases, activations, gains, fixed_variances
        )
        self.sums = nmf.NmfSums(
            activations=empty(len(self.block_edges) - 1, 2, *activations.shape),
            gains=empty(len(gains), 2, len(bases), x.n_mics),
            cost=np.zeros(x.n_bins),
            covariances=np.zeros((x.n_bins, x.n_mics, x.n_mics + 1, x.n_mics), np.complex128),
        )
        self.workspaces = allocate_per_thread(self._allocate_workspace)
        self.cost = 0.0  # Kojima et al., eq. (6), at the last pass with MEASURE_COST

    @classmethod
    def from_random(
        cls, x: Spectrogram, n_sources: int, n_bases: int, rng: np.random.Generator, gains: Real | None = None
    ) -> Nmf:
        """Create a model of `x` with bases and activations uniform in (0, 1].

        gains: shape (n_sources, n_outputs), or None for ILRMA.
        """
        bases = 1 - rng.random((n_sources, x.n_bins, n_bases), np.float32)
        activations = empty(n_sources, n_bases, x.planes.shape[2])
        activations[:] = 1
        activations[..., : x.n_frames] -= rng.random((n_sources, n_bases, x.n_frames), np.float32)
        bin_gains = empty(0, 0, 0) if gains is None else np.tile(gains.astype(np.float32), (x.n_bins, 1, 1))
        return cls(x, bases, activations, bin_gains, empty(0, 0, 0))

    @classmethod
    def from_variances(cls, x: Spectrogram, variances: Real, gains: Real) -> Nmf:
        """Create a model without bases, whose `variances` the caller updates in place.

        variances: shape (n_sources, n_bins, n_padded_frames). gains: shape (n_bins, n_sources, n_outputs).
        """
        n_sources, _, n_frames = variances.shape
        return cls(x, empty(n_sources, 0, 0), empty(n_sources, 0, n_frames), gains, variances)

    def _allocate_workspace(self) -> nmf.NmfWorkspace:
        (n_sources, n_bases, n_frames), n_mics = self.model.activations.shape, self.x.n_mics
        ratios = empty(2, GROUP_SIZE, n_mics, n_frames)
        return nmf.NmfWorkspace(
            bin=allocate_workspace(self.x.planes, n_mics, n_mics),
            power=empty(GROUP_SIZE, n_mics, n_frames),
            variances=empty(GROUP_SIZE, n_sources, n_frames),
            ratios=ratios,
            source_ratios=empty(2, GROUP_SIZE, n_sources, n_frames) if len(self.model.gains) else ratios,
            bases=empty(2, GROUP_SIZE, n_bases),
        )

    def run_passes(self, steps: int, filters: Filters, n_passes: int = 1, planes: Real | None = None) -> Real:
        """Run `n_passes` passes over the bins, which update the model and `filters` in place.

        steps: a bitwise or of the step flags of `kernels.nmf`. planes: the input, by default the mixture.
        Returns the cost after each pass.
        """
        planes, costs = self.x.planes if planes is None else planes, np.empty(n_passes)
        arguments = (planes, filters, self.empty_penalty, self.model, self.sums, steps, costs)
        launch_kernel(
            nmf.run_nmf_pass, self.block_edges, *arguments, scratch=self.workspaces, n_rounds=n_passes
        )
        self.cost = float(costs[-1])
        return costs

    def project_bases(self, mic: int, filters: Filters) -> Real:
        """Return the bases as power spectra at `mic`, which removes the scale ambiguity of `filters`.

        The shape is (n_sources, n_bins, n_bases).
        """
        power_response = np.abs(filters.mixing[:, 0, mic]) ** 2
        if len(self.model.gains):
            power_response = np.einsum("fnm,fm->fn", self.model.gains, power_response)
        bases: Real = self.model.bases * power_response.T[:, :, None].astype(np.float32)
        return bases

    def create_wiener_estimate(self, filters: Filters) -> Estimate:
        """Return the multichannel Wiener estimate of every source but the last, which models the noise."""

        def render_images(mic: int, sources: Integer, out: Real) -> None:
            arguments = (self.x.planes, filters, self.model, mic, sources, out)
            launch_kernel(nmf.apply_wiener_filter, self.block_edges, *arguments, scratch=self.workspaces)

        return Estimate(self.x, len(self.model.bases) - 1, render_images)

"""The IVA loop, with a number of states and a spatial weight (Ueda et al., appendix A)."""

import numpy as np

from bsscore.dsp.spectrogram import Spectrogram
from bsscore.kernels import iva
from bsscore.kernels.group import GROUP_SIZE
from bsscore.kernels.launch import allocate_per_thread, launch_kernel, split_range
from bsscore.kernels.outputs import allocate_workspace
from bsscore.kernels.simd import LANES, empty, zeros
from bsscore.kernels.update import Filters, Penalty
from bsscore.methods.linear import create_empty_penalty
from bsscore.util.arrays import Complex, Real


class Iva:
    """The state of the IVA loop on `x`. It updates `filters` and `switch` in place.

    switch: state weights, shape (n_bins, n_states, n_padded_frames); None for one state.
    steering: the targets of the penalty of weight `spatial_weight`, shape (n_bins, n_sources, n_mics).
    n_modelled: the outputs from this index on are stationary background; by default there are none.
    update: "vcd" or "iss". delay: the prediction delay of the dereverberation taps, in frames.
    """

    def __init__(
        self,
        x: Spectrogram,
        filters: Filters,
        switch: Real | None = None,
        steering: Complex | None = None,
        spatial_weight: float = 0.0,
        n_modelled: int | None = None,
        update: str = "vcd",
        delay: int = 0,
    ) -> None:
        self.x, self.filters = x, filters
        self.step = iva.ISS if update == "iss" else iva.VCD
        self.penalty = create_empty_penalty(x)
        if steering is not None:  # eqs. (24) and (25)
            matrix = np.tile(np.eye(x.n_mics, dtype=np.complex128) * spatial_weight, (x.n_bins, 1, 1))
            self.penalty = Penalty(matrix, np.ascontiguousarray(spatial_weight * steering))
        n_modelled = n_modelled or x.n_mics
        n_models, n_frames = min(n_modelled + 1, x.n_mics), x.planes.shape[2]
        n_states, n_inputs = filters.demixing.shape[1::2]
        n_outputs = n_modelled if switch is None else x.n_mics
        self.block_edges = split_range(x.n_bins, GROUP_SIZE)
        self.model = iva.IvaModel(
            active_frame_mask=x.active_frame_mask,
            n_active_frames=x.n_active_frames,
            weights=zeros(n_models, n_frames),
            floors=zeros(n_outputs, n_frames),
            n_sources=n_modelled,
            switch=empty(0, 0, 0) if switch is None else switch,
            frame_counts=np.full((x.n_bins, 1), x.n_active_frames)
            if switch is None
            else switch.sum(axis=2, dtype=np.float64),
            spatial_weight=float(spatial_weight),
            power=empty(len(self.block_edges) - 1, n_outputs, n_frames),
            filter_costs=np.zeros(len(self.block_edges) - 1),
        )
        self.model.weights[:], self.model.floors[:] = x.active_frame_mask, 1
        self.workspaces = allocate_per_thread(
            lambda: iva.IvaWorkspace(
                allocate_workspace(x.planes, n_inputs, n_models, delay),
                empty(n_models, n_frames),
                empty(n_states, n_outputs, n_frames),
                empty(n_outputs, LANES),
            )
        )
        self._run_passes(iva.MEASURE, 1)

    def iterate(self, n_iterations: int = 1) -> Real:
        """Update the filters, the switch and the variances. Returns the cost after each iteration."""
        return self._run_passes(self.step, n_iterations)

    def _run_passes(self, step: int, n_iterations: int) -> Real:
        costs = np.empty(n_iterations)
        arguments = (self.x.planes, self.filters, self.penalty, self.model, step, costs)
        launch_kernel(
            iva.run_iva_pass, self.block_edges, *arguments, scratch=self.workspaces, n_rounds=n_iterations
        )
        return costs

"""The complex angular central Gaussian mixture model (cACGMM) of Ito et al. (2016), and its masks."""

from typing import Any

import numpy as np

from bsscore.dsp.activity import Turn
from bsscore.dsp.spectrogram import Spectrogram
from bsscore.kernels import cacgmm
from bsscore.kernels.hermitian import TILE_FRAMES
from bsscore.kernels.launch import allocate_per_thread, launch_kernel, split_range
from bsscore.kernels.simd import empty, zeros
from bsscore.methods.alignment import find_permutations
from bsscore.methods.covariance import (
    Whitening,
    compute_power,
    get_identity,
    invert_covariances,
    normalise_covariances,
    pack_matrices,
)
from bsscore.methods.task import Estimate, Task
from bsscore.util.arrays import Integer, Real

_N_BLOCKS = 8  # each holds its own frame counts
_N_ALIGNMENT_ROUNDS = 10


class Cacgmm:
    """The state of the EM algorithm. The caller chooses which priors follow the counts.

    planes: whitened, (bins, 2 * M, frames). point_weights: (bins, frames). frame_priors: (classes, frames).
    covariances: packed, (bins, classes, M * M); by default the identity.
    shrinkage: the pseudo-count with which each covariance is drawn to the identity.
    """

    def __init__(
        self,
        planes: Real,
        point_weights: Real,
        frame_priors: Real,
        covariances: Real | None = None,
        shrinkage: float = 0.5,
    ) -> None:
        self.planes, self.point_weights, self.shrinkage = planes, point_weights, shrinkage
        self.frame_priors = frame_priors
        self.bin_priors: Real = np.ones((len(planes), len(frame_priors)), np.float32)
        identity = np.eye(planes.shape[1] // 2, dtype=np.float32).ravel()
        self.covariances = (
            np.tile(identity, (*self.bin_priors.shape, 1)) if covariances is None else covariances
        )

    def compute_sums(self, *, keep_posteriors: bool = False, groups: Real | None = None) -> cacgmm.CacgmmSums:
        """Run the E-step. groups: (groups, classes), the membership for `CacgmmSums.group_losses`."""
        (n_bins, n_classes, n_entries), n_frames = self.covariances.shape, self.planes.shape[2]
        edges = split_range(n_bins, -(-n_bins // _N_BLOCKS))
        model = cacgmm.CacgmmModel(
            self.point_weights,
            invert_covariances(self.covariances) * (2 - get_identity(self.covariances)),
            *(
                np.ascontiguousarray(array, np.float32)
                for array in (self.frame_priors, self.bin_priors, empty(0, 0) if groups is None else groups)
            ),
        )
        sums = cacgmm.CacgmmSums(
            zeros(n_bins, n_classes, n_entries),
            zeros(n_bins, n_classes),
            zeros(len(edges) - 1, n_classes, n_frames),
            np.zeros(n_bins),
            np.zeros((n_bins, len(model.membership))),
            empty(n_classes if keep_posteriors else 0, n_bins, n_frames),
        )
        workspaces = allocate_per_thread(
            lambda: cacgmm.CacgmmWorkspace(
                empty(n_entries, TILE_FRAMES),
                empty(n_classes, TILE_FRAMES),
                empty(n_classes, TILE_FRAMES),
                empty(n_classes, TILE_FRAMES),
                empty(n_classes, n_entries),
            )
        )
        launch_kernel(cacgmm.run_cacgmm_pass, edges, self.planes, model, sums, scratch=workspaces)
        return sums

    def update_covariances(self) -> cacgmm.CacgmmSums:
        """Run the E-step and the covariances' M-step, and return the sums of the E-step."""
        sums = self.compute_sums()
        data_weights = (sums.bin_counts / (sums.bin_counts + np.float32(self.shrinkage)))[..., None]
        estimates = normalise_covariances(sums.scatter)[0]
        self.covariances = data_weights * estimates + (1 - data_weights) * get_identity(estimates)
        return sums


def run_cacgmm(task: Task, *, iterations: int, **stft: Any) -> Estimate:
    """Fit one mixture per bin, and mask the microphones with the posteriors.

    From a random start the bins are aligned, with two restarts.
    Directions instead start each class as a plane wave,
    and `task.activity` limits each class to its turns and adds a noise class (guided source separation).
    """
    x = task.spectrogram(**stft)
    whitening = Whitening.from_covariance(x.compute_covariance())
    planes = whitening.transform_planes(x)
    power = compute_power(planes)
    weights, n_sources = (power > 1e-12) * x.active_frame_mask, task.n_sources
    frame_priors, covariances = np.ones((n_sources, planes.shape[2]), np.float32), None
    is_blind = task.activity is None and task.azimuths_deg is None
    if task.activity is not None:
        times_s, margin_s = x.stft.get_frame_times_s(planes.shape[2]), x.stft.length / (2 * task.rate)
        turn_mask = mark_turns(task.activity, n_sources, times_s, margin_s)
        frame_priors = np.vstack([turn_mask, frame_priors[:1]])
    elif task.positions is not None and task.azimuths_deg is not None:
        covariances = whitening.model_plane_waves(task.positions, task.azimuths_deg, x.frequencies_hz)
    else:
        size = planes.shape[1] // 2
        factors = task.rng.standard_normal((x.n_bins, n_sources, size, 4 * size)).view(complex)
        covariances = normalise_covariances(pack_matrices(factors @ factors.conj().swapaxes(2, 3)))[0]
    model = Cacgmm(planes, weights, frame_priors, covariances, shrinkage=1e-3)
    constant = planes.shape[1] // 2 * np.sum(weights * np.log(power + 1e-30), dtype=np.float64)

    def compute_masks() -> Real:
        masks = model.compute_sums(keep_posteriors=True).posteriors[:n_sources]
        if task.activity is None:
            permutations = find_permutations(x, masks.swapaxes(0, 1), 0.0, _N_ALIGNMENT_ROUNDS)
            masks = masks[permutations.T, np.arange(x.n_bins)]
        return masks

    def create_estimate() -> Estimate:
        return create_mask_estimate(x, compute_masks())

    for iteration in range(1, iterations + 1):
        if is_blind and iteration in (iterations // 3, 2 * iterations // 3):
            # A restart from the aligned masks' mean repairs bins in a poor local optimum.
            restart = Cacgmm(planes, weights, compute_masks().mean(axis=1) ** 2, shrinkage=model.shrinkage)
            for _ in range(2):
                restart.update_covariances()
            model.covariances, model.bin_priors = restart.covariances, restart.bin_priors / n_sources
        sums = model.update_covariances()
        if task.activity is None:
            model.bin_priors = (sums.bin_counts + 1e-9) / (sums.bin_counts + 1e-9).sum(axis=1, keepdims=True)
        task.report(iteration / iterations, -float(sums.log_likelihoods.sum() + constant), create_estimate)
    return create_estimate()


def create_mask_estimate(x: Spectrogram, masks: Real) -> Estimate:
    """Return the estimate that multiplies `x` by `masks`, shape (n_outputs, n_bins, n_padded_frames)."""

    def render(mic: int, outputs: Integer, out: Real) -> None:
        for row in range(out.shape[1]):
            np.multiply(masks[outputs[row // 2]], x.planes[:, 2 * mic + row % 2], out=out[:, row])

    return Estimate(x, len(masks), render)


def mark_turns(turns: tuple[Turn, ...], n_sources: int, times_s: Real, margin_s: float) -> Real:
    """Return 1 where `times_s` (ascending) is within `margin_s` of a source's turn: (n_sources, times)."""
    mask = zeros(n_sources, len(times_s))
    for source, start_s, end_s in turns:
        mask[source, slice(*np.searchsorted(times_s, (start_s - margin_s, end_s + margin_s)))] = 1
    return mask

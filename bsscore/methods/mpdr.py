"""The minimum-power distortionless-response beamformer, Ueda et al., eqs. (15) and (16)."""

from typing import Any

import numpy as np

from bsscore.dsp.spectrogram import Spectrogram
from bsscore.methods.linear import create_linear_estimate
from bsscore.methods.task import Estimate, Task
from bsscore.util.arrays import Complex, Real

_MIN_SINGULAR_VALUE = 1e-7


def run_mpdr(task: Task, *, steering: str, iterations: int, **stft: Any) -> Estimate:
    """Return one beamformer output per source. The distortionless constraint replaces projection back.

    steering: as in `Task.steering`. iterations: ignored. stft: the keywords of `Task.spectrogram`.
    """
    x = task.spectrogram(**stft)
    steering_vectors = task.steering(x, steering)
    beamformers = _compute_beamformers(x, steering_vectors)
    return create_linear_estimate(
        x, task.n_sources, lambda mic: (beamformers * steering_vectors[..., mic, None])[:, None]
    )


def _compute_beamformers(x: Spectrogram, steering: Complex, weights: Real | None = None) -> Complex:
    """Return the rows `w^H` with `w^H a = 1`, shape (n_bins, n_sources, n_mics)."""
    solved = np.linalg.solve(x.compute_covariance(weights), steering.swapaxes(1, 2)).swapaxes(1, 2).conj()
    beamformers: Complex = solved / np.sum(solved * steering, axis=2, keepdims=True)
    return beamformers


def initialise_spatially_guided(x: Spectrogram, steering: Complex, weights: Real | None) -> Complex:
    """Return demixing matrices of one MPDR beamformer per source, then rows of the identity.

    steering: shape (n_bins, n_sources, n_mics). weights: one state's, shape (n_bins, n_padded_frames).
    Returns shape (n_bins, n_mics, n_mics).
    """
    identity = np.eye(x.n_mics, dtype=np.complex128)
    matrices = np.tile(identity, (x.n_bins, 1, 1))
    matrices[:, : steering.shape[1]] = _compute_beamformers(x, steering, weights) * steering[..., :1]
    # Where steering vectors coincide, as all do at 0 Hz, the matrix is singular and no update can start.
    unit_rows = matrices / (np.linalg.norm(matrices, axis=2, keepdims=True) + 1e-30)
    matrices[np.linalg.svd(unit_rows, compute_uv=False)[:, -1] < _MIN_SINGULAR_VALUE] = identity
    return matrices

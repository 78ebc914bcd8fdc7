"""Spatial covariance matrices in the packed form of `kernels.hermitian`, and the whitening that they need."""

import math
from dataclasses import dataclass

import numpy as np

from bsscore.dsp.geometry import SPEED_OF_SOUND_M_S, compute_steering_vectors
from bsscore.dsp.spectrogram import Spectrogram
from bsscore.kernels.hermitian import invert_matrices
from bsscore.kernels.launch import launch_kernel, split_range
from bsscore.kernels.simd import STEP, empty, round_up_frames
from bsscore.methods.linear import apply_filters
from bsscore.util.arrays import Complex, Real

_MAX_DIMENSIONS = 8  # principal components per bin; the time grows with their cube
DIAGONAL_LOADING = 1e-4  # bounds the condition number, so that float32 can invert a covariance
_DIFFUSE_RATIO = 0.3  # of a source's reverberation to its direct sound, in the plane-wave model


def pack_matrices(matrices: Complex) -> Real:
    """Return Hermitian matrices, shape (..., M, M), as float32 of shape (..., M * M)."""
    is_lower = np.tri(matrices.shape[-1], dtype=bool)
    packed = np.where(is_lower, matrices.real, -matrices.imag).astype(np.float32, copy=False)
    return packed.reshape(*matrices.shape[:-2], -1)


def unpack_matrices(packed: Real) -> Complex:
    """Return the complex64 matrices that `pack_matrices` gives as `packed`."""
    size = math.isqrt(packed.shape[-1])
    i, j = np.indices((size, size))
    matrices = np.empty((*packed.shape[:-1], size, size), np.complex64)
    matrices.real = packed[..., np.maximum(i, j) * size + np.minimum(i, j)]
    matrices.imag = packed[..., np.minimum(i, j) * size + np.maximum(i, j)] * np.sign(i - j).astype(
        np.float32
    )
    return matrices


def get_identity(packed: Real) -> Real:
    """Return the packed identity of the size of `packed`. `packed @ identity` is the trace."""
    return np.eye(math.isqrt(packed.shape[-1]), dtype=np.float32).ravel()


def normalise_covariances(packed: Real) -> tuple[Real, Real]:
    """Return `packed` with a mean eigenvalue of 1 and diagonal loading, and the factor that was removed."""
    identity = get_identity(packed)
    scale = np.einsum("...e,e->...", packed, identity / identity.sum()) + np.float32(1e-20)
    return packed / scale[..., None] + DIAGONAL_LOADING * identity, scale


def invert_covariances(packed: Real) -> Real:
    """Return the packed inverses of `packed`, each scaled to a determinant of 1."""
    identity, count = get_identity(packed), packed.size // packed.shape[-1]
    columns = empty(len(identity), round_up_frames(count))
    columns[:, :count], columns[:, count:] = packed.reshape(count, -1).T, identity[:, None]
    reciprocals = empty(math.isqrt(len(identity)), columns.shape[1])
    launch_kernel(invert_matrices, split_range(columns.shape[1], STEP), columns, reciprocals)
    columns *= np.exp(-np.log(reciprocals).mean(axis=0))
    return np.ascontiguousarray(columns[:, :count].T).reshape(packed.shape)


@dataclass(frozen=True, eq=False)
class Whitening:
    """A transform of each bin onto its principal components, with unit power in each."""

    forward: Complex  # (bins, dimensions, mics)
    backward: Complex  # (bins, mics, dimensions)

    @classmethod
    def from_covariance(
        cls, covariance: Complex, loading: float = 1e-7, max_dimensions: int = _MAX_DIMENSIONS
    ) -> Whitening:
        """Return the whitening of `covariance`, (bins, mics, mics). loading: relative to each bin's power."""
        values, vectors = (part[..., : -max_dimensions - 1 : -1] for part in np.linalg.eigh(covariance))
        deviations = np.sqrt(values + loading * values[:, :1] + 1e-12 * values.mean())[:, None]
        forward, backward = (np.asarray(vectors * deviations**power, np.complex128) for power in (-1, 1))
        return cls(forward.conj().swapaxes(1, 2), backward)

    def transform_planes(self, x: Spectrogram) -> Real:
        """Return the whitened planes of `x`, shape (n_bins, 2 * dimensions, n_padded_frames)."""
        planes = empty(x.n_bins, 2 * self.forward.shape[1], x.planes.shape[2])
        apply_filters(x, self.forward[:, None], planes)
        return planes

    def restore_covariances(self, packed: Real) -> Complex:
        """Return whitened covariances, (bins, classes, packed), as (bins, classes, mics, mics)."""
        backward = self.backward[:, None]
        return backward @ unpack_matrices(packed) @ backward.conj().swapaxes(2, 3)

    def model_plane_waves(self, positions: Real, azimuths_deg: Real, frequencies_hz: Real) -> Real:
        """Return the whitened covariance of a plane wave in a diffuse field: (bins, azimuths, packed).

        positions: (mics, 3), in metres. frequencies_hz: (bins,).
        """
        a = compute_steering_vectors(positions, azimuths_deg, frequencies_hz)
        distances_m = np.linalg.norm(positions[:, None] - positions, axis=2)
        diffuse = np.sinc(2 * frequencies_hz[:, None, None] * distances_m / SPEED_OF_SOUND_M_S)
        diffuse += 0.05 * np.eye(len(positions))
        model = len(positions) * a[..., None] * a[..., None, :].conj() + _DIFFUSE_RATIO * diffuse[:, None]
        forward = self.forward[:, None]
        return normalise_covariances(pack_matrices(forward @ model @ forward.conj().swapaxes(2, 3)))[0]


def compute_power(planes: Real) -> Real:
    """Return the mean power over the channels of `planes`, shape (n_bins, n_padded_frames)."""
    power: Real = np.einsum("fct,fct->ft", planes, planes)
    power *= 2 / planes.shape[1]
    return power

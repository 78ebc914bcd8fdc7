"""Least-squares projection of a signal onto the subspace of the FIR-filtered references.

Correlations come from short overlap-save blocks, and the Gram matrix is factorised once per scene.
"""

import itertools
import threading
from collections.abc import Callable

import numpy as np
from scipy import fft, linalg
from threadpoolctl import ThreadpoolController

from bsscore.util.arrays import Complex, Real
from bsscore.util.threads import run_in_parallel

TAPS = 512  # length of the distortion filters, as in museval
N_FFT = 8192
HOP = N_FFT - TAPS
BLOCKS_PER_CHUNK = 8  # fits the CPU cache
N_PARTITIONS = 4  # of the chunks; also the maximum thread count
RIDGE = 1e-12  # relative diagonal loading: keeps the Gram matrix positive definite if a band is empty

_blas = ThreadpoolController()
_blas_lock = threading.Lock()  # the BLAS thread limit is process-wide


class Projector:
    """The subspace spanned by the references at delays 0 to TAPS - 1. Immutable, and so thread-safe.

    references: shape (n_sources, n_samples).
    reference_correlations[i, j, t] is the inner product of reference i with reference j delayed by t.
    """

    def __init__(self, references: Real) -> None:
        n_sources, n_samples = references.shape
        self._n_blocks = _count_blocks(n_samples)
        self._spectra = np.empty((n_sources, self._n_blocks, N_FFT // 2 + 1), dtype=complex)

        def transform_chunk(_: int, blocks: slice) -> None:
            for spectra, reference in zip(self._spectra, references, strict=True):
                spectra[blocks] = _compute_block_spectra(reference, blocks, overlap=TAPS)

        self._process_chunks(transform_chunk)
        self.reference_correlations = np.stack([self.correlate(reference) for reference in references])
        self._energies = np.diagonal(self.reference_correlations[:, :, 0])
        sources = range(n_sources)
        gram = np.zeros((n_sources, TAPS, n_sources, TAPS))
        for i, j in itertools.combinations_with_replacement(sources, 2):  # Cholesky reads one triangle
            gram[i, :, j] = self._build_gram_block(i, j)
        self._joint_factor = _factorise_gram(gram.reshape(n_sources * TAPS, -1))
        self._single_factors = [_factorise_gram(self._build_gram_block(n, n)) for n in sources]

    @staticmethod
    def estimate_bytes(n_sources: int, n_samples: int) -> int:
        """Return the memory of a `Projector` for references of shape (n_sources, n_samples)."""
        return 8 * (n_sources * _count_blocks(n_samples) * N_FFT + 2 * (n_sources * TAPS) ** 2)

    def correlate(self, signal: Real) -> Real:
        """Return the inner products of `signal` (n_samples,) with each reference delay: (n_sources, TAPS)."""
        # One accumulator per partition makes the result independent of the thread count.
        totals = np.zeros((N_PARTITIONS, *self._spectra[:, 0].shape), complex)

        def accumulate_chunk(partition: int, blocks: slice) -> None:
            spectra = _compute_block_spectra(signal, blocks, overlap=0)
            np.conj(spectra, out=spectra)
            totals[partition] += np.einsum("nbf,bf->nf", self._spectra[:, blocks], spectra)

        self._process_chunks(accumulate_chunk)
        return np.asarray(fft.irfft(totals.sum(axis=0).conj()))[:, :TAPS].copy()

    def compute_joint_energy(self, correlations: Real) -> float:
        """Return the energy of a signal's projection onto all references. correlations: from `correlate`."""
        return _compute_projection_energy(
            self._joint_factor, correlations.ravel(), self._energies.repeat(TAPS)
        )

    def compute_single_energy(self, correlations: Real, source_index: int) -> float:
        """Return the same as `compute_joint_energy`, for the reference `source_index` alone."""
        return _compute_projection_energy(
            self._single_factors[source_index], correlations[source_index], self._energies[source_index]
        )

    def _build_gram_block(self, i: int, j: int) -> Real:
        """Inner products of the delays of reference i (rows) with those of reference j (columns)."""
        correlations = self.reference_correlations
        return np.asarray(linalg.toeplitz(correlations[j, i], correlations[i, j]))

    def _process_chunks(self, process_chunk: Callable[[int, slice], None]) -> None:
        """Call `process_chunk(partition, blocks)` on every chunk. Each partition runs on one thread."""
        starts = range(0, self._n_blocks, BLOCKS_PER_CHUNK)

        def process_partition(partition: int) -> None:
            for start in starts[partition::N_PARTITIONS]:
                process_chunk(partition, slice(start, min(start + BLOCKS_PER_CHUNK, self._n_blocks)))

        run_in_parallel(process_partition, min(N_PARTITIONS, len(starts)))


def _count_blocks(n_samples: int) -> int:
    return -(-(n_samples + TAPS) // HOP)


def _compute_block_spectra(signal: Real, blocks: slice, *, overlap: int) -> Complex:
    """Spectra of blocks of HOP samples, each after a TAPS-long prefix with `overlap` earlier samples."""
    frames = np.zeros((blocks.stop - blocks.start, N_FFT))
    for frame, block in zip(frames, range(blocks.start, blocks.stop), strict=True):
        prefix_length = overlap if block else 0
        segment = signal[block * HOP - prefix_length : (block + 1) * HOP]
        frame[TAPS - prefix_length :][: len(segment)] = segment
    return np.asarray(fft.rfft(frames))


def _factorise_gram(gram: Real) -> Real:
    gram[np.diag_indices_from(gram)] *= 1 + RIDGE
    # BLAS threads busy-wait for each other, which on a loaded machine costs many times the factorisation.
    with _blas_lock, _blas.limit(limits=1, user_api="blas"):
        return np.asarray(linalg.cholesky(gram.T, lower=True, overwrite_a=True, check_finite=False))


def _compute_projection_energy(factor: Real, correlations: Real, gram_diagonal: Real) -> float:
    """c' G⁻¹ c from the Cholesky factor of the loaded G. The last term removes the first-order ridge bias."""
    whitened = linalg.blas.dtrsv(factor, correlations, lower=True)
    filters = linalg.blas.dtrsv(factor, whitened, lower=True, trans=1)
    return float(whitened @ whitened + RIDGE * (gram_diagonal * filters) @ filters)

"""Permutation alignment across bins, by the correlation of power ratios (after Sawada et al., 2007)."""

from itertools import combinations

import numpy as np

from bsscore.dsp.spectrogram import Spectrogram
from bsscore.kernels.simd import empty
from bsscore.kernels.update import Filters
from bsscore.methods.linear import apply_filters, apply_projection_back
from bsscore.util.arrays import Integer, Real
from bsscore.util.threads import run_in_parallel

_N_ROUNDS = 3
_N_NEIGHBOURS = 2  # adjacent bins on each side that are added to the centroid of all bins
_CHUNK_BINS = 256


def align_permutations(x: Spectrogram, filters: Filters, n_sources: int, margin: float) -> Integer:
    """Permute the first `n_sources` outputs of `filters` in each bin of `x`, in place.

    filters: with one state. margin: the increase in correlation that a swap must exceed.
    Returns the previous index of each output, shape (n_bins, n_sources).
    """
    planes = empty(x.n_bins, 2 * n_sources, x.planes.shape[2])
    apply_filters(x, apply_projection_back(filters, 0)[:, :, :n_sources], planes)
    np.square(planes, out=planes)
    planes[:, 0::2] += planes[:, 1::2]
    permutations = find_permutations(x, planes[:, 0::2], margin)
    bins = np.arange(x.n_bins)[:, None]
    filters.demixing[:, 0, :n_sources] = filters.demixing[bins, 0, permutations]
    filters.mixing[:, 0, :, :n_sources] = filters.mixing[bins, 0, :, permutations].swapaxes(1, 2)
    return permutations


def _compute_power_ratios(x: Spectrogram, power: Real) -> Real:
    """Return each output's fraction of the power, centred and normalised.

    The shape is (n_bins + 2 * _N_NEIGHBOURS, n_sources, n_padded_frames), with zeros in the extra bins.
    """
    ratios = np.zeros((len(power) + 2 * _N_NEIGHBOURS, *power.shape[1:]), np.float32)

    def fill_chunk(index: int) -> None:
        ratio = power[index * _CHUNK_BINS : (index + 1) * _CHUNK_BINS].copy()
        total = ratio.sum(axis=1, keepdims=True)
        ratio /= total + 1e-3 * total.mean(axis=2, keepdims=True) + 1e-20
        ratio -= ratio.mean(axis=1, keepdims=True)
        ratio -= ratio.sum(axis=2, keepdims=True) / x.n_active_frames
        ratio *= x.active_frame_mask
        norms = np.sqrt(np.einsum("fnt,fnt->f", ratio, ratio)) + 1e-20
        np.divide(
            ratio, norms[:, None, None], out=ratios[_N_NEIGHBOURS + index * _CHUNK_BINS :][: len(ratio)]
        )

    run_in_parallel(fill_chunk, -(-len(power) // _CHUNK_BINS))
    return ratios


def find_permutations(x: Spectrogram, power: Real, margin: float, n_rounds: int = _N_ROUNDS) -> Integer:
    """Return the previous index of each aligned output, shape (n_bins, n_sources).

    power: the outputs' power or masks in the bins of `x`, shape (n_bins, n_sources, n_padded_frames).
    margin: the increase in correlation that a swap must exceed. n_rounds: updates of the centroid.
    """
    padded_ratios = _compute_power_ratios(x, power)
    ratios = padded_ratios[_N_NEIGHBOURS:-_N_NEIGHBOURS]
    n_bins, n_sources = ratios.shape[:2]
    permutations = np.tile(np.arange(n_sources), (n_bins, 1))
    weights = (1 / (x.frequencies_hz + 500)).astype(np.float32)  # roughly equal per octave
    correlations = np.empty((n_bins, n_sources, n_sources), np.float32)
    for round_index in range(n_rounds):
        centroid = np.einsum("f,fnt->nt", weights, ratios)
        centroid /= np.linalg.norm(centroid) + 1e-20

        def score_chunk(
            index: int, centroid: Real = centroid, use_neighbours: bool = round_index > 0
        ) -> None:
            start, stop = index * _CHUNK_BINS, min((index + 1) * _CHUNK_BINS, n_bins)
            neighbours = [
                padded_ratios[start + k : stop + k]
                for k in range(2 * _N_NEIGHBOURS + 1)
                if k != _N_NEIGHBOURS and use_neighbours
            ]
            pattern = centroid + sum(neighbours) / (2 * _N_NEIGHBOURS)
            correlations[start:stop] = np.einsum("...nt,...kt->...nk", ratios[start:stop], pattern)

        run_in_parallel(score_chunk, -(-n_bins // _CHUNK_BINS))
        for a, b in combinations(range(n_sources), 2):
            swap_mask = (
                correlations[:, a, b] + correlations[:, b, a]
                > correlations[:, a, a] + correlations[:, b, b] + margin
            )
            for array in ratios, correlations, permutations:
                array[swap_mask, a], array[swap_mask, b] = array[swap_mask, b], array[swap_mask, a]
    return permutations

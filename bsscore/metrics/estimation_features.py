"""Features of a mixture and its separated outputs, from which `estimation` predicts the SDR.

The model in estimation_model.npz depends on their definition and order: retrain it after any change.
"""

import numpy as np

from bsscore.dsp.spectrogram import Spectrogram, correlate
from bsscore.kernels.simd import empty, zeros
from bsscore.methods.covariance import (
    Whitening,
    compute_power,
    get_identity,
    normalise_covariances,
    pack_matrices,
)
from bsscore.methods.fca import Fca
from bsscore.stft import Stft
from bsscore.util.arrays import Integer, Real

WINDOW_MS = 128
MAX_BINS = 256  # the bins with the most energy, which determine the SDR
MIN_EXCERPT_S, EXCERPT_S_PER_OUTPUT = 10, 4
_TINY = 1e-12  # relative to a mixture of unit power


def compute_features(samples: Real, rate: int, sources: Real, reference_mic: int) -> Real:
    """Return the features of each output, then their means over the outputs: (n_sources, n_features).

    samples: (n_samples, n_mics), finite and not silent at `reference_mic`. sources: (n_samples, n_sources).
    """
    indices, energy_ratios = _select_excerpt(samples[:, reference_mic], sources, rate)
    x, y = _transform_excerpt(samples[indices], sources[indices], rate, reference_mic)
    mixture = x.planes[:, None, 2 * reference_mic : 2 * reference_mic + 2]
    power = np.einsum("fkct,fkct->fkt", y, y) + np.float32(_TINY)
    masks = power / power.sum(axis=1, keepdims=True)
    energy, n_sources = _sum_squares(y), sources.shape[1]
    residual_energy = _sum_squares(mixture - y.sum(axis=1, keepdims=True))
    gain = np.einsum("fct,fkct->k", mixture[:, 0], y) / energy
    columns = [
        np.log(n_sources),
        np.log(min(x.n_mics, 8)),
        np.log(np.clip(x.n_mics / n_sources, 0.5, 2)),
        np.log(np.clip(len(samples) / rate, 3, 12)),
        _to_db(energy_ratios * n_sources),
        _to_db(energy_ratios.min() * n_sources),
        _to_db(energy_ratios.sum()),
        _to_db(residual_energy / energy),
        _to_db(residual_energy / _sum_squares(mixture)),
        _to_db((gain - 1) ** 2),
        np.clip(gain, -1, 3),
        _to_db(_sum_squares(mixture - y) / energy),
        *_compute_mask_features(power, masks, energy),
        *_compute_coherence_features(y, power, energy),
        *_compute_spatial_features(x, y, masks, reference_mic),
    ]
    features = np.column_stack([np.broadcast_to(column, n_sources) for column in columns])
    return np.hstack([features, np.broadcast_to(features.mean(axis=0), features.shape)])


def _select_excerpt(mixture: Real, sources: Real, rate: int) -> tuple[Integer | slice, Real]:
    """Return the sample indices of an excerpt, and each output's whole energy relative to the mixture's.

    Blocks of 1 s are sampled in proportion to their share of each signal's energy, so each is active.
    """
    blocks = [slice(start, start + rate) for start in range(0, len(mixture), rate)]
    energies = np.array(
        [np.square(np.vstack([mixture[b], *sources[b].T]), dtype=float).sum(axis=1) for b in blocks]
    )
    totals = energies.sum(axis=0)
    block_count = max(MIN_EXCERPT_S, EXCERPT_S_PER_OUTPUT * sources.shape[1])
    if len(blocks) <= block_count:
        return slice(None), totals[1:] / totals[0]
    cumulative = np.cumsum(energies[:, totals > 0] / totals[totals > 0], axis=0)
    # Sample per output, since a sample of their sum can miss an output that is active only briefly.
    count = -(-block_count // cumulative.shape[1])
    chosen = np.unique([np.searchsorted(part, (np.arange(count) + 0.5) / count) for part in cumulative.T])
    remaining = np.setdiff1d(np.flatnonzero(energies[:, 0]), chosen)
    padding = np.linspace(0, len(remaining) - 1, np.clip(block_count - len(chosen), 0, len(remaining)))
    chosen = np.union1d(chosen, remaining[padding.astype(int)])
    indices = (chosen[:, None] * rate + np.arange(rate)).ravel()
    return indices[indices < len(mixture)], totals[1:] / totals[0]


def _transform_excerpt(
    samples: Real, sources: Real, rate: int, reference_mic: int
) -> tuple[Spectrogram, Real]:
    """Return the strongest bins of the mixture, and of the outputs: (bins, sources, 2, frames)."""
    stft = Stft.from_ms(rate, WINDOW_MS, WINDOW_MS / 2)
    scale = np.sqrt(np.square(samples[:, reference_mic], dtype=float).mean() * stft.length)
    x, y = (stft.analyse(signal / scale) for signal in (samples, sources))
    spectra = np.einsum("fct,fct->fc", y, y).reshape(len(y), -1, 2).sum(axis=2) + _TINY
    power = np.einsum("fct,fct->f", x, x).astype(float)
    weights = (spectra / spectra.sum(axis=0)).mean(axis=1) + power / power.sum()
    bins = np.sort(np.argsort(weights)[-MAX_BINS:])
    n_frames = stft.count_frames(len(samples))
    planes, frame_mask = empty(len(bins), *x.shape[1:]), zeros(1, x.shape[2])
    planes[:], frame_mask[:, :n_frames] = x[bins], 1
    spectrogram = Spectrogram(stft, len(samples), planes, power[bins] / n_frames, frame_mask)
    return spectrogram, y[bins].reshape(len(bins), -1, 2, y.shape[2])


def _compute_mask_features(power: Real, masks: Real, energy: Real) -> list[Real]:
    """Measure the outputs' overlap and sparsity, and whether each bin follows its own output's envelope."""
    is_other = 1 - np.eye(len(energy), dtype=np.float32)
    bin_weights = power.sum(axis=2) / energy
    magnitudes, total = np.sqrt(power), power.sum(axis=1, keepdims=True)
    envelopes = _standardise(magnitudes)
    mean_envelopes = _standardise(envelopes.sum(axis=0))
    similarity = envelopes @ mean_envelopes.T  # (bins, output, mean envelope)
    own, other = np.einsum("fkk->fk", similarity), (similarity * is_other).max(axis=2)
    frame_power = power.sum(axis=0)
    frame_masks = frame_power / frame_power.sum(axis=0)
    per_bin = [own, other, other > own, (envelopes @ envelopes.swapaxes(1, 2) * is_other).max(axis=2)]
    return [
        _to_db(1 - np.einsum("fkt,fkt->k", power, masks) / energy),
        _to_db(np.einsum("fkt,fkt->k", power, masks < 0.5) / energy),
        _to_db(1 - (frame_power * frame_masks).sum(axis=1) / energy),
        _to_db(np.quantile(frame_power, 0.3, axis=1) / frame_power.mean(axis=1)),
        *(((masks < limit) * total).sum(axis=(0, 2)) / total.sum() for limit in (1e-4, 1e-2)),
        _to_db((magnitudes.mean(axis=2) ** 2).sum(axis=0) / power.mean(axis=2).sum(axis=0)),
        (mean_envelopes @ mean_envelopes.T * is_other).max(axis=1),
        *((bin_weights * values).sum(axis=0) for values in per_bin),
        _to_db((bin_weights * (other > own)).sum(axis=0)),
    ]


def _compute_coherence_features(y: Real, power: Real, energy: Real) -> list[Real]:
    """Measure the coherence between outputs in each bin (leakage), and across frames (reverberation)."""
    is_other, bin_weights = 1 - np.eye(len(energy)), power.sum(axis=2) / energy
    total = power.sum(axis=1)[:, None, None]
    features = []
    for signal in (y, y / np.sqrt(total + 1e-3 * total.mean(axis=3, keepdims=True))):
        planes = _to_kernel_planes(signal)
        sums = correlate(planes, planes)
        variances = np.einsum("fkk->fk", sums).real + _TINY
        for products in (sums, correlate(planes, planes, 2)):
            coherence = np.abs(products) ** 2 / (variances[:, None] * variances[:, :, None])
            features.append(_to_db((bin_weights * (coherence * is_other).max(axis=2)).sum(axis=0)))
        features.append(_to_db(np.einsum("fk,fkk->k", bin_weights, coherence)))
    return features


def _compute_spatial_features(x: Spectrogram, y: Real, masks: Real, reference_mic: int) -> list[Real]:
    """Fit a full-rank spatial model to the outputs, and measure how much its Wiener filter changes them."""
    whitening = Whitening.from_covariance(x.compute_covariance(), loading=1e-5)
    planes, n_sources, energy = whitening.transform_planes(x), y.shape[1], _sum_squares(y)
    bin_weights = np.einsum("fkct,fkct->fk", y, y) / energy
    linear_energy = np.sum(np.abs(correlate(_to_kernel_planes(y), planes)) ** 2, axis=(0, 2))
    sums = [correlate(planes * masks[:, k, None] ** 2, planes) for k in range(n_sources)]
    covariances = normalise_covariances(pack_matrices(np.stack(sums, axis=1)))[0]
    variances = empty(n_sources, x.n_bins, planes.shape[2])
    variances[:] = (masks.swapaxes(0, 1) + 1e-4) * (compute_power(planes) + 1e-6)
    fca = Fca(x, whitening, planes, covariances, variances, x.active_frame_mask.repeat(n_sources, axis=0))
    features, outputs, images = [_to_db(1 - linear_energy / x.n_frames / energy)], np.arange(n_sources), []
    for iteration_count in (0, 3):
        for _ in range(iteration_count):
            fca.update_model()
        rendered = empty(x.n_bins, 2 * n_sources, planes.shape[2])
        fca.create_estimate(outputs, n_sources).render(reference_mic, outputs, rendered)
        images.append(rendered.reshape(y.shape))
        change, image_energy = _sum_squares(images[-1] - y), _sum_squares(images[-1])
        trace_weights = fca.covariances * (2 - get_identity(covariances))
        products = trace_weights @ fca.covariances.swapaxes(1, 2)
        norms = np.einsum("fkk->fk", products)
        similarity = products / np.sqrt(norms[:, None] * norms[:, :, None]) * (1 - np.eye(n_sources))
        features += [
            _to_db(change / image_energy),
            _to_db(image_energy / energy),
            _to_db(1 - np.einsum("fkct,fkct->k", images[-1], y) ** 2 / (energy * image_energy)),
            _to_db((bin_weights * similarity.max(axis=2)).sum(axis=0)),
            _to_db((bin_weights * (1 - norms / covariances.shape[2])).sum(axis=0)),
        ]
    return [*features, _to_db(_sum_squares(images[1] - images[0]) / image_energy)]


def _to_kernel_planes(y: Real) -> Real:
    planes = empty(len(y), 2 * y.shape[1], y.shape[3])
    planes[:] = y.reshape(planes.shape)
    return planes


def _sum_squares(y: Real) -> Real:
    return np.asarray(np.einsum("fkct,fkct->k", y, y), float) + 1e-6


def _standardise(values: Real) -> Real:
    """Return `values` with zero mean and unit norm along the last axis."""
    centred = values - values.mean(axis=-1, keepdims=True)
    return np.asarray(centred / np.sqrt(np.einsum("...t,...t->...", centred, centred) + _TINY)[..., None])


def _to_db(ratio: Real | np.floating) -> Real:
    return 10 * np.log10(np.clip(ratio, 10**-3.5, 100))

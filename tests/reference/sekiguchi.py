"""FastMNMF2 (Sekiguchi et al., 2020) in float64, one update rule per function.

x: (F, M, T); q: (F, M, M), the diagonalisers, with rows q_fm^H; g: (N, M); w: (N, F, K); h: (N, K, T).
"""

import numpy as np


def compute_ratios(x, q, g, w, h):
    """x-tilde / y-tilde^2 and 1 / y-tilde, each (F, M, T): the two sides of every multiplicative update."""
    y_tilde = np.einsum("nft,nm->fmt", w @ h, g)
    return abs(q @ x) ** 2 / y_tilde**2, 1 / y_tilde


def compute_updated_bases(x, q, g, w, h):
    numerator, denominator = (np.einsum("nkt,nm,fmt->nfk", h, g, r) for r in compute_ratios(x, q, g, w, h))
    return w * np.sqrt(numerator / denominator)


def compute_updated_activations(x, q, g, w, h, bin_weights):
    ratios = compute_ratios(x, q, g, w, h)
    numerator, denominator = (np.einsum("f,nfk,nm,fmt->nkt", bin_weights, w, g, r) for r in ratios)
    return h * np.sqrt(numerator / denominator)


def compute_updated_gains(x, q, g, w, h):
    numerator, denominator = (np.einsum("nft,fmt->nm", w @ h, r) for r in compute_ratios(x, q, g, w, h))
    return g * np.sqrt(numerator / denominator)


def update_diagonalisers(x, q, g, w, h):
    """Iterative projection, in place."""
    inverse_variances = compute_ratios(x, q, g, w, h)[1]
    n_bins, n_mics, n_frames = x.shape
    for f in range(n_bins):
        for m in range(n_mics):
            v = (x[f] * inverse_variances[f, m]) @ x[f].conj().T / n_frames
            q_fm = np.linalg.inv(q[f] @ v)[:, m]
            q[f, m] = q_fm.conj() / np.sqrt((q_fm.conj() @ v @ q_fm).real)


def compute_source_covariances(q, g, w, h):
    """lambda_nft Q_f^-1 Diag(g_n) Q_f^-H: (N, F, T, M, M)."""
    mixing = np.linalg.inv(q)
    return np.einsum("nft,fam,nm,fbm->nftab", w @ h, mixing, g, mixing.conj())


def compute_cost(x, q, g, w, h, bin_weights):
    """The negative log-likelihood of the full-rank model, without the diagonalisation."""
    covariance, vectors = compute_source_covariances(q, g, w, h).sum(axis=0), x.swapaxes(1, 2)
    quadratic = np.einsum("fta,ftab,ftb->ft", vectors.conj(), np.linalg.inv(covariance), vectors).real
    return bin_weights @ np.sum(quadratic + np.linalg.slogdet(covariance)[1], axis=1)


def compute_images(x, q, g, w, h, mic):
    """The multichannel Wiener filter, without the diagonalisation: (F, N, T)."""
    covariances = compute_source_covariances(q, g, w, h)
    return np.einsum(
        "nfta,ftab,fbt->fnt", covariances[..., mic, :], np.linalg.inv(covariances.sum(axis=0)), x
    )

"""Kojima et al., equation by equation, in float64, on the full spectrum and with dense matrices.

x: (I, M, J); w: (I, N, M), holding the vectors w_{i,n}; t: (N, I, K); v: (N, K, J).
"""

import numpy as np
from scipy.linalg import dft


def create_stft_matrix(window, hop, n_samples):
    """Eqs. (1)-(3), with rows in the order (bin, frame)."""
    length = len(window)
    padding = length - hop
    n_frames = (n_samples - 1 + padding) // hop + 1
    z = np.eye(hop * (n_frames - 1) + length, n_samples, -padding)
    frames = [dft(length) @ np.diag(window) @ z[hop * j : hop * j + length] for j in range(n_frames)]
    return np.stack(frames, axis=1).reshape(-1, n_samples)


def _compute_complement_projector(f, n_bins):
    q = np.eye(len(f)) - f @ np.linalg.pinv(f)
    return q.reshape(n_bins, len(f) // n_bins, n_bins, -1)


def compute_observed_g(f, x):
    """Eq. (7) expanded into eq. (10): (I, I, M, M)."""
    return np.einsum(
        "iaj,ijkl,kbl->ikab", x, _compute_complement_projector(f, len(x)).conj(), x.conj(), optimize=True
    )


def compute_white_noise_g(f, n_bins, n_mics):
    """Eq. (8): the expectation of that for independent white noise."""
    q = _compute_complement_projector(f, n_bins)
    g = np.sum((f @ f.conj().T).reshape(q.shape) * q.conj(), axis=(1, 3))
    return g[:, :, None, None] * np.eye(n_mics)


def compute_inconsistency(f, y):
    """Eq. (7), summed over sources."""
    return np.sum(abs(y - project_to_consistent(f, y)) ** 2)


def project_to_consistent(f, y):
    vectors = y.swapaxes(0, 1).reshape(y.shape[1], -1).T
    return (f @ np.linalg.lstsq(f, vectors)[0]).T.reshape(y.shape[1], len(y), -1).swapaxes(0, 1)


def update_nmf(y, t, v):
    for n in range(len(t)):
        power = abs(y[:, n]) ** 2
        t[n] *= np.sqrt((power / (t[n] @ v[n]) ** 2) @ v[n].T / ((1 / (t[n] @ v[n])) @ v[n].T))
        v[n] *= np.sqrt(t[n].T @ (power / (t[n] @ v[n]) ** 2) / (t[n].T @ (1 / (t[n] @ v[n]))))


def update_filters(x, w, rho, g, weight):
    """Eqs. (17)-(23), bin by bin. rho: (N, I, J); `weight` is gamma-tilde, or beta."""
    n_bins, _, n_frames = x.shape
    for i in range(n_bins // 2 + 1):
        mirror = -i % n_bins
        values, vectors = np.linalg.eigh(g[i, mirror] @ g[mirror, i])
        root = (vectors * np.sqrt(abs(values))) @ vectors.conj().T
        for n in range(w.shape[1]):
            d = (x[i] / rho[n, i]) @ x[i].conj().T / n_frames + 2 * weight / n_frames * g[i, i]
            b = sum(g[k, i].conj().T @ w[k, n] for k in range(n_bins) if k not in (i, mirror))
            if mirror != i:
                d += 2 * weight / n_frames * root
                b += g[mirror, i].conj().T @ w[i, n].conj() - root @ w[i, n]
            b *= 2 * weight / n_frames
            zeta, zeta_hat = np.linalg.inv(w[i].conj() @ d)[:, n], np.linalg.solve(d, b)
            chi, chi_hat = (zeta.conj() @ d @ zeta).real, zeta.conj() @ d @ zeta_hat
            if chi_hat == 0:
                w[i, n] = zeta / np.sqrt(chi) - zeta_hat
            else:
                w[i, n] = (
                    chi_hat / (2 * chi) * (1 - np.sqrt(1 + 4 * chi / abs(chi_hat) ** 2)) * zeta - zeta_hat
                )
            w[mirror, n] = w[i, n].conj()


def compute_cost(x, w, rho, g, weight):
    """Eqs. (6) and (11)."""
    fit = np.sum(abs(w.conj() @ x).swapaxes(0, 1) ** 2 / rho + np.log(rho)) / 2
    penalty = np.einsum("ina,ikab,knb->", w.conj(), g, w).real
    return fit - x.shape[2] * np.sum(np.linalg.slogdet(w)[1]) + weight * penalty


def compute_images(x, w, mic=0):
    return np.linalg.inv(w.conj())[:, mic, :, None] * (w.conj() @ x)

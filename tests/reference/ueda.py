"""Ueda et al., equation by equation, in float64. Columns of W are the filters w, as in the paper."""

import numpy as np


def compute_mpdr(x, a, delta):
    """Eqs. (15) and (16) for one bin. x: (M, T); a: (N, M); delta: (T,)."""
    xi = (delta * x) @ x.conj().T / delta.sum()
    w = np.eye(len(x), dtype=complex)
    for n, a_n in enumerate(a):
        w[:, n] = a_n[0].conj() * np.linalg.solve(xi, a_n) / (a_n.conj() @ np.linalg.solve(xi, a_n))
    return w


def update_vcd(w, pi, p):
    """Eqs. (28)-(33), with h-tilde in eq. (33)."""
    for n in range(len(w)):
        u = np.linalg.inv(w.conj().T @ pi[n])[:, n]
        u_tilde = np.linalg.solve(pi[n], p[n])
        h = (u.conj() @ pi[n] @ u).real
        h_hat = u.conj() @ pi[n] @ u_tilde
        if h_hat == 0:
            w[:, n] = u / np.sqrt(h) + u_tilde
        else:
            w[:, n] = h_hat / (2 * h) * (-1 + np.sqrt(1 + 4 * h / abs(h_hat) ** 2)) * u + u_tilde


def update_iss(w, pi, p):
    """Minimise eq. (23) along w_n + v w_k, for each k."""
    for k in range(len(w)):
        w_k = w[:, k].copy()
        for n in range(len(w)):
            h, q = (w_k.conj() @ pi[n] @ w_k).real, w_k.conj() @ p[n]
            if n == k:
                w[:, n] = np.exp(1j * np.angle(q)) * (abs(q) + np.sqrt(abs(q) ** 2 + 4 * h)) / (2 * h) * w_k
            else:
                w[:, n] += (q - w_k.conj() @ pi[n] @ w[:, n]) / h * w_k


def run_iteration(x, w, delta, a, weight, update=update_vcd, n_modelled=None, switch_floor=1e-3):
    """One iteration, in place. x: (F, M, T); w: (F, J, M, M); delta: (F, J, T); a: (F, N, M).

    Outputs past `n_modelled` have a constant variance (extraction).
    """
    (n_bins, n_mics, _), n_states = x.shape, w.shape[1]
    n_modelled = n_modelled or n_mics
    v = _compute_variances(x, w, delta).mean(axis=0)
    v[n_modelled:] = 1
    for f in range(n_bins):
        for j in range(n_states):
            if delta[f, j].sum() < 2 * n_mics:
                continue
            pi = (
                np.array([(delta[f, j] / v_n * x[f]) @ x[f].conj().T for v_n in v]) / delta[f, j].sum()
            )  # (26)
            p = np.zeros((n_mics, n_mics), complex)
            pi[: a.shape[1]] += weight * np.eye(n_mics)  # (24)
            p[: a.shape[1]] = weight * a[f]  # (25)
            update(w[f, j], pi, p)
    per_bin = _compute_variances(x, w, delta) + switch_floor * v
    per_bin[:, n_modelled:] = 1
    cost = (
        np.sum(abs(compute_outputs(x, w)) ** 2 / per_bin[:, None], axis=2)
        - 2 * np.linalg.slogdet(w)[1][..., None]
    )
    delta[:] = cost.argmin(axis=1)[:, None] == np.arange(n_states)[:, None]


def compute_outputs(x, w):
    """Eq. (10): (F, J, M, T)."""
    return w.conj().swapaxes(2, 3) @ x[:, None]


def _compute_variances(x, w, delta):
    return np.sum(delta[:, :, None] * abs(compute_outputs(x, w)) ** 2, axis=1)


def compute_cost(x, w, delta, a, weight):
    """Eq. (18) with the variance of each frame, and the penalty counted once per frame."""
    power = _compute_variances(x, w, delta)
    v, frames = power.mean(axis=0), delta.sum(axis=2)
    distance = np.sum(abs(w[..., : a.shape[1]] - a.swapaxes(1, 2)[:, None]) ** 2, axis=(2, 3))
    return np.sum(np.log(v) + power / v) + np.sum(frames * (weight * distance - 2 * np.linalg.slogdet(w)[1]))


def compute_images(x, w, delta, mic=0):
    """Eq. (12) after projection back: (F, M, T)."""
    mixing = np.linalg.inv(w.conj().swapaxes(2, 3))
    return np.sum(delta[:, :, None] * mixing[:, :, mic, :, None] * compute_outputs(x, w), axis=1)

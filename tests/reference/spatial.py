"""The cACGMM (Ito et al., 2016) and FCA (Duong et al., 2010) for one bin, literally and in float64."""

import numpy as np


def compute_cacgmm_posteriors(x, covariances, priors):
    """x: (mics, frames). covariances: (classes, mics, mics). priors: (classes, frames).

    Returns the posteriors, the quadratic forms and the log-likelihood without its constant.
    """
    z = x / np.linalg.norm(x, axis=0)
    forms = np.einsum("it,kij,jt->kt", z.conj(), np.linalg.inv(covariances), z).real
    joint = priors / np.linalg.det(covariances).real[:, None] / forms ** len(x)
    return joint / joint.sum(axis=0), forms, np.log(joint.sum(axis=0)).sum()


def update_cacgmm_covariances(x, covariances, priors):
    z = x / np.linalg.norm(x, axis=0)
    posteriors, forms, _ = compute_cacgmm_posteriors(x, covariances, priors)
    scatter = np.einsum("kt,it,jt->kij", posteriors / forms, z, z.conj())
    return len(x) * scatter / posteriors.sum(axis=1)[:, None, None]


def compute_fca_images(x, covariances, variances):
    """Returns the Wiener estimates (components, mics, frames) and the negative log-likelihood."""
    parts = np.einsum("kt,kij->ktij", variances, covariances)
    inverse = np.linalg.inv(parts.sum(axis=0))
    cost = np.einsum("it,tij,jt->", x.conj(), inverse, x).real - np.linalg.slogdet(inverse)[1].sum()
    return np.einsum("ktij,tjl,lt->kit", parts, inverse, x), cost

"""Assign estimates to references: the permutation with the best mean SIR."""

from collections.abc import Mapping

import numpy as np
from scipy.optimize import linear_sum_assignment

from bsscore.metrics.projection import Projector
from bsscore.util.arrays import Integer, Real


def match_estimates(estimates: Real, correlations: Mapping[int, Real], projector: Projector) -> list[int]:
    """Return the index of the estimate matched to each reference, as museval's exhaustive search would.

    estimates: shape (n_estimates, n_samples).
    correlations: `projector.correlate` of each candidate, by its index in `estimates`.
    With fewer candidates than references, an unmatched reference gets the candidate with its best SIR.
    """
    sources, candidates = range(len(projector.reference_correlations)), np.array(list(correlations))
    joint_energies = np.array([projector.compute_joint_energy(item) for item in correlations.values()])
    target_energies = np.array(
        [[projector.compute_single_energy(item, n) for item in correlations.values()] for n in sources]
    )
    if len(candidates) > len(sources):
        # Preselect by total energy: SIR ignores noise, so a noise output with slight leakage could win.
        total_energies = np.einsum("kt,kt->k", estimates, estimates, dtype=np.float64)[candidates]
        kept = _solve_assignment(target_energies, total_energies)
        candidates, joint_energies = candidates[kept], joint_energies[kept]
        target_energies = target_energies[:, kept]
    return [int(k) for k in candidates[_solve_assignment(target_energies, joint_energies)]]


def _solve_assignment(target_energies: Real, total_energies: Real) -> Integer:
    """The estimate (column) for each reference (row) that maximises the mean log(target / remainder)."""
    floor = 1e-14 * total_energies + np.finfo(float).tiny
    ratios = np.log(np.maximum(target_energies, floor) / np.maximum(total_energies - target_energies, floor))
    order: Integer = ratios.argmax(axis=1)
    reference_indices, estimate_indices = linear_sum_assignment(ratios, maximize=True)
    order[reference_indices] = estimate_indices
    return order

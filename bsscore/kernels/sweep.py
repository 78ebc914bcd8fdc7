"""The filter update under a consistency penalty, which couples adjacent bins (Kojima, IV-B)."""

from bsscore.kernels.compiler import jit_kernel
from bsscore.kernels.update import Filters, Penalty, update_filters
from bsscore.util.arrays import Complex, Real


@jit_kernel
def run_consistency_sweep(
    covariances: Complex, filters: Filters, penalty: Penalty, band: Complex, gradient: Complex, length: int,
    weight: float, workspace: Real,
) -> None:  # fmt: skip
    """Update `filters` in place, bin by bin in ascending order.

    covariances: (bins, outputs, mics + 1, mics).
    penalty: `quadratic_term` is the weighted bracket of eq. (17); `linear_term` is overwritten.
    band: (bins, 2 * bandwidth + 1, mics, mics), the blocks of `G` around the diagonal. Beyond 0 Hz and
    Nyquist they apply to the conjugate-symmetric bins.
    gradient: (bins, outputs, mics), the exact `G w` before the sweep; corrected through `band` as bins
    change.
    length: FFT length. weight: consistency weight. workspace: from `allocate_solver_workspace`.
    """
    n_bins, width, n_mics = band.shape[:3]
    for f in range(n_bins):
        w, previous_w = filters.demixing[f, 0], penalty.linear_term[f - 1]
        for n in range(n_mics):
            for i in range(n_mics):
                linear_term = -weight * gradient[f, n, i]
                for j in range(n_mics):
                    linear_term += penalty.quadratic_term[f, i, j] * w[n, j].conjugate()
                penalty.linear_term[f, n, i], previous_w[n, i] = linear_term, w[n, i]
        update_filters(covariances[f : f + 1], filters, f, 0, penalty, False, workspace)
        for later_bin in range(f + 1, min(f + width // 2 + 1, n_bins)):
            for offset in range(width):
                coupled_bin = (later_bin + offset - width // 2) % length
                if coupled_bin == f or coupled_bin == length - f:
                    for n in range(n_mics):
                        for j in range(n_mics):
                            change = w[n, j] - previous_w[n, j]
                            change = change.conjugate() if coupled_bin == f else change
                            for i in range(n_mics):
                                gradient[later_bin, n, i] += band[later_bin, offset, i, j] * change

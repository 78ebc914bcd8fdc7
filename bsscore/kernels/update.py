"""The demixing update. Per bin and output n it decreases `w^H D w - 2 Re(p^H w) - log|det W|^2`.

It works in the coordinates of the current outputs: it finds `B` and sets `W <- B W`. There the covariances
are nearly diagonal, so float32 sums are accurate even where the microphones are almost collinear.

`W` is (mics, inputs), with rows `w^H`. With dereverberation the inputs include delayed frames, which are
treated as additional, fixed outputs.

The code reads as for one bin, but each number holds a group of bins; see `group`.
"""

from typing import Any, NamedTuple

from bsscore.kernels.compiler import jit_routine
from bsscore.kernels.group import (
    allocate_groups,
    gather,
    log,
    scatter,
    select_if_less,
    splat,
    sqrt,
    view_as_groups,
)
from bsscore.util.arrays import Complex, Real

_LOADING = 1e-6  # relative diagonal loading: above float32 rounding error; preserves fixed points


class Filters(NamedTuple):
    """The demixing matrices, with their inverses and log-determinants."""

    demixing: Complex  # (bins, states, mics, inputs)
    mixing: Complex  # (bins, states, mics, mics): the inverse of its square part
    log_det: Real  # (bins, states): log|det W|^2
    noise_floor: Real  # (bins,): white noise power, assumed at every input, that keeps `D` non-singular


class Penalty(NamedTuple):
    """The penalty `w^H quadratic_term w - 2 Re(linear_term^H w)` on each of the first outputs."""

    quadratic_term: Complex  # (bins, mics, mics)
    linear_term: Complex  # (bins, penalised outputs, mics)


def allocate_solver_workspace(n_inputs: int, n_models: int) -> Real:
    """Allocate the workspace of `update_filters` for `n_inputs` inputs and `n_models` source models."""
    return allocate_groups(n_models + 6, n_inputs, n_inputs)


@jit_routine
def square_magnitude(z: complex) -> float:
    """Return `|z|^2`, for a scalar or a group value."""
    return (z * z.conjugate()).real


@jit_routine
def _invert_matrix(work: Complex, inverse: Complex, size: int) -> Any:
    """Invert the square part of `work` by Gauss-Jordan elimination with pivoting. Returns log|det|^2."""
    for i in range(size):
        for j in range(size):
            inverse[i, j] = i == j
    log_det, determinant = splat(0), splat(1)
    for k in range(size):
        for i in range(k + 1, size):
            pivot_power, candidate_power = square_magnitude(work[k, k]), square_magnitude(work[i, k])
            for rows in work, inverse:
                for j in range(size):
                    upper, lower = rows[k, j], rows[i, j]
                    rows[k, j], rows[i, j] = (
                        select_if_less(pivot_power, candidate_power, lower, upper),
                        select_if_less(pivot_power, candidate_power, upper, lower),
                    )
        power = square_magnitude(work[k, k])
        scale = work[k, k].conjugate() / power
        determinant *= power
        if k % 4 == 3 or k == size - 1:  # often enough to avoid overflow and underflow
            log_det, determinant = log_det + log(determinant), splat(1)
        for j in range(size):
            work[k, j] *= scale
            inverse[k, j] *= scale
        for i in range(size):
            factor = work[i, k]
            for j in range(size if i != k else 0):
                work[i, j] -= factor * work[k, j]
                inverse[i, j] -= factor * inverse[k, j]
    return log_det


@jit_routine
def _factorise_cholesky(d: Complex) -> None:
    """Factorise `d` in place in its lower triangle, with the reciprocal on the diagonal."""
    for j in range(len(d)):
        pivot, min_pivot = d[j, j].real, d[j, j].real * (_LOADING / 2)
        for k in range(j):
            pivot -= square_magnitude(d[j, k])
        scale = 1 / sqrt(select_if_less(pivot, min_pivot, min_pivot, pivot))
        d[j, j] = scale
        for i in range(j + 1, len(d)):
            value = d[i, j]
            for k in range(j):
                value -= d[i, k] * d[j, k].conjugate()
            d[i, j] = value * scale


@jit_routine
def _compute_phase_and_root(q: complex, h: float) -> tuple[complex, float]:
    """Return `q / |q|` (1 if `q` is 0) and `|q| + sqrt(|q|^2 + 4 h)`."""
    magnitude = sqrt(square_magnitude(q))
    return select_if_less(0, magnitude, q / magnitude, 1), magnitude + sqrt(square_magnitude(q) + 4 * h)


@jit_routine
def _update_vcd(d: Complex, p: Complex, n_mics: int, b: Complex, a: Complex, vectors: Complex) -> None:
    """Vectorwise coordinate descent: Ueda eqs. (28)-(33), Kojima eqs. (19)-(23). With `p` = 0 it is IP.

    With `D = L L^H`, `u = (B D)^-1 e_n = L^-H z` and `D^-1 p = L^-H s`. `a` tracks the inverse of `B`.
    """
    size = d.shape[1]
    for n in range(n_mics):
        if n < len(d):
            _factorise_cholesky(d[n])
        lower, z, s = d[min(n, len(d) - 1)], vectors[0], vectors[1]
        h, q = splat(0), splat(0)
        for i in range(size):
            zi, si = a[i, n], p[n, i]
            for k in range(i):
                zi -= lower[i, k] * z[k]
                si -= lower[i, k] * s[k]
            z[i], s[i] = zi * lower[i, i].real, si * lower[i, i].real
            h += square_magnitude(z[i])
            q += z[i].conjugate() * s[i]
        phase, root = _compute_phase_and_root(q, h)
        step, pivot = 2 * phase / root, splat(0)
        for i in range(size - 1, -1, -1):
            value = (step * z[i] + s[i]).conjugate()
            for k in range(i + 1, size):
                value -= lower[k, i] * b[n, k]
            b[n, i] = value * lower[i, i].real
            pivot += b[n, i] * a[i, n]
        for c in range(n + 1, n_mics):
            value = splat(0)
            for i in range(n_mics):
                value += b[n, i] * a[i, c]
            value *= pivot.conjugate() / square_magnitude(pivot)
            for i in range(n_mics):
                a[i, c] -= value * a[i, n]


@jit_routine
def _update_iss(d: Complex, p: Complex, n_mics: int, b: Complex, vectors: Complex) -> None:
    """Iterative source steering: for each k, add to every row the optimal multiple of row k."""
    size, source = d.shape[1], vectors[0]
    for k in range(size):
        for i in range(size):
            source[i] = b[k, i].conjugate()
        for n in range(n_mics):
            covariance, h, q, cross_term = d[min(n, len(d) - 1)], splat(0), splat(0), splat(0)
            for i in range(size):
                value = splat(0)
                for j in range(size):
                    value += (covariance[i, j] if j <= i else covariance[j, i].conjugate()) * source[j]
                h += (source[i].conjugate() * value).real
                q += p[n, i].conjugate() * source[i]
                cross_term += b[n, i] * value
            step = (q - cross_term) / h
            if n == k:
                phase, root = _compute_phase_and_root(q, h)
                step = phase * root / (2 * h) - 1
            for i in range(size):
                b[n, i] += step * source[i].conjugate()


@jit_routine
def _add_penalty(
    d: Complex, p: Complex, w: Complex, quadratic_term: Complex, linear_term: Complex, row: Complex
) -> None:
    """Add the penalty to `d` and `p`, in the outputs' coordinates."""
    n_penalised, n_mics = linear_term.shape[1:]
    for i in range(n_mics):
        for k in range(n_mics):
            value = splat(0)
            for m in range(n_mics):
                value += w[i, m] * gather(quadratic_term, (m, k))
            row[k] = value
            for n in range(n_penalised):
                p[n, i] += w[i, k] * gather(linear_term, (n, k))
        for j in range(i + 1):
            value = splat(0)
            for k in range(n_mics):
                value += row[k] * w[j, k].conjugate()
            for n in range(n_penalised):
                d[n, i, j] += value


@jit_routine
def update_filters(
    covariances: Complex,
    filters: Filters,
    first: int,
    state: int,
    penalty: Penalty,
    use_iss: bool,
    workspace: Real,
) -> None:
    """Update `filters` in place, for `state` and up to `GROUP_SIZE` bins from index `first`.

    covariances: (bins, source models, inputs + 1, inputs), from `outputs.compute_weighted_covariances`.
    Outputs beyond the last model use that model. A bin with `covariances[f, 0, -1, 0] == 0` keeps its
    demixing matrix.
    use_iss: ISS if true, else VCD. workspace: from `allocate_solver_workspace`.
    """
    bins, matrices = slice(first, first + len(covariances)), view_as_groups(workspace)
    demixing, mixing = filters.demixing[bins], filters.mixing[bins]
    n_mics, size = demixing.shape[2:]
    w, b, a, p, work, vectors = matrices[0], matrices[1], matrices[2], matrices[3], matrices[4], matrices[5]
    d = matrices[6 : 6 + covariances.shape[1]]
    noise = vectors[0]
    for n in range(len(d)):
        noise[n] = gather(covariances, (n, size, 0))
    update_flag = noise[0]
    for i in range(size):
        for j in range(size):
            b[i, j], a[i, j], p[i, j] = i == j, i == j, 0
            w[i, j] = gather(demixing, (state, i, j)) if i < n_mics else b[i, j]
        for j in range(i + 1):
            gram = splat(0)
            for k in range(size):
                gram += w[i, k] * w[j, k].conjugate()
            for n in range(len(d)):
                d[n, i, j] = gather(covariances, (n, i, j)) + noise[n].real * gram
        for n in range(len(d)):
            d[n, i, i] *= 1 + _LOADING
    if penalty.linear_term.shape[1]:
        _add_penalty(d, p, w, penalty.quadratic_term[bins], penalty.linear_term[bins], vectors[0])
    if use_iss:
        _update_iss(d, p, n_mics, b, vectors)
    else:
        _update_vcd(d, p, n_mics, b, a, vectors)
    for n in range(n_mics):
        for k in range(size):
            value = b[n, k] if k >= n_mics else splat(0)
            for m in range(n_mics):
                value += b[n, m] * w[m, k]
            work[n, k] = select_if_less(0, update_flag, value, w[n, k])
            scatter(demixing, (state, n, k), work[n, k])
    scatter(filters.log_det[bins], (state,), _invert_matrix(work, a, n_mics))
    for n in range(n_mics):
        for k in range(n_mics):
            scatter(mixing, (state, n, k), a[n, k])

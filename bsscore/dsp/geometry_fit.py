"""Check the microphone positions against the delays and the coherence in the recording."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, permutations

import numpy as np
from numpy.typing import NDArray

from bsscore.dsp.coherence import BlockSpectra
from bsscore.dsp.geometry import MAX_APERTURE_M, SPEED_OF_SOUND_M_S, compute_aperture_m, find_line_axis_deg
from bsscore.dsp.levels import Levels
from bsscore.util.arrays import Real

_BAND_HZ = (300, 5000)
# Mean scores of `_PlaneWaveFit`. Correct geometries of compact arrays score about 0.9 or more.
_MIN_ALTERNATIVE_FIT, _POOR_FIT = 0.8, 0.55
_MIN_FIT_GAINS = np.array([0.15, 0.4])  # of another geometry, in either score
_MAX_IN_PHASE_POWER = 0.7  # of a time-frequency point that is not from broadside
_MIN_PEAK = 0.1  # of the cross-correlations, relative to a plane wave's; below it they are noise
_MAX_COMPACT_APERTURE_M, _COMPACT_COHERENCE = 0.6, 0.6
_MAX_PERMUTED_MICS = 5
_SCALES = (10, 0.1, 100, 2.54, 1 / 2.54)  # of the positions, from a wrong unit
_AMBISONIC_POWER_RATIOS = (0.4, 1.7)  # X, Y and Z over W, which is 1 in SN3D for any sound field
_DIFFUSE_WEIGHT = 0.1  # against the plane waves, which may fit two offsets equally
_MIN_CALIBRATION_MARGIN = 0.01  # of the best offset's mean score over that of a distant offset


def _create_directions(step_deg: float, elevations_deg: Sequence[float]) -> Real:
    """Return unit vectors, shape (3, n_directions)."""
    azimuths, elevations = np.meshgrid(np.radians(np.arange(0, 360, step_deg)), np.radians(elevations_deg))
    radii = np.cos(elevations)
    return np.array([np.cos(azimuths) * radii, np.sin(azimuths) * radii, np.sin(elevations)]).reshape(3, -1)


_ALL_DIRECTIONS = _create_directions(3, [0, 20, -20, 40, -40, 60, -60, 80])
_HORIZONTAL_DIRECTIONS = _create_directions(1, [0])


class _PlaneWaveFit:
    """Scores geometries by how well one plane wave per block explains the delays between the channels."""

    def __init__(self, spectra: BlockSpectra, *, omit_broadside: bool = False, n_lags: int = 4096) -> None:
        n_channels, band = spectra.values.shape[2], spectra.select_band(*_BAND_HZ)
        pairs = [(i, j) for i, j in combinations(range(n_channels), 2) if j - i in (1, 2, 3, n_channels // 2)]
        self._first, self._second = np.array(pairs).T
        coherence = spectra.coherence[:, : band.stop]
        if omit_broadside:
            phases = spectra.values[:, : band.stop] / (np.abs(spectra.values[:, : band.stop]) + 1e-20)
            is_kept = np.abs(phases.mean(axis=2, keepdims=True)) ** 2 < _MAX_IN_PHASE_POWER
            coherence = (phases * is_kept) @ phases.conj().swapaxes(2, 3) / phases.shape[3]
        coherence = coherence[..., self._first, self._second].transpose(2, 0, 1).copy()
        coherence[..., : band.start] = 0
        self._correlations = np.fft.irfft(coherence, n_lags).swapaxes(1, 2)  # (pairs, lags, blocks)
        self._lag_rate_hz = n_lags * spectra.frequencies_hz[1]
        self._peaks = self._correlations.max(axis=1) + 1e-20
        self.mean_peak = self._peaks.mean() * n_lags / (2 * (band.stop - band.start))

    def score_geometry(
        self, positions: Real, offsets_s: Real | float = 0.0, directions: Real = _ALL_DIRECTIONS
    ) -> Real:
        """Return the cross-correlations at each block's best plane wave, over their maxima: at most 1.

        The two scores are the mean over the pairs of microphones, and the minimum.

        positions: (n_channels, 3), in metres. offsets_s: a further delay of each channel.
        directions: unit vectors, (3, n_directions).
        """
        delays_s = np.reshape(offsets_s, (-1, 1)) - positions @ directions / SPEED_OF_SOUND_M_S
        lags = np.rint((delays_s[self._first] - delays_s[self._second]) * self._lag_rate_hz).astype(int)
        values = self._correlations[np.arange(len(lags))[:, None], lags % self._correlations.shape[1]]
        best = values[:, values.sum(axis=0).argmax(axis=0), np.arange(values.shape[2])]
        scores = best.sum(axis=1) / self._peaks.sum(axis=1)
        return np.array([scores.mean(), scores.min()])


def find_geometry_mismatch(spectra: BlockSpectra, positions: Real, channels: Sequence[int]) -> str:
    """Return why `positions`, (n_mics, 3) in metres, contradict `spectra`, or "" if they do not.

    channels: the input's index of each microphone, for the message.
    """
    if spectra.frequencies_hz[-1] < 3 * _BAND_HZ[0]:
        return ""
    if _is_too_coherent(spectra, positions):
        return "the channels are as coherent as those of a much smaller array. Give the positions in metres."
    fit = _PlaneWaveFit(spectra)
    if fit.mean_peak < _MIN_PEAK:
        return ""
    if cause := _find_better_geometry(fit, positions, channels, _MIN_FIT_GAINS):
        return cause
    # A compact array's channels are in phase at low frequencies, and its sources are in the far field.
    in_phase = spectra.pooled_coherence[spectra.select_band(80, 200)].real.mean(axis=0)
    is_compact = (
        in_phase.min() > _COMPACT_COHERENCE and compute_aperture_m(positions) < _MAX_COMPACT_APERTURE_M
    )
    if is_compact and fit.score_geometry(positions)[0] < _POOR_FIT:
        return "no direction explains the delays between its channels. Check the channel order and positions."
    if find_line_axis_deg(positions) is not None:
        # A broadside source fits every order and size of a line array, and it may dominate every block.
        fit = _PlaneWaveFit(spectra, omit_broadside=True)
        return _find_better_geometry(fit, positions, channels, 2.5 * _MIN_FIT_GAINS)
    return ""


def _find_better_geometry(
    fit: _PlaneWaveFit, positions: Real, channels: Sequence[int], min_gains: Real
) -> str:
    """Return the description of a geometry whose scores exceed those of `positions` by `min_gains`, or ""."""
    scores = fit.score_geometry(positions)
    if np.all(scores > 1 - min_gains):
        return ""
    alternatives = []
    for scale in _SCALES:
        if scale * compute_aperture_m(positions) < MAX_APERTURE_M:
            cause = f"its delays are those of a {'larger' if scale > 1 else 'smaller'} array"
            alternatives.append(
                (f"{cause}. Give the positions in metres.", fit.score_geometry(scale * positions))
            )
    for order in _iterate_orders(len(positions)):
        numbers = ", ".join(str(channels[index] + 1) for index in np.argsort(order))
        cause = f"one channel order that fits is {numbers}. Check the channel order."
        alternatives.append((cause, fit.score_geometry(positions[order])))
    text, best = max(alternatives, key=lambda item: round(item[1].sum(), 1))
    if best[0] > _MIN_ALTERNATIVE_FIT and best[0] > scores[0] and np.any(best - scores > min_gains):
        return text
    return ""


def _iterate_orders(n_mics: int) -> Iterator[list[int]]:
    """Yield every permutation for a few microphones, else every swap of two."""
    if n_mics <= _MAX_PERMUTED_MICS:
        yield from map(list, permutations(range(n_mics)))
        return
    for first, second in combinations(range(n_mics), 2):
        yield [{first: second, second: first}.get(index, index) for index in range(n_mics)]


def _is_too_coherent(spectra: BlockSpectra, positions: Real) -> bool:
    """Return whether the widest pair is in phase where the geometry predicts that reflections are not.

    A line array that is given too large has plausible delays, all near broadside, so only this reveals it. A
    broadside source without reflections is in phase too, but it remains so at 10 times the frequency.
    """
    distances_m = np.linalg.norm(positions[:, None] - positions, axis=2)
    first, second = np.unravel_index(distances_m.argmax(), distances_m.shape)
    unit_hz = SPEED_OF_SOUND_M_S / (2 * np.pi * distances_m.max())  # at which the distance is 1 radian
    low, high = (
        spectra.select_band(2.5 * unit_hz, 7 * unit_hz),
        spectra.select_band(20 * unit_hz, 70 * unit_hz),
    )
    in_phase = spectra.pooled_coherence[:, first, second].real
    if min(len(in_phase[low]), len(in_phase[high])) < 4 or in_phase[low].mean() < 0.8:
        return False
    a, b = spectra.values[:, high, first], spectra.values[:, high, second]
    power = np.abs(a) * np.abs(b)
    # Sensor noise is not in phase either, but its mean power is close to its median.
    is_signal = power.mean() > 2 * np.median(power)
    return bool(is_signal and (a * b.conj()).real.sum() < 0.7 * power.sum())


def find_ambisonic_mismatch(levels: Levels, positions: Real) -> str:
    """Return why `levels` are not those of the ambisonic channels at `positions`, or "" if they may be."""
    is_directional, power = positions.any(axis=1), levels.power.mean(axis=1)
    if is_directional.all() or is_directional.sum() < 2:
        return ""
    ratio = power[is_directional].sum() / power[~is_directional].sum()
    if _AMBISONIC_POWER_RATIOS[0] < ratio < _AMBISONIC_POWER_RATIOS[1]:
        return ""
    return (
        f"X, Y and Z have {ratio:.2g} times the power of W, where AmbiX has 1. "
        "Convert A-format, FuMa or N3D to AmbiX: the order W, Y, Z, X with SN3D gains."
    )


def calibrate_offsets_s(
    spectra: BlockSpectra, positions: Real, recorders: Sequence[NDArray[np.bool]]
) -> Real | None:
    """Return each channel's delay that is not acoustic, (n_mics,) in seconds, or None if it is ambiguous.

    positions: (n_mics, 3), in metres. recorders: masks of the channels that share an unknown delay.
    """
    fit, offsets_s = _PlaneWaveFit(spectra, n_lags=16384), np.zeros(len(positions))
    transit_s = compute_aperture_m(positions) / SPEED_OF_SOUND_M_S
    shifts_s = np.linspace(-2 * transit_s, 2 * transit_s, 201)
    is_ambiguous = False
    for scale in (1, 0.02):
        for is_member in recorders:
            candidates = offsets_s + np.outer(scale * shifts_s, is_member)
            scores = np.array(
                [fit.score_geometry(positions, row, _HORIZONTAL_DIRECTIONS)[0] for row in candidates]
            )
            scores += _DIFFUSE_WEIGHT * _score_diffuse_field(spectra, positions, candidates, is_member)
            offsets_s = candidates[scores.argmax()]
            is_distant = scale * np.abs(shifts_s - shifts_s[scores.argmax()]) > 0.4 * transit_s
            is_ambiguous |= bool(np.any(scores[is_distant] > scores.max() - _MIN_CALIBRATION_MARGIN))
    return None if is_ambiguous else offsets_s


def _score_diffuse_field(
    spectra: BlockSpectra, positions: Real, offsets_s: Real, is_member: NDArray[np.bool]
) -> Real:
    """Return how well the decays' coherence between two groups of channels matches a diffuse field's.

    offsets_s: candidate delays, (n_candidates, n_mics). Returns shape (n_candidates,), about 1 for a match.
    """
    power = (np.abs(spectra.values) ** 2).sum(axis=2, keepdims=True)
    decays = spectra.values[..., 1:] * (power[..., 1:] < 0.5 * power[..., :-1])
    coherence = replace(spectra, values=decays).pooled_coherence[:, is_member][:, :, ~is_member]
    distances_m = np.linalg.norm(positions[is_member, None] - positions[~is_member], axis=2)
    expected = np.sinc(2 * spectra.frequencies_hz[:, None, None] * distances_m / SPEED_OF_SOUND_M_S)
    delays_s = offsets_s[:, is_member].mean(axis=1) - offsets_s[:, ~is_member].mean(axis=1)
    phases = np.exp(2j * np.pi * np.outer(delays_s, spectra.frequencies_hz))
    scores: Real = (phases @ (coherence * expected).sum(axis=(1, 2))).real / (expected**2).sum()
    return scores

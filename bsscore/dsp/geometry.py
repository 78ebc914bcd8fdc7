"""Microphone arrays, directions and plane waves.

Positions are (x, y, z) in metres. Azimuths are in degrees, counter-clockwise from +x.

A first-order ambisonic microphone is also stored as positions, so that it passes through every format and
channel selection: W is at the origin, and each figure-of-eight channel is 1 mm from it along its own axis.
"""

from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from bsscore.util.arrays import Complex, Real
from bsscore.util.errors import InputError

SPEED_OF_SOUND_M_S = 343.0
MAX_NEIGHBOUR_GAP_M = 2.0
MAX_APERTURE_M = 8.0
_MIN_SEPARATION_DEG = 0.5
_AMBISONIC_OFFSET_M = 0.001


def line_array(n_mics: int, spacing_m: float) -> Real:
    """Create a uniform line array along x, with the first microphone at the 0 degree end (Ueda eq. 21).

    Returns positions, (n_mics, 3), metres. Raises InputError if `n_mics < 2` or `spacing_m <= 0`.

    >>> line_array(2, 0.05).tolist()
    [[0.0, 0.0, 0.0], [-0.05, 0.0, 0.0]]
    """
    _check_array_size(n_mics, spacing_m, "spacing")
    return np.outer(np.arange(n_mics), [-spacing_m, 0, 0]) + 0.0


def circle_array(n_mics: int, radius_m: float) -> Real:
    """Create a horizontal circular array, ordered counter-clockwise from 0 degrees.

    Returns positions, (n_mics, 3), metres. Raises InputError if `n_mics < 2` or `radius_m <= 0`.

    >>> circle_array(4, 0.1)[1].round(6).tolist()
    [0.0, 0.1, 0.0]
    """
    _check_array_size(n_mics, radius_m, "radius")
    return radius_m * _compute_unit_vectors(np.arange(n_mics) * 360 / n_mics)


def ambisonic_array() -> Real:
    """Create the geometry of first-order ambisonics in AmbiX: channels W, Y, Z, X with SN3D gains.

    Returns (4, 3), for `mic_positions_m`. Its steering vectors are the channel gains, without delays.

    >>> compute_steering_vectors(ambisonic_array(), [90], np.array([1000.0])).real.round(2).tolist()
    [[[0.71, 0.71, 0.0, 0.0]]]
    """
    positions: Real = _AMBISONIC_OFFSET_M * np.array([[0.0, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0]])
    return positions


def is_ambisonic(positions: Real) -> bool:
    """Return whether `positions`, (mics, 3), are rows of `ambisonic_array()`, in any order."""
    return bool(np.all(np.linalg.norm(positions[:, None] - ambisonic_array(), axis=2).min(axis=1) < 1e-9))


def _check_array_size(n_mics: int, size_m: float, name: str) -> None:
    if n_mics < 2:
        raise InputError(f"An array needs at least 2 microphones, not {n_mics}.")
    if not 0 < size_m < np.inf:
        raise InputError(f"The {name} is {size_m:g} m. Give a positive {name} in metres.")


def _to_finite_array(values: ArrayLike, name: str) -> Real:
    try:
        array = np.array(values, np.float64)
    except TypeError, ValueError:
        raise InputError(
            f"The {name} are not a regular list of numbers. Check for text or missing values."
        ) from None
    if not np.isfinite(array).all():
        raise InputError(f"The {name} contain NaN or infinity. Give finite numbers.")
    return array


def check_positions(mic_positions_m: ArrayLike, n_channels: int) -> Real:
    """Return `mic_positions_m` as float64 (n_channels, 3), in metres. Two columns imply z = 0.

    Raises InputError if the shape is wrong, a value is not finite, two microphones coincide, or the array is
    too large for the unit to be metres.
    """
    positions = _to_finite_array(mic_positions_m, "microphone positions")
    if positions.ndim != 2 or positions.shape[1] not in (2, 3):
        raise InputError(
            f"The microphone positions have shape {positions.shape}. Give one (x, y, z) row per microphone."
        )
    if len(positions) != n_channels:
        raise InputError(
            f"The geometry has {len(positions)} microphones but the recording has {n_channels} channels. "
            "Give one (x, y, z) row per channel."
        )
    positions = np.pad(positions, [(0, 0), (0, 3 - positions.shape[1])])
    distances = np.linalg.norm(positions[:, None] - positions, axis=2)
    aperture = distances.max()
    np.fill_diagonal(distances, np.inf)
    if distances.min() < 1e-4:
        first, second = np.argwhere(distances < 1e-4)[0] + 1
        raise InputError(f"Microphones {first} and {second} have the same position. Check the geometry.")
    if n_channels > 1 and (distances.min() >= MAX_NEIGHBOUR_GAP_M or aperture > MAX_APERTURE_M):
        raise InputError(
            f"The array is {aperture:g} m across, which looks like centimetres or millimetres. Give "
            "positions in metres, or omit them if the microphones really are that far apart."
        )
    return positions


def compute_aperture_m(positions: Real) -> float:
    """Return the largest distance between two of `positions`, (mics, 3), in metres."""
    return float(np.linalg.norm(positions[:, None] - positions, axis=2).max())


def check_azimuths(azimuths_deg: ArrayLike, positions: Real | None) -> Real:
    """Return `azimuths_deg` as float64 (sources,).

    positions: (mics, 3), metres, or None if unknown.
    Raises InputError unless the azimuths are a non-empty list of finite DOAs that the array can distinguish.
    """
    azimuths = np.atleast_1d(_to_finite_array(azimuths_deg, "directions"))
    if azimuths.ndim != 1 or not len(azimuths):
        raise InputError("The directions must be a flat list with one azimuth in degrees per source.")
    if positions is not None and np.ptp(positions[:, :2], axis=0).max() < 1e-4:
        raise InputError("The array is a vertical line and cannot resolve azimuth. Omit the directions.")
    axis = None if positions is None else find_line_axis_deg(positions)
    for (i, a), (j, b) in combinations(enumerate(azimuths, start=1), 2):
        if compute_angle_between_deg(a, b) < _MIN_SEPARATION_DEG:
            raise InputError(
                f"Directions {i} and {j} are equal ({a:g}°). Give each source its own direction."
            )
        if axis is not None and compute_angle_between_deg(a, 2 * axis - b) < _MIN_SEPARATION_DEG:
            raise InputError(
                f"Directions {i} and {j} ({a:g}° and {b:g}°) are mirror images, which a line array cannot "
                "distinguish. Give directions that differ on one side of the line."
            )
    return azimuths


def compute_angle_between_deg(a: ArrayLike, b: ArrayLike) -> Real:
    """Return the absolute difference of azimuths `a` and `b`, element-wise, from 0 to 180 degrees."""
    angle: Real = np.abs((np.subtract(a, b) + 180) % 360 - 180)
    return angle


def find_line_axis_deg(positions: Real) -> float | None:
    """Return the azimuth in [0, 180) of the axis of `positions`, or None unless collinear in x and y."""
    _, singular_values, axes = np.linalg.svd(positions[:, :2] - positions[:, :2].mean(axis=0))
    if singular_values[1] > 0.01 * singular_values[0]:
        return None
    return float(np.degrees(np.arctan2(axes[0, 1], axes[0, 0])).round(6) % 180)


def _compute_unit_vectors(azimuths_deg: ArrayLike) -> Real:
    angles = np.radians(azimuths_deg)
    return np.column_stack([np.cos(angles), np.sin(angles), np.zeros_like(angles)])


def compute_delays_s(positions: Real, azimuths_deg: ArrayLike) -> Real:
    """Return plane-wave delays relative to the first microphone, in seconds: (directions, mics).

    positions: (mics, 3), metres. azimuths_deg: (directions,).
    """
    delays: Real = _compute_unit_vectors(azimuths_deg) @ (positions[0] - positions).T / SPEED_OF_SOUND_M_S
    return delays


def compute_steering_vectors(positions: Real, azimuths_deg: ArrayLike, frequencies_hz: Real) -> Complex:
    """Return unit-norm steering vectors, Ueda et al. eq. (5): (bins, directions, mics).

    positions: (mics, 3), metres. azimuths_deg: (directions,). frequencies_hz: (bins,); sets the precision.
    """
    if is_ambisonic(positions):
        gains = _compute_unit_vectors(azimuths_deg) @ positions.T / _AMBISONIC_OFFSET_M + ~positions.any(
            axis=1
        )
        gains /= np.maximum(np.linalg.norm(gains, axis=1, keepdims=True), 1e-6)
        return np.tile(gains.astype(np.result_type(frequencies_hz, 1j)), (len(frequencies_hz), 1, 1))
    delays = compute_delays_s(positions, azimuths_deg).astype(frequencies_hz.dtype)
    phase = -2 * np.pi * frequencies_hz[:, None, None] * delays
    vectors: Complex = (np.cos(phase) + 1j * np.sin(phase)) * len(positions) ** -0.5
    return vectors

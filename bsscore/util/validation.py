"""Validation of sample arrays."""

import reprlib

import numpy as np
from numpy.typing import ArrayLike

from bsscore.util.arrays import Real
from bsscore.util.errors import InputError
from bsscore.util.limits import check_size

MIN_RATE_HZ, MAX_RATE_HZ = 1000, 768_000
MAX_MICROPHONES = 32


def check_array(samples: ArrayLike, rate: float) -> Real:
    """Return `samples` as an array, after checking its shape and dtype but not its values.

    samples: (samples, channels), real. rate: sample rate, Hz.
    Raises InputError if `samples` is ragged, not real, empty, mono, transposed or too large, or if `rate` is
    not an integer from `MIN_RATE_HZ` to `MAX_RATE_HZ`.
    """
    try:
        array = np.asarray(samples)
    except ValueError:
        raise InputError(
            "The samples are not a regular array. Give one array of (samples, channels), then the rate."
        ) from None
    if array.dtype.kind not in "fiu":
        raise InputError(f"The samples are of type {array.dtype}. Give real numbers, as read_audio returns.")
    if not (
        isinstance(rate, int | float | np.number) and MIN_RATE_HZ <= rate <= MAX_RATE_HZ and rate % 1 == 0
    ):
        raise InputError(
            f"The sample rate is {reprlib.repr(rate)}. "
            f"Give a whole number of hertz from {MIN_RATE_HZ} to {MAX_RATE_HZ}."
        )
    if array.size == 0:
        raise InputError("The recording is empty. Give a recording that contains audio.")
    if array.ndim == 1 or (array.ndim == 2 and 1 in array.shape):
        raise InputError("The recording is mono. Separation needs at least 2 channels, one per microphone.")
    if array.ndim != 2:
        raise InputError(f"The samples have shape {array.shape}. Give an array of (samples, channels).")
    if array.shape[1] > array.shape[0]:
        raise InputError(
            f"The array has shape {array.shape}, which looks transposed: (channels, samples). Pass samples.T."
        )
    if array.shape[1] > MAX_MICROPHONES:
        raise InputError(
            f"The recording has {array.shape[1]} channels, and the limit is {MAX_MICROPHONES} microphones. "
            "Select the channels to use."
        )
    check_size(*array.shape)
    return array


def to_full_scale(array: Real) -> Real:
    """Scale PCM integers to [-1, 1), as audio readers do. Floats and 64-bit integers are unchanged."""
    if array.dtype.kind == "f" or array.itemsize == 8:
        return array
    full_scale = 2.0 ** (8 * array.itemsize - 1)
    return array.astype(np.float32) / full_scale - (array.dtype.kind == "u")

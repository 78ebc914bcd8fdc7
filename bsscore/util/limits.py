"""Limits on input size and memory, each configurable through an environment variable."""

import math
import os
from dataclasses import dataclass

from bsscore.util.errors import InputError
from bsscore.util.resources import get_total_memory_bytes

MB = 1_000_000
MEMORY_FRACTION = 0.75  # of the machine's memory; the rest is for the system and the recording itself


@dataclass(frozen=True)
class Limits:
    """The limits on input size and memory."""

    max_channels: int  # of a recording as it is read; methods have a lower limit
    max_samples: int  # summed over channels
    max_file_bytes: int
    memory_bytes: int


def get_limits() -> Limits:
    """Read the current limits from the environment. Raises InputError if a variable is invalid."""
    return Limits(
        max_channels=int(read_positive_variable("BSSCORE_MAX_CHANNELS", 64)),
        max_samples=int(read_positive_variable("BSSCORE_MAX_SAMPLES", 500e6)),
        max_file_bytes=int(read_positive_variable("BSSCORE_MAX_FILE_MB", 4000) * MB),
        memory_bytes=int(
            read_positive_variable("BSSCORE_MEMORY_MB", MEMORY_FRACTION * get_total_memory_bytes() / MB) * MB
        ),
    )


def read_positive_variable(variable: str, default: float) -> float:
    """Return the value of the environment variable `variable`, or `default` if it is unset or empty.

    Raises InputError if the value is not a finite positive number.
    """
    text = os.environ.get(variable, "").strip()
    try:
        value = float(text) if text else default
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise InputError(f"{variable} is {text!r}. Set it to a positive number, or unset it.")
    return value


def check_size(n_samples: int, n_channels: int, name: str = "The recording") -> None:
    """Raise InputError if the channel count or total sample count exceeds its limit.

    n_samples: per channel. name: the subject of the error message.
    """
    limits = get_limits()
    if n_channels > limits.max_channels:
        raise InputError(
            f"{name} has {n_channels} channels, and the limit is {limits.max_channels}. "
            "Select the channels you need (--channels), or raise BSSCORE_MAX_CHANNELS."
        )
    if n_samples * n_channels > limits.max_samples:
        raise InputError(
            f"{name} is too long: the limit is {limits.max_samples:,} samples over all channels. "
            "Select an excerpt (--start, --end) or fewer channels, or raise BSSCORE_MAX_SAMPLES."
        )


def check_file_size(n_bytes: int, name: str) -> None:
    """Raise InputError if `n_bytes`, the size of the file `name`, exceeds the limit."""
    max_bytes = get_limits().max_file_bytes
    if n_bytes > max_bytes:
        raise InputError(
            f"{name} is {_format_bytes(n_bytes)}, and the limit is {_format_bytes(max_bytes)}. "
            "Select an excerpt (--start, --end), or raise BSSCORE_MAX_FILE_MB."
        )


def check_memory(n_bytes: int) -> None:
    """Raise InputError if the memory estimate `n_bytes` exceeds the limit."""
    max_bytes = get_limits().memory_bytes
    if n_bytes > max_bytes:
        raise InputError(
            f"This needs about {_format_bytes(n_bytes)} of memory, "
            f"and the limit is {_format_bytes(max_bytes)}. "
            "Use a shorter excerpt or fewer channels, or raise BSSCORE_MEMORY_MB."
        )


def _format_bytes(n_bytes: int) -> str:
    return f"{n_bytes / MB:.3g} MB" if n_bytes < 999 * MB else f"{n_bytes / (1000 * MB):,.1f} GB"

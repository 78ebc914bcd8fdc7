"""The peak memory of a call of `separate`, estimated before it starts."""

from typing import Any

from bsscore.methods import DEFAULT_METHOD, find_method
from bsscore.methods.memory import ProblemSize

_OVERHEAD_BYTES = 50e6


def estimate_separation_bytes(
    n_samples: int,
    n_channels: int,
    /,
    rate: int,
    method: str = DEFAULT_METHOD,
    *,
    n_sources: int | None = None,
    all_mics: bool = False,
    **settings: Any,
) -> int:
    """Estimate the peak bytes of `separate`: the method's declared need, plus the time-domain signals.

    n_samples, n_channels: the shape of the recording, whose own bytes are not counted.
    The other parameters are those of `separate`.
    Raises InputError if the method or a setting is invalid.
    """
    declaration = find_method(method)
    n_outputs = max(n_channels, n_sources if isinstance(n_sources, int) else 0)
    size = ProblemSize(n_samples, n_channels, rate, n_outputs)
    signal_bytes = 4 * n_samples * (n_channels + 1 + n_outputs * (1 + all_mics * (n_channels + 1)))
    method_bytes = declaration.memory(size, declaration.complete_settings(settings))
    # The inverse STFT has a buffer of the outputs' size, unless the method renders them in segments.
    buffer_bytes = min(4 * n_samples * n_outputs, method_bytes)
    return int(method_bytes + signal_bytes + buffer_bytes + _OVERHEAD_BYTES)

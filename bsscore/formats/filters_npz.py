"""filters.npz: the demixing filters of a separation, readable by NumPy without pickle."""

import io
from typing import Any

import numpy as np

from bsscore.separation.result import Separation
from bsscore.util.errors import InputError

FORMAT_VERSION = 1


def encode_filters(result: Separation) -> bytes:
    """Return the .npz content for the filters and STFT parameters of `result`.

    docs/command-line.md lists the arrays. Raises InputError if the method has no filters.
    """
    if result.filters is None:
        raise InputError(
            f"{result.method} has no filters to export. Choose another method, or skip the export."
        )
    arrays: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "filters": result.filters,
        "states": result.states,
        "frequencies_hz": result.frequencies_hz,
        "hop_s": result.hop_s,
        "rate": result.rate,
        "window": result.settings.get("window"),
        "channels": result.channels,
        "reference_mic": result.reference_mic,
    }
    file = io.BytesIO()
    np.savez(file, **{name: value for name, value in arrays.items() if value is not None})
    return file.getvalue()

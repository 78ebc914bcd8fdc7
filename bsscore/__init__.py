"""Multichannel blind source separation.

>>> import bsscore
>>> samples, rate = bsscore.read_audio("sample_data/talkers/mixture.flac")
>>> bsscore.separate(samples, rate, "iva").sources.shape == samples.shape
True
"""

from bsscore.util.errors import Cancelled, InputError
from bsscore.version import __version__ as __version__

# Lazy, so that `bsscore --help` does not import NumPy and numba.
lazy from bsscore.audio import read_audio
lazy from bsscore.dsp.geometry import ambisonic_array, circle_array, line_array
lazy from bsscore.formats.mic_arrays import find_array
lazy from bsscore.formats.rttm import read_rttm
lazy from bsscore.methods import METHODS
lazy from bsscore.metrics import evaluate
lazy from bsscore.metrics.estimation import estimate_sdr
lazy from bsscore.scene import Scene, read_scene
lazy from bsscore.separation.api import separate
lazy from bsscore.separation.localization import find_directions
lazy from bsscore.separation.result import Separation

__all__ = [
    "METHODS",
    "Cancelled",
    "InputError",
    "Scene",
    "Separation",
    "ambisonic_array",
    "circle_array",
    "estimate_sdr",
    "evaluate",
    "find_array",
    "find_directions",
    "line_array",
    "read_audio",
    "read_rttm",
    "read_scene",
    "separate",
]

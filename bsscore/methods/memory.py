"""Memory models for `Method.memory`: the peak bytes that a method allocates, known before it runs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from bsscore.util.threads import get_thread_count

_MAX_EXCERPT_S = 120
_MAX_EXCERPT_VALUES = 48_000_000
_N_SURPLUS_COMPONENTS = 2  # `auto` may find more sources, or several positions of one
_DEFAULT_WINDOW_MS = 512
DEFAULT_OVERLAP = 4  # window length over hop, where `hop_ms` is None


class ProblemSize(NamedTuple):
    """The dimensions of a run. `rate` is in Hz, and `n_outputs` is max(n_mics, n_sources)."""

    n_samples: int
    n_mics: int
    rate: int
    n_outputs: int


def get_max_excerpt_length(n_mics: int, rate: int) -> int:
    """Return the most samples per channel that `auto` fits its model to. It filters the rest in segments."""
    return min(_MAX_EXCERPT_S * rate, _MAX_EXCERPT_VALUES // n_mics)


def estimate_default_bytes(size: ProblemSize, settings: Mapping[str, Any]) -> float:
    """Return the bytes of a plain NumPy method: the STFT, and four complex128 arrays of the outputs' size."""
    return _estimate_stft_method_bytes(size, settings, n_copies=8)


def estimate_linear_bytes(size: ProblemSize, settings: Mapping[str, Any]) -> float:
    """Return the bytes of MPDR and the IVA family, with their switching states and dereverberation taps."""
    n_states, n_taps = settings.get("n_states", 1), settings.get("dereverb_taps", 0)
    return _estimate_stft_method_bytes(size, settings, n_copies=1, n_states=n_states, n_taps=n_taps)


def estimate_nmf_bytes(size: ProblemSize, settings: Mapping[str, Any]) -> float:
    """Return the bytes of FastMNMF and the ILRMA family, with `settings["n_bases"]` bases per source."""
    return _estimate_stft_method_bytes(size, settings, n_copies=2, n_bases=settings["n_bases"])


def estimate_cacgmm_bytes(size: ProblemSize, settings: Mapping[str, Any]) -> float:
    """Return the bytes of the cACGMM: the whitened spectrogram, the masks and their alignment."""
    return _estimate_stft_method_bytes(size, settings, n_copies=3.5)


def estimate_auto_bytes(size: ProblemSize, settings: Mapping[str, Any]) -> float:
    """Return the bytes of `auto`, which clusters about 100 bins and filters an excerpt."""
    n_samples = min(size.n_samples, get_max_excerpt_length(size.n_mics, size.rate))
    excerpt = size._replace(n_samples=n_samples, n_outputs=size.n_outputs + _N_SURPLUS_COMPONENTS)
    clustering_bytes = 8 * 100 * (size.n_samples / size.rate / 0.032) * (size.n_mics + 4)
    return max(_estimate_stft_method_bytes(excerpt, settings, n_copies=3.5), clustering_bytes)


def _estimate_stft_method_bytes(
    size: ProblemSize,
    settings: Mapping[str, Any],
    n_copies: float,
    n_states: int = 1,
    n_taps: int = 0,
    n_bases: int = 0,
) -> float:
    """n_copies: how many complex64 arrays of the size of the outputs' spectrogram exist at the peak."""
    n_samples, n_mics, rate, n_outputs = size
    window_ms = _get_duration_ms(settings, "window_ms", _DEFAULT_WINDOW_MS)
    hop_ms = _get_duration_ms(settings, "hop_ms", window_ms / DEFAULT_OVERLAP)
    n_bins, n_frames = rate * window_ms / 2000 + 1, 1000 * n_samples / (rate * hop_ms) + 48
    n_inputs = n_mics * (n_taps + 1)
    spectrograms = 8 * n_bins * n_frames * (n_mics + n_copies * n_outputs + n_states)
    filters = 16 * n_bins * n_mics * n_inputs * (4 * n_states + n_mics * (n_bases > 0))
    nmf = 4 * n_frames * (n_outputs + 1) * (36 * n_bases + 200)
    solvers = 256 * get_thread_count() * n_inputs**2 * (n_mics + 3)
    return spectrograms + filters + nmf + solvers


def _get_duration_ms(settings: Mapping[str, Any], name: str, default: float) -> float:
    """A plug-in may omit the setting, or use None, 0 or a string for an automatic choice."""
    value = settings.get(name)
    return value if isinstance(value, int | float) and value > 0 else default

"""Find and compensate a constant delay between a signal and the mixture."""

from collections.abc import Mapping

import numpy as np
from scipy import fft

from bsscore.util.arrays import Real
from bsscore.util.text import format_count

EXCERPT_SAMPLES = 2**15
MAX_DELAY = 3 * 2**14  # samples, in either direction
MIN_PEAK_TO_RMS = 10.0  # the largest of 2**17 Gaussian values is about 4.7


def find_delay(signal: Real, mixture: Real) -> int:
    """Return the samples by which `signal` is late in `mixture`, by GCC-PHAT; 0 without a clear peak.

    signal, mixture: shape (n_samples,). Only the excerpt around the peak of `signal` is used.
    """
    start = max(0, min(int(signal.argmax()) - EXCERPT_SAMPLES // 2, len(signal) - EXCERPT_SAMPLES))
    excerpt, context_start = signal[start : start + EXCERPT_SAMPLES], max(0, start - MAX_DELAY)
    context = mixture[context_start : start + EXCERPT_SAMPLES + MAX_DELAY]
    n_fft = min(EXCERPT_SAMPLES + 2 * MAX_DELAY, fft.next_fast_len(2 * len(mixture), real=True))
    # Tapering removes the peaks that the excerpts' edges would cause in an empty band.
    cross = fft.rfft(_taper_edges(excerpt), n_fft) * fft.rfft(_taper_edges(context), n_fft).conj()
    magnitude = np.abs(cross)
    whitened = np.abs(fft.irfft(cross / (magnitude + 1e-3 * magnitude.mean() + 1e-30), n_fft))
    peak_index = int(whitened.argmax())
    if whitened[peak_index] <= MIN_PEAK_TO_RMS * np.sqrt(np.mean(whitened**2)):
        return 0
    return int((peak_index + start - context_start + n_fft // 2) % n_fft - n_fft // 2)


def remove_delay(signal: Real, delay: int) -> Real:
    """Return `signal`, shape (n_samples,), advanced by `delay` samples and zero-padded to its length."""
    return np.pad(signal, (max(0, -delay), max(0, delay)))[max(0, delay) :][: len(signal)]


def format_delay(delay: int) -> str:
    """Return a delay in samples as text, such as "80 samples late"."""
    return f"{format_count(abs(delay), 'sample')} {'late' if delay > 0 else 'early'}"


def format_delay_notes(delays: Mapping[int, int], action: str) -> list[str]:
    """Return a note for each distinct delay but 0. delays: by estimate index. action: a closing sentence."""
    notes = []
    for delay in filter(None, dict.fromkeys(delays.values())):
        numbers = [str(k + 1) for k in sorted(delays) if delays[k] == delay]
        subject = f"Estimates {', '.join(numbers)} are" if len(numbers) > 1 else f"Estimate {numbers[0]} is"
        notes.append(f"{subject} {format_delay(delay)}. {action}")
    return notes


def _taper_edges(signal: Real) -> Real:
    tapered, ramp = signal.astype(np.float32), np.linspace(0, 1, min(256, len(signal) // 2))
    tapered[: len(ramp)] *= ramp
    tapered[::-1][: len(ramp)] *= ramp
    return tapered

"""Detect references that are not source images of the mixture, and diagnose the mismatch.

Images SDR compares waveforms, so a dry, delayed or rescaled reference gives a perfect separation about 0 dB.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from bsscore.metrics.delay import MIN_PEAK_TO_RMS, format_delay
from bsscore.metrics.projection import TAPS, Projector
from bsscore.util.arrays import Real

MAX_MISMATCH = 0.05  # energy of the mismatch, relative to the reference's
CHANCE_MARGIN = 4.0
ENVELOPE_BLOCK = 512
DIAGNOSIS_SAMPLES = 2**21
MAX_ARRAY_DELAY = 16  # samples by which a filtered reference may be late, as at another microphone
_FILTERED_REMEDY = "Compare by sources SDR, or give the source as recorded at that microphone."


@dataclass(frozen=True)
class Mismatch:
    """Why a reference is not a source image.

    cause: a predicate, such as "is silent". remedy: a sentence.
    is_usable: whether the metrics that forgive a gain or a filter still apply.
    is_filtered: whether it differs from the source image by more than a gain.
    """

    cause: str
    remedy: str
    is_usable: bool = True
    is_filtered: bool = False


def find_mismatches(
    references: Real, mixture: Real, projector: Projector, reference_mic: int
) -> dict[int, Mismatch]:
    """Return the mismatch of each reference that is not a source image of the mixture, by index.

    references: shape (n_sources, n_samples), spanned by `projector`. mixture: shape (n_samples,).
    reference_mic: for the messages.

    Subtracting true references from the mixture leaves noise and unreferenced sources. A filtered reference
    fits that residual only by chance: per tap, the residual's power while the reference is active.
    """
    clipped = (mixture == mixture.max()) | (mixture == mixture.min())  # clipping is not a reference mismatch

    def list_mismatched(indices: list[int]) -> list[int]:
        residual = mixture.copy()
        for n in indices:
            residual -= references[n]
        residual[clipped] = 0
        offset = residual.sum() / max(1, int(np.count_nonzero(~clipped)))
        np.subtract(residual, offset, out=residual, where=~clipped)
        correlations, residual_power = projector.correlate(residual), _compute_block_power(residual)
        mismatched = []
        for n in indices:
            energy = projector.reference_correlations[n, n, 0]
            chance_energy = TAPS * ENVELOPE_BLOCK * (residual_power @ _compute_block_power(references[n]))
            threshold = MAX_MISMATCH * energy + CHANCE_MARGIN * chance_energy / energy
            if projector.compute_single_energy(correlations, n) > threshold:
                mismatched.append(n)
        return mismatched

    mismatches: dict[int, Mismatch] = {}
    # A loud mismatched reference dominates the residual and hides the others, so repeat without it.
    while mismatched := list_mismatched([n for n in range(len(references)) if n not in mismatches]):
        mismatches |= {n: _diagnose_mismatch(references[n], mixture, reference_mic) for n in mismatched}
    return mismatches


def _compute_block_power(signal: Real) -> Real:
    blocks = np.pad(signal, (0, -len(signal) % ENVELOPE_BLOCK)).reshape(-1, ENVELOPE_BLOCK)
    return np.asarray(np.einsum("bt,bt->b", blocks, blocks) / ENVELOPE_BLOCK, dtype=float)


def _diagnose_mismatch(reference: Real, mixture: Real, mic: int) -> Mismatch:
    """GCC-PHAT distinguishes a delay or a gain from a filter."""
    start = max(0, int(np.abs(reference).argmax()) - DIAGNOSIS_SAMPLES // 2)
    reference, mixture = (
        signal[start : start + DIAGNOSIS_SAMPLES].astype(float) for signal in (reference, mixture)
    )
    n_fft = fft.next_fast_len(2 * len(mixture), real=True)
    spectrum = fft.rfft(reference, n_fft)
    cross, power = fft.rfft(mixture, n_fft) * spectrum.conj(), np.abs(spectrum) ** 2
    whitened = np.abs(fft.irfft(cross / (np.abs(cross) + 1e-12 * np.abs(cross).mean() + 1e-300), n_fft))
    lag = int(whitened.argmax())
    sidelobes = np.roll(whitened, -lag)[8:-8]
    gain = fft.irfft(cross, n_fft)[lag] / fft.irfft(power, n_fft)[0]
    is_single_path = whitened[lag] > 4 * sidelobes.max(initial=0)  # a room response would add reflections
    is_present = whitened[lag] > MIN_PEAK_TO_RMS * np.sqrt(np.mean(whitened**2))
    lag = (lag + n_fft // 2) % n_fft - n_fft // 2
    is_within_filter = 0 <= lag < TAPS
    if lag and (is_single_path or (is_present and not -MAX_ARRAY_DELAY <= lag < TAPS)):
        cause = f"is {format_delay(-lag)} at microphone {mic + 1}"
        if is_within_filter:
            return Mismatch(f"{cause} (dry, or shifted)", _FILTERED_REMEDY, is_filtered=True)
        return Mismatch(cause, "Align it with the mixture.", is_usable=False, is_filtered=True)
    if is_single_path and gain < 0:
        return Mismatch("has its polarity inverted", "Export it as it is in the mixture.")
    if is_single_path and abs(level_db := -20 * np.log10(gain)) > 1.5:
        cause = f"is {format_level(level_db)} than in the mixture"
        return Mismatch(cause, "Export it at its level there, without normalising.")
    return Mismatch(
        f"is not a source image at microphone {mic + 1} (dry, or from another microphone or take)",
        _FILTERED_REMEDY,
        is_filtered=True,
    )


def format_level(level_db: float) -> str:
    """Return a level difference as text, such as "6.0 dB louder"."""
    return f"{abs(level_db):.1f} dB {'louder' if level_db > 0 else 'quieter'}"

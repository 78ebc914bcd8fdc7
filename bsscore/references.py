"""Conversion of reference signals to the mixture's sample rate and length, and their validation."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from bsscore.audio import (
    WHOLE_RECORDING,
    PathLike,
    Selection,
    audio_files,
    read_channel_count,
    read_selection,
    resample_audio,
)
from bsscore.formats.file_set import is_same_duration
from bsscore.util.arrays import Real
from bsscore.util.errors import InputError
from bsscore.util.limits import check_memory
from bsscore.util.text import format_count, to_single_line
from bsscore.util.validation import to_full_scale

MAX_REFERENCES = 16
SILENCE_ENERGY_RATIO = 1e-10  # relative to the reference with the highest energy
DUPLICATE_CORRELATION = 0.995


def read_references(
    source: PathLike | Iterable[PathLike],
    mixture: Real,
    rate: int,
    *,
    reference_mic: int = 0,
    mono: bool = False,
    selection: Selection = WHOLE_RECORDING,
) -> Real:
    """Read one file per source, in natural sort order, and pass them to `fit_references`.

    source: a file, a directory, or a list of either. selection: the part of the recording that `mixture` is.
    See `fit_references` for the other parameters.
    Returns shape (n_sources, n_samples, n_channels or 1).
    Raises InputError as `read_audio` and `fit_references` do.
    """

    def read_file(path: Path) -> tuple[str, Real, int]:
        has_channels = selection.channels and read_channel_count(path) > max(1, *selection.channels)
        return path.name, *read_selection(
            path, selection if has_channels else replace(selection, channels=None)
        )

    files = map(read_file, audio_files(source))
    return fit_references(files, mixture, rate, reference_mic=reference_mic, mono=mono)


def fit_references(
    references: Iterable[tuple[str, Real, int]],
    mixture: Real,
    rate: int,
    *,
    reference_mic: int = 0,
    mono: bool = False,
) -> Real:
    """Convert references to the mixture's sample rate and length, and stack them.

    references: (name, samples, rate) per source. The samples are the source image, at all of the mixture's
        channels or at `reference_mic` only.
    mixture: shape (n_samples, n_channels). rate: its sample rate, Hz.
    reference_mic: channel index, from 0. mono: keep only that channel; implied if any reference is mono.
    Returns float32, shape (n_sources, n_samples, n_channels or 1).
    Raises InputError as `fit_signal` and `check_references` do. Consistency with the mixture is checked
    later, by `metrics.Scorer`.
    """
    names: list[str] = []
    images: list[Real] = []
    for name, samples, source_rate in references:
        names.append(f"Reference {len(names) + 1} ({to_single_line(name)})")
        _check_reference_count(len(names))
        image = fit_signal(names[-1], samples, source_rate, mixture, rate)
        images.append(select_channel(image, reference_mic)[:, None].copy() if mono else image)
        del samples, image  # free them before the next file is decoded
        check_memory(2 * sum(image.nbytes for image in images))
    _check_reference_count(len(names))
    if any(image.shape[1] == 1 for image in images):
        images = [select_channel(image, reference_mic)[:, None] for image in images]
    # Validate the channel with the highest energy, because any other may be silent.
    loudest_channel = int(np.argmax(sum(np.einsum("tc,tc->c", image, image) for image in images)))
    stacked = np.stack(images)
    check_references(np.ascontiguousarray(stacked[..., loudest_channel]), names)
    return stacked


def fit_signal(name: str, samples: Real, source_rate: int, mixture: Real, rate: int) -> Real:
    """Resample one signal, and truncate or zero-pad it to the mixture's length.

    name: for error messages. samples: shape (length,), (length, 1) or (length, n_channels).
    mixture: shape (n_samples, n_channels). source_rate, rate: sample rates of `samples` and `mixture`, Hz.
    Returns float32, shape (n_samples, 1 or n_channels).
    Raises InputError for another channel count, or a signal shorter than the duration tolerance allows.
    """
    samples = np.asarray(to_full_scale(samples), dtype=np.float32).reshape(len(samples), -1)
    n_samples, n_channels = mixture.shape
    if samples.shape[1] not in (1, n_channels):
        raise InputError(
            f"{name} has {format_count(samples.shape[1], 'channel')} and the mixture {n_channels}. "
            "Give one file per source, either mono or with the mixture's channels."
        )
    length = len(samples) * rate // source_rate
    if length < n_samples and not is_same_duration(length, n_samples, rate):
        raise InputError(
            f"{name} lasts {length / rate:.1f} s and the mixture {n_samples / rate:.1f} s. "
            "Export it over the whole length of the mixture."
        )
    samples = resample_audio(samples[: (n_samples // rate + 2) * source_rate], source_rate, rate)[:n_samples]
    return samples if len(samples) == n_samples else np.pad(samples, ((0, n_samples - len(samples)), (0, 0)))


def select_channel(signal: Real, mic: int) -> Real:
    """Return channel `mic` (from 0) of `signal`, shape (..., n_channels), or its only channel if it is mono.

    Raises InputError if `signal` is multichannel and `mic` is out of range.
    """
    n_channels = signal.shape[-1]
    if n_channels > 1 and not 0 <= mic < n_channels:
        raise InputError(f"There is no microphone {mic + 1}. Choose one from 1 to {n_channels}.")
    return signal[..., mic if n_channels > 1 else 0]


def check_references(references: Real, names: Sequence[str]) -> None:
    """Raise InputError if a reference is non-finite or a duplicate, all are silent, or there are too many.

    references: shape (n_sources, n_samples). names: one per source, each starting with "Reference".
    """
    _check_reference_count(len(references))
    for name, signal in zip(names, references, strict=True):
        if not np.isfinite(signal).all():
            raise InputError(f"{name} contains NaN or infinite samples. Export it again.")
    gram_matrix = np.einsum("it,jt->ij", references, references, dtype=np.float64)
    energies = np.diag(gram_matrix)
    if not energies.any():
        raise InputError(f"{names[0]} is silent. Omit it, or choose an excerpt in which it is active.")
    for i, j in itertools.combinations(range(len(references)), 2):
        if gram_matrix[i, j] ** 2 > DUPLICATE_CORRELATION**2 * energies[i] * energies[j]:
            raise InputError(f"{names[j]} repeats r{names[i][1:]}. Give each source once.")


def _check_reference_count(count: int) -> None:
    if not 1 <= count <= MAX_REFERENCES:
        raise InputError(f"Scores need 1 to {MAX_REFERENCES} references, not {count}. Give one per source.")

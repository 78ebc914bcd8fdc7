"""Find the channels that are not microphones: silent ones, copies, mixdowns and processed outputs."""

import numpy as np

from bsscore.dsp.coherence import BlockSpectra
from bsscore.dsp.levels import Levels, pool_frames
from bsscore.util.arrays import Real
from bsscore.util.errors import InputError

_SILENT_POWER = 1e-10  # relative to the strongest channel; below it, a channel is always silent
_LOW_POWER, _MIN_CORRELATION = 1e-3, 0.05  # a channel below both thresholds contains only noise
_DUPLICATE_CORRELATION = 1 - 1e-6  # microphones 1 cm apart stay far below it
_LEVEL_FRAMES = 25  # over which the channels' levels are compared
_MIN_GAIN_SPREAD_DB = 1.5  # the interquartile range of a processed channel's gain
_MIN_PREDICTION_CORRELATION = 0.8
_MIXDOWN_EIGENVALUE_RATIO, _MAX_WEIGHT_SPREAD = 3e-3, 0.02
_MAX_NOISE_FLUCTUATION = 1.5  # the largest power of stationary noise, relative to the median
_MIN_NOISE_FRAMES = 101  # a shorter recording is too short to tell


def select_usable_channels(covariance: Real) -> tuple[list[int], dict[int, int], list[str]]:
    """Return the channels that are neither silent nor copies, the original of each copy, and notes.

    covariance: (n_channels, n_channels). Raises InputError if fewer than 2 channels are usable.
    """
    power = covariance.diagonal()
    if power.max() < 1e-60:
        raise InputError("The recording is silent. Check that you chose the right file and channels.")
    deviation = np.sqrt(np.maximum(power, power.max() * _SILENT_POWER))
    correlation = np.abs(covariance) / np.outer(deviation, deviation) - np.eye(len(power))
    channels: list[int] = []
    duplicates, problems = {}, []
    for channel, relative_power in enumerate(power / power.max()):
        originals = [other for other in channels if correlation[channel, other] > _DUPLICATE_CORRELATION]
        if relative_power < _SILENT_POWER or (
            relative_power < _LOW_POWER and correlation[channel].max() < _MIN_CORRELATION
        ):
            problems.append(f"Channel {channel + 1} is silent")
        elif originals:
            duplicates[channel] = originals[0]
            problems.append(f"Channel {channel + 1} is a copy of channel {originals[0] + 1}")
        else:
            channels.append(channel)
    if len(channels) < 2:
        kind = "dual mono" if "copy" in problems[0] else "in effect mono"
        raise InputError(f"{problems[0]}: the recording is {kind}. Separation needs 2 different microphones.")
    return channels, duplicates, [f"{problem}, and was excluded." for problem in problems]


def find_level_outliers(levels: Levels) -> list[int]:
    """Return the channels whose level varies against the others', while theirs agree."""
    power = pool_frames(levels.power, _LEVEL_FRAMES)
    power = power[:, (power > 0).all(axis=0)]
    if len(power) < 3 or power.shape[1] < 8:
        return []
    levels_db = 10 * np.log10(power)
    levels_db -= np.median(levels_db, axis=1, keepdims=True)
    spreads_db = np.array([_compute_spread(levels_db - level_db) for level_db in levels_db])
    spreads_db = np.sort(spreads_db, axis=1)[:, (len(power) + 1) // 2 - (len(power) % 2)]
    threshold_db = max(_MIN_GAIN_SPREAD_DB, 1.5 * np.median(spreads_db))
    outliers: list[int] = np.flatnonzero(spreads_db > threshold_db).tolist()
    return outliers


def has_gain_control(spectra: BlockSpectra, channel: int, microphones: list[int]) -> bool:
    """Return whether `channel` is a fixed filter of `microphones` with a gain that varies between blocks."""
    values = spectra.values[:, spectra.select_band(100, 4000)]
    target, inputs = values[:, :, [channel]], values[:, :, microphones]
    # Both have unit power in each block, so that the filter is independent of the gain.
    norms = [
        np.sqrt((np.abs(part) ** 2).sum(axis=(1, 2, 3), keepdims=True)) + 1e-10 for part in (target, inputs)
    ]
    target, inputs = target / norms[0], inputs / norms[1]
    covariance = (inputs @ inputs.conj().swapaxes(2, 3)).sum(axis=0)
    covariance += 1e-6 * np.abs(covariance).mean() * np.eye(len(microphones)) + 1e-20
    prediction = (target @ inputs.conj().swapaxes(2, 3)).sum(axis=0) @ np.linalg.pinv(covariance) @ inputs
    power = (np.abs(prediction) ** 2).sum(axis=(1, 2, 3)) + 1e-20
    product = (target * prediction.conj()).real.sum(axis=(1, 2, 3))
    is_predicted = product > _MIN_PREDICTION_CORRELATION * np.sqrt(power)
    gains = (product / power * (norms[0] / norms[1]).ravel())[is_predicted]
    return bool(is_predicted.mean() > 0.5 and _compute_spread(20 * np.log10(gains)) > _MIN_GAIN_SPREAD_DB)


def find_mixdown_channel(spectra: BlockSpectra) -> int | None:
    """Return the channel that is a delayed, weighted sum of the others, with no noise of its own, or None."""
    covariance = spectra.covariance[:, spectra.select_band(300, 7000)][:, ::8].sum(
        axis=0, dtype=np.complex128
    )
    n_channels, n_frames = covariance.shape[1], len(spectra.values) * spectra.values.shape[3]
    if n_channels < 3 or n_frames < 4 * n_channels:
        return None
    if np.abs(covariance.imag).sum() <= 0.02 * np.abs(covariance.real).sum():
        return None  # in an instantaneous mixture, any channel may be a sum of the others
    gains = np.sqrt(np.einsum("fmm->m", covariance).real) + 1e-20
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(gains, gains))
    weights = np.abs(eigenvectors[..., 0])
    # Microphones without noise and reflections are dependent too, but with weights that vary with frequency.
    is_dependent = np.mean(eigenvalues[:, 0] < _MIXDOWN_EIGENVALUE_RATIO * eigenvalues[:, 1]) > 0.5
    if not is_dependent or _compute_spread(weights.T).max() > _MAX_WEIGHT_SPREAD:
        return None
    weights = np.median(weights, axis=0)
    return int(np.flatnonzero(weights > 0.9 * weights.max())[-1])


def check_for_sources(levels: Levels, spectra: BlockSpectra) -> None:
    """Raise InputError if every channel is stationary noise that is uncorrelated with the others."""
    if levels.power.shape[1] < _MIN_NOISE_FRAMES:
        return
    power = pool_frames(levels.step_power[:, levels.power.any(axis=0)], _LEVEL_FRAMES)
    if not power.size or np.any(power.max(axis=1) > _MAX_NOISE_FLUCTUATION * np.median(power, axis=1)):
        return
    first, second = np.triu_indices(len(power), 1)
    n_frames = len(spectra.values) * spectra.values.shape[3]
    # Without a source, each of these is exponentially distributed with a mean of about 1.
    statistics = n_frames * np.abs(spectra.pooled_coherence[2:, first, second]) ** 2
    if statistics.mean(axis=0).max() < 1.5 and statistics.max() < min(25, 0.8 * n_frames):
        raise InputError(
            "No source was found: the channels contain only stationary noise that is uncorrelated between "
            "them. Check that you chose the right file and channels, and that the microphones were on."
        )


def _compute_spread(values: Real) -> Real:
    """Return the interquartile range along the last axis."""
    spread: Real = np.subtract(*np.quantile(values, [0.75, 0.25], axis=-1))
    return spread

"""Images of a separation's model (switching states, beam patterns, NMF), and a consistency example."""

from dataclasses import dataclass

import numpy as np

from bsscore.dsp.geometry import compute_angle_between_deg, compute_steering_vectors, find_line_axis_deg
from bsscore.separation.result import Separation
from bsscore.stft import Stft
from bsscore.util.arrays import Complex, Integer, Real
from bsscore.util.errors import InputError

# The maximum image size, which bounds the rendering cost for any recording and window length.
MAX_ROWS, MAX_COLUMNS = 260, 640
AZIMUTH_STEP_DEG = 1.5


@dataclass(frozen=True, eq=False)
class Image:
    """A two-dimensional array with its axis coordinates."""

    values: Real  # shape (n_rows, n_columns)
    x: Real  # column coordinates, shape (n_columns,)
    y: Real  # row coordinates, shape (n_rows,)


def to_decibels(power: Real) -> Real:
    """Return 10 log10(`power`), of the same shape. Zero is floored at the smallest normal float32.

    >>> to_decibels(np.array([1.0, 100.0])).tolist()
    [0.0, 20.0]
    """
    level_db: Real = 10 * np.log10(np.maximum(power, np.finfo(np.float32).tiny))
    return level_db


def compute_switch_image(
    separation: Separation, start_s: float, stop_s: float, max_frequency_hz: float = np.inf
) -> Image:
    """Return the switching state (numbered from 1) over time (x, s) and frequency (y, Hz).

    States are categorical, so a large image is subsampled instead of pooled.
    separation: must have `states`.
    start_s, stop_s, max_frequency_hz: the time range and the maximum frequency.
    """
    assert separation.states is not None
    assert separation.frequencies_hz is not None
    times_s = _compute_frame_times_s(separation, separation.states.shape[1])
    first_frame, last_frame = np.searchsorted(times_s, (start_s, stop_s)).clip(1, len(times_s))
    frames = first_frame - 1 + _subsample_indices(last_frame - first_frame + 1, MAX_COLUMNS)
    bins = _subsample_indices(int((separation.frequencies_hz <= max_frequency_hz).sum()), MAX_ROWS)
    return Image(
        separation.states[np.ix_(bins, frames)] + 1.0, times_s[frames], separation.frequencies_hz[bins]
    )


def compute_state_fractions(separation: Separation) -> Real:
    """Return the fraction of time-frequency points in each of `separation.states`, shape (n_states,)."""
    assert separation.states is not None
    return np.array([np.mean(separation.states == n) for n in range(int(separation.states.max()) + 1)])


def compute_beam_pattern(separation: Separation, mic_positions_m: Real, source: int, state: int = 0) -> Image:
    """Return a demixing filter's plane-wave gain in dB, over azimuth (x, degrees) and frequency (y, Hz).

    0 dB is unit gain. For a line array, the azimuths span only its unambiguous half circle.
    separation: must have `filters`.
    mic_positions_m: one row per channel of the recording, including channels that the method did not use.
    source, state: zero-based indices of the filter.
    """
    assert separation.filters is not None
    assert separation.frequencies_hz is not None
    positions = mic_positions_m[list(separation.channels)]
    axis_deg = find_line_axis_deg(positions)
    first_deg, span_deg = (0, 360) if axis_deg is None else (axis_deg, 180)
    azimuths_deg = first_deg + np.linspace(0, span_deg, round(span_deg / AZIMUTH_STEP_DEG) + 1)
    bins = _subsample_indices(separation.filters.shape[1], MAX_ROWS)
    steering_vectors = (
        compute_steering_vectors(positions, azimuths_deg, separation.frequencies_hz[bins])
        * len(positions) ** 0.5
    )
    # Coefficients beyond n_mics are dereverberation taps on delayed frames, outside the direct path.
    filters = separation.filters[state, bins, source, : len(positions)]
    gain = np.abs(np.einsum("fam,fm->fa", steering_vectors, filters))
    return Image(to_decibels(gain**2), azimuths_deg, separation.frequencies_hz[bins])


def map_azimuth_to_pattern(image: Image, azimuth_deg: float) -> float:
    """Return the x coordinate in degrees of `azimuth_deg` in `image`, a result of `compute_beam_pattern`.

    An azimuth behind a line array is mirrored about the array axis.
    """
    first_deg = float(image.x[0])
    if image.x[-1] - first_deg > 180.5:
        return azimuth_deg % 360
    return first_deg + float(compute_angle_between_deg(azimuth_deg, first_deg))


def compute_nmf_images(separation: Separation, source: int) -> tuple[Image, Image]:
    """Return the NMF bases and activations of the zero-based `source`, in dB relative to their peaks.

    The bases are over basis number (x) and frequency (y, Hz); the activations over time (x, s) and basis
    number (y). To remove the scale ambiguity, each basis is normalised to a peak of 0 dB and its activation
    takes the gain. Bases are numbered from 1 by decreasing energy.
    separation: must have `bases` and `activations`.
    """
    assert separation.bases is not None
    assert separation.activations is not None
    assert separation.frequencies_hz is not None
    bases, activations = separation.bases[source], separation.activations[source]
    order = np.argsort(-bases.sum(axis=0) * activations.sum(axis=1))
    peaks_db = to_decibels(bases.max(axis=0))[order]
    basis_numbers = np.arange(1.0, len(order) + 1)
    times_s = _compute_frame_times_s(separation, activations.shape[1])
    bases_image = _max_pool_image(
        Image(to_decibels(bases[:, order]) - peaks_db, basis_numbers, separation.frequencies_hz)
    )
    levels_db = to_decibels(activations[order]) + peaks_db[:, None]
    return bases_image, _max_pool_image(Image(levels_db - levels_db.max(), times_s, basis_numbers))


@dataclass(frozen=True, eq=False)
class PermutationExample:
    """Kojima et al., Fig. 1: sources permuted per frequency bin, then projected to a consistent spectrogram.

    spectrograms: the original, the permuted and the projected one.
    """

    stft: Stft
    spectrograms: tuple[Complex, Complex, Complex]  # each of shape (n_bins, n_sources, n_frames)
    original: Real  # shape (n_samples, n_sources)
    permuted_signals: Real  # same shape: the inverse STFT of the permuted spectrogram

    @property
    def inconsistency(self) -> float:
        """The fraction of the permuted spectrogram's energy that the consistency projection removes."""
        _, permuted, projected = self.spectrograms
        return float((np.linalg.norm(permuted - projected) / np.linalg.norm(permuted)) ** 2)

    def compute_images(self, source: int, *, start_s: float, max_frequency_hz: float) -> list[Image]:
        """Return the three spectrograms of the zero-based `source`, in dB relative to the original's peak.

        start_s: the offset of the time axis (x, s).
        max_frequency_hz: the maximum of the frequency axis (y, Hz).
        """
        frequencies_hz = self.stft.frequencies_hz[self.stft.frequencies_hz <= max_frequency_hz]
        stage_levels_db = [
            to_decibels(np.abs(stage[: len(frequencies_hz), source]) ** 2) for stage in self.spectrograms
        ]
        times_s = start_s + self.stft.get_frame_times_s(stage_levels_db[0].shape[1])
        peak_db = to_decibels(np.abs(self.spectrograms[0]).max() ** 2)
        return [
            _max_pool_image(Image(level_db - peak_db, times_s, frequencies_hz))
            for level_db in stage_levels_db
        ]


def permute_bins(sources: Real, stft: Stft, *, fraction: float = 1.0, seed: int = 0) -> PermutationExample:
    """Apply an independent random source permutation to frequency bins of `stft.transform(sources)`.

    sources: shape (n_samples, n_sources).
    fraction: the probability that a bin gets a random permutation, 0 to 1.
    Raises InputError if n_sources < 2 or `sources` is all zeros.
    """
    if sources.shape[1] < 2 or not sources.any():
        raise InputError(
            "Permuting frequency bins requires at least two sources and a non-silent excerpt. "
            "Separate two or more sources, or choose another excerpt."
        )
    rng = np.random.default_rng(seed)
    original = stft.transform(sources)
    identity = np.tile(np.arange(sources.shape[1]), (len(original), 1))
    permutations = np.where(
        rng.random((len(original), 1)) < fraction, rng.permuted(identity, axis=1), identity
    )
    permuted = np.take_along_axis(original, permutations[:, :, None], axis=1)
    permuted_signals = stft.invert(permuted, len(sources))
    return PermutationExample(
        stft, (original, permuted, stft.transform(permuted_signals)), sources, permuted_signals
    )


def _compute_frame_times_s(separation: Separation, n_frames: int) -> Real:
    assert separation.frequencies_hz is not None
    assert separation.hop_s is not None
    window_length = round(separation.rate / separation.frequencies_hz[1])
    return Stft(separation.rate, window_length, round(separation.hop_s * separation.rate)).get_frame_times_s(
        n_frames
    )


def _subsample_indices(count: int, max_count: int) -> Integer:
    """Return at most `max_count` evenly spaced indices in range(count)."""
    return np.arange(0, count, -(-count // max_count))


def _max_pool_image(image: Image) -> Image:
    """Downsample `image` to at most MAX_ROWS by MAX_COLUMNS. Max pooling preserves narrow peaks."""
    rows, columns = _subsample_indices(len(image.y), MAX_ROWS), _subsample_indices(len(image.x), MAX_COLUMNS)
    values = np.maximum.reduceat(np.maximum.reduceat(image.values, rows, axis=0), columns, axis=1)
    return Image(values, image.x[columns], image.y[rows])

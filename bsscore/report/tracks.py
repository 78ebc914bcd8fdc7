"""Encodes signals for the viewer, as audio chunks and spectrogram tiles.

The cost of a chunk or a tile is independent of the recording's length.
"""

import math
import secrets
from collections import ChainMap
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from bsscore.audio import resample_audio
from bsscore.stft import Stft
from bsscore.util.arrays import Integer, Real

CHUNK_S = 5
WINDOW_MS = 64
MAX_FRAMES_PER_COLUMN = 2
TILE_DEPTH_DB = 100
ENVELOPE_POINTS = 400
MIN_PLAYBACK_RATE_HZ = 8000  # Web Audio need not support lower rates
_RESAMPLING_MARGIN = 32  # samples beyond each end of a chunk; longer than the interpolation filter
_BAND_FRAMES = 1000
_VISIBLE_DB, _LOUD_DB, _MIN_MODULATION_DB = 60, 30, 12  # stationary noise has a modulation of 8 dB


def get_upsampling(rate: int) -> int:
    """Return the integer factor by which audio at `rate` Hz is upsampled for playback."""
    return math.ceil(MIN_PLAYBACK_RATE_HZ / rate)


class Track:
    """A signal of shape (n_samples,), at `rate` Hz, with a random 128-bit `id`."""

    def __init__(self, signal: Real, rate: int) -> None:
        self.id = secrets.token_hex(16)
        self.signal = signal
        self.rate = rate

    @cached_property
    def envelope(self) -> Real:
        """The peak amplitude of each of `ENVELOPE_POINTS` equal segments."""
        starts = np.arange(ENVELOPE_POINTS) * len(self.signal) // ENVELOPE_POINTS
        maxima, minima = (extreme.reduceat(self.signal, starts) for extreme in (np.maximum, np.minimum))
        return np.maximum(maxima, -minima, dtype=np.float64)  # abs() would copy the signal

    @cached_property
    def peak(self) -> float:
        """The maximum absolute sample value."""
        return float(self.envelope.max())

    @property
    def normalised_envelope(self) -> list[float]:
        """The envelope divided by the peak, from 0 to 1."""
        return [round(height / (self.peak or 1), 2) for height in self.envelope.tolist()]

    @cached_property
    def band_hz(self) -> float:
        """The upper edge of the band that holds sound, with a margin. It is `rate / 2` unless well below it.

        A bin holds sound if it is within `_LOUD_DB` of the peak, or is within `_VISIBLE_DB` and varies more
        than stationary noise does.
        """
        stft = Stft.from_ms(self.rate, WINDOW_MS, WINDOW_MS / 2)
        starts = np.linspace(0, len(self.signal), _BAND_FRAMES).astype(int)
        levels_db = _to_decibels(self._compute_magnitudes(starts, stft))
        median_db, high_db = np.percentile(levels_db, [50, 99], axis=0)
        attenuation_db = high_db[2:].max() - high_db  # a DC offset is no sound
        is_modulated = (high_db - median_db > _MIN_MODULATION_DB) & (attenuation_db < _VISIBLE_DB)
        edge_hz = 1.2 * float(stft.frequencies_hz[is_modulated | (attenuation_db < _LOUD_DB)].max())
        return max(edge_hz, self.rate / 40) if edge_hz < 0.4 * self.rate else self.rate / 2

    def encode_chunk(self, index: int) -> bytes:
        """Return chunk `index`: `CHUNK_S` seconds of little-endian int16, with `peak` at full scale.

        The chunk's sample rate is `rate * get_upsampling(rate)`.
        """
        size, factor = CHUNK_S * self.rate, get_upsampling(self.rate)
        start = index * size
        samples = self.signal[start : start + size]
        if factor > 1 and len(samples):
            margin = min(start, _RESAMPLING_MARGIN)
            extended = self.signal[start - margin : start + size + _RESAMPLING_MARGIN]
            upsampled = resample_audio(extended, self.rate, factor * self.rate)
            samples = upsampled[factor * margin :][: factor * len(samples)]
        return bytes(np.rint((samples / (self.peak or 1)).clip(-1, 1) * 32767).astype("<i2"))

    def encode_tile(self, start: int, stop: int, n_columns: int, *, subtrahend: Track | None = None) -> bytes:
        """Return the spectrogram of samples `start` to `stop`, after subtracting `subtrahend` if given.

        The format is five little-endian int32 (start, stop, n_columns, n_bins, peak level in dB), then
        uint8 of shape (n_columns, n_bins), in dB below the peak. Each column is the maximum over up to
        `MAX_FRAMES_PER_COLUMN` frames.
        """
        stft = Stft.from_ms(self.rate, WINDOW_MS, WINDOW_MS / 2)
        frames_per_column = int(
            np.clip(np.ceil((stop - start) / n_columns / stft.hop), 1, MAX_FRAMES_PER_COLUMN)
        )
        n_frames = n_columns * frames_per_column
        starts = (start + (np.arange(n_frames) + 0.5) * (stop - start) / n_frames).astype(int) - stft.hop
        magnitudes = self._compute_magnitudes(starts, stft, subtrahend)
        level_db = _to_decibels(magnitudes.reshape(n_columns, frames_per_column, -1).max(axis=1))
        peak_db = round(float(level_db.max()))
        attenuation_db: Integer = np.rint(peak_db - level_db).clip(0, TILE_DEPTH_DB).astype(np.uint8)
        return (
            np.array([start, stop, *attenuation_db.shape, peak_db], "<i4").tobytes()
            + attenuation_db.tobytes()
        )

    def _compute_magnitudes(self, starts: Integer, stft: Stft, subtrahend: Track | None = None) -> Real:
        """Shape (len(starts), n_bins)."""
        frames = self._extract_frames(starts, stft.length)
        if subtrahend is not None:
            frames -= subtrahend._extract_frames(starts, stft.length)
        frames *= stft.windows[0].astype(np.float32)
        return np.asarray(np.abs(fft.rfft(frames)))

    def _extract_frames(self, starts: Integer, length: int) -> Real:
        """Shape (len(starts), length). Frames that would cross an end of the signal are shifted inwards."""
        signal = self.signal if len(self.signal) >= length else np.pad(self.signal, (0, length))
        return np.asarray(
            sliding_window_view(signal, length)[starts.clip(0, len(signal) - length)], np.float32
        )


def _to_decibels(magnitudes: Real) -> Real:
    return np.asarray(20 * np.log10(np.maximum(magnitudes, np.finfo(np.float32).tiny)))


class TrackRegistry:
    """The tracks of one viewer, at `rate` Hz. It reuses those of `previous`, so they are not sent again."""

    def __init__(self, rate: int, *previous: TrackRegistry) -> None:
        self.rate = rate
        self._previous_tracks = ChainMap(
            *(other._tracks_by_buffer for other in previous if other.rate == rate)
        )
        self._tracks_by_buffer: dict[Any, Track] = {}

    def add(self, signal: Real) -> Track:
        """Return the track of `signal`, shape (n_samples,). Equal views of one buffer share a track."""
        # A track keeps its signal alive, so its address cannot be reused.
        buffer_key = (signal.ctypes.data, signal.shape, signal.strides, signal.dtype)
        if buffer_key not in self._tracks_by_buffer:
            self._tracks_by_buffer[buffer_key] = self._previous_tracks.get(buffer_key) or Track(
                signal, self.rate
            )
        return self._tracks_by_buffer[buffer_key]

    def finalise(self) -> dict[str, Track]:
        """Release the previous tracks that were not added again, and return the others by id."""
        self._previous_tracks = ChainMap()
        return {track.id: track for track in self._tracks_by_buffer.values()}

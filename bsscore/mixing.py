"""Convolutive mixing of dry sources with measured or simulated impulse responses."""

import math
from collections.abc import Callable, Sequence

import numpy as np
lazy from scipy.signal import butter, oaconvolve, sosfilt  # slow to import, and most commands never simulate

from bsscore.audio import resample_audio
from bsscore.dsp.geometry import check_azimuths, check_positions, is_ambisonic
from bsscore.room import NOISE_BLOCK_SAMPLES, generate_diffuse_noise
from bsscore.scene import Scene
from bsscore.util.arrays import Real
from bsscore.util.errors import InputError
from bsscore.util.limits import check_memory, check_size
from bsscore.util.text import format_count
from bsscore.util.threads import run_in_parallel
from bsscore.util.validation import MAX_MICROPHONES

Audio = tuple[Real, int]  # shape (n_samples,) or (n_samples, n_channels), and Hz, as from read_audio
Seed = int | Sequence[int]

MAX_SOURCES = 8
MIC_COUNT_RANGE = (2, MAX_MICROPHONES)
RATE_RANGE_HZ = (8000, 96000)
SNR_RANGE_DB = (-20.0, 80.0)
MIN_SECONDS = 0.5
MAX_RESPONSE_S = 20.0
PEAK_AMPLITUDE = 0.7
SEGMENT_SAMPLES = 2**19  # length of one convolution segment
SENSOR_NOISE_RATIO = 0.05  # RMS of the uncorrelated sensor noise relative to the ambient noise


def estimate_mixing_bytes(n_samples: int, n_mics: int, n_sources: int) -> int:
    """Return a simulation's peak memory in bytes: source images, mixture, noise and longest responses."""
    return 4 * n_samples * (n_mics * (n_sources + 6) + n_sources + 8) + 350 * 2**20


def check_mic_count(n_mics: int) -> None:
    """Raise InputError if `n_mics` is outside `MIC_COUNT_RANGE`."""
    if not MIC_COUNT_RANGE[0] <= n_mics <= MIC_COUNT_RANGE[1]:
        raise InputError("Cannot simulate {} microphones. Give {} to {}.".format(n_mics, *MIC_COUNT_RANGE))


def resolve_scene_size(
    dry: Sequence[Audio], n_mics: int, seconds: float | None, rate: int | None
) -> tuple[int, int]:
    """Return the (n_samples, rate) of a scene with `n_mics` channels that is mixed from `dry`.

    seconds: duration; None for that of the longest source.
    rate: Hz; None for the highest among the sources, clipped to `RATE_RANGE_HZ`.
    Raises InputError if a source is transposed, or a count, the rate, the size or the memory is over a limit.
    """
    if not 1 <= len(dry) <= MAX_SOURCES:
        raise InputError(f"There are {len(dry)} dry sources. Give 1 to {MAX_SOURCES}.")
    for number, (samples, _) in enumerate(dry, start=1):
        if samples.ndim == 2 and samples.shape[1] > len(samples):
            raise InputError(f"Dry source {number} has more channels than samples. Give its transpose.")
    check_mic_count(n_mics)
    if rate is None:
        rate = int(np.clip(max(source_rate for _, source_rate in dry), *RATE_RANGE_HZ))
    if not RATE_RANGE_HZ[0] <= rate <= RATE_RANGE_HZ[1]:
        raise InputError(
            "A sample rate of {} Hz is out of range. Give {} to {} Hz.".format(rate, *RATE_RANGE_HZ)
        )
    if seconds is None:
        seconds = max(len(samples) / source_rate for samples, source_rate in dry)
    if not MIN_SECONDS <= seconds < math.inf:
        raise InputError(f"A scene cannot last {seconds:g} s. Make it at least {MIN_SECONDS:g} s long.")
    n_samples = round(seconds * rate)
    check_size(n_samples, n_mics)
    check_memory(estimate_mixing_bytes(n_samples, n_mics, len(dry)))
    return n_samples, rate


def mix_scene(
    dry: Sequence[Audio],
    responses: Sequence[Audio],
    *,
    mic_positions_m: Real | None = None,
    azimuths_deg: Sequence[float] | None = None,
    seconds: float | None = None,
    snr_db: float | None = 20,
    content: str | None = None,
    seed: Seed = 0,
    progress: Callable[[float], None] | None = None,
) -> Scene:
    """Convolve each dry source with its impulse response, and sum the source images and noise.

    dry: (samples, rate) per source. Multichannel sources are downmixed, and short ones zero-padded.
    responses: (samples, rate) per source, shape (n_taps, n_mics). Their rate becomes the scene's.
    mic_positions_m: shape (n_mics, 3). With positions the noise is diffuse, otherwise spatially white.
    azimuths_deg: one DOA per source, stored in the scene; requires `mic_positions_m`.
    seconds: duration; None for that of the longest source.
    snr_db: power of each source image relative to the noise; None for no noise.
    content: stored in the scene. seed: of the noise. progress: called with the completed fraction.
    Returns a Scene whose references are the source images, all of equal power.
    Raises InputError if a signal is silent or non-finite, or a parameter is inconsistent or out of range.
    """
    n_mics, rate = check_responses(responses, len(dry))
    n_samples, _ = resolve_scene_size(dry, n_mics, seconds, rate)
    if snr_db is not None and not SNR_RANGE_DB[0] <= snr_db <= SNR_RANGE_DB[1]:
        raise InputError(
            "An SNR of {:g} dB is out of range. Give {:g} to {:g} dB.".format(snr_db, *SNR_RANGE_DB)
        )
    positions = None if mic_positions_m is None else check_positions(mic_positions_m, n_mics)
    if azimuths_deg is not None:
        if positions is None or len(azimuths_deg) != len(dry):
            raise InputError(
                f"azimuths_deg has {format_count(len(azimuths_deg), 'direction')} and len(dry)={len(dry)}. "
                "It requires one direction per source, and the microphone positions (mic_positions_m)."
            )
        check_azimuths(azimuths_deg, positions)

    images = np.zeros((len(dry), n_samples, n_mics), np.float32)
    for n, (source, (response, _)) in enumerate(zip(dry, responses, strict=True)):
        if progress:
            progress(n / (len(dry) + 1))
        signal = _normalise_peak(_downmix_and_resample(source, rate, n_samples / rate), f"Dry source {n + 1}")
        _convolve_segments(signal, _normalise_peak(response, f"Impulse response {n + 1}"), out=images[n])
        rms = _compute_rms(images[n])
        if rms < 1e-6:
            raise InputError(
                f"Source {n + 1} does not reach the array before the end. Make the scene longer."
            )
        images[n] /= rms
    if snr_db is None:
        mixture = np.zeros_like(images[0])
    else:
        # A diffuse field is uncorrelated between ambisonic channels.
        noise_positions = None if positions is None or is_ambisonic(positions) else positions
        mixture = _generate_noise(noise_positions, images[0].shape, rate, np.random.default_rng(seed))
        mixture *= 10 ** (-snr_db / 20)
    for image in images:
        mixture += image
    gain = PEAK_AMPLITUDE / max(max(signal.max(), -signal.min()) for signal in (mixture, images))
    mixture *= gain
    images *= gain
    return Scene(
        name="simulated",
        samples=mixture,
        rate=rate,
        mic_positions_m=positions,
        azimuths_deg=None if azimuths_deg is None else tuple(map(float, azimuths_deg)),
        references=images,
        content=content,
    )


def check_responses(responses: Sequence[Audio], n_sources: int) -> tuple[int, int]:
    """Return the (n_mics, rate) common to `responses`, each of shape (n_taps, n_mics).

    Raises InputError unless there are `n_sources` responses of one rate and channel count, within the limits.
    """
    if not responses or len(responses) != n_sources:
        raise InputError(
            f"Got {format_count(n_sources, 'dry source')} and "
            f"{format_count(len(responses), 'impulse response')}. "
            "Give one response per source, with a channel per microphone."
        )
    layouts = [(response.shape[1] if response.ndim == 2 else 1, rate) for response, rate in responses]
    for number, ((response, rate), (n_mics, _)) in enumerate(zip(responses, layouts, strict=True), start=1):
        if not MIC_COUNT_RANGE[0] <= n_mics <= MIC_COUNT_RANGE[1]:
            raise InputError(
                f"Impulse response {number} has {format_count(n_mics, 'channel')}. "
                "Give it a channel per microphone, {} to {}.".format(*MIC_COUNT_RANGE)
            )
        if (n_mics, rate) != layouts[0]:
            raise InputError(
                f"Impulse response {number} has {n_mics} channels at {rate} Hz, and the first has "
                "{} at {} Hz. Use responses from one array, at one rate.".format(*layouts[0])
            )
        if len(response) > MAX_RESPONSE_S * rate:
            raise InputError(
                f"Impulse response {number} lasts {len(response) / rate:.0f} s. "
                f"Trim it to {MAX_RESPONSE_S:g} s or less."
            )
    return layouts[0]


def _downmix_and_resample(source: Audio, rate: int, seconds: float) -> Real:
    """Return the channel mean of at most the first `seconds` of `source` at `rate`, shape (n_samples,)."""
    samples, source_rate = source
    excerpt = np.asarray(samples[: math.ceil(seconds * source_rate)], dtype=np.float32)
    return resample_audio(excerpt if excerpt.ndim == 1 else excerpt.mean(axis=1), source_rate, rate)


def _normalise_peak(samples: Real, name: str) -> Real:
    samples = np.asarray(samples, dtype=np.float32)
    peak = np.abs(samples).max(initial=0)
    if not 0 < peak < np.inf:
        cause = "is silent for the length of the scene" if peak == 0 else "contains NaN or infinity"
        raise InputError(f"{name} {cause}. Use another file.")
    scaled: Real = samples / peak
    return scaled


def _convolve_segments(signal: Real, response: Real, out: Real) -> None:
    """Write `signal` convolved with `response` (n_taps, n_mics) to `out` (n_samples, n_mics), truncated."""
    segment_length = max(SEGMENT_SAMPLES, 4 * len(response))

    def convolve_segment(index: int) -> None:
        start, input_start = index * segment_length, max(0, index * segment_length - len(response) + 1)
        convolved = oaconvolve(signal[None, input_start : start + segment_length], response.T, axes=1)
        segment = convolved.T[start - input_start :][: min(segment_length, len(out) - start)]
        out[start : start + len(segment)] = segment

    run_in_parallel(
        convolve_segment, math.ceil(min(len(out), len(signal) + len(response) - 1) / segment_length)
    )


def _compute_rms(samples: Real) -> float:
    return math.sqrt(np.einsum("tm,tm->", samples, samples, dtype=np.float64) / samples.size)


def _generate_noise(
    positions: Real | None, shape: tuple[int, ...], rate: int, rng: np.random.Generator
) -> Real:
    """Draw ventilation-like noise of unit power: diffuse given `positions`, else spatially white."""
    noise = (
        rng.standard_normal(shape, dtype=np.float32)
        if positions is None
        else generate_diffuse_noise(positions, shape[0], rate, rng)
    )
    bandpass_sos = butter(1, (60, 600), "bandpass", fs=rate, output="sos").astype(np.float32)
    segments = np.array_split(noise, math.ceil(len(noise) / NOISE_BLOCK_SAMPLES))  # in place, to save memory
    state = np.zeros((len(bandpass_sos), 2, shape[1]), np.float32)
    for segment in segments:
        segment[:], state = sosfilt(bandpass_sos, segment, axis=0, zi=state)
    sensor_noise_rms = SENSOR_NOISE_RATIO * _compute_rms(noise)
    for segment in segments:
        segment += sensor_noise_rms * rng.standard_normal(segment.shape, dtype=np.float32)
    noise /= _compute_rms(noise)
    return noise

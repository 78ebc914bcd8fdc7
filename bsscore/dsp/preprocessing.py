"""Preprocessing for the methods: channel selection, normalisation, synchronisation and repair."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from bsscore.dsp import channel_selection
from bsscore.dsp.activity import merge_intervals
from bsscore.dsp.coherence import N_BLOCKS, BlockSpectra
from bsscore.dsp.damage import Damage, detect_damage
from bsscore.dsp.geometry import check_positions, compute_aperture_m, is_ambisonic
from bsscore.dsp.geometry_fit import calibrate_offsets_s, find_ambisonic_mismatch, find_geometry_mismatch
from bsscore.dsp.levels import Levels
from bsscore.dsp.repair import Gaps, erase_damage, find_gap_intervals, repair_damage
from bsscore.dsp.synchronisation import Clock, compute_block_spectra, estimate_clocks
from bsscore.kernels.launch import allocate_per_thread, launch_kernel, split_range
from bsscore.kernels.samples import accumulate_moments, normalise_samples
from bsscore.util.arrays import Real
from bsscore.util.errors import InputError
from bsscore.util.text import format_count
from bsscore.util.validation import check_array, to_full_scale

_CHUNK_SAMPLES = 264  # samples that are summed at a time
_MIN_CHECKED_S = 1  # a shorter recording has too few frames for the checks for faults
# The fraction of the recording in a channel's gaps, above which the channel is excluded:
_SPARE_GAP_FRACTION = 0.15  # if 3 channels remain, and enough for the method
_MAX_GAP_FRACTION = 0.75  # if 2 remain
_MIN_INTACT_S = 1


@dataclass(frozen=True, eq=False)
class Recording:
    """A validated, normalised recording. Channel indices refer to `original`."""

    samples: Real  # (samples, usable channels), float32, with zero mean and unit power
    rate: int
    scale: float  # multiplies `samples` back to the input's scale
    channels: tuple[int, ...]  # the usable channels
    duplicate_channels: dict[int, int]  # index of each duplicate -> index of the channel that it copies
    original: Real  # the input, on the scale of `to_full_scale`
    notes: tuple[str, ...]
    given_positions: Real | None  # (channels of `original`, 3), in metres
    requested_mic: int
    geometry_mismatch: str = ""  # why `given_positions` cannot be used
    clocks: dict[int, Clock] = field(default_factory=dict)  # of the channels that were resampled
    gaps: Gaps | None = None

    @property
    def positions(self) -> Real | None:
        """The usable channels' positions, (mics, 3) in metres; None if none were given or they do not fit."""
        if self.given_positions is None or self.geometry_mismatch:
            return None
        return self.given_positions[list(self.channels)]

    def require_positions(self) -> Real:
        """Return `positions`. Raises InputError, naming the cause, if it is None."""
        if (positions := self.positions) is None:
            raise InputError(
                self.geometry_mismatch or "Directions need the microphone positions. Pass mic_positions_m."
            )
        return positions

    @property
    def reference_mic(self) -> int:
        """`requested_mic` if it is usable, else the channel that it copies, else the nearest usable one."""
        mic, coordinates = (
            self.duplicate_channels.get(self.requested_mic, self.requested_mic),
            self.given_positions,
        )
        if coordinates is None:
            coordinates = np.arange(self.original.shape[1], dtype=float)[:, None]
        distances = np.linalg.norm(coordinates[list(self.channels)] - coordinates[mic], axis=1)
        return self.channels[int(distances.argmin())]

    @property
    def channel_clocks(self) -> list[Clock]:
        """The clock of each usable channel."""
        return [self.clocks.get(channel, Clock()) for channel in self.channels]

    @cached_property
    def levels(self) -> Levels:
        """The level statistics of `samples`."""
        return Levels.from_samples(self.samples, self.rate)

    @cached_property
    def spectra(self) -> BlockSpectra:
        """The spectra of some active blocks of `samples`."""
        clocks = dict.fromkeys(range(len(self.channels)), Clock())
        return compute_block_spectra(self.samples, self.rate, self.levels, clocks)


def preprocess_recording(
    samples: ArrayLike,
    rate: float,
    mic_positions_m: ArrayLike | None = None,
    reference_mic: int = 0,
    min_channel_count: int = 2,
) -> Recording:
    """Validate and normalise `samples`, and correct the faults that docs/faults.md lists.

    samples: (samples, channels). rate: sample rate, Hz. mic_positions_m: (channels, 2 or 3), or None.
    reference_mic: the channel whose time base is kept.
    min_channel_count: a partly damaged channel is repaired, not excluded, if fewer would remain.
    Raises InputError if `check_array` or `check_positions` does, a value is not finite, fewer than 2 channels
    are usable, or the recording contains no source.
    """
    array = to_full_scale(check_array(samples, rate))
    positions = None if mic_positions_m is None else check_positions(mic_positions_m, array.shape[1])
    values = np.require(array, np.float32 if array.itemsize <= 4 else np.float64, ["C", "A", "W", "E"])
    mean, covariance = _compute_moments(values)
    channels, duplicates, notes = channel_selection.select_usable_channels(covariance)
    rms = float(np.sqrt(covariance.diagonal()[channels].mean()))
    normalised = np.empty((len(array), len(channels)), np.float32)
    launch_kernel(
        normalise_samples, split_range(len(array)), values, np.array(channels), mean, 1 / rms, normalised
    )
    recording = Recording(
        normalised, int(rate), rms, tuple(channels), duplicates, array, tuple(notes), positions, reference_mic
    )
    del normalised, values
    if len(array) < _MIN_CHECKED_S * rate:
        return recording
    channel_selection.check_for_sources(recording.levels, recording.spectra)
    if positions is None or not is_ambisonic(positions):
        recording = _select_microphones(recording)
    damage = _detect_damage(recording)  # before resampling, which would smear it
    recording = _exclude_damaged_channels(recording, damage, min_channel_count)
    recording = _correct_samples(_anchor_clocks(recording), damage)
    return _check_geometry(recording)


def _compute_moments(array: Real) -> tuple[Real, Real]:
    """Return the mean and covariance of the samples that are not digital silence."""
    edges, size = split_range(len(array)), array.shape[1] + 1
    sums = np.zeros((len(edges), size, size))
    launch_kernel(
        accumulate_moments,
        edges,
        array,
        sums,
        scratch=allocate_per_thread(lambda: np.empty((size, _CHUNK_SAMPLES))),
    )
    if not np.isfinite(sums).all() or sums.max() > 1e60:
        sample, channel = np.argwhere(~(np.abs(array) < 1e25))[0] + 1
        raise InputError(
            f"Channel {channel} holds NaN or an infinite or huge value, first at sample {sample}. "
            "Repair or remove those samples."
        )
    lower = sums.sum(axis=0) / max(sums[:, -1, -1].sum(), 1)
    mean = lower[-1, :-1]
    covariance = (lower + np.tril(lower, -1).T)[:-1, :-1] - np.outer(mean, mean)
    is_varying = covariance.diagonal() > 1e-12 * mean**2  # a constant channel leaves only rounding error
    return mean, covariance * np.outer(is_varying, is_varying)


def _exclude_channels(recording: Recording, reasons: dict[int, str]) -> Recording:
    """reasons: the predicate of a note, by index into the columns of `recording.samples`."""
    if not reasons:
        return recording
    kept = [index for index in range(len(recording.channels)) if index not in reasons]
    notes = [
        f"Channel {recording.channels[index] + 1} {text}, and was excluded."
        for index, text in reasons.items()
    ]
    samples, power = recording.samples.take(kept, axis=1), recording.levels.power.mean(axis=1)
    rms = float(np.sqrt(power[kept].mean() / power.mean())) or 1.0
    samples /= rms
    return replace(
        recording,
        samples=samples,
        scale=recording.scale * rms,
        channels=tuple(recording.channels[index] for index in kept),
        notes=(*recording.notes, *notes),
    )


def _detect_damage(recording: Recording) -> list[Damage]:
    """Return the damage, with the channel indices of the input."""
    damage = detect_damage(recording.samples, recording.levels, recording.channel_clocks)
    return [replace(item, channel=recording.channels[item.channel]) for item in damage]


def _exclude_damaged_channels(recording: Recording, damage: list[Damage], min_count: int) -> Recording:
    fractions, reasons = np.zeros(len(recording.channels)), dict[int, str]()
    for index, channel in enumerate(recording.channels if damage else ()):
        gaps = find_gap_intervals([item for item in damage if item.channel == channel], recording.rate)
        fractions[index] = np.diff(gaps).sum() / len(recording.samples)
    for index in np.argsort(-fractions).tolist():
        n_remaining = len(fractions) - len(reasons) - 1
        is_spare = n_remaining >= max(3, min_count)
        if n_remaining >= 2 and fractions[index] > (_SPARE_GAP_FRACTION if is_spare else _MAX_GAP_FRACTION):
            reasons[index] = f"drops out for {fractions[index]:.0%} of the recording"
    return _exclude_channels(recording, reasons)


def _select_microphones(recording: Recording) -> Recording:
    """Estimate the channels' clocks, and exclude those that are unrelated to or derived from the others."""
    samples, rate, levels, n_channels = (
        recording.samples,
        recording.rate,
        recording.levels,
        len(recording.channels),
    )
    aperture_m = None if recording.positions is None else compute_aperture_m(recording.positions)
    clocks = estimate_clocks(samples, rate, levels, recording.spectra, aperture_m)
    if len(clocks) < 2:
        return recording
    reasons = {index: "shares no sound with the others" for index in range(n_channels) if index not in clocks}
    if outliers := [index for index in channel_selection.find_level_outliers(levels) if index in clocks]:
        spectra = compute_block_spectra(samples, rate, levels, clocks, 4 * N_BLOCKS)
        microphones = [position for position, index in enumerate(clocks) if index not in outliers]
        for position, index in enumerate(list(clocks)):
            is_testable = index in outliers and len(microphones) > 1
            if is_testable and channel_selection.has_gain_control(spectra, position, microphones):
                reasons[index] = "is a processed output, with a gain that varies against the microphones"
                del clocks[index]
    spectra = recording.spectra
    while True:
        if reasons or any(clock != Clock() for clock in clocks.values()):
            spectra = compute_block_spectra(samples, rate, levels, clocks)
        if (mixdown := channel_selection.find_mixdown_channel(spectra)) is None:
            break
        index = list(clocks)[mixdown]
        reasons[index] = "is a mix or a delayed copy of other channels"
        del clocks[index]
    by_channel = {recording.channels[index]: clock for index, clock in clocks.items() if clock != Clock()}
    return _exclude_channels(replace(recording, clocks=by_channel) if by_channel else recording, reasons)


def _anchor_clocks(recording: Recording) -> Recording:
    """Make the reference microphone the time base. With a geometry, keep the acoustic delays."""
    if not recording.clocks:
        return recording
    base = recording.clocks.get(recording.reference_mic, Clock())
    clocks = [Clock() if clock == base else clock.relative_to(base) for clock in recording.channel_clocks]
    by_channel = {
        channel: clock for channel, clock in zip(recording.channels, clocks, strict=True) if clock != Clock()
    }
    recording = replace(recording, clocks=by_channel)
    if (positions := recording.positions) is None or not by_channel:
        return recording
    spectra = compute_block_spectra(
        recording.samples, recording.rate, recording.levels, dict(enumerate(clocks)), 4 * N_BLOCKS
    )
    recorders = [
        np.array([other == clock for other in clocks]) for clock in dict.fromkeys(recording.clocks.values())
    ]
    offsets_s = calibrate_offsets_s(spectra, positions, recorders) if len(set(clocks)) < len(clocks) else None
    if offsets_s is None:
        mismatch = "The geometry cannot be used: the recorders' offset cannot be told from an acoustic delay."
        return replace(recording, geometry_mismatch=mismatch)
    offsets = offsets_s * recording.rate
    calibrated = {
        channel: replace(clock, offset=clock.offset + float(offset))
        for channel, clock, offset in zip(recording.channels, clocks, offsets, strict=True)
        if channel in recording.clocks
    }
    return replace(recording, clocks=calibrated)


def _correct_samples(recording: Recording, damage: list[Damage]) -> Recording:
    """Resample the channels to one clock and repair their damage, in place, and restore unit power."""
    samples, rate, channels = recording.samples, recording.rate, recording.channels
    damage = [item for item in damage if item.channel in channels]
    if not damage and not recording.clocks:
        return recording
    notes = _describe_clocks(recording) + _describe_damage(damage, rate)
    mapped = []
    for index, channel in enumerate(channels):
        items = [replace(item, channel=index) for item in damage if item.channel == channel]
        if (clock := recording.clocks.get(channel)) is not None:
            erase_damage(samples, items)
            samples[:, index] = clock.resample(samples[:, index])
            items = [
                replace(item, intervals=clock.map_intervals(item.intervals, len(samples))) for item in items
            ]
            items.append(Damage("dropout", index, clock.find_unrecorded_intervals(len(samples))))
        mapped += [item for item in items if item.n_samples]
    n_intact = len(samples) - np.diff(find_gap_intervals(mapped, rate)).sum()
    if n_intact < min(_MIN_INTACT_S * rate, len(samples) / 2):
        raise InputError(
            f"{' '.join(notes)} Only {n_intact / rate:.2g} s remain in which every channel is intact. "
            "Select other channels."
        )
    gaps = repair_damage(samples, rate, mapped)
    power = Levels.from_samples(samples, rate).power.mean() * len(samples) / n_intact
    rms = float(np.sqrt(power)) or 1.0
    for part in (samples, *gaps.removed):
        part /= rms
    return replace(recording, scale=recording.scale * rms, notes=(*recording.notes, *notes), gaps=gaps)


def _format_channels(channels: list[int]) -> str:
    return f"Channel{'s' * (len(channels) > 1)} {', '.join(str(channel + 1) for channel in channels)}"


def _describe_clocks(recording: Recording) -> list[str]:
    notes = []
    for clock in dict.fromkeys(recording.clocks.values()):
        channels = [channel for channel, other in recording.clocks.items() if other == clock]
        drift = f" and a clock drift of {1e6 * clock.drift:+.1f} ppm" * (clock.drift != 0)
        action = "Resampled to the clock of" if drift else "Aligned with"
        notes.append(
            f"{_format_channels(channels)}: another recorder, with an offset of "
            f"{1000 * clock.offset / recording.rate:+.1f} ms{drift}. "
            f"{action} channel {recording.reference_mic + 1}."
        )
    return notes


def _describe_damage(damage: list[Damage], rate: int) -> list[str]:
    notes = []
    for kind in dict.fromkeys(item.kind for item in damage):
        items = [item for item in damage if item.kind == kind]
        intervals = merge_intervals(np.concatenate([item.intervals for item in items]), 0)
        extent = format_count(len(intervals), kind)
        if kind == "clipping":
            extent = f"clipping in {format_count(sum(item.n_samples for item in items), 'sample')}"
        elif kind != "click":
            extent += f" of {np.diff(intervals).sum() / rate:.2g} s{' in all' * (len(intervals) > 1)}"
        action = "Estimated from the intact samples"
        if len(find_gap_intervals(items, rate)):
            action += ", and excluded from the fit"
        channels = _format_channels([item.channel for item in items])
        notes.append(f"{channels}: {extent}, from {intervals[0, 0] / rate:.2f} s. {action}.")
    return notes


def _check_geometry(recording: Recording) -> Recording:
    if (positions := recording.positions) is None:
        return recording
    if is_ambisonic(positions):
        cause = find_ambisonic_mismatch(recording.levels, positions)
    else:
        cause = find_geometry_mismatch(recording.spectra, positions, recording.channels)
    if not cause:
        return recording
    return replace(recording, geometry_mismatch=f"The geometry does not fit the recording: {cause}")

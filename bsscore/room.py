"""Shoebox room geometry and the simulation of room impulse responses."""

from dataclasses import dataclass

import numpy as np
lazy import pyroomacoustics as pra  # takes a second to import, which only a simulation should pay

from bsscore.dsp.geometry import (
    SPEED_OF_SOUND_M_S,
    check_azimuths,
    check_positions,
    find_line_axis_deg,
    is_ambisonic,
)
from bsscore.stft import Stft
from bsscore.util.arrays import Real
from bsscore.util.errors import InputError

SIDE_RANGE_M = (2.0, 50.0)
RT60_RANGE_S = (0.0, 5.0)
WALL_MARGIN_M = 0.1
MIC_MARGIN_M = 0.1
EARLY_REFLECTIONS_S = 0.08  # after the direct path; later reflections are modelled as a diffuse field
CROSSFADE_S = 0.02
NOISE_BLOCK_SAMPLES = 2**17


@dataclass(frozen=True, kw_only=True)
class Room:
    """Room, array and source geometry. The origin is a floor corner; sources are at the array's height.

    size_m: side lengths along x, y and z. rt60_s: reverberation time; 0 is anechoic.
    mic_positions_m: shape (n_mics, 3), with any origin. The centroid is translated to `array_at_m`.
    azimuths_deg, distances_m: one per source, relative to the array centroid.
    """

    size_m: tuple[float, float, float]
    rt60_s: float
    mic_positions_m: Real
    array_at_m: tuple[float, float, float]
    azimuths_deg: tuple[float, ...]
    distances_m: tuple[float, ...]

    def validate_geometry(self) -> None:
        """Raise InputError if the room cannot be simulated.

        Construction does not validate, so that an invalid room can still be plotted.
        """
        if not all(SIDE_RANGE_M[0] <= side <= SIDE_RANGE_M[1] for side in self.size_m):
            size = " x ".join(f"{side:g}" for side in self.size_m)
            raise InputError(
                "Room size_m is {} m. Give sides of {:g} to {:g} metres.".format(size, *SIDE_RANGE_M)
            )
        check_rt60(self.rt60_s)
        if not self.azimuths_deg or len(self.azimuths_deg) != len(self.distances_m):
            raise InputError(
                f"len(azimuths_deg)={len(self.azimuths_deg)} and len(distances_m)={len(self.distances_m)}. "
                "Give one direction and one distance for each source."
            )
        if min(self.distances_m) <= 0:
            raise InputError(
                f"A source distance (distances_m) is {min(self.distances_m):g} m. Give positive distances."
            )
        for kind, points in (("Microphone", self.mic_coordinates_m), ("Source", self.source_coordinates_m)):
            clearance_m = np.minimum(points, np.array(self.size_m) - points).min(axis=1)
            for number in np.flatnonzero(~(clearance_m >= WALL_MARGIN_M - 1e-9)) + 1:
                raise InputError(
                    f"{kind} {number} is outside the room or within {WALL_MARGIN_M:g} m of a wall. "
                    "Move it, or make the room larger."
                )
        for source, mic in np.argwhere(self.path_lengths_m < MIC_MARGIN_M) + 1:
            raise InputError(
                f"Source {source} is within {MIC_MARGIN_M:g} m of microphone {mic}. Move it further away."
            )
        positions = check_positions(self.mic_positions_m, len(self.mic_positions_m))
        if is_ambisonic(positions):
            raise InputError(
                "A simulated room has omnidirectional microphones. For AmbiX, use measured responses."
            )
        check_azimuths(self.azimuths_deg, positions)

    @property
    def mic_coordinates_m(self) -> Real:
        """Microphone positions in room coordinates, shape (n_mics, 3)."""
        positions: Real = self.mic_positions_m - self.mic_positions_m.mean(axis=0) + np.array(self.array_at_m)
        return positions

    @property
    def source_coordinates_m(self) -> Real:
        """Source positions in room coordinates, shape (n_sources, 3)."""
        angles = np.radians(self.azimuths_deg)
        unit_vectors = np.stack([np.cos(angles), np.sin(angles), np.zeros_like(angles)], axis=1)
        positions: Real = np.array(self.array_at_m) + np.array(self.distances_m)[:, None] * unit_vectors
        return positions

    @property
    def path_lengths_m(self) -> Real:
        """Direct-path lengths, shape (n_sources, n_mics)."""
        lengths: Real = np.linalg.norm(self.source_coordinates_m[:, None] - self.mic_coordinates_m, axis=2)
        return lengths


def check_rt60(rt60_s: float) -> None:
    """Raise InputError if `rt60_s` is outside `RT60_RANGE_S`."""
    if not RT60_RANGE_S[0] <= rt60_s <= RT60_RANGE_S[1]:
        raise InputError(
            "An RT60 of {:g} s is out of range. Give {:g} to {:g} seconds.".format(rt60_s, *RT60_RANGE_S)
        )


def create_random_room(
    mic_positions_m: Real,
    n_sources: int,
    rng: np.random.Generator,
    *,
    rt60_s: tuple[float, float],
    min_gap_deg: float,
) -> Room:
    """Draw a room from `rng`, with the array near its centre and `n_sources` 1 to 2 m beyond the array.

    mic_positions_m: shape (n_mics, 3). rt60_s: bounds of the uniformly distributed RT60.
    min_gap_deg: minimum azimuth difference between sources.
    Raises InputError if `rt60_s` is out of range or `min_gap_deg` is infeasible.
    """
    for limit_s in rt60_s:
        check_rt60(limit_s)
    extent_m = np.ptp(mic_positions_m, axis=0)
    size_m = rng.uniform((5.5, 5.5, 2.6), (8, 7, 3.5)) + 2 * extent_m.max()
    array_at_m = size_m / 2 + rng.uniform(-0.4, 0.4, 3)
    return Room(
        size_m=tuple(size_m),
        rt60_s=rng.uniform(min(rt60_s), max(rt60_s)),
        mic_positions_m=mic_positions_m,
        array_at_m=tuple(array_at_m),
        azimuths_deg=_draw_azimuths(find_line_axis_deg(mic_positions_m), n_sources, min_gap_deg, rng),
        distances_m=tuple(rng.uniform(1, 2, n_sources) + extent_m.max()),
    )


def _draw_azimuths(
    axis_deg: float | None, n_sources: int, min_gap_deg: float, rng: np.random.Generator
) -> tuple[float, ...]:
    """Draw azimuths at least `min_gap_deg` apart; for a linear array, on one side and 10° off endfire."""
    first_deg, span_deg = (
        (rng.uniform(0, 360), 360 - min_gap_deg) if axis_deg is None else (axis_deg + 10, 160)
    )
    free_range_deg = span_deg - (n_sources - 1) * min_gap_deg
    if not (min_gap_deg >= 1 and free_range_deg >= 0):
        max_gap_deg = 360 / n_sources if axis_deg is None else 160 / max(1, n_sources - 1)
        raise InputError(
            f"{n_sources} sources cannot be {min_gap_deg:g} degrees apart around this array. "
            f"Give a gap of 1 to {int(max_gap_deg)} degrees."
        )
    offsets_deg = np.sort(rng.uniform(0, free_range_deg, n_sources)) + min_gap_deg * np.arange(n_sources)
    return tuple(rng.permutation((first_deg + offsets_deg).round(1) % 360).round(1).tolist())


def generate_diffuse_noise(
    mic_positions_m: Real, n_samples: int, rate: int, rng: np.random.Generator
) -> Real:
    """Draw spherically isotropic white noise of unit power from `rng`.

    Two microphones at distance d have the diffuse-field coherence sin(kd) / kd.
    mic_positions_m: shape (n_mics, 3). rate: Hz. Returns float32, shape (n_samples, n_mics).
    """
    stft = Stft.from_ms(rate, 64, 16)
    mic_distances_m = np.linalg.norm(mic_positions_m[:, None] - mic_positions_m, axis=2)
    eigenvalues, eigenvectors = np.linalg.eigh(
        np.sinc(2 * stft.frequencies_hz[:, None, None] * mic_distances_m / SPEED_OF_SOUND_M_S)
    )
    # The symmetric matrix square root is smooth over frequency, so its impulse response is short.
    coherence_sqrt = (
        (eigenvectors * np.sqrt(eigenvalues.clip(0))[:, None]) @ eigenvectors.swapaxes(1, 2)
    ).astype(np.float32)
    noise = np.empty((n_samples, len(mic_distances_m)), np.float32)
    # Blocks bound the memory; the noise is white, so they need no overlap.
    for start in range(0, n_samples, NOISE_BLOCK_SAMPLES):
        white_noise = rng.standard_normal(
            (min(NOISE_BLOCK_SAMPLES, n_samples - start), len(mic_distances_m)), dtype=np.float32
        )
        # The matrix is real, so it applies to the real and imaginary parts separately.
        spectrogram = (coherence_sqrt @ stft.transform(white_noise).view(np.float32)).view(np.complex64)
        noise[start : start + NOISE_BLOCK_SAMPLES] = stft.invert(spectrogram, len(white_noise))
    return noise


def simulate_responses(room: Room, rate: int, rng: np.random.Generator) -> list[Real]:
    """Return one room impulse response per source at `rate` Hz, each of shape (n_taps, n_mics).

    The early part uses pyroomacoustics' image-source method. The image count grows with the cube of time,
    so the late part is diffuse noise from `rng` that decays at the RT60, which bounds the cost.
    pyroomacoustics' ray-traced tail ignores inter-microphone coherence, on which separation depends.
    Raises InputError if `room` is invalid.
    """
    room.validate_geometry()
    early_s = float(room.path_lengths_m.max()) / SPEED_OF_SOUND_M_S + EARLY_REFLECTIONS_S
    early_responses = _compute_image_source_responses(room, rate, early_s)
    if room.rt60_s == 0:
        return early_responses
    times_s = np.arange(round((early_s + room.rt60_s) * rate)) / rate
    crossfade = np.clip((times_s - early_s) / CROSSFADE_S + 1, 0, 1)[:, None]
    # 4 pi r^2 c / V image sources arrive per second, each with energy 1 / r^2 before wall absorption.
    level = np.sqrt(4 * np.pi * SPEED_OF_SOUND_M_S / (np.prod(room.size_m) * rate))
    envelope = level * 10 ** (-3 * times_s[:, None] / room.rt60_s)
    responses = []
    for early_response in early_responses:
        response = generate_diffuse_noise(room.mic_coordinates_m, len(times_s), rate, rng)
        response *= np.sqrt(crossfade) * envelope
        response[: len(early_response)] += np.sqrt(1 - crossfade[: len(early_response)]) * early_response
        responses.append(response)
    return responses


def _compute_image_source_responses(room: Room, rate: int, seconds: float) -> list[Real]:
    size_m = np.array(room.size_m)
    order, absorption = 0, 1.0
    if room.rt60_s > 0:
        order = int(np.ceil(SPEED_OF_SOUND_M_S * seconds * np.linalg.norm(1 / size_m))) + 2
        # Eyring's formula. Sabine's gives an absorption above 1 for a large room with a short RT60.
        reflections_per_s = SPEED_OF_SOUND_M_S * (1 / size_m).sum() / 2
        absorption = 1 - 10 ** (-6 / (room.rt60_s * reflections_per_s))
    shoebox = pra.ShoeBox(size_m, fs=rate, materials=pra.Material(absorption), max_order=order)
    shoebox.add_microphone_array(room.mic_coordinates_m.T)
    for position in room.source_coordinates_m:
        shoebox.add_source(position)
    shoebox.compute_rir()
    responses = np.zeros((len(room.source_coordinates_m), round(seconds * rate), len(room.mic_coordinates_m)))
    for mic, mic_responses in enumerate(shoebox.rir):
        for source, response in enumerate(mic_responses):
            responses[source, : len(response), mic] = response[: responses.shape[1]]
    return list(responses)

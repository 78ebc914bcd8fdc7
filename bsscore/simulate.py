"""Scene simulation in specified or random rooms."""

import io
import math
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bsscore.audio import read_audio
from bsscore.dsp.geometry import check_positions, line_array
from bsscore.mixing import Audio, Seed, check_responses, mix_scene, resolve_scene_size
from bsscore.room import Room, create_random_room, simulate_responses
from bsscore.samples import DRY_SOURCES, load_dry
from bsscore.scene import Scene, encode_scene_files
from bsscore.util.arrays import Real
from bsscore.util.errors import InputError
from bsscore.util.text import format_count


@dataclass(frozen=True)
class AudioFiles:
    """A lazily decoded sequence of the dry sources at `paths`, so that a corpus need not fit in memory."""

    paths: Sequence[Path]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Audio:
        return read_audio(self.paths[index])


def simulate_scene(
    dry: Sequence[Audio],
    room: Room,
    *,
    seconds: float | None = None,
    rate: int | None = None,
    snr_db: float | None = 20,
    content: str | None = None,
    seed: Seed = 0,
    progress: Callable[[float], None] | None = None,
) -> Scene:
    """Simulate the impulse responses of `room`, and mix the dry sources through them.

    dry: (samples, rate) per source, in the order of `room.azimuths_deg`.
    rate: Hz; None for the highest among the sources. seed: of the late reverberation and the noise.
    See `mix_scene` for the other parameters and the returned Scene.
    Raises InputError if `room` is invalid or has another source count, and as `mix_scene` does.
    """
    if len(dry) != len(room.azimuths_deg):
        raise InputError(f"len(dry)={len(dry)} must equal len(room.azimuths_deg)={len(room.azimuths_deg)}.")
    _, rate = resolve_scene_size(dry, len(room.mic_positions_m), seconds, rate)
    # A spawned generator keeps the late reverberation independent of the scene's noise.
    responses = simulate_responses(room, rate, np.random.default_rng(seed).spawn(1)[0])
    return mix_scene(
        dry,
        [(response, rate) for response in responses],
        mic_positions_m=room.mic_positions_m,
        azimuths_deg=room.azimuths_deg,
        seconds=seconds,
        snr_db=snr_db,
        content=content,
        seed=seed,
        progress=progress,
    )


def random_scene(
    seed: Seed,
    *,
    dry: Sequence[Audio] | AudioFiles | None = None,
    content: str = "speech",
    n_sources: int | None = None,
    mic_positions_m: Real | None = None,
    seconds: float = 10,
    rate: int = 16000,
    rt60_s: tuple[float, float] = (0.2, 0.4),
    snr_db: float | None = 20,
    min_gap_deg: float = 40,
) -> Scene:
    """Simulate random excerpts of randomly chosen dry sources at random positions in a random room.

    seed: determines every random choice.
    dry: candidate sources; None for the bundled ones of `content`. Short ones are looped.
    content: "speech" or "music". n_sources: None for 3, or all candidates if there are fewer.
    mic_positions_m: shape (n_mics, 3); None for a linear array of 3 with 4 cm spacing.
    seconds: duration. rate: Hz. rt60_s: bounds of the uniformly distributed RT60.
    snr_db: as in `mix_scene`. min_gap_deg: minimum azimuth difference between sources.
    Returns a Scene with references and DOAs. Raises InputError if a parameter is out of range.
    """
    positions = create_default_array(3) if mic_positions_m is None else mic_positions_m
    positions = check_positions(positions, len(positions))
    rng = np.random.default_rng(seed)
    excerpts = _draw_excerpts(rng, dry, content, n_sources, len(positions), seconds, rate)
    room = create_random_room(positions, len(excerpts), rng, rt60_s=rt60_s, min_gap_deg=min_gap_deg)
    return simulate_scene(
        excerpts, room, seconds=seconds, rate=rate, snr_db=snr_db, content=content, seed=seed
    )


def create_random_measured_scene(
    seed: Seed,
    *,
    responses: Sequence[Audio],
    dry: Sequence[Audio] | AudioFiles | None = None,
    content: str = "speech",
    n_sources: int | None = None,
    mic_positions_m: Real | None = None,
    seconds: float = 10,
    snr_db: float | None = 20,
) -> Scene:
    """Like `random_scene`, but each source is convolved with a different one of the measured `responses`.

    responses: candidate (samples, rate) pairs, shape (n_taps, n_mics). Returns a Scene without DOAs.
    """
    n_mics, rate = check_responses(responses, len(responses))
    rng = np.random.default_rng(seed)
    excerpts = _draw_excerpts(rng, dry, content, n_sources, n_mics, seconds, rate)
    return mix_scene(
        excerpts,
        _draw_without_replacement(responses, len(excerpts), "impulse response", rng),
        mic_positions_m=mic_positions_m,
        seconds=seconds,
        snr_db=snr_db,
        content=content,
        seed=seed,
    )


def encode_scene_zip(scene: Scene) -> bytes:
    """Return a ZIP archive that contains `scene` as the scene directory scene/."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for path, data in encode_scene_files(scene).items():
            archive.writestr(f"scene/{path}", data)
    return file.getvalue()


def create_default_array(n_mics: int) -> Real:
    """Return the default geometry of a random scene: a linear array with 4 cm spacing, shape (n_mics, 3)."""
    return line_array(n_mics, 0.04)


def _draw_without_replacement(
    candidates: Sequence[Audio] | AudioFiles, count: int, noun: str, rng: np.random.Generator
) -> list[Audio]:
    if not 1 <= count <= len(candidates):
        raise InputError(
            f"Cannot make {format_count(count, 'source')} from {format_count(len(candidates), noun)}. "
            f"Ask for 1 to {len(candidates)} sources, or give more files."
        )
    return [candidates[k] for k in rng.choice(len(candidates), count, replace=False)]


def _draw_excerpts(
    rng: np.random.Generator,
    dry: Sequence[Audio] | AudioFiles | None,
    content: str,
    n_sources: int | None,
    n_mics: int,
    seconds: float,
    rate: int,
) -> list[Audio]:
    if content not in DRY_SOURCES:
        raise InputError(f"content={content!r} is unknown. Choose from {', '.join(DRY_SOURCES)}.")
    candidates = [load_dry(name) for name in DRY_SOURCES[content]] if dry is None else dry
    chosen = _draw_without_replacement(
        candidates, min(3, len(candidates)) if n_sources is None else n_sources, "dry source", rng
    )
    resolve_scene_size(chosen, n_mics, seconds, rate)
    # Music stems use one start offset, so that they stay synchronised.
    start_fractions = np.full(len(chosen), rng.random()) if content == "music" else rng.random(len(chosen))
    return [
        _extract_excerpt(source, start_fraction, seconds)
        for source, start_fraction in zip(chosen, start_fractions, strict=True)
    ]


def _extract_excerpt(source: Audio, start_fraction: float, seconds: float) -> Audio:
    """Return `seconds` of `source`, looped if needed, from `start_fraction` of the largest valid offset."""
    samples, rate = source
    length = math.ceil(seconds * rate)
    start_index = int(start_fraction * max(0, len(samples) - length))
    return samples.take(np.arange(start_index, start_index + length), axis=0, mode="wrap"), rate

"""`bsscore simulate`: write random scenes as scene directories for `bsscore batch`."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

lazy import numpy as np
lazy from tqdm import tqdm

from bsscore.cli.options import add_array_options, number, resolve_array_positions
from bsscore.util.errors import InputError
from bsscore.util.text import format_count
lazy from bsscore.audio import audio_files, read_audio
lazy from bsscore.mixing import check_mic_count, check_responses
lazy from bsscore.scene import Scene, is_scene, read_scene, write_scene
lazy from bsscore.simulate import AudioFiles, create_default_array, create_random_measured_scene, random_scene
lazy from bsscore.util.staging import remove_abandoned_staging

MAX_SCENES = 100_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options to `parser`."""
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="parent of the scene directories")
    add("--count", type=int, default=10, metavar="N", help="number of scenes (10)")
    add("--seed", type=int, default=0, metavar="N", help="the same seed gives the same scenes (0)")
    add("--dry", nargs="+", metavar="FILE", help="candidate dry sources, or their directory (the samples)")
    add("--content", choices=("speech", "music"), default="speech", help="source type (speech)")
    add("--sources", type=int, metavar="N", help="sources in each scene (3, or as many as there are)")
    add("--seconds", type=number, default=10, metavar="S", help="duration of each scene (10)")
    add("--snr", type=number, default=20, metavar="DB", help="SNR of each source (20)")
    add("--no-noise", action="store_true", help="add no noise")
    add("--rt60", type=number, nargs="+", metavar="S", help="reverberation time, or a range of it (0.2 0.4)")
    add("--gap", type=number, metavar="DEGREES", help="minimum angle between two sources (40)")
    add("--rate", type=int, metavar="HZ", help="sample rate (16000)")
    add("--channels", type=int, metavar="N", help="microphones on the line or circle (3, in line 4 cm apart)")
    add(
        "--responses",
        nargs="+",
        metavar="FILE",
        help="measured impulse responses to choose from in place of simulated rooms, or their directory: "
        "a file per source position, with a channel per microphone",
    )
    add_array_options(parser)


def run(args: argparse.Namespace) -> None:
    """Simulate `args.count` scenes into `args.output`. Raises InputError if an option is invalid."""
    scene_directories = _resolve_scene_directories(args)
    common_arguments: dict[str, Any] = {
        "dry": args.dry and AudioFiles(audio_files(args.dry)),
        "content": args.content,
        "n_sources": args.sources,
        "seconds": args.seconds,
        "snr_db": None if args.no_noise else args.snr,
    }
    create_scene: Callable[[tuple[int, int]], Scene]
    if args.responses:
        responses = [read_audio(path) for path in audio_files(args.responses)]
        positions = resolve_array_positions(args, check_responses(responses, len(responses))[0])
        create_scene = partial(
            create_random_measured_scene, responses=responses, mic_positions_m=positions, **common_arguments
        )
    else:
        n_mics = 3 if args.channels is None else args.channels
        check_mic_count(n_mics)
        positions = resolve_array_positions(args, n_mics)
        if args.channels is not None and positions is not None and len(positions) != n_mics:
            raise InputError(f"The array has {len(positions)} microphones, not {n_mics}. Omit --channels.")
        room_arguments = {
            "rt60_s": args.rt60 and (args.rt60[0], args.rt60[-1]),
            "min_gap_deg": args.gap,
            "rate": args.rate,
        }
        create_scene = partial(
            random_scene,
            mic_positions_m=create_default_array(n_mics) if positions is None else positions,
            **common_arguments,
            **{name: value for name, value in room_arguments.items() if value is not None},
        )
    remove_abandoned_staging(args.output)
    missing = [index for index, directory in enumerate(scene_directories) if not is_scene(directory)]
    existing = sorted(set(range(args.count)).difference(missing))
    for index in sorted({*existing[:1], *existing[-1:]}):
        _check_same_scene(scene_directories[index], create_scene((args.seed, index)))
    for index in tqdm(missing, unit="scene", leave=False, disable=None):
        write_scene(create_scene((args.seed, index)), scene_directories[index])
    kept = f", and kept {len(existing)} from an earlier run" if existing else ""
    print(f"Wrote {format_count(len(missing), 'scene')} to {args.output}{kept}")


def _check_same_scene(directory: Path, expected: Scene) -> None:
    """Raise InputError unless `directory` has `expected`, so that a rerun never mixes two sets of options."""
    stored = read_scene(directory, with_references=False)
    tolerance = 1e-3 * np.abs(expected.samples).max()  # another processor rounds differently
    if stored.samples.shape != expected.samples.shape or not np.allclose(
        stored.samples, expected.samples, atol=tolerance
    ):
        raise InputError(
            f"{directory} already exists, and is not the scene that these options give. Repeat the earlier "
            "options, choose another directory with -o, or remove it."
        )


def _resolve_scene_directories(args: argparse.Namespace) -> list[Path]:
    """Validate the options before anything is written, and return the scene directories."""
    if not 1 <= args.count <= MAX_SCENES:
        raise InputError(f"--count is {args.count}. Give 1 to {MAX_SCENES}.")
    if args.seed < 0:
        raise InputError(f"--seed is {args.seed}. Give 0 or more.")
    if args.rt60 and len(args.rt60) > 2:
        raise InputError(f"--rt60 has {len(args.rt60)} values. Give one RT60, or a minimum and a maximum.")
    for option in ("rt60", "gap", "rate", "channels"):
        if args.responses and getattr(args, option) is not None:
            raise InputError(f"--{option} is for simulated rooms. Omit it with --responses.")
    return [args.output / f"scene-{number:03d}" for number in range(1, args.count + 1)]

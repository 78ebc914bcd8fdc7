"""Time the command line from a cold process, and its main steps in Python, on synthetic audio.

python -m benchmarks.command_line [PART...]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import threading
import time
import tracemalloc
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import soundfile

from benchmarks.timing import measure_min_time, print_timing
from bsscore import circle_array, find_directions
from bsscore.audio import read_audio
from bsscore.dsp.doa import compute_spatial_spectrum
from bsscore.metrics import Scorer
from bsscore.metrics.bss_eval import load_museval
from bsscore.scene import write_scene
from bsscore.setups import Setup
from bsscore.simulate import random_scene
from bsscore.sweep import Sweep

ROOT = Path(__file__).resolve().parents[1]
# seconds, microphones, rate
SIZES = (2, 2, 16000), (2, 16, 48000), (30, 3, 16000), (300, 3, 16000), (30, 8, 48000), (300, 8, 48000)


def make_command(
    *arguments: object, expected_status: int = 0, **environment: str
) -> Callable[[], list[float]]:
    """Return a function that runs `bsscore` and returns the peak resident MB of it and each descendant."""

    def run_command() -> list[float]:
        argv = [sys.executable, "-m", "bsscore", *map(str, arguments)]
        peaks_mb: dict[int, float] = {}
        with tempfile.TemporaryFile("w+") as log:
            process = subprocess.Popen(argv, cwd=ROOT, env=os.environ | environment, stdout=log, stderr=log)
            threading.Thread(
                target=monitor_peak_memory, args=(psutil.Process(process.pid), peaks_mb), daemon=True
            ).start()
            if process.wait() != expected_status:
                log.seek(0)
                sys.exit(log.read())
        return list(peaks_mb.values())

    return run_command


def monitor_peak_memory(process: psutil.Process, peaks_mb: dict[int, float]) -> None:
    """Record in `peaks_mb`, by PID, the peak resident MB of `process` and its descendants."""
    while process.is_running():
        with suppress(psutil.NoSuchProcess):
            for descendant in process, *process.children(recursive=True):
                peaks_mb[descendant.pid] = max(
                    peaks_mb.get(descendant.pid, 0), descendant.memory_info().rss / 1e6
                )
        time.sleep(0.1)


def time_first_run(directory: Path) -> None:
    """Time `separate` with an empty kernel cache."""
    write_scene(random_scene(0, seconds=30), directory / "scene")
    for method in "sr-swiva", "auto":
        argv, empty_cache = (
            ("separate", directory / "scene", "-o", directory / method, "-m", method),
            str(directory / f"{method}-cache"),
        )
        print_timing(
            f"separate, {method}, empty numba cache",
            measure_min_time(make_command(*argv, NUMBA_CACHE_DIR=empty_cache), 1),
            20,
        )


def time_commands(directory: Path) -> None:
    """Time each command on a 30 s scene, and the rejection of an oversized file."""
    scene, output_directory = directory / "scene", directory / "out"
    write_scene(random_scene(0, seconds=30), scene)
    print_timing("bsscore --help", measure_min_time(make_command("--help"), 5), 0.3)
    print_timing("bsscore methods", measure_min_time(make_command("methods")))
    for method, target_s in ("sr-swiva", 2), ("auto", None):
        separate_command = make_command(
            "separate", scene, "-o", output_directory, "--overwrite", "-m", method
        )
        print_timing(
            f"separate, {method}, 3 microphones, 30 s", measure_min_time(separate_command, 4), target_s
        )
    print_timing("evaluate, 3 sources, 30 s", measure_min_time(make_command("evaluate", output_directory)))

    soundfile.write(directory / "hour.wav", np.zeros((1, 8)), 48000, "PCM_16")
    with (directory / "hour.wav").open("r+b") as file:  # extend it as a sparse file
        size_bytes = 3600 * 48000 * 8 * 2
        file.seek(40)
        file.write(size_bytes.to_bytes(4, "little"))
        file.truncate(44 + size_bytes)
    oversized_command = make_command(
        "separate", directory / "hour.wav", "-o", directory / "none", expected_status=2
    )
    print_timing("reject an hour of 8 channels at 48 kHz", measure_min_time(oversized_command), 1)


def time_input_sizes(directory: Path) -> None:
    """Print the time and peak memory of `simulate`, `separate` and `evaluate` for each of SIZES."""
    for length_s, n_mics, rate in SIZES:
        with tempfile.TemporaryDirectory(dir=directory) as name:
            array = ("--channels", n_mics, "--radius", 0.05, "--sources", min(n_mics, 3))
            output_directory = Path(name, "out")
            for argv in (
                ("simulate", "-o", name, "--count", 1, "--seconds", length_s, "--rate", rate, *array),
                ("separate", Path(name, "scene-001"), "-o", output_directory, "-m", "iva"),
                ("evaluate", output_directory),
            ):
                started, peak_mb = time.perf_counter(), make_command(*argv)()[0]
                label = f"{argv[0]}, {length_s} s of {n_mics} microphones at {rate // 1000} kHz"
                print_timing(label, time.perf_counter() - started, remark=f"peak {peak_mb:.0f} MB")


def time_features(_: Path) -> None:
    """Time simulation, DOA estimation and a sweep in the running process."""
    for length_s, n_mics, rate in SIZES[:-1]:
        array, n_sources = circle_array(n_mics, 0.05), min(n_mics, 3)
        simulate = partial(
            random_scene, 0, n_sources=n_sources, mic_positions_m=array, seconds=length_s, rate=rate
        )
        scene, repeats = simulate(), 2 if length_s == 2 else 1
        sweep = Sweep(Setup(scene, "iva", {}), "iterations", (10, 50), n_seeds=2)
        functions: dict[str, Callable[[], object]] = {
            "simulate": simulate,
            "spatial spectrum": partial(compute_spatial_spectrum, scene.samples, rate, array),
            "find directions": partial(find_directions, scene.samples, rate, array),
            "sweep of 4 runs": partial(lambda sweep: list(sweep.run()), sweep),
        }
        for label, function in functions.items():
            print_timing(
                f"{label}, {length_s} s of {n_mics} microphones at {rate // 1000} kHz",
                measure_min_time(function, repeats),
            )


def time_decoding(directory: Path) -> None:
    """Time `read_audio` against soundfile."""
    rng = np.random.default_rng(0)
    for length_s in (2, 30, 300):
        samples = rng.integers(-3000, 3000, (length_s * 48000, 8), dtype=np.int16)
        for name, subtype in (("input.wav", "PCM_24"), ("input.flac", "PCM_16")):
            soundfile.write(directory / name, samples, 48000, subtype)
            bsscore_s = measure_min_time(partial(read_audio, directory / name))
            soundfile_s = measure_min_time(partial(soundfile.read, directory / name, dtype="float32"), 1)
            label = f"decode {subtype} {Path(name).suffix[1:].upper()}, 8 channels, {length_s} s at 48 kHz"
            print_timing(label, bsscore_s, remark=f"soundfile {soundfile_s:.3f} s")


def time_scoring(_: Path) -> None:
    """Time `Scorer` against museval."""
    rng, museval = np.random.default_rng(0), load_museval()
    for n_sources, length_s, rate in [
        (3, 2, 16000),
        (3, 30, 16000),
        (8, 30, 16000),
        (3, 300, 16000),
        (3, 300, 48000),
    ]:
        references = rng.standard_normal((n_sources, length_s * rate), dtype=np.float32)
        mixture = references.sum(axis=0)
        estimates = (references + 0.1 * mixture + 0.1 * references[:, ::-1]).T
        create_scorer = partial(Scorer, references, mixture)
        tracemalloc.start()
        scorer = create_scorer()
        scorer.score(estimates)
        peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        label, remark = f"{n_sources} sources, {length_s} s at {rate // 1000} kHz", ""
        if n_sources * length_s <= 90:
            signals = references.astype(float), estimates.T.astype(float)
            museval_s = measure_min_time(
                partial(museval.bss_eval, *signals, np.inf, np.inf, compute_permutation=True), 1
            )
            remark = f"museval {museval_s:.3f} s"
        print_timing(
            f"score {label}: once per scene",
            measure_min_time(create_scorer, 1),
            remark=f"peak {peak_mb:.0f} MB",
        )
        print_timing(
            f"score {label}: per separation",
            measure_min_time(partial(scorer.score, estimates)),
            remark=remark,
        )


def run_parts(description: str | None, **parts: Callable[[Path], None]) -> None:
    """Run the parts that the command line selects, by default all, each in a temporary directory."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(parts)} (default: all)")
    selected = parser.parse_args().parts or parts
    if unknown := set(selected) - set(parts):
        parser.error(f"PART={min(unknown)!r} must be one of {', '.join(parts)}")
    for name in selected:
        with tempfile.TemporaryDirectory() as directory:
            parts[name](Path(directory))


if __name__ == "__main__":
    run_parts(
        __doc__,
        first_run=time_first_run,
        commands=time_commands,
        sizes=time_input_sizes,
        features=time_features,
        decoding=time_decoding,
        scoring=time_scoring,
    )

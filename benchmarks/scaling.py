"""Time and peak memory over lengths, arrays, rates and states, on synthetic rooms.

python -m benchmarks.scaling [--longest]
"""

import argparse
import time
import tracemalloc
from typing import Any

import numpy as np

from bsscore import circle_array, separate
from bsscore.audio import resample_audio
from bsscore.separation.api import compile_kernels
from bsscore.simulate import random_scene
from bsscore.stft import Stft


def make_recording(seconds: int, n_mics: int, rate: int) -> np.ndarray:
    """Return a looped 10 s scene plus non-repeating white noise, shape (n_samples, n_mics)."""
    scene = random_scene(0, n_sources=min(n_mics, 3), mic_positions_m=circle_array(n_mics, 0.05))
    samples = np.resize(
        resample_audio(scene.samples, scene.rate, rate).astype(np.float32), (seconds * rate, n_mics)
    )
    for block in np.array_split(samples, seconds):
        block += np.random.default_rng().standard_normal(block.shape, np.float32) * 0.03 * scene.samples.std()
    return samples


def measure_separation(samples: np.ndarray, rate: int, method: str, **settings: Any) -> tuple[float, float]:
    """Print and return the seconds and the peak allocated MB, including `samples`."""
    tracemalloc.start()
    started = time.perf_counter()
    result = separate(samples, rate, method, **settings)
    seconds, peak_mb = (
        time.perf_counter() - started,
        (tracemalloc.get_traced_memory()[1] + samples.nbytes) / 1e6,
    )
    tracemalloc.stop()
    if seconds < 1:  # tracing slows short runs
        seconds = separate(samples, rate, method, **settings).seconds
    line = (
        f"{method:9}{len(samples) // rate:4} s {samples.shape[1]:3} mics {rate // 1000} kHz {settings or ''}"
    )
    line = f"{line:56}{seconds:8.3f} s {peak_mb:6.0f} MB"
    if method != "auto":
        stft = Stft.from_ms(rate, result.settings["window_ms"], result.settings["hop_ms"])
        spectrogram_mb = 8e-6 * stft.n_bins * stft.count_frames(len(samples)) * samples.shape[1]
        line += f" (target {4 * spectrogram_mb + 300:.0f})"
    print(line, flush=True)
    return seconds, peak_mb


def main() -> None:
    """Measure each method on each recording size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--longest", action="store_true", help="only auto on 10 minutes of 8 channels at 48 kHz"
    )
    compile_kernels()
    if parser.parse_args().longest:
        measure_separation(make_recording(600, 8, 48000), 48000, "auto")
        print("Targets: 600 s, 8000 MB")
        return
    methods: dict[str, dict[str, Any]] = {"iva": {}, "swiva": {}, "ilrma": {"iterations": 50}, "auto": {}}
    short, medium, long = (make_recording(seconds, 3, 16000) for seconds in (2, 30, 300))
    for method, settings in methods.items():
        measure_separation(short, 16000, method, **settings)
        medium_result, long_result = (
            measure_separation(samples, 16000, method, **settings) for samples in (medium, long)
        )
        time_ratio, memory_ratio = np.divide(long_result, medium_result)
        print(
            f"  ten times the length: {time_ratio:.1f}x the time, {memory_ratio:.1f}x the memory (target 12)"
        )
    measure_separation(medium, 16000, "swiva", n_states=4)
    for n_mics, rate in (2, 16000), (5, 16000), (8, 16000), (16, 16000), (5, 48000):
        samples = make_recording(20, n_mics, rate)
        for method, settings in methods.items():
            measure_separation(samples, rate, method, **settings)


if __name__ == "__main__":
    main()

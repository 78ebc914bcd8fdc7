"""Time a whole `separate()` call against the peers' iterations alone, in one process.

python -m benchmarks.speed SPEECH3_SCENE SPEECH4_SCENE MUSIC_SCENE CIRCLE_SCENE
python -m benchmarks.speed SCENE ... --seconds S ...

A peer's iterations all cost the same, so it runs 10 (pyroomacoustics) or 2 (ssspy), scaled up to 50.
--seconds truncates or loops the scenes to those lengths, and only compares with the peers.
"""

import argparse
import time
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.peers import time_peer_iteration
from benchmarks.timing import measure_min_time
from bsscore import Scene, read_scene, separate
from bsscore.separation.api import compile_kernels
from bsscore.stft import Stft
from bsscore.util.threads import set_thread_count

ITERATIONS = 50
# ISS is ssspy's fastest update.
PEERS = {
    "iva": ("pra auxiva", "ssspy AuxGaussIVA, ISS"),
    "ilrma": ("pra ilrma", "ssspy GaussILRMA, ISS"),
    "fastmnmf": ("pra fastmnmf2", "ssspy FastGaussMNMF"),
}
# The first third of our fastmnmf is IVA, so 75 iterations include 50 of FastMNMF.
SETTINGS: dict[str, dict[str, Any]] = {
    "iva": {"iterations": ITERATIONS},
    "ilrma": {"iterations": ITERATIONS, "n_bases": 10},
    "fastmnmf": {"iterations": 75, "n_bases": 8},
}


def time_separation(scene: Scene, method: str, repeats: int = 5, /, **settings: Any) -> float:
    """Return the minimum seconds of `repeats` calls of `separate`."""
    geometry: dict[str, Any] = {"mic_positions_m": scene.mic_positions_m, "azimuths_deg": scene.azimuths_deg}
    time.sleep(0.3)  # BLAS threads spin for a while after a peer has used them
    return measure_min_time(
        lambda: separate(scene.samples, scene.rate, method, **geometry, **settings), repeats
    )


def compare_with_peers(scene: Scene, method: str) -> dict[str, float]:
    """Print the speedup over each peer. Returns each peer's seconds for ITERATIONS iterations."""
    settings, n_mics = SETTINGS[method], scene.samples.shape[1]
    seconds = time_separation(replace(scene, mic_positions_m=None, azimuths_deg=None), method, **settings)
    stft = Stft.from_ms(scene.rate, 64, 32) if method == "iva" else Stft.from_ms(scene.rate, 256, 64)
    peers = {}
    for peer in PEERS[method]:
        if peer != "ssspy FastGaussMNMF" or n_mics == 2:  # with more it is far slower, and needs up to 40 GB
            iteration_count, n_bases = 10 if peer.startswith("pra") else 2, settings.get("n_bases", 0)
            peers[peer] = ITERATIONS * time_peer_iteration(
                peer, scene.samples, stft, iteration_count, n_bases
            )
    ratios = ", ".join(f"{peer} {peer_s:.2f} s = {peer_s / seconds:.0f}x" for peer, peer_s in peers.items())
    print(f"{method:9}{scene.name:12}{n_mics} mics  {seconds:.3f} s;  {ratios}", flush=True)
    return peers


def main() -> None:
    """Print the speedups over the peers, the cost of each option, and the speedup of two threads."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scenes", type=Path, nargs="+")
    parser.add_argument("--seconds", type=int, nargs="+")
    parser.add_argument("--methods", choices=PEERS, nargs="+", default=PEERS, help="with --seconds")
    args = parser.parse_args()
    if not args.seconds and len(args.scenes) != 4:
        parser.error(f"got {len(args.scenes)} scenes; give 4, or use --seconds")
    scenes = [read_scene(path) for path in args.scenes]
    compile_kernels()
    print("Targets: 10x the faster peer; 20x for iva up to 4 microphones")
    if args.seconds:
        for seconds, method, scene in product(args.seconds, args.methods, scenes):
            samples = np.resize(scene.samples, (seconds * scene.rate, scene.samples.shape[1]))
            compare_with_peers(replace(scene, name=f"{seconds} s", samples=samples), method)
        return
    speech3, speech4, music, circle = scenes
    for method in PEERS:
        for scene in music, speech3, speech4, circle:
            peers = compare_with_peers(scene, method)
            if scene is speech3 and method == "fastmnmf":
                auto_target_s = peers["pra fastmnmf2"] / 4
    print(f"auto on speech3: {time_separation(speech3, 'auto', 2):.2f} s (target {auto_target_s:.1f} s)")
    for scene, method, options, baseline, target in (
        (speech3, "sr-swiva", {}, "iva", "at most 3"),
        (music, "consistent-ilrma", {}, "ilrma", "at most 3"),
        (music, "odcr-ilrma", {}, "ilrma", "at most 1.5"),
        (circle, "sr-swiva", {"extraction": "on"}, "sr-swiva", "at most 0.33"),
    ):
        seconds, baseline_s = time_separation(scene, method, **options), time_separation(scene, baseline)
        print(
            f"{method} {options or ''} {seconds:.3f} s = {seconds / baseline_s:.2f} x {baseline} ({target})"
        )
    for scene, method in (speech3, "iva"), (speech4, "sr-swiva"), (music, "ilrma"), (speech3, "auto"):
        times = []
        for n_threads in 1, 2:
            set_thread_count(n_threads)
            times.append(time_separation(scene, method, 3))
        print(f"{method}, two threads against one: {times[0] / times[1]:.2f}x (target 1.7)")


if __name__ == "__main__":
    main()

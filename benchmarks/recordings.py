"""Score `auto` as users run it: given only the audio, on directories of scenes with references.

python -m benchmarks.recordings SUITE_DIR... [--count 10] [--directions] [--peer-time] [--hour]

The SDR is the images SDR at the first microphone. References are matched one to one, and a missed source
scores 0 dB. --peer-time also times pyroomacoustics' FastMNMF2 on each suite's first scene, over 5 of its 50
iterations. --hour instead repeats each suite's first scene for an hour, and reports time and peak memory.
"""

import argparse
import resource
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyroomacoustics as pra
from pystoi import stoi
from scipy.optimize import linear_sum_assignment

from benchmarks.peers import ITERATIONS
from bsscore import Scene, read_scene, separate
from bsscore.metrics.diarization import compute_der
from bsscore.separation.api import compile_kernels
from bsscore.stft import Stft

PEER_ITERATIONS, STOI_SECONDS = 5, 30


def score_scene(scene: Scene, *, with_directions: bool) -> dict[str, float]:
    """Return the mean SDR, whether the count is right, the run time, and STOI and DER where they apply."""
    assert scene.references is not None
    geometry: dict[str, Any] = {"mic_positions_m": scene.mic_positions_m, "azimuths_deg": scene.azimuths_deg}
    result = separate(scene.samples, scene.rate, **(geometry if with_directions else {}))
    references, outputs = scene.references[:, :, 0].astype(float), result.sources.astype(float)
    energies = np.einsum("nt,nt->n", references, references)[:, None]
    errors = energies - 2 * references @ outputs + np.einsum("tk,tk->k", outputs, outputs)
    sdr_db = 10 * np.log10(energies / errors)
    rows, columns = linear_sum_assignment(sdr_db, maximize=True)
    scores = {
        "SDR": sdr_db[rows, columns].sum() / len(references),
        "count right": float(outputs.shape[1] == len(references)),
        "seconds": result.seconds,
    }
    if scene.content == "speech":  # of the first source's start, since STOI is slow
        start = slice(STOI_SECONDS * scene.rate)
        scores["STOI"] = stoi(references[rows[0], start], outputs[start, columns[0]], scene.rate)
    if scene.activity:
        scores["DER"] = compute_der(scene.activity, result.activity)
    return scores


def time_peer(scene: Scene) -> float:
    """Return the seconds of FastMNMF2 with the true count and a window of 256 ms, scaled to `ITERATIONS`."""
    assert scene.references is not None
    x = Stft.from_ms(scene.rate, 256, 64).transform(scene.samples).transpose(2, 0, 1).astype(complex)
    seconds = []
    for n_iterations in 0, PEER_ITERATIONS:
        start_time = time.perf_counter()
        pra.bss.fastmnmf2(x, n_src=len(scene.references), n_iter=n_iterations)
        seconds.append(time.perf_counter() - start_time)
    return seconds[0] + (seconds[1] - seconds[0]) * ITERATIONS / PEER_ITERATIONS


def time_hour(directory: Path) -> str:
    """Describe a run on an hour of the scene in `directory`. The peak memory is the whole process's."""
    scene = read_scene(directory, with_references=False)
    result = separate(np.resize(scene.samples, (3600 * scene.rate, scene.samples.shape[1])), scene.rate)
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return f"{result.sources.shape[1]} sources, {3600 / result.seconds:.0f} x real time, {peak_gb:.2f} GB"


def main() -> None:
    """Print each suite's means, and its scenes' SDRs."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suites", type=Path, nargs="+")
    parser.add_argument("--count", type=int, default=10)
    for flag in "--directions", "--peer-time", "--hour":
        parser.add_argument(flag, action="store_true")
    args = parser.parse_args()
    compile_kernels()
    for suite in args.suites:
        directories = sorted(suite.iterdir())[: args.count]
        if args.hour:
            print(suite.name, time_hour(directories[0]))
            continue
        rows = [score_scene(read_scene(path), with_directions=args.directions) for path in directories]
        means = ", ".join(f"{name} {np.mean([row[name] for row in rows]):.3g}" for name in rows[0])
        print(f"{suite.name}: {means}; SDRs", *(f"{row['SDR']:.1f}" for row in rows), flush=True)
        if args.peer_time:
            print(f"  {time_peer(read_scene(directories[0])) / rows[0]['seconds']:.0f} x as fast as the peer")


if __name__ == "__main__":
    main()

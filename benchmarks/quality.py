"""Compare `auto` with the best pyroomacoustics method, on a directory of scenes with references.

python -m benchmarks.quality SCENES_DIR [--count 20] [--peer fastmnmf2:256 ...] [--cache DIR]

The peers take minutes per scene, so their outputs are cached in DIR. Without --peer, all three
methods run at all three window lengths, and the one with the highest mean SDR is reported.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from pystoi import stoi
from scipy.optimize import linear_sum_assignment

from benchmarks.peers import separate_with_pyroomacoustics
from bsscore import Scene, read_scene, separate
from bsscore.dsp.geometry import compute_angle_between_deg
from bsscore.metrics import Scorer
from bsscore.separation.permutation import match_directions
from bsscore.separation.result import Progress

PEERS = [f"{method}:{ms}" for method in ("auxiva", "ilrma", "fastmnmf2") for ms in (128, 256, 512)]


def compute_sdr_improvement(scene: Scene, outputs: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the mean improvement in images SDR, in dB, and the outputs in their best permutation."""
    assert scene.references is not None
    references = scene.references[:, :, 0].astype(np.float64)
    input_error = np.sum((references - scene.samples[:, 0]) ** 2, axis=1)
    improvements_db = 10 * np.log10(
        input_error[:, None] / np.sum((references[:, None] - outputs.T) ** 2, axis=2)
    )
    rows, best = linear_sum_assignment(improvements_db, maximize=True)
    return float(improvements_db[rows, best].mean()), outputs[:, best]


def load_peer_outputs(scene: Scene, peer: str, cache_directory: Path) -> np.ndarray:
    """Return the outputs of `peer` ("method:window_ms"), computing them if they are not cached."""
    method, window_ms = peer.split(":")
    path = cache_directory / f"{scene.name}_{method}_{window_ms}.npy"
    if not path.exists():
        try:
            outputs = separate_with_pyroomacoustics(scene, method, float(window_ms))
        except np.linalg.LinAlgError:  # scored as no separation
            outputs = scene.samples
        np.save(path, outputs.T.astype(np.float32))
    return np.asarray(np.load(path)).T


def compute_mean_scores(scene: Scene, scorer: Scorer, outputs: np.ndarray) -> dict[str, float]:
    """Return each metric's mean over the sources. STOI is computed for speech only."""
    assert scene.references is not None
    scores = scorer.score(outputs)
    metrics = {"SDRi": scores.sdr_improvement_db, "SIRi": scores.sir_improvement_db, "SAR": scores.sar_db}
    if scene.content == "speech":
        pairs = zip(scene.references, scores.order, strict=True)
        metrics["STOI"] = np.array([stoi(image[:, 0], outputs[:, k], scene.rate) for image, k in pairs])
    return {name: float(np.mean(values)) for name, values in metrics.items()}


def evaluate_auto(
    scene: Scene, peer: np.ndarray | None, rng: np.random.Generator, with_stages: bool
) -> dict[str, float]:
    """Score `auto`, given only the geometry, and the `peer` outputs.

    If the estimated source count is wrong, `auto` runs again with the true count, which the peer has.
    """
    assert scene.references is not None and scene.mic_positions_m is not None
    n_sources, positions, row = len(scene.references), scene.mic_positions_m, {}

    def record_stage(progress: Progress) -> None:
        if progress.stage != "clustering" and not progress.excerpt:  # the stage's last iteration remains
            row[f"after {progress.stage}"] = compute_sdr_improvement(scene, progress.sources())[0]

    options: dict[str, Any] = {
        "mic_positions_m": positions,
        "progress": record_stage if with_stages else None,
    }
    result = separate(scene.samples, scene.rate, **options)
    row["count correct"] = result.sources.shape[1] == n_sources
    if not row["count correct"]:
        result = separate(scene.samples, scene.rate, n_sources=n_sources, **options)
    scorer = Scorer(scene.references, scene.samples)
    row |= compute_mean_scores(scene, scorer, result.sources)
    true_permutation = list(scorer.score(result.sources).order)
    estimated_azimuths_deg = np.array(result.azimuths_deg)
    azimuths_deg = np.array(scene.azimuths_deg)
    row["permutation correct"] = (
        match_directions(azimuths_deg, estimated_azimuths_deg, positions) == true_permutation
    )
    row["permutation correct ±10°"] = (
        match_directions(azimuths_deg + rng.choice([-10, 10], n_sources), estimated_azimuths_deg, positions)
        == true_permutation
    )
    row["DOA error"] = float(
        compute_angle_between_deg(estimated_azimuths_deg[true_permutation], azimuths_deg).max()
    )
    if peer is not None:
        row |= {f"peer {name}": value for name, value in compute_mean_scores(scene, scorer, peer).items()}
        row["lead"] = row["SDRi"] - row["peer SDRi"]
    return row


def main() -> None:
    """Print the mean, minimum and maximum of each metric over the scenes."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scenes", type=Path)
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--peer", nargs="*", default=PEERS)
    parser.add_argument("--cache", type=Path, help="use one directory per set of scenes")
    parser.add_argument("--stages", action="store_true", help="also score each stage, which is slow")
    args = parser.parse_args()
    cache_directory = args.cache or Path(tempfile.mkdtemp())
    cache_directory.mkdir(parents=True, exist_ok=True)
    scenes = [read_scene(directory) for directory in sorted(args.scenes.iterdir())[: args.count]]
    runs = {
        peer: [
            compute_sdr_improvement(scene, load_peer_outputs(scene, peer, cache_directory))
            for scene in scenes
        ]
        for peer in args.peer
    }
    best = max(runs, key=lambda peer: sum(improvement_db for improvement_db, _ in runs[peer]), default=None)
    columns, rng = defaultdict(list), np.random.default_rng(0)
    for index, scene in enumerate(scenes):
        for name, value in evaluate_auto(
            scene, runs[best][index][1] if best else None, rng, args.stages
        ).items():
            columns[name].append(float(value))
    print(f"{args.scenes.name}: {len(scenes)} scenes, peer {best}\n{'':28}{'mean':>8}{'min':>8}{'max':>8}")
    for name, values in columns.items():
        print(f"{name:28}{np.mean(values):8.2f}{min(values):8.2f}{max(values):8.2f}")


if __name__ == "__main__":
    main()

"""Train the reference-free SDR estimator on simulated rooms, and write its model into the package.

python -m benchmarks.estimation_training SPEECH_DIR MUSIC_DIR --cache DIR [--count 106]

The directories hold dry FLAC or WAV files: one per talker, and one per stem of one piece of music.
Scene N depends only on N and those files. Its features are cached in DIR; empty DIR when they change.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.linear_model import GammaRegressor
from sklearn.neural_network import MLPRegressor

from bsscore import METHODS, InputError, Scene, circle_array, line_array, read_audio, separate
from bsscore.metrics.estimation import MODEL_PATH, SDR_RANGE_DB, predict_interval
from bsscore.metrics.estimation_features import compute_features
from bsscore.metrics.oracle import apply_oracle_wiener_mask
from bsscore.mixing import Audio
from bsscore.room import create_random_room
from bsscore.simulate import simulate_scene
from bsscore.stft import Stft

RATE = 16000
FOLD_COUNT = 5
TARGET_SCALE_DB = 5
DEGRADATIONS = ("mixture", "hard mask", "swapped bands", "split", "missing", "scale", "leakage", "oracle")


def compute_true_sdr(scene: Scene, outputs: np.ndarray) -> np.ndarray:
    """Return each output's images SDR in dB. An output without a reference of its own takes the nearest."""
    assert scene.references is not None
    references, estimates = scene.references[:, :, 0].astype(float), outputs.astype(float)
    energies = np.sum(references**2, axis=1)[:, None]
    errors = energies - 2 * references @ estimates + np.sum(estimates**2, axis=0)
    sdr_db = 10 * np.log10(energies / np.maximum(errors, 1e-10 * energies))
    rows, columns = linear_sum_assignment(sdr_db, maximize=True)
    result: np.ndarray = sdr_db.max(axis=0)
    result[columns] = sdr_db[rows, columns]
    return result


def simulate_training_scene(speech: list[Audio], music: list[Audio], rng: np.random.Generator) -> Scene:
    """Simulate overlapping speech, a conversation or music, with movement in a quarter of the scenes."""
    kind = rng.choice(["speech", "conversation", "music"], p=[0.55, 0.22, 0.23])
    n_sources = rng.integers(2, 7) if kind == "conversation" else rng.choice([2, 2, 3, 3, 3, 4])
    n_mics = rng.choice([2, 3, 4, 6, 8] if kind == "conversation" else [2, *[n_sources] * 4, 4, 6])
    seconds = rng.uniform(12, 20) if kind == "conversation" else rng.uniform(3, 11)
    spacing_m = rng.uniform(0.025, 0.1)
    positions = (circle_array if n_mics > 2 and rng.random() < 0.4 else line_array)(int(n_mics), spacing_m)
    candidates, start_fraction, dry = music if kind == "music" else speech, rng.random(), []
    turns = np.concatenate([rng.permutation(n_sources) for _ in range(rng.integers(1, 3))])
    for k, index in enumerate(np.resize(rng.permutation(len(candidates)), n_sources)):
        samples, rate = candidates[index]
        indices = np.arange(int(seconds * rate))
        start = int(len(samples) * (start_fraction if kind == "music" else rng.random()))
        excerpt = samples.take(start + indices, axis=0, mode="wrap")
        if kind == "conversation":
            turn_position = indices / len(indices) * len(turns)
            distances = np.abs(turn_position[:, None] - np.flatnonzero(turns == k) - 0.5).min(axis=1)
            excerpt = (excerpt.T * np.clip(50 * (rng.uniform(0.45, 0.8) - distances), 0, 1)).T
        dry.append((excerpt, rate))
    room = create_random_room(positions, len(dry), rng, rt60_s=(0.12, 0.75), min_gap_deg=15)
    room = replace(room, distances_m=tuple(np.array(room.distances_m) * rng.uniform(0.5, 1)))
    snr_db, seed = rng.uniform(12, 40), int(rng.integers(2**31))
    scene = simulate_scene(dry, room, rate=RATE, snr_db=snr_db, seed=seed)
    assert scene.references is not None
    images, noise = scene.references, scene.samples - scene.references.sum(axis=0)
    if rng.random() < 0.25:
        azimuths_deg = room.azimuths_deg + rng.normal(0, rng.choice([4, 15]), len(dry))
        moved = simulate_scene(dry, replace(room, azimuths_deg=tuple(azimuths_deg)), rate=RATE, seed=seed)
        angle = np.pi / 4 * (1 - np.cos(np.linspace(0, rng.uniform(3, 12), len(noise))))[:, None]
        images = np.cos(angle) ** 2 * images + np.sin(angle) ** 2 * np.asarray(moved.references)
    images = (images * 10 ** rng.normal(0, rng.choice([0, 0.15]), (len(dry), 1, 1))).astype(np.float32)
    return replace(scene, samples=images.sum(axis=0) + noise, references=images)


def run_method(scene: Scene, method: str, **settings: Any) -> np.ndarray | None:
    """Return the outputs of `method`, given the true count and DOAs, or None if it rejects the scene."""
    assert scene.references is not None
    needs_directions = method == "mpdr" or method.startswith("sr-")
    options: dict[str, Any] = {"mic_positions_m": scene.mic_positions_m, "n_sources": len(scene.references)}
    options["azimuths_deg"] = scene.azimuths_deg if needs_directions else None
    try:
        return separate(scene.samples, scene.rate, method, **options | settings).sources
    except InputError:
        return None


def degrade_outputs(scene: Scene, outputs: np.ndarray, kind: str, rng: np.random.Generator) -> np.ndarray:
    """Return `outputs` with the failure `kind`, one of `DEGRADATIONS`."""
    mixture, n_sources = scene.samples[:, :1], outputs.shape[1]
    if kind == "mixture":
        return np.repeat(mixture, n_sources, axis=1) / rng.choice([1, n_sources])
    if kind == "scale":  # down to near silence
        return np.asarray(
            outputs * 10 ** rng.uniform(rng.choice([-2, -0.5]), 0.5, rng.choice([1, n_sources]))
        )
    if kind == "leakage":
        return np.asarray(outputs + rng.uniform(0.05, 0.9) * (mixture / n_sources - outputs))
    if kind == "missing":  # dropped, or merged into another output
        kept = outputs[:, 1:].copy()
        kept[:, 0] += rng.integers(2) * outputs[:, 0]
        return kept[:, :1] if rng.random() < 0.3 else kept
    stft = Stft.from_ms(scene.rate, window_ms := rng.choice([32, 64, 128, 256]), window_ms / 2)
    y = stft.transform(outputs)
    if kind == "hard mask":
        y = stft.transform(mixture) * (np.abs(y) == np.abs(y).max(axis=1, keepdims=True))
    elif kind == "swapped bands":
        edges = np.sort(np.geomspace(len(y) / 80, len(y), 100)[rng.choice(100, rng.integers(1, 12))])
        for band in np.split(y, edges.astype(int))[1::2]:
            band[:] = band[:, rng.permutation(n_sources)]
    elif kind == "split":  # in time or in frequency
        is_late = np.arange(y.shape[2]) > rng.uniform(0.2, 0.8) * y.shape[2]
        is_high = np.arange(len(y))[:, None, None] > rng.uniform(0.03, 0.12) * len(y)
        part = y[:, :1] * (is_late if rng.random() < 0.5 else is_high)
        y = np.concatenate([y[:, :1] - part, y[:, 1:], part], axis=1)
    return stft.invert(y, len(mixture))


def generate_results(scene: Scene, rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    """Yield (name, outputs) for `auto`, three other methods, and degraded copies of those and of oracles."""
    assert scene.references is not None
    results: list[np.ndarray] = []
    for method in ["auto", *map(str, rng.permutation([name for name in METHODS if name != "auto"]))]:
        window_ms = float(rng.choice([64, 128, 256]))
        settings = {"window_ms": window_ms, "hop_ms": window_ms / 2, "iterations": int(rng.integers(5, 40))}
        outputs = run_method(scene, method, **({} if method in ("auto", "mpdr") else settings))
        if outputs is not None:
            results.append(outputs)
            yield method, outputs
        if len(results) == 4:
            break
    references = scene.references[:, :, 0]
    oracles = [references.T, apply_oracle_wiener_mask(references, scene.samples[:, 0], scene.rate)]
    for kind in map(str, rng.choice(DEGRADATIONS, 5, replace=False)):
        candidates = oracles if kind == "oracle" else oracles + results[:2]
        outputs = candidates[rng.integers(len(candidates))]
        yield kind, degrade_outputs(scene, outputs, kind, rng)


def save_features(path: Path, scene: Scene, results: Iterator[tuple[str, np.ndarray]]) -> None:
    """Write one row per non-silent output: its features, true SDR and result name."""
    features, sdr_db, names = [], [], []
    for name, all_outputs in results:
        outputs = all_outputs[:, all_outputs.any(axis=0)]
        features.append(compute_features(scene.samples, scene.rate, outputs, 0))
        sdr_db.append(compute_true_sdr(scene, outputs))
        names += [name] * outputs.shape[1]
    np.savez(path, features=np.vstack(features), sdr_db=np.concatenate(sdr_db), names=names)


def fit_model(
    features: np.ndarray, sdr_db: np.ndarray, is_method: np.ndarray, folds: np.ndarray
) -> dict[str, np.ndarray]:
    """Fit one network per fold, and the interval to the errors on the scenes that each network left out."""
    model = {"minimum": features.min(axis=0), "maximum": features.max(axis=0)}
    model |= {"mean": features.mean(axis=0), "deviation": features.std(axis=0) + 1e-6}
    inputs, networks, errors_db = (features - model["mean"]) / model["deviation"], [], np.empty(len(sdr_db))
    # Near-exact oracles would otherwise dominate the squared error.
    weights = np.where(is_method, 1, np.where(sdr_db > 20, 0.1, 0.4))
    for fold in range(FOLD_COUNT):
        is_held_out = folds == fold
        network = MLPRegressor(hidden_layer_sizes=(64,), alpha=3, max_iter=300, random_state=fold)
        network.fit(inputs[~is_held_out], sdr_db[~is_held_out] / TARGET_SCALE_DB, weights[~is_held_out])
        networks.append(network)
        errors_db[is_held_out] = TARGET_SCALE_DB * network.predict(inputs[is_held_out]) - sdr_db[is_held_out]
    errors_db = np.abs(errors_db)
    print(
        f"Cross-validated error: {errors_db.mean():.2f} dB; methods only {errors_db[is_method].mean():.2f} dB"
    )
    width = GammaRegressor(alpha=0.5).fit(inputs, errors_db + 0.05)
    factor = np.quantile((errors_db / width.predict(inputs))[is_method], 0.9)
    return model | {  # the mean of the networks is one wider network
        "hidden_weights": np.hstack([network.coefs_[0] for network in networks]),
        "hidden_biases": np.hstack([network.intercepts_[0] for network in networks]),
        "output_weights": np.hstack([n.coefs_[1][:, 0] for n in networks]) * TARGET_SCALE_DB / FOLD_COUNT,
        "output_bias": np.mean([network.intercepts_[1] for network in networks]) * TARGET_SCALE_DB,
        "width_weights": width.coef_,
        "width_bias": width.intercept_ + np.log(factor),
    }


def main() -> None:
    """Simulate and separate the scenes that are not cached, fit the model and write it to `MODEL_PATH`."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("speech", type=Path)
    parser.add_argument("music", type=Path)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--count", type=int, default=106)
    args = parser.parse_args()
    speech, music = (
        [read_audio(path) for path in sorted(directory.iterdir()) if path.suffix in (".flac", ".wav")]
        for directory in (args.speech, args.music)
    )
    args.cache.mkdir(parents=True, exist_ok=True)
    tables = []
    for index in range(args.count):
        path, rng = args.cache / f"{index}.npz", np.random.default_rng(index)
        if not path.exists():
            try:
                scene = simulate_training_scene(speech, music, rng)
            except InputError as error:  # for example a stem that is silent in the excerpt
                print(f"Skipped scene {index}: {error}")
                continue
            save_features(path, scene, generate_results(scene, rng))
        with np.load(path) as table:
            tables.append(dict(table) | {"folds": np.full(len(table["names"]), index % FOLD_COUNT)})
    features, sdr_db, names, folds = (
        np.concatenate([table[key] for table in tables]) for key in ("features", "sdr_db", "names", "folds")
    )
    sdr_db = np.clip(sdr_db, *SDR_RANGE_DB)
    model = fit_model(features, sdr_db, np.isin(names, list(METHODS)), folds)
    error_db = np.abs(predict_interval(model, features)[0] - sdr_db).mean()
    print(f"Training error: {error_db:.2f} dB on {len(sdr_db)} outputs of {len(tables)} scenes")
    np.savez(MODEL_PATH, allow_pickle=False, **{key: np.float32(array) for key, array in model.items()})


if __name__ == "__main__":
    main()

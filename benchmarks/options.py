"""SDR improvement of an option over its baseline method: the default weights, extraction and dereverberation.

python -m benchmarks.options weights SCENES_DIR ... [--spacings METRES ...] [--count N]
python -m benchmarks.options extraction CIRCLE_DIR [--count N]
python -m benchmarks.options dereverberation HALL_DIR --room ROOM.npz --mics 20 22 24 26 [--count N]
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.signal import fftconvolve

from benchmarks.quality import compute_sdr_improvement
from bsscore import Scene, line_array, read_scene, separate
from bsscore.methods import parse_method
from bsscore.simulate import random_scene

PAIRS = {
    "weights": [
        ("sr-iva", "iva"),
        ("sr-swiva", "swiva"),
        ("oicr-ilrma", "ilrma"),
        ("odcr-ilrma", "ilrma"),
    ],
    "extraction": [("sr-swiva:extraction=on", "sr-swiva")],
    "dereverberation": [("iva:dereverb_taps=5", "iva"), ("sr-swiva:dereverb_taps=5", "sr-swiva")],
}


def use_early_references(scene: Scene, room_path: Path, mics: list[int]) -> Scene:
    """Return `scene` with references that keep only the 50 ms of each response after the direct path."""
    assert scene.references is not None and scene.azimuths_deg is not None
    with np.load(room_path) as data:
        responses = dict(
            zip(data["azimuths_deg"].tolist(), data["responses"][:, np.array(mics) - 1], strict=True)
        )
    early_images = []
    for image, azimuth in zip(scene.references, scene.azimuths_deg, strict=True):
        response, n_fft = responses[azimuth].astype(np.float64), 2 * len(image)
        image_spectrum, transfer_functions = np.fft.rfft(image.T, n_fft), np.fft.rfft(response, n_fft)
        power = np.sum(np.abs(transfer_functions) ** 2, axis=0)
        dry = np.fft.irfft(
            np.sum(image_spectrum * transfer_functions.conj(), axis=0) / (power + 1e-6 * power.mean())
        )[: len(image)]
        early_images.append(
            fftconvolve(dry, response[0, : np.abs(response[0]).argmax() + scene.rate // 20])[: len(image)]
        )
    return replace(scene, references=np.array(early_images)[:, :, None])


def compare_pairs(name: str, scenes: list[Scene], pairs: list[tuple[str, str]]) -> None:
    """Print the mean difference in SDR, with its standard error, for each (option, baseline) pair."""
    improvements_db = {}
    for method_spec in dict.fromkeys(method for pair in pairs for method in pair):
        method, settings = parse_method(method_spec)
        runs = (
            separate(
                scene.samples,
                scene.rate,
                method,
                mic_positions_m=scene.mic_positions_m,
                azimuths_deg=scene.azimuths_deg,
                **settings,
            )
            for scene in scenes
        )
        improvements_db[method_spec] = np.array(
            [compute_sdr_improvement(scene, run.sources)[0] for scene, run in zip(scenes, runs, strict=True)]
        )
    for option, baseline in pairs:
        difference_db = improvements_db[option] - improvements_db[baseline]
        standard_error_db = difference_db.std(ddof=1) / np.sqrt(len(difference_db))
        print(
            f"{name:22}{len(scenes):3} scenes  {option:28}"
            f"{difference_db.mean():+.2f} ± {standard_error_db:.2f} dB",
            flush=True,
        )


def main() -> None:
    """Run the comparison that the command line selects."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("comparison", choices=PAIRS)
    parser.add_argument("directories", type=Path, nargs="*")
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument(
        "--spacings",
        type=float,
        nargs="*",
        default=[],
        help="also simulate line arrays with these spacings, in metres",
    )
    parser.add_argument("--room", type=Path)
    parser.add_argument("--mics", type=int, nargs="+")
    args = parser.parse_args()
    for directory in args.directories:
        scenes = [read_scene(path) for path in sorted(directory.iterdir())[: args.count]]
        if args.comparison == "dereverberation":
            scenes = [use_early_references(scene, args.room, args.mics) for scene in scenes]
        compare_pairs(directory.name, scenes, PAIRS[args.comparison])
    for spacing_m in args.spacings:
        for content, n_mics in ("speech", 3), ("music", 2):
            mic_positions_m = line_array(n_mics, spacing_m)
            scenes = [
                random_scene([0, k], content=content, mic_positions_m=mic_positions_m)
                for k in range(args.count)
            ]
            compare_pairs(f"{content}, {100 * spacing_m:g} cm", scenes, PAIRS[args.comparison])


if __name__ == "__main__":
    main()

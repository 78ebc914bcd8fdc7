"""Time preprocessing with its checks for faults, and the DOA tracks, beside `iva` and `auto`.

python -m benchmarks.fault_checks SCENE
"""

import argparse
from pathlib import Path

from benchmarks.timing import measure_min_time, print_timing
from bsscore import read_scene, separate
from bsscore.dsp.preprocessing import preprocess_recording
from bsscore.dsp.tracking import track_directions


def main() -> None:
    """Print each time, for a scene with a geometry."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scene", type=Path)
    scene = read_scene(parser.parse_args().scene)
    samples, rate = scene.samples, scene.rate
    recording, result = preprocess_recording(samples, rate, scene.mic_positions_m), separate(samples, rate)
    positions = recording.require_positions()
    steps = {
        "iva": lambda: separate(samples, rate, "iva"),
        "auto": lambda: separate(samples, rate),
        "Preprocessing": lambda: preprocess_recording(samples, rate),
        "Preprocessing with a geometry": lambda: preprocess_recording(samples, rate, scene.mic_positions_m),
        "DOA tracks": lambda: track_directions(
            recording.samples, result.sources, rate, positions, result.activity
        ),
    }
    for label, step in steps.items():
        print_timing(label, measure_min_time(step))


if __name__ == "__main__":
    main()

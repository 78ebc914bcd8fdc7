"""Compare one IVA iteration on one core with that core's peak arithmetic rate and memory bandwidth.

python -m benchmarks.roofline SCENE
"""

import argparse
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.timing import measure_min_time
from bsscore import read_scene
from bsscore.dsp.spectrogram import Spectrogram
from bsscore.methods.iva import Iva
from bsscore.methods.linear import initialise_filters
from bsscore.stft import Stft
from bsscore.util.threads import set_thread_count


def main() -> None:
    """Print the iteration's GFLOP/s and GB/s, and the peak of each."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scene", type=Path)
    scene = read_scene(parser.parse_args().scene)
    set_thread_count(1)
    threadpool_limits(1)
    x = Spectrogram.from_samples(scene.samples, Stft.from_ms(scene.rate, 64, 32))
    seconds, m = measure_min_time(Iva(x, initialise_filters(x, np.eye(x.n_mics))).iterate, 50), x.n_mics
    # Per time-frequency point: two demixings, the outputs' products, their weighted sums, and the powers.
    operation_count = x.n_bins * x.n_frames * (16 * m**2 + 3 * m**2 + 2 * m**3 + 5 * m)
    matrix, stream = np.ones((1024, 1024), np.float32), np.ones(100_000_000, np.float32)
    peak_flops = 2 * 1024**3 / measure_min_time(lambda: matrix @ matrix, 10)
    peak_bytes_per_s = stream.nbytes / measure_min_time(lambda: stream @ stream)
    size_mb = x.planes.nbytes / 1e6
    print(f"{operation_count / 1e6:.0f} M operations on {size_mb:.1f} MB in {seconds * 1e3:.2f} ms")
    print(f"{operation_count / seconds / 1e9:.0f} GFLOP/s; sgemm reaches {peak_flops / 1e9:.0f}")
    print(f"{x.planes.nbytes / seconds / 1e9:.1f} GB/s; the core streams {peak_bytes_per_s / 1e9:.0f}")


if __name__ == "__main__":
    main()

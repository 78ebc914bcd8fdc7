"""Measure the accuracy and the time of the reference-free SDR estimate, on scenes with references.

python -m benchmarks.estimation SUITE_DIR [SUITE_DIR ...] [--count 2]

Each scene is separated by `auto` and by three other methods, which rotate from scene to scene and run for
at most 30 iterations. Ranking compares the mean SDR of two results for one scene.
"""

import argparse
import itertools
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.estimation_training import compute_true_sdr, run_method
from bsscore import METHODS, read_scene
from bsscore.metrics.estimation import estimate_sdr_interval

MIN_GAP_DB = 2


def evaluate_scene(directory: Path, methods: list[str]) -> pd.DataFrame:
    """Return one row per output of `auto` and of the first three of `methods` that accept the scene."""
    scene, tables = read_scene(directory), []
    for method in ["auto", *methods]:
        start_s = time.process_time()
        outputs = run_method(scene, method, **({} if method in ("auto", "mpdr") else {"iterations": 30}))
        if outputs is None:
            continue
        separated_s = time.process_time()
        estimates_db, half_widths_db = estimate_sdr_interval(scene.samples, scene.rate, outputs)
        time_ratio = (time.process_time() - separated_s) / (separated_s - start_s)
        columns = {"true": compute_true_sdr(scene, outputs), "estimate": estimates_db}
        labels = {"suite": directory.parent.name, "scene": str(directory), "method": method}
        tables.append(pd.DataFrame(columns | labels).assign(half_width=half_widths_db, time_ratio=time_ratio))
        if len(tables) == 4:
            break
    return pd.concat(tables)


def summarise_rows(rows: pd.DataFrame) -> dict[str, float]:
    """Return the accuracy figures of `rows`, in dB and percent."""
    errors_db, is_auto = rows.estimate - rows.true, rows.method == "auto"
    means = rows.groupby(["scene", "method"])[["true", "estimate"]].mean()
    is_ranked = [
        (a[0] - b[0]) * (a[1] - b[1]) > 0
        for _, results in means.groupby("scene")
        for a, b in itertools.combinations(results.to_numpy(), 2)
        if abs(a[0] - b[0]) > MIN_GAP_DB
    ]
    return {
        "outputs": len(rows),
        "pairs": len(is_ranked),
        "ranked %": 100 * float(np.mean(is_ranked)) if is_ranked else np.nan,
        "error": errors_db.abs().mean(),
        "error of mean": (means.estimate - means.true).abs().mean(),
        "coverage %": 100 * (errors_db.abs() <= rows.half_width).mean(),
        "half-width": rows.half_width.mean(),
        "auto bias": errors_db[is_auto].mean(),
        "other bias": errors_db[~is_auto].mean(),
        "max time / auto": rows.time_ratio[is_auto].max(),
    }


def main() -> None:
    """Print the figures of each suite, then of all."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suites", type=Path, nargs="+")
    parser.add_argument("--count", type=int, default=2, help="scenes per suite")
    args = parser.parse_args()
    directories = [sorted(suite.iterdir())[index] for index in range(args.count) for suite in args.suites]
    methods, tables = [name for name in METHODS if name != "auto"], []
    evaluate_scene(directories[0], [])  # loads the kernels before any timing
    for index, directory in enumerate(directories):
        tables.append(evaluate_scene(directory, np.roll(methods, 3 * index).tolist()))
        print(directory.name, flush=True)
    rows = pd.concat(tables, ignore_index=True)
    summaries = {suite: summarise_rows(part) for suite, part in [*rows.groupby("suite"), ("all", rows)]}
    print(pd.DataFrame(summaries).T.round(2).to_string())


if __name__ == "__main__":
    main()

"""Time `bsscore batch` from a cold process against direct calls, and measure its peak memory.

python -m benchmarks.batch [PART...]
"""

import tempfile
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.command_line import make_command, run_parts
from benchmarks.timing import measure_min_time, print_timing
from bsscore.batch.trials import Trial, TrialRunner
from bsscore.scene import Scene, write_scene
from bsscore.simulate import random_scene
from bsscore.util.threads import set_thread_count

METHOD, N_SEEDS = "sr-swiva", 4


def write_copies(scene: Scene, count: int, directory: Path) -> Path:
    """Write `count` copies of `scene` into `directory`, and return `directory`."""
    for index in range(count):
        write_scene(scene, directory / str(index))
    return directory


def run_batch_command(scenes: Path, n_seeds: int, n_workers: int) -> list[float]:
    """Run `bsscore batch`. Returns the peak resident MB of each process, the client's first."""
    output = Path(tempfile.mkdtemp(dir=scenes.parent), "results.csv")
    return make_command(
        "batch", scenes, "--method", METHOD, "-o", output, "--seeds", n_seeds, "--workers", n_workers
    )()


def run_trials_directly(scene: Scene) -> None:
    """Separate and score `scene` once per seed, without a cluster."""
    runner = TrialRunner(scene)
    for seed in range(N_SEEDS):
        runner.run(Trial(METHOD, seed))


def time_batch(directory: Path) -> None:
    """Print the cluster's startup time, and the time per run with one and two workers."""
    set_thread_count(1)
    threadpool_limits(1)
    single_scene, startup_s = write_copies(random_scene(0, seconds=2), 1, directory / "one"), {}
    for n in 1, 2:
        startup_s[n] = measure_min_time(partial(run_batch_command, single_scene, n_seeds=n, n_workers=n))
        print_timing(f"start and stop, with a run of 2 s on each of {n} workers", startup_s[n])
    for length_s, n_scenes in (2, 40), (30, 8):
        scene = random_scene(0, seconds=length_s)
        scenes = write_copies(scene, n_scenes, directory / str(length_s))
        direct_s = measure_min_time(partial(run_trials_directly, scene)) / N_SEEDS
        one_worker_s, two_workers_s = (
            (measure_min_time(partial(run_batch_command, scenes, N_SEEDS, n), 1) - startup_s[n])
            / (n_scenes * N_SEEDS - n)
            for n in (1, 2)
        )
        print_timing(f"a run on {length_s} s: separating and scoring alone", direct_s)
        print_timing("  in a batch, 1 worker", one_worker_s, remark=f"{one_worker_s / direct_s:.2f}x alone")
        print_timing(
            "  in a batch, 2 workers",
            two_workers_s,
            remark=f"{one_worker_s / two_workers_s:.2f}x as fast as 1",
        )


def measure_batch_memory(directory: Path) -> None:
    """Print the peak memory of a small and a large batch."""
    scene = random_scene(0, seconds=2)
    for n_scenes in 20, 300:
        client_mb, *workers_mb = run_batch_command(
            write_copies(scene, n_scenes, directory / str(n_scenes)), 1, 2
        )
        print(
            f"{n_scenes} scenes: client and scheduler {client_mb:.0f} MB, a worker {max(workers_mb):.0f} MB"
        )


if __name__ == "__main__":
    run_parts(__doc__, speed=time_batch, memory=measure_batch_memory)

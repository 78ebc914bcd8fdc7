"""A reduced version of an experiment, on simulated rooms and the synthetic sample sources."""

import io
from collections.abc import Callable
from dataclasses import dataclass

from bsscore import metrics, mixing, simulate
from bsscore.batch.checkpoint import write_header, write_trial
from bsscore.batch.trials import Trial, TrialRunner
from bsscore.dsp.geometry import line_array
from bsscore.experiments.experiment import Entry, Experiment
from bsscore.experiments.kojima import KOJIMA
from bsscore.methods import format_method, parse_method
from bsscore.scene import Scene
from bsscore.separation.memory import estimate_separation_bytes
from bsscore.separation.result import Progress

DURATION_S = 10
RATE = 16000
RT60_S = 0.3
MAX_ITERATIONS = 100


@dataclass(frozen=True)
class SimulatedExperiment:
    """The entries of `experiment` named in `labels`, on `n_scenes` scenes, with at most MAX_ITERATIONS."""

    experiment: Experiment
    labels: tuple[str, ...]
    n_scenes: int

    def estimate_bytes(self) -> int:
        """Return the estimated peak memory of `run`, in bytes."""
        n_samples, n_mics = DURATION_S * RATE, self.experiment.n_mics
        settings = [parse_method(_cap_iterations(entry)) for entry in self._select_entries()]
        separation_bytes = max(
            estimate_separation_bytes(n_samples, n_mics, RATE, name, **method_settings)
            for name, method_settings in settings
        )
        return (
            separation_bytes
            + mixing.estimate_mixing_bytes(n_samples, n_mics, 3)
            + metrics.estimate_scoring_bytes(3, n_samples)
        )

    def run(self, report_fraction: Callable[[float], None]) -> bytes:
        """Run every trial in this process, and return the results as the bytes of a batch CSV.

        report_fraction: called with the completed fraction, 0 to 1. It may raise Cancelled to stop the run.
        """
        entries, file, finished_count = self._select_entries(), io.StringIO(), 0

        def report_progress(step: Progress) -> None:
            report_fraction((finished_count + step.fraction) / (self.n_scenes * len(entries)))

        write_header(file)
        for index in range(self.n_scenes):
            report_fraction(index / self.n_scenes)
            runner = TrialRunner(self._simulate_scene(index))
            for entry in entries:
                trial = Trial(_cap_iterations(entry), seed=0)
                columns = trial.get_key_columns(f"{self.experiment.simulated_scene_prefix}{index + 1}") | {
                    "method": entry.label,
                    "settings": trial.method,
                }
                write_trial(file, [columns | row for row in runner.run(trial, progress=report_progress).rows])
                finished_count += 1
        return file.getvalue().encode()

    def _select_entries(self) -> list[Entry]:
        return [entry for entry in self.experiment.entries if entry.label in self.labels]

    def _simulate_scene(self, index: int) -> Scene:
        is_music = self.experiment.name == KOJIMA.name
        return simulate.random_scene(
            index,
            content="music" if is_music else "speech",
            n_sources=2 if is_music else 3,
            mic_positions_m=line_array(self.experiment.n_mics, 0.0562 if is_music else 0.0281),
            seconds=DURATION_S,
            rate=RATE,
            rt60_s=(RT60_S, RT60_S),
            snr_db=None if is_music else 10,
        )


def _cap_iterations(entry: Entry) -> str:
    name, settings = parse_method(entry.method)
    if "iterations" in settings:
        settings["iterations"] = min(int(settings["iterations"]), MAX_ITERATIONS)
    return format_method(name, settings)

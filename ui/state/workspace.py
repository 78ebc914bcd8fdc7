"""A session's methods, their background jobs and their results. It draws no widgets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from bsscore import metrics
from bsscore.comparison import Comparison, Run, assign_rows
from bsscore.methods import METHODS
from bsscore.metrics.scene_scorer import SceneScorer
from bsscore.util.errors import InputError
from ui import jobs
from ui.jobs import warmup
from ui.state.method_entry import MethodEntry
from ui.state.recording import RecordingState, RunInputs


@dataclass(frozen=True)
class ResultSet:
    """The finished runs on one set of `inputs`. stale: those that no longer match the form on Compare."""

    comparison: Comparison
    inputs: RunInputs
    stale: tuple[Run, ...]


class Workspace:
    """The method list of Compare. A result stays until its entry has a newer one.

    inputs: those of the last click on Run, and of every unfinished job.
    """

    def __init__(self, entries: list[MethodEntry]) -> None:
        self.entries = entries
        self.inputs: RunInputs | None = None
        self.score_error: str | None = None
        self._scorer: SceneScorer | None = None

    @classmethod
    def from_runs(cls, runs: Sequence[Run], inputs: RunInputs) -> Workspace:
        """Return a workspace with the finished `runs` on `inputs`."""
        workspace = cls([])
        workspace._set_inputs(inputs)
        workspace.entries = [MethodEntry.from_run(run, inputs) for run in runs]
        return workspace

    def set_entries(self, entries: list[MethodEntry]) -> None:
        """Replace the list. An entry that is on it already, by method and settings, keeps its result."""
        for entry in self.entries:
            entry.is_initial &= entry in entries
        existing = {entry.identity: entry for entry in reversed(self.entries) if entry not in entries}
        self._replace_entries([e if e in self.entries else existing.pop(e.identity, e) for e in entries])

    def restore_entries(self, entries: list[MethodEntry], recording: RecordingState) -> None:
        """Replace the list with earlier `entries`. Newer results and jobs on `recording` are kept."""
        candidates = [
            entry
            for entry in self.entries
            if (inputs := self.inputs if entry.job else entry.run_inputs)
            and inputs.recording_id == recording.id
        ]
        restored = []
        for entry in entries:
            if match := next((other for other in candidates if other.identity == entry.identity), None):
                candidates.remove(match)
            restored.append(match if match and (match.run or not entry.run) else entry)
        self._replace_entries(restored)
        for entry in restored:
            if entry.run_inputs and entry.run_inputs.recording_id == recording.id:
                entry.run_inputs = replace(entry.run_inputs, names=recording.names)

    def remove_initial_results(self, inputs: RunInputs | None) -> None:
        """Drop the results that came with the app, and its initial methods that cannot run on `inputs`."""
        for entry in self.entries:
            if entry.has_stored_run:
                entry.run, entry.run_key, entry.run_inputs, entry.has_stored_run = None, (), None, False
        self._replace_entries(
            [e for e in self.entries if not (e.is_initial and inputs and e.find_error(inputs))]
        )

    def import_run(self, run: Run, inputs: RunInputs) -> None:
        """Append `run`, which another tool computed from `inputs`, and submit its scoring."""
        self.entries.append(entry := MethodEntry.from_run(run, inputs))
        self._store_run(entry, run, inputs)
        self._submit_scoring(entry)

    def get_pending_entries(self, inputs: RunInputs) -> list[MethodEntry]:
        """Return the entries that `start_jobs(inputs)` would separate."""
        runnable = [entry for entry in self.entries if not (entry.is_imported or entry.find_error(inputs))]
        return [
            e
            for e in runnable
            if (e.job_key != e.get_cache_key(inputs) if e.job else not e.has_run_for(inputs))
        ]

    def is_stale(self, entry: MethodEntry, inputs: RunInputs | None) -> bool:
        """Return whether the entry's result or scores no longer match `inputs` (None for an invalid form)."""
        if inputs is None or entry.run_inputs is None:
            return True
        return entry.run_key != entry.get_cache_key(inputs) or entry.run_inputs.score_key != inputs.score_key

    def start_jobs(self, inputs: RunInputs) -> None:
        """Submit a separation for each changed entry, and scoring for each result without scores."""
        self._set_inputs(inputs)
        for entry in self.get_pending_entries(inputs):
            if entry.job:
                entry.job.cancel_event.set()
            entry.job = entry.error = None
            if not entry.has_run_for(inputs):
                key = entry.get_cache_key(inputs)
                try:
                    entry.job, entry.job_key = _submit_separation(entry, inputs), key
                except InputError as error:
                    entry.error, entry.error_key = str(error), key
        for entry in self._list_entries(inputs):
            if entry.run and not (entry.run.scores or entry.job or entry.score_job):
                self._submit_scoring(entry)

    def collect_results(self) -> None:
        """Store the results of finished jobs. A separation is available at once, and its scores follow."""
        for entry in self.entries:
            if (job := entry.score_job) and job.finished and entry.run_inputs:
                entry.score_job, self.score_error = None, job.error or self.score_error
                if job.result:
                    self._store_run(entry, job.result, entry.run_inputs)
            if entry.job and entry.job.finished and self.inputs:
                run, entry.error, entry.error_key = entry.job.result, entry.job.error, entry.job_key
                entry.job = None
                if run:
                    entry.cancel_jobs()
                    entry.run_key, entry.run_label, entry.has_stored_run = entry.job_key, run.label, False
                    self._store_run(entry, run, self.inputs)
                    self._submit_scoring(entry)

    def get_errors(self, inputs: RunInputs | None) -> dict[MethodEntry, str]:
        """Return the messages of the failed separations whose method, settings and `inputs` are unchanged."""
        return {
            e: e.error for e in self.entries if e.error and inputs and e.error_key == e.get_cache_key(inputs)
        }

    def get_score_error(self, inputs: RunInputs | None) -> str | None:
        """Return why scoring failed, unless `inputs` have changed since."""
        is_current = inputs and self.inputs and inputs.scene_key == self.inputs.scene_key
        return self.score_error if is_current and self._list_entries(self.inputs) else None

    def get_active_jobs(self) -> dict[str, jobs.Job[Any]]:
        """Return the unfinished or uncollected jobs, by display label."""
        active: dict[str, jobs.Job[Any]] = {}
        for number, entry in enumerate(self.entries, start=1):
            if job := entry.job or entry.score_job:
                title = entry.label if entry.is_imported else METHODS[entry.method].title
                active[f"{number}. {title}" + ("" if entry.job else ", scoring")] = job
        return active

    def build_result_sets(self, inputs: RunInputs | None) -> list[ResultSet]:
        """Return the finished runs, grouped by their inputs: first `inputs`, then those of the last Run."""
        self._number_duplicate_labels()
        ordered = [inputs, self.inputs, *(entry.run_inputs for entry in self.entries)]
        result_sets = []
        for group_inputs in {each.scene_key: each for each in ordered if each}.values():
            if entries := self._list_entries(group_inputs):
                runs = tuple(entry.run for entry in entries if entry.run)
                comparison = Comparison(group_inputs.scene, runs, n_sources=group_inputs.recipe.n_sources)
                stale = tuple(entry.run for entry in entries if entry.run and self.is_stale(entry, inputs))
                result_sets.append(ResultSet(group_inputs.name_sources(comparison), group_inputs, stale))
        return result_sets

    def build_comparison(self) -> Comparison | None:
        """Return the latest finished runs as a `Comparison`, or None if there are none."""
        return next((result_set.comparison for result_set in self.build_result_sets(self.inputs)), None)

    def list_runs(self, inputs: RunInputs) -> list[Run]:
        """Return the results on the same audio as `inputs`, whatever their geometry and options."""
        entries = (e for e in self.entries if e.run_inputs and e.run_inputs.audio_key == inputs.audio_key)
        return [entry.run for entry in entries if entry.run]

    def _replace_entries(self, entries: list[MethodEntry]) -> None:
        for entry in self.entries:
            if entry not in entries:
                entry.cancel_jobs()
        self.entries = entries

    def _list_entries(self, inputs: RunInputs | None) -> list[MethodEntry]:
        """The entries whose result comes from `inputs`."""
        return [
            e for e in self.entries if inputs and e.run_inputs and e.run_inputs.scene_key == inputs.scene_key
        ]

    def _number_duplicate_labels(self) -> None:
        used_labels: set[str] = set()
        for entry in self.entries:
            if entry.run:
                label, number = entry.run_label, 1
                while label in used_labels:
                    number += 1
                    label = f"{entry.run_label} #{number}"
                used_labels.add(label)
                if label != entry.run.label:
                    entry.run = replace(entry.run, label=label)

    def _set_inputs(self, inputs: RunInputs) -> None:
        """Cancel the jobs on other inputs. A result that stays valid moves to `inputs`, without scores."""
        previous, self.inputs, self.score_error = self.inputs, inputs, None
        if not previous or previous.scene_key != inputs.scene_key:
            self._scorer = _create_scorer(inputs)
            for entry in self.entries:
                entry.cancel_jobs()
        current_entries = self._list_entries(inputs)
        for entry in self.entries:
            if entry.run and entry not in current_entries and entry.run_key == entry.get_cache_key(inputs):
                entry.cancel_jobs()
                self._store_run(entry, replace(entry.run, scores=None), inputs)

    def _store_run(self, entry: MethodEntry, run: Run, inputs: RunInputs) -> None:
        """Align the rows with the other results on `inputs`, or with an earlier one on the same audio."""
        has_references = inputs.scene.references is not None
        runs = [other.run for other in self._list_entries(inputs) if other.run and other.run.rows]
        others = [other for other in runs if other.scores or not has_references]
        earlier = [] if has_references else [other for other in self.list_runs(inputs) if other.rows][:1]
        entry.run, entry.run_inputs = assign_rows(run, inputs.scene, others or earlier), inputs

    def _submit_scoring(self, entry: MethodEntry) -> None:
        run, inputs = entry.run, entry.run_inputs
        assert run and inputs
        is_current = self.inputs and self.inputs.scene_key == inputs.scene_key
        scorer = (is_current and self._scorer) or _create_scorer(inputs)
        n_samples, n_outputs = run.separation.sources.shape
        n_sources = n_outputs if inputs.scene.references is None else len(inputs.scene.references)
        try:
            entry.score_job = jobs.submit_job(
                lambda _: replace(run, scores=scorer.score(run.separation)),
                memory_bytes=metrics.estimate_scoring_bytes(n_sources + 2, n_samples),
            )
        except InputError as error:
            self.score_error = str(error)


def _create_scorer(inputs: RunInputs) -> SceneScorer:
    return SceneScorer(inputs.scene, inputs.recipe.references, extra_metrics=inputs.extra_metrics)


def _submit_separation(entry: MethodEntry, inputs: RunInputs) -> jobs.Job[Run]:
    setup, label = entry.create_setup(inputs), entry.format_run_label(inputs)

    def run_separation(job: jobs.Job[Run]) -> Run:
        paused_before_s = job.paused_s
        # Scoring is a second job, so that the audio is available first and survives a scoring error.
        run = setup.run(lambda progress: job.report_progress(progress.fraction), score=False)
        active_s = run.separation.seconds - (job.paused_s - paused_before_s)
        separation = replace(run.separation, seconds=active_s)
        _ = separation.activity  # a cached property, which would otherwise be computed by the page's thread
        return replace(run, label=label, separation=separation)

    return jobs.submit_job(warmup.wait_for_kernels(run_separation), memory_bytes=setup.estimate_bytes())

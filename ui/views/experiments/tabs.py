"""The three views of the Experiments page."""

import secrets
from collections.abc import Callable

import pandas as pd
import streamlit as st

from bsscore import InputError
from bsscore.batch.table import MEMORY_PER_BYTE, add_missing_trials, read_trials
from bsscore.experiments import EXPERIMENTS, Experiment, identify_experiment
from bsscore.experiments.simulated import DURATION_S, MAX_ITERATIONS, RT60_S, SimulatedExperiment
from bsscore.util.text import escape_markdown
from ui import jobs
from ui.components.download import show_download_button
from ui.components.task import BackgroundTask
from ui.components.widgets import persist_widget
from ui.views.experiments.trials import show_trials

MAX_CSV_MB = 100
EXPERIMENTS_BY_TITLE = {experiment.title: experiment for experiment in EXPERIMENTS}

LiveResult = tuple[bytes, pd.DataFrame, str]  # the CSV, its trials, and a key for their widgets


def show_reproduction() -> None:
    """Show the committed results of the selected experiment beside the published ones."""
    experiment = _select_experiment()
    st.write(f"{experiment.description} The room is the paper's; the source signals are not.")
    show_trials(experiment.committed_trials, experiment, key=experiment.name)
    read_csv_bytes = experiment.results_path.read_bytes
    show_download_button(
        "Results as CSV", read_csv_bytes, file_name=f"{experiment.name}.csv", key="reproduction-csv"
    )


def show_uploaded_batch() -> None:
    """Show an uploader for a batch CSV, and the trials of the last upload.

    Raises InputError if the file exceeds MAX_CSV_MB or is not a batch CSV.
    """
    state = st.session_state
    label = "A CSV from `bsscore batch` or `bsscore reproduce`"
    upload = st.file_uploader(label, type=["csv", "tsv", "txt"], max_upload_size=MAX_CSV_MB)
    progress_container = st.container()  # unconditional, so that later elements are not remounted
    if upload and upload.file_id != state.get("batch_csv", [None])[0]:
        if upload.size > MAX_CSV_MB * 2**20:
            raise InputError(f"The CSV file exceeds {MAX_CSV_MB} MB. Split it by method or by scene.")
        csv_bytes = upload.getvalue()
        with progress_container:
            memory_bytes = MEMORY_PER_BYTE * len(csv_bytes)
            trials = jobs.run_job(
                lambda _: add_missing_trials(read_trials(csv_bytes)),
                memory_bytes=memory_bytes,
                label="Reading",
            )
        state["batch_csv"] = upload.file_id, upload.name, *identify_experiment(trials)
    if "batch_csv" not in state:
        st.code("bsscore batch scenes --method iva --method sr-swiva --seeds 3 -o results.csv", language="sh")
        return
    file_id, name, trials, experiment = state["batch_csv"]
    st.subheader(escape_markdown(name), anchor=False)
    show_trials(trials, experiment, key=file_id)


def show_simulated_run() -> None:
    """Show the form, progress and results of an experiment run on a few simulated rooms.

    Raises InputError if the job queue rejects the run.
    """
    request = _show_simulated_run_form()
    task: BackgroundTask[LiveResult] | None = st.session_state.get("simulated_run")
    if st.button("Run", type="primary", icon=":material/play_arrow:", disabled=not request.labels):
        task = st.session_state["simulated_run"] = _start_simulated_run(request, task)
    if task is None or (result := task.show("Running", key="simulated")) is None:
        return
    csv_bytes, trials, key = result
    experiment = task.request.experiment
    if task.request != request:
        st.warning(f"These results ({experiment.title}) are for earlier choices. Run to update.")
    show_trials(trials, experiment, key=key)
    show_download_button("Results as CSV", lambda: csv_bytes, file_name="simulated.csv", key="simulated-csv")


def _select_experiment() -> Experiment:
    return EXPERIMENTS_BY_TITLE[
        st.radio("Experiment", EXPERIMENTS_BY_TITLE, horizontal=True, **persist_widget("experiment"))
    ]


def _show_simulated_run_form() -> SimulatedExperiment:
    experiment = _select_experiment()
    st.write(
        f"The paper's methods and settings on {DURATION_S} s of synthetic sources in simulated rooms "
        f"(RT60 {RT60_S} s), with at most {MAX_ITERATIONS} iterations. "
        "These scenes are few, short and unlike the paper's, so scores and ranking can differ from it."
    )
    default_labels = [experiment.baseline, *experiment.highlighted_labels]
    labels = st.multiselect(
        "Methods", experiment.labels, default_labels, **persist_widget(f"simulated-{experiment.name}")
    )
    return SimulatedExperiment(
        experiment,
        tuple(labels),
        st.slider("Rooms", 2, 20, 4, width=320, **persist_widget("simulated-rooms")),
    )


def _start_simulated_run(
    run: SimulatedExperiment, previous_task: BackgroundTask[LiveResult] | None
) -> BackgroundTask[LiveResult]:
    def run_trials(progress: Callable[[float], None]) -> LiveResult:
        csv_bytes = run.run(progress)
        return csv_bytes, read_trials(csv_bytes), secrets.token_hex(8)

    return BackgroundTask.start(
        run_trials, memory_bytes=run.estimate_bytes(), request=run, previous_task=previous_task
    )

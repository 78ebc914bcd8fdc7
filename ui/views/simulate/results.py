"""The simulation job, and the player and actions for its scene."""

from functools import partial

import streamlit as st

from bsscore.scene import Scene
from bsscore.simulate import encode_scene_zip
from bsscore.util.text import format_count
from ui import jobs, state
from ui.components.download import show_download_button
from ui.components.player import show_player
from ui.components.task import BackgroundTask
from ui.components.widgets import COMPARE_PAGE
from ui.state.recording import RecordingState
from ui.views.simulate.form import SimulationRequest


def start_simulation(request: SimulationRequest) -> None:
    """Queue a job for `request`, and cancel the session's previous simulation.

    Raises InputError if the job queue rejects the job.
    """
    if (previous := st.session_state.get("simulation")) and previous.job.result:
        st.session_state["finished_simulation"] = previous
    st.session_state["simulation"] = BackgroundTask.start(
        lambda progress: request.create_scene(progress=progress),
        memory_bytes=request.memory_bytes,
        request=request,
        previous_task=previous,
    )


def show_scene(request: SimulationRequest | None) -> None:
    """Show the latest simulation's progress, and the latest finished scene.

    request: the form's current values, or None while it is invalid. A scene that differs is marked as stale.
    """
    task: BackgroundTask[Scene] | None = st.session_state.get("simulation")
    with st.container():  # keeps the indices of later elements fixed
        is_outdated_error = task and task.job.error and task.request != request
        if task and not is_outdated_error and task.show("Simulating", key="simulation"):
            st.session_state["finished_simulation"] = task
    task = st.session_state.get("finished_simulation")
    if task is None or (scene := task.job.result) is None:
        return
    assert scene.references is not None
    n_samples, n_mics = scene.samples.shape
    st.header("Scene", anchor=False)
    if task.request != request:
        st.warning("This scene is from earlier form values. Press Simulate to update it.")
    st.caption(
        f"{n_samples / scene.rate:.1f} s at {scene.rate / 1000:g} kHz, "
        f"{format_count(len(scene.references), 'source')}, {n_mics} microphones. Playing microphone 1."
    )
    names = dict(enumerate(task.request.names))
    source_tracks = {f"{n + 1}. {name}": scene.references[n, :, 0] for n, name in names.items()}
    show_player({"Mixture": scene.samples[:, 0]} | source_tracks, scene.rate, key="simulation-player")
    with st.container(horizontal=True):
        if st.button(
            "Separate it on Compare", type="primary", icon=":material/arrow_forward:", key="simulate-use"
        ):
            state.use_recording(RecordingState(scene, source_names=names))
            st.switch_page(COMPARE_PAGE)
        encode_zip = jobs.defer_job(
            partial(encode_scene_zip, scene),
            memory_bytes=4 * (scene.samples.nbytes + scene.references.nbytes),
        )
        show_download_button("Scene directory as ZIP", encode_zip, file_name="scene.zip", key="scene-zip")

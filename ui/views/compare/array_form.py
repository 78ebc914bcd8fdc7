"""The optional part of Compare's form: the array geometry and the sources' directions of arrival (DOAs)."""

from dataclasses import replace
from functools import partial
from typing import Any

import streamlit as st

from bsscore.dsp.doa import compute_spatial_spectrum
from bsscore.dsp.geometry import find_line_axis_deg
from bsscore.formats.mic_arrays import parse_array
from bsscore.methods import DEFAULT_METHOD
from bsscore.scene import Scene
from bsscore.util.arrays import Real
from bsscore.util.errors import InputError
from ui import state
from ui.components.picker import show_direction_picker
from ui.components.progress import rerun_after, show_job_progress
from ui.components.task import BackgroundTask
from ui.components.uploads import show_uploader
from ui.components.widgets import catch_input_errors, show_error, track_open_state
from ui.jobs import Job, warmup
from ui.state.directions import estimate_ordered_doas
from ui.state.recording import (
    CIRCLE,
    COORDINATES,
    LINE,
    SHAPES,
    ArraySpec,
    RecordingState,
    RunInputs,
    UploadedFile,
)
from ui.state.workspace import Workspace

SPECTRUM_BYTES_PER_SAMPLE = 16
SPECTRUM_TIMEOUT_S = 0.3  # most spatial spectra finish sooner, which avoids polling and a page rerun


def show_array_form(recording: RecordingState, workspace: Workspace) -> None:
    """Show the geometry fields, the DOA field and the DOA picker, and write their values to `recording`.

    They are in an expander. An error is shown beside its field, or under the expander while that is closed.
    """
    expander = st.expander(
        "Array and directions (optional)", type="compact", **track_open_state("array-form")
    )
    outside_container = st.container()
    fields_column, plot_column = expander.columns([3, 2])
    with fields_column:
        _show_array_fields(recording)
        try:
            _show_direction_fields(recording, workspace, plot_column if expander.open else None)
        except InputError as error:
            with st.container() if expander.open else outside_container:
                show_error(error if expander.open else f"Array and directions: {error}")


def _show_direction_fields(recording: RecordingState, workspace: Workspace, plot_container: Any) -> None:
    """Raises InputError for an invalid array or DOAs. plot_container: None omits the picker."""
    if recording.select_device_channels():
        st.rerun()
    try:
        inputs = recording.build_inputs(with_array=False)
    except InputError:  # the recording form shows it
        return
    if (positions := recording.get_positions()) is None:
        st.caption(
            "Blind methods need no array geometry. With one, every result includes estimated directions, and "
            "you can steer MPDR and the spatially regularised methods."
        )
        return
    if recording.full_scene.provenance.order_ambiguity:
        recording.build_inputs()  # raises
    request_key = (inputs.audio_key, positions.tobytes())
    doa_error = _collect_estimated_doas((request_key, recording.n_sources), recording)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        recording.directions = st.text_input(
            "Directions (°)",
            recording.directions,
            key=f"directions-{recording.form_id}-{recording.directions_revision}",
            placeholder="such as 30, 90, 150",
            width=280,
            help="Each source's direction of arrival (DOA): its azimuth, counter-clockwise from +x. Type "
            "them, drag the handles, or move a handle with the arrow keys. The shaded curve is the spatial "
            "spectrum: how much sound arrives from each azimuth.",
        )
        _show_find_directions_button(
            (request_key, recording.n_sources), recording, workspace, inputs, positions
        )
    show_error(doa_error)
    if plot_container:
        with plot_container, catch_input_errors():
            _show_picker(recording, request_key, inputs.scene, positions)
    recording.build_inputs()


def _get_valid_azimuths_deg(recording: RecordingState) -> tuple[float, ...]:
    try:
        return recording.get_azimuths_deg()
    except InputError:
        return ()


def _show_picker(recording: RecordingState, request_key: object, scene: Scene, positions: Real) -> None:
    job = _get_spectrum_job(request_key, scene, positions)
    is_pending = not job.finished
    show_direction_picker(
        positions,
        [channel + 1 for channel in recording.channels],
        _get_valid_azimuths_deg(recording),
        curve=job.result,
        on_move=recording.set_directions,
        key="picker",
    )
    legend = "S1, S2, …: the sources. M1, M2, …: the microphones."
    if find_line_axis_deg(positions) is not None:
        legend += " A linear array cannot distinguish a direction from its mirror image."
    st.caption(legend, text_alignment="center")
    show_error(job.error)
    if is_pending:
        rerun_after(job)


def _show_array_fields(recording: RecordingState) -> None:
    array = recording.array
    with st.container(horizontal=True):
        array.shape = st.selectbox(
            "Array", SHAPES, SHAPES.index(array.shape), key=f"shape-{recording.form_id}", width=280
        )
        size_options: dict[str, Any] = {"min_value": 0.1, "step": 0.5, "format": "%g", "width": 115}
        if array.shape == LINE:
            array.spacing_cm = st.number_input(
                "Spacing (cm)", value=array.spacing_cm, key=f"spacing-{recording.form_id}", **size_options
            )
        elif array.shape == CIRCLE:
            array.radius_cm = st.number_input(
                "Radius (cm)", value=array.radius_cm, key=f"radius-{recording.form_id}", **size_options
            )
    if array.shape == COORDINATES:
        _show_coordinate_fields(recording)
    has_all_channels = recording.channels == tuple(range(recording.full_scene.samples.shape[1]))
    if array.shape in (LINE, CIRCLE, COORDINATES) and not has_all_channels:
        recording.array_excludes_unused = st.checkbox(
            "Only the channels in use, in their order",
            recording.array_excludes_unused,
            key=f"exclude-unused-{recording.form_id}",
            help="Otherwise the array has a position for every channel of the file, dropped or not.",
        )


def _show_coordinate_fields(recording: RecordingState) -> None:
    def load_geometry(files: list[UploadedFile]) -> None:
        file = files[-1]
        try:
            array = parse_array(file.data)
        except InputError as error:
            raise InputError(f"{file.name}: {error}") from error
        state.save_checkpoint(f"load {file.name}", with_recording=True)
        # A list of coordinates would lose the channels that the file specifies.
        text = (
            file.data.decode(errors="replace")
            if array.channels
            else ArraySpec.format_positions(array.positions_m)
        )
        recording.array.coordinates, recording.form_id = text, file.id

    recording.array.coordinates = st.text_area(
        "x, y, z in metres, a line per channel",
        recording.array.coordinates,
        key=f"coordinates-{recording.form_id}",
        placeholder="0, 0, 0\n0.05, 0, 0",
    )
    show_uploader(
        "Or upload a coordinates file: a table, Acoular XML or an ODAS configuration",
        load_geometry,
        key="coordinates-upload",
        context=(recording.id, recording.array.coordinates),
        max_upload_size=1,
    )


def _get_spectrum_job(request_key: object, scene: Scene, positions: Real) -> Job[tuple[Real, Real]]:
    """Return the job that computes the spatial spectrum. A changed `request_key` restarts it."""
    task: BackgroundTask[tuple[Real, Real]] | None = st.session_state.get("spectrum_task")
    if not task or task.request != request_key or task.job.state == "cancelled":
        task = st.session_state["spectrum_task"] = BackgroundTask.start(
            lambda _: compute_spatial_spectrum(scene.samples, scene.rate, positions),
            memory_bytes=SPECTRUM_BYTES_PER_SAMPLE * scene.samples.size,
            request=request_key,
            previous_task=task,
        )
        if warmup.is_ready():
            task.job.wait(SPECTRUM_TIMEOUT_S)
    return task.job


def _show_find_directions_button(
    request_key: object, recording: RecordingState, workspace: Workspace, inputs: RunInputs, positions: Real
) -> None:
    task: BackgroundTask[list[float]] | None = st.session_state.get("doa_task")
    if task and not task.job.error:
        show_job_progress({"Finding directions": task.job}, key="doa")
    elif st.button("Find directions", icon=":material/radar:"):
        setup = replace(inputs, scene=replace(inputs.scene, mic_positions_m=positions)).create_setup(
            DEFAULT_METHOD, {}
        )
        st.session_state["doa_task"] = BackgroundTask.start(
            partial(
                estimate_ordered_doas, setup, workspace.list_runs(inputs), _get_valid_azimuths_deg(recording)
            ),
            memory_bytes=setup.estimate_bytes(),
            request=request_key,
        )
        st.rerun()


def _collect_estimated_doas(request_key: object, recording: RecordingState) -> str | None:
    """Write the estimated DOAs to `recording`, and return the job's error message, if any.

    The result or the error is discarded if the job was cancelled or `request_key` has changed.
    """
    task: BackgroundTask[list[float]] | None = st.session_state.get("doa_task")
    if task is None:
        return None
    job = task.job
    if task.request != request_key or job.cancel_event.is_set():
        job.cancel_event.set()
    elif not job.finished or job.error:
        return job.error
    elif job.result:
        state.save_checkpoint("find directions", with_recording=True)
        recording.set_directions([round(azimuth, 1) for azimuth in job.result])
    del st.session_state["doa_task"]
    return None

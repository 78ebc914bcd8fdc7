"""The visitor's current scene and comparison, which every page shares."""

import streamlit as st

from bsscore.comparison import Comparison
from bsscore.demos.sample import SAMPLE_NAME, load_sample_demo
from bsscore.samples import SAMPLES, load_sample
from bsscore.scene import Scene
from ui.state.history import Checkpoint, History
from ui.state.recording import RecordingState
from ui.state.workspace import ResultSet, Workspace

# Keys in st.session_state
WORKSPACE_KEY = "workspace"
_RECORDING_KEY = "recording"
_HISTORY_KEY = "history"


def get_recording() -> RecordingState:
    """Return the session's recording; the stored comparison's sample on first use."""
    _initialise_state()
    recording: RecordingState = st.session_state[_RECORDING_KEY]
    return recording


def get_workspace() -> Workspace:
    """Return the session's methods and results; the stored comparison on first use."""
    _initialise_state()
    workspace: Workspace = st.session_state[WORKSPACE_KEY]
    return workspace


def get_history() -> History:
    """Return the session's checkpoints."""
    history: History = st.session_state.setdefault(_HISTORY_KEY, History())
    return history


def get_result_sets() -> list[ResultSet]:
    """Return the finished runs, grouped by the inputs that they ran on. The current or latest is first."""
    get_workspace().collect_results()
    return get_workspace().build_result_sets(get_recording().find_inputs())


def get_comparison() -> Comparison | None:
    """Return the comparison of the first of `get_result_sets()`, or None if there are no results."""
    return next((result_set.comparison for result_set in get_result_sets()), None)


def use_sample(name: str, *, action: str = "") -> None:
    """Load the sample `name`, a key of `SAMPLES`, into Compare. action: as in `use_recording`."""
    use_recording(_create_sample_recording(name, load_sample(name)), action=action)


def use_recording(recording: RecordingState, *, action: str = "") -> None:
    """Load `recording` into Compare. The user's results remain, marked as out of date, until replaced.

    action: its name on the Undo button; by default, "load" and the recording's title.
    """
    save_checkpoint(action or f"load {recording.title}", with_recording=True)
    recording.common_window_ms = get_recording().common_window_ms
    recording.extra_metrics = get_recording().extra_metrics
    st.session_state[_RECORDING_KEY] = recording
    get_workspace().remove_initial_results(recording.find_inputs())


def use_comparison(comparison: Comparison) -> None:
    """Load a copy of `comparison` into Compare, with its scene, methods and results."""
    recording = RecordingState(comparison.scene)
    recording.n_sources, recording.reference_channel = comparison.n_sources, comparison.reference_mic
    first = comparison.runs[0].separation
    recording.seed, recording.all_mics = first.seed, first.images is not None
    inputs = recording.build_inputs()
    for row, name in enumerate(comparison.source_names):
        inputs.rename_source(comparison, row, name)
    save_checkpoint(f"load {recording.title}", with_recording=True)
    get_workspace().set_entries([])
    st.session_state[_RECORDING_KEY] = recording
    st.session_state[WORKSPACE_KEY] = Workspace.from_runs(comparison.runs, inputs)


def save_checkpoint(action: str, *, with_recording: bool = False) -> None:
    """Make the next change undoable.

    action: its name on the Undo button, such as "remove IVA".
    with_recording: whether it changes the recording, and not only the method list.
    """
    get_history().push(_create_checkpoint(action, with_recording))


def undo_action() -> None:
    """Restore the latest checkpoint, if there is one."""
    _restore_checkpoint(get_history().undo_stack, get_history().redo_stack)


def redo_action() -> None:
    """Restore the state before the latest `undo_action`, if there is one."""
    _restore_checkpoint(get_history().redo_stack, get_history().undo_stack)


def _create_checkpoint(action: str, with_recording: bool) -> Checkpoint:
    get_workspace().collect_results()
    entries = [entry.copy() for entry in get_workspace().entries]
    return Checkpoint(action, entries, get_recording().copy() if with_recording else None)


def _restore_checkpoint(source: list[Checkpoint], destination: list[Checkpoint]) -> None:
    if source:
        checkpoint = source.pop()
        destination.append(_create_checkpoint(checkpoint.action, checkpoint.recording is not None))
        if checkpoint.recording:
            st.session_state[_RECORDING_KEY] = checkpoint.recording
        get_workspace().restore_entries(checkpoint.entries, get_recording())


def _create_sample_recording(name: str, scene: Scene) -> RecordingState:
    names = dict(enumerate(SAMPLES[name].source_names))
    return RecordingState(scene, SAMPLES[name].description, sample=name, source_names=names)


def _initialise_state() -> None:
    if _RECORDING_KEY not in st.session_state:
        comparison = load_sample_demo().comparison
        recording = _create_sample_recording(SAMPLE_NAME, comparison.scene)
        workspace = Workspace.from_runs(comparison.runs, recording.build_inputs())
        for entry in workspace.entries:
            entry.is_initial = entry.has_stored_run = True
        st.session_state.update({WORKSPACE_KEY: workspace, _RECORDING_KEY: recording})

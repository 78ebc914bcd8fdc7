"""The uploaders of Compare's recording, references and results, with the lists of the files in use."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import PurePosixPath

import streamlit as st

from bsscore.audio import CHANNEL_ORDERS, decode_audio, read_uploads
from bsscore.comparison import Run
from bsscore.demos.sample import SAMPLE_NAME
from bsscore.external import create_external_run, fit_estimates
from bsscore.formats.file_set import is_same_duration
from bsscore.references import fit_references
from bsscore.scene import Scene
from bsscore.util.errors import InputError
from bsscore.util.provenance import get_provenance
from bsscore.util.text import escape_markdown, get_natural_sort_key
from ui import state
from ui.components.uploads import decode_as_job, show_file_list, show_uploader
from ui.components.widgets import catch_input_errors, persist_widget, show_error
from ui.state.recording import RecordingState, RunInputs, UploadedFile
from ui.state.workspace import Workspace

_CHANNEL_ORDER_LABELS = {"wav": "As in the WAV file that was encoded", "stored": "As stored in this file"}


def show_recording_uploader() -> None:
    """Show the uploader of the recording."""
    show_uploader(
        "Or upload one multichannel file, or one file per microphone",
        _add_files,
        key="upload",
        help="A single mono file is added to the listed files as one more microphone. Any other upload is a "
        "new recording.",
    )


def show_recording_files(recording: RecordingState) -> None:
    """Show the uploaded files of `recording`, each with a button that removes it, and any reading error."""
    files = recording.listed_uploads
    if files:
        key = f"files-{hash(files)}"
        if (index := show_file_list([file.name for file in files], key=key)) is not None:
            _set_files(files[:index] + files[index + 1 :], f"remove {files[index].name}")
            st.rerun()
    show_error(recording.upload_error)
    _show_merge_button(recording)
    if recording.uploads and (recording.channel_order or recording.full_scene.provenance.order_ambiguity):
        with catch_input_errors():
            _show_channel_order(recording)


def show_references_form(recording: RecordingState) -> None:
    """Show the references in use, each with a button that removes it, and an uploader that adds more."""
    scene, names = recording.full_scene, recording.reference_files

    def add_references(files: list[UploadedFile]) -> None:
        new_names = [file.name for file in files]
        images = () if scene.references is None else scene.references
        kept = [(name, x, scene.rate) for name, x in zip(names, images, strict=True) if name not in new_names]
        added = ((file.name, *decode_audio(file.data, file.name)) for file in files)
        references = decode_as_job(
            lambda: fit_references(
                chain(kept, added), scene.samples, scene.rate, reference_mic=recording.reference_channel
            ),
            files,
        )
        state.save_checkpoint("add references", with_recording=True)
        recording.set_references(references, (*(name for name, *_ in kept), *new_names))

    show_uploader(
        "One file per source image (that source alone at the microphones). Scores need them.",
        add_references,
        key="references",
        context=(recording.id, names),
    )
    if not names:
        return
    st.caption("In use, in the order of the rows. Click one to remove it.")
    if (index := show_file_list(names, key=f"references-{hash(names)}")) is not None:
        state.save_checkpoint(f"remove {names[index]}", with_recording=True)
        recording.remove_reference(index)
        st.rerun()
    if st.button("Remove the references", icon=":material/delete:"):
        state.save_checkpoint("remove the references", with_recording=True)
        recording.set_references(None, ())
        st.rerun()


def show_results_uploader(workspace: Workspace, recording: RecordingState) -> None:
    """Show a name field, and an uploader that adds another tool's outputs to `workspace` as a column."""
    label = st.text_input(
        "Name of the column", placeholder="The first file's name", **persist_widget("import-name")
    )

    def import_results(files: list[UploadedFile]) -> None:
        inputs = recording.build_inputs()
        name = label.strip() or PurePosixPath(files[0].name).stem
        run = decode_as_job(partial(_create_run, name, files, recording.full_scene, inputs), files)
        state.save_checkpoint(f"add {run.label}")
        workspace.import_run(run, inputs)

    show_uploader(
        "Another tool's outputs: one file per source, or one file with a channel per source",
        import_results,
        key="import",
        context=(recording.id, recording.span_s),
    )


def _create_run(label: str, files: list[UploadedFile], full_scene: Scene, inputs: RunInputs) -> Run:
    """The files may cover the whole recording, or only the time range of `inputs`."""
    decoded = [(file.name, *decode_audio(file.data, file.name)) for file in files]
    scene, recipe = inputs.scene, inputs.recipe
    length = len(decoded[0][1]) * scene.rate / decoded[0][2]
    if abs(length - len(scene.samples)) <= abs(length - len(full_scene.samples)):
        _, sources = fit_estimates(decoded, scene, recipe.reference_mic)
    else:
        mic = recipe.channels[recipe.reference_mic] if recipe.channels else recipe.reference_mic
        _, full_sources = fit_estimates(decoded, full_scene, mic)
        sources = replace(recipe, channels=None, reference_mic=0).select_audio(full_sources, scene.rate)
    return create_external_run(label, sources, scene, reference_mic=recipe.reference_mic, score=False)


def _read_scene(files: Sequence[UploadedFile], channel_order: str | None = None) -> Scene:
    contents = [(file.name, file.data) for file in files]
    samples, rate = decode_as_job(partial(read_uploads, contents, channel_order), files)
    return Scene(PurePosixPath(files[0].name).stem, samples, rate, provenance=get_provenance(samples))


def _add_files(files: list[UploadedFile]) -> None:
    """Load `files` as a new recording, or add them to the listed files if they cannot be one."""
    recording = state.get_recording()
    try:
        scene = _read_scene(files)
    except InputError:
        scene = None
    n_channels = scene.samples.shape[1] if scene else 0
    completes_list = recording.needs_microphones and n_channels == len(files)
    if completes_list or (len(files) == 1 and n_channels < 2):
        new_names = {file.name for file in files}
        kept = [file for file in recording.listed_uploads if file.name not in new_names]
        _set_files([*kept, *files], f"add {files[0].name}")
    else:
        _set_files(files, f"add {files[0].name}", scene)


def _set_files(files: Sequence[UploadedFile], action: str, scene: Scene | None = None) -> None:
    """Make `files` the recording's list. If they cannot be read, the recording stays, with the error.

    action: the name of the change, for Undo. scene: the content of `files`, if they were read already.
    """
    recording = state.get_recording()
    uploads = tuple(sorted(files, key=lambda file: get_natural_sort_key(file.name)))
    if not uploads and recording.uploads and not recording.upload_error:
        state.use_sample(SAMPLE_NAME, action=action)
        return
    if uploads in ((), recording.uploads):
        recording.set_listed_uploads(recording.uploads)
        return
    is_mono, is_edit = False, bool(set(uploads) & set(recording.uploads))
    try:
        scene = scene or _read_scene(uploads, recording.channel_order if is_edit else None)
        if is_mono := scene.samples.shape[1] < 2:
            raise InputError(
                f"{uploads[0].name} is mono, and separation needs at least 2 microphones. "
                "Add the other microphones' files, or upload a multichannel file."
            )
        if is_edit:
            state.use_recording(recording.replace_audio(scene, uploads), action=action)
        else:
            state.use_recording(RecordingState(scene, uploads=uploads))
    except InputError as error:
        state.save_checkpoint(action, with_recording=True)
        recording.set_listed_uploads(uploads, str(error), needs_microphones=is_mono)


def _show_channel_order(recording: RecordingState) -> None:
    """Ask for the channel order of a format that leaves it ambiguous, and read the files again with it."""
    channel_order = st.radio(
        "Channel order (needed for an array)",
        CHANNEL_ORDERS,
        CHANNEL_ORDERS.index(recording.channel_order) if recording.channel_order else None,
        format_func=_CHANNEL_ORDER_LABELS.__getitem__,
        key=f"channel-order-{recording.form_id}",
        horizontal=True,
        help="Some Vorbis and Opus encoders reorder the channels, and the file does not say whether.",
    )
    if channel_order != recording.channel_order:
        reordered = recording.replace_audio(_read_scene(recording.uploads, channel_order), recording.uploads)
        reordered.channel_order, reordered.reference_channel = channel_order, recording.reference_channel
        state.use_recording(reordered, action="set the channel order")
        st.rerun()


def _show_merge_button(recording: RecordingState) -> None:
    """Offer to treat an upload that replaced one of the same duration as more of its microphones."""
    checkpoints = state.get_history().undo_stack
    previous = checkpoints[-1].recording if checkpoints else None
    if not (previous and previous.uploads and recording.uploads) or set(previous.files) & set(
        recording.files
    ):
        return
    scene = recording.full_scene
    if is_same_duration(round(previous.length_s * scene.rate), len(scene.samples), scene.rate) and st.button(
        f"Add to {escape_markdown(previous.title)} as more microphones instead",
        type="tertiary",
        icon=":material/add:",
    ):
        state.undo_action()
        _set_files([*previous.uploads, *recording.uploads], f"add {recording.files[0]}")
        st.rerun()

"""The top of Compare: select and trim the recording, add references, and set the options of all methods."""

import math

import streamlit as st

from bsscore.metrics import EXTRA_METRICS
from bsscore.metrics.extras import list_extra_metrics
from bsscore.samples import SAMPLES
from bsscore.util.text import escape_markdown, format_count
from ui import state
from ui.components.widgets import catch_input_errors
from ui.state.recording import UNKNOWN, RecordingState
from ui.views.compare.array_form import show_array_form
from ui.views.compare.upload_form import show_recording_files, show_recording_uploader, show_references_form

MAX_SOURCES = 16
SILENCE_THRESHOLD_DB = 100  # below the highest channel level


def show_recording_form() -> None:
    """Show the recording form with its errors, and write its values to the session's `RecordingState`."""
    recording = state.get_recording()
    with st.container(horizontal=True, key="recording-sources"):
        st.pills(
            "**bsscore** separates a multichannel recording. Try a synthetic sample",
            list(SAMPLES),
            format_func=lambda name: SAMPLES[name].title,
            default=recording.sample,
            required=True,
            wrap=True,
            key=_get_sample_key(),
            on_change=_load_selected_sample,
            args=(_get_sample_key(),),
        )
        with st.container(key="recording-upload", gap="xsmall"):
            show_recording_uploader()
        _show_source_count(recording)
    with st.container(gap="xsmall"):
        show_recording_files(recording)
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall", key="recording-tools"):
        summary_container = st.container(gap=None, key="recording-summary")
        with st.popover("Trim", icon=":material/content_cut:", size="small"):
            _show_trim_slider(recording)
        with st.popover("Channels", icon=":material/low_priority:", size="small"):
            _show_channel_selector(recording)
        with st.popover("References", icon=":material/rule:", size="small"):
            show_references_form(recording)
        with st.popover("Options", icon=":material/settings:", size="small"):
            _show_options(recording)
    with st.container(gap="xsmall"), catch_input_errors():
        for note in recording.full_scene.provenance.notes:
            st.info(escape_markdown(note))
        recording.build_inputs(with_array=False)
    show_array_form(recording, state.get_workspace())
    with summary_container:
        _show_summary(recording)


def _get_sample_key() -> str:
    return f"sample-{state.get_recording().form_id}"


def _load_selected_sample(key: str) -> None:
    # Until a rerun completes, the browser also sends the previous widget's value, which triggers on_change.
    if key == _get_sample_key():
        state.use_sample(st.session_state[key])


def _show_source_count(recording: RecordingState) -> None:
    n_sources = st.selectbox(
        "Number of sources",
        range(max(MAX_SOURCES, recording.n_sources or 0) + 1),
        recording.n_sources or 0,
        format_func=lambda count: str(count or "Automatic"),
        key=f"n-sources-{recording.form_id}",
        width=160,
        help="Automatic is the number of directions. Without directions, it is the number of "
        "references, if they account for the mixture and the method can return that many. Otherwise the "
        "method decides: it estimates the source count, or returns one source per channel.",
    )
    recording.n_sources = n_sources or None


def _show_options(recording: RecordingState) -> None:
    if channels := recording.channels:
        recording.reference_channel = st.selectbox(
            "Reference microphone",
            channels,
            channels.index(recording.reference_channel) if recording.reference_channel in channels else 0,
            format_func=lambda channel: f"Microphone {channel + 1}",
            key=f"reference-{recording.form_id}-{channels}",
            help="The outputs are the source images at this microphone, and are scored there.",
        )
    recording.seed = st.number_input("Seed", 0, value=recording.seed, key=f"seed-{recording.form_id}")
    extra_metrics = st.multiselect(
        "More metrics",
        list_extra_metrics(),
        recording.extra_metrics,
        format_func=lambda option: EXTRA_METRICS[option].label,
        key=f"metrics-{recording.form_id}",
        help="They need references, and take longer than the default metrics.",
    )
    recording.extra_metrics = tuple(sorted(extra_metrics))
    recording.all_mics = st.checkbox(
        "Keep source images at all microphones",
        recording.all_mics,
        key=f"all-mics-{recording.form_id}",
        help="A source image is the signal of one source alone at a microphone, with its reverberation.",
    )


def _show_trim_slider(recording: RecordingState) -> None:
    # A multiple of 0.01 s, because the browser rounds a slider's maximum to its step.
    end_s = max(math.ceil(recording.length_s * 100) / 100, 0.01)
    start_s, stop_s = st.slider(
        "Time range (s)",
        0.0,
        end_s,
        (recording.span_s[0], end_s if recording.span_s[1] == recording.length_s else recording.span_s[1]),
        step=0.01,
        key=f"trim-{recording.form_id}",
        width=320,
    )
    recording.span_s = (start_s, min(stop_s, recording.length_s))


def _show_channel_selector(recording: RecordingState) -> None:
    n_channels = recording.full_scene.samples.shape[1]
    files = recording.files if len(recording.files) == n_channels else ()
    selected_channels = st.multiselect(
        "Channels to use, in this order",
        range(n_channels),
        recording.channels,
        format_func=lambda n: f"Mic {n + 1}" + (f": {files[n]}" if files else ""),
        key=f"channels-{recording.form_id}",
        help="Remove a channel to drop it. Add it again to move it to the end.",
        width=320,
    )
    recording.channels = tuple(selected_channels)
    badges = [f":gray-badge[Mic {n + 1}: {recording.levels_db[n]:.0f} dB]" for n in recording.channels]
    st.markdown(":small[Levels] " + " ".join(badges), width=320)


def _show_summary(recording: RecordingState) -> None:
    full_scene, (start_s, stop_s) = recording.full_scene, recording.span_s
    length_text = f"{recording.length_s:.1f} s"
    properties = [
        length_text
        if stop_s - start_s == recording.length_s
        else f"{start_s:.1f} to {stop_s:.1f} of {length_text}",
        f"{full_scene.rate / 1000:g} kHz",
        format_count(len(recording.channels), "channel"),
        "no references"
        if full_scene.references is None
        else format_count(len(full_scene.references), "reference"),
    ]
    if directions := recording.array.shape != UNKNOWN and recording.directions.strip():
        properties.append(f"directions {escape_markdown(directions)}")
    silent_db = recording.levels_db.max() - SILENCE_THRESHOLD_DB
    badges = [
        f" :orange-badge[Mic {n + 1}: silent]"
        for n in recording.channels
        if recording.levels_db[n] <= silent_db
    ]
    st.markdown(
        f"**{escape_markdown(recording.title)}** · " + " · ".join(properties) + "".join(badges),
        help=escape_markdown(recording.description) or None,
    )

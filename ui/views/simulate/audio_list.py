"""An ordered, editable list of uploaded and built-in audio files."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import streamlit as st

from bsscore import InputError
from bsscore.audio import decode_audio
from bsscore.mixing import MAX_SOURCES, Audio
from bsscore.util.text import to_single_line
from ui.components.uploads import decode_as_job, show_uploader
from ui.components.widgets import show_error
from ui.state.recording import UploadedFile


@dataclass(frozen=True, eq=False)
class NamedAudio:
    """Decoded audio and its display name. Compared by identity."""

    name: str
    audio: Audio


@dataclass
class AudioList:
    """The list's session state. It is stored apart from the uploader, which a page switch clears."""

    selected: list[NamedAudio]
    uploads: list[NamedAudio] = field(default_factory=list)  # the latest, selected or not
    upload_count: int = 0  # part of the multiselect's key, so that it shows each upload
    error_messages: list[str] = field(default_factory=list)


def select_audio(
    label: str,
    upload_label: str,
    *,
    key: str,
    samples: Sequence[NamedAudio] = (),
    default: Sequence[NamedAudio] = (),
) -> list[NamedAudio]:
    """Show a multiselect and an uploader, and return the selected audio in order.

    label, upload_label: the labels of the multiselect and the uploader.
    key: the session state key, and the prefix of the widget keys.
    samples: built-in items. They stay available when deselected, as do the latest uploads.
    default: the initial selection.
    """
    audio_list: AudioList = st.session_state.setdefault(key, AudioList(list(default)))
    list_column, upload_column = st.columns(2)
    with upload_column:
        show_uploader(upload_label, partial(_add_uploads, audio_list, samples), key=f"{key}-upload")
    items = {item.name: item for item in (*samples, *audio_list.uploads, *audio_list.selected)}
    previous_names = [item.name for item in audio_list.selected]
    list_key = f"{key}-list-{audio_list.upload_count}"
    names = list_column.multiselect(label, list(items), previous_names, key=list_key, placeholder="None yet")
    if names != previous_names:
        audio_list.selected, audio_list.error_messages = [items[name] for name in names], []
    for error_message in audio_list.error_messages:
        show_error(error_message)
    return audio_list.selected


def _add_uploads(audio_list: AudioList, samples: Sequence[NamedAudio], files: list[UploadedFile]) -> None:
    """Decode `files`. The first uploads replace the samples; later ones are appended."""
    added: list[NamedAudio] = []
    error_messages = []
    uploaded = [item for item in audio_list.selected if item not in samples]
    for file in files:
        try:
            if len(uploaded) + len(added) >= MAX_SOURCES:
                raise InputError(f"{file.name} was skipped: a scene has at most {MAX_SOURCES} sources.")
            audio = decode_as_job(partial(decode_audio, file.data, file.name), [file])
        except InputError as error:
            error_messages.append(str(error))
            continue
        used_names = {item.name for item in (*samples, *audio_list.uploads, *uploaded, *added)}
        unique_name = to_single_line(file.name)
        while unique_name in used_names:
            unique_name += " (again)"
        added.append(NamedAudio(unique_name, audio))
    if added:
        audio_list.uploads = (audio_list.uploads + added)[-2 * MAX_SOURCES :]
        audio_list.selected = (audio_list.selected if uploaded else []) + added
    audio_list.upload_count, audio_list.error_messages = audio_list.upload_count + 1, error_messages

"""An uploader that hands its files to the page once, and a file list that the page keeps itself.

Streamlit's uploader forgets its files on a page switch or a reload, so it cannot show what is in use.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import streamlit as st

from bsscore.util.errors import InputError
from bsscore.util.text import escape_markdown, get_natural_sort_key
from ui import jobs
from ui.components.widgets import show_error
from ui.server.streamlit_internals import release_uploads
from ui.state.recording import UploadedFile

DECODED_BYTES_PER_FILE_BYTE = 8  # an estimate for the job queue; the decoder enforces the limits


def show_uploader(
    label: str,
    load_files: Callable[[list[UploadedFile]], None],
    *,
    key: str,
    context: object = None,
    **options: Any,
) -> None:
    """Show an uploader that passes new files to `load_files`, in natural sort order, and is then empty again.

    An InputError from `load_files` is shown under it until the next upload, or until `context` changes.
    options: passed to `st.file_uploader`.
    """
    upload_count, error_context, error_message = st.session_state.get(key, (0, None, None))
    uploads = st.file_uploader(label, accept_multiple_files=True, key=f"{key}-{upload_count}", **options)
    if uploads:
        files = [UploadedFile(upload.name, upload.getvalue()) for upload in uploads]
        error_message = None
        try:
            load_files(sorted(files, key=lambda file: get_natural_sort_key(file.name)))
        except InputError as error:
            error_message = str(error)
        st.session_state[key] = upload_count + 1, context, error_message
        release_uploads(upload.file_id for upload in uploads)
        st.rerun()
    if error_message and error_context == context:
        show_error(error_message)
    elif error_message:
        st.session_state[key] = upload_count, None, None


def decode_as_job[T](decode: Callable[[], T], files: Iterable[UploadedFile]) -> T:
    """Run `decode`, which decodes `files`, in the job queue, and return its result. Raises InputError."""
    memory_bytes = DECODED_BYTES_PER_FILE_BYTE * sum(len(file.data) for file in files)
    return jobs.run_job(lambda _: decode(), memory_bytes=memory_bytes, label="Reading")


def show_file_list(names: Sequence[str], *, key: str) -> int | None:
    """Show a numbered button that removes each of `names`. Returns the index of the clicked one, if any.

    key: it must change with the list, so that a double click removes one file.
    """
    with st.container(horizontal=True, gap="xsmall"):
        clicks = [
            st.button(
                f"{index + 1}: {escape_markdown(name)}",
                key=f"{key}-{index}",
                icon=":material/close:",
                icon_position="right",
                size="small",
            )
            for index, name in enumerate(names)
        ]
    return clicks.index(True) if any(clicks) else None

"""The app's download button. Use it instead of `st.download_button`."""

from collections.abc import Callable
from pathlib import Path

import streamlit as st

from bsscore.report import templates
from ui.server.cookies import get_base_path
from ui.server.downloads import DOWNLOADS, Download

_SCRIPT_PATH = Path(__file__).with_name("web") / "download.js"
# Session-state keys
_DOWNLOADS_KEY = "downloads"  # each button's Download, by widget key
_SHOWN_KEY = "shown_download_keys"  # the widget keys shown since the last complete script run


def show_download_button(label: str, make: Callable[[], bytes | str], *, file_name: str, key: str) -> None:
    """Show a button that downloads the result of `make()`.

    label: plain text.
    make: called on each click, on another thread, so it must not use Streamlit. The message of an
        InputError that it raises is shown under the button.
    key: unique on the page.
    """
    scripts = templates.WEB_DIRECTORY / "dom.js", _SCRIPT_PATH.with_stem("request"), _SCRIPT_PATH
    component = st.components.v2.component(
        "bsscore_download",
        js=templates.read_text_files(*scripts),
        css=templates.read_text_files(_SCRIPT_PATH.with_suffix(".css")),
        isolate_styles=False,
    )
    component(key=key, data={"label": label} | register_download(make, file_name, key), width="content")


def register_download(generate: Callable[..., bytes | str], file_name: str, key: str) -> dict[str, str]:
    """Serve a `Download` while each script run registers `key`. Returns its address for request.js."""
    downloads: dict[str, Download] = st.session_state.setdefault(_DOWNLOADS_KEY, {})
    # The token stays the same across reruns, so that a click during a rerun works.
    download = downloads.setdefault(key, Download(generate, file_name))
    download.generate, download.file_name = generate, file_name
    DOWNLOADS[download.token] = download
    st.session_state.setdefault(_SHOWN_KEY, set()).add(key)
    return {"baseUrl": f"{get_base_path()}/downloads", "token": download.token}


def release_unused_downloads() -> None:
    """Drop the downloads whose buttons are gone, with the data they reference. Call it after the page."""
    downloads = st.session_state.get(_DOWNLOADS_KEY, {})
    for key in downloads.keys() - st.session_state.pop(_SHOWN_KEY, set()):
        del downloads[key]

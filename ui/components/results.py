"""A comparison on a page: the viewer and the download buttons."""

from collections.abc import Callable, Collection
from functools import partial

import streamlit as st

from bsscore.comparison import Comparison, Run
from bsscore.formats.run_json import Recipe, format_command_line, format_python_script
from bsscore.methods import METHODS
from bsscore.report.archive import build_recipe, encode_comparison_zip, estimate_zip_bytes, list_run_files
from bsscore.report.exports import format_file_stem, mark_stale_runs
from bsscore.report.page import encode_offline_html
from bsscore.report.table import render_table_csv, render_table_latex
from bsscore.util.text import sanitize_file_name
from ui import jobs
from ui.components.download import show_download_button
from ui.components.player import show_comparison_viewer
from ui.components.widgets import select_run
lazy from bsscore.report.paper_figures import encode_comparison_figures


def show_results(
    comparison: Comparison,
    *,
    key: str,
    stale: Collection[Run] = (),
    rename: Callable[[int, str], None] | None = None,
    input_recipe: Recipe | None = None,
    offer_offline_page: bool = False,
) -> None:
    """Show the viewer and the downloads of `comparison`.

    stale, rename: as in `show_comparison_viewer`. The downloads mark the stale runs too.
    input_recipe: names the user's input files, for the code that repeats a run.
    offer_offline_page: whether to offer the offline page.
    """
    show_comparison_viewer(comparison, key=key, stale=stale, rename=rename)
    comparison = mark_stale_runs(comparison, stale)
    name = sanitize_file_name(comparison.scene.name, "comparison")
    memory_bytes = 3 * estimate_zip_bytes(comparison)
    downloads: dict[str, tuple[str, Callable[[], bytes | str]]] = {
        ".zip": (
            "Everything as ZIP",
            jobs.defer_job(partial(encode_comparison_zip, comparison), memory_bytes=memory_bytes),
        ),
        ".csv": ("Table as CSV", partial(render_table_csv, comparison)),
        ".tex": ("Table as LaTeX", partial(render_table_latex, comparison)),
        "-figures.zip": (  # the lambda defers the import of matplotlib until the click
            "Figures as PDF and SVG",
            jobs.defer_job(lambda: encode_comparison_figures(comparison), memory_bytes=memory_bytes),
        ),
    }
    if offer_offline_page:
        page = jobs.defer_job(partial(encode_offline_html, comparison), memory_bytes=memory_bytes)
        downloads[".html"] = "Offline page", page
    with st.container(horizontal=True):
        for suffix, (label, generate) in downloads.items():
            show_download_button(label, generate, file_name=name + suffix, key=key + suffix)
    _show_details(comparison, input_recipe, key)


@st.fragment
def _show_details(comparison: Comparison, origin: Recipe | None, key: str) -> None:
    """The content is rendered only while the expander is open, because syntax highlighting is slow."""
    label = "Single sources, filters, and the code that repeats a run"
    if (details := st.expander(label, key=f"{key}-details", on_change="rerun")).open:
        with details:
            _show_run_files(comparison, origin, key)


def _show_run_files(comparison: Comparison, origin: Recipe | None, key: str) -> None:
    run = select_run("Result", comparison.runs, key=f"{key}-run")
    with st.container(horizontal=True):
        for index, (name, generate) in enumerate(list_run_files(comparison, run).items()):
            file_name = f"{format_file_stem(comparison, run)} - {name}"
            show_download_button(name, generate, file_name=file_name, key=f"{key}-file-{index}")
    if run.separation.images is None:
        st.caption(
            "For multichannel outputs, select “Keep source images at all microphones” under Options on "
            "Compare and run again."
        )
    if run.method not in METHODS:
        st.caption("The method that produced this result is not installed on this server.")
        return
    recipe = build_recipe(comparison, run, origin)
    python, shell = st.tabs(["Python", "Command line"])
    python.code(format_python_script(recipe), wrap_lines=True)
    shell.code(format_command_line(recipe), language="bash", wrap_lines=True)
    st.caption(
        "Run it in the directory " + ("that contains your files." if origin else "where you extract the ZIP.")
    )

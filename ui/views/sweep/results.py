"""A sweep's job, its figures, and the playback of one point."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import streamlit as st

from bsscore.comparison import Comparison
from bsscore.methods import METHODS, format_method
from bsscore.metrics import PERMUTATION_ERROR
from bsscore.report.exports import STALE_SUFFIX
from bsscore.sweep import Sweep, format_value, get_sweepable_settings
from bsscore.sweep_table import add_run_columns, as_table, format_csv, is_log_spaced, spread
from bsscore.util.text import escape_markdown, format_count, sanitize_file_name
from ui.components.download import show_download_button
from ui.components.figures import add_points, plot_spread
from ui.components.forms import format_setting_label
from ui.components.player import show_comparison_viewer
from ui.components.plots import show_figure
from ui.components.task import BackgroundTask
from ui.components.widgets import catch_input_errors, persist_widget
from ui.state.recording import RunInputs


@dataclass
class SweepState:
    """A session's latest sweep. clicked: the row indices that are selected in the figure."""

    sweep: Sweep
    inputs: RunInputs
    task: BackgroundTask[None]
    rows: list[dict[str, Any]]  # the job adds to these, so a cancelled sweep keeps what it has
    playback: BackgroundTask[Comparison] | None = None  # its `request` is the index of a row
    clicked: list[int] = field(default_factory=list)
    id: str = field(default_factory=lambda: secrets.token_hex(8))  # so that a new sweep has new widgets


def start_sweep(sweep: Sweep, inputs: RunInputs, request: tuple[Any, ...]) -> None:
    """Submit `sweep` of the recording `inputs`, cancelling the previous one.

    request: the form's key. Raises InputError if the queue rejects the job.
    """
    previous: SweepState | None = st.session_state.get("sweep")
    rows: list[dict[str, Any]] = []

    def collect_rows(progress: Callable[[float], None]) -> None:
        for row in sweep.run(progress):
            rows.append(row)

    task = BackgroundTask.start(
        collect_rows,
        memory_bytes=sweep.estimate_bytes(),
        request=request,
        previous_task=previous.task if previous else None,
    )
    if previous and previous.playback:
        previous.playback.job.cancel_event.set()
    st.session_state["sweep"] = SweepState(sweep, inputs, task, rows)


def show_sweep(request: tuple[Any, ...] | None) -> None:
    """Draw the latest sweep, with a warning if `request`, the form's current key, is not its own."""
    state: SweepState | None = st.session_state.get("sweep")
    if state is None:
        return
    sweep, finished = state.sweep, state.task.job.finished
    state.task.show("Sweeping", key="sweep")
    table = as_table(state.rows)
    if not finished or table.empty:
        return
    if is_stale := state.task.request != request:
        st.warning("These results are from an earlier form or recording. Run again to bring them up to date.")
    if len(table) < (n_runs := len(sweep.values) * sweep.n_seeds):
        st.info(f"Stopped after {len(table)} of {n_runs} separations.")
    for error, failed in table.groupby("error"):
        st.warning(
            escape_markdown(f"No result at {', '.join(map(format_value, failed['value'].unique()))}. {error}")
        )
    if (scored := table.dropna(subset=PERMUTATION_ERROR.key)).empty:
        return
    _show_figures(state, scored)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        _show_point_selector(state, scored)
        _show_csv_button(state, table, is_stale=is_stale)
    _show_playback(state, is_stale=is_stale)


def _get_scene_title(state: SweepState) -> str:
    sweep = state.sweep
    return format_count(sweep.n_seeds, "simulated room") if sweep.new_rooms else state.inputs.title


def _show_csv_button(state: SweepState, table: pd.DataFrame, *, is_stale: bool) -> None:
    sweep, title = state.sweep, _get_scene_title(state)

    def build_csv() -> str:
        names = state.inputs.name_sources(Comparison(state.inputs.scene, ())).row_names
        return format_csv(add_run_columns(table, sweep, title, names), sweep.swept)

    stem = sanitize_file_name(f"sweep-{sweep.base.method}-{sweep.swept} - {title}") + STALE_SUFFIX * is_stale
    show_download_button("Results as CSV", build_csv, file_name=f"{stem}.csv", key="sweep-csv")


def _show_figures(state: SweepState, table: pd.DataFrame) -> None:
    sweep = state.sweep
    x_title, logarithmic = (
        format_setting_label(get_sweepable_settings(sweep.base.method)[sweep.swept]),
        is_log_spaced(sweep.values),
    )
    st.header(
        escape_markdown(f"{METHODS[sweep.base.method].title} on {_get_scene_title(state)}"), anchor=False
    )
    settings = METHODS[sweep.base.method].resolve_settings(sweep.base.settings)
    others = format_method("", {name: value for name, value in settings.items() if name != sweep.swept})
    st.caption(escape_markdown(f"Other settings: {others[1:].replace(',', ', ') or 'none'}."))
    for notes in filter(None, table["notes"].unique()):
        st.info(escape_markdown(notes))
    titles = {key: title for key, title in sweep.metric_titles.items() if table[key].notna().any()}
    metric_key = st.radio(
        "Score",
        titles,
        format_func=titles.__getitem__,
        horizontal=True,
        **persist_widget("sweep-metric"),
    )
    left, right = st.columns([3, 2])
    with left:
        summary = spread(table, metric_key)
        figure = plot_spread(summary, x_title, titles[metric_key], logarithmic=logarithmic)
        labels = [f"Seed {seed}" for seed in table["seed"]]
        add_points(
            figure,
            table["value"],
            table[metric_key],
            labels,
            state.playback.request if state.playback else None,
        )
        points = show_figure(figure, key=f"sweep-scores-{state.id}", selectable=True)
        st.caption(
            "Click a point to play it. Each is one seed's mean over the sources; the band is their range."
        )
        if sweep.n_seeds > 1 and (summary["high"] - summary["low"]).max() < 1e-6:
            st.caption(
                "Every seed gave the same score: nothing here is random. Simulated rooms give a spread."
            )
    with right:
        summary = spread(table, PERMUTATION_ERROR.key)
        figure = plot_spread(summary, x_title, PERMUTATION_ERROR.title, logarithmic=logarithmic)
        figure.update_traces(mode="lines+markers", hoverinfo="y", selector={"name": "Mean"})
        show_figure(figure.update_yaxes(range=[-4, 104]), key="sweep-order")
        st.caption(
            "How often the method's own output permutation was wrong, with a 95 % interval over the seeds."
        )
    clicked = [index for point in points for index in _get_row_indices(point)]
    previously_clicked, state.clicked = state.clicked, clicked
    if clicked and clicked != previously_clicked:
        _start_playback(state, clicked[0])


def _get_row_indices(point: dict[str, Any]) -> list[int]:
    return [int(index) for index in point.get("customdata", ())]


def _show_point_selector(state: SweepState, table: pd.DataFrame) -> None:
    names = {
        index: f"{format_value(value)}, seed {seed}"
        for index, value, seed in zip(table.index, table["value"], table["seed"], strict=True)
    }
    current = state.playback.request if state.playback else None
    chosen = st.selectbox(
        "Play",
        list(names),
        index=None if current is None else list(names).index(current),
        format_func=names.__getitem__,
        placeholder="Click a point, or choose one",
        key=f"sweep-play-{state.id}-{current}",
        width=320,
    )
    if chosen is not None and chosen != current:
        _start_playback(state, chosen)


def _show_playback(state: SweepState, *, is_stale: bool) -> None:
    if state.playback and (comparison := state.playback.show("Repeating that run", key="sweep-playback")):
        sweep, row = state.sweep, state.rows[state.playback.request]
        title = f"simulated room {row['seed']}" if sweep.new_rooms else state.inputs.title
        method = sweep.format_point_method(row["value"]).replace(",", ", ").replace(":", ": ")
        st.caption(escape_markdown(f"Recording: {title} · {method} · seed {row['seed']}"))
        if not sweep.new_rooms:
            comparison = state.inputs.name_sources(comparison)
        show_comparison_viewer(comparison, key="sweep-viewer", stale=comparison.runs if is_stale else ())
    elif state.playback and state.playback.job.state == "cancelled":
        state.playback = None
        st.rerun()


def _start_playback(state: SweepState, index: int) -> None:
    sweep, row = state.sweep, state.rows[index]
    with catch_input_errors():
        state.playback = BackgroundTask.start(
            lambda progress: sweep.rerun_point(row["value"], row["seed"], progress),
            memory_bytes=sweep.estimate_bytes(),
            request=index,
            previous_task=state.playback,
        )
        st.rerun()  # to highlight the point

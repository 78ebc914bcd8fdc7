"""The tabs of the Inspect page. Each takes a `Comparison` and one of its runs."""

from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

import streamlit as st

from bsscore.analysis import inspection
from bsscore.analysis.convergence import ConvergenceTrace, trace_convergence
from bsscore.comparison import Comparison, Run
from bsscore.methods import METHODS
from bsscore.report.colours import get_colour
from bsscore.separation.result import Separation
from bsscore.setups import Setup
from bsscore.util.text import escape_markdown
from ui.components import figures
from ui.components.figures import AZIMUTH, BASIS, FREQUENCY, TIME
from ui.components.plots import show_figure
from ui.components.task import BackgroundTask
from ui.components.widgets import persist_widget, select_run
from ui.state.workspace import ResultSet
from ui.views.inspect_run.permutation import show_permutation_example

PANELS_PER_ROW = 3


def show_result_set_selector(result_sets: Sequence[ResultSet]) -> ResultSet:
    """Return the first of `result_sets`, or with several the one that the user selects."""
    if len(result_sets) == 1:
        return result_sets[0]
    labels = [f"{number}. {item.inputs.title}" for number, item in enumerate(result_sets, start=1)]
    return result_sets[labels.index(st.selectbox("Results for", labels))]


def show_run_selector(comparison: Comparison) -> Run:
    """Show a selector and return the selected run. The default is the first run that has a cost curve."""
    default_index = next((n for n, run in enumerate(comparison.runs) if len(run.separation.costs)), 0)
    return select_run("Run", comparison.runs, index=default_index, **persist_widget("inspect-run"))


def show_convergence(comparison: Comparison, run: Run) -> None:
    """Plot the cost and, with references, each source's SDR improvement (dB) against the iteration."""
    costs, stages = run.separation.costs, run.separation.stages
    if not len(costs):
        st.info("This run has no iterations: its filters have a closed form, or another tool made it.")
        return
    left, right = st.columns(2)
    with left:
        st.markdown("**Cost**")
        show_figure(figures.plot_costs(costs, stages), key="cost")
        st.caption(
            "Each stage has its own cost function, so compare values only within a stage."
            if len(stages) > 1
            else "The method's cost function. It can jump where the state or weight changes."
        )
    with right:
        st.markdown("**SDR improvement**")
        if comparison.scene.references is None:
            st.info("SDR needs references. Add them under Recording on Compare.")
        elif (trace := _get_trace(comparison, run)) and trace.sdr_improvement_db is not None:
            names = comparison.row_names
            curves = {f"{n + 1}. {names[n]}": curve for n, curve in enumerate(trace.sdr_improvement_db.T)}
            colours = [get_colour(n) for n in range(len(curves))]
            figure = figures.plot_curves(trace.iterations, curves, "dB", colours)
            show_figure(figures.mark_stages(figure, stages), key="sdr")
            st.caption(
                "From a repeat of the run with the same seed, scored at each best permutation."
                + " Each point is scored on the excerpt that the method was fitting." * trace.is_excerpt
            )


def show_switch(_: Comparison, run: Run) -> None:
    """Plot the switching state that `run` selected at each time-frequency point."""
    separation = run.separation
    if separation.states is None:
        titles = _format_methods_with_setting("n_states")
        st.info(f"This run has no switch. Run one of these with two or more states: {titles}.")
        return
    duration_s = round(len(separation.sources) / separation.rate, 1)
    left, right = st.columns([3, 1], gap="large")
    span_s = left.slider(
        "Time (s)",
        0.0,
        duration_s,
        (0.0, min(duration_s, 4.0)),
        0.1,
        "%.1f",
        **persist_widget(f"switch-span-{duration_s}"),
    )
    max_frequency_hz = separation.rate // 2
    max_frequency_hz = right.slider(
        "Up to (Hz)",
        500,
        max_frequency_hz,
        min(2000, max_frequency_hz),
        100,
        **persist_widget(f"switch-max-frequency-{separation.rate}"),
    )
    state_fractions = inspection.compute_state_fractions(separation)
    image = inspection.compute_switch_image(separation, *span_s, max_frequency_hz)
    show_figure(figures.plot_switch(image, len(state_fractions)), key="switch", height=440)
    occupancy_text = ", ".join(
        f"state {n + 1} covers {fraction:.0%}" for n, fraction in enumerate(state_fractions)
    )
    st.caption(
        "The state, and so the demixing matrix, selected at each time and frequency. States are numbered "
        f"independently in each frequency bin, so compare only within a row. "
        f"Of the whole recording, {occupancy_text}."
    )


def show_beam_patterns(comparison: Comparison, run: Run) -> None:
    """Plot each demixing filter's gain (dB) over azimuth and frequency, with the DOAs marked."""
    separation, scene = run.separation, comparison.scene
    if separation.filters is None:
        st.info("This run has no filters, so it has no beam patterns.")
        return
    if scene.mic_positions_m is None or (azimuths_deg := separation.azimuths_deg) is None:
        st.info("Beam patterns need the array geometry, and one that fits. Set it on Compare, and run again.")
        return
    state = 0
    if (n_states := len(separation.filters)) > 1:
        state = (
            st.radio(
                "State", range(1, n_states + 1), horizontal=True, **persist_widget(f"beam-state-{n_states}")
            )
            - 1
        )
    output_indices = _get_output_indices(comparison, run)
    are_given = list(azimuths_deg) == list(scene.azimuths_deg or ())
    for row, output_index in _iterate_panels(comparison, output_indices):
        image = inspection.compute_beam_pattern(separation, scene.mic_positions_m, output_index, state)
        marker_azimuths_deg = {
            r: inspection.map_azimuth_to_pattern(image, azimuths_deg[n]) for r, n in output_indices.items()
        }
        figure = figures.plot_levels(image, AZIMUTH, FREQUENCY, (-30, 10))
        show_figure(
            figures.mark_directions(figure, marker_azimuths_deg, row).update_xaxes(dtick=45),
            key=f"beam-{row}",
        )
    st.caption(
        "Each demixing filter's gain for a plane wave; 0 dB passes it unchanged. "
        f"The lines are the {'given' if are_given else 'estimated'} DOAs. "
        "A good filter has nulls (dark) along the dashed lines, which are the interfering sources.",
        help="A beam pattern is a filter's gain over direction of arrival (DOA) and frequency. The demixing "
        "filters are the rows of the demixing matrix, which maps the microphones to the outputs in each bin.",
    )


def show_nmf(comparison: Comparison, run: Run) -> None:
    """Plot each source's NMF bases and activations (dB)."""
    if run.separation.bases is None or run.separation.activations is None:
        st.info(f"This run has no NMF. Run one of these: {_format_methods_with_setting('n_bases')}.")
        return
    st.caption(
        "A source's power is modelled as a few spectral patterns (bases), each with a level over time "
        "(activations). The bases are sorted by decreasing energy."
    )
    for row, output_index in _get_output_indices(comparison, run).items():
        st.markdown(_format_row_heading(comparison, row))
        bases, activations = inspection.compute_nmf_images(run.separation, output_index)
        left, right = st.columns([1, 2])
        with left:
            show_figure(
                figures.plot_levels(bases, BASIS, FREQUENCY, (-70, 0)), key=f"bases-{row}", height=320
            )
        with right:
            figure = figures.plot_levels(activations, TIME, BASIS, (-50, 0))
            show_figure(figure, key=f"activations-{row}", height=320)


def show_consistency(comparison: Comparison, run: Run) -> None:
    """Plot the inconsistency (dB) against the iteration, and show the permutation example.

    Raises InputError as `show_permutation_example` does.
    """
    st.markdown("**Inconsistency**")
    if not len(run.separation.costs):
        st.caption("This method has no iterations to plot.")
    elif trace := _get_trace(comparison, run):
        curve = {"Inconsistency": inspection.to_decibels(trace.inconsistency)}
        figure = figures.mark_stages(
            figures.plot_curves(trace.iterations, curve, "dB"), run.separation.stages
        )
        show_figure(figure, key="inconsistency", height=260)
        st.caption(
            "The energy that an inverse STFT followed by an STFT removes from the outputs, divided by their "
            "total energy (Kojima et al., eq. 7). Lower is more consistent."
        )
    show_permutation_example(comparison, run)


def _get_trace(comparison: Comparison, run: Run) -> ConvergenceTrace | None:
    """Return the convergence trace of `run`, or show its job's progress or error and return None.

    The job starts on the first call. Its task is cached for the lifetime of `run.separation`.
    """
    if run.method not in METHODS:
        st.info(f"This curve repeats the run, and its method {escape_markdown(run.method)} is not installed.")
        return None
    tasks: WeakKeyDictionary[Separation, BackgroundTask[ConvergenceTrace]] = st.session_state.setdefault(
        "traces", WeakKeyDictionary()
    )
    scene, separation = comparison.scene, run.separation
    task = tasks.get(separation)
    has_no_result = task and task.job.finished and task.job.result is None
    if not task or task.request is not scene.references or (has_no_result and st.button("Measure again")):
        setup, n_iterations = Setup.from_run(scene, run), len(separation.costs)
        task = tasks[separation] = BackgroundTask.start(
            lambda progress: trace_convergence(setup, n_iterations, progress),
            memory_bytes=setup.estimate_bytes(),
            request=scene.references,
            previous_task=task,
        )
    return task.show("Repeating the run", key="trace")


def _format_methods_with_setting(setting_name: str) -> str:
    """Return the titles of the methods that declare the setting `setting_name`, as Markdown."""
    return ", ".join(
        escape_markdown(method.title)
        for method in METHODS.values()
        if any(setting.name == setting_name for setting in method.settings)
    )


def _get_output_indices(comparison: Comparison, run: Run) -> dict[int, int]:
    return {
        row: output_index
        for row in comparison.rows
        if (output_index := run.get_output_index(row)) is not None
    }


def _format_row_heading(comparison: Comparison, row: int) -> str:
    return f"**{row + 1}\\. {escape_markdown(comparison.row_names[row])}**"


def _iterate_panels(comparison: Comparison, output_indices: dict[int, int]) -> Iterator[tuple[int, int]]:
    """Yield (row, output index), each inside the context of a layout column headed by the row's name."""
    for index, (row, output_index) in enumerate(output_indices.items()):
        if index % PANELS_PER_ROW == 0:
            columns = st.columns(min(PANELS_PER_ROW, len(output_indices)))
        with columns[index % PANELS_PER_ROW]:
            st.markdown(_format_row_heading(comparison, row))
            yield row, output_index

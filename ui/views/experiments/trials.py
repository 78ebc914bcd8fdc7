"""The tables and figures of a batch's trials, common to the three views of the Experiments page."""

from collections.abc import Mapping, Sequence

import pandas as pd
import streamlit as st

from bsscore.analysis.statistics import (
    INCOMPLETE,
    MEASURES,
    SUMMARY_TITLES,
    build_summary_table,
    compute_holm_p_values,
    estimate_paired_difference,
    list_caveats,
    list_measures,
)
from bsscore.batch.paper import MAX_METHODS, list_paper_files, select_measures
from bsscore.experiments import Experiment
from bsscore.metrics import PERMUTATION_ERROR
from bsscore.util.text import escape_markdown, format_count
from ui import jobs
from ui.components.download import show_download_button
from ui.components.plots import show_figure
from ui.components.widgets import persist_widget
from ui.views.experiments.figures import plot_distributions, plot_means, plot_pairs
lazy from bsscore.report.paper_figures import encode_zip

REPORT_BYTES = 200_000_000  # peak memory of drawing the figures


def show_trials(trials: pd.DataFrame, experiment: Experiment | None, *, key: str) -> None:
    """Show the summary table, means, distributions and pair plots.

    trials: one row per scene, method and seed, from `read_trials`.
    experiment: adds its published values and claims, if given.
    key: prefix of the widget keys.
    """
    available_methods = list(trials["method"].unique())
    methods = (
        [label for label in experiment.labels if label in available_methods]
        if experiment
        else available_methods
    )
    if len(methods) > MAX_METHODS:
        methods = st.multiselect(
            "Methods", methods, methods[:10], max_selections=MAX_METHODS, **persist_widget(f"{key}-methods")
        )
    if not methods:
        return
    baseline = experiment.baseline if experiment and experiment.baseline in methods else methods[0]
    if len(methods) > 1:
        baseline = st.selectbox(
            "Baseline", methods, methods.index(baseline), width=320, **persist_widget(f"{key}-baseline")
        )
    st.caption(
        f"{format_count(trials['scene'].nunique(), 'scene')}, "
        f"{format_count(trials['seed'].nunique(), 'seed')}. "
        "Means with 95 % confidence intervals over scenes. An “i” marks an improvement over the mixture; "
        "permE is the fraction of runs with a wrong output permutation (the order of the sources)."
    )
    _show_table(
        experiment.build_results_table(trials)
        if experiment
        else build_summary_table(trials, [baseline, *(method for method in methods if method != baseline)])
    )
    for caveat in list_caveats(trials, methods):
        st.caption(escape_markdown(caveat))
    _show_excluded_trials(trials)
    metric_keys = list_measures(trials)
    if not set(metric_keys) - {PERMUTATION_ERROR.key}:
        st.info("No trial has a score to plot. Run the batch again, on scenes with references if possible.")
        return
    measures = select_measures(trials)
    generate_report = jobs.defer_job(
        lambda: encode_zip(list_paper_files(trials, methods, baseline, measures)), memory_bytes=REPORT_BYTES
    )
    show_download_button(
        "LaTeX table and figures", generate_report, file_name="report.zip", key="experiments-report"
    )
    _show_distributions(trials, methods, metric_keys, experiment, key)
    if len(methods) > 1:
        _show_pairs(trials, methods, baseline, measures[0], experiment, key)
    # A simulated run has too few scenes to test a claim.
    if (
        experiment
        and not experiment.is_simulated(trials)
        and (claim_rows := experiment.build_claims_table(trials))
    ):
        st.subheader("The paper's claims")
        st.caption(
            "Differences in SDRi, paired by scene and seed. “Beats” requires the whole interval above 0."
        )
        _show_table(claim_rows)


def _show_excluded_trials(trials: pd.DataFrame) -> None:
    is_incomplete = trials["error"].str.startswith(INCOMPLETE)
    for cause, is_excluded in (
        ("failed", (trials["error"] != "") & ~is_incomplete),
        ("incomplete", is_incomplete),
    ):
        if count := int(is_excluded.sum()):
            label = f"{format_count(count, 'run')} {cause} and excluded"
            with st.expander(label, icon=":material/error:", expanded=cause == "incomplete"):
                st.dataframe(trials.loc[is_excluded, ["scene", "method", "seed", "error"]], hide_index=True)


@st.fragment
def _show_distributions(
    trials: pd.DataFrame, methods: list[str], metric_keys: list[str], experiment: Experiment | None, key: str
) -> None:
    st.subheader("Means and distributions")
    metric_key = st.radio(
        "Metric",
        metric_keys,
        format_func=SUMMARY_TITLES.__getitem__,
        horizontal=True,
        **persist_widget(f"{key}-metric"),
    )
    published = experiment.get_published_values(metric_key) if experiment else {}
    figures = [plot_means(trials, methods, metric_key, published)]
    if metric_key != PERMUTATION_ERROR.key:
        figures.append(plot_distributions(trials, methods, metric_key))
    height = 120 + len(methods) * (34 if experiment else 50)
    for index, (column, figure) in enumerate(zip(st.columns(len(figures)), figures, strict=True)):
        with column:
            show_figure(figure, key=f"{key}-distribution-{index}", height=height)


@st.fragment
def _show_pairs(
    trials: pd.DataFrame,
    methods: list[str],
    baseline: str,
    measure: str,
    experiment: Experiment | None,
    key: str,
) -> None:
    st.subheader("Pair plots")
    metric = MEASURES[measure]
    st.caption(
        f"A point per scene and seed. {'Above' if metric.higher_is_better else 'Below'} the diagonal, the "
        "method outperforms the baseline. p is from a Holm-corrected paired t-test over scenes."
    )
    preferred = [*(experiment.highlighted_labels if experiment else ()), *methods]
    others = [method for method in dict.fromkeys(preferred) if method in methods and method != baseline]
    p_values = compute_holm_p_values(trials, methods, baseline, measure)
    for index, column in enumerate(st.columns(2)[: len(others)]):
        with column:
            widget = persist_widget(f"{key}-method-{index}-{methods.index(baseline)}")
            method = st.selectbox("Method", others, index, **widget)
            difference = estimate_paired_difference(trials, method, baseline, measure).format(sign="+")
            test = f", p = {p_values[method]:.2g}" if method in p_values else ""
            st.caption(f"Mean difference: {difference} {metric.unit}{test}")
            show_figure(plot_pairs(trials, method, baseline, measure), key=f"{key}-pair-{index}", height=420)


def _show_table(rows: Sequence[Mapping[str, str]]) -> None:
    st.dataframe(pd.DataFrame(rows), hide_index=True, height="content")

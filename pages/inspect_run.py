"""Inspect: the convergence, filters and source model of one finished run."""

import streamlit as st

from ui import state
from ui.components.progress import show_job_progress
from ui.components.widgets import (
    COMPARE_PAGE,
    catch_input_errors,
    show_persistent_tabs,
    show_recording_caption,
)
from ui.views.inspect_run import tabs as views

TABS = {
    "Convergence": views.show_convergence,
    "Switch": views.show_switch,
    "Beam patterns": views.show_beam_patterns,
    "NMF": views.show_nmf,
    "Consistency": views.show_consistency,
}

st.title("Inspect", anchor=False)
result_sets = state.get_result_sets()
show_job_progress(state.get_workspace().get_active_jobs(), key="compare")
if not result_sets:
    st.info("No run has finished yet. Run some methods on Compare, then inspect each run here.")
    st.page_link(COMPARE_PAGE, label="Go to Compare", icon=":material/arrow_forward:")
    st.stop()

result_set = views.show_result_set_selector(result_sets)
comparison = result_set.comparison
run = views.show_run_selector(comparison)
show_recording_caption(result_set.inputs, is_stale=run in result_set.stale)
for tab, show_tab in zip(show_persistent_tabs(TABS, key="inspect-tab"), TABS.values(), strict=True):
    if tab.open:
        with tab, catch_input_errors():
            show_tab(comparison, run)

"""Sweep: vary one setting over a range of values, with several seeds."""

import streamlit as st

from ui.components.widgets import catch_input_errors
from ui.views.sweep.form import show_sweep_form
from ui.views.sweep.results import show_sweep, start_sweep

st.title("Sweep", anchor=False)
st.caption("Vary one setting, and see its effect on the score and on the output permutation.")
request = None
with catch_input_errors():
    sweep, inputs, request = show_sweep_form()
    if st.button(f"Run {len(sweep.values) * sweep.n_seeds} separations", type="primary", key="sweep-run"):
        start_sweep(sweep, inputs, request)
show_sweep(request)

"""Experiments: the papers' reproduced tables, an uploaded batch CSV, and a small simulated run."""

import streamlit as st

from ui.components.widgets import catch_input_errors, persist_widget
from ui.views.experiments import tabs as views

VIEWS = {
    "The papers' tables": views.show_reproduction,
    "Your batch": views.show_uploaded_batch,
    "Simulated run": views.show_simulated_run,
}

st.title("Experiments", anchor=False)
st.caption(
    "Methods over many scenes: the papers' tables reproduced, your batch CSV, or a small simulated run."
)
view = st.segmented_control(
    "Results to show",
    VIEWS,
    default=next(iter(VIEWS)),
    required=True,
    label_visibility="collapsed",
    **persist_widget("experiments-view"),
)
with catch_input_errors():
    VIEWS[view]()

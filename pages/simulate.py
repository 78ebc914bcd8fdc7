"""Simulate: create a scene from dry sources, with simulated or measured impulse responses."""

import streamlit as st

from ui.components.widgets import catch_input_errors
from ui.views.simulate.form import show_simulation_form
from ui.views.simulate.results import show_scene, start_simulation

st.title("Simulate", anchor=False)
st.caption("Create a recording with known source images, so that every separation of it can be scored.")
request = None
with catch_input_errors():
    request = show_simulation_form()
    if request and st.button("Simulate", type="primary", key="simulate-run"):
        start_simulation(request)
show_scene(request)

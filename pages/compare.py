"""Compare, the home page: run several methods on one recording and show their results side by side."""

import streamlit as st

from ui import state
from ui.views.compare.methods_form import show_method_cards, show_method_toolbar
from ui.views.compare.recording_form import show_recording_form
from ui.views.compare.run_form import show_run_bar, show_workspace_results

workspace = state.get_workspace()
workspace.collect_results()

with st.container(gap="xsmall", key="compare-form"):
    show_recording_form()
    recording = state.get_recording()
    show_method_toolbar(workspace, recording)
    inputs = None if recording.upload_error else recording.find_inputs()
    show_method_cards(workspace, inputs)
show_run_bar(workspace, inputs)
show_workspace_results(workspace, recording, recording.find_inputs())

"""Demos: saved comparisons. The query parameter `?demo=ID` opens one."""

import streamlit as st

from ui.views import demos

if demo_id := st.query_params.get("demo"):
    demos.show_demo(demo_id)
else:
    st.title("Demos", anchor=False)
    st.caption("Saved comparisons, which open without recomputing. Play, download or copy one.")
    demos.show_demo_lists()
    demos.show_uploader()

"""Methods: each method's summary, cost function, paper and settings, generated from its declaration."""

import streamlit as st

from bsscore.methods import DEFAULT_METHOD, METHODS
from ui.views.methods import STYLE_PATH, SYMBOLS, show_method, show_overview

st.title("Methods", anchor=False)
st.caption(f"When in doubt, start with the default, {METHODS[DEFAULT_METHOD].title}.")
st.html(STYLE_PATH)
with st.container(key="methods"):
    show_overview()
    with st.expander("Symbols in the cost functions"):
        st.markdown(SYMBOLS)
    for method in METHODS.values():
        show_method(method)

"""The notice that every page shows when a tab's earlier workspace is gone."""

import streamlit as st

_EXPIRED_KEY = "workspace_expired"


def show_expiry_notice(*, has_expired: bool) -> None:
    """Show the notice from the run in which `has_expired` is true until the user dismisses it."""
    if has_expired:
        st.session_state[_EXPIRED_KEY] = True
    placeholder = st.empty()  # unconditional, so that later elements are not remounted
    if st.session_state.get(_EXPIRED_KEY):
        with placeholder.container(horizontal=True, vertical_alignment="center"):
            st.warning(
                "This tab's earlier work is gone: the server restarted, or the workspace expired while the "
                "tab was disconnected. This is a new workspace. Saved demos are not affected."
            )
            st.button("Dismiss", key="expiry-dismiss", on_click=st.session_state.pop, args=(_EXPIRED_KEY, 0))

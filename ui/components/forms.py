"""Widgets derived from the method registry.

Each widget receives its current value as its default. Streamlit sends a value set through the session state
only once, so a widget that mounts after the next rerun would report its default instead.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

import streamlit as st

from bsscore.methods import DEFAULT_METHOD, METHODS, Setting

FIELD_WIDTH = 196


def select_method(
    method: str = DEFAULT_METHOD, *, key: str, label: str = "Method", show_label: bool = True
) -> str:
    """Show a select box of method titles, initially `method`. Returns the selected method's name."""
    selected: str = st.selectbox(
        label,
        list(METHODS),
        index=list(METHODS).index(st.session_state.get(f"{key}-saved", method)),
        format_func=lambda name: METHODS[name].title,
        key=key,
        label_visibility="visible" if show_label else "collapsed",
    )
    st.session_state[f"{key}-saved"] = selected
    return selected


def show_settings_form(
    method: str,
    settings: Mapping[str, Any],
    *,
    key: str,
    excluded_setting: str = "",
    before_reset: Callable[[], None] = lambda: None,
) -> dict[str, Any]:
    """Show a field for each setting of `method`. Returns the values that differ from their defaults.

    settings: initial values, by name.
    excluded_setting: the name of a setting to omit.
    before_reset: called when the user resets the settings, while they still have their values.
    """
    key = f"{key}-{method}"
    saved: dict[str, Any] = st.session_state.setdefault(f"{key}-saved", dict(settings))
    reset_count = st.session_state.get(f"{key}-reset-count", 0)

    def reset_settings() -> None:
        before_reset()
        saved.clear()
        st.session_state[f"{key}-reset-count"] = reset_count + 1

    changed = {}
    with st.container(horizontal=True, vertical_alignment="bottom"):
        for setting in METHODS[method].settings:
            if setting.name != excluded_setting:
                initial = saved.get(setting.name, setting.default)
                saved[setting.name] = value = _show_setting_field(
                    setting, initial, f"{key}-{reset_count}-{setting.name}"
                )
                if value not in (None, setting.default):
                    changed[setting.name] = value
        if changed:
            st.button("Reset to defaults", key=f"{key}-reset", type="tertiary", on_click=reset_settings)
    return changed


def format_setting_label(setting: Setting) -> str:
    """Return a plain-text label with the paper's symbol and the unit: "Spatial weight λ", "Window (ms)"."""
    words = re.sub(r"^n_", "number of ", setting.name.removesuffix(f"_{setting.unit}")).replace("_", " ")
    return " ".join(filter(None, [words.capitalize(), setting.symbol, setting.unit and f"({setting.unit})"]))


def _show_setting_field(setting: Setting, value: Any, key: str) -> Any:
    label = format_setting_label(setting)
    options: dict[str, Any] = {"key": key, "help": setting.help, "width": FIELD_WIDTH}
    options["placeholder"] = "Automatic" if setting.default is None else None
    if setting.choices:
        index = None if value is None else setting.choices.index(value)
        return st.selectbox(label, setting.choices, index=index, **options)
    if setting.value_type is str:
        return st.text_input(label, value, **options)
    minimum, maximum, initial = (
        None if x is None else setting.value_type(x) for x in (setting.minimum, setting.maximum, value)
    )
    if setting.value_type is int:
        return st.number_input(label, minimum, maximum, initial, step=1, **options)
    step = 1.0 if float(setting.default or 0) >= 10 else 0.1
    return st.number_input(label, minimum, maximum, initial, step=step, format="%g", **options)

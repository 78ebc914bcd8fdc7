"""The form of the Sweep page."""

from dataclasses import replace
from typing import Any

import streamlit as st

from bsscore import InputError
from bsscore.methods import Setting
from bsscore.metrics.extras import list_extra_metrics
from bsscore.metrics.scores import EXTRA_METRICS
from bsscore.sweep import (
    MAX_SEEDS,
    MAX_VALUES,
    ROOM_DURATION_S,
    Sweep,
    format_value,
    get_sweepable_settings,
    space_values,
    suggest_range,
)
from bsscore.util.text import escape_markdown
from ui import state
from ui.components.forms import format_setting_label, select_method, show_settings_form
from ui.components.widgets import persist_widget
from ui.state.recording import RunInputs

THIS_RECORDING, NEW_ROOMS = "The recording on Compare", "A new simulated room for each seed"


def show_sweep_form() -> tuple[Sweep, RunInputs, tuple[Any, ...]]:
    """Draw the form. Returns its sweep, the recording, and a key that is equal for equal sweeps.

    Raises InputError if this form or the one on Compare is invalid.
    """
    try:
        inputs = state.get_recording().build_inputs()
    except InputError as error:
        raise InputError(f"On Compare: {error}") from error
    left, middle, right = st.columns(3)
    with left:
        method = select_method("sr-swiva", key="sweep-method")
    options = get_sweepable_settings(method)
    swept = middle.selectbox(
        "Vary",
        list(options),
        index=next((n for n, name in enumerate(options) if name.endswith("weight")), 0),
        format_func=lambda name: format_setting_label(options[name]),
        **persist_widget(f"sweep-{method}-swept"),
    )
    n_seeds = right.number_input("Seeds", 1, MAX_SEEDS, 3, **persist_widget("sweep-seeds"))
    values = _show_values_form(method, options[swept])
    st.caption(escape_markdown(f"{options[swept].help} Values: {', '.join(map(format_value, values))}."))
    with st.expander("The method's other settings"):
        settings = show_settings_form(method, {}, key="sweep-settings", excluded_setting=swept)
    extra_metrics = st.pills(
        "Also compute",
        list_extra_metrics(),
        selection_mode="multi",
        format_func=lambda option: EXTRA_METRICS[option].title,
        **persist_widget("sweep-extra-metrics"),
    )
    scene_choice = st.radio(
        "Run on",
        (THIS_RECORDING, NEW_ROOMS),
        captions=(
            escape_markdown(f"{inputs.title}. Seeds change only what is random in the method."),
            f"{ROOM_DURATION_S} s of synthetic sources, with that recording's array.",
        ),
        horizontal=True,
        **persist_widget("sweep-scene"),
    )
    base = replace(inputs.create_setup(method, settings), all_mics=False)
    sweep = Sweep(
        base, swept, values, n_seeds, new_rooms=scene_choice == NEW_ROOMS, extra_metrics=extra_metrics
    )
    key = inputs.key, inputs.references_key, method, settings, swept, values, n_seeds, scene_choice
    return sweep, inputs, (*key, extra_metrics)


def _show_values_form(method: str, setting: Setting) -> tuple[Any, ...]:
    key = f"sweep-{method}-{setting.name}"
    if setting.value_type is str:
        is_free_text = not setting.choices  # a free-text setting takes whatever is typed
        return tuple(
            st.multiselect(
                "Values",
                setting.choices,
                setting.choices,
                accept_new_options=is_free_text,
                **persist_widget(key),
            )
        )
    low, high = suggest_range(method, setting)
    minimum, maximum = [
        None if limit is None else setting.value_type(limit) for limit in (setting.minimum, setting.maximum)
    ]
    style: dict[str, Any] = {"format": "%g"} if setting.value_type is float else {}
    columns = st.columns(4, vertical_alignment="bottom")
    low = columns[0].number_input(
        "From", minimum, maximum, setting.value_type(low), **style, **persist_widget(f"{key}-low")
    )
    high = columns[1].number_input(
        "To", minimum, maximum, setting.value_type(high), **style, **persist_widget(f"{key}-high")
    )
    count = columns[2].number_input("Steps", 2, MAX_VALUES, 5, **persist_widget(f"{key}-count"))
    logarithmic = columns[3].toggle("Logarithmic", setting.logarithmic, **persist_widget(f"{key}-log"))
    return space_values(setting, low, high, count, logarithmic=logarithmic)

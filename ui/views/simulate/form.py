"""The form of the Simulate page."""

from collections.abc import Callable
from dataclasses import astuple, dataclass, field, replace
from functools import cache, partial
from typing import Any

import streamlit as st

from bsscore import InputError
from bsscore.formats.geometry_text import parse_azimuths
from bsscore.formats.mic_arrays import parse_array
from bsscore.mixing import (
    MAX_SOURCES,
    MIC_COUNT_RANGE,
    MIN_SECONDS,
    SNR_RANGE_DB,
    check_mic_count,
    check_responses,
    estimate_mixing_bytes,
    mix_scene,
    resolve_scene_size,
)
from bsscore.room import RT60_RANGE_S, SIDE_RANGE_M, Room
from bsscore.samples import DRY_SOURCES, load_dry
from bsscore.scene import Scene
from bsscore.simulate import simulate_scene
from bsscore.util.arrays import Real
from bsscore.util.text import escape_markdown
from ui.components.plots import show_figure
from ui.components.widgets import persist_widget, show_error
from ui.state.recording import CIRCLE, COORDINATES, LINE, UNKNOWN, ArraySpec
from ui.views.simulate.audio_list import NamedAudio, select_audio
from ui.views.simulate.floor_plan import plot_floor_plan

SIMULATED, MEASURED = "Simulated room", "Measured impulse responses"
SAMPLE_RATES_HZ = (8000, 16000, 22050, 32000, 44100, 48000, 96000)
DEFAULT_AZIMUTHS_DEG = (30, 90, 150, 60, 120, 10, 170, 105)  # in one half-plane, as a linear array needs


@dataclass(frozen=True)
class SimulationRequest:
    """The values of a valid form. Equal requests produce equal scenes.

    key: every value that determines the scene.
    names: the display name of each source.
    create_scene: computes the scene; takes the keyword `progress`.
    memory_bytes: the estimated memory need of `create_scene`.
    """

    key: tuple[Any, ...]
    names: tuple[str, ...]
    create_scene: Callable[..., Scene] = field(compare=False)
    memory_bytes: int


@cache
def _load_samples(content: str) -> list[NamedAudio]:
    return [NamedAudio(name.replace("-", " ").capitalize(), load_dry(name)) for name in DRY_SOURCES[content]]


def show_simulation_form() -> SimulationRequest | None:
    """Show the form and return its values, or None if a position is invalid, with the error at its fields.

    Raises InputError if the sources, the array or the impulse responses are invalid.
    """
    st.header("1 · Sources", anchor=False)
    sources = select_audio(
        "Dry sources, in order (the samples are synthetic)",
        "Or upload your own, a file for each",
        key="dry",
        samples=_load_samples("speech") + _load_samples("music"),
        default=_load_samples("speech"),
    )
    if not 1 <= len(sources) <= MAX_SOURCES:
        raise InputError(f"Choose or upload 1 to {MAX_SOURCES} dry sources.")
    names, dry = tuple(item.name for item in sources), [item.audio for item in sources]

    st.header("2 · Room", anchor=False)
    kind = st.radio(
        "Room",
        (SIMULATED, MEASURED),
        horizontal=True,
        label_visibility="collapsed",
        **persist_widget("room-kind"),
    )
    create_scene: Callable[..., Scene]
    room_key: tuple[object, ...]
    if kind == SIMULATED:
        room, rate = _show_room_fields(names), None
        if room is None:
            return None
        n_mics, room_key = len(room.mic_positions_m), (repr(astuple(room)),)
        create_scene = partial(simulate_scene, dry, room)
    else:
        label = "Impulse responses, in the order of the sources"
        items = select_audio(label, "A file per source, with a channel per microphone", key="responses")
        responses = [item.audio for item in items]
        n_mics, rate = check_responses(responses, len(dry))
        positions, azimuths_deg = _show_measured_geometry_fields(n_mics)
        room_key = (repr((positions, azimuths_deg)), *items)
        create_scene = partial(
            mix_scene, dry, responses, mic_positions_m=positions, azimuths_deg=azimuths_deg
        )

    st.header("3 · Mix", anchor=False)
    options = _show_mix_options(with_rate=rate is None)
    options["content"] = next(
        (kind for kind in DRY_SOURCES if set(sources) <= set(_load_samples(kind))), None
    )
    n_samples, _ = resolve_scene_size(dry, n_mics, options["seconds"], options.get("rate", rate))
    key = (*sources, room_key, options)
    return SimulationRequest(
        key, names, partial(create_scene, **options), estimate_mixing_bytes(n_samples, n_mics, len(dry))
    )


def _show_room_fields(names: tuple[str, ...]) -> Room | None:
    fields_column, plot_column = st.columns([5, 4], gap="medium")
    with fields_column:
        with _create_row():
            size_m = (
                _show_size_input("Width x (m)", 6.0),
                _show_size_input("Depth y (m)", 5.0),
                _show_size_input("Height (m)", 3.0),
            )
            rt60_s = _show_number_input(
                "RT60 (s)", 0.25, *RT60_RANGE_S, 0.05, help="Reverberation time. 0 is anechoic."
            )
        positions = _show_array_fields("room", (LINE, CIRCLE, COORDINATES), None)
        with _create_row():
            array_position_m = (
                _show_position_input("Array at x (m)", 2.9),
                _show_position_input("Array at y (m)", 2.0),
                _show_position_input("Array height (m)", 1.4),
            )
        source_positions, error_containers = [], []
        for source_index, name in enumerate(names):
            with (container := st.container(gap="xsmall")):
                source_positions.append(_show_source_position_fields(source_index, name))
            error_containers.append(container)
    if positions is None:
        raise InputError("Array is Coordinates, but none are given. Enter them, or select Line or Circle.")
    azimuths_deg, distances_m = zip(*source_positions, strict=True)
    room = Room(
        size_m=size_m,
        rt60_s=rt60_s,
        mic_positions_m=positions,
        array_at_m=array_position_m,
        azimuths_deg=azimuths_deg,
        distances_m=distances_m,
    )
    with plot_column:
        show_figure(plot_floor_plan(room, names), key="plan", height=440)
    for count, container in enumerate(error_containers, start=1):  # finds the first invalid source
        try:
            replace(
                room, azimuths_deg=azimuths_deg[:count], distances_m=distances_m[:count]
            ).validate_geometry()
        except InputError as error:
            with container:
                show_error(error)
            return None
    return room


def _show_source_position_fields(source_index: int, name: str) -> tuple[float, float]:
    with _create_row():
        st.markdown(f"**Source {source_index + 1}**  \n{escape_markdown(name)}", width=78)
        azimuth_deg = _show_number_input(
            "Direction (°)", DEFAULT_AZIMUTHS_DEG[source_index], -360, 360, 5, key=f"azimuth-{source_index}"
        )
        distance_m = _show_number_input(
            "Distance (m)", 1.2, 0.1, SIDE_RANGE_M[1], 0.1, key=f"distance-{source_index}"
        )
    return azimuth_deg, distance_m


def _show_measured_geometry_fields(n_mics: int) -> tuple[Real | None, tuple[float, ...] | None]:
    st.caption("Optional: the array geometry and the DOAs of the measured impulse responses.")
    positions = _show_array_fields("measured", (UNKNOWN, LINE, CIRCLE, COORDINATES), n_mics)
    if positions is None:
        return None, None
    azimuths_text = st.text_input(
        "Directions (°)", placeholder="such as 30, 90, 150", width=320, **persist_widget("measured-azimuths")
    )
    return positions, tuple(parse_azimuths(azimuths_text)) if azimuths_text.strip() else None


def _show_array_fields(key: str, shapes: tuple[str, ...], n_mics: int | None) -> Real | None:
    """Return validated microphone positions, shape (n_mics, 3), in metres, or None for an unknown array.

    n_mics: None lets the user set the microphone count.
    """
    with _create_row():
        array = ArraySpec(st.selectbox("Array", shapes, width=122, **persist_widget(f"{key}-shape")))
        if array.shape in (LINE, CIRCLE):
            n_mics = n_mics or st.number_input(
                "Microphones", *MIC_COUNT_RANGE, 3, width=122, **persist_widget(f"{key}-mics")
            )
            label = "Spacing (cm)" if array.shape == LINE else "Radius (cm)"
            array.spacing_cm = array.radius_cm = _show_number_input(
                label, 5, 0.1, 190, 0.5, key=f"{key}-{label}"
            )
    if array.shape == COORDINATES:
        array.coordinates = st.text_area(
            "x, y, z in metres, a line per microphone",
            "0, 0, 0\n0.05, 0, 0\n0, 0.05, 0",
            **persist_widget(f"{key}-coordinates"),
        )
        n_mics = n_mics or len(parse_array(array.coordinates).positions_m)
    check_mic_count(n_mics or 0)
    return array.get_positions(n_mics or 0)


def _show_mix_options(*, with_rate: bool) -> dict[str, Any]:
    options: dict[str, Any] = {}
    with _create_row():
        seconds = st.number_input(
            "Length (s)",
            MIN_SECONDS,
            None,
            None,
            1.0,
            "%g",
            placeholder="Longest source",
            width=190,
            **persist_widget("mix-length"),
        )
        if with_rate:
            options["rate"] = st.selectbox(
                "Rate (Hz)", SAMPLE_RATES_HZ, 1, width=122, **persist_widget("mix-rate")
            )
        seed = st.number_input("Seed", 0, 2**31, 0, width=122, **persist_widget("mix-seed"))
        has_noise = st.toggle("Noise", True, **persist_widget("mix-noise"))
        snr_db = _show_number_input(
            "SNR (dB)",
            20,
            *SNR_RANGE_DB,
            5,
            disabled=not has_noise,
            help="Power ratio of each source to the noise.",
        )
    return options | {"seconds": seconds, "snr_db": snr_db if has_noise else None, "seed": seed}


def _create_row() -> Any:
    return st.container(horizontal=True, vertical_alignment="bottom")


def _show_size_input(label: str, default_m: float) -> float:
    return _show_number_input(label, default_m, *SIDE_RANGE_M, 0.5)


def _show_position_input(label: str, default_m: float) -> float:
    return _show_number_input(label, default_m, 0, SIDE_RANGE_M[1], 0.1)


def _show_number_input(
    label: str,
    default: float,
    minimum: float,
    maximum: float,
    step: float,
    *,
    key: str = "",
    **widget_options: Any,
) -> float:
    value: float = st.number_input(
        label,
        float(minimum),
        float(maximum),
        float(default),
        float(step),
        format="%g",
        width=122,
        **widget_options,
        **persist_widget(f"simulate-{key or label}"),
    )
    return value

"""The effect of a frequency permutation on consistency (Kojima et al., Fig. 1), on the current recording."""

import numpy as np
import streamlit as st

from bsscore.analysis.inspection import permute_bins, to_decibels
from bsscore.comparison import Comparison, Run
from bsscore.stft import Stft
from ui import jobs
from ui.components.figures import FREQUENCY, TIME, plot_levels
from ui.components.player import show_player
from ui.components.plots import show_figure
from ui.components.widgets import persist_widget
from ui.jobs import warmup

EXCERPT_SECONDS = 3
MAX_FREQUENCY_HZ = 2000  # low enough that individual harmonics, and their smearing, are visible
STAGES = ("Original", "Permuted bin by bin", "After the round trip")


def show_permutation_example(comparison: Comparison, run: Run) -> None:
    """Show and play an excerpt before and after a random permutation per bin and an STFT round trip.

    Uses the references of `comparison`, or the outputs of `run` if there are fewer than two.
    Raises InputError if the excerpt is silent or has only one source.
    """
    st.markdown("**Why it helps: Kojima's Fig. 1, from this recording**")
    signals = dict(enumerate(comparison.references))
    signal_kind = "references" if len(signals) > 1 else "separated sources"
    if len(signals) < 2:
        signals = {row: signal for row in comparison.rows if (signal := run.get_signal(row)) is not None}
    st.caption(
        f"The {signal_kind} are permuted at random in each frequency bin, as in the permutation problem. "
        "No signal has such a spectrogram, so a round trip (an inverse STFT, then an STFT) smears it."
    )
    rate, names = comparison.scene.rate, [f"{row + 1}. {comparison.row_names[row]}" for row in signals]
    max_start_s = max(0.1, round(len(comparison.mixture) / rate - EXCERPT_SECONDS, 1))
    columns = st.columns(4)
    source_index = names.index(columns[0].selectbox("Source", names, **persist_widget("permutation-source")))
    start_s = columns[1].slider(
        "From (s)", 0.0, max_start_s, 0.0, 0.1, "%.1f", **persist_widget(f"permutation-start-{max_start_s}")
    )
    percent = columns[2].slider(
        "Permuted bins (%)",
        0,
        100,
        100,
        5,
        help="The permutation problem: a method that separates each frequency bin independently can return "
        "the sources in a different order in each bin.",
        **persist_widget("permutation-percent"),
    )
    window_ms = columns[3].select_slider(
        "Window (ms)", (32, 64, 128, 256), 128, **persist_widget("permutation-window")
    )

    excerpt = np.column_stack(
        [signal[round(start_s * rate) :][: EXCERPT_SECONDS * rate] for signal in signals.values()]
    )
    progress_container = st.container()  # unconditional, so that later elements are not remounted
    cached_parameters, example = st.session_state.get("permutation_example", (None, None))
    if cached_parameters != (rate, percent, window_ms) or not np.array_equal(example.original, excerpt):
        stft = Stft.from_ms(rate, window_ms, window_ms / 4)
        compute_example = warmup.wait_for_kernels(
            lambda _: permute_bins(excerpt, stft, fraction=percent / 100)
        )
        with progress_container:
            example = jobs.run_job(compute_example, memory_bytes=30 * excerpt.nbytes, label="Permuting")
        st.session_state["permutation_example"] = (rate, percent, window_ms), example

    images = example.compute_images(source_index, start_s=start_s, max_frequency_hz=MAX_FREQUENCY_HZ)
    for column, stage, image in zip(st.columns(3), STAGES, images, strict=True):
        with column:
            figure = plot_levels(image, TIME, FREQUENCY, (-60, 0))
            show_figure(
                figure.update_layout(title={"text": stage, "font": {"size": 14}}), key=f"permutation-{stage}"
            )
    inconsistency, inconsistency_db = example.inconsistency, to_decibels(np.array(example.inconsistency))
    st.caption(
        f"The round trip removes {inconsistency:.1%} of the energy: "
        f"an inconsistency of {inconsistency_db:.0f} dB."
    )
    tracks = {
        STAGES[0]: example.original[:, source_index],
        STAGES[2]: example.permuted_signals[:, source_index],
    }
    show_player(tracks, rate, key="permutation-player")

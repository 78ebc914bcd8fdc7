"""The views of the Methods page, generated from the method declarations."""

from pathlib import Path

import streamlit as st

from bsscore.methods import METHODS, Method, Setting
from bsscore.util.text import escape_markdown, to_single_line

STYLE_PATH = Path(__file__).with_suffix(".css")
SYMBOLS = r"""
| Symbol | Meaning |
|---|---|
| $f, t, n, j, k$ | Frequency bin, frame, output, state and NMF basis. Most $f$ and $t$ are omitted. |
| $\mathbf x$, $\boldsymbol\Xi$ | The microphones' STFT at one bin and frame, and its spatial covariance |
| $\mathbf w_n$, $\mathbf W$ | Output $n$'s filter, and the demixing matrix: microphones to outputs |
| $\mathbf Y_n$ | The whole spectrogram of output $n$ |
| $v_n$ | The source model's variance for output $n$ |
| $t_{fkn}$, $v_{ktn}$ | NMF bases and activations |
| $\lambda_s$, $g_{fsn}$ | FastMNMF's power of source $s$, and that source's gain in output $n$ |
| $\mathbf a_n$ | The steering vector: the array's response to a plane wave from the DOA of source $n$ |
| $\delta_j$, $T_j$, $T$ | 1 where state $j$ is chosen and else 0; the frames in that state; all frames |
"""


def show_overview() -> None:
    """Show a table with one row per method, which links to the method's section."""
    rows = [
        f"| [{escape_markdown(method.title)}](#{method.name}) "
        f"| {escape_markdown(method.advice)} | {_format_requirements(method)} |"
        for method in METHODS.values()
    ]
    st.markdown("\n".join(["| Method | When to pick it | Needs |", "|---|---|---|", *rows]))


def show_method(method: Method) -> None:
    """Show the summary, advice, cost function, paper and settings that `method` declares."""
    with st.container(border=True):
        st.subheader(f"{escape_markdown(method.title)} :gray[`{method.name}`]", anchor=method.name)
        st.markdown(escape_markdown(method.summary))
        if method.advice:
            st.markdown(f"**When to pick it:** {escape_markdown(method.advice)}")
        if method.cost:
            # Unlike st.latex, inline math wraps on a narrow screen.
            st.markdown(rf"$\displaystyle {to_single_line(method.cost)}$")
        if method.paper:
            st.caption(f"Paper: {escape_markdown(method.paper)}")
        if method.settings:
            with st.expander("Settings"):
                header = ["| Setting | Default | Allowed | Meaning |", "|---|---|---|---|"]
                st.markdown("\n".join([*header, *map(_format_setting_row, method.settings)]))


def _format_requirements(method: Method) -> str:
    return " and ".join(sorted(method.get_requirements({}))).capitalize() or "Only the recording"


def _format_setting_row(setting: Setting) -> str:
    default, minimum, maximum = (
        f"{value:g}" if isinstance(value, float) else str(value)
        for value in (setting.default, setting.minimum, setting.maximum)
    )
    bounds = [f"from {minimum}"] * (setting.minimum is not None) + [f"to {maximum}"] * (
        setting.maximum is not None
    )
    allowed = ", ".join(setting.choices) or " ".join([*bounds, setting.unit])
    cells = ["automatic" if setting.default is None else default, allowed, setting.help]
    name = f"`{setting.name}`" + f" ${setting.symbol}$" * bool(setting.symbol)
    return f"| {' | '.join([name, *map(escape_markdown, cells)])} |"

"""The best, median and worst scenes of a batch that kept its audio: an offline page, and figures."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bsscore.analysis.statistics import MEASURES
from bsscore.audio import read_audio
from bsscore.batch.table import read_rows
from bsscore.batch.trials import INPUT_DIRECTORY
from bsscore.comparison import Comparison, Run
from bsscore.external import EXTERNAL_METHOD, wrap_sources
from bsscore.methods import parse_method
from bsscore.metrics.scene_scorer import SceneScorer
from bsscore.metrics.scores import BASELINES
from bsscore.report.page import MAX_PAGE_SAMPLES, render_notebook_html
from bsscore.report.paper_figures import draw_spectrograms, encode_figure, encode_sdr_curves, trace_sdr_curves
from bsscore.report.templates import render_template_bytes
from bsscore.scene import Scene, is_scene, read_scene
from bsscore.setups import Setup
from bsscore.util.errors import InputError


def list_audio_files(
    csv_path: Path, trials: pd.DataFrame, methods: Sequence[str], measure: str
) -> dict[str, bytes]:
    """Return listen.html, and the median scene's spectrograms and convergence curves, by file name.

    trials: `read_trials(csv_path)`. Scenes are ranked by `measure` of the method with its best mean, among
    `methods` and apart from the baselines. Each method plays its first seed.
    Returns nothing if the batch kept no audio, or it is no longer beside the CSV.
    Raises InputError if a kept file is damaged.
    """
    rows = read_rows(csv_path, ["audio", "output", "seconds"])
    if "audio" not in rows or not rows["audio"].any():
        return {}
    methods = [method for method in methods if method not in BASELINES]  # each table has their columns
    rows = rows[rows["method"].isin(methods) & (rows["audio"] != "")]
    rows = rows[rows["seed"] == rows.groupby(["scene", "method"])["seed"].transform("min")]
    rows = rows.assign(audio=[_resolve_audio_path(csv_path, cell) for cell in rows["audio"]])
    rows = rows[rows["audio"].notna().groupby([rows["scene"], rows["method"]]).transform("all")]
    kept = trials.merge(rows[["scene", "method", "seed"]].drop_duplicates()).dropna(subset=measure)
    if kept.empty:
        return {}
    metric = MEASURES[measure]
    means = kept.groupby("method")[measure].mean().sort_values(ascending=not metric.higher_is_better)
    leader = means.index[0]
    ranking = kept[kept["method"] == leader].sort_values(measure, ascending=not metric.higher_is_better)
    ranks = {"Best": 0, "Median": len(ranking) // 2, "Worst": len(ranking) - 1}
    sections, files = [], {}
    for index in dict.fromkeys(ranks.values()):
        trial, titles = ranking.iloc[index], [title for title in ranks if ranks[title] == index]
        comparison = _read_comparison(rows[rows["scene"] == trial["scene"]], methods)
        sections.append(
            {
                "title": f"{' and '.join(titles).capitalize()} scene: {trial['scene']}",
                "text": f"{metric.title} of {leader}: {trial[measure]:.{metric.digits}f}.",
                "has_mixture": comparison.scene.name == INPUT_DIRECTORY,
                "viewer": render_notebook_html(comparison, max_samples=MAX_PAGE_SAMPLES // len(ranks)),
            }
        )
        if "Median" in titles:
            files = encode_figure("spectrograms", partial(draw_spectrograms, comparison))
            files |= encode_sdr_curves(trace_sdr_curves(_list_setups(comparison)))
    return files | {
        "listen.html": render_template_bytes("listening.html", title=csv_path.name, sections=sections)
    }


def _resolve_audio_path(csv_path: Path, cell: str) -> Path | None:
    """None unless the file exists below the CSV's directory, so that a CSV cannot embed other recordings."""
    relative = Path(cell.removeprefix("'"))
    is_valid = len(relative.parts) == 5 and not relative.is_absolute() and ".." not in relative.parts
    return csv_path.parent / relative if is_valid and (csv_path.parent / relative).is_file() else None


def _read_comparison(rows: pd.DataFrame, methods: Sequence[str]) -> Comparison:
    """rows: those of one scene, with one seed per method."""
    outputs = {}
    for method in filter(set(rows["method"]).__contains__, methods):
        selected = rows[rows["method"] == method].drop_duplicates("audio").sort_values("output")
        signals, rates = zip(*map(read_audio, selected["audio"]), strict=True)
        outputs[method] = np.hstack(signals), selected.iloc[0]
    directory = rows["audio"].iloc[0].parents[2] / INPUT_DIRECTORY
    if has_input := is_scene(directory):
        scene = read_scene(directory)
    else:  # format version 1 kept only the outputs
        scene = Scene("", next(iter(outputs.values()))[0].sum(axis=1, keepdims=True), rates[0])
    scorer, runs = SceneScorer(scene), []
    mic = int(np.argmax(scene.samples.any(axis=0)))  # `separate` replaces a silent reference microphone
    for method, (sources, row) in outputs.items():
        separation = wrap_sources(EXTERNAL_METHOD, sources, scene, mic)
        separation = replace(
            separation, seconds=np.nan_to_num(row.get("seconds", 0.0)), seed=int(row["seed"])
        )
        runs.append(
            Run(method, EXTERNAL_METHOD, {}, separation, scorer.score(separation) if has_input else None)
        )
    return Comparison(scene, tuple(runs))


def _list_setups(comparison: Comparison) -> dict[str, tuple[Setup, int]]:
    """The setup and iteration count of each run whose label is a method that can run here."""
    setups = {}
    for run in comparison.runs if comparison.references else ():
        with suppress(InputError):  # another tool's outputs, a baseline, or a plug-in that is not installed
            setup = Setup(comparison.scene, *parse_method(run.label), seed=run.separation.seed)
            setups[run.label] = setup, len(setup.run(score=False).separation.costs)
    return setups

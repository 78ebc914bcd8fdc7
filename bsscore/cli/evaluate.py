"""`bsscore evaluate`: score estimates, with or without references, and print a table or CSV."""

import argparse
import csv
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

lazy import numpy as np

from bsscore.cli.batch import add_metric_option
from bsscore.cli.options import print_table
from bsscore.util.errors import InputError
from bsscore.util.text import escape_csv_cell, to_single_line
lazy from bsscore.audio import audio_files
lazy from bsscore.cli.inputs import (
    get_recording_name,
    is_audio_unchanged,
    list_scene_references,
    list_source_files,
    read_input,
)
lazy from bsscore.external import fit_estimates, read_estimates, wrap_sources
lazy from bsscore.formats.datasets import list_output_files
lazy from bsscore.formats.json_reader import JsonObject
lazy from bsscore.formats.rttm import crop_activity, read_rttm
lazy from bsscore.formats.run_json import Recipe, read_run_json
lazy from bsscore.metrics import METRICS, VARIANT, Scores
lazy from bsscore.metrics.scene_scorer import SceneScorer
lazy from bsscore.metrics.scores import BASELINES
lazy from bsscore.metrics.verdicts import ESTIMATE_CAPTION, list_score_notes
lazy from bsscore.references import read_references
lazy from bsscore.report.paper_figures import draw_curves, encode_figure
lazy from bsscore.scene import Scene, is_scene


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options to `parser`."""
    parser.usage = "%(prog)s ESTIMATE... [--references FILE...] [--mixture FILE...] [options]"
    parser.epilog = "The mixture defaults to that of run.json, and the references to the scene directory's."
    add = parser.add_argument
    add(
        "estimates",
        nargs="+",
        metavar="ESTIMATE",
        help="an output directory of `separate`, one file per source, or one file with a channel per source",
    )
    add("-r", "--references", nargs="+", metavar="FILE", help="one file per source, or a directory of them")
    add(
        "--mixture",
        nargs="+",
        metavar="FILE",
        help="the recording or its scene directory, for the improvements",
    )
    add("--reference-mic", type=int, metavar="N", help="the channel of the estimated images")
    add("--rttm", type=Path, metavar="FILE", help="the true activity (default: the scene's activity.rttm)")
    add_metric_option(parser)
    add("--oracle", action="store_true", help="also score the oracle Wiener mask")
    add("--plot", type=Path, metavar="FILE", help="draw the framewise SDR over time, as PDF or SVG")
    add("--allow-misfit", action="store_true", help="score the signals as given, without checking their fit")
    add("--csv", action="store_true", help="print CSV instead of a table")


def run(args: argparse.Namespace) -> None:
    """Score the estimates that `args` names, and print the scores. Raises InputError for bad input."""
    estimate_files, recipe, mic, outcome = _read_run_metadata(args.estimates)
    if args.mixture:
        recipe = replace(recipe, inputs=tuple(args.mixture))
    elif outcome is not None:
        _check_mixture(recipe, outcome)
    mic = mic if args.reference_mic is None else args.reference_mic - 1
    files = _find_reference_files(args.references, recipe.inputs)
    if not files and (not recipe.inputs or args.metric or args.oracle or args.plot):
        raise InputError(
            "Scores need references. Give one file per source with --references, or only --mixture for an "
            "estimated SDR."
        )
    if args.plot and (args.plot.suffix not in (".pdf", ".svg") or args.plot.exists()):
        raise InputError(f"--plot is {args.plot}. It must be a new file that ends in .pdf or .svg.")

    scene = _read_scene(recipe, files, mic, args.rttm)
    reference_names = [to_single_line(file.name) for file in files]
    estimate_names, signals = fit_estimates(read_estimates(estimate_files), scene, mic)
    signals /= (outcome and outcome.get_optional("gain", float)) or 1  # FLAC and MP3 files are attenuated
    if not files and recipe.channels and mic in recipe.channels:  # the estimate must see the run's channels
        scene, mic = replace(scene, samples=scene.samples[:, recipe.channels]), recipe.channels.index(mic)
    scorer = SceneScorer(
        scene,
        reference_names,
        check_fit=not args.allow_misfit,
        extra_metrics={*args.metric, *["framewise"] * bool(args.plot)},
        with_oracle=args.oracle,
    )
    scores = scorer.score(wrap_sources("", signals, scene, mic))
    if not recipe.inputs:
        scores = replace(scores, baselines={})
    pairs = [(reference_names[n] if files else "", estimate_names[k]) for n, k in enumerate(scores.order)]
    keys = [
        key
        for key, metric in METRICS.items()
        if getattr(scores, key) is not None
        and (files or not metric.needs_references)
        and (recipe.inputs or not metric.improvement_of)
    ]
    if args.plot:
        _write_framewise_plot(args.plot, scores, reference_names)
    if args.csv:
        _print_csv(pairs, scores, keys, with_baselines=args.oracle)
    else:
        _print_scores(pairs, scores, keys, estimate_names, mic)
    for note in [*scene.provenance.notes, *list_score_notes(scores)]:
        print(note, file=sys.stderr if args.csv else sys.stdout)


def _read_run_metadata(estimates: list[str]) -> tuple[list[Path], Recipe, int, JsonObject | None]:
    """The estimates' files and, from a run.json beside them, the recipe, microphone and outcome."""
    run_file = Path(estimates[0]) / "run.json"
    if len(estimates) > 1 or not run_file.is_file():
        is_directory = len(estimates) == 1 and run_file.parent.is_dir()
        files = list(list_output_files(run_file.parent)) if is_directory else []
        return files or audio_files(estimates), Recipe(inputs=(), method=""), 0, None
    recipe, outcome = read_run_json(run_file)
    files = list_source_files(run_file.parent, outcome)
    if not files:
        raise InputError(
            f"{to_single_line(estimates[0])} contains no source_N.wav. Name the estimates' files."
        )
    mic_number = (
        outcome.get_optional("reference_mic", int) or recipe.get_input_channel(recipe.reference_mic) + 1
    )
    return files, recipe, mic_number - 1, outcome


def _find_reference_files(paths: list[str] | None, inputs: tuple[str, ...]) -> list[Path]:
    if paths and len(paths) == 1 and is_scene(paths[0]):
        files = list_scene_references((paths[0],))
    else:
        files = tuple(paths or (list_scene_references(inputs) if inputs else ()))
    if paths and not files:
        raise InputError(f"--references: {to_single_line(paths[0])} has no references directory.")
    return audio_files(files) if files else []


def _check_mixture(recipe: Recipe, outcome: JsonObject) -> None:
    if not all(Path(path).exists() for path in recipe.inputs):
        raise InputError("The mixture is no longer where run.json says. Give it with --mixture.")
    if not is_audio_unchanged(recipe.inputs, recipe.selection, outcome):
        raise InputError("The mixture has changed since the run. Give the right one with --mixture.")


def _read_scene(recipe: Recipe, reference_files: list[Path], mic: int, rttm_path: Path | None) -> Scene:
    """The recipe's excerpt, with all its channels. Without a mixture, the references' sum replaces it."""
    inputs, excerpt = recipe.inputs or (str(reference_files[0]),), replace(recipe.selection, channels=None)
    scene = read_input(inputs, excerpt)
    if reference_files:
        references = read_references(
            reference_files, scene.samples, scene.rate, reference_mic=mic, mono=True, selection=excerpt
        )
        samples = scene.samples if recipe.inputs else np.broadcast_to(references.sum(0), scene.samples.shape)
        scene = replace(scene, samples=samples, references=references)
    default_path = Path(inputs[0], "activity.rttm")
    if rttm_path or default_path.is_file():
        turns = read_rttm(rttm_path or default_path, get_recording_name(inputs))
        end_s = excerpt.start_s + len(scene.samples) / scene.rate
        scene = replace(scene, activity=crop_activity(turns, excerpt.start_s, end_s))
    return scene


def _write_framewise_plot(path: Path, scores: Scores, names: list[str]) -> None:
    assert scores.framewise_sdr_db is not None
    curves = {
        f"{n + 1}: {names[n]}": (np.arange(len(frames)) + 0.5, frames)
        for n, frames in enumerate(scores.framewise_sdr_db)
    }
    path.write_bytes(
        encode_figure(path.stem, partial(draw_curves, curves, "Time (s)", "SDR (dB)"))[path.name]
    )


def _print_csv(
    pairs: list[tuple[str, str]], scores: Scores, keys: list[str], *, with_baselines: bool
) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["source", "reference", "estimate", *keys, "order_correct"])
    for name, result in ({"": scores} | dict(scores.baselines if with_baselines else {})).items():
        order_correct = scores.order_correct if scores.has_references and not name else ""
        for n, (reference, estimate) in enumerate(pairs):
            cells = [_format_value(result.get_values(key)[n], 4, "") for key in keys]
            writer.writerow(
                [n + 1, *map(escape_csv_cell, (reference, name or estimate)), *cells, order_correct]
            )


def _print_scores(
    pairs: list[tuple[str, str]], scores: Scores, keys: list[str], estimates: list[str], mic: int
) -> None:
    """A row per metric and a column per source, which fits a terminal."""
    references, matched = zip(*pairs, strict=True)
    rows = [["Reference", *references, "Mean", *(BASELINES[name] for name in scores.baselines)]]
    rows.append(
        ["Estimate", *matched, "" if scores.has_references else "Mean", *[""] * len(scores.baselines)]
    )
    for key in keys:
        values = [
            *scores.get_values(key),
            *(item.get_mean(key) for item in (scores, *scores.baselines.values())),
        ]
        if METRICS[key].ground_truth == "activity":  # one value for all the sources
            values[: len(pairs)] = [np.nan] * len(pairs)
        rows.append(
            [METRICS[key].title, *(_format_value(v, max(2, METRICS[key].digits), "-") for v in values)]
        )
    print_table(rows if scores.has_references else rows[1:], n_text_columns=1)
    if not scores.has_references:
        print(ESTIMATE_CAPTION)
        return
    print(f"Order: {'right' if scores.order_correct else 'not that of the references'}")
    if unmatched := [name for k, name in enumerate(estimates) if k not in scores.order]:
        print(f"Not matched to a reference: {', '.join(unmatched)}")
    scored = [k for k, sar_db in zip(scores.order, scores.sar_db, strict=True) if not np.isnan(sar_db)]
    if len(set(scored)) < len(scored):
        print("There are fewer estimates than references, so some are scored more than once.")
    print(f"SDR, SIR and SAR: {VARIANT} {mic + 1}.")


def _format_value(value: float, digits: int, missing: str) -> str:
    return missing if np.isnan(value) else f"{value:z.{digits}f}"

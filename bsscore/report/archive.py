"""The files that a comparison downloads as."""

import io
import zipfile
from collections.abc import Callable
from dataclasses import replace

from bsscore.comparison import Comparison, Run
from bsscore.formats.result_files import ResultFiles
from bsscore.formats.run_json import Recipe, format_command_line, format_python_script, format_run_json
from bsscore.methods import METHODS
from bsscore.report.table import render_table_csv, render_table_latex
from bsscore.scene import encode_scene_files
from bsscore.setups import Setup
from bsscore.util.text import sanitize_file_name


def list_run_files(comparison: Comparison, run: Run) -> dict[str, Callable[[], bytes]]:
    """Return an encoder for each file of `run`, by name. Sources are numbered by row."""
    has_filters = run.separation.filters is not None
    return ResultFiles(run.separation, run.rows, comparison.row_names, filters=has_filters).list_encoders()


def build_recipe(comparison: Comparison, run: Run, origin: Recipe | None = None) -> Recipe:
    """Return the recipe that repeats `run` and writes the files of `list_run_files`.

    origin: the recipe of the user's own files; None reads the scene directory of `encode_comparison_zip`.
    """
    scene, separation, method = comparison.scene, run.separation, METHODS[run.method]
    origin = origin or Recipe(
        inputs=("scene/mixture.wav",),
        references=tuple(f"scene/references/{n + 1}.wav" for n in range(len(comparison.references))),
        method=run.method,
        mic_positions_m=scene.mic_positions_m,
        azimuths_deg=Setup.from_run(scene, run).azimuths_deg,
        n_sources=comparison.n_sources,
        reference_mic=separation.reference_mic,
        seed=separation.seed,
        all_mics=separation.images is not None,
    )
    is_oracle = "references" in method.get_requirements(method.resolve_settings(run.settings))
    references = origin.references if is_oracle else ()
    recipe = replace(
        origin,
        method=run.method,
        settings=run.settings,
        references=references,
        source_order=() if run.rows == tuple(range(len(run.rows))) else run.rows,
        source_names=tuple(comparison.row_names),
        all_mics=separation.images is not None,
        filters=separation.filters is not None,
    )
    # A repeat does not read the references, so a source count that came from them must be explicit.
    if Setup.from_recipe(scene, recipe).resolve_source_count() != recipe.n_sources:
        recipe = replace(recipe, n_sources=Setup.from_run(scene, run).n_sources)
    return recipe


def encode_comparison_zip(comparison: Comparison) -> bytes:
    """Return a ZIP of the scene, the metric table, and each run's audio, filters and repeat scripts."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:  # stored, since float audio barely compresses
        table = render_table_csv(comparison)
        # Excel reads UTF-8 only after a byte order mark.
        archive.writestr("metrics.csv", table.encode("ascii" if table.isascii() else "utf-8-sig"))
        archive.writestr("metrics.tex", render_table_latex(comparison))
        for path, data in encode_scene_files(comparison.scene).items():
            archive.writestr(f"scene/{path}", data)
        for number, run in enumerate(comparison.runs, start=1):
            directory = sanitize_file_name(f"{number} {run.label}")
            for name, encode in list_run_files(comparison, run).items():
                archive.writestr(f"{directory}/{name}", encode())
            if run.method in METHODS:  # a demo may hold a plug-in's result
                recipe = build_recipe(comparison, run)
                archive.writestr(f"repeat-{number}.py", format_python_script(recipe, f"repeat-{number}"))
                archive.writestr(
                    f"repeat-{number}.sh", format_command_line(recipe, f"repeat-{number}") + "\n"
                )
                archive.writestr(f"repeat-{number}.json", format_run_json(recipe))
    return file.getvalue()


def estimate_zip_bytes(comparison: Comparison) -> int:
    """Return the approximate size of `encode_comparison_zip`."""
    arrays = [comparison.scene.samples, comparison.scene.references]
    for run in comparison.runs:
        arrays += [run.separation.sources, run.separation.residual, run.separation.images]
    return sum(4 * array.size for array in arrays if array is not None)

"""The demo format. Every later release must open each version: tests/demos/ has their fixtures.

demo.json is described by schema.json, and the arrays by the tables below.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, BinaryIO

import jsonschema
import numpy as np

from bsscore.comparison import Comparison, Run
from bsscore.demos.archive import (
    DAMAGED_MESSAGE,
    Arrays,
    encode_json,
    estimate_archive_bytes,
    read_archive,
    write_archive,
)
from bsscore.metrics import METRICS, Scores
from bsscore.metrics.scores import BASELINES
from bsscore.scene import Scene
from bsscore.separation.result import Separation
from bsscore.util.errors import InputError
from bsscore.util.limits import check_size, get_limits
from bsscore.util.provenance import Provenance
from bsscore.util.text import format_count

SUFFIX = ".bssdemo"
FORMAT_VERSION = 2

_SCHEMA = json.loads(Path(__file__).with_name("schema.json").read_bytes())
MAX_TITLE, MAX_NOTES = (_SCHEMA["properties"][text]["maxLength"] for text in ("title", "notes"))

# Stored key in demo.json -> attribute. The keys, here and below, are part of the format and never change.
# A key or an array that an earlier version lacks takes the attribute's default.
_SCENE_KEYS = {
    "name": "name",
    "rate": "rate",
    "azimuths_deg": "azimuths_deg",
    "content": "content",
    "activity": "activity",
}
_SEPARATION_KEYS = {
    "method": "method",
    "settings": "settings",
    "seed": "seed",
    "reference_mic": "reference_mic",
    "seconds": "seconds",
    "azimuths_deg": "azimuths_deg",
    "estimated_azimuths_deg": "estimated_azimuths_deg",
    "own_order": "own_order",
    "notes": "notes",
    "channels": "channels",
    "hop_s": "hop_s",
    "stages": "stages",
    "doa_hop_s": "doa_hop_s",
}

ArrayTable = dict[str, tuple[str, str, str]]  # stored array name -> (attribute, allowed dtype kinds, axes)

# Axes of one name have one length, within the scene and one run.
_SCENE_ARRAYS = {
    "samples": ("samples", "f", "samples channels"),
    "mic_positions_m": ("mic_positions_m", "f", "channels xyz"),
    "references": ("references", "f", "references samples reference_channels"),
}
_SEPARATION_ARRAYS = {
    "sources": ("sources", "f", "samples sources"),
    "residual": ("residual", "f", "samples"),
    "costs": ("costs", "f", "iterations"),
    "images": ("images", "f", "sources samples image_channels"),
    "frequencies_hz": ("frequencies_hz", "f", "bins"),
    "filters": ("filters", "c", "states bins sources taps"),
    "states": ("states", "iu", "bins frames"),
    "bases": ("bases", "f", "modelled_sources bins bases"),
    "activations": ("activations", "f", "modelled_sources bases frames"),
    "doa_tracks_deg": ("doa_tracks_deg", "f", "sources doa_times"),
}
_WIDEST_DTYPES = {"f": "float64", "c": "complex128", "iu": "int64"}
_SCORE_ARRAYS = {key: (key, "f", "score_rows") for key in (*METRICS, "level_mismatch_db")} | {
    "framewise_sdr_db": ("framewise_sdr_db", "f", "score_rows score_frames")
}
_ARRAYS_WITH_NAN = {*_SCORE_ARRAYS, "costs", "doa_tracks_deg"}

_VALIDATION_ERRORS = (ValueError, TypeError, LookupError, RecursionError)
# JSON Schema counts 1.0 as an integer; Python's indexing does not.
_Validator = jsonschema.validators.extend(
    jsonschema.Draft202012Validator,
    type_checker=jsonschema.Draft202012Validator.TYPE_CHECKER.redefine(
        "integer", lambda _, value: type(value) is int
    ),
)


@dataclass(frozen=True, eq=False)
class Demo:
    """A comparison with a title and notes.

    Raises InputError if it has no runs, or the text exceeds MAX_TITLE or MAX_NOTES characters.
    """

    comparison: Comparison
    title: str = ""
    notes: str = ""

    def __post_init__(self) -> None:
        if not self.comparison.runs:
            raise InputError("A demo needs results. Run at least one method first.")
        if len(self.title) > MAX_TITLE or len(self.notes) > MAX_NOTES:
            raise InputError(f"Shorten the title to {MAX_TITLE} characters and the notes to {MAX_NOTES:,}.")

    @property
    def summary(self) -> str:
        """'3 microphones · 10 s · 3 sources · IVA, SR-SwIVA'."""
        scene, runs = self.comparison.scene, self.comparison.runs
        n_samples, n_channels = scene.samples.shape
        parts = format_count(n_channels, "microphone"), f"{n_samples / scene.rate:.0f} s"
        labels = ", ".join(run.label for run in runs)
        return " · ".join([*parts, format_count(len(self.comparison.rows), "source"), labels])


def write_demo(demo: Demo, file: BinaryIO) -> None:
    """Write `demo` losslessly to the open binary `file`. Raises InputError if it is inconsistent."""
    document, arrays = _serialise_demo(demo)
    try:
        _deserialise_demo(document, arrays)  # never write a demo that `read_demo` would reject
    except _VALIDATION_ERRORS as error:
        raise InputError(f"This cannot be a demo: {error}. Remove the result that causes it.") from error
    write_archive(document, arrays, file)


def estimate_demo_bytes(demo: Demo) -> int:
    """Return the size of the demo's file, slightly overestimated."""
    return estimate_archive_bytes(*_serialise_demo(demo))


def read_demo(file: str | Path | BinaryIO, *, max_bytes: int | None = None) -> Demo:
    """Read a demo from a path or an open binary file.

    max_bytes: limit on the uncompressed size; by default the file size limit.
    Raises InputError if the file is damaged, too large or of a newer format version.

    >>> read_demo("tests/demos/version1.bssdemo").comparison.runs[0].separation.sources.shape
    (2400, 2)
    """
    document, arrays = read_archive(file, max_bytes or get_limits().max_file_bytes)
    try:
        is_newer = document["format"] == "bsscore demo" and document["format_version"] > FORMAT_VERSION
        demo = None if is_newer else _deserialise_demo(document, arrays)
    except _VALIDATION_ERRORS as error:
        raise InputError(DAMAGED_MESSAGE) from error
    if demo is None:
        raise InputError("This demo was saved by a newer bsscore. Upgrade bsscore to open it.")
    n_samples, n_channels = demo.comparison.scene.samples.shape
    check_size(n_samples, n_channels, "The demo's recording")
    return demo


def _serialise_demo(demo: Demo) -> tuple[dict[str, Any], Arrays]:
    comparison = demo.comparison
    arrays = _collect_arrays(comparison.scene, _SCENE_ARRAYS, "scene")
    runs = []
    for number, run in enumerate(comparison.runs, start=1):
        arrays |= _collect_arrays(run.separation, _SEPARATION_ARRAYS, f"run{number}")
        if run.scores:
            arrays |= _collect_arrays(run.scores, _SCORE_ARRAYS, f"run{number}")
            for name, baseline in run.scores.baselines.items():
                arrays |= _collect_arrays(baseline, _SCORE_ARRAYS, f"run{number}/{name}")
        runs.append(
            {
                "label": run.label,
                "method": run.method,
                "settings": run.settings,
                "rows": run.rows,
                "score_order": run.scores.order if run.scores else None,
                "scores": _describe_scores(run.scores) if run.scores else None,
                "separation": _get_stored_values(run.separation, _SEPARATION_KEYS),
            }
        )
    document = {
        "format": "bsscore demo",
        "format_version": FORMAT_VERSION,
        "title": demo.title,
        "notes": demo.notes,
        "scene": _get_stored_values(comparison.scene, _SCENE_KEYS),
        "provenance": asdict(comparison.scene.provenance),
        "source_names": comparison.source_names,
        "n_sources": comparison.n_sources,
        "runs": runs,
    }
    return document, arrays


def _describe_scores(scores: Scores) -> dict[str, Any]:
    baselines = {name: {"order": item.order, "notes": item.notes} for name, item in scores.baselines.items()}
    return {"has_references": scores.has_references, "notes": scores.notes, "baselines": baselines}


def _get_stored_values(owner: object, key_map: dict[str, str]) -> dict[str, Any]:
    return {key: getattr(owner, attribute) for key, attribute in key_map.items()}


def _map_to_attributes(stored: dict[str, Any], key_map: dict[str, str]) -> dict[str, Any]:
    return {attribute: stored[key] for key, attribute in key_map.items() if key in stored}


def _collect_arrays(owner: object, table: ArrayTable, prefix: str) -> Arrays:
    arrays = {}
    for name, (attribute, kinds, _) in table.items():
        if (value := getattr(owner, attribute)) is not None:
            array = np.asarray(value)  # a user-built scene may contain integers or lists
            arrays[f"{prefix}/{name}"] = (
                array if array.dtype.kind in kinds else array.astype(_WIDEST_DTYPES[kinds])
            )
    return arrays


def _deserialise_demo(document: Any, arrays: Arrays) -> Demo:
    """Validate the document and the arrays, and build the `Demo`."""
    document = json.loads(encode_json(document))
    for violation in _Validator(_SCHEMA).iter_errors(document):
        raise ValueError(f"{violation.json_path} has a value that the format does not allow")
    sizes = {"xyz": 3}
    stored = document["scene"] | {"azimuths_deg": tuple(document["scene"]["azimuths_deg"] or ()) or None}
    if stored.get("activity") is not None:
        stored["activity"] = tuple(map(tuple, stored["activity"]))
    provenance = document.get("provenance", {"notes": (), "order_ambiguity": None})
    scene = Scene(
        provenance=Provenance(tuple(provenance["notes"]), provenance["order_ambiguity"]),
        **_map_to_attributes(stored, _SCENE_KEYS) | _extract_arrays(arrays, "scene", _SCENE_ARRAYS, sizes),
    )
    _check_consistency(sizes["samples"] > 0 and sizes.get("reference_channels", 1) in (1, sizes["channels"]))
    runs = tuple(
        _deserialise_run(arrays, f"run{number}", run, scene.rate, dict(sizes))
        for number, run in enumerate(document["runs"], start=1)
    )
    comparison = Comparison(scene, runs, tuple(document["source_names"]), document["n_sources"])
    return Demo(comparison, document["title"], document["notes"])


def _deserialise_run(
    arrays: Arrays, prefix: str, run: dict[str, Any], rate: int, sizes: dict[str, int]
) -> Run:
    tuples = {key: tuple(run["separation"][key]) for key in ("own_order", "notes", "channels")}
    tuples["stages"] = tuple(map(tuple, run["separation"].get("stages", ())))
    fields = _map_to_attributes(run["separation"] | tuples, _SEPARATION_KEYS)
    separation = Separation(rate=rate, **fields | _extract_arrays(arrays, prefix, _SEPARATION_ARRAYS, sizes))
    outputs = [row for row in run["rows"] if row is not None]
    scores = None
    if run["score_order"] is not None:
        outputs += run["score_order"]
        scores = _deserialise_scores(
            arrays, prefix, {"order": run["score_order"]} | (run.get("scores") or {}), sizes
        )
    _check_consistency(separation.doa_tracks_deg is None or separation.doa_hop_s is not None)
    _check_consistency(max(outputs) < sizes["sources"])
    _check_consistency(max([separation.reference_mic, *separation.channels]) < sizes["channels"])
    for azimuths in separation.azimuths_deg, separation.estimated_azimuths_deg:
        _check_consistency(azimuths is None or len(azimuths) == sizes["sources"])
    return Run(run["label"], run["method"], run["settings"], separation, scores, tuple(run["rows"]))


def _deserialise_scores(arrays: Arrays, prefix: str, stored: dict[str, Any], sizes: dict[str, int]) -> Scores:
    has_references = stored.get("has_references", True)
    sizes["score_rows"] = sizes["references" if has_references else "sources"]
    _check_consistency(
        len(stored["order"]) == sizes["score_rows"] and has_references == ("references" in sizes)
    )
    baselines = stored.get("baselines", {})
    _check_consistency(baselines.keys() <= BASELINES.keys())
    return Scores(
        order=tuple(stored["order"]),
        has_references=has_references,
        notes=tuple(stored.get("notes", ())),
        baselines={
            name: _deserialise_scores(arrays, f"{prefix}/{name}", item, sizes)
            for name, item in baselines.items()
        },
        **_extract_arrays(arrays, prefix, _SCORE_ARRAYS, sizes),
    )


def _extract_arrays(arrays: Arrays, prefix: str, table: ArrayTable, sizes: dict[str, int]) -> dict[str, Any]:
    """Validate the arrays of `table` under `prefix`; return them by attribute. Adds new axes to `sizes`."""
    extracted = {name: arrays[path] for name in table if (path := f"{prefix}/{name}") in arrays}
    for name, array in extracted.items():
        _, kinds, axes = table[name]
        shape = tuple(map(sizes.setdefault, axes.split(), array.shape, strict=False))
        if array.dtype.kind not in kinds or array.ndim != len(axes.split()) or array.shape != shape:
            raise ValueError(f"{prefix}/{name} has the wrong type or shape")
        if name not in _ARRAYS_WITH_NAN and not np.isfinite(array).all():
            raise ValueError(f"{prefix}/{name} is not finite")
    return {table[name][0]: array for name, array in extracted.items()}


def _check_consistency(is_consistent: bool) -> None:
    if not is_consistent:
        raise ValueError("its sizes or indices are inconsistent")

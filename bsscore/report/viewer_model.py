"""The JSON model that the viewer in `web/` renders: a grid of track ids, with labels."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from plotly.colors import get_colorscale

from bsscore.comparison import Comparison, Run
from bsscore.methods import format_method
from bsscore.report.colours import SPECTROGRAM_SCALE, get_colour
from bsscore.report.exports import format_file_stem
from bsscore.report.table import format_source_caption, render_table_html
from bsscore.report.tracks import CHUNK_S, Track, TrackRegistry, get_upsampling
from bsscore.util.arrays import Real
from bsscore.util.text import sanitize_file_name

ViewerModel = dict[str, Any]
MAX_DIRECTION_POINTS = 2000  # per source


def build_comparison_model(
    comparison: Comparison, tracks: TrackRegistry, *, spectrograms: bool = True, stale: Collection[Run] = ()
) -> ViewerModel:
    """Return a model with a column per run and a row per source, and add its signals to `tracks`.

    spectrograms: whether the viewer shows them.
    stale: the runs to mark as out of date.
    """
    rows, names = comparison.rows, comparison.row_names

    def register_signals(signals: list[Real | None]) -> list[str | None]:
        return [None if signal is None else tracks.add(signal).id for signal in signals]

    columns = [
        {
            "label": run.label,
            "detail": format_method(run.method, run.settings),
            "isOutput": True,
            "stale": run in stale,
            "tracks": register_signals([run.get_signal(row) for row in rows]),
            "captions": [format_source_caption(run, row) for row in rows],
            "fileName": format_file_stem(comparison, run, is_stale=run in stale),
            "turns": _list_turns(run, rows),
        }
        | _build_direction_model(run, rows)
        for run in comparison.runs
    ]
    if references := dict(enumerate(comparison.references)):
        reference_ids = register_signals([references.get(row) for row in rows])
        columns.insert(
            0, {"label": "Reference", "isReference": True, "tracks": reference_ids, "captions": []}
        )
    mixture = tracks.add(comparison.mixture)
    return _build_base_model(tracks, mixture) | {
        "colourScale": get_colorscale(SPECTROGRAM_SCALE) if spectrograms else None,
        "mixture": mixture.id,
        "bandHz": mixture.band_hz if spectrograms else None,
        "rows": [
            {
                "row": row,
                "name": names[row],
                "fileName": sanitize_file_name(names[row]),
                "colour": get_colour(row),
            }
            for row in rows
        ],
        "columns": columns,
        "tableHtml": render_table_html(comparison, stale=stale),
    }


def build_player_model(signals: Mapping[str, Real], tracks: TrackRegistry) -> ViewerModel:
    """Return the model of a player with one row, and add its signals to `tracks`.

    signals: by label, each of shape (n_samples,). The timeline shows the envelope of the first.
    """
    added = {label: tracks.add(signal) for label, signal in signals.items()}
    return _build_base_model(tracks, next(iter(added.values()))) | {
        "rows": [{"name": ""}],
        "columns": [{"label": label, "tracks": [track.id]} for label, track in added.items()],
        "tableHtml": "",
    }


def _build_base_model(tracks: TrackRegistry, envelope_track: Track) -> ViewerModel:
    return {
        "rate": tracks.rate,
        "sampleCount": len(envelope_track.signal),
        "chunkSamples": CHUNK_S * tracks.rate,
        "upsampling": get_upsampling(tracks.rate),
        "peaks": {track_id: track.peak for track_id, track in tracks.finalise().items()},
        "envelope": envelope_track.normalised_envelope,
    }


def _list_turns(run: Run, rows: list[int]) -> list[list[tuple[float, float]]]:
    """The (start_s, end_s) of each row's turns."""
    turns: dict[int | None, list[tuple[float, float]]] = {}
    for output, start_s, end_s in run.separation.activity:
        turns.setdefault(output, []).append((start_s, end_s))
    return [turns.get(run.get_output_index(row), []) for row in rows]


def _build_direction_model(run: Run, rows: list[int]) -> ViewerModel:
    """Each row's DOA track in whole degrees, None where inactive, reduced to `MAX_DIRECTION_POINTS`."""
    tracks_deg, hop_s = run.separation.doa_tracks_deg, run.separation.doa_hop_s
    if tracks_deg is None or hop_s is None or np.isnan(tracks_deg).all():
        return {}
    step = -(-tracks_deg.shape[1] // MAX_DIRECTION_POINTS)
    padded = np.pad(tracks_deg, [(0, 0), (0, -tracks_deg.shape[1] % step)], constant_values=np.nan)
    blocks = padded.reshape(len(padded), -1, step)
    # Each block's first active value: a mean is wrong across 360°, and decimation misses short turns.
    reduced = np.take_along_axis(blocks, np.isnan(blocks).argmin(axis=2, keepdims=True), axis=2)[..., 0]
    values = [[None if math.isnan(value) else round(value) for value in track] for track in reduced.tolist()]
    return {
        "directions": [
            None if (output := run.get_output_index(row)) is None else values[output] for row in rows
        ],
        "directionHopS": step * hop_s,
        "directionRangeDeg": [0, 180 if np.nanmax(reduced) <= 180 else 360],
    }

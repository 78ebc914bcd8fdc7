"""The viewer and its data as self-contained HTML, for a web site or a notebook."""

import base64
import secrets
import zlib
from collections.abc import Iterator
from typing import Any

from plotly.offline import get_plotlyjs

from bsscore import __version__
from bsscore.comparison import Comparison, Run
from bsscore.methods import METHODS
from bsscore.report.templates import (
    WEB_DIRECTORY,
    read_viewer_script,
    read_viewer_style,
    render_template,
    render_template_bytes,
)
from bsscore.report.tracks import Track, TrackRegistry
from bsscore.report.viewer_model import build_comparison_model
from bsscore.scene import Scene
from bsscore.separation.result import Separation

# Limits on the total samples of all tracks. Browsers cannot open a much larger page; notebooks slow down.
MAX_PAGE_SAMPLES = 75_000_000
MAX_NOTEBOOK_SAMPLES = 4_000_000
TILE_COLUMNS = 512


def offline_html(comparison: Comparison, *, title: str = "", notes: str = "") -> str:
    """Return an HTML page with the player, the table and the spectrograms, which needs no network.

    title, notes: plain text above the player. The title defaults to the scene's name.
    If the tracks exceed `MAX_PAGE_SAMPLES` in total, the page contains only their start, and says so.
    """
    return encode_offline_html(comparison, title=title, notes=notes).decode()


def encode_offline_html(comparison: Comparison, *, title: str = "", notes: str = "") -> bytes:
    """Return `offline_html` encoded as UTF-8."""
    return render_template_bytes(
        "offline.html",
        title=title or comparison.scene.name,
        notes=notes,
        version=__version__,
        plotly=get_plotlyjs(),
        **_build_template_values(comparison, MAX_PAGE_SAMPLES, spectrograms=True),
    )


def render_notebook_html(result: Separation | Comparison, *, max_samples: int | None = None) -> str:
    """Return an HTML fragment with the player and the table.

    max_samples: the limit on the samples of all tracks together; by default `MAX_NOTEBOOK_SAMPLES`.
    """
    if isinstance(result, Separation):
        mixture = result.sources.sum(axis=1) + result.residual
        # The result holds the mixture at the reference microphone only, so the scene has that one channel.
        scene = Scene("", mixture[:, None], result.rate)
        title = METHODS[result.method].title if result.method in METHODS else result.method
        result = Comparison(scene, (Run(title, result.method, result.settings, result),))
    return render_template(
        "embedded.html",
        **_build_template_values(result, max_samples or MAX_NOTEBOOK_SAMPLES, spectrograms=False),
    )


def _build_template_values(comparison: Comparison, max_samples: int, *, spectrograms: bool) -> dict[str, Any]:
    """The variables of embedded.html."""
    rate, n_samples = comparison.scene.rate, len(comparison.mixture)
    tracks = TrackRegistry(rate)
    model = build_comparison_model(comparison, tracks, spectrograms=spectrograms)
    tracks_by_id, chunk_samples = tracks.finalise(), model["chunkSamples"]
    n_chunks = max(1, max_samples // model["upsampling"] // len(tracks_by_id) // chunk_samples)
    model["sampleCount"] = n_embedded = min(n_samples, n_chunks * chunk_samples)
    model["envelope"] = Track(comparison.mixture[:n_embedded], rate).normalised_envelope

    def encode_files() -> Iterator[tuple[str, str]]:
        for track_id, track in tracks_by_id.items():
            for index in range(-(-n_embedded // chunk_samples)):
                yield f"{track_id}/{index}", _encode_base64(track.encode_chunk(index))
        if spectrograms:
            for track, subtrahend in [
                *((track, None) for track in tracks_by_id.values()),
                *_list_error_pairs(comparison, tracks),
            ]:
                tile = track.encode_tile(0, n_embedded, TILE_COLUMNS, subtrahend=subtrahend)
                yield (
                    f"{track.id}-{subtrahend.id if subtrahend else ''}",
                    _encode_base64(zlib.compress(tile, 1)),
                )

    return {
        "id": f"bsscore-{secrets.token_hex(8)}",
        "style": read_viewer_style(),
        "script": read_viewer_script(WEB_DIRECTORY / "embedded.js"),
        "model": model,
        "files": encode_files(),
        "excerpt_s": n_embedded // rate if n_embedded < n_samples else None,
    }


def _list_error_pairs(comparison: Comparison, tracks: TrackRegistry) -> Iterator[tuple[Track, Track]]:
    """The (estimate, reference) pairs of the error view, for the mixture and each output."""
    for row, reference in enumerate(comparison.references):
        for estimate in comparison.mixture, *(run.get_signal(row) for run in comparison.runs):
            if estimate is not None:
                yield tracks.add(estimate), tracks.add(reference)


def _encode_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()

"""The app's own routes: the viewer's audio, spectrogram tiles and plotly.js, and downloads.

A track's id is random and is sent only to the session that owns it. That session holds the only strong
reference to the track, so its URL expires with the session.
"""

from functools import cache
from weakref import WeakValueDictionary

from plotly.offline import get_plotlyjs, get_plotlyjs_version
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from bsscore.report.tracks import Track
from ui.server import downloads

MAX_TILES, MAX_TILE_COLUMNS = 10, 1024  # per request
PLOTLY_PATH = f"viewer/plotly-{get_plotlyjs_version()}.js"  # versioned, so browsers can cache it indefinitely
SERVED_TRACKS: WeakValueDictionary[str, Track] = WeakValueDictionary()  # by track id


def _serve_audio(request: Request) -> Response:
    track = _get_track(request.path_params["track_id"])
    return _create_uncached_response(track.encode_chunk(request.path_params["index"]))


def _serve_tiles(request: Request) -> Response:
    """Concatenated tiles of one sample range. `tracks` lists each as ID- or, for a difference, ID-ID."""
    start, stop, n_columns = (request.path_params[name] for name in ("start", "stop", "n_columns"))
    tile_ids = request.query_params.get("tracks", "").split(",")
    if not (start < stop and 0 < n_columns <= MAX_TILE_COLUMNS and len(tile_ids) <= MAX_TILES):
        raise HTTPException(404)
    tiles = []
    for track_id, _, subtrahend_id in (tile_id.partition("-") for tile_id in tile_ids):
        track, subtrahend = _get_track(track_id), _get_track(subtrahend_id) if subtrahend_id else None
        if stop > len(track.signal) or (subtrahend and len(subtrahend.signal) != len(track.signal)):
            raise HTTPException(404)
        tiles.append(track.encode_tile(start, stop, n_columns, subtrahend=subtrahend))
    return _create_uncached_response(b"".join(tiles))


def _serve_plotly(_request: Request) -> Response:
    headers = {"Cache-Control": "private, max-age=31536000, immutable"}
    return Response(_build_plotly_module(), headers=headers, media_type="text/javascript")


@cache
def _build_plotly_module() -> bytes:
    """plotly.js as an ES module. Streamlit's charts load another version, which overwrites window.Plotly."""
    return f"const module = {{ exports: {{}} }};\n{get_plotlyjs()}\nexport default module.exports;".encode()


def _get_track(track_id: str) -> Track:
    if track := SERVED_TRACKS.get(track_id):
        return track
    raise HTTPException(404)


def _create_uncached_response(content: bytes) -> Response:
    return Response(content, media_type="application/octet-stream", headers={"Cache-Control": "no-store"})


# Streamlit does not prefix an app's own routes with its base path.
ROUTES = [
    Route("/{base:path}viewer/audio/{track_id}/{index:int}", _serve_audio),
    Route("/{base:path}viewer/tiles/{start:int}/{stop:int}/{n_columns:int}", _serve_tiles),
    Route("/{base:path}" + PLOTLY_PATH, _serve_plotly),
    Route("/{base:path}downloads/files/{token}", downloads.serve_file),
    Route("/{base:path}downloads/{token}", downloads.generate_file, methods=["POST"]),
]

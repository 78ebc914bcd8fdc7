import asyncio
import gc

import numpy as np
import pytest
from plotly.offline import get_plotlyjs
from starlette.applications import Starlette

from bsscore.report.tracks import Track
from tests.support.asgi import send_request
from ui.server.routes import MAX_TILES, PLOTLY_PATH, ROUTES, SERVED_TRACKS


def fetch_url(url):
    return asyncio.run(send_request(Starlette(routes=ROUTES), url))


def register_track(n_samples=8000):
    track = Track(np.linspace(-1, 1, n_samples, dtype=np.float32), 8000)
    SERVED_TRACKS[track.id] = track
    return track


@pytest.mark.parametrize("base_path", ["", "/lab/bsscore"])
def test_a_track_is_served_only_while_it_is_referenced(base_path):
    track = register_track()
    url = f"{base_path}/viewer/audio/{track.id}/0"
    assert fetch_url(url).body == track.encode_chunk(0)
    del track
    gc.collect()
    assert fetch_url(url).status == 404


def test_plotly_comes_from_the_plotly_package_and_is_cacheable():
    response = fetch_url(f"/{PLOTLY_PATH}")
    assert get_plotlyjs().encode() in response.body
    assert "immutable" in response.headers["cache-control"]


def test_tiles_are_returned_in_request_order():
    track, other = register_track(), register_track()
    expected = track.encode_tile(100, 900, 8, subtrahend=other) + other.encode_tile(100, 900, 8)
    assert fetch_url(f"/viewer/tiles/100/900/8?tracks={track.id}-{other.id},{other.id}-").body == expected


@pytest.mark.parametrize(
    "path",
    [
        *(f"{extent}?tracks={{track}}-" for extent in ("0/8001/8", "5/5/8", "0/8000/0", "0/8000/99999")),
        "0/8000/8",
        "0/8000/8?tracks={track}-{shorter}",
        "0/8000/8?tracks=" + ",".join(["{track}-"] * (MAX_TILES + 1)),
    ],
)
def test_a_tile_outside_the_track_or_the_limits_is_rejected(path):
    track, shorter = register_track(), register_track(100)
    assert fetch_url(f"/viewer/tiles/{path.format(track=track.id, shorter=shorter.id)}").status == 404

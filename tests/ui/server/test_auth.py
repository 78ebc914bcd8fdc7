"""AuthMiddleware, called through ASGI. tests/browser/test_hosting.py tests it on a real server."""

import asyncio
from urllib.parse import urlencode

import pytest
from starlette.responses import PlainTextResponse

from tests.support.asgi import send_request
from ui.server.auth import AuthMiddleware

PASSPHRASE = "grüne Äpfel & 1+1"
REMOTE_ADDRESS = "192.0.2.7"  # only used in ASGI scopes; nothing connects to it


@pytest.fixture
def create_app(monkeypatch):
    def create(passphrase="", open_to_all=""):
        monkeypatch.setenv("BSSCORE_PASSPHRASE", passphrase)
        monkeypatch.setenv("BSSCORE_OPEN_TO_ALL", open_to_all)
        return AuthMiddleware(PlainTextResponse("inside"))

    return create


def call_app(app, url="/", *, kind="http", client="127.0.0.1", passphrase=None, **headers):
    """Send a GET or, with `passphrase`, a POST of the form."""
    headers = {"host": "localhost:8501"} | {name.replace("_", "-"): value for name, value in headers.items()}
    method, body = "GET" if passphrase is None else "POST", urlencode({"passphrase": passphrase}).encode()
    if passphrase is not None:
        headers["content-type"] = "application/x-www-form-urlencoded"
    scope = {"type": kind, "client": (client, 1), "server": ("127.0.0.1", 8501)}
    return asyncio.run(send_request(app, url, method=method, body=body, headers=headers, **scope))


@pytest.mark.parametrize("host", ["localhost:8501", "127.0.0.1", "[::1]:9000"])
def test_a_local_client_needs_no_passphrase(create_app, host):
    assert call_app(create_app(), host=host, origin=f"http://{host}").status == 200


@pytest.mark.parametrize(
    "options",
    [
        {"client": REMOTE_ADDRESS},
        {"host": "lab.example"},
        {"host": "localhost.lab.example"},
        {"x_forwarded_for": "127.0.0.1"},
        {"x_real_ip": REMOTE_ADDRESS},
    ],
)
def test_other_clients_are_rejected_unless_open_to_all(create_app, options):
    assert call_app(create_app(), **options).status == 403
    assert call_app(create_app(), kind="websocket", **options).status is None
    assert call_app(create_app(passphrase=" ", open_to_all="0"), **options).status == 403
    assert call_app(create_app(open_to_all="1"), **options).status == 200


def test_cross_origin_websockets_are_rejected(create_app):
    for server in create_app(), create_app(open_to_all="1"):
        assert call_app(server, kind="websocket", origin="http://lab.example").status is None


@pytest.mark.parametrize(
    "path", ["/", "/demos?demo=1", "/downloads/1", "/_stcore/upload_file/1/2", "/viewer/1"]
)
def test_the_passphrase_guards_every_route_and_redirects_back_to_it(create_app, path):
    server = create_app(PASSPHRASE, open_to_all="1")
    assert call_app(server, path).status == 401
    assert call_app(server, path, passphrase=PASSPHRASE[:-1]).status == 401
    response = call_app(server, path, passphrase=f" {PASSPHRASE} ")
    assert (response.status, response.headers["location"]) == (303, "?" + path.partition("?")[2])
    cookie = response.headers["set-cookie"].partition(";")[0]
    assert call_app(server, path, cookie=cookie).status == 200
    assert call_app(server, path, kind="websocket").status is None
    assert call_app(create_app("another"), path, cookie=cookie).status == 401


def test_failed_attempts_are_rate_limited_per_address(create_app):
    server = create_app(PASSPHRASE)
    assert [call_app(server, client=REMOTE_ADDRESS, passphrase="no").status for _ in range(11)] == [
        401
    ] * 10 + [429]
    assert call_app(server, client=REMOTE_ADDRESS, passphrase=PASSPHRASE).status == 429
    assert call_app(server, passphrase=PASSPHRASE).status == 303


def test_an_opaque_origin_can_sign_in_and_do_nothing_else(create_app):
    server = create_app(PASSPHRASE)
    assert call_app(server, passphrase=PASSPHRASE, origin="http://lab.example").status == 403
    assert call_app(server, passphrase="no", origin="null").status == 401
    response = call_app(server, passphrase=PASSPHRASE, origin="null")
    cookie = response.headers["set-cookie"].partition(";")[0]
    assert call_app(server, cookie=cookie).status == 200
    assert call_app(server, cookie=cookie, origin="null").status == 403
    assert call_app(server, cookie=cookie, passphrase=PASSPHRASE).status == 303  # a second tab's form
    assert call_app(create_app(), passphrase="", origin="null").status == 403

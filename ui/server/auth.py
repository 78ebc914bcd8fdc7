"""Authentication. The middleware wraps Streamlit, so it covers every page, deep link, WebSocket, upload and
download, however the app was started.

If a passphrase is set, a client submits it once and receives a signed cookie. Otherwise only local clients
are authorised, unless the host has opened the server to all.
"""

import hashlib
import hmac
import secrets
import time
from collections import deque
from pathlib import Path
from string import Template
from urllib.parse import parse_qs

from itsdangerous import TimestampSigner
from starlette.requests import HTTPConnection, Request
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from bsscore.util import hosting
from ui.server.cookies import get_base_path, get_health_path, set_cookie

_AUTH_COOKIE_MAX_AGE_S = 30 * 24 * 3600
_MAX_FORM_BYTES = 4096
_MAX_FAILURES_PER_MINUTE = 10
_PROXY_HEADERS = ("forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip")
_PAGE_TEMPLATE = Template(Path(__file__).with_suffix(".html").read_text(encoding="utf-8"))


class AuthMiddleware:
    """ASGI middleware that passes authorised requests to `app`, and rejects or challenges the others."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._passphrase = hosting.get_passphrase()
        self._open_to_all = hosting.is_open_to_all()
        self._signer = TimestampSigner(secrets.token_bytes(32), digest_method=hashlib.sha256)
        self._failures: deque[tuple[float, str]] = deque()  # (time, client address), in the last minute
        self._health_path = get_health_path()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one ASGI connection."""
        if scope["type"] == "lifespan" or self._is_authorised(HTTPConnection(scope)):
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})
        else:
            response = await self._handle_unauthorised(Request(scope, receive))
            await response(scope, receive, send)

    def _is_authorised(self, connection: HTTPConnection) -> bool:
        if _is_cross_origin(connection):
            return False
        if connection.scope["path"] == self._health_path:
            return True
        if self._passphrase:
            cookie = connection.cookies.get(_get_cookie_name(connection), "")
            # A tab may still show the form after another tab has signed in.
            is_sign_in = _is_form_submission(connection)
            return not is_sign_in and self._signer.validate(cookie, max_age=_AUTH_COOKIE_MAX_AGE_S)
        return self._open_to_all or _is_local(connection)

    async def _handle_unauthorised(self, request: Request) -> Response:
        # Under `Referrer-Policy: no-referrer`, the form sends `Origin: null`. The passphrase authorises it.
        is_opaque_sign_in = request.headers.get("origin") == "null" and _is_form_submission(request)
        if _is_cross_origin(request) and not is_opaque_sign_in:
            return _render_page(
                403,
                "The Origin and Host headers differ: the request is cross-origin, or a proxy changed Host.",
            )
        if not self._passphrase:
            return _render_page(
                403,
                "This server accepts local connections only. To allow others, its host sets "
                f"{hosting.PASSPHRASE_VARIABLE} or starts it with --open-to-all.",
            )
        if not _is_form_submission(request):
            return _render_page(
                401, "This server requires a passphrase. Ask its host for it.", show_form=True
            )
        return self._check_passphrase(await _read_passphrase(request), request)

    def _check_passphrase(self, passphrase: str, request: Request) -> Response:
        address, now = request.client.host if request.client else "", time.monotonic()
        while self._failures and now - self._failures[0][0] > 60:
            self._failures.popleft()
        if sum(client == address for _, client in self._failures) >= _MAX_FAILURES_PER_MINUTE:
            return _render_page(
                429, "Too many failed attempts. Wait a minute, then try again.", show_form=True
            )
        if not hmac.compare_digest(passphrase.encode(), self._passphrase.encode()):
            self._failures.append((now, address))
            return _render_page(401, "Incorrect passphrase. Try again.", show_form=True)
        # A query-only Location keeps the browser on the requested path.
        response = Response(status_code=303, headers={"Location": f"?{request.url.query}"})
        set_cookie(
            response,
            request,
            _get_cookie_name(request),
            self._signer.sign("visitor").decode(),
            max_age_s=_AUTH_COOKIE_MAX_AGE_S,
        )
        return response


def _get_cookie_name(connection: HTTPConnection) -> str:
    """The name depends on the port and the base path, so that servers on one host keep their own cookies."""
    address = connection.headers.get("host", "") + get_base_path()
    return f"bsscore_pass_{hashlib.sha256(address.encode()).hexdigest()[:8]}"


def _is_form_submission(connection: HTTPConnection) -> bool:
    return connection.headers.get("content-type", "").startswith("application/x-www-form-urlencoded")


def _is_cross_origin(connection: HTTPConnection) -> bool:
    origin = connection.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != connection.headers.get("host")


def _is_local(connection: HTTPConnection) -> bool:
    """Check the headers too: a proxy also connects from loopback, as does a page after DNS rebinding."""
    return (
        connection.client is not None
        and hosting.is_loopback(connection.client.host)
        and hosting.is_loopback(connection.url.hostname)
        and not any(header in connection.headers for header in _PROXY_HEADERS)
    )


async def _read_passphrase(request: Request) -> str:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_FORM_BYTES:
            return ""
    return parse_qs(body.decode(errors="replace")).get("passphrase", [""])[0].strip()


def _render_page(status: int, message: str, *, show_form: bool = False) -> Response:
    page = _PAGE_TEMPLATE.substitute(message=message, hidden="" if show_form else "hidden")
    return HTMLResponse(page, status, headers={"Cache-Control": "no-store"})

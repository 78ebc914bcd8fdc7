"""The app's cookies. There are no accounts: a random cookie proves that a browser owns a demo.

Browsers send a cookie to every port of its host (RFC 6265, section 8.5), so each has the narrowest path that
works.
"""

import secrets

import streamlit as st
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

# One name for all ports: a server that restarts on another port keeps its demos.
_OWNER_COOKIE = "bsscore_owner"
_LEGACY_OWNER_COOKIE = "bsscore_saver"  # earlier releases set it for the whole base path
_OWNER_COOKIE_MAX_AGE_S = 400 * 24 * 3600  # the maximum that browsers allow; each visit renews it


def get_base_path() -> str:
    """Return the app's URL prefix, such as '/lab/bsscore', or '' at the root."""
    return f"/{st.get_option('server.baseUrlPath').strip('/')}".rstrip("/")


def get_health_path() -> str:
    """Return the path of Streamlit's health check, which a page requests before it opens its WebSocket."""
    return f"{get_base_path()}/_stcore/health"


def set_cookie(
    response: Response, request: Request, name: str, value: str, *, max_age_s: int, subpath: str = ""
) -> None:
    """Set an HttpOnly cookie on `response`, which is Secure if `request` used HTTPS.

    subpath: the cookie's path below the base path. max_age_s: 0 deletes the cookie.
    """
    path, secure = get_base_path() + subpath or "/", request.url.scheme == "https"
    response.set_cookie(name, value, max_age=max_age_s, path=path, secure=secure, httponly=True)


def get_owner_secret() -> str:
    """Return this browser's secret or, if it rejects cookies, one that lasts for the session."""
    cookie = _find_owner_secret(st.context.cookies.to_dict())
    return cookie or str(st.session_state.setdefault(_OWNER_COOKIE, secrets.token_hex(16)))


def _find_owner_secret(cookies: dict[str, str]) -> str | None:
    return cookies.get(_OWNER_COOKIE) or cookies.get(_LEGACY_OWNER_COOKIE)


class OwnerCookieMiddleware(BaseHTTPMiddleware):
    """Sets or renews the owner cookie on each health check. Only the WebSocket beside it needs the cookie."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one ASGI connection. Anything but a health check goes directly to the app."""
        is_health_check = scope["type"] == "http" and scope["path"] == get_health_path()
        await (super().__call__ if is_health_check else self.app)(scope, receive, send)

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        """Return the app's response to `request`, with the owner cookie."""
        response = await call_next(request)
        # Streamlit sets its XSRF cookie here, for the whole host.
        root_path, base_path = b"; Path=/;", f"; Path={get_base_path() or '/'};".encode()
        response.raw_headers[:] = [
            (name, (value + b";").replace(root_path, base_path)[:-1]) for name, value in response.raw_headers
        ]
        secret = _find_owner_secret(request.cookies) or secrets.token_hex(16)
        set_cookie(
            response, request, _OWNER_COOKIE, secret, max_age_s=_OWNER_COOKIE_MAX_AGE_S, subpath="/_stcore"
        )
        if request.cookies.get(_LEGACY_OWNER_COOKIE) == secret:
            set_cookie(response, request, _LEGACY_OWNER_COOKIE, "", max_age_s=0)
        return response

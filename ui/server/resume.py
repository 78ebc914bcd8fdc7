"""Returns a reloaded or reconnected tab to its session, which holds its workspace.

resume.js keeps a random token in the tab's `sessionStorage`, and sends it in the WebSocket handshake, in the
position of Streamlit's session id. The middleware replaces it with the id of that tab's session. The token is
in no URL and no cookie. A client's own session id is never accepted, because upload URLs contain it.
"""

from pathlib import Path

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ui.server import sessions
from ui.server.cookies import get_base_path

_STATUS_PATH = "workspace/status"
_PROTOCOL_HEADER = "sec-websocket-protocol"
_SCRIPT = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")


def create_resume_middleware(app: ASGIApp) -> ASGIApp:
    """Wrap `app` to add resume.js to its pages and resolve tab tokens. Responses must be uncompressed."""

    async def handle_connection(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            _resolve_session(MutableHeaders(scope=scope))
        elif scope.get("method") == "GET" and "text/html" in Headers(scope=scope).get("accept", ""):
            for name in "if-none-match", "if-modified-since":  # a cached page may have another script
                del MutableHeaders(scope=scope)[name]
            send = _inject_script(send)
        await app(scope, receive, send)

    return handle_connection


def _resolve_session(headers: MutableHeaders) -> None:
    """Replace the third subprotocol, TOKEN.PREVIOUS_TOKEN.EVENT, with a session id or nothing."""
    protocols = [entry.strip() for entry in headers.get(_PROTOCOL_HEADER, "").split(",")]
    token, previous_token, event, *_ = [*"".join(protocols[2:3]).split("."), "", ""]
    session_id = sessions.resume_session(token, previous_token, is_page_load=event == "load")
    headers[_PROTOCOL_HEADER] = ", ".join([*protocols[:2], *([session_id] if session_id else [])])
    headers[sessions.TOKEN_HEADER] = token
    headers[sessions.EXPIRED_HEADER] = "1" if session_id is None else ""


def _inject_script(send: Send) -> Send:
    script = _SCRIPT.replace("$status_url", f"{get_base_path()}/{_STATUS_PATH}")
    is_page = False

    async def send_with_script(message: Message) -> None:
        nonlocal is_page
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            is_page = "text/html" in headers.get("content-type", "") and "content-disposition" not in headers
            if is_page:
                del headers["content-length"]
        elif is_page and b"</title>" in (body := message.get("body", b"")):
            message["body"] = body.replace(b"</title>", f"</title><script>{script}</script>".encode(), 1)
        await send(message)

    return send_with_script


async def _serve_status(request: Request) -> Response:
    """Respond 204 if the token in the request's header has a workspace, and 404 if not."""
    exists = sessions.find_session(request.headers.get(sessions.TOKEN_HEADER, ""))
    return Response(status_code=204 if exists else 404, headers={"Cache-Control": "no-store"})


ROUTES = [Route("/{base:path}" + _STATUS_PATH, _serve_status)]

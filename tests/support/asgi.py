"""Call an ASGI application as a server would, without a socket."""

from types import SimpleNamespace


async def send_request(app, url, *, method="GET", body=b"", headers=None, **scope):
    """Return the response's `status` (None for a refused WebSocket), `headers`, `chunks` and `body`.

    scope: entries that override those of the ASGI scope.
    """
    path, _, query = url.partition("?")
    messages = []

    async def receive():
        return {"type": "http.request", "body": body}

    async def send(message):
        messages.append(message)

    defaults = {
        "type": "http",
        "method": method,
        "path": path,
        "query_string": query.encode(),
        "headers": [(name.encode(), value.encode()) for name, value in (headers or {}).items()],
    }
    await app(defaults | scope, receive, send)
    chunks = [message["body"] for message in messages[1:]]
    return SimpleNamespace(
        status=messages[0].get("status"),
        headers={name.decode(): value.decode() for name, value in messages[0].get("headers", [])},
        chunks=chunks,
        body=b"".join(chunks),
    )

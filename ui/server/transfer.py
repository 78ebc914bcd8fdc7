"""Middleware that reduces the cost of large responses."""

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

CHUNK_BYTES = 2**18


def create_chunking_middleware(app: ASGIApp) -> ASGIApp:
    """Wrap `app` to send responses uncompressed, in chunks of at most `CHUNK_BYTES`.

    Audio barely compresses, and Streamlit's gzip would take far longer than generating the file. A body sent
    in one message would be copied twice while blocking the event loop.
    """

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_chunks(message: Message) -> None:
            body = message.get("body", b"")
            if len(body) <= CHUNK_BYTES:
                return await send(message)
            for start in range(0, len(body), CHUNK_BYTES):
                await send({**message, "body": body[start : start + CHUNK_BYTES], "more_body": True})
            await send({**message, "body": b""})

        if scope["type"] != "http":
            return await app(scope, receive, send)
        del MutableHeaders(scope=scope)["accept-encoding"]
        await app(scope, receive, send_chunks)

    return handle_request

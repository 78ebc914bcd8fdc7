"""Serves downloads. Streamlit's own are fetched twice, and any session's rerun can delete a deferred one.

A download takes two requests. A POST to the button's token generates the file, so that the button can show
that it is busy, or the error. Its response is a single-use token, from which the browser's download manager
GETs the file. Both tokens are random and are sent only to the session that owns the button.
"""

import asyncio
import codecs
import json
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import quote
from weakref import WeakValueDictionary

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from bsscore import InputError

FILE_RETENTION_S = 60.0  # for a generated file that the browser does not fetch
_MAX_ARGUMENT_BYTES = 2**24
_MAX_THREADS = 400  # created on demand; most only wait in the job queue
_MEDIA_TYPES = {
    "csv": "text/csv",
    "flac": "audio/flac",
    "html": "text/html",
    "mp3": "audio/mpeg",
    "tex": "text/x-tex",
    "wav": "audio/wav",
    "zip": "application/zip",
}


@dataclass
class Download:
    """A file that `generate` creates on request. Text is encoded as UTF-8.

    generate: receives the request's JSON body as its argument, if there is one.
    file_name: unless the request has the query parameter `name`.
    """

    generate: Callable[..., bytes | str]
    file_name: str
    token: str = field(default_factory=lambda: secrets.token_hex(16))


# By token. The session holds the only strong reference, so a token expires with its session.
DOWNLOADS: WeakValueDictionary[str, Download] = WeakValueDictionary()
_generated_files: dict[str, Response] = {}  # by single-use token
# `generate` may block in the job queue, so it must not occupy the threads that serve audio.
_EXECUTOR = ThreadPoolExecutor(_MAX_THREADS, thread_name_prefix="download")


async def generate_file(request: Request) -> Response:
    """Generate the download of the path parameter `token`, and respond with the file's single-use token.

    Responds 404 for an unknown token, and 422 with the message if generation raises InputError.
    """
    download = DOWNLOADS.get(request.path_params["token"])
    if download is None:
        raise HTTPException(404)
    loop, generate = asyncio.get_running_loop(), download.generate  # a rerun may change `download`
    file_name = request.query_params.get("name", download.file_name)
    try:
        content = await loop.run_in_executor(_EXECUTOR, partial(generate, *await _read_arguments(request)))
    except InputError as error:
        return PlainTextResponse(str(error), 422)
    if file_name.endswith(".csv"):
        content = _mark_utf8(content.encode() if isinstance(content, str) else content)
    file_token = secrets.token_hex(16)
    _generated_files[file_token] = Response(
        content,
        media_type=_MEDIA_TYPES.get(file_name.rpartition(".")[2], "application/octet-stream"),
        headers={
            "Content-Disposition": f"attachment; filename*=UTF-8''{quote(file_name, safe='')}",
            "Cache-Control": "no-store",
        },
    )
    loop.call_later(FILE_RETENTION_S, _generated_files.pop, file_token, None)
    return PlainTextResponse(file_token)


async def serve_file(request: Request) -> Response:
    """Respond with the generated file of the path parameter `token`, once; then with 404."""
    token = request.path_params["token"]
    if token not in _generated_files:
        raise HTTPException(404)
    # A proxy or a download manager may send HEAD first.
    return _generated_files[token] if request.method == "HEAD" else _generated_files.pop(token)


async def _read_arguments(request: Request) -> list[object]:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_ARGUMENT_BYTES:
            raise HTTPException(413)
    try:
        return [json.loads(body)] if body else []
    except ValueError as error:
        raise HTTPException(400) from error


def _mark_utf8(csv: bytes) -> bytes:
    """Excel reads a CSV as UTF-8 only after a byte order mark. ASCII needs none, so scripts see none."""
    return csv if csv.isascii() else codecs.BOM_UTF8 + csv.removeprefix(codecs.BOM_UTF8)

import asyncio

from starlette.responses import Response

from tests.support.asgi import send_request
from ui.server.transfer import CHUNK_BYTES, create_chunking_middleware

CONTENT = bytes(range(251)) * (CHUNK_BYTES // 100)


def test_a_large_response_is_sent_in_chunks():
    response = asyncio.run(send_request(create_chunking_middleware(Response(CONTENT)), "/"))
    assert response.body == CONTENT and max(map(len, response.chunks)) == CHUNK_BYTES

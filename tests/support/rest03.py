"""A caller of HTTP+JSON 0.3 that reads replies with protobuf's own strict parser, as the Python SDK does."""

import json
from contextlib import asynccontextmanager
from urllib.parse import quote

import aiohttp
from google.protobuf import json_format
from yarl import URL

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc.transport import v03
from a2a_grpc_bridge.dialects import rest03
from tests.support.calls import Calls, client

REST03 = "http+json-0.3"


def _error(body):
    return e.restore(body["message"], body["data"].get("details", ()), code=body["code"])


def _read(operation, reply):
    if operation is s.EXTENDED_CARD:
        return rest03.response_up(operation, reply, "base64")
    old = json_format.ParseDict(reply, v03.METHODS[operation][2](), max_recursion_depth=200)
    return v03.translate(old, operation.response(), "base64")


class Rest03Caller(s.Dispatcher):
    def __init__(self, session, url, tls):
        self._session = session
        self._url = url
        self._tls = tls

    @asynccontextmanager
    async def _open(self, operation, request, call):
        sent = rest03.request_down(operation, request, "base64")
        base = f"{self._url}/{quote(request.tenant)}".rstrip("/")
        url = URL(base + sent.path, encoded=True)
        options = {"params": sent.query, "json": sent.body, "headers": call.headers, "ssl": self._tls or True}
        async with self._session.request(sent.verb, url, **options) as response:
            if not response.ok:
                raise _error(await response.json())
            yield response

    async def unary(self, operation, request, call):
        async with self._open(operation, request, call) as response:
            return _read(operation, await response.json())

    async def stream(self, operation, request, call):
        async with self._open(operation, request, call) as response:
            async for line in response.content:
                if line.startswith(b"data:"):
                    event = json.loads(line[5:])
                    if "error" in event:
                        raise _error(event)
                    yield _read(operation, event)


@asynccontextmanager
async def caller(server, dialect, headers=None, tls=None):
    """As `client`, with this caller for its dialect."""
    if dialect == REST03:
        async with aiohttp.ClientSession(read_bufsize=2**26) as session:
            yield Calls(Rest03Caller(session, server.url, tls), headers)
    else:
        async with client(server, dialect, headers, tls) as calls:
            yield calls

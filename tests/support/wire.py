"""Plain HTTP and gRPC calls, and an agent that answers with whatever bytes a test gives it."""

import asyncio
import json
import re
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import aiohttp
import grpc

from a2a_grpc.transport import SERVICES
from a2a_grpc.transport.status import from_status


class Reply(NamedTuple):
    status: int
    headers: dict
    text: str

    @property
    def events(self):
        return [json.loads(line[5:]) for line in self.text.split("\n") if line.startswith("data:")]

    @property
    def json(self):
        """The body, or a stream's last event."""
        return self.events[-1] if "event-stream" in self.headers["content-type"] else json.loads(self.text)


async def http(server, path="/", body=None, verb=None, **headers):
    """`body` is bytes or JSON. In the names of headers, `_` stands for `-`."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    headers = {"content-type": "application/json"} | {name.replace("_", "-"): text for name, text in headers.items()}
    verb = verb or ("GET" if data is None else "POST")
    async with aiohttp.request(verb, server.url + path, data=data, headers=headers) as response:
        return Reply(response.status, response.headers, await response.text())


def rpc(server, method, params, id=1, **headers):
    return http(server, "/", {"jsonrpc": "2.0", "id": id, "method": method, "params": params}, **headers)


async def raw_grpc(server, method, data, version="1.0", **metadata):
    """Sends bytes to a unary method. Returns the reply's bytes, or raises the error that it restores."""
    async with grpc.aio.insecure_channel(server.grpc) as channel:
        try:
            pairs = [(name.replace("_", "-"), text) for name, text in metadata.items()]
            return await channel.unary_unary(f"/{SERVICES[version]}/{method}")(data, metadata=pairs)
        except grpc.aio.AioRpcError as failure:
            raise from_status(failure) from None


def head(status=200, content_type="application/json", *more):
    lines = [f"HTTP/1.1 {status} X", f"content-type: {content_type}", "connection: close", *more, "", ""]
    return "\r\n".join(lines).encode()


class Scripted:
    """An agent with a proper card, which answers each send with `answer`: an iterable of the bytes to write."""

    answer = ()
    written = 0

    async def _serve(self, reader, writer):
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            request = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"(?i)content-length: (\d+)", request)
            request += await reader.readexactly(int(length[1]) if length else 0)
            if b"/.well-known/" in request:
                pieces = [head(), json.dumps(self._card).encode()]
            elif b'"parts"' in request:
                pieces, self.written = self.answer, 0
            else:
                info = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "domain": "a2a-protocol.org"}
                error = {"code": -32001, "data": [info | {"reason": "TASK_NOT_FOUND"}]}
                pieces = [head(404), json.dumps({"error": error}).encode()]
            for piece in pieces:
                writer.write(piece)
                self.written += len(piece)
                await writer.drain()
                await asyncio.sleep(0)
        writer.close()

    @asynccontextmanager
    async def listening(self):
        server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        self._card = {"name": "scripted", "url": self.url, "capabilities": {"streaming": True}}
        try:
            yield self
        finally:
            server.close()

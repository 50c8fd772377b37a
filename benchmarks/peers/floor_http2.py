"""The least that `--http2` can cost: our HTTP/2 listener, with a bare ASGI app that answers with prebuilt messages."""

import asyncio
import struct
from typing import Any

import uvloop

from a2a_grpc import types as t
from a2a_grpc.limits import Limits
from a2a_grpc_bridge.server.listener import HttpListener, bind
from a2a_grpc_bridge.server.terms import Terms
from benchmarks.peers.floor import REPLY, read_body, script

PREFIX = struct.Struct(">BI")
HEAD = {
    "type": "http.response.start",
    "status": 200,
    "headers": [(b"content-type", b"application/grpc")],
    "trailers": True,
}
TRAILERS = {"type": "http.response.trailers", "headers": [(b"grpc-status", b"0")]}


async def asgi(scope: Any, receive: Any, send: Any) -> None:
    body = await read_body(receive)
    request = t.SendMessageRequest.FromString(body[PREFIX.size :])
    replies = [REPLY] if scope["path"].endswith("/SendMessage") else script(request.message.parts[0].text)
    await send(HEAD)
    for reply in replies:
        data = reply.SerializeToString()
        await send({"type": "http.response.body", "body": PREFIX.pack(0, len(data)) + data, "more_body": True})
    await send(TRAILERS)


async def main() -> None:
    listening = bind("127.0.0.1", 0, "--http")
    await HttpListener(Terms(app=asgi, limits=Limits(), http2=True), None).start(listening)
    address = f"127.0.0.1:{listening.getsockname()[1]}"
    print(f"gRPC  {address}\nHTTP  http://{address}", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main())

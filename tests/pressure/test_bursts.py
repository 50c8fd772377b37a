"""Many readers who ask for one large task in the same instant, and take nothing."""

import asyncio
import socket
import sys
from contextlib import ExitStack

import orjson
import pytest

from a2a_grpc import service as s
from tests.pressure.noise import MB, json_call
from tests.pressure.stage import AGENT, ENV, port_of
from tests.support.calls import client
from tests.support.pressure import SERVICE, Growth
from tests.support.processes import Served

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")]

READERS = 60
SIZE = 10 * MB


def enveloped(data):
    return b"\0" + len(data).to_bytes(4) + data


def in_jsonrpc(operation, asked):
    return "/", "application/json", json_call(operation, asked)


def in_grpc_web(operation, asked):
    return SERVICE + operation.name, "application/grpc-web+proto", enveloped(asked.SerializeToString())


def in_connect_json(operation, asked):
    body = orjson.dumps({"id": asked.id})
    if operation.streaming:
        return SERVICE + operation.name, "application/connect+json", enveloped(body)
    return SERVICE + operation.name, "application/json", body


@pytest.mark.parametrize("operation", [s.GET, s.SUBSCRIBE], ids=lambda operation: operation.name)
@pytest.mark.parametrize("write", [in_jsonrpc, in_grpc_web, in_connect_json])
async def test_readers_who_are_refused_together_do_not_each_keep_a_copy(operation, write):
    with Served(*AGENT, "--max-buffered-bytes", "192MiB", env=ENV) as server, ExitStack() as stack:
        async with client(server) as calls:
            task = await calls.send(f"make:{SIZE} ask")
            path, kind, body = write(operation, operation.request(id=task.id))
            headers = f"host: localhost\r\na2a-version: 1.0\r\ncontent-type: {kind}\r\ncontent-length: {len(body)}"
            address = ("127.0.0.1", port_of(server.url))
            readers = [stack.enter_context(socket.create_connection(address)) for _ in range(READERS)]
            await calls.send("hello")
            growth = Growth(server)
            for reader in readers:
                reader.sendall(f"POST {path} HTTP/1.1\r\n{headers}\r\n\r\n".encode() + body)
            assert await asyncio.to_thread(readers[0].recv, 12) == b"HTTP/1.1 200"
            await calls.send("hello")  # The server has seen to all of them by then.
            assert growth.peak() < READERS * SIZE / 2

"""By how much a server's resident set grows."""

import asyncio
import gzip
import os
from contextlib import AsyncExitStack, suppress
from typing import Any

import aiohttp
import grpc

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc import types as t
from benchmarks.calls import expect
from benchmarks.load import JSON_HEADERS, json_body
from benchmarks.pressure.lab import MB, RATIONED, SERVE, Lab
from tests.pressure.noise import http_call
from tests.pressure.stage import unread
from tests.support.calls import client, eventually, request
from tests.support.pressure import SERVICE, Growth, channel, sized
from tests.support.pushing import Push

# One item of `Message.parts` and of `ListValue.values`, with nothing in it.
_EMPTY_PART = b"\x2a\x00"
_EMPTY_VALUE = b"\x0a\x00"


async def _front(lab: Lab, stack: AsyncExitStack, bridge: tuple[str, ...] | None) -> Any:
    """The agent or, given a bridge's options, one that calls it in JSON-RPC."""
    agent = await stack.enter_async_context(lab.server())
    if bridge is None:
        return agent
    return await stack.enter_async_context(lab.server("bridge", agent.url, "--dialect", "1.0", *bridge))


async def refused_calls(lab: Lab) -> float:
    data = request("x" * 4 * MB, task=t.Task(id="none")).SerializeToString()
    async with lab.server() as server, channel(server) as connection:
        growth = Growth(server)
        for _ in range(lab.count(150)):
            code = await connection.unary_unary(SERVICE + "SendMessage")(data).code()
            expect(code == grpc.StatusCode.NOT_FOUND, f"a send to no task gave {code}")
        return float(growth.now() / MB)


async def _packed(lab: Lab, data: bytes) -> float:
    async with lab.server() as server, channel(server, compression=grpc.Compression.Gzip) as connection:
        growth = Growth(server)
        code = await connection.unary_unary(SERVICE + "SendMessage")(data).code()
        expect(code in (grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.INVALID_ARGUMENT), f"it gave {code}")
        return float(growth.peak() / MB)


async def empty_parts(lab: Lab) -> float:
    return await _packed(lab, sized(2, _EMPTY_PART * lab.count(8 * MB)))


async def empty_values(lab: Lab) -> float:
    entry = sized(1, b"key") + sized(2, sized(6, _EMPTY_VALUE * lab.count(8 * MB)))
    return await _packed(lab, sized(4, sized(1, entry)))


async def empty_json_parts(lab: Lab) -> float:
    body = json_body(s.SEND, request("x")).replace(b'"parts":[', b'"parts":[' + b"{}," * lab.count(16 * MB // 3))
    headers = JSON_HEADERS | {"content-encoding": "gzip"}
    async with lab.server() as server:
        growth = Growth(server)
        async with aiohttp.request("POST", server.url, data=gzip.compress(body, 1), headers=headers) as reply:
            expect("error" in await reply.json(), "empty parts were taken")
        return float(growth.peak() / MB)


async def stalled_subscribers(lab: Lab, over_grpc: bool, bridge: tuple[str, ...] | None = None) -> float:
    size = lab.count(10 * MB)
    readers = 4 if lab.reusing else 40
    async with AsyncExitStack() as stack:
        server = await _front(lab, stack, bridge)
        calls = await stack.enter_async_context(client(server))
        asked = t.SubscribeToTaskRequest(id=(await calls.send(f"make:{size} ask")).id)
        await lab.until_idle(server)
        growth = Growth(server)
        firsts = []
        for _ in range(readers):
            if over_grpc:
                connection = await stack.enter_async_context(channel(server))
                call = connection.unary_stream(SERVICE + "SubscribeToTask")(asked.SerializeToString())
                stack.callback(call.cancel)
                firsts.append(asyncio.ensure_future(call.initial_metadata()))
            else:
                await stack.enter_async_context(unread(server.url, http_call(json_body(s.SUBSCRIBE, asked))))
        largest = 0
        while not all(first.done() for first in firsts):  # Those that wait for room are answered late, or refused.
            largest = max(largest, growth.now())
            await asyncio.sleep(0.05)
        await lab.until_idle(server)
        return float(max(largest, growth.now()) / readers / size)


async def hanging_webhooks(lab: Lab, wait: float = 4) -> float:
    """The receiver takes small bodies, and never answers a large one. The figure is the worse of two starts."""
    size = MB // 5 if lab.reusing else 10 * MB
    large_posts = 0

    async def receive(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        nonlocal large_posts
        with suppress(asyncio.IncompleteReadError, asyncio.CancelledError, OSError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = int(head.lower().partition(b"content-length: ")[2].split()[0])
                if length > size:
                    break
                await reader.readexactly(length)
                writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")
            large_posts += 1
            while await reader.read(MB):
                pass
        writer.close()

    async def settle() -> None:
        before = large_posts
        await eventually(lambda: large_posts > before, 60)
        await asyncio.sleep(lab.seconds(wait))

    command = (*SERVE, "--store", f"sqlite:{lab.new_path()}", "--webhook-timeout", "2")
    async with await asyncio.start_server(receive, "127.0.0.1", 0) as receiver:
        url = f"http://127.0.0.1:{receiver.sockets[0].getsockname()[1]}"
        async with lab.server(*(SERVE if lab.reusing else command)) as server, client(server) as calls:
            task = await calls.send("ask")
            for number in range(lab.count(100)):
                await Push(calls, task.id).create(f"{url}/{number}", id=str(number))
            growth = Growth(server)
            await asyncio.gather(settle(), calls.send(f"make:{size}", task=task))
            peaks = [growth.peak()]
        if not lab.reusing:
            async with lab.process(*command) as server:
                growth = Growth(server)
                await settle()
                peaks.append(growth.peak())
    return float(max(peaks) / MB)


async def requests_at_once(lab: Lab, dialect: str) -> float:
    on_the_wire = lab.count(60 * MB)
    file = t.Part(raw=os.urandom(on_the_wire if dialect == "grpc" else on_the_wire * 3 // 4))
    async with lab.server(*RATIONED) as server, client(server, dialect) as calls:
        growth = Growth(server)
        sends = [calls.send("sleep:0.05", file, history_length=0) for _ in range(4)]
        ends = await asyncio.gather(*sends, return_exceptions=True)
        expect(any(isinstance(end, t.Task) for end in ends), f"no request was answered: {ends}")
        expect(all(isinstance(end, t.Task | e.ResourceExhaustedError) for end in ends), f"a request failed: {ends}")
        return float(growth.peak() / MB)


async def one_file(lab: Lab, dialect: str, bridge: tuple[str, ...] | None = None) -> float:
    """The reply leaves the file out."""
    size = lab.count(45 * MB)
    async with AsyncExitStack() as stack:
        server = await _front(lab, stack, bridge)
        calls = await stack.enter_async_context(client(server, dialect))
        growth = Growth(server)
        task = await calls.send("sleep:0.05 make:1", t.Part(raw=os.urandom(size)), history_length=0)
        expect(task.status.state == t.TASK_STATE_COMPLETED, f"the task is not completed: {task.status}")
        return float(growth.peak() / size)

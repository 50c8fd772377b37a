"""Many streams at once: idle ones, and readers of one task."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import aiohttp

from a2a_grpc import types as t
from a2a_grpc.service import SEND, STREAM, SUBSCRIBE
from benchmarks.calls import check_chunks, expect, message
from benchmarks.load import AT_ONCE, GRPC, JSON_HEADERS, JSONRPC, Plan, echo, json_body
from benchmarks.report import Figures, Row
from benchmarks.servers import FLOOR, HTTP2_SQLITE, SDK, SQLITE, Server, named
from benchmarks.targets import Target


class _Open(NamedTuple):
    is_open: Callable[[], bool]
    close: Callable[[], object]


async def _grpc_stream(server: Server, _: aiohttp.ClientSession) -> _Open:
    call = server.call(STREAM, message("slow"))
    expect((await call.read()).HasField("task"), "the stream did not begin with a task")
    return _Open(lambda: not call.done(), call.cancel)


async def _sse_stream(server: Server, session: aiohttp.ClientSession) -> _Open:
    response = await session.post(server.url, data=json_body(STREAM, message("slow")), headers=JSON_HEADERS)
    expect(b'"task"' in await response.content.readuntil(b"\n\n"), "the stream did not begin with a task")
    return _Open(lambda: not response.closed, response.close)


async def _many(count: int, begin: Callable[..., Awaitable[Any]], *arguments: Any) -> list[Any]:
    opened: list[Any] = []
    while left := count - len(opened):
        opened += await asyncio.gather(*(begin(*arguments) for _ in range(min(left, AT_ONCE))))
    return opened


class _IdleCost(NamedTuple):
    kib: float
    """For each stream."""
    percent: float
    """Of a core, for all of them."""


async def _idle_cost(name: str, way: str, count: int, plan: Plan) -> _IdleCost:
    async with (
        named(name) as servers,
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout()) as session,
    ):
        server = servers[name]
        await (await echo(server, way)).run(AT_ONCE)
        before = server.kib()
        streams = await _many(count, _grpc_stream if way == GRPC else _sse_stream, server, session)
        size = (server.kib() - before) / count
        await asyncio.sleep(plan.seconds)
        window, used = 30 * plan.seconds, server.cpu()
        await asyncio.sleep(window)
        share = (server.cpu() - used) / window * 100
        expect(all(stream.is_open() for stream in streams), "some idle streams were closed")
        for stream in streams:
            stream.close()
    return _IdleCost(size, share)


async def idle(plan: Plan) -> Figures:
    """Streams on tasks that work in silence"""
    many = plan.count(10_000)
    counts = {
        (HTTP2_SQLITE, GRPC): many,
        (SQLITE, GRPC): many,
        (FLOOR, GRPC): many,
        (SDK, GRPC): plan.count(2000),
        (SQLITE, JSONRPC): many,
        (FLOOR, JSONRPC): many,
    }
    costs = {case: await _idle_cost(*case, count, plan) for case, count in counts.items()}
    return Figures(
        ("Server", "Transport", "Streams", "KiB for each", "% of a core in all"),
        [(*case, counts[case], *cost) for case, cost in costs.items()],
        {
            Target.IDLE_MEMORY: costs[SQLITE, GRPC].kib,
            Target.IDLE_CPU: costs[SQLITE, GRPC].percent,
            Target.IDLE_SSE: costs[SQLITE, JSONRPC].percent / costs[FLOOR, JSONRPC].percent,
        },
    )


async def subscribe(server: Server, task_id: str) -> Any:
    """A stream of the task's updates, once the server has attached it."""
    call = server.call(SUBSCRIBE, t.SubscribeToTaskRequest(id=task_id))
    expect((await call.read()).task.id == task_id, "the subscription did not begin with its task")
    return call


async def _rest(call: Any) -> list[t.StreamResponse]:
    events = []
    while event := await call.read():
        events.append(event)
    return events


async def readers(plan: Plan) -> Figures:
    """Many readers of one task"""
    count = 50
    rows: list[Row] = []
    async with named(SQLITE) as servers:
        server = servers[SQLITE]
        for audience in map(plan.count, (10, 100, 1000)):
            task = (await server.call(SEND, message("ask"))).task
            calls = await _many(audience, subscribe, server, task.id)
            used, began = server.cpu(), time.perf_counter()
            _, *heard = await asyncio.gather(
                server.call(SEND, message(f"chunks {count}", task_id=task.id)), *map(_rest, calls)
            )
            used, taken = server.cpu() - used, time.perf_counter() - began
            for events in heard:
                check_chunks(count, events)
            delivered = sum(map(len, heard))
            rows.append((f"{audience:,}", delivered, used / delivered * 1e6, taken * 1e3))
    return Figures(("Readers", "Events delivered", "CPU for each, µs", "Until the last has all, ms"), rows)

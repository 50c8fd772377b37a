"""Quiet streams share their heartbeats' timer, and nothing else."""

import asyncio

import pytest

from a2a_grpc_bridge.server import event_streams
from a2a_grpc_bridge.server.event_streams import EventStreams
from a2a_grpc_bridge.server.exchange import Exchange


@pytest.fixture(autouse=True)
def quick_heart(monkeypatch):
    monkeypatch.setattr(event_streams, "HEARTBEAT", 0.015)


def listen(streams, send):
    """Serves a stream that never says anything, to a caller who never leaves."""

    async def silence():
        yield await asyncio.Event().wait()

    exchange = Exchange({"headers": [], "path": "/"}, asyncio.Event().wait, send)
    return asyncio.create_task(streams.send(exchange, silence()))


async def test_readers_who_stall_get_one_heartbeat_and_hold_up_nobody():
    streams = EventStreams()
    heard = asyncio.Queue()
    stalled = []

    async def stall(message):
        if "body" in message:
            stalled.append(message["body"])
            await asyncio.Event().wait()

    serving = [listen(streams, send) for send in (*[stall] * 10, heard.put, *[stall] * 10)]
    assert (await heard.get())["status"] == 200
    assert [(await heard.get())["body"] for _ in range(3)] == [b": heartbeat\n\n"] * 3
    assert stalled == [b": heartbeat\n\n"] * 20
    for task in serving:
        task.cancel()


async def test_a_heartbeat_that_cannot_be_written_ends_its_own_stream_alone():
    streams = EventStreams()
    heard = asyncio.Queue()

    async def broken(message):
        raise ConnectionResetError

    healthy = listen(streams, heard.put)
    with pytest.raises(ConnectionResetError):
        await listen(streams, broken)
    for _ in range(4):
        await heard.get()
    assert not healthy.done()
    healthy.cancel()

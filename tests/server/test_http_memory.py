"""HTTP bodies and replies draw on the budget for as long as they are in memory."""

import asyncio
import gzip
import json

import pytest

from a2a_grpc.demo import demo
from a2a_grpc.limits import MIB
from a2a_grpc_bridge.app.application import Application
from a2a_grpc_bridge.app.assembly import Assembly
from a2a_grpc_bridge.settings import load_settings
from tests.support.calls import eventually

TEXT = "x" * MIB
BODY = json.dumps({"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": TEXT}]}}).encode()


class Connection:
    """A caller of the ASGI app who sends and reads only when told to."""

    def __init__(self, app, verb, path, peer="127.0.0.1", headers=()):
        self.incoming, self.reading, self.written = asyncio.Queue(), asyncio.Event(), []
        scope = {"type": "http", "method": verb, "path": path, "query_string": b"", "client": (peer, 1)}
        scope["headers"] = [(b"content-type", b"application/json"), *headers]
        self.call = asyncio.create_task(app(scope, self.incoming.get, self._take))

    async def _take(self, message):
        self.written.append(message.get("body", b""))
        await self.reading.wait()

    def send(self, data, more=False):
        self.incoming.put_nowait({"type": "http.request", "body": data, "more_body": more})
        return self

    async def reply(self):
        self.reading.set()
        await asyncio.wait_for(self.call, 30)
        return b"".join(self.written)


@pytest.fixture
async def small():
    settings = load_settings(store="memory", grace=0, max_buffered_bytes=4 * MIB)
    async with Application(Assembly(demo, settings)) as app:
        yield app, settings.limits.budget


async def test_partial_bodies_wait_past_their_callers_share_and_another_caller_is_served(small):
    app, budget = small
    slow = [Connection(app, "POST", "/message:send") for _ in range(8)]
    for connection in slow:
        for at in range(0, MIB, MIB // 8):
            connection.send(BODY[at : at + MIB // 8], more=True)
    await eventually(lambda: budget.held >= 2 * MIB)
    assert budget.held <= 3 * MIB and any(connection.incoming.qsize() for connection in slow)
    assert b"COMPLETED" in await Connection(app, "POST", "/message:send", "127.0.0.2").send(BODY).reply()
    replies = await asyncio.gather(*(connection.send(BODY[MIB:]).reply() for connection in slow))
    assert all(json.loads(reply)["task"]["artifacts"][0]["parts"] == [{"text": TEXT}] for reply in replies)
    await eventually(lambda: not budget.held)


@pytest.mark.parametrize("path", ["/message:send", "/message:stream"])
async def test_a_reply_counts_until_it_is_read_and_a_packed_body_counts_in_full(small, path):
    app, budget = small
    stalled = Connection(app, "POST", path, headers=[(b"content-encoding", b"gzip")]).send(gzip.compress(BODY))
    await eventually(lambda: stalled.written)
    assert budget.held >= 2 * MIB
    assert (await stalled.reply()).count(TEXT.encode()) == 2
    await eventually(lambda: not budget.held)


async def test_a_caller_that_leaves_or_is_refused_keeps_nothing(small):
    app, budget = small
    for ending in ({"type": "http.disconnect"}, {"type": "http.request", "body": b"!"}):
        connection = Connection(app, "POST", "/message:send").send(BODY, more=True)
        await eventually(lambda: budget.held)
        connection.incoming.put_nowait(ending)
        assert b"error" in await connection.reply()
        assert not budget.held

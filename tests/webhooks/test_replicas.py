"""Webhooks that wait for a lane, while several replicas share the store."""

import asyncio

import asyncpg
import pytest

from a2a_grpc.demo import demo
from a2a_grpc.engine.outbox import lanes, resting
from a2a_grpc.store.base import NEVER, Rest
from tests.support.calls import client, eventually, running
from tests.support.receiver import HANG
from tests.support.writes import hook, opened, write

pytestmark = pytest.mark.slow


async def test_replicas_that_wake_the_same_webhooks_both_learn_that_more_may_wait(postgres):
    url = postgres.database()
    async with opened(url) as one, opened(url) as other:
        await one.append(write(0, b"event"))
        for id in "abcdef":
            await one.put_webhook(hook(id))
        await one.rest_webhooks([Rest(webhook, NEVER - 1, "lane") for webhook in await one.claim_webhooks(9)])
        blocker = await asyncpg.connect(url)
        async with blocker.transaction():
            await blocker.execute("SELECT FROM a2a_tasks FOR UPDATE")
            waking = asyncio.gather(one.wake_lane("lane", 2), other.wake_lane("lane", 2))
            await eventually(lambda: blocker.fetchval("SELECT count(*) = 2 FROM pg_locks WHERE NOT granted"))
        await blocker.close()
        assert await waking == [2, 2]
        assert await one.wake_lane("lane", 9) == 4


async def test_what_waits_for_the_lane_of_a_replica_that_has_gone_is_woken_by_another(postgres, receiver, monkeypatch):
    monkeypatch.setattr(lanes.Receiver, "width", 1)
    monkeypatch.setattr(resting, "LANE_WAIT", 3600)
    url = postgres.database()
    options = {"store": url, "webhook_allow": "127.0.0.1", "webhook_timeout": 600}
    paths = ["/a", "/b", "/c"]
    receiver.answer = lambda path, attempt: HANG
    leaving = running(demo, **options)
    async with client(await leaving.__aenter__()) as calls:
        for path in paths:
            await calls.send("hi", **receiver.config(path))
    await eventually(lambda: postgres.sql(url, "SELECT count(waits_for) FROM a2a_webhooks") == "2")
    async with opened(url) as staying:
        assert await staying.wake_webhooks(0, 9) == 0
        assert await staying.claim_webhooks(9) == []
        await leaving.__aexit__(None, None, None)
        await staying.wake_webhooks(0, 9)
        assert len(await staying.claim_webhooks(9)) == len(paths)

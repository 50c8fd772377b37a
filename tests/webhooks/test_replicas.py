"""Webhooks while several replicas share the store."""

import asyncio

import asyncpg
import pytest

from a2a_grpc.demo import demo
from a2a_grpc.engine.outbox import lanes, resting
from a2a_grpc.limits import MAX_WEBHOOKS
from a2a_grpc.store.base import NEVER, Rest
from tests.support.calls import client, eventually, running
from tests.support.receiver import HANG
from tests.support.writes import KEY, hook, opened, write

pytestmark = pytest.mark.slow
WAITERS = "SELECT count(*) = $1 FROM pg_locks WHERE NOT granted"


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
            await eventually(lambda: blocker.fetchval(WAITERS, 2))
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


@pytest.mark.parametrize("write_is_first", [True, False])
async def test_a_write_and_a_create_that_both_saw_room_do_not_both_add_a_webhook(postgres, write_is_first):
    url = postgres.database()
    async with opened(url) as store:
        await store.append(write(0, b"event"))
        for number in range(MAX_WEBHOOKS - 1):
            await store.put_webhook(hook(str(number)))
        steps = [lambda: store.append(write(1, b"answer", webhook=hook("a"))), lambda: store.put_webhook(hook("b"))]
        blocker = await asyncpg.connect(url)
        async with blocker.transaction():
            await blocker.execute("SELECT FROM a2a_tasks FOR UPDATE")
            racing = []
            for step in steps if write_is_first else steps[::-1]:
                racing.append(asyncio.ensure_future(step()))
                await eventually(lambda: blocker.fetchval(WAITERS, len(racing)))
        await blocker.close()
        await asyncio.gather(*racing, return_exceptions=True)
        assert len(await store.webhooks(KEY)) == MAX_WEBHOOKS

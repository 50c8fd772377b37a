"""For any pattern of failures, on any store, every webhook gets every event in order."""

import asyncio
import random
from contextlib import AsyncExitStack
from itertools import groupby

import pytest

from a2a_grpc.demo import demo
from a2a_grpc.engine.outbox import lanes, resting
from tests.support.calls import chunks, client, running
from tests.support.receiver import Receiver, word


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "replicas"), [("memory", 1), ("sqlite", 1), ("postgres", 2)])
async def test_no_event_is_lost_repeated_or_reordered_by_failures_and_full_lanes(
    new_store, hurried, monkeypatch, kind, replicas
):
    monkeypatch.setattr(lanes.Receiver, "width", 3)
    monkeypatch.setattr(lanes.Lane, "width", 4)
    if replicas > 1:  # Each counts its own lanes, so a wake can be missed until this fallback, which is hurried too.
        monkeypatch.setattr(resting, "LANE_WAIT", resting.LANE_WAIT / 100)
    rng, url = random.Random(9), new_store(kind)
    async with AsyncExitStack() as stack:
        receivers = [await stack.enter_async_context(Receiver()) for _ in range(2)]
        servers = [
            await stack.enter_async_context(running(demo, store=url, webhook_allow="127.0.0.1"))
            for _ in range(replicas)
        ]
        clients = [await stack.enter_async_context(client(server)) for server in servers]
        for receiver in receivers:
            receiver.answer = lambda path, attempt: rng.choice([404, 429, 500, 502]) if rng.random() < 0.2 else 200

        async def converse(number):
            receiver, path, count = rng.choice(receivers), f"/{number}", rng.randrange(1, 6)
            await asyncio.sleep(rng.random() / 2)
            task = await rng.choice(clients).send("ask", **receiver.config(path))
            await rng.choice(clients).send(f"chunks {count}", task=task)
            story = ["submitted", "working", "input-required", "working", *chunks(count), "completed"]
            assert await receiver.story(path=path, seconds=55) == story
            assert [each for each, _ in groupby(map(word, receiver.attempts[path]))] == story

        await asyncio.gather(*map(converse, range(30)))

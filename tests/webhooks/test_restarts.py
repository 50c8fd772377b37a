"""Deliveries outlive the process that owed them."""

import asyncio
from itertools import groupby

import pytest

from a2a_grpc.demo import demo
from tests.support.calls import chunks, client, eventually, running
from tests.support.postgres import Postgres
from tests.support.processes import Served
from tests.support.pushing import Push
from tests.support.receiver import HANG, word

pytestmark = pytest.mark.slow
STORY = ["submitted", "working", *chunks(20), "completed"]


def serve(store):
    return Served("serve", "--demo", "--webhook-allow", "127.0.0.1", "--store", store)


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


async def test_a_kill_loses_no_delivery_and_repeats_only_the_one_under_way(receiver, tmp_path):
    receiver.answer = lambda path, attempt: HANG if len(receiver.attempts[path]) in (5, 12) else 200
    store = f"sqlite:{tmp_path}/tasks"
    with serve(store) as server:
        async with client(server) as calls:
            await calls.send("chunks 20", **receiver.config(token="t"))
        await eventually(lambda: len(receiver.attempts["/"]) >= 5)
    with serve(store):
        await eventually(lambda: len(receiver.attempts["/"]) >= 12)
    with serve(store):
        assert await receiver.story() == STORY
    attempts = receiver.attempts["/"]
    assert len(attempts) == len(STORY) + 2
    assert attempts[4].headers["webhook-id"] == attempts[5].headers["webhook-id"]
    assert attempts[-1].headers["a2a-notification-token"] == "t"


async def test_after_a_kill_webhooks_hear_of_failed_turns_and_of_later_ones(receiver, tmp_path):
    with serve(f"sqlite:{tmp_path}/tasks") as server:
        async with client(server) as calls, client(server, "0.3") as old:
            await calls.start("slow", **receiver.config("/running"))
            waiting = await old.send("ask", **receiver.config("/waiting"))
    with serve(f"sqlite:{tmp_path}/tasks") as server:
        async with client(server) as calls:
            await calls.send("that", task=waiting)
        assert (await receiver.story("failed", "/running"))[-2:] == ["working", "failed"]
        assert (await receiver.story(path="/waiting"))[-3:] == ["input-required", "working", "completed"]
    assert receiver.taken("/waiting")[-1].json["kind"] == "task"


async def test_what_a_shutdown_leaves_owed_outlasts_retention(receiver, tmp_path):
    options = {"store": f"sqlite:{tmp_path}/tasks", "webhook_allow": "127.0.0.1", "retention": 0.01}
    receiver.answer = lambda path, attempt: 500
    async with running(demo, **options) as server, client(server) as calls:
        await calls.send("chunks 20", **receiver.config())
        await calls.send("this one may go")

        async def purged():
            return (await calls.list()).total_size == 1

        await eventually(purged)
    receiver.answer = lambda path, attempt: 200
    async with running(demo, **options):
        assert await receiver.story() == STORY


async def test_two_replicas_deliver_each_event_once_and_in_order(receiver, postgres):
    store = postgres.database()
    with serve(store) as first, serve(store) as second:
        async with client(first) as a, client(second) as b:

            async def converse(path, one, other):
                task = await one.send("ask", **receiver.config(path))
                await other.send("chunks 20", task=task)
                assert await receiver.story(path=path) == [*STORY[:2], "input-required", *STORY[1:]]

            await asyncio.gather(*(converse(f"/{n}", *((a, b) if n % 2 else (b, a))) for n in range(10)))
            task = await a.start("slow", **receiver.config("/own"))
            await receiver.story("working", "/own")
            await Push(b, task.id).create(receiver.url("/other"))
            await b.cancel(task.id)
            assert await receiver.story("canceled", "/own") == [*STORY[:2], "canceled"]
            assert await receiver.story("canceled", "/other") == ["canceled"]


async def test_a_replica_takes_over_the_deliveries_of_a_dead_one(receiver, postgres):
    store, stuck = postgres.database(), STORY[5]
    receiver.answer = lambda path, attempt: HANG if word(attempt) == stuck else 200
    with serve(store) as first:
        async with client(first) as calls:
            await calls.send("chunks 20", **receiver.config())
        await eventually(lambda: stuck in map(word, receiver.attempts["/"]))
        with serve(store):
            first.kill()
            receiver.answer = lambda path, attempt: 200
            assert await receiver.story(seconds=60) == STORY
    assert len(list(groupby(attempt.headers["webhook-id"] for attempt in receiver.attempts["/"]))) == len(STORY)

"""A task is the same whether or not it was stored whole, and what is written grows as the task does."""

import asyncio
import random

import pytest

from a2a_grpc import types as t
from a2a_grpc.limits import MIB
from a2a_grpc.store.memory import MemoryStore
from tests.support.calls import Calls, client, running
from tests.support.tricks import tricky


async def test_ten_times_the_turns_write_about_ten_times_the_bytes(monkeypatch):
    written, append = [], MemoryStore.append

    def counting(store, write):
        written.append(write.size + len(write.notes or b""))
        return append(store, write)

    monkeypatch.setattr(MemoryStore, "append", counting)
    async with running(tricky) as server, client(server) as calls:
        task, totals = None, []
        for turn in range(200):
            keyed = Calls(calls.service, {"idempotency-key": str(turn)})
            task = await keyed.send("again " + "x" * 100, task=task, history_length=0)
            totals.append(sum(written))
    assert totals[199] < 15 * totals[19]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_a_task_reads_back_as_it_was_told_after_every_turn_and_a_restart(new_store, kind):
    url, rng, task = new_store(kind), random.Random(7), None
    async with running(tricky, store=url) as server, client(server) as calls:
        for turn in range(30):
            keyed = Calls(calls.service, {"idempotency-key": str(turn)})
            task = await keyed.send("again " + "x" * rng.choice([1, 1, 5000]), task=task)
            assert await calls.get(task.id) == task
        file = await calls.send(t.Part(raw=rng.randbytes(3 * MIB)))
    async with running(tricky, store=url) as server, client(server) as calls:
        assert [await calls.get(task.id), await calls.get(file.id)] == [task, file]
        for key in ("1", "20", "29"):
            assert await Calls(calls.service, {"idempotency-key": key}).send("repeated", task=task) == task
        keyed = Calls(calls.service, {"idempotency-key": "new"})
        await asyncio.gather(*(keyed.send("again", task=task) for _ in range(5)))
        assert len((await calls.get(task.id)).history) == len(task.history) + 2

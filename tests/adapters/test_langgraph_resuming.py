"""A graph with a durable checkpointer, cut short around each of its writes, and by `kill -9`.

LANGGRAPH_STRIDE=1 tries every write, and LANGGRAPH_KILLS sets how many times the example is killed.
LANGGRAPH_STORES="sqlite postgres" keeps the tasks in each of those.
"""

import asyncio
import itertools
import os
import random
import sqlite3

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import interrupt

from a2a_grpc import types as t
from a2a_grpc.task.states import STOPPED
from a2a_grpc.testing import artifact_text
from a2a_grpc.values import text_of
from tests.adapters.scripted_chat import chain, saying
from tests.support.calls import client, eventually, running, state, texts
from tests.support.peers import OFFLINE
from tests.support.processes import ROOT, Served

pytestmark = pytest.mark.slow
STRIDE = int(os.environ.get("LANGGRAPH_STRIDE", "5"))
KILLS = int(os.environ.get("LANGGRAPH_KILLS", "1"))


@pytest.fixture(params=os.environ.get("LANGGRAPH_STORES", "sqlite").split())
def store(request, new_store):
    return new_store(request.param)


class Fused(AsyncSqliteSaver):
    """Each write has a moment before it and one after. From the chosen moment on, it acts as if it had died."""

    def arm(self, moments):
        self.fuse = {"left": moments}  # Shared with the copies that turns make.

    @property
    def is_blown(self):
        return self.fuse["left"] < 0

    async def _moment(self):
        self.fuse["left"] -= 1
        if self.is_blown:
            await eventually(self.fuse["turn"].cancelling)
            raise asyncio.CancelledError

    async def aget_tuple(self, config):
        if not config["configurable"].get("checkpoint_ns"):
            self.fuse["turn"] = asyncio.current_task()
        return await super().aget_tuple(config)

    async def _write(self, write, *args, **kwargs):
        await self._moment()
        result = await write(*args, **kwargs)
        await self._moment()
        return result

    async def aput(self, *args, **kwargs):
        return await self._write(super().aput, *args, **kwargs)

    async def aput_writes(self, *args, **kwargs):
        return await self._write(super().aput_writes, *args, **kwargs)


def last_messages(saver_tuple):
    return [message.text for message in saver_tuple.checkpoint["channel_values"]["messages"]]


def interviewer(saver):
    """Its model never says the same twice, so text from a step that ran again would show."""
    numbers = itertools.count()

    def speaker(word):
        return saying(lambda _: f"{word} number {next(numbers)}")

    def ask_twice(state):
        return {"messages": [AIMessage(f"{interrupt('first?')} {interrupt('second?')}")]}

    return chain(speaker("outer"), chain(speaker("inner"), ask_twice), speaker("last"), checkpointer=saver)


async def interview(calls, task, saver):
    """Answers each question with its own text in capitals, until the task ends or the checkpointer dies."""

    async def stopped():
        return saver.is_blown or state(await calls.get(task.id)) in STOPPED

    while await eventually(stopped) and not saver.is_blown:
        task = await calls.get(task.id)
        if state(task) != t.TASK_STATE_INPUT_REQUIRED:
            break
        await calls.start(text_of(task.status.message.parts).upper(), task=task)
    return task


async def test_a_graph_that_is_cut_short_at_any_write_takes_each_message_once_and_loses_no_text(store):
    for moment in itertools.count(step=STRIDE):
        async with Fused.from_conn_string(":memory:") as saver:
            graph = interviewer(saver)
            saver.arm(moment)
            async with running(graph, store=store) as server, client(server) as calls:
                task = await interview(calls, await calls.start("begin"), saver)
            if not saver.is_blown:
                break
            saver.arm(float("inf"))
            async with running(graph, store=store) as server, client(server) as calls:
                task = await interview(calls, task, saver)
            (latest,) = [found async for found in saver.alist(None, limit=1)]
        begin, outer, inner, answers, last = last_messages(latest)
        assert (moment, state(task), begin, answers) == (moment, t.TASK_STATE_COMPLETED, "begin", "FIRST? SECOND?")
        assert (moment, artifact_text(task).split("\n")) == (moment, [outer, inner, last])
        history = [text_of(message.parts) for message in task.history]
        assert (moment, history) == (moment, ["begin", "first?", "FIRST?", "second?", "SECOND?"])
    assert moment > 20


@pytest.mark.parametrize("moment", range(4, 18, STRIDE))
async def test_a_graph_that_is_cut_short_passes_no_breakpoint_unasked_and_gives_its_result_once(moment, store):
    async with Fused.from_conn_string(":memory:") as saver:
        graph = chain(
            saying("plan"), lambda _: {"messages": [AIMessage("act")]}, interrupt_before=["step1"], checkpointer=saver
        )
        saver.arm(moment)
        async with running(graph, store=store) as server, client(server) as calls:
            task = await interview(calls, await calls.start("begin"), saver)
        saver.arm(float("inf"))
        async with running(graph, store=store) as server, client(server) as calls:
            task = await interview(calls, task, saver)
    assert (state(task), texts(task)) == (t.TASK_STATE_COMPLETED, ["plan", "act"])
    assert [message.role for message in task.history] == [t.ROLE_USER, t.ROLE_AGENT, t.ROLE_USER]


@pytest.mark.timeout(60 + 30 * KILLS)
@pytest.mark.parametrize("seed", range(KILLS))
async def test_the_example_survives_kill_9(seed, store, tmp_path):
    said = [
        "Outline: history, methods, open questions.",
        "Draft: much is known, and more is not.",
        "Review: the draft follows the outline.",
    ]
    letters = random.Random(seed).randrange(len("".join(said)))
    arguments = ("serve", f"{ROOT}/examples/researcher.py:graph", "--store", store)
    with Served(*arguments, cwd=tmp_path, env=OFFLINE) as server:
        async with client(server) as calls:
            events = calls.stream("tides")
            task = (await anext(events)).task
            while letters > 0:
                letters -= len(texts(await anext(events)))
            server.kill()
            await events.aclose()
    with Served(*arguments, cwd=tmp_path, env=OFFLINE) as server:
        async with client(server) as calls:

            async def asks():
                return state(await calls.get(task.id)) in STOPPED

            await eventually(asks, 60)
            done = await calls.send("yes", task=task)
    assert (state(done), artifact_text(done).split("\n")) == (t.TASK_STATE_COMPLETED, [*said, "Published."])
    latest = next(SqliteSaver(sqlite3.connect(tmp_path / "researcher.sqlite")).list(None))
    assert last_messages(latest) == ["tides", *said, "Published."]

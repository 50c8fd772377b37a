"""Erasing a task, or all of a caller's data."""

import asyncio
import sqlite3
from contextlib import AsyncExitStack, closing, suppress

import asyncpg
import pytest

from a2a_grpc import Caller, agent
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.demo import demo
from tests.admin.support import every_store, restore, site
from tests.store.test_formats import ANN, dump
from tests.support.calls import client, collect, eventually, request, running, state, texts
from tests.support.receiver import HANG, Receiver

durable = pytest.mark.parametrize("kind", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
NO_DATA = {"probe", "a2a_format", "a2a_replicas"}


async def tables_in_use(url):
    """Those that hold any row."""
    if url == "memory":
        return set()
    if url.startswith("sqlite:"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:"))) as db:
            tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
            return {table for table in tables - NO_DATA if db.execute(f"SELECT 1 FROM {table}").fetchall()}
    db = await asyncpg.connect(url)
    tables = {name for (name,) in await db.fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")}
    used = {table for table in tables - NO_DATA if await db.fetch(f"SELECT FROM {table}")}
    await db.close()
    return used


def keeper():
    """An agent that keeps all that it can, and the turns that it has at work."""
    at_work = set()

    @agent(name="Keeper")
    async def keep(turn):
        if turn.text == "recall":
            return str(await turn.load_context())
        await turn.save_context("remembered")
        if turn.text == "ask":
            return await turn.require_input("which?")
        at_work.add(turn.task_id)
        try:
            while turn.text == "work":
                await turn.save("saved")
                await turn.save_context("remembered")
                await turn.progress("still here")
                await asyncio.sleep(0.005)
        finally:
            at_work.remove(turn.task_id)
            with suppress(BaseException):
                await turn.save_context("a late write")
        return None

    return keep, at_work


async def sites(stack, served, kind, url, folder):
    """Two replicas, where the store allows it."""
    here = await stack.enter_async_context(site(served, folder, store=url))
    return here, await stack.enter_async_context(site(served, folder, store=url)) if kind == "postgres" else here


async def drained(events):
    """A stream of an erased task ends with its cancel or, if the erasure overtakes that, with its absence."""
    with suppress(e.TaskNotFoundError):
        assert state((await collect(events))[-1]) == t.TASK_STATE_CANCELED


@every_store
async def test_a_running_task_that_is_erased_stops_and_does_not_come_back(kind, new_store, tmp_path):
    keep, at_work = keeper()
    url = new_store(kind)
    async with Receiver() as receiver, AsyncExitStack() as stack:
        here, there = await sites(stack, keep, kind, url, tmp_path)
        receiver.answer = lambda path, attempt: HANG
        events = here.ann.stream("work", context_id="talk", **receiver.config())
        task = (await anext(events)).task
        await eventually(lambda: at_work and receiver.attempts["/"])
        erased = (await there.olga.EraseTask(task={"id": task.id})).task
        assert (erased.id, erased.caller_name) == (task.id, "ann")
        for each in (here, there):
            with pytest.raises(e.TaskNotFoundError):
                await each.ann.get(task.id)
            with pytest.raises(e.TaskNotFoundError):
                await each.olga.EraseTask(task={"id": task.id})
        await drained(events)
        await eventually(lambda: not at_work)
        assert await here.olga.ids() == []
        assert await tables_in_use(url) == set()
        assert texts(await here.ann.send("recall", context_id="talk")) == ["None"]


@every_store
async def test_erasing_a_caller_takes_all_of_its_data_and_nobody_elses(kind, new_store, tmp_path):
    keep, at_work = keeper()
    url = new_store(kind)
    async with Receiver() as receiver, AsyncExitStack() as stack:
        here, there = await sites(stack, keep, kind, url, tmp_path)
        bobs = await here.bob.send("hello", context_id="talk")
        await asyncio.gather(*(here.ann.send("hello", tenant=f"shop{number % 3}") for number in range(20)))
        waiting = await here.ann.send("ask", **receiver.config())
        watching = here.ann.subscribe(waiting.id)
        await anext(watching)
        for _ in range(3):  # All but the first wait for their context.
            await here.ann.start("work", context_id="talk")
        await eventually(lambda: at_work)
        assert (await there.olga.EraseCaller(caller={"name": "ann"})).erased_task_count == 24
        await drained(watching)
        await eventually(lambda: not at_work)
        with pytest.raises(e.TaskNotFoundError):
            await here.ann.send("this one", task=waiting)
        assert await here.olga.ids() == [bobs.id]
        assert texts(await here.ann.send("recall", context_id="talk")) == ["None"]
        assert texts(await here.bob.send("recall", context_id="talk")) != ["None"]
        for name in ("ann", "bob"):
            await here.olga.EraseCaller(caller={"name": name})
        assert (await here.olga.EraseCaller(caller={"name": "ann"})).erased_task_count == 0
        assert await tables_in_use(url) == set()


@every_store
async def test_erasing_a_caller_takes_its_plain_replies_and_turns_that_have_stored_nothing(kind, new_store, tmp_path):
    began = asyncio.Event()

    @agent(name="Brief", lazy_task=True)
    async def brief(turn):
        if turn.text == "think":
            began.set()
            await asyncio.sleep(600)
        await turn.save_context("remembered")
        await turn.reply("noted")

    url = new_store(kind)
    async with AsyncExitStack() as stack:
        here, there = await sites(stack, brief, kind, url, tmp_path)
        thinking = asyncio.create_task(here.bob.send("think"))
        await began.wait()
        await there.olga.EraseCaller(caller={"name": "bob"})
        with pytest.raises(e.TaskNotFoundError):
            await thinking
        assert (await here.ann.service.send_message(request("hi"), here.ann.call())).HasField("message")
        await eventually(here.olga.ids)
        await here.olga.EraseCaller(caller={"name": "ann"})
        assert await here.olga.ids() == []
        assert await tables_in_use(url) == set()


async def test_a_bridged_agent_is_told_to_stop_and_keeps_its_own_copy(tmp_path):
    async with running(demo) as upstream, client(upstream) as direct:
        async with site(None, tmp_path, agents={"demo": {"upstream": upstream.url}}, store="memory") as here:
            await anext(events := here.ann.stream("slow", tenant="demo"))
            await eventually(lambda: here.olga.ids(states=[t.TASK_STATE_WORKING]))
            assert (await here.olga.EraseCaller(caller={"name": "ann"})).erased_task_count == 1
            await drained(events)
        assert [state(task) for task in (await direct.list()).tasks] == [t.TASK_STATE_CANCELED]


async def test_a_name_under_two_schemes_is_two_callers(tmp_path):
    def hook(call):
        return Caller("ann", scheme="staff") if "x-staff" in call.headers else None

    async with site(demo, tmp_path, authenticate=hook) as here, client(here.server, headers={"x-staff": "1"}) as other:
        kept = await here.ann.send("hello")
        await other.send("hello")
        with pytest.raises(e.InvalidParamsError, match=r"caller\.scheme: .*'api-key', 'staff'"):
            await here.olga.EraseCaller(caller={"name": "ann"})
        assert len(await here.olga.ids(caller={"name": "ann"})) == 2
        await here.olga.EraseCaller(caller={"name": "ann", "scheme": "staff"})
        assert await here.olga.ids() == [kept.id]


@durable
async def test_tasks_of_format_1_have_no_names_and_are_found_by_their_owner(kind, request, new_store, tmp_path):
    url = restore(request, new_store(kind), dump(1, kind))
    async with site(demo, tmp_path, store=url) as here:
        olga = here.olga
        tasks = (await olga.ListTasks()).tasks
        assert not any(task.HasField("caller_name") or task.HasField("agent") for task in tasks)
        anns = await olga.ids(owner=ANN)
        assert (len(tasks), len(anns)) == (4, 3)
        assert sorted(await olga.ids(caller={"name": "ann"})) == sorted(anns)
        for task in tasks:
            assert await olga.timeline(task.id)
        [waiting] = await olga.ids(states=[t.TASK_STATE_INPUT_REQUIRED])
        await olga.CancelTask(task={"id": waiting})
        await olga.EraseTask(task={"id": waiting})
        assert (await olga.EraseCaller(caller={"name": "ann"})).erased_task_count == 2
        assert (await olga.EraseCaller(caller={"name": "ann", "tenants": ["shop"]})).erased_task_count == 1
        assert await tables_in_use(url) == set()


async def test_a_bridged_task_of_format_1_is_canceled_at_its_agent_too(request, tmp_path):
    agents_store = restore(request, f"sqlite:{tmp_path}/agent.db", dump(1, "bridge-sqlite-agent"))
    store = restore(request, f"sqlite:{tmp_path}/bridge.db", dump(1, "bridge-sqlite"))
    async with (
        running(demo, store=agents_store) as upstream,
        client(upstream) as direct,
        site(upstream.url, tmp_path, store=store, webhooks=False) as here,
    ):
        assert (await here.olga.EraseCaller(caller={"name": "ann"})).erased_task_count == 3
        assert state((await direct.list()).tasks[0]) == t.TASK_STATE_CANCELED
        assert await tables_in_use(store) == set()


async def test_a_damaged_task_is_listed_and_erased(new_store, tmp_path):
    url = new_store("sqlite")
    async with site(demo, tmp_path, store=url) as here:
        task = await here.ann.send("hello")
    with closing(sqlite3.connect(url.removeprefix("sqlite:"))) as db, db:
        db.execute("UPDATE snapshots SET data = x'ff'")
    async with site(demo, tmp_path, store=url) as here:
        [listed] = (await here.olga.ListTasks()).tasks
        with pytest.raises(e.InternalError, match="damaged"):
            await here.olga.timeline(task.id)
        assert (await here.olga.EraseCaller(owner=listed.owner)).erased_task_count == 1
        assert await tables_in_use(url) == set()

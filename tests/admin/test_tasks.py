"""Listing, showing and canceling every caller's tasks."""

import asyncio
import secrets
from contextlib import AsyncExitStack

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from a2a_grpc import agent
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.demo import demo
from a2a_grpc.limits import MIB
from a2a_grpc.store.base import NEVER, Origin
from a2a_grpc.store.overview import TaskPlace, TaskQuery
from a2a_grpc.values import MAX_NESTING
from tests.admin.support import every_store, site
from tests.support.calls import chunks, client, collect, eventually, nested, running, state, texts
from tests.support.receiver import Receiver
from tests.support.writes import ASKING, DONE, WORKING, opened, write

CANCELED = t.TASK_STATE_CANCELED


def story(entries):
    """A word for each event."""

    def word(event):
        kind = event.WhichOneof("payload")
        if kind == "message":
            return f"said {event.message.parts[0].text}"
        return "".join(texts(event)) or t.TaskState.Name(state(event)).removeprefix("TASK_STATE_").lower()

    return [word(entry.event) for entry in entries]


@every_store
async def test_tasks_are_listed_across_callers_by_agent_state_caller_and_age(kind, new_store, tmp_path):
    async with running(demo) as upstream:
        agents = {name: {"upstream": upstream.url} for name in ("flights", "hotels")}
        async with site(None, tmp_path, agents=agents, store=new_store(kind)) as here:
            first = await here.ann.send("hello", tenant="flights")
            second = await here.bob.send("ask", tenant="flights")
            third = await here.ann.send("ask", tenant="hotels")
            olga = here.olga
            newest, *_ = (await olga.ListTasks()).tasks
            names = newest.agent, newest.tenant, newest.caller_name, newest.caller_scheme
            assert names == ("hotels", "hotels", "ann", "api-key")
            assert (newest.context_id, newest.state) == (third.context_id, ASKING)
            assert newest.update_time == third.status.timestamp
            for filters, expected in [
                ({}, [third, second, first]),
                ({"agent": "flights"}, [second, first]),
                ({"states": [ASKING, WORKING, ASKING]}, [third, second]),
                ({"caller": {"name": "ann"}}, [third, first]),
                ({"caller": {"name": "ann"}, "agent": "flights", "states": [DONE]}, [first]),
                ({"caller": {"name": "ann", "scheme": "certificate"}}, []),
                ({"caller": {"name": "nobody"}}, []),
                ({"owner": newest.owner}, [third]),
                ({"updated_since": second.status.timestamp}, [third, second]),
                ({"updated_before": second.status.timestamp}, [first]),
                ({"updated_since": {"seconds": -(2**62)}, "updated_before": {"seconds": 2**62}, "agent": "\0"}, []),
            ]:
                assert await olga.ids(page_size=1, **filters) == [task.id for task in expected], filters


OWNERS, AGENTS, STATES = ["ann", "bob", ""], ["a", "b", "", None], [WORKING, ASKING, DONE]
ROWS = [(n % 4, ["x", "y", "é", "\0"][n % 4] + str(n // 12), OWNERS[n % 3], AGENTS[n // 2 % 4]) for n in range(60)]


@every_store
async def test_pages_hold_each_match_once_and_in_order_however_many_tasks_tie(kind, new_store):
    loop = asyncio.get_running_loop()
    tasks = [(*row, STATES[n // 5 % 3]) for n, row in enumerate(ROWS)]
    async with opened(new_store(kind)) as store:
        overview = store.overview()
        await overview.prepare()
        for updated, id, owner, name, status in tasks:
            origin = None if name is None else Origin(name, "", owner, "", "")
            await store.append(write(0, b"e", key=(owner, id), state=status, updated=updated, origin=origin))

        async def pages(**filters):
            found, before = [], TaskPlace(NEVER)
            while page := await overview.tasks(TaskQuery(before=before, **filters)):
                found += [tuple(task.place) for task in page]
                before = page[-1].place
            return found

        @settings(max_examples=30)
        @given(
            st.integers(1, 9),
            st.sets(st.sampled_from(STATES), min_size=1),
            st.sampled_from([None, "a"]),
            st.none() | st.sets(st.sampled_from(OWNERS)),
            st.integers(0, 3),
        )
        def check(limit, states, wanted, owners, since):
            asking = pages(limit=limit, states=states, agent=wanted, owners=owners, since=since)
            expected = [
                (updated, id, owner)
                for updated, id, owner, name, status in tasks
                if status in states and wanted in (None, name) and updated >= since
                if owners is None or owner in owners
            ]
            assert asyncio.run_coroutine_threadsafe(asking, loop).result() == sorted(expected, reverse=True)

        await asyncio.to_thread(check)


@agent(name="Writer")
async def writer(turn):
    """Saves a value and asks at once. Then it takes its time."""
    if turn.text == "begin":
        await turn.add_artifact("draft")
        return await turn.require_input("more?")
    await turn.save({"private": "hush"})
    await asyncio.sleep(0.01)
    return await demo.executor(turn)


@every_store
async def test_a_timeline_has_every_event_once_and_nothing_private(kind, new_store, tmp_path):
    async with Receiver() as receiver, site(writer, tmp_path, store=new_store(kind)) as here:
        task = await here.ann.send("chunks 300", **receiver.config(token="hush"))
        entries = await here.olga.timeline(task.id, page_size=70)
        assert story(entries) == ["submitted", "working", *chunks(300), "completed"]
        assert entries == await here.olga.timeline(task.id, page_size=1000)
        assert [entry.sequence for entry in entries] == sorted({entry.sequence for entry in entries})
        assert "hush" not in str(entries)
        with pytest.raises(e.TaskNotFoundError):
            await here.olga.timeline("unknown")


@every_store
@pytest.mark.parametrize("page_size", [1, 50])
async def test_a_quick_turn_that_was_stored_whole_is_rebuilt(kind, page_size, new_store, tmp_path):
    async with site(writer, tmp_path, store=new_store(kind)) as here:
        task = await here.ann.send("begin", message_id="same")
        entries = await here.olga.timeline(task.id, page_size=page_size)
        assert story(entries) == ["said begin", "draft", "input_required"]
        assert {entry.sequence for entry in entries} == {0}
        await here.ann.send("the end", task=task, message_id="same")
        told = story(await here.olga.timeline(task.id, page_size=page_size))
        assert told == ["said begin", "said more?", "draft", "said the end", "working", "the end", "completed"]


@every_store
async def test_a_large_task_comes_in_pages_that_any_client_takes(kind, new_store, tmp_path):
    @agent(name="Bulky")
    async def bulky(turn):
        await turn.add_artifact(t.Part(raw=bytes(5 * MIB), filename="big.bin"), "x" * MIB, {"a": 1}, name="files")
        for _ in range(80):
            await turn.add_artifact("y" * 60_000)
        await asyncio.sleep(0.01)

    async with site(bulky, tmp_path, store=new_store(kind)) as here:
        task = await here.ann.start(nested(MAX_NESTING - 1, number_value=1))
        await eventually(lambda: here.olga.ids(states=[DONE]))
        _, _, large, *whole, _ = await here.olga.timeline(task.id, page_size=1000)
        file, text, _ = large.event.artifact_update.artifact.parts
        assert (large.abridged, large.size > 6 * MIB) == (True, True)
        assert (file.filename, file.raw, text.text) == ("big.bin", b"", "x" * 500)
        assert story(whole) == ["y" * 60_000] * 80


async def test_an_id_that_two_callers_chose_needs_its_owner(tmp_path):
    async with site(demo, tmp_path) as here:
        for calls in (here.ann, here.bob):
            async with client(here.server, "0.1", calls.headers) as old:
                old._sending = lambda old=old: old.call(new_task_id="mine")
                await old.send("ask")
        with pytest.raises(e.InvalidParamsError, match=r"task\.owner: .*\(ann\)"):
            await here.olga.EraseTask(task={"id": "mine"})
        [anns] = (await here.olga.ListTasks(caller={"name": "ann"})).tasks
        await here.olga.CancelTask(task={"id": "mine", "owner": anns.owner})
        assert [state(await calls.get("mine")) for calls in (here.ann, here.bob)] == [CANCELED, ASKING]


@every_store
@pytest.mark.parametrize("is_bridged", [False, True], ids=["serve", "bridge"])
async def test_a_cancel_stops_the_turn_and_everyone_hears(kind, is_bridged, new_store, tmp_path):
    began, stopped = asyncio.Event(), asyncio.Event()

    @agent(name="Patient")
    async def patient(turn):
        began.set()
        try:
            await asyncio.sleep(600)
        finally:
            stopped.set()

    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        receiver = await enter(Receiver())
        served = (await enter(running(patient))).url if is_bridged else patient
        store = new_store(kind)
        here = await enter(site(served, tmp_path, store=store))
        there = await enter(site(served, tmp_path, store=store)) if kind == "postgres" else here
        events = here.ann.stream("wait", **receiver.config())
        task = (await anext(events)).task
        await began.wait()
        assert (await there.olga.CancelTask(task={"id": task.id})).task.state == CANCELED
        assert state((await collect(events))[-1]) == CANCELED
        await asyncio.wait_for(stopped.wait(), 30)
        await receiver.story("canceled")
        with pytest.raises(e.TaskNotCancelableError):
            await there.olga.CancelTask(task={"id": task.id})


@pytest.mark.slow
async def test_an_index_whose_build_was_cut_off_is_built_again(postgres):
    url = postgres.database()
    index = "indexrelid = 'a2a_tasks_by_id'::regclass"
    async with opened(url) as store:
        await asyncio.gather(store.overview().prepare(), store.overview().prepare())
        postgres.sql(url, f"UPDATE pg_index SET indisvalid = false WHERE {index}")

        async def is_rebuilt():
            await store.overview().prepare()
            return postgres.sql(url, f"SELECT indisvalid FROM pg_index WHERE {index}") == "t"

        await eventually(is_rebuilt)
        origin = Origin("", "", secrets.token_hex(5000), "issuer", "")
        await store.append(write(0, b"e", origin=origin))
        assert len(await store.overview().samples_of(origin.caller_name)) == 1
        assert await store.overview().samples_of(origin.caller_name[:-1]) == []

"""Several servers on one PostgreSQL database act as one agent."""

import asyncio
import random
import signal
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from a2a_grpc import Agent, agent
from a2a_grpc import types as t
from a2a_grpc.errors import TaskNotCancelableError, UnavailableError, UnsupportedOperationError
from tests.support.calls import Calls, chunks, client, collect, eventually, running, state, texts
from tests.support.engines import finished
from tests.support.tricks import serve, tricky
from tests.support.writes import ASKING, DONE, WORKING

pytestmark = pytest.mark.slow
CANCELED, FAILED = t.TASK_STATE_CANCELED, t.TASK_STATE_FAILED


@asynccontextmanager
async def replicas(url, served=tricky, count=2):
    """Clients of servers in this process, which share nothing but the database."""
    async with AsyncExitStack() as stack:

        async def start():
            return await stack.enter_async_context(client(await stack.enter_async_context(running(served, store=url))))

        yield await asyncio.gather(*(start() for _ in range(count)))


@pytest.fixture
async def pair(postgres):
    async with replicas(postgres.database()) as pair:
        yield pair


def said(task):
    return [message.parts[0].text for message in task.history if message.role == t.ROLE_USER]


async def test_replicas_that_start_together_on_an_empty_database_all_serve(postgres):
    async with replicas(postgres.database(), count=6) as all_six:
        tasks = [await calls.send("hello") for calls in all_six]
        for calls in all_six:
            assert list((await calls.list(include_artifacts=True)).tasks) == tasks[::-1]


async def test_turns_taken_on_different_replicas_are_all_in_the_history(pair):
    a, b = pair
    task = await a.send("again 1")
    watching = [calls.subscribe(task.id) for calls in pair]  # So each has the task in memory throughout.
    assert [(await anext(events)).task for events in watching] == [task, task]
    assert state(await b.send("again 2", task=task)) == ASKING
    task = await a.send("chunks 3", task=task)
    assert (said(task), texts(task)) == (["again 1", "again 2", "chunks 3"], chunks(3))
    assert await b.get(task.id) == task
    on_a, on_b = [await collect(events) for events in watching]
    assert on_a == on_b
    assert [state(event) for event in on_a if state(event)] == [WORKING, ASKING, WORKING, DONE]


async def test_a_watcher_on_another_replica_gets_each_chunk_once_whenever_it_joins(pair, tmp_path):
    a, b = pair
    task, watching = await a.start(f"until {tmp_path}/go"), []
    for _ in range(10):
        events = b.subscribe(task.id)
        watching.append((await anext(events), events))
        await asyncio.sleep(0.013)
    (tmp_path / "go").touch()
    seen = [texts(first, *await collect(rest)) for first, rest in watching]
    assert seen == [texts(await a.get(task.id))] * 10


@pytest.mark.parametrize("text", ["slow", "flood"])
async def test_a_cancel_on_any_replica_stops_the_executor_and_ends_every_stream(postgres, text):
    stopped = asyncio.Event()

    @agent(name="Watched")
    async def watched(turn):
        """Says when it is stopped."""
        try:
            await tricky.executor(turn)
        finally:
            stopped.set()

    async with replicas(postgres.database(), watched, 3) as (a, b, c):
        own = a.stream(text)
        first = await anext(own)
        other = c.subscribe(first.task.id)
        streams = [(first, own), (await anext(other), other)]
        canceled = await b.cancel(first.task.id)
        assert state(canceled) == CANCELED
        for first, rest in streams:
            rest = await collect(rest, 90)
            assert (state(rest[-1]), texts(first, *rest)) == (CANCELED, texts(canceled))
        await eventually(stopped.is_set)
        assert await a.get(canceled.id) == canceled


@pytest.mark.parametrize("kind", ["memory", "sqlite", "postgres"])
async def test_when_cancel_races_completion_everyone_sees_the_same_one_ending(new_store, kind):
    rng = random.Random(3)

    async def race(a, b, cancel_first):
        events = a.stream(f"quick {0.05 if cancel_first is None else 600 * cancel_first}")
        id = (await anext(events)).task.id
        reading = asyncio.create_task(collect(events))
        await (reading if cancel_first is False else asyncio.sleep(rng.uniform(0.02, 0.06)))
        cancels = await asyncio.gather(b.cancel(id), rng.choice([a, b]).cancel(id), return_exceptions=True)
        [ending] = [state(event) for event in await reading if state(event) != WORKING]
        won = [state(result) for result in cancels if not isinstance(result, TaskNotCancelableError)]
        assert won == ([CANCELED] if ending == CANCELED else [])
        assert state(await a.get(id)) == state(await b.get(id)) == ending
        return ending

    async with replicas(new_store(kind), count=2 if kind == "postgres" else 1) as servers:
        a, b = servers[0], servers[-1]
        assert [await race(a, b, True), await race(a, b, False)] == [CANCELED, DONE]
        for _ in range(12):
            assert set(await asyncio.gather(*(race(a, b, None) for _ in range(4)))) <= {CANCELED, DONE}


async def test_of_two_answers_to_one_question_only_one_is_taken_and_run(pair, tmp_path):
    for round in range(20):
        task = await pair[0].send("ask")
        files = [tmp_path / f"{round}-{index}" for index in range(4)]
        answers = [calls.send(f"mark {file}", task=task) for calls, file in zip(pair * 2, files, strict=True)]
        results = await asyncio.gather(*answers, return_exceptions=True)
        [taken] = [result for result in results if not isinstance(result, UnsupportedOperationError)]
        [ran] = [file for file in files if file.exists()]
        assert (said(taken), state(taken)) == (["ask", f"mark {ran}"], DONE)
        assert await pair[0].get(task.id) == await pair[1].get(task.id) == taken


async def test_a_send_repeated_on_several_replicas_at_once_runs_once(pair, tmp_path):
    for round in range(10):
        keyed = [Calls(calls.service, {"idempotency-key": f"key {round}"}) for calls in pair * 2]
        tasks = await asyncio.gather(*(calls.send(f"mark {tmp_path}/new") for calls in keyed))
        assert tasks == tasks[:1] * 4 and state(tasks[0]) == DONE
        task = await pair[0].send("ask")
        repeats = [calls.send(f"mark {tmp_path}/answer", task=task, message_id="same") for calls in pair * 2]
        assert [state(task) for task in await asyncio.gather(*repeats)] == [DONE] * 4
    assert (tmp_path / "new").read_text() == (tmp_path / "answer").read_text() == "x" * 10


async def test_by_default_a_dead_owners_tasks_fail_within_twenty_seconds(postgres):
    url = postgres.database()
    async with replicas(url, count=1) as [survivor]:
        with serve(url) as owner:
            async with client(owner) as calls:
                tasks = await asyncio.gather(*(calls.start("slow") for _ in range(300)))
            own, events = await survivor.start("slow"), survivor.subscribe(tasks[0].id)
            await anext(events)
        [ending] = await collect(events, 20)
        assert state(ending) == FAILED and "stopped" in ending.status_update.status.message.parts[0].text

        async def only_ours_runs():
            return [task.id for task in (await survivor.list(status=WORKING)).tasks] == [own.id]

        await eventually(only_ours_runs)


async def test_a_turn_that_can_be_resumed_passes_to_exactly_one_survivor(postgres):
    url, resumed = postgres.database(), []

    class Resumable(Agent):
        def resumer(self, notes):
            async def resume(turn):
                resumed.append(turn.task_id)
                return "resumed"

            return resume

    served = Resumable(tricky.executor, tricky.card)
    async with replicas(url, served, 3) as [survivor, *_]:
        async with replicas(url, served, 1) as [leaving]:
            ids = [(await leaving.start("slow")).id for _ in range(20)]
            streams = [survivor.subscribe(id) for id in ids]
            for events in streams:
                await anext(events)
        for events in streams:
            rest = await collect(events)
            assert (state(rest[-1]), texts(*rest)) == (DONE, ["resumed"])
    assert sorted(resumed) == sorted(ids)


@pytest.mark.parametrize("alone", [False, True])
async def test_a_paused_owner_cannot_write_when_it_wakes_but_serves_again(postgres, alone):
    url = postgres.database()
    with serve(f"{url}?lease=2") as owner:
        async with client(owner) as calls, AsyncExitStack() as stack:
            streams = [calls.stream("drip"), calls.stream("slow")]
            firsts = [await anext(events) for events in streams]
            owner.popen.send_signal(signal.SIGSTOP)
            await eventually(lambda: not postgres.sql(url, "SELECT 1 FROM a2a_replicas WHERE expires > now()"))
            versions = "SELECT sum(version) FROM a2a_tasks"
            before = int(postgres.sql(url, versions))
            if not alone:
                await stack.enter_async_context(replicas(url, count=1))
                await eventually(lambda: int(postgres.sql(url, versions)) == before + 2)
            owner.popen.send_signal(signal.SIGCONT)
            assert texts(await calls.send("tick 2", tenant="other")) == chunks(2)
            for first, events in zip(firsts, streams, strict=True):
                rest = await collect(events)
                assert (state(rest[-1]), texts(first, *rest)) == (FAILED, texts(await calls.get(first.task.id)))
            assert int(postgres.sql(url, f"{versions} WHERE state = {FAILED}")) == before + 2


@pytest.mark.parametrize("crash", [False, True])
async def test_a_database_restart_in_mid_stream_loses_nothing(postgres, tmp_path, crash):
    async with replicas(postgres.database() + "?lease=60") as (a, b):
        own = [a.stream(f"until {tmp_path}/go") for _ in range(10)]
        streams = [(await anext(events), events) for events in own]
        streams += [(await anext(events), events) for events in [b.subscribe(first.task.id) for first, _ in streams]]
        await asyncio.to_thread(postgres.stop, crash)
        meanwhile = asyncio.create_task(b.send("meanwhile"))
        await asyncio.to_thread(postgres.start)
        assert texts(await meanwhile) == ["meanwhile"]
        (tmp_path / "go").touch()
        for first, events in streams:
            rest = await collect(events)
            seen = texts(first, *rest)
            assert (state(rest[-1]), seen) == (DONE, chunks(len(seen)))
            assert texts(await b.get(first.task.id)) == seen


async def test_a_long_outage_is_an_error_and_the_replica_recovers_after_it(postgres, caplog):
    async with replicas(postgres.database(), count=1) as [calls]:
        events, waiting = calls.stream("drip"), await calls.send("ask")
        id = (await anext(events)).task.id
        await asyncio.to_thread(postgres.stop)
        try:
            for call in (collect(events), calls.send("lost"), calls.get(id)):
                with pytest.raises(UnavailableError, match="the task store failed"):
                    await asyncio.wait_for(call, 30)
        finally:
            await asyncio.to_thread(postgres.start)

        async def failed():
            return state(await calls.get(id)) == FAILED

        await eventually(failed)
        assert texts(await calls.send("this one", task=waiting)) == ["this one"]
    assert "the task store failed" in caplog.text and postgres.password not in caplog.text


async def test_a_bridge_leaves_the_task_of_an_agent_that_it_lacks_to_one_that_has_it(postgres, served):
    url = postgres.database()
    older = {"old": {"upstream": served.url}}
    newer = older | {"new": {"upstream": served.url}}
    async with running(None, agents=older, store=url) as lacking, client(lacking) as survivor:
        async with running(None, agents=newer, store=url) as server, client(server) as calls:
            tasks = {name: await calls.start("tick 15", tenant=name) for name in ("new", "old")}
        assert texts(await finished(survivor, tasks["old"].id, tenant="old")) == chunks(15)
        async with running(None, agents=newer, store=url) as server, client(server) as calls:
            assert texts(await finished(calls, tasks["new"].id, tenant="new")) == chunks(15)

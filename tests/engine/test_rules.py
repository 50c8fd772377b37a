"""One engine for many agents: each one's own rules, and what operators can do to anybody's task."""

import asyncio
from dataclasses import dataclass, field

import pytest

from a2a_grpc import Agent, Call, Caller, agent
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.demo import demo
from a2a_grpc.engine.intake import key_of
from a2a_grpc.engine.rules import Rules
from a2a_grpc.limits import Limits
from tests.support.calls import collect, eventually, request, state, texts
from tests.support.engines import engine_on, failure_of, finished
from tests.support.writes import ASKING, DONE, WORKING

SUBMITTED = t.TASK_STATE_SUBMITTED


@dataclass(frozen=True)
class Many(Agent):
    known: set[str] = field(default_factory=lambda: {"a", "b", "c"})

    def names(self):
        return self.known


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def url(request, new_store):
    return new_store(request.param)


async def states(calls, tenant, tasks):
    return [state(await calls.get(task.id, tenant=tenant)) for task in tasks]


async def test_an_agent_s_load_fills_only_its_own_slots_whose_number_can_change_under_it():
    async with engine_on(Many(demo.executor, demo.card), "memory", max_turns=1, max_queued_turns=0) as calls:
        engine = calls.service
        engine.set_rules(Rules(), {"a": Rules(Limits(max_turns=1, max_queued_turns=2))})
        tasks = [await calls.start("slow", tenant="a") for _ in range(3)]
        with pytest.raises(e.ResourceExhaustedError):
            await calls.start("slow", tenant="a")
        await calls.start("slow", tenant="b")
        with pytest.raises(e.ResourceExhaustedError):
            await calls.start("slow", tenant="c")
        assert await states(calls, "a", tasks) == [WORKING, SUBMITTED, SUBMITTED]
        engine.set_rules(Rules(), {"a": Rules(Limits(max_turns=2, max_queued_turns=2))})
        await asyncio.sleep(0)
        assert await states(calls, "a", tasks) == [WORKING, WORKING, SUBMITTED]


@pytest.mark.slow
async def test_each_agent_has_its_own_timeouts_and_retention(url):
    async with engine_on(Many(demo.executor, demo.card), url) as calls:
        brief = Rules(retention=0.01)
        hasty = Rules(turn_timeout=0.01, waiting_timeout=0.01)
        calls.service.set_rules(brief, {"a": hasty, "b": Rules(retention=3600)})
        tasks = {name: [await calls.start(text, tenant=name) for text in ("slow", "ask", "hi")] for name in "bca"}
        failures = [failure_of(await finished(calls, task.id, tenant="a")) for task in tasks["a"]]
        assert failures == ["turn_timeout", "waiting_timeout", None]

        async def c_has_lost_one():
            return (await calls.list(tenant="c")).total_size == 2

        await eventually(c_has_lost_one)
        assert await states(calls, "b", tasks["b"]) == [WORKING, ASKING, DONE]


async def test_draining_waits_for_the_turns_that_an_agent_has_and_no_others():
    async with engine_on(Many(demo.executor, demo.card), "memory") as calls:
        task = await calls.start("slow", tenant="a")
        draining = asyncio.create_task(calls.service.drain("a"))
        await calls.start("slow", tenant="b")
        await calls.start("slow", tenant="a")
        assert not draining.done()
        await calls.cancel(task.id, tenant="a")
        await draining


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_a_task_waits_for_a_process_that_has_its_agent_but_not_for_ever(new_store, kind):
    url = new_store(kind)

    async def work(turn):
        return "resumed" if turn.resumed else await asyncio.Event().wait()

    async with engine_on(Many(work, demo.card, resume=True), url) as calls:
        tasks = {name: await calls.start("go", tenant=name) for name in "abc"}
    older = Many(work, demo.card, resume=True, known={"a"})
    async with engine_on(older, url) as calls:
        await finished(calls, tasks["a"].id, tenant="a")
        assert await states(calls, "b", [tasks["b"]]) == [WORKING]
        older.known.add("b")
        assert texts(await finished(calls, tasks["b"].id, tenant="b")) == ["resumed"]
        calls.service.set_rules(Rules(turn_timeout=0.01), {})
        assert failure_of(await finished(calls, tasks["c"].id, tenant="c")) == "unknown_agent"


async def test_each_ending_is_reported_once_with_its_agent_and_caller():
    async def asker(turn):
        await turn.emit(t.TaskStatusUpdateEvent(status={"state": ASKING}))
        await turn.save(1)
        await turn.save(2)

    call = Call(caller=Caller("ann", scheme="api-key"), peer="127.0.0.1")
    async with engine_on(Many(asker, demo.card), "memory") as calls:
        task = (await calls.service.send_message(request("go", tenant="a"), call)).task
        await asyncio.sleep(0.01)
        await calls.service.cancel_any(key_of("a", call, task.id))
    asked, canceled = calls.endings
    for ending in calls.endings:
        assert (ending.task_id, ending.agent, ending.caller, ending.scheme) == (task.id, "a", "ann", "api-key")
    assert (asked.state, asked.peer, asked.seconds > 0) == (ASKING, "127.0.0.1", True)
    assert (canceled.state, canceled.seconds) == (t.TASK_STATE_CANCELED, None)


async def test_erasing_a_task_stops_its_turn_ends_its_streams_and_leaves_nothing(url):
    stopped = asyncio.Event()

    @agent(resume=True)
    async def busy(turn):
        try:
            while True:
                await turn.save_context("private")
                await turn.progress("working")
                await turn.save("private")
        finally:
            stopped.set()

    async with engine_on(busy, url) as calls, engine_on(busy, url if "postgres" in url else "memory") as other:
        events = calls.stream("go", context_id="chat")
        task = (await anext(events)).task
        await anext(events)
        eraser = other if "postgres" in url else calls
        assert [await eraser.service.erase(("", task.id)) for _ in range(2)] == [True, False]
        try:
            assert state((await collect(events))[-1]) == t.TASK_STATE_CANCELED
        except e.TaskNotFoundError:
            assert eraser is other  # The task was gone before this replica had read its ending.
        await stopped.wait()
        with pytest.raises(e.TaskNotFoundError):
            await calls.get(task.id)
        assert await calls.service.store.load_context("", "chat") == b""

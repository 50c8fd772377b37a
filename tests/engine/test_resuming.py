"""A turn that is cut short is run again, with what it saved."""

import asyncio
import datetime
from contextlib import asynccontextmanager

import pytest
from pydantic import BaseModel, Field

from a2a_grpc import Call, Caller, agent
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.engine.turn import run_of
from a2a_grpc.store.base import Entry
from a2a_grpc.testing import LocalAgent, artifact_data
from tests.support.calls import collect, eventually, request, state, texts
from tests.support.engines import crash, engine_on, failure_of, finished
from tests.support.writes import ASKING, DONE, WORKING, opened

GEO = "https://example.com/geo"
FAILED = t.TASK_STATE_FAILED


@pytest.fixture(params=["sqlite", "postgres"])
def durable(request, new_store):
    return new_store(request.param)


async def forever():
    await asyncio.Event().wait()


@asynccontextmanager
async def cut_short(served, url, how):
    """An engine that ends by a crash or by a shutdown."""
    async with engine_on(served, url) as calls:
        yield calls
        if how == "crash":
            crash(calls)


@pytest.mark.parametrize("how", ["crash", "shutdown"])
async def test_a_turn_goes_on_from_its_last_save_and_continues_its_artifact(durable, how):
    runs = []

    @agent(resume=True)
    async def counter(turn):
        runs.append((turn.resumed, turn.saved))
        async with turn.artifact("numbers", id="n", append=True) as out:
            for number in range(turn.saved or 0, 4):
                await out.write(str(number))
                await turn.save(number + 1)
                if number == 1:
                    await forever()

    async with cut_short(counter, durable, how) as calls:
        task = await calls.start("count")
        await eventually(lambda: calls.has_texts(task.id, ["0", "1"]))
    async with engine_on(counter, durable) as calls:
        task = await finished(calls, task.id)
    assert runs == [(False, None), (True, 2)]
    assert (state(task), texts(task), task.artifacts[0].name) == (DONE, list("0123"), "numbers")
    assert [message.parts[0].text for message in task.history] == ["count"]


async def test_a_resumed_turn_is_the_same_turn_but_for_its_credentials(durable):
    turns = []

    @agent(resume=True, extensions=[t.AgentExtension(uri=GEO)])
    async def asker(turn):
        turns.append(turn)
        if not turn.answering:
            await turn.save({"asked": True})
            await turn.require_input("where?")
        elif not turn.resumed:
            await turn.progress("looking")
            await forever()

    def call(*scopes):
        caller = Caller("ann", frozenset(scopes), "api-key", claims={"email": "s3cret"})
        return Call(caller=caller, headers={"authorization": "s3cret"}, extensions=(GEO, "urn:other"))

    async with engine_on(asker, durable) as calls:
        task = (await calls.service.send_message(request("fly", tenant="eu"), call("read"))).task
        answer = request("Oslo", task=task, tenant="eu", return_immediately=True, accepted_output_modes=["text/html"])
        answer.metadata["trip"] = 7
        await calls.service.send_message(answer, call("read", "book"))
        await eventually(lambda: len(turns) == 2 and turns[1].task.status.message.parts)
        key = run_of(turns[1]).log.key
    async with opened(durable) as store:
        record = await store.load(key)
        assert b"s3cret" not in repr((record, await store.load_entry(key, Entry.REQUEST))).encode()
        assert record.origin == ("", "eu", "ann", "api-key", "read")
    async with engine_on(asker, durable):
        await eventually(lambda: len(turns) == 3)
    _, first, second = turns
    assert (second.resumed, second.saved, second.metadata) == (True, {"asked": True}, {"trip": 7})
    assert (second.request, second.answering, second.extensions) == (first.request, first.answering, (GEO,))
    assert second.answering.message.parts[0].text == "where?"
    assert (second.caller, second.caller.claims) == (Caller("ann", frozenset({"read", "book"}), "api-key"), {})
    assert second.call.headers == {}


async def test_a_turn_that_keeps_dying_fails_after_five_tries_and_neither_deploys_nor_progress_count(new_store):
    url = new_store("sqlite")
    runs = []

    @agent(resume=True)
    async def doomed(turn):
        await turn.progress("starting")
        await turn.save("later" if len(runs) >= 10 else "early")
        runs.append(turn)
        await forever()

    async with engine_on(doomed, url) as calls:
        task = await calls.start("go")
        await eventually(lambda: runs)
    # The first new value comes with the fourth crash.
    for count, how in enumerate(["shutdown"] * 6 + ["crash"] * (4 + 5), 2):
        async with cut_short(doomed, url, how) as calls:
            await eventually(lambda count=count: len(runs) == count)
            assert state(await calls.get(task.id)) == WORKING
    async with engine_on(doomed, url) as calls:
        task = await finished(calls, task.id)
    assert (state(task), failure_of(task), len(runs)) == (FAILED, "too_many_tries", 16)
    assert "5 times" in task.status.message.parts[0].text


async def test_a_turn_that_dies_in_the_queue_uses_up_no_tries(new_store):
    url = new_store("sqlite")
    runs = []

    @agent(resume=True, ordered=True)
    async def worker(turn):
        runs.append(turn.text)
        if turn.text == "poison":
            await forever()

    for count in range(1, 7):
        async with cut_short(worker, url, "crash") as calls:
            if count == 1:
                tasks = [await calls.start(text, context_id="chat") for text in ("poison", "innocent")]
            await eventually(lambda count=count: len(runs) == count)
    async with engine_on(worker, url) as calls:
        assert [state(await finished(calls, task.id)) for task in tasks] == [FAILED, DONE]


@pytest.mark.parametrize(("before", "after"), [(False, False), (False, True), (True, False)])
async def test_a_turn_is_resumed_only_if_both_versions_of_the_agent_ask_for_it(new_store, before, after):
    url = new_store("sqlite")

    async def slow(turn):
        await forever()

    async with cut_short(agent(resume=before)(slow), url, "crash") as calls:
        task = await calls.start("go")
    async with engine_on(agent(resume=after)(slow), url) as calls:
        assert failure_of(await finished(calls, task.id)) == "restart"


async def test_at_a_shutdown_those_who_wait_are_told_which_task_goes_on(durable):
    @agent(resume=True)
    async def slow(turn):
        await forever()

    async with engine_on(slow, durable) as calls:
        sending = asyncio.create_task(calls.send("blocking"))
        task = await eventually(lambda: calls.first_task())
    with pytest.raises(e.UnavailableError) as raised:
        await sending
    assert raised.value.metadata == {"taskId": task.id}


async def test_the_memory_store_has_no_next_process_so_a_shutdown_fails_the_turn():
    @agent(resume=True)
    async def slow(turn):
        await forever()

    async with engine_on(slow, "memory") as calls:
        events = calls.stream("go")
        await anext(events)
    last = (await collect(events))[-1].status_update
    assert (last.status.state, last.metadata["a2a-grpc/failure"]) == (FAILED, "shutdown")


class Plan(BaseModel):
    due: datetime.date
    order_id: int = Field(alias="orderId")


@pytest.mark.parametrize("kind", ["memory", "sqlite", "postgres"])
async def test_a_saved_value_is_private_exact_there_in_later_turns_and_gone_with_the_ending(new_store, kind):
    plan = Plan(due=datetime.date(2030, 1, 2), orderId=2**100 + 1)
    keys = []

    @agent()
    async def planner(turn):
        keys.append(run_of(turn).log.key)
        if turn.saved is None:
            await turn.save("x" * 300_000)
            await turn.save(plan)
        assert Plan.model_validate(turn.saved) == plan
        if turn.text != "done":
            await turn.require_input("more?")

    async with engine_on(planner, new_store(kind)) as calls:
        events = await collect(calls.stream("plan"))
        assert [state(event) for event in events] == [t.TASK_STATE_SUBMITTED, WORKING, ASKING]
        task = await calls.send("more", task=events[0].task)
        assert state(task) == ASKING
        task = await calls.send("done", task=task)
        assert (state(task), "2030" in str(task.history), dict(task.metadata)) == (DONE, False, {})
        assert await calls.service.store.load_entry(keys[0], Entry.VALUE) == b""


def deep(levels):
    value = []
    for _ in range(levels):
        value = [value]
    return value


@pytest.mark.parametrize("value", [object(), b"\xff", deep(1000), "\ud800", 10**5000], ids=lambda v: type(v).__name__)
async def test_a_value_that_could_not_be_read_back_is_refused_and_the_last_one_stands(value):
    @agent()
    async def saver(turn):
        await turn.save([1])
        with pytest.raises(ValueError, match="cannot be saved as JSON"):
            await turn.save(value)
        return turn.saved

    async with LocalAgent(saver) as local:
        assert artifact_data(await local.send("go")) == [[1]]


@pytest.mark.parametrize("method", ["save", "save_context"])
async def test_a_value_past_the_limit_fails_the_task_and_names_the_limit(method):
    @agent()
    async def hoarder(turn):
        await turn.progress("working")
        await getattr(turn, method)("x" * 5000)

    async with engine_on(hoarder, "memory", max_message_size=4096) as calls:
        task = await calls.send("go")
    assert failure_of(task) == "limit_exceeded"
    assert "max_message_size" in task.status.message.parts[0].text


async def test_an_artifact_is_replaced_unless_it_is_continued_and_is_closed_either_way():
    @agent()
    async def writer(turn):
        for text, append in (("a", True), ("b", False), ("c", True)):
            async with turn.artifact(id="x", append=append) as out:
                await out.write(text)
        async with turn.artifact(id="x", append=True):
            pass
        with pytest.raises(ValueError, match="needs the id"):
            turn.artifact(append=True)

    async with LocalAgent(writer) as local:
        events = await collect(local.stream("go"))
        assert texts(await local.get(events[0].task)) == ["b", "c"]
    updates = [event.artifact_update for event in events if event.HasField("artifact_update")]
    assert [(update.append, update.last_chunk) for update in updates] == [(False, True)] * 2 + [(True, True)] * 2


@pytest.mark.parametrize("canceled", [False, True])
async def test_a_run_whose_task_another_replica_takes_can_save_nothing_and_learns_why(postgres, canceled):
    url = postgres.database()
    taken = asyncio.Event()
    fates = []

    @agent(resume=True)
    async def worker(turn):
        if turn.resumed:
            return [turn.saved, await turn.load_context()]
        await turn.save("before")
        try:
            await turn.progress("saved")
            await taken.wait()
            await turn.save_context("zombie")
            await turn.save("zombie")
        except asyncio.CancelledError:
            fates.append(await run_of(turn).will_run_again())
            raise

    async with engine_on(worker, url) as old, engine_on(worker, url) as new:
        events = old.stream("go")
        task = (await anext(events)).task
        while not (await anext(events)).status_update.status.message.parts:
            pass
        if canceled:
            await new.cancel(task.id)
        else:
            postgres.sql(url, "UPDATE a2a_tasks SET runner = 1")  # A lease that nobody holds.
        taken.set()
        await collect(events)
        task = await new.get(task.id)
        await eventually(lambda: fates)
    assert fates == [not canceled]
    assert artifact_data(task) == ([] if canceled else [["before", None]])


@pytest.mark.parametrize(("text", "reason"), [("raise", "executor_crashed"), ("hang", "turn_timeout"), ("fail", None)])
async def test_a_task_says_why_the_server_failed_it_and_not_when_the_agent_did(text, reason):
    @agent(resume=True)
    async def failing(turn):
        if turn.text == "hang":
            await forever()
        if turn.text == "raise":
            raise RuntimeError
        await turn.fail("no")

    async with engine_on(failing, "memory", turn_timeout=0.01) as calls:
        task = await calls.send(text)
    assert (state(task), failure_of(task), calls.endings[0].failure) == (FAILED, reason, reason or "")

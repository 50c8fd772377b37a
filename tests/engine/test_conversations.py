"""What a context keeps between its tasks, and the order in which its turns run."""

import asyncio
import random
from collections import defaultdict
from contextlib import AsyncExitStack, suppress

import pytest

from a2a_grpc import Call, Caller, agent
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.engine.turn import run_of
from a2a_grpc.task.states import FINISHED
from a2a_grpc.testing import artifact_data
from tests.support.calls import collect, eventually, request, state
from tests.support.engines import crash, engine_on, failure_of, finished
from tests.support.writes import ASKING, DONE

SUBMITTED = t.TASK_STATE_SUBMITTED


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def url(request, new_store):
    return new_store(request.param)


async def remember(turn):
    said = [*(await turn.load_context() or []), turn.text]
    await asyncio.sleep(0.001)
    await turn.save_context(said)
    assert await turn.load_context() == said
    return said


class Desk:
    """An ordered agent whose turns each go on until the test lets them."""

    def __init__(self, **options):
        self.begun = []
        self.gates = defaultdict(asyncio.Event)
        self.agent = agent(ordered=True, **options)(self.work)

    async def work(self, turn):
        self.begun.append(turn.text)
        await turn.progress("working")
        await self.gates[turn.text].wait()
        if turn.text == "ask":
            await turn.require_input("which?")

    async def has_begun(self, *texts):
        await eventually(lambda: len(self.begun) >= len(texts))
        assert self.begun == list(texts)

    def end(self, *texts):
        for text in texts:
            self.gates[text].set()


async def test_a_context_keeps_one_value_for_each_caller_and_tenant(url):
    async with engine_on(agent()(remember), url) as calls:

        async def say(text, name="ann", context_id="chat", tenant=""):
            send = request(text, context_id=context_id, tenant=tenant)
            return artifact_data((await calls.service.send_message(send, Call(caller=Caller(name)))).task)[0]

        assert [await say("a"), await say("b")] == [["a"], ["a", "b"]]
        assert [await say("c", name="bob"), await say("d", context_id="x\0"), await say("e", tenant="eu")] == [
            ["c"],
            ["d"],
            ["e"],
        ]
        assert await say("f") == ["a", "b", "f"]


async def test_a_value_lasts_as_long_as_any_task_of_its_context(url):
    @agent()
    async def chat(turn):
        if turn.text == "keep":
            await turn.save_context("kept")
        elif turn.text == "ask":
            await turn.require_input("which?")

    async with engine_on(chat, url) as calls:
        store = calls.service.store
        await calls.send("keep", context_id="chat")
        waiting = await calls.send("ask", context_id="chat")
        assert await store.purge(2**60) == 1
        assert await store.load_context("", "chat") == b'"kept"'
        await calls.send("done", task=waiting)
        assert await store.purge(2**60) == 1
        assert await store.load_context("", "chat") == b""


@pytest.mark.parametrize("lazy", [False, True])
async def test_an_agent_that_only_replies_can_keep_a_value(url, lazy):
    @agent(lazy_task=lazy)
    async def chat(turn):
        before = await turn.load_context() if turn.text == "read" else None
        await turn.save_context(turn.text)
        await turn.reply(str(before))

    async with engine_on(chat, url) as calls:
        for text, heard in (("first", "None"), ("read", "first"), ("read", "read")):
            response = await calls.service.send_message(request(text, context_id="chat"), Call())
            assert response.message.parts[0].text == heard
        while await calls.service.store.purge(2**60):
            pass
        assert await calls.service.store.load_context("", "chat") == b""


async def test_a_reply_is_in_its_context_whether_it_came_at_once_or_late(url):
    seen = []

    @agent()
    async def chat(turn):
        if turn.text == "look":
            seen.extend(await turn.context_tasks())
        elif turn.text == "late":
            await asyncio.sleep(0.05)
        await turn.reply(f"to {turn.text}")

    async with engine_on(chat, url) as calls:
        for text in ("quick", "late", "quick", "look"):
            response = await calls.service.send_message(request(text, context_id="chat"), Call())
            assert response.message.parts[0].text == f"to {text}"
        assert [ending.state for ending in calls.endings] == [DONE] * 4
    exchanges = [(task.history[0].parts[0].text, task.status.message.parts[0].text) for task in seen]
    assert exchanges == [("quick", "to quick"), ("late", "to late"), ("quick", "to quick")]
    assert [dict(task.metadata) for task in seen] == [{"a2a-grpc/reply": True}] * 3


async def test_messages_that_race_in_an_ordered_context_lose_nothing(url):
    served = agent(ordered=True)(remember)
    async with AsyncExitStack() as stack:
        count = 3 if url.startswith("postgres") else 1
        replicas = [await stack.enter_async_context(engine_on(served, url)) for _ in range(count)]
        pick = random.Random(1).choice
        said = [str(number) for number in range(30)]
        in_turn = [await pick(replicas).start(text, context_id="in turn") for text in said]
        at_once = await asyncio.gather(*(pick(replicas).send(text, context_id="at once") for text in said))
        assert artifact_data(await finished(replicas[0], in_turn[-1].id)) == [said]
        assert sorted(len(artifact_data(task)[0]) for task in at_once) == list(range(1, 31))


async def test_a_context_goes_on_after_a_cancel_a_question_or_an_erasure_and_an_answer_waits_its_turn(url):
    desk = Desk()
    async with AsyncExitStack() as stack:
        a = b = await stack.enter_async_context(engine_on(desk.agent, url))
        if url.startswith("postgres"):
            b = await stack.enter_async_context(engine_on(desk.agent, url))
        order = ((a, "running"), (b, "queued"), (b, "ask"), (a, "erased"), (b, "last"))
        tasks = {text: await calls.start(text, context_id="chat") for calls, text in order}
        await desk.has_begun("running")
        assert state(await a.get(tasks["ask"].id)) == SUBMITTED
        await a.cancel(tasks["queued"].id)
        await b.cancel(tasks["running"].id)
        await desk.has_begun("running", "ask")
        events = b.subscribe(tasks["ask"].id)
        await anext(events)
        desk.end("ask")
        while state(await anext(events)) != ASKING:
            pass
        await b.start("answer", task=tasks["ask"])
        await desk.has_begun("running", "ask", "erased")
        await b.service.erase(("", tasks["erased"].id))
        await desk.has_begun("running", "ask", "erased", "last")
        desk.end("last", "answer")
        assert state((await collect(events))[-1]) == DONE


async def test_turns_that_wait_for_their_context_take_no_slots_and_are_bounded_by_the_queue(url):
    desk = Desk()
    async with engine_on(desk.agent, url, max_turns=2, max_queued_turns=3) as calls:
        tasks = [await calls.start(str(number), context_id="busy") for number in range(4)]
        with pytest.raises(e.ResourceExhaustedError, match="max_queued_turns"):
            await calls.start("too many", context_id="busy")
        desk.end("other")
        assert state(await calls.send("other", context_id="other")) == DONE
        desk.end(*"0123")
        await finished(calls, tasks[-1].id)
        assert desk.begun == ["0", "other", "1", "2", "3"]


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
@pytest.mark.parametrize("resume", [False, True])
async def test_the_order_outlives_a_crash(new_store, kind, resume):
    url = new_store(kind)
    desk = Desk(resume=resume)
    async with engine_on(desk.agent, url) as calls:
        desk.end("0")
        tasks = [await calls.start(text, context_id="chat") for text in "01234"]
        await desk.has_begun("0", "1")
        await eventually(lambda: calls.has_status_message(tasks[1].id))
        crash(calls)
    desk.end(*"12345")
    async with engine_on(desk.agent, url) as calls:
        assert state(await calls.send("5", context_id="chat")) == DONE
        assert {state(await calls.get(task.id)) for task in tasks} <= FINISHED
    assert "".join(desk.begun) == ("0112345" if resume else "015")


@pytest.mark.slow
@pytest.mark.parametrize(("own", "servers"), [(0.05, None), (3600, 0.05)])
async def test_a_task_that_nobody_answers_fails_and_its_readers_are_told(url, own, servers):
    @agent(waiting_timeout=own)
    async def asker(turn):
        await (turn.require_auth if turn.text == "auth" else turn.require_input)("which?")

    async with engine_on(asker, url, waiting_timeout=servers) as calls:
        tasks = [await calls.send(text) for text in ("input", "auth")]
        last = (await collect(calls.subscribe(tasks[0].id)))[-1].status_update
        assert "waiting_timeout is 0.05 s" in last.status.message.parts[0].text
        assert [failure_of(await finished(calls, task.id)) for task in tasks] == ["waiting_timeout"] * 2


async def test_the_memory_store_counts_a_context_s_value_once_and_until_its_last_task_goes():
    keys = []

    @agent()
    async def keeper(turn):
        keys.append(run_of(turn).log.key)
        if turn.text == "keep":
            await turn.save_context("x" * 100_000)

    async with engine_on(keeper, "memory") as calls:
        store = calls.service.store
        for text in ("keep", "keep", "pass"):
            await calls.send(text, context_id="chat")
        for key in keys:
            assert 100_000 < store._all.finished_size < 110_000
            await store.delete(key)
        assert (store._all.finished_size, store._all.unfinished_size, store._contexts) == (0, 0, {})


async def test_whatever_is_sent_answered_or_canceled_on_any_replica_turns_never_overlap_and_all_end(url):
    rng = random.Random(7)
    inside = defaultdict(set)
    canceled = set()
    overlaps = []

    @agent(ordered=True)
    async def chat(turn):
        others = inside[turn.context_id]
        if turn.task_id not in canceled:  # A run on another replica hears of its cancel a little late.
            overlaps.extend(others - canceled)
        others.add(turn.task_id)
        try:
            await turn.progress("working")
            await asyncio.sleep(rng.random() / 200)
        finally:
            others.remove(turn.task_id)
        if turn.text == "ask":
            await turn.require_input("which?")

    async def caller(replicas):
        for _ in range(5):
            context_id = rng.choice("xy")
            if rng.random() < 0.3:
                task = await rng.choice(replicas).start("hi", context_id=context_id)
                canceled.add(task.id)
                with suppress(e.TaskNotCancelableError):
                    await rng.choice(replicas).cancel(task.id)
            else:
                task = await rng.choice(replicas).send("ask", context_id=context_id)
                assert state(await rng.choice(replicas).send("this", task=task)) == DONE

    async with AsyncExitStack() as stack:
        count = 2 if url.startswith("postgres") else 1
        replicas = [await stack.enter_async_context(engine_on(chat, url, max_turns=1)) for _ in range(count)]
        await asyncio.gather(*(caller(replicas) for _ in range(6)))
    assert not overlaps

"""Habits that agents mix and match, one at a time; and the price to an agent that has none."""

import asyncio
from contextlib import asynccontextmanager
from itertools import pairwise

import pytest

from a2a_grpc import errors as e
from a2a_grpc import types as t
from tests.support.bridged import answer
from tests.support.calls import client, collect, eventually, request, running, state, texts
from tests.support.scripted import old_task, scripted

IDS = {"taskId": "t1", "contextId": "c1"}


@asynccontextmanager
async def bridged(version, streaming=True):
    async with scripted(version) as agent:
        agent.card["capabilities"]["streaming"] = streaming
        async with running(agent.url) as bridge, client(bridge) as calls:
            with pytest.raises(e.TaskNotFoundError):
                await calls.get("so that the probes are over")
            agent.seen.clear()
            calls.bridge = bridge
            yield agent, calls


def task(name):
    return {"id": "t1", "contextId": "c1", "status": {"state": f"TASK_STATE_{name}"}}


def chunk(text, append):
    artifact = {"artifactId": "out", "parts": [{"kind": "text", "text": text}]}
    return IDS | {"kind": "artifact-update", "artifact": artifact, "append": append}


def streaming(*events, then=lambda: None):
    async def method(params):
        for event in events:
            yield event
        if waiting := then():
            await waiting

    return method


async def test_a_correct_agent_gets_one_request_for_each_call():
    async def quiet_then_done(params):
        yield {"task": task("WORKING")}
        await asyncio.sleep(0.7)
        yield {"statusUpdate": IDS | {"status": {"state": "TASK_STATE_COMPLETED"}}}

    async with bridged("1.0") as (agent, calls):
        agent.tasks["t1"] = task("INPUT_REQUIRED")
        agent.methods |= dict.fromkeys(("SendStreamingMessage", "SubscribeToTask"), quiet_then_done)
        agent.methods["SendMessage"] = lambda params: {"task": task("COMPLETED")}
        agent.methods["CancelTask"] = lambda params: task("CANCELED")
        waiting = await calls.get("t1")
        await calls.send("new")
        await calls.send("answer", task=waiting)
        await calls.start("new")
        await calls.cancel("t1")
        await asyncio.gather(collect(calls.stream("new")), collect(calls.subscribe("t1")))
        assert len(agent.seen) == 7
        # Only the first streamed answer is preceded by a read, in case its stream has no Task.
        for expected in (9, 10):
            await collect(calls.stream("answer", task=waiting))
            assert len(agent.seen) == expected


@pytest.mark.slow
async def test_an_agent_that_returns_early_is_polled_less_and_less_often():
    async with bridged("0.3") as (agent, calls):
        agent.tasks["t1"] = old_task("working")
        agent.methods["message/send"] = lambda params: agent.tasks["t1"]
        sending = asyncio.create_task(calls.send("hi"))
        await eventually(lambda: len(agent.calls("tasks/get")) >= 7)
        agent.tasks["t1"] = old_task("completed", "done")
        assert texts(await sending) == ["done"]
    gaps = [later.time - earlier.time for earlier, later in pairwise(agent.calls("tasks/get"))]
    assert gaps[5] >= 0.5


async def test_nothing_is_polled_for_a_task_that_nobody_waits_for():
    async with bridged("0.3", streaming=False) as (agent, calls):
        agent.methods["message/send"] = lambda params: old_task("working")
        assert state(await calls.start("hi")) == t.TASK_STATE_WORKING
        await asyncio.sleep(0.8)
    assert [call.method for call in agent.seen] == ["message/send"]


@pytest.mark.parametrize("stored", [("a", "b", "c"), ("abc",)], ids=["as-chunks", "joined"])
async def test_a_stream_that_stops_short_is_finished_from_the_store_with_no_chunk_twice(stored):
    async with bridged("0.3") as (agent, calls):
        agent.tasks["t1"] = old_task("completed", *stored)
        agent.methods["message/stream"] = streaming(old_task("working"), chunk("a", False), chunk("b", True))
        events = await collect(calls.stream("hi"))
    assert (texts(*events), state(events[-1])) == (["a", "b", "c"], t.TASK_STATE_COMPLETED)


@pytest.mark.slow
async def test_a_dropped_stream_is_no_crash_if_the_task_goes_on():
    async with bridged("0.3") as (agent, calls):
        quiet = [old_task("working", "a")] * 7
        versions = iter([*quiet, old_task("working", "a", "b"), old_task("completed", "a", "b", "c")])
        agent.methods["tasks/get"] = lambda params: next(versions)

        async def drop():
            await asyncio.sleep(0.1)
            agent.seen[0].request.transport.abort()

        agent.methods["message/stream"] = streaming(old_task("working"), chunk("a", False), then=drop)
        events = await collect(calls.stream("hi"))
    assert (texts(*events), state(events[-1])) == (["a", "b", "c"], t.TASK_STATE_COMPLETED)


async def test_a_subscriber_whose_snapshot_is_ahead_of_the_stream_gets_no_chunk_twice():
    release = asyncio.Event()

    async def lagging(params):
        yield old_task("working", "a")
        await release.wait()
        agent.tasks["t1"] = old_task("completed", "a", "b", "c")
        for event in (chunk("b", True), chunk("c", True), agent.tasks["t1"]):
            yield event

    async with bridged("0.3") as (agent, calls):
        agent.tasks["t1"], agent.methods["message/stream"] = old_task("working", "a", "b"), lagging
        watching = calls.subscribe((await calls.start("hi")).id)
        snapshot = await anext(watching)
        release.set()
        assert texts(snapshot, *await collect(watching)) == ["a", "b", "c"]


async def test_whole_tasks_in_mid_stream_become_updates_and_nothing_follows_the_end():
    sent = [old_task("working", "a"), old_task("working", "a", "b"), old_task("completed", "a", "b"), chunk("z", True)]
    async with bridged("0.3") as (agent, calls):
        agent.methods["message/stream"] = streaming(*sent, then=lambda: asyncio.sleep(600))
        events = await collect(calls.stream("hi"))
    assert [event.WhichOneof("payload") for event in events] == ["task", "artifact_update", "status_update"]
    assert texts(*events) == ["a", "b"]


async def test_a_plain_message_at_the_end_of_a_tasks_stream_completes_it():
    message = {"kind": "message", "role": "agent", "messageId": "m", "parts": [{"kind": "text", "text": "bye"}]}
    async with bridged("0.3") as (agent, calls):
        agent.methods["message/stream"] = streaming(old_task("working"), message)
        events = await collect(calls.stream("hi"))
    assert [part.text for event in events for part in event.status_update.status.message.parts] == ["bye"]
    assert state(events[-1]) == t.TASK_STATE_COMPLETED


async def test_the_agents_stream_is_read_to_its_end_after_the_caller_leaves():
    release, finished = asyncio.Event(), asyncio.Event()

    async def fragile(params):
        yield old_task("working")
        await release.wait()
        finished.set()
        yield old_task("completed")

    async with bridged("0.2") as (agent, calls):
        agent.methods["message/stream"] = fragile
        events = calls.stream("hi")
        await anext(events)
        await events.aclose()
        await asyncio.sleep(0.3)
        release.set()
        assert await asyncio.wait_for(finished.wait(), 30)


async def test_an_agent_that_only_blocks_still_gives_an_immediate_send():
    async def blocking(params):
        agent.tasks[params["id"]] = {"id": params["id"], "status": {"state": "working"}}
        await asyncio.sleep(600)

    async with bridged("0.1", streaming=False) as (agent, calls):
        agent.methods["tasks/send"] = blocking
        started = await asyncio.wait_for(calls.start("hi"), 30)
    assert (started.id, state(started)) == (agent.calls("tasks/send")[0].params["id"], t.TASK_STATE_WORKING)


async def test_distinct_artifacts_that_all_have_index_zero_are_all_kept():
    artifacts = [{"index": 0, "parts": [{"type": "text", "text": text}]} for text in ("same", "other", "same")]
    async with bridged("0.1") as (agent, calls):
        agent.tasks["t1"] = {"id": "t1", "status": {"state": "completed"}, "artifacts": artifacts}
        first, second = await calls.get("t1"), await calls.get("t1")
    assert (texts(first), len({artifact.artifact_id for artifact in first.artifacts})) == (["same", "other", "same"], 3)
    assert first == second


async def test_someone_elses_task_is_not_passed_off_as_the_reply():
    async with bridged("0.1") as (agent, calls):
        agent.methods["tasks/send"] = lambda params: old_task("completed", "secret", sessionId="theirs")
        with pytest.raises(e.InvalidAgentResponseError, match="another context"):
            await calls.send("hi")


async def test_two_first_requests_of_a_0_1_caller_at_once_run_the_task_once():
    release = asyncio.Event()

    async def slow(params):
        agent.tasks["t1"] = old_task("working")
        yield agent.tasks["t1"]
        await release.wait()
        agent.tasks["t1"] = old_task("completed", "done", history=[params["message"]])
        yield agent.tasks["t1"]

    async with bridged("0.3") as (agent, calls), client(calls.bridge, "0.1") as old:
        agent.methods["message/stream"] = slow
        sends = [old.service.send_message(request("hi", message_id="1"), old.call(new_task_id="mine")) for _ in "abc"]
        replies = asyncio.gather(*sends)
        await eventually(lambda: agent.tasks)
        assert state(await old.get("mine")) == t.TASK_STATE_WORKING
        release.set()
        assert [(reply.task.id, texts(reply.task)) for reply in await replies] == [("mine", ["done"])] * 3
    assert len(agent.calls("message/stream")) == 1


@pytest.mark.parametrize("reply", ["canceled", "working"])
async def test_a_task_that_the_agent_drops_when_it_is_canceled_stays_canceled(reply):
    def cancel(params):
        del agent.tasks["t1"]
        return old_task(reply)

    async with bridged("0.3") as (agent, calls):
        agent.tasks["t1"] = old_task("working")
        agent.methods["tasks/cancel"] = cancel
        watching = calls.subscribe("t1")
        await anext(watching)
        assert state(await calls.cancel("t1")) == state(await calls.get("t1")) == t.TASK_STATE_CANCELED
        assert state((await collect(watching))[-1]) == t.TASK_STATE_CANCELED
        calls.headers = {"authorization": "Bearer another"}
        with pytest.raises(e.TaskNotFoundError):
            await calls.get("t1")


async def test_a_watcher_who_misses_a_dropped_task_before_its_cancel_is_confirmed_is_told_of_the_cancel():
    def cancel(params):
        del agent.tasks["t1"]
        agent.methods["tasks/get"] = get_the_first_slowly
        return old_task("working")

    async def get_the_first_slowly(params):
        readers.append(params)
        if len(readers) == 1:
            await eventually(lambda: len(readers) > 1)
            await asyncio.sleep(0.05)
        return get(params)

    readers = []
    async with bridged("0.3") as (agent, calls):
        get = agent.methods["tasks/get"]
        agent.tasks["t1"] = old_task("working")
        agent.methods["tasks/cancel"] = cancel
        watching = calls.subscribe("t1")
        await anext(watching)
        await eventually(lambda: len(agent.calls("tasks/get")) > 5)  # By now its reads are far apart.
        assert state(await calls.cancel("t1")) == t.TASK_STATE_CANCELED
        assert state((await collect(watching))[-1]) == t.TASK_STATE_CANCELED


async def test_an_empty_reply_from_an_agent_that_streams_is_an_error_and_its_stream_is_used_next():
    def message(*texts):
        return {"kind": "message", "role": "agent", "messageId": "m", "parts": [{"text": text} for text in texts]}

    async with bridged("0.3") as (agent, calls):
        agent.methods["message/send"] = lambda params: message()
        agent.methods["message/stream"] = streaming(message(), message("Hel"), message("lo"), message())
        with pytest.raises(e.InvalidAgentResponseError, match="empty Message"):
            await calls.send("hi")
        reply = await calls.service.send_message(request("hi"), calls.call())
    assert [part.text for part in reply.message.parts] == ["Hello"]


async def test_sentences_of_progress_that_become_the_answer_stay_apart():
    def said(text):
        message = {"role": "agent", "parts": [{"kind": "text", "text": text}]}
        return IDS | {"kind": "status-update", "status": {"state": "working", "message": message}}

    done = IDS | {"kind": "status-update", "status": {"state": "completed"}, "final": True}
    async with bridged("0.3") as (agent, calls):
        agent.methods["message/stream"] = streaming(
            old_task("working"), said("Thinking..."), said("It is"), said(" 4."), done
        )
        last = (await collect(calls.stream("hi")))[-1]
    assert [part.text for part in last.status_update.status.message.parts] == ["Thinking...", "It is 4."]


DONE = IDS | {"kind": "status-update", "status": {"state": "completed"}, "final": True}
A, B, C = chunk("a", False), chunk("b", True), chunk("c", True) | {"lastChunk": True}
BUNDLE = A | {"artifact": old_task("working", "a", "b", "c")["artifacts"][0]}


@pytest.mark.parametrize(
    "order",
    [[C, DONE, A, B], [C, A, B, DONE], [A, C, B, DONE], [B, A, C, DONE], [BUNDLE, B, C, DONE]],
    ids=["after the end", "last first", "after the last", "first second", "twice"],
)
async def test_chunks_that_come_out_of_order_or_twice_are_put_right_from_the_store(order):
    async with bridged("0.3") as (agent, calls):
        agent.tasks["t1"] = old_task("completed", "a", "b", "c")
        agent.methods["message/stream"] = streaming(old_task("working"), *order)
        events = await collect(calls.stream("hi"))
    assert (answer(*events), state(events[-1])) == ("abc", t.TASK_STATE_COMPLETED)


@pytest.mark.parametrize("streamed", [[], [A]], ids=["only in the history", "streamed as an artifact"])
async def test_a_notice_in_the_stored_status_does_not_hide_the_answer(streamed):
    def message(text):
        return {"role": "agent", "parts": [{"kind": "text", "text": text}]}

    status = {"state": "completed", "message": message("Task completed successfully")}
    async with bridged("0.3") as (agent, calls):
        agent.tasks["t1"] = old_task("completed", history=[message("a")], status=status)
        agent.methods["message/stream"] = streaming(old_task("working"), *streamed, DONE)
        assert answer(*await collect(calls.stream("hi"))) == answer(await calls.get("t1")) == "a"


async def test_artifacts_inside_a_status_update_are_kept():
    async with bridged("0.3") as (agent, calls):
        agent.methods["message/stream"] = streaming(old_task("working"), DONE | {"artifacts": [A["artifact"]]})
        events = await collect(calls.stream("hi"))
    assert (texts(*events), state(events[-1])) == (["a"], t.TASK_STATE_COMPLETED)


async def test_the_end_of_the_run_that_asked_is_not_taken_for_the_end_of_the_answer():
    async def reply(params):
        agent.tasks["t1"] = old_task("completed")
        reads = len(agent.calls("tasks/get"))
        await eventually(lambda: len(agent.calls("tasks/get")) > reads + 1)
        return old_task("completed", "done")

    async with bridged("0.3") as (agent, calls):
        agent.tasks["t1"] = old_task("input-required")
        agent.methods["message/send"] = reply
        assert texts(await calls.send("this one", task=t.Task(id="t1"))) == ["done"]

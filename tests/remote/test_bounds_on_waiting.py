"""No wait for an agent outlasts its limit, or the caller who is waiting."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from yarl import URL

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc_bridge.remote.repairs import canceling
from tests.support.calls import client, collect, eventually, running, state
from tests.support.scripted import old_task, scripted

WORKING = {"id": "t1", "contextId": "c1", "status": {"state": "TASK_STATE_WORKING"}}
SEND = {"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hi"}]}}


async def hangs(params):
    await asyncio.Event().wait()


async def trickles(params):
    yield {"task": WORKING}
    while True:
        await asyncio.sleep(0.05)
        yield {"statusUpdate": {"taskId": "t1", "status": WORKING["status"]}}


@asynccontextmanager
async def calling(server, method, params):
    """Makes a JSON-RPC call, and hangs up without its answer."""
    _, writer = await asyncio.open_connection("127.0.0.1", URL(server.url).port)
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
    head = b"POST / HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
    writer.write(head % len(body) + body)
    yield
    writer.close()


@pytest.mark.parametrize("attempt", ["send", "stream", "subscribe", "get"])
@pytest.mark.slow
async def test_a_correct_agent_that_hangs_or_trickles_is_left_at_the_turn_timeout(attempt):
    async with scripted("1.0") as agent, running(agent.url, turn_timeout=0.5) as bridge, client(bridge) as calls:
        with pytest.raises(e.TaskNotFoundError):
            await calls.get("so that the probes are over")
        agent.methods |= {"SendMessage": hangs, "GetTask": hangs}
        agent.methods |= {"SendStreamingMessage": trickles, "SubscribeToTask": trickles}
        reply = getattr(calls, attempt)("t1")
        with pytest.raises(e.DeadlineExceededError, match=r"turn_timeout is 0\.5"):
            await asyncio.wait_for(reply if attempt in ("send", "get") else collect(reply), 30)


@pytest.mark.parametrize("store", [None, "memory"])
async def test_a_stream_that_closes_on_a_task_that_stays_working_ends_at_the_turn_timeout(store):
    async def closes(params):
        yield agent.tasks["t1"]

    async with scripted("0.3") as agent:
        agent.tasks["t1"] = old_task("working")
        agent.methods["message/stream"] = closes
        async with running(agent.url, turn_timeout=0.5, store=store) as bridge, client(bridge) as calls:
            try:
                ending = str((await collect(calls.stream("hi")))[-1].status_update.status)
            except e.DeadlineExceededError as error:
                ending = error.message
    assert "turn_timeout" in ending


async def test_a_subscription_to_a_waiting_task_outlasts_the_turn_timeout():
    async with scripted("0.3") as agent, running(agent.url, turn_timeout=0.2) as bridge, client(bridge) as calls:
        agent.tasks["t1"] = old_task("input-required")
        watching = calls.subscribe("t1")
        await anext(watching)
        await asyncio.sleep(0.5)
        agent.tasks["t1"] = old_task("completed", "done")
        assert state((await collect(watching))[-1]) == t.TASK_STATE_COMPLETED


@pytest.mark.parametrize(
    ("version", "send", "get"), [("1.0", "SendMessage", "GetTask"), ("0.3", "message/send", "tasks/get")]
)
@pytest.mark.parametrize("abandoned", ["send", "get"])
async def test_an_http_caller_who_leaves_takes_the_request_to_the_agent_along(version, send, get, abandoned):
    arrived, left = asyncio.Event(), asyncio.Event()

    async def never(params):
        arrived.set()
        try:
            await hangs(params)
        finally:
            left.set()

    async with scripted(version) as agent, running(agent.url) as bridge, client(bridge) as calls:
        with pytest.raises(e.TaskNotFoundError):
            await calls.get("so that the probes are over")
        agent.methods[send if abandoned == "send" else get] = never
        async with calling(bridge, *(("SendMessage", SEND) if abandoned == "send" else ("GetTask", {"id": "t1"}))):
            await asyncio.wait_for(arrived.wait(), 30)
        assert await asyncio.wait_for(left.wait(), 10)


@pytest.mark.slow
async def test_polling_ends_with_the_http_caller_of_a_blocking_send():
    async with scripted("0.3") as agent, running(agent.url) as bridge:
        agent.tasks["t1"] = old_task("working")
        agent.methods["message/send"] = lambda params: agent.tasks["t1"]

        def polls():
            return [call for call in agent.calls("tasks/get") if call.params["id"] == "t1"]

        async with calling(bridge, "SendMessage", SEND):
            await eventually(lambda: len(polls()) >= 2)

        async def have_ended():
            count = len(polls())
            await asyncio.sleep(1.2)  # Longer than the longest pause.
            return len(polls()) == count

        assert await eventually(have_ended, 10)


async def test_a_cancel_gets_through_to_an_agent_that_answers_nothing_while_our_stream_is_open():
    one_at_a_time = asyncio.Lock()

    async def stream(params):
        async with one_at_a_time:
            yield agent.tasks["t1"]
            await hangs(params)

    async def cancel(params):
        async with one_at_a_time:
            return old_task("canceled")

    async with scripted("0.3") as agent, running(agent.url) as bridge, client(bridge) as calls:
        agent.tasks["t1"] = old_task("working")
        agent.methods |= {"message/stream": stream, "tasks/cancel": cancel}
        assert state(await calls.cancel((await calls.start("hi")).id)) == t.TASK_STATE_CANCELED


async def test_a_cancel_that_is_never_answered_is_refused_at_its_limit(monkeypatch):
    monkeypatch.setattr(canceling, "CANCEL_SECONDS", 0.3)
    async with scripted("0.3") as agent, running(agent.url) as bridge, client(bridge) as calls:
        agent.tasks["t1"] = old_task("working")
        agent.methods["tasks/cancel"] = hangs
        with pytest.raises(e.TaskNotCancelableError, match=r"after 0\.3 s"):
            await asyncio.wait_for(calls.cancel("t1"), 30)

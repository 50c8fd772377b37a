"""Callers of A2A 0.1, which choose their tasks' ids and send no message ids."""

import asyncio
import uuid
from urllib.parse import quote

import pytest

from a2a_grpc import agent
from a2a_grpc import errors as e
from a2a_grpc.demo import demo
from tests.support.calls import chunks, eventually, running
from tests.support.wire import http, rpc

RUNS = []


@agent()
async def counted(turn):
    RUNS.append(turn.text)
    await asyncio.sleep(0.05)
    if turn.text == "again?":
        await turn.require_input("sure?")
    elif turn.text == "secret":
        await turn.require_auth("who?")
    else:
        await demo.executor(turn)


@pytest.fixture(scope="module", params=["serve", "bridge", "bridge-0.3", "bridge-0.1", "bridge-stored"])
async def old(request):
    options = {"bridge-0.3": {"dialect": "0.3"}, "bridge-0.1": {"dialect": "0.1"}, "bridge-stored": {"store": "memory"}}
    allow = {"webhook_allow": ["127.0.0.1"]}
    async with (
        running(counted, **allow) as server,
        running(server.url, **options.get(request.param, {}), **allow) as bridge,
    ):
        yield server if request.param == "serve" else bridge


@pytest.fixture
def id():
    RUNS.clear()
    return f"my task/{uuid.uuid4()}"


def send(server, id, text, request_id=1, method="tasks/send", **more):
    message = {"role": "user", "parts": [{"type": "text", "text": text}]}
    return rpc(server, method, {"id": id, "message": message, **more}, request_id)


def stream(server, id, text, request_id=1):
    return send(server, id, text, request_id, "tasks/sendSubscribe")


def outcome(reply):
    """The id, the last state, and the artifacts' texts of a task or a stream."""
    results = [event["result"] for event in reply.events or [reply.json]]
    (id,) = {result["id"] for result in results}
    artifacts = [item for result in results for item in result.get("artifacts", [result.get("artifact")]) if item]
    return id, results[-1]["status"]["state"], [part["text"] for item in artifacts for part in item["parts"]]


async def test_the_task_has_the_callers_id_and_session(old, id):
    reply = await send(old, id, "hi", sessionId="trip")
    assert (outcome(reply), reply.json["result"]["sessionId"]) == ((id, "completed", ["hi"]), "trip")
    assert reply.json["result"]["artifacts"][0]["parts"][0]["type"] == "text"
    assert outcome(await rpc(old, "tasks/get", {"id": id})) == outcome(reply)


async def test_a_stream_holds_only_updates_and_ends_with_the_final_one(old, id):
    reply = await stream(old, id, "chunks 3")
    assert outcome(reply) == (id, "completed", chunks(3))
    results = [event["result"] for event in reply.events]
    assert all(("final" in result) != ("artifact" in result) for result in results)
    assert [result for result in results if result.get("final")] == [results[-1]]
    assert {result["artifact"]["index"] for result in results if "artifact" in result} == {0}


async def test_the_same_id_answers_a_question(old, id):
    assert outcome(await send(old, id, "ask")) == (id, "input-required", [])
    assert outcome(await stream(old, id, "blue")) == (id, "completed", ["blue"])
    assert RUNS == ["ask", "blue"]


async def test_a_repeat_gets_the_same_result_and_runs_nothing(old, id):
    for text, expected in (("ask", (id, "input-required", [])), ("blue", (id, "completed", ["blue"]))):
        for attempt, request_id in ((send, 1), (send, 1), (send, 2), (stream, 3)):
            assert outcome(await attempt(old, id, text, request_id)) == expected
    assert RUNS == ["ask", "blue"]


@pytest.mark.parametrize("attempts", [[send] * 6, [stream] * 6, [stream, send] * 3], ids=["send", "stream", "mixed"])
@pytest.mark.slow
async def test_repeats_at_the_same_moment_run_once(old, id, attempts):
    for text, expected in (("ask", (id, "input-required", [])), ("tick 3", (id, "completed", chunks(3)))):
        replies = await asyncio.gather(*(attempt(old, id, text, index % 4) for index, attempt in enumerate(attempts)))
        assert [outcome(reply) for reply in replies] == [expected] * 6
    assert RUNS == ["ask", "tick 3"]


async def test_of_two_different_messages_that_begin_one_task_the_other_is_refused(old, id):
    replies = await asyncio.gather(send(old, id, "one"), send(old, id, "two"))
    (taken,) = RUNS
    won, lost = replies if taken == "one" else replies[::-1]
    assert (outcome(won), lost.json["error"]["code"]) == ((id, "completed", [taken]), e.UnsupportedOperationError.code)


async def test_the_same_answer_to_a_second_question_runs_under_a_new_request_id(old, id):
    for text, request_id in (("ask", 1), ("again?", 2), ("again?", 2), ("again?", 3)):
        assert outcome(await send(old, id, text, request_id)) == (id, "input-required", [])
    assert RUNS == ["ask", "again?", "again?"]


@pytest.mark.parametrize("name", ["metrics", "healthz", "a:cancel"])
async def test_a_task_may_be_named_like_a_page_or_a_route(served, name):
    await send(served, name, "hi")
    assert (await http(served, f"/tasks/{quote(name)}")).json["id"] == name


@pytest.mark.parametrize("method", ["tasks/get", "tasks/cancel", "tasks/resubscribe", "tasks/pushNotification/get"])
async def test_an_errors_data_is_an_object_wherever_the_caller_may_speak_01(served, method):
    error = (await rpc(served, method, {"id": "nobody"})).json["error"]
    assert (error["code"], error["data"]["details"][0]["reason"]) == (-32001, "TASK_NOT_FOUND")


@pytest.mark.parametrize("attempt", [send, stream])
async def test_an_agents_plain_message_becomes_a_completed_task(id, attempt):
    @agent(lazy_task=True)
    async def greeter(turn):
        await turn.reply("hello")

    async with running(greeter) as server, running(server.url) as bridge:
        reply = await attempt(bridge, id, "hi")
    assert outcome(reply) == (id, "completed", [])
    assert reply.json["result"]["status"]["message"]["parts"][0]["text"] == "hello"


async def test_a_finished_task_is_not_reopened(old, id):
    await send(old, id, "hi")
    assert (await send(old, id, "more")).json["error"]["code"] == e.UnsupportedOperationError.code
    assert RUNS == ["hi"]


async def test_a_task_is_watched_and_canceled_by_its_id_while_its_send_waits(old, id):
    sending = asyncio.create_task(send(old, id, "slow"))

    async def working():
        return RUNS and (await rpc(old, "tasks/get", {"id": id})).json.get("result")

    await eventually(working)
    assert outcome(await rpc(old, "tasks/cancel", {"id": id})) == (id, "canceled", [])
    assert outcome(await sending) == (id, "canceled", [])


async def test_an_unversioned_resubscription_to_such_a_task_gets_updates_and_each_chunk_once(id):
    async with running(counted) as server:
        sending = asyncio.create_task(send(server, id, "tick 15"))

        async def begun():
            return (await rpc(server, "tasks/get", {"id": id})).json.get("result", {}).get("artifacts")

        await eventually(begun)
        reply = await rpc(server, "tasks/resubscribe", {"id": id})
        assert outcome(reply) == outcome(await sending) == (id, "completed", chunks(15))
        assert all("final" in event["result"] or "artifact" in event["result"] for event in reply.events)


async def test_the_one_webhook_of_a_task_is_read_back_by_the_tasks_id(old, id):
    await send(old, id, "hi")
    for token in ("first", "second"):
        config = {"url": "http://127.0.0.1:9/", "token": token, "authentication": {"schemes": ["Bearer"]}}
        await rpc(old, "tasks/pushNotification/set", {"id": id, "pushNotificationConfig": config})
        result = (await rpc(old, "tasks/pushNotification/get", {"id": id})).json["result"]
        assert (result["id"], config.items() <= result["pushNotificationConfig"].items()) == (id, True)


async def test_an_unversioned_get_has_both_shapes_and_the_state_that_the_tasks_own_caller_knows(id):
    async with running(counted) as server:
        await send(server, id, "secret")
        message = {"messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "secret"}]}
        newer = (await rpc(server, "message/send", {"message": message})).json["result"]["id"]
        for task_id, version, expected in (
            (id, "", "input-required"),
            (newer, "", "auth-required"),
            (id, "0.3", "auth-required"),
            (newer, "0.1", "input-required"),
        ):
            task = (await rpc(server, "tasks/get", {"id": task_id}, a2a_version=version)).json["result"]
            part = task["history"][0]["parts"][0]
            assert (task["status"]["state"], task["kind"], part["kind"]) == (expected, "task", "text")
            assert (task.get("sessionId"), part.get("type")) == (
                (None, None) if version == "0.3" else (task["contextId"], "text")
            )

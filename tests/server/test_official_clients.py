"""The clients of a2a-sdk 1.4, 0.3 and 0.2, each given nothing but our address, against `serve` and `bridge`."""

import asyncio
import itertools
import json
import subprocess
import uuid
from pathlib import Path

import grpc
import httpx
import pytest
from a2a import types as sdk
from a2a.client import A2ACardResolver, ClientConfig, create_client
from a2a.utils import errors as sdk_errors

from a2a_grpc import agent
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.demo import demo
from tests.support.calls import CURRENT, OLDER, chunks, client, collect, running, state, texts
from tests.support.one_port import one_port
from tests.support.peers import OFFLINE, python_with
from tests.support.wire import rpc

BINDINGS = ["GRPC", "JSONRPC", "HTTP+JSON"]
OLD_ERRORS = {
    "GRPC": ["NOT_FOUND", "FAILED_PRECONDITION", "NOT_FOUND"],
    "JSONRPC": [-32001, -32002, -32001],
    "HTTP+JSON": [404, 409, 404],
}


@pytest.fixture
async def connect():
    opened = []

    async def connect(server, binding, streaming=True):
        config = ClientConfig(streaming, False, httpx.AsyncClient(timeout=60), grpc.aio.insecure_channel, [binding])
        opened.append(await create_client(server.url, config))
        return opened[-1]

    yield connect
    for official in opened:
        await official.close()


def sending(*parts, **fields):
    parts = [sdk.Part(text=part) if isinstance(part, str) else part for part in parts]
    message = sdk.Message(message_id=str(uuid.uuid4()), role=sdk.Role.ROLE_USER, parts=parts, **fields)
    return sdk.SendMessageRequest(message=message)


@pytest.mark.parametrize("binding", BINDINGS)
async def test_the_current_client_completes_continues_reads_and_lists(server, connect, binding):
    official, context = await connect(server, binding, streaming=False), str(uuid.uuid4())
    file = sdk.Part(raw=bytes(range(256)), filename="a.bin", media_type="image/png", metadata={"a": None, "b": {}})
    (echo,) = await collect(official.send_message(sending("é", file)))
    assert (state(echo), list(echo.task.artifacts[0].parts)) == (t.TASK_STATE_COMPLETED, [sdk.Part(text="é"), file])
    assert await official.get_task(sdk.GetTaskRequest(id=echo.task.id)) == echo.task
    (asked,) = await collect(official.send_message(sending("ask", context_id=context)))
    assert (state(asked), asked.task.status.message.parts[0].text) == (t.TASK_STATE_INPUT_REQUIRED, "which?")
    (done,) = await collect(official.send_message(sending("blue", task_id=asked.task.id)))
    assert (done.task.id, state(done), texts(done)) == (asked.task.id, t.TASK_STATE_COMPLETED, ["blue"])
    query = sdk.ListTasksRequest(context_id=context, status=t.TASK_STATE_COMPLETED, include_artifacts=True)
    query.status_timestamp_after.CopyFrom(echo.task.status.timestamp)
    assert list((await official.list_tasks(query)).tasks) == [done.task]


@pytest.mark.parametrize("binding", BINDINGS)
async def test_the_current_client_streams_watches_and_cancels(server, connect, binding):
    official = await connect(server, binding)
    events = await collect(official.send_message(sending("chunks 3")))
    assert (events[0].HasField("task"), texts(*events), state(events[-1])) == (True, chunks(3), t.TASK_STATE_COMPLETED)
    slow = official.send_message(sending("slow"))
    id = (await anext(slow)).task.id
    watching = official.subscribe(sdk.SubscribeToTaskRequest(id=id))
    assert (await anext(watching)).task.id == id
    assert (await official.cancel_task(sdk.CancelTaskRequest(id=id))).status.state == t.TASK_STATE_CANCELED
    assert [state((await collect(events))[-1]) for events in (slow, watching)] == [t.TASK_STATE_CANCELED] * 2


@pytest.mark.parametrize("binding", BINDINGS)
async def test_the_current_client_keeps_webhooks_and_knows_our_errors(server, connect, binding):
    official = await connect(server, binding)
    id = (await collect(official.send_message(sending("hi"))))[0].task.id
    config = sdk.TaskPushNotificationConfig(task_id=id, id="hook", url="http://127.0.0.1:9/")
    assert await official.create_task_push_notification_config(config) == config
    one = sdk.GetTaskPushNotificationConfigRequest(task_id=id, id="hook")
    assert await official.get_task_push_notification_config(one) == config
    every = sdk.ListTaskPushNotificationConfigsRequest(task_id=id)
    assert list((await official.list_task_push_notification_configs(every)).configs) == [config]
    await official.delete_task_push_notification_config(
        sdk.DeleteTaskPushNotificationConfigRequest(task_id=id, id="hook")
    )
    for kind, attempt in (
        (sdk_errors.TaskNotFoundError, lambda: official.get_task_push_notification_config(one)),
        (sdk_errors.TaskNotFoundError, lambda: collect(official.send_message(sending("hi", task_id="nobody")))),
        (sdk_errors.TaskNotCancelableError, lambda: official.cancel_task(sdk.CancelTaskRequest(id=id))),
        (sdk_errors.UnsupportedOperationError, lambda: collect(official.subscribe(sdk.SubscribeToTaskRequest(id=id)))),
        (sdk_errors.InvalidParamsError, lambda: official.list_tasks(sdk.ListTasksRequest(page_token="nonsense"))),
    ):
        with pytest.raises(kind):
            await attempt()


@pytest.mark.parametrize("binding", BINDINGS[1:])
async def test_the_current_client_reads_past_heartbeats_and_sees_an_error_after_one(connect, binding, monkeypatch):
    monkeypatch.setattr("a2a_grpc_bridge.server.event_streams.HEARTBEAT", 0.02)

    async with running(demo) as server:
        official = await connect(server, binding)
        assert texts(*await collect(official.send_message(sending("tick 3")))) == chunks(3)

        async def refuse_late(*_):
            await asyncio.sleep(0.3)
            raise e.TaskNotFoundError
            yield

        monkeypatch.setattr("a2a_grpc.engine.engine.Engine.subscribe_to_task", refuse_late)
        with pytest.raises(sdk_errors.TaskNotFoundError):
            await collect(official.subscribe(sdk.SubscribeToTaskRequest(id="a")))


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations([*CURRENT, *OLDER[:2]], 2)))
async def test_a_task_begun_on_one_transport_is_read_continued_watched_and_canceled_on_another(served, first, second):
    async with client(served, first) as one, client(served, second) as other:
        asked = await one.send("ask")
        assert await other.get(asked.id) == asked
        assert state(await other.start("slow", task=asked)) == t.TASK_STATE_WORKING
        readers = [one.subscribe(asked.id), other.subscribe(asked.id)]
        assert [state(await anext(events)) for events in readers] == [t.TASK_STATE_WORKING] * 2
        canceled = await other.cancel(asked.id)
        assert [state((await collect(events))[-1]) for events in readers] == [t.TASK_STATE_CANCELED] * 2
        assert await one.get(asked.id) == canceled


async def seen_by(peer, server, transport, key=""):
    script = Path(__file__).parent / f"peers/client{peer[3:]}.py"
    command = [await asyncio.to_thread(python_with, peer), "-P", script, server.url, key, transport]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, env=OFFLINE, timeout=100)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(("peer", "transport"), [("sdk02", "JSONRPC"), *(("sdk03", name) for name in BINDINGS)])
async def test_an_older_client_completes_streams_continues_and_cancels(server, peer, transport):
    seen = await seen_by(peer, server, transport)
    assert (seen["card"]["name"], seen["card"]["url"]) == ("Demo", server.url + "/")
    assert (seen["echo"]["status"]["state"], seen["got"]) == ("completed", seen["echo"])
    assert [
        {key: value for key, value in part.items() if value} for part in seen["echo"]["artifacts"][0]["parts"]
    ] == seen["parts"]
    asked, answered = seen["asked"], seen["answered"]
    assert (asked["status"]["state"], asked["status"]["message"]["parts"][0]["text"]) == ("input-required", "which?")
    assert (answered["id"], answered["artifacts"][0]["parts"][0]["text"]) == (asked["id"], "blue")
    assert seen["chunks"][0]["kind"] == "task"
    assert [part["text"] for event in seen["chunks"] for part in event.get("artifact", {}).get("parts", ())] == chunks(
        3
    )
    endings = {"chunks": "completed", "question": "input-required", "slow": "canceled"}
    for name, ending in (endings | ({"watched": "canceled"} if peer == "sdk03" else {})).items():
        *earlier, last = seen[name]
        assert (last["status"]["state"], last["final"]) == (ending, True)
        assert not any(event.get("final") for event in earlier)
    assert seen["canceled"]["status"]["state"] == "canceled"
    assert seen["webhook"]["pushNotificationConfig"]["url"] == "http://127.0.0.1:9/"
    assert seen["errors"] == OLD_ERRORS[transport]
    async with client(server) as calls:  # An echo would hide a wrong encoding.
        assert (await calls.get(seen["echo"]["id"])).artifacts[0].parts[1].raw == b"\x00\xff"


async def test_each_client_reads_a_card_that_declares_a_scheme(tmp_path):
    key = "k" * 32
    (tmp_path / "keys").write_text(f"ada:{key}\n")
    async with running(demo, api_keys=tmp_path / "keys", webhook_allow=["127.0.0.1"]) as server:
        for peer in ("sdk02", "sdk03"):
            card = (await seen_by(peer, server, "JSONRPC", key))["card"]
            ((name, scheme),) = card["securitySchemes"].items()
            assert (scheme["type"], scheme["in"], scheme["name"]) == ("apiKey", "header", "X-API-Key")
            assert card["security"] == [{name: []}]
        async with httpx.AsyncClient() as http:
            card = await A2ACardResolver(http, server.url).get_agent_card()
        assert card.security_schemes[name].api_key_security_scheme.location == "header"
        assert [list(need.schemes) for need in card.security_requirements] == [[name]]


@pytest.mark.parametrize("method", ["message/send", "message/stream"])
async def test_a_direct_reply_is_a_bare_message_for_older_callers(method):
    @agent(lazy_task=True)
    async def greeter(turn):
        await turn.reply("hello")

    async with running(greeter) as server:
        reply = await rpc(server, method, {"message": {"messageId": "m", "role": "user", "parts": [{"text": "hi"}]}})
    result = reply.json["result"]
    assert (result["kind"], result["role"], result["parts"]) == (
        "message",
        "agent",
        [{"kind": "text", "text": "hello"}],
    )
    assert len(reply.events) <= 1


async def test_the_current_and_the_03_client_find_grpc_on_one_port(connect):
    async with one_port(demo, webhook_allow=["127.0.0.1"]) as server:
        await test_the_current_client_completes_continues_reads_and_lists(server, connect, "GRPC")
        await test_the_current_client_streams_watches_and_cancels(server, connect, "GRPC")
        await test_the_current_client_keeps_webhooks_and_knows_our_errors(server, connect, "GRPC")
        await test_an_older_client_completes_streams_continues_and_cancels(server, "sdk03", "GRPC")

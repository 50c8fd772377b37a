"""Real a2a-sdk agents on gRPC 1.0, gRPC 0.3 and HTTP+JSON behind the bridge, called over JSON-RPC."""

from pathlib import Path

import pytest

from a2a_grpc import errors as e
from a2a_grpc import types as t
from tests.support.calls import client, collect, running, state, texts
from tests.support.peers import OFFLINE, python_with
from tests.support.processes import Process, free_port
from tests.support.strategies import value_of
from tests.support.wire import http

pytestmark = pytest.mark.slow
# The peer, its script, the scheme of its address, and which of its ports that is.
UPSTREAMS = {
    "grpc": ("sdk1", "server1.py", "grpc", 0),
    "http+json": ("sdk1", "server1.py", "http", 1),
    "grpc-0.3": ("sdk03", "server03.py", "grpc", 0),
}


@pytest.fixture(scope="module", params=UPSTREAMS)
async def agent(request):
    peer, script, scheme, index = UPSTREAMS[request.param]
    ports = [free_port(), free_port()]
    with Process([python_with(peer), "-P", Path(__file__).parent / "peers" / script, *ports], env=OFFLINE) as process:
        process.wait_for_port(ports[index])
        async with running(f"{scheme}://127.0.0.1:{ports[index]}") as bridge, client(bridge, "1.0") as calls:
            calls.bridge, calls.upstream = bridge, request.param
            yield calls


async def test_the_agent_gains_a_card_on_http(agent):
    card = (await http(agent.bridge, "/.well-known/agent-card.json")).json
    assert (card["name"], card["url"], card["capabilities"]["streaming"]) == ("zoo", agent.bridge.url + "/", True)


async def test_every_kind_of_part_comes_back_unchanged_and_get_agrees(agent):
    parts = [
        t.Part(text="é", media_type="text/markdown", metadata={"by": "me"}),
        t.Part(raw=bytes(range(256)), media_type="image/png", filename="ü.png"),
        t.Part(url="https://example.com/a", media_type="text/html", filename="a"),
        t.Part(data=value_of({"seats": 2, "a": None, "b": {}, "c": []})),
        t.Part(data=value_of([1, "two"])),
    ]
    task = await agent.send(*parts)
    assert (state(task), list(task.artifacts[0].parts)) == (t.TASK_STATE_COMPLETED, parts)
    assert (await agent.get(task.id)).artifacts == task.artifacts


async def test_a_stream_is_a_task_then_each_chunk_once_then_the_end(agent):
    events = await collect(agent.stream("chunks"))
    assert (events[0].HasField("task"), texts(*events), state(events[-1])) == (True, [*"abc"], t.TASK_STATE_COMPLETED)


async def test_a_question_is_answered_on_the_same_task(agent):
    asked = await agent.send("ask")
    assert (state(asked), asked.status.message.parts[0].text) == (t.TASK_STATE_INPUT_REQUIRED, "which?")
    events = await collect(agent.stream("blue", task=asked))
    assert (events[0].task.id, texts(*events), state(events[-1])) == (asked.id, ["blue"], t.TASK_STATE_COMPLETED)


async def test_a_running_task_is_watched_and_canceled(agent):
    task = await agent.start("slow")
    watching = agent.subscribe(task.id)
    assert (await anext(watching)).task.id == task.id
    assert state(await agent.cancel(task.id)) == t.TASK_STATE_CANCELED
    assert state((await collect(watching))[-1]) == t.TASK_STATE_CANCELED


async def test_errors_keep_their_meaning(agent):
    done = await agent.send("hi")
    for kind, attempt in (
        (e.TaskNotFoundError, lambda: agent.get("nobody")),
        (e.TaskNotFoundError, lambda: collect(agent.subscribe("nobody"))),
        (e.TaskNotFoundError, lambda: collect(agent.stream("hi", task=t.Task(id="nobody")))),
        (e.TaskNotCancelableError, lambda: agent.cancel(done.id)),
        (e.UnsupportedOperationError, lambda: agent.send("again", task=done)),
    ):
        with pytest.raises(kind):
            await attempt()


async def test_a_webhook_is_kept_by_the_agent(agent):
    id = (await agent.send("hi")).id
    config = t.TaskPushNotificationConfig(task_id=id, id="hook", url="http://127.0.0.1:9/", token="secret")
    assert await agent.service.create_task_push_notification_config(config, agent.call()) == config
    wanted = t.GetTaskPushNotificationConfigRequest(task_id=id, id="hook")
    assert await agent.service.get_task_push_notification_config(wanted, agent.call()) == config


async def test_tasks_are_listed_where_the_generation_can(agent):
    task = await agent.send("hi", context_id="listed")
    if agent.upstream == "grpc-0.3":
        with pytest.raises(e.UnsupportedOperationError, match="no ListTasks"):
            await agent.list()
    else:
        page = await agent.list(context_id="listed", include_artifacts=True, status_timestamp_after={"seconds": 1})
        assert ([found.id for found in page.tasks], texts(*page.tasks)) == ([task.id], ["hi"])

"""Keeps the agent that the conformance kit is run against in step with the engine."""

import pytest

from a2a_grpc import types as t
from tests.agents.conformance import conformance
from tests.support.calls import client, collect, request, running, state, texts
from tests.support.docs import commands
from tests.support.processes import ROOT, Served


@pytest.fixture(scope="module", params=["direct", "bridged", "stored"])
async def calls(request):
    async with running(conformance) as server:
        store = "memory" if request.param == "stored" else None
        async with (
            running(server.url, store=store) as bridge,
            client(server if request.param == "direct" else bridge) as calls,
        ):
            yield calls


@pytest.mark.parametrize(
    ("scenario", "ending"),
    [
        ("tck-complete-task", t.TASK_STATE_COMPLETED),
        ("tck-input-required", t.TASK_STATE_INPUT_REQUIRED),
        ("tck-reject-task", t.TASK_STATE_REJECTED),
    ],
)
async def test_one_message_id_begins_any_number_of_tasks(calls, scenario, ending):
    first, second = [await calls.send("hi", message_id=f"{scenario}-1") for _ in range(2)]
    assert first.id != second.id
    assert state(first) == state(second) == ending


@pytest.mark.parametrize(
    ("scenario", "kind"), [("text", "text"), ("file", "raw"), ("file-url", "url"), ("data", "data")]
)
async def test_each_kind_of_part_is_produced(calls, scenario, kind):
    task = await calls.send("hi", message_id=f"tck-artifact-{scenario}-1")
    assert task.artifacts[0].parts[0].WhichOneof("content") == kind


async def test_chunks_and_plain_messages_are_produced(calls):
    events = await collect(calls.stream("hi", message_id="tck-stream-artifact-chunked-1"))
    assert texts(*events) == ["chunk-1 ", "chunk-2"]
    reply = await calls.service.send_message(request("hi", message_id="tck-message-response-1"), calls.call())
    assert reply.message.parts[0].text == "Direct message response"


async def test_the_command_in_the_docs_serves_the_agent():
    (command,) = commands("docs/conformance.md")
    with Served(*command.split()[1:], cwd=ROOT) as server:
        async with client(server) as calls:
            assert texts(await calls.send("hi", message_id="tck-artifact-text-1")) == ["Generated text content"]

"""A stored bridge neither copies a large request nor has it sent back, and its caller can tell no difference."""

import pytest

from a2a_grpc import agent
from a2a_grpc import types as t
from a2a_grpc_bridge.proxy import relay
from tests.support.calls import client, running, state
from tests.support.scripted import scripted

FILE = t.Part(raw=bytes(range(256)) * 4097, filename="all.bin")


@pytest.mark.parametrize("dialect", ["1.0", "0.3"])
async def test_large_sends_keep_their_task_history_and_answer(dialect):
    lengths = []

    @agent()
    async def asking(turn):
        configuration = turn.request.configuration
        lengths.append(configuration.history_length if configuration.HasField("history_length") else None)
        await (turn.add_artifact(*turn.files) if turn.answering else turn.require_input("again?"))

    async with (
        running(asking) as upstream,
        running(upstream.url, dialect=dialect, store="memory") as bridge,
        client(bridge) as calls,
    ):
        asked = await calls.send("first", FILE)
        assert asked.status.message.parts[0].text == "again?"
        assert [(each.task_id, each.parts[1]) for each in asked.history[:1]] == [(asked.id, FILE)]
        done = await calls.send("second", FILE, task=asked, history_length=1)
        assert (done.id, state(done)) == (asked.id, t.TASK_STATE_COMPLETED)
        assert [(each.task_id, each.parts[0].text) for each in done.history] == [(asked.id, "second")]
        assert done.artifacts[0].parts[0] == FILE
        await calls.send("small")
    assert lengths == ([0, 0, None] if dialect == "1.0" else [None] * 3)


@pytest.mark.parametrize("ending", ["TASK_STATE_COMPLETED", "TASK_STATE_INPUT_REQUIRED"])
async def test_words_that_are_only_in_the_history_are_still_found(ending, monkeypatch):
    monkeypatch.setattr(relay, "LARGE_REQUEST", 100_000)  # The scripted agent takes no more than 1 MiB.
    bare = {"id": "t1", "contextId": "c1", "status": {"state": ending}}
    words = {"messageId": "m1", "role": "ROLE_AGENT", "parts": [{"text": "only here"}]}

    async def stream(params):
        yield {"task": bare}

    async with scripted("1.0") as upstream:
        upstream.tasks["t1"] = bare | {"history": [words]}
        upstream.methods["SendStreamingMessage"] = stream
        async with running(upstream.url, store="memory") as bridge, client(bridge) as calls:
            task = await calls.send("x" * 200_000)
    assert upstream.calls("SendStreamingMessage")[0].params["configuration"]["historyLength"] == 0
    assert (state(task), task.status.message.parts[0].text) == (getattr(t, ending), "only here")

"""For any script of events, breaks and stale reads, the caller gets each chunk once and one ending."""

import json
from collections import defaultdict

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.task.fold import Fold
from tests.support.calls import chunks, client, collect, running, state, texts
from tests.support.following import FOLLOWERS, check_stream, following
from tests.support.scripted import scripted

IDS = {"taskId": "t", "contextId": "c"}
# Few letters, so that chunks often repeat each other.
pieces = st.lists(
    st.tuples(st.sampled_from(["one", "two"]), st.text("aé", min_size=1, max_size=3)), min_size=1, max_size=8
)
connections = st.fixed_dictionaries(
    {
        "lag": st.integers(0, 4),
        "events": st.integers(0, 3),
        "missed": st.integers(0, 2),
        "end": st.sampled_from(["closes", "drops", "half an event", "error", "refused"]),
        "joined": st.booleans(),
    }
)


class Unreliable:
    """Does some work at each request, and answers by the script. When that has run out, it behaves."""

    def __init__(self, work, ending, script, typed):
        self.work = work
        self.ending = ending
        self.script = list(script)
        self.typed = typed
        self.done = 0
        self.sends = 0
        self.refused = False

    def status(self, done):
        name = self.ending if done > len(self.work) else "WORKING"
        said = {"message": {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "end"}]}}
        return {"state": f"TASK_STATE_{name}"} | (said if done > len(self.work) else {})

    def snapshot(self, done, joined=False):
        artifacts = defaultdict(list)
        for name, text in self.work[:done]:
            artifacts[name].append(text)
        listed = [
            {"artifactId": name, "parts": [{"text": text} for text in (["".join(parts)] if joined else parts)]}
            for name, parts in artifacts.items()
        ]
        return {"id": "t", "contextId": "c", "status": self.status(done), "artifacts": listed}

    def event(self, index):
        if index == len(self.work):
            return {"statusUpdate": IDS | {"status": self.status(index + 1)}}
        name, text = self.work[index]
        append = any(earlier == name for earlier, _ in self.work[:index])
        return {"artifactUpdate": IDS | {"artifact": {"artifactId": name, "parts": [{"text": text}]}, "append": append}}

    async def handle(self, request, body):
        method = body["method"]
        sending = method == "SendStreamingMessage"
        self.sends += sending
        if not (sending or (body["params"].get("id") == "t" and method in ("GetTask", "SubscribeToTask"))):
            data = e.TaskNotFoundError().wire_details() if self.typed else None
            return web.json_response({"error": {"code": -32001, "data": data}})
        behaves = {"lag": 0, "events": 99, "missed": 99, "end": "closes", "joined": False}
        step = self.script.pop(0) if self.script else behaves
        self.refused = step["end"] == "refused" and not (sending or self.refused)
        if self.refused:
            return web.Response(status=503)
        if method == "GetTask":
            self.done += 1 + step["missed"]
            return web.json_response({"result": self.snapshot(max(self.done - step["lag"], 0), step["joined"])})
        return await self.stream(request, step)

    async def stream(self, request, step):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        start = max(self.done - step["lag"], 0)
        end = min(start + step["events"], len(self.work) + 1)
        shown = start + step.get("ahead", 0)
        for result in [{"task": self.snapshot(shown, step["joined"])}, *map(self.event, range(start, end))]:
            await response.write(f"data: {json.dumps({'result': result})}\n\n".encode())
        self.done = max(self.done, end, shown) + step["missed"]
        if step["end"] == "half an event":
            await response.write(b'data: {"result": {"artif')
        elif step["end"] == "error":
            error = {"code": -32603, "data": e.UnavailableError().wire_details()}
            await response.write(f"data: {json.dumps({'error': error})}\n\n".encode())
        elif step["end"] == "drops":
            request.transport.close()
        return response


@pytest.mark.parametrize("follower", FOLLOWERS)
@settings(max_examples=25)
@given(
    work=pieces,
    ending=st.sampled_from(["COMPLETED", "FAILED", "INPUT_REQUIRED"]),
    script=st.lists(connections, min_size=1, max_size=4),
    trusted=st.booleans(),
)
@pytest.mark.slow
async def test_each_chunk_arrives_once_and_there_is_one_ending(follower, work, ending, script, trusted):
    unreliable = Unreliable(work, ending, script, trusted)
    async with scripted("1.0") as agent:
        agent.answer_with = unreliable.handle
        async with following(agent.url, follower) as remote:
            events = await remote.stream("go")
    check_stream(events)
    told = defaultdict(str)
    for event in events:
        for artifact in (*event.task.artifacts, event.artifact_update.artifact):
            if artifact.parts:
                told[artifact.artifact_id] += "".join(part.text for part in artifact.parts)
    assert told == {name: "".join(text for other, text in work if other == name) for name, _ in work}
    assert (t.TaskState.Name(state(events[-1])), unreliable.sends) == (f"TASK_STATE_{ending}", 1)


def connection(events, ahead=0):
    return {"lag": 0, "ahead": ahead, "events": events, "missed": 0, "end": "closes", "joined": False}


async def told_by(unreliable, follower):
    async with scripted("1.0") as agent:
        agent.answer_with = unreliable.handle
        async with following(agent.url, follower) as remote:
            events = await remote.stream("go")
    check_stream(events)
    return "".join(texts(*events))


@pytest.mark.parametrize("follower", FOLLOWERS)
@pytest.mark.parametrize("text", ["abcdefgh", "aaaaabab"])
@pytest.mark.parametrize(("before", "ahead"), [(0, 1), (2, 1), (2, 4)])
async def test_chunks_that_a_subscriptions_first_task_has_already_are_not_told_again(follower, text, before, ahead):
    script = [connection(before), connection(ahead + 1, ahead)]
    unreliable = Unreliable([("one", letter) for letter in text], "COMPLETED", script, typed=True)
    assert await told_by(unreliable, follower) == text


async def test_an_agent_that_says_the_same_over_and_over_is_believed_at_the_fourth_subscription():
    script = [connection(1)] * 4 + [connection(99), connection(0)]
    unreliable = Unreliable([("one", ".")] * 20, "COMPLETED", script, typed=True)
    assert await told_by(unreliable, "client") == "." * 20
    assert unreliable.script == [connection(0)]


@pytest.mark.parametrize(
    ("dialect", "store", "folds"),
    [("1.0", None, 0), ("0.3", None, 0), ("1.0", "memory", 1), ("0.3", "memory", 1)],
)
async def test_a_bridged_chunk_is_folded_once_with_a_store_and_never_without(
    demo_server, monkeypatch, dialect, store, folds
):
    folded = []
    apply_artifact = Fold.apply_artifact

    def counting(fold, update):
        folded.extend(part.text for part in update.artifact.parts if part.text)
        apply_artifact(fold, update)

    monkeypatch.setattr(Fold, "apply_artifact", counting)
    async with running(demo_server.url, dialect=dialect, store=store) as bridge, client(bridge) as calls:
        assert texts(*await collect(calls.stream("chunks 20"))) == chunks(20)
    assert folded == chunks(20) * folds

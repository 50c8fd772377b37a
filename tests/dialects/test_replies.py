"""An agent's reply reads as the same 1.0 message, however it mixes the generations' spellings."""

import re

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.dialects.replies import ReplyReader
from a2a_grpc_bridge.dialects.spellings import Spelling
from tests.support.calls import client, collect, running, state, texts
from tests.support.scripted import old_task, scripted
from tests.support.strategies import messages, value_of, within

KINDS = {"task": "task", "message": "message", "statusUpdate": "status-update", "artifactUpdate": "artifact-update"}


class Speller:
    """Writes 1.0's JSON again, and picks a generation anew for each thing in it."""

    def __init__(self, chance, old_proto):
        self.pick = lambda *choices: chance.choice(choices)
        self.old_proto = old_proto

    def keys(self, members):
        return {self.pick(key, re.sub("[A-Z]", lambda m: f"_{m[0].lower()}", key)): members[key] for key in members}

    def part(self, part):
        tag = self.pick("kind", "type", None)
        rest = {key: part[key] for key in part.keys() & {"metadata"}}
        if "raw" in part or "url" in part:
            if not tag and self.pick(True, False):
                return self.keys(part)
            names = self.pick({"raw": "bytes", "url": "uri"}, {"raw": "fileWithBytes", "url": "fileWithUri"})
            names |= {"mediaType": "mimeType", "filename": "name"}
            file = self.keys({names[key]: part[key] for key in part.keys() & names.keys()})
            return rest | {"file": file} | ({tag: "file"} if tag else {})
        if tag:
            return self.keys(part) | {tag: "text" if "text" in part else "data"}
        return self.keys(part | {"data": {"data": part["data"]}} if self.old_proto and "data" in part else part)

    def message(self, message):
        parts = [self.part(part) for part in message.pop("parts", ())]
        message["role"] = self.pick(message["role"], message["role"][5:].lower(), message["role"][5:])
        return self.keys(message) | {self.pick("parts", "content") if self.old_proto else "parts": parts}

    def artifact(self, artifact):
        return self.keys(artifact | {"parts": [self.part(part) for part in artifact.get("parts", ())]})

    def status(self, status):
        name = self.pick(status["state"], status["state"].replace("CANCELED", "CANCELLED"))
        short = name.removeprefix("TASK_STATE_")
        status["state"] = self.pick(name, short, short.lower(), short.lower().replace("_", "-"))
        if "message" in status:
            status[self.pick("message", "update") if self.old_proto else "message"] = self.message(
                status.pop("message")
            )
        return status

    def event(self, event):
        ((payload, body),) = event.items()
        if payload == "message":
            body = self.message(body)
        else:
            for key, spell in (("status", self.status), ("artifact", self.artifact)):
                if key in body:
                    body[key] = spell(body[key])
            for key, spell in (("history", self.message), ("artifacts", self.artifact)):
                if key in body:
                    body[key] = [spell(item) for item in body[key]]
            body = self.keys(body)
        wrapped = self.keys({self.pick("message", "msg") if payload == "message" else payload: body})
        return self.pick(wrapped, body, body | {"kind": KINDS[payload]}, wrapped | {"kind": KINDS[payload]})


def complete(event):
    """Gives an event the members that every generation requires."""
    body = getattr(event, event.WhichOneof("payload"))
    if not isinstance(body, t.Message):
        name = "id" if isinstance(body, t.Task) else "task_id"
        setattr(body, name, getattr(body, name) + "t")
        (body.artifact if isinstance(body, t.TaskArtifactUpdateEvent) else body.status).SetInParent()
    for inner in within(event):
        if isinstance(inner, t.Message):
            inner.role = inner.role or t.ROLE_AGENT
        elif isinstance(inner, t.TaskStatus):
            inner.state = inner.state or t.TASK_STATE_CANCELED
        elif isinstance(inner, t.Artifact):
            inner.artifact_id += "a"
    return event


def read(result, asked=Spelling.CURRENT, notice=lambda repair: None):
    return ReplyReader(asked, notice).event(orjson.loads(orjson.dumps(result)))


@settings(max_examples=150, derandomize=True)
@given(messages(t.StreamResponse).map(complete), st.randoms(use_true_random=True), st.sampled_from(Spelling))
def test_any_mix_of_spellings_reads_as_the_same_event(event, chance, asked):
    for _ in range(5):
        spelled = Speller(chance, asked is Spelling.OLD_PROTO).event(codec.encode(event))
        assert read(spelled, asked) == event, spelled


@settings(max_examples=60, derandomize=True)
@given(messages(t.StreamResponse).map(complete))
def test_a_correct_reply_is_read_as_it_is_with_no_repair(event):
    assert read(codec.encode(event), notice=pytest.fail) == event


def test_data_inside_data_is_unwrapped_only_where_the_old_proto_has_shown_itself():
    part = {"data": {"data": {"a": 1}}}
    assert read({"message": {"parts": [part]}}).message.parts[0].data == value_of({"data": {"a": 1}})
    task = {"id": "t", "history": [{"content": [part]}], "artifacts": [{"artifactId": "a", "parts": [part]}]}
    task = read({"task": task}).task
    assert task.history[0].parts == task.artifacts[0].parts == [t.Part(data=value_of({"a": 1}))]


@pytest.mark.parametrize(
    "result",
    [
        {"kind": "usage", "taskId": "t", "status": {"state": "completed"}},
        {"type": "tool_call", "id": "call-1", "status": "completed"},
        {"type": "log", "message": {"level": "info"}},
        {"usage": {"tokens": 3}},
        {"message": "keep-alive"},
        {"status": "ok"},
        {},
        "ping",
        None,
    ],
)
def test_an_event_of_an_unknown_kind_is_skipped_and_as_the_only_reply_is_an_error(result):
    assert read(result) is None
    with pytest.raises(e.InvalidAgentResponseError, match="no task and no message"):
        ReplyReader(Spelling.CURRENT, lambda repair: None).result(s.SEND, result)


def test_an_event_that_calls_itself_an_error_is_not_skipped():
    with pytest.raises(e.A2AError, match="out of tokens"):
        read({"kind": "error", "message": "out of tokens"})


@pytest.mark.parametrize("operation", [s.SEND, s.GET, s.CANCEL])
@pytest.mark.parametrize(
    "result",
    [
        {"task": {"id": "t", "status": {"state": "TASK_STATE_CANCELLED"}}},
        {"id": "t", "status": "canceled"},
        {"id": "t", "status": {"state": "canceled", "timestamp": "yesterday"}},
        {"kind": "status-update", "taskId": "t", "status": {"state": "canceled"}, "final": True},
    ],
)
def test_a_task_is_read_wrapped_or_bare_whatever_was_asked(operation, result):
    reply = ReplyReader(Spelling.CURRENT, lambda repair: None).result(operation, orjson.loads(orjson.dumps(result)))
    assert (reply.task if operation is s.SEND else reply) == t.Task(id="t", status={"state": t.TASK_STATE_CANCELED})


def test_artifacts_without_ids_do_not_replace_each_other_and_a_read_names_them_as_the_stream_did():
    reader = ReplyReader(Spelling.CURRENT, pytest.fail)
    updates = [{"taskId": "t", "artifact": {"parts": [{"text": text}]}, "append": text == "c"} for text in "abc"]
    streamed = [reader.event({"artifactUpdate": update}).artifact_update.artifact.artifact_id for update in updates]
    task = reader.result(s.GET, {"id": "t", "artifacts": [{"parts": [{"text": "a"}]}, {"parts": [{"text": "bc"}]}]})
    one, two = (artifact.artifact_id for artifact in task.artifacts)
    assert (streamed, one != two) == ([one, two, two], True)


async def test_a_stream_that_changes_generation_and_has_unknown_events_reaches_the_caller_whole():
    async def stream(params):
        yield {"kind": "usage", "tokens": 0}
        yield {"task": {"id": "t1", "contextId": "c1", "status": {"state": "TASK_STATE_WORKING"}}}
        yield {"kind": "artifact-update", "taskId": "t1", "artifact": old_task("working", "a")["artifacts"][0]}
        yield {"kind": "usage", "tokens": 1}
        yield {"status_update": {"task_id": "t1", "status": {"state": "completed"}}}

    async with scripted("1.0") as agent, running(agent.url) as bridge, client(bridge) as calls:
        agent.methods["SendStreamingMessage"] = stream
        events = await collect(calls.stream("hi"))
    assert (texts(*events), state(events[-1])) == (["a"], t.TASK_STATE_COMPLETED)

"""A real agent behind either kind of bridge: what it cannot do, and the checks that all such agents share."""

import asyncio
import base64
import tempfile
from contextlib import asynccontextmanager
from dataclasses import dataclass

import pytest

from a2a_grpc import errors as e
from a2a_grpc import types as t
from tests.support.calls import Calls, client, collect, running, state

KINDS = ("plain", "stored")
BINARY = b"\xfb\xff\x00\x01"  # What an agent sends for `file`.


@dataclass(frozen=True)
class Limit:
    """Something that a framework cannot do, as seen on its own wire."""

    agents: tuple[str, ...]
    ability: str
    reason: str
    kinds: tuple[str, ...] = KINDS  # A store makes up for some.


LIMITS = [
    Limit(("pya2a",), "cancel", "it does not know a task while that runs", ("plain",)),
    Limit(("agno3",), "ask", "it has no state for waiting, and ignores a message's task id"),
    Limit(("agno3",), "send bytes", "it passes on only those of a run's files that have a URL"),
    Limit(("agno3",), "echo files", "a run's own input is never part of its output"),
    Limit(("agno3",), "keep ids", "each read gives its messages and artifacts new ids", ("plain",)),
    Limit(("langgraph016",), "echo data", "a data part becomes the graph's input, and no part of a message"),
    Limit(("langgraph016",), "recall a question", "GetTask leaves out the artifact that holds it", ("plain",)),
    Limit(("js03grpc", "js03rest"), "name files", "its protobuf schema has no field for a file's name"),
    Limit(("js03grpc",), "keep null", "it reads a null in a data part as the number 0"),
    Limit(("java03",), "report a crash", "its stream may close cleanly, and the task stays working"),
    Limit(
        ("sdk03", "sdk02", "sdk03rest", "js03grpc", "js03rest", "java03"),
        "recall a crash",
        "an exception leaves its own copy of the task running",
        ("plain",),
    ),
]


def can(name, kind, ability):
    limits = [limit for limit in LIMITS if limit.ability == ability]
    assert limits, f"no agent lacks {ability!r}"
    return not any(name in limit.agents and kind in limit.kinds for limit in limits)


class Bridged(Calls):
    """Calls over gRPC to `server`, a bridge of one `kind` in front of the agent called `name`."""

    def __init__(self, service, server, name, kind):
        super().__init__(service)
        self.server = server
        self.name = name
        self.kind = kind

    def can(self, ability):
        return can(self.name, self.kind, ability)


@asynccontextmanager
async def bridged(upstream, kind, **options):
    """A bridge in this process, in front of a `RealAgent`."""
    with tempfile.TemporaryDirectory() as folder:
        if kind == "stored":
            options["store"] = f"sqlite:{folder}/tasks"
        async with running(upstream.url, **options) as server, client(server) as calls:
            yield Bridged(calls.service, server, upstream.name, kind)
    assert "not recorded" not in upstream.output


def text_of(parts):
    return "".join(part.text for part in parts)


def answer_parts(*things):
    """Where a caller looks for the answer in a task, or in a stream's events: the artifacts, else the last status."""
    artifacts = {}
    status = t.TaskStatus()
    for thing in things:
        event = t.StreamResponse(task=thing) if isinstance(thing, t.Task) else thing
        match event.WhichOneof("payload"):
            case "task":
                status = event.task.status
                artifacts = {artifact.artifact_id: list(artifact.parts) for artifact in event.task.artifacts}
                assert len(artifacts) == len(event.task.artifacts), "two artifacts have one id"
            case "status_update":
                status = event.status_update.status
            case "artifact_update":
                artifact = event.artifact_update.artifact
                earlier = artifacts[artifact.artifact_id] if event.artifact_update.append else []
                artifacts[artifact.artifact_id] = [*earlier, *artifact.parts]
    return [part for parts in artifacts.values() for part in parts] or list(status.message.parts)


def answer(*things):
    return text_of(answer_parts(*things))


async def check_files_both_ways(agent):
    """An echo would hide an encoding that is wrong in both directions, so each is checked by itself.

    The agent's file comes first: on the protobuf bindings of 0.3, only that shows how it encodes bytes.
    """
    task = await agent.send("file")
    for parts in (
        answer_parts(task),
        answer_parts(await agent.get(task.id)),
        answer_parts(*await collect(agent.stream("file"))),
    ):
        if agent.can("send bytes"):
            assert parts == [t.Part(raw=BINARY, media_type="application/octet-stream")]
        else:
            assert [part.url for part in parts if not part.text] == ["https://example.com/f.jpg"]
    for content in (bytes(range(256)), b"abcd1234"):  # The second is base64 as it stands.
        described = await agent.send("describe", t.Part(raw=content, media_type="application/pdf"))
        assert answer(described) == base64.b64encode(content).decode()


async def check_watch_and_cancel(agent):
    async with asyncio.timeout(20):  # The task takes 30.
        task = await agent.start("slow")
        assert state(await agent.get(task.id)) in (t.TASK_STATE_SUBMITTED, t.TASK_STATE_WORKING)
        watching = agent.subscribe(task.id)
        assert (await anext(watching)).task.id == task.id
        if not agent.can("cancel"):
            with pytest.raises(e.TaskNotCancelableError, match="cannot cancel"):
                await agent.cancel(task.id)
            await watching.aclose()
            return
        assert state(await agent.cancel(task.id)) == t.TASK_STATE_CANCELED
        assert state((await collect(watching))[-1]) == t.TASK_STATE_CANCELED
    assert state(await agent.get(task.id)) == t.TASK_STATE_CANCELED


async def check_unknown_task(agent):
    for attempt in (
        lambda: agent.get("nobody"),
        lambda: agent.cancel("nobody"),
        lambda: agent.send("hello", task=t.Task(id="nobody")),
        lambda: collect(agent.subscribe("nobody")),
    ):
        with pytest.raises(e.TaskNotFoundError) as raised:
            await attempt()
        assert raised.value.typed


async def crash(agent, how):
    """Makes the agent raise, and returns the task's id and last status."""
    if how == "send":
        task = await agent.send("fail")
        return task.id, task.status
    if how == "stream":
        events = await collect(agent.stream("fail"))
    else:
        task = await agent.start("fail")
        try:
            events = await collect(agent.subscribe(task.id))
        except e.UnsupportedOperationError:  # It has failed already.
            return task.id, (await agent.get(task.id)).status
    last = events[-1]
    return events[0].task.id, last.task.status if last.HasField("task") else last.status_update.status


async def check_reports_a_crash(agent, how):
    try:
        async with asyncio.timeout(20):
            task_id, status = await crash(agent, how)
    except e.InternalError:
        return
    assert status.state == t.TASK_STATE_FAILED
    if agent.can("recall a crash"):
        assert state(await agent.get(task_id)) == t.TASK_STATE_FAILED

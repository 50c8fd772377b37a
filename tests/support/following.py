"""The three users of the follower behind one face, and the rules that the stream of each must keep."""

import asyncio
from contextlib import asynccontextmanager

from a2a_grpc import types as t
from a2a_grpc.task.states import STOPPED
from a2a_grpc_bridge import connect
from tests.support.calls import client, collect, request, running, state

FOLLOWERS = ("client", "plain bridge", "stored bridge")


class ThroughBridge:
    def __init__(self, calls):
        self.calls = calls

    async def stream(self, text, task=None):
        return await collect(self.calls.stream(text, task=task))

    async def send(self, text, task=None):
        response = await asyncio.wait_for(
            self.calls.service.send_message(request(text, task=task), self.calls.call()), 30
        )
        return [as_event(response.task if response.HasField("task") else response.message)]


class ThroughClient:
    def __init__(self, remote):
        self.remote = remote

    async def stream(self, text, task=None):
        return [update.event for update in await collect(self.remote.stream(text, task_id=task.id if task else ""))]

    async def send(self, text, task=None):
        result = await self.remote.send(text, task_id=task.id if task else "", timeout=30)
        return [as_event(result.task or result.message)]


def as_event(reply):
    return t.StreamResponse(task=reply) if isinstance(reply, t.Task) else t.StreamResponse(message=reply)


@asynccontextmanager
async def following(url, follower):
    if follower == "client":
        async with connect(url) as remote:
            yield ThroughClient(remote)
    else:
        async with (
            running(url, store="memory" if follower == "stored bridge" else None) as server,
            client(server) as calls,
        ):
            yield ThroughBridge(calls)


def check_stream(events):
    """One Message; or a Task, then updates to it, of which only the last stops it."""
    first, *rest = events
    if first.HasField("message"):
        assert not rest and first.message.message_id and first.message.role == t.ROLE_AGENT
        return
    assert first.task.id and state(first)
    assert [state(event) in STOPPED for event in events] == [False] * len(rest) + [True]
    artifacts = {artifact.artifact_id for artifact in first.task.artifacts}
    for event in rest:
        update = getattr(event, event.WhichOneof("payload"))
        assert (update.task_id, update.context_id) == (first.task.id, first.task.context_id)
        if event.HasField("artifact_update"):
            assert update.artifact.artifact_id and update.artifact.parts
            assert update.artifact.artifact_id in artifacts or not update.append
            artifacts.add(update.artifact.artifact_id)

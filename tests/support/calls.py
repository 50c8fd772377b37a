"""Short ways to call a service in a test."""

import asyncio
import inspect
import uuid
from contextlib import asynccontextmanager

import pytest
from yarl import URL

from a2a_grpc import Call
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.limits import Limits
from a2a_grpc.transport.client import GrpcClient
from a2a_grpc.transport.file_form import FileForm
from a2a_grpc_bridge import serving
from a2a_grpc_bridge.dialects import JSONRPC
from a2a_grpc_bridge.remote.bindings import JsonRpcClient, RestClient
from a2a_grpc_bridge.remote.bindings.rest import Rest03Client
from a2a_grpc_bridge.remote.habits import Noticed
from a2a_grpc_bridge.remote.http.peer import HttpPeer

CURRENT = ("grpc", "1.0", "http+json")
OLDER = ("grpc-0.3", "0.3", "http+json-0.3", "0.2", "0.1")


def running(agent, **options):
    """Serves an agent in this process, on free ports and in memory; or bridges to an address, with no store."""
    store = {} if isinstance(agent, str) or agent is None else {"store": "memory"}
    return serving(agent, **{"grpc": "127.0.0.1:0", "http": "127.0.0.1:0", "grace": 0} | store | options)


class NoRepairs(Noticed):
    def add(self, repair):
        raise AssertionError(f"the server's reply needed a repair: {repair}")


@asynccontextmanager
async def client(server, dialect="grpc", headers=None, tls=None):
    """A `Calls` that speaks one dialect to a server, with no repairs to hide what the server does."""
    if dialect.startswith("grpc"):
        service = closer = GrpcClient(server.grpc, tls, version="0.3" if dialect == "grpc-0.3" else "1.0")
    else:
        closer, url = HttpPeer(Limits().max_message_size, tls), URL(server.url)
        if dialect == "http+json":
            service = RestClient(closer, url, NoRepairs())
        elif dialect == "http+json-0.3":
            service = Rest03Client(closer, url, FileForm("base64"), NoRepairs())
        else:
            service = JsonRpcClient(closer, url, JSONRPC[dialect], NoRepairs())
    try:
        yield Calls(service, headers)
    finally:
        await closer.close()


def request(*parts, task=None, context_id="", tenant="", message_id=None, **configuration):
    """A send. Parts are text, `Part`s or their fields; `task` is the one to answer."""
    parts = [t.Part(text=part) if isinstance(part, str) else part for part in parts]
    message = t.Message(message_id=message_id or str(uuid.uuid4()), role=t.ROLE_USER, parts=parts)
    message.context_id, message.task_id = context_id, task.id if task else ""
    return t.SendMessageRequest(tenant=tenant, message=message, configuration=configuration or None)


class Calls:
    """Wraps any `A2AService`."""

    def __init__(self, service, headers=None):
        self.service = service
        self.headers = headers or {}

    def call(self, **fields):
        return Call(**{"headers": self.headers} | fields)

    def _sending(self):
        # Only the 0.1 dialect sends the id.
        return self.call(new_task_id=str(uuid.uuid4()) if isinstance(self.service, JsonRpcClient) else "")

    async def send(self, *parts, **options):
        return (await self.service.send_message(request(*parts, **options), self._sending())).task

    async def start(self, *parts, **options):
        return await self.send(*parts, return_immediately=True, **options)

    def stream(self, *parts, **options):
        return self.service.send_streaming_message(request(*parts, **options), self._sending())

    async def get(self, id, **fields):
        return await self.service.get_task(t.GetTaskRequest(id=id, **fields), self.call())

    async def list(self, **fields):
        return await self.service.list_tasks(t.ListTasksRequest(**fields), self.call())

    async def cancel(self, id, **fields):
        return await self.service.cancel_task(t.CancelTaskRequest(id=id, **fields), self.call())

    def subscribe(self, id, **fields):
        return self.service.subscribe_to_task(t.SubscribeToTaskRequest(id=id, **fields), self.call())


async def collect(events, seconds=30):
    async with asyncio.timeout(seconds):
        return [event async for event in events]


async def check_allows_only_reads(agent, task):
    with pytest.raises(e.TaskNotCancelableError):
        await agent.cancel(task.id)
    with pytest.raises(e.UnsupportedOperationError):
        await agent.send("again", task=task)
    with pytest.raises(e.UnsupportedOperationError):
        await collect(agent.subscribe(task.id))
    assert await agent.get(task.id) == task


async def eventually(condition, seconds=30):
    """Waits until a function, async or not, returns something true, and returns that."""
    async with asyncio.timeout(seconds):
        while True:
            result = condition()
            if result := await result if inspect.isawaitable(result) else result:
                return result
            await asyncio.sleep(0.02)


def nested(levels, **leaf):
    """A data part with the fields of a `Value` at the bottom of so many objects."""
    part = t.Part()
    value = part.data
    for _ in range(levels):
        value = value.struct_value.fields["a"]
    value.MergeFrom(type(value)(**leaf))
    return part


def texts(*things):
    """The texts of the artifacts in tasks and events, in order."""
    artifacts = []
    for thing in things:
        is_task = isinstance(thing, t.Task)
        artifacts += thing.artifacts if is_task else [*thing.task.artifacts, thing.artifact_update.artifact]
    return [part.text for artifact in artifacts for part in artifact.parts if part.text]


def state(event):
    """The state that a task or an event shows; 0 for an artifact."""
    if isinstance(event, t.Task):
        return event.status.state
    return event.task.status.state or event.status_update.status.state


def chunks(count):
    """What the demo agent writes for `chunks N`."""
    return [f"{index:015d} " for index in range(count)]

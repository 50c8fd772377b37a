"""Runs an agent in your own tests, with the real engine and validation, and no socket."""

from collections.abc import Iterable
from contextlib import AsyncExitStack
from typing import Any, Self

from a2a_grpc import types as t
from a2a_grpc.engine.agent import Agent
from a2a_grpc.engine.engine import Engine
from a2a_grpc.engine.resources import resources_of
from a2a_grpc.guard import Guarded
from a2a_grpc.limits import Limits
from a2a_grpc.service import ANONYMOUS, A2AService, Borrowing, Call, Caller, Stream
from a2a_grpc.store.memory import MemoryStore
from a2a_grpc.values import fill_part, new_id, read_value, text_of

__all__ = ["LocalAgent", "artifact_data", "artifact_text"]


class LocalAgent:
    """`async with LocalAgent(my_agent) as agent:`. An executor's exception is logged, and fails its task."""

    service: A2AService
    """All eleven operations, for what the methods below leave out."""

    def __init__(self, agent: Agent, *, caller: Caller = ANONYMOUS, extensions: Iterable[str] = ()) -> None:
        self._agent = agent
        self._caller = caller
        self._extensions = tuple(extensions)

    async def __aenter__(self) -> Self:
        limits = Limits()
        self._opened = AsyncExitStack()
        resources = await self._opened.enter_async_context(resources_of(self._agent))
        self._engine = Engine(self._agent, MemoryStore(), limits, resources=resources)
        self._opened.push_async_callback(self._engine.close)
        self.service = Borrowing(Guarded(self._engine, limits))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._opened.aclose()

    def _call(self) -> Call:
        return Call(caller=self._caller, extensions=self._extensions)

    async def send(
        self, *content: object, task: t.Task | None = None, context_id: str = "", wait: bool = True
    ) -> t.Task | t.Message:
        """Sends plain values, as an answer to `task` if that is given."""
        request = _request(content, task, context_id)
        request.configuration.return_immediately = not wait
        response = await self.service.send_message(request, self._call())
        return response.message if response.HasField("message") else response.task

    def stream(self, *content: object, task: t.Task | None = None, context_id: str = "") -> Stream:
        return self.service.send_streaming_message(_request(content, task, context_id), self._call())

    async def get(self, task: t.Task) -> t.Task:
        return await self.service.get_task(t.GetTaskRequest(id=task.id), self._call())

    async def cancel(self, task: t.Task) -> t.Task:
        return await self.service.cancel_task(t.CancelTaskRequest(id=task.id), self._call())


def _request(content: Iterable[object], task: t.Task | None, context_id: str) -> t.SendMessageRequest:
    message = t.Message(message_id=new_id(), role=t.ROLE_USER, task_id=task.id if task else "", context_id=context_id)
    for item in content:
        fill_part(message.parts.add(), item, exact=True)
    return t.SendMessageRequest(message=message)


def artifact_text(task: t.Task) -> str:
    """The text of a task's artifacts: chunks run together, and artifacts on lines of their own."""
    return "\n".join(filter(None, (text_of(artifact.parts, "") for artifact in task.artifacts)))


def artifact_data(task: t.Task) -> list[Any]:
    """The data parts of a task's artifacts, as plain Python."""
    return [read_value(part.data) for artifact in task.artifacts for part in artifact.parts if part.HasField("data")]

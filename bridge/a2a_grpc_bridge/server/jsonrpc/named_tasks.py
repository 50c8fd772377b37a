"""A2A 0.1's send, where the caller names the task: the same request may begin it, answer it or repeat."""

import asyncio
from collections.abc import AsyncIterator, Hashable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from typing import Any
from weakref import WeakValueDictionary

from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.errors import InvalidParamsError, TaskNotFoundError, UnsupportedOperationError
from a2a_grpc.task.events import cut_history
from a2a_grpc.task.states import RUNNING, STOPPED, WAITING
from a2a_grpc.transport.handler import AsOne
from a2a_grpc.values import digest
from a2a_grpc_bridge.dialects.v01 import MESSAGE_ID_PREFIX

# Sends that are under way, so that a copy which arrives meanwhile is not mistaken for a new one.
_SENDING: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()


def _check_is_ours(task: t.Task, request: t.SendMessageRequest, call: s.Call) -> None:
    """Of two different sends that begin one task at the same moment, only one is run."""
    if call.new_task_id and task.history and not request.configuration.HasField("history_length"):
        opening = task.history[0]
        sent = request.message
        other = opening.message_id != sent.message_id and opening.message_id.startswith(MESSAGE_ID_PREFIX)
        if other and opening.parts != sent.parts:
            raise UnsupportedOperationError("another message has just begun a task with this id")


class NamedTasks(s.Dispatcher):
    def __init__(self, service: s.A2AService, request_id: str, as_one: AsOne) -> None:
        self._as_one = as_one
        self._service = service
        self._request_id = request_id

    @asynccontextmanager
    async def _sending(self, request: t.SendMessageRequest, call: s.Call) -> AsyncIterator[t.Task | None]:
        """Gives the task if the request is a repeat. Otherwise readies it for a 1.0 service."""
        message = request.message
        if not message.task_id:
            raise InvalidParamsError.at("id" if request.HasField("message") else "message", "is required")
        content = digest(message.task_id, *(part.SerializeToString(deterministic=True) for part in message.parts))
        if message.message_id == MESSAGE_ID_PREFIX:
            message.message_id += digest(content, self._request_id)
        lock = _SENDING.setdefault((id(self._service), request.tenant, call.caller.name, content), asyncio.Lock())
        overlaps = lock.locked()
        async with lock:
            yield await self._repeated(request, call, overlaps)

    async def _repeated(self, request: t.SendMessageRequest, call: s.Call, overlaps: bool) -> t.Task | None:
        message = request.message
        try:
            task = await self._service.get_task(t.GetTaskRequest(tenant=request.tenant, id=message.task_id), call)
        except TaskNotFoundError:
            call.new_task_id = message.task_id
            message.task_id = ""
            return None
        said = [earlier for earlier in task.history if earlier.role == t.ROLE_USER]
        same = [earlier.message_id for earlier in said if earlier.parts == message.parts]
        # Two questions may well get the same answer. That is a repeat only under the same request id.
        if same and (overlaps or task.status.state not in WAITING or len(said) == 1 or message.message_id in same):
            return task
        message.context_id = ""  # Many 0.1 clients make up a session for each request.
        return None

    async def _rejoin(self, task: t.Task, tenant: str, call: s.Call) -> s.Stream:
        if task.status.state in RUNNING:
            with suppress(UnsupportedOperationError):  # It has just finished.
                request = t.SubscribeToTaskRequest(tenant=tenant, id=task.id)
                async with aclosing(self._service.subscribe_to_task(request, call)) as events:
                    async for event in events:
                        yield event
                        if STOPPED & {event.task.status.state, event.status_update.status.state}:
                            return
            task = await self._service.get_task(t.GetTaskRequest(tenant=tenant, id=task.id), call)
        yield t.StreamResponse(task=task)

    async def unary(self, operation: s.AnyOperation, request: Any, call: s.Call) -> Any:
        if operation is not s.SEND:
            return await operation.on(self._service, request, call)
        with self._as_one(operation, call):
            return await self._send(request, call)

    async def _send(self, request: t.SendMessageRequest, call: s.Call) -> t.SendMessageResponse:
        async with self._sending(request, call) as task:
            if task is None:
                response = await self._service.send_message(request, call)
                _check_is_ours(response.task, request, call)
                return response
        async for _ in self._rejoin(task, request.tenant, call):
            pass
        task = await self._service.get_task(t.GetTaskRequest(tenant=request.tenant, id=task.id), call)
        return t.SendMessageResponse(task=cut_history(task, request.configuration))

    async def stream(self, operation: s.AnyOperation, request: Any, call: s.Call) -> s.Stream:
        with self._as_one(operation, call):
            async with aclosing(self._stream(operation, request, call)) as events:
                async for event in events:
                    yield event

    async def _stream(self, operation: s.AnyOperation, request: Any, call: s.Call) -> s.Stream:
        async with AsyncExitStack() as stack:
            task = await stack.enter_async_context(self._sending(request, call)) if operation is s.STREAM else None
            events = self._rejoin(task, request.tenant, call) if task else operation.on(self._service, request, call)
            async with aclosing(events):
                event = await anext(events, None)
                if event is None:
                    return
                await stack.aclose()  # From here on, a repeat finds this message in the task.
                _check_is_ours(event.task, request, call)
                yield event
                async for event in events:
                    yield event

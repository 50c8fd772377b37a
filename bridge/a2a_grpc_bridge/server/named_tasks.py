"""A2A 0.1's send, where the caller names the task: the same request may begin it, answer it or repeat."""

from contextlib import aclosing, suppress
from typing import Any

from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.engine.state import RUNNING, STOPPED, WAITING, cut_history
from a2a_grpc.errors import InvalidParamsError, TaskNotFoundError, UnsupportedOperationError
from a2a_grpc.values import digest
from a2a_grpc_bridge.dialects.v01 import MESSAGE_ID_PREFIX


class NamedTasks(s.Dispatcher):
    def __init__(self, service: s.A2AService, request_id: str) -> None:
        self._service = service
        self._request_id = request_id

    async def _repeated(self, request: t.SendMessageRequest, call: s.Call) -> t.Task | None:
        """Returns the task if the request is a repeat. Otherwise readies it for a 1.0 service."""
        message = request.message
        if not message.task_id:
            raise InvalidParamsError.at("id", "is required")
        if message.message_id == MESSAGE_ID_PREFIX:
            parts = (part.SerializeToString(deterministic=True) for part in message.parts)
            message.message_id += digest(message.task_id, self._request_id, *parts)
        try:
            task = await self._service.get_task(t.GetTaskRequest(tenant=request.tenant, id=message.task_id), call)
        except TaskNotFoundError:
            call.new_task_id, message.task_id = message.task_id, ""
            return None
        said = [earlier for earlier in task.history if earlier.role == t.ROLE_USER]
        same = [earlier.message_id for earlier in said if earlier.parts == message.parts]
        # Two questions may well get the same answer. That is a repeat only under the same request id.
        if same and (task.status.state not in WAITING or len(said) == 1 or message.message_id in same):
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
        if operation is not s.SEND or not (task := await self._repeated(request, call)):
            return await operation.on(self._service, request, call)
        async for _ in self._rejoin(task, request.tenant, call):
            pass
        task = await self._service.get_task(t.GetTaskRequest(tenant=request.tenant, id=task.id), call)
        return t.SendMessageResponse(task=cut_history(task, request.configuration))

    async def stream(self, operation: s.AnyOperation, request: Any, call: s.Call) -> s.Stream:
        task = await self._repeated(request, call) if operation is s.STREAM else None
        events = self._rejoin(task, request.tenant, call) if task else operation.on(self._service, request, call)
        async with aclosing(events):
            async for event in events:
                yield event

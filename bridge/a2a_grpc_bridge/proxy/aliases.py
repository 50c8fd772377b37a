"""Lets A2A 0.1 callers name their tasks, in front of an agent that names them itself."""

import asyncio
from collections import OrderedDict
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.errors import UnavailableError
from a2a_grpc.task.events import cut_history
from a2a_grpc.task.states import STOPPED
from a2a_grpc_bridge.remote.upstream import Upstream

MAX_ALIASES = 100_000
_Name = tuple[str, str, str]


def _id_field(request: Any) -> tuple[Any, str]:
    if isinstance(request, t.SendMessageRequest):
        return request.message, "task_id"
    return request, "task_id" if hasattr(request, "task_id") else "id"


def _rename(message: Any, name: str) -> Any:
    """Puts the caller's name for the task wherever the agent's own stands."""
    if isinstance(message, t.Task):
        message.id = name
    for field, value in message.ListFields():
        if field.name == "task_id":
            message.task_id = name
        elif field.name in ("task", "message", "status", "status_update", "artifact_update"):
            _rename(value, name)
        elif field.name in ("history", "configs"):
            for item in value:
                _rename(item, name)
    return message


class Aliased(s.Dispatcher):
    """Remembers the latest names, in memory, for each caller apart."""

    def __init__(self, service: Upstream) -> None:
        self._service = service
        # The agent's id, or the task that stands for its plain reply; None if the send failed.
        self._known: OrderedDict[_Name, asyncio.Future[str | t.Task | None]] = OrderedDict()

    def _name(self, request: Any, call: s.Call) -> _Name | None:
        if not (self._known or call.new_task_id):
            return None
        owner, field = _id_field(request)
        name = request.tenant, self._service.headers.fingerprint(call), call.new_task_id or getattr(owner, field, "")
        return name if call.new_task_id or name in self._known else None

    def unary(self, operation: s.AnyOperation, request: Any, call: s.Call) -> Any:
        name = self._name(request, call)
        return self._unary(operation, request, call, name) if name else operation.on(self._service, request, call)

    def stream(self, operation: s.AnyOperation, request: Any, call: s.Call) -> s.Stream:
        name = self._name(request, call)
        return self._stream(operation, request, call, name) if name else operation.on(self._service, request, call)

    async def _resolve(self, name: _Name) -> str | t.Task:
        self._known.move_to_end(name)
        if (known := await asyncio.shield(self._known[name])) is None:
            raise UnavailableError("the send that was to begin this task failed")
        return known

    async def _unary(self, operation: s.AnyOperation, request: Any, call: s.Call, name: _Name) -> Any:
        if operation is s.SEND:
            # As a stream, so that the name can be read and canceled while the send still waits.
            async with aclosing(self._stream(s.STREAM, request, call, name)) as events:
                async for _ in events:
                    if request.configuration.return_immediately:
                        break
            task = await self._unary(s.GET, t.GetTaskRequest(tenant=request.tenant), call, name)
            return t.SendMessageResponse(task=cut_history(task, request.configuration))
        known = await self._resolve(name)
        if isinstance(known, str):
            setattr(*_id_field(request), known)
        elif operation is s.GET:
            return t.Task.FromString(known.SerializeToString())
        return _rename(await operation.on(self._service, request, call), name[2])

    async def _stream(self, operation: s.AnyOperation, request: Any, call: s.Call, name: _Name) -> s.Stream:
        copy = operation.request.FromString(request.SerializeToString())
        if name not in self._known:
            self._known[name] = asyncio.get_running_loop().create_future()
            if len(self._known) > MAX_ALIASES:
                self._known.popitem(last=False)
        elif call.new_task_id:  # The same first request, twice at once.
            task = await self._unary(
                s.GET, t.GetTaskRequest(tenant=request.tenant), replace(call, new_task_id=""), name
            )
            if task.status.state in STOPPED:
                yield t.StreamResponse(task=task)
                return
            operation, copy = s.SUBSCRIBE, t.SubscribeToTaskRequest(tenant=request.tenant)
        entry = self._known[name]
        if (entry.done() or not call.new_task_id) and isinstance(known := await self._resolve(name), str):
            setattr(*_id_field(copy), known)
        try:
            async with aclosing(operation.on(self._service, copy, call)) as events:
                async for event in events:
                    if event.HasField("task") or event.HasField("message"):
                        if entry.done():  # An answer may have begun a new task.
                            entry = self._known[name] = asyncio.get_running_loop().create_future()
                        entry.set_result(event.task.id or _as_task(name[2], request.message, event.message))
                    yield _rename(event, name[2])
                    if call.new_task_id and event.status_update.status.state in STOPPED:
                        return
        finally:
            if not entry.done():
                entry.set_result(None)
                self._known.pop(name, None)


def _as_task(id: str, sent: t.Message, reply: t.Message) -> t.Task:
    status = t.TaskStatus(state=t.TASK_STATE_COMPLETED, message=reply)
    return t.Task(id=id, context_id=reply.context_id, status=status, history=[sent])

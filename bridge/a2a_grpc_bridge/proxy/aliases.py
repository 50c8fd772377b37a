"""Lets A2A 0.1 callers name their tasks, in front of an agent that names them itself."""

import asyncio
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.errors import UnavailableError
from a2a_grpc.guard import account_of
from a2a_grpc.task.events import cut_history
from a2a_grpc.task.states import STOPPED
from a2a_grpc_bridge.remote.commons import commons_of
from a2a_grpc_bridge.remote.remembered import Remembered
from a2a_grpc_bridge.remote.upstream import Upstream

MAX_ALIASES = 100_000
_Target = str | bytes | None
"""The agent's id, or the packed task that stands for its plain reply; None if the send failed."""


class _Name(NamedTuple):
    tenant: str
    credentials: str
    task: str


@dataclass(slots=True)
class _Alias:
    """A call keeps the one that it began with, even if the name is forgotten meanwhile."""

    name: _Name
    target: asyncio.Future[_Target] | None

    async def resolve(self) -> str | bytes:
        target = await asyncio.shield(self.target) if self.target else None
        if target is None:
            raise UnavailableError("the send that was to begin this task failed")
        return target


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

    def __init__(self, service: Upstream, earlier: "Aliased | None" = None) -> None:
        """It goes on with the names of an `earlier` one, which stood in front of the same agent."""
        self._service = service
        shelf = commons_of(service.errands.limits).shelf
        self._known: Remembered[_Name, asyncio.Future[_Target]] = Remembered(shelf, MAX_ALIASES)
        if earlier:
            self._known = earlier._known

    def forget_names(self) -> None:
        self._known.clear()

    def _alias(self, request: Any, call: s.Call) -> _Alias | None:
        if not (self._known or call.new_task_id):
            return None
        owner, field = _id_field(request)
        task = call.new_task_id or getattr(owner, field, "")
        name = _Name(request.tenant, self._service.headers.fingerprint(call), task)
        target = self._known.get(name)
        self._known.refresh(name)
        return _Alias(name, target) if call.new_task_id or target else None

    def unary(self, operation: s.AnyOperation, request: Any, call: s.Call) -> Any:
        alias = self._alias(request, call)
        if alias is None:
            return operation.on(self._service, request, call)
        if operation is s.SEND:
            return self._send(request, call, alias)
        return self._unary(operation, request, call, alias)

    def stream(self, operation: s.AnyOperation, request: Any, call: s.Call) -> s.Stream:
        alias = self._alias(request, call)
        return self._stream(operation, request, call, alias) if alias else operation.on(self._service, request, call)

    def _remember(self, alias: _Alias, target: _Target, call: s.Call) -> None:
        """With no target yet, other calls wait for it."""
        if alias.target is None or alias.target.done():  # An answer may have begun a new task.
            alias.target = asyncio.get_running_loop().create_future()
        if target:
            alias.target.set_result(target)
        size = sum(map(len, alias.name)) + len(target or "")
        self._known.put(alias.name, alias.target, size, account_of(call))

    async def _send(self, request: t.SendMessageRequest, call: s.Call, alias: _Alias) -> t.SendMessageResponse:
        """As a stream, so that the name can be read and canceled while the send still waits."""
        asked = t.SendMessageConfiguration()
        asked.CopyFrom(request.configuration)
        async with aclosing(self._stream(s.STREAM, request, call, alias)) as events:
            async for _ in events:
                if asked.return_immediately:
                    break
        return t.SendMessageResponse(task=cut_history(await self._get(call, alias), asked))

    async def _get(self, call: s.Call, alias: _Alias) -> t.Task:
        task: t.Task = await self._unary(s.GET, t.GetTaskRequest(tenant=alias.name.tenant), call, alias)
        return task

    async def _unary(self, operation: s.AnyOperation, request: Any, call: s.Call, alias: _Alias) -> Any:
        target = await alias.resolve()
        if isinstance(target, str):
            setattr(*_id_field(request), target)
        elif operation is s.GET:
            return t.Task.FromString(target)
        return _rename(await operation.on(self._service, request, call), alias.name.task)

    async def _stream(self, operation: s.AnyOperation, request: Any, call: s.Call, alias: _Alias) -> s.Stream:
        name = alias.name
        alias.target = alias.target or self._known.get(name)
        is_new = alias.target is None
        if is_new:
            self._remember(alias, None, call)
        elif call.new_task_id:  # The same first request, twice at once.
            task = await self._get(replace(call, new_task_id=""), alias)
            if task.status.state in STOPPED:
                yield t.StreamResponse(task=task)
                return
            operation = s.SUBSCRIBE
            request = t.SubscribeToTaskRequest(tenant=name.tenant)
        target = None if is_new else await alias.resolve()
        if isinstance(target, str):
            setattr(*_id_field(request), target)
        try:
            async with aclosing(operation.on(self._service, request, call)) as events:
                async for event in events:
                    if event.HasField("task") or event.HasField("message"):
                        target = event.task.id or _as_task(name.task, request.message, event.message)
                        self._remember(alias, target, call)
                    yield _rename(event, name.task)
                    if call.new_task_id and event.status_update.status.state in STOPPED:
                        return
        finally:
            if alias.target and not alias.target.done():
                alias.target.set_result(None)
                self._known.forget(name)


def _as_task(id: str, sent: t.Message, reply: t.Message) -> bytes:
    status = t.TaskStatus(state=t.TASK_STATE_COMPLETED, message=reply)
    task = t.Task(id=id, context_id=reply.context_id, status=status, history=[sent])
    if sent.task_id:  # By now it is the agent's.
        task.history[0].task_id = id
    return task.SerializeToString()

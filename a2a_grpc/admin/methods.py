"""The operators' methods as procedures for both ports, each behind the same checks."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from google.protobuf.message import Message

from a2a_grpc.admin.service import Action, Admin, Facts
from a2a_grpc.budget import Stage
from a2a_grpc.errors import InvalidParamsError, MethodNotFoundError
from a2a_grpc.guard import require_scopes
from a2a_grpc.service import Call
from a2a_grpc.transport.wire import Procedure, Shape, SizeLimit, Wire
from a2a_grpc.types import admin as a

SERVICE = "a2agrpc.admin.v1.AdminService"
REQUEST_LIMIT = SizeLimit("operators' request", 64 * 1024)


class _Method(NamedTuple):
    name: str
    request: type[Message]
    run: Callable[[Admin, Any, Action], Awaitable[Message]]


_METHODS = (
    _Method("ListTasks", a.ListTasksRequest, Admin.list_tasks),
    _Method("ListTaskEvents", a.ListTaskEventsRequest, Admin.list_task_events),
    _Method("CancelTask", a.CancelTaskRequest, Admin.cancel_task),
    _Method("EraseTask", a.EraseTaskRequest, Admin.erase_task),
    _Method("EraseCaller", a.EraseCallerRequest, Admin.erase_caller),
    _Method("ListParkedWebhooks", a.ListParkedWebhooksRequest, Admin.list_parked_webhooks),
    _Method("ReplayWebhooks", a.ReplayWebhooksRequest, Admin.replay_webhooks),
)


@dataclass(frozen=True, kw_only=True)
class Checks:
    """The server's own, which A2A's calls pass too."""

    scope: str
    identify: Callable[[Call], Awaitable[None]]
    counted: Callable[[Call], AbstractContextManager[None]]
    """Holds a call to the caller's limits."""
    recorded: Callable[[str, Call], AbstractContextManager[Facts]]
    """Puts a call in the metrics and the audit log, however it ends."""


def procedures(admin: Admin, checks: Checks) -> dict[str, Procedure]:
    return {method.name: Procedure(Shape.UNARY, partial(_serve, admin, checks, method)) for method in _METHODS}


async def _serve(admin: Admin, checks: Checks, method: _Method, wire: Wire) -> bytes:
    call = wire.call
    with checks.recorded(f"admin.{method.name}", call) as facts:
        await checks.identify(call)
        with checks.counted(call):
            require_scopes(call.caller, frozenset({checks.scope}), "the operators' service")
            request = await _receive(wire, method)
            hold = wire.hold(Stage.REPLY)
            reply = wire.codec.serialize(await method.run(admin, request, Action(call.caller, facts, hold)))
            with_listeners_copy = 2 * len(reply)
            hold.release()
            await hold.reserve(with_listeners_copy, in_memory=len(reply))
            return reply


async def _receive(wire: Wire, method: _Method) -> Any:
    if wire.tenant:  # Or an operator might believe that the call touches only that agent.
        raise MethodNotFoundError("the operators' service is for the whole server; leave the agent out of the address")
    data = await wire.request(REQUEST_LIMIT)
    if data is None:
        raise InvalidParamsError("the call carried no request")
    return wire.codec.parse(data, method.request)

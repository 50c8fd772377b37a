"""One caller's part of an agent's turns."""

from contextlib import aclosing
from typing import Any

from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.guard import account_of
from a2a_grpc.limits import Limits
from a2a_grpc_bridge.remote.commons import commons_of


class Rationed(s.Dispatcher):
    """Holds each caller's sends to `max_turns_per_caller`, in a bridge that has no engine to do so."""

    def __init__(self, service: s.A2AService, limits: Limits) -> None:
        self._service = service
        self._most = limits.turns_of_one_caller(alone=True)
        self._turns = commons_of(limits).turns

    async def unary(self, operation: s.AnyOperation, request: Any, call: s.Call) -> Any:
        if operation is not s.SEND:
            return await operation.on(self._service, request, call)
        with self._turns.sending(account_of(call), self._most):
            return await operation.on(self._service, request, call)

    def stream(self, operation: s.AnyOperation, request: Any, call: s.Call) -> s.Stream:
        return self._send(request, call) if operation is s.STREAM else operation.on(self._service, request, call)

    async def _send(self, request: t.SendMessageRequest, call: s.Call) -> s.Stream:
        with self._turns.sending(account_of(call), self._most):
            async with aclosing(self._service.send_streaming_message(request, call)) as events:
                async for event in events:
                    yield event

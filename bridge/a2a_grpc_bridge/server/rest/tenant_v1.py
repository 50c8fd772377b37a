"""With no version stated, a path under `/v1` may be 0.3's, or 1.0's for a tenant named v1.

A body shows which. A request that only names a task is 0.3's, unless that task is the tenant's.
"""

from contextlib import aclosing
from typing import Any

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.generations import V1_0
from a2a_grpc.values import FieldError
from a2a_grpc_bridge.dialects.rest03 import PREFIX
from a2a_grpc_bridge.server.binding import Binding, Site
from a2a_grpc_bridge.server.exchange import Exchange
from a2a_grpc_bridge.server.rest.routes import fields_of
from a2a_grpc_bridge.server.rest.v1_0 import ROUTES, Rest

NAME = PREFIX.removeprefix("/")


def could_be(exchange: Exchange) -> bool:
    match = ROUTES.match(exchange.method, exchange.path)
    return match is not None and match.tenant == NAME


class Undecided:
    """Speaks as the 0.3 binding that it is given, until the call proves to be 1.0's."""

    transport = Rest.transport
    tenant = ""
    """No agent here is named v1, so the path names none."""
    errors_are_events = False

    def __init__(self, old: Binding, exchange: Exchange, site: Site) -> None:
        self.operation = old.operation
        self._speaker = old
        self._current = Rest(exchange, site)
        self._exchange = exchange
        self._site = site
        self._body = bytearray()

    @property
    def content_type(self) -> bytes:
        return self._speaker.content_type

    def request(self, body: bytearray, call: s.Call) -> tuple[s.AnyOperation, Any]:
        if self._is_current(body):
            self._speaker = self._current
        if "/tasks/" in self._exchange.path:
            self._body = body.copy()
        return self._speaker.request(body, call)

    def _is_current(self, body: bytearray) -> bool:
        """Whether the body has a message with `parts`, or a webhook that is not nested."""
        if b'"parts"' not in body and b'"url"' not in body:
            return False
        fields = fields_of(self._exchange, body.copy(), self._site.limits)
        message = fields.get("message")
        return "url" in fields or (type(message) is dict and "parts" in message and "content" not in message)

    def run(self, service: s.A2AService, operation: s.AnyOperation, request: Any, call: s.Call) -> Any:
        if self._speaker is self._current or operation in (s.SEND, s.STREAM, s.CREATE_PUSH):
            return self._speaker.run(service, operation, request, call)
        task_id = request.task_id if operation in s.PUSH_OPERATIONS else request.id
        answer = self._speaker.run(service, operation, request, call)
        follow = self._stream if operation.streaming else self._unary
        return follow(answer, task_id, service, call)

    async def _is_the_tenants(self, task_id: str, call: s.Call) -> bool:
        try:
            await self._site.look_up(t.GetTaskRequest(tenant=NAME, id=task_id, history_length=0), call)
        except e.A2AError:
            return False
        return True

    def _run_as_current(self, service: s.A2AService, call: s.Call) -> Any:
        self._speaker = self._current
        call.version = V1_0.version
        try:
            operation, request = self._current.request(self._body, call)
        except FieldError as error:
            raise e.InvalidParamsError.at(error.path, error.problem) from None
        return self._current.run(service, operation, request, call)

    async def _unary(self, answer: Any, task_id: str, service: s.A2AService, call: s.Call) -> Any:
        try:
            return await answer
        except e.TaskNotFoundError:
            if not await self._is_the_tenants(task_id, call):
                raise
        return await self._run_as_current(service, call)

    async def _stream(self, events: s.Stream, task_id: str, service: s.A2AService, call: s.Call) -> s.Stream:
        try:
            async with aclosing(events):
                async for event in events:
                    yield event
            return
        except e.TaskNotFoundError:
            if not await self._is_the_tenants(task_id, call):
                raise
        async with aclosing(self._run_as_current(service, call)) as events:
            async for event in events:
                yield event

    def result(self, operation: s.AnyOperation, response: Any) -> bytes:
        return self._speaker.result(operation, response)

    def frame(self, event: t.StreamResponse) -> bytes:
        return self._speaker.frame(event)

    def failure(self, error: e.A2AError) -> tuple[int, bytes]:
        return self._speaker.failure(error)

    def failure_frame(self, error: e.A2AError) -> bytes:
        return self._speaker.failure_frame(error)

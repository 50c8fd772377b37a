"""The wrappers that only a bridge needs: which agent a call is for, whose it is, and when it may stop."""

import asyncio
import time
from collections.abc import Iterable, Mapping
from contextlib import aclosing
from typing import Any, TypeVar

from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.engine.engine import Engine
from a2a_grpc.errors import A2AError, InvalidParamsError, UnavailableError
from a2a_grpc.guard import Unchecked
from a2a_grpc_bridge.observe.logs import AGENT
from a2a_grpc_bridge.remote.upstream import Upstream
from a2a_grpc_bridge.roster import Roster

T = TypeVar("T")


def pick(agents: Mapping[str, T], tenant: str) -> T:
    chosen = agents.get("") or agents.get(tenant)
    if chosen is None:
        raise InvalidParamsError.at("tenant", f"must name one of the agents here: {', '.join(agents)}")
    return chosen


def route(agents: Mapping[str, T], request: Any) -> T:
    """Picks a request's agent. A tenant that names one of many is ours, and is not passed on."""
    chosen = pick(agents, request.tenant)
    if "" not in agents:
        AGENT.set(request.tenant)
        request.tenant = ""
    return chosen


class Named(s.Dispatcher):
    """The outermost wrapper. By now a name in the path or a header has become the request's tenant."""

    def __init__(self, service: s.A2AService, roster: Roster) -> None:
        self._service = service
        self._roster = roster

    def unary(self, operation: s.AnyOperation, request: Any, call: s.Call) -> Any:
        # A removed agent takes no new turn. Its running ones can still be read and canceled.
        known = self._roster if operation.request is t.SendMessageRequest else self._roster.reachable
        tenant = request.tenant
        call.agent = tenant if tenant in known else ""
        return operation.on(self._service, request, call)

    stream = unary


class Routed(s.Dispatcher):
    """Sends each call to the agent that its tenant names."""

    def __init__(self, services: Mapping[str, s.A2AService]) -> None:
        self._services = services

    def unary(self, operation: s.AnyOperation, request: Any, call: s.Call) -> Any:
        return operation.on(route(self._services, request), request, call)

    stream = unary


class Draining(s.Dispatcher):
    """Without a store there is no engine to see turns through a shutdown, so the sends are counted here."""

    def __init__(self, service: s.A2AService) -> None:
        self._service = service
        self._sends = 0
        self._closing = False
        self._closed = False

    async def _send(self, request: t.SendMessageRequest, call: s.Call) -> t.SendMessageResponse:
        self._sends += 1
        try:
            return await self._service.send_message(request, call)
        finally:
            self._sends -= 1

    async def _stream(self, request: t.SendMessageRequest, call: s.Call) -> s.Stream:
        self._sends += 1
        try:
            async with aclosing(self._service.send_streaming_message(request, call)) as events:
                async for event in events:
                    yield event
        finally:
            self._sends -= 1

    def unary(self, operation: s.AnyOperation, request: Any, call: s.Call) -> Any:
        sends = operation.request is t.SendMessageRequest
        if self._closed or (sends and self._closing):
            raise UnavailableError("the server is shutting down")
        if not sends:
            return operation.on(self._service, request, call)
        return self._stream(request, call) if operation.streaming else self._send(request, call)

    stream = unary

    async def close(self, upstreams: Iterable[Upstream], grace: float) -> None:
        """One grace period covers the sends, and then the turns that no caller is waiting for."""
        self._closing = True
        deadline = time.monotonic() + grace
        while self._sends and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        self._closed = True
        await asyncio.gather(*(upstream.close(max(deadline - time.monotonic(), 0)) for upstream in upstreams))


class ByCredentials(s.Dispatcher):
    """With a store, the agent no longer judges each read. So a task belongs to the credentials that made it."""

    def __init__(self, engine: Engine, upstreams: Mapping[str, Upstream]) -> None:
        self._engine = engine
        self._upstreams = upstreams

    async def _identify(self, operation: s.AnyOperation, request: Any, call: s.Call) -> None:
        upstream: Upstream = pick(self._upstreams, request.tenant)
        if call.caller is s.ANONYMOUS:
            try:
                if not upstream.found:
                    await upstream.locator.known(call)  # Its card may name more headers that are credentials.
            except A2AError:
                if operation in (s.SEND, s.STREAM):
                    raise
            call.caller = Unchecked(upstream.headers.fingerprint(call))

    async def unary(self, operation: s.AnyOperation, request: Any, call: s.Call) -> Any:
        await self._identify(operation, request, call)
        return await operation.on(self._engine, request, call)

    async def stream(self, operation: s.AnyOperation, request: Any, call: s.Call) -> s.Stream:
        await self._identify(operation, request, call)
        async with aclosing(operation.on(self._engine, request, call)) as events:
            async for event in events:
                yield event

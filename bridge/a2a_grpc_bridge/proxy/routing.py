"""The wrappers that only a bridge needs: which agent a call is for, whose it is, and when it may stop."""

from collections.abc import Container, Mapping
from contextlib import aclosing
from typing import Any, TypeVar

from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.engine.engine import Engine
from a2a_grpc.errors import A2AError, InvalidParamsError, UnavailableError
from a2a_grpc.guard import Unchecked
from a2a_grpc_bridge.observe.logs import AGENT
from a2a_grpc_bridge.remote.upstream import Upstream
from a2a_grpc_bridge.roster import LONE, Roster

T = TypeVar("T")


def pick(agents: Mapping[str, T], tenant: str) -> T:
    chosen = agents.get(LONE) or agents.get(tenant)
    if chosen is None:
        raise InvalidParamsError.at("tenant", "must name one of the agents here")
    return chosen


def route(agents: Mapping[str, T], request: Any) -> T:
    """Picks a request's agent. A tenant that names one of many is ours, and is not passed on."""
    chosen = pick(agents, request.tenant)
    if LONE not in agents:
        AGENT.set(request.tenant)
        request.tenant = ""
    return chosen


class Named(s.Interceptor):
    """The outermost wrapper. By now a name in the path or a header has become the request's tenant."""

    def __init__(self, service: s.A2AService, roster: Roster) -> None:
        super().__init__(service, s.OPERATIONS.values())
        self._roster = roster
        roster.watch(self._follow_roster)

    def _follow_roster(self) -> None:
        self.intercept(() if LONE in self._roster else s.OPERATIONS.values())

    def unary(self, operation: s.AnyOperation, request: Any, call: s.Call) -> Any:
        # A removed agent takes no new turn. Its running ones can still be read and canceled.
        known = self._roster if operation.request is t.SendMessageRequest else self._roster.reachable
        tenant = request.tenant
        call.agent = tenant if tenant in known else LONE
        return operation.on(self._service, request, call)

    stream = unary


class Routed(s.Dispatcher):
    """Without a store, sends each call to the agent that its tenant names, until the server stops."""

    def __init__(self, services: Mapping[str, s.A2AService]) -> None:
        self._services = services
        self._refused: Container[s.AnyOperation] = ()

    def refuse_sends(self) -> None:
        self._refused = s.SENDS

    def refuse_all(self) -> None:
        self._refused = s.OPERATIONS.values()

    def unary(self, operation: s.AnyOperation, request: Any, call: s.Call) -> Any:
        if operation in self._refused:
            raise UnavailableError("the server is shutting down")
        return operation.on(route(self._services, request), request, call)

    stream = unary


class Counted(s.Dispatcher):
    """Without a store there is no engine to see turns through a shutdown or a reload, so calls are counted here."""

    def __init__(self, service: s.A2AService) -> None:
        self.calls = 0
        self.sends = 0
        self._service = service

    def _count(self, operation: s.AnyOperation, step: int) -> None:
        self.calls += step
        if operation.request is t.SendMessageRequest:
            self.sends += step

    async def unary(self, operation: s.AnyOperation, request: Any, call: s.Call) -> Any:
        self._count(operation, 1)
        try:
            return await operation.on(self._service, request, call)
        finally:
            self._count(operation, -1)

    async def stream(self, operation: s.AnyOperation, request: Any, call: s.Call) -> s.Stream:
        self._count(operation, 1)
        try:
            async with aclosing(operation.on(self._service, request, call)) as events:
                async for event in events:
                    yield event
        finally:
            self._count(operation, -1)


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
                if operation in s.SENDS:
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

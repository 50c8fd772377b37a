"""Runs one A2A call in any of gRPC's framings: reads its request, asks the service, and writes the replies."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from google.protobuf.message import DecodeError, Message

from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.budget import SMALL, Stage
from a2a_grpc.errors import A2AError, InvalidParamsError, UnsupportedOperationError
from a2a_grpc.guard import account_of
from a2a_grpc.limits import STOCK_GRPC_MESSAGE_SIZE, Limits
from a2a_grpc.transport.large_events import LargeEvents
from a2a_grpc.transport.page_size import shorten
from a2a_grpc.transport.services import GrpcService, file_bytes_of
from a2a_grpc.transport.v03 import FileBytes
from a2a_grpc.transport.wire import Procedure, Shape, SizeLimit, Wire
from a2a_grpc.values import FieldError

OWED = (s.SEND, s.STREAM, s.CANCEL, s.CREATE_PUSH)
"""Their replies tell of work that has been done."""

AsOne = Callable[[s.AnyOperation, s.Call], AbstractContextManager[None]]
"""Records all the operations that a block makes for a call as that one."""


def unrecorded(operation: s.AnyOperation, call: s.Call) -> AbstractContextManager[None]:
    return nullcontext()


@dataclass(frozen=True, kw_only=True)
class Site:
    """What all the handlers of one server share."""

    service: s.A2AService
    limits: Limits
    greet: Callable[[s.Call, str], Awaitable[None] | None] = lambda call, named: None
    """Notes the agent that a call names outside its request, and identifies the caller before that is read."""
    card: Callable[[str, str], Awaitable[t.AgentCard]] | None = None
    """The public card, given a tenant and the origin at which the caller reached us."""
    file_bytes: FileBytes | None = None
    on_unread: Callable[[s.Call, A2AError], None] = lambda call, error: None
    """Hears of requests that are refused before the service sees them."""
    as_one: AsOne = unrecorded

    @cached_property
    def large_events(self) -> LargeEvents:
        return LargeEvents(self.limits.budget)


def set_tenant(request: Any, in_path: str) -> None:
    if in_path:
        if request.tenant not in ("", in_path):
            raise InvalidParamsError.at("tenant", "differs from the one in the path")
        request.tenant = in_path


async def read_request(wire: Wire, kind: type[Message], limits: Limits) -> bytes:
    """A call's one request, once the budget has room for what it will weigh."""
    data = await wire.request(_size_limit(limits.max_message_size))
    if data is None:
        raise InvalidParamsError("the call carried no request")
    weight = wire.codec.weigh(data, kind, limits)
    if weight >= SMALL:
        hold = wire.hold(Stage.REQUEST)  # It may cover the bytes already, if the listener saw them arrive.
        if weight > hold.size:
            await hold.reserve(weight - hold.size, in_memory=max(len(data) - hold.size, 0))
    return data


@cache
def _size_limit(size: int) -> SizeLimit:
    return SizeLimit("max_message_size", size)


class Handler:
    """One operation of one generation."""

    def __init__(self, site: Site, served: GrpcService, operation: s.AnyOperation) -> None:
        self._site = site
        self._served = served
        self._operation = operation
        self._method = served.methods[operation]
        self._version = served.generation.version
        self._has_tenants = served.generation.has_tenants

    def procedure(self) -> Procedure:
        if self._operation.streaming:
            return Procedure(Shape.STREAM, self._stream)
        return Procedure(Shape.UNARY, self._unary)

    async def _receive(self, wire: Wire) -> Any:
        site = self._site
        call = wire.call
        call.version = self._version
        call.operation = self._operation.name
        named = wire.tenant if self._has_tenants else wire.tenant or call.headers.get("a2a-tenant", "")
        identifying = site.greet(call, named)
        if identifying:
            await identifying
        try:
            # The service's name gives the version, so a caller may leave the header out.
            asked = call.headers.get("a2a-version")
            if asked and asked != self._version:
                s.check_version(asked, self._version)
            return self._decode(await read_request(wire, self._method.request, site.limits), wire)
        except A2AError as error:
            site.on_unread(call, error)
            raise

    def _decode(self, data: bytes, wire: Wire) -> Any:
        served = self._served
        request = wire.codec.parse(data, self._method.request)
        if served.translate:
            try:
                request = served.translate(request, self._operation.request(), self._file_bytes(wire.call))
            except FieldError as error:
                raise InvalidParamsError.at(error.path, error.problem) from None
            except DecodeError:
                raise InvalidParamsError("the request is nested too deeply") from None
        if not self._has_tenants:
            request.tenant = wire.call.headers.get("a2a-tenant", "")
        set_tenant(request, wire.tenant)
        return request

    def _file_bytes(self, call: s.Call) -> FileBytes:
        return file_bytes_of(call, self._site.file_bytes)

    def _encode(self, message: Any, wire: Wire) -> bytes:
        if self._served.translate:
            message = self._served.translate(message, self._method.response(), self._file_bytes(wire.call))
        return wire.codec.serialize(message)

    async def _announce(self, wire: Wire) -> None:
        await wire.announce({self._served.generation.extension_header: ",".join(wire.call.activated)})

    async def _unary(self, wire: Wire) -> bytes:
        # Neither the request nor the response has a name here, so each is freed as soon as it has served.
        data = self._encode(await self._ask(await self._receive(wire), wire.call), wire)
        if len(data) >= SMALL:
            hold = wire.hold(Stage.REPLY)
            with_listeners_copy = 2 * len(data)
            if self._operation in OWED:
                hold.add(with_listeners_copy)
            else:
                await hold.reserve(with_listeners_copy, in_memory=len(data))
        if wire.call.activated:
            await self._announce(wire)
        return data

    def _ask(self, request: Any, call: s.Call) -> Awaitable[Any]:
        site = self._site
        if self._operation is s.LIST:
            return shorten(site.service, request, call, STOCK_GRPC_MESSAGE_SIZE)
        if self._operation is s.EXTENDED_CARD and self._served.public_card_stands_in:
            return self._best_card(request, call)
        answer: Awaitable[Any] = self._operation.on(site.service, request, call)
        return answer

    async def _best_card(self, request: t.GetExtendedAgentCardRequest, call: s.Call) -> t.AgentCard:
        try:
            return await self._site.service.get_extended_agent_card(request, call)
        except UnsupportedOperationError:
            if not self._site.card:
                raise
            return await self._site.card(request.tenant, call.origin)

    async def _stream(self, wire: Wire) -> None:
        call = wire.call
        large_events = self._site.large_events
        request = await self._receive(wire)
        form = (self._version, wire.codec, self._served.translate and self._file_bytes(call))
        events = self._served.end_stream(self._operation.on(self._site.service, request, call))
        try:
            first = True
            async for event in events:
                if first and call.activated:
                    await self._announce(wire)
                data = large_events.encoded(event, form) or self._encode(event, wire)
                if len(data) < SMALL:
                    await wire.write(data)
                else:
                    owed = first and self._operation in OWED
                    await large_events.send(wire, event, form, data, account_of(call), owed)
                first = False
                del data  # The next event may be long in coming.
        finally:
            await events.aclose()

"""Runs one gRPC call: reads its request, asks the service, and writes the reply or the status."""

import asyncio
import ssl
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import grpc
from google.protobuf.message import DecodeError

from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.budget import SMALL, Hold, Stage
from a2a_grpc.errors import A2AError, InvalidParamsError, UnavailableError, UnsupportedOperationError
from a2a_grpc.guard import account_of
from a2a_grpc.limits import STOCK_GRPC_MESSAGE_SIZE, Limits
from a2a_grpc.transport.arrivals import Arrivals
from a2a_grpc.transport.departures import Departures
from a2a_grpc.transport.pages import shorten
from a2a_grpc.transport.services import GrpcService, file_bytes_of
from a2a_grpc.transport.status import to_status
from a2a_grpc.transport.v03 import FileBytes
from a2a_grpc.values import FieldError
from a2a_grpc.weight import check_request

Context = grpc.aio.ServicerContext[Any, Any]
# Their replies tell of work that has been done.
_OWED = (s.SEND, s.STREAM, s.CANCEL, s.CREATE_PUSH)


@dataclass(slots=True, kw_only=True)
class Site:
    """What all the handlers of one server share."""

    service: s.A2AService
    limits: Limits
    arrivals: Arrivals
    departures: Departures
    identify: Callable[[s.Call], Awaitable[None]] | None
    card: Callable[[str], Awaitable[t.AgentCard]] | None
    file_bytes: FileBytes | None
    on_unread: Callable[[s.Call, A2AError], None]
    secure: bool = False


@lru_cache(maxsize=1024)
def host_of(peer: str) -> str:
    return unquote(peer.partition(":")[2].rpartition(":")[0]).strip("[]")


def _release_with_call(hold: Hold) -> None:
    """gRPC sends the reply in the handler's own task, so that task ends when the reader has taken all of it."""
    task = asyncio.current_task()
    assert task
    task.add_done_callback(lambda _: hold.release())


def _unlink(error: BaseException) -> None:
    """A traceback holds frames, and they hold the request. In a cycle, only the garbage collector would free it."""
    error.__traceback__ = None
    error.__context__ = None


async def abort(context: Context, status: tuple[grpc.StatusCode, str, Any]) -> None:
    """Ends a call with a status. The handler then returns."""
    try:
        await context.abort(*status)
    except grpc.aio.AbortError as error:
        _unlink(error)  # gRPC keeps it, and raises it again by itself.
    except grpc.aio.InternalError:
        pass  # gRPC has ended the call already, as it does for a large message.


class Handler:
    """One operation of one generation."""

    def __init__(self, site: Site, served: GrpcService, operation: s.AnyOperation) -> None:
        self._site = site
        self._served = served
        self._operation = operation
        self._method = served.methods[operation]
        self._version = served.generation.version
        self._run = self._stream if operation.streaming else self._unary

    def for_grpc(self) -> Any:
        # Declared as client-streaming, which is the same on the wire. Then the handler runs before the
        # request has arrived, and can refuse a stranger or a slow sender.
        if self._operation.streaming:
            return grpc.stream_stream_rpc_method_handler(self._handle)
        return grpc.stream_unary_rpc_method_handler(self._handle)

    async def _handle(self, _: object, context: Context) -> Any:
        try:
            return await self._run(context)
        except asyncio.CancelledError as error:
            _unlink(error)
            raise
        except grpc.aio.InternalError as error:  # A write fails like this when its reader has gone.
            status = to_status(UnavailableError("the reply could not be sent"))
            _unlink(error)
        except A2AError as error:
            status = to_status(error)
            _unlink(error)
        await abort(context, status)
        return None

    def _call_of(self, context: Context) -> s.Call:
        headers: dict[str, Any] = {}
        for name, value in context.invocation_metadata() or ():
            if isinstance(value, str):
                headers[name] = f"{headers[name]},{value}" if name in headers else value
        remaining = context.time_remaining()
        call = s.Call(
            headers=headers,
            deadline=None if remaining is None else time.monotonic() + remaining,
            extensions=s.extensions_in(headers),
            version=self._version,
            transport="grpc",
            peer=host_of(context.peer()),
        )
        if self._site.secure:
            for pem in context.auth_context().get("x509_pem_cert", ()):
                call.certificate = ssl.PEM_cert_to_DER_cert(pem.decode())
        return call

    async def _receive(self, context: Context, call: s.Call) -> Any:
        site = self._site
        if site.identify:
            await site.identify(call)
        try:
            # The service's name gives the version, so a caller may leave the header out.
            asked = call.headers.get("a2a-version")
            if asked and asked != self._version:
                s.check_version(asked, self._version)
            account = account_of(call)
            data = await site.arrivals.read(context, account)
            if not isinstance(data, bytes):
                raise InvalidParamsError("the call carried no request")
            weight = check_request(data, self._method.request, site.limits)
            if weight >= SMALL:
                hold = site.limits.budget.hold(account, Stage.REQUEST)
                _release_with_call(hold)
                await hold.reserve(weight, in_memory=len(data))
            return self._decode(data, call)
        except A2AError as error:
            site.on_unread(call, error)
            raise

    def _decode(self, data: bytes, call: s.Call) -> Any:
        served = self._served
        try:
            request: Any = self._method.request.FromString(data)
            if served.translate:
                request = served.translate(request, self._operation.request(), self._file_bytes(call))
        except DecodeError:
            problem = f"the request is not a valid {self._method.request.__name__}, or is nested too deeply"
            raise InvalidParamsError(problem) from None
        except FieldError as error:
            raise InvalidParamsError.at(error.path, error.problem) from None
        if not served.generation.has_tenants:
            request.tenant = call.headers.get("a2a-tenant", "")
        return request

    def _file_bytes(self, call: s.Call) -> FileBytes:
        return file_bytes_of(call, self._site.file_bytes)

    def _encode(self, message: Any, call: s.Call) -> bytes:
        if self._served.translate:
            message = self._served.translate(message, self._method.response(), self._file_bytes(call))
        data: bytes = message.SerializeToString()
        return data

    async def _announce(self, call: s.Call, context: Context) -> None:
        await context.send_initial_metadata(((self._served.generation.extension_header, ",".join(call.activated)),))

    async def _unary(self, context: Context) -> bytes:
        call = self._call_of(context)
        # Neither the request nor the response has a name here, so each is freed as soon as it has served.
        data = self._encode(await self._ask(await self._receive(context, call), call), call)
        if len(data) >= SMALL:
            hold = self._site.limits.budget.hold(account_of(call), Stage.REPLY)
            _release_with_call(hold)
            with_grpcs_copy = 2 * len(data)
            if self._operation in _OWED:
                hold.add(with_grpcs_copy)
            else:
                await hold.reserve(with_grpcs_copy, in_memory=len(data))
        if call.activated:
            await self._announce(call, context)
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
            return await self._site.card(request.tenant)

    async def _stream(self, context: Context) -> None:
        call = self._call_of(context)
        departures = self._site.departures
        request = await self._receive(context, call)
        form = (self._version, self._served.translate and self._file_bytes(call))
        events = self._served.end_stream(self._operation.on(self._site.service, request, call))
        try:
            first = True
            async for event in events:
                if first and call.activated:
                    await self._announce(call, context)
                data = departures.encoded(event, form) or self._encode(event, call)
                if len(data) < SMALL:
                    await context.write(data)
                else:
                    owed = first and self._operation in _OWED
                    await departures.send(context, event, form, data, account_of(call), owed)
                first = False
                del data  # The next event may be long in coming.
        finally:
            await events.aclose()

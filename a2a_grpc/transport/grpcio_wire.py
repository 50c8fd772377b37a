"""A call on grpcio's port, as a `Wire`."""

import asyncio
import ssl
import time
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any
from urllib.parse import unquote

import grpc

from a2a_grpc import service as s
from a2a_grpc.budget import Budget, Hold, Stage
from a2a_grpc.errors import A2AError, DeadlineExceededError, UnavailableError
from a2a_grpc.guard import account_of
from a2a_grpc.transport.arrivals import Arrivals
from a2a_grpc.transport.status import to_status
from a2a_grpc.transport.wire import BINARY, Procedure, Shape, SizeLimit, Wire

Context = grpc.aio.ServicerContext[Any, Any]
# A caller's clock ends the call a little before ours would.
_DEADLINE_MARGIN = 0.1


@dataclass(slots=True, kw_only=True)
class Port:
    """What the calls of one grpcio server share."""

    arrivals: Arrivals
    budget: Budget
    secure: bool = False


@lru_cache(maxsize=1024)
def _host_of(peer: str) -> str:
    return unquote(peer.partition(":")[2].rpartition(":")[0]).strip("[]")


def _call_of(context: Context, secure: bool) -> s.Call:
    headers: dict[str, Any] = {}
    for name, value in context.invocation_metadata() or ():
        if isinstance(value, str):
            headers[name] = f"{headers[name]},{value}" if name in headers else value
    remaining = context.time_remaining()
    call = s.Call(
        headers=headers,
        deadline=None if remaining is None else time.monotonic() + remaining,
        extensions=s.extensions_in(headers),
        transport="grpc",
        peer=_host_of(context.peer()),
    )
    if secure:
        for pem in context.auth_context().get("x509_pem_cert", ()):
            call.certificate = ssl.PEM_cert_to_DER_cert(pem.decode())
    return call


class GrpcioWire:
    __slots__ = ("_context", "_holds", "_port", "call", "codec", "tenant")

    def __init__(self, port: Port, context: Context) -> None:
        self.call = _call_of(context, port.secure)
        self.codec = BINARY
        self.tenant = ""
        self._port = port
        self._context = context
        self._holds: dict[Stage, Hold] = {}

    async def request(self, limit: SizeLimit, timed: bool = True) -> bytes | None:
        data = await self._port.arrivals.read(self._context, account_of(self.call), timed)
        if not isinstance(data, bytes):
            if timed:
                await self._check_is_open(limit)
            return None
        limit.check(len(data))
        return data

    async def _check_is_open(self, limit: SizeLimit) -> None:
        """Past its limit, grpcio answers by itself and tells us only that no request came. Metrics and audit need why.

        A caller who cancels before its request has arrived looks the same.
        """
        try:
            await self._context.send_initial_metadata(())
        except (asyncio.CancelledError, grpc.aio.InternalError):
            remaining = self.call.remaining()
            if remaining is not None and remaining < _DEADLINE_MARGIN:
                raise DeadlineExceededError("the call's deadline has passed") from None
            raise limit.refusal() from None

    async def next_request(self, limit: SizeLimit) -> bytes | None:
        return await self.request(limit, timed=False)

    def settle(self, shape: Shape) -> None:
        """On gRPC's wire they are the same."""

    async def announce(self, headers: Mapping[str, str]) -> None:
        await self._context.send_initial_metadata(tuple(headers.items()))

    def write(self, data: bytes) -> Awaitable[None]:
        return self._context.write(data)

    def hold(self, stage: Stage) -> Hold:
        """gRPC sends the reply in the handler's own task, so that task ends when the reader has taken all of it."""
        if stage in self._holds:
            return self._holds[stage]
        hold = self._port.budget.hold(account_of(self.call), stage)
        self._holds[stage] = hold
        task = asyncio.current_task()
        assert task
        task.add_done_callback(lambda _: hold.release())
        return hold


def handler_for(port: Port, procedure: Procedure) -> Any:
    # Declared as client-streaming, which is the same on the wire. Then the handler runs before the
    # request has arrived, and can refuse a stranger or a slow sender.
    if procedure.shape is Shape.UNSETTLED:
        procedure = Procedure(Shape.STREAM, partial(_as_stream, procedure))
    handle = partial(_handle, port, procedure)
    if procedure.shape is Shape.UNARY:
        return grpc.stream_unary_rpc_method_handler(handle)
    return grpc.stream_stream_rpc_method_handler(handle)


async def _as_stream(procedure: Procedure, wire: Wire) -> None:
    reply = await procedure.run(wire)
    if reply is not None:
        await wire.write(reply)


def _unlink(error: BaseException) -> None:
    """A traceback holds frames, and they hold the request. In a cycle, only the garbage collector would free it."""
    error.__traceback__ = None
    error.__context__ = None


async def _handle(port: Port, procedure: Procedure, _: object, context: Context) -> bytes | None:
    try:
        return await procedure.run(GrpcioWire(port, context))
    except asyncio.CancelledError as error:
        _unlink(error)
        raise
    except grpc.aio.InternalError as error:  # A write fails like this when its reader has gone.
        status = to_status(UnavailableError("the reply could not be sent"))
        _unlink(error)
    except A2AError as error:
        status = to_status(error)
        _unlink(error)
    try:
        await context.abort(*status)
    except grpc.aio.AbortError as abort:
        _unlink(abort)  # gRPC keeps it, and raises it again by itself.
    except grpc.aio.InternalError:
        pass  # gRPC has ended the call already, as it does for a large message.
    return None

"""Serves an `A2AService` over gRPC 1.0 and 0.3, with health and reflection."""

import asyncio
import ssl
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import grpc
from google.protobuf import any_pb2, descriptor_pool, duration_pb2
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from a2a_grpc.errors import (
    A2AError,
    InvalidParamsError,
    ResourceExhaustedError,
    SetupError,
    UnsupportedOperationError,
)
from a2a_grpc.limits import Limits
from a2a_grpc.service import (
    EXTENDED_CARD,
    OPERATIONS,
    A2AService,
    AnyOperation,
    Call,
    check_version,
    extension_header,
    extensions_in,
)
from a2a_grpc.transport import SERVICES, v03
from a2a_grpc.transport.status import to_status
from a2a_grpc.types import AgentCard, descriptors
from a2a_grpc.values import FieldError

Context = grpc.aio.ServicerContext[Any, Any]


@lru_cache(maxsize=1024)
def _host_of(peer: str) -> str:
    return unquote(peer.partition(":")[2].rpartition(":")[0]).strip("[]")


async def _abort(context: Context, error: A2AError) -> None:
    with suppress(grpc.aio.InternalError):  # gRPC has ended the call itself, as it does for a large message.
        await context.abort(*to_status(error))


class _Arrivals:
    """Refuses requests that come too slowly. One sweep is much cheaper than a timer for each call."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._due: dict[Any, float] = {}

    async def read(self, context: Context) -> object:
        task: Any = asyncio.current_task()
        self._due[task] = time.monotonic() + self._timeout
        try:
            return await context.read()
        except asyncio.CancelledError:
            if task in self._due or task.uncancel():
                raise
            raise ResourceExhaustedError.past("request_timeout", self._timeout, "the request came too slowly") from None
        finally:
            self._due.pop(task, None)

    async def sweep(self) -> None:
        while True:
            await asyncio.sleep(min(self._timeout, 1))
            for task in [task for task, due in self._due.items() if due < time.monotonic()]:
                del self._due[task]
                task.cancel()


@dataclass(frozen=True)
class _Handler:
    """One operation of one generation."""

    server: "GrpcServer"
    operation: AnyOperation
    version: str
    request: Any
    response: Any

    async def _receive(self, context: Context) -> tuple[Any, Call]:
        server = self.server
        headers: dict[str, Any] = {}
        for name, value in context.invocation_metadata() or ():
            if isinstance(value, str):
                headers[name] = f"{headers[name]},{value}" if name in headers else value
        remaining = context.time_remaining()
        call = Call(
            headers=headers,
            deadline=None if remaining is None else time.monotonic() + remaining,
            extensions=extensions_in(headers),
            version=self.version,
            transport="grpc",
            peer=_host_of(context.peer()),
        )
        if server.secure:
            for pem in context.auth_context().get("x509_pem_cert", ()):
                call.certificate = ssl.PEM_cert_to_DER_cert(pem.decode())
        if server.identify:
            await server.identify(call)
        try:
            return await self._read(context, call), call
        except A2AError as error:
            server.on_unread(call, error)
            raise

    async def _read(self, context: Context, call: Call) -> Any:
        # The service's name gives the version, so a caller may leave the header out.
        if (asked := call.headers.get("a2a-version")) and asked != self.version:
            check_version(asked, self.version)
        if not isinstance(data := await self.server.arrivals.read(context), bytes):
            raise InvalidParamsError("the call carried no request")
        try:
            request = self.request.FromString(data)
            if self.version == "0.3":
                request = v03.translate(request, self.operation.request(), self._file_bytes(call))
                request.tenant = call.headers.get("a2a-tenant", "")
        except DecodeError:
            problem = f"the request is not a valid {self.request.__name__}, or is nested too deeply"
            raise InvalidParamsError(problem) from None
        except FieldError as error:
            raise InvalidParamsError.at(error.path, error.problem) from None
        return request

    def _file_bytes(self, call: Call) -> v03.FileBytes:
        asked = call.headers.get(v03.FILE_BYTES_HEADER, self.server.file_bytes)
        if asked not in ("raw", "base64"):
            raise FieldError("must be raw or base64", v03.FILE_BYTES_HEADER)
        return "raw" if asked == "raw" else "base64"

    def _encode(self, message: Any, call: Call) -> Any:
        if self.version == "0.3":
            message = v03.translate(message, self.response(), self._file_bytes(call))
        return message.SerializeToString()

    async def _announce(self, call: Call, context: Context) -> None:
        await context.send_initial_metadata(((extension_header(self.version), ",".join(call.activated)),))

    async def unary(self, _: object, context: Context) -> Any:
        try:
            request, call = await self._receive(context)
            try:
                response = await self.operation.on(self.server.service, request, call)
            except UnsupportedOperationError:
                # In 0.3, an agent with no extended card answers this with its public one.
                if (self.operation, self.version) != (EXTENDED_CARD, "0.3") or not self.server.card:
                    raise
                response = await self.server.card(request.tenant)
        except A2AError as error:
            return await _abort(context, error)
        if call.activated:
            await self._announce(call, context)
        return self._encode(response, call)

    async def stream(self, _: object, context: Context) -> None:
        try:
            request, call = await self._receive(context)
            events = self.operation.on(self.server.service, request, call)
            if self.version == "0.3":
                events = v03.with_final(events)
            try:
                first = True
                async for event in events:
                    if first and call.activated:
                        await self._announce(call, context)
                    first = False
                    await context.write(self._encode(event, call))
            finally:
                await events.aclose()
        except A2AError as error:
            await _abort(context, error)

    def for_grpc(self) -> Any:
        # Declared as client-streaming, which is the same on the wire. Then the handler runs before the
        # request has arrived, and can refuse a stranger or a slow sender.
        if self.operation.streaming:
            return grpc.stream_stream_rpc_method_handler(self.stream)
        return grpc.stream_unary_rpc_method_handler(self.unary)


class GrpcServer:
    def __init__(
        self,
        service: A2AService,
        limits: Limits,
        *,
        identify: Callable[[Call], Awaitable[None]] | None = None,
        card: Callable[[str], Awaitable[AgentCard]] | None = None,
        file_bytes: v03.FileBytes = "base64",
        on_unread: Callable[[Call, A2AError], None] = lambda call, error: None,
    ) -> None:
        """`on_unread` hears of requests that are refused before the service sees them."""
        self.on_unread = on_unread
        self.service = service
        self.arrivals = _Arrivals(limits.request_timeout)
        self.identify = identify
        self.card = card
        self.file_bytes = file_bytes
        self.secure = False
        self._health = health.aio.HealthServicer()
        self._server = grpc.aio.server(
            options=[
                ("grpc.so_reuseport", 0),
                ("grpc.enable_channelz", 0),  # Its counters cost every call, and we do not serve them.
                ("grpc.max_receive_message_length", limits.max_message_size),
                ("grpc.max_metadata_size", 64 * 1024),
                # By default, calls beyond a thousand waiting for the event loop are canceled.
                ("grpc.server.max_pending_requests", 100_000),
                ("grpc.server.max_pending_requests_hard_limit", 100_000),
                # Welcome callers' pings on quiet streams, and use our own to find callers that vanished.
                ("grpc.keepalive_permit_without_calls", 1),
                ("grpc.http2.min_ping_interval_without_data_ms", 1000),
                ("grpc.http2.max_ping_strikes", 0),
                ("grpc.keepalive_time_ms", 120_000),
            ]
        )
        current = {op: (op.name, op.request, op.response) for op in OPERATIONS.values()}
        for version, methods in (("1.0", current), ("0.3", v03.METHODS)):
            handlers = {name: _Handler(self, op, version, *types).for_grpc() for op, (name, *types) in methods.items()}
            self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICES[version], handlers)])
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        self._add_reflection()

    def _add_reflection(self) -> None:
        # Our classes have prefixed names, so reflection gets a pool of its own with the real ones.
        pool: Any = descriptor_pool.DescriptorPool()
        others = (any_pb2, duration_pb2, error_details_pb2, health_pb2, reflection_pb2)
        for file in (*descriptors.IMPORTS, *(module.DESCRIPTOR for module in others)):
            pool.AddSerializedFile(file.serialized_pb)
        for source in descriptors.schema().file:
            pool.Add(source)
        names = [*SERVICES.values(), health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(names, self._server, pool)

    async def start(self, address: str, credentials: grpc.ServerCredentials | None = None) -> int:
        """Listens, and returns the port."""
        self.secure = credentials is not None
        try:
            server = self._server
            port = server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
        except RuntimeError:
            raise SetupError(f"cannot listen for gRPC on {address}; choose another address with --grpc") from None
        await self.set_serving(True)
        await self._server.start()
        self._sweeping = asyncio.create_task(self.arrivals.sweep())
        return port

    async def set_serving(self, serving: bool, name: str | None = None) -> None:
        """Sets the health of the whole server, or of one name."""
        status = health_pb2.HealthCheckResponse.SERVING if serving else health_pb2.HealthCheckResponse.NOT_SERVING
        for service in ("", *SERVICES.values()) if name is None else (name,):
            await self._health.set(service, status)

    async def stop(self, grace: float) -> None:
        self._sweeping.cancel()
        await self._server.stop(grace)

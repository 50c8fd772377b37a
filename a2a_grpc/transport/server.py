"""Serves an `A2AService` over gRPC, in every generation that has it, with health and reflection."""

import asyncio
from collections.abc import Awaitable, Callable

import grpc

from a2a_grpc.errors import A2AError, SetupError
from a2a_grpc.limits import MAX_METADATA_SIZE, Limits
from a2a_grpc.service import A2AService, Call
from a2a_grpc.transport.arrivals import Arrivals
from a2a_grpc.transport.departures import Departures
from a2a_grpc.transport.handler import Handler, Site
from a2a_grpc.transport.services import SERVED
from a2a_grpc.transport.standard import StandardServices
from a2a_grpc.transport.v03 import FileBytes
from a2a_grpc.types import AgentCard

_NAMES = tuple(served.name for served in SERVED)
_OPTIONS = (
    ("grpc.so_reuseport", 0),
    ("grpc.enable_channelz", 0),  # Its counters cost every call, and we do not serve them.
    # With this on, gRPC widens every call's window to tens of megabytes, and buffers that much unasked.
    ("grpc.http2.bdp_probe", 0),
    # Between the first of these and the second, gRPC would refuse calls at random.
    ("grpc.max_metadata_size", MAX_METADATA_SIZE),
    ("grpc.absolute_max_metadata_size", MAX_METADATA_SIZE),
    # By default, calls beyond a thousand waiting for the event loop are canceled.
    ("grpc.server.max_pending_requests", 100_000),
    ("grpc.server.max_pending_requests_hard_limit", 100_000),
    # Welcome callers' pings on quiet streams, and use our own to find callers that vanished.
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 1000),
    ("grpc.http2.max_ping_strikes", 0),
    ("grpc.keepalive_time_ms", 120_000),
)


class GrpcServer:
    def __init__(
        self,
        service: A2AService,
        limits: Limits,
        *,
        identify: Callable[[Call], Awaitable[None]] | None = None,
        card: Callable[[str], Awaitable[AgentCard]] | None = None,
        file_bytes: FileBytes | None = None,
        on_unread: Callable[[Call, A2AError], None] = lambda call, error: None,
    ) -> None:
        """`on_unread` hears of requests that are refused before the service sees them."""
        self._site = Site(
            service=service,
            limits=limits,
            arrivals=Arrivals(limits),
            departures=Departures(limits.budget),
            identify=identify,
            card=card,
            file_bytes=file_bytes,
            on_unread=on_unread,
        )
        options = [*_OPTIONS, ("grpc.max_receive_message_length", limits.max_message_size)]
        self._server = grpc.aio.server(options=options)
        for served in SERVED:
            handlers = {
                method.name: Handler(self._site, served, operation).for_grpc()
                for operation, method in served.methods.items()
            }
            self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(served.name, handlers)])
        self._standard = StandardServices(self._site.arrivals, _NAMES)
        self._server.add_generic_rpc_handlers(self._standard.handlers())

    async def start(self, address: str, credentials: grpc.ServerCredentials | None = None) -> int:
        """Listens, and returns the port."""
        self._site.secure = credentials is not None
        server = self._server
        try:
            port = server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
        except RuntimeError:
            raise SetupError(f"cannot listen for gRPC on {address}; choose another address with --grpc") from None
        await self.set_serving(True)
        await server.start()
        self._watching = asyncio.create_task(self._site.arrivals.watch())
        return port

    async def set_serving(self, serving: bool, name: str | None = None) -> None:
        """Sets the health of the whole server, or of one name."""
        names = ("", *_NAMES) if name is None else (name,)
        for service in names:
            await self._standard.set_serving(service, serving)

    async def stop(self, grace: float) -> None:
        self._watching.cancel()
        await self._server.stop(grace)

"""grpcio's port. It serves the table of methods."""

import asyncio
import math
from functools import lru_cache, partial
from typing import Any

import grpc

from a2a_grpc.errors import SetupError
from a2a_grpc.limits import MAX_METADATA_SIZE, Limits
from a2a_grpc.transport.arrivals import Arrivals
from a2a_grpc.transport.grpcio_wire import Port, handler_for
from a2a_grpc.transport.methods import Methods

_LARGEST_OPTION = 2**31 - 1
_LEAST_PATIENCE = 30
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


class _Router(grpc.GenericRpcHandler):
    def __init__(self, methods: Methods, port: Port) -> None:
        self._find = methods.find
        self._unknown = methods.unknown
        self._handler_for = lru_cache(maxsize=1024)(partial(handler_for, port))

    def service(self, handler_call_details: Any) -> Any:
        return self._handler_for(self._find(handler_call_details.method) or self._unknown)


class GrpcServer:
    def __init__(self, methods: Methods, limits: Limits, max_connection_age: float | None = None) -> None:
        self._port = Port(arrivals=Arrivals(limits), budget=limits.budget)
        options = [*_OPTIONS, ("grpc.max_receive_message_length", limits.max_message_size)]
        # A call that waits this many seconds for the event loop is canceled.
        patience = min(max(math.ceil(limits.request_timeout), _LEAST_PATIENCE), _LARGEST_OPTION)
        options.append(("grpc.server_max_unrequested_time_in_server", patience))
        if max_connection_age:
            milliseconds = min(math.ceil(max_connection_age * 1000), _LARGEST_OPTION)
            options.append(("grpc.max_connection_age_ms", milliseconds))
        self._server = grpc.aio.server(handlers=[_Router(methods, self._port)], options=options)

    async def start(self, address: str, credentials: grpc.ServerCredentials | None = None) -> int:
        """Listens, and returns the port."""
        self._port.secure = credentials is not None
        server = self._server
        try:
            port = server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
        except RuntimeError:
            raise SetupError(f"cannot listen for gRPC on {address}; choose another address with --grpc") from None
        await server.start()
        self._watching = asyncio.create_task(self._port.arrivals.watch())
        return port

    async def stop(self, grace: float) -> None:
        self._watching.cancel()
        await self._server.stop(grace)

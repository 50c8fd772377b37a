"""gRPC 1.0 and 0.3, through the core's client."""

from collections.abc import Awaitable
from typing import Any

from a2a_grpc import service as s
from a2a_grpc.generations import V0_3, V1_0
from a2a_grpc.transport.client import GrpcClient, parse_address
from a2a_grpc.transport.network import channel_credentials
from a2a_grpc_bridge.remote.bindings.base import Binding, Dialect, Edit, Endpoint, Link, Wire


class _GrpcWire(Wire):
    """Protobuf has one shape, so there is nothing to edit."""

    def __init__(self, client: GrpcClient) -> None:
        self._client = client

    def name_of(self, operation: s.AnyOperation) -> str | None:
        return self._client.name_of(operation)

    def unary(self, operation: s.AnyOperation, request: Any, call: s.Call, edit: Edit | None = None) -> Awaitable[Any]:
        return self._client.unary(operation, request, call)

    def stream(self, operation: s.AnyOperation, request: Any, call: s.Call, edit: Edit | None = None) -> s.Stream:
        return self._client.stream(operation, request, call)


def _connect(link: Link, endpoint: Endpoint, dialect: Dialect) -> Wire:
    key = (endpoint.url, dialect)
    if key not in link.channels:
        target, secure = parse_address(str(endpoint.url))
        link.channels[key] = GrpcClient(
            target,
            (link.grpc_tls or channel_credentials()) if secure else None,
            version=dialect.generation.version,
            max_message_size=link.max_message_size,
            files=link.files,
        )
    return _GrpcWire(link.channels[key])


_DIALECTS = (
    Dialect(name="grpc", binding="GRPC", generation=V1_0, spelling=None),
    Dialect(name="grpc-0.3", binding="GRPC", generation=V0_3, spelling=None, guesses_files=True),
)
BINDING = Binding(
    name="GRPC",
    over_http=False,
    dialects=_DIALECTS,
    endpoints=lambda url, _: [Endpoint(url, _DIALECTS)],
    connect=_connect,
)

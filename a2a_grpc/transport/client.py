"""An `A2AService` that calls an agent over gRPC 1.0 or 0.3."""

from typing import Any
from urllib.parse import urlsplit

import grpc
from google.protobuf.message import DecodeError

from a2a_grpc.errors import InvalidAgentResponseError, InvalidParamsError, UnsupportedOperationError
from a2a_grpc.limits import MIB, Limits
from a2a_grpc.service import CANCEL, AnyOperation, Call, Dispatcher, Stream, extensions_in, outgoing_headers
from a2a_grpc.transport import SERVICES, v03
from a2a_grpc.transport.status import from_status
from a2a_grpc.values import FieldError


def parse_address(address: str) -> tuple[str, bool | None]:
    """Reads the forms that cards use. Returns `host:port`, and whether it has TLS if the form says."""
    address = address.strip()
    if address.startswith("dns:") and not address[4:].isdigit():
        address = address.removeprefix("dns:").rpartition("/")[2]
    url = urlsplit(address if "://" in address else f"//{address}")
    secure = {"https": True, "grpcs": True, "http": False, "grpc": False}.get(url.scheme)
    if url.scheme and secure is None:
        raise ValueError(f"{url.scheme} is not a scheme for gRPC")
    if not url.hostname:
        raise ValueError("it names no host")
    port = url.port or (80 if secure is False else 443)
    host = f"[{url.hostname}]" if ":" in url.hostname else url.hostname
    return f"{host}:{port}", True if secure is None and port == 443 else secure


class GrpcClient(Dispatcher):
    def __init__(
        self,
        target: str,
        credentials: grpc.ChannelCredentials | None = None,
        *,
        version: str = "1.0",
        max_message_size: int = Limits().max_message_size,
        file_bytes: v03.FileBytes = "base64",
    ) -> None:
        self.version = version
        self._file_bytes = file_bytes
        options = [
            ("grpc.max_receive_message_length", max_message_size),
            # Past 8 KB by default, an agent's long error would be replaced by one about its size.
            ("grpc.max_metadata_size", MIB),
            # By default the wait between attempts to connect grows to two minutes.
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 1000),
            ("grpc.use_local_subchannel_pool", 1),
            # Five minutes is the shortest interval that servers put up with by default.
            ("grpc.keepalive_time_ms", 300_000),
            ("grpc.http2.max_pings_without_data", 0),
        ]
        aio = grpc.aio
        self._channel = (
            aio.secure_channel(target, credentials, options) if credentials else aio.insecure_channel(target, options)
        )

    def _start(self, operation: AnyOperation, request: Any, call: Call) -> Any:
        name, headers = operation.name, outgoing_headers(call, self.version)
        if self.version == "0.3":
            if operation not in v03.METHODS:
                raise UnsupportedOperationError(f"the agent speaks A2A 0.3, which has no {name}")
            if operation is CANCEL and request.metadata.fields:
                raise InvalidParamsError.at("metadata", "cannot be passed with a cancel in A2A 0.3 gRPC")
            name, kind, _ = v03.METHODS[operation]
            headers[v03.FILE_BYTES_HEADER] = self._file_bytes
            if request.tenant:
                headers["a2a-tenant"] = request.tenant
            request = v03.translate(request, kind(), self._file_bytes)
        method: Any = self._channel.unary_stream if operation.streaming else self._channel.unary_unary
        return method(f"/{SERVICES[self.version]}/{name}")(
            request.SerializeToString(), timeout=call.remaining(), metadata=tuple(headers.items())
        )

    def _decode(self, operation: AnyOperation, data: bytes) -> Any:
        try:
            if self.version == "1.0":
                return operation.response.FromString(data)
            return v03.translate(v03.METHODS[operation][2].FromString(data), operation.response(), self._file_bytes)
        except (DecodeError, FieldError) as error:
            raise InvalidAgentResponseError(f"the agent's reply cannot be read: {error}") from None

    async def unary(self, operation: AnyOperation, request: Any, call: Call) -> Any:
        rpc = self._start(operation, request, call)
        try:
            data = await rpc
        except grpc.aio.AioRpcError as failure:
            raise from_status(failure) from None
        await _note_extensions(rpc, call)
        return self._decode(operation, data)

    async def stream(self, operation: AnyOperation, request: Any, call: Call) -> Stream:
        rpc = self._start(operation, request, call)
        try:
            await _note_extensions(rpc, call)
            while isinstance(data := await rpc.read(), bytes):
                yield self._decode(operation, data)
        except grpc.aio.AioRpcError as failure:
            raise from_status(failure) from None
        finally:
            rpc.cancel()

    async def close(self) -> None:
        await self._channel.close()


async def _note_extensions(rpc: Any, call: Call) -> None:
    if call.extensions:
        call.activated = extensions_in(dict(list(await rpc.initial_metadata()))) or call.activated

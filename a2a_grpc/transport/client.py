"""An `A2AService` that calls an agent over gRPC 1.0 or 0.3."""

from typing import Any
from urllib.parse import urlsplit

import grpc
from google.protobuf.message import DecodeError

from a2a_grpc.budget import SMALL
from a2a_grpc.errors import InvalidAgentResponseError, UnsupportedOperationError
from a2a_grpc.generations import V0_3, V1_0
from a2a_grpc.limits import MIB, Limits
from a2a_grpc.service import (
    GET,
    LIST,
    SUBSCRIBE,
    AnyOperation,
    Call,
    Dispatcher,
    Stream,
    extensions_in,
    outgoing_headers,
)
from a2a_grpc.transport import SERVICES, v03
from a2a_grpc.transport.file_form import FileForm
from a2a_grpc.transport.network import open_channel
from a2a_grpc.transport.onward import Passage, passage_of
from a2a_grpc.transport.status import from_status
from a2a_grpc.values import FieldError
from a2a_grpc.weight import check_reply

# gRPC's copy of a message, and its bytes.
_COPIES = 2
_READS = (GET, LIST, SUBSCRIBE)
_MOST_FORECASTS = 100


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
    if secure is None and port == 443:
        secure = True
    return f"{host}:{port}", secure


class _Current:
    """The messages of 1.0, which are ours."""

    def __init__(self, files: FileForm, max_message_size: int) -> None:
        self._files = files
        self._limit = max_message_size

    def name_of(self, operation: AnyOperation) -> str | None:
        return operation.name

    def write(self, operation: AnyOperation, request: Any, headers: dict[str, str]) -> Any:
        return request

    def read(self, operation: AnyOperation, data: bytes) -> Any:
        check_reply(data, operation.response, self._limit)
        return operation.response.FromString(data)


class _Older(_Current):
    """The messages of 0.3."""

    def name_of(self, operation: AnyOperation) -> str | None:
        if operation not in v03.METHODS:
            return None
        name, _, _ = v03.METHODS[operation]
        return name

    def write(self, operation: AnyOperation, request: Any, headers: dict[str, str]) -> Any:
        v03.check_cancel(request)
        headers[v03.FILE_BYTES_HEADER] = self._files.form
        if request.tenant:
            headers["a2a-tenant"] = request.tenant
        _, old_request, _ = v03.METHODS[operation]
        return v03.translate(self._files.wrap(request), old_request(), "raw")

    def read(self, operation: AnyOperation, data: bytes) -> Any:
        _, _, old_response = v03.METHODS[operation]
        check_reply(data, old_response, self._limit)
        reply = v03.translate(old_response.FromString(data), operation.response(), "raw")
        self._files.unwrap(reply)
        return reply


_SCHEMAS = {V1_0.version: _Current, V0_3.version: _Older}


class _Forecast:
    """gRPC shows a reply's size only once all of it is here. So a caller's reads make room for its last large one."""

    def __init__(self) -> None:
        self.sizes: dict[str, int] = {}

    async def make_room(self, operation: AnyOperation, passage: Passage) -> None:
        if operation in _READS and passage.account in self.sizes:
            await passage.make_room(_COPIES * self.sizes[passage.account])

    def note(self, operation: AnyOperation, passage: Passage, size: int) -> None:
        if size >= SMALL:
            self.sizes[passage.account] = size
            if len(self.sizes) > _MOST_FORECASTS:
                del self.sizes[next(iter(self.sizes))]
        elif operation in _READS:
            self.sizes.pop(passage.account, None)


class GrpcClient(Dispatcher):
    def __init__(
        self,
        target: str,
        credentials: grpc.ChannelCredentials | None = None,
        *,
        version: str = V1_0.version,
        max_message_size: int = Limits().max_message_size,
        files: FileForm | None = None,
    ) -> None:
        self.version = version
        self._schema = _SCHEMAS[version](files or FileForm("base64"), max_message_size)
        self._forecast = _Forecast()
        self._streams: set[Any] = set()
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
        self._channel = open_channel(target, credentials, options)

    def name_of(self, operation: AnyOperation) -> str | None:
        """The operation's method with its service, if this generation has one."""
        name = self._schema.name_of(operation)
        return name and f"{SERVICES[self.version]}/{name}"

    def _start(self, operation: AnyOperation, request: Any, call: Call) -> Any:
        name = self.name_of(operation)
        if name is None:
            raise UnsupportedOperationError(f"the agent speaks A2A {self.version}, which has no {operation.name}")
        headers = outgoing_headers(call, self.version)
        data = self._schema.write(operation, request, headers).SerializeToString()
        passage_of(call).carry(_COPIES * len(data))
        method: Any = self._channel.unary_stream if operation.streaming else self._channel.unary_unary
        return method(f"/{name}")(data, timeout=call.remaining(), metadata=tuple(headers.items()))

    def _decode(self, operation: AnyOperation, data: bytes) -> Any:
        try:
            return self._schema.read(operation, data)
        except (DecodeError, FieldError) as error:
            raise InvalidAgentResponseError(f"the agent's reply cannot be read: {error}") from None

    async def unary(self, operation: AnyOperation, request: Any, call: Call) -> Any:
        passage = passage_of(call)
        if self._forecast.sizes:
            await self._forecast.make_room(operation, passage)
        rpc = self._start(operation, request, call)
        try:
            data = await rpc
        except grpc.aio.AioRpcError as failure:
            raise from_status(failure) from None
        await _note_extensions(rpc, call)
        self._forecast.note(operation, passage, len(data))
        return self._decode(operation, data)

    async def stream(self, operation: AnyOperation, request: Any, call: Call) -> Stream:
        passage = passage_of(call)
        await self._forecast.make_room(operation, passage)
        rpc = self._start(operation, request, call)
        self._streams.add(rpc)
        skipped = False
        understood = False
        try:
            await _note_extensions(rpc, call)
            while isinstance(data := await rpc.read(), bytes):
                if not understood:
                    self._forecast.note(operation, passage, len(data))
                passage.hand_over()
                is_large = len(data) >= SMALL
                if is_large:
                    await passage.park(len(data))
                event = self._decode(operation, data)
                del data
                if event.WhichOneof("payload") is None:  # A kind of event that a later version has.
                    skipped = True
                    continue
                understood = True
                yield event
                if is_large or not passage.may_read_ahead:
                    await passage.make_room(0)
        except grpc.aio.AioRpcError as failure:
            raise from_status(failure) from None
        finally:
            self._streams.remove(rpc)
            rpc.cancel()
        if skipped and not understood:
            raise InvalidAgentResponseError("the agent sent nothing that is a task, a message or an update")

    async def close(self) -> None:
        for rpc in self._streams:
            rpc.cancel()  # Older versions of grpcio close a channel and leave its streams waiting.
        await self._channel.close()


async def _note_extensions(rpc: Any, call: Call) -> None:
    if call.extensions:
        call.activated = extensions_in(dict(list(await rpc.initial_metadata()))) or call.activated

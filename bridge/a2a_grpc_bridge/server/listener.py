"""Runs an ASGI app on uvicorn, with what uvicorn lacks.

That is limits on a request's arrival, client certificates, the body of a request that offers an upgrade, and handing a
connection over to our HTTP/2.
"""

import asyncio
import contextlib
import socket
import ssl
import time
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import httptools
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from a2a_grpc.errors import A2AError, SetupError
from a2a_grpc.limits import MAX_METADATA_SIZE
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.dialects.errors_down import rest_error
from a2a_grpc_bridge.server.exchange import CERTIFICATE
from a2a_grpc_bridge.server.http2.frames import PREFACE
from a2a_grpc_bridge.server.terms import Terms, came_too_slowly, headers_too_large

if TYPE_CHECKING:
    from a2a_grpc_bridge.server.http2.connection import Http2Connection

MAX_HEADER_SIZE = MAX_METADATA_SIZE
_BACKLOG = 8192
_TICKS_A_SECOND = 10
_CLOSE = (b"connection", b"close")
_REFUSAL = b"HTTP/1.1 %d \r\ncontent-type: application/json\r\nconnection: close\r\ncontent-length: %d\r\n\r\n%b"


def bind(host: str, port: int, option: str) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        # As for gRPC, `[::]` takes IPv4 too.
        both = address[0] == "::" and socket.has_dualstack_ipv6()
        listening = socket.create_server(address[:2], family=family, backlog=_BACKLOG, dualstack_ipv6=both)
        # Connections inherit this. asyncio's own loop would not set it on them, and each reply would wait 40 ms.
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listening
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0].lower()
        raise SetupError(f"cannot listen on {host}:{port}: {cause}; choose another address with {option}") from None


class _Protocol(HttpToolsProtocol):
    _waiting_since: float | None = None
    _room = MAX_HEADER_SIZE
    """How many more bytes may come before some are body. It bounds trailers as well as headers."""
    _in_body = False
    _certificate = b""
    _plain_head = b""
    """The head of a request that offered an upgrade, without the offer, while it waits to be parsed again."""
    _pipelined: deque[RequestResponseCycle] | None = None
    """Unanswered requests before the latest. uvicorn tells only the latest that the caller has left."""

    def __init__(self, terms: Terms, watched: set[Any], **uvicorns: Any) -> None:
        """`watched` has the connections that are swept. One leaves it while no request is arriving."""
        super().__init__(**uvicorns)
        self._terms = terms
        self._watched = watched
        self._retire_at = terms.retirement()

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._begin_waiting()
        if tls := transport.get_extra_info("ssl_object"):
            self._certificate = tls.getpeercert(binary_form=True) or b""

    def _begin_waiting(self) -> None:
        self._waiting_since = time.monotonic()
        self._watched.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._watched.discard(self)
        for cycle in self._pipelined or ():
            cycle.disconnected = True
            cycle.message_event.set()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        if not self._waiting_since:
            self._begin_waiting()
        while data and not self.transport.is_closing():
            if not self._room:
                self._refuse(headers_too_large())
                return
            piece = data[: self._room]
            data = data[self._room :]
            self._room -= len(piece)
            try:
                self.parser.feed_data(piece)
            except httptools.HttpParserUpgrade as upgrade:
                data = self._decline_upgrade() + piece[upgrade.args[0] :] + data
            except httptools.HttpParserError:
                self.send_400_response("Invalid HTTP request received.")

    def _decline_upgrade(self) -> bytes:
        """The parser takes all that follows an offer for the other protocol. So a new one reads the head without it."""
        head = self._plain_head
        if not head:
            self.send_400_response("CONNECT is not served here.")
        self._plain_head = b""
        self._room = MAX_HEADER_SIZE
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # As uvicorn has it.
        return head

    def _head_without_upgrade(self) -> bytes:
        version = self.parser.get_http_version().encode()
        lines = [b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, version)]
        lines += [b"%b:%b" % (name, value) for name, value in self.headers if name != b"upgrade"]
        return b"\r\n".join(lines) + b"\r\n\r\n"

    def _remember(self, unanswered: RequestResponseCycle) -> None:
        if self._pipelined is None:
            self._pipelined = deque()
        while self._pipelined and self._pipelined[0].response_complete:
            self._pipelined.popleft()
        self._pipelined.append(unanswered)

    def on_message_begin(self) -> None:
        if not self._waiting_since:
            self._begin_waiting()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            if self.parser.get_method() != b"CONNECT":
                self._plain_head = self._head_without_upgrade()
            return
        if self.cycle and not self.cycle.response_complete:
            self._remember(self.cycle)
        if self._certificate:
            self.scope[CERTIFICATE] = self._certificate  # type: ignore[literal-required]
        super().on_headers_complete()
        if not self.parser.should_keep_alive():
            self.cycle.keep_alive = False  # Older uvicorns miss a `close` that is one of several words.
        if time.monotonic() > self._retire_at:
            self.cycle.default_headers = [*self.cycle.default_headers, _CLOSE]
        # With a list of their own, trailers cannot pass for headers that a proxy has checked.
        self.headers = []
        self._room = MAX_HEADER_SIZE
        self._in_body = True

    def on_body(self, body: bytes) -> None:
        self._room = MAX_HEADER_SIZE
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self._in_body:
            return  # Only the head of an offer to upgrade has been read.
        self._waiting_since = None
        self._room = MAX_HEADER_SIZE
        self._in_body = False
        super().on_message_complete()

    def sweep(self, now: float) -> None:
        timeout = self._terms.limits.request_timeout
        if not self._waiting_since:
            self._watched.discard(self)
        elif now - self._waiting_since > timeout:
            self._refuse(came_too_slowly(timeout))

    def _refuse(self, error: A2AError) -> None:
        body = codec.dumps(rest_error(error))
        self._waiting_since = None
        # A request may have been refused already, while its body was still coming. It gets no second reply.
        if not (self.transport.is_closing() or (self._in_body and self.cycle.response_started)):
            self.transport.write(_REFUSAL % (error.http_status, len(body), body))
        self.transport.close()


class _EitherProtocol(_Protocol):
    """HTTP/1.1, unless the first bytes are HTTP/2's. They are the same in clear and after ALPN."""

    _opening: bytes | None = b""
    """What has come, until that shows the version."""

    def data_received(self, data: bytes) -> None:
        if self._opening is None:
            super().data_received(data)
            return
        opening = self._opening + data
        self._opening = None
        if opening.startswith(PREFACE):
            self._hand_over(opening.removeprefix(PREFACE))
        elif PREFACE.startswith(opening):
            self._opening = opening
        else:
            super().data_received(opening)

    def _hand_over(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self.connections.discard(self)
        self._watched.discard(self)
        scope = {"server": self.server, "client": self.client, "scheme": self.scheme, CERTIFICATE: self._certificate}
        state = self.server_state
        connection = http2_connection()(self._terms, scope, lambda: state.default_headers, self.connections)
        self._watched.add(connection)
        self.transport.set_protocol(connection)
        connection.connection_made(self.transport)
        connection.data_received(data)


def http2_connection() -> "type[Http2Connection]":
    try:
        from a2a_grpc_bridge.server.http2.connection import Http2Connection
    except ModuleNotFoundError:
        raise SetupError("http2 needs hpack: install a2a-grpc with its `http2` extra") from None
    return Http2Connection


class HttpListener(uvicorn.Server):
    def __init__(self, terms: Terms, tls: ssl.SSLContext | None) -> None:
        self._watched: set[Any] = set()
        protocol: Any = partial(_EitherProtocol if terms.http2 else _Protocol, terms, self._watched)
        config = uvicorn.Config(
            terms.app,
            http=protocol,
            ws="none",
            interface="asgi3",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=_BACKLOG,
            # Longer than proxies and clients keep theirs, so that we never close under a new request.
            timeout_keep_alive=75,
            timeout_graceful_shutdown=2,
        )
        config.load()
        config.ssl = tls
        super().__init__(config)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Whoever started us decides when to stop.

    async def on_tick(self, counter: int) -> bool:
        # One sweep a second is cheaper than a timer for each request.
        if counter % _TICKS_A_SECOND == 0:
            now = time.monotonic()
            for connection in list(self._watched):
                if connection in self.server_state.connections:
                    connection.sweep(now)
                else:
                    self._watched.discard(connection)
        return await super().on_tick(counter)

    async def start(self, listening: socket.socket) -> None:
        self._serving = asyncio.create_task(self.serve([listening]))
        while not self.started and not self._serving.done():
            await asyncio.sleep(0.001)
        if self._serving.done():
            self._serving.result()

    async def stop(self) -> None:
        self.should_exit = True
        await self._serving

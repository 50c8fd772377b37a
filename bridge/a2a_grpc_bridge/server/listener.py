"""Runs an ASGI app on uvicorn, with what uvicorn lacks.

That is limits on a request's arrival, client certificates, and the body of a request that offers an upgrade.
"""

import asyncio
import contextlib
import socket
import ssl
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

import httptools
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from a2a_grpc.errors import ResourceExhaustedError, SetupError
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.dialects.errors_down import rest_error

MAX_HEADER_SIZE = 64 * 1024
_REFUSAL = b"HTTP/1.1 %d \r\ncontent-type: application/json\r\nconnection: close\r\ncontent-length: %d\r\n\r\n%b"


def bind(host: str, port: int, option: str) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        # As for gRPC, `[::]` takes IPv4 too.
        both = address[0] == "::" and socket.has_dualstack_ipv6()
        listening = socket.create_server(address[:2], family=family, backlog=8192, dualstack_ipv6=both)
        # Connections inherit this. asyncio's own loop would not set it on them, and each reply would wait 40 ms.
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listening
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0].lower()
        raise SetupError(f"cannot listen on {host}:{port}: {cause}; choose another address with {option}") from None


class _Protocol(HttpToolsProtocol):
    waiting_since: float | None = None
    _room = MAX_HEADER_SIZE
    """How many more bytes may come before some are body. It bounds trailers as well as headers."""
    _in_body = False
    _certificate = b""
    _plain_head = b""
    """The head of a request that offered an upgrade, without the offer, while it waits to be parsed again."""
    _pipelined: deque[RequestResponseCycle] | None = None
    """Unanswered requests before the latest. uvicorn tells only the latest that the caller has left."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.waiting_since = time.monotonic()
        if tls := transport.get_extra_info("ssl_object"):
            self._certificate = tls.getpeercert(binary_form=True) or b""

    def connection_lost(self, exc: Exception | None) -> None:
        for cycle in self._pipelined or ():
            cycle.disconnected = True
            cycle.message_event.set()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self.waiting_since = self.waiting_since or time.monotonic()
        while data and not self.transport.is_closing():
            if not self._room:
                self.refuse(431, ResourceExhaustedError.past("headers", MAX_HEADER_SIZE, "the headers are too large"))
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
        self.waiting_since = self.waiting_since or time.monotonic()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            if self.parser.get_method() != b"CONNECT":
                self._plain_head = self._head_without_upgrade()
            return
        if self.cycle and not self.cycle.response_complete:
            self._remember(self.cycle)
        if self._certificate:
            self.scope["a2a_grpc.certificate"] = self._certificate  # type: ignore[typeddict-unknown-key]
        super().on_headers_complete()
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
        self.waiting_since = None
        self._room = MAX_HEADER_SIZE
        self._in_body = False
        super().on_message_complete()

    def refuse(self, status: int, error: ResourceExhaustedError) -> None:
        error.http_status = status
        body = codec.dumps(rest_error(error))
        self.waiting_since = None
        # A request may have been refused already, while its body was still coming. It gets no second reply.
        if not (self.transport.is_closing() or (self._in_body and self.cycle.response_started)):
            self.transport.write(_REFUSAL % (status, len(body), body))
        self.transport.close()


class HttpListener(uvicorn.Server):
    def __init__(self, app: Any, tls: ssl.SSLContext | None, request_timeout: float) -> None:
        config = uvicorn.Config(
            app,
            http=_Protocol,
            ws="none",
            interface="asgi3",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=8192,
            # Longer than proxies and clients keep theirs, so that we never close under a new request.
            timeout_keep_alive=75,
            timeout_graceful_shutdown=2,
        )
        config.load()
        config.ssl = tls
        super().__init__(config)
        self._request_timeout = request_timeout

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Whoever started us decides when to stop.

    async def on_tick(self, counter: int) -> bool:
        # One sweep a second is cheaper than a timer for each request.
        if counter % 10 == 0:
            timeout = self._request_timeout
            now = time.monotonic()
            for connection in list(self.server_state.connections):
                if isinstance(connection, _Protocol) and now - (connection.waiting_since or now) > timeout:
                    connection.refuse(
                        408,
                        ResourceExhaustedError.past("request_timeout", timeout, "the request came too slowly"),
                    )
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

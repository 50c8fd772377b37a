"""One ASGI request and its reply: whole, or in pieces."""

from collections.abc import Awaitable, Callable, Container, Iterable, MutableMapping
from typing import Any
from urllib.parse import parse_qsl

from a2a_grpc.errors import A2AError, InvalidRequestError, MethodNotFoundError
from a2a_grpc.generations import GENERATIONS, V0_3, V1_0, Generation

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Scope]]
Send = Callable[[Scope], Awaitable[None]]
Header = tuple[bytes, bytes]
_SLICE = 64 * 1024
NO_STORE = (b"cache-control", b"no-store")
UNBUFFERED = (b"x-accel-buffering", b"no")
_STREAM_HEADERS = [(b"content-type", b"text/event-stream"), NO_STORE, UNBUFFERED]
TRAILERS = "http.response.trailers"
OWN_HTTP2 = "a2a_grpc.http2"
"""Marks our HTTP/2 server. It cancels a call whose caller has left, and sends a reply with no body as one frame."""
CERTIFICATE = "a2a_grpc.certificate"
REFUSAL = "a2a_grpc.refusal"
"""In a scope: the listener refuses this request, and the app words the error for its caller."""
HEADER_TEXTS = "a2a_grpc.header_texts"
"""In a scope: what `header_texts` gives, from a listener that has it already."""


def header_texts(fields: Iterable[Header]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for key, data in fields:
        name = key.decode("latin-1")
        value = data.decode("latin-1")
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    return headers


def generation_of(version: str) -> Generation:
    """The form in which to answer a stated version. None means 0.3, and an unknown one is taken to be newer."""
    if not version:
        return V0_3
    return GENERATIONS.get(".".join(version.strip().split(".")[:2]), V1_0)


def with_status(error: A2AError, http_status: int) -> A2AError:
    error.http_status = http_status
    return error


class Exchange:
    __slots__ = (
        "_receive",
        "_send",
        "cut_short",
        "extensions",
        "headers",
        "is_accounted_for",
        "method",
        "path",
        "reading",
        "reply_headers",
        "scope",
        "started",
    )

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self._receive = receive
        self._send = send
        self.reply_headers: list[Header] = []
        self.started = False
        self.is_accounted_for = False
        """It has become a call, which is recorded as it ends, or has proved to be for a page."""
        self.reading = True
        """More of the body may come."""
        self.cut_short = False
        """A frame is partly sent."""
        self.extensions: Container[str] = scope.get("extensions") or ()
        self.method: str = scope.get("method", "")
        known: dict[str, str] | None = scope.get(HEADER_TEXTS)
        self.headers = known.copy() if known else header_texts(scope["headers"])
        # Still percent-encoded, because an id may hold a slash. Less the prefix that we are mounted at.
        self.path: str = (scope.get("raw_path") or scope["path"].encode()).decode("latin-1").partition("?")[0]
        root = scope.get("root_path")
        if root and scope["path"].startswith(root):
            self.path = "/" + "/".join(self.path.split("/")[root.rstrip("/").count("/") + 1 :])

    @property
    def query(self) -> dict[str, str]:
        text = self.scope["query_string"]
        return dict(parse_qsl(text.decode("latin-1"))) if text else {}

    @property
    def version(self) -> str:
        """As the caller states it, or empty."""
        version = self.headers.get("a2a-version", "")
        if version or not self.scope["query_string"]:
            return version
        return next((value for name, value in self.query.items() if name.lower() == "a2a-version"), "")

    @property
    def generation(self) -> Generation:
        return generation_of(self.version)

    @property
    def peer(self) -> str:
        client = self.scope.get("client")
        return client[0].removeprefix("::ffff:") if client else ""  # An IPv4 caller, on a socket for both families.

    @property
    def origin(self) -> str:
        """Where this caller reached us."""
        scope = self.scope
        host = self.headers.get("host") or "{}:{}".format(*scope["server"])
        return f"{scope['scheme']}://{host}{scope.get('root_path', '').rstrip('/')}"

    def wrong_verb(self, allowed: Iterable[str]) -> A2AError:
        """The refusal of a request to a path that takes only these verbs."""
        verbs = ", ".join(sorted({*allowed, "OPTIONS"}))
        self.reply_headers.append((b"allow", verbs.encode()))
        problem = f"there is no route {self.method} {self.path[:200]}; that path takes {verbs}"
        return with_status(MethodNotFoundError(problem), 405)

    async def piece(self) -> bytes:
        """The next part of the body, while we are `reading`."""
        message = await self._receive()
        if message["type"] != "http.request":
            raise InvalidRequestError("the caller left before its request was complete")
        self.reading = message.get("more_body", False)
        piece: bytes = message.get("body", b"")
        return piece

    async def departure(self) -> None:
        """Returns when the caller leaves. The body must have been read."""
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def respond(self, status: int, body: bytes, content_type: bytes, headers: Iterable[Header] = ()) -> None:
        described = [(b"content-type", content_type), (b"content-length", b"%d" % len(body))] if content_type else []
        await self.start(status, [*described, *headers])
        await self.send(body, more=False)

    def start(self, status: int, headers: list[Header], trailers: bool = False) -> Awaitable[None]:
        self.started = True
        headers = headers + self.reply_headers
        return self._send({"type": "http.response.start", "status": status, "headers": headers, "trailers": trailers})

    def send(self, data: bytes, more: bool = True) -> Awaitable[None]:
        """Part of the body of a reply that has started."""
        if len(data) > _SLICE:
            return self._send_in_slices(data, more)
        return self._send({"type": "http.response.body", "body": data, "more_body": more})

    def send_trailers(self, trailers: list[Header]) -> Awaitable[None]:
        return self._send({"type": TRAILERS, "headers": trailers})

    async def _send_in_slices(self, data: bytes, more: bool) -> None:
        """A server waits for the socket only between writes. So it keeps no copy, and this lasts until it is read."""
        self.cut_short = True
        for start in range(0, len(data), _SLICE):
            end = start + _SLICE
            await self._send(
                {"type": "http.response.body", "body": data[start:end], "more_body": more or end < len(data)}
            )
        self.cut_short = False

    async def write(self, frame: bytes, more: bool = True) -> None:
        """Sends a server-sent event."""
        if self.cut_short:  # A deadline has cut the last one short. This closes it, so that the error can be read.
            self.cut_short = False
            frame = b"\n\n" + frame
        if not self.started:
            await self.start(200, _STREAM_HEADERS)
        await self.send(frame, more)

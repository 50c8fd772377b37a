"""What a binding for callers is. Each has a module, and a row in `bindings`."""

import re
import time
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import Any, Protocol

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.budget import SMALL
from a2a_grpc.limits import Limits
from a2a_grpc.transport.handler import AsOne
from a2a_grpc.transport.methods import Methods
from a2a_grpc.transport.v03 import FileBytes
from a2a_grpc.validation import check_body
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.server.departures import Departures
from a2a_grpc_bridge.server.exchange import CERTIFICATE, Exchange

_TIMEOUT = re.compile(r"([0-9]{1,8})([HMSmun])")
_UNITS = {"H": 3600, "M": 60, "S": 1, "m": 1e-3, "u": 1e-6, "n": 1e-9}


@dataclass(frozen=True, kw_only=True)
class Site:
    """What a binding may know of the server."""

    limits: Limits
    names: Collection[str]
    """Of the agents here. A lone agent's is empty."""
    card: Callable[[str, str], Awaitable[t.AgentCard]]
    """The public card, given a tenant and the origin at which the caller reached us."""
    look_up: Callable[[t.GetTaskRequest, s.Call], Awaitable[t.Task]]
    """Reads a task without counting a call. It is only for a call that has already been admitted."""
    as_one: AsOne
    file_bytes: FileBytes | None
    """The form of every 0.3 caller's files. None leaves it to the user agent."""
    methods: Methods


class Binding(Protocol):
    """Reads one call and writes its replies."""

    @property
    def transport(self) -> str:
        """Its name in logs and metrics."""

    @property
    def tenant(self) -> str:
        """The one in the path, if any."""

    @property
    def operation(self) -> str:
        """Its name, if the path gives it."""

    @property
    def content_type(self) -> bytes: ...

    @property
    def errors_are_events(self) -> bool:
        """Whether the caller reads only a stream, even if the call fails at once."""

    def request(self, body: bytearray, call: s.Call) -> tuple[s.AnyOperation, Any]:
        """The operation and its 1.0 request. Sets `call.version`. Raises `A2AError` or `FieldError`."""

    def run(self, service: s.A2AService, operation: s.AnyOperation, request: Any, call: s.Call) -> Any:
        """Calls the service, and makes up for what the caller's generation does differently."""

    def result(self, operation: s.AnyOperation, response: Any) -> bytes: ...

    def frame(self, event: t.StreamResponse) -> bytes: ...

    def failure(self, error: e.A2AError) -> tuple[int, bytes]:
        """The HTTP status and the body."""

    def failure_frame(self, error: e.A2AError) -> bytes:
        """The last thing in a stream that fails."""


class SelfServing:
    """A binding that runs its calls by itself, as the table of gRPC methods does on either port."""

    __slots__ = ()

    async def serve(self, departures: Departures) -> None:
        """Raises `A2AError`, which then goes to `fail`."""
        raise NotImplementedError

    async def fail(self, error: e.A2AError, challenge: str) -> None:
        raise NotImplementedError


Claim = Callable[[Exchange, Site], Binding | SelfServing | None]
"""Gives a binding for a request that is its own, judged before the body is read."""


def parse_json(body: bytearray, limits: Limits) -> Any:
    """Empties a large body, so that it is not in memory beside the request that is made from it."""
    check_body(body, limits)
    try:
        return codec.loads(body)
    except ValueError as error:
        raise e.ParseError(f"the body is not JSON: {error}") from None
    finally:
        if len(body) >= SMALL:
            del body[:]


def call_of(exchange: Exchange, transport: str) -> s.Call:
    exchange.is_accounted_for = True
    headers = exchange.headers
    call = s.Call(
        headers=headers,
        extensions=s.extensions_in(headers),
        transport=transport,
        peer=exchange.peer,
        certificate=exchange.scope.get(CERTIFICATE, b""),
    )
    if "grpc-timeout" in headers and (timeout := _TIMEOUT.fullmatch(headers["grpc-timeout"])):
        call.deadline = time.monotonic() + int(timeout[1]) * _UNITS[timeout[2]]
    return call

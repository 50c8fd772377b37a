"""What a binding is made of."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from grpc import ChannelCredentials
from yarl import URL

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc.generations import Generation
from a2a_grpc.transport.client import GrpcClient
from a2a_grpc.transport.file_form import FileForm
from a2a_grpc_bridge.codec import Json
from a2a_grpc_bridge.dialects.spellings import Spelling
from a2a_grpc_bridge.remote.habits import Noticed
from a2a_grpc_bridge.remote.http.peer import HttpPeer

Edit = Callable[[Json], Json]
"""Changes a request's JSON after its dialect has written it."""


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """One generation's way to write requests on one binding."""

    name: str
    binding: str
    generation: Generation
    spelling: Spelling | None
    """Of its JSON, if it has any."""
    stream_only: bool = False
    """Its plain send drops parts, and its stream does not."""
    cancels: bool = True
    """It can cancel a task while that runs."""
    guesses_files: bool = False
    """It does not say how a file's bytes are held."""


@dataclass(frozen=True)
class Endpoint:
    """One reading of an address, and the dialects that might be spoken there, newest first."""

    url: URL
    dialects: tuple[Dialect, ...]
    separator: str = ""
    """If each method has its own URL below this one, what stands there for the slash in the method's name."""


@dataclass(kw_only=True)
class Link:
    """What every way of reaching one agent shares."""

    peer: HttpPeer
    max_message_size: int
    grpc_tls: ChannelCredentials | None
    files: FileForm
    noticed: Noticed = field(default_factory=Noticed)
    channels: dict[tuple[URL, Dialect], GrpcClient] = field(default_factory=dict)

    async def close(self) -> None:
        await self.peer.close()
        for channel in self.channels.values():
            await channel.close()


class Wire(s.Dispatcher):
    """An `A2AService` that speaks one dialect at one endpoint, and learns nothing."""

    def name_of(self, operation: s.AnyOperation) -> str | None:
        """The operation's method or route, if the dialect has one."""
        raise NotImplementedError

    def unary(self, operation: s.AnyOperation, request: Any, call: s.Call, edit: Edit | None = None) -> Awaitable[Any]:
        raise NotImplementedError

    def stream(self, operation: s.AnyOperation, request: Any, call: s.Call, edit: Edit | None = None) -> s.Stream:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Binding:
    name: str
    over_http: bool
    """Its address is an HTTP URL, so it may be found at any such address of the agent's."""
    dialects: tuple[Dialect, ...]
    endpoints: Callable[[URL, Generation | None], list[Endpoint]]
    """The readings of an address, likeliest first, given the generation that the card claims for it."""
    connect: Callable[[Link, Endpoint, Dialect], Wire]


def lacking(version: str, operation: s.AnyOperation) -> e.A2AError:
    return e.UnsupportedOperationError(f"the agent speaks A2A {version}, which has no {operation.name}")

"""What stands between a method and a listener. grpcio's port and the HTTP port each implement `Wire`."""

from collections.abc import Awaitable, Callable, Hashable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

from google.protobuf.message import DecodeError, Message

from a2a_grpc.budget import Hold, Stage
from a2a_grpc.errors import InvalidParamsError, ResourceExhaustedError
from a2a_grpc.limits import Limits
from a2a_grpc.service import Call
from a2a_grpc.weight import check_request


class Codec(Hashable, Protocol):
    """How a call's messages are written."""

    def weigh(self, data: bytes, kind: type[Message], limits: Limits) -> int:
        """What a request will take in memory. One that holds too much is refused before it is built."""

    def parse(self, data: bytes, kind: type[Message]) -> Any:
        """Raises `A2AError`."""

    def serialize(self, message: Any) -> bytes: ...


class _Binary:
    weigh = staticmethod(check_request)

    def parse(self, data: bytes, kind: type[Message]) -> Any:
        try:
            return kind.FromString(data)
        except DecodeError:
            raise InvalidParamsError(f"the request is not a valid {kind.__name__}, or is nested too deeply") from None

    def serialize(self, message: Message) -> bytes:
        return message.SerializeToString()


BINARY: Codec = _Binary()


class SizeLimit(NamedTuple):
    name: str
    size: int

    def check(self, size: int) -> None:
        if size > self.size:
            raise self.refusal()

    def refusal(self) -> ResourceExhaustedError:
        return ResourceExhaustedError.past(self.name, self.size, "the request is too large")


class Wire(Protocol):
    """One call. Nothing of its request is read until the method asks."""

    call: Call
    codec: Codec
    tenant: str
    """The one in the URL, if any."""

    async def request(self, limit: SizeLimit) -> bytes | None:
        """The call's one request, or None if it carried none."""

    async def next_request(self, limit: SizeLimit) -> bytes | None:
        """The next of many, however long it is in coming. None after the last."""

    def settle(self, shape: "Shape") -> None:
        """Says what shape an unsettled method has. Raises if the call was not made in a way that fits it."""

    async def announce(self, headers: Mapping[str, str]) -> None:
        """Adds headers to the reply. Once at most, before anything is written."""

    def write(self, data: bytes) -> Awaitable[None]:
        """Sends one message of a stream, and waits while the reader is behind."""

    def hold(self, stage: Stage) -> Hold:
        """The call's hold on the budget in a stage. It is released when the reader has taken the reply."""


class Shape(Enum):
    UNARY = auto()
    STREAM = auto()
    """One request, and many replies."""
    DIALOGUE = auto()
    """Many of each."""
    UNSETTLED = auto()
    """Unary or a stream, which shows only when the call's metadata has been read."""


@dataclass(frozen=True, slots=True, eq=False)
class Procedure:
    """A method as a listener sees it."""

    shape: Shape
    run: Callable[[Wire], Awaitable[bytes | None]]
    """Returns a unary call's reply. Raises `A2AError`."""

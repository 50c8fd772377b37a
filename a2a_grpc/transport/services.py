"""The gRPC services that callers reach: one row for each generation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from google.protobuf.message import Message

from a2a_grpc.generations import V0_3, V1_0, Generation
from a2a_grpc.service import OPERATIONS, AnyOperation, Call, Stream
from a2a_grpc.transport import SERVICES, v03

# The JavaScript SDK adds nothing to its gRPC library's name. It alone among the SDKs follows the specification here.
_SENDS_RAW_FILES = "grpc-node-js/"


class Method(NamedTuple):
    name: str
    request: type[Message]
    response: type[Message]


@dataclass(frozen=True, kw_only=True)
class GrpcService:
    generation: Generation
    methods: Mapping[AnyOperation, Method]
    translate: Callable[[Any, Any, v03.FileBytes], Any] | None = None
    """Fills a message of this generation from one of 1.0, or the reverse. None if they are the same."""
    end_stream: Callable[[Stream], Stream] = lambda events: events
    public_card_stands_in: bool = False
    """An agent with no extended card answers a call for it with the public one."""

    @property
    def name(self) -> str:
        return SERVICES[self.generation.version]


SERVED = (
    GrpcService(
        generation=V1_0,
        methods={op: Method(op.name, op.request, op.response) for op in OPERATIONS.values()},
    ),
    GrpcService(
        generation=V0_3,
        methods={op: Method(*row) for op, row in v03.METHODS.items()},
        translate=v03.translate,
        end_stream=v03.with_final,
        public_card_stands_in=True,
    ),
)


def file_bytes_of(call: Call, configured: v03.FileBytes | None) -> v03.FileBytes:
    """How a caller holds files, by its own header, else by the server's option, else by its library."""
    known = v03.stated_file_bytes(call.headers) or configured
    if known:
        return known
    return "raw" if _SENDS_RAW_FILES in call.headers.get("user-agent", "") else "base64"

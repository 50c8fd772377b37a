"""What the figures are held to. Each target bounds a cost: ours as a share of another's, or an amount."""

from dataclasses import dataclass
from enum import Enum


@dataclass(frozen=True)
class Bound:
    label: str
    most: float
    unit: str | None = None
    """None for a share of another server's cost."""


def _cheaper(label: str, times: float) -> Bound:
    return Bound(label, 1 / times)


class Target(Enum):
    HTTP2_CALL = _cheaper("A gRPC call with --http2, against grpcio's floor", 1.25)
    HTTP2_CALL_GO = _cheaper("A gRPC call with --http2, against the Go SDK", 3.5)
    HTTP2_CALL_RUST = Bound("A gRPC call with --http2, against the Rust SDK", 4.5)
    HTTP2_CALL_SQLITE = Bound("A gRPC call with --http2 on SQLite, against grpcio's floor", 1.2)
    HTTP2_EVENT = _cheaper("A streamed event with --http2, against grpcio's floor", 2)
    HTTP2_EVENT_RUST = _cheaper("A streamed event with --http2, against the Rust SDK", 2)
    HTTP2_BRIDGED_CALL = _cheaper("A bridged call with --http2, against a bridge on the Python SDK", 5)
    HTTP2_BRIDGED_EVENT = _cheaper("A bridged event with --http2, against a bridge on the Python SDK", 4)
    GRPCIO_CALL = Bound("A gRPC call on grpcio's port, against its floor", 1.5)
    FILE = _cheaper("A 10 MB file on SQLite, against the Python SDK in memory", 1)
    IDLE_SSE = Bound("10,000 idle SSE streams, against their floor", 1.5)
    GRPC = _cheaper("A gRPC call, against the Python SDK", 5)
    JSONRPC = _cheaper("A JSON-RPC call, against the Python SDK", 8)
    DURABLE = _cheaper("A gRPC call on SQLite, against the Python SDK in memory", 2.5)
    SQLITE = _cheaper("A gRPC call on SQLite, against the Python SDK on SQLite", 20)
    BRIDGED_CALL = _cheaper("A bridged call, against a bridge on the Python SDK", 2.5)
    BRIDGED_EVENT = _cheaper("A bridged event, against a bridge on the Python SDK", 2)
    AUDIT = Bound("A call with audit and an agent's own limits, against one without", 1.1, "x")
    EVENT_MEMORY = Bound("A streamed event, against grpcio's floor", 2)
    EVENT_SQLITE = Bound("A streamed event on SQLite, against grpcio's floor", 2)
    LONG_MEMORY = Bound("An event in a stream of 50,000, against one of 500: memory", 1.2, "x")
    LONG_SQLITE = Bound("An event in a stream of 50,000, against one of 500: SQLite", 1.2, "x")
    LONG_POSTGRES = Bound("An event in a stream of 50,000, against one of 500: PostgreSQL", 1.2, "x")
    IDLE_MEMORY = Bound("Memory for an idle gRPC stream, with 10,000 open", 40, " KiB")
    IDLE_CPU = Bound("CPU for 10,000 idle gRPC streams", 1, "% of a core")

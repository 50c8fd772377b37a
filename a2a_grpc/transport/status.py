"""Errors to and from gRPC statuses with `google.rpc.Status` details."""

import base64
import re
from contextlib import suppress

import grpc
from google.protobuf import any_pb2, json_format
from google.protobuf.message import DecodeError
from google.protobuf.struct_pb2 import Struct, Value
from google.rpc import error_details_pb2, status_pb2

from a2a_grpc.errors import ERROR_INFO, PLAIN_DATA, A2AError, Detail, ResourceExhaustedError, restore
from a2a_grpc.values import FieldError, fill_struct, read_struct, read_value

DETAILS_KEY = "grpc-status-details-bin"
# Clients refuse more than 8 KB of trailers. The message travels twice, once percent-encoded at up to
# three times its size, and the details grow by a third in base64.
MAX_MESSAGE_BYTES = 1000
MAX_STATUS_BYTES = 3000
# Holds a protobuf detail that we have no schema for.
_OPAQUE = "@bytes"
# The 0.3 Python SDK has no ErrorInfo, but starts its message with the error's class name.
_CLASS_NAME = re.compile(r"(?:Authenticated)?(\w+?)Error: ")
# gRPC refuses a large message by itself, before any code of ours sees it.
_TOO_LARGE = re.compile(r"larger than max \([0-9]+ vs\. ([0-9]{1,10})\)")


def _pack(detail: Detail) -> any_pb2.Any:
    packed = any_pb2.Any()
    try:
        if detail.keys() == {"@type", _OPAQUE}:
            return any_pb2.Any(type_url=detail["@type"], value=base64.b64decode(detail[_OPAQUE]))
        return json_format.ParseDict(detail, packed)
    except (json_format.ParseError, AttributeError, KeyError, TypeError, ValueError):
        # A type that we have no schema for travels as a Struct that keeps its `@type`.
        struct = Struct()
        with suppress(FieldError):
            fill_struct(struct, detail, exact=False)
        packed.Pack(struct)
        return packed


def _unpack(packed: any_pb2.Any) -> Detail:
    struct, value = Struct(), Value()
    try:
        if packed.Unpack(struct) and "@type" in struct.fields:
            return read_struct(struct)
        if packed.Unpack(value):
            return {"@type": PLAIN_DATA, "value": read_value(value)}
        return json_format.MessageToDict(packed)
    except (TypeError, ValueError, DecodeError, json_format.Error):
        return {"@type": packed.type_url, _OPAQUE: base64.b64encode(packed.value).decode()}


def to_status(error: A2AError) -> tuple[grpc.StatusCode, str, tuple[tuple[str, bytes], ...]]:
    code = grpc.StatusCode[error.status]
    message = error.message.encode(errors="replace")
    text = (
        message.decode()
        if len(message) <= MAX_MESSAGE_BYTES
        else message[:MAX_MESSAGE_BYTES].decode(errors="ignore") + "…"
    )
    status = status_pb2.Status(code=code.value[0], message=text)
    info, *rest = error.wire_details()
    if (first := _pack(info)).ByteSize() > MAX_MESSAGE_BYTES + 500:
        kept = {"code": info["metadata"]["code"][:20]} if "code" in info["metadata"] else {}
        first.Pack(error_details_pb2.ErrorInfo(reason=error.reason, domain=error.domain, metadata=kept))
    status.details.append(first)
    for packed in map(_pack, rest[:20]):
        if status.ByteSize() + packed.ByteSize() <= MAX_STATUS_BYTES:
            status.details.append(packed)
    return code, text, ((DETAILS_KEY, status.SerializeToString()),)


def from_status(failure: grpc.aio.AioRpcError) -> A2AError:
    message, details = failure.details() or "", []
    trailer = (failure.trailing_metadata() or grpc.aio.Metadata()).get(DETAILS_KEY)
    if isinstance(trailer, bytes):
        with suppress(DecodeError):
            details = [_unpack(packed) for packed in status_pb2.Status.FromString(trailer).details]
    if not details and failure.code() is grpc.StatusCode.RESOURCE_EXHAUSTED and (size := _TOO_LARGE.search(message)):
        what = "the agent's reply" if message.startswith("CLIENT") else "the message"
        return ResourceExhaustedError.past("max_message_size", int(size[1]), f"{what} is too large")
    if not details and (named := _CLASS_NAME.match(message)):
        reason = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", named[1]).upper()
        info = {"@type": ERROR_INFO, "domain": "a2a-protocol.org", "reason": reason}
        if not (error := restore(message, [info])).details:
            return error
    # A server that goes away cancels its calls.
    status = "UNAVAILABLE" if failure.code() is grpc.StatusCode.CANCELLED else failure.code().name
    return restore(message, details, status=status)

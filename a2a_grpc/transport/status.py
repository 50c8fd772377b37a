"""Errors to and from gRPC statuses with `google.rpc.Status` details."""

import base64
import re
from contextlib import suppress

import grpc
from google.protobuf import any_pb2, json_format
from google.protobuf.message import DecodeError
from google.protobuf.struct_pb2 import Struct, Value

# `json_format` knows the types of details only once their module has been imported.
from google.rpc import error_details_pb2, status_pb2

from a2a_grpc import errors as e
from a2a_grpc.transport.advice import keep_advice
from a2a_grpc.values import FieldError, fill_struct, read_struct, read_value

DETAILS_KEY = "grpc-status-details-bin"
# Clients refuse more than 8 KB of trailers. The message travels twice, once percent-encoded at up to
# three times its size, and the details grow by a third in base64.
MAX_MESSAGE_BYTES = 1000
MAX_STATUS_BYTES = 3000
_MAX_INFO_BYTES = 1500
_MAX_DETAILS = 20
_MAX_VIOLATION_TEXT = 100
_ANY_FRAMING = 8
# Holds a protobuf detail that we have no schema for.
OPAQUE = "@bytes"
# The 0.3 Python SDK has no ErrorInfo, but starts its message with the error's class name.
_CLASS_NAME = re.compile(r"(?:Authenticated)?(\w+?)Error: ")
# gRPC refuses a large message by itself, before any code of ours sees it. Each library has words of its own.
_TOO_LARGE = re.compile(r"larger than max|decompresses to a size larger|message exceeds (the )?maximum")
_STATED_LIMIT = re.compile(r"larger than max \([0-9]+ vs\.? ([0-9]{1,10})\)")
# gRPC has no status for a stream that a proxy has reset. Only its own words tell.
_RESET = re.compile(r"RST_STREAM|Stream removed")


def _pack(detail: e.Detail) -> any_pb2.Any:
    packed = any_pb2.Any()
    try:
        if detail.keys() == {"@type", OPAQUE}:
            return any_pb2.Any(type_url=detail["@type"], value=base64.b64decode(detail[OPAQUE]))
        return json_format.ParseDict(detail, packed)
    except (json_format.ParseError, AttributeError, KeyError, TypeError, ValueError):
        # A type that we have no schema for travels as a Struct that keeps its `@type`.
        struct = Struct()
        with suppress(FieldError):
            fill_struct(struct, detail, exact=False)
        packed.Pack(struct)
        return packed


def _unpack(packed: any_pb2.Any) -> e.Detail:
    struct = Struct()
    value = Value()
    try:
        if packed.Unpack(struct) and "@type" in struct.fields:
            return read_struct(struct)
        if packed.Unpack(value):
            return {"@type": e.PLAIN_DATA, "value": read_value(value)}
        return json_format.MessageToDict(packed)
    except (TypeError, ValueError, DecodeError, json_format.Error):
        return {"@type": packed.type_url, OPAQUE: base64.b64encode(packed.value).decode()}


def _shortened(message: str) -> str:
    data = message.encode(errors="replace")
    if len(data) <= MAX_MESSAGE_BYTES:
        return data.decode()
    return data[:MAX_MESSAGE_BYTES].decode(errors="ignore") + "…"


def _pack_info(info: e.Detail) -> any_pb2.Any:
    """An ErrorInfo that is too large keeps the shortest entries of its metadata."""
    packed = _pack(info)
    if packed.ByteSize() <= _MAX_INFO_BYTES:
        return packed
    kept: dict[str, str] = {}
    packed.Pack(error_details_pb2.ErrorInfo(reason=info["reason"], domain=info["domain"]))
    entries = sorted(info.get("metadata", {}).items(), key=lambda entry: len(str(entry[1])))
    for key, value in entries[:_MAX_DETAILS]:
        larger = _pack(info | {"metadata": kept | {key: value}})
        if larger.ByteSize() <= _MAX_INFO_BYTES:
            kept[key] = value
            packed = larger
    return packed


def _drop_violations(packed: any_pb2.Any, room: int) -> None:
    """A BadRequest that is too large keeps as many of its fields as fit."""
    whole = error_details_pb2.BadRequest()
    if not packed.Unpack(whole):
        return
    kept = error_details_pb2.BadRequest()
    for violation in whole.field_violations:
        kept.field_violations.add(field=violation.field, description=violation.description[:_MAX_VIOLATION_TEXT])
        if len(packed.type_url) + kept.ByteSize() + _ANY_FRAMING > room:
            del kept.field_violations[-1]
            break
    if kept.field_violations:
        packed.Pack(kept)


def to_status(error: e.A2AError) -> tuple[grpc.StatusCode, str, tuple[tuple[str, bytes], ...]]:
    code = grpc.StatusCode[error.status]
    text = _shortened(error.message)
    info, *rest = error.wire_details()
    status = status_pb2.Status(code=code.value[0], message=text, details=[_pack_info(info)])
    for packed in map(_pack, rest[:_MAX_DETAILS]):
        room = MAX_STATUS_BYTES - status.ByteSize()
        if packed.ByteSize() > room:
            _drop_violations(packed, room)
        if packed.ByteSize() <= room:
            status.details.append(packed)
    return code, text, ((DETAILS_KEY, status.SerializeToString()),)


def from_status(failure: grpc.aio.AioRpcError) -> e.A2AError:
    message = failure.details() or ""
    headers = dict([*(failure.initial_metadata() or ()), *(failure.trailing_metadata() or ())])
    details = _details(headers.get(DETAILS_KEY))
    error = None if details else _from_text(failure.code(), message)
    if error is None:
        # A server that goes away cancels its calls.
        status = "UNAVAILABLE" if failure.code() is grpc.StatusCode.CANCELLED else failure.code().name
        error = e.restore(message, details, status=status)
        if not details and _RESET.search(message):
            error.symptom = e.Symptom.CUT
    keep_advice(error, {name: value for name, value in headers.items() if isinstance(value, str)})
    return error


def _details(trailer: str | bytes | None) -> list[e.Detail]:
    if isinstance(trailer, bytes):
        with suppress(DecodeError):
            return [_unpack(packed) for packed in status_pb2.Status.FromString(trailer).details]
    return []


def _from_text(code: grpc.StatusCode, message: str) -> e.A2AError | None:
    """The error that a status with no details names in its message."""
    if code is grpc.StatusCode.RESOURCE_EXHAUSTED and _TOO_LARGE.search(message):
        return _too_large(message)
    named = _CLASS_NAME.match(message)
    if not named:
        return None
    reason = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", named[1]).upper()
    error = e.restore(message, [{"@type": e.ERROR_INFO, "domain": "a2a-protocol.org", "reason": reason}])
    return error if error.typed else None


def _too_large(message: str) -> e.A2AError:
    """It names the limit, so that nobody takes the agent for busy and tries again."""
    limit = _STATED_LIMIT.search(message)
    if limit is None:
        text = f"a message is past max_message_size, or the agent's own limit: {message}"
        return e.ResourceExhaustedError(text, metadata={"limit": "max_message_size"})
    what = "the agent's reply" if "CLIENT:" in message else "the message"
    return e.ResourceExhaustedError.past("max_message_size", int(limit[1]), f"{what} is too large")

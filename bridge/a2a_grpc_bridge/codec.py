"""ProtoJSON, from tables built once from the descriptors: several times faster than `json_format`."""

import binascii
import json
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import orjson
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.timestamp_pb2 import Timestamp

from a2a_grpc import types as t
from a2a_grpc.budget import SMALL
from a2a_grpc.errors import InvalidAgentResponseError
from a2a_grpc.memory import HEAP
from a2a_grpc.types import v03
from a2a_grpc.types.descriptors import is_repeated
from a2a_grpc.values import FieldError, fill_struct, fill_value, read_struct, read_value
from a2a_grpc_bridge import large_json

Json = dict[str, Any]
M = TypeVar("M", bound=Message)
LARGE_TEXT = 2 * 1024 * 1024
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Turns each digit into a zero and all else into a space, so that a long number is found by a plain search.
_DIGITS = bytes(ord("0") if byte in b"0123456789" else ord(" ") for byte in range(256))
_MAY_EXCEED_64_BITS = b"0" * 19
_MAY_EXCEED_A_DOUBLE = b"0" * 301
_NUMBER = re.compile(r"[-+]?+([0-9]++\.?+[0-9]*+|\.[0-9]++)([eE][-+]?+[0-9]++)?+")
_URL_SAFE = str.maketrans("-_", "+/", "\r\n")

# Required fields are printed even at their default.
_ALWAYS: dict[type, Json] = {
    t.ListTasksResponse: {"tasks": (), "nextPageToken": "", "pageSize": 0, "totalSize": 0},
    t.AgentSkill: {"id": "", "name": "", "description": "", "tags": ()},
    t.AgentCard: {"name": "", "description": "", "version": "", "capabilities": {}}
    | dict.fromkeys(("supportedInterfaces", "defaultInputModes", "defaultOutputModes", "skills"), ()),
}


def loads(data: bytes | bytearray) -> Any:
    """Parses JSON with every integer exact. Raises `ValueError`."""
    data = data[3:] if data.startswith(BOM_UTF8) else data
    if len(data) >= LARGE_TEXT:
        with suppress(RecursionError):
            return large_json.read(data)
    if data.translate(_DIGITS).find(_MAY_EXCEED_64_BITS) < 0:
        return orjson.loads(data)
    # orjson rounds integers beyond 64 bits, or refuses them. Here it only checks what `json` would let by.
    is_vast = _MAY_EXCEED_A_DOUBLE in data.translate(_DIGITS)
    orjson.loads(re.sub(rb"([0-9]{300})[0-9]+", rb"\1", data) if is_vast else data)
    try:
        return json.loads(data)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def write(value: Any) -> bytes:
    """For JSON that came through protobuf, and may be large."""
    if HEAP.is_tight:
        return large_json.write(value)
    data = orjson.dumps(value)
    return data if len(data) < SMALL else bytes(memoryview(data))  # The copy lacks orjson's reserve.


def dumps(value: Any) -> bytes:
    """For JSON that did not come through protobuf, and so may hold what orjson will not write."""
    return json.dumps(value, separators=(",", ":")).encode()


def knows(kind: type) -> bool:
    return kind in _DECODERS


def encode(message: Any) -> Json:
    result = {}
    for field, value in message.ListFields():
        name, convert = _ENCODERS[field]
        result[name] = convert(value) if convert else value
    always = _ALWAYS.get(type(message))
    return always | result if always else result


def decode(data: Any, message: M, exact: bool) -> M:
    """Fills a message, or raises `FieldError`. Requests are read `exact`; replies cannot be asked for again."""
    if type(data) is not dict:
        raise FieldError("must be an object")
    message.SetInParent()
    setters, strings, children = _DECODERS[type(message)]
    for key, value in data.items():
        if key in strings and type(value) is str:
            setattr(message, strings[key], value)
            continue
        try:
            if key in children and value is not None:
                decode(value, getattr(message, children[key]), exact)
            elif key in setters and (value is not None or _is_null_data(message, key, data)):
                setters[key](message, value, exact)
        except FieldError as error:
            raise error.within(key) from None
    return message


def _is_null_data(message: Message, key: str, part: Json) -> bool:
    """`"data": null` is a value, except beside another content, where it only says that it is unused."""
    if key != "data" or type(message) is not t.Part:
        return False
    return all(part.get(other) is None for other in ("text", "raw", "url"))


@lru_cache(maxsize=64)
def _second(seconds: int) -> str:
    try:
        return (_EPOCH + timedelta(seconds=seconds)).isoformat()[:19]
    except OverflowError:  # Only an agent's protobuf can hold one.
        raise InvalidAgentResponseError("the agent gave a time outside the years 1 to 9999") from None


def _write_time(time: Timestamp) -> str:
    """With 0, 3, 6 or 9 digits after the point, whichever is the fewest that lose nothing."""
    second = _second(time.seconds)
    nanos = time.nanos
    if nanos % 1000:
        return f"{second}.{nanos:09d}Z"
    if nanos % 1_000_000:
        return f"{second}.{nanos // 1000:06d}Z"
    if nanos:
        return f"{second}.{nanos // 1_000_000:03d}Z"
    return f"{second}Z"


def _fill_time(time: Timestamp, text: Any, _: bool) -> None:
    try:
        moment = datetime.fromisoformat(text)
        elapsed = (moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH
    except (TypeError, ValueError, OverflowError):
        raise FieldError("must be a time such as 2030-01-31T12:00:00Z") from None
    finer = re.search(r"\.[0-9]{6}([0-9]{1,3})", text) if text[26:27].isdigit() else None
    time.seconds = elapsed.days * 86400 + elapsed.seconds
    time.nanos = elapsed.microseconds * 1000 + (int(finer[1].ljust(3, "0")) if finer else 0)


def _read_string(value: Any, _: bool) -> str:
    if type(value) is not str:
        raise FieldError("must be a string")
    return value


def _read_bool(value: Any, _: bool) -> bool:
    if type(value) is not bool:
        raise FieldError("must be true or false")
    return value


def _read_int(value: Any, _: bool) -> int:
    if type(value) is str and _NUMBER.fullmatch(value):
        value = float(value)  # It holds every 32-bit integer exactly.
    if type(value) is float and value.is_integer():
        value = int(value)
    if type(value) is not int or not -(2**31) <= value < 2**31:
        raise FieldError("must be a 32-bit integer")
    return value


def _read_bytes(value: Any, exact: bool) -> bytes:
    text = _read_string(value, exact)
    try:
        return binascii.a2b_base64(text, strict_mode=True)
    except ValueError:
        text = text.translate(_URL_SAFE).rstrip("=")
    try:
        return binascii.a2b_base64(text + "=" * (-len(text) % 4), strict_mode=True)
    except ValueError:
        raise FieldError("must be base64") from None


def _enum_reader(field: Any) -> Callable[[Any, bool], int]:
    numbers = {value.name: value.number for value in field.enum_type.values}

    def read(value: Any, exact: bool) -> int:
        if type(value) is str and value in numbers:
            return numbers[value]  # type: ignore[no-any-return]
        if type(value) is str and re.fullmatch("[-+]?[0-9]{1,10}", value):
            value = int(value)
        if type(value) in (int, float) and value in numbers.values():
            return int(value)
        if exact:
            raise FieldError(f"must be one of {', '.join(list(numbers)[1:])}")
        return 0

    return read


_SCALARS: dict[int, Callable[[Any, bool], Any]] = {
    FieldDescriptor.TYPE_STRING: _read_string,
    FieldDescriptor.TYPE_BOOL: _read_bool,
    FieldDescriptor.TYPE_INT32: _read_int,
    FieldDescriptor.TYPE_BYTES: _read_bytes,
}
_Fill = Callable[[Any, Any, bool], Any]
_WELL_KNOWN: dict[str, tuple[Callable[[Any], Any], _Fill]] = {
    "Struct": (read_struct, fill_struct),
    "Value": (read_value, fill_value),
    "Timestamp": (_write_time, _fill_time),
}


def _map_value(field: Any) -> Any:
    entry = field.message_type
    return entry.fields_by_name["value"] if entry and entry.GetOptions().map_entry else None


def _encoder(field: Any) -> Callable[[Any], Any] | None:
    value = _map_value(field)
    if value:
        return (lambda items: {key: encode(items[key]) for key in items}) if value.message_type else dict
    if is_repeated(field):
        return (lambda items: [encode(item) for item in items]) if field.message_type else list
    if field.message_type:
        return _WELL_KNOWN.get(field.message_type.name, (encode,))[0]
    if field.enum_type:
        names = {value.number: value.name for value in field.enum_type.values}
        return lambda number: names.get(number, number)
    if field.type == FieldDescriptor.TYPE_BYTES:
        return lambda data: binascii.b2a_base64(data, newline=False).decode()
    return None


def _collection_decoder(field: Any) -> _Fill:
    name = field.name
    value = _map_value(field)
    nested = (value or field).message_type is not None

    holds_parts = field.message_type is t.Part.DESCRIPTOR

    def fill(message: Any, items: Any, exact: bool) -> None:
        if value and type(items) is not dict:
            raise FieldError("must be an object")
        if not value and type(items) not in (list, tuple):
            raise FieldError("must be an array")
        target = getattr(message, name)
        for step, item in items.items() if value else enumerate(items):
            try:
                if holds_parts and type(item) is dict and len(item) == 1 and type(item.get("text")) is str:
                    target.add().text = item["text"]  # By far the commonest part, so it skips the tables.
                elif nested:
                    decode(item, target[step] if value else target.add(), exact)
                elif value:
                    target[step] = _read_string(item, exact)
                else:
                    target.append(_read_string(item, exact))
            except FieldError as error:
                raise error.within(step) from None

    return fill


def _single_decoder(field: Any) -> _Fill:
    name = field.name
    kind = field.message_type

    if kind and kind.name in _WELL_KNOWN:
        fill = _WELL_KNOWN[kind.name][1]
        return lambda message, value, exact: fill(getattr(message, name), value, exact)
    if kind:
        return lambda message, value, exact: decode(value, getattr(message, name), exact)
    read = _enum_reader(field) if field.enum_type else _SCALARS[field.type]
    return lambda message, value, exact: setattr(message, name, read(value, exact))


def _is_exclusive(field: Any) -> bool:
    return bool(field.containing_oneof) and len(field.containing_oneof.fields) > 1


def _decoder(field: Any) -> _Fill:
    plain = _collection_decoder(field) if is_repeated(field) else _single_decoder(field)
    if not _is_exclusive(field):
        return plain
    oneof = field.containing_oneof.name

    def exclusive(message: Any, value: Any, exact: bool) -> None:
        if other := message.WhichOneof(oneof):
            raise FieldError(f"cannot be given together with {other}")
        plain(message, value, exact)

    return exclusive


class _Decoder(NamedTuple):
    """A message's fields, under both of their spellings. Most are in one of the last two, which need no setter."""

    setters: dict[str, _Fill]
    strings: dict[str, str]
    children: dict[str, str]


def _message_decoder(kind: Any) -> _Decoder:
    decoder = _Decoder({}, {}, {})
    for field in kind.fields:
        keys = field.json_name, field.name
        decoder.setters.update(dict.fromkeys(keys, _decoder(field)))
        if is_repeated(field) or _is_exclusive(field):
            continue
        if field.type == FieldDescriptor.TYPE_STRING:
            decoder.strings.update(dict.fromkeys(keys, field.name))
        elif field.message_type and field.message_type.name not in _WELL_KNOWN:
            decoder.children.update(dict.fromkeys(keys, field.name))
    return decoder


_MESSAGES = [
    *t.DESCRIPTOR.message_types_by_name.values(),
    *v03.DESCRIPTOR.message_types_by_name.values(),
    Empty.DESCRIPTOR,
]
_ENCODERS = {field: (field.json_name, _encoder(field)) for kind in _MESSAGES for field in kind.fields}
_DECODERS: dict[type, _Decoder] = {GetMessageClass(kind): _message_decoder(kind) for kind in _MESSAGES}

"""Plain Python values to and from protobuf's Value, Struct and Part."""

import hashlib
import json
import logging
import math
import os
import time
import uuid
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NoReturn, Self

from google.protobuf.struct_pb2 import Struct, Value

from a2a_grpc import types as t

logger = logging.getLogger("a2a_grpc")
# Protobuf decodes 100 levels, a JSON object takes three, and a task's own fields take the rest.
MAX_NESTING = 30
TOO_DEEP = f"nested too deeply: the limit is {MAX_NESTING} levels"


class FieldError(ValueError):
    """A wrong value. Its path is put together as the error unwinds, so correct input pays nothing."""

    def __init__(self, problem: str, path: str = "") -> None:
        self.problem = problem
        self.path = path

    def within(self, step: str | int) -> Self:
        separator = "." if self.path and self.path[0] != "[" else ""
        if isinstance(step, int):
            step = f"[{step}]"
        elif not (step.isprintable() and 0 < len(step) <= 60):
            step = f"[{step[:60]!r}]"
        self.path = f"{step}{separator}{self.path}"
        return self

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}" if self.path else self.problem


# Drawn in bulk, because each call to the system hands the interpreter over to gRPC's thread and back.
_random: list[str] = []
_IDS_AT_ONCE = 256
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.clear)


def _id_endings() -> list[str]:
    """The random parts of many UUIDs, as in `7xxx-axxx-xxxxxxxxxxxx`."""
    text = bytearray(os.urandom(11 * _IDS_AT_ONCE).hex(" ", 11), "ascii")
    for place, fixed in ((0, b"7"), (4, b"-"), (5, b"a"), (9, b"-")):
        text[place::23] = fixed * _IDS_AT_ONCE
    return text.decode().split()


@lru_cache(maxsize=1)
def _id_beginning(milliseconds: int) -> str:
    return f"{milliseconds >> 16:08x}-{milliseconds & 0xFFFF:04x}-"


def new_id() -> str:
    """A version 7 UUID. Ids that rise with time keep a store's indexes cheap to append to."""
    try:
        ending = _random.pop()
    except IndexError:
        ending, *others = _id_endings()
        _random.extend(others)
    return _id_beginning(time.time_ns() // 1_000_000) + ending


def digest(*items: str | bytes) -> str:
    """A stable 128-bit name for a sequence of values. Stores hold these, so it can never change."""
    encoded = [item.encode(errors="replace") if isinstance(item, str) else item for item in items]
    return hashlib.sha256(b"".join(b"%d:%b" % (len(item), item) for item in encoded)).hexdigest()[:32]


def as_uuid(digest: str) -> str:
    """A `digest` in the form that other programs expect of an id."""
    return str(uuid.UUID(digest, version=4))


def fill_struct(struct: Struct, data: Any, exact: bool, depth: int = 1) -> None:
    """With `exact`, an integer that no double holds is refused; without, it becomes a string."""
    if not isinstance(data, dict):
        raise FieldError("must be an object")
    if depth > MAX_NESTING:
        raise FieldError(TOO_DEEP)
    struct.SetInParent()
    fields = struct.fields
    for key, item in data.items():
        if not isinstance(key, str):
            key = _key_of(key)
            if key in data or key in fields:
                raise FieldError(f"two keys are both written as {key[:60]!r}")
        try:
            fill_value(fields[key], item, exact, depth + 1)
        except FieldError as error:
            raise error.within(key) from None


def fill_value(value: Value, data: Any, exact: bool, depth: int = 1) -> None:
    if isinstance(data, str):
        value.string_value = data
    elif isinstance(data, bool):
        value.bool_value = data
    elif isinstance(data, int):
        if data.bit_length() <= 53 or (data.bit_length() < 1024 and float(data) == data):
            value.number_value = data
        elif exact:
            raise FieldError(f"{data} cannot be held exactly; send it as a string")
        else:
            logger.warning("an integer in an agent's reply does not fit a double, so it is sent as a string")
            value.string_value = str(data)
    elif isinstance(data, dict):
        fill_struct(value.struct_value, data, exact, depth)
    elif data is None:
        value.null_value = 0  # type: ignore[assignment]
    elif isinstance(data, float):
        if not math.isfinite(data):
            raise FieldError(f"{data} is not a JSON number")
        value.number_value = data
    elif isinstance(data, list | tuple):
        if depth > MAX_NESTING:
            raise FieldError(TOO_DEEP)
        value.list_value.SetInParent()
        add = value.list_value.values.add
        for index, item in enumerate(data):
            try:
                fill_value(add(), item, exact, depth + 1)
            except FieldError as error:
                raise error.within(index) from None
    else:
        fill_value(value, _as_json(data), exact, depth)


def _as_json(data: object) -> Any:
    """A model, a dataclass, a date and the like as JSON values, the way that pydantic writes them."""
    from pydantic_core import to_jsonable_python

    try:
        if hasattr(data, "model_dump"):
            return data.model_dump(mode="json", by_alias=True)
        return to_jsonable_python(data, by_alias=True, fallback=_refuse)
    except FieldError:
        raise
    except (TypeError, ValueError) as error:
        raise FieldError(f"a {type(data).__name__} cannot be written as JSON: {error}") from None


def _refuse(data: object) -> NoReturn:
    raise FieldError(f"a {type(data).__name__} is not a JSON value")


def _key_of(key: object) -> str:
    """Numbers, dates, UUIDs and enums are keys in Python, and text in JSON."""
    written: dict[str, None] = _as_json({key: None})
    return next(iter(written))


def read_struct(struct: Struct) -> dict[str, Any]:
    fields = struct.fields
    return {key: read_value(fields[key]) for key in fields}


def read_value(value: Value) -> Any:
    """Whole numbers come back as `int`, as far as 64 bits go."""
    kind = value.WhichOneof("kind")
    if kind == "string_value":
        return value.string_value
    if kind == "number_value":
        number = value.number_value
        if number.is_integer():
            negative_zero = not number and math.copysign(1, number) < 0
            return int(number) if -(2**63) <= number < 2**64 and not negative_zero else number
        # Only an agent's protobuf can hold the others, which a JSON writer would turn into null.
        return number if math.isfinite(number) else json.dumps(number)
    if kind == "struct_value":
        return read_struct(value.struct_value)
    if kind == "list_value":
        return [read_value(item) for item in value.list_value.values]
    return value.bool_value if kind == "bool_value" else None


def check_json(data: Struct | Value, room: float = math.inf, depth: int = 1) -> float:
    """Refuses what protobuf can hold but JSON, or a task wrapped around it, cannot.

    Returns what is left of `room`, a number of values. It stops as soon as that is below zero.
    """
    if not isinstance(data, Struct):
        kind = data.WhichOneof("kind")
        if kind == "list_value":
            values = data.list_value.values
            return _check_members(enumerate(values), room - len(values), depth)
        if kind == "number_value" and not math.isfinite(data.number_value):
            raise FieldError(f"{data.number_value} is not a JSON number")
        if kind != "struct_value":
            return room
        data = data.struct_value
    fields = data.fields
    return _check_members(fields.items(), room - len(fields), depth)


def _check_members(members: Iterable[tuple[str | int, Value]], room: float, depth: int) -> float:
    if depth > MAX_NESTING:
        raise FieldError(TOO_DEEP)
    for step, item in members:
        if room < 0:
            break
        try:
            room = check_json(item, room, depth + 1)
        except FieldError as error:
            raise error.within(step) from None
    return room


def fill_part(part: t.Part, content: object, exact: bool = False) -> None:
    """`str` is text, `bytes` a file, a `Part` itself; whatever else pydantic can write is data."""
    if isinstance(content, str):
        part.text = content
    elif isinstance(content, t.Part):
        if content.WhichOneof("content") is None:
            raise FieldError("a part needs text, raw, url or data")
        part.CopyFrom(content)
    elif isinstance(content, bytes | bytearray | memoryview):
        part.raw = bytes(content)
    elif isinstance(content, os.PathLike):
        raise FieldError("a path is not content; give the file's bytes, or the path as a str")
    else:
        fill_value(part.data, content, exact)


def text_of(parts: Sequence[t.Part], separator: str = "\n") -> str:
    return separator.join([part.text for part in parts[:] if part.HasField("text")])


def data_of(parts: Iterable[t.Part]) -> Any:
    return next((read_value(part.data) for part in parts if part.HasField("data")), None)


def files_of(parts: Iterable[t.Part]) -> list[t.Part]:
    return [part for part in parts if part.WhichOneof("content") in ("raw", "url")]

"""What a protobuf message will cost in memory, judged from its bytes before it is built.

A file or a text costs its own size. An item, such as a part or a JSON value, can take two bytes to send and a hundred
to hold, so items are counted. The count steps over files and texts without looking at them.
"""

import math
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from google.protobuf.message import Message

from a2a_grpc.errors import ResourceExhaustedError
from a2a_grpc.limits import Limits
from a2a_grpc.types.descriptors import is_repeated
from a2a_grpc.validation import too_many_parts, too_many_values

ITEM_BYTES = 100
# Shorter messages are too small to matter, whatever they hold.
WORTH_WEIGHING = 2048
_VARINT = 0
_FIXED64 = 1
_SIZED = 2
_FIXED32 = 5
# The bytes of a number that are not its last.
_CONTINUING = bytes(range(0x80, 0x100))
# Protobuf's own parser stops sooner.
_MAX_DEPTH = 110
# What takes most memory inside a Struct begins with one of these tags, in its short or its padded form.
_JSON_TAGS = b"\x0a\x2a\x32\x8a\xaa\xb2"
_JSON_TYPES = ("google.protobuf.Struct", "google.protobuf.Value")


@dataclass(slots=True)
class _Shape:
    """What the count needs to know of a message type, by field number."""

    is_json: bool
    single: dict[int, int] = field(default_factory=dict)
    """A bit for each field that is not repeated."""
    inner: dict[int, "_Shape"] = field(default_factory=dict)
    parts: int = 0
    """The field that lists parts, if there is one."""
    packed: dict[int, bool] = field(default_factory=dict)
    """The lists of numbers, which only typed services have, and whether each is of doubles."""


# A typed service's classes come and go with its card.
_shapes: WeakKeyDictionary[type[Message], _Shape] = WeakKeyDictionary()


def _shape_of(kind: type[Message]) -> _Shape:
    shape = _shapes.get(kind)
    if shape is None:
        shape = _build_shape(kind.DESCRIPTOR)
        _shapes[kind] = shape
    return shape


def _build_shape(root: Any) -> _Shape:
    """Without recursion, since types can hold themselves, and a card's may hold each other in a long chain."""
    descriptors = [root]
    shapes = {root: _Shape(root.full_name in _JSON_TYPES)}
    for descriptor in descriptors:
        shape = shapes[descriptor]
        for index, member in enumerate(descriptor.fields):
            inner = member.message_type
            if inner and inner not in shapes:
                descriptors.append(inner)
                shapes[inner] = _Shape(inner.full_name in _JSON_TYPES)
            if inner:
                shape.inner[member.number] = shapes[inner]
            if not is_repeated(member):
                shape.single[member.number] = 1 << index
            elif inner and inner.full_name.endswith("a2a.v1.Part"):
                shape.parts = member.number
            elif not inner and member.type not in (member.TYPE_STRING, member.TYPE_BYTES):
                shape.packed[member.number] = member.type == member.TYPE_DOUBLE
    return shapes[root]


class _TooMany(Exception):
    pass


class _TooManyParts(_TooMany):
    pass


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise ValueError("the number does not end")


class _Count:
    """Counts what is repeated: the items of lists and maps, and fields that are unknown or come twice."""

    def __init__(self, data: bytes, most: float, most_parts: float, *, exact: bool) -> None:
        """Unless `exact`, JSON data is not walked. Its items are estimated from above, which is quick."""
        self._data = data
        self._most = most
        self._most_parts = most_parts
        self._exact = exact
        self.items = 0

    def of(self, kind: type[Message]) -> int:
        self._enter(_shape_of(kind), 0, len(self._data), 0)
        return self.items

    def _walk(self, shape: _Shape, at: int, end: int, depth: int) -> None:
        data = self._data
        seen = 0
        parts = 0
        while at < end:
            tag = data[at]
            at += 1
            if tag >= 0x80:
                tag, at = _varint(data, at - 1)
            number = tag >> 3
            bit = shape.single.get(number, 0)
            if bit & ~seen:
                seen |= bit
            else:
                self.items += 1
                if self.items > self._most:
                    raise _TooMany
                if number == shape.parts:
                    parts += 1
                    if parts > self._most_parts:
                        raise _TooManyParts
            wire_type = tag & 7
            if wire_type == _SIZED:
                size = data[at]
                at += 1
                if size >= 0x80:
                    size, at = _varint(data, at - 1)
                if 0 < size <= end - at and number in shape.inner and depth < _MAX_DEPTH:
                    self._enter(shape.inner[number], at, at + size, depth + 1)
                elif number in shape.packed:
                    self._count_packed(data[at : at + size], shape.packed[number])
                at += size
            elif wire_type == _FIXED64:
                at += 8
            elif wire_type == _VARINT:
                _, at = _varint(data, at)
            elif wire_type == _FIXED32:
                at += 4
            # What is left marks a group. Its fields are counted as if they stood here, which errs on the high side.

    def _count_packed(self, numbers: bytes, are_doubles: bool) -> None:
        self.items += len(numbers) // 8 if are_doubles else len(numbers.translate(None, _CONTINUING))
        if self.items > self._most:
            raise _TooMany

    def _enter(self, shape: _Shape, start: int, end: int, depth: int) -> None:
        if self._exact or not shape.is_json:
            try:
                self._walk(shape, start, end, depth)
            except (IndexError, ValueError):
                return  # The parser will refuse it, and say why.
        elif end - start < WORTH_WEIGHING:
            self.items += (end - start) // 2
        else:
            self.items += sum(self._data.count(tag, start, end) for tag in _JSON_TAGS)


def weigh(data: bytes, kind: type[Message]) -> int:
    """Roughly the bytes that a message of ours takes once it is built."""
    if len(data) < WORTH_WEIGHING:
        return len(data)
    return len(data) + ITEM_BYTES * _Count(data, math.inf, math.inf, exact=False).of(kind)


def _check(data: bytes, kind: type[Message], most: int, most_parts: float) -> int:
    could_hold_too_many = len(data) > 2 * most
    count = _Count(data, most if could_hold_too_many else math.inf, most_parts, exact=could_hold_too_many)
    return len(data) + ITEM_BYTES * count.of(kind)


def check_request(data: bytes, kind: type[Message], limits: Limits) -> int:
    """Refuses a request that holds too many parts or values, before it is built. Returns its weight."""
    if len(data) < WORTH_WEIGHING:
        return len(data)
    # Parts and references are items too. Validation has the last word on what is near a limit.
    most = limits.max_values + 5 * limits.max_parts + 100
    try:
        return _check(data, kind, most, limits.max_parts)
    except _TooManyParts:
        raise too_many_parts(limits) from None
    except _TooMany:
        raise too_many_values(limits) from None


def check_reply(data: bytes, kind: type[Message], max_message_size: int) -> int:
    """The same for an agent's reply. A task gathers many messages, so it may hold four times as many values."""
    if len(data) < WORTH_WEIGHING:
        return len(data)
    most = 4 * Limits.values_in(max_message_size)
    try:
        return _check(data, kind, most, math.inf)
    except _TooMany:
        raise ResourceExhaustedError.past("values", most, "the agent's reply holds too many parts and values") from None

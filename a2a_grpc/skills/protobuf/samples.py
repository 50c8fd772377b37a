"""An input to show in an example: the schema's own examples and defaults where it has them, else plain values."""

import math
from contextlib import suppress
from typing import Any

from google.protobuf.message import Message

from a2a_grpc.skills.protobuf import converting, proto_file
from a2a_grpc.skills.protobuf.contract import Contract, Method
from a2a_grpc.skills.protobuf.facts import Facts
from a2a_grpc.skills.protobuf.shapes import WRAPPED, Choice, Holds, Item, Plain, Property, Record, Unset
from a2a_grpc.values import FieldError

_MAX_VALUES = 200
_MAX_LENGTH = 100
_MAX_DEPTH = 8
_BY_FORMAT = {
    "date": "2030-01-02",
    "date-time": "2030-01-02T10:00:00Z",
    "duration": "PT1H",
    "email": "ada@example.com",
    "hostname": "example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "time": "10:00:00Z",
    "uri": "https://example.com/",
    "uuid": "123e4567-e89b-42d3-a456-426614174000",
}
_BY_KIND: dict[str, Any] = {"boolean": True, "array": [], "object": {}}
_NUMBERS = frozenset({"integer", "number"})


def sample(contract: Contract, method: Method) -> Message:
    """It has the required fields. A pattern may still refuse it."""
    message = proto_file.classes(contract)[method.input]()
    shape = method.input_shape
    # The schema's examples may be wrong.
    for sampler in (_Sampler(follows_examples=True), _Sampler(follows_examples=False)):
        message.Clear()
        value = sampler.record(shape, 0)
        with suppress(FieldError):
            converting.fill(message, shape, value.get(WRAPPED) if shape.wraps else value)
            break
    return message


class _Sampler:
    def __init__(self, follows_examples: bool) -> None:
        self._follows_examples = follows_examples
        self._left = _MAX_VALUES

    def record(self, shape: Record, depth: int) -> dict[str, Any]:
        found = {}
        for name, each in shape.properties.items():
            if each.required and each.unset is not Unset.NULL and depth < _MAX_DEPTH and self._left > 0:
                found[name] = self._property(each, depth)
        return found

    def _property(self, source: Property, depth: int) -> Any:
        if self._follows_examples:
            examples = [each for listed in source.facts.all("examples") if isinstance(listed, list) for each in listed]
            for example in examples + source.facts.all("example") + source.facts.all("default"):
                if example is not None:
                    return example
        if source.holds is Holds.ONE:
            return self._item(source.item, source.facts, depth)
        if source.holds is Holds.MAP:
            return {}
        count = int(min(max(source.facts.numbers("minItems"), default=0), _MAX_LENGTH))
        if not isinstance(source.item, Record):
            count = max(count, 1)
        return [self._item(source.item, source.item_facts, depth) for _ in range(count)]

    def _item(self, item: Item, facts: Facts, depth: int) -> Any:
        self._left -= 1
        if isinstance(item, Record):
            return self.record(item, depth + 1)
        if isinstance(item, Choice):
            return next(value for value in facts.values or () if isinstance(value, str))
        if item is Plain.VALUE and facts.alternatives:
            facts = facts.alternatives[0]
        if facts.values:
            return facts.values[0]
        if "string" in facts.kinds or not facts.kinds:
            return _string(facts)
        return _number(facts) if facts.kinds & _NUMBERS else _BY_KIND[min(facts.kinds)]


def _string(facts: Facts) -> str:
    if facts.text("format") in _BY_FORMAT:
        return _BY_FORMAT[facts.text("format")]
    shortest = int(min(max(facts.numbers("minLength"), default=0), _MAX_LENGTH))
    longest = int(min([*facts.numbers("maxLength"), _MAX_LENGTH]))
    return "example".ljust(shortest, "x")[:longest]


def _number(facts: Facts) -> float:
    """1, or else the nearest that the bounds allow."""
    least = max(facts.numbers("minimum") + facts.numbers("exclusiveMinimum"), default=-math.inf)
    most = min(facts.numbers("maximum") + facts.numbers("exclusiveMaximum"), default=math.inf)
    step = next((step for step in facts.numbers("multipleOf") if step >= 1), 1)
    if least < step < most:
        return step
    if most - least <= step:
        return (least + most) / 2 if "number" in facts.kinds else math.ceil(least)
    if least >= step:
        above = least % step or facts.all("exclusiveMinimum")
        return least - least % step + step if above else least
    below = most % step == 0 and facts.all("exclusiveMaximum")
    return most - step if below else most - most % step

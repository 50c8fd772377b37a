"""JSON values to and from the messages of a typed service, by the shapes of their schemas."""

import math
import re
from typing import Any

from a2a_grpc.models import Steps, Violation
from a2a_grpc.skills.protobuf.shapes import (
    EMPTIES_NUMBER,
    EXTRAS_NUMBER,
    NULLS_NUMBER,
    WRAPPED,
    Choice,
    Extras,
    Holds,
    Item,
    Plain,
    Property,
    Record,
    Unset,
    is_message,
)
from a2a_grpc.values import MAX_NESTING, TOO_DEEP, FieldError, check_json, fill_struct, fill_value, read_value

_RANGES = {Plain.INT64: range(-(2**63), 2**63), Plain.UINT64: range(2**64)}
_DIGITS = re.compile(r"-?[0-9]{1,20}")
_SCALARS = {Plain.STRING: (str, "a string"), Plain.BOOL: (bool, "true or false")}
_EMPTY = {Holds.LIST: list, Holds.MAP: dict}
_UNSET_TO_A_VALUE = 16
_GIVEN_TWICE = "has a field of its own, and is among the additional properties"


class TooLargeError(Exception):
    """A message would grow past what its reader allows, as it takes on its properties' names."""


class Reader:
    """Reads one message as JSON, and notes all that JSON cannot hold."""

    def __init__(self, most_values: float = math.inf, most_name_bytes: float = math.inf) -> None:
        self.violations: list[Violation] = []
        self.values = 0
        self.name_bytes = 0
        self._most_values = most_values
        self._most_name_bytes = most_name_bytes

    def read(self, message: Any, shape: Record) -> Any:
        value = self._record(message, shape, ())
        if not shape.wraps:
            return value
        if WRAPPED not in value:
            self.violations.append(Violation((WRAPPED,), "is required"))
        return value.get(WRAPPED)

    def _record(self, message: Any, shape: Record, steps: Steps) -> dict[str, Any]:
        given = {field.number: value for field, value in message.ListFields()}
        found: dict[str, Any] = self._item(given[EXTRAS_NUMBER], Plain.STRUCT, steps) if EXTRAS_NUMBER in given else {}
        for name in found.keys() & shape.properties.keys():
            self.violations.append(Violation((*steps, name), _GIVEN_TWICE))
        nulls = set(given.get(NULLS_NUMBER, ()))
        empties = set(given.get(EMPTIES_NUMBER, ()))
        for name, each in shape.properties.items():
            if each.number in given:
                found[name] = self._property(given[each.number], each, (*steps, name))
            elif name in nulls or each.unset is Unset.NULL:
                found[name] = None
            elif each.unset is Unset.EMPTY or (name in empties and each.holds is not Holds.ONE):
                found[name] = _EMPTY[each.holds]()
        # Each property costs time, whether it is set or not.
        self._count(len(found) + len(shape.properties) // _UNSET_TO_A_VALUE, sum(map(len, found)))
        return found

    def _count(self, values: int = 0, name_bytes: int = 0) -> None:
        self.values += values
        self.name_bytes += name_bytes
        if self.values > self._most_values or self.name_bytes > self._most_name_bytes:
            raise TooLargeError

    def _property(self, value: Any, source: Property, steps: Steps) -> Any:
        if source.holds is Holds.ONE:
            return self._item(value, source.item, steps)
        self._count(len(value))
        if source.holds is Holds.LIST:
            return [self._item(item, source.item, (*steps, index)) for index, item in enumerate(value)]
        return {key: self._item(value[key], source.item, (*steps, key)) for key in value}

    def _item(self, value: Any, item: Item, steps: Steps) -> Any:
        if isinstance(item, Record):
            return self._record(value, item, steps)
        if isinstance(item, Choice):
            if value not in item.values:
                self.violations.append(Violation(steps, f"{value} is not one of its enum's values"))
            text = item.values.get(value, "")
            self._count(name_bytes=len(text))
            return text
        if item is Plain.VALUE:
            return self._value(value, steps)
        if item is Plain.STRUCT:
            return {key: self._value(each, (*steps, key)) for key, each in value.fields.items()}
        if item is Plain.LIST:
            return [self._value(each, (*steps, index)) for index, each in enumerate(value.values)]
        if item is Plain.DOUBLE and not math.isfinite(value):
            self.violations.append(Violation(steps, f"{value} is not a JSON number"))
        if item in _RANGES and float(value) != value:
            self.violations.append(Violation(steps, f"{value} cannot be held exactly, since A2A's numbers are doubles"))
        return value

    def _value(self, value: Any, steps: Steps) -> Any:
        try:
            check_json(value)
        except FieldError as error:
            self.violations.append(Violation(steps, str(error)))
        return read_value(value)


def fill(message: Any, shape: Record, value: Any) -> None:
    """Raises `FieldError` for a value that the message cannot hold, or that lacks a required property."""
    if shape.wraps:
        _fill_record(message, shape, {WRAPPED: value}, 0)
    elif value is not None or not shape.may_be_null:
        _fill_record(message, shape, value, 1)


def _fill_record(message: Any, shape: Record, value: Any, depth: int) -> None:
    if not isinstance(value, dict):
        raise FieldError("must be an object")
    if depth > MAX_NESTING:
        raise FieldError(TOO_DEEP)
    message.SetInParent()
    fields = message.DESCRIPTOR.fields_by_number
    for name, each in shape.properties.items():
        try:
            if name in value:
                _fill_property(message, each, value[name], depth + 1)
            elif each.required and each.unset is Unset.ABSENT:
                raise FieldError("is required")
        except FieldError as error:
            raise error.within(name) from None
    extras = {name: item for name, item in value.items() if name not in shape.properties}
    if not extras:
        return
    if shape.extras is Extras.KEPT:
        fill_struct(getattr(message, fields[EXTRAS_NUMBER].name), extras, exact=False, depth=depth)
    elif shape.extras is Extras.REFUSED or len(extras) == len(value):  # Then it is something else altogether.
        raise FieldError("is not in the schema").within(min(extras))


def _fill_property(message: Any, source: Property, value: Any, depth: int) -> None:
    fields = message.DESCRIPTOR.fields_by_number
    name = fields[source.number].name
    item = source.item
    if value is None and (item is not Plain.VALUE or source.holds is not Holds.ONE):
        if source.lists_null:
            getattr(message, fields[NULLS_NUMBER].name).append(source.name)
        elif source.required and source.unset is not Unset.NULL:
            raise FieldError("cannot be null")
    elif source.holds is not Holds.ONE:
        _fill_many(getattr(message, name), source, value, depth)
        if not value and source.lists_empty:
            getattr(message, fields[EMPTIES_NUMBER].name).append(source.name)
    elif is_message(item):
        _fill_item(getattr(message, name), item, value, depth)
    else:
        setattr(message, name, _scalar(item, value))


def _fill_many(target: Any, source: Property, value: Any, depth: int) -> None:
    is_list = source.holds is Holds.LIST
    if not isinstance(value, _EMPTY[source.holds]):
        raise FieldError("must be a list" if is_list else "must be an object")
    item = source.item
    holds_messages = is_message(item)
    for step, each in enumerate(value) if isinstance(value, list) else value.items():
        try:
            if holds_messages:
                _fill_item(target.add() if is_list else target[step], item, each, depth + 1)
            elif is_list:
                target.append(_scalar(item, each))
            else:
                target[step] = _scalar(item, each)
        except FieldError as error:
            raise error.within(step) from None


def _fill_item(target: Any, item: Item, value: Any, depth: int) -> None:
    if isinstance(item, Record):
        _fill_record(target, item, value, depth)
    elif item is Plain.STRUCT:
        fill_struct(target, value, exact=False, depth=depth)
    elif item is Plain.VALUE:
        fill_value(target, value, exact=False, depth=depth)
    elif isinstance(value, list):
        target.SetInParent()
        for each in value:
            fill_value(target.values.add(), each, exact=False, depth=depth + 1)
    else:
        raise FieldError("must be a list")


def _scalar(item: Item, value: Any) -> Any:
    if isinstance(item, Choice):
        if not (isinstance(value, str) and value in item.numbers):
            raise FieldError("is not one of its enum's values")
        return item.numbers[value]
    assert isinstance(item, Plain)
    if item in _SCALARS:
        kind, name = _SCALARS[item]
        if not isinstance(value, kind):
            raise FieldError(f"must be {name}")
        return value
    # An integer that no double holds crosses A2A as a string.
    if isinstance(value, str) and _DIGITS.fullmatch(value):
        value = int(value)
    if type(value) not in (int, float):
        raise FieldError("must be a number" if item is Plain.DOUBLE else "must be an integer")
    if item is Plain.DOUBLE:
        return value
    if value != int(value) or int(value) not in _RANGES[item]:
        raise FieldError("must be an integer of 64 bits")
    return int(value)

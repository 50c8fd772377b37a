"""The keywords that we check ourselves: where jsonschema's own cost has no bound, or its error names no field."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import islice
from typing import Any

from jsonschema import ValidationError

Errors = Iterator[ValidationError]
Keyword = Callable[[Any, Any, Any, Any], Errors | None]
"""Takes the validator, the keyword's value, the instance and the schema."""
# Enough of an alternative's errors to see whether the value was meant as one of these.
_GLANCE = 10


@dataclass
class Check:
    """What the keywords share while one value is checked."""

    deadline: float
    """On the thread's own clock, so that a busy machine refuses nothing."""
    patterns: Mapping[str, Any]
    verdicts: dict[tuple[int, int], int | str | None] = field(default_factory=dict)
    """For a union and a value: None if it fits, else the alternative that was meant, or what is wrong."""

    def seconds_left(self) -> float:
        left = self.deadline - time.thread_time()
        if left <= 0:
            raise TimeoutError
        return left

    def finds(self, pattern: str, text: str) -> bool:
        return self.patterns[pattern].search(text, timeout=self.seconds_left()) is not None


CHECK: ContextVar[Check] = ContextVar("check")


def timed(keyword: Keyword) -> Keyword:
    def run(validator: Any, value: Any, instance: Any, schema: Any) -> Errors | None:
        CHECK.get().seconds_left()
        if instance is None and schema.get("nullable") is True:  # OpenAPI 3.0
            return None
        return keyword(validator, value, instance, schema)

    return run


def _pattern(validator: Any, pattern: str, instance: Any, schema: Any) -> Errors:
    if isinstance(instance, str) and not CHECK.get().finds(pattern, instance):
        yield ValidationError(f"must match {pattern}")


def _pattern_properties(validator: Any, patterns: dict[str, Any], instance: Any, schema: Any) -> Errors:
    for name in instance if isinstance(instance, dict) else ():
        for pattern, inner in patterns.items():
            if CHECK.get().finds(pattern, name):
                yield from validator.descend(instance[name], inner, path=name, schema_path=pattern)


def _additional_properties(validator: Any, inner: Any, instance: Any, schema: Any) -> Errors:
    listed = schema.get("properties", {})
    patterns = schema.get("patternProperties", {})
    for name in instance if isinstance(instance, dict) else ():
        if name in listed or any(CHECK.get().finds(pattern, name) for pattern in patterns):
            continue
        if inner is False:
            yield ValidationError("is not in the schema", path=[name])
        else:
            yield from validator.descend(instance[name], inner, path=name)


def _required(validator: Any, names: list[str], instance: Any, schema: Any) -> Errors:
    for name in names if isinstance(instance, dict) else ():
        if name not in instance:
            yield ValidationError("is required", path=[name])


def _unique_items(validator: Any, unique: bool, instance: Any, schema: Any) -> Errors:
    if unique and isinstance(instance, list):
        distinct = {json.dumps(item, sort_keys=True) for item in instance}
        if len(distinct) < len(instance):
            yield ValidationError("must not hold an item twice")


def _multiple_of(validator: Any, step: float, instance: Any, schema: Any) -> Errors:
    """In decimal, in which 19.99 is a multiple of 0.01."""
    if type(instance) in (int, float) and Fraction(str(instance)) % Fraction(str(step)):
        yield ValidationError(f"must be a multiple of {step}")


def _union(only_one: bool) -> Keyword:
    def check(validator: Any, branches: list[Any], instance: Any, schema: Any) -> Errors:
        # Remembered, or a union that holds itself would cost its width to the power of the value's depth.
        verdicts = CHECK.get().verdicts
        key = id(branches), id(instance)
        if key not in verdicts:
            verdicts[key] = _verdict(validator, branches, instance, only_one)
        verdict = verdicts[key] if isinstance(instance, dict | list) else verdicts.pop(key)
        if isinstance(verdict, int):
            yield from validator.descend(instance, branches[verdict], schema_path=verdict)
        elif verdict:
            yield ValidationError(verdict)

    return check


def _verdict(validator: Any, branches: list[Any], instance: Any, only_one: bool) -> int | str | None:
    fitting = 0
    meant = []
    for index, branch in enumerate(branches):
        errors = list(islice(validator.descend(instance, branch), _GLANCE))
        if not errors and not only_one:
            return None
        if not errors:
            fitting += 1
        elif not any(map(_is_another_kind, errors)):
            meant.append(index)
    if fitting:
        return None if fitting == 1 else "must fit only one of its alternatives"
    return meant[0] if len(meant) == 1 else "fits none of its alternatives"


def _is_another_kind(error: ValidationError) -> bool:
    """The value has another type, or another tag."""
    if error.validator == "type":
        return not error.path
    return error.validator == "const" and len(error.path) <= 1


KEYWORDS: dict[str, Keyword] = {
    "additionalProperties": _additional_properties,
    "anyOf": _union(only_one=False),
    "multipleOf": _multiple_of,
    "oneOf": _union(only_one=True),
    "pattern": _pattern,
    "patternProperties": _pattern_properties,
    "required": _required,
    "uniqueItems": _unique_items,
}

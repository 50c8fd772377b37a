"""Reads JSON values as the types that users declare to pydantic, and says where they do not fit."""

import json
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from a2a_grpc.errors import MAX_FIELD_ERRORS, InvalidParamsError, invalid_fields
from a2a_grpc.values import FieldError

if TYPE_CHECKING:  # An agent that parses nothing starts without pydantic's validators.
    from pydantic import TypeAdapter
    from pydantic_core import ErrorDetails

Model = TypeVar("Model")
Steps = tuple[str | int, ...]
"""The keys and indexes that lead to a place in a JSON value."""
# pydantic describes all of its errors or none, and each takes hundreds of bytes.
_MOST_TO_DESCRIBE = 20_000


class Violation(NamedTuple):
    """One way in which a value breaks its type or its schema."""

    steps: Steps
    """To the value at fault, or to where a missing one belongs."""
    message: str
    keyword: str = ""
    """A JSON Pointer into the schema, if there is one."""


def path_of(steps: Steps) -> str:
    """As in `legs[0].city`."""
    place = FieldError("")
    for step in reversed(steps):
        place.within(step)
    return place.path


class Mismatch(InvalidParamsError):
    """A value does not fit its type. As the answer to a question, it has the question asked again."""

    def __init__(self, root: str, violations: list[Violation]) -> None:
        error = invalid_fields([(path_of((root, *each.steps)), each.message) for each in violations])
        super().__init__(error.message, details=error.details)
        self.violations = violations


def read_as(adapter: "TypeAdapter[Model]", value: Any, root: str) -> Model:
    """Raises `Mismatch`, whose paths begin with `root`."""
    from pydantic import ValidationError

    try:
        # As JSON text, since only there does a strict model take a string for a date.
        return adapter.validate_json(json.dumps(value))
    except ValidationError as error:
        if error.error_count() > _MOST_TO_DESCRIBE:
            raise Mismatch(root, [Violation((), f"does not fit its type in {error.error_count()} places")]) from None
        found = error.errors(include_url=False, include_context=False, include_input=False)
        violations = [Violation(_steps(each, value), each["msg"]) for each in found[: MAX_FIELD_ERRORS + 1]]
        raise Mismatch(root, list(dict.fromkeys(violations))) from None


def _steps(error: "ErrorDetails", value: Any) -> Steps:
    """pydantic's location also names each member of a union that it tried, which is no place in the value."""
    location = error["loc"]
    missing: Steps = location[-1:] if error["type"].startswith("missing") else ()
    steps: list[str | int] = []
    for step in location[: len(location) - len(missing)]:
        if _has(value, step):
            steps.append(step)
            value = value[step]
    return (*steps, *missing)


def _has(value: Any, step: str | int) -> bool:
    if isinstance(value, list):
        return isinstance(step, int) and step < len(value)
    return isinstance(value, dict) and step in value

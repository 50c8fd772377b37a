"""A Python function as a typed skill: its schemas, its input and its output."""

import inspect
import re
from collections.abc import Callable, Iterable
from dataclasses import is_dataclass
from functools import reduce
from operator import or_
from types import NoneType, SimpleNamespace, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from a2a_grpc import types as t
from a2a_grpc.errors import InvalidParamsError, ResourceExhaustedError
from a2a_grpc.limits import MIB
from a2a_grpc.models import read_as
from a2a_grpc.skills.extensions import TypedSkill, add_skill, declare_questions
from a2a_grpc.values import digest, fill_value, read_value

# Values in text have not been counted against the server's limits.
MAX_INPUT_AS_TEXT = MIB
# An empty object takes four bytes to send, and costs pydantic an error for each field that it lacks.
MAX_INPUT_OBJECTS = 100_000
_LONGEST_WORD = 40
_NO_INPUT = {"type": "object", "properties": {}}
_INPUT_KINDS = (BaseModel, dict, list, str, int, float)
# Results of these types are content as they stand, and no schema says more of them.
_UNTYPED_RESULTS = (Any, object, NoneType, str, bytes, t.Part)


class Skill:
    def __init__(self, function: Callable[..., Any], agent_name: str, listing: t.AgentSkill, scopes: Iterable[str]):
        """What `listing` leaves open is taken from the function."""
        if not inspect.isroutine(function):
            raise TypeError(f"a skill is a function, not {function!r}; to name one, write id=")
        self.function = function
        self.scopes = frozenset(scopes)
        self._listing = listing
        listing.id = listing.id or function.__name__
        id = listing.id
        description = listing.description or inspect.getdoc(function) or id
        stem = f"application/vnd.{_word(agent_name.lower().replace(' ', '-'))}.{_word(id)}"
        try:
            self._input, self._output = _adapters(function)
            self.typed = TypedSkill(
                id=id,
                description=description,
                input_type=f"{stem}.input.v1+json",
                input_schema=self._input.json_schema() if self._input else _NO_INPUT,
                output_type=f"{stem}.output.v1+json" if self._output else "",
                output_schema=self._output.json_schema(mode="serialization") if self._output else None,
            )
        except (NameError, PydanticUndefinedAnnotation, PydanticUserError, TypeError) as error:
            cause = str(error).partition("\n")[0]
            raise TypeError(f"the skill {id!r} cannot be typed: {cause}") from error

    def publish(self, card: t.AgentCard) -> None:
        """Lists the skill with its schemas. An entry with its id keeps what is not said here."""
        id = self.typed.id
        listed = next((listed for listed in card.skills if listed.id == id), None) or card.skills.add()
        listed.MergeFrom(self._listing)
        listed.name = listed.name or id.replace("_", " ").replace("-", " ").capitalize()
        listed.description = listed.description or self.typed.description
        if not listed.tags:
            listed.tags.append(id)
        add_skill(card, self.typed)
        declare_questions(card)

    def arguments(self, part: t.Part, index: int) -> tuple[object, ...]:
        """What the function takes after the turn. Raises `InvalidParamsError`."""
        if self._input is None:
            return ()
        place = f"message.parts[{index}]"
        value = value_in(part, place)
        if _objects_in(value) > MAX_INPUT_OBJECTS:
            raise ResourceExhaustedError.past(
                "objects in an input", MAX_INPUT_OBJECTS, "the skill's input is too large"
            )
        return (read_as(self._input, value, f"{place}.data"),)

    def output(self, result: object) -> object:
        """The function's result as content. Only what fits the schema may bear its media type."""
        if self._output is None:
            return result
        try:
            fitted = self._output.validate_python(result)
        except ValidationError:
            if result is None:  # It may have written its result as an artifact.
                return None
            raise
        part = t.Part(media_type=self.typed.output_type)
        fill_value(part.data, self._output.dump_python(fitted, mode="json", by_alias=True), exact=False)
        return part


def as_example(example: object) -> str:
    """A card's examples are text, so an input becomes its JSON."""
    return example if isinstance(example, str) else to_json(example, by_alias=True).decode()


def _word(name: str) -> str:
    """A name as part of a media type, which is short, ASCII and of one case."""
    plain = re.sub(r"[^a-z0-9_-]+", "-", name.lower()).strip("-")[:_LONGEST_WORD]
    return name if plain == name else f"{plain}-{digest(name)[:6]}".lstrip("-")


def _adapters(function: Callable[..., Any]) -> tuple[TypeAdapter[Any] | None, TypeAdapter[Any] | None]:
    """For the input and for the output."""
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())
    by_position = all(each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD) for each in parameters)
    if not (by_position and 1 <= len(parameters) <= 2):
        raise TypeError("it must take the turn and at most one input; put several values in a pydantic model")
    if _is_input(parameters[0].annotation, function):
        raise TypeError(f"its first parameter is given the turn, so write (turn, {parameters[0].name})")
    taken = None
    if len(parameters) == 2:
        given = parameters[1]
        if given.annotation is given.empty:
            raise TypeError(f"its parameter {given.name!r} needs a type")
        taken = TypeAdapter(_resolved(given.annotation, function))
    yields = inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function)
    if yields or signature.return_annotation is signature.empty:
        return taken, None
    returned = _resolved(signature.return_annotation, function)
    if _without_none(returned) in _UNTYPED_RESULTS:
        return taken, None
    return taken, TypeAdapter(returned)


def _is_input(annotation: Any, function: Callable[..., Any]) -> bool:
    """Whether the type is plainly not the turn's."""
    try:
        kind = _resolved(annotation, function)
    except NameError:
        return False
    kind = get_origin(kind) or kind
    return isinstance(kind, type) and (is_dataclass(kind) or issubclass(kind, _INPUT_KINDS))


def _resolved(annotation: Any, function: Callable[..., Any]) -> Any:
    """One at a time, since the turn's own type may be imported for type checkers alone."""
    holder: Any = SimpleNamespace(__annotations__={"hint": annotation})
    names = getattr(inspect.unwrap(function), "__globals__", {})
    return get_type_hints(holder, names, include_extras=True)["hint"]


def _without_none(kind: Any) -> Any:
    if get_origin(kind) not in (Union, UnionType):
        return kind
    return reduce(or_, (member for member in get_args(kind) if member is not NoneType))


def _objects_in(value: Any) -> int:
    if isinstance(value, dict):
        return 1 + sum(map(_objects_in, value.values()))
    return sum(map(_objects_in, value)) if isinstance(value, list) else 0


def value_in(part: t.Part, place: str) -> Any:
    """Before 1.0 only a file has a media type of its own, so JSON is also taken from bytes and from text."""
    if part.HasField("data"):
        return read_value(part.data)
    if part.HasField("url"):
        raise InvalidParamsError.at(place, "must hold the skill's input itself, not a URL")
    text = part.raw or part.text.encode()
    if len(text) > MAX_INPUT_AS_TEXT:
        raise InvalidParamsError.at(place, f"JSON in text or a file ends at {MAX_INPUT_AS_TEXT} bytes; send it as data")
    try:
        return from_json(text.decode("utf-8-sig"), allow_inf_nan=False)
    except ValueError as error:
        raise InvalidParamsError.at(place, f"is not JSON: {error}") from None

"""Keeps whatever in a document fits a message's schema, so that an odd value costs nothing but itself."""

import re
from typing import Any

from google.protobuf.struct_pb2 import Struct

from a2a_grpc.types.descriptors import is_repeated
from a2a_grpc.values import FieldError, fill_struct
from a2a_grpc_bridge.codec import Json

MAX_PROBLEMS = 100
Place = tuple[str | int, ...]
"""The keys and indexes that lead to a value."""
_LOST = object()
_WORDS = {"true": True, "false": False}


class Problems:
    """What is wrong with a document, in sentences. It may be anyone's, so only the first are kept."""

    def __init__(self) -> None:
        self.sentences: list[str] = []

    def note(self, place: Place, problem: str) -> None:
        if len(self.sentences) < MAX_PROBLEMS:
            error = FieldError(problem)
            for step in reversed(place):
                error.within(step[:100] if isinstance(step, str) else step)
            self.sentences.append(str(error))
        elif len(self.sentences) == MAX_PROBLEMS:
            self.sentences.append("it has more problems than these")

    def lose(self, place: Place, problem: str) -> object:
        self.note(place, f"{problem}, so it is left out")
        return _LOST


def camel_keys(data: Any) -> Json:
    """An object's members that are not null, under ProtoJSON's names. Anything else has no members."""
    if type(data) is not dict:
        return {}
    members = {key: value for key, value in data.items() if value is not None}
    renamed = {_camel(key): value for key, value in members.items() if "_" in key}
    return renamed | {key: value for key, value in members.items() if "_" not in key}


def _camel(key: str) -> str:
    return re.sub("_([a-z])", lambda match: match[1].upper(), key)


def salvage(document: Json, descriptor: Any, problems: Problems, place: Place = ()) -> Json:
    """For the messages of a card, whose only scalars are strings and booleans. Unknown keys stay as they are."""
    kept = {}
    chosen: dict[str, str] = {}
    for key, value in camel_keys(document).items():
        field = descriptor.fields_by_camelcase_name.get(key)
        if field is None:
            kept[key] = value
            continue
        choice = field.containing_oneof.name if field.containing_oneof else key
        if choice in chosen:
            value = problems.lose((*place, key), f"cannot be given together with {chosen[choice]}")
        else:
            value = _field(value, field, problems, (*place, key))
        if value is not _LOST:
            kept[key] = value
            chosen[choice] = key
    return kept


def _field(value: Any, field: Any, problems: Problems, place: Place) -> Any:
    entry = field.message_type
    if entry and entry.GetOptions().map_entry:
        if type(value) is not dict:
            return problems.lose(place, "must be an object")
        of_values = entry.fields_by_name["value"]
        members = {key: _single(item, of_values, problems, (*place, key)) for key, item in value.items()}
        return {key: item for key, item in members.items() if item is not _LOST}
    if not is_repeated(field):
        return _single(_plainly_meant(value, field, problems, place), field, problems, place)
    if type(value) is str and not entry:
        problems.note(place, "must be an array, so it is read as one")
        return [value]
    if type(value) not in (list, tuple):
        return problems.lose(place, "must be an array")
    items = (_single(item, field, problems, (*place, index)) for index, item in enumerate(value))
    return [item for item in items if item is not _LOST]


def _plainly_meant(value: Any, field: Any, problems: Problems, place: Place) -> Any:
    if field.type == field.TYPE_BOOL and type(value) is str and value.lower() in _WORDS:
        problems.note(place, "must be true or false, without quotes")
        return _WORDS[value.lower()]
    if field.name == "protocol_version" and type(value) is float:
        problems.note(place, "must be a string, so it is read as one")
        return str(value)
    return value


def _single(value: Any, field: Any, problems: Problems, place: Place) -> Any:
    if field.type == field.TYPE_BOOL:
        return value if type(value) is bool else problems.lose(place, "must be true or false")
    if not field.message_type:
        return value if type(value) is str else problems.lose(place, "must be a string")
    if type(value) is not dict:
        return problems.lose(place, "must be an object")
    if field.message_type.full_name == Struct.DESCRIPTOR.full_name:
        return _free_form(value, problems, place)
    return salvage(value, field.message_type, problems, place)


def _free_form(members: Json, problems: Problems, place: Place) -> Json:
    kept = {}
    for key, value in members.items():
        try:
            fill_struct(Struct(), {key: value}, exact=False)
        except FieldError as error:
            problems.lose((*place, key), error.problem)
        else:
            kept[key] = value
    return kept

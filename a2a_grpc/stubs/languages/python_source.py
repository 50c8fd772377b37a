"""Names and values as Python source."""

import keyword
import re
from typing import Any

from google.protobuf.message import Message

from a2a_grpc.stubs.languages.source import is_well_known, map_item, set_fields


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def literal(message: Message, module: str) -> str:
    """The call that makes a message, whose class is in that module."""
    arguments = []
    for field, value in set_fields(message):
        text = _field(field, value, module)
        if keyword.iskeyword(field.name):
            arguments.append(f"**{{{field.name!r}: {text}}}")
        else:
            arguments.append(f"{field.name}={text}")
    return f"{_name(message.DESCRIPTOR, module)}({', '.join(arguments)})"


def _field(field: Any, value: Any, module: str) -> str:
    item = map_item(field)
    if item:
        return "{" + ", ".join(f"{key!r}: {_single(item, value[key], module)}" for key in sorted(value)) + "}"
    if not field.has_presence:
        return "[" + ", ".join(_single(field, each, module) for each in value) + "]"
    return _single(field, value, module)


def _single(field: Any, value: Any, module: str) -> str:
    if field.message_type:
        return literal(value, module)
    if field.enum_type:
        return f"{_name(field.enum_type, module)}.{field.enum_type.values_by_number[value].name}"
    return repr(value)


def _name(kind: Any, module: str) -> str:
    home = "struct_pb2" if is_well_known(kind) else module
    return f"{home}.{kind.name}"

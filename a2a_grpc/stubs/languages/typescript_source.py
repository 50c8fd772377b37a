"""Names and values as TypeScript source, to fit what protoc-gen-es writes."""

import json
import re
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import Message

from a2a_grpc.skills.protobuf.contract import Contract
from a2a_grpc.stubs.languages.source import INTEGERS, map_item, set_fields

# The generator puts a dollar sign after these.
_RESERVED_TYPES = ("Object", "Partial", "Uint8Array")
_RESERVED_PROPERTIES = ("constructor", "toJSON", "toString", "valueOf")


def type_name(name: str) -> str:
    return f"{name}$" if name in _RESERVED_TYPES else name


def schema_name(name: str, service: Contract) -> str:
    """A message's descriptor, which gives way to a type of the same name."""
    schema = f"{name}Schema"
    return f"{schema}$" if schema in service.messages or schema in service.enums else schema


def service_name(service: Contract) -> str:
    schemas = {f"{name}Schema" for name in (*service.messages, *service.enums)}
    return f"{service.service}$" if service.service in schemas else type_name(service.service)


def method_name(name: str) -> str:
    return _property(name[0].lower() + name[1:])


def _property(name: str) -> str:
    return f"{name}$" if name in _RESERVED_PROPERTIES else name


def _field_name(name: str) -> str:
    return _property(re.sub(r"_+(.?)", lambda hump: hump[1].upper(), name))


def _enum_member(value: Any) -> str:
    """Members lose their enum's name, if all of them can."""
    prefix = re.sub(r"(?<=.)(?=[A-Z])", "_", value.type.name).upper() + "_"
    are_prefixed = all(re.match(rf"{prefix}\D", each.name) for each in value.type.values)
    return str(value.name.removeprefix(prefix) if are_prefixed else value.name)


class Literals:
    """Writes messages whose types are in `skills`, and notes what else has to be imported."""

    def __init__(self) -> None:
        self.has_enums = False
        self.has_values = False

    def message(self, message: Message) -> str:
        name = message.DESCRIPTOR.full_name
        if name == "google.protobuf.Struct":
            return _json(message)
        if name == "google.protobuf.Value":
            self.has_values = True
            return f"fromJson(ValueSchema, {_json(message)})"
        return _object(
            [f"{_field_name(field.name)}: {self._field(field, value)}" for field, value in set_fields(message)]
        )

    def _field(self, field: Any, value: Any) -> str:
        item = map_item(field)
        if item:
            return _object([f"{json.dumps(key)}: {self._single(item, value[key])}" for key in sorted(value)])
        if field.has_presence:
            return self._single(field, value)
        return f"[{', '.join(self._single(field, each) for each in value)}]"

    def _single(self, field: Any, value: Any) -> str:
        if field.message_type:
            return self.message(value)
        if field.enum_type:
            self.has_enums = True
            return f"skills.{type_name(field.enum_type.name)}.{_enum_member(field.enum_type.values_by_number[value])}"
        if field.type in INTEGERS:
            return f"{value}n"
        return json.dumps(value)


def _object(members: list[str]) -> str:
    return f"{{ {', '.join(members)} }}" if members else "{}"


def _json(message: Message) -> str:
    return json.dumps(json_format.MessageToDict(message), sort_keys=True)

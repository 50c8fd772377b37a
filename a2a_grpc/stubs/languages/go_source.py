"""Names and values as Go source, to fit what protoc-gen-go writes."""

import re
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message

from a2a_grpc.stubs.languages.source import is_well_known, map_item, quoted, set_fields

_PROTO = "google.golang.org/protobuf/proto"
_STRUCTPB = "google.golang.org/protobuf/types/known/structpb"
# A field that is named as one of these methods, or as another's getter, gets an underscore.
_METHODS = (
    "Reset",
    "String",
    "ProtoMessage",
    "Marshal",
    "Unmarshal",
    "ExtensionRangeArray",
    "ExtensionMap",
    "Descriptor",
)
_SCALARS = {
    FieldDescriptor.TYPE_STRING: "string",
    FieldDescriptor.TYPE_INT64: "int64",
    FieldDescriptor.TYPE_UINT64: "uint64",
    FieldDescriptor.TYPE_DOUBLE: "float64",
    FieldDescriptor.TYPE_BOOL: "bool",
}


def go_name(name: str) -> str:
    """`seat_2b` is `Seat_2B`: each run of small letters begins a word, and loses the underscore before it."""
    words = re.sub(r"(?:(?<=.)_)?(?<![A-Za-z])([a-z])", lambda start: start[1].upper(), name)
    return re.sub("^_", "X", words)


def _text(text: str) -> str:
    return quoted(text, "\\U{:08x}")


def _field_names(message: Descriptor) -> dict[str, str]:
    used = set(_METHODS)
    names = {}
    for field in message.fields:
        name = go_name(field.name)
        while name in used or f"Get{name}" in used:
            name += "_"
        used |= {name, f"Get{name}"}
        names[field.name] = name
    return names


class Literals:
    """Writes messages of one package, and notes what else has to be imported."""

    def __init__(self, package: str) -> None:
        self._package = package
        self.imports: set[str] = set()

    def message(self, message: Message) -> str:
        descriptor: Any = message.DESCRIPTOR
        if descriptor.full_name == "google.protobuf.Value":
            return self._json_value(message)
        names = _field_names(descriptor)
        fields = [f"{names[field.name]}: {self._field(field, value)}" for field, value in set_fields(message)]
        return f"&{self._name(descriptor)}{{{', '.join(fields)}}}"

    def _json_value(self, value: Message) -> str:
        self.imports.add(_STRUCTPB)
        for field, content in value.ListFields():
            if field.name != "null_value":
                return f"structpb.New{go_name(field.name)}({self._single(field, content)})"
        return "structpb.NewNullValue()"

    def _field(self, field: Any, value: Any) -> str:
        item = map_item(field)
        if item:
            entries = [f"{_text(key)}: {self._single(item, value[key])}" for key in sorted(value)]
            return f"map[string]{self._type(item)}{{{', '.join(entries)}}}"
        if not field.has_presence:
            return f"[]{self._type(field)}{{{', '.join(self._single(field, each) for each in value)}}}"
        single = self._single(field, value)
        if field.message_type:
            return single
        if field.enum_type:
            return f"{single}.Enum()"
        self.imports.add(_PROTO)
        return f"proto.{_SCALARS[field.type].capitalize()}({single})"

    def _single(self, field: Any, value: Any) -> str:
        if field.message_type:
            return self.message(value)
        if field.enum_type:
            return f"{self._name(field.enum_type)}_{field.enum_type.values_by_number[value].name}"
        if isinstance(value, str):
            return _text(value)
        return repr(value).lower()

    def _type(self, field: Any) -> str:
        if field.message_type:
            return "*" + self._name(field.message_type)
        if field.enum_type:
            return self._name(field.enum_type)
        return _SCALARS[field.type]

    def _name(self, kind: Any) -> str:
        if is_well_known(kind):
            self.imports.add(_STRUCTPB)
            return f"structpb.{kind.name}"
        return f"{self._package}.{go_name(kind.name)}"

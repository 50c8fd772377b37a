"""Names and values as Java source, to fit what protoc writes."""

import html
import json
import re
from collections.abc import Collection
from typing import Any

from google.protobuf.message import Message

from a2a_grpc.stubs.languages.source import INTEGERS, is_well_known, map_item, set_fields

# An unsigned integer past this is a long too, which only hexadecimal can write.
_MAX_LONG = 2**63 - 1


def method_name(name: str) -> str:
    return name[0].lower() + name[1:]


def javadoc(description: str) -> str:
    """Neither HTML nor a tag, such as `@deprecated`, which the compiler reads."""
    return html.escape(description, quote=False).replace("@", "&#64;")


def _accessor(field: Any) -> str:
    return re.sub(r"(?:^|_+|(?<=[0-9]))([a-z]?)", lambda hump: hump[1].upper(), field.name)


class Source:
    """Writes for one file, and notes what it has to import."""

    def __init__(self, package: str, taken: Collection[str]) -> None:
        """`package` has the agent's types. The file has other uses for the names that are `taken`."""
        self._package = package
        self._taken = taken
        self._imported: dict[str, str] = {}

    @property
    def imports(self) -> list[str]:
        return sorted(self._imported.values())

    def type(self, name: str, package: str = "") -> str:
        """Its simple name if that is free, and else its full one."""
        full_name = f"{package or self._package}.{name}"
        if name in self._taken or self._imported.setdefault(name, full_name) != full_name:
            return full_name
        return name

    def message(self, message: Message) -> str:
        steps = [step for field, value in set_fields(message) for step in self._steps(field, value)]
        return f"{self._type_of(message.DESCRIPTOR)}.newBuilder(){''.join(steps)}.build()"

    def _steps(self, field: Any, value: Any) -> list[str]:
        name = _accessor(field)
        item = map_item(field)
        if item:
            return [f".put{name}({json.dumps(key)}, {self._single(item, value[key])})" for key in sorted(value)]
        if field.has_presence:
            return [f".set{name}({self._single(field, value)})"]
        return [f".add{name}({self._single(field, each)})" for each in value]

    def _single(self, field: Any, value: Any) -> str:
        if field.message_type:
            return self.message(value)
        if field.enum_type:
            return f"{self._type_of(field.enum_type)}.{field.enum_type.values_by_number[value].name}"
        if field.type in INTEGERS:
            return f"{value}L" if value <= _MAX_LONG else f"{value:#x}L"
        # The compiler reads \u before all else, but JSON has other escapes for what would end a string.
        return json.dumps(value)

    def _type_of(self, kind: Any) -> str:
        return self.type(kind.name, "com.google.protobuf" if is_well_known(kind) else "")

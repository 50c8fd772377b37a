"""What is the same in writing any language's source: names for a client's methods, and a sample's fields."""

from collections.abc import Callable, Collection
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from a2a_grpc.skills.protobuf.contract import Contract

INTEGERS = (FieldDescriptor.TYPE_INT64, FieldDescriptor.TYPE_UINT64)
"""All that a typed service has."""


def wrapper_names(
    service: Contract, spell: Callable[[str], str], taken: Collection[str], suffix: str
) -> dict[str, str]:
    """The client's method for each of the service's, by the name of that. One that is `taken` gets the suffix."""
    wishes = {name: spell(name) for method in service.methods for name in (method.name, method.stream_name)}
    wished = set(wishes.values())
    used = set(taken)
    names = {}
    for name, wish in wishes.items():
        free = wish
        while free in used or (free != wish and free in wished):
            free += suffix
        used.add(free)
        names[name] = free
    return names


def set_fields(message: Message) -> list[tuple[Any, Any]]:
    """A sample's fields and their values, in the schema's order. Their numbers are hashes."""
    return sorted(message.ListFields(), key=lambda pair: pair[0].index)


def map_item(field: Any) -> Any:
    """The field that describes a map's values. None for a field that is no map."""
    entry = field.message_type
    return entry.fields_by_name["value"] if entry and entry.GetOptions().map_entry else None


def is_well_known(kind: Any) -> bool:
    """Whether a message or an enum is protobuf's own, as Struct is."""
    return bool(kind.file.package == "google.protobuf")


def quoted(text: str, unprintable: str) -> str:
    """A string in double quotes. `unprintable` is the format of an escape, and is given the code point."""

    def escaped(character: str) -> str:
        if character in '"\\':
            return "\\" + character
        return character if character.isprintable() else unprintable.format(ord(character))

    return '"' + "".join(map(escaped, text)) + '"'

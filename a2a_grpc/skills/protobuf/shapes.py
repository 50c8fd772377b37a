"""The shape that a JSON Schema's values take in protobuf. Nothing here has a name in protobuf yet.

A field is set or not, and an empty list is not set. JSON has more: a property may be absent, null or empty. So each
property says what its unset field means, and where that is not enough its message lists the exceptions by name.
"""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TypeAlias

from a2a_grpc.skills.protobuf.facts import Facts

WRAPPED = "value"
"""The one field of a message that stands for something other than an object with properties."""
NULLS_NUMBER = 18_997
EMPTIES_NUMBER = 18_998
EXTRAS_NUMBER = 18_999


class Plain(Enum):
    """The types that protobuf has, by their names."""

    STRING = "string"
    INT64 = "int64"
    UINT64 = "uint64"
    DOUBLE = "double"
    BOOL = "bool"
    BYTES = "bytes"
    VALUE = "google.protobuf.Value"
    STRUCT = "google.protobuf.Struct"
    LIST = "google.protobuf.ListValue"


class Holds(Enum):
    ONE = auto()
    LIST = auto()
    MAP = auto()


class Unset(Enum):
    """What a field that is not set stands for."""

    ABSENT = auto()
    NULL = auto()
    EMPTY = auto()


class Extras(Enum):
    """What becomes of the properties that a schema does not list."""

    KEPT = auto()
    IGNORED = auto()
    """The schema is silent, so they are like protobuf's unknown fields."""
    REFUSED = auto()


@dataclass(eq=False)
class Choice:
    """A string that is one of a few."""

    title: str
    description: str
    numbers: dict[str, int]

    def __post_init__(self) -> None:
        self.values = {number: value for value, number in self.numbers.items()}


@dataclass(eq=False)
class Record:
    """An object with properties."""

    title: str
    description: str
    properties: dict[str, "Property"] = field(default_factory=dict)
    extras: Extras = Extras.REFUSED
    wraps: bool = False
    """It stands for the value of its one property."""
    may_be_null: bool = False
    """As a whole input or output. Null is then the empty message."""


Item: TypeAlias = Plain | Choice | Record


@dataclass(frozen=True, kw_only=True)
class Property:
    name: str
    number: int
    holds: Holds
    item: Item
    required: bool
    unset: Unset
    lists_null: bool
    """It can be null, and an unset field means something else."""
    lists_empty: bool
    """It can be empty, and an unset field means something else."""
    facts: Facts
    item_facts: Facts


def is_message(item: Item) -> bool:
    return isinstance(item, Record) or item in (Plain.VALUE, Plain.STRUCT, Plain.LIST)


def reachable(root: Record) -> list[Record | Choice]:
    found: list[Record | Choice] = [root]
    seen = set(found)
    for shape in found:
        for each in shape.properties.values() if isinstance(shape, Record) else ():
            if not isinstance(each.item, Plain) and each.item not in seen:
                seen.add(each.item)
                found.append(each.item)
    return found

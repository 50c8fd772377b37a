"""Works out the shape of a JSON Schema, and the numbers of its fields."""

import hashlib
from typing import Any

from a2a_grpc.skills.extensions import Schema
from a2a_grpc.skills.protobuf.facts import Allowance, Facts, Gatherer
from a2a_grpc.skills.protobuf.shapes import (
    NULLS_NUMBER,
    WRAPPED,
    Choice,
    Extras,
    Holds,
    Item,
    Plain,
    Property,
    Record,
    Unset,
)
from a2a_grpc.skills.schemas.references import UnusableSchemaError

FIELD_OVERRIDE = "x-field-number"
ENUM_OVERRIDE = "x-enum-numbers"
# Java's generated code passes the size of a method at a few times these.
MAX_PROPERTIES = 500
MAX_CHOICES = 1000
MAX_MESSAGES = 1000
# Ours, and then protobuf's own.
_KEPT_NUMBERS = range(NULLS_NUMBER, 20_000)
_ALL_NUMBERS = range(1, 2**29)
_DERIVED_NUMBERS = range(_KEPT_NUMBERS.stop, _ALL_NUMBERS.stop)
# Keywords that may bring in properties which `properties` does not list.
_OPENING = ("patternProperties", "then", "else", "dependentSchemas", "dependencies", "extends", "$dynamicRef")
_REST = ("additionalProperties", "unevaluatedProperties")
_SHAPING = ("properties", "required", *_REST, *_OPENING)
_PLAIN_OF = {
    "string": Plain.STRING,
    "integer": Plain.INT64,
    "number": Plain.DOUBLE,
    "boolean": Plain.BOOL,
    "object": Plain.STRUCT,
    "array": Plain.LIST,
}


def number_of(name: str) -> int:
    """Stubs hold these, so it can never change."""
    hashed = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8])
    return _DERIVED_NUMBERS[hashed % len(_DERIVED_NUMBERS)]


def shape_of(schema: Schema, title: str, allowance: Allowance, *, is_output: bool) -> Record:
    """`title` is for a schema that has none. Raises `UnusableSchemaError`."""
    return _Reader(schema, allowance, is_output).read(title)


class _Reader:
    def __init__(self, schema: Schema, allowance: Allowance, is_output: bool) -> None:
        self._schema = schema
        self._gatherer = Gatherer(schema, allowance)
        self._is_output = is_output
        self._records: dict[tuple[int, ...], Record] = {}
        self._unfilled: list[tuple[Record, Facts]] = []
        """Kept for later, since a chain of references may be longer than the stack."""

    def read(self, title: str) -> Record:
        facts = self._gatherer.gather([self._schema])
        if not facts.types:
            raise UnusableSchemaError("it allows no value")
        # An object of which nothing is said may gain properties, and its stubs must outlive that.
        is_bare = facts.kinds == {"object"} and not (facts.alternatives or facts.all("additionalProperties"))
        if is_bare or _is_record(facts):
            root = self._record(facts, title)
            root.may_be_null = facts.nullable
        else:
            root = Record(title, facts.text("description"), wraps=True)
            root.properties[WRAPPED] = self._property(WRAPPED, facts, title, required=True)
        while self._unfilled:
            self._fill(*self._unfilled.pop())
        return root

    def _record(self, facts: Facts, title: str) -> Record:
        shaping = [id(part) for part in facts.parts if not part.keys().isdisjoint(_SHAPING)]
        key = (bool(facts.alternatives), *shaping)
        if key not in self._records:
            if len(self._records) >= MAX_MESSAGES:
                raise UnusableSchemaError(f"it is too large: the limit is {MAX_MESSAGES:,} kinds of object")
            own = _definition(facts, ("properties", "allOf"))
            self._records[key] = Record(_title(facts, own) or title, _description(own))
            self._unfilled.append((self._records[key], facts))
        return self._records[key]

    def _fill(self, record: Record, facts: Facts) -> None:
        declared: dict[str, list[Any]] = {}
        for properties in facts.all("properties"):
            for name, schema in properties.items() if isinstance(properties, dict) else ():
                declared.setdefault(name, []).append(schema)
        required = [name for names in facts.all("required") if isinstance(names, list) for name in names]
        self._gatherer.allowance.spend(len(required) + sum(map(len, declared)) // 100)
        required_names = {name for name in required if isinstance(name, str)}
        for name in required_names:
            declared.setdefault(name, [])
        if len(declared) > MAX_PROPERTIES:
            raise UnusableSchemaError(f"it is too large: the limit is {MAX_PROPERTIES} properties in an object")
        for name in sorted(declared):  # A card keeps no order.
            own = self._gatherer.gather(declared[name])
            is_required = name in required_names or True in own.all("required")  # The second is draft 3's way.
            record.properties[name] = self._property(name, own, record.title, required=is_required)
        _check_distinct({name: each.number for name, each in record.properties.items()}, FIELD_OVERRIDE)
        record.extras = _extras(facts)

    def _property(self, name: str, facts: Facts, owner: str, *, required: bool) -> Property:
        title = f"{owner[-60:]} {name[:60]}"
        holds, item_facts = self._holding(facts)
        if holds is Holds.ONE:
            item = self._item(facts, title)
        elif item_facts.nullable:
            item = Plain.VALUE  # Protobuf's lists and maps have no gaps.
        else:
            item = self._item(item_facts, title)
        is_many = holds is not Holds.ONE
        # A Value has a null of its own.
        nullable = facts.nullable and (is_many or item is not Plain.VALUE)
        defaults = facts.all("default")[:1]
        unset = Unset.ABSENT
        if is_many and (required or (self._is_output and not defaults and not nullable)):
            unset = Unset.EMPTY
        elif required and nullable:
            unset = Unset.NULL
        return Property(
            name=name,
            number=_overridden(facts.all(FIELD_OVERRIDE)[:1], name, FIELD_OVERRIDE),
            holds=holds,
            item=item,
            required=required,
            unset=unset,
            lists_null=nullable and unset is not Unset.NULL and (required or defaults != [None]),
            lists_empty=is_many and unset is Unset.ABSENT and defaults not in ([[]], [{}]),
            facts=facts,
            item_facts=item_facts,
        )

    def _holding(self, facts: Facts) -> tuple[Holds, Facts]:
        """Whether a property is a list or a map, and what is said of its items."""
        if facts.kinds == {"array"}:
            items = facts.all("items")
            is_tuple = facts.all("prefixItems") or any(isinstance(item, list) for item in items)
            return Holds.LIST, self._gatherer.gather([] if is_tuple else items)
        if facts.kinds == {"object"} and not _is_record(facts) and not facts.alternatives:
            schemas = [schema for schema in facts.all("additionalProperties") if schema is not False]
            for patterns in facts.all("patternProperties"):
                is_the_rule = isinstance(patterns, dict) and len(patterns) == 1 and not schemas
                schemas = list(patterns.values()) if is_the_rule else [True]
            values = self._gatherer.gather(schemas)
            if len(values.kinds) == 1:
                return Holds.MAP, values
        return Holds.ONE, facts

    def _item(self, facts: Facts, title: str) -> Item:
        if _is_record(facts):
            return self._record(facts, title)
        if len(facts.kinds) != 1:
            return Plain.VALUE
        (kind,) = facts.kinds
        if kind == "string" and facts.values is not None:
            return _choice(facts, title)
        if kind == "integer" and _needs_64_bits_unsigned(facts):
            return Plain.UINT64
        return _PLAIN_OF[kind]


def _extras(facts: Facts) -> Extras:
    rest = [value for keyword in _REST for value in facts.all(keyword)]
    if facts.all("patternProperties"):
        return Extras.KEPT
    if False in facts.all("additionalProperties"):
        return Extras.REFUSED
    if facts.alternatives or any(facts.all(keyword) for keyword in _OPENING):
        return Extras.KEPT
    if rest:
        return Extras.REFUSED if False in rest else Extras.KEPT
    return Extras.IGNORED if facts.all("properties") else Extras.KEPT


def _is_record(facts: Facts) -> bool:
    if facts.kinds != {"object"}:
        return False
    if any(facts.all("properties")):
        return True
    rest = facts.all("additionalProperties")
    is_open = facts.alternatives or facts.all("patternProperties") or any(value is not False for value in rest)
    return bool(rest or facts.all("properties")) and not is_open


def _definition(facts: Facts, keywords: tuple[str, ...]) -> dict[str, Any]:
    """The part that defines a type. Those before it speak of one property that has the type."""
    for part in facts.parts:
        for keyword in keywords:
            is_mere_reference = keyword == "allOf" and isinstance(part.get(keyword), list) and len(part[keyword]) == 1
            if keyword in part and not is_mere_reference:
                return part
    return facts.parts[-1]


def _title(facts: Facts, definition: dict[str, Any]) -> str:
    title = definition.get("title")
    if isinstance(title, str) and 0 < len(title) <= 40:  # A longer one is a sentence.
        return title
    return facts.names.get(id(definition), "").strip("#")


def _description(definition: dict[str, Any]) -> str:
    description = definition.get("description")
    return description if isinstance(description, str) else ""


def _choice(facts: Facts, title: str) -> Choice | Plain:
    values = sorted({value for value in facts.values or () if isinstance(value, str)})
    is_constant = len(values) == 1 and not facts.all("enum")
    if is_constant or len(values) > MAX_CHOICES:
        return Plain.STRING
    given = next((numbers for numbers in facts.all(ENUM_OVERRIDE) if isinstance(numbers, dict)), {})
    numbers = {value: _overridden([given[value]] if value in given else [], value, ENUM_OVERRIDE) for value in values}
    _check_distinct(numbers, ENUM_OVERRIDE)
    own = _definition(facts, ("enum",))
    # The title of an enum that is written in place is its property's.
    if id(own) in facts.names:
        return Choice(_title(facts, own) or title, _description(own), numbers)
    return Choice(title, "", numbers)


def _needs_64_bits_unsigned(facts: Facts) -> bool:
    # A card holds numbers as doubles, in which the largest int64 is 2**63.
    is_large = facts.text("format") == "uint64" or any(most > 2**63 for most in facts.numbers("maximum"))
    return is_large and any(least >= 0 for least in facts.numbers("minimum"))


def _overridden(given: list[Any], name: str, keyword: str) -> int:
    if not given:
        return number_of(name)
    number = given[0]
    if type(number) is not int or number not in _ALL_NUMBERS or number in _KEPT_NUMBERS:
        allowed = f"from 1 to {_ALL_NUMBERS[-1]}, outside {_KEPT_NUMBERS[0]} to {_KEPT_NUMBERS[-1]}"
        raise UnusableSchemaError(f"{keyword} of {name[:60]!r} must be {allowed}")
    return number


def _check_distinct(numbers: dict[str, int], keyword: str) -> None:
    owners: dict[int, str] = {}
    for name, number in numbers.items():
        other = owners.setdefault(number, name)
        if other != name:
            clash = f"{other[:60]!r} and {name[:60]!r} both have the number {number}"
            raise UnusableSchemaError(f"{clash}; give the newer one another with {keyword}")

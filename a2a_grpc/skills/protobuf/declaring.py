"""Gives shapes their names in protobuf. Those that are alike, in any of an agent's schemas, become one message."""

import json
from collections.abc import Hashable, Mapping, Sequence

from a2a_grpc.skills.protobuf import naming
from a2a_grpc.skills.protobuf.model import Enum, EnumValue, Field, Message
from a2a_grpc.skills.protobuf.shapes import (
    EMPTIES_NUMBER,
    EXTRAS_NUMBER,
    NULLS_NUMBER,
    Choice,
    Extras,
    Holds,
    Plain,
    Property,
    Record,
    Unset,
    is_message,
)

Shape = Record | Choice
_NULLS = Field("null_fields", NULLS_NUMBER, Plain.STRING, "The JSON names of unset fields that are null.", Holds.LIST)
_EMPTIES = Field(
    "empty_fields", EMPTIES_NUMBER, Plain.STRING, "The JSON names of lists and maps that are given empty.", Holds.LIST
)
_EXTRAS = Field("additional_properties", EXTRAS_NUMBER, Plain.STRUCT, "Properties that have no field.")
_MAX_DEFAULT = 100
# Shapes that differ only further down than this are not worth the search. Then none is merged.
_MAX_ROUNDS = 30
# The names that generators make from a field's, as in Java's getTagsCount and Rust's set_cabin.
_OF_ANY_FIELD = ("get{}",)
_OF_HOLDER = {
    Holds.ONE: (),
    Holds.LIST: ("{}count", "{}list", "{}builderlist", "{}orbuilderlist", "{}valuelist", "push{}"),
    Holds.MAP: ("{}count", "{}map", "{}ordefault", "{}orthrow", "{}valuemap", "mutable{}", "insert{}"),
}
_OF_STRING = ("{}bytes",)
_OF_ENUM = ("{}value", "set{}")
_OF_MESSAGE = ("{}builder", "{}orbuilder", "{}fieldbuilder")


class Declarations:
    def __init__(self, shapes: Sequence[Shape], scope: naming.Scope) -> None:
        """Earlier shapes have the first choice of names."""
        self.names: dict[Shape, str] = {}
        self.messages: dict[str, Message] = {}
        self.enums: dict[str, Enum] = {}
        self._values = naming.Scope()  # Those of all the enums of a package share one.
        groups = _alike(shapes)
        for group in groups:
            kind = "Enum" if isinstance(group[0], Choice) else "Message"
            wish = naming.pascal(group[0].title, kind)
            name = scope.take(wish, wish + kind, also=("{}OrBuilder",))
            self.names.update(dict.fromkeys(group, name))
        for group in groups:
            name = self.names[group[0]]
            if isinstance(group[0], Choice):
                self.enums[name] = self._enum(name, group[0])
            else:
                self.messages[name] = self._message(name, [shape for shape in group if isinstance(shape, Record)])

    def _enum(self, name: str, choice: Choice) -> Enum:
        prefix = naming.snake(name).upper()
        # Rust takes the prefix off, but not before a digit. Java makes a constant for each number.
        also = (f"{prefix}{{}}", "{}value")
        values = [EnumValue(self._values.take(f"{prefix}_UNSPECIFIED", also=also, separator="_"), 0)]
        for text, number in choice.numbers.items():
            wish = f"{prefix}_{naming.snake(text).upper() or f'VALUE_{number}'}"
            spelling = naming.comment(f"{text[: naming.MAX_NAME]!r}")
            values.append(EnumValue(self._values.take(wish, also=also, separator="_"), number, spelling))
        return Enum(name, naming.comment(choice.description), values)

    def _message(self, name: str, records: list[Record]) -> Message:
        properties = list(records[0].properties.values())
        names = _field_names(properties)
        fields = [self._field(names[each.name], each) for each in properties]
        everyones = [each for record in records for each in record.properties.values()]
        scope = naming.Scope()
        scope.reserve([*names.values(), *records[0].properties])
        for extra, is_needed in (
            (_NULLS, any(each.lists_null for each in everyones)),
            (_EMPTIES, any(each.lists_empty for each in everyones)),
            (_EXTRAS, any(record.extras is Extras.KEPT for record in records)),
        ):
            if is_needed:
                own_name = scope.take(extra.name, separator="_")
                fields.append(Field(own_name, extra.number, extra.type, extra.description, extra.holds))
        return Message(name, naming.comment(records[0].description), fields)

    def _field(self, name: str, source: Property) -> Field:
        item = source.item
        return Field(
            name,
            source.number,
            item if isinstance(item, Plain) else self.names[item],
            naming.comment(_description(source)),
            source.holds,
            optional=source.holds is Holds.ONE and not is_message(item),
            json_name=source.name if naming.can_be_json_name(source.name) else name,
        )


def _field_names(properties: list[Property]) -> dict[str, str]:
    # A field's name may not be another's JSON name either, so each property is offered its own first.
    wishes = {each.name: _wish(each) for each in properties}
    scope = naming.Scope(naming.RESERVED_FIELDS)
    names: dict[str, str] = {}
    for each in sorted(properties, key=lambda each: (wishes[each.name] != each.name, len(each.name))):
        also = _OF_ANY_FIELD + _OF_HOLDER[each.holds]
        if each.item is Plain.STRING:
            also += _OF_STRING
        elif isinstance(each.item, Choice):
            also += _OF_ENUM
        elif is_message(each.item):
            also += _OF_MESSAGE
        wish = wishes[each.name]
        while each.name not in names:
            name = scope.take(wish, f"{wish}_field", also=also, separator="_")
            # An optional field is also a oneof, with `_` before its name. Think of `id` beside `_id`.
            if (name == each.name or name not in wishes) and f"_{name}" not in wishes:
                names[each.name] = name
    return names


def _wish(source: Property) -> str:
    name = naming.snake(source.name)
    return name if name[:1].isalpha() else f"field_{name or source.number}"


def _description(source: Property) -> str:
    facts = source.facts
    notes = []
    if source.unset is Unset.NULL:
        notes.append("Null if unset.")
    elif source.required:
        notes.append("Required.")
    if facts.text("format"):
        notes.append(f"Format: {facts.text('format')[:_MAX_DEFAULT]}.")
    for keyword, label in (("const", "Always"), ("default", "Default")):
        for value in facts.all(keyword)[:1]:
            text = json.dumps(value, ensure_ascii=False, sort_keys=True)
            if value is not None and len(text) <= _MAX_DEFAULT:
                notes.append(f"{label}: {text}.")
    own = facts.text("description")[: naming.MAX_COMMENT // 2]
    if not isinstance(source.item, Plain) and own == source.item.description:
        own = ""
    return "\n".join(filter(None, [own, " ".join(notes)]))


def _alike(shapes: Sequence[Shape]) -> list[list[Shape]]:
    """Groups by title and fields, and splits the groups until their fields' types are alike too."""
    groups = _grouped({shape: _outline(shape) for shape in shapes})
    for _ in range(_MAX_ROUNDS):
        place = {shape: index for index, group in enumerate(groups) for shape in group}
        finer = _grouped({shape: (place[shape], *_types(shape, place)) for shape in shapes})
        if len(finer) == len(groups):
            return groups
        groups = finer
    return [[shape] for shape in shapes]


def _grouped(keys: Mapping[Shape, Hashable]) -> list[list[Shape]]:
    groups: dict[Hashable, list[Shape]] = {}
    for shape, key in keys.items():
        groups.setdefault(key, []).append(shape)
    return list(groups.values())


def _outline(shape: Shape) -> Hashable:
    if isinstance(shape, Choice):
        return Choice, shape.title, tuple(shape.numbers.items())
    fields = [(each.name, each.number, each.holds) for each in shape.properties.values()]
    return Record, shape.title, tuple(fields)


def _types(shape: Shape, place: Mapping[Shape, int]) -> list[Hashable]:
    items = [each.item for each in shape.properties.values()] if isinstance(shape, Record) else []
    return [item if isinstance(item, Plain) else place[item] for item in items]

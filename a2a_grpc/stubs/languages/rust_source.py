"""Names and values as Rust source, to fit what prost writes."""

import re
from typing import Any

from google.protobuf.message import Message

from a2a_grpc.stubs.languages.source import is_well_known, map_item, quoted, set_fields

# These can be a name after `r#`, and the others cannot.
_RAW_KEYWORDS = """
    abstract as async await become box break const continue do dyn else enum false final fn for gen if impl in let loop
    macro match mod move mut override priv pub ref return static struct trait true try type typeof unsafe unsized use
    virtual where while yield
"""
_OTHER_KEYWORDS = "Self crate extern self super"
KEYWORDS = f"{_RAW_KEYWORDS} {_OTHER_KEYWORDS}"


def snake_case(name: str) -> str:
    """A digit counts as the letter before it does."""
    name = re.sub(r"([a-z][0-9]*)(?=[A-Z])", r"\1_", name)
    return re.sub(r"([A-Z][0-9]*)(?=[A-Z][a-z])", r"\1_", name).lower()


def type_name(name: str) -> str:
    return _identifier("".join(word.capitalize() for word in snake_case(name).split("_")))


def _identifier(name: str) -> str:
    if name in _RAW_KEYWORDS.split():
        return f"r#{name}"
    return f"{name}_" if name in _OTHER_KEYWORDS.split() else name


def _variant(value: Any) -> str:
    name = type_name(value.name)
    short = name.removeprefix(type_name(value.type.name))
    return _identifier(short) if short[:1].isupper() else name


def _text(text: str) -> str:
    return quoted(text, "\\u{{{:x}}}") + ".into()"


def _is_boxed(field: Any) -> bool:
    """Whether a message would hold itself, with no list or map between."""
    inside = [field.message_type]
    for kind in inside:
        held = (each.message_type for each in kind.fields if each.message_type and each.has_presence)
        inside += [each for each in dict.fromkeys(held) if each not in inside]
    return field.containing_type in inside


class Literals:
    """Writes messages whose types are in one module."""

    def __init__(self, module: str) -> None:
        self._module = module

    def message(self, message: Message, indent: str = "    ") -> str:
        kind: Any = message.DESCRIPTOR
        if is_well_known(kind):
            return self._json(message)
        inner = indent + "    "
        lines = [f"{self._module}::{type_name(kind.name)} {{"]
        for field, value in set_fields(message):
            lines.append(f"{inner}{_identifier(field.name)}: {self._field(field, value, inner)},")
        if len(message.ListFields()) < len(kind.fields):
            lines.append(f"{inner}..Default::default()")
        return "\n".join([*lines, f"{indent}}}"])

    def _json(self, message: Any) -> str:
        """A Value, or the Struct or ListValue inside one."""
        name = message.DESCRIPTOR.name
        if name == "Value":
            field, content = message.ListFields()[0]
            inner = "0" if field.enum_type else self._single(field, content, "")
            return f"prost_types::Value::from(prost_types::value::Kind::{type_name(field.name)}({inner}))"
        (field,) = message.DESCRIPTOR.fields
        return f"prost_types::{name} {{ {field.name}: {self._field(field, getattr(message, field.name), '')} }}"

    def _field(self, field: Any, value: Any, indent: str) -> str:
        item = map_item(field)
        if item:
            entries = [f"({_text(key)}, {self._single(item, value[key], indent)})" for key in sorted(value)]
            return f"[{', '.join(entries)}].into()"
        if not field.has_presence:
            return f"vec![{', '.join(self._single(field, each, indent) for each in value)}]"
        single = self._single(field, value, indent)
        return f"Some(Box::new({single}))" if field.message_type and _is_boxed(field) else f"Some({single})"

    def _single(self, field: Any, value: Any, indent: str) -> str:
        if field.message_type:
            return self.message(value, indent)
        if field.enum_type:
            variant = _variant(field.enum_type.values_by_number[value])
            return f"{self._module}::{type_name(field.enum_type.name)}::{variant}.into()"
        return _text(value) if isinstance(value, str) else repr(value).lower()

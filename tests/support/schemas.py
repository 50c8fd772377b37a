"""Hypothesis strategies for JSON Schemas, each with a strategy for the values that fit it."""

import keyword
from typing import NamedTuple

from hypothesis import strategies as st

AWKWARD_NAMES = [
    *keyword.kwlist,
    *["type", "self", "Self", "super", "func", "package", "new", "null", "default", "constructor", "__proto__"],
    *["fooBar", "foo_bar", "FooBar", "foo-bar", "foo bar", "foobar", "_foo_bar", "get_foo_bar", "foo_bar_count"],
    *[
        "",
        " ",
        "_",
        "1",
        "2fa",
        "a1",
        "a_1",
        "é",
        "名前",
        "😀",
        "a.b",
        "$ref",
        "@type",
        "[ext]",
        'a"b',
        "a\\b",
        "a\nb",
        "*/",
    ],
    *["value", "null_fields", "nullFields", "empty_fields", "additional_properties", "descriptor", "unspecified", "v1"],
]
names = st.sampled_from(AWKWARD_NAMES) | st.text(max_size=6)
# A2A's numbers are doubles, so these are all the integers that cross it.
integers = st.integers(-(2**53), 2**53) | st.integers(-(2**10), 2**10 - 1).map(lambda number: number << 53)
numbers = st.floats(allow_nan=False, allow_infinity=False)
any_json = st.recursive(
    st.none() | st.booleans() | integers | numbers | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
    max_leaves=5,
)


class Case(NamedTuple):
    schema: object
    values: st.SearchStrategy


_TREE = {
    "type": "object",
    "properties": {
        "label": {"type": "string"},
        "children": {"type": "array", "items": {"$ref": "#/$defs/Tree"}},
        "next": {"anyOf": [{"$ref": "#/$defs/Tree"}, {"type": "null"}]},
    },
    "required": ["children"],
}
DEFINITIONS = {"$defs": {"Tree": _TREE}}
_trees = st.recursive(
    st.just({"children": []}),
    lambda inner: st.fixed_dictionaries(
        {"children": st.lists(inner, max_size=2)}, optional={"label": st.text(max_size=3), "next": st.none() | inner}
    ),
    max_leaves=4,
)
_PLAIN = [
    Case({"type": "string"}, st.text(max_size=5)),
    Case({"type": "integer"}, integers),
    Case({"type": "integer", "minimum": 0, "maximum": 2**64 - 1}, st.sampled_from([0, 1, 2**63, 2**64 - 2**11])),
    Case({"type": "number"}, numbers | integers),
    Case({"type": "boolean"}, st.booleans()),
    Case({"type": "null"}, st.none()),
    Case({"type": "string", "format": "date"}, st.dates().map(str)),
    Case({"type": "string", "format": "date-time"}, st.datetimes().map(lambda time: f"{time.isoformat()}+05:30")),
    Case({"const": "fixed"}, st.just("fixed")),
    Case({"enum": [1, "1", None, True]}, st.sampled_from([1, "1", None, True])),
    Case({"type": ["string", "integer"]}, st.text(max_size=3) | integers),
    Case({"type": "object"}, st.dictionaries(names, any_json, max_size=3)),
    Case({}, any_json),
    Case({"$ref": "#/$defs/Tree"}, _trees),
]
_enums = st.lists(names, min_size=1, max_size=5, unique=True).map(lambda all: Case({"enum": all}, st.sampled_from(all)))


def _list_of(case):
    return Case({"type": "array", "items": case.schema}, st.lists(case.values, max_size=3))


def _map_of(case):
    return Case(
        {"type": "object", "additionalProperties": case.schema}, st.dictionaries(names, case.values, max_size=3)
    )


def _or_null(case):
    return Case({"anyOf": [case.schema, {"type": "null"}]}, st.none() | case.values)


def _either(first, second):
    return Case({"anyOf": [first.schema, second.schema]}, first.values | second.values)


def _pair(first, second):
    schema = {"type": "array", "prefixItems": [first.schema, second.schema], "items": False}
    return Case(schema, st.tuples(first.values, second.values).map(list))


@st.composite
def records(draw, inner):
    properties = draw(st.dictionaries(names, inner, min_size=1, max_size=5))
    required = draw(st.lists(st.sampled_from(sorted(properties)), unique=True))
    schemas = {name: case.schema for name, case in properties.items()}
    schema = {"type": "object", "title": draw(names), "properties": schemas, "required": required}
    values = st.fixed_dictionaries(
        {name: case.values for name, case in properties.items() if name in required},
        optional={name: case.values for name, case in properties.items() if name not in required},
    )
    if draw(st.booleans()):
        return Case(schema, values)
    extras = st.dictionaries(names.filter(lambda name: name not in properties), any_json, max_size=2)
    return Case(schema | {"additionalProperties": True}, st.builds(dict.__or__, extras, values))


def _compounds(inner):
    return st.one_of(
        records(inner),
        inner.map(_list_of),
        inner.map(_map_of),
        inner.map(_or_null),
        st.builds(_either, inner, inner),
        st.builds(_pair, inner, inner),
    )


cases = st.recursive(st.sampled_from(_PLAIN) | _enums, _compounds, max_leaves=8)

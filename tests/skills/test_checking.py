"""Values against JSON Schemas that may be careless or hostile."""

import asyncio
import time

import pytest

from a2a_grpc.errors import MAX_FIELD_ERRORS
from a2a_grpc.models import path_of
from a2a_grpc.skills.schemas.checking import Checker
from a2a_grpc.skills.schemas.references import UnusableSchemaError
from tests.support.typed import record

TOO_LONG = {"": "takes too long to check against its schema"}
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def problems(schema, value):
    return {path_of(each.steps): each.message for each in asyncio.run(Checker(schema).check(value))}


def test_every_bad_field_is_named_and_no_value_is_quoted():
    leg = record("to", to={"type": "string", "minLength": 3}, on={"type": "string", "format": "date"})
    schema = record(
        "city",
        seats={"type": "integer", "minimum": 1},
        legs={"anyOf": [{"type": "array", "items": leg}, {"type": "null"}]},
        pin={"type": "string", "pattern": "^[0-9]{4}$"},
        at={"type": "string", "format": "date-time"},
    ) | {"additionalProperties": False}
    value = {"seats": 0, "legs": [{"to": "x"}, {"on": "soon"}], "pin": "1234\n", "at": "2030-01-02", "extra": 1}
    assert problems(schema, value) == {
        "city": "is required",
        "seats": "must be at least 1",
        "legs[0].to": "must have at least 3 characters",
        "legs[1].to": "is required",
        "legs[1].on": 'must have the format "date"',
        "pin": "must match ^[0-9]{4}$",
        "at": 'must have the format "date-time"',
        "extra": "is not in the schema",
    }


def test_a_tagged_union_gives_the_errors_of_the_alternative_that_was_meant():
    pets = [record("kind", kind={"const": kind}, age="integer") for kind in ("cat", "dog")]
    assert problems({"oneOf": pets}, {"kind": "dog", "age": "old"}) == {"age": 'must be of the type "integer"'}
    assert problems({"oneOf": pets}, {"kind": "eel"}) == {"": "fits none of its alternatives"}
    assert problems({"oneOf": [{}, {}]}, 1) == {"": "must fit only one of its alternatives"}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"$schema": "http://json-schema.org/draft-04/schema#", "const": 1}, 1, 2),
        ({"multipleOf": 0.01}, 19.99, 19.991),
        ({"type": "string", "nullable": True}, None, 1),
        ({"minimum": 1, "exclusiveMinimum": True}, 2, 1),
        ({"items": [{"type": "string"}], "additionalItems": False}, ["a"], ["a", 1]),
        ({"$schema": "http://json-schema.org/draft-03/schema#", "properties": {"a": {"required": True}}}, {"a": 1}, {}),
        ({"pattern": r"^(?!\.)\p{L}+[$]\u{1F600}$"}, "é$😀", ".é$😀"),
        ({"format": "date-time"}, "2030-01-02t10:00:00.123456789z", "2030-13-02T10:00:00Z"),
        ({"uniqueItems": True}, [{"a": 1}, {"a": True}], [{"a": 1, "b": 2}, {"b": 2, "a": 1}]),
        ({"patternProperties": {"^x": {"type": "null"}}, "additionalProperties": False}, {"x1": None}, {"y": None}),
        (record(**{"$schema": {"const": {"$schema": "x"}}}), {"$schema": {"$schema": "x"}}, {"$schema": {}}),
    ],
)
def test_schemas_are_read_as_their_authors_meant(schema, good, bad):
    assert not problems(schema, good)
    assert problems(schema, bad)


@pytest.mark.parametrize(
    ("schema", "why"),
    [
        ({"$ref": "https://example.invalid/schema.json"}, "nothing is ever fetched"),
        ({"$ref": "file:///etc/hostname"}, "nothing is ever fetched"),
        ({"$ref": "#/$defs/gone"}, "points to no schema"),
        ({"type": "text"}, "not a valid JSON Schema: /type"),
        ({"pattern": "("}, "cannot be read"),
        ({"pattern": "((a{999}){999}){999}"}, "repeats too much"),
    ],
)
def test_a_schema_that_cannot_be_used_says_why(schema, why):
    with pytest.raises(UnusableSchemaError, match=why):
        Checker(schema)


def test_a_pattern_that_would_never_end_is_stopped_also_behind_a_reference_to_the_root():
    schema = {"$schema": DRAFT_7, "pattern": "^(a|aa|a?a)+$", "items": {"$ref": "#"}}
    assert problems(schema, ["a" * 200 + "!"]) == TOO_LONG


def test_references_that_double_at_each_step_are_stopped():
    steps = {f"d{index}": {"allOf": [{"$ref": f"#/$defs/d{index + 1}"}] * 2} for index in range(40)}
    assert problems({"$defs": steps | {"d40": {}}, "$ref": "#/$defs/d0"}, 1) == TOO_LONG


def test_a_reference_to_itself_is_reported():
    assert "leads nowhere" in problems({"$ref": "#"}, 1)[""]


def test_a_union_that_holds_itself_is_checked_at_any_depth():
    schema = {"oneOf": [record("kind", inner={"$ref": "#"}, kind={"const": kind}, n="integer") for kind in range(5)]}
    value = {"kind": 4, "n": "x"}
    for _ in range(25):
        value = {"inner": value, "kind": 3}
    assert list(problems(schema, value)) == ["inner." * 25 + "n"]


def test_a_million_bad_values_cost_only_those_that_are_listed():
    schema = {"anyOf": [{"type": "array", "items": {"type": "string"}}, {"type": "null"}]}
    assert len(Checker(schema).violations_until(time.thread_time() + 1, list(range(1_000_000)))) == MAX_FIELD_ERRORS + 1

"""Schemas and values, through protobuf and back. A2A_GRPC_SCHEMAS sets how many schemas each proof draws."""

import asyncio
import datetime
import enum
import os
import subprocess
import sysconfig
from pathlib import Path
from typing import Any, Literal

import pytest
from google.protobuf import json_format
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from a2a_grpc.skills.extensions import SCHEMAS_URI
from a2a_grpc.skills.protobuf import converting, proto_file
from a2a_grpc.skills.protobuf.contract import contract_of
from a2a_grpc.skills.protobuf.samples import sample
from a2a_grpc.skills.protobuf.shaping import number_of
from a2a_grpc.skills.schemas.checking import Checker
from tests.support.schemas import AWKWARD_NAMES, DEFINITIONS, cases, names, records
from tests.support.typed import card_of, record

CLASH = ["field14634", "field36486"]
seeded = settings(max_examples=int(os.environ.get("A2A_GRPC_SCHEMAS", "50")))


class Stubs:
    """What a caller or a server makes of one schema."""

    def __init__(self, schema):
        self.contract = contract_of(card_of({"run": (schema, schema)}))
        assert not self.contract.left_out
        (self.method,) = self.contract.methods
        self.classes = proto_file.classes(self.contract)
        self.input = self.classes[self.method.input]

    def write(self, value):
        message = self.input()
        converting.fill(message, self.method.input_shape, value)
        return message

    def read(self, data):
        reader = converting.Reader()
        value = reader.read(self.input.FromString(data), self.method.input_shape)
        assert not reader.violations
        return value

    def round_trip(self, value):
        return self.read(self.write(value).SerializeToString())


def exactly(value):
    """Python takes True for 1."""
    if isinstance(value, dict):
        return {key: exactly(item) for key, item in value.items()}
    if isinstance(value, list):
        return [exactly(item) for item in value]
    return type(value) is bool, value


@pytest.mark.slow
@seeded
@given(cases | records(cases), st.data())
def test_values_come_back_unchanged_in_binary_and_in_json(case, data):
    stubs = Stubs(case.schema | DEFINITIONS)
    is_object = not stubs.method.input_shape.wraps
    for value in data.draw(st.lists(case.values, min_size=3, max_size=3)):
        if value is None and is_object:
            continue  # A request is a message, and never null.
        assert exactly(stubs.round_trip(value)) == exactly(value)
        text = json_format.MessageToJson(stubs.write(value))
        assert exactly(stubs.read(json_format.Parse(text, stubs.input()).SerializeToString())) == exactly(value)


@pytest.mark.slow
@seeded
@given(st.dictionaries(names, st.tuples(cases, st.sampled_from(["kept", "gained", "lost"])), max_size=6), st.data())
def test_messages_survive_a_schema_that_gains_loses_and_reorders_optional_fields(fields, data):
    def stubs_without(fate, order):
        properties = {name: case.schema for name, (case, own) in order(fields.items()) if own != fate}
        return Stubs({"type": "object", "properties": properties} | DEFINITIONS)

    def without(fate, value):
        return {name: item for name, item in value.items() if fields[name][1] != fate}

    old = stubs_without("gained", list)
    new = stubs_without("lost", reversed)
    value = data.draw(st.fixed_dictionaries({}, optional={name: case.values for name, (case, _) in fields.items()}))
    common = exactly(without("lost", without("gained", value)))
    assert exactly(new.read(old.write(without("gained", value)).SerializeToString())) == common
    assert exactly(old.read(new.write(without("lost", value)).SerializeToString())) == common


def test_numbers_come_from_names_alone_and_never_change():
    assert [number_of(name) for name in ("city", "seats", "economy")] == [471923623, 423437645, 296187018]
    old = Stubs(record(cabin={"enum": ["first", "economy"]}))
    new = Stubs(record(cabin={"enum": ["business", "economy"]}))
    assert new.read(old.write({"cabin": "economy"}).SerializeToString()) == {"cabin": "economy"}


class Cabin(enum.Enum):
    ECONOMY = "economy"
    FIRST = "first class"


class Leg(BaseModel):
    day: datetime.date
    then: "Leg | None" = None


class Order(BaseModel):
    city: str = Field(min_length=10)
    first_leg: Leg = Field(alias="firstLeg")
    seats: int = Field(gt=1, le=2**63 - 1)
    note: str | None
    cabin: Cabin = Cabin.FIRST
    bags: int | None = 1
    meals: list[Literal["fish", "none"]] = ["fish"]
    legs: list[Leg] = []
    insured: bool = True
    prices: dict[str, float] = {}
    extra: dict[str, Any] | None = None


def test_an_unset_field_takes_its_default_and_zero_null_and_empty_do_not():
    stubs = Stubs(Order.model_json_schema())
    given = {"city": "Longyearbyen", "first_leg": {"day": "2030-01-02"}, "seats": 2}
    plain = Order.model_validate(stubs.read(stubs.input(**given).SerializeToString()))
    assert (plain.note, plain.cabin, plain.bags, plain.meals, plain.insured) == (None, Cabin.FIRST, 1, ["fish"], True)
    message = stubs.input(**given, insured=False, null_fields=["bags"], empty_fields=["meals"])
    stated = Order.model_validate(stubs.read(message.SerializeToString()))
    assert (stated.bags, stated.meals, stated.insured) == (None, [], False)


def test_a_model_has_one_message_with_its_name_wherever_it_is_used():
    contract = contract_of(
        card_of({"a": (Order.model_json_schema(), Leg.model_json_schema()), "b": (Leg.model_json_schema(), None)})
    )
    assert [(method.input, method.output) for method in contract.methods] == [("Order", "Leg"), ("Leg", "TaskOutput")]
    assert [field.name for field in contract.messages["Leg"].fields] == ["day", "then"]


@pytest.mark.parametrize("value", [{"_id": "a"}, {"_id": "a", "id": "b", "Id": "c", "id_field": "d", "_id_field": "e"}])
def test_a_property_may_have_the_name_that_protobuf_gives_anothers_presence(value):
    assert Stubs(record(**dict.fromkeys(value, "string"))).round_trip(value) == value


def test_the_sample_fits_its_schema():
    stubs = Stubs(Order.model_json_schema())
    value = stubs.read(sample(stubs.contract, stubs.method).SerializeToString())
    assert asyncio.run(Checker(Order.model_json_schema()).check(value)) == []


def test_two_names_with_one_number_are_an_error_that_names_the_override():
    first, second = CLASH
    assert number_of(first) == number_of(second)
    assert (
        "x-field-number" in contract_of(card_of({"a": (record(**dict.fromkeys(CLASH, "string")), None)})).left_out["a"]
    )
    assert "x-enum-numbers" in contract_of(card_of({"a": (record(kind={"enum": CLASH}), None)})).left_out["a"]
    kind = {"enum": CLASH, "x-enum-numbers": {second: 1}}
    value = {first: "a", second: "b", "kind": second}
    assert Stubs(record(**{first: "string", second: {"x-field-number": 1}}, kind=kind)).round_trip(value) == value


def _chain(length, link):
    steps = {f"d{index}": link({"$ref": f"#/$defs/d{index + 1}"}) for index in range(length)}
    return {"$defs": steps | {f"d{length}": {"type": "string"}}, "$ref": "#/$defs/d0"}


def _used_often(schema):
    return record(**{f"p{index}": {"$ref": "#/$defs/it"} for index in range(500)}) | {"$defs": {"it": schema}}


@pytest.mark.parametrize(
    ("schema", "why"),
    [
        (record(a={"$ref": "https://example.invalid/a.json"}), "nothing is ever fetched"),
        (record(a={"$ref": "#/$defs/gone"}), "points to no schema"),
        ({"$ref": "#"}, "leads back to itself"),
        (record(a="text"), "'text' is not a type"),
        (False, "allows no value"),
        (record(a={"x-field-number": 19000}), "x-field-number of 'a' must be from 1"),
        (record(**{f"p{index}": "string" for index in range(501)}), "500 properties"),
        (_chain(100, lambda next: next), "too deep"),
        (_chain(25, lambda next: {"allOf": [next, next]}), "steps to read"),
        (_used_often({"enum": ["x" * 100_000]}), "steps to read"),
        (_used_often({"type": "string", "default": "x" * 100_000}), "steps to read"),
        (_chain(1001, lambda next: record(next=next)), "1,000 kinds of object"),
    ],
)
def test_a_schema_that_cannot_be_used_costs_only_its_own_skill(schema, why):
    contract = contract_of(card_of({"bad": (record(), schema), "good": (record(), None)}))
    assert [method.name for method in contract.methods] == ["Good"]
    assert why in contract.left_out["bad"]


@pytest.mark.parametrize("order", [list, reversed])
def test_a_skill_has_the_schema_whose_media_type_names_most_of_its_parameters(order):
    titles = {"application/json": "Any", "application/json; kind=order": "Order", "application/json;kind=bill": "Bill"}
    schemas = [{"mediaType": type, "schema": record() | {"title": title}} for type, title in titles.items()]
    modes = {"book": 'Application/JSON;v=2;KIND="order"', "chat": "application/json;kind=other"}
    hints = [{"skillId": id, "canonicalInputMode": mode} for id, mode in modes.items()]
    card = card_of({})
    card.capabilities.extensions.add(uri=SCHEMAS_URI).params.update({"schemas": list(order(schemas)), "skills": hints})
    assert [method.input for method in contract_of(card).methods] == ["Order", "Any"]


@pytest.mark.parametrize(
    ("agent", "skill", "path"),
    [
        ("Trip planner", "book-flight", "trip_planner.v1.TripPlanner/BookFlight"),
        ("Café 24/7", "getURL", "cafe_24_7.v1.Cafe247/GetURL"),
        ("A2A", "connect", "a2a_agent.v1.A2A/ConnectSkill"),
        ("旅行", "2fa", "agent.v1.Agent/Skill2fa"),
    ],
)
def test_names_come_from_the_card(agent, skill, path):
    contract = contract_of(card_of({skill: (record(), None)}, agent))
    assert f"{contract.full_name}/{contract.methods[0].name}" == path


@pytest.mark.slow
def test_the_text_compiles_to_the_descriptor_that_is_served_whatever_the_names(tmp_path):
    comment = 'ends */ here\n"""\\u000a\x00 }'
    kinds = [{"type": "string"}, {"enum": AWKWARD_NAMES}, {"type": "array"}, {"additionalProperties": {"$ref": "#"}}]
    skills = {"order": (Order.model_json_schema(), None), "order_stream": (True, None)}
    for index, kind in enumerate(kinds):
        properties = dict.fromkeys(AWKWARD_NAMES, kind | {"description": comment})
        skills[f"all{index}"] = ({"title": "ValueEntry", "properties": properties}, None)
    skills |= {name: (record() | {"title": name}, None) for name in AWKWARD_NAMES if name}
    contract = contract_of(card_of(skills, "import", comment))
    assert not contract.left_out
    source = tmp_path / contract.file_name
    source.parent.mkdir(parents=True)
    source.write_text(proto_file.text(contract), "utf-8")
    buf = Path(sysconfig.get_path("scripts"), "buf")
    built = subprocess.check_output(
        [buf, "build", "--as-file-descriptor-set", "--exclude-source-info", "-o", "-"], cwd=tmp_path
    )
    served = proto_file.descriptor(contract)
    served.ClearField("source_code_info")
    assert FileDescriptorSet.FromString(built).file[-1] == served
    assert proto_file.classes(contract).keys() == contract.messages.keys()

import json
import threading
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field

from a2a_grpc import Caller, Turn, agent
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.skills.extensions import HINTS_URI, QUESTIONS_URI, SCHEMAS_URI, typed_skills
from a2a_grpc.skills.protobuf.contract import contract_of
from a2a_grpc.testing import LocalAgent, artifact_data, artifact_text
from a2a_grpc.values import fill_value, read_struct
from a2a_grpc_bridge import connect
from tests.support.calls import CURRENT, OLDER, client, running
from tests.support.typed import failure, reflected


class Leg(BaseModel):
    to: str
    stops: int | list[str] = 0


class Order(BaseModel):
    model_config = ConfigDict(strict=True)

    city: str
    seats: int = Field(1, ge=1, le=2**63 - 1)
    leaves: datetime | None = None
    legs: list[Leg] = []


class Booking(BaseModel):
    reference: str = Field(alias="ref")
    order: Order


@dataclass
class Weather:
    thread: str


@agent(name="Travel", input_modes=["text/plain"])
async def travel(turn):
    if turn.text == "ask":
        return await turn.require_input("What?")
    return "in words"


@travel.skill
async def book(turn: Turn, order: Order) -> Booking:
    """Books a flight.

    Any city will do.
    """
    if order.city == "ask" and not turn.answering:
        return await turn.require_input("Which reference?")
    if order.city == "wrong":
        return {"ref": 7}
    await turn.add_artifact({"a note": "that is not the result"})
    return Booking(ref=turn.text or "R1", order=order)


@travel.skill(id="give-back", tags="money", examples=["Refund R1", Leg(to="Oslo")], scopes=["refunds", "audit"])
async def refund(turn: "NotImportedAtRunTime", cabin: "Literal['first', 'coach']") -> str:  # noqa: F821
    return await turn.require_input("Sure?") if not turn.answering else f"refunded {cabin}"


@travel.skill
def weather(turn) -> Weather:
    return Weather(threading.current_thread().name)


@travel.skill
async def count(turn, limit: list[int]):
    for number in range(*limit):
        yield str(number)


def caller_of(call):
    return Caller("ann", frozenset(call.headers.get("x-scopes", "").split()))


@pytest.fixture(scope="module")
async def travel_server():
    async with running(travel, authenticate=caller_of) as server:
        yield server


@pytest.fixture(scope="module")
async def travel_bridge(travel_server):
    async with running(travel_server.url, forward_headers=["x-scopes"]) as server:
        yield server


@pytest.fixture
async def remote(travel_server):
    async with connect(travel_server.url) as connected:
        yield connected


def input_of(skill_id, value):
    part = t.Part(media_type=next(skill.input_type for skill in typed_skills(travel.card) if skill.id == skill_id))
    fill_value(part.data, value, exact=True)
    return part


def fields_of(error):
    (detail,) = (detail for detail in error.details if detail["@type"].endswith("BadRequest"))
    return [violation["field"] for violation in detail["fieldViolations"]]


async def test_the_card_has_each_skill_with_its_schemas_inline(remote):
    extensions = {each.uri: read_struct(each.params) for each in remote.card.capabilities.extensions}
    assert set(extensions) == {SCHEMAS_URI, HINTS_URI, QUESTIONS_URI}
    assert not any(each.required for each in remote.card.capabilities.extensions)
    schemas = {entry["mediaType"]: entry["schema"] for entry in extensions[SCHEMAS_URI]["schemas"]}
    hints = {entry["skillId"]: entry for entry in extensions[HINTS_URI]["skills"]}
    listed = {skill.id: skill for skill in remote.card.skills}
    assert list(listed) == ["travel", "book", "give-back", "weather", "count"]
    assert hints["book"] == {
        "skillId": "book",
        "canonicalInputMode": "application/vnd.travel.book.input.v1+json",
        "canonicalOutputMode": "application/vnd.travel.book.output.v1+json",
    }
    assert listed["book"].description == "Books a flight.\n\nAny city will do."
    assert listed["book"].input_modes == [hints["book"]["canonicalInputMode"]]
    assert schemas[hints["book"]["canonicalInputMode"]]["properties"]["seats"]["maximum"] == 2**63
    assert sorted(schemas[hints["book"]["canonicalOutputMode"]]["properties"]) == ["order", "ref"]
    back = listed["give-back"]
    assert (back.name, back.tags, back.examples) == ("Give back", ["money"], ["Refund R1", '{"to":"Oslo","stops":0}'])
    assert "canonicalOutputMode" not in hints["give-back"] | hints["count"]


def test_an_agent_without_skills_declares_no_extension():
    assert not agent()(book).card.capabilities.extensions


@pytest.mark.parametrize("dialect", CURRENT + OLDER)
@pytest.mark.parametrize("way", ["served", "bridged"])
async def test_a_part_in_its_media_type_selects_a_skill_for_all_of_a_tasks_turns(
    travel_server, travel_bridge, way, dialect
):
    async with client(travel_server if way == "served" else travel_bridge, dialect) as calls:
        assert artifact_text(await calls.send("hello")) == "in words"
        asked = await calls.send(input_of("book", {"city": "ask", "seats": 3}))
        assert asked.status.state == t.TASK_STATE_INPUT_REQUIRED
        done = await calls.send("R9", input_of("weather", {}), task=asked)
        assert artifact_data(done)[-1] == {
            "ref": "R9",
            "order": {"city": "ask", "seats": 3, "leaves": None, "legs": []},
        }
        assert done.artifacts[-1].parts[0].media_type == "application/vnd.travel.book.output.v1+json"

        with pytest.raises(e.InvalidParamsError, match=r"data\.city: .*data\.seats: "):
            await calls.send(input_of("book", {"seats": 0}))


async def test_a_task_that_began_in_words_stays_with_the_agents_own_function(remote):
    asked = await remote.send("ask")
    assert (await remote.answer(asked, {"city": "Oslo"}, skill="book")).text == "in words"


@pytest.mark.parametrize("options", [{}, {"idempotency_key": "bad"}])
async def test_bad_input_is_refused_with_every_bad_fields_path_and_leaves_no_task(remote, options):
    order = {"seats": "2", "legs": [{"to": "Oslo"}, {"stops": [1]}]}
    for send in (remote.send, remote.start):
        with pytest.raises(e.InvalidParamsError) as refusal:
            await send("please", order, skill="book", context_id="refused", **options)
        paths = ["city", "seats", "legs[1].to", "legs[1].stops", "legs[1].stops[0]"]
        assert fields_of(refusal.value) == [f"message.parts[1].data.{path}" for path in paths]
    assert [task async for task in remote.list(context_id="refused")] == []


@pytest.mark.parametrize(("legs", "listed"), [(1000, 100), (30_000, 1)])
async def test_an_error_for_very_many_fields_is_short(legs, listed):
    async with LocalAgent(travel) as local:
        with pytest.raises(e.InvalidParamsError, match=r"and more$|in 30000 places$") as refusal:
            await local.send(input_of("book", {"city": "Oslo", "legs": [{}] * legs}))
    assert len(fields_of(refusal.value)) == listed


async def test_an_input_of_too_many_objects_is_refused():
    async with LocalAgent(travel) as local:
        with pytest.raises(e.ResourceExhaustedError, match="objects in an input is 100000"):
            await local.send(input_of("book", {"city": "Oslo", "legs": [{}] * 100_000}))


async def test_the_input_may_be_json_in_a_file_or_in_text_and_its_type_in_any_case(remote):
    kind = input_of("book", {}).media_type.upper() + "; charset=utf-8"
    for content in ({"raw": '\ufeff{"city": "Tromsø"}'.encode()}, {"text": '{"city": "Tromsø"}'}):
        assert (await remote.send(t.Part(media_type=kind, **content))).parse(Booking).order.city == "Tromsø"
    for content, words in (
        ({"text": "Oslo"}, "is not JSON"),
        ({"raw": b"\xff"}, "is not JSON"),
        ({"text": "[" * 100_000}, "is not JSON"),
        ({"text": json.dumps({"city": "x" * 2**20})}, "send it as data"),
        ({"url": "urn:order"}, "not a URL"),
    ):
        with pytest.raises(e.InvalidParamsError, match=words):
            await remote.send(t.Part(media_type=kind, **content))


async def test_two_inputs_in_one_message_are_refused(remote):
    with pytest.raises(e.InvalidParamsError, match=r"parts\[1\]: a message can hold only one"):
        await remote.send(input_of("book", {"city": "Oslo"}), input_of("weather", {}))


async def test_a_skills_scopes_are_needed_for_each_turn_and_before_its_input_is_judged(remote):
    entitled = {"x-scopes": "audit refunds"}
    with pytest.raises(e.PermissionDeniedError, match="the skill give-back needs the scope refunds"):
        await remote.send("no such cabin", skill="give-back", headers={"x-scopes": "audit"})
    asked = await remote.send("first", skill="give-back", headers=entitled)
    with pytest.raises(e.PermissionDeniedError):
        await remote.answer(asked, "yes")
    assert (await remote.answer(asked, "yes", headers=entitled)).text == "refunded first"


async def test_a_skill_may_take_nothing_block_or_yield(remote):
    assert (await remote.send(skill="weather")).parse(Weather) == Weather("a2a-grpc executor")
    assert [update.text async for update in remote.stream([3], skill="count") if update.text] == ["0", "1", "2"]


async def test_a_result_that_does_not_fit_its_type_fails_the_task(remote, caplog):
    result = await remote.send({"city": "wrong"}, skill="book")
    assert (result.state, result.parts) == ("failed", [])
    assert "validation errors for Booking" in caplog.text


async def test_a_skill_that_the_card_lacks_is_named_with_those_that_it_has(remote):
    with pytest.raises(e.InvalidParamsError, match="no typed skill 'bok'; it has book, give-back, weather, count"):
        await remote.send({}, skill="bok")


ORDERS = st.builds(
    Order,
    city=st.text().filter(lambda city: city not in ("ask", "wrong")),
    seats=st.integers(1, 2**53),
    leaves=st.none() | st.datetimes(timezones=st.just(UTC)),
    legs=st.lists(st.builds(Leg, stops=st.integers(0, 9) | st.lists(st.text())), max_size=3),
)


@given(ORDERS)
async def test_a_strict_model_goes_to_a_skill_and_back_unchanged(travel_server, order):
    async with connect(travel_server.url) as remote:
        assert (await remote.send(order, skill="book")).parse(Booking).order == order


async def test_text_in_place_of_a_skills_input_is_refused_as_that(travel_server):
    async with connect(travel_server.url) as remote:
        with pytest.raises(e.InvalidParamsError, match="the skill 'book' takes its input as a data part"):
            await remote.send('{"city": "Oslo"}', skill="book")


async def untyped(turn, order): ...
async def several(turn, city: str, seats: int): ...
async def unknown(turn, order: "Nowhere"): ...  # noqa: F821
async def turnless(order: Order): ...
async def swapped(cities: list[str], turn): ...
async def opaque(turn, lock: threading.Thread): ...


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (untyped, "its parameter 'order' needs a type"),
        (several, "put several values in a pydantic model"),
        (turnless, r"write \(turn, order\)"),
        (swapped, r"write \(turn, cities\)"),
        (unknown, "'Nowhere' is not defined"),
        (opaque, "the skill 'opaque' cannot be typed: .*Thread"),
        ("book", "to name one, write id="),
    ],
)
def test_a_function_that_cannot_be_a_skill_is_refused_where_it_is_written(function, words):
    fresh = agent()(book)
    with pytest.raises(TypeError, match=words):
        fresh.skill(function)
    assert len(fresh.card.skills) == 1


def test_skills_have_ids_and_media_types_of_their_own_whatever_they_are_called():
    fresh = agent(name="旅行", extended_card=t.AgentCard(), skills=[t.AgentSkill(id="Book", name="Kept")])(weather)
    ids = ["Book", "book", "réserver", "rèserver", "x" * 200, "a b"]
    for id in ids:
        assert fresh.skill(id=id)(book) is book
    with pytest.raises(ValueError, match="'book' already"):
        fresh.skill(book)
    kinds = [skill.input_type for skill in typed_skills(fresh.card)]
    assert len({kind.lower() for kind in kinds}) == len(ids)
    assert all(kind.isascii() and " " not in kind and len(kind) < 127 for kind in kinds)
    assert ([skill.id for skill in fresh.card.skills], fresh.card.skills[0].name) == (ids, "Kept")
    assert typed_skills(fresh.extended_card) == typed_skills(fresh.card)


async def test_none_is_a_result_where_the_type_allows_it_unless_the_skill_has_asked():
    @agent("Finder")
    async def finder(turn): ...

    @finder.skill
    async def find(turn, wanted: Leg) -> Leg | None:
        await turn.add_artifact({"to": "a note that looks like a result"})
        if wanted.to == "ask":
            return await turn.require_input("Where?")
        return wanted if wanted.to == "Oslo" else None

    async with running(finder) as server, reflected(server) as caller, connect(server.url) as remote:
        assert (await caller.call("finder.v1.Finder/Find", {"to": "Oslo"}))["to"] == "Oslo"
        assert await caller.call("finder.v1.Finder/Find", {"to": "Atlantis"}) == {}
        assert (await failure(caller.call("finder.v1.Finder/Find", {"to": "ask"}))).code == "FAILED_PRECONDITION"
        assert (await remote.send({"to": "Atlantis"}, skill="find")).parse(Leg | None) is None
        assert len((await remote.send({"to": "ask"}, skill="find")).task.artifacts) == 1
    assert [method.output for method in contract_of(finder.card).methods] == ["Leg"]

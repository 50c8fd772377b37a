from datetime import date
from typing import Literal

import pytest
from pydantic import BaseModel, field_validator

from a2a_grpc import agent
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.skills import extensions as x
from a2a_grpc.testing import artifact_data
from a2a_grpc.values import text_of
from a2a_grpc_bridge import connect
from tests.support.calls import CURRENT, OLDER, client, running


def places_in(parts):
    """Where the agent found the last answer wrong, read as the draft tells any caller to."""
    tagged = [part for part in parts if x.QUESTIONS_URI in part.metadata]
    reports = [part for part in tagged if part.metadata[x.QUESTIONS_URI]["type"] == "validation_error"]
    return [error["instanceLocation"] for report in reports for error in report.data.struct_value["errors"]]


class Approval(BaseModel):
    approved: bool
    until: date | None = None
    by: str = "ann"

    @field_validator("by")
    @classmethod
    def is_a_person(cls, name):
        if name == "robot":
            raise ValueError("a robot cannot approve")
        return name


SCHEMAS = {
    "model": Approval,
    "twice": Approval,
    "colour": Literal["red", "blue"],
    "raw": {"type": "array", "minItems": 2},
    "broken": {"type": "no such type"},
}
HEARD = []


@agent(name="Asker", input_modes=["text/plain"])
async def asker(turn):
    topic = text_of(turn.task.history[0].parts)
    if turn.answering:
        HEARD.append(turn.task_id)
    if topic == "untyped":
        return turn.parse(Approval) if turn.answering else await turn.require_auth("Who approves?")
    if topic == "by hand" and not turn.answering:
        return await turn.require_input(x.question_part(x.Question({"type": "integer"})))
    if not turn.answering or (topic == "twice" and HEARD.count(turn.task_id) == 1):
        return await turn.require_input("Go ahead?", schema=SCHEMAS[topic])
    return {"answer": turn.data}


@agent(name="Open asker")
async def open_asker(turn):
    return await asker.executor(turn)


@pytest.fixture(scope="module")
async def asker_server():
    async with running(asker) as server:
        yield server


@pytest.fixture
async def remote(asker_server):
    async with connect(asker_server.url) as connected:
        yield connected


def data(**fields):
    return t.Part(data={"struct_value": fields})


@pytest.mark.parametrize("dialect", CURRENT + OLDER)
async def test_a_wrong_answer_leaves_the_task_waiting_with_the_errors_and_never_reaches_the_executor(
    asker_server, dialect
):
    async with client(asker_server, dialect) as calls:
        task = await calls.send("model")
        question = x.question_in(task.status.message.parts)
        assert question.schema == Approval.model_json_schema()
        for answer, places in (
            (data(approved="yes", until="soon"), {"/approved", "/until"}),
            (data(), {"/approved"}),
            (data(approved=True, by="robot"), {"/by"}),
            ("yes", set()),
        ):
            task = await calls.send(answer, task=task)
            parts = task.status.message.parts
            assert (task.status.state, x.question_in(parts)) == (t.TASK_STATE_INPUT_REQUIRED, question)
            assert set(places_in(parts)) == places
            asked, complaint = text_of(parts).splitlines()
            assert (asked, complaint.startswith("The answer was not accepted: ")) == ("Go ahead?", True)
        assert task.id not in HEARD
        done = await calls.send(data(approved=False), task=task)
        assert artifact_data(done) == [{"answer": {"approved": False}}]


async def test_a_late_answer_is_not_taken_for_the_next_question(remote):
    first = await remote.send("twice")
    second = await remote.answer(first, {"approved": True})
    late = await remote.answer(first, {"approved": True})
    assert (late.waiting, late.status_text.endswith("it is for another question")) == (True, True)
    assert (await remote.answer(second, {"approved": False})).data == {"answer": {"approved": False}}


async def test_the_part_that_is_marked_is_the_answer_among_several(remote):
    asked = await remote.send("model")
    assert (await remote.answer(asked, {"approved": True}, {"approved": False})).waiting
    done = await remote.answer(asked, {"just": "context"}, x.answer_part(x.Answer({"approved": True})))
    assert done.data == {"answer": {"approved": True}}


@pytest.mark.parametrize(("topic", "wrong", "right"), [("colour", "green", "red"), ("raw", [1], [1, 2])])
async def test_the_schema_may_be_any_type_or_a_json_schema(remote, topic, wrong, right):
    again = await remote.answer(await remote.send(topic), wrong)
    assert (again.waiting, "must " in again.status_text) == (True, True)
    assert (await remote.answer(again, right)).data == {"answer": right}


async def test_a_schema_that_cannot_be_used_fails_the_turn_that_asks(remote, caplog):
    assert (await remote.send("broken")).state == "failed"
    assert "not a valid JSON Schema" in caplog.text


async def test_a_question_that_was_written_by_hand_is_left_to_its_executor(remote):
    assert (await remote.answer(await remote.send("by hand"), "in words")).state == "completed"


async def test_only_a_typed_question_lets_data_past_the_input_modes(remote):
    asked = await remote.send("untyped")
    with pytest.raises(e.ContentTypeNotSupportedError):
        await remote.answer(asked, {"approved": True})
    with pytest.raises(e.ContentTypeNotSupportedError):
        await remote.answer(await remote.send("model"), t.Part(raw=b"x", media_type="image/png"))


async def test_an_answer_that_fails_to_parse_has_the_question_asked_again_with_the_reason():
    async with running(open_asker) as server, connect(server.url) as remote:
        result = await remote.send("untyped")
        for answer, reason in (("yes", "needs a data part"), ({"until": 1.5}, "/approved: Field required; /until: ")):
            result = await remote.answer(result, answer)
            assert result.state == "auth-required"
            assert result.status_text.startswith(f"Who approves?\nThe answer was not accepted: {reason}")
        assert (await remote.answer(result, {"approved": True})).parse(Approval) == Approval(approved=True)


async def test_a_question_is_checked_by_the_next_process_and_through_a_stored_bridge(tmp_path):
    store = f"sqlite:{tmp_path}/tasks.sqlite"
    async with running(asker, store=store) as server, connect(server.url) as remote:
        asked = await remote.send("model")
    async with running(asker, store=store) as server, connect(server.url) as remote:
        assert "a robot cannot approve" in (await remote.answer(asked, {"approved": True, "by": "robot"})).status_text
        assert (await remote.answer(asked, {"approved": True})).state == "completed"
        async with running(server.url, store="memory") as bridge, connect(bridge.url) as bridged:
            again = await bridged.answer(await bridged.send("model"), {})
            assert places_in(again.task.status.message.parts) == ["/approved"]
            assert (await bridged.answer(again, {"approved": True})).state == "completed"

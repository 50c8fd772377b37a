import dataclasses
import enum
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from pydantic import BaseModel

from a2a_grpc import Caller, agent
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc_bridge import Result, connect, connect_blocking
from tests.support.calls import running


class Cabin(enum.Enum):
    FIRST = "first"


class Seat(BaseModel):
    row: int


@dataclasses.dataclass
class Ticket:
    seat: Seat
    day: date


RESULTS = {
    "models": ([Seat(row=1)], [{"row": 1}]),
    "dataclass": (Ticket(Seat(row=2), date(2030, 1, 31)), {"seat": {"row": 2}, "day": "2030-01-31"}),
    "values": (
        {"at": datetime(2030, 1, 31, tzinfo=UTC), "id": UUID(int=1), "fare": Decimal("1.10"), "cabin": Cabin.FIRST},
        {"at": "2030-01-31T00:00:00Z", "id": str(UUID(int=1)), "fare": "1.10", "cabin": "first"},
    ),
    "keys": ({1: {2}, date(2030, 1, 31): None, Cabin.FIRST: ()}, {"1": [2], "2030-01-31": None, "first": []}),
}


@agent(name="Mirror")
async def mirror(turn):
    if turn.text in RESULTS:
        return RESULTS[turn.text][0]
    references = [task.id for task in await turn.referenced_tasks()]
    return {"caller": turn.caller.name, "team": turn.call.headers.get("x-team"), "references": references}


@pytest.fixture(scope="module")
async def mirror_server():
    async with running(mirror, authenticate=lambda call: Caller(call.headers.get("x-name", "nobody"))) as server:
        yield server


@pytest.fixture(params=["GRPC", "JSONRPC", "HTTP+JSON"])
async def remote(request, mirror_server):
    async with connect(mirror_server.url, transports=request.param, headers={"X-Team": "red"}) as connected:
        yield connected


@pytest.mark.parametrize("name", RESULTS)
async def test_what_pydantic_can_write_is_a_data_part_both_ways(remote, name):
    value, written = RESULTS[name]
    result = await remote.send(name, value)
    assert (result.state, result.data) == ("completed", written)
    assert Result(message=result.task.history[0]).data == written


async def test_a_misspelled_option_is_an_error_and_sends_nothing(remote):
    asked = Result(t.Task(id="1", context_id="unused"))
    for send in (remote.send, remote.start, remote.stream, lambda *a, **k: remote.answer(asked, *a, **k)):
        with pytest.raises(TypeError, match="'taskid'; did you mean 'task_id'"):
            await send("yes", taskid="1", context_id="unused")
    assert [task async for task in remote.list(context_id="unused")] == []


async def test_an_option_that_is_none_is_left_out(remote):
    unset = dict.fromkeys(("task_id", "metadata", "configuration", "skill", "headers", "reference_task_ids"))
    assert (await remote.send("hi", **unset)).state == "completed"


def test_the_blocking_client_refuses_a_misspelled_option_too(demo_server):
    with connect_blocking(demo_server.url) as remote, pytest.raises(TypeError, match="'header'"):
        remote.send("yes", header={})


async def test_a_calls_headers_win_over_the_connections_and_end_with_the_call(remote):
    own = await remote.send("hi", headers={"X-Team": "blue", "x-name": "ann"})
    assert (own.data["team"], own.data["caller"]) == ("blue", "ann")
    assert (await remote.send("hi")).data == {"team": "red", "caller": "nobody", "references": []}
    with pytest.raises(e.TaskNotFoundError):
        await remote.get(own.task_id)
    ann = {"x-name": "ann"}
    assert (await remote.get(own.task_id, headers=ann)).task == own.task
    assert (await remote.subscribe(own.task_id, headers=ann).result()).data == own.data
    assert own.task_id in [task.task_id async for task in remote.list(headers=ann)]
    with pytest.raises(e.TaskNotCancelableError):
        await remote.cancel(own.task_id, headers=ann)


async def test_a_header_that_is_not_one_line_of_text_is_refused(remote):
    for headers in ({"x-team": "a\r\nx-name: ann"}, {"x team": "a"}):
        with pytest.raises(e.InvalidRequestError, match="header"):
            await remote.send("hi", headers=headers)


async def test_sends_with_one_idempotency_key_share_a_task(remote):
    key = f"key for {remote.transport}"
    first = await remote.start("hi", idempotency_key=key)
    assert (await remote.send("hi", idempotency_key=key)).task_id == first.task_id
    assert (await remote.send("hi")).task_id != first.task_id


async def test_a_send_refers_to_other_tasks(remote):
    earlier = (await remote.send("hi")).task_id
    for ids in ([earlier], earlier):
        assert (await remote.send("hi", reference_task_ids=ids)).data["references"] == [earlier]


def test_a_result_is_parsed_from_a_skills_output_else_data_else_text():
    def result(*parts, state=t.TASK_STATE_COMPLETED):
        return Result(t.Task(status={"state": state}, artifacts=[{"parts": parts}]))

    def row(number, media_type=""):
        return {"data": {"struct_value": {"row": number}}, "media_type": media_type}

    assert result(row(1), row(2, "application/vnd.seat+json"), row(3)).parse(Seat) == Seat(row=2)
    assert result({"text": "here"}, row(1), row(3)).parse(Seat) == Seat(row=1)
    assert result({"text": '[{"row"'}, {"text": ": 4}]"}).parse(list[Seat]) == [Seat(row=4)]
    with pytest.raises(e.InvalidAgentResponseError, match=r"data\.seat: Field required; data\.day: Field required"):
        result(row(1)).parse(Ticket)
    with pytest.raises(e.InvalidAgentResponseError, match="the task is failed, and says 'oops'"):
        result({"text": "oops"}, state=t.TASK_STATE_FAILED).parse(Seat)

"""The typed service, called as a stranger would: with what reflection gives."""

import asyncio
import json
import uuid

import aiohttp
import pyqwest
import pytest
from connectrpc.client import ConnectClient
from connectrpc.compat import google_protobuf_binary_codec, google_protobuf_json_codec
from connectrpc.errors import ConnectError
from connectrpc.method import IdempotencyLevel, MethodInfo, StreamType
from connectrpc.protocol import ProtocolType
from google.protobuf import json_format

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.skills.extensions import Question, question_in, question_part
from a2a_grpc.values import data_of
from tests.support.calls import client, running
from tests.support.one_port import one_port
from tests.support.processes import need
from tests.support.typed import agent_with, card_of, failure, output_type, record, reflected

BOOK = "travel.v1.Travel/Book"
STREAM = "travel.v1.Travel/BookStream"
ORDER = record(
    "city",
    city={"type": "string", "description": "Where to."},
    seats="integer",
    price="number",
    free={},
    cabin={"enum": ["economy", "first"]},
    miles={"type": "array", "items": {"type": "integer"}},
)
BOOKING = record("code", code="string")
APPROVAL = record("ok", ok="boolean")
CARD = card_of({"book": (ORDER, BOOKING), "chat": (record(), None)})
received = []
gates = {}


def booking(code):
    return t.Part(media_type=output_type("book"), data={"struct_value": {"code": code}})


async def travel(turn):
    order = data_of(turn.message.parts)
    received.append(turn.message)
    city = "answered" if order is None else order.get("city")
    if city is None:
        await turn.add_artifact("a", "b", {"n": 1}, t.Part(raw=b"\x00", filename="f", media_type="x/y"))
    elif city == "fail":
        await turn.fail("No seats. " + "é" * 5000)
    elif city == "reject":
        await turn.reject("Not there.")
    elif city == "ask":
        await turn.require_input("Go ahead?", question_part(Question(APPROVAL, "q1")))
    elif city == "refuse":
        raise e.InvalidParamsError.at("message.parts[0].data.city", "is not served")
    elif city == "message":
        await turn.reply(booking("M"))
    elif city.startswith("gate"):
        await turn.progress("looking")
        async with turn.artifact() as notes:
            await notes.write("one ")
            await gates[city].wait()
            await notes.write("two", {"n": 2})
        await turn.add_artifact(booking(city))
    else:
        await turn.add_artifact(booking(city))


AGENT = agent_with(CARD, travel)


def gate():
    name = f"gate-{uuid.uuid4()}"
    gates[name] = asyncio.Event()
    return name


@pytest.fixture(scope="module")
async def served():
    async with running(AGENT) as server:
        yield server


@pytest.fixture(scope="module", params=["served", "one port", "bridged", "bridged to 0.3", "stored bridge"])
async def server(request, served):
    starts = {
        "served": lambda: running(AGENT),
        "one port": lambda: one_port(AGENT),
        "bridged": lambda: running(served.url),
        "bridged to 0.3": lambda: running(served.url, dialect="0.3"),
        "stored bridge": lambda: running(served.url, store="memory"),
    }
    async with starts[request.param]() as server:
        yield server


@pytest.fixture
async def caller(server):
    async with reflected(server) as caller:
        yield caller


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
async def test_reflection_lists_the_service(caller, version):
    assert await caller.services(version) == ["travel.v1.Travel"]


async def test_a_call_gives_the_result_and_names_its_task(server, caller):
    order = {"city": "Oslo", "seats": 0, "cabin": "BOOK_REQUEST_CABIN_FIRST"}
    assert await caller.call(BOOK, order, a2a_context_id="trip%20%C3%A9") == {"code": "Oslo"}
    assert data_of(received[-1].parts) == {"city": "Oslo", "seats": 0, "cabin": "first"}
    assert caller.headers["a2a-context-id"] == "trip%20%C3%A9"
    async with client(server) as calls:
        assert (await calls.get(caller.headers["a2a-task-id"])).context_id == "trip é"


async def test_a_skill_with_no_output_schema_gives_all_its_content(caller):
    files = [{"filename": "f", "mediaType": "x/y", "raw": "AA=="}]
    assert await caller.call("travel.v1.Travel/Chat") == {"text": "ab", "data": [{"n": 1}], "files": files}


async def test_a_plain_message_is_a_result(caller):
    assert await caller.call(BOOK, {"city": "message"}) == {"code": "M"}
    assert (await caller.stream(STREAM, {"city": "message"}))[-1] == {"result": {"code": "M"}}


async def test_a_broken_stream_goes_on_from_its_cursor_with_each_chunk_once(caller):
    city = gate()
    call = await caller.open(STREAM, {"city": city})
    seen = []
    async for event in call:
        seen.append(event.progress)
        if event.progress.chunk:
            break
    task_id = dict(iter(await call.initial_metadata()))["a2a-task-id"]
    call.cancel()
    assert seen[0].task_id == task_id
    assert "looking" in [progress.text for progress in seen]
    rejoined = await caller.open(STREAM, a2a_task_id=task_id, a2a_cursor=seen[-1].cursor)
    await rejoined.initial_metadata()
    gates[city].set()
    *progress, last = [json_format.MessageToDict(event) async for event in rejoined]
    assert "".join(each["progress"].get("chunk", "") for each in progress) == "two"
    assert [value for each in progress for value in each["progress"].get("data", [])] == [{"n": 2}]
    assert last == {"result": {"code": city}}
    replayed = await caller.stream(STREAM, a2a_task_id=task_id)
    assert "".join(each.get("progress", {}).get("chunk", "") for each in replayed) == "one two"
    assert await caller.call(BOOK, a2a_task_id=task_id) == {"code": city}


@pytest.mark.parametrize("method", [BOOK, STREAM])
async def test_a_task_that_fails_is_a_status_with_its_id_and_state(caller, method):
    for city, state, said in (("fail", "FAILED", "No seats. éé"), ("reject", "REJECTED", "Not there.")):
        failed = await caller.failed_stream(method, {"city": city})
        assert (failed.code, failed.reason) == ("ABORTED", "TASK_FAILED")
        assert failed.metadata["state"] == f"TASK_STATE_{state}"
        assert failed.metadata["taskId"] == failed.headers["a2a-task-id"]
        assert failed.metadata["message"].startswith(said)
        assert said in failed.message


@pytest.mark.parametrize("method", [BOOK, STREAM])
async def test_a_question_is_a_status_and_the_result_can_be_had_after_the_answer(server, caller, method):
    waiting = await failure(caller.stream(method, {"city": "ask"}))
    assert (waiting.code, waiting.reason) == ("FAILED_PRECONDITION", "TASK_WAITING")
    assert waiting.metadata["state"] == "TASK_STATE_INPUT_REQUIRED"
    assert (waiting.metadata["question"], waiting.metadata["questionId"]) == ("Go ahead?", "q1")
    assert question_in(t.TaskStatus.FromString(waiting.details[1].value).message.parts) == Question(APPROVAL, "q1")
    task_id = waiting.metadata["taskId"]
    assert (await failure(caller.stream(method, a2a_task_id=task_id))).reason == "TASK_WAITING"
    async with client(server) as calls:
        await calls.start("yes", task=t.Task(id=task_id))
    assert await caller.call(BOOK, a2a_task_id=task_id) == {"code": "answered"}


async def test_what_json_cannot_hold_is_refused_with_every_path(caller):
    before = len(received)
    refused = await failure(caller.call(BOOK, {"city": "x", "price": "NaN", "cabin": 7, "miles": [1, 2**53 + 1]}))
    assert (refused.code, set(refused.fields)) == ("INVALID_ARGUMENT", {"price", "cabin", "miles[1]"})
    assert len(received) == before


async def test_a_free_value_that_json_cannot_hold_is_refused(served):
    async with reflected(served) as caller:
        taken, _ = await caller.method(BOOK)
        request = taken(city="x", free={"number_value": float("inf")})
        assert (await failure(caller.raw(BOOK, request.SerializeToString()))).fields == {
            "free": "inf is not a JSON number"
        }
    async with aiohttp.request("POST", f"{served.url}/{BOOK}", json={"city": "x", "free": 10**400}) as reply:
        assert reply.status == 400


async def test_a_refusal_names_as_many_fields_as_fit_in_the_trailers(caller):
    refused = await failure(caller.call(BOOK, {"city": "x", "miles": [2**53 + 1] * 500}))
    assert list(refused.fields)[:10] == [f"miles[{index}]" for index in range(10)]


async def test_what_is_unknown_is_refused(caller):
    assert (await failure(caller.raw("travel.v1.Travel/Fly"))).code == "UNIMPLEMENTED"
    assert (await failure(caller.raw("other.v1.Other/Book"))).code == "UNIMPLEMENTED"
    assert (await failure(caller.raw(BOOK, b"\xff"))).code == "INVALID_ARGUMENT"
    assert (await failure(caller.call(BOOK, a2a_task_id="nobody"))).reason == "TASK_NOT_FOUND"
    assert list((await failure(caller.stream(STREAM, a2a_cursor="x"))).fields) == ["a2a-cursor"]


async def test_the_agents_refusal_has_paths_from_the_requests_root(served):
    async with reflected(served) as caller:
        assert (await failure(caller.call(BOOK, {"city": "refuse"}))).fields == {"city": "is not served"}


async def test_a_repeated_key_waits_for_the_same_task(served):
    city = gate()
    async with reflected(served) as caller:
        first = await caller.open(STREAM, {"city": city}, idempotency_key=city)
        task_id = (await first.read()).progress.task_id
        repeat = asyncio.create_task(caller.call(BOOK, {"city": "other"}, idempotency_key=city))
        gates[city].set()
        assert await repeat == {"code": city}
        assert caller.headers["a2a-task-id"] == task_id


async def test_an_agent_that_does_not_stream_has_a_typed_stream():
    card = card_of({"book": (ORDER, BOOKING)})
    card.capabilities.streaming = False
    city = gate()
    async with running(agent_with(card, travel)) as server, reflected(server) as caller:
        call = await caller.open(STREAM, {"city": city})
        events = []
        async for event in call:
            events.append(event)
            if event.progress.chunk:
                gates[city].set()
    assert [event.progress.chunk for event in events if event.progress.chunk] == ["one ", "two"]
    assert events[-1].result.code == city


@pytest.mark.parametrize("protocol", [ProtocolType.CONNECT, ProtocolType.GRPC_WEB])
@pytest.mark.parametrize("codec", [google_protobuf_binary_codec, google_protobuf_json_codec])
async def test_connect_and_grpc_web_reach_it_in_both_encodings(served, protocol, codec):
    async def method(name, kind):
        async with reflected(served) as caller:
            taken, given = await caller.method(name)
        service, _, short = name.partition("/")
        level = IdempotencyLevel.UNKNOWN
        return MethodInfo(
            name=short, service_name=service, input=taken, output=given, idempotency_level=level, stream_type=kind
        )

    unary = await method(BOOK, StreamType.UNARY)
    stream = await method(STREAM, StreamType.SERVER_STREAM)
    async with pyqwest.HTTPTransport() as transport:
        connect = ConnectClient(served.url, codec=codec(), protocol=protocol, http_client=pyqwest.Client(transport))
        assert (await connect.execute_unary(request=unary.input(city="Oslo"), method=unary)).code == "Oslo"
        events = connect.execute_server_stream(request=stream.input(city="Oslo"), method=stream)
        first, *_, last = [event async for event in events]
        assert first.progress.task_id
        assert last.result.code == "Oslo"
        with pytest.raises(ConnectError) as caught:
            await connect.execute_unary(request=unary.input(city="ask"), method=unary)
    assert caught.value.code.name == "FAILED_PRECONDITION"


async def test_plain_json_is_a_call_and_a_wrong_enum_is_not_passed_over(served):
    async with aiohttp.ClientSession(served.url) as session:
        async with session.post(f"/{BOOK}", json={"city": "Oslo", "seats": 2, "dropped since": 1}) as reply:
            assert (await reply.json(), "a2a-task-id" in reply.headers) == ({"code": "Oslo"}, True)
        async with session.post(f"/{BOOK}", json={"city": "Oslo", "cabin": "first"}) as reply:
            assert reply.status == 400
            assert (await reply.json())["message"].startswith("cabin: must be one of BOOK_REQUEST_CABIN_ECONOMY")
        async with session.post(f"/{STREAM}", json={"city": "Oslo"}) as reply:
            assert reply.status == 415


async def test_authentication_scopes_and_limits_hold(tmp_path):
    keys = {"alice": "a" * 32, "bob": "b" * 32}
    (tmp_path / "keys").write_text(f"alice:{keys['alice']}\nbob:{keys['bob']}\n")
    options = {
        "api_keys": tmp_path / "keys",
        "grant_scopes": {"alice": "send"},
        "require_scopes": {"SendMessage": "send"},
    }
    async with running(AGENT, max_message_size=1_000_000, **options) as server, reflected(server) as caller:
        for method in (BOOK, STREAM):
            assert (await failure(caller.stream(method, {"city": "x"}))).code == "UNAUTHENTICATED"
            refused = await failure(caller.stream(method, {"city": "x"}, x_api_key=keys["bob"]))
            assert refused.code == "PERMISSION_DENIED"
        await caller.call(BOOK, {"city": "x"}, x_api_key=keys["alice"])
        others = caller.call(BOOK, a2a_task_id=caller.headers["a2a-task-id"], x_api_key=keys["bob"])
        assert (await failure(others)).reason == "TASK_NOT_FOUND"
        taken, _ = await caller.method(BOOK)
        many = taken(miles=[1] * 200_000).SerializeToString()
        assert (await failure(caller.raw(BOOK, many, x_api_key=keys["alice"]))).metadata == {"limit": "values"}


async def test_a_small_request_cannot_grow_without_bound_by_its_properties_names():
    row = record("n" * 10_000, **{"n" * 10_000: {"type": ["string", "null"]}})
    card = card_of({"book": (record(rows={"type": "array", "items": row}), None)})
    async with running(agent_with(card, travel), max_message_size=1_000_000) as server, reflected(server) as caller:
        assert (await failure(caller.call(BOOK, {"rows": [{}] * 200}))).code == "RESOURCE_EXHAUSTED"


@pytest.mark.slow
async def test_grpcurl_calls_it_and_shows_its_descriptions(served):
    async def grpcurl(*arguments):
        process = await asyncio.create_subprocess_exec(need("grpcurl"), "-plaintext", *arguments, stdout=-1, stderr=-2)
        return (await process.communicate())[0].decode()

    assert json.loads(await grpcurl("-d", '{"city": "Oslo", "seats": 2}', served.grpc, BOOK)) == {"code": "Oslo"}
    assert "// Where to." in await grpcurl(served.grpc, "describe", "travel.v1.BookRequest")
    assert "rpc Book (" in await grpcurl(served.grpc, "describe", "travel.v1.Travel.Book")
    assert '"question": "Go ahead?"' in await grpcurl("-d", '{"city": "ask"}', served.grpc, BOOK)

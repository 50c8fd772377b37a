"""Past each limit the refusal is typed and names the limit. Up to it, all is well."""

import asyncio
import gzip
import json
import tracemalloc
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, contextmanager
from types import SimpleNamespace

import grpc
import pytest
from yarl import URL

from a2a_grpc import errors as e
from a2a_grpc import guard
from a2a_grpc import types as t
from a2a_grpc.limits import MAX_ID_BYTES, MAX_NESTING, MIB, Limits
from a2a_grpc.validation import check_body
from a2a_grpc.values import text_of
from a2a_grpc_bridge.server.listener import MAX_HEADER_SIZE
from tests.support.calls import CURRENT, client, eventually, nested, request, running, state, texts
from tests.support.security import ALICE, BOB, DIALECTS, http, witness

SEND = "/lf.a2a.v1.A2AService/SendMessage"
POST = b"POST /message:send HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
CHUNKED = POST + b"transfer-encoding: chunked\r\n\r\n"
BODY = b'{"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "who"}]}}'


@contextmanager
def past(limit):
    with pytest.raises(e.ResourceExhaustedError, match=f"the limit {limit} is") as refusal:
        yield
    # A2A 0.1 has the details inside an object.
    assert str({"limit": limit}) in str(refusal.value.wire_details())


@asynccontextmanager
async def connection(server):
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(server.url).port)
    try:
        async with asyncio.timeout(30):
            yield reader, writer
    finally:
        writer.close()


async def reply(reader):
    head = (await reader.readuntil(b"\r\n\r\n")).decode()
    length = int(head.partition("content-length: ")[2].split()[0])
    return int(head.split()[1]), (await reader.readexactly(length)).decode()


async def test_a_message_past_the_size_limit_is_refused_on_every_route(front):
    async with front(max_message_size=100_000) as server:
        for dialect in DIALECTS:
            async with client(server, dialect) as calls:
                assert texts(await calls.send("x" * 20_000)) == ["x" * 20_000]
                with past("max_message_size"):
                    await calls.send("x" * 100_000)


async def test_the_size_limit_holds_after_decompression_in_bounded_memory():
    large = gzip.compress(BODY.replace(b"who", b"x" * 50 * MIB))
    headers = {"content-type": "application/json", "content-encoding": "gzip"}
    async with running(witness, max_message_size=MIB) as server:
        assert (await http("POST", f"{server.url}/message:send", headers, data=gzip.compress(BODY)))[0] == 200
        tracemalloc.start()
        try:
            status, _, body = await http("POST", f"{server.url}/message:send", headers, data=large)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert (status, b"the limit max_message_size" in body, peak < 10 * MIB) == (413, True, True)
        async with grpc.aio.insecure_channel(server.grpc, compression=grpc.Compression.Gzip) as channel:
            assert await channel.unary_unary(SEND)(request("x" * 1000).SerializeToString())
            with pytest.raises(grpc.aio.AioRpcError) as refusal:
                await channel.unary_unary(SEND)(request("x" * 2 * MIB).SerializeToString())
        assert refusal.value.code() is grpc.StatusCode.RESOURCE_EXHAUSTED


@pytest.mark.parametrize(
    ("begun", "status"),
    [
        (POST + b"x-api-key: key-of-bob\r\ncontent-length: 1001\r\n\r\n", 413),
        (POST + b"x-api-key: key-of-bob\r\ntransfer-encoding: chunked\r\n\r\nffff\r\n" + b" " * 1001, 413),
        (POST + b"content-length: 10\r\n\r\n", 401),
    ],
    ids=["declared", "chunked", "stranger"],
)
@pytest.mark.slow
async def test_a_refusal_does_not_wait_for_the_body_and_is_the_only_reply(keys, begun, status):
    options = {"max_message_size": 1000, "request_timeout": 0.5, "api_keys": keys}
    async with running(witness, **options) as server, connection(server) as (reader, writer):
        writer.write(begun)
        assert (await reply(reader))[0] == status
        assert await reader.read() == b""


async def test_nesting_is_limited_on_every_route(front):
    deepest = nested(MAX_NESTING, bool_value=True)
    async with front() as server:
        for dialect in DIALECTS:
            async with client(server, dialect) as calls:
                assert (await calls.send(deepest)).artifacts[0].parts[0].data == deepest.data
                with pytest.raises(e.InvalidParamsError, match=rf"parts\[0\]\.data.*{MAX_NESTING}"):
                    await calls.send(nested(MAX_NESTING + 1, bool_value=True))
        deep = BODY.replace(b'"text": "who"', b'"data": ' + b"[" * 100_000 + b"]" * 100_000)
        assert (await http("POST", f"{server.url}/message:send", {"content-type": "application/json"}, data=deep))[
            0
        ] == 400


async def test_json_values_are_counted_and_marks_in_text_are_not():
    def numbers(count):
        return t.Part(data={"list_value": {"values": [{"number_value": 0}] * count}})

    async with running(witness, max_message_size=4 * MIB) as server:
        for dialect in ("grpc", "http+json"):
            async with client(server, dialect) as calls:
                text = '\\",[{' * 100_000 + "\\"
                assert texts(await calls.send(text)) == [text]
                assert len((await calls.send(numbers(99_900))).artifacts[0].parts[0].data.list_value) == 99_900
                with past("values"):
                    await calls.send(text, numbers(50_000), numbers(50_001))


def test_json_text_is_counted_without_being_parsed():
    limits = Limits(max_message_size=MIB)
    for body in (b'["' + b'\\",' * 200_000, b'["\\\\","' + b"," * 200_000 + b'"]', b"[" + b"0," * 99_999 + b"0]"):
        check_body(body, limits)
    for body in (b"[" + b"0," * 100_000 + b"0]", b'["\\\\",' + b"{}," * 50_000, b"[" * 100_001):
        with past("values"):
            check_body(body, limits)


async def test_parts_references_and_ids_are_limited(front):
    async with front(max_parts=3) as server:
        for dialect in DIALECTS:
            async with client(server, dialect) as calls:
                assert texts(await calls.send(*"abc")) == [*"abc"]
                with past("max_parts"):
                    await calls.send(*"abcd")
                with pytest.raises(e.TaskNotFoundError):
                    await calls.get("é" * (MAX_ID_BYTES // 2))
                with pytest.raises(e.InvalidParamsError, match=f"id: is too long: the limit is {MAX_ID_BYTES}"):
                    await calls.get("é" * (MAX_ID_BYTES // 2) + "x")
        asked = request("hello")
        asked.message.reference_task_ids.extend("abcd")
        async with client(server) as calls:
            with past("max_parts"):
                await calls.service.send_message(asked, calls.call())


@pytest.mark.parametrize("dialect", CURRENT)
async def test_a_page_size_of_zero_is_the_default_and_the_rest_must_be_in_range(dialect):
    async with running(witness) as server, client(server, dialect) as calls:
        assert [(await calls.list(page_size=size)).page_size for size in (0, 1, 100)] == [50, 1, 100]
        for size in (-1, 101):
            with pytest.raises(e.InvalidParamsError, match="pageSize: must be from 1 to 100"):
                await calls.list(page_size=size)


async def test_a_task_cannot_grow_past_its_limit(front):
    async with front(max_task_size=10_000) as server, client(server) as calls:
        with past("max_task_size"):
            await calls.send("x" * 10_000)
        waiting = await calls.send("ask")
        with past("max_task_size"):
            await calls.send("x" * 10_000, task=waiting)
        assert await calls.get(waiting.id) == waiting
        grown = await calls.send("chunks 1000")
        assert state(grown) == t.TASK_STATE_FAILED
        assert "the limit max_task_size is 10000" in text_of(grown.status.message.parts)


async def test_streams_are_counted_for_each_caller_across_transports(front, keys):
    async with front(api_keys=keys, max_streams=2) as server, AsyncExitStack() as stack:

        async def opened(dialect, headers):
            calls = await stack.enter_async_context(client(server, dialect, headers))
            await anext(events := await stack.enter_async_context(aclosing(calls.stream("slow"))))
            return events

        async def opens():
            try:
                return await opened("grpc", ALICE)
            except e.ResourceExhaustedError:
                return False

        held = [await opened("grpc", ALICE), await opened("0.3", ALICE)]
        for dialect in DIALECTS:
            with past("max_streams"):
                await opened(dialect, ALICE)
        assert await opened("grpc", BOB)
        for events in held:
            await events.aclose()
            await eventually(opens)


@pytest.mark.parametrize("anonymous", [False, True])
async def test_the_rate_is_counted_for_each_caller_across_transports(front, keys, monkeypatch, anonymous):
    clock = SimpleNamespace(monotonic=lambda: 1)
    monkeypatch.setattr(guard, "time", clock)

    async def get(dialect, headers=ALICE):
        async with client(server, dialect, headers) as calls:
            with pytest.raises(e.TaskNotFoundError):
                await calls.get("none")

    async with front(api_keys=None if anonymous else keys, max_rate=len(DIALECTS)) as server:
        for dialect in DIALECTS:
            await get(dialect)
        for dialect in DIALECTS:
            with past("max_rate"):
                await get(dialect)
        assert (await http("GET", f"{server.url}/tasks", ALICE))[0] == 429
        if not anonymous:
            await get("grpc", BOB)
        clock.monotonic = lambda: 2
        await get("grpc")


@pytest.mark.slow
async def test_a_request_that_comes_too_slowly_is_refused_and_a_slow_answer_is_not():
    async def stalled(begun, served_before=False):
        async with connection(server) as (reader, writer):
            if served_before:
                writer.write(b"GET /healthz HTTP/1.1\r\n\r\n")
                assert (await reply(reader))[0] == 200
            writer.write(begun)
            status, body = await reply(reader)
            assert (status, "the limit request_timeout is 1" in body) == (408, True)

    async def stalled_grpc():
        async with grpc.aio.insecure_channel(server.grpc) as channel:
            with pytest.raises(grpc.aio.AioRpcError, match="the limit request_timeout is 1") as refusal:
                await channel.stream_unary(SEND)()
        assert refusal.value.code() is grpc.StatusCode.RESOURCE_EXHAUSTED

    async def patient(dialect):
        async with client(server, dialect) as calls:
            assert state(await calls.send("tick 25")) == t.TASK_STATE_COMPLETED

    async with running(witness, request_timeout=1) as server:
        stalls = [stalled(begun) for begun in (b"", POST, POST + b"content-length: 9\r\n\r\n{")]
        await asyncio.gather(*stalls, stalled(POST, True), stalled_grpc(), patient("grpc"), patient("1.0"))


async def test_headers_and_trailers_are_limited_however_they_arrive():
    def padded(size):
        return b"GET /healthz HTTP/1.1\r\nx: ".ljust(size - 4, b"x") + b"\r\n\r\n"

    async with running(witness) as server:
        async with connection(server) as (reader, writer):
            for size, expected in ((MAX_HEADER_SIZE, 200), (MAX_HEADER_SIZE, 200), (MAX_HEADER_SIZE + 1, 431)):
                writer.write(padded(size))
                status, body = await reply(reader)
                assert status == expected
            assert f"the limit headers is {MAX_HEADER_SIZE}" in body
        async with connection(server) as (reader, writer):
            writer.write(CHUNKED + b"%x\r\n%b\r\n0\r\nx-trailer: 1\r\n\r\n" % (len(BODY), BODY))
            seen = json.loads((await reply(reader))[1])["task"]["artifacts"][0]["parts"][0]["text"]
            assert "x-trailer" not in json.loads(seen)["headers"]
            writer.write(CHUNKED + b"0\r\n")
            await asyncio.sleep(0.1)
            writer.write(b"x: ".ljust(MAX_HEADER_SIZE + 1, b"x"))
            assert (await reply(reader))[0] == 431
        async with client(server, headers={"x": "x" * 2 * MAX_HEADER_SIZE}) as calls:
            with pytest.raises(e.ResourceExhaustedError):
                await calls.get("none")

"""What holds on grpcio's port holds for gRPC, gRPC-Web and Connect on the HTTP port."""

import asyncio
import gzip
import zlib
from contextlib import aclosing

import grpc
import orjson
import pytest

from a2a_grpc import agent
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.demo import demo
from a2a_grpc.limits import MAX_METADATA_SIZE, MIB
from tests.support.calls import client, collect, eventually, request, running, state, texts
from tests.support.one_port import (
    FRAMINGS,
    SERVICE,
    envelope,
    envelopes,
    framed,
    one_port,
    raise_for,
    web_trailers,
)
from tests.support.operating import metric
from tests.support.pressure import channel, heavy, sized
from tests.support.security import ALICE, BOB, http, who, witness

TRANSPORTS = {"grpc": "grpc", "connect": "connect", "connect-h2": "connect", "web": "grpc-web"}
HELLO = request("hello").SerializeToString()
WEB = {"content-type": "application/grpc-web"}
PAGE = "http://127.0.0.1:8080"


@pytest.fixture(scope="module")
async def server():
    async with one_port(witness, max_message_size=2 * MIB, max_parts=1000, cors_origins=[PAGE]) as server:
        yield server


async def post(server, method, body, headers):
    return await http("POST", f"{server.url}/{SERVICE}/{method}", headers, data=body)


async def web(server, method, body, headers=None):
    """The messages of a gRPC-Web call whose body is given as it is."""
    status, _, reply = await post(server, method, body, WEB | (headers or {}))
    *messages, (flags, trailers) = envelopes(bytearray(reply))
    assert (status, flags) == (200, 0x80)
    raise_for(web_trailers(trailers))
    return [data for _, data in messages]


@pytest.mark.parametrize("framing", ["connect", "connect-json", "web", "web-text"])
async def test_connect_and_grpc_web_need_no_option(served, framing):
    async with framed(served, framing) as calls:
        assert texts(await calls.send("hello")) == ["hello"]


async def test_grpc_without_http2_is_told_what_it_lacks(served):
    _, headers, _ = await post(served, "SendMessage", envelope(HELLO), {"content-type": "application/grpc"})
    with pytest.raises(e.MethodNotFoundError, match="http2"):
        raise_for(headers)


@pytest.mark.parametrize("framing", FRAMINGS)
async def test_an_error_has_the_details_that_it_has_on_grpcios_port(served, server, framing):
    async def failures(calls):
        for attempt in (lambda: calls.get("100% é"), lambda: collect(calls.stream(message_id="x" * 2000))):
            with pytest.raises(e.A2AError) as caught:
                await attempt()
            yield type(caught.value), caught.value.message, caught.value.wire_details()

    async with client(served) as reference, framed(server, framing) as calls:
        assert await collect(failures(calls)) == await collect(failures(reference))


@pytest.mark.parametrize("framing", FRAMINGS)
async def test_a_large_file_goes_both_ways_and_a_larger_one_is_refused_by_name(server, framing):
    file = t.Part(raw=bytes(range(256)) * 4096)
    async with framed(server, framing) as calls:
        assert list((await calls.send(file)).artifacts[0].parts) == [file]
        assert any(file in event.artifact_update.artifact.parts for event in await collect(calls.stream(file)))
        with pytest.raises(e.ResourceExhaustedError, match="max_message_size"):
            await calls.send(t.Part(raw=bytes(2 * MIB)))


@pytest.mark.parametrize("framing", TRANSPORTS)
async def test_a_caller_who_leaves_ends_the_call_and_is_counted_under_its_transport(framing):
    async with one_port(demo) as server, framed(server, framing) as calls:
        async with aclosing(calls.stream("slow")) as events:
            task = (await anext(events)).task
        sending = asyncio.create_task(calls.send("slow"))
        await eventually(lambda: _tasks_are(calls, 2))
        sending.cancel()
        labels = {"transport": TRANSPORTS[framing], "status": "CANCELLED"}

        async def both_ended():
            return await metric(server, "a2a_calls_total", **labels) == 2

        await eventually(both_ended)
        assert await metric(server, "a2a_open_streams") == 0
        assert state(await calls.get(task.id)) == t.TASK_STATE_WORKING


async def _tasks_are(calls, count):
    return len((await calls.list()).tasks) == count


@pytest.mark.parametrize("method", ["SendMessage", "SendStreamingMessage"])
async def test_the_server_itself_keeps_a_deadline(server, method):
    slow = request("slow").SerializeToString()
    with pytest.raises(e.DeadlineExceededError):
        await web(server, method, envelope(slow), {"grpc-timeout": "50m"})
    timeout = {"connect-timeout-ms": "50"}
    if method == "SendMessage":
        status, _, body = await post(server, method, slow, {"content-type": "application/proto"} | timeout)
        assert (status, orjson.loads(body)["code"]) == (504, "deadline_exceeded")
    else:
        _, _, body = await post(server, method, envelope(slow), {"content-type": "application/connect+proto"} | timeout)
        flags, end = list(envelopes(bytearray(body)))[-1]
        assert (flags, orjson.loads(end)["error"]["code"]) == (2, "deadline_exceeded")


async def test_a_grpc_deadline_reaches_the_agent():
    @agent()
    async def clock(turn):
        await turn.add_artifact(str(turn.call.remaining()))

    async with one_port(clock) as server, channel(server) as connection:
        reply = await connection.unary_unary(f"/{SERVICE}/SendMessage")(HELLO, timeout=500)
        assert 400 < float(texts(t.SendMessageResponse.FromString(reply).task)[0]) < 510


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
async def test_grpc_requests_may_be_compressed_but_not_past_the_limit(server, compression):
    async with channel(server, compression=compression) as connection:
        send = connection.unary_unary(f"/{SERVICE}/SendMessage")
        reply = await send(request("x" * 100_000).SerializeToString())
        assert texts(t.SendMessageResponse.FromString(reply).task) == ["x" * 100_000]
        with pytest.raises(grpc.aio.AioRpcError, match="max_message_size"):
            await send(request("x" * 3 * MIB).SerializeToString())


GZIP = {"grpc-encoding": "gzip"}
BAD = {
    "no message": (b"", {}, e.InvalidParamsError, "no request"),
    "half a prefix": (b"\0\0", {}, e.InvalidRequestError, "middle of a message"),
    "half a message": (envelope(HELLO)[:-1], {}, e.InvalidRequestError, "middle of a message"),
    "two messages": (envelope(HELLO) * 2, {}, e.InvalidRequestError, "one message"),
    "no prefix": (HELLO, {}, e.InvalidRequestError, "must begin"),
    "a length alone": (b"\0\xff\xff\xff\xff", {}, e.ResourceExhaustedError, "max_message_size"),
    "not protobuf": (envelope(b"\xff"), {}, e.InvalidParamsError, "not a valid SendMessageRequest"),
    "too many parts": (envelope(sized(2, sized(5, b"") * 500_000)), {}, e.ResourceExhaustedError, "max_parts"),
    "unnamed compression": (envelope(gzip.compress(HELLO), 1), {}, e.InvalidRequestError, "does not say how"),
    "unknown compression": (envelope(HELLO, 1), {"grpc-encoding": "snappy"}, e.MethodNotFoundError, "gzip"),
    "not gzip": (envelope(HELLO, 1), GZIP, e.InvalidRequestError, "not gzip"),
    "half of gzip": (envelope(gzip.compress(HELLO)[:-12], 1), GZIP, e.InvalidRequestError, "not gzip"),
    "two of gzip": (envelope(gzip.compress(HELLO) * 2, 1), GZIP, e.InvalidRequestError, "goes on after"),
    "a bomb": (envelope(zlib.compress(bytes(20 * MIB)), 1), GZIP, e.ResourceExhaustedError, "max_message_size"),
    "another version": (envelope(HELLO), {"a2a-version": "0.3"}, e.VersionNotSupportedError, "1.0"),
}


@pytest.mark.parametrize("name", BAD)
async def test_a_bad_request_is_told_why_and_counted(server, name):
    body, headers, kind, words = BAD[name]
    before = await metric(server, "a2a_calls_total", transport="grpc-web", operation="unknown")
    with pytest.raises(kind, match=words):
        await web(server, "SendMessage", body, headers)
    assert await metric(server, "a2a_calls_total", transport="grpc-web", operation="unknown") == before + 1


@pytest.mark.parametrize(
    ("verb", "method", "content_type", "body", "status", "words"),
    [
        ("GET", "GetTask", "application/json", b"", 405, "POST"),
        ("POST", "GetTask", "application/xml", b"<a/>", 415, "Content-Type"),
        ("POST", "GetTask", "application/connect+json", envelope(b"{}"), 415, "application/proto"),
        ("POST", "SubscribeToTask", "application/json", b"{}", 415, "application/connect+json"),
        ("POST", "Nothing", "application/proto", b"", 501, "no method"),
        ("POST", "GetTask", "application/json", b"{", 400, "not JSON"),
        ("POST", "GetTask", "application/json", b"[]", 400, "object"),
        ("POST", "GetTask", "application/json; charset=utf-8", b'{"id": 1}', 400, "id: must be a string"),
        ("POST", "GetTask", "application/json", b'{"id": "none"}', 404, "not found"),
        ("POST", "GetTask", "application/json", b"[" + b"0," * 200_000 + b"0]", 429, "values"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_connect_refuses_with_the_http_status_that_it_prescribes(
    server, verb, method, content_type, body, status, words
):
    got, _, reply = await http(verb, f"{server.url}/{SERVICE}/{method}", {"content-type": content_type}, data=body)
    assert got == status
    assert words in orjson.loads(reply)["message"]


async def test_grpc_hears_of_an_unknown_method_and_of_too_many_headers(server):
    async with channel(server) as connection:
        with pytest.raises(grpc.aio.AioRpcError) as caught:
            await connection.unary_unary("/acme.Other/Call")(b"")
        assert caught.value.code() is grpc.StatusCode.UNIMPLEMENTED
    async with client(server, headers={"x": "x" * MAX_METADATA_SIZE}) as calls:
        with pytest.raises(e.ResourceExhaustedError):
            await calls.send("hello")


async def test_03_is_served_in_every_framing(server):
    async with client(server, "grpc-0.3") as calls:
        task = await calls.send("hello")
    url = f"{server.url}/a2a.v1.A2AService/GetTask"
    _, _, body = await http("POST", url, json={"name": f"tasks/{task.id}"})
    assert orjson.loads(body)["history"][0]["content"] == [{"text": "hello"}]
    _, _, body = await http("POST", url, WEB, data=envelope(sized(1, f"tasks/{task.id}".encode())))
    assert body.endswith(b"grpc-status: 0\r\n")


async def test_an_activated_extension_is_named_in_the_replys_headers():
    uri = "https://example.com/ext"

    @agent(extensions=[t.AgentExtension(uri=uri)])
    async def extended(turn):
        await turn.add_artifact("done")

    async with one_port(extended) as server, channel(server) as connection:
        for method in ("SendMessage", "SendStreamingMessage"):
            call = connection.unary_stream(f"/{SERVICE}/{method}")(HELLO, metadata=[("a2a-extensions", uri)])
            assert (await call.initial_metadata())["a2a-extensions"] == uri
            _, headers, _ = await post(server, method, envelope(HELLO), WEB | {"a2a-extensions": uri})
            assert headers["a2a-extensions"] == uri


@pytest.mark.parametrize("framing", FRAMINGS)
async def test_callers_are_authenticated_and_kept_apart(keys, framing):
    async with one_port(demo, api_keys=keys) as server, framed(server, framing, ALICE) as alice:
        task = await alice.send("hello")
        for headers, refusal in (({}, e.UnauthenticatedError), (BOB, e.TaskNotFoundError)):
            async with framed(server, framing, headers) as other:
                with pytest.raises(refusal):
                    await other.get(task.id)
                with pytest.raises(refusal):
                    await collect(other.subscribe(task.id))


async def test_a_stranger_is_challenged_before_its_body_has_come(keys):
    async with running(demo, api_keys=keys) as server:
        reader, writer = await asyncio.open_connection(*server.url.removeprefix("http://").split(":"))
        head = f"POST /{SERVICE}/GetTask HTTP/1.1\r\ncontent-type: application/proto\r\ncontent-length: 9\r\n\r\n"
        writer.write(head.encode())
        reply = await reader.readuntil(b"\r\n\r\n")
        writer.close()
    assert reply.startswith(b"HTTP/1.1 401")
    assert b"www-authenticate" in reply


async def test_tls_chooses_the_version_by_alpn_and_a_certificate_names_the_caller(authority):
    holder = authority.issue("carol.example")
    async with one_port(witness, **authority.serving, tls_client_ca=authority.path) as server:
        for dialect in ("grpc", "1.0"):
            seen = await who(server, dialect, tls=authority.trusted(dialect, holder))
            assert (seen["name"], seen["scheme"]) == ("carol.example", "certificate")
        with pytest.raises(e.UnavailableError):
            await who(server, tls=authority.trusted("grpc"))


async def test_only_pages_that_are_let_in_may_call_and_they_may_read_the_status(server):
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "content-type,x-grpc-web"}
    status, headers, _ = await http("OPTIONS", f"{server.url}/{SERVICE}/SendMessage", asking | {"origin": PAGE})
    assert (status, headers["access-control-allow-headers"]) == (204, "content-type,x-grpc-web")
    _, headers, _ = await post(server, "SendMessage", envelope(HELLO), WEB | {"origin": PAGE})
    assert headers["access-control-allow-origin"] == PAGE
    assert "grpc-status-details-bin" in headers["access-control-expose-headers"].lower()
    for header, words in (({"origin": "http://127.0.0.1:1"}, "cors_origins"), ({"host": "a.example"}, "allowed_hosts")):
        with pytest.raises(e.PermissionDeniedError, match=words):
            await web(server, "SendMessage", envelope(HELLO), header)
    for simple in ("text/plain", "application/x-www-form-urlencoded"):
        assert (await post(server, "SendMessage", HELLO, {"content-type": simple}))[0] == 415
    options = [("grpc.default_authority", "a.example")]
    async with grpc.aio.insecure_channel(server.grpc, options) as connection:
        with pytest.raises(grpc.aio.AioRpcError, match="allowed_hosts"):
            await connection.unary_unary(f"/{SERVICE}/SendMessage")(HELLO)


async def test_an_agents_name_may_come_before_the_methods_path(served):
    async with running(None, agents={"one": {"upstream": served.url}, "two": {"upstream": served.url}}) as bridge:
        async with framed(bridge, "connect", prefix="/two") as calls:
            assert texts(await calls.send("hello")) == ["hello"]
            with pytest.raises(e.InvalidParamsError, match="tenant"):
                await calls.send("hello", tenant="one")
        async with framed(bridge, "web") as calls:
            assert texts(await calls.send("hello", tenant="one")) == ["hello"]


async def test_one_connection_carries_hundreds_of_streams_and_outlives_their_cancellation(server):
    async with client(server) as calls:
        task = await calls.start("slow")
        readers = [calls.subscribe(task.id) for _ in range(300)]
        await asyncio.gather(*map(anext, readers))
        await asyncio.gather(*(reader.aclose() for reader in readers[1:]))
        await calls.cancel(task.id)
        assert state((await collect(readers[0]))[-1]) == t.TASK_STATE_CANCELED


async def test_a_callers_own_pings_are_welcome_on_a_quiet_stream(server):
    pinging = {"keepalive_time_ms": 10, "http2.max_pings_without_data": 0, "keepalive_permit_without_calls": 1}
    options = [(f"grpc.{name}", value) for name, value in pinging.items()]
    async with grpc.aio.insecure_channel(server.grpc, options) as connection:
        call = connection.unary_stream(f"/{SERVICE}/SendStreamingMessage")(request("tick 5").SerializeToString())
        assert state(t.StreamResponse.FromString((await collect(call))[-1])) == t.TASK_STATE_COMPLETED


async def test_large_requests_take_turns_within_a_small_budget_and_all_get_through():
    async with one_port(heavy, max_buffered_bytes=4 * MIB) as server, client(server) as calls:
        file = t.Part(raw=bytes(3 * MIB))
        tasks = await asyncio.gather(*(calls.send("nothing", file, history_length=0) for _ in range(8)))
        assert {state(task) for task in tasks} == {t.TASK_STATE_COMPLETED}

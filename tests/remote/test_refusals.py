"""What an agent's refusal says reaches the caller, on every transport and through two bridges."""

import asyncio
import json
import time
from contextlib import asynccontextmanager
from email.utils import formatdate
from types import SimpleNamespace

import grpc
import pytest
from yarl import URL

from a2a_grpc import Call
from a2a_grpc import errors as e
from a2a_grpc_bridge.remote.http.peer import HttpPeer
from tests.support.calls import CURRENT, client, collect, running
from tests.support.wire import Scripted, head, http, rpc

TERMS = {"x402Version": 1, "error": "pay first", "accepts": [{"scheme": "exact", "maxAmountRequired": "10"}]}
CHALLENGE = 'L402 invoice="lnbc1"'
MESSAGE = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hi"}]}


@pytest.fixture(scope="module")
async def agent():
    async with Scripted().listening() as scripted:
        yield scripted


@pytest.fixture(scope="module", params=[None, "grpc", "1.0", "http+json", "0.3"], ids="second bridge by {}".format)
async def bridge(request, agent):
    async with running(agent.url, dialect="1.0") as first:
        if request.param is None:
            yield first
        else:
            async with running(first.url, dialect=request.param) as second:
                yield second


async def failures(server, dialects=(*CURRENT, "grpc-0.3", "0.3")):
    found = []
    for dialect in dialects:
        async with client(server, dialect) as calls:
            with pytest.raises(e.A2AError) as blocking:
                await calls.send("hi")
            with pytest.raises(e.A2AError) as streamed:
                await collect(calls.stream("hi"))
        found += [blocking.value, streamed.value]
    return found


def body_of(error):
    return next((detail["value"] for detail in error.details if detail["@type"] == e.PLAIN_DATA), None)


async def test_a_demand_for_payment_keeps_its_terms(agent, bridge):
    headers = [f"www-authenticate: {CHALLENGE}", "payment-required: e30="]
    agent.answer = [head(402, "application/json", *headers), json.dumps(TERMS).encode()]
    for error in await failures(bridge):
        assert (type(error), error.message, body_of(error)) == (e.PaymentRequiredError, "pay first", TERMS)
        assert (error.metadata[e.CHALLENGE], error.metadata[e.PAYMENT]) == (CHALLENGE, "e30=")
    reply = await rpc(bridge, "SendMessage", {"message": MESSAGE})
    assert (reply.status, reply.headers["www-authenticate"], reply.headers["payment-required"]) == (
        402,
        CHALLENGE,
        "e30=",
    )


async def test_every_challenge_of_a_401_is_kept(agent, bridge):
    agent.answer = [head(401, "text/plain", "www-authenticate: Basic", 'WWW-Authenticate: Bearer scope="a"'), b"Who?"]
    for error in await failures(bridge):
        assert (type(error), body_of(error)) == (e.UnauthenticatedError, {"body": "Who?"})
        assert error.metadata[e.CHALLENGE] == 'Basic, Bearer scope="a"'


async def test_a_bridge_with_a_store_passes_a_refusal_on_too(agent):
    agent.answer = [head(402, "application/json", f"www-authenticate: {CHALLENGE}"), json.dumps(TERMS).encode()]
    async with running(agent.url, dialect="1.0", store="memory") as bridge:
        for error in await failures(bridge, ["grpc"]):
            assert (type(error), error.metadata[e.CHALLENGE], body_of(error)) == (
                e.PaymentRequiredError,
                CHALLENGE,
                TERMS,
            )


@pytest.mark.parametrize(("status", "kind"), [(429, e.ResourceExhaustedError), (503, e.UnavailableError)])
async def test_the_wait_that_an_agent_asks_for_is_kept(agent, bridge, status, kind):
    agent.answer = [head(status, "application/json", "retry-after: 120"), b'{"detail": "later"}']
    for error in await failures(bridge):
        assert (type(error), e.retry_after(error), body_of(error)) == (kind, 120, {"detail": "later"})
    reply = await http(bridge, "/message:send", {"message": MESSAGE})
    assert (reply.status, reply.headers["retry-after"]) == (status, "120")


async def refusal(agent, *answer, headers=None):
    agent.answer = answer
    peer = HttpPeer(100_000)
    try:
        with pytest.raises(e.A2AError) as raised:
            await collect(peer.events("POST", URL(agent.url), headers or {}, json.dumps(MESSAGE).encode(), Call()))
    finally:
        await peer.close()
    return raised.value


async def test_a_wait_may_be_a_date_and_an_odd_one_is_ignored(agent):
    waits = [formatdate(time.time() + 3600, usegmt=True), formatdate(0, usegmt=True), "soon", "-5"]
    errors = [await refusal(agent, head(429, "a/b", f"retry-after: {wait}")) for wait in waits]
    assert [e.retry_after(error) for error in errors] == [pytest.approx(3600, abs=200), 0, None, None]


@pytest.mark.parametrize(
    ("answer", "symptom"),
    [
        *(([head(status), b'{"detail": "no"}'], None) for status in (400, 404, 405, 415, 422)),
        ([head(400), b'{"error": {"code": -32050}}'], None),
        ([head(404), b'{"code": -32001, "message": "no"}'], None),
        ([head(500, "text/plain"), b"oops"], None),
        ([head(), b"<html>"], None),
        ([head(413)], None),
        ([head(429)], e.Symptom.BUSY),
        ([head(400), b'{"error": {"code": -31429}}'], e.Symptom.BUSY),
        ([head(200, "text/event-stream"), b'data: {"res'], e.Symptom.CUT),
        ([head(200, "text/event-stream", "content-length: 99"), b":"], e.Symptom.CUT),
    ],
)
async def test_an_error_tells_a_refusal_from_a_busy_agent_and_a_cut_stream(agent, answer, symptom):
    assert (await refusal(agent, *answer)).symptom is symptom


async def test_a_large_body_a_crash_and_our_credentials_are_not_passed_on(agent):
    assert body_of(await refusal(agent, head(403, "text/plain"), b"x" * 5000)) is None
    assert body_of(await refusal(agent, head(500, "text/plain"), b"Traceback")) is None
    error = await refusal(
        agent, head(403), b'{"detail": "sk-12345678?"}', headers={"authorization": "Bearer sk-12345678"}
    )
    assert (body_of(error), "sk-" in error.message) == ({"detail": "***?"}, False)


@asynccontextmanager
async def refusing_over_grpc(code, trailers):
    async def refuse(_, context):
        await context.abort(code, "no seats", trailers)

    async def get(_, context):
        await context.abort(grpc.StatusCode.NOT_FOUND)

    handlers = {
        "SendMessage": grpc.unary_unary_rpc_method_handler(refuse),
        "SendStreamingMessage": grpc.unary_stream_rpc_method_handler(refuse),
        "GetTask": grpc.unary_unary_rpc_method_handler(get),
    }
    server = grpc.aio.server()
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("lf.a2a.v1.A2AService", handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    try:
        yield f"grpc://127.0.0.1:{port}"
    finally:
        await server.stop(0)


@pytest.mark.parametrize(
    ("status", "http_status", "between"),
    [
        ("ABORTED", 409, "1.0"),
        ("ALREADY_EXISTS", 409, "http+json"),
        ("OUT_OF_RANGE", 400, "0.3"),
        ("DATA_LOSS", 500, "grpc"),
    ],
)
async def test_a_grpc_agents_status_and_advice_pass_two_bridges(status, http_status, between):
    trailers = (("retry-after", "7"), ("www-authenticate", CHALLENGE))
    async with (
        refusing_over_grpc(grpc.StatusCode[status], trailers) as address,
        running(address) as first,
        running(first.url, dialect=between) as second,
    ):
        for error in await failures(second):
            assert (error.status, error.message, e.retry_after(error)) == (status, "no seats", 7)
            assert error.metadata == {e.CHALLENGE: CHALLENGE}
        reply = await http(second, "/message:send", {"message": MESSAGE})
        assert (reply.status, reply.json["error"]["status"]) == (http_status, status)


async def test_a_stream_that_a_proxy_resets_is_known_to_be_cut():
    async def reset(reader, writer):
        writer.write(b"\0\0\0\x04\0\0\0\0\0")  # SETTINGS
        await reader.readuntil(b"SendStreamingMessage")
        writer.write(b"\0\0\x04\x03\0\0\0\0\x01\0\0\0\x02")  # RST_STREAM of the first stream, with INTERNAL_ERROR
        await reader.read()
        writer.close()

    async with await asyncio.start_server(reset, "127.0.0.1", 0) as server:
        proxy = SimpleNamespace(grpc=f"127.0.0.1:{server.sockets[0].getsockname()[1]}")
        async with client(proxy) as calls:
            with pytest.raises(e.InternalError) as raised:
                await collect(calls.stream("hi"))
    assert raised.value.symptom is e.Symptom.CUT

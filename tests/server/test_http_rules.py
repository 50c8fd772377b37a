"""What HTTP itself asks of a server, and what callers before 1.0 expect of its errors."""

import asyncio
import json
import socket

import pytest
from yarl import URL

from a2a_grpc import agent
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.demo import demo
from a2a_grpc_bridge.server.listener import MAX_HEADER_SIZE, bind
from tests.support.calls import client, running, texts
from tests.support.operating import CARD
from tests.support.wire import http, rpc

SEND = {"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hi"}]}}
BODY = json.dumps(SEND).encode()
OFFER = b"POST /message:send HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
OFFER += b"connection: Upgrade, HTTP2-Settings\r\nupgrade: h2c\r\nhttp2-settings: AAMAAABk\r\n"
SIZED = OFFER + b"content-length: %d\r\n\r\n%b" % (len(BODY), BODY)
CHUNKED = OFFER + b"transfer-encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(BODY), BODY)
LAST = b"GET /healthz HTTP/1.1\r\nhost: localhost\r\nconnection: upgrade, close\r\nupgrade: websocket\r\n\r\n"


async def talk(server, data, piece=None):
    """Writes bytes, and returns all that comes back before the server closes."""
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(server.url).port)
    size = piece or len(data)
    for at in range(0, len(data), size):
        writer.write(data[at : at + size])
        await asyncio.sleep(0.001)
    try:
        return await asyncio.wait_for(reader.read(), 30)
    finally:
        writer.close()


@pytest.mark.parametrize("piece", [None, 7, len(SIZED) - len(BODY)], ids=["whole", "in pieces", "head first"])
async def test_an_offer_to_upgrade_is_declined_and_each_request_is_answered_once(served, piece):
    replies = await talk(served, SIZED + CHUNKED + LAST, piece)
    assert (replies.count(b"HTTP/1.1 "), replies.count(b"TASK_STATE_COMPLETED")) == (3, 2)
    assert replies.endswith(b"alive\n")


async def test_the_body_of_an_offer_to_upgrade_is_never_read_as_a_request(served):
    inner = b"GET /readyz HTTP/1.1\r\nhost: localhost\r\n\r\n"
    replies = await talk(served, OFFER + b"content-length: %d\r\n\r\n%b" % (len(inner), inner) + LAST)
    assert (replies.count(b"HTTP/1.1 "), b"not JSON" in replies, b"ready\n" in replies) == (2, True, False)


async def test_an_offer_to_upgrade_keeps_the_limit_on_headers_and_connect_is_refused(served):
    assert (await talk(served, OFFER + b"a: " + b"a" * MAX_HEADER_SIZE)).startswith(b"HTTP/1.1 431")
    assert (await talk(served, b"CONNECT localhost:1 HTTP/1.1\r\n\r\n")).startswith(b"HTTP/1.1 400")


@pytest.mark.parametrize("size", [9000, 30_000])
@pytest.mark.parametrize("dialect", ["1.0", "http+json", "grpc"])
@pytest.mark.slow
async def test_a_long_header_crosses_a_bridge_in_both_directions(size, dialect):
    uri = "urn:" + "a" * size

    @agent(extensions=[t.AgentExtension(uri=uri)])
    async def extended(turn):
        return str(len(turn.call.extensions[0]))

    async with running(extended) as inner, running(inner.url, dialect=dialect) as bridge:
        head = b"POST /message:send HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\nconnection: close"
        request = b"%b\r\na2a-extensions: %b\r\ncontent-length: %d\r\n\r\n%b" % (head, uri.encode(), len(BODY), BODY)
        reply = await talk(bridge, request)
    assert b'"text":"%d"' % len(uri) in reply, reply[:500]
    assert b"a2a-extensions: %b\r\n" % uri.encode() in reply


@pytest.mark.parametrize(
    ("verb", "path", "allowed"),
    [
        ("GET", "/message:send", "OPTIONS, POST"),
        ("PUT", "/tasks/a", "GET, OPTIONS"),
        ("POST", "/tasks", "GET, OPTIONS"),
        ("PUT", "/north/tasks/a/pushNotificationConfigs/b", "DELETE, GET, OPTIONS"),
        ("DELETE", "/v1/card", "GET, OPTIONS"),
        ("POST", CARD, "GET, HEAD, OPTIONS"),
        ("PUT", "/", "GET, HEAD, OPTIONS, POST"),
    ],
)
async def test_a_wrong_verb_is_told_the_right_ones(served, verb, path, allowed):
    reply = await http(served, path, verb=verb)
    assert (reply.status, reply.headers["allow"]) == (405, allowed)


async def test_no_cache_may_keep_a_task_an_extended_card_or_a_refusal():
    async with running(agent(extended_card=t.AgentCard(name="In full"))(demo.executor)) as server:
        id = (await http(server, "/message:send", SEND)).json["task"]["id"]
        reads = [f"/tasks/{id}", "/tasks", "/extendedAgentCard", "/agent/authenticatedExtendedCard", "/v1/card"]
        for path in (*reads, f"/v1/tasks/{id}", "/tasks/nobody", "/readyz", "/metrics"):
            assert (await http(server, path)).headers.getall("cache-control") == ["no-store"], path


def refusing(error):
    async def authenticate(call):
        raise error

    return running(demo, authenticate=authenticate)


@pytest.mark.parametrize(
    ("error", "header", "value"),
    [
        (e.ResourceExhaustedError(), "retry-after", "1"),
        (e.UnavailableError(), "retry-after", "1"),
        (e.ResourceExhaustedError(details=[e.retry_info(6.2)]), "retry-after", "7"),
        (e.PermissionDeniedError(), "retry-after", None),
        (e.UnauthenticatedError(metadata={e.CHALLENGE: 'Basic realm="a"'}), "www-authenticate", 'Basic realm="a"'),
        (e.PermissionDeniedError(metadata={e.CHALLENGE: "Bearer scope=a"}), "www-authenticate", "Bearer scope=a"),
        (e.PaymentRequiredError(metadata={e.PAYMENT: "eyJ9"}), "payment-required", "eyJ9"),
        *(
            (e.UnauthenticatedError(metadata={e.CHALLENGE: text}), "www-authenticate", "Bearer")
            for text in ("a\r\nset-cookie: a=b", "é", "a" * 5000)
        ),
    ],
)
async def test_a_refusal_says_in_its_headers_when_and_how_to_come_back(error, header, value):
    async with refusing(error) as server:
        for path in ("/", "/message:send", "/v1/message:stream"):
            reply = await http(server, path, {})
            assert (reply.status, reply.headers.get(header)) == (error.http_status, value)
            assert "set-cookie" not in reply.headers


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="this machine has no IPv6")
def test_the_ipv6_wildcard_takes_ipv4_too(monkeypatch):
    monkeypatch.setattr(socket.socket, "listen", lambda *_: None)  # So that nothing beyond loopback can connect.
    with bind("[::]", 0, "--http") as bound:
        assert bound.getsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY) == 0


@pytest.mark.parametrize("version", ["", "0.3", "0.2", "0.1"])
@pytest.mark.parametrize("method", ["tasks/get", "tasks/resubscribe", "tasks/pushNotificationConfig/get", "no/such"])
async def test_an_errors_data_is_an_object_before_10(server, version, method):
    data = (await rpc(server, method, {"id": "nobody"}, a2a_version=version)).json["error"]["data"]
    assert data["details"][0]["reason"] in ("TASK_NOT_FOUND", "METHOD_NOT_FOUND")


async def test_a_03_get_that_names_no_webhook_gives_the_tasks_own_or_else_its_first(server):
    async with client(server) as calls:
        task = await calls.send("hi")
        assert texts(task) == ["hi"]

    async def get(**params):
        reply = (await rpc(server, "tasks/pushNotificationConfig/get", {"id": task.id} | params)).json
        return reply["result"]["pushNotificationConfig"]["id"] if "result" in reply else reply["error"]["code"]

    async def put(**config):
        params = {"taskId": task.id, "pushNotificationConfig": config | {"url": "http://127.0.0.1:9/"}}
        await rpc(server, "tasks/pushNotificationConfig/set", params)

    assert await get() == e.TaskNotFoundError.code
    await put(id="hook")
    assert (await get(), await get(pushNotificationConfigId=task.id)) == ("hook", e.TaskNotFoundError.code)
    await put()
    assert await get() == task.id


async def test_a_missing_extended_card_is_each_generations_own_error(server):
    assert (await rpc(server, "agent/getAuthenticatedExtendedCard", None)).json["error"]["code"] == -32007
    assert (await rpc(server, "GetExtendedAgentCard", None)).json["error"]["code"] == -32004

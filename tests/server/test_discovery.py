"""How a stranger finds its way: the card, health and reflection."""

import json
from contextlib import nullcontext

import pytest

from a2a_grpc import types as t
from a2a_grpc.demo import demo
from a2a_grpc.errors import PushNotificationNotSupportedError
from a2a_grpc.service import OPERATIONS
from tests.support.calls import client, running
from tests.support.operating import CARD, DIALECT_OF, call_every_interface, fetch, interfaces, run_typed
from tests.support.processes import Process, Served, free_port, need


def grpcurl(server, rest, data=None):
    body = f"-d '{json.dumps(data)}'" if data else ""
    return run_typed(f"grpcurl -plaintext {body} {server.grpc} {rest}")


@pytest.mark.parametrize("kind", ["serve", "bridge", "bridge with a store"])
async def test_every_interface_on_the_card_answers(kind, demo_server):
    options = {"store": "memory"} if "store" in kind else {}
    async with running(demo if kind == "serve" else demo_server.url, **options) as server:
        card = (await fetch(server.url + CARD)).json
        assert {item["url"].rstrip("/") for item in card["supportedInterfaces"]} == {server.url, server.grpc}
        assert await call_every_interface(card) == set(DIALECT_OF.values())


@pytest.mark.parametrize(
    ("bridged", "options", "offered"),
    [(False, {}, True), (False, {"webhooks": False}, False), (True, {}, False), (True, {"store": "memory"}, True)],
)
async def test_the_card_promises_webhooks_exactly_when_they_are_served(bridged, options, offered):
    async with (
        running(demo, webhooks=False) as upstream,
        running(upstream.url if bridged else demo, **options) as server,
        client(server) as calls,
    ):
        assert (await fetch(server.url + CARD)).json["capabilities"].get("pushNotifications", False) == offered
        request = t.ListTaskPushNotificationConfigsRequest(task_id=(await calls.send("hello")).id)
        with nullcontext() if offered else pytest.raises(PushNotificationNotSupportedError):
            await calls.service.list_task_push_notification_configs(request, calls.call())


async def test_the_card_is_at_both_paths_and_can_be_cached(demo_server):
    new, old = [await fetch(demo_server.url + path) for path in (CARD, "/.well-known/agent.json")]
    assert (new.text, new.headers["etag"]) == (old.text, old.headers["etag"])
    assert (new.headers["cache-control"], new.headers["content-type"]) == ("max-age=300", "application/json")
    assert new.headers["vary"] == "A2A-Version"
    cached = {"if-none-match": f'"other", W/{new.headers["etag"]}'}
    again = await fetch(demo_server.url + CARD, cached)
    assert (again.status, again.text, again.headers["etag"]) == (304, "", new.headers["etag"])
    current = await fetch(demo_server.url + CARD, cached | {"a2a-version": "1.0"})
    assert current.status == 200 and "url" not in current.json and "url" in new.json
    head = await fetch(demo_server.url + CARD, method="HEAD")
    assert (head.status, head.headers["etag"]) == (200, new.headers["etag"])


@pytest.mark.parametrize("grpc", ["a.example:8443", "https://a.example:8443/a2a", "dns:///a.example:8443"])
async def test_the_card_names_the_public_addresses_and_no_internal_one(grpc):
    async with running(demo, public_url="https://a.example:8001/x/", public_grpc=grpc) as server:
        reply = await fetch(server.url + CARD, {"host": "a.example:8001"})
    assert {dialect: item["url"] for dialect, item in interfaces(reply.json).items()} == {
        "grpc": "a.example:8443",
        "grpc-0.3": "a.example:8443",
        "1.0": "https://a.example:8001/x/",
        "0.3": "https://a.example:8001/x/",
        "http+json": "https://a.example:8001/x",
        "http+json-0.3": "https://a.example:8001/x",
    }
    assert "127.0.0.1" not in reply.text


async def test_a_grpc_port_that_the_public_cannot_reach_is_left_off_the_card(caplog):
    async with running(demo, public_url="https://a.example") as server:
        reply = await fetch(server.url + CARD)
    assert set(interfaces(reply.json)) == {"1.0", "0.3", "http+json", "http+json-0.3"}
    assert "127.0.0.1" not in reply.text
    assert "set public_grpc" in caplog.text


def test_grpcurl_lists_and_describes_everything_with_no_proto_file(demo_server):
    services = grpcurl(demo_server, "list").stdout.split()
    assert {"lf.a2a.v1.A2AService", "a2a.v1.A2AService", "grpc.health.v1.Health"} <= set(services)
    methods = grpcurl(demo_server, "list lf.a2a.v1.A2AService").stdout.split()
    assert sorted(methods) == sorted(f"lf.a2a.v1.A2AService.{name}" for name in OPERATIONS)
    described = grpcurl(demo_server, "describe")
    assert described.returncode == 0 and "returns ( stream .lf.a2a.v1.StreamResponse )" in described.stdout


def test_grpcurl_streams_in_both_generations_and_reads_error_details(demo_server):
    for service, parts in (("lf.a2a.v1", "parts"), ("a2a.v1", "content")):
        message = {"messageId": "1", "role": "ROLE_USER", parts: [{"text": "chunks 3"}]}
        result = grpcurl(demo_server, f"{service}.A2AService/SendStreamingMessage", {"message": message})
        assert "000000000000002" in result.stdout and "TASK_STATE_COMPLETED" in result.stdout, result.stderr
    failed = grpcurl(demo_server, "lf.a2a.v1.A2AService/GetTask", {"id": "absent"}).stderr
    assert "Code: NotFound" in failed and '"reason": "TASK_NOT_FOUND"' in failed


def test_grpcurl_checks_health_by_service(demo_server):
    for service in ("", "lf.a2a.v1.A2AService", "a2a.v1.A2AService"):
        result = grpcurl(demo_server, "grpc.health.v1.Health/Check", {"service": service})
        assert json.loads(result.stdout) == {"status": "SERVING"}
    assert "NotFound" in grpcurl(demo_server, "grpc.health.v1.Health/Check", {"service": "other"}).stderr


@pytest.mark.slow
async def test_grpcurl_watches_a_bridges_health_follow_its_agent_and_then_its_own_end():
    port = free_port()
    with (
        Served("bridge", f"http://127.0.0.1:{port}", "--card-refresh", 0.1) as bridge,
        Process([need("grpcurl"), "-plaintext", bridge.grpc, "grpc.health.v1.Health/Watch"]) as watch,
    ):

        def seen(count):
            watch.wait_until(lambda: watch.output.count('"status"') >= count)

        seen(1)
        assert [(await fetch(bridge.url + path)).status for path in ("/readyz", "/healthz", CARD)] == [503, 200, 503]
        with Served("serve", "--demo", "--http", f"127.0.0.1:{port}"):
            seen(2)
            assert (await fetch(f"{bridge.url}/readyz")).status == 200
        seen(3)
        assert (await fetch(f"{bridge.url}/readyz")).status == 503
        with Served("serve", "--demo", "--http", f"127.0.0.1:{port}"):
            seen(4)
            bridge.popen.terminate()
            assert bridge.popen.wait(30) == 0
        statuses = [line.split('"')[3] for line in watch.output.splitlines() if '"status"' in line]
        assert statuses == ["NOT_SERVING", "SERVING", "NOT_SERVING", "SERVING", "NOT_SERVING"]

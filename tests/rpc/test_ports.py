"""Which ports are open, what the card says of them, and what both serve alike."""

import asyncio
import json
import shlex
import subprocess
import sys
from contextlib import asynccontextmanager
from types import SimpleNamespace

import grpc
import hypercorn.asyncio
import pytest
from fastapi import FastAPI
from grpc_health.v1 import health_pb2, health_pb2_grpc

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.demo import demo
from a2a_grpc_bridge import asgi_app
from a2a_grpc_bridge.server.listener import bind
from tests.support.calls import chunks, client, collect, eventually, request, running, state, texts
from tests.support.docs import blocks
from tests.support.one_port import ONE_PORT, SERVICE, framed, one_port
from tests.support.operating import call_every_interface, health, interfaces, run_typed, under_uvicorn
from tests.support.processes import Served, free_port, need
from tests.support.security import CARD, card_of, http

Health = health_pb2.HealthCheckResponse
PORTS = pytest.mark.parametrize("options", [{}, ONE_PORT], ids=["grpcio", "http2"])
MESSAGE = {"message": {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "chunks 3"}]}}


@pytest.fixture(scope="module")
async def server():
    async with one_port(demo) as server:
        yield server


async def output(tool, *arguments):
    command = [need(tool), *arguments]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, timeout=90)
    assert done.returncode == 0, done.stderr
    return done.stdout


async def test_the_card_of_one_port_lists_grpc_there_and_all_that_it_lists_answers(server):
    card = await card_of(server)
    assert interfaces(card)["grpc"]["url"] == server.grpc == server.url.removeprefix("http://")
    assert await call_every_interface(card) == interfaces(card).keys() >= {"grpc", "grpc-0.3", "1.0", "http+json"}


async def test_with_no_grpc_at_all_the_card_lists_none_and_its_port_stays_closed():
    async with running(demo, grpc="off") as server:
        card = await card_of(server)
        assert server.grpc == ""
        assert (
            await call_every_interface(card) == interfaces(card).keys() == {"1.0", "http+json", "0.3", "http+json-0.3"}
        )
    with pytest.raises(e.SetupError, match="http2"):
        async with running(demo, grpc="off", public_grpc="agents.example.com:443"):
            pass


async def test_beside_grpcio_the_card_is_as_it_was_and_both_ports_serve_the_same_tasks():
    async with running(demo, http2=True) as server:
        shared = SimpleNamespace(grpc=server.url.removeprefix("http://"))
        assert interfaces(await card_of(server))["grpc"]["url"] == server.grpc != shared.grpc
        async with client(server) as own, client(shared) as other:
            task = await own.send("hello")
            assert await other.get(task.id) == task


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"public_url": "https://agents.example.com"}, "agents.example.com:443"),
        ({"public_url": "http://[2001:db8::1]:81/"}, "[2001:db8::1]:81"),
        ({"public_url": "https://agents.example.com/a2a"}, None),
        ({"public_url": "https://agents.example.com/a2a", "public_grpc": "rpc.example.com:443"}, "rpc.example.com:443"),
    ],
)
async def test_one_port_behind_a_proxy_names_grpc_at_the_public_address_if_that_has_no_path(options, named):
    async with one_port(demo, **options) as server:
        assert interfaces(await card_of(server)).get("grpc", {}).get("url") == named


async def test_http2_without_its_extra_says_what_to_install(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("a2a_grpc_bridge.server.http2")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "hpack", None)
    with pytest.raises(e.SetupError, match="`http2` extra"):
        async with one_port(demo):
            pass


@pytest.mark.parametrize("version", ["--http1.1", "--http2", "--http2-prior-knowledge"])
async def test_the_card_json_rpc_and_rest_answer_in_either_version_and_to_an_offer_to_upgrade(server, version):
    async def curl(path, *arguments):
        printed = await output("curl", "-sS", version, "-w", "\n%{http_version}", *arguments, server.url + path)
        body, _, spoken = printed.rpartition("\n")
        assert spoken == ("2" if version.endswith("knowledge") else "1.1")
        return body

    assert json.loads(await curl(CARD))["name"] == "Demo"
    assert "etag" in await curl(CARD, "--head")
    call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": MESSAGE}
    reply = json.loads(await curl("/", "--json", json.dumps(call), "-H", "a2a-version: 1.0"))
    assert reply["result"]["task"]["status"]["state"] == "TASK_STATE_COMPLETED"
    events = await curl("/message:stream", "--json", json.dumps(MESSAGE), "-H", "expect: 100-continue")
    assert all(chunk in events for chunk in chunks(3))


async def test_a_caller_who_offers_both_versions_over_tls_gets_http2(authority):
    async with one_port(demo, **authority.serving) as server:
        printed = await output(
            "curl", "-sS", "--cacert", authority.path, "-w", "%{http_version}", server.url + "/healthz"
        )
        assert printed == "alive\n2"


@PORTS
async def test_health_is_checked_and_watched_until_the_server_stops(options):
    serving = running(demo, **options)
    server = await serving.__aenter__()
    async with grpc.aio.insecure_channel(server.grpc) as channel:
        assert await health(server) == await health(server, SERVICE) == Health.SERVING
        with pytest.raises(grpc.aio.AioRpcError, match="NOT_FOUND"):
            await health(server, "nothing")
        with pytest.raises(grpc.aio.AioRpcError, match="RESOURCE_EXHAUSTED"):
            await health(server, "x" * 5000)
        stub = health_pb2_grpc.HealthStub(channel)
        assert (
            await stub.Watch(health_pb2.HealthCheckRequest(service="nothing")).read()
        ).status == Health.SERVICE_UNKNOWN
        watch = stub.Watch(health_pb2.HealthCheckRequest())
        assert (await watch.read()).status == Health.SERVING
        await serving.__aexit__(None, None, None)
        assert (await watch.read()).status == Health.NOT_SERVING
        assert await watch.code() is grpc.StatusCode.UNAVAILABLE


async def test_health_answers_in_json_with_no_credentials(keys):
    async with running(demo, api_keys=keys) as server:
        status, _, body = await http("POST", f"{server.url}/grpc.health.v1.Health/Check", json={})
        assert (status, json.loads(body)) == (200, {"status": "SERVING"})


@PORTS
async def test_grpcurl_and_buf_curl_call_with_nothing_but_reflection(options):
    async with running(demo, **options) as server:
        listed = (await output("grpcurl", "-plaintext", server.grpc, "list")).split()
        assert {SERVICE, "grpc.reflection.v1.ServerReflection", "grpc.reflection.v1alpha.ServerReflection"} < {*listed}
        described = await output(
            "grpcurl", "-plaintext", server.grpc, "describe", "grpc.reflection.v1.ServerReflection"
        )
        assert "grpc.reflection.v1.ServerReflectionRequest" in described
        method = f"{SERVICE}/SendStreamingMessage"
        printed = [await output("grpcurl", "-plaintext", "-d", json.dumps(MESSAGE), server.grpc, method)]
        pairs = [("grpc", "grpc-v1"), ("grpc", "grpc-v1alpha")]
        if options:
            pairs += [("connect", "grpc-v1"), ("grpcweb", "grpc-v1")]
        for protocol, reflection in pairs:
            flags = ("--http2-prior-knowledge", "--protocol", protocol, "--reflect-protocol", reflection)
            printed += [
                await output("buf", "curl", *flags, "-d", json.dumps(MESSAGE), f"http://{server.grpc}/{method}")
            ]
        assert all(chunk in text for text in printed for chunk in chunks(3))


@PORTS
async def test_an_old_connection_is_replaced_and_loses_no_call_and_no_stream(options):
    async with (
        running(demo, max_connection_age=0.2, **options) as server,
        client(server) as calls,
        grpc.aio.insecure_channel(server.grpc, [("grpc.use_local_subchannel_pool", 1)]) as channel,
    ):
        stream = channel.unary_stream(f"/{SERVICE}/SendStreamingMessage")(request("slow").SerializeToString())
        task = t.StreamResponse.FromString(await stream.read()).task
        replaced = asyncio.create_task(channel.wait_for_state_change(grpc.ChannelConnectivity.READY))
        while not replaced.done():
            assert (await calls.get(task.id)).id == task.id
        await calls.cancel(task.id)
        while (data := await stream.read()) is not grpc.aio.EOF:
            last = t.StreamResponse.FromString(data)
        assert state(last) == t.TASK_STATE_CANCELED


async def test_an_old_http1_connection_is_closed_after_its_next_reply():
    async with running(demo, max_connection_age=0.2) as server:
        reader, writer = await asyncio.open_connection(*server.url.removeprefix("http://").split(":"))

        async def told_to_close():
            writer.write(b"GET /healthz HTTP/1.1\r\n\r\n")
            return b"connection: close" in await reader.readuntil(b"alive\n")

        await eventually(told_to_close)
        assert await reader.read() == b""
        writer.close()


@asynccontextmanager
async def under_hypercorn(app):
    listening = bind("127.0.0.1", 0, "")
    address = f"127.0.0.1:{listening.getsockname()[1]}"
    config = hypercorn.Config.from_mapping(bind=[f"fd://{listening.detach()}"], graceful_timeout=0.1)
    stop = asyncio.Event()
    serving = asyncio.create_task(hypercorn.asyncio.serve(app, config, shutdown_trigger=stop.wait))
    try:
        yield SimpleNamespace(grpc=address, url=f"http://{address}")
    finally:
        stop.set()
        await serving


async def test_the_mounted_app_serves_grpc_under_hypercorn():
    a2a = asgi_app(demo, store="memory", grace=0)
    app = FastAPI(lifespan=a2a.lifespan)
    app.mount("/", a2a)
    async with under_hypercorn(app) as server, client(server) as calls:
        assert texts(await calls.send("x" * 200_000)) == ["x" * 200_000]
        assert texts(*await collect(calls.stream("chunks 3"))) == chunks(3)
        with pytest.raises(e.TaskNotFoundError):
            await calls.get("none")
        assert await health(server) == Health.SERVING
        assert SERVICE in await output("grpcurl", "-plaintext", server.grpc, "list")


@pytest.mark.parametrize("framing", ["connect", "web"])
async def test_the_mounted_app_serves_browsers_under_a_prefix(framing):
    a2a = asgi_app(demo, store="memory", grace=0)
    app = FastAPI(lifespan=a2a.lifespan)
    app.mount("/a2a", a2a)
    async with under_uvicorn(app) as url, framed(SimpleNamespace(url=f"{url}/a2a"), framing) as calls:
        assert texts(*await collect(calls.stream("chunks 3"))) == chunks(3)


async def test_the_mounted_apps_03_card_says_where_its_caller_reached_it():
    a2a = asgi_app(demo, store="memory", grace=0)
    app = FastAPI(lifespan=a2a.lifespan)
    app.mount("/a2a", a2a)
    async with under_uvicorn(app) as url:
        _, _, card = await http("POST", f"{url}/a2a/a2a.v1.A2AService/GetAgentCard", json={})
    assert json.loads(card)["url"] == f"{url}/a2a/"


@pytest.mark.slow
def test_the_banner_of_one_port_gives_commands_that_work():
    port = free_port()
    with Served(
        "serve", "--demo", "--store", "memory", "--http2", "--grpc", "off", "--http", f"127.0.0.1:{port}"
    ) as server:
        assert server.grpc == f"127.0.0.1:{port}"
        server.wait_until(lambda: "grpcurl" in server.output)
        commands = [line.strip() for line in server.output.splitlines() if line.startswith("  ")]
        assert [shlex.split(command)[0] for command in commands] == ["a2a-grpc", "curl", "grpcurl"]
        for command in commands:
            assert "hello" in run_typed(command).stdout


async def test_the_deployment_pages_configuration_serves_grpc_on_one_port(tmp_path):
    (config := tmp_path / "a2a.toml").write_text(blocks("docs/deployment.md", "toml")[0])
    async with running(demo, config=config, grpc=None) as server, client(server) as calls:
        assert server.url.endswith(server.grpc)
        assert texts(await calls.send("hello")) == ["hello"]
        assert interfaces(await card_of(server))["grpc"]["url"] == "agents.example.com:443"

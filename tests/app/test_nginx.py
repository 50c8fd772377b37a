"""The deployment page's own command and nginx configuration, moved to free ports on loopback."""

import asyncio
import re
import shlex
import ssl
from types import SimpleNamespace

import grpc
import pytest
import trustme

from a2a_grpc import errors as e
from a2a_grpc import types as t
from tests.support.calls import CURRENT, chunks, client, collect, eventually, state, texts
from tests.support.docs import blocks, commands
from tests.support.operating import CARD, DIALECT_OF, call_every_interface, fetch, metric, run_typed
from tests.support.processes import Process, Served, free_port, need

PAGE = "docs/deployment.md"
# The rest of an nginx.conf: one process that needs no privileges.
MAIN = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events { worker_connections 1024; }
http {
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path f; uwsgi_temp_path u; scgi_temp_path s;
    include a2a.conf;
}
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    nginx, folder, port = need("nginx"), tmp_path_factory.mktemp("nginx"), free_port()
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    issued.private_key_pem.write_to_path(folder / "key.pem")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    command = re.sub(r"agents\.example\.com(:443)?", f"127.0.0.1:{port}", commands(PAGE)[0])
    with Served(*shlex.split(command)[1:]) as agent:
        (config,) = blocks(PAGE, "nginx")
        for written, moved in {
            "server 127.0.0.1:50051": f"server {agent.grpc}",
            "server 127.0.0.1:8000": f"server {agent.url.removeprefix('http://')}",
            "listen 443": f"listen 127.0.0.1:{port}",
            "/etc/ssl/agents": str(folder),
        }.items():
            assert written in config
            config = config.replace(written, moved)
        (folder / "a2a.conf").write_text(config)
        (folder / "nginx.conf").write_text(MAIN)
        with Process([nginx, "-p", folder, "-c", folder / "nginx.conf", "-e", "stderr"]) as proxy:
            proxy.wait_for_port(port)
            yield SimpleNamespace(
                agent=agent,
                url=f"https://127.0.0.1:{port}/a2a/",
                grpc=f"127.0.0.1:{port}",
                ca=folder / "ca.pem",
                http_tls=ssl.create_default_context(cafile=folder / "ca.pem"),
                grpc_tls=grpc.ssl_channel_credentials(authority.cert_pem.bytes()),
            )


def through(site, dialect):
    return client(site, dialect, tls=site.grpc_tls if dialect.startswith("grpc") else site.http_tls)


async def test_every_interface_on_the_card_answers_through_nginx(site):
    card = (await fetch(site.url + CARD[1:], ssl=site.http_tls)).json
    assert all(site.grpc in item["url"] for item in card["supportedInterfaces"])
    assert await call_every_interface(card, site.http_tls, site.grpc_tls) == set(DIALECT_OF.values())


@pytest.mark.parametrize("dialect", [*CURRENT, "0.3"])
async def test_events_arrive_while_the_task_is_still_running(site, dialect):
    async with through(site, dialect) as calls:
        events = calls.stream("slow")
        task = (await asyncio.wait_for(anext(events), 10)).task  # Sooner than a heartbeat could flush it.
        await calls.cancel(task.id)
        assert state((await collect(events))[-1]) == t.TASK_STATE_CANCELED
        assert texts(*await collect(calls.stream("chunks 500"))) == chunks(500)


@pytest.mark.parametrize("dialect", CURRENT)
async def test_large_messages_and_typed_errors_pass(site, dialect):
    async with through(site, dialect) as calls:
        task = await calls.send(t.Part(raw=bytes(range(256)) * 40_000))
        assert task.artifacts[0].parts[0].raw == bytes(range(256)) * 40_000
        with pytest.raises(e.TaskNotFoundError):
            await calls.get("é" * 500)  # The message and the details both quote it.
        with pytest.raises(e.TaskNotFoundError):
            await collect(calls.subscribe("absent"))


async def test_one_grpc_connection_carries_more_streams_than_nginx_allows_by_default(site):
    async with through(site, "grpc") as calls:
        task = await calls.start("slow")
        streams = [calls.subscribe(task.id) for _ in range(200)]
        await asyncio.wait_for(asyncio.gather(*map(anext, streams)), 60)
        await calls.cancel(task.id)
        assert {state(events[-1]) for events in await asyncio.gather(*map(collect, streams))} == {t.TASK_STATE_CANCELED}


@pytest.mark.parametrize("dialect", ["grpc", "1.0"])
async def test_a_caller_that_leaves_closes_its_stream_behind_nginx(site, dialect):
    async with through(site, dialect) as calls:
        events = calls.stream("tick 600")  # nginx may only notice at its next write.
        await anext(events)
        await events.aclose()

    async def closed():
        return await metric(site.agent, "a2a_open_streams") == 0

    assert await eventually(closed)


def test_health_and_reflection_pass(site):
    result = run_typed(f"grpcurl -cacert {site.ca} {site.grpc} grpc.health.v1.Health/Check")
    assert '"SERVING"' in result.stdout, result.stderr


@pytest.mark.parametrize("method", ["trip_planner.v1.TripPlanner/Book", "a2agrpc.admin.v1.AdminService/ListTasks"])
async def test_a_typed_or_an_operators_call_reaches_the_server(site, method):
    async with grpc.aio.secure_channel(site.grpc, site.grpc_tls) as channel:
        with pytest.raises(grpc.aio.AioRpcError) as missing:
            await channel.unary_unary(f"/{method}")(b"")
    # The demo has neither. A path that nginx did not pass on would get its own page for 404.
    assert missing.value.code() is grpc.StatusCode.UNIMPLEMENTED
    assert "404" not in missing.value.details()


async def test_metrics_are_not_public(site):
    for path in ("metrics", "x/metrics", "metrics?x", "/metrics"):
        assert (await fetch(site.url + path, ssl=site.http_tls)).status == 404
    assert (await fetch(f"{site.url}readyz", ssl=site.http_tls)).status == 200

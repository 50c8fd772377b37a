"""How the bridge finds its agent, what it passes on, and what it does when the agent is away."""

import asyncio
import json
import time
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.demo import demo
from tests.support.calls import client, collect, eventually, request, running, state, texts
from tests.support.processes import free_port, run_cli
from tests.support.scripted import Refusal, old_task, scripted

DONE = old_task("completed", "done")


@asynccontextmanager
async def bridged(url, dialect="grpc", **options):
    async with running(url, **options) as bridge, client(bridge, dialect) as calls:
        calls.bridge = bridge
        yield calls


async def card_of(server, **headers):
    async with aiohttp.request("GET", f"{server.url}/.well-known/agent-card.json", headers=headers) as response:
        return await response.json()


async def probe(*arguments):
    return await asyncio.to_thread(run_cli, "probe", *arguments)


@pytest.mark.parametrize("dialect", ["grpc", "1.0"])
async def test_credentials_tracing_extensions_and_the_deadline_pass_and_cookies_do_not(dialect):
    passed = {"authorization": "Bearer a", "x-api-key": "b", "x-declared": "c", "x-named": "d", "x-trace-id": "e"}
    passed |= {"x-task-id": "f", "traceparent": f"00-{'1' * 32}-{'2' * 16}-01", "tracestate": "k=v"}
    async with scripted("0.3") as agent:
        agent.card["securitySchemes"] = {"key": {"type": "apiKey", "in": "header", "name": "X-Declared"}}
        agent.methods["message/send"] = lambda params: DONE
        async with bridged(agent.url, dialect, forward_headers=["X-Named"]) as calls:
            headers = passed | {"cookie": "mine=1", "x-private": "no"}
            call = calls.call(headers=headers, extensions=("urn:a", "urn:b"), deadline=time.monotonic() + 50)
            await calls.service.send_message(request("hi"), call)
            await calls.send("from another caller")
    first, second = (call.request.headers for call in agent.calls("message/send"))
    assert {name: first.get(name) for name in passed} == passed
    assert first["x-a2a-extensions"] == "urn:a,urn:b"
    assert 0 < int(first["grpc-timeout"].removesuffix("m")) <= 51_000
    assert not {"cookie", "x-private"} & {name.lower() for name in first}
    assert not {"cookie", *passed} & {name.lower() for name in second}


@pytest.mark.parametrize(("version", "method"), [("1.0", "SendMessage"), ("0.3", "message/send")])
@pytest.mark.slow
async def test_the_agent_is_hung_up_on_when_the_deadline_passes(version, method):
    left = asyncio.Event()

    async def never(params):
        try:
            await asyncio.sleep(600)
        finally:
            left.set()

    async with scripted(version) as agent, bridged(agent.url) as calls:
        agent.methods[method] = never
        await card_of(calls.bridge)
        with pytest.raises(e.DeadlineExceededError):
            await calls.service.send_message(request("hi"), calls.call(deadline=time.monotonic() + 2))
        await asyncio.wait_for(left.wait(), 30)


async def test_a_send_whose_reply_is_lost_is_not_sent_again():
    async with scripted("0.3") as agent, bridged(agent.url) as calls:
        agent.methods["message/send"] = lambda params: agent.seen[-1].request.transport.abort()
        with pytest.raises(e.UnavailableError):
            await calls.send("pay")
        await asyncio.sleep(0.5)
    assert len(agent.calls("message/send")) == 1


async def test_the_bridge_starts_before_its_agent_and_follows_it_through_an_upgrade():
    port = free_port()
    async with bridged(f"http://127.0.0.1:{port}") as calls:
        with pytest.raises(e.UnavailableError, match="cannot be reached"):
            await calls.send("hi")
        async with scripted("0.3", port) as agent:
            agent.methods["message/send"] = lambda params: DONE
            assert texts(await calls.send("hi")) == ["done"]
        with pytest.raises(e.UnavailableError):
            await collect(calls.stream("hi"))
        async with running(demo, http=f"127.0.0.1:{port}"):
            assert texts(await calls.send("hi")) == ["hi"]
            assert (await calls.list()).total_size == 1
            assert (await card_of(calls.bridge))["name"] == "Demo"


async def test_the_card_is_refreshed():
    async with scripted("0.3") as agent, running(agent.url, card_refresh=0.05) as bridge:
        assert (await card_of(bridge))["name"] == "scripted"
        agent.card["name"] = "renamed"

        async def renamed():
            return (await card_of(bridge))["name"] == "renamed"

        assert await eventually(renamed)


@pytest.mark.parametrize("follow", [False, True])
async def test_the_given_origin_is_called_at_the_cards_path_unless_following_is_asked_for(follow):
    async with scripted("0.3") as given, scripted("0.3") as named:
        given.card["url"] = f"{named.url}/deep/rpc?v=1"
        given.methods["message/send"] = named.methods["message/send"] = lambda params: DONE
        async with bridged(given.url, follow=follow) as calls:
            await calls.send("hi")
    called, spared = (named, given) if follow else (given, named)
    assert ([call.request.path_qs for call in called.calls("message/send")], spared.seen) == (["/deep/rpc?v=1"], [])


async def test_a_redirect_is_followed_within_the_origin_and_beyond_it_only_if_asked():
    async with scripted("0.3") as given, scripted("0.3") as other:
        given.methods["message/send"] = other.methods["message/send"] = lambda params: DONE
        given.gate = lambda r: web.Response(status=307, headers={"location": target}) if r.path == "/" else None
        target = "/moved/"
        async with bridged(given.url) as calls:
            assert texts(await calls.send("hi")) == ["done"]
            target = other.url
            with pytest.raises(e.UnavailableError, match="--follow"):
                await calls.send("hi")
        assert other.seen == []
        async with bridged(given.url, follow=True) as calls:
            assert texts(await calls.send("hi")) == ["done"]


@pytest.mark.parametrize("suffix", ["/team/agent", "/team/agent/", "/team/agent/.well-known/agent.json"])
async def test_an_agent_below_a_path_is_found_though_its_card_names_the_wrong_one(suffix):
    async with scripted("0.3") as agent:
        agent.gate = lambda r: None if r.path.startswith("/team/agent") else web.Response(status=404)
        agent.methods["message/send"] = lambda params: DONE
        async with bridged(agent.url + suffix) as calls:
            assert texts(await calls.send("hi")) == ["done"]


async def test_an_agent_that_demands_credentials_is_probed_with_its_first_callers():
    async with scripted("0.1") as agent:
        agent.card |= {"protocolVersion": "1.0", "description": "for members"}
        agent.gate = lambda r: None if r.headers.get("authorization") == "Bearer ok" else web.Response(status=401)
        agent.methods["tasks/send"] = lambda params: DONE | {"contextId": params["sessionId"]}
        async with bridged(agent.url) as calls:
            with pytest.raises(e.UnauthenticatedError):
                await calls.send("hi")
            calls.headers = {"authorization": "Bearer ok"}
            assert texts(await calls.send("hi")) == ["done"]
            assert "for members" not in json.dumps(await card_of(calls.bridge))


async def test_a_forced_dialect_is_the_only_one_spoken():
    async with scripted("0.3") as agent:
        agent.methods["tasks/send"] = lambda params: DONE | {"contextId": params["sessionId"]}
        async with running(agent.url, dialect="0.3") as forced, client(forced) as calls:
            with pytest.raises(e.UnsupportedOperationError):
                await calls.send("hi")
        assert agent.calls("tasks/send", "SendMessage", "GetTask") == []
        agent.seen.clear()
        async with running(agent.url, dialect="0.1") as forced, client(forced) as calls:
            assert texts(await calls.send("hi")) == ["done"]
        assert agent.calls("message/send") == []


async def test_an_agents_own_error_keeps_its_code_message_and_data():
    def refuse(params):
        raise Refusal({"code": -32050, "message": "out of stock", "data": {"sku": 7}})

    async with scripted("0.3") as agent, bridged(agent.url) as calls:
        agent.methods["message/send"] = refuse
        with pytest.raises(e.A2AError) as raised:
            await calls.send("hi")
    assert (raised.value.code, raised.value.message) == (-32050, "out of stock")
    assert [detail["value"] for detail in raised.value.details] == [{"sku": 7}]


@pytest.mark.parametrize("dialect", [None, "grpc-0.3"])
async def test_a_grpc_agent_gains_json_rpc_streams_and_an_http_card(dialect, tmp_path):
    (tmp_path / "card.json").write_text('{"name": "Written"}')
    async with running(demo) as agent:
        for card, name in ((None, "Demo"), (tmp_path / "card.json", "Written")):
            async with running(f"grpc://{agent.grpc}", card=card, dialect=dialect) as bridge:
                assert (await card_of(bridge))["name"] == name
                async with client(bridge, "1.0") as calls:
                    assert state((await collect(calls.stream("chunks 3")))[-1]) == t.TASK_STATE_COMPLETED


async def test_a_card_that_lists_only_grpc_is_enough():
    async with running(demo) as real, scripted("1.0") as front:
        front.card["supportedInterfaces"] = [{"url": real.grpc, "protocolBinding": "GRPC", "protocolVersion": "1.0"}]
        async with bridged(front.url, "0.3") as calls:
            assert texts(await calls.send("hi")) == ["hi"]


async def test_the_tenant_in_the_card_goes_into_every_request():
    async with scripted("1.0") as agent:
        interface = {"url": "/", "protocolBinding": "JSONRPC", "protocolVersion": "1.0", "tenant": "acme"}
        agent.card["supportedInterfaces"] = [interface]
        async with bridged(agent.url) as calls:
            with pytest.raises(e.TaskNotFoundError):
                await calls.get("t1")
    assert {call.params["tenant"] for call in agent.seen} == {"acme"}


@pytest.mark.slow
async def test_probe_reports_the_card_and_the_gaps_and_sends_no_message():
    async with scripted("0.1") as agent:
        agent.card |= {"name": "evil\x1b[2J[bold]", "url": "http://internal:9/rpc", "version": 3, "icon_url": "x"}
        agent.card |= {"capabilities": {}, "authentication": {"schemes": []}}
        report, table = json.loads((await probe(agent.url, "-o", "json")).stdout), (await probe(agent.url)).stdout
    assert (report["dialect"], report["address"]) == ("0.1", f"{agent.url}/rpc")
    problems = "\n".join(report["cardProblems"])
    for expected in ("snake_case", "version: must be a string", "skills is missing", "names http://internal:9"):
        assert expected in problems
    assert "streaming, by polling" in report["emulated"]
    assert "ListTasks (--store adds it)" in report["unavailable"]
    assert r"evil\x1b[2J[bold]" in table
    reads = {"GetTask", "tasks/get", "tasks/pushNotificationConfig/get", "tasks/pushNotification/get"}
    assert {call.method for call in agent.seen} == reads


@pytest.mark.slow
async def test_probe_says_in_one_line_why_there_is_no_agent():
    async with scripted("0.3") as agent:
        agent.gate = lambda r: web.Response(text="<html>", content_type="text/html")
        for url, cause in (
            (agent.url, "has no card"),
            (f"http://127.0.0.1:{free_port()}", "refused"),
            ("x", "address"),
        ):
            result = await probe(url)
            assert (result.returncode > 0, result.stdout, result.stderr.count("\n")) == (True, "", 1)
            assert cause in result.stderr

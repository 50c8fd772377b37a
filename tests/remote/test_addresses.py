"""Which of an agent's addresses is called, and that it is called as it was written."""

import asyncio

import pytest
from aiohttp import web

from a2a_grpc import Call
from a2a_grpc import errors as e
from a2a_grpc.demo import demo
from a2a_grpc_bridge.remote.finding import choosing
from tests.support.calls import Calls, client, running, texts
from tests.support.picky import BASE, Picky, discovering, listening
from tests.support.processes import free_port
from tests.support.scripted import old_task, scripted

DONE = old_task("completed", "done")
PATH = "/runtimes/arn%3Aaws%3Aeu%2Fagent-%7e1/invocations/"
QUERY = "?qualifier=STAGING&sig=a%2Fb%3d+c&flag"


def interface(url, binding, version="1.0"):
    return {"url": url, "protocolBinding": binding, "protocolVersion": version}


@pytest.mark.parametrize(
    "named",
    [PATH, PATH.replace("%3A", ":"), f"{PATH}?qualifier=DEFAULT", "http://inner.invalid:9000/", None],
    ids=["the same", "escaped otherwise", "another query", "an inner address", "none"],
)
async def test_the_path_and_the_query_reach_the_agent_byte_for_byte(named):
    async with scripted("0.3") as agent:
        agent.card["url"] = named
        agent.methods["message/send"] = lambda params: DONE
        async with running(agent.url + PATH + QUERY) as bridge, client(bridge) as calls:
            await calls.send("hi")
    assert {call.request.raw_path for call in agent.seen} == {PATH + QUERY}


async def test_a_route_goes_between_the_path_and_the_query_and_an_id_stays_one_step_of_it():
    agent = Picky("1.0", "rest")
    agent.card["supportedInterfaces"] = [interface(f"{BASE}?v=%7e", "HTTP+JSON")]
    async with listening(agent.handle) as origin, discovering(origin + BASE + QUERY) as discovery:
        calls = Calls((await discovery.find(Call())).client)
        for id, step in (("..", "%2E%2E"), ("a/b?c", "a%2Fb%3Fc")):
            with pytest.raises(e.TaskNotFoundError):
                await calls.get(id, history_length=2)
            assert agent.requests[-1][0] == f"{BASE}/tasks/{step}{QUERY}&v=%7e&historyLength=2"


async def test_the_cards_order_is_followed_unless_the_user_prefers_a_transport():
    async with running(demo) as real, scripted("1.0") as front:
        listed = [interface(real.grpc, "GRPC"), interface(real.url, "HTTP+JSON"), interface(real.url, "JSONRPC")]
        for start in range(3):
            front.card["supportedInterfaces"] = [interface("/", "CARRIER-PIGEON"), *listed[start:], *listed[:start]]
            async with discovering(front.url, follow=True) as discovery:
                assert (await discovery.find(Call())).binding == listed[start]["protocolBinding"]
        async with discovering(front.url, follow=True, prefer=("HTTP+JSON", "JSONRPC")) as discovery:
            assert (await discovery.find(Call())).binding == "HTTP+JSON"


@pytest.mark.parametrize("binding", ["JSONRPC", "GRPC"])
async def test_an_interface_that_accepts_connections_and_stays_silent_gives_way_to_the_next(binding, monkeypatch):
    monkeypatch.setattr(choosing, "HEAD_START_SECONDS", 0.05)
    held = []
    silent = await asyncio.start_server(lambda _, writer: held.append(writer), "127.0.0.1", 0)
    address = f"http://127.0.0.1:{silent.sockets[0].getsockname()[1]}"
    async with scripted("1.0") as agent, discovering(agent.url, follow=True) as discovery:
        agent.card["supportedInterfaces"] = [interface(address, binding), interface("/second", "JSONRPC")]
        found = await discovery.find(Call())
    silent.close()
    for writer in held:
        writer.close()
    assert (found.address, found.confirmed) == (f"{agent.url}/second", True)
    assert f"its {binding} interface does not answer: it stays silent" in found.problems


async def test_a_slow_interface_does_not_give_way_to_a_guess(monkeypatch):
    monkeypatch.setattr(choosing, "HEAD_START_SECONDS", 0.01)
    guessed = asyncio.Event()
    async with scripted("0.3") as agent:
        agent.card["url"] = "/slow"

        async def front(request):
            if request.path == "/slow":
                await guessed.wait()
            response = await agent.handle(request)
            if any(call.request.path == "/" for call in agent.calls("tasks/get")):
                guessed.set()
            return response

        async with listening(front) as origin, discovering(origin) as discovery:
            assert (await discovery.find(Call())).address == f"{origin}/slow"


async def test_an_agent_whose_only_interface_is_down_is_unavailable_though_its_card_is_served():
    async with scripted("1.0") as front, discovering(front.url) as discovery:
        front.card["supportedInterfaces"] = [interface(f"127.0.0.1:{free_port()}", "GRPC")]
        front.gate = lambda r: None if "well-known" in r.path else web.Response(status=404)
        with pytest.raises(e.UnavailableError):
            await discovery.find(Call())


async def test_an_agent_with_no_reads_is_not_mistaken_for_its_neighbour_at_the_given_address():
    async with scripted("0.3") as neighbour, scripted("0.3") as agent:
        del agent.methods["tasks/get"]
        agent.card["url"] = "/mine"
        agent.methods["message/send"] = lambda params: DONE

        def front(request):
            return (neighbour if (request.method, request.path) == ("POST", "/") else agent).handle(request)

        async with listening(front) as origin, discovering(origin) as discovery:
            assert texts(await Calls((await discovery.find(Call())).client).send("hi")) == ["done"]
    assert neighbour.seen == []

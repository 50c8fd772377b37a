import asyncio
import socket
from types import SimpleNamespace

import pytest

from a2a_grpc import agent
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.demo import demo
from tests.support.calls import CURRENT, OLDER, chunks, client, collect, eventually, running, state, texts
from tests.support.docs import blocks, commands
from tests.support.operating import CARD, NOT_SERVING, SERVING, Typed, call_every_interface, fetch, health, metric
from tests.support.processes import free_port

pytestmark = pytest.mark.slow
PAGE = "docs/configuration.md"


@agent(name="Teller", extended_card=t.AgentCard(name="Teller, in full"))
async def teller(turn):
    """Tells which key and tenant it was called with."""
    return f"key={turn.call.headers.get('x-api-key')} tenant={turn.request.tenant}"


@pytest.fixture(scope="module", params=[None, "memory"], ids=["storeless", "store"])
async def bridge(request, real_agent):
    # The kernel accepts connections for a socket that nobody reads, so `stuck` never answers.
    with socket.create_server(("127.0.0.1", 0)) as stuck:
        async with running(demo) as first, running(teller) as second:
            agents = {
                "stuck": {"upstream": f"http://127.0.0.1:{stuck.getsockname()[1]}"},
                "down": {"upstream": f"http://127.0.0.1:{free_port()}"},
                "demo": {"upstream": first.url},
                "over-grpc": {"upstream": f"grpc://{first.grpc}"},
                "old": {"upstream": real_agent("sdk03").url},
                "one": {"upstream": second.url, "upstream_headers": {"X-API-Key": "first"}},
                "two": {"upstream": second.url, "upstream_headers": {"X-API-Key": "second"}},
            }
            async with running(None, agents=agents, store=request.param) as server:

                async def found():
                    return await metric(server, "a2a_upstream_ready") == 5

                await eventually(found)
                yield SimpleNamespace(url=server.url, grpc=server.grpc, store=request.param)


def at(bridge, name, dialect):
    """A client that chooses its agent without the tenant field."""
    address = SimpleNamespace(url=f"{bridge.url}/{name}/", grpc=bridge.grpc)
    return client(address, dialect, {"a2a-tenant": name} if dialect == "grpc-0.3" else None)


@pytest.mark.parametrize("dialect", ["1.0", "http+json", *OLDER])
@pytest.mark.parametrize("name", ["demo", "over-grpc", "old"])
async def test_a_prefix_chooses_the_agent_in_every_generation(bridge, name, dialect):
    async with at(bridge, name, dialect) as calls:
        asked = await calls.send("ask")
        assert state(asked) == t.TASK_STATE_INPUT_REQUIRED
        assert texts(await calls.send("Oslo", task=asked)) == ["Oslo"]
        assert state(await calls.get(asked.id)) == t.TASK_STATE_COMPLETED
        events = calls.stream("slow")
        first = await anext(events)
        await calls.cancel(first.task.id or first.status_update.task_id)
        assert state((await collect(events))[-1]) == t.TASK_STATE_CANCELED


@pytest.mark.parametrize("path", ["/demo", "/demo/"])
async def test_an_agents_own_url_gives_its_card(bridge, path):
    assert (await fetch(bridge.url + path)).json == (await fetch(f"{bridge.url}/demo{CARD}")).json
    assert (await fetch(bridge.url + path.replace("demo", "nobody"))).status == 404


@pytest.mark.parametrize("dialect", CURRENT)
async def test_the_tenant_chooses_the_agent_and_each_gets_its_own_credentials(bridge, dialect):
    async with client(bridge, dialect) as calls:
        assert texts(await calls.send("?", tenant="one")) == ["key=first tenant="]
        assert texts(await calls.send("?", tenant="two")) == ["key=second tenant="]
        assert texts(*await collect(calls.stream("chunks 3", tenant="demo"))) == chunks(3)
        card = await calls.service.get_extended_agent_card(t.GetExtendedAgentCardRequest(tenant="two"), calls.call())
        assert card.name == "Teller, in full" and card.supported_interfaces[0].tenant == "two"
        for tenant in ("", "absent"):
            with pytest.raises(e.InvalidParamsError, match="tenant: must name one of the agents here: stuck, down"):
                await calls.send("?", tenant=tenant)
            with pytest.raises(e.InvalidParamsError):
                await collect(calls.stream("?", tenant=tenant))


async def test_a_task_belongs_to_its_agent(bridge):
    async with client(bridge) as calls:
        task = await calls.send("hello", tenant="demo")
        assert task.id in [listed.id for listed in (await calls.list(tenant="demo", page_size=100)).tasks]
        assert task.id not in [listed.id for listed in (await calls.list(tenant="one", page_size=100)).tasks]
        with pytest.raises(e.TaskNotFoundError):
            await calls.get(task.id, tenant="one")


async def test_the_index_lists_each_card_and_every_interface_on_them_answers(bridge):
    listed = {item["name"]: item for item in (await fetch(f"{bridge.url}/.well-known/agents.json")).json["agents"]}
    assert [name for name, item in listed.items() if not item["ready"]] == ["stuck", "down"]
    assert "card" not in listed["down"]
    for name, title in (("demo", "Demo"), ("old", "zoo")):
        card = (await fetch(listed[name]["cardUrl"], {"a2a-version": "1.0"})).json
        assert card == listed[name]["card"] and card["name"] == title
        assert await call_every_interface(card) == {"grpc", "1.0", "0.3", "http+json", "http+json-0.3"}
    for path in (CARD, f"/absent{CARD}", "/absent/readyz"):
        reply = await fetch(bridge.url + path)
        assert reply.status == 404 and "/.well-known/agents.json" in reply.text


async def test_each_agent_has_its_own_health(bridge):
    for name, up in (("demo", True), ("down", False), ("stuck", False)):
        assert await health(bridge, name) == (SERVING if up else NOT_SERVING)
        assert (await fetch(f"{bridge.url}/{name}/readyz")).status == (200 if up else 503)
        assert await metric(bridge, "a2a_upstream_ready", agent=name) == up
    assert await health(bridge) == SERVING and (await fetch(f"{bridge.url}/readyz")).status == 200


async def test_an_agent_that_is_down_or_stuck_delays_only_its_own_callers(bridge):
    async with client(bridge) as calls:
        with pytest.raises(e.UnavailableError):
            await calls.send("hello", tenant="down")
        waiting = [asyncio.create_task(calls.send("hello", tenant="stuck")) for _ in range(150)]
        assert texts(await calls.send("hello", tenant="demo")) == ["hello"]
        for call in waiting:
            call.cancel()
        ended = await asyncio.gather(*waiting, return_exceptions=True)
        assert all(isinstance(end, asyncio.CancelledError | e.UnavailableError) for end in ended)


async def test_with_a_store_tasks_outlive_their_agent_and_are_picked_up_from_the_right_one(tmp_path):
    async with running(demo) as staying:
        async with running(demo) as leaving:
            agents = {"leaving": {"upstream": leaving.url}, "staying": {"upstream": staying.url}}
            options = {"agents": agents, "store": f"sqlite:{tmp_path}/tasks"}
            async with running(None, **options) as bridge, client(bridge) as calls:
                done = await calls.send("hello", tenant="leaving")
                ticking = await calls.start("tick 20", tenant="staying")

                async def begun():
                    return texts(await calls.get(ticking.id, tenant="staying"))

                await eventually(begun)
        async with running(None, **options) as bridge, client(bridge) as calls:
            assert await calls.get(done.id, tenant="leaving") == done

            async def completed():
                return state(await calls.get(ticking.id, tenant="staying")) == t.TASK_STATE_COMPLETED

            await eventually(completed)
            assert await begun() == chunks(20)


async def test_the_file_in_the_docs_puts_two_agents_behind_one_bridge(tmp_path):
    async with running(demo) as flights, running(teller) as hotels:
        text = blocks(PAGE, "toml")[1].replace("http://127.0.0.1:9001", flights.url)
        (tmp_path / "agents.toml").write_text(text.replace("127.0.0.1:9002", hotels.grpc))
        with Typed(commands(PAGE)[1], cwd=tmp_path) as server:
            async with client(server, "1.0") as calls:
                assert texts(await calls.send("hello", tenant="flights")) == ["hello"]
                assert texts(await calls.send("hello", tenant="hotels")) == ["key=s3cret tenant="]
            await eventually(lambda: "agent=flights" in server.output and "agent=hotels" in server.output)
            assert "s3cret" not in server.output

"""Typed services follow their agents' cards, and show nothing that a caller could not read there."""

import asyncio
import gc
import json
import weakref
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web

from a2a_grpc.skills.protobuf import proto_file
from a2a_grpc.skills.protobuf.contract import contract_of
from a2a_grpc.weight import weigh
from a2a_grpc_bridge import codec
from tests.support.calls import client, eventually, running, texts
from tests.support.processes import free_port, run_cli
from tests.support.teams import Files, key_of, reloadable
from tests.support.typed import agent_with, card_of, failure, record, reflected

BOOK = "travel.v1.Travel/Book"


def saying(word, name="Travel", skill="book"):
    async def say(turn):
        await turn.add_artifact(word)

    return running(agent_with(card_of({skill: (record(**{word: "string"}), None)}, name), say))


@asynccontextmanager
async def card_site(server, document, key=None):
    """Serves a card that a test can change, in front of an agent."""

    async def card(request):
        if key and request.headers.get("x-api-key") != key:
            raise web.HTTPUnauthorized
        interface = {"url": server.url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        return web.json_response(document | {"supportedInterfaces": [interface]})

    app = web.Application()
    app.router.add_get("/.well-known/agent-card.json", card)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def test_agents_with_one_name_each_have_their_own_service():
    async with saying("east") as east, saying("west") as west, saying("own", "A2A") as own:
        agents = {"east": {"upstream": east.url}, "west": {"upstream": west.url}, "own": {"upstream": own.url}}
        async with running(None, agents=agents) as bridge:
            for name in ("east", "west"):
                async with reflected(bridge, a2a_tenant=name) as caller:
                    assert await caller.services() == ["travel.v1.Travel"]
                    assert await caller.call(BOOK, {name: "x"}) == {"text": name}
            async with reflected(bridge) as caller:
                assert await caller.services() == ["a2a_agent.v1.A2A"]
                assert await caller.call("a2a_agent.v1.A2A/Book") == {"text": "own"}
                assert "several agents" in (await failure(caller.raw(BOOK))).fields["a2a-tenant"]
                assert (await failure(caller.raw(BOOK, a2a_tenant="own"))).code == "UNIMPLEMENTED"
                assert list((await failure(caller.raw(BOOK, a2a_tenant="north"))).fields) == ["a2a-tenant"]
            async with aiohttp.ClientSession(bridge.url) as session:
                async with session.post(f"/west/{BOOK}", json={}) as reply:
                    assert await reply.json() == {"text": "west"}
                async with session.post(f"/west/{BOOK}", json={}, headers={"a2a-tenant": "east"}) as reply:
                    assert reply.status == 400


async def test_the_service_follows_the_card_and_old_stubs_go_on_working():
    document = codec.encode(card_of({"book": (record(city="string", note="string"), None)}))
    async with (
        saying("ok") as agent,
        card_site(agent, document) as url,
        running(url, follow=True, card_refresh=0.05) as bridge,
        reflected(bridge) as old,
    ):
        assert await old.call(BOOK, {"city": "Oslo", "note": "x"}) == {"text": "ok"}
        document |= codec.encode(card_of({"book": (record(city="string"), None), "fly": (record(), None)}))

        async def can_fly():
            return (await old.ask(file_containing_symbol="travel.v1.Travel.Fly")).HasField("file_descriptor_response")

        await eventually(can_fly)
        assert await old.call(BOOK, {"city": "Oslo", "note": "x"}) == {"text": "ok"}
        document["capabilities"] = {}

        async def has_none():
            return not await old.services()

        await eventually(has_none)
        assert (await failure(old.raw(BOOK))).code == "UNIMPLEMENTED"


async def test_a_reload_adds_and_removes_services(tmp_path):
    async with (
        saying("east") as east,
        saying("west", "Hotels") as west,
        reloadable(Files(tmp_path), agents={"east": {"upstream": east.url}}) as bridge,
        reflected(bridge) as caller,
    ):
        assert await caller.call(BOOK) == {"text": "east"}
        await bridge.reload(agents={"west": {"upstream": west.url}})
        assert await caller.call("hotels.v1.Hotels/Book") == {"text": "west"}
        assert await caller.services() == ["hotels.v1.Hotels"]
        assert (await failure(caller.raw(BOOK))).code == "UNIMPLEMENTED"


async def test_a_call_to_an_agent_that_is_down_is_unavailable_and_not_unknown():
    async with running(f"http://127.0.0.1:{free_port()}") as bridge, reflected(bridge) as caller:
        assert (await failure(caller.raw(BOOK))).code == "UNAVAILABLE"
        assert await caller.services() == []


async def test_an_agents_own_scopes_hide_and_guard_its_service(tmp_path):
    files = Files(tmp_path)
    async with saying("east") as east:
        agents = {"east": {"upstream": east.url, "require_scopes": {"*": "travel"}}}
        options = {"api_keys": files.write_keys("ann", "bob"), "grant_scopes": {"ann": "travel"}, "store": "memory"}
        async with running(None, agents=agents, **options) as bridge:
            async with reflected(bridge, **key_of("ann")) as caller:
                assert await caller.call(BOOK) == {"text": "east"}
            for headers, code in (({}, "UNAUTHENTICATED"), (key_of("bob"), "PERMISSION_DENIED")):
                async with reflected(bridge, **headers) as caller:
                    assert await caller.services() == []
                    assert (await caller.ask(file_by_filename="travel/v1/travel.proto")).HasField("error_response")
                    assert (await failure(caller.raw(BOOK))).code == code


async def test_a_card_that_needs_credentials_is_reflected_only_to_those_who_have_them():
    document = codec.encode(card_of({"book": (record(secret="string"), None)}))
    async with saying("ok") as agent, card_site(agent, document, "k") as url, running(url, follow=True) as bridge:
        async with reflected(bridge, x_api_key="k") as caller:
            assert await caller.call(BOOK, {"secret": "x"}) == {"text": "ok"}
        for headers in ({}, {"x_api_key": "wrong"}):
            async with reflected(bridge, **headers) as caller:
                assert await caller.services() == []
                assert (await caller.ask(file_containing_symbol="travel.v1.Travel")).HasField("error_response")
        async with aiohttp.ClientSession() as session, session.get(f"{bridge.url}/.well-known/agent-card.json") as card:
            assert "secret" not in await card.text()


def careless_card():
    deep = {"type": "string"}
    for _ in range(20):
        deep = record(inner=deep)
    schemas = [deep, record(a={"$ref": "#/gone"}), record(n={"type": "integer", "minimum": 0, "maximum": 2**64 - 1})]
    document = codec.encode(card_of({id: (record(), None) for id in ("deep", "gone", "book", "far")}))
    entries = document["capabilities"]["extensions"][0]["params"]["schemas"]
    for entry, schema in zip(entries, schemas, strict=False):
        entry["schema"] = schema
    entries[3]["url"] = "https://example.invalid/schema.json"
    del entries[3]["schema"]
    return document


async def test_a_schema_that_cannot_be_used_costs_only_its_method_and_is_logged_once(caplog):
    async with (
        saying("ok") as agent,
        card_site(agent, careless_card()) as url,
        running(url, follow=True, card_refresh=0.01) as bridge,
        reflected(bridge) as caller,
        client(bridge) as calls,
    ):
        assert await caller.call(BOOK, {"n": 2**63}) == {"text": "ok"}
        assert texts(await calls.send("hello")) == ["ok"]
        for skill in ("deep", "gone", "far"):
            assert (await failure(caller.raw(f"travel.v1.Travel/{skill.title()}"))).code == "UNIMPLEMENTED"
            assert caplog.text.count(f"the skill {skill!r} has no typed method") == 1


@pytest.mark.slow
async def test_probe_says_which_skills_have_typed_methods():
    async with saying("ok") as agent, card_site(agent, careless_card()) as url:
        probed = await asyncio.to_thread(run_cli, "probe", url, "--follow", "-o", "json")
    report = json.loads(probed.stdout)
    assert report["typedMethods"] == [BOOK]
    problems = "\n".join(report["cardProblems"])
    assert "the skill 'gone' has no typed method: its input schema: $ref '#/gone' points to no schema" in problems
    assert "the skill 'far' has no typed method" in problems


def test_the_classes_of_a_card_that_has_been_replaced_are_freed():
    kind = proto_file.classes(contract_of(card_of({"book": (record(text="string"), None)})))["BookRequest"]
    weigh(kind(text="x" * 5000).SerializeToString(), kind)
    gone = weakref.ref(kind)
    del kind
    gc.collect()
    assert gone() is None

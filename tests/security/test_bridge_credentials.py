"""Which credentials cross a bridge, and who can see a task through one."""

import asyncio
from contextlib import aclosing

import pytest

from a2a_grpc import agent
from a2a_grpc import errors as e
from a2a_grpc import types as t
from tests.support.calls import client, eventually, request, running, state, texts
from tests.support.security import ALICE, BOB, DIALECTS, card_of, who, witness


async def test_a_bridge_that_authenticates_refuses_to_run_without_a_store(keys):
    async with running(witness) as upstream:
        with pytest.raises(e.SetupError, match=r"needs --store.*any caller could read any other's"):
            async with running(upstream.url, api_keys=keys):
                pass


@pytest.mark.parametrize("forward", [[], ["X-API-Key"]])
async def test_a_credential_that_the_bridge_consumed_goes_upstream_only_if_configured(keys, issuer, forward):
    options = {"store": "memory", "api_keys": keys, "forward_headers": forward} | issuer.options
    async with running(witness) as upstream, running(upstream.url, **options) as bridge:
        for dialect in DIALECTS:
            seen = await who(bridge, dialect, ALICE | issuer.bearer() | {"cookie": "a=b"})
            passed = seen["headers"].keys() & {"x-api-key", "authorization", "cookie"}
            assert passed == {name.lower() for name in forward}


@pytest.mark.parametrize("store", [None, "memory"])
async def test_a_bridge_that_does_not_authenticate_leaves_that_to_the_agent(keys, store):
    async with running(witness, api_keys=keys) as upstream, running(upstream.url, store=store) as bridge:
        assert (await card_of(bridge))["securitySchemes"] == (await card_of(upstream))["securitySchemes"]
        for dialect in DIALECTS:
            assert (await who(bridge, dialect, BOB))["name"] == "bob"
        async with client(bridge, headers=ALICE) as alice, client(bridge, headers=BOB) as bob, client(bridge) as nobody:
            task = await alice.send("ask")
            with pytest.raises(e.TaskNotFoundError):
                await bob.get(task.id)
            with pytest.raises((e.UnauthenticatedError, e.TaskNotFoundError)):
                await nobody.get(task.id)
            with pytest.raises(e.UnauthenticatedError):
                await nobody.send("hello")
            assert texts(await alice.send("this one", task=task)) == ["this one"]


@pytest.mark.parametrize("dialect", ["1.0", "grpc"])
@pytest.mark.slow
async def test_a_bridge_fetches_and_refreshes_its_own_token(issuer, dialect):
    issuer.lifetime = 4
    options = {
        "upstream_token_url": f"{issuer.url}/token",
        "upstream_client_id": "bridge:1",
        "upstream_client_secret": "s3cret+",
        "upstream_scope": "use",
    }
    async with (
        running(witness, require_scopes={"*": "use"}, **issuer.options) as upstream,
        running(upstream.url, dialect=dialect, **options) as bridge,
    ):
        first = await who(bridge, headers={"authorization": "Bearer the-callers"})
        assert first["name"] == "bridge:1"
        assert "securitySchemes" not in await card_of(bridge)

        async def renewed():
            return (await who(bridge))["headers"]["authorization"] != first["headers"]["authorization"]

        await eventually(renewed)


async def test_the_card_asks_for_both_the_bridges_credentials_and_the_agents(keys, issuer):
    options = {"store": "memory", "api_keys": keys, "forward_headers": ["authorization"]}
    async with running(witness, **issuer.options) as upstream, running(upstream.url, **options) as bridge:
        assert (await card_of(bridge, {}))["security"] == [{"apiKey": [], "bearer": []}]
        assert (await who(bridge, headers=ALICE | issuer.bearer("carol")))["name"] == "carol"


async def test_two_callers_who_choose_one_context_do_not_share_the_agents(keys):
    async with running(witness) as upstream, running(upstream.url, store="memory", api_keys=keys) as bridge:
        seen = []
        for headers in (ALICE, BOB, ALICE):
            async with client(bridge, headers=headers) as calls:
                seen.append(texts(await calls.send("related", context_id="shared"))[0].split(" in "))
    assert [count for count, _ in seen] == ["0", "0", "1"]
    assert seen[0][1] == seen[2][1] != seen[1][1]


async def test_a_storeless_bridge_keeps_a_named_reply_from_other_callers(keys):
    @agent(lazy_task=True)
    async def replier(turn):
        await turn.reply(f"for {turn.caller.name}")

    async with running(replier, api_keys=keys) as upstream, running(upstream.url) as bridge:
        async with client(bridge, "0.1", ALICE) as alice:
            await alice.service.send_message(request("secret"), alice.call(new_task_id="t1"))
            assert (await alice.get("t1")).status.message.parts[0].text == "for alice"
        for headers, refusal in ((BOB, e.TaskNotFoundError), ({}, e.UnauthenticatedError)):
            async with client(bridge, "0.1", headers) as other:
                with pytest.raises(refusal):
                    await other.get("t1")


async def test_a_storeless_bridge_keeps_apart_two_callers_tasks_of_one_name(keys):
    go = asyncio.Event()

    @agent()
    async def teller(turn):
        await turn.add_artifact(f"early for {turn.caller.name}")
        await go.wait()
        await turn.add_artifact(f"late for {turn.caller.name}")

    async with (
        running(teller, api_keys=keys) as upstream,
        running(upstream.url, dialect="0.1") as bridge,
        client(upstream, "0.1", BOB) as directly,
        client(bridge, "0.1", ALICE) as alice,
        client(bridge, headers=BOB) as bob,
        aclosing(alice.service.send_streaming_message(request("hi"), alice.call(new_task_id="t1"))) as hers,
    ):
        await anext(hers)
        await anext(same := directly.service.send_streaming_message(request("hi"), directly.call(new_task_id="t1")))
        async with aclosing(same):
            events = [await anext(following := bob.subscribe("t1"))]
            await asyncio.sleep(0.1)
            go.set()
            events += [event async for event in following]
    assert state(events[-1]) == t.TASK_STATE_COMPLETED
    assert texts(*events) == ["early for bob", "late for bob"]

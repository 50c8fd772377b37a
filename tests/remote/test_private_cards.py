"""What one caller's credentials show of an agent is that caller's alone."""

import asyncio
import json

import pytest
from aiohttp import web

from a2a_grpc import errors as e
from tests.support.calls import client, eventually, running, texts
from tests.support.operating import CARD, fetch
from tests.support.scripted import old_task, scripted

GOOD = {"authorization": "Bearer good"}
BAD = {"authorization": "Bearer bad"}


def members_only(agent):
    agent.card["description"] = "for members"
    agent.methods["message/send"] = lambda params: old_task("completed", "done")
    agent.gate = lambda r: None if r.headers.get("authorization") == GOOD["authorization"] else web.Response(status=401)


async def published(bridge):
    return "".join([(await fetch(bridge.url + path)).text for path in (CARD, "/.well-known/agents.json")])


@pytest.mark.parametrize("store", [None, "memory"])
async def test_a_card_that_a_member_was_the_first_to_read_is_not_shown_to_strangers(store):
    async with scripted("0.3") as agent:
        agent.gate = lambda r: web.Response(status=503)  # So that the bridge's own first look finds nothing.
        async with running(agent.url, store=store) as bridge, client(bridge, headers=GOOD) as member:
            assert (await fetch(bridge.url + CARD)).status == 503
            members_only(agent)
            assert texts(await member.send("hi")) == ["done"]
            assert "for members" not in await published(bridge)


async def test_a_card_that_says_more_to_members_is_published_as_strangers_see_it():
    async with scripted("0.3") as agent:
        members_only(agent)
        check = agent.gate
        public = agent.card | {"description": "for all"}
        agent.gate = lambda r: web.json_response(public) if r.method == "GET" and check(r) is not None else check(r)
        async with running(agent.url) as bridge, client(bridge, headers=GOOD) as member:
            assert texts(await member.send("hi")) == ["done"]
            shown = await published(bridge)
    assert "for all" in shown and "for members" not in shown


async def test_a_card_that_stops_being_public_stops_being_published():
    async with scripted("0.3") as agent:
        agent.card["description"] = "for members"
        async with running(agent.url, card_refresh=0.05) as bridge:
            assert json.loads((await fetch(bridge.url + CARD)).text)["description"] == "for members"
            members_only(agent)

            async def is_hidden():
                return "for members" not in await published(bridge)

            assert await eventually(is_hidden)


@pytest.mark.parametrize("store", [None, "memory"])
@pytest.mark.parametrize("order", [(BAD, GOOD), (GOOD, BAD)], ids=["bad first", "good first"])
async def test_callers_who_arrive_together_each_get_their_own_result(order, store):
    async with scripted("0.3") as agent:
        members_only(agent)
        async with (
            running(agent.url, store=store) as bridge,
            client(bridge, headers=order[0]) as first,
            client(bridge, headers=order[1]) as second,
        ):
            results = await asyncio.gather(first.send("hi"), second.send("hi"), return_exceptions=True)
    assert texts(results[order.index(GOOD)]) == ["done"]
    assert isinstance(results[order.index(BAD)], e.UnauthenticatedError)

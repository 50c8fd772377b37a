"""Where an agent's card is looked for, and how it is asked for."""

from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from aiohttp import web

from a2a_grpc import Call
from a2a_grpc import errors as e
from a2a_grpc_bridge.remote.cards.fetching import CardFetcher
from a2a_grpc_bridge.remote.http.peer import HttpPeer
from a2a_grpc_bridge.remote.urls import exact_url
from tests.support.calls import client, eventually, running
from tests.support.security import CARD, card_of, mock

DOCUMENT = {"name": "Trains", "skills": []}
QUERY = "?q=a%2fb%3A+c&&flag&x=%7E"
NO_TASK = {"jsonrpc": "2.0", "id": 1, "error": {"code": -32001, "message": "not found"}}


@asynccontextmanager
async def fetching(answer, path=""):
    async def handle(request):
        return answer(request)

    peer = HttpPeer(10_000)
    async with mock(handle) as url:
        fetcher = CardFetcher(peer, exact_url(url + path))

        async def fetch(**headers):
            return (await fetcher.fetch(Call(headers=headers)))[1]

        try:
            yield fetch
        finally:
            await peer.close()


@pytest.mark.parametrize("query", ["", QUERY])
@pytest.mark.parametrize(
    ("given", "served"),
    [
        ("/", CARD),
        ("/", "/"),
        ("/", "/v1/card"),
        ("/", "/a2a/v1/card"),
        ("/a2a", "/a2a/v1/card"),
        ("/a2a/v1/", "/a2a/v1/card"),
        ("/a2a/v1/card", "/a2a/v1/card"),
        ("/engines/7", "/engines/7/a2a/v1/card"),
        ("/rpc", "/.well-known/agent.json"),
        ("/about/", "/about/"),
        ("/cards/trains.json", "/cards/trains.json"),
        ("/arn%3aaws%2Fx%7E/invocations/", f"/arn%3aaws%2Fx%7E/invocations{CARD}"),
    ],
)
async def test_the_card_is_found_with_the_path_and_query_as_they_were_written(given, served, query):
    def answer(request):
        return web.json_response(DOCUMENT) if request.raw_path == served + query else web.Response(status=404)

    async with fetching(answer, given + query) as fetch:
        assert await fetch() == DOCUMENT


async def test_an_agents_own_card_comes_before_its_hosts():
    def answer(request):
        found = request.path in (CARD, "/trains/v1/card")
        return web.json_response(DOCUMENT | {"name": request.path}, status=200 if found else 404)

    async with fetching(answer, "/trains") as fetch:
        assert (await fetch())["name"] == "/trains/v1/card"


async def test_a_redirect_keeps_its_bytes():
    def answer(request):
        if request.raw_path == "/a%2fb" + QUERY:
            return web.json_response(DOCUMENT)
        return web.Response(status=307, headers={"location": "/a%2fb" + QUERY})

    async with fetching(answer) as fetch:
        assert await fetch() == DOCUMENT


@pytest.mark.parametrize(("status", "asked"), [(200, ["1.0"]), (400, ["1.0", None]), (500, ["1.0", None])])
async def test_the_card_is_asked_for_as_10_and_then_with_no_version(status, asked):
    versions = []

    def answer(request):
        versions.append(request.headers.get("a2a-version"))
        return web.json_response(DOCUMENT, status=status if versions[-1] else 200)

    async with fetching(answer) as fetch:
        assert (await fetch(), versions) == (DOCUMENT, asked)


@pytest.mark.parametrize(
    ("response", "kind"),
    [
        ({"status": 402}, e.PaymentRequiredError),
        ({"status": 429}, e.ResourceExhaustedError),
        ({"text": " " * 20_000}, e.ResourceExhaustedError),
    ],
)
async def test_a_refusal_is_not_taken_for_the_lack_of_a_card(response, kind):
    async with fetching(lambda request: web.Response(**response if request.path == CARD else {"status": 404})) as fetch:
        with pytest.raises(kind):
            await fetch()


def tagged(agent, request):
    """Its ETag is the card's version, the same for every caller, as the specification allows."""
    etag = f'"{agent.version}"'
    agent.statuses.append(304 if request.headers.get("if-none-match") == etag else 200)
    if agent.statuses[-1] == 304:
        return web.Response(status=304)
    name = request.headers.get("authorization", "Public")
    return web.json_response(DOCUMENT | {"name": name, "version": agent.version}, headers={"etag": etag})


async def test_a_card_is_kept_only_for_the_credentials_that_got_it():
    agent = SimpleNamespace(version="1", statuses=[])
    async with fetching(lambda request: tagged(agent, request)) as fetch:
        cards = [await fetch(authorization="Ann"), await fetch(authorization="Ann"), await fetch()]
    assert ([card["name"] for card in cards], agent.statuses) == (["Ann", "Ann", "Public"], [200, 304, 200])


async def test_a_bridge_refreshes_the_card_with_its_etag():
    agent = SimpleNamespace(version="1", statuses=[])

    async def handle(request):
        return tagged(agent, request) if request.path == CARD else web.json_response(NO_TASK)

    async def has_changed():
        return (await card_of(bridge))["version"] == "2"

    async with mock(handle) as url, running(url, card_refresh=0.02) as bridge:
        await eventually(lambda: agent.statuses.count(304) > 1)
        assert (await card_of(bridge))["version"] == "1"
        agent.version = "2"
        await eventually(has_changed)
    assert agent.statuses.count(200) == 2


async def test_the_header_of_a_scheme_in_another_shape_is_declared_and_forwarded():
    scheme = {"type": "apiKey", "in_": "header", "name": "X-Pay"}
    document = DOCUMENT | {"securitySchemes": {"pay": scheme}, "securityRequirements": [{"pay": []}]}
    seen = []

    async def handle(request):
        seen.append(request.headers.get("x-pay"))
        return web.json_response(document if request.path == CARD else NO_TASK)

    async with mock(handle) as url, running(url) as bridge, client(bridge, headers={"x-pay": "coin"}) as calls:
        assert (await card_of(bridge))["securityRequirements"] == [{"schemes": {"pay": {}}}]
        with pytest.raises(e.TaskNotFoundError):
            await calls.get("any")
    assert seen[-1] == "coin"


async def test_a_bridge_keeps_the_addresses_bytes_for_the_card_and_for_calls():
    base = "/arn%3aaws%2Fx/invocations"
    seen = set()

    async def handle(request):
        seen.add(request.raw_path)
        return web.json_response(DOCUMENT if request.path.endswith(CARD) else NO_TASK)

    async with mock(handle) as url, running(f"{url}{base}/{QUERY}") as bridge, client(bridge) as calls:
        with pytest.raises(e.TaskNotFoundError):
            await calls.get("any")
    assert seen == {base + CARD + QUERY, f"{base}/{QUERY}"}

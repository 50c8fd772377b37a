"""A bridge's own key or token: how it is asked for, and what happens when it is refused."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from a2a_grpc import Caller
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc_bridge import ClientCredentials, connect
from a2a_grpc_bridge.security import slowing
from tests.support.calls import client, collect, eventually, running, state, texts
from tests.support.operating import fetch
from tests.support.security import ALICE, BOB, mock, witness

STORES = pytest.mark.parametrize("store", [None, "memory"])
STALE = "the agent refuses the bridge's own credentials"


@pytest.fixture(autouse=True)
def no_slowing(monkeypatch):
    monkeypatch.setattr(slowing, "FREE_FAILURES", 1000)


class Tokens:
    """A token endpoint, and the agent's check of what it gave."""

    def __init__(self):
        self.forms = []
        self.good = set()
        self.status = 200
        self.are_accepted = True

    async def grant(self, request):
        if self.status != 200:
            return web.Response(status=self.status, text=await request.text())
        self.forms.append(dict(await request.post()) | {"header": request.headers.get("authorization")})
        token = f"token-{len(self.forms)}"
        self.good.add(f"Bearer {token}")
        return web.json_response({"access_token": token, "token_type": "Bearer", "expires_in": "86400"})

    def check(self, call):
        return Caller("bridge") if self.are_accepted and call.headers.get("authorization") in self.good else None


@asynccontextmanager
async def issuing():
    tokens = Tokens()
    async with mock(tokens.grant) as url, running(witness, authenticate=tokens.check) as tokens.agent:
        tokens.options = {"upstream_token_url": url, "upstream_client_id": "me", "upstream_client_secret": "s3 cret"}
        yield tokens


async def readiness(server):
    return (await fetch(f"{server.url}/readyz")).status


async def becomes(status, server):
    async def has_it():
        return await readiness(server) == status

    await eventually(has_it)


@STORES
@pytest.mark.parametrize("over", ["1.0", "grpc"])
async def test_a_stale_key_makes_the_bridge_unavailable_and_is_logged(keys, store, over, caplog):
    async with (
        running(witness, api_keys=keys) as upstream,
        running(upstream.url, dialect=over, store=store, upstream_headers={"X-API-Key": "stale-key"}) as bridge,
    ):
        await eventually(lambda: STALE in caplog.text)
        for dialect, headers in (("grpc", {}), ("0.3", BOB), ("http+json", {"authorization": "Bearer theirs"})):
            async with client(bridge, dialect, headers) as calls:
                with pytest.raises(e.UnavailableError, match=STALE):
                    await calls.send("hello")
                with pytest.raises(e.UnavailableError, match=STALE):
                    await collect(calls.stream("hello"))
        assert await readiness(bridge) == 503
    assert "stale-key" not in caplog.text


async def test_a_key_that_is_revoked_while_nobody_calls_ends_readiness_until_it_is_good_again():
    known = {"one": Caller("bridge")}
    async with (
        running(witness, authenticate=lambda call: known.get(call.headers.get("x-token"))) as upstream,
        running(upstream.url, upstream_headers={"X-Token": "one"}, card_refresh="50ms") as bridge,
    ):
        await becomes(200, bridge)
        revoked = known.pop("one")
        await becomes(503, bridge)
        known["one"] = revoked
        await becomes(200, bridge)


async def test_a_callers_own_missing_or_wrong_key_stays_its_own_fault(keys):
    async with (
        running(witness, api_keys=keys) as upstream,
        running(upstream.url, upstream_headers={"X-Team": "a", "X-Gateway-Token": "b"}) as bridge,
    ):
        for headers in ({}, {"x-api-key": "wrong"}):
            async with client(bridge, headers=headers) as calls:
                with pytest.raises(e.UnauthenticatedError):
                    await calls.send("hello")
        assert await readiness(bridge) == 200


async def test_an_agent_that_refuses_requests_with_no_caller_is_still_ready(keys):
    def by_header(call):
        return Caller(call.headers["x-caller"]) if "x-caller" in call.headers else None

    options = {"api_keys": keys, "store": "memory", "caller_header": "X-Caller", "upstream_headers": {"X-Token": "a"}}
    async with running(witness, authenticate=by_header) as upstream, running(upstream.url, **options) as bridge:
        await becomes(200, bridge)
        async with client(bridge, headers=ALICE) as calls:
            assert texts(await calls.send("hello")) == ["hello"]


@STORES
async def test_a_refused_token_is_replaced_once_for_all_who_were_calling(store):
    async with issuing() as tokens, running(tokens.agent.url, store=store, **tokens.options) as bridge:
        await becomes(200, bridge)
        async with client(bridge) as calls:
            for grants, send in enumerate((calls.send, calls.start, lambda text: collect(calls.stream(text))), 2):
                tokens.good.clear()
                await asyncio.gather(*(send("hello") for _ in range(3)))
                assert len(tokens.forms) == grants
                assert texts(await calls.send("hello")) == ["hello"]


async def test_tokens_that_are_all_refused_are_not_fetched_for_each_call():
    async with issuing() as tokens, running(tokens.agent.url, **tokens.options) as bridge, client(bridge) as calls:
        await calls.send("hello")
        tokens.are_accepted = False
        for _ in range(2):
            with pytest.raises(e.UnavailableError, match=STALE):
                await calls.send("hello")
        assert await readiness(bridge) == 503
        assert len(tokens.forms) <= 3


@pytest.mark.parametrize("status", [400, 401, 500])
async def test_a_failing_token_endpoint_makes_the_bridge_unavailable_until_it_recovers(status, caplog):
    async with issuing() as tokens:
        options = tokens.options | {"upstream_client_auth": "client_secret_post"}
        async with running(tokens.agent.url, **options) as bridge, client(bridge, "1.0") as calls:
            await calls.send("hello")
            tokens.good.clear()
            tokens.status = status
            with pytest.raises(e.UnavailableError, match="token endpoint") as caught:
                await calls.send("hello")
            await becomes(503, bridge)
            assert "token endpoint" in caplog.text
            assert "s3+cret" not in caplog.text + str(caught.value)
            tokens.status = 200
            assert texts(await calls.send("hello")) == ["hello"]
            await becomes(200, bridge)


async def test_a_token_is_asked_for_as_auth0_wants():
    asked = {"audience": "https://agent.example/a&b", "resource": "https://agent.example"}
    options = {f"upstream_{name}": value for name, value in asked.items()}
    async with issuing() as tokens:
        options |= tokens.options | {"upstream_client_auth": "client_secret_post"}
        async with running(tokens.agent.url, **options) as bridge:
            await becomes(200, bridge)
    in_form = {"grant_type": "client_credentials", "client_id": "me", "client_secret": "s3 cret", "header": None}
    assert tokens.forms == [asked | in_form]


async def test_a_client_replaces_a_refused_token_and_is_then_told_of_the_refusal():
    async with issuing() as tokens:
        credentials = ClientCredentials(tokens.options["upstream_token_url"], "me", "secret")
        async with connect(tokens.agent.url, credentials=credentials) as agent:
            await agent.send("hello")
            tokens.good.clear()
            assert (await agent.send("again")).text == "again"
            tokens.are_accepted = False
            with pytest.raises(e.UnauthenticatedError):
                await agent.send("hello")


@pytest.mark.slow
async def test_a_stream_goes_on_when_the_bridges_token_expires(issuer):
    issuer.lifetime = 2
    options = {"upstream_client_id": "bridge:1", "upstream_client_secret": "s3cret+"}
    async with (
        running(witness, **issuer.options) as upstream,
        running(upstream.url, upstream_token_url=f"{issuer.url}/token", **options) as bridge,
        client(bridge) as calls,
    ):
        events = await collect(calls.stream("tick 25"))
    assert state(events[-1]) == t.TASK_STATE_COMPLETED
    assert len("".join(texts(*events)).split()) == 25

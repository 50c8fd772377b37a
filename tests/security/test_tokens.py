"""Bearer tokens, against an issuer on loopback."""

import asyncio
import time

import jwt
import pytest

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc_bridge import ClientCredentials
from a2a_grpc_bridge.security import bearer
from tests.support.calls import client, collect, eventually, running, state
from tests.support.security import AUDIENCE, DIALECTS, Issuer, Key, card_of, who, witness

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def quick_refetch(monkeypatch):
    monkeypatch.setattr(bearer, "_REFETCH_AFTER", 0.05)


async def accepted(server, headers):
    try:
        return bool(await who(server, headers=headers))
    except e.UnauthenticatedError:
        return False


@pytest.mark.parametrize("algorithm", ["RS256", "PS256", "ES256", "EdDSA"])
async def test_a_token_names_its_caller_and_scopes(issuer, algorithm):
    issuer.keys.append(Key(algorithm, "two"))
    async with running(witness, **issuer.options) as server:
        for claims in ({"scope": "a b"}, {"scp": ["a", "b"], "aud": ["other", AUDIENCE]}):
            seen = await who(server, headers={"authorization": f"bearer  {issuer.token(**claims)}"})
            assert (seen["name"], seen["scheme"], seen["scopes"]) == ("alice", issuer.url, ["a", "b"])
    assert issuer.fetches == 1


async def test_a_token_is_refused_for_each_thing_that_is_wrong_with_it(issuer):
    now = int(time.time())
    claims = {"iss": issuer.url, "aud": AUDIENCE, "sub": "alice", "exp": now + 600}
    header, _, signature = issuer.token().split(".")
    cases = [
        (issuer.token(iss="someone-else"), "issuer"),
        (issuer.token(iss=issuer.url[:-1]), "issuer"),
        (issuer.token(aud="other"), "Audience"),
        (issuer.token(aud=None), "aud"),
        (issuer.token(exp=None), "exp"),
        (issuer.token(exp="soon"), "exp"),
        (issuer.token(exp=now - 1), "expired"),
        (issuer.token(nbf=now + 600), "not yet valid"),
        (issuer.token(iat=now + 7000, exp=now + 7200), "not yet valid"),
        (issuer.token(exp=now + 7200), "longer than the 3600 s allowed"),
        (issuer.token(exp=now + 7200, iat=None), "longer than the 3600 s allowed"),
        (issuer.token(None), "name no caller"),
        (issuer.token(scope=5), "not valid"),
        (issuer.token(key=Key()), "none of the issuer's keys"),
        (issuer.token(key=Key("EdDSA")), "none of the issuer's keys"),
        (issuer.token(key=Key(id="unknown")), "none of the issuer's keys"),
        (f"{header}.{issuer.token('bob').split('.')[1]}.{signature}", "none of the issuer's keys"),
        (jwt.encode(claims, None, "none"), "algorithm"),
        (jwt.encode(claims, issuer.keys[0].jwk["x"], "HS256", {"kid": "one"}), "algorithm"),
        ("a.b", "not valid"),
    ]
    async with running(witness, jwt_max_lifetime=3600, **issuer.options) as server:
        for token, cause in cases:
            with pytest.raises(e.UnauthenticatedError, match=cause):
                await who(server, headers={"authorization": f"Bearer {token}"})
        with pytest.raises(e.UnauthenticatedError, match="must hold a Bearer token"):
            await who(server, headers={"authorization": f"Basic {issuer.token()}"})
        assert await accepted(server, issuer.bearer(iat=now + 30))


async def test_only_the_chosen_algorithms_are_accepted(issuer):
    async with running(witness, jwt_algorithms="RS256", **issuer.options) as server:
        with pytest.raises(e.UnauthenticatedError, match="must be one of RS256"):
            await who(server, headers=issuer.bearer())


@pytest.mark.parametrize("new_id", ["two", "one", ""])
async def test_a_new_key_works_at_once_and_the_one_it_replaces_stops(issuer, new_id):
    async with running(witness, **issuer.options) as server:
        old = issuer.bearer()
        assert await accepted(server, old)
        issuer.keys = [Key(id=new_id)]
        assert await accepted(server, issuer.bearer())
        assert not await accepted(server, old)


async def test_a_withdrawn_key_stops_working_even_for_a_token_already_seen(issuer, monkeypatch):
    monkeypatch.setattr(bearer, "_KEYS_LAST", 0.1)
    async with running(witness, **issuer.options) as server:
        headers = issuer.bearer()
        assert await accepted(server, headers)
        issuer.keys = []
        await asyncio.sleep(0.3)
        assert not await accepted(server, headers)


async def test_tokens_with_unknown_keys_share_fetches(issuer, monkeypatch):
    monkeypatch.setattr(bearer, "_REFETCH_AFTER", 0.5)
    tokens = [issuer.bearer(key=Key(id=str(index))) for index in range(30)]
    async with running(witness, **issuer.options) as server:
        began = time.monotonic()
        assert not any(await asyncio.gather(*(accepted(server, headers) for headers in tokens)))
        assert issuer.fetches <= 1 + (time.monotonic() - began) / 0.5


async def test_an_issuer_that_is_down_is_not_the_callers_fault_and_known_keys_stay(issuer, monkeypatch):
    monkeypatch.setattr(bearer, "_KEYS_LAST", 0)
    issuer.up = False
    async with running(witness, **issuer.options) as server:
        with pytest.raises(e.UnavailableError, match="keys cannot be fetched"):
            await who(server, headers=issuer.bearer())
        issuer.up = True
        assert await accepted(server, issuer.bearer())
        issuer.up = False
        for name in ("bob", "carol"):
            assert await accepted(server, issuer.bearer(name))


async def test_keys_can_be_named_without_discovery(issuer):
    options = {"jwt_issuer": "urn:us", "jwt_audience": AUDIENCE}
    async with running(witness, jwks_url=f"{issuer.url}/keys", **options) as server:
        assert await accepted(server, issuer.bearer(iss="urn:us"))
        declared = (await card_of(server))["securitySchemes"]
    assert declared == {"bearer": {"httpAuthSecurityScheme": {"scheme": "bearer", "bearerFormat": "JWT"}}}
    for wrong, cause in ((options, "give jwks_url"), ({"jwt_issuer": issuer.url}, "need both")):
        with pytest.raises(e.SetupError, match=cause):
            async with running(witness, **wrong):
                pass


async def test_discovery_must_be_trusted_and_name_the_issuer_and_keep_to_https(authority, issuer, caplog):
    async with Issuer.running(authority.server_context()) as secure:
        issuer.keys = secure.keys
        async with running(witness, **secure.options) as server:
            with pytest.raises(e.UnavailableError):
                await who(server, headers=secure.bearer())
        async with running(witness, jwks_ca=authority.path, **secure.options) as server:
            for wrong in ({"issuer": f"{secure.url}/"}, {"jwks_uri": f"{issuer.url}/keys"}):
                secure.discovery = wrong
                with pytest.raises(e.UnavailableError):
                    await who(server, headers=secure.bearer())
            secure.discovery = {}
            assert await accepted(server, secure.bearer())
    for cause in ("certificate verify failed", "jwt_issuer must be exactly that", "not an https URL"):
        assert cause in caplog.text


async def test_a_stream_ends_when_its_token_expires_and_its_task_goes_on(front, issuer):
    async def outlast(dialect, headers):
        events = []
        async with client(server, dialect, headers) as calls:
            with pytest.raises(e.UnauthenticatedError, match="have expired; subscribe again"):
                async for event in calls.stream("slow"):
                    events.append(event)
            with pytest.raises(e.UnauthenticatedError, match="expired"):
                await collect(calls.stream("slow"))
        return events[0].task.id or events[0].status_update.task_id

    async with front(**issuer.options) as server, client(server, headers=issuer.bearer()) as renewed:
        await renewed.send("hello")
        brief = issuer.bearer(exp=time.time() + 3)
        for id in await asyncio.gather(*(outlast(dialect, brief) for dialect in DIALECTS)):
            assert state(await renewed.get(id)) == t.TASK_STATE_WORKING


async def test_client_credentials_are_fetched_once_and_renewed_before_they_expire(issuer):
    issuer.lifetime = 4
    credentials = ClientCredentials(f"{issuer.url}/token", "bridge:1", "s3cret+", scope="a b")
    first, *rest = await asyncio.gather(*(credentials() for _ in range(10)))
    assert (rest, issuer.grants) == ([first] * 9, 1)
    issuer.lifetime = 600

    async def renewed():
        return (headers := await credentials()) != first and headers

    async with running(witness, **issuer.options) as server:
        seen = await who(server, headers=await eventually(renewed))
    assert (seen["name"], seen["scopes"], issuer.grants) == ("bridge:1", ["a", "b"], 2)


async def test_a_token_is_used_while_it_lasts_if_its_endpoint_is_down(issuer):
    issuer.lifetime = 62
    credentials = ClientCredentials(f"{issuer.url}/token", "bridge:1", "s3cret+")
    first, issuer.up = await credentials(), False
    credentials._renew_at = 0
    for _ in range(3):
        assert await credentials() == first
        await asyncio.sleep(0.02)


async def test_a_refused_client_is_told_why_without_its_secret(issuer):
    credentials = ClientCredentials(f"{issuer.url}/token", "bridge:1", "wrong")
    with pytest.raises(e.UnauthenticatedError, match=r"^the token endpoint gave no token: invalid_client$"):
        await credentials()
    issuer.up = False
    with pytest.raises(e.UnavailableError, match="token endpoint cannot be reached"):
        await credentials()

"""API keys, hooks, scopes, and what the card says of them."""

import logging

import pytest

from a2a_grpc import Caller
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.values import text_of
from tests.support.calls import client, collect, running, state, texts
from tests.support.security import ALICE, BOB, DIALECTS, card_of, http, who, witness


def ways(card):
    return [sorted(requirement["schemes"]) for requirement in card.get("securityRequirements", [])]


def by_badge(call):
    if call.headers.get("x-badge") == "fired":
        raise e.PermissionDeniedError("that badge is withdrawn")
    return Caller(badge, scheme="badge") if (badge := call.headers.get("x-badge")) else None


async def by_badge_later(call):
    return by_badge(call)


by_badge_later.scheme = t.SecurityScheme(api_key_security_scheme={"location": "header", "name": "X-Badge"})


async def test_the_same_credentials_work_on_every_transport(front, keys, issuer):
    async with front(api_keys=keys, authenticate=by_badge, **issuer.options) as server:
        ids = set()
        for headers in (ALICE, issuer.bearer("alice"), {"x-badge": "alice"}):
            async with client(server, headers=headers) as calls:
                task = await calls.send("hello")
                # One name under another scheme is another caller.
                assert [listed.id for listed in (await calls.list()).tasks] == [task.id]
            ids.add(task.id)
            for dialect in DIALECTS:
                async with client(server, dialect, headers) as calls:
                    assert texts(await calls.get(task.id)) == ["hello"]
                    assert texts(*await collect(calls.stream("again"))) == ["again"]
        assert len(ids) == 3


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_an_executor_sees_its_caller_and_can_demand_a_scope(keys, dialect):
    async with running(witness, api_keys=keys, grant_scopes={"alice": "refunds read"}) as server:
        seen = await who(server, dialect, ALICE)
        assert (seen["name"], seen["scheme"], seen["scopes"]) == ("alice", "api-key", ["read", "refunds"])
        async with client(server, dialect, ALICE) as alice, client(server, dialect, BOB) as bob:
            assert texts(await alice.send("refund")) == ["refunded"]
            try:
                task = await bob.send("refund")
            except e.PermissionDeniedError as error:
                refusal = error.message
            else:  # A task that has been opened, as one that the caller names always is, is rejected.
                assert dialect == "0.1"
                assert state(task) in (t.TASK_STATE_REJECTED, t.TASK_STATE_FAILED)
                refusal = text_of(task.status.message.parts)
            assert refusal == "this request needs the scope refunds"


@pytest.mark.parametrize("key", ["key-of-alic", "KEY-OF-ALICE", "alice:key-of-alice", "alice", "clé"])
async def test_a_wrong_key_is_refused_and_never_logged(keys, key, caplog):
    caplog.set_level(logging.DEBUG, "a2a_grpc")
    async with running(witness, api_keys=keys) as server:
        status, headers, body = await http("GET", f"{server.url}/tasks", {"x-api-key": key})
    assert (status, headers["www-authenticate"]) == (401, "ApiKey")
    assert b"the API key is not valid" in body
    assert key not in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "alice:k:1",
        "\ufeffalice:k:1\r\n",
        "# callers\n\n  alice :\tk:1  \n\n",
        "alice:old\ralice:k:1\r",
        "alice:\u00a0k:1\u00a0\n",
    ],
)
async def test_a_key_file_is_read_as_people_save_it(tmp_path, text):
    (tmp_path / "keys").write_bytes(text.encode())
    async with running(witness, api_keys=tmp_path / "keys") as server:
        assert (await who(server, headers={"x-api-key": "k:1"}))["name"] == "alice"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no keys"),
        ("alice:a\nbob=s3cret", "line 2: write one name:key"),
        ("alice:", "line 1: write one name:key"),
        (":s3cret", "line 1: write one name:key"),
        ('alice:"s3cret"', "line 1: .*no spaces, quotes or comment"),
        ("alice:s3cret # hers", "line 1: .*no spaces, quotes or comment"),
        ("alice:s3cret\nbob:s3cret", "line 2: this key already belongs to another name"),
        ("name:key\nalice:s3cret", "line 1: .*heading"),
        ("alice:a\n\ufeffbob:s3cret", "line 2: .*invisible"),
    ],
)
async def test_a_mistake_in_the_key_file_names_the_line_and_not_the_key(tmp_path, text, cause):
    (tmp_path / "keys").write_bytes(text.encode())
    with pytest.raises(e.SetupError, match=cause) as refusal:
        async with running(witness, api_keys=tmp_path / "keys"):
            pass
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize("mark", ["#", " # ", ";", "//", "// "])
async def test_a_key_that_is_commented_out_does_not_work(tmp_path, mark):
    (tmp_path / "keys").write_text(f"{mark}alice:key-of-alice\nbob:key-of-bob\n")
    async with running(witness, api_keys=tmp_path / "keys") as server:
        with pytest.raises(e.UnauthenticatedError):
            await who(server, headers={"x-api-key": "key-of-alice"})


@pytest.mark.parametrize("hook", [by_badge, by_badge_later])
@pytest.mark.parametrize("dialect", ["grpc", "0.3"])
async def test_a_hook_names_the_caller_or_refuses(hook, dialect):
    async with running(witness, authenticate=hook) as server:
        assert (await who(server, dialect, {"x-badge": "carol"}))["name"] == "carol"
        with pytest.raises(e.UnauthenticatedError):
            await who(server, dialect)
        with pytest.raises(e.PermissionDeniedError, match="withdrawn"):
            await who(server, dialect, {"x-badge": "fired"})


@pytest.mark.parametrize(
    ("hook", "error"),
    [
        (lambda call: 1 / 0, e.InternalError),
        (lambda call: True, e.InternalError),
        (lambda call: False, e.UnauthenticatedError),
        (lambda call: Caller(), e.UnauthenticatedError),
        (lambda call: Caller("late", expires=1), e.UnauthenticatedError),
    ],
)
async def test_a_faulty_hook_lets_nobody_in(hook, error):
    async with running(witness, authenticate=hook) as server:
        for dialect in ("grpc", "1.0"):
            with pytest.raises(error):
                await who(server, dialect)


async def test_scopes_need_a_way_to_authenticate():
    with pytest.raises(e.SetupError, match="require_scopes needs a way to authenticate"):
        async with running(witness, require_scopes={"*": "a"}):
            pass


async def test_the_card_is_public_and_declares_each_way_in(front, keys, issuer):
    options = {"api_keys": keys, "authenticate": by_badge_later, "require_scopes": {"*": "use"}}
    async with front(**options, **issuer.options) as server:
        card, merged = await card_of(server), await card_of(server, {})
    discovery = f"{issuer.url}/.well-known/openid-configuration"
    assert card["securitySchemes"] == {
        "apiKey": {"apiKeySecurityScheme": {"location": "header", "name": "X-API-Key"}},
        "bearer": {"openIdConnectSecurityScheme": {"openIdConnectUrl": discovery}},
        "custom": {"apiKeySecurityScheme": {"location": "header", "name": "X-Badge"}},
    }
    assert merged["security"] == [{"apiKey": []}, {"bearer": ["use"]}, {"custom": []}]


@pytest.mark.parametrize(("hook", "declared"), [(None, ["apiKey"]), (by_badge, ["basic", "apiKey"])])
async def test_a_cards_own_schemes_stay_only_if_a_hook_enforces_them(front, keys, tmp_path, hook, declared):
    (tmp_path / "card.json").write_text(
        '{"name": "A", "securitySchemes": {"basic": {"type": "http", "scheme": "basic"}},'
        '"security": [{"basic": []}, {}], "skills": [{"id": "s", "security": [{"basic": []}]}]}'
    )
    async with front(card=tmp_path / "card.json", api_keys=keys, authenticate=hook) as server:
        card = await card_of(server)
    assert (set(card["securitySchemes"]), ways(card)) == (set(declared), [[name] for name in declared])
    assert ways(card["skills"][0]) == ([["basic"]] if hook else [])


async def test_an_open_server_declares_nothing(front):
    async with front() as server:
        assert (await card_of(server)).keys().isdisjoint({"securitySchemes", "securityRequirements"})

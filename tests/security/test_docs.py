"""Runs the examples of docs/security.md and docs/limits.md."""

import shutil

import pytest

from a2a_grpc import errors as e
from a2a_grpc import limits
from a2a_grpc_bridge.security import signing
from tests.support.calls import client, running, texts
from tests.support.docs import blocks
from tests.support.security import Issuer, Key, card_of, who, witness

PAGE = "docs/security.md"


@pytest.fixture
def example(tmp_path):
    """Saves the one TOML block that has a key, beside some files."""

    def save(key, files=(), issuer="", page=PAGE):
        (text,) = [block for block in blocks(page, "toml") if f"{key} = " in block]
        (tmp_path / "a2a.toml").write_text(text.replace("https://id.example.com", issuer))
        for name, source in dict(files).items():
            shutil.copy(source, tmp_path / name)
        return tmp_path / "a2a.toml"

    assert len(blocks(PAGE, "toml")) == 5, "each block needs a test"
    return save


async def test_the_lower_limits_apply(example):
    async with running(witness, config=example("max_rate", page="docs/limits.md")) as server, client(server) as calls:
        with pytest.raises(e.ResourceExhaustedError):
            await calls.send("x" * 4 * limits.MIB)


async def test_the_tls_example_names_a_certificates_holder(example, authority):
    files = dict(zip(("server.pem", "server.key"), authority.serving.values(), strict=True))
    async with running(witness, config=example("tls_cert", files | {"clients.pem": authority.path})) as server:
        assert (await who(server, tls=authority.trusted("grpc", authority.issue("a.example"))))["name"] == "a.example"


async def test_the_key_example_grants_a_scope(example, tmp_path):
    (keys,) = blocks(PAGE, "text")
    (tmp_path / "keys.txt").write_text(keys)
    async with running(witness, config=example("api_keys")) as server:
        assert (await who(server, headers={"x-api-key": keys.split(":")[-1].strip()}))["scopes"] == ["admin"]


async def test_the_bridge_example_gets_into_the_token_example(example, authority, monkeypatch):
    files = dict(zip(("bridge.pem", "bridge.key"), authority.issue("bridge.example"), strict=True))
    secure = authority.serving | {"tls_client_ca": authority.path, "jwks_ca": authority.path}
    async with (
        Issuer.running(authority.server_context()) as issuer,
        running(witness, config=example("jwt_issuer", issuer=issuer.url), **secure) as upstream,
    ):
        monkeypatch.setenv("A2A_GRPC_UPSTREAM_CLIENT_SECRET", "s3cret+")
        config = example("upstream_ca", files | {"agents.pem": authority.path}, issuer.url)
        async with running(upstream.url, config=config, upstream_client_id="bridge:1") as bridge:
            assert (await who(bridge))["scopes"] == ["agent"]


async def test_the_signing_example_verifies_and_signs_again(example, tmp_path):
    private, _ = Key(id="agent").files(tmp_path)
    Key(id="signing").files(tmp_path)
    async with (
        running(witness, signing_key=private) as upstream,
        running(upstream.url, config=example("signing_key")) as bridge,
    ):
        assert signing.TrustedKeys([tmp_path / "signing.pub"]).verify(await card_of(bridge))["name"] == "Café"


async def test_the_hook_example_lets_its_caller_into_the_shop_example(keys, tmp_path, monkeypatch):
    hook, executor = blocks(PAGE, "python")
    (tmp_path / "badges.py").write_text(hook)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("BADGE", "1234")
    exec(executor, module := {})
    async with running(module["shop"], authenticate="badges:check", api_keys=keys) as server:
        assert "custom" in (await card_of(server))["securitySchemes"]
        async with client(server, headers={"x-badge": "1234"}) as calls:
            assert texts(await calls.send("refund")) == ["Done, front-desk."]
        async with client(server, headers={"x-badge": "1", "x-api-key": "key-of-bob"}) as calls:
            assert texts(await calls.send("hello")) == ["Done, bob."]
            with pytest.raises(e.PermissionDeniedError, match="refunds"):
                await calls.send("refund")

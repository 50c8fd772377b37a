"""Card signatures, with the official Python and JavaScript SDKs on the other side."""

import asyncio
import copy
import json
import subprocess
import sysconfig
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
import jwt
import pytest
import rfc8785
from a2a.client import A2ACardResolver
from a2a.client.card_resolver import parse_agent_card
from a2a.utils.signing import InvalidSignaturesError, create_agent_card_signer, create_signature_verifier
from aiohttp import web
from google.protobuf.json_format import MessageToDict
from jwt.utils import base64url_encode

from a2a_grpc import Caller
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc_bridge import asgi_app, codec
from tests.support.calls import client, eventually, request, running, texts
from tests.support.peers import node_command, python_with
from tests.support.processes import Process, free_port
from tests.support.security import CARD, Key, card_of, http, mock, witness
from tests.support.wire import rpc

PLAIN = {
    "name": "Café",
    "description": "Un café ☕ 😀\u2028",
    "version": "1",
    "provider": {"organization": "Café"},
    "capabilities": {
        "streaming": False,
        "extensions": [
            {"uri": "urn:x", "params": {"n": 2, "big": 1e18, "tiny": 1e-7, "": "", "😀": 1, "\ufb33": None}}
        ],
    },
    "defaultInputModes": ["text/plain"],
    "defaultOutputModes": ["text/plain"],
    "skills": [{"id": "s", "name": "Café", "description": "café", "tags": ["café"]}],
}
SECURED = PLAIN | {
    "securitySchemes": {
        "key": {"apiKeySecurityScheme": {"location": "header", "name": "X-Key"}},
        "oauth": {"oauth2SecurityScheme": {"flows": {"clientCredentials": {"tokenUrl": "https://id.example/token"}}}},
    },
    "securityRequirements": [{"schemes": {"key": {}}}, {"schemes": {"oauth": {"list": ["use"]}}}],
}
cards = pytest.mark.parametrize("card", [PLAIN, SECURED], ids=["plain", "secured"])


async def javascript(**job):
    command = node_command(Path(__file__).with_name("signatures.mjs"))
    options = {"input": json.dumps(job).encode(), "stdout": subprocess.PIPE, "check": True, "timeout": 90}
    return json.loads((await asyncio.to_thread(subprocess.run, command, **options)).stdout)


def python_signed(card, key):
    sign = create_agent_card_signer(key.private_pem, {"alg": key.algorithm, "kid": "py", "typ": "JOSE"})
    return MessageToDict(sign(parse_agent_card(copy.deepcopy(card))))


def python_verify(document, key):
    create_signature_verifier(lambda *_: key.public_pem, [key.algorithm])(parse_agent_card(copy.deepcopy(document)))


@asynccontextmanager
async def bridged(document, **options):
    """A bridge to an agent that has this card and no tasks."""

    async def answer(request):
        missing = {"jsonrpc": "2.0", "id": 1, "error": {"code": -32001, "message": "not found"}}
        return web.json_response(document if request.path == CARD else missing)

    async with mock(answer) as url, running(url, **options) as bridge:
        yield bridge


async def refusal_of(document, **options):
    async with bridged(document, **options) as bridge, client(bridge) as calls:
        with pytest.raises(e.InvalidAgentResponseError) as refusal:
            await calls.send("hello")
        assert (await http("GET", f"{bridge.url}/readyz"))[0] == 503
        assert (await http("GET", bridge.url + CARD))[0] >= 500
    return refusal.value.message


@pytest.mark.parametrize(("card", "algorithm"), [(PLAIN, "ES256"), (SECURED, "RS256"), (SECURED, "EdDSA")])
async def test_our_signatures_verify_in_both_sdks_and_by_the_specification(tmp_path, keys, card, algorithm):
    key = Key(algorithm)
    (tmp_path / "card.json").write_text(json.dumps(card))
    options = {"api_keys": keys, "authenticate": lambda call: None} if card is SECURED else {}
    async with running(witness, card=tmp_path / "card.json", signing_key=key.files(tmp_path)[0], **options) as server:
        current, merged = await card_of(server), await card_of(server, {})
        assert ("url" in current, "url" in merged, "securitySchemes" in merged) == (False, True, card is SECURED)
        changed = current | {"name": "Cafe"}
        verdicts = await javascript(key=key.public_pem, url=server.url, documents=[current, merged, changed])
        assert verdicts == [True, True, True, False]
        async with httpx.AsyncClient(trust_env=False) as session:
            verify = create_signature_verifier(lambda *_: key.public_pem, [algorithm])
            assert (await A2ACardResolver(session, server.url).get_agent_card(signature_verifier=verify)).name == "Café"
    python_verify(current, key)
    python_verify(merged, key)
    with pytest.raises(InvalidSignaturesError):
        python_verify(changed, key)
    bare = json.loads(json.dumps(current), parse_int=float)
    signatures = bare.pop("signatures")
    payload = base64url_encode(rfc8785.dumps(bare)).decode()
    token = "{protected}.{payload}.{signature}".format(payload=payload, **signatures[1])
    assert jwt.PyJWS().decode_complete(token, key.public_pem, [algorithm])["header"]["typ"] == "JOSE"


@cards
@pytest.mark.slow
async def test_both_sdks_signatures_verify_here(tmp_path, card):
    key = Key()
    trusted = [key.files(tmp_path)[1]]
    signed = await javascript(key=key.private_pem, algorithm=key.algorithm, sign=card)
    for name, document in (signed | {"python": python_signed(card, key)}).items():
        async with bridged(document, trusted_keys=trusted) as bridge:
            published = await card_of(bridge)
        # The JavaScript SDK leaves the schemes of a parsed card unsigned, so they are not to be believed.
        schemes = card.get("securitySchemes", {}) if name in ("plain", "python") else {}
        assert (published["name"], published.get("securitySchemes", {}).keys()) == ("Café", schemes.keys())
        assert "no valid signature" in await refusal_of(document | {"name": "Cafe"}, trusted_keys=trusted)


async def test_one_signature_is_over_the_card_with_its_empty_required_fields(tmp_path):
    key = Key()
    async with bridged(SECURED, signing_key=key.files(tmp_path)[0]) as bridge:
        document = json.loads(json.dumps(await card_of(bridge)), parse_int=float)
    signatures = document.pop("signatures")
    document["provider"]["url"] = ""
    document["securitySchemes"]["oauth"]["oauth2SecurityScheme"]["flows"]["clientCredentials"]["scopes"] = {}
    payload = base64url_encode(rfc8785.dumps(document)).decode()
    token = "{protected}.{payload}.{signature}".format(payload=payload, **signatures[2])
    assert jwt.PyJWS().decode(token, key.public_pem, [key.algorithm]) == rfc8785.dumps(document)


@pytest.mark.slow
async def test_the_03_python_sdk_verifies_our_card_and_we_verify_its(tmp_path):
    key = Key()
    private, public = key.files(tmp_path)
    flow = {"authorizationUrl": "https://id.example/ask", "tokenUrl": "https://id.example/token", "pkceRequired": True}
    schemes = SECURED["securitySchemes"] | {
        "person": {"oauth2SecurityScheme": {"flows": {"authorizationCode": flow}}},
        "device": {"oauth2SecurityScheme": {"flows": {"deviceCode": {"tokenUrl": "https://id.example/token"}}}},
    }
    (tmp_path / "card.json").write_text(json.dumps(SECURED | {"securitySchemes": schemes}))
    options = {"card": tmp_path / "card.json", "authenticate": lambda call: Caller("ann")}
    async with running(witness, signing_key=private, **options) as server:
        ours = await card_of(server, {})
        extended = (await rpc(server, "agent/getAuthenticatedExtendedCard", {})).json["result"]
    job = {
        "packages": sysconfig.get_path("purelib"),
        "public": key.public_pem,
        "private": key.private_pem,
        "verify": [ours, extended, ours | {"url": "https://other.example"}],
        "sign": ours | {"signatures": None, "url": "/"},
    }
    command = [python_with("sdk03"), "-P", Path(__file__).with_name("signatures03.py")]
    result = json.loads(await asyncio.to_thread(subprocess.check_output, command, input=json.dumps(job).encode()))
    assert result["verdicts"] == [True, True, False]
    unsigned = {"supportedInterfaces": [{"url": "/"}], "securityRequirements": [{"schemes": {"person": {}}}]}
    async with bridged(result["signed"] | unsigned, trusted_keys=[public]) as bridge:
        published = await card_of(bridge)
    assert published["securitySchemes"]["key"] == schemes["key"]
    assert published["securityRequirements"] == SECURED["securityRequirements"]
    assert "no valid signature" in await refusal_of(result["signed"] | {"name": "Cafe"}, trusted_keys=[public])


async def test_each_signature_that_the_first_release_made_still_holds(tmp_path):
    saved = json.loads(Path(__file__).with_name("released_card.json").read_text(encoding="utf-8"))
    (tmp_path / "key.pem").write_text(saved["key"])
    for signature in saved["card"]["signatures"]:
        async with bridged(saved["card"] | {"signatures": [signature]}, trusted_keys=[tmp_path / "key.pem"]) as bridge:
            assert (await card_of(bridge))["name"] == "Café"


@pytest.mark.slow
async def test_a_javascript_agent_that_also_speaks_03_is_bridged_signed_or_not(tmp_path):
    private, public = Key().files(tmp_path)
    port = free_port()
    with Process([*node_command(Path(__file__).with_name("legacy_compat.mjs")), port, private]) as agent:
        agent.wait_for_port(port)
        for path, options in (("signed", {"trusted_keys": [public]}), ("both", {}), ("new", {})):
            async with running(f"http://127.0.0.1:{port}/{path}", **options) as bridge, client(bridge) as calls:
                reply = await calls.service.send_message(request("hello"), calls.call())
                assert (reply.message.parts[0].text, (await card_of(bridge))["name"]) == ("hello", "compat")


async def test_a_card_that_is_unsigned_or_signed_by_a_stranger_is_refused(tmp_path):
    trusted = [Key().files(tmp_path)[1]]
    assert await refusal_of(PLAIN, trusted_keys=trusted) == "the agent's card is not signed"
    unsecured = {"protected": base64url_encode(b'{"alg":"none"}').decode(), "signature": ""}
    odd = [unsecured, None, 5, {}, {"protected": 1, "signature": "é"}, {"protected": "é", "signature": []}]
    for document in (python_signed(PLAIN, Key()), PLAIN | {"signatures": odd}):
        assert "no valid signature" in await refusal_of(document, trusted_keys=trusted)


async def test_only_what_was_signed_is_believed(tmp_path):
    key = Key()
    private, public = key.files(tmp_path)
    async with bridged(SECURED, signing_key=private) as signer:
        ours = await card_of(signer, {})
    swapped = copy.deepcopy(ours)
    swapped["securitySchemes"]["key"]["apiKeySecurityScheme"]["name"] = "X-Other"
    added = python_signed(PLAIN, key) | {"supportsAuthenticatedExtendedCard": True, "default_input_modes": []}
    published = []
    for document in (ours, swapped, added):
        async with bridged(document, trusted_keys=[public]) as bridge:
            published.append(await card_of(bridge))
    assert published[0]["securitySchemes"] == SECURED["securitySchemes"]
    assert "securitySchemes" not in published[1]
    assert published[2]["defaultInputModes"] == ["text/plain"]
    assert "extendedAgentCard" not in published[2]["capabilities"]


@pytest.mark.parametrize("renews", [False, True])
async def test_a_bridge_drops_or_renews_the_signature_of_a_card_that_it_rewrites(tmp_path, renews):
    agents, bridges = Key(id="agent"), Key(id="bridge")
    private, public = agents.files(tmp_path)
    options = {"signing_key": bridges.files(tmp_path)[0], "signing_key_id": "ours"} if renews else {}
    async with (
        running(witness, signing_key=private) as upstream,
        running(upstream.url, trusted_keys=[public], **options) as bridge,
        client(bridge) as calls,
    ):
        assert texts(await calls.send("hello")) == ["hello"]
        extended = await calls.service.get_extended_agent_card(t.GetExtendedAgentCardRequest(), calls.call())
        published = await card_of(bridge), await card_of(bridge, {}), json.loads(json.dumps(codec.encode(extended)))
        assert await card_of(bridge) == published[0]
    for document in published:
        assert ("signatures" in document) == renews
        if renews:
            python_verify(document, bridges)
            assert jwt.get_unverified_header(document["signatures"][0]["protected"] + "..")["kid"] == "ours"
            with pytest.raises(InvalidSignaturesError):
                python_verify(document, agents)


async def test_the_extended_card_must_be_signed_too(tmp_path):
    key = Key()
    async with running(witness) as upstream:
        signed = python_signed(await card_of(upstream), key)

        async def answer(request):
            return web.json_response(signed)

        async with (
            mock(answer) as url,
            running(url, follow=True, trusted_keys=[key.files(tmp_path)[1]]) as bridge,
            client(bridge) as calls,
        ):
            with pytest.raises(e.InvalidAgentResponseError, match="not signed"):
                await calls.service.get_extended_agent_card(t.GetExtendedAgentCardRequest(), calls.call())


async def test_calls_stop_when_the_card_loses_its_signature(tmp_path):
    key = Key()
    document = python_signed(PLAIN, key)
    async with bridged(document, trusted_keys=[key.files(tmp_path)[1]], card_refresh=0.05) as bridge:
        await card_of(bridge)
        document["name"] = "Changed"

        async def unready():
            return (await http("GET", f"{bridge.url}/readyz"))[0] == 503

        await eventually(unready)
        assert (await card_of(bridge))["name"] == "Café"
        async with client(bridge) as calls:
            with pytest.raises(e.InvalidAgentResponseError, match="no valid signature"):
                await calls.get("any")


async def test_a_caller_cannot_choose_the_address_that_is_signed(tmp_path):
    private, _ = Key().files(tmp_path)
    async with running(witness, signing_key=private) as server:
        assert await card_of(server, {"host": "192.0.2.1:80"}) == await card_of(server, {})
    for options, expected in (({}, "needs public_url"), ({"public_url": "https://a.example"}, "https://a.example/")):
        async with (
            asgi_app(witness, store="memory", signing_key=private, **options) as app,
            httpx.AsyncClient(transport=httpx.ASGITransport(app)) as session,
        ):
            assert expected in (await session.get(f"http://localhost{CARD}")).text


async def test_trusted_keys_are_read_from_pem_or_a_jwks_as_people_save_them(tmp_path):
    key, other, path = Key(), Key("EdDSA"), tmp_path / "trusted"
    for_encryption = {"kty": "OKP", "crv": "X25519", "x": other.jwk["x"], "use": "enc"}
    for text in (
        f"# ours\n{other.public_pem}\n{key.public_pem}",
        "\ufeff" + key.public_pem.replace("\n", "\r\n"),
        "\ufeff" + json.dumps({"keys": [other.jwk, for_encryption, key.jwk]}, indent=2),
        json.dumps(key.jwk),
    ):
        path.write_bytes(text.encode())
        async with bridged(python_signed(PLAIN, key), trusted_keys=[path]) as bridge:
            assert (await card_of(bridge))["name"] == "Café"
    for option, text, cause in (
        ("trusted_keys", "", "neither PEM nor JSON"),
        ("trusted_keys", '{"keys": [],}', "neither PEM nor JSON.*column 1[23]"),
        ("trusted_keys", '{"keys": []}', "must hold only public"),
        ("trusted_keys", '{"keys": 5}', "must hold only public"),
        ("trusted_keys", '{"kty": "oct", "k": "c2VjcmV0"}', "must hold only public"),
        ("trusted_keys", key.private_pem, "must hold only public.*it has a private key"),
        ("trusted_keys", json.dumps(key.jwk | {"kty": "ec"}), "the key 'one', with kty 'ec', crv 'P-256', is of no"),
        ("signing_key", key.public_pem, "not an unencrypted RSA, EC or Ed25519 private key"),
    ):
        path.write_text(text)
        with pytest.raises(e.SetupError, match=cause):
            async with bridged(PLAIN, **{option: str(path)}):
                pass

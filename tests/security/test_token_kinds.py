"""Which of an issuer's tokens let a caller in, with claims as each provider documents them."""

import base64
import hashlib
import ssl

import jwt
import pytest

from a2a_grpc import errors as e
from tests.support.calls import running
from tests.support.security import AUDIENCE, http, who, witness

LOGOUT = {"http://schemas.openid.net/event/backchannel-logout": {}}


def bearer(issuer, media_type="JWT", **claims):
    key = issuer.keys[0]
    payload = jwt.decode(issuer.token(**claims), options={"verify_signature": False})
    token = jwt.encode(payload, key.private, key.algorithm, {"kid": key.id, "typ": media_type})
    return {"authorization": f"Bearer {token}"}


async def test_only_access_tokens_are_taken(issuer):
    refused = [
        ("ID token", {"nonce": "n"}),
        ("ID token", {"at_hash": "h", "scope": "openid"}),
        ("ID token", {"c_hash": "h"}),
        ("kind id", {"token_use": "id"}),
        ("kind id", {"typ": "ID"}),
        ("kind refresh", {"typ": "Refresh"}),
        ("logout", {"media_type": "logout+jwt"}),
        ("logout", {"events": LOGOUT}),
        ("secevent", {"media_type": "application/secevent+jwt"}),
        ("dpop", {"media_type": "dpop+jwt"}),
        ("DPoP", {"cnf": {"jkt": "thumbprint"}, "media_type": "at+jwt"}),
        ("DPoP", {"typ": "DPoP"}),
    ]
    taken = [
        {},
        {"media_type": None},
        {"media_type": "application/AT+JWT", "nonce": "n"},
        {"typ": "Bearer", "nonce": "n"},
        {"token_use": "access"},
    ]
    async with running(witness, **issuer.options) as server:
        for claims in taken:
            assert (await who(server, headers=bearer(issuer, **claims)))["name"] == "alice"
        for cause, claims in refused:
            with pytest.raises(e.UnauthenticatedError, match=cause):
                await who(server, headers=bearer(issuer, **claims))


async def test_a_token_that_is_bound_to_a_certificate_needs_that_certificate(issuer, authority):
    own = authority.issue("own.example")
    digest = hashlib.sha256(ssl.PEM_cert_to_DER_cert(own[0].read_text())).digest()
    headers = issuer.bearer(cnf={"x5t#S256": base64.urlsafe_b64encode(digest).decode().rstrip("=")})
    async with running(witness, tls_client_ca=authority.path, **authority.serving, **issuer.options) as server:
        for dialect in ("grpc", "1.0"):
            assert (await who(server, dialect, headers, authority.trusted(dialect, own)))["name"] == "alice"
            with pytest.raises(e.UnauthenticatedError, match="bound to a client certificate"):
                await who(server, dialect, headers, authority.trusted(dialect, authority.issue("other.example")))


@pytest.mark.parametrize(
    ("configured", "claims", "scopes"),
    [
        (None, {"roles": ["Agent.Call"]}, ["Agent.Call"]),
        (None, {"roles": ["Admin"], "scp": "read"}, ["read"]),
        ("scp,roles", {"roles": ["Admin"], "scp": "read"}, ["Admin", "read"]),
        ("scope", {"roles": ["Admin"]}, []),
        ("permissions", {"permissions": ["read:tasks"], "scope": "openid"}, ["read:tasks"]),
    ],
)
async def test_an_applications_roles_are_its_scopes_and_other_claims_can_be(issuer, configured, claims, scopes):
    async with running(witness, jwt_scope_claims=configured, **issuer.options) as server:
        assert (await who(server, headers=issuer.bearer(**claims)))["scopes"] == scopes


async def test_a_cognito_access_token_names_its_app_in_place_of_an_audience(issuer):
    cognito = {"aud": None, "token_use": "access", "client_id": "app-two", "scope": "agent/call"}
    async with running(witness, jwt_issuer=issuer.url, jwt_audience=["app-one", "app-two"]) as server:
        assert (await who(server, headers=issuer.bearer(**cognito)))["scopes"] == ["agent/call"]
        for wrong in ({"client_id": "another"}, {"token_use": None}, {"aud": "another"}, {"aud": [["app-two"]]}):
            with pytest.raises(e.UnauthenticatedError, match=r"(?i)aud"):
                await who(server, headers=issuer.bearer(**cognito | wrong))


@pytest.mark.parametrize("path", ["/", "/message:send", "/lf.a2a.v1.A2AService/SendMessage"])
async def test_a_refusal_has_the_challenge_of_rfc_6750(issuer, keys, path):
    send = {"message": {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "hi"}]}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": send} if path == "/" else send
    invalid = 'ApiKey, Bearer error="invalid_token", error_description='
    cases = [
        ({}, 401, "ApiKey, Bearer"),
        ({"x-api-key": "wrong"} | issuer.bearer(), 401, "ApiKey, Bearer"),
        (issuer.bearer(aud=None), 401, invalid + "\"the token is not valid: Token is missing the 'aud' claim\""),
        (issuer.bearer(scope="a"), 403, 'Bearer error="insufficient_scope", scope="a b"'),
        ({"x-api-key": "key-of-bob"}, 403, None),
    ]
    options = {"api_keys": keys, "jwt_issuer": issuer.url, "jwt_audience": AUDIENCE, "require_scopes": ["a", "b"]}
    async with running(witness, **options) as server:
        for headers, *expected in cases:
            status, replied, _ = await http("POST", server.url + path, headers | {"a2a-version": "1.0"}, json=body)
            assert [status, replied.get("www-authenticate")] == expected

"""TLS, mutual TLS, listening beyond loopback, and web pages."""

import datetime

import pytest
from cryptography.hazmat.primitives import serialization

from a2a_grpc import errors as e
from a2a_grpc_bridge import Server
from a2a_grpc_bridge.security.exposure import check_exposure
from a2a_grpc_bridge.settings import load_settings
from tests.support.calls import client, running
from tests.support.security import ALICE, CARD, DIALECTS, Authority, Key, card_of, http, who, witness

SEND = {"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hi"}]}}
PAGE = "https://app.example"


@pytest.fixture(scope="module")
def other_authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("other"))


async def test_tls_holds_on_both_listeners(front, authority, other_authority):
    async with front(**authority.serving) as server:
        for dialect in DIALECTS:
            assert await who(server, dialect, tls=authority.trusted(dialect))
        card = await card_of(server, tls=authority.trusted())
        assert {item["url"].rstrip("/") for item in card["supportedInterfaces"]} == {server.grpc, server.url}
        plain = Server(server.url.replace("https", "http"), server.grpc)
        for dialect in ("grpc", "1.0"):
            for target, tls in ((server, other_authority.trusted(dialect)), (plain, None)):
                with pytest.raises(e.UnavailableError):
                    await who(target, dialect, tls=tls)


async def test_mutual_tls_admits_only_the_authoritys_certificates_and_names_the_caller(
    front, authority, other_authority
):
    alice, bob = authority.issue("alice.example"), authority.issue("bob@example.com")
    expired = authority.issue("late.example", not_after=datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC))
    options = {"tls_client_ca": authority.path, "require_scopes": {"SendMessage": "send"}}
    async with front(**authority.serving, **options, grant_scopes={"alice.example": "send"}) as server:
        async with client(server, tls=authority.trusted("grpc", alice)) as calls:
            task = await calls.send("hello")
        for dialect in DIALECTS:
            async with client(server, dialect, tls=authority.trusted(dialect, alice)) as calls:
                assert (await calls.get(task.id)).id == task.id
            async with client(server, dialect, tls=authority.trusted(dialect, bob)) as calls:
                with pytest.raises(e.TaskNotFoundError):
                    await calls.get(task.id)
                with pytest.raises(e.PermissionDeniedError):
                    await calls.send("hello")
        for dialect in ("grpc", "1.0"):
            for holder in ((), other_authority.issue("alice.example"), expired):
                with pytest.raises(e.UnavailableError):
                    await who(server, dialect, tls=authority.trusted(dialect, holder))
        card = await card_of(server, {}, authority.trusted(holder=alice))
    assert (card["security"], card["securitySchemes"]["mutualTls"]["type"]) == ([{"mutualTls": []}], "mutualTLS")


async def test_a_certificate_with_no_alternative_name_is_known_by_its_common_name(authority):
    holder = authority.issue_bare("carol")
    async with running(witness, **authority.serving, tls_client_ca=authority.path) as server:
        for dialect in ("grpc", "1.0"):
            assert (await who(server, dialect, tls=authority.trusted(dialect, holder)))["name"] == "carol"


async def test_beside_another_scheme_a_certificate_is_needed_and_not_enough(authority, keys):
    proxy = authority.issue("proxy.example")
    async with running(witness, **authority.serving, tls_client_ca=authority.path, api_keys=keys) as server:
        for dialect in ("grpc", "1.0"):
            assert (await who(server, dialect, ALICE, authority.trusted(dialect, proxy)))["name"] == "alice"
            with pytest.raises(e.UnauthenticatedError):
                await who(server, dialect, tls=authority.trusted(dialect, proxy))
        card = await card_of(server, {}, authority.trusted(holder=proxy))
    assert card["security"] == [{"apiKey": [], "mutualTls": []}]


@pytest.mark.parametrize("route", ["1.0", "http+json", "grpc", "grpcs://"])
@pytest.mark.slow
async def test_a_bridge_checks_its_agents_certificate_and_shows_its_own(authority, other_authority, route):
    certificate, key = authority.issue("bridge.example")
    shown = {"upstream_cert": certificate, "upstream_key": key}
    async with running(witness, **authority.serving, tls_client_ca=authority.path) as upstream:
        address, dialect = (route + upstream.grpc, None) if route == "grpcs://" else (upstream.url, route)
        async with running(address, dialect=dialect, upstream_ca=authority.path, **shown) as bridge:
            seen = await who(bridge)
            assert (seen["name"], seen["scheme"]) == ("bridge.example", "certificate")
            assert "securitySchemes" not in await card_of(bridge)
        for wrong in (shown, shown | {"upstream_ca": other_authority.path}, {"upstream_ca": authority.path}):
            async with running(address, dialect=dialect, **wrong) as bridge:
                with pytest.raises(e.UnavailableError):
                    await who(bridge)


@pytest.mark.parametrize("scheme", ["https", "grpcs"])
async def test_a_bridge_refuses_a_certificate_for_another_name(authority, scheme):
    certificate, key = authority.issue("elsewhere.example")
    async with running(witness, tls_cert=certificate, tls_key=key) as upstream:
        address = upstream.url if scheme == "https" else f"grpcs://{upstream.grpc}"
        async with running(address, upstream_ca=authority.path) as bridge:
            with pytest.raises(e.UnavailableError):
                await who(bridge)


@pytest.mark.parametrize(
    "resave",
    [lambda text: text, lambda text: "\ufeff" + text.replace("\n", "\r\n"), lambda text: f"subject=Café\n{text}\n\n"],
)
async def test_pem_files_are_read_as_people_save_them_and_one_may_hold_the_key_too(authority, tmp_path, resave):
    both, ca = tmp_path / "both.pem", tmp_path / "ca.pem"
    both.write_bytes(resave("".join(path.read_text() for path in authority.serving.values())).encode())
    ca.write_bytes(resave(authority.path.read_text()).encode())
    holder = authority.issue("alice.example")
    async with running(witness, tls_cert=both, tls_client_ca=ca) as server:
        for dialect in ("grpc", "1.0"):
            assert (await who(server, dialect, tls=authority.trusted(dialect, holder)))["name"] == "alice.example"


async def test_a_mistake_in_tls_files_names_the_cause(authority, tmp_path):
    certificate, key = authority.serving.values()
    other, _ = Key().files(tmp_path)
    locked = tmp_path / "locked.key"
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    locked.write_bytes(Key().private.private_bytes(*form, serialization.BestAvailableEncryption(b"x")))
    for options, cause in [
        ({"tls_cert": tmp_path / "none.pem"}, "cannot read.*none.pem"),
        ({"tls_cert": certificate}, "not a PEM certificate and its key"),
        ({"tls_cert": key, "tls_key": certificate}, "not a PEM certificate and its key"),
        ({"tls_cert": certificate, "tls_key": other}, "not a PEM certificate and its key"),
        ({"tls_cert": certificate, "tls_key": locked}, "is encrypted"),
        (authority.serving | {"tls_client_ca": key}, "holds no PEM certificate"),
        ({"tls_client_ca": authority.path}, "need tls_cert"),
    ]:
        with pytest.raises(e.SetupError, match=cause):
            async with running(witness, **options):
                pass


@pytest.mark.parametrize("listener", ["grpc", "http"])
@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "192.0.2.1", "[::ffff:192.0.2.1]", "localhost.example"])
def test_listening_beyond_loopback_without_tls_or_authentication_must_be_asked_for(listener, host):
    def check(authenticates, **options):
        check_exposure(load_settings(**{listener: f"{host}:0"} | options), authenticates)

    for authenticates, options, cause in [
        (False, {}, "no TLS.*--allow-plaintext.* and no authentication.*--allow-anonymous"),
        (True, {}, r"has no TLS \([^)]*\)$"),
        (False, {"allow_anonymous": True}, "has no TLS"),
        (False, {"tls_cert": "a.pem"}, "has no authentication"),
        (False, {"allow_plaintext": True}, "has no authentication"),
    ]:
        with pytest.raises(e.SetupError, match=cause):
            check(authenticates, **options)
    check(True, tls_cert="a.pem")
    check(False, allow_plaintext=True, allow_anonymous=True)
    for loopback in ("localhost", "127.0.0.2", "[::1]"):
        check(False, **{listener: f"{loopback}:0"})


async def test_a_server_applies_that_rule_before_it_listens(monkeypatch):
    monkeypatch.setattr("a2a_grpc_bridge.security.exposure.is_loopback", lambda host: False)
    with pytest.raises(e.SetupError, match="can be reached from other machines"):
        async with running(witness):
            pass


async def test_a_web_page_cannot_drive_a_loopback_server(front):
    async with front() as server, client(server) as calls:
        send = f"{server.url}/message:send"
        for kind in ("text/plain", "application/x-www-form-urlencoded", "text/plain; x=application/json", ""):
            for url in (send, server.url):
                assert (await http("POST", url, {"content-type": kind}, json=SEND))[0] == 415
        for headers in ({"origin": PAGE}, {"origin": "null"}, {"host": "a.example"}, {"host": "127.0.0.1.example:80"}):
            for verb, url in (("POST", send), ("OPTIONS", send), ("GET", f"{server.url}/tasks")):
                status, replied, _ = await http(verb, url, headers, json=SEND if verb == "POST" else None)
                assert (status, replied.get("access-control-allow-origin")) == (403, None)
        assert not (await calls.list()).tasks
        for host in ("localhost:1", "LOCALHOST", "127.0.0.1", "[::1]:8"):
            headers = {"host": host, "content-type": "Application/JSON; charset=utf-8"}
            assert (await http("POST", send, headers, json=SEND))[0] == 200


async def test_configured_hosts_and_origins_are_let_in(keys):
    options = {"public_url": "https://agent.example/a2a", "allowed_hosts": ["Proxy"], "cors_origins": [f"{PAGE}/"]}
    async with running(witness, api_keys=keys, **options) as server:
        for host, status in (("agent.example", 200), ("proxy:8080", 200), ("other.example", 403)):
            assert (await http("GET", server.url + CARD, {"host": host}))[0] == status
        send = f"{server.url}/message:send"
        asked = {"origin": PAGE, "access-control-request-headers": "x-api-key"}
        status, headers, _ = await http("OPTIONS", send, asked)
        assert (status, headers["access-control-allow-headers"]) == (204, "x-api-key")
        for credentials, expected in ((ALICE, 200), ({}, 401)):
            status, headers, _ = await http("POST", send, {"origin": PAGE} | credentials, json=SEND)
            assert (status, headers["access-control-allow-origin"]) == (expected, PAGE)
            assert "access-control-allow-credentials" not in headers
        assert (await http("POST", send, {"origin": f"{PAGE}.other"} | ALICE, json=SEND))[0] == 403
        assert "Origin" in (await http("GET", server.url + CARD))[1].getall("vary")

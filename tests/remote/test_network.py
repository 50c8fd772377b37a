"""HTTP and gRPC go by the same proxies and trust the same authorities."""

import asyncio
import base64
import os
import shutil
import subprocess
from contextlib import suppress
from types import SimpleNamespace

import pytest

from a2a_grpc import errors as e
from a2a_grpc.demo import demo
from a2a_grpc.transport.network import channel_credentials
from a2a_grpc.transport.proxies import proxy_for
from tests.support.calls import client, running, texts
from tests.support.processes import need
from tests.support.security import Authority

pytestmark = pytest.mark.slow
# Only the proxy knows this name, and it takes it to mean loopback.
HOST = "agent.invalid"
both = pytest.mark.parametrize("dialect", ["1.0", "grpc"])


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("SSL_CERT_", "GRPC_DEFAULT_SSL")):
            monkeypatch.delenv(name)
    return lambda **variables: [monkeypatch.setenv(name, str(value)) for name, value in variables.items()]


async def pipe(reader, writer):
    with suppress(ConnectionError):
        while data := await reader.read(65536):
            writer.write(data)
    writer.close()


@pytest.fixture
async def proxy():
    state = SimpleNamespace(heads=[], refuses=False)

    async def serve(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        state.heads.append(head)
        if state.refuses:
            writer.write(b"HTTP/1.1 407 No\r\ncontent-length: 0\r\n\r\n")
            writer.close()
            return
        verb, target, _ = head.split(b" ", 2)
        origin = target if verb == b"CONNECT" else b"/".join(target.split(b"/")[:3])
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(origin.rpartition(b":")[2]))
        if verb == b"CONNECT":
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            far_writer.write(head.replace(target, target.removeprefix(origin) or b"/", 1))
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    state.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    yield state
    server.close()


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
async def servers(authority):
    certificate, key = authority.issue(HOST, "127.0.0.1")
    async with (
        running(demo, allowed_hosts=[HOST]) as plain,
        running(demo, allowed_hosts=[HOST], tls_cert=certificate, tls_key=key) as secure,
    ):
        yield {False: plain, True: secure}


async def echo(server, dialect, host="127.0.0.1"):
    named = SimpleNamespace(url=server.url.replace("127.0.0.1", host), grpc=server.grpc.replace("127.0.0.1", host))
    tls = channel_credentials() if dialect == "grpc" and server.url.startswith("https") else None
    async with client(named, dialect, tls=tls) as calls:
        return texts(await calls.send("hi"))


@both
@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"])
async def test_an_agent_is_reached_through_the_proxy(environment, proxy, servers, authority, dialect, variable):
    environment(**{variable: f"http://me:p%40ss@{proxy.address}"}, SSL_CERT_FILE=authority.path)
    assert await echo(servers[variable.lower() == "https_proxy"], dialect, HOST) == ["hi"]
    assert HOST.encode() in proxy.heads[0]
    assert b"Basic " + base64.b64encode(b"me:p@ss") in proxy.heads[0]


@both
async def test_loopback_is_never_sent_to_a_proxy(environment, proxy, servers, dialect):
    environment(**dict.fromkeys(["http_proxy", "https_proxy", "grpc_proxy"], f"http://{proxy.address}"))
    assert (await echo(servers[False], dialect), proxy.heads) == (["hi"], [])


@both
@pytest.mark.parametrize("secure", [False, True])
async def test_a_proxy_that_refuses_makes_the_agent_unavailable(environment, proxy, servers, dialect, secure):
    proxy.refuses = True
    environment(HTTP_PROXY=proxy.address, HTTPS_PROXY=proxy.address)
    with pytest.raises(e.UnavailableError, match="407"):
        await echo(servers[secure], dialect, HOST)


@pytest.mark.parametrize(
    ("entries", "host", "is_direct"),
    [
        ("*", "a.example", True),
        ("other.example, A.example", "a.example", True),
        ("a.example", "b.a.example", True),
        (".a.example", "a.example", True),
        ("*.a.example", "b.a.example", True),
        ("a.example", "ba.example", False),
        ("a.example:443", "a.example", True),
        ("a.example:8443", "a.example", False),
        ("192.0.2.0/24", "192.0.2.7", True),
        ("2.7", "192.0.2.7", False),
        ("2001:db8::/32", "2001:db8::1", True),
        ("[2001:db8::1]:443", "2001:db8::1", True),
        ("", "a.example", False),
        ("", "localhost", True),
        ("", "::1", True),
    ],
)
def test_no_proxy_names_hosts_domains_and_networks(environment, entries, host, is_direct):
    environment(HTTPS_PROXY="proxy.example:3128", NO_PROXY=entries)
    assert (proxy_for(host, 443, secure=True) is None) == is_direct


def test_a_proxy_that_cannot_be_used_is_named_without_its_password(environment, caplog):
    environment(HTTPS_PROXY="socks5://me:secret@proxy.example:1080")
    assert proxy_for("a.example", 443, secure=True) is None
    assert "HTTPS_PROXY is not used" in caplog.text
    assert "secret" not in caplog.text


@pytest.mark.parametrize("scheme", ["https", "grpcs"])
@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "SSL_CERT_DIR", None])
async def test_a_bridge_trusts_the_authorities_that_openssl_does(
    environment, servers, authority, tmp_path, scheme, variable
):
    if variable == "SSL_CERT_DIR":
        shutil.copy(authority.path, tmp_path)
        subprocess.run([need("openssl"), "rehash", tmp_path], check=True)
        environment(SSL_CERT_DIR=tmp_path)
    elif variable:
        environment(SSL_CERT_FILE=authority.path)
    secure = servers[True]
    async with (
        running(secure.url if scheme == "https" else f"grpcs://{secure.grpc}") as bridge,
        client(bridge) as calls,
    ):
        if variable:
            assert texts(await calls.send("hi")) == ["hi"]
        else:
            with pytest.raises(e.UnavailableError, match=r"(?i)certificate"):
                await calls.send("hi")

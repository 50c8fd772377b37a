"""Certificates that are replaced under a running server, on both of its ports and towards its agents."""

import shutil
import ssl
from datetime import UTC, datetime

import pytest

from a2a_grpc import errors as e
from a2a_grpc import types as t
from tests.support.calls import client, collect, running, state, texts
from tests.support.security import Authority, witness
from tests.support.teams import Files, Holder, holder, reloadable

PORTS = {"grpcio": ("grpc", {}), "http": ("1.0", {}), "http2": ("grpc", {"http2": True, "grpc": "off"})}
either_port = pytest.mark.parametrize(("dialect", "ports"), PORTS.values(), ids=PORTS)


@pytest.fixture
def authorities(tmp_path):
    folders = [tmp_path / "old", tmp_path / "new"]
    for folder in folders:
        folder.mkdir()
    return [Authority(folder) for folder in folders]


def copied(files, folder):
    """Over whatever is there, as a tool that renews certificates does."""
    return {name: shutil.copy(path, folder / name) for name, path in files.items()}


@either_port
async def test_new_connections_get_a_renewed_certificate_and_open_streams_go_on(tmp_path, authorities, dialect, ports):
    old, new = authorities
    held = Holder()
    options = copied(old.serving, tmp_path) | ports
    async with (
        reloadable(Files(tmp_path), held.agent, store="memory", **options) as server,
        client(server, dialect, tls=old.trusted(dialect)) as before,
    ):
        stream = before.stream("hold a")
        await anext(stream)
        copied({"tls_cert": new.serving["tls_cert"]}, tmp_path)
        await server.reload()  # Its key has yet to follow.
        async with client(server, dialect, tls=old.trusted(dialect)) as between:
            assert texts(await between.send("hello")) == ["hello"]
        copied(new.serving, tmp_path)
        await server.reload()
        async with client(server, dialect, tls=new.trusted(dialect)) as after:
            assert texts(await after.send("hello")) == ["hello"]
        async with client(server, dialect, tls=old.trusted(dialect)) as stale:
            with pytest.raises(e.UnavailableError):
                await stale.send("hello")
        held.release("a")
        assert state((await collect(stream))[-1]) == t.TASK_STATE_COMPLETED


@either_port
async def test_a_removed_authoritys_callers_lose_their_open_connections_too(tmp_path, authorities, dialect, ports):
    old, new = authorities
    held = Holder()
    trusted = tmp_path / "clients.pem"
    trusted.write_text(old.path.read_text())
    options = old.serving | ports | {"tls_client_ca": trusted}
    async with (
        reloadable(Files(tmp_path), held.agent, store="memory", **options) as server,
        client(server, dialect, tls=old.trusted(dialect, old.issue("leaving"))) as leaving,
        client(server, dialect, tls=old.trusted(dialect, new.issue("coming"))) as coming,
    ):
        ending = leaving.stream("hold a")
        await anext(ending)
        trusted.write_text(old.path.read_text() + new.path.read_text())
        await server.reload()
        staying = coming.stream("hold b")
        await anext(staying)
        assert texts(await leaving.send("hello")) == ["hello"]
        trusted.write_text(new.path.read_text())
        await server.reload()
        with pytest.raises(e.UnauthenticatedError, match="authority"):
            await collect(ending)
        with pytest.raises((e.UnauthenticatedError, e.UnavailableError, e.InternalError)):
            await leaving.send("hello")
        held.release("b")
        assert state((await collect(staying))[-1]) == t.TASK_STATE_COMPLETED


@pytest.mark.parametrize("scheme", ["https", "grpcs"])
async def test_an_agent_is_shown_the_bridges_renewed_certificate(tmp_path, authority, scheme):
    def issued(name):
        return copied(dict(zip(("upstream_cert", "upstream_key"), authority.issue(name), strict=True)), tmp_path)

    async with running(witness, tls_client_ca=authority.path, **authority.serving) as agent:
        upstream = agent.url if scheme == "https" else f"grpcs://{agent.grpc}"
        options = issued("first") | {"upstream": upstream, "upstream_ca": authority.path}
        async with reloadable(Files(tmp_path), **options) as bridge, client(bridge) as calls:
            assert '"name":"first"' in texts(await calls.send("who"))[0]
            issued("second")
            await bridge.reload()
            assert '"name":"second"' in texts(await calls.send("who"))[0]


@pytest.mark.parametrize(
    ("dates", "warning"),
    [
        ({"not_after": datetime(2020, 2, 3, 4, 5, tzinfo=UTC)}, "expired on 2020-02-03 04:05 UTC"),
        ({"not_before": datetime(2999, 1, 1, tzinfo=UTC)}, "is not valid until 2999-01-01"),
    ],
)
async def test_a_certificate_outside_its_dates_is_warned_of(authority, caplog, dates, warning):
    certificate, key = authority.issue("untimely", **dates)
    async with holder(tls_cert=certificate, tls_key=key) as held:
        assert f"in {certificate} {warning}" in caplog.text
        caplog.clear()
        async with running(held.url, upstream_cert=certificate, upstream_key=key):
            assert f"in {certificate} {warning}" in caplog.text
    caplog.clear()
    async with holder(tls_client_ca=authority.path, **authority.serving):
        assert not caplog.records


async def test_files_that_were_saved_on_windows_and_joined_serve_both_ports(tmp_path, authority):
    joined = tmp_path / "both.pem"
    texts_saved = [path.read_text().replace("\n", "\r\n") for path in authority.serving.values()]
    joined.write_bytes(b"".join(text.encode("utf-8-sig") for text in texts_saved))
    async with holder(tls_cert=joined) as held:
        for dialect in ("grpc", "1.0"):
            async with client(held, dialect, tls=authority.trusted(dialect)) as calls:
                assert texts(await calls.send("hello")) == ["hello"]


async def test_a_certificate_that_is_not_text_is_refused_with_what_to_do(tmp_path, authority):
    binary = tmp_path / "cert.cer"
    binary.write_bytes(ssl.PEM_cert_to_DER_cert(authority.path.read_text()))
    with pytest.raises(e.SetupError, match="is not PEM text; convert DER"):
        async with holder(tls_cert=binary):
            pass

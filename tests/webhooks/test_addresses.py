"""The address policy. Names go to a fake resolver, and the only connections are to our own receiver."""

import asyncio
import logging
import socket
import ssl
import threading

import pytest
import trustme
from aiohttp import web

from a2a_grpc import errors as e
from a2a_grpc.demo import demo
from a2a_grpc_bridge.webhooks import AddressPolicy, Webhooks
from tests.support.calls import client, eventually, running

INTERNAL = """
    127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.0.7 100.64.0.1 192.0.0.100 198.18.0.1
    224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 [::1] fe80::1 fe80::1%eth0 fec0::1 fd00::1 ff0e::1 2001:db8::1
    ::ffff:10.0.0.1 ::ffff:0:10.0.0.1 ::10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:a00:1:: 2001::1 no-address
"""
PUBLIC = "93.184.215.14 172.32.0.1 2a00:1::1 ::ffff:93.184.215.14 64:ff9b::93.184.215.14"


@pytest.fixture(autouse=True)
def names(monkeypatch):
    """Maps names to addresses. No other name exists."""
    known, real = {"127.0.0.1": ["127.0.0.1"]}, socket.getaddrinfo

    def resolve(host, port, family=0, type=0, proto=0, flags=0):
        if host not in known:
            raise socket.gaierror(socket.EAI_NONAME, "unknown name")
        return [found for ip in known[host] for found in real(ip, port, family, type, proto, socket.AI_NUMERICHOST)]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return known


def test_only_public_addresses_are_allowed_by_default():
    assert [address for address in f"{INTERNAL} {PUBLIC}".split() if AddressPolicy().allows(address)] == PUBLIC.split()


def test_the_operator_can_allow_addresses_and_networks():
    policy = AddressPolicy(["10.0.0.0/8", "127.0.0.1", "fd00::/8"])
    allowed = [address for address in INTERNAL.split() if policy.allows(address)]
    assert allowed == ["127.0.0.1", "10.1.2.3", "fd00::1", "::ffff:10.0.0.1"]


def test_a_network_that_is_none_is_named():
    with pytest.raises(e.SetupError, match=r"webhook_allow: 'intranet'.*10\.0\.0\.0/8"):
        AddressPolicy(["intranet"])


async def test_a_name_is_checked_by_what_it_resolves_to(names):
    names |= {"inside.test": ["10.0.0.1", "::1"], "outside.test": ["93.184.215.14"], "2130706433": ["127.0.0.1"]}
    webhooks = Webhooks(AddressPolicy(), None, 1)
    try:
        await webhooks.check("https://outside.test/", "url")
        await webhooks.check("https://not-yet.test/", "url")
        for host in ("inside.test", "2130706433", "[::ffff:127.0.0.1]"):
            with pytest.raises(e.InvalidParamsError, match="see webhook_allow"):
                await webhooks.check(f"http://{host}/", "url")
    finally:
        await webhooks.close()


async def test_loopback_is_refused_unless_allowed(receiver):
    async with running(demo) as server, client(server) as calls:
        with pytest.raises(e.InvalidParamsError, match=r"taskPushNotificationConfig\.url: is a private"):
            await calls.send("hi", **receiver.config())


@pytest.mark.parametrize("allowed", [[], ["127.0.0.1"]])
async def test_a_name_that_changes_is_judged_on_the_address_connected_to(names, receiver, caplog, allowed):
    caplog.set_level(logging.INFO, "a2a_grpc")
    async with running(demo, webhook_allow=allowed) as server, client(server) as calls:
        await calls.send("hi", task_push_notification_config={"url": f"http://later.test:{receiver.port}/"})
        names["later.test"] = ["127.0.0.1"]
        await eventually(lambda: receiver.attempts or "attempt failed: PermissionError" in caplog.text)
    assert bool(receiver.attempts) == bool(allowed)


@pytest.mark.slow
async def test_names_that_never_resolve_delay_no_other_receiver(names, calls, receiver, monkeypatch):
    names["alive.test"] = ["127.0.0.1"]
    over, resolve = threading.Event(), socket.getaddrinfo

    def stalling(host, *rest):
        if host.startswith("dead"):
            over.wait()
        return resolve(host, *rest)

    def send(host):
        return calls.send("hi", task_push_notification_config={"url": f"http://{host}.test:{receiver.port}/"})

    monkeypatch.setattr(socket, "getaddrinfo", stalling)
    try:
        await asyncio.gather(*(send(f"dead{n}") for n in range(40)))
        await send("alive")
        assert await receiver.story() == ["submitted", "working", "hi", "completed"]
    finally:
        over.set()


async def test_a_receiver_with_an_untrusted_certificate_is_sent_nothing(calls, caplog):
    caplog.set_level(logging.INFO, "a2a_grpc")
    context, requests = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), []
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    runner = web.ServerRunner(web.Server(requests.append))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
        await calls.send("hi", task_push_notification_config={"url": f"https://127.0.0.1:{runner.addresses[0][1]}/"})
        await eventually(lambda: "attempt failed: SSLCertVerificationError" in caplog.text)
        assert not requests
    finally:
        await runner.cleanup()

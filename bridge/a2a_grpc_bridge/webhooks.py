"""Delivers webhooks over HTTP, to addresses that the policy allows."""

import asyncio
import base64
import hmac
import ipaddress
import logging
import socket
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import aiohttp
import orjson
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from a2a_grpc.engine.outbox import Delivery
from a2a_grpc.errors import InvalidParamsError, SetupError
from a2a_grpc.service import GET
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.dialects import JSONRPC
from a2a_grpc_bridge.hosts import ip_address

logger = logging.getLogger("a2a_grpc")
MAX_URL = 8000
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
# Python's own idea of a global address is wider than these allow, and differs between its releases.
_PUBLIC_IPV6 = ipaddress.ip_network("2000::/3")
_PROTOCOL_ASSIGNMENTS = ipaddress.ip_network("192.0.0.0/24")


class AddressPolicy:
    """Public addresses, and the networks that the operator adds."""

    def __init__(self, networks: Iterable[str] = ()) -> None:
        try:
            self._networks = [ipaddress.ip_network(network, strict=False) for network in networks]
        except ValueError as error:
            raise SetupError(f"webhook_allow: {error}; write it as 10.0.0.0/8 or 127.0.0.1") from None

    def allows(self, host: str) -> bool:
        address = ip_address(host)
        if address is None or any(address in network for network in self._networks):
            return address is not None
        # Some IPv6 addresses lead to an IPv4 address that they hold.
        if address in _NAT64:
            address = ipaddress.IPv4Address(address.packed[-4:])
        address = getattr(address, "sixtofour", None) or address
        if address.version == 6:
            return address.is_global and address in _PUBLIC_IPV6
        return address.is_global and not (address.is_multicast or address in _PROTOCOL_ASSIGNMENTS)

    def open_socket(self, resolved: Any) -> socket.socket:
        """Judges the very address that is about to be connected to, so a name cannot change in between."""
        family, kind, protocol, _, address = resolved
        if not self.allows(address[0]):
            raise PermissionError(f"{address[0]} is not a public address")
        return socket.socket(family, kind, protocol)


class _Resolver(AbstractResolver):
    """Has threads of its own: the loop has so few that two dead names would hold up every lookup in the process."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(200, "webhook-dns")

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        loop = asyncio.get_running_loop()
        found = await loop.run_in_executor(self._threads, socket.getaddrinfo, host, port, family, socket.SOCK_STREAM)
        return [
            ResolveResult(hostname=host, host=str(at[0]), port=port, family=kind, proto=0, flags=socket.AI_NUMERICHOST)
            for kind, *_, at in found
        ]

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


class Webhooks:
    retry_delays: tuple[float, ...] = (1, 2, 4, 8, 16)

    def __init__(self, policy: AddressPolicy, secret: str | None, timeout: float) -> None:
        self.on_attempt: Callable[[bool], object] = lambda delivered: None
        self._policy = policy
        self._secret = None if secret is None else _key(secret)
        self._resolver = _Resolver()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, limit_per_host=200, resolver=self._resolver, socket_factory=policy.open_socket
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=timeout),
        )

    async def check(self, url: str, field: str) -> None:
        """Tells the caller early about an address that a delivery would refuse."""
        if len(url) > MAX_URL:
            raise InvalidParamsError.at(field, f"is too long: the limit is {MAX_URL} characters")
        try:
            parsed = URL(url)
            if parsed.scheme not in ("http", "https") or not parsed.raw_host or not url.isprintable() or " " in url:
                raise ValueError
            if parsed.user or parsed.password:
                raise InvalidParamsError.at(field, "cannot hold credentials; put them in authentication")
            addresses = [parsed.raw_host] if ip_address(parsed.raw_host) else await self._resolve(parsed.raw_host)
        except ValueError:
            raise InvalidParamsError.at(field, "must be an http or https URL, with no spaces") from None
        if addresses and not any(map(self._policy.allows, addresses)):
            raise InvalidParamsError.at(field, "is a private, loopback or link-local address; see webhook_allow")

    async def _resolve(self, host: str) -> list[str]:
        with suppress(OSError):  # The name may exist by the time that there is something to deliver.
            async with asyncio.timeout(2):
                return [found["host"] for found in await self._resolver.resolve(host)]
        return []

    async def deliver(self, delivery: Delivery) -> bool:
        config, body, now = delivery.config, _body(delivery), str(int(time.time()))
        headers = {
            "content-type": "application/a2a+json" if delivery.generation == "1.0" else "application/json",
            "webhook-id": delivery.id,
            "webhook-timestamp": now,
        }
        if config.token:
            headers["x-a2a-notification-token"] = headers["a2a-notification-token"] = config.token
        if config.authentication.credentials:
            headers["authorization"] = f"{config.authentication.scheme} {config.authentication.credentials}"
        if self._secret:
            signature = hmac.digest(self._secret, f"{delivery.id}.{now}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
        try:
            url = URL(config.url, encoded=config.url.isascii())  # A signed address must be sent as it was given.
            async with self._session.post(url, data=body, headers=headers, allow_redirects=False) as response:
                problem = "" if 200 <= response.status < 300 else f"HTTP {response.status}"
        except (aiohttp.ClientError, OSError, ValueError) as error:
            problem = type(error.__cause__ or error).__name__  # Its text holds the URL, which may be a secret.
        if problem:
            logger.info("a webhook attempt failed: %s", problem, extra={"task_id": config.task_id})
        self.on_attempt(not problem)
        return not problem

    async def close(self) -> None:
        await self._session.close()
        await self._resolver.close()


def _key(secret: str) -> bytes:
    with suppress(ValueError):
        if key := base64.b64decode(secret.strip().removeprefix("whsec_"), validate=True):
            return key
    raise SetupError("webhook_secret: must be base64, with or without whsec_; make one with `openssl rand -base64 32`")


def _body(delivery: Delivery) -> bytes:
    document = codec.encode(delivery.payload)
    if delivery.generation != "1.0":
        document = JSONRPC[delivery.generation](upstream=False).result_down(GET, document)
    return orjson.dumps(document | {"taskId": document["id"]} if delivery.generation == "0.1" else document)

"""Delivers webhooks over HTTP, to addresses that the policy allows."""

import asyncio
import base64
import binascii
import hmac
import ipaddress
import logging
import socket
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import aiohttp
import orjson
from yarl import URL

from a2a_grpc.engine.outbox import Delivery
from a2a_grpc.errors import InvalidParamsError, SetupError
from a2a_grpc.service import GET
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.dialects import JSONRPC
from a2a_grpc_bridge.hosts import ip_address

logger = logging.getLogger("a2a_grpc")
# IPv6 ranges that lead to the IPv4 address in their last four bytes.
_EMBEDDING = (ipaddress.ip_network("64:ff9b::/96"), ipaddress.ip_network("::/96"))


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
        if any(address in network for network in _EMBEDDING):
            address = ipaddress.IPv4Address(address.packed[-4:])
        address = getattr(address, "sixtofour", None) or address
        return address.is_global and not (address.is_multicast or getattr(address, "is_site_local", False))

    def open_socket(self, resolved: Any) -> socket.socket:
        """Judges the very address that is about to be connected to, so a name cannot change in between."""
        family, kind, protocol, _, address = resolved
        if not self.allows(address[0]):
            raise PermissionError(f"{address[0]} is not a public address")
        return socket.socket(family, kind, protocol)


class Webhooks:
    retry_delays: tuple[float, ...] = (1, 2, 4, 8, 16)

    def __init__(self, policy: AddressPolicy, secret: str | None, timeout: float) -> None:
        self.on_attempt: Callable[[bool], object] = lambda delivered: None
        self._policy = policy
        try:
            self._secret = secret and base64.b64decode(secret.removeprefix("whsec_"), validate=True)
        except binascii.Error:
            raise SetupError("webhook_secret: must be base64, with or without the prefix whsec_") from None
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, limit_per_host=200, socket_factory=policy.open_socket),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=timeout),
        )

    async def check(self, url: str, field: str) -> None:
        """Tells the caller early about an address that a delivery would refuse."""
        try:
            parsed = URL(url)
            if parsed.scheme not in ("http", "https") or not parsed.raw_host or not url.isprintable():
                raise ValueError
            if parsed.user or parsed.password:
                raise InvalidParamsError.at(field, "cannot hold credentials; put them in authentication")
            addresses = [parsed.raw_host] if ip_address(parsed.raw_host) else await self._resolve(parsed.raw_host)
        except ValueError:
            raise InvalidParamsError.at(field, "must be an http or https URL") from None
        if addresses and not any(map(self._policy.allows, addresses)):
            raise InvalidParamsError.at(field, "is a private, loopback or link-local address; see webhook_allow")

    async def _resolve(self, host: str) -> list[str]:
        with suppress(OSError):  # The name may exist by the time that there is something to deliver.
            async with asyncio.timeout(2):
                return [str(found[4][0]) for found in await asyncio.get_running_loop().getaddrinfo(host, None)]
        return []

    async def deliver(self, delivery: Delivery) -> bool:
        if (body := await _payload(delivery)) is None:
            return True
        config, now = delivery.config, str(int(time.time()))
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
            async with self._session.post(config.url, data=body, headers=headers, allow_redirects=False) as response:
                problem = "" if 200 <= response.status < 300 else f"HTTP {response.status}"
        except (aiohttp.ClientError, OSError, ValueError) as error:
            problem = type(getattr(error, "os_error", error)).__name__  # Its text holds the URL, which may be a secret.
        if problem:
            logger.info("a webhook attempt failed: %s", problem, extra={"task_id": config.task_id})
        self.on_attempt(not problem)
        return not problem

    async def close(self) -> None:
        await self._session.close()


async def _payload(delivery: Delivery) -> bytes | None:
    """1.0 gets each event. Older generations get the whole task, whenever its status changes."""
    event = delivery.event
    if delivery.generation == "1.0":
        return orjson.dumps(codec.encode(event))
    if event.HasField("artifact_update"):
        return None
    task = event.task
    if event.HasField("status_update"):
        task = await delivery.task()
        task.status.CopyFrom(event.status_update.status)
    old = JSONRPC[delivery.generation](upstream=False).result_down(GET, codec.encode(task))
    return orjson.dumps(old | {"taskId": task.id} if delivery.generation == "0.1" else old)

"""The outbox's `Notifier`, over HTTP."""

import asyncio
import io
import time
from collections.abc import Callable
from contextlib import suppress

import aiohttp
from yarl import URL

from a2a_grpc.engine.outbox import Attempt, Delivery, Retries, Verdict
from a2a_grpc.errors import InvalidParamsError
from a2a_grpc_bridge.hosts import ip_address
from a2a_grpc_bridge.webhooks.addresses import AddressPolicy
from a2a_grpc_bridge.webhooks.answers import judge
from a2a_grpc_bridge.webhooks.names import CALLER, Resolver
from a2a_grpc_bridge.webhooks.payloads import body_of, headers_of
from a2a_grpc_bridge.webhooks.signing import read_keys, sign

MAX_URL = 8000
_LOOKUP_SECONDS = 2
_LARGE_BODY = 256 * 1024
"""One that is larger is written in pieces, so that the socket's buffer does not take a copy of it."""


class Webhooks:
    first_delay: float = 1

    def __init__(self, policy: AddressPolicy, secrets: str | None, timeout: float, retry_for: float = 86_400) -> None:
        self.retries = Retries(retry_for, self.first_delay)
        self.on_attempt: Callable[[bool, str], object] = lambda delivered, agent: None
        self._policy = policy
        self.keys = [] if secrets is None else read_keys(secrets)
        """Each signs every delivery. A reload replaces them."""
        self._resolver = Resolver()
        self._session = aiohttp.ClientSession(
            # The outbox limits connections for each caller. A limit here would be one that callers share.
            connector=aiohttp.TCPConnector(limit=0, resolver=self._resolver, socket_factory=policy.open_socket),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=timeout),
        )

    async def check(self, url: str, field: str, caller: str = "") -> None:
        """Tells the caller early about an address that a delivery would refuse."""
        if len(url) > MAX_URL:
            raise InvalidParamsError.at(field, f"is too long: the limit is {MAX_URL} characters")
        try:
            parsed = URL(url)
            if parsed.scheme not in ("http", "https") or not parsed.raw_host or not url.isprintable() or " " in url:
                raise ValueError
            if parsed.user or parsed.password:
                raise InvalidParamsError.at(field, "cannot hold credentials; put them in authentication")
            addresses = await self._addresses(parsed.raw_host, caller)
        except ValueError:
            raise InvalidParamsError.at(field, "must be an http or https URL, with no spaces") from None
        if addresses and not any(map(self._policy.allows, addresses)):
            raise InvalidParamsError.at(field, "is a private, loopback or link-local address; see webhook_allow")

    async def _addresses(self, host: str, caller: str) -> list[str]:
        if ip_address(host):
            return [host]
        CALLER.set(caller)
        with suppress(OSError):  # The name may exist by the time that there is something to deliver.
            async with asyncio.timeout(_LOOKUP_SECONDS):
                return [found["host"] for found in await self._resolver.resolve(host)]
        return []

    async def deliver(self, delivery: Delivery) -> Attempt:
        body = body_of(delivery)
        now = str(int(time.time()))
        headers = headers_of(delivery) | {"webhook-id": delivery.id, "webhook-timestamp": now}
        if self.keys:
            headers["webhook-signature"] = sign(self.keys, delivery.id, now, body)
        CALLER.set(delivery.caller)
        attempt = await self._post(delivery.config.url, headers, body)
        self.on_attempt(attempt.verdict is Verdict.TAKEN, delivery.agent)
        return attempt

    async def _post(self, address: str, headers: dict[str, str], body: bytes) -> Attempt:
        data = io.BytesIO(body) if len(body) > _LARGE_BODY else body
        try:
            url = URL(address, encoded=address.isascii())  # A signed address must be sent as it was given.
            async with self._session.post(url, data=data, headers=headers, allow_redirects=False) as response:
                return judge(response.status, response.headers.get("retry-after"))
        except (aiohttp.ClientError, OSError, ValueError) as error:
            # Its text holds the URL, which may be a secret.
            return Attempt(Verdict.UNREACHABLE, type(error.__cause__ or error).__name__)

    async def close(self) -> None:
        await self._session.close()
        await self._resolver.close()

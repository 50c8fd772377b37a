"""Looks up receivers' names."""

import asyncio
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

from aiohttp.abc import AbstractResolver, ResolveResult

CALLER = ContextVar("webhook_caller", default="")
"""For whom names are looked up. aiohttp stands between us and the resolver, and passes on only the context."""
_LOOKUPS_PER_CALLER = 100
_THREADS = 5 * _LOOKUPS_PER_CALLER


class TooManyLookupsError(OSError):
    pass


class Resolver(AbstractResolver):
    """Has threads of its own: the loop has so few that two dead names would hold up every lookup in the process."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_THREADS, "webhook-dns")
        self._lookups: Counter[str] = Counter()

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        caller = CALLER.get()
        if self._lookups[caller] >= _LOOKUPS_PER_CALLER:
            raise TooManyLookupsError
        self._lookups[caller] += 1
        loop = asyncio.get_running_loop()
        lookup = loop.run_in_executor(self._threads, socket.getaddrinfo, host, port, family, socket.SOCK_STREAM)
        lookup.add_done_callback(lambda _: self._ended(caller))
        # A thread cannot be stopped, so the lookup counts until it ends, whoever has stopped waiting.
        found = await asyncio.shield(lookup)
        return [
            ResolveResult(hostname=host, host=str(at[0]), port=port, family=kind, proto=0, flags=socket.AI_NUMERICHOST)
            for kind, *_, at in found
        ]

    def _ended(self, caller: str) -> None:
        self._lookups[caller] -= 1
        if not self._lookups[caller]:
            del self._lookups[caller]

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

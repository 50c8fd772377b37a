"""Slows down an address whose credentials keep failing.

Only the refusal is delayed, so a valid caller behind the same proxy notices nothing.
"""

import asyncio
import ipaddress
import time
from collections import Counter, OrderedDict
from contextlib import suppress

from a2a_grpc.budget import busy

FREE_FAILURES = 10
MAX_DELAY_SECONDS = 2
MAX_ADDRESSES = 10_000
# A delayed call keeps its connection and buffers, so only so many are delayed. The rest are told to back off.
MAX_DELAYED = 256
MAX_DELAYED_OF_ONE = 64
_FORGIVEN_EACH_SECOND = 0.2
_DELAY_STEP_SECONDS = 0.05
_MOST_FAILURES = FREE_FAILURES + MAX_DELAY_SECONDS / _DELAY_STEP_SECONDS


def _network(peer: str) -> str:
    """One machine often has a whole IPv6 /64."""
    with suppress(ValueError):
        address = ipaddress.IPv6Address(peer)
        return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))
    return peer


class Failures:
    def __init__(self) -> None:
        self._counts: OrderedDict[str, tuple[float, float]] = OrderedDict()
        """Each address's failures and the time of its last, the most recent last."""
        self._delayed: Counter[str] = Counter()

    def _count(self, address: str) -> float:
        now = time.monotonic()
        earlier, last = self._counts.pop(address, (0, now))
        unforgiven = max(earlier - (now - last) * _FORGIVEN_EACH_SECOND, 0)
        failures = min(unforgiven + 1, _MOST_FAILURES)
        self._counts[address] = (failures, now)
        if len(self._counts) > MAX_ADDRESSES:
            self._counts.popitem(last=False)
        return failures

    async def slow_down(self, peer: str) -> None:
        """Counts a failure, and waits the longer the more there have been."""
        address = _network(peer)
        delay = (self._count(address) - FREE_FAILURES) * _DELAY_STEP_SECONDS
        if delay <= 0:
            return
        if self._delayed[address] >= MAX_DELAYED_OF_ONE or self._delayed.total() >= MAX_DELAYED:
            what = "the credentials are not valid, and too many from this address have failed"
            raise busy("failed attempts", FREE_FAILURES, what, MAX_DELAY_SECONDS)
        self._delayed[address] += 1
        try:
            await asyncio.sleep(delay)
        finally:
            self._delayed[address] -= 1
            if not self._delayed[address]:
                del self._delayed[address]

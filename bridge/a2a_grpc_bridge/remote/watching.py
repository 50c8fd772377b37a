"""Keeps a bridge's idea of its agents fresh in the background, and says whether each is ready."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from a2a_grpc import types as t
from a2a_grpc.errors import A2AError
from a2a_grpc_bridge.remote.locating import Locator

logger = logging.getLogger("a2a_grpc")
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 2.0
RETRIES_A_SECOND = 10


class Pacer:
    """Spaces out the looks for agents that are down, so that their cost does not grow with their number."""

    def __init__(self) -> None:
        self._next_free = 0.0

    async def wait(self) -> None:
        now = time.monotonic()
        slot = max(self._next_free, now)
        self._next_free = slot + 1 / RETRIES_A_SECOND
        await asyncio.sleep(slot - now)


class Watcher:
    def __init__(self, locator: Locator) -> None:
        self.ready = False
        self.on_change: Callable[[], object] = lambda: None
        """Called when `ready` or the agent's card changes."""
        self._card: t.AgentCard | None = None
        self._locator = locator
        self._said = ""
        self._watching: asyncio.Task[None] | None = None
        locator.on_look = self._note

    def _note(self, ready: bool, why: str) -> None:
        if self._watching and why != self._said:
            self._said = why
            logger.log(logging.INFO if ready else logging.WARNING, "%s", why)
        found = self._locator.found
        card = found.card if found else None
        if ready != self.ready or card != self._card:
            self.ready = ready
            self._card = card
            self.on_change()

    def start(self, interval: float, pacer: Pacer) -> None:
        self._watching = asyncio.create_task(self._watch(interval, pacer))

    async def _watch(self, interval: float, pacer: Pacer) -> None:
        pause = _FIRST_PAUSE
        while True:
            with suppress(A2AError):
                await self._locator.find()
            pause = _FIRST_PAUSE if self.ready else min(pause * 2, _LONGEST_PAUSE, interval)
            await asyncio.sleep(pause)
            if not self.ready:
                await pacer.wait()
            with suppress(TimeoutError):
                async with asyncio.timeout(interval):
                    await self._locator.doubt.wait()

    def stop(self) -> None:
        if self._watching:
            self._watching.cancel()

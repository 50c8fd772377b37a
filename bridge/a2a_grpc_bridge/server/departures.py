"""Ends a call whose caller has left.

ASGI tells of a disconnect only to a task that waits for it, and a task for each call would cost as much as a quick
call does. So one timer looks at the calls in progress, and only those that it finds are watched.
"""

import asyncio
import time
from collections.abc import Awaitable
from contextvars import Context
from typing import Any, TypeVar

from a2a_grpc_bridge.server.exchange import Exchange

T = TypeVar("T")
LOOK_AFTER = 0.25


class CallerLeftError(Exception):
    """There is nobody to answer."""


class Departures:
    def __init__(self) -> None:
        self._unwatched: dict[Exchange, asyncio.Task[Any]] = {}
        self._watchers: dict[Exchange, asyncio.Task[None]] = {}
        self._next_look = 0.0

    async def attend(self, exchange: Exchange, answer: Awaitable[T]) -> T:
        """Awaits an answer, or cancels it and raises `CallerLeftError`."""
        task = asyncio.current_task()
        assert task
        self._unwatched[exchange] = task
        self._look_soon(task.get_loop())
        try:
            return await answer
        except asyncio.CancelledError:
            watcher = self._watchers.get(exchange)
            if watcher and _saw_departure(watcher) and not task.uncancel():
                raise CallerLeftError from None
            raise
        finally:
            if not self._unwatched.pop(exchange, None):
                self._watchers.pop(exchange).cancel()

    def _look_soon(self, loop: asyncio.AbstractEventLoop) -> None:
        now = time.monotonic()
        if now > self._next_look:
            self._next_look = now + LOOK_AFTER
            loop.call_later(LOOK_AFTER, self._look, context=Context())

    def _look(self) -> None:
        self._next_look = 0.0
        for exchange, task in list(self._unwatched.items()):
            if exchange.reading:  # A watcher would take its body. Whoever reads that hears of a departure.
                self._look_soon(task.get_loop())
            else:
                del self._unwatched[exchange]
                self._watchers[exchange] = task.get_loop().create_task(_cancel_on_departure(exchange, task))


async def _cancel_on_departure(exchange: Exchange, task: asyncio.Task[Any]) -> None:
    await exchange.departure()
    task.cancel()


def _saw_departure(watcher: asyncio.Task[None]) -> bool:
    return watcher.done() and not watcher.cancelled() and watcher.exception() is None

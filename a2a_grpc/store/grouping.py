"""Group commit: many callers' writes share one trip to the disk."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")


@dataclass(slots=True)
class _Waiting(Generic[Item]):
    item: Item
    size: int
    outcome: asyncio.Future[Any]


class GroupCommit(Generic[Item]):
    """Gathers what arrives during one commit into the next, up to `max_size` bytes. A larger item goes alone.

    `commit` returns a result or an exception for each item. If it raises, all of them fail.
    """

    def __init__(self, commit: Callable[[list[Item]], Awaitable[list[object]]], max_size: int) -> None:
        self._commit = commit
        self._max_size = max_size
        self._waiting: deque[_Waiting[Item]] = deque()
        self._running: asyncio.Task[None] | None = None

    def submit(self, item: Item, size: int) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        if self._running and self._running.cancelled():
            # Its loop closed midway, as a test client's does after each request. Nobody waits for what is left.
            self._waiting.clear()
            self._running = None
        outcome = loop.create_future()
        self._waiting.append(_Waiting(item, size, outcome))
        if self._running is None:
            self._running = loop.create_task(self._run())
        return outcome

    async def _run(self) -> None:
        while self._waiting:
            await self._commit_group(self._next_group())
        self._running = None

    def _next_group(self) -> list[_Waiting[Item]]:
        waiting = self._waiting
        group = [waiting.popleft()]
        size = group[0].size
        while waiting and size + waiting[0].size <= self._max_size:
            size += waiting[0].size
            group.append(waiting.popleft())
        return group

    async def _commit_group(self, group: list[_Waiting[Item]]) -> None:
        try:
            results = await self._commit([waiting.item for waiting in group])
        except Exception as error:
            # Its traceback would keep every write of the group in memory.
            results = [error.with_traceback(None)] * len(group)
        for waiting, result in zip(group, results, strict=True):
            if waiting.outcome.cancelled():
                continue
            if isinstance(result, Exception):
                waiting.outcome.set_exception(result)
            else:
                waiting.outcome.set_result(result)

    async def drain(self) -> None:
        if self._running and not self._running.cancelled():
            await self._running

"""Runs a context's turns one at a time, in the order in which they arrived, on however many replicas.

The queue is the context's running tasks in the store, by status timestamp, so it needs no upkeep: a task leaves it by
stopping, for whatever reason. A turn watches only the one ahead of it. The first takes hold of the context with a
compare-and-set, which is what keeps two from running at once, whatever the replicas' clocks say.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from a2a_grpc.engine.logs.registry import Logs
from a2a_grpc.engine.running.run import Run
from a2a_grpc.store.base import Conflict, Key, Standing

_FIRST_POLL = 1.0
_LAST_POLL = 16.0
"""News of a task can be lost with a connection to the database, so a turn also asks, less and less often."""
_PAUSE = 0.05
"""Another replica's task is news with each of its chunks."""


class Ordering:
    def __init__(self, logs: Logs) -> None:
        self._store = logs.store
        self._turns: Counter[tuple[str, str]] = Counter()
        """Those of this process, by owner and context."""
        self._watchers: dict[Key, set[asyncio.Event]] = {}
        logs.on_news = self._wake

    def is_busy(self, owner: str, context_id: str) -> bool:
        """Whether a new turn would have to wait for one of this process."""
        return (owner, context_id) in self._turns

    def enter(self, run: Run) -> None:
        self._turns[run.owner, run.fold.context_id] += 1

    def leave(self, run: Run) -> None:
        context = (run.owner, run.fold.context_id)
        self._turns[context] -= 1
        if not self._turns[context]:
            del self._turns[context]

    async def take_turn(self, run: Run, on_waiting: Callable[[], None]) -> None:
        """Returns once the task, which is stored, holds its context."""
        blocker = await self._try(run)
        while blocker:
            on_waiting()
            blocker = await self._wait_behind(run, blocker)

    async def _wait_behind(self, run: Run, blocker: str) -> str | None:
        """Returns the next task to wait for, or None once the context is held."""
        with self._watching((run.owner, blocker)) as news:
            latest = await self._try(run)  # It may have stopped before we began to watch it.
            poll = _FIRST_POLL
            while latest == blocker:
                with suppress(TimeoutError):
                    async with asyncio.timeout(poll):
                        await news.wait()
                news.clear()
                poll = min(2 * poll, _LAST_POLL)
                latest = await self._try(run)
                if latest == blocker:
                    await asyncio.sleep(_PAUSE)
            return latest

    async def _try(self, run: Run) -> str | None:
        """Takes hold of the context, or else names the task to wait for."""
        log = run.log
        id = log.key[1]
        while True:
            standing = await self._store.standing(log.key)
            if standing is None:
                log.close(Conflict())  # Another replica has ended it.
            run.check_current()
            assert standing
            if standing.holder not in (None, id):
                return standing.ahead or standing.holder
            was_running = run.resumed and standing.holder == id
            if was_running or not standing.ahead:
                version = _next_version(standing, was_running)
                if await self._store.hold_context(
                    log.key, log.version, held=True, after=standing.version, version=version
                ):
                    return None
            elif standing.holder is None:
                return standing.ahead
            else:
                await self._give_way(run, standing)
            await log.sync()

    async def _give_way(self, run: Run, standing: Standing) -> None:
        """The task still holds the context from its last turn, and others have arrived before this answer."""
        log = run.log
        after = standing.version
        if await self._store.hold_context(log.key, log.version, held=False, after=after, version=after + 1):
            self._wake(log.key)
            await run.store_notes()  # Any write is news to the other replicas.

    @contextmanager
    def _watching(self, key: Key) -> Iterator[asyncio.Event]:
        news = asyncio.Event()
        watchers = self._watchers.setdefault(key, set())
        watchers.add(news)
        try:
            yield news
        finally:
            watchers.remove(news)
            if not watchers:
                del self._watchers[key]

    def _wake(self, key: Key) -> None:
        for news in self._watchers.get(key, ()):
            news.set()


def _next_version(standing: Standing, was_running: bool) -> int:
    """The store looks for waiting turns from about here on. A turn that has run has lost its time of arrival."""
    if was_running or standing.arrived == standing.version:
        return standing.version + 1
    return standing.arrived

"""The logs of the tasks that are in use, kept in step with the store."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from a2a_grpc import types as t
from a2a_grpc.engine.logs.task_log import TaskLog
from a2a_grpc.errors import A2AError, TaskNotFoundError, UnavailableError
from a2a_grpc.limits import MIB
from a2a_grpc.service import Stream
from a2a_grpc.store.base import NEVER, Agents, Conflict, Key, Store
from a2a_grpc.task.outcome import Outcome
from a2a_grpc.task.states import State

_BATCH_TASKS = 100
_BATCH_SIZE = 16 * MIB


class Logs:
    """The one log of each task that anything in this process is using."""

    def __init__(self, store: Store, on_ending: Callable[[Outcome], None] | None) -> None:
        self.store = store
        self.on_ending = on_ending
        self.on_news: Callable[[Key], None] | None = None
        """Is told of each task that stops here, and of each that another process changes."""
        self.on_webhook_owed: Callable[[], None] = lambda: None
        self._stranded = False
        """A write has failed, so the store may hold running tasks of ours that nothing runs."""
        self._live: WeakValueDictionary[Key, TaskLog] = WeakValueDictionary()
        self._behind: dict[Key, bool] = {}
        self._syncing: set[asyncio.Task[None]] = set()
        store.watch(lambda: {key: log.sent for key, log in self._live.items() if log.sent}, self._changed)

    def note_stranded(self) -> None:
        self._stranded = True

    def strand(self, log: TaskLog, error: Exception) -> None:
        """Stops a turn that the store has failed. Its task is resumed or failed once the store works again."""
        self._stranded = True
        log.close(error)

    def new(self, key: Key) -> TaskLog:
        log = TaskLog(self, key)
        self._live[key] = log
        return log

    def _loaded(self, key: Key) -> TaskLog | None:
        log = self._live.get(key)
        return log if log and log.version and not log.error else None

    async def size(self, key: Key) -> int:
        """About how many bytes the task has, without loading it; 0 if there is no such task."""
        log = self._loaded(key)
        return log.size if log and not self.store.shared else await self.store.size(key)

    async def version(self, key: Key) -> int:
        """The version that callers can see, without loading the task. Raises `TaskNotFoundError`."""
        if self._loaded(key):
            return (await self.open(key)).visible
        page = await self.store.read_log(key, NEVER, 0)
        if not page.latest:
            raise TaskNotFoundError.of(key[1])
        return page.latest

    async def seize(self, key: Key) -> TaskLog:
        """Opens a task once its runner, in whichever process, can write no more."""
        try:
            await self.store.seize(key)
            return await self.open(key)
        except BaseException:
            self._stranded = True  # We may hold its lease now.
            raise

    async def orphans(self, *, recheck: bool, with_strangers: bool) -> dict[Key, int]:
        """The version of each running task that nothing runs.

        Ours are looked at if a write failed, or to `recheck`. A store that is not shared gains no others, so it is
        asked for them again only `with_strangers`.
        """
        own = self._stranded or recheck
        self._stranded = False
        try:
            orphans = dict(await self.store.orphans(False)) if self.store.shared or with_strangers else {}
            if own:
                orphans |= {key: version for key, version in await self.store.orphans(True) if not self._runs(key)}
        except A2AError:
            self._stranded |= own
            raise
        return orphans

    async def in_batches(self, work: Callable[[Key, int], Awaitable[None]], versions: dict[Key, int]) -> None:
        """For work that loads each task, so a batch is bounded in bytes too."""
        batch: list[Key] = []
        size = 0
        for count, key in enumerate(versions, 1):
            batch.append(key)
            size += await self.store.size(key)
            if size >= _BATCH_SIZE or len(batch) == _BATCH_TASKS or count == len(versions):
                await asyncio.gather(*(work(each, versions[each]) for each in batch))
                batch.clear()
                size = 0

    async def purge(self, before: int, agents: Agents, since: int) -> None:
        """Deletes the tasks that finished between those times, in microseconds."""
        while await self.store.purge(before, agents, since):
            await asyncio.sleep(0)

    async def delete(self, key: Key) -> bool:
        existed = await self.store.delete(key)
        log = self._live.get(key)
        if log:
            log.close(TaskNotFoundError.of(key[1]))
        if self.on_news:
            self.on_news(key)
        return existed

    def stop_unstored(self, owner: str) -> None:
        """Ends an owner's turns whose tasks have not been opened yet."""
        for key, log in list(self._live.items()):
            if key[0] == owner and log.runner and not log.is_stored:
                log.close(TaskNotFoundError.of(key[1]))

    def _runs(self, key: Key) -> bool:
        log = self._live.get(key)
        return bool(log and log.runner)

    async def find(self, key: Key) -> TaskLog:
        """The task's log, up to date; its version is 0 if there is no such task."""
        while True:
            log = self._live.get(key)
            if log is None or log.error:
                log = self.new(key)  # Listed before it is loaded, so that no write passes it by.
            try:
                if self.store.shared or not log.version:
                    await log.sync()
            except Conflict:
                continue
            if not log.error:
                return log

    async def open(self, key: Key) -> TaskLog:
        log = await self.find(key)
        if not log.version:
            raise TaskNotFoundError.of(key[1])
        return log

    async def snapshot(self, key: Key) -> tuple[TaskLog, t.Task, int]:
        while True:
            log = await self.open(key)
            with suppress(Conflict):
                return log, *await log.snapshot()

    async def follow(self, log: TaskLog, version: int, until: frozenset[State]) -> Stream:
        """`Feed.follow`, carried over to a fresh log whenever another process wins a write."""
        while True:
            try:
                async for event in log.follow(version, until):
                    yield event
                return
            except Conflict:
                version = log.visible
                log = await self.open(log.key)
                await self._reach_back(log, version)

    async def _reach_back(self, log: TaskLog, version: int) -> None:
        """Gives a log the events after a version. It may drop more of its own while the store is being read."""
        while log.version - len(log.events) > version:
            record = await self.store.load(log.key, version)
            if not record or len(record.events) < record.version - version:
                raise TaskNotFoundError.of(log.key[1])  # Retention has taken it, or has begun to.
            missing = log.version - len(log.events) - version
            if 0 < missing <= len(record.events):
                log.events[:0] = record.events[:missing]

    def _changed(self, key: Key) -> None:
        if self.on_news:
            self.on_news(key)
        owner, id = key
        if not id:
            self.stop_unstored(owner)
        elif key in self._live:
            if key not in self._behind:
                task = asyncio.create_task(self._catch_up(key))
                self._syncing.add(task)
                task.add_done_callback(self._syncing.discard)
            self._behind[key] = True

    async def _catch_up(self, key: Key) -> None:
        try:
            while self._behind[key] and (log := self._live.get(key)):
                self._behind[key] = False
                with suppress(Conflict, A2AError):  # The store's slow poll reports it again.
                    await log.sync()
        finally:
            del self._behind[key]

    async def settle(self) -> None:
        """Waits until the store has all that has been added, or has refused it."""
        for log in list(self._live.values()):
            log.publish()
            with suppress(Exception):  # Its readers have been told.
                await log.reach(log.version)

    def close(self) -> None:
        """Those who still wait for a task are told which, so that they can rejoin it elsewhere."""
        for task in self._syncing:
            task.cancel()
        for log in list(self._live.values()):
            metadata = {"taskId": log.key[1]} if log.visible else {}
            log.close(UnavailableError("the server is shutting down", metadata=metadata))

"""A feed whose events become visible only once the store has committed them."""

import asyncio
import json
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from google.protobuf.message import DecodeError

from a2a_grpc import types as t
from a2a_grpc.engine.feed import Feed
from a2a_grpc.engine.snapshots import Base, is_snapshot_due
from a2a_grpc.errors import A2AError, InternalError, TaskNotFoundError
from a2a_grpc.limits import MIB
from a2a_grpc.service import Stream
from a2a_grpc.store.base import NEVER, Conflict, Key, Query, Record, Store, Webhook, Write
from a2a_grpc.task.fold import Fold
from a2a_grpc.task.states import RUNNING, State

logger = logging.getLogger("a2a_grpc")
_NO_SNAPSHOT = Base()
_ADOPTION_TASKS = 100
_ADOPTION_SIZE = 16 * MIB


class TaskLog(Feed):
    """After a failed write its fold is ahead of the store for good, so it is closed and never repaired."""

    def __init__(self, logs: "Logs", key: Key) -> None:
        super().__init__()
        self.key = key
        self.notes: dict[str, str] = {}
        """Stored with the next write."""
        self.webhook: Webhook | None = None
        """Registered by the next write."""
        self.runner: asyncio.Task[None] | None = None
        """The executor that may write here, if it runs in this process."""
        self.began: float | None = None
        self.sent = 0
        """The version that the store has been given."""
        self.logs = logs
        self._base = _NO_SNAPSHOT
        self._stored_notes: dict[str, str] = {}
        self._leased = False
        self._flushing = False
        self._reading = asyncio.Lock()
        self._reads_begun = 0
        self._reads_done = 0

    # For turns.

    @property
    def is_stored(self) -> bool:
        """Whether the task has gone to the store."""
        return self.sent > 0

    @property
    def has_runner(self) -> bool:
        return self.runner is not None

    def is_run_by(self, runner: asyncio.Task[None] | None) -> bool:
        return self.runner is runner

    def begin_turn(self, runner: asyncio.Task[None]) -> None:
        """Gives an executor the right to write here, and stops any that had it."""
        self.stop_runner()
        self.runner = runner
        self.began = time.monotonic()

    def stop_runner(self) -> None:
        """Takes that right away, and cancels the executor unless it is the one who calls."""
        runner = self.runner
        self.runner = None
        if runner and runner is not asyncio.current_task():
            runner.cancel()

    def register(self, webhook: Webhook | None) -> None:
        """The next write adds the webhook. It is owed the events that are added from here on."""
        self.webhook = webhook._replace(delivered=self.version) if webhook else None

    def amend(self, version: int, fields: bytes) -> bool:
        """Merges fields into an event, unless the store has it already. Protobuf merges messages that are joined."""
        if version <= self.sent:
            return False
        self.events[version - self.version - 1] += fields
        return True

    def has_moved_past(self, status: t.TaskStatus) -> bool:
        """Whether the task has a later status than this one of its own."""
        return self.fold.task.status != status

    async def notes_of(self, task_id: str) -> dict[str, str]:
        """The notes of another of this owner's tasks; none if there is no such task."""
        other = await self.logs.find((self.key[0], task_id))
        return other.notes

    async def context_predates_format_2(self) -> bool:
        """Whether this task's context held a task when the store left format 1."""
        return await self.logs.store.context_predates_format_2(self.key[0], self.fold.context_id)

    # Writing.

    def append(self, event: t.StreamResponse) -> None:
        self.add(event, event.SerializeToString())
        self.publish()

    def publish(self) -> None:
        """Commits what has been added, together with whatever follows before the loop's next round."""
        if not self._flushing:
            self._flushing = True
            asyncio.get_running_loop().call_soon(self._flush)

    def _flush(self) -> None:
        if self.error or self.sent == self.version:
            self._flushing = False
            return
        state = self.fold.state
        timestamp = self.fold.task.status.timestamp
        write = Write(
            self.key,
            self.sent,
            self.events[self.sent - self.version :],
            self.fold.context_id,
            state,
            timestamp.seconds * 1_000_000 + timestamp.nanos // 1000,
            self._snapshot_if_due(),
            self._notes_if_changed(),
            self._leased,
            self.webhook,
        )
        self.sent = self.version
        self.webhook = None
        self._leased = state in RUNNING
        done = self.logs.store.append(write)
        if done.done():
            self._written(done, state)
        else:
            done.add_done_callback(lambda done: self._written(done, state))

    def _snapshot_if_due(self) -> bytes | None:
        if not is_snapshot_due(self._base, self.fold.state, self.version, self.size):
            return None
        self._base = Base(self.version, self.size)
        return self.fold.task.SerializeToString()

    def _notes_if_changed(self) -> bytes | None:
        if self.notes == self._stored_notes:
            return None
        self._stored_notes = dict(self.notes)
        return json.dumps(self.notes).encode()

    def _written(self, done: asyncio.Future[bool], state: State) -> None:
        error = done.exception()
        if isinstance(error, Exception):
            if not isinstance(error, Conflict):
                self.logs.stranded = True
            self.close(error)
            return
        if done.result():
            self.logs.webhook_owed()
        self.show(self.sent)
        if state not in RUNNING:
            self.logs.on_outcome(state, time.monotonic() - self.began if self.began else None)
            self.began = None
        self._flush()

    def close(self, error: Exception) -> None:
        super().close(error.with_traceback(None))  # Its frames would keep a request in memory.
        self.stop_runner()

    # Reading.

    async def sync(self) -> None:
        """Catches up with the store. Callers who come together share a read, and so one copy of what it brings."""
        wanted = self._reads_begun + 1
        async with self._reading:
            if self._reads_done >= wanted or (self.version and not self.logs.store.shared):
                return
            self._reads_begun += 1
            if self.version:
                await self._read_news()
            else:
                await self._read_whole()
            self._reads_done = self._reads_begun

    async def _read_whole(self) -> None:
        record = await self.logs.store.load(self.key)
        if record and not self.version:
            self._restore(record)
            self.events.clear()  # No reader is behind them.

    async def _read_news(self) -> None:
        """Does nothing while our own writes are under way: those find any conflict."""
        await self.reach(self.version)
        if self.version != self.visible:
            return
        record = await self.logs.store.load(self.key, self.version)
        if record and self.version == self.visible and record.version > self.version:
            self.stop_runner()  # Another process has taken the task over.
            self._restore(record._replace(events=record.events[self.version - record.version :]))

    def _restore(self, record: Record) -> None:
        try:
            if record.snapshot is not None:
                self.fold = Fold(t.Task.FromString(record.snapshot))
                self.size = len(record.snapshot)
                self._base = Base(record.version - len(record.events), self.size)
            for data in record.events:
                self.add(t.StreamResponse.FromString(data), data)
            self.notes = json.loads(record.notes or b"{}")
        except (DecodeError, ValueError):
            logger.error("a task is damaged in the store", extra={"task_id": self.key[1]})
            problem = f"task {self.key[1]!r} is damaged in the store"
            self.close(InternalError(problem))
            raise InternalError(problem) from None
        self._stored_notes = dict(self.notes)
        self.version = record.version
        self.sent = record.version
        self._leased = False
        self.began = None
        self.show(record.version)


class Logs:
    """The one log of each task that anything in this process is using."""

    def __init__(self, store: Store, on_outcome: Callable[[State, float | None], None]) -> None:
        self.store = store
        self.on_outcome = on_outcome
        self.webhook_owed: Callable[[], None] = lambda: None
        self.stranded = False
        """A write has failed, so the store may hold running tasks of ours that nothing runs."""
        self._live: WeakValueDictionary[Key, TaskLog] = WeakValueDictionary()
        self._behind: dict[Key, bool] = {}
        self._syncing: set[asyncio.Task[None]] = set()
        store.watch(lambda: {key: log.sent for key, log in self._live.items() if log.sent}, self._changed)

    def on_webhook_owed(self, tell: Callable[[], None]) -> None:
        self.webhook_owed = tell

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

    async def positions(self, query: Query) -> tuple[list[tuple[int, str]], int]:
        """As `Store.find`."""
        return await self.store.find(query)

    async def seize(self, key: Key) -> TaskLog:
        """Opens a task once its runner, in whichever process, can write no more."""
        try:
            await self.store.seize(key)
            return await self.open(key)
        except BaseException:
            self.stranded = True  # We may hold its lease now.
            raise

    async def adopt_orphans(self, adopt: Callable[[Key, int], Awaitable[None]], *, recheck: bool) -> None:
        """Hands over each running task that nothing runs. Our own are looked at if a write failed, or to `recheck`."""
        own = self.stranded or recheck
        self.stranded = False
        try:
            orphans = dict(await self.store.orphans(False)) if self.store.shared else {}
            if own:
                orphans |= {key: version for key, version in await self.store.orphans(True) if not self.runs(key)}
            await self._adopt_in_batches(adopt, orphans)
        except A2AError:
            self.stranded |= own
            raise

    async def _adopt_in_batches(self, adopt: Callable[[Key, int], Awaitable[None]], orphans: dict[Key, int]) -> None:
        """Adopting loads a task, so a batch is bounded in bytes too."""
        batch: list[Key] = []
        size = 0
        for count, key in enumerate(orphans, 1):
            batch.append(key)
            size += await self.store.size(key)
            if size >= _ADOPTION_SIZE or len(batch) == _ADOPTION_TASKS or count == len(orphans):
                await asyncio.gather(*(adopt(each, orphans[each]) for each in batch))
                batch.clear()
                size = 0

    async def purge(self, before: int) -> None:
        """Deletes the tasks that finished before then, in microseconds."""
        while await self.store.purge(before):
            await asyncio.sleep(0)

    def runs(self, key: Key) -> bool:
        log = self._live.get(key)
        return bool(log and log.has_runner)

    async def find(self, key: Key) -> TaskLog:
        """The task's log, up to date; its version is 0 if there is no such task."""
        while True:
            log = self._live.get(key)
            if log is None or log.error:
                log = self.new(key)  # Listed before it is loaded, so that no write passes it by.
            with suppress(Conflict):
                if self.store.shared or not log.version:
                    await log.sync()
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
                if log.version - len(log.events) > version:
                    record = await self.store.load(log.key, version)
                    if not record:
                        raise TaskNotFoundError.of(log.key[1]) from None
                    missing = log.version - len(log.events) - version
                    log.events[:0] = record.events[: max(missing, 0)]

    def _changed(self, key: Key) -> None:
        if key in self._live:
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

    def close(self, error: A2AError) -> None:
        for task in self._syncing:
            task.cancel()
        for log in list(self._live.values()):
            log.close(error)

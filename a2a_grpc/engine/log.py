"""A feed whose events become visible only once the store has committed them."""

import asyncio
import json
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from google.protobuf.message import DecodeError

from a2a_grpc import types as t
from a2a_grpc.engine.feed import Feed
from a2a_grpc.errors import A2AError, InternalError, TaskNotFoundError
from a2a_grpc.service import Stream
from a2a_grpc.store.base import Conflict, Key, Record, Store, Webhook, Write
from a2a_grpc.task.fold import Fold
from a2a_grpc.task.states import RUNNING, State

logger = logging.getLogger("a2a_grpc")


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
        self._leased = self._flushing = False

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
        task, state = self.fold.task, self.fold.state
        timestamp = task.status.timestamp
        write = Write(
            self.key,
            self.sent,
            self.events[self.sent - self.version :],
            task.context_id,
            state,
            timestamp.seconds * 1_000_000 + timestamp.nanos // 1000,
            None if state in RUNNING else task.SerializeToString(),
            json.dumps(self.notes).encode() if self.notes else b"",
            self._leased,
            self.webhook,
        )
        self.sent, self.webhook, self._leased = self.version, None, state in RUNNING
        done = self.logs.store.append(write)
        if done.done():
            self._written(done, state)
        else:
            done.add_done_callback(lambda done: self._written(done, state))

    def _written(self, done: asyncio.Future[bool], state: State) -> None:
        try:
            if done.result():
                self.logs.webhook_owed()
        except Exception as error:
            self.logs.stranded |= not isinstance(error, Conflict)
            self.close(error)
            return
        self.show(self.sent)
        if state not in RUNNING:
            self.logs.on_outcome(state, self.began and time.monotonic() - self.began)
            self.began = None
        self._flush()

    async def context_predates_format_2(self) -> bool:
        """Whether this task's context held a task when the store left format 1."""
        return await self.logs.store.context_predates_format_2(self.key[0], self.fold.context_id)

    def stop_runner(self) -> None:
        runner, self.runner = self.runner, None
        if runner and runner is not asyncio.current_task():
            runner.cancel()

    def close(self, error: Exception) -> None:
        super().close(error)
        self.stop_runner()

    async def sync(self) -> None:
        """Catches up with the store, unless our own writes are under way: those find any conflict."""
        if not self.version:
            record = await self.logs.store.load(self.key)
            if not self.version:
                if record:
                    self._restore(record)
                return
        await self.reach(self.version)
        if self.version == self.visible:
            record = await self.logs.store.load(self.key, self.version)
            if record and self.version == self.visible and record.version > self.version:
                self.stop_runner()  # Another process has taken the task over.
                self._restore(record._replace(events=record.events[self.version - record.version :]))

    def _restore(self, record: Record) -> None:
        try:
            if record.snapshot is not None:
                self.fold, self.size = Fold(t.Task.FromString(record.snapshot)), len(record.snapshot)
            for data in record.events:
                self.add(t.StreamResponse.FromString(data), data)
            self.notes = json.loads(record.notes or b"{}")
        except (DecodeError, ValueError):
            logger.error("a task is damaged in the store", extra={"task_id": self.key[1]})
            self.close(error := InternalError(f"task {self.key[1]!r} is damaged in the store"))
            raise error from None
        self.version = self.sent = record.version
        self._leased, self.began = False, None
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

    def new(self, key: Key) -> TaskLog:
        log = self._live[key] = TaskLog(self, key)
        return log

    def runs(self, key: Key) -> bool:
        log = self._live.get(key)
        return bool(log and log.runner)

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
                version, log = log.visible, await self.open(log.key)
                if log.version - len(log.events) > version:
                    if not (record := await self.store.load(log.key, version)):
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

"""A feed whose events become visible only once the store has committed them."""

import asyncio
import json
import logging
import time
from typing import TYPE_CHECKING

from google.protobuf.message import DecodeError

from a2a_grpc import types as t
from a2a_grpc.engine.logs.feed import Feed
from a2a_grpc.engine.logs.snapshots import Base, is_snapshot_due
from a2a_grpc.errors import InternalError, TaskNotFoundError
from a2a_grpc.store.base import NO_NAMES, Conflict, Entry, Key, Origin, Private, Record, Webhook, Write
from a2a_grpc.task.failures import Failure, failure_event
from a2a_grpc.task.fold import Fold
from a2a_grpc.task.outcome import Outcome
from a2a_grpc.task.states import FINISHED, RUNNING, State

if TYPE_CHECKING:
    from a2a_grpc.engine.logs.registry import Logs

logger = logging.getLogger("a2a_grpc")
_NO_SNAPSHOT = Base()
ENTRY_NOTES = {Entry.REQUEST: "has_request", Entry.VALUE: "has_value"}
"""A task's notes say which entries it has, so that no other task is asked for them."""
TENANT_NOTE = "tenant"
"""Where a bridge keeps the tenant, for tasks that were stored without their origin."""


class TaskLog(Feed):
    """After a failed write its fold is ahead of the store for good, so it is closed and never repaired."""

    __slots__ = (
        *("__weakref__", "key", "notes", "origin", "runner", "sent", "_logs"),
        *("_private", "_numbered", "_webhook", "_began", "_peer", "_failure", "_stopped_at"),
        *("_base", "_stored_notes", "_leased", "_flushing", "_reading", "_reads_begun", "_reads_done"),
    )

    def __init__(self, logs: "Logs", key: Key) -> None:
        super().__init__()
        self.key = key
        self.notes: dict[str, str] = {}
        """Stored with the next write."""
        self.origin: Origin | None = None
        self._private: Private | None = None
        """Stored with the next write."""
        self._numbered: dict[int, bytes] | None = None
        """The entries that were kept by number here. The store may not have them yet."""
        self._webhook: Webhook | None = None
        """Registered by the next write."""
        self.runner: asyncio.Task[None] | None = None
        """The executor that may write here, if it runs in this process."""
        self._began: float | None = None
        self._peer = ""
        self._failure = ""
        self._stopped_at = 0
        """The timestamp of the latest ending that has gone to the store."""
        self.sent = 0
        """The version that the store has been given."""
        self._logs = logs
        self._base = _NO_SNAPSHOT
        self._stored_notes: dict[str, str] = {}
        self._leased = False
        self._flushing = False
        self._reading: asyncio.Lock | None = None
        """Most logs are never read from the store, so they make none."""
        self._reads_begun = 0
        self._reads_done = 0

    # For turns.

    @property
    def is_stored(self) -> bool:
        """Whether the task has gone to the store."""
        return self.sent > 0

    @property
    def tenant(self) -> str:
        return self.origin.tenant if self.origin else self.notes.get(TENANT_NOTE, "")

    @property
    def has_context_value(self) -> bool:
        """Whether one waits for the next write."""
        return self._private is not None and self._private.context_value is not None

    def begin_turn(self, runner: asyncio.Task[None], peer: str) -> None:
        """Gives an executor the right to write here, and stops any that had it."""
        if self.runner:
            self.stop_runner()
        self.runner = runner
        self._began = time.monotonic()
        self._peer = peer

    def stop_runner(self) -> None:
        """Takes that right away, and cancels the executor unless it is the one who calls."""
        runner = self.runner
        self.runner = None
        if runner and runner is not asyncio.current_task():
            runner.cancel()

    def end_turn(self) -> None:
        """The executor gives that right up."""
        self.runner = None

    def register(self, webhook: Webhook | None) -> None:
        """The next write adds the webhook. It is owed the events that are added from here on."""
        self._webhook = webhook._replace(delivered=self.version) if webhook else None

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
        other = await self._logs.find((self.key[0], task_id))
        return other.notes

    async def load_entry(self, entry: Entry) -> bytes:
        """Empty if the task has none."""
        return await self._logs.store.load_entry(self.key, entry) if ENTRY_NOTES[entry] in self.notes else b""

    async def load_numbered(self, number: int) -> bytes:
        """Empty if the task has no such entry."""
        stored = await self._logs.store.load_entry(self.key, number)
        return self._numbered.get(number, stored) if self._numbered else stored

    async def context_predates_format_2(self) -> bool:
        """Whether this task's context held a task when the store left format 1."""
        return await self._logs.store.context_predates_format_2(self.key[0], self.fold.context_id)

    # Writing.

    def append(self, event: t.StreamResponse) -> None:
        self.add(event, event.SerializeToString())
        self.publish()

    def fail(self, failure: Failure, detail: object = None) -> None:
        """Ends the task for a reason of the server's, unless it has finished."""
        if self.fold.state not in FINISHED:
            self._failure = failure.value
            self.append(failure_event(self.fold, failure, detail))

    def mark(self) -> None:
        """Sees that there will be a next write, to carry the notes and whatever else is private."""
        if self.sent == self.version:
            self.add_mark()

    def keep(self, entry: Entry, data: bytes) -> None:
        """The next write replaces an entry."""
        self._private = self._private or Private()
        self._private.entries[entry] = data
        self.notes[ENTRY_NOTES[entry]] = ""

    def keep_numbered(self, number: int, data: bytes) -> None:
        """The next write replaces an entry that has no note of its own, and lasts as long as the task."""
        self._private = self._private or Private()
        self._private.entries[number] = data
        self._numbered = self._numbered or {}
        self._numbered[number] = data

    def drop(self, entry: Entry) -> None:
        """The next write empties an entry."""
        note = ENTRY_NOTES[entry]
        self.notes.pop(note, None)
        if note in self._stored_notes:
            self._private = self._private or Private()
            self._private.entries[entry] = b""
        elif self._private:
            self._private.entries.pop(entry, None)

    def keep_context_value(self, data: bytes) -> None:
        """The next write replaces the value of the task's context."""
        self._private = self._private or Private()
        self._private.context_value = data

    def take_over(self, unstored: "TaskLog") -> None:
        """Begins as another log has, which is not going to be stored."""
        self.begin(unstored.fold.task, unstored.events[0])
        self.origin = unstored.origin
        self._began = unstored._began
        self._peer = unstored._peer
        if unstored._private:
            self._private = Private(context_value=unstored._private.context_value)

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
        is_running = state in RUNNING
        updated = self.fold.updated()
        if self.notes and state in FINISHED:
            for entry in Entry:
                self.drop(entry)
        write = Write(
            self.key,
            self.sent,
            self.events[self.sent - self.version :],
            self.fold.context_id,
            state,
            updated,
            None if is_running else self._snapshot_if_due(),
            None if self.notes == self._stored_notes else self._changed_notes(),
            self._leased,
            self._webhook,
            None if self.sent else self.origin,
            self._private,
        )
        self.sent = self.version
        self._webhook = None
        self._private = None
        self._leased = is_running
        ending = None
        if not is_running and updated != self._stopped_at:
            ending = state
            self._stopped_at = updated
        done = self._logs.store.append(write)
        if done.done():
            self._written(done, ending)
        else:
            done.add_done_callback(lambda done: self._written(done, ending))

    def _snapshot_if_due(self) -> bytes | None:
        if not is_snapshot_due(self._base, self.fold.state, self.version, self.size):
            return None
        self._base = Base(self.version, self.size)
        return self.fold.task.SerializeToString()

    def _changed_notes(self) -> bytes:
        self._stored_notes = dict(self.notes)
        return json.dumps(self.notes).encode()

    def _written(self, done: asyncio.Future[bool], ending: State | None) -> None:
        error = done.exception()
        if isinstance(error, Exception):
            if isinstance(error, Conflict):
                self.close(error)
            else:
                self._logs.strand(self, error)
            return
        if done.result():
            self._logs.on_webhook_owed()
        self.show(self.sent)
        if ending:
            self._report(ending)
        if self.sent < self.version:
            self._flush()
        else:
            self._flushing = False

    def _report(self, ending: State) -> None:
        logs = self._logs
        if logs.on_news:
            logs.on_news(self.key)
        if logs.on_ending:
            agent, _, caller, scheme, _ = self.origin or NO_NAMES
            seconds = time.monotonic() - self._began if self._began else None
            failure = self._failure if ending in FINISHED else ""
            context_id = self.fold.context_id
            # By position, as keywords would double the cost of this for every turn.
            logs.on_ending(
                Outcome(ending, seconds, self.key[1], context_id, failure, agent, caller, scheme, self._peer)
            )
        self._began = None
        self._peer = ""

    def close(self, error: Exception) -> None:
        super().close(error.with_traceback(None))  # Its frames would keep a request in memory.
        self.stop_runner()

    # Reading.

    async def sync(self) -> None:
        """Catches up with the store. Callers who come together share a read, and so one copy of what it brings."""
        wanted = self._reads_begun + 1
        self._reading = self._reading or asyncio.Lock()
        async with self._reading:
            if self._reads_done >= wanted or (self.version and not self._logs.store.shared):
                return
            self._reads_begun += 1
            if self.version:
                await self._read_news()
            else:
                await self._read_whole()
            self._reads_done = self._reads_begun

    async def _read_whole(self) -> None:
        record = await self._logs.store.load(self.key)
        if record and not self.version:
            self._restore(record)
            self.events.clear()  # No reader is behind them.

    async def _read_news(self) -> None:
        """Does nothing while our own writes are under way: those find any conflict."""
        await self.reach(self.version)
        if self.version != self.visible:
            return
        record = await self._logs.store.load(self.key, self.version)
        if record is None:
            self.close(TaskNotFoundError.of(self.key[1]))  # It has been erased.
        elif self.version == self.visible and record.version > self.version:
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
            self.notes = json.loads(record.notes) if record.notes else {}
        except (DecodeError, ValueError):
            logger.error("a task is damaged in the store", extra={"task_id": self.key[1]})
            problem = f"task {self.key[1]!r} is damaged in the store"
            self.close(InternalError(problem))
            raise InternalError(problem) from None
        self._stored_notes = dict(self.notes)
        self._numbered = None
        self.origin = record.origin or self.origin
        self.version = record.version
        self.sent = record.version
        self._leased = False
        self._began = None
        self._peer = ""
        self.show(record.version)

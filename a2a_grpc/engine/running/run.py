"""The engine's side of one turn: its right to write to the log, and how it is to end.

`Turn` is the executor's view of the same thing. The runner, and adapters that need more than `Turn` shows, use this.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from a2a_grpc import types as t
from a2a_grpc.budget import SMALL
from a2a_grpc.engine.logs import records
from a2a_grpc.engine.logs.reading import Reader
from a2a_grpc.engine.logs.relatives import others_in_context, read_together
from a2a_grpc.engine.logs.task_log import ENTRY_NOTES, TaskLog
from a2a_grpc.engine.running import saving
from a2a_grpc.engine.running.resuming import TRIES
from a2a_grpc.errors import A2AError, ResourceExhaustedError, TaskNotFoundError, UnavailableError
from a2a_grpc.store.base import Conflict, Entry
from a2a_grpc.task.events import STATUS_TAG, status_event
from a2a_grpc.task.fold import Fold
from a2a_grpc.task.states import FINISHED, RUNNING, WAITING, State, check_move

# How far an executor may run ahead of the store. Waiting here also keeps a tight loop from starving the rest.
_WINDOW = 128
# An event that waits for room, and the executor's value that it was made of.
_WAITING_COPIES = 2
# Saved bytes, the value that is read from them, and the executor's own.
_SAVED_COPIES = 3
_CANCEL_PATIENCE = 3.0
"""Seconds between another replica's taking a task's lease and its storing the cancel."""


@dataclass(frozen=True, slots=True)
class Ending:
    state: State
    message: t.Message | None = None


def check_size(log: TaskLog, more: int, limit: int) -> None:
    if log.size + more > limit:
        raise ResourceExhaustedError.past("max_task_size", limit, "the task has grown too large")


class Run:
    resources: Any = None
    """What the agent's lifespan yields."""
    resumed = False
    # Most turns never change these, and so do not pay for them.
    _saved = b""
    _saved_value: Any = None
    """Read from `_saved` when it is first asked for."""
    _context_write: tuple[int, bytes] | None = None
    """The version with which this turn's latest value for its context is stored, and that value."""
    _largest_value = 0
    _is_a_try = False
    """This run counts in the task's `TRIES`."""

    def __init__(self, reader: Reader, log: TaskLog, account: str, agent: str, *, may_reply: bool = False) -> None:
        self.reader = reader
        self.log = log
        self.account = account
        """Whom the turn counts against."""
        self.agent = agent
        """Its name among a bridge's agents."""
        self.runner: asyncio.Task[None] | None = None
        self.ending: Ending | None = None
        """Takes effect when the executor returns."""
        self.reply: t.Message | None = None
        """Answers the call in place of a task, if none has been stored by then."""
        self.may_reply = may_reply
        self.request_weight = 0
        """The memory that its request takes, unless that is small."""
        self._beside = 0
        """What the turn keeps beside the log: its request, its saved values, and other tasks that it has read."""
        self._largest_read = 0
        self._in_order: asyncio.Lock | None = None
        """Once a write has had to ask for room, so that a smaller one cannot overtake it."""

    @property
    def fold(self) -> Fold:
        """The task so far. It is the log's own, so it is for reading only."""
        return self.log.fold

    @property
    def owner(self) -> str:
        return self.log.key[0]

    @property
    def notes(self) -> dict[str, str]:
        """Facts about the task that callers never see. They are stored with the next event, or by `store_notes`."""
        return self.log.notes

    @property
    def is_stored(self) -> bool:
        """Whether the task has gone to the store. Until it has, the call can still be refused."""
        return self.log.is_stored

    @property
    def is_current(self) -> bool:
        """False once a cancel, the watchdog or a later turn has taken the task away."""
        return self.log.runner is self.runner

    @property
    def is_resumable(self) -> bool:
        return ENTRY_NOTES[Entry.REQUEST] in self.notes

    def check_current(self) -> None:
        if not self.is_current:
            raise asyncio.CancelledError("this turn is over")

    def enter(self, request_weight: int, resources: Any) -> None:
        """Begins to count what the turn keeps in memory."""
        self.resources = resources
        footprint = self.log.footprint
        footprint.enter(self.reader.budget, self.account, self.log.size)
        if request_weight >= SMALL:
            self.request_weight = request_weight
            self._beside = request_weight
            footprint.keep_beside(request_weight)

    def leave(self) -> None:
        if self._beside:
            self.log.footprint.drop_beside(self._beside)
        self.log.footprint.leave()

    # Saving and resuming.

    async def restore(self, *, counts_tries: bool) -> None:
        """Comes just before the executor, so that a turn which dies in the queue has not used up a try."""
        self._saved = await self.log.load_entry(Entry.VALUE)
        self._count_value(self._saved)
        if self.resumed and counts_tries:
            self._is_a_try = True
            self.notes[TRIES] = str(int(self.notes.get(TRIES, 0)) + 1)
            await self.store_notes()

    def hand_over(self) -> None:
        """Stops the turn, and leaves its task running for the next process."""
        self.log.stop_runner()
        if self._is_a_try and self.fold.state in RUNNING:
            self.notes[TRIES] = str(int(self.notes[TRIES]) - 1)
            self.log.mark()

    async def will_run_again(self) -> bool:
        """For a turn that has been stopped: whether its task goes on elsewhere. True if the store cannot say."""
        log = self.log
        if not self.is_resumable or log.fold.state not in RUNNING or self.is_current:
            return False
        if not isinstance(log.error, Conflict):
            return not isinstance(log.error, TaskNotFoundError)
        try:
            latest = await self.reader.logs.open(log.key)
            with suppress(TimeoutError):
                async with asyncio.timeout(_CANCEL_PATIENCE):
                    await latest.reach(log.visible + 1)
        except (A2AError, Conflict) as error:
            return not isinstance(error, TaskNotFoundError)
        return latest.fold.state in RUNNING

    @property
    def saved(self) -> Any:
        if self._saved_value is None:
            self._saved_value = saving.decode(self._saved)
        return self._saved_value

    async def save(self, value: object) -> None:
        """Does not wait before it adds the value, so that it shares a commit with the events just before it."""
        data = self._encode(value)
        if data != self._saved:
            self.log.keep(Entry.VALUE, data)
            self.notes.pop(TRIES, None)
            self._is_a_try = False
        self._saved = data
        self._saved_value = None
        await self.store_notes()

    async def store_notes(self) -> None:
        """Returns once the notes, and every event before them, are in the store. Callers see nothing of it."""
        self._check_unfinished()
        log = self.log
        log.mark()
        log.publish()
        try:
            await log.reach(log.version)
        except (A2AError, Conflict):
            raise asyncio.CancelledError("this turn is over") from None

    def keep_record(self, name: str, value: str) -> None:
        """Like a note, for facts of which there may be very many."""
        self.check_current()
        records.keep_record(self.log, name, value)

    async def load_record(self, name: str) -> str | None:
        try:
            return await records.load_record(self.log, name)
        except UnavailableError as error:
            self.reader.logs.strand(self.log, error)
            raise asyncio.CancelledError("this turn is over") from None

    async def load_context(self) -> Any:
        if self._context_write and self.log.visible < self._context_write[0]:
            return saving.decode(self._context_write[1])
        data = await self.reader.logs.store.load_context(self.owner, self.fold.context_id)
        self._count_value(data)
        return saving.decode(data)

    def save_context(self, value: object) -> None:
        """Does not wait for the store, so that it shares a commit with what follows, such as the turn's ending."""
        data = self._encode(value)
        log = self.log
        log.keep_context_value(data)
        log.mark()
        self._context_write = (log.version, data)
        if log.is_stored:  # Otherwise it goes with the task's first write, or with the record of a plain reply.
            log.publish()

    def _encode(self, value: object) -> bytes:
        self._check_unfinished()
        data = saving.encode(value, self.reader.max_message_size)
        self._count_value(data)
        return data

    def _check_unfinished(self) -> None:
        self.check_current()
        if self.fold.state in FINISHED:
            raise RuntimeError("the task has finished, so nothing more can be saved")

    def _count_value(self, data: bytes) -> None:
        """Only the largest value counts, as each takes the place of the last."""
        more = _SAVED_COPIES * (len(data) - self._largest_value)
        if more >= SMALL and self.is_current:
            self.log.footprint.keep_beside(more)
            self._largest_value = len(data)
            self._beside += more

    # Reading other tasks.

    async def notes_of(self, task_id: str) -> dict[str, str]:
        """The notes of another of this owner's tasks; none if there is no such task."""
        return await self.log.notes_of(task_id)

    async def context_predates_format_2(self) -> bool:
        return await self.log.context_predates_format_2()

    async def read_all(self, ids: Iterable[str]) -> list[t.Task]:
        """Those of this owner's tasks that exist."""
        keys = [(self.owner, id) for id in ids]
        tasks, whole = await read_together(self.reader, keys, self._make_room_to_read)
        if not whole:
            what = "the referenced tasks are too large to be read together"
            raise ResourceExhaustedError.past("max_buffered_bytes", self.reader.budget.size, what)
        return tasks

    async def read_context(self, limit: int) -> list[t.Task]:
        """The latest other tasks in this context, newest first, as far as they can be read together."""
        keys = await others_in_context(self.reader.logs, self.log, limit)
        tasks, _ = await read_together(self.reader, keys, self._make_room_to_read)
        return tasks

    async def _make_room_to_read(self, total: int) -> None:
        """Only the largest read counts, as an executor that reads again is taken to have dropped what it had."""
        more = total - self._largest_read
        if more >= SMALL and self.is_current:
            await self.log.footprint.make_room_beside(more)
            self._largest_read += more
            self._beside += more

    # Writing events.

    def open_task(self) -> None:
        """Stores the task as it is, for an executor that has nothing to add yet."""
        self.log.publish()

    async def ready(self) -> None:
        """Waits until the log can take another event."""
        log = self.log
        while log.version - log.visible >= _WINDOW and not log.error:
            await log.changed()
        if log.runner is not self.runner:
            raise asyncio.CancelledError("this turn is over")

    async def write(self, event: t.StreamResponse) -> None:
        """Adds an event after `ready`, waiting if the budget has no room for it."""
        log = self.log
        data = event.SerializeToString()
        if self._in_order is None and log.size + len(data) <= log.footprint.covered:
            self._add(event, data)
            return
        size = len(data)
        del data  # It is made again, since a wait with one copy less is worth more than the time.
        check_size(log, size, self.reader.max_task_size)
        self._in_order = self._in_order or asyncio.Lock()
        async with self._in_order:
            if log.size + size > log.footprint.covered:
                await log.footprint.make_room(log.size + size, _WAITING_COPIES * size)
            await self.ready()
            self.append(event)

    def append(self, event: t.StreamResponse) -> None:
        """Adds an event at once, whether or not the budget has room."""
        self._add(event, event.SerializeToString())

    def _add(self, event: t.StreamResponse, data: bytes) -> None:
        log = self.log
        state = log.fold.state
        if data[0] == STATUS_TAG:
            check_move(state, event.status_update.status.state)
        elif state in FINISHED:
            raise RuntimeError("the task has finished, so it takes no more artifacts")
        elif state in WAITING:
            log.append(status_event(log.fold, t.TASK_STATE_WORKING))
        check_size(log, len(data), self.reader.max_task_size)
        self.may_reply = False
        self.reply = None
        log.add(event, data)
        log.publish()

"""The engine's side of one turn: its right to write to the log, and how it is to end.

`Turn` is the executor's view of the same thing. The runner, and adapters that need more than `Turn` shows, use this.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from a2a_grpc import types as t
from a2a_grpc.budget import SMALL
from a2a_grpc.engine.log import TaskLog
from a2a_grpc.engine.reading import Reader
from a2a_grpc.errors import InternalError, ResourceExhaustedError, TaskNotFoundError
from a2a_grpc.store.base import Query
from a2a_grpc.task.events import status_event
from a2a_grpc.task.fold import Fold
from a2a_grpc.task.states import FINISHED, WAITING, State, check_move

# How far an executor may run ahead of the store. Waiting here also keeps a tight loop from starving the rest.
_WINDOW = 128
# An event that waits for room, and the executor's value that it was made of.
_WAITING_COPIES = 2


@dataclass(frozen=True, slots=True)
class Ending:
    state: State
    message: t.Message | None = None


def check_size(log: TaskLog, more: int, limit: int) -> None:
    if log.size + more > limit:
        raise ResourceExhaustedError.past("max_task_size", limit, "the task has grown too large")


class Run:
    def __init__(self, reader: Reader, log: TaskLog, account: str, *, may_reply: bool = False) -> None:
        self.reader = reader
        self.log = log
        self.account = account
        """Whom the turn counts against."""
        self.runner: asyncio.Task[None] | None = None
        self.ending: Ending | None = None
        """Takes effect when the executor returns."""
        self.reply: t.Message | None = None
        """Answers the call in place of a task, if none has been stored by then."""
        self.may_reply = may_reply
        self.request_weight = 0
        """The memory that its request takes, unless that is small."""
        self._beside = 0
        """What the turn keeps beside the log: its request, and other tasks that it has read."""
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
        """Facts about the task that callers never see. They are stored with the next event."""
        return self.log.notes

    @property
    def is_stored(self) -> bool:
        """Whether the task has gone to the store. Until it has, the call can still be refused."""
        return self.log.is_stored

    @property
    def is_current(self) -> bool:
        """False once a cancel, the watchdog or a later turn has taken the task away."""
        return self.log.is_run_by(self.runner)

    def enter(self, request_weight: int) -> None:
        """Begins to count what the turn keeps in memory."""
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

    async def notes_of(self, task_id: str) -> dict[str, str]:
        """The notes of another of this owner's tasks; none if there is no such task."""
        return await self.log.notes_of(task_id)

    async def context_predates_format_2(self) -> bool:
        return await self.log.context_predates_format_2()

    async def read_all(self, ids: Iterable[str]) -> list[t.Task]:
        """Those of this owner's tasks that exist."""
        tasks, whole = await self._read(ids)
        if not whole:
            what = "the referenced tasks are too large to be read together"
            raise ResourceExhaustedError.past("max_buffered_bytes", self.reader.budget.size, what)
        return tasks

    async def read_context(self, limit: int) -> list[t.Task]:
        """The latest other tasks in this context, newest first, as far as they can be read together."""
        positions, _ = await self.reader.logs.positions(Query(self.owner, limit + 1, self.fold.context_id))
        others = [id for _, id in positions if id != self.fold.task_id]
        tasks, _ = await self._read(others[:limit])
        return tasks

    async def _read(self, ids: Iterable[str]) -> tuple[list[t.Task], bool]:
        """Reads tasks, up to one caller's share of the budget. Also returns whether that was all of them."""
        tasks: list[t.Task] = []
        total = 0
        for id in ids:
            key = (self.owner, id)
            size = await self.reader.logs.size(key)
            if tasks and total + size > self.reader.budget.size // 2:
                return tasks, False
            total += size
            await self._make_room_to_read(total)
            with suppress(TaskNotFoundError, InternalError):  # One damaged task must not hide the rest.
                _, task, _ = await self.reader.logs.snapshot(key)
                tasks.append(task)
        return tasks, True

    async def _make_room_to_read(self, total: int) -> None:
        """Only the largest read counts, as an executor that reads again is taken to have dropped what it had."""
        more = total - self._largest_read
        if more >= SMALL and self.is_current:
            await self.log.footprint.make_room_beside(more)
            self._largest_read += more
            self._beside += more

    def open_task(self) -> None:
        """Stores the task as it is, for an executor that has nothing to add yet."""
        self.log.publish()

    async def ready(self) -> None:
        """Waits until the log can take another event."""
        log = self.log
        while log.version - log.visible >= _WINDOW and not log.error:
            await log.changed()
        if not log.is_run_by(self.runner):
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
        if event.HasField("status_update"):
            check_move(state, event.status_update.status.state)
        elif state in FINISHED:
            raise RuntimeError("the task has finished, so it takes no more artifacts")
        elif state in WAITING:
            log.append(status_event(log.fold.task, t.TASK_STATE_WORKING))
        check_size(log, len(data), self.reader.max_task_size)
        self.may_reply = False
        self.reply = None
        log.add(event, data)
        log.publish()

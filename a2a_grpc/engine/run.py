"""The engine's side of one turn: its right to write to the log, and how it is to end.

`Turn` is the executor's view of the same thing. The runner, and adapters that need more than `Turn` shows, use this.
"""

import asyncio
from dataclasses import dataclass

from a2a_grpc import types as t
from a2a_grpc.engine.log import TaskLog
from a2a_grpc.engine.reading import Reader
from a2a_grpc.errors import ResourceExhaustedError
from a2a_grpc.task.events import status_event
from a2a_grpc.task.fold import Fold
from a2a_grpc.task.states import FINISHED, WAITING, State, check_move

# How far an executor may run ahead of the store. Waiting here also keeps a tight loop from starving the rest.
_WINDOW = 128


@dataclass(frozen=True, slots=True)
class Ending:
    state: State
    message: t.Message | None = None


def check_size(log: TaskLog, more: int, limit: int) -> None:
    if log.size + more > limit:
        raise ResourceExhaustedError.past("max_task_size", limit, "the task has grown too large")


class Run:
    def __init__(self, reader: Reader, log: TaskLog, *, may_reply: bool = False) -> None:
        self.reader = reader
        self.log = log
        self.runner: asyncio.Task[None] | None = None
        self.ending: Ending | None = None
        """Takes effect when the executor returns."""
        self.reply: t.Message | None = None
        """Answers the call in place of a task, if none has been stored by then."""
        self.may_reply = may_reply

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
        return bool(self.log.sent)

    @property
    def is_current(self) -> bool:
        """False once a cancel, the watchdog or a later turn has taken the task away."""
        return self.log.runner is self.runner

    async def notes_of(self, task_id: str) -> dict[str, str]:
        """The notes of another of this owner's tasks; none if there is no such task."""
        other = await self.log.logs.find((self.owner, task_id))
        return other.notes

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

    def append(self, event: t.StreamResponse) -> None:
        log = self.log
        state = log.fold.state
        if event.HasField("status_update"):
            check_move(state, event.status_update.status.state)
        elif state in FINISHED:
            raise RuntimeError("the task has finished, so it takes no more artifacts")
        elif state in WAITING:
            log.append(status_event(log.fold.task, t.TASK_STATE_WORKING))
        data = event.SerializeToString()
        check_size(log, len(data), self.reader.max_task_size)
        self.may_reply = False
        self.reply = None
        log.add(event, data)
        log.publish()

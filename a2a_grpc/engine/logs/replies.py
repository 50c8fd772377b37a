"""A plain reply, which is the same to its caller and to later turns whether or not a task was opened before it."""

from a2a_grpc import types as t
from a2a_grpc.engine.logs.registry import Logs
from a2a_grpc.engine.logs.task_log import TaskLog
from a2a_grpc.store.base import REPLIES
from a2a_grpc.task.events import REPLY_KEY, status_event
from a2a_grpc.task.fold import Fold


class Replied(Exception):
    """Closes the log of a task that was never opened, because a plain Message answered the call."""

    def __init__(self, message: t.Message, record: TaskLog | None) -> None:
        super().__init__(message, record)
        self._message = message
        self._record = record

    async def stored(self) -> t.Message:
        if self._record:
            await self._record.reach(self._record.version)
        return self._message


def reply_event(fold: Fold, message: t.Message) -> t.StreamResponse:
    event = status_event(fold, t.TASK_STATE_COMPLETED, message)
    event.status_update.metadata[REPLY_KEY] = True
    return event


def record_reply(logs: Logs, unopened: TaskLog, message: t.Message) -> TaskLog:
    """Stores the exchange as a completed task that only later turns of its context can see."""
    owner, id = unopened.key
    record = logs.new((owner + REPLIES, id))
    record.take_over(unopened)
    record.append(reply_event(record.fold, message))
    return record

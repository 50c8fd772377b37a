"""How the latest turns ended, for agents whose stored tasks forget or contradict what they said."""

from dataclasses import dataclass

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.limits import MAX_ID_BYTES
from a2a_grpc.task.states import FINISHED, WAITING
from a2a_grpc.values import digest, text_of
from a2a_grpc_bridge.remote.following.answers import gather, last_words
from a2a_grpc_bridge.remote.following.ledger import Ledger
from a2a_grpc_bridge.remote.remembered import Remembered, Shelf

REMEMBERED_ENDINGS = 2000
_LARGEST_MESSAGE = 2048
_CUT_SHORT = FINISHED - {t.TASK_STATE_COMPLETED}
Key = tuple[str, str, str]
"""Credentials, tenant and task id. Where callers name tasks, two may well have the same name."""


@dataclass(frozen=True, slots=True)
class Ending:
    context_id: str
    packed_status: bytes
    answer: str
    """A digest of its final message, or of none if it had artifacts instead. Empty if it had neither."""
    unheard: str
    """Why following it failed, if nobody was listening."""

    @property
    def status(self) -> t.TaskStatus:
        return t.TaskStatus.FromString(self.packed_status)


def _digest_of(status: t.TaskStatus) -> str:
    return digest(text_of(status.message.parts, ""))


class Recall:
    def __init__(self, shelf: Shelf) -> None:
        self._endings: Remembered[str, Ending] = Remembered(shelf, REMEMBERED_ENDINGS)
        self._reads_give_notices = False
        """A stored task's status says something like "done", and its answer is only in the history."""

    def clear(self) -> None:
        self._endings.clear()

    def note(self, key: Key, ledger: Ledger, unheard: e.A2AError | None = None) -> None:
        status = t.TaskStatus()
        status.CopyFrom(ledger.status)
        if status.state == t.TASK_STATE_COMPLETED or status.ByteSize() > _LARGEST_MESSAGE:
            status.ClearField("message")
        failure = unheard.message[:_LARGEST_MESSAGE] if isinstance(unheard, e.InternalError) else ""
        has_answer = ledger.status.HasField("message") or any(trail.size for trail in ledger.trails.values())
        answer = _digest_of(ledger.status) if has_answer else ""
        context_id = ledger.context_id[:MAX_ID_BYTES]
        ending = Ending(context_id, status.SerializeToString(), answer, failure)
        self._endings.put(digest(*key), ending, len(context_id) + len(ending.packed_status) + len(failure))

    def get(self, key: Key) -> Ending | None:
        return self._endings.get(digest(*key))

    def forget(self, key: Key) -> None:
        self._endings.forget(digest(*key))

    def forgotten_task(self, key: Key) -> t.Task | None:
        """A task that failed or was canceled, for an agent that has dropped it. It has lost only its history."""
        ending = self.get(key)
        if ending and ending.status.state in _CUT_SHORT:
            return t.Task(id=key[2], context_id=ending.context_id, status=ending.status)
        return None

    def correct(self, key: Key, task: t.Task) -> None:
        """Makes a stored task agree, in place, with what its caller was told."""
        ending = self.get(key)
        stored = task.status
        if stored.state == t.TASK_STATE_COMPLETED and not task.artifacts:
            if ending and ending.answer and stored.HasField("message"):
                self._reads_give_notices |= ending.answer != _digest_of(stored)
            answer = gather(last_words(task)) if self._reads_give_notices else None
            if answer:
                stored.message.CopyFrom(answer)
        if ending is None:
            return
        told = ending.status
        if told.state in _CUT_SHORT and stored.state != told.state:
            stored.CopyFrom(told)
            return
        has_question = stored.HasField("message") or last_words(task)
        if stored.state == told.state and told.state in WAITING and told.HasField("message") and not has_question:
            stored.message.CopyFrom(told.message)

"""The contexts of the latest tasks, for agents that find a task only by both ids."""

from typing import Any

from a2a_grpc import types as t
from a2a_grpc_bridge.remote.remembered import Remembered, Shelf

KEPT_CONTEXTS = 100_000
# Until an agent turns out to need them, enough for the tasks that are under way at that moment.
KEPT_UNTIL_NEEDED = 1_000
_LONGEST_IDS = 512
# Goes before the context ids that we make for agents whose callers name tasks.
# Some of those lump together all sessions whose ids look random.
SESSION_PREFIX = "context-"


class Contexts:
    def __init__(self, shelf: Shelf) -> None:
        self._by_task: Remembered[str, str] = Remembered(shelf, KEPT_UNTIL_NEEDED)

    def clear(self) -> None:
        self._by_task.clear()

    def are_needed(self) -> None:
        self._by_task.most = KEPT_CONTEXTS

    def of(self, task_id: str) -> str:
        return self._by_task.get(task_id) or ""

    def remember(self, task_id: str, context_id: str) -> bool:
        size = len(task_id) + len(context_id)
        if not (task_id and context_id) or size > _LONGEST_IDS:
            return False
        self._by_task.put(task_id, context_id, size)
        return True

    def note(self, reply: Any) -> bool:
        """Remembers the task that a result or an event is about. Returns whether it named one with its context."""
        kind = type(reply)
        if kind is t.SendMessageResponse or kind is t.StreamResponse:
            payload = reply.WhichOneof("payload") or "task"
            body = getattr(reply, payload)
            return self.remember(body.id if payload == "task" else body.task_id, body.context_id)
        if kind is t.Task:
            return self.remember(reply.id, reply.context_id)
        if kind is t.ListTasksResponse:
            for task in reply.tasks:
                self.remember(task.id, task.context_id)
        return False

"""The task state machine, with no I/O: which moves are allowed, and what each event does to a task.

A task is running (the agent has the next move), waiting (the caller has) or finished. It never goes
back to SUBMITTED, and nothing follows a finished state, so it ends exactly once.
"""

import time
from typing import Any, TypeAlias

from a2a_grpc import types as t
from a2a_grpc.store.base import FINISHED as FINISHED
from a2a_grpc.values import fill_part, new_id

RUNNING = frozenset({t.TASK_STATE_SUBMITTED, t.TASK_STATE_WORKING})
WAITING = frozenset({t.TASK_STATE_INPUT_REQUIRED, t.TASK_STATE_AUTH_REQUIRED})
STOPPED = WAITING | FINISHED

_ONWARD = STOPPED | {t.TASK_STATE_WORKING}
_MOVES = {
    t.TASK_STATE_SUBMITTED: _ONWARD | {t.TASK_STATE_SUBMITTED},
    t.TASK_STATE_WORKING: _ONWARD,
    **dict.fromkeys(WAITING, _ONWARD),
    **dict.fromkeys(FINISHED, frozenset()),
}

State: TypeAlias = t.TaskState.ValueType


def state_name(state: State) -> str:
    known = state in t.TaskState.values()
    return t.TaskState.Name(state).removeprefix("TASK_STATE_").lower().replace("_", "-") if known else "unknown"


def check_move(old: State, new: State) -> None:
    if new not in _MOVES[old]:
        raise RuntimeError(f"a task that is {state_name(old)} cannot become {state_name(new)}")


class Fold:
    """A task built up from its events, at a cost that does not grow with the task."""

    __slots__ = ("_artifacts", "answered", "ids", "state", "task")

    def __init__(self, task: t.Task) -> None:
        self.task = task
        self.ids = task.id, task.context_id
        self.state = task.status.state
        self.answered: t.TaskStatus | None = None
        """The status that the caller's latest message was an answer to."""
        self._artifacts = {artifact.artifact_id: artifact for artifact in task.artifacts}

    def artifact(self, id: str) -> t.Artifact | None:
        return self._artifacts.get(id)

    def apply(self, event: t.StreamResponse) -> None:
        task, kind = self.task, event.WhichOneof("payload")
        if kind == "artifact_update":
            self._apply_artifact(event.artifact_update)
        elif kind == "task":
            task.CopyFrom(event.task)
            Fold.__init__(self, task)
        else:
            # A status message joins the history once something comes after it.
            status = task.status
            if kind == "message":
                self.answered = t.TaskStatus.FromString(status.SerializeToString())
            if status.HasField("message"):
                if not task.history or task.history[-1] != status.message:
                    task.history.append(status.message)
                status.ClearField("message")
            if kind == "message":
                task.history.append(event.message)
                return
            update = event.status_update
            status.CopyFrom(update.status)
            self.state = status.state
            if update.HasField("metadata"):
                _merge_metadata(task, update)

    def _apply_artifact(self, update: t.TaskArtifactUpdateEvent) -> None:
        new = update.artifact
        old = self._artifacts.get(new.artifact_id)
        if old is None:
            old = self._artifacts[new.artifact_id] = self.task.artifacts.add()
        elif update.append:
            if not (update.last_chunk and _is_end_marker(new)):
                old.parts.extend(new.parts)
            if new.HasField("metadata"):
                _merge_metadata(old, new)
            return
        old.CopyFrom(new)

    def copy(self) -> t.Task:
        task = t.Task()
        task.CopyFrom(self.task)
        return task


# An update needs a part, so an artifact that is closed after its last chunk has gone ends with this.
END_MARKER = t.Part(text="")


def _is_end_marker(artifact: t.Artifact) -> bool:
    return len(artifact.parts) == 1 and artifact.parts[0] == END_MARKER


def _merge_metadata(old: Any, new: Any) -> None:
    for key, value in new.metadata.fields.items():
        old.metadata.fields[key].CopyFrom(value)


def stamp(status: t.TaskStatus) -> None:
    timestamp = status.timestamp
    timestamp.seconds, micros = divmod(time.time_ns() // 1000, 1_000_000)
    timestamp.nanos = micros * 1000


def agent_message(*content: object) -> t.Message:
    """A message from the agent. A `Message` given as the only content is used as it is."""
    message = t.Message()
    if len(content) == 1 and isinstance(content[0], t.Message):
        message.CopyFrom(content[0])
    else:
        for item in content:
            fill_part(message.parts.add(), item)
    if not message.parts:
        raise ValueError("a message needs at least one part")
    message.message_id = message.message_id or new_id()
    message.role = message.role or t.ROLE_AGENT
    return message


def status_event(task: t.Task, state: State, message: t.Message | None = None) -> t.StreamResponse:
    event = t.StreamResponse()
    update = event.status_update
    update.task_id, update.context_id = task.id, task.context_id
    status = update.status
    status.state = state
    stamp(status)
    if message:
        status.message.CopyFrom(message)
        status.message.task_id, status.message.context_id = task.id, task.context_id
    return event


def cut_history(task: t.Task, asked: Any) -> t.Task:
    """Applies the `history_length` of a request or configuration, in place."""
    if asked.HasField("history_length"):
        del task.history[: max(len(task.history) - asked.history_length, 0)]
    return task

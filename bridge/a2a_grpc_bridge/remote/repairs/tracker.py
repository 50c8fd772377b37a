"""Turns whatever an agent sends or stores into one correct stream: a Task, then each change exactly once."""

import time
from collections import Counter
from itertools import zip_longest
from typing import Any

from a2a_grpc import types as t
from a2a_grpc.errors import InvalidAgentResponseError, ResourceExhaustedError
from a2a_grpc.task.events import status_event
from a2a_grpc.task.fold import Fold
from a2a_grpc.task.states import FINISHED, STOPPED, WAITING
from a2a_grpc.values import digest, text_of

# How long a waiting status that equals the one just answered is taken to be left over from before.
# Without timestamps it may as well be the same question asked again.
_STALE_SECONDS = {True: 60.0, False: 3.0}


def _content_id(parts: Any) -> str:
    return digest(*(part.SerializeToString(deterministic=True) for part in parts))


def mend_message(message: t.Message, seen: Counter[str] | None = None) -> t.Message:
    message.role = message.role or t.ROLE_AGENT
    if not message.message_id:
        # Made from the content, so that every reading of the task agrees.
        name, seen = _content_id(message.parts), Counter() if seen is None else seen
        seen[name] += 1
        message.message_id = f"{name}-{seen[name]}"
    return message


def mend_task(task: t.Task) -> t.Task:
    """Fills in, in place, what 1.0 requires and the agent left out."""
    if not task.id or not task.HasField("status"):
        raise InvalidAgentResponseError("the agent's reply holds no task with an id and a status")
    seen: Counter[str] = Counter()
    for message in task.history:
        mend_message(message, seen)
    for index, artifact in enumerate(task.artifacts):
        artifact.artifact_id = artifact.artifact_id or f"artifact-{index}"
    status = task.status
    if status.HasField("message"):
        mend_message(status.message, seen)
    elif status.state in WAITING and task.history and task.history[-1].role == t.ROLE_AGENT:
        status.message.CopyFrom(task.history[-1])
    return task


class Tracker:
    """What one reader has been told of a task.

    For a send, `sent` is the message, and `before` is the task that it answers, if that was read.
    """

    def __init__(self, limit: int, sent: t.Message | None = None, before: t.Task | None = None) -> None:
        self.fold = Fold(t.Task())
        self.started = False
        self.reply: t.Message | None = None
        """The latest event, if it was a Message."""
        self.whole: t.Task | None = None
        """The latest event, if it was the agent's own copy of the task."""
        self._limit = limit
        self._size = 0
        self._sent = sent
        self._before = before
        self._began = time.monotonic()

    @classmethod
    def knowing(cls, task: t.Task, limit: int) -> "Tracker":
        tracker = cls(limit)
        tracker.fold, tracker.started = Fold(task), True
        return tracker

    def is_stale(self, task: t.Task) -> bool:
        """Whether the agent still shows the wait that our message ended."""
        if not self._before or task.id != self._before.id:
            return False
        old, new = self._before.status, task.status
        stamped = old.HasField("timestamp")
        same = (old.state, old.timestamp) == (new.state, new.timestamp) if stamped else old == new
        return same and time.monotonic() - self._began < _STALE_SECONDS[stamped]

    @property
    def stale(self) -> bool:
        return self.whole is not None and self.is_stale(self.whole)

    def accept(self, event: t.StreamResponse) -> list[t.StreamResponse]:
        kind = event.WhichOneof("payload")
        if kind is None:
            raise InvalidAgentResponseError("the agent sent something that is no task, message or update")
        if self.fold.state in FINISHED:
            return []
        self.reply = self.whole = None
        if kind == "task":
            self.whole = mend_task(event.task)
            return self._differences(event.task) if self.started else [self._open(event.task)]
        if kind == "message":
            self.reply = mend_message(event.message)
            return [self._tell(status_event(self.fold.task, self.fold.state, self.reply))] if self.started else [event]
        update = getattr(event, kind)
        opening = [] if self.started else [self._open(self._assumed(update))]
        if kind == "artifact_update":
            artifact = update.artifact
            if self.fold.artifact(artifact.artifact_id) is None:
                artifact.artifact_id = artifact.artifact_id or "artifact-0"
                update.append = update.append and self.fold.artifact(artifact.artifact_id) is not None
            if not artifact.parts:
                artifact.parts.add(text="")
        elif update.status.HasField("message"):
            mend_message(update.status.message)
        update.task_id, update.context_id = self.fold.task_id, self.fold.context_id
        return [*opening, self._tell(event)]

    def ending(self) -> t.StreamResponse | None:
        """Some agents end a task's stream with a plain message, and never finish the task."""
        unfinished = self.started and self.reply and self.fold.state not in STOPPED
        return status_event(self.fold.task, t.TASK_STATE_COMPLETED) if unfinished else None

    def _assumed(self, update: Any) -> t.Task:
        """The task as it must have been when a stream began with an update."""
        if not update.task_id:
            raise InvalidAgentResponseError("the agent's update names no task")
        task = t.Task(id=update.task_id, context_id=update.context_id)
        task.status.state = t.TASK_STATE_SUBMITTED
        if self._before and self._before.id == task.id:
            task.CopyFrom(self._before)
        if self._sent:
            Fold(task).apply(t.StreamResponse(message=self._sent))
        return task

    def _open(self, task: t.Task) -> t.StreamResponse:
        event = t.StreamResponse(task=task)
        task = event.task
        if self._sent:
            task.context_id = task.context_id or self._sent.context_id
            # With nothing to compare, a wait at the very start of an answer is the old one.
            answered = self.is_stale(task) or not self._before or self.whole is None
            if self._sent.task_id == task.id and task.status.state in WAITING and answered:
                task.status.CopyFrom(status_event(task, t.TASK_STATE_WORKING).status_update.status)
        self.started = True
        return self._tell(event)

    def _tell(self, event: t.StreamResponse) -> t.StreamResponse:
        self._size += event.ByteSize()
        if self._size > self._limit:
            raise ResourceExhaustedError.past("max_task_size", self._limit, "the agent's task has grown too large")
        self.fold.apply(event)
        return event

    def _differences(self, task: t.Task) -> list[t.StreamResponse]:
        mine, status, fresh = self.fold.task, task.status, not self.is_stale(task)
        stopped = fresh and status.state in STOPPED
        events = []
        theirs = {artifact.artifact_id for artifact in task.artifacts}
        renamed = {_content_id(old.parts) for old in mine.artifacts if old.artifact_id not in theirs}
        for artifact in task.artifacts:
            known = self.fold.artifact(artifact.artifact_id)
            if not artifact.parts or (not known and renamed and _content_id(artifact.parts) in renamed):
                continue
            if update := _news(known, artifact):
                update.task_id, update.context_id, update.last_chunk = mine.id, mine.context_id, stopped
                events.append(self._tell(t.StreamResponse(artifact_update=update)))
        if fresh and _has_moved(mine.status, status):
            moved = t.TaskStatusUpdateEvent(task_id=mine.id, context_id=mine.context_id, status=status)
            events.append(self._tell(t.StreamResponse(status_update=moved)))
        return events


def _news(known: t.Artifact | None, artifact: t.Artifact) -> t.TaskArtifactUpdateEvent | None:
    """The update that takes a reader from what it has to what the agent has stored."""
    if known:
        count = len(known.parts)
        if all(old is None or new is None or old == new for old, new in zip_longest(known.parts, artifact.parts)):
            rest = t.Artifact(artifact_id=artifact.artifact_id, parts=artifact.parts[count:])
            return t.TaskArtifactUpdateEvent(artifact=rest, append=True) if rest.parts else None
        # Some agents store streamed text as one part.
        if all(part.HasField("text") for part in (*known.parts, *artifact.parts)):
            old, new = text_of(known.parts, ""), text_of(artifact.parts, "")
            if new.startswith(old):
                rest = t.Artifact(artifact_id=artifact.artifact_id, parts=[t.Part(text=new[len(old) :])])
                return t.TaskArtifactUpdateEvent(artifact=rest, append=True) if new != old else None
    return t.TaskArtifactUpdateEvent(artifact=artifact)


def _has_moved(old: t.TaskStatus, new: t.TaskStatus) -> bool:
    if new.state != old.state:
        return new.state > t.TASK_STATE_SUBMITTED
    if new.HasField("message") and new.message.parts != old.message.parts:
        return True
    stamped = old.HasField("timestamp") and new.HasField("timestamp")
    return new.state in WAITING and stamped and new.timestamp.ToMilliseconds() > old.timestamp.ToMilliseconds()

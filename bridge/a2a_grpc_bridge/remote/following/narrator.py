"""Turns whatever an agent sends or stores into one correct stream: a Task, each change once, and one ending."""

import time

from a2a_grpc import types as t
from a2a_grpc.errors import InvalidAgentResponseError, ResourceExhaustedError
from a2a_grpc.task.fold import Fold
from a2a_grpc.task.states import FINISHED, RUNNING, WAITING, State, may_move, nearest_move
from a2a_grpc.weight import WORTH_WEIGHING, weigh
from a2a_grpc_bridge.remote.following.answers import gather, has_answer, holds_content, last_words, question_in, surface
from a2a_grpc_bridge.remote.following.catching_up import catch_up
from a2a_grpc_bridge.remote.following.chunks import Chunks
from a2a_grpc_bridge.remote.following.ledger import Ledger
from a2a_grpc_bridge.remote.following.mending import mend_message, mend_status, mend_task
from a2a_grpc_bridge.remote.habits import Habits

# How long a waiting status that equals the one just answered is taken to be left over from before.
_STALE_SECONDS = 60.0
# Without timestamps it may as well be the same question asked again.
_UNSTAMPED_STALE_SECONDS = 3.0
# What Python needs to keep one message, and the ledger for one artifact.
_SAYING_BYTES = 50
_TRAIL_BYTES = 600


class Narrator:
    """For a send, `sent` is the message and `before` is the task that it answers, if that was read.

    `known` is what the reader has from earlier. It then gets a bare Task first, and all news as updates.
    """

    def __init__(
        self,
        habits: Habits,
        limit: int,
        until: frozenset[State],
        *,
        sent: t.Message | None = None,
        before: t.Task | None = None,
        known: t.Task | None = None,
    ) -> None:
        self.told: list[t.StreamResponse] = []
        """Events for the reader to take."""
        self.ledger = Ledger.of(known) if known else Ledger()
        self.chunks = Chunks()
        self.started = False
        self.ending: t.StreamResponse | None = None
        """The status that stops the turn. It is held back, because an answer may still follow it."""
        self.whole: t.Task | None = None
        """The latest event, if it was the agent's own copy of the task."""
        self.aside: t.Message | None = None
        """The latest event, if it was a Message. It is held back, because it may turn out to be the ending."""
        self.said: list[bytes] = []
        """The agent's messages in this turn, for as long as they may be its only answer."""
        self.ended_on_message = False
        self._habits = habits
        self._limit = limit
        self._until = until
        self._sent = sent
        self._before = before
        self._before_weight = weigh(before.SerializeToString(), t.Task) if before else 0
        self._reader_has_task = known is not None
        self._size = 0
        self._told_weight = 0
        self._snapshot_weight = 0
        self._said_weight = 0
        self._began = time.monotonic()
        self._produced = False
        self._question: t.Artifact | None = None

    @property
    def is_answered(self) -> bool:
        """Whether the turn that has stopped has said what it had to."""
        assert self.ending
        status = self.ending.status_update.status
        if status.HasField("message") or status.state == t.TASK_STATE_CANCELED:
            return True
        return self._produced and status.state == t.TASK_STATE_COMPLETED

    def weight(self) -> int:
        """Roughly the memory that is kept: the task as it was, its latest news, what was said, and the ledger."""
        latest = max(self._told_weight, self._snapshot_weight)
        return self._before_weight + latest + self._said_weight + _TRAIL_BYTES * len(self.ledger.trails)

    def is_stale(self, task: t.Task) -> bool:
        """Whether the agent still shows the wait that our message ended."""
        if self._before is None or task.id != self._before.id or task.status.state not in WAITING:
            return False
        old = self._before.status
        new = task.status
        age = time.monotonic() - self._began
        if old.HasField("timestamp"):
            return old.state == new.state and old.timestamp == new.timestamp and age < _STALE_SECONDS
        same_question = old.message == new.message or not new.HasField("message")
        return old.state == new.state and same_question and age < _UNSTAMPED_STALE_SECONDS

    def believe(self) -> None:
        """Takes the latest snapshot at its word, for when no other can be had."""
        self._before = None
        if self.whole:
            self.take_snapshot(self.whole)

    def take(self, event: t.StreamResponse) -> None:
        kind = event.WhichOneof("payload")
        if kind is None:
            raise InvalidAgentResponseError("the agent sent something that is no task, message or update")
        if kind == "task":
            self.take_snapshot(event.task, event)
            return
        if kind == "message":
            self._take_message(event.message)
            return
        self.ended_on_message = False
        update = event.artifact_update if kind == "artifact_update" else event.status_update
        if not self.started:
            self._habits.noticed.add("its stream began without a Task, so one was put first")
            self._open(t.StreamResponse(task=self._assumed(update.task_id, update.context_id)))
        if self.aside:
            self.release_aside()
        self.whole = None
        update.task_id = self.ledger.task_id
        update.context_id = self.ledger.context_id
        if kind == "artifact_update":
            self._take_chunk(event)
        else:
            self._take_status(event)

    def take_snapshot(self, task: t.Task, event: t.StreamResponse | None = None) -> None:
        """`event` is the one that holds the task, which saves a copy."""
        surface(mend_task(task), self._habits)
        self.ended_on_message = False
        if self.started:
            self.release_aside()
            self._catch_up(task, self.is_stale(task))
        elif self._shows_old_wait(task):
            self._habits.noticed.add("it began an answer with the question just answered")
            self._open(_as_working(task))
        elif task.status.state == t.TASK_STATE_COMPLETED and self._sent and not has_answer(task):
            self._open(_as_working(task))  # So that there is still a stream for a late answer to go into.
            self._catch_up(task, stale=False)
        else:
            self._open(event or t.StreamResponse(task=task))
        self.whole = task
        is_told = event is not None and bool(self.told) and self.told[-1] is event
        self._snapshot_weight = self._told_weight if is_told else weigh(task.SerializeToString(), t.Task)

    def take_second_look(self, task: t.Task) -> None:
        """Takes a reading that was made because the ending which is held left something unsaid or in doubt."""
        assert self.ending
        status = task.status
        if status.state == t.TASK_STATE_COMPLETED and (self.said or self._produced or last_words(task)):
            status.ClearField("message")  # The stream had none, so it is a notice that was made up for reads.
        for artifact in self.chunks.overtold(self.ledger, mend_task(task)):
            self._tell_chunk(self.ledger.chunk_event(artifact, append=False, last=True))
        self.take_snapshot(task)

    def _shows_old_wait(self, task: t.Task) -> bool:
        if self._sent is None or self._sent.task_id != task.id or task.status.state not in WAITING:
            return False
        return self._before is None or self.is_stale(task)  # With nothing to compare, it is taken for the old one.

    def _assumed(self, task_id: str, context_id: str) -> t.Task:
        """The task as it must have been when a stream began with an update."""
        task_id = task_id or (self._sent.task_id if self._sent else "")
        if not task_id:
            raise InvalidAgentResponseError("the agent's update names no task")
        task = t.Task(id=task_id, context_id=context_id)
        state = t.TASK_STATE_SUBMITTED
        if self._before and self._before.id == task_id:
            task.CopyFrom(self._before)
            state = t.TASK_STATE_WORKING
        if self._sent:
            Fold(task).apply(t.StreamResponse(message=self._sent))
        task.status.CopyFrom(t.TaskStatus(state=state))
        return task

    def _open(self, event: t.StreamResponse) -> None:
        task = event.task
        self.started = True
        if self._sent:
            task.context_id = task.context_id or self._sent.context_id
        if self._reader_has_task:
            self.ledger.task_id = task.id
            self.ledger.context_id = task.context_id
            self.ledger.record_status(t.TaskStatus(state=t.TASK_STATE_WORKING))
            bare = t.Task(id=task.id, context_id=task.context_id, status=self.ledger.status)
            if task.HasField("metadata"):
                bare.metadata.CopyFrom(task.metadata)
            self._tell(t.StreamResponse(task=bare))
            self._catch_up(task, stale=False)
        else:
            self.ledger = Ledger.of(task)
            self._note_saying(task.status)
            self._tell(event)
        if self._before is None and any(trail.size for trail in self.ledger.trails.values()):
            self._produced = True

    def _catch_up(self, task: t.Task, stale: bool) -> None:
        # Only a trusted agent's message ids can be relied on to find our place in its history.
        with_progress = self._habits.trusted and self.ending is None
        for event in catch_up(self.ledger, task, stale=stale, with_progress=with_progress):
            if event.HasField("artifact_update"):
                self._tell_chunk(event)
            else:
                self._take_status(event, from_snapshot=True)

    def _take_message(self, message: t.Message) -> None:
        mend_message(message)
        if self.aside and not message.parts:
            return
        self.release_aside()
        self.whole = None
        if self.started and not message.parts:
            return
        if not self._produced:
            self._count(message.ByteSize())
            self._keep_saying(message)
        if self.started:
            self.aside = message
            self.ended_on_message = True

    def release_aside(self) -> None:
        """Tells the Message that was held back as progress, since the turn has gone on after it."""
        message = self.aside
        self.aside = None
        if message is None:
            return
        if self.ending is None:
            state = nearest_move(self.ledger.state, self.ledger.state)
            self._tell_status(self.ledger.status_event(t.TaskStatus(state=state, message=message)))
        elif self._produced and not self.ending.status_update.status.HasField("message"):
            self.ending.status_update.status.message.CopyFrom(message)

    def end_with_aside(self) -> None:
        """Some agents end a task's stream with a plain message, and never finish the task."""
        self._habits.noticed.add("it ended with a Message and left the task open, so the task was completed")
        self.ending = self.ledger.status_event(t.TaskStatus(state=t.TASK_STATE_COMPLETED))
        self.release_aside()

    def _take_chunk(self, event: t.StreamResponse) -> None:
        if not self.chunks.fit(self.ledger, event.artifact_update, self._habits.trusted):
            return
        if self.ending:
            self._habits.noticed.add("an artifact came after the final status, and was put before it")
            self.chunks.are_doubtful = True
        self._tell_chunk(event)

    def _tell_chunk(self, event: t.StreamResponse) -> None:
        update = event.artifact_update
        trail = self.ledger.record_chunk(update.artifact, update.append)
        if trail.size and not self._produced:
            self._produced = True
            self.said.clear()
            self._said_weight = 0
        if not self._habits.trusted:
            self._question = update.artifact
        self._tell(event)

    def _take_status(self, event: t.StreamResponse, from_snapshot: bool = False) -> None:
        status = event.status_update.status
        mend_status(status)
        status.state = nearest_move(self.ledger.state, status.state)
        if self.ending is None:
            self._note_saying(status)
            if status.state in self._until:
                self.ending = event
            else:
                self._tell_status(event)
            return
        held = self.ending.status_update.status
        if status.state == held.state:
            if status.HasField("message") and not self.is_answered:
                held.message.CopyFrom(status.message)
        elif from_snapshot:
            # A stream may say "completed" of any turn that is over. The stored task knows better.
            if status.state in FINISHED and not self.is_answered:
                self.ending = event
        elif may_move(held.state, status.state):
            self.ending = None
            self._take_status(event)
        else:
            self._note_saying(status)

    def _note_saying(self, status: t.TaskStatus) -> None:
        if status.state in RUNNING and not self._produced and status.message.role == t.ROLE_AGENT:
            self._keep_saying(status.message)

    def _keep_saying(self, message: t.Message) -> None:
        data = message.SerializeToString()
        self.said.append(data)
        self._said_weight += len(data) + _SAYING_BYTES

    def _tell_status(self, event: t.StreamResponse) -> None:
        self.ledger.record_status(event.status_update.status)
        self._tell(event)

    def _tell(self, event: t.StreamResponse) -> None:
        data = event.SerializeToString()
        self._count(len(data))
        if not self.told:  # The reader's frames keep the events before these only until these come.
            self._told_weight = 0
        self._told_weight += len(data) if len(data) < WORTH_WEIGHING else weigh(data, t.StreamResponse)
        self.told.append(event)

    def _count(self, size: int) -> None:
        self._size += size
        if self._size > self._limit:
            raise ResourceExhaustedError.past("max_task_size", self._limit, "the agent's task has grown too large")

    def _all_said(self) -> t.Message | None:
        return gather([t.Message.FromString(data) for data in self.said])

    def tell_reply(self) -> None:
        """Ends a stream that had only Messages, with one."""
        reply = self._all_said() or t.Message.FromString(self.said[-1])
        if not reply.parts:
            reply.parts.add(text="")
        if len(self.said) > 1:
            self._habits.noticed.add("its answer came as many Messages, which were joined")
        self.told.append(t.StreamResponse(message=reply))

    def tell_ending(self) -> None:
        self.release_aside()
        if self.ending is None:
            return
        status = self.ending.status_update.status
        found = None
        if status.state == t.TASK_STATE_COMPLETED and not self._produced:
            found = None if holds_content(status.message.parts) else self._all_said()
        elif status.state in WAITING and not status.HasField("message"):
            found = question_in(self._question) if self._question else self._all_said()
        if found:
            self._habits.noticed.add("its final status said nothing, and was given what the turn had said")
            status.message.CopyFrom(found)
            if status.state == t.TASK_STATE_COMPLETED and self._reader_has_task and self.ledger.trails:
                # Callers look in the artifacts first, where they would find only an earlier turn's.
                artifact = t.Artifact(artifact_id=f"answer-{found.message_id}", parts=found.parts)
                self._tell_chunk(self.ledger.chunk_event(artifact, append=False, last=True))
        self._tell_status(self.ending)
        self.ending = None


def _as_working(task: t.Task) -> t.StreamResponse:
    event = t.StreamResponse(task=task)
    event.task.status.CopyFrom(t.TaskStatus(state=t.TASK_STATE_WORKING))
    return event

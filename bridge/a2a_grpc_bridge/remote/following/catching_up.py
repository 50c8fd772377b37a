"""Compares a snapshot of a task with what a reader has been told. Nothing here changes its arguments."""

from collections.abc import Sequence
from typing import NamedTuple

from a2a_grpc import types as t
from a2a_grpc.task.states import BEGUN, RUNNING, STOPPED, WAITING, may_move
from a2a_grpc_bridge.remote.following.ledger import Ledger, Position, Trail, content_of

START = Position()


class Overlap(NamedTuple):
    unseen: Sequence[t.Part]
    behind: Position | None = None
    """Where the parts end, if that is short of what has been told."""


def overlap(trail: Trail, parts: Sequence[t.Part], position: Position = START) -> Overlap | None:
    """How parts that begin at a position lie against what has been told. None if they are other content."""
    for index, part in enumerate(parts):
        content = content_of(part)
        told = trail.size - position.size
        if position.size < len(trail.opening):
            expected = trail.opening[position.size : position.size + len(content)]
            if not content.startswith(expected):
                return None
        if len(content) > told:
            if position.after(content[:told]) != trail.end:
                return None
            if not told:
                return Overlap(parts[index:])
            rest = t.Part(text=content[told:].decode(errors="replace"))
            return Overlap([rest, *parts[index + 1 :]])
        position = position.after(content)
    if not trail.may_have_passed(position):
        return None
    return Overlap((), position if position.size < trail.size else None)


def catch_up(
    ledger: Ledger, task: t.Task, *, stale: bool = False, with_progress: bool = False
) -> list[t.StreamResponse]:
    """The events that take a reader from what it has been told to a snapshot.

    Of a `stale` snapshot only the artifacts count. `with_progress` adds the messages that went into the history.
    """
    events = []
    if with_progress and ledger.state in RUNNING:
        for message in _missed_messages(ledger, task):
            events.append(ledger.status_event(t.TaskStatus(state=t.TASK_STATE_WORKING, message=message)))
    stopped = not stale and task.status.state in STOPPED
    for artifact, append in missed_chunks(ledger, task):
        events.append(ledger.chunk_event(artifact, append=append, last=stopped))
    if not stale and _has_moved(ledger, task.status):
        moved = ledger.status_event(task.status)
        if task.HasField("metadata"):
            moved.status_update.metadata.CopyFrom(task.metadata)
        events.append(moved)
    return events


def missed_chunks(ledger: Ledger, task: t.Task) -> list[tuple[t.Artifact, bool]]:
    """Each artifact that has news, with only that, and whether it is to be appended."""
    present = {artifact.artifact_id for artifact in task.artifacts}
    # Some agents give an artifact another id in each reading.
    renamed = {trail.end for id, trail in ledger.trails.items() if id not in present}
    chunks = []
    for artifact in task.artifacts:
        trail = ledger.trails.get(artifact.artifact_id)
        if not artifact.parts or (trail is None and renamed and _end_of(artifact) in renamed):
            continue
        found = overlap(trail, artifact.parts) if trail else None
        if found is None:
            chunks.append((artifact, False))
        elif found.unseen:
            chunks.append((t.Artifact(artifact_id=artifact.artifact_id, parts=found.unseen), True))
    return chunks


def lagging(ledger: Ledger, task: t.Task) -> dict[str, Position]:
    """The artifacts in which a snapshot is behind what has been told, and where it stands in each."""
    stored = {artifact.artifact_id: artifact.parts for artifact in task.artifacts}
    positions = {}
    for id, trail in ledger.trails.items():
        found = overlap(trail, stored.get(id, ()))
        if found and found.behind is not None:
            positions[id] = found.behind
    return positions


def _end_of(artifact: t.Artifact) -> Position:
    position = START
    for part in artifact.parts:
        position = position.after(content_of(part))
    return position


def _missed_messages(ledger: Ledger, task: t.Task) -> list[t.Message]:
    missed: list[t.Message] = []
    for message in reversed(task.history):
        if message.message_id == ledger.last_message_id:
            return missed[::-1]
        if message.role == t.ROLE_AGENT and message.message_id != task.status.message.message_id:
            missed.append(message)
    return [] if ledger.last_message_id else missed[::-1]


def _has_moved(ledger: Ledger, new: t.TaskStatus) -> bool:
    old = ledger.status
    elapsed = 0
    if old.HasField("timestamp") and new.HasField("timestamp"):
        elapsed = new.timestamp.ToMilliseconds() - old.timestamp.ToMilliseconds()
    if new.state in RUNNING and elapsed < 0:
        return False
    if new.state != old.state:
        return new.state in BEGUN and may_move(old.state, new.state)
    if new.HasField("message") and new.message.parts != old.message.parts:
        return old.HasField("message") or new.message.message_id != ledger.last_message_id
    return new.state in WAITING and elapsed > 0  # The same question, asked again.

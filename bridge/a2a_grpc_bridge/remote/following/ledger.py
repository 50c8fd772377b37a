"""What a reader has been told of a task, as sizes and checksums, so that passing a chunk on needs no fold."""

from array import array
from bisect import bisect_left
from collections.abc import Iterable
from typing import NamedTuple
from zlib import crc32

from a2a_grpc import types as t

_OPENING_SIZE = 256


def content_of(part: t.Part) -> bytes:
    """Text counts by its bytes alone, because agents join and split it as they like."""
    if part.HasField("text"):
        return part.text.encode()
    return b"\xff" + part.SerializeToString(deterministic=True)  # No text holds that byte.


class Position(NamedTuple):
    """A place in an artifact's content, with the checksum of all before it."""

    size: int = 0
    checksum: int = 0

    def after(self, content: bytes) -> "Position":
        return Position(self.size + len(content), crc32(content, self.checksum))


class Trail:
    """One artifact as told: the position after each part, in eight bytes."""

    __slots__ = ("_marks", "checksum", "opening", "size")

    def __init__(self) -> None:
        self.size = 0
        self.checksum = 0
        self.opening = b""
        self._marks = array("Q", [0])

    @property
    def end(self) -> Position:
        return Position(self.size, self.checksum)

    def extend(self, parts: Iterable[t.Part]) -> None:
        for part in parts:
            content = content_of(part)
            if self.size < _OPENING_SIZE:
                self.opening += content[: _OPENING_SIZE - self.size]
            self.size += len(content)
            self.checksum = crc32(content, self.checksum)
            self._marks.append(self.size << 32 | self.checksum)

    def may_have_passed(self, position: Position) -> bool:
        """Exact at the end of a part and near the start. Elsewhere only the bytes could tell, so it says yes."""
        if position.size <= len(self.opening):
            return crc32(self.opening[: position.size]) == position.checksum
        mark = self._marks[bisect_left(self._marks, position.size << 32)]
        return mark >> 32 != position.size or mark & 0xFFFFFFFF == position.checksum


class Ledger:
    def __init__(self) -> None:
        self.task_id = ""
        self.context_id = ""
        self.status = t.TaskStatus()
        self.state = t.TASK_STATE_UNSPECIFIED
        self.last_message_id = ""
        self.trails: dict[str, Trail] = {}

    @classmethod
    def of(cls, task: t.Task) -> "Ledger":
        ledger = cls()
        ledger.task_id = task.id
        ledger.context_id = task.context_id
        if task.history:
            ledger.last_message_id = task.history[-1].message_id
        ledger.record_status(task.status)
        for artifact in task.artifacts:
            ledger.record_chunk(artifact, append=False)
        return ledger

    def status_event(self, status: t.TaskStatus) -> t.StreamResponse:
        update = t.TaskStatusUpdateEvent(task_id=self.task_id, context_id=self.context_id, status=status)
        return t.StreamResponse(status_update=update)

    def chunk_event(self, artifact: t.Artifact, *, append: bool, last: bool) -> t.StreamResponse:
        update = t.TaskArtifactUpdateEvent(
            task_id=self.task_id, context_id=self.context_id, artifact=artifact, append=append, last_chunk=last
        )
        return t.StreamResponse(artifact_update=update)

    def record_status(self, status: t.TaskStatus) -> None:
        self.status = t.TaskStatus()  # A copy, or it would keep the whole of a large task alive.
        self.status.CopyFrom(status)
        self.state = status.state
        if status.HasField("message"):
            self.last_message_id = status.message.message_id

    def record_chunk(self, artifact: t.Artifact, append: bool) -> Trail:
        trail = self.trails.get(artifact.artifact_id) if append else None
        if trail is None:
            trail = Trail()
            self.trails[artifact.artifact_id] = trail
        trail.extend(artifact.parts)
        return trail

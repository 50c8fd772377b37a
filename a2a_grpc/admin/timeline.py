"""One task's events, in pages.

A task that stops within its first write is stored only whole, so its log lacks the events of that write. They are
rebuilt from the snapshot, as far as it tells of them.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from google.protobuf.message import DecodeError

from a2a_grpc import types as t
from a2a_grpc.admin.abridging import abridge
from a2a_grpc.admin.paging import Room
from a2a_grpc.budget import SMALL, Hold
from a2a_grpc.errors import InternalError, TaskNotFoundError
from a2a_grpc.store.base import Key, Page, Store
from a2a_grpc.types import admin as a

LARGEST_EVENT = 64 * 1024
"""A larger one is abridged."""
_COPIES = 3
"""Of what is read: as stored, as a message, and a part of that."""


class Mark(NamedTuple):
    """Where a page begins."""

    version: int = 0
    rebuilt: int = 0
    """How many rebuilt events have been shown, while `version` is 0."""


class Timeline:
    def __init__(self, store: Store, key: Key, hold: Hold) -> None:
        self._store = store
        self._key = key
        self._hold = hold

    async def page(self, start: Mark, room: Room) -> tuple[list[a.TaskEvent], Mark | None]:
        """Some events, and where the rest begin if there are more."""
        try:
            return await self._page(start, room)
        except DecodeError:
            raise InternalError(f"task {self._key[1]!r} is damaged in the store") from None

    async def _page(self, start: Mark, room: Room) -> tuple[list[a.TaskEvent], Mark | None]:
        events: list[a.TaskEvent] = []
        version = start.version
        page = await self._read(version)
        if not version and _start_of(page):
            version = _start_of(page)
            rebuilt = islice(await self._rebuild(version), max(start.rebuilt, 0), None)
            events = room.take(_entry(0, event) for event in rebuilt)
            if next(rebuilt, None):
                return events, Mark(0, start.rebuilt + len(events))
        while page.events and not room.is_used_up:
            events += room.take(_entries(page))
            if room.is_used_up:
                version = events[-1].sequence
            else:
                page = await self._read(page.version)
        has_more = room.is_used_up and version < page.latest
        return events, Mark(version) if has_more else None

    async def _make_room(self, size: int) -> None:
        missing = _COPIES * size - self._hold.size
        if missing > 0:
            await self._hold.reserve(missing)

    async def _read(self, after: int) -> Page:
        page = await self._store.read_log(self._key, after, SMALL)
        if page.size and not page.events:
            await self._make_room(page.size)
            page = await self._store.read_log(self._key, after, page.size)
        return page

    async def _rebuild(self, missing: int) -> Iterator[t.StreamResponse]:
        """Stands in for the events up to the version `missing`."""
        await self._make_room(await self._store.size(self._key))
        record = await self._store.load(self._key)
        if record is None or record.snapshot is None:
            raise TaskNotFoundError.of(self._key[1])
        task = t.Task.FromString(record.snapshot)
        covered = record.version - len(record.events)
        if covered > missing:
            await self._remove_logged(task, missing, covered)
        return _unfold(task)

    async def _remove_logged(self, task: t.Task, after: int, until: int) -> None:
        """Takes out of a snapshot what the log's events between two versions have put there."""
        messages: Counter[str] = Counter()
        replaced: set[str] = set()
        appended: Counter[str] = Counter()
        while after < until and (page := await self._read(after)).events:
            for event in map(t.StreamResponse.FromString, page.events[: until - after]):
                message = event.message if event.HasField("message") else event.status_update.status.message
                messages[message.message_id] += 1
                artifact = event.artifact_update.artifact
                if event.artifact_update.append:
                    appended[artifact.artifact_id] += len(artifact.parts)
                else:
                    replaced.add(artifact.artifact_id)
            after = page.version
        while task.history and messages[task.history[-1].message_id]:
            messages[task.history.pop().message_id] -= 1
        for artifact in task.artifacts:
            kept = 0 if artifact.artifact_id in replaced else len(artifact.parts) - appended[artifact.artifact_id]
            del artifact.parts[max(kept, 0) :]
        task.ClearField("status")


def _start_of(page: Page) -> int:
    """The version that a page's first event follows. With no events, the log has none up to the latest."""
    return page.version - len(page.events) if page.events else page.latest


def _unfold(task: t.Task) -> Iterator[t.StreamResponse]:
    for message in task.history:
        yield t.StreamResponse(message=message)
    for artifact in task.artifacts:
        if artifact.parts:
            update = t.TaskArtifactUpdateEvent(task_id=task.id, context_id=task.context_id, artifact=artifact)
            yield t.StreamResponse(artifact_update=update)
    if task.HasField("status"):
        metadata = task.metadata if task.HasField("metadata") else None
        status = t.TaskStatusUpdateEvent(
            task_id=task.id, context_id=task.context_id, status=task.status, metadata=metadata
        )
        yield t.StreamResponse(status_update=status)


def _entries(page: Page) -> Iterator[a.TaskEvent]:
    """An empty event marks a private write, such as a saved value."""
    for sequence, data in enumerate(page.events, _start_of(page) + 1):
        if data:
            yield _entry(sequence, t.StreamResponse.FromString(data))


def _entry(sequence: int, event: t.StreamResponse) -> a.TaskEvent:
    size = event.ByteSize()
    entry = a.TaskEvent(sequence=sequence, size=size, abridged=size > LARGEST_EVENT)
    if entry.abridged:
        abridge(event, entry.event)
    else:
        entry.event.CopyFrom(event)
    return entry

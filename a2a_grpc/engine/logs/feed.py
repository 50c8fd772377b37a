"""One task's events in memory, with any number of readers."""

import asyncio
import copy

from a2a_grpc import types as t
from a2a_grpc.budget import SMALL, Budget
from a2a_grpc.engine.logs.footprint import Footprint
from a2a_grpc.service import Stream
from a2a_grpc.task.events import ARTIFACT_TAG, MESSAGE_TAG, STATUS_TAG
from a2a_grpc.task.fold import Fold
from a2a_grpc.task.states import State

_EVENTS_IN_A_ROW = 256
_parse = t.StreamResponse.FromString
_NO_TASK = Fold(t.Task())
"""Stands in until a feed's first event, and is never changed."""


class Feed:
    """An append-only log. A reader is only a position in it, so a slow one costs nothing and misses nothing.

    `fold` includes every event up to `version`; readers are shown only those up to `visible`.
    Readers at one position share a large event, so nobody may change what is yielded.
    An empty event is a mark: it gives a private write a place in the log, and no reader sees it.
    """

    # Python lays out an instance compactly only up to 30 attributes, unless it has slots.
    __slots__ = (
        *("fold", "events", "version", "visible", "size", "footprint", "error"),
        *("_waiters", "_readers", "_began_here", "_opening", "_parsed"),
    )

    def __init__(self) -> None:
        self.fold = _NO_TASK
        self.events: list[bytes] = []
        """The latest events, ending at `version`. A large new task keeps visible ones only while it has readers."""
        self.version = 0
        self.visible = 0
        self.size = 0
        self.footprint = Footprint()
        self.error: Exception | None = None
        """Why no more events will become visible."""
        self._waiters: set[asyncio.Future[None]] = set()
        self._readers = 0
        self._began_here = False
        """Otherwise it was loaded, and a reader of an earlier feed of the task may be on its way over."""
        self._opening: tuple[int, t.StreamResponse] | None = None
        self._parsed: tuple[int, t.StreamResponse] | None = None
        """The large event that was read last, and its version."""

    def add(self, event: t.StreamResponse, data: bytes) -> None:
        if self.fold is _NO_TASK:
            self.fold = Fold(t.Task())
        tag = data[0] if data else None
        if tag == ARTIFACT_TAG:
            self.fold.apply_artifact(event.artifact_update)
        elif tag == STATUS_TAG:
            self.fold.apply_status(event.status_update)
        else:
            self.fold.apply(event)
        self._record(data)

    def begin(self, task: t.Task, data: bytes) -> None:
        """Adds the first event, which is a whole task. It becomes the fold without being copied."""
        self.fold = Fold(task)
        self._began_here = True
        self._record(data)

    def add_mark(self) -> None:
        self._record(b"")

    def _record(self, data: bytes) -> None:
        self.events.append(data)
        self.version += 1
        self.size += len(data)
        self._opening = None
        if self.size > self.footprint.covered:
            self.footprint.cover(self.size)

    def add_reader(self, budget: Budget, account: str) -> None:
        """Keeps the events from here on, for one who will follow them."""
        self._readers += 1
        self.footprint.enter(budget, account, self.size)

    def remove_reader(self) -> None:
        self._readers -= 1
        self.footprint.leave()

    def show(self, version: int) -> None:
        self.visible = version
        if self.size >= SMALL and self._began_here and not self._readers:
            not_visible = self.version - version
            del self.events[: max(len(self.events) - not_visible, 0)]
            self._parsed = None
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    def close(self, error: Exception) -> None:
        self.error = self.error or copy.copy(error)  # A copy has no traceback, whose frames would hold this feed.
        self.show(self.visible)

    async def changed(self) -> None:
        if self.error:
            raise copy.copy(self.error)  # One instance would gather every reader's traceback.
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.add(waiter)
        try:
            await waiter
        finally:
            self._waiters.discard(waiter)

    async def reach(self, version: int) -> None:
        while self.visible < version:
            await self.changed()

    async def snapshot(self) -> tuple[t.Task, int]:
        """The task as it is now and its version, returned once all of it is visible."""
        task = self.fold.copy()
        version = self.version
        await self.reach(version)
        return task, version

    @property
    def has_opening(self) -> bool:
        return self._opening is not None and self._opening[0] == self.version

    def opening(self) -> t.StreamResponse:
        """The task as it is now, as the first event of a stream."""
        if self._opening and self.has_opening:
            return self._opening[1]
        event = t.StreamResponse()
        event.task.CopyFrom(self.fold.task)
        if self.size >= SMALL:
            self._opening = (self.version, event)
        return event

    def _large_event(self, version: int, data: bytes) -> t.StreamResponse:
        if self._parsed is None or self._parsed[0] != version:
            self._parsed = (version, _parse(data))
        return self._parsed[1]

    async def follow(self, version: int, until: frozenset[State]) -> Stream:
        """Yields the updates after a version, through the first status that is in `until`."""
        self._readers += 1
        try:
            while True:
                while version >= self.visible:
                    await self.changed()
                data = self.events[version - self.version]
                version += 1
                # A caller's later message is logged for the history, but has no place in a task's stream.
                if data and data[0] != MESSAGE_TAG:
                    event = _parse(data) if len(data) < SMALL else self._large_event(version, data)
                    yield event
                    if data[0] == STATUS_TAG and event.status_update.status.state in until:
                        return
                if not version % _EVENTS_IN_A_ROW:
                    await asyncio.sleep(0)  # A reader far behind may never have to wait.
        finally:
            self._readers -= 1

"""One task's events in memory, with any number of readers."""

import asyncio
import copy

from a2a_grpc import types as t
from a2a_grpc.service import Stream
from a2a_grpc.task.fold import Fold
from a2a_grpc.task.states import State


class Feed:
    """An append-only log. A reader is only a position in it, so a slow one costs nothing and misses nothing.

    `fold` includes every event up to `version`; readers are shown only those up to `visible`.
    """

    def __init__(self) -> None:
        self.fold = Fold(t.Task())
        self.events: list[bytes] = []
        """The latest events, ending at `version`."""
        self.version = self.visible = self.size = 0
        self.error: Exception | None = None
        """Why no more events will become visible."""
        self._waiters: set[asyncio.Future[None]] = set()

    def add(self, event: t.StreamResponse, data: bytes) -> None:
        self.fold.apply(event)
        self.events.append(data)
        self.version += 1
        self.size += len(data)

    def show(self, version: int) -> None:
        self.visible = version
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    def close(self, error: Exception) -> None:
        self.error = self.error or error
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
        task, version = self.fold.copy(), self.version
        await self.reach(version)
        return task, version

    async def follow(self, version: int, until: frozenset[State]) -> Stream:
        """Yields the updates after a version, through the first status that is in `until`."""
        while True:
            while version >= self.visible:
                await self.changed()
            event = t.StreamResponse.FromString(self.events[version - self.version])
            version += 1
            kind = event.WhichOneof("payload")
            # A caller's later message is logged for the history, but has no place in a task's stream.
            if kind != "message":
                yield event
                if kind == "status_update" and event.status_update.status.state in until:
                    return
            if not version % 256:
                await asyncio.sleep(0)  # A reader far behind may never have to wait.

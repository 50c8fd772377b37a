"""A send to an agent that cannot be relied on to carry it alone.

Such agents lose the task when their stream is dropped, leave streams open after a cancel, or hide a task
while it runs. So the bridge reads the reply to its end, whoever is listening, and looks up when it goes quiet.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress

from a2a_grpc import types as t
from a2a_grpc.engine.feed import Feed
from a2a_grpc.errors import A2AError, DeadlineExceededError, InternalError, UnavailableError
from a2a_grpc.service import Stream
from a2a_grpc.task.states import STOPPED, WAITING, state_name
from a2a_grpc_bridge.remote.repairs.tracker import Tracker

logger = logging.getLogger("a2a_grpc")
_QUIET_SECONDS = 9
Get = Callable[[str], Awaitable[t.Task]]


class Landed(Exception):
    """The agent's reply is over. The task may not be."""


class Flight(Feed):
    def __init__(self, tracker: Tracker, get: Get, on_start: Callable[["Flight"], None]) -> None:
        super().__init__()
        self.tracker = tracker
        self.fold = tracker.fold
        self.readers = 0
        self.unreported: A2AError | None = None
        """How the agent failed, if nobody was listening."""
        self._get = get
        self._on_start = on_start

    def start(self, source: Stream, expected_id: str, live: bool, timeout: float) -> asyncio.Task[None]:
        """`live` says that the source sends updates as they happen, so that a read may run ahead of it."""
        self.task = asyncio.create_task(self._run(source, expected_id, live, timeout))
        return self.task

    def take(self, event: t.StreamResponse) -> None:
        if self.error:
            return
        started = self.tracker.started
        self.events += [told.SerializeToString() for told in self.tracker.accept(event)]
        self.version = len(self.events)
        if self.tracker.started and not started:
            self._on_start(self)
        self.show(self.version)
        if self.fold.state in STOPPED or not self.tracker.started:
            self.close(Landed())
            if self.task is not asyncio.current_task():
                self.task.cancel()

    async def read(self, joining: bool) -> Stream:
        """Every event from the first, or for one who is `joining`, the task so far and then the rest."""
        self.readers += 1
        try:
            version = self.version if joining else 0
            if joining:
                yield t.StreamResponse(task=self.fold.task)
            while True:
                await self.reach(version + 1)
                version += 1
                yield t.StreamResponse.FromString(self.events[version - 1])
        except Landed:
            return
        finally:
            self.readers -= 1
            if not self.version:
                self.task.cancel()  # The caller gave up before there was a task to outlive it.

    async def _run(self, source: Stream, expected_id: str, live: bool, timeout: float) -> None:
        watch = asyncio.create_task(self._watch(expected_id, live))
        try:
            async with asyncio.timeout(timeout):
                try:
                    await self._drain(source)
                except UnavailableError:
                    if not self.tracker.started:
                        raise
                    await self._after_break()
        except A2AError as error:
            self.unreported = error if isinstance(error, InternalError) and not self.readers else None
            self.close(error)
        except TimeoutError:
            self.close(DeadlineExceededError(f"the agent did not finish: the limit turn_timeout is {timeout:g} s"))
        except Exception:
            logger.exception("following the agent failed")
            self.close(InternalError("the bridge failed; its log has the details"))
        finally:
            watch.cancel()
            self.close(Landed())

    async def _drain(self, source: Stream) -> None:
        async with aclosing(source):
            async for event in source:
                status = event.status_update.status
                if status.state in WAITING and not status.HasField("message"):
                    with suppress(A2AError):  # The question may be in the history alone.
                        stored = (await self._get(event.status_update.task_id)).status
                        if stored.state == status.state:
                            status.CopyFrom(stored)
                self.take(event)
                if self.error:
                    return
        if ending := self.tracker.ending():
            self.take(ending)
        pause = 0.01
        while self.tracker.stale or (self.tracker.whole and self.tracker.whole.status.state in WAITING):
            await asyncio.sleep(pause := min(pause * 2, 1))
            await self._look()
            if self.error:
                return

    async def _look(self) -> None:
        self.take(t.StreamResponse(task=await self._get(self.fold.task.id)))

    async def _after_break(self) -> None:
        """A dropped stream is how some agents report a crash, so the task has to show that it is alive."""
        version = self.version
        # One that had got to work may be in the middle of something slow.
        for pause in (0, 0.2, 0.8, *[1] * (_QUIET_SECONDS if self.fold.state == t.TASK_STATE_WORKING else 0)):
            await asyncio.sleep(pause)
            await self._look()
            if self.error or (pause and self.version > version):
                return
            version = self.version
        state, id = state_name(self.fold.state), self.fold.task.id
        raise InternalError(f"the agent dropped the stream and left the task {state}", metadata={"taskId": id})

    async def _watch(self, expected_id: str, live: bool) -> None:
        pause = 0.5
        while True:
            version = self.version
            await asyncio.sleep(pause)
            pause = min(pause * 2, 4)
            if self.version == version and (id := self.fold.task.id or expected_id):
                with suppress(A2AError):
                    task = await self._get(id)
                    ended = task.status.state in STOPPED and not self.tracker.is_stale(task)
                    # Until the agent has answered, a stopped task may be one that it is about to leave behind.
                    if (ended or not live) and (self.version or not self.tracker.is_stale(task)):
                        self.take(t.StreamResponse(task=task))

"""Where a follower waits: for a stream's next events, for a snapshot from elsewhere, or for a time."""

import asyncio
import weakref
from collections import deque
from contextlib import aclosing, suppress
from contextvars import ContextVar

from a2a_grpc import types as t
from a2a_grpc.errors import A2AError
from a2a_grpc.service import Stream
from a2a_grpc.transport.onward import Reader
from a2a_grpc_bridge.remote.tracebacks import without_frames

READER: ContextVar[Reader | None] = ContextVar("reader", default=None)
"""Lets whatever reads a stream for an inbox leave a large event unread until it is wanted."""


class Inbox:
    """A task of its own reads the stream, so that a wait can time out without ending the stream.

    That task runs ahead only through what has already arrived. So a slow reader still slows the agent.
    """

    def __init__(self, source: Stream) -> None:
        self.items: deque[t.StreamResponse | t.Task] = deque()
        """The stream's events, and snapshots that did not come through it."""
        self.closed = False
        self._errors: list[Exception] = []
        self._arrival: asyncio.Future[None] | None = None
        self._appetite: asyncio.Future[None] | None = None
        self._pumping = asyncio.create_task(self._pump(source))

    async def _pump(self, source: Stream) -> None:
        READER.set(weakref.proxy(self))  # Connections copy the context, and outlive the stream.
        try:
            async with aclosing(source):
                async for event in source:
                    self.put(event)
                    del event  # It may be large, and the next may be long in coming.
                    if self._arrival is None:
                        await self.until_waiting()
        except A2AError as error:
            self._errors.append(without_frames(error))
        except Exception as error:
            self._errors.append(error)
        finally:
            self.closed = True
            self._wake()

    @property
    def is_waiting(self) -> bool:
        return self._arrival is not None and not self.items

    async def until_waiting(self) -> None:
        if not self.is_waiting:
            self._appetite = asyncio.get_running_loop().create_future()
            await self._appetite

    @property
    def has_failed(self) -> bool:
        return bool(self._errors)

    def take_error(self) -> Exception:
        return self._errors.pop()

    def put(self, item: t.StreamResponse | t.Task) -> None:
        self.items.append(item)
        self._wake()

    def _wake(self) -> None:
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)

    async def wait(self, seconds: float | None) -> bool:
        """Returns False if that long has passed and nothing has happened."""
        if not (self.items or self.closed):
            loop = asyncio.get_running_loop()
            timer = None if seconds is None else loop.call_later(seconds, self._wake)
            self._arrival = loop.create_future()
            if self._appetite and not self._appetite.done():
                self._appetite.set_result(None)
            try:
                await self._arrival
            finally:
                self._arrival = None
                if timer:
                    timer.cancel()
        return bool(self.items) or self.closed

    def close(self) -> None:
        self.closed = True
        self._pumping.cancel()
        self._pumping.add_done_callback(_drop_traceback)
        self._wake()


def _drop_traceback(pumping: asyncio.Task[None]) -> None:
    """A canceled task keeps its error until it is asked for it. The error's frames hold the request, and the task."""
    with suppress(asyncio.CancelledError):
        pumping.result()

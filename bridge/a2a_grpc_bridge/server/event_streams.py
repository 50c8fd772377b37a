"""Replies that are server-sent events, and the heartbeats that keep proxies from closing a quiet one."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from contextvars import Context

from a2a_grpc_bridge.server.exchange import Exchange

HEARTBEAT = 15.0
_GROUPS = 15


class _Stream:
    __slots__ = ("exchange", "failure", "is_over", "pumping", "writes")

    def __init__(self, exchange: Exchange, frames: AsyncGenerator[bytes, None]) -> None:
        self.exchange = exchange
        self.writes = 0
        """Those under way. Each waits for as long as the reader is behind."""
        self.is_over = False
        self.failure: Exception | None = None
        """Of a heartbeat. It ends the stream."""
        self.pumping = asyncio.create_task(self._pump(frames))

    async def _pump(self, frames: AsyncGenerator[bytes, None]) -> None:
        try:
            async for frame in frames:
                self.writes += 1
                await self.exchange.write(frame)
                self.writes -= 1
                del frame  # The next may be long in coming.
        finally:
            await frames.aclose()


class EventStreams:
    """Streams beat in groups, from one timer, since waking each by itself costs more than its write does."""

    def __init__(self) -> None:
        self._groups: deque[set[_Stream]] = deque(set() for _ in range(_GROUPS))
        """The first beats next."""
        self._timer: asyncio.TimerHandle | None = None
        self._open = 0
        self._beating: set[asyncio.Task[None]] = set()

    async def send(self, exchange: Exchange, frames: AsyncGenerator[bytes, None]) -> bool:
        """Sends frames until they end or the caller leaves, and says whether the caller is still there.

        The reply starts with the first frame, so an error before that can still set the status.
        """
        stream = _Stream(exchange, frames)
        pumping = stream.pumping
        leaving = asyncio.create_task(exchange.departure())
        group = self._groups[-1]
        group.add(stream)
        self._open += 1
        if self._timer is None:
            self._set_timer()
        try:
            await asyncio.wait((pumping, leaving), return_when="FIRST_COMPLETED")
            if stream.failure:
                raise stream.failure
            if pumping.done():
                pumping.result()
            return pumping.done()
        finally:
            stream.is_over = True
            pumping.cancel()
            leaving.cancel()
            del stream.pumping  # Its error's frames hold the stream.
            group.discard(stream)
            self._open -= 1
            if self._timer and not self._open:
                self._timer.cancel()
                self._timer = None

    def _set_timer(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(HEARTBEAT / _GROUPS, self._tick, context=Context())

    def _tick(self) -> None:
        self._set_timer()
        due = list(self._groups[0])
        self._groups.rotate(-1)
        self._see_to(due)

    def _see_to(self, due: list[_Stream]) -> None:
        """One task writes them all, unless a reader holds it up. Then another goes on with the rest."""
        if due:
            loop = asyncio.get_running_loop()
            task = loop.create_task(_beat(due))
            self._beating.add(task)
            task.add_done_callback(self._beating.discard)
            loop.call_soon(self._see_to, due)


async def _beat(due: list[_Stream]) -> None:
    while due:
        stream = due.pop()
        if stream.writes or stream.is_over:
            continue
        stream.writes += 1
        try:
            await stream.exchange.write(b": heartbeat\n\n")
        except Exception as error:
            if not stream.is_over:
                stream.failure = error
                stream.pumping.cancel()
        stream.writes -= 1

"""What a connection writes. All that one round of the event loop produces goes out in one write, in the next round."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from contextvars import Context

from a2a_grpc_bridge.server.http2 import frames as f
from a2a_grpc_bridge.server.http2.heads import NO_TABLE

BATCH = 64 * 1024
"""A stream's writer waits when so much is queued. It is also what one stream sends before the next has its turn."""
_WRITE_SIZE = 4 * BATCH


class Outflow:
    def __init__(self, transport: asyncio.Transport) -> None:
        self.window = f.FIRST_WINDOW
        self.paused = False
        """The socket takes no more for now."""
        self.data_frames = 0
        """How many have been sent."""
        self._transport = transport
        self._loop = asyncio.get_running_loop()
        self._context = Context()  # Or a flush would keep the variables of the call that asked for it.
        self._frames: list[bytes] = []
        self._size = 0
        self._turns: OrderedDict[Reply, None] = OrderedDict()
        self._flush_due = False
        self._block_prefix = NO_TABLE

    def put(self, frame: bytes) -> None:
        self._frames.append(frame)
        if not self._flush_due:
            self.flush_soon()

    def put_block(self, stream_id: int, block: bytes, flags: int) -> None:
        self.put(f.header_frames(stream_id, self._block_prefix + block, flags))
        self._block_prefix = b""

    def put_data(self, stream_id: int, data: memoryview, flags: int) -> None:
        self.window -= len(data)
        self._size += len(data)
        self.data_frames += 1
        while len(data) > f.FRAME_SIZE:
            self._frames.append(f.frame(f.DATA, 0, stream_id, data[: f.FRAME_SIZE]))
            data = data[f.FRAME_SIZE :]
        self.put(f.frame(f.DATA, flags, stream_id, data))

    def give_turn(self, reply: "Reply") -> None:
        self._turns[reply] = None
        self.flush_soon()

    def forget(self, reply: "Reply") -> None:
        self._turns.pop(reply, None)

    def flush_soon(self) -> None:
        if not self._flush_due:
            self._flush_due = True
            self._loop.call_soon(self.flush, context=self._context)

    def flush(self) -> None:
        self._flush_due = True
        while self._can_go_on() and self._size < _WRITE_SIZE:
            reply, _ = self._turns.popitem(last=False)
            reply.take_turn()
        self._flush_due = False
        self.write()
        if self._can_go_on():
            self.flush_soon()

    def write(self) -> None:
        """Writes the frames that are made, and makes no more."""
        data = b"".join(self._frames)
        self._frames.clear()
        self._size = 0
        if data and not self._transport.is_closing():
            self._transport.write(data)

    def _can_go_on(self) -> bool:
        return bool(self._turns) and self.window > 0 and not self.paused


class Reply:
    """The sending half of a stream. It queues no more than the reader's window, beside the piece being written."""

    __slots__ = ("_ending", "_on_end", "_outflow", "_pieces", "_queued", "_stream_id", "_waiters", "window")

    def __init__(self, outflow: Outflow, stream_id: int, window: int, on_end: Callable[[int], None]) -> None:
        self.window = window
        self._outflow = outflow
        self._stream_id = stream_id
        self._on_end = on_end
        self._pieces: list[bytes | memoryview] = []
        self._queued = 0
        self._ending: bytes | None = None
        """What follows the queue, once it is known: a block of trailers, or nothing."""
        self._waiters: list[asyncio.Future[None]] = []

    def add(self, data: bytes) -> bool:
        """Queues data. Returns whether the writer must wait until it is `drained`."""
        outflow = self._outflow
        if not self._queued:
            outflow.give_turn(self)
        self._pieces.append(data)
        queued = self._queued + len(data)
        self._queued = queued
        return queued >= BATCH or queued > self.window or queued > outflow.window or outflow.paused

    def end(self, trailers: bytes = b"") -> None:
        self._ending = trailers
        outflow = self._outflow
        if self._queued <= min(self.window, outflow.window, BATCH) and not outflow.paused:
            outflow.forget(self)
            self.take_turn()
        elif not self._queued:
            self.take_turn()

    async def drained(self) -> None:
        if self._queued:
            waiter = asyncio.get_running_loop().create_future()
            self._waiters.append(waiter)
            await waiter

    def widen(self, size: int) -> None:
        self.window += size
        if self._queued and self.window > 0:
            self._outflow.give_turn(self)

    def drop(self) -> None:
        self._outflow.forget(self)
        self._pieces.clear()
        self._queued = 0
        self._wake()

    def take_turn(self) -> None:
        outflow = self._outflow
        size = max(min(self._queued, self.window, outflow.window, BATCH), 0)
        self._queued -= size
        self.window -= size
        ends_with_data = self._ending == b"" and not self._queued
        if size or ends_with_data:
            outflow.put_data(self._stream_id, self._take(size), f.END_STREAM if ends_with_data else 0)
        if self._queued:
            if self.window > 0:
                outflow.give_turn(self)
            return
        self._wake()
        if self._ending:
            outflow.put_block(self._stream_id, self._ending, f.END_STREAM)
        if self._ending is not None:
            self._on_end(self._stream_id)

    def _take(self, size: int) -> memoryview:
        pieces = self._pieces
        data = memoryview(pieces[0] if len(pieces) == 1 else b"".join(pieces))
        self._pieces = [data[size:]] if size < len(data) else []
        return data[:size]

    def _wake(self) -> None:
        while self._waiters:
            waiter = self._waiters.pop()
            if not waiter.done():
                waiter.set_result(None)

"""One HTTP/2 connection: acts on the caller's frames, runs the app for each stream, and bounds what they may cost."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextvars import Context
from typing import Any

from a2a_grpc.limits import MAX_METADATA_SIZE, MIB
from a2a_grpc_bridge.server.exchange import OWN_HTTP2, REFUSAL, TRAILERS, Header, Scope
from a2a_grpc_bridge.server.http2 import frames as f
from a2a_grpc_bridge.server.http2.frames import Code, ConnectionFault, Setting, StreamFault
from a2a_grpc_bridge.server.http2.heads import Head, HeadReader
from a2a_grpc_bridge.server.http2.lifetime import Lifetime
from a2a_grpc_bridge.server.http2.outflow import Outflow
from a2a_grpc_bridge.server.http2.reading import FrameReader
from a2a_grpc_bridge.server.http2.stream import Stream
from a2a_grpc_bridge.server.terms import Terms, came_too_slowly, headers_too_large

logger = logging.getLogger("a2a_grpc")
MAX_ARRIVING = 4096
"""Streams whose requests are not yet whole."""
MAX_HELD = 64 * MIB
"""Bytes of headers, and of bodies that the app has not read."""
MAX_IDLE_FRAMES = 5000
"""In a second, of those that ask for no work or take it back: pings, settings, empty data and hasty resets."""
_WINDOW = 16 * MIB
_MAX_UNSENT = 4 * MIB
_HASTY_SECONDS = 0.1
_STOPPING_SECONDS = 1
_REMEMBERED_RESETS = 1024
_UNITS_PER_FRAME = 64
"""So many bytes of settings, or streams whose windows they change, count as one more idle frame."""


class Http2Connection(asyncio.Protocol):
    """It takes over a transport whose preface has been read."""

    def __init__(self, terms: Terms, scope: Scope, date: Callable[[], list[Header]], connections: set[Any]) -> None:
        """`scope` has what all the requests of the connection share. It is in `connections` while it is open."""
        self.held = 0
        self.date = date
        self._terms = terms
        self._scope = {
            **scope,
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.3"},
            "http_version": "2",
            "extensions": {TRAILERS: {}, OWN_HTTP2: {}},
        }
        self._connections = connections
        self._loop = asyncio.get_running_loop()
        self._frames = FrameReader()
        self._heads = HeadReader()
        self._streams: dict[int, Stream] = {}
        self._arriving: dict[int, Stream] = {}
        self._reset_by_us: dict[int, None] = {}
        """Frames of these streams may still be on their way."""
        self._highest_stream = 0
        self._first_window = f.FIRST_WINDOW
        self._uncredited = 0
        self._idle_frames = 0
        self._greeted = False
        self._waiting_since: float | None = time.monotonic()
        """For the caller's settings, or the rest of a header block."""

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport
        self.outflow = Outflow(transport)
        self._lifetime = Lifetime(transport, self.outflow, self._terms.retirement())
        self._connections.add(self)
        ours = {
            Setting.MAX_CONCURRENT_STREAMS: self._terms.limits.max_open_calls,
            Setting.MAX_HEADER_LIST_SIZE: MAX_METADATA_SIZE,
        }
        self.outflow.put(f.settings(ours) + f.window_update(0, _WINDOW - f.FIRST_WINDOW))

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.discard(self)
        self._abandon_all()

    def pause_writing(self) -> None:
        self.outflow.paused = True

    def resume_writing(self) -> None:
        self.outflow.paused = False
        self.outflow.flush_soon()
        if not self._transport.is_closing():
            self._transport.resume_reading()

    def shutdown(self) -> None:
        self._lifetime.stop(busy=bool(self._streams))
        self._loop.call_later(_STOPPING_SECONDS, self._transport.abort)

    def sweep(self, now: float) -> None:
        """To be called once a second."""
        self._idle_frames = 0
        self.outflow.data_frames = 0
        timeout = self._terms.limits.request_timeout
        for stream in self._arriving.values():
            if now - stream.since > timeout:
                stream.refuse(came_too_slowly(timeout))
        if self._frames.in_headers:
            self._waiting_since = self._waiting_since or now
        if self._waiting_since and now - self._waiting_since > timeout:
            self._waiting_since = None
            self._fail(Code.ENHANCE_YOUR_CALM, came_too_slowly(timeout).message)
        self._lifetime.tick(now, busy=bool(self._streams))

    def data_received(self, data: bytes) -> None:
        if self._transport.is_closing():
            return
        try:
            for kind, flags, stream_id, payload in self._frames.feed(data):
                if not self._greeted and kind != f.SETTINGS:
                    raise ConnectionFault(Code.PROTOCOL_ERROR, "the first frame must be SETTINGS")
                try:
                    _ACTIONS.get(kind, Http2Connection._ignore)(self, flags, stream_id, payload)
                except StreamFault as fault:
                    self._count_idle_frame()
                    self.reset(stream_id, fault.code)
        except ConnectionFault as fault:
            self._fail(fault.code, str(fault))
        # Data waits for the socket, but heads and acknowledgements do not. So one who never reads is not heard either.
        if self.outflow.paused and self._transport.get_write_buffer_size() > _MAX_UNSENT:
            self._transport.pause_reading()

    def finish(self, stream_id: int) -> None:
        """The reply has all been written."""
        if stream_id in self._arriving:
            self.reset(stream_id, Code.NO_ERROR)  # The caller need not send the rest.
        else:
            self._remove(stream_id)

    def reset(self, stream_id: int, code: Code) -> None:
        self.outflow.put(f.reset(stream_id, code))
        self._reset_by_us[stream_id] = None
        if len(self._reset_by_us) > _REMEMBERED_RESETS:
            del self._reset_by_us[next(iter(self._reset_by_us))]
        self._remove(stream_id)

    def _remove(self, stream_id: int) -> None:
        stream = self._streams.pop(stream_id, None)
        if stream is None:
            return
        self._arriving.pop(stream_id, None)
        stream.close()
        if stream.task and not stream.complete:
            stream.task.cancel()
        stream.task = None
        if not self._streams:
            self._lifetime.note_idle()

    def _abandon_all(self) -> None:
        for stream_id in list(self._streams):
            self._remove(stream_id)

    def _fail(self, code: Code, reason: str) -> None:
        logger.debug("an HTTP/2 connection was dropped: %s", reason)
        self._lifetime.fail(code, reason)
        self._abandon_all()

    def _count_idle_frame(self, cost: int = 1) -> None:
        self._idle_frames += cost
        # gRPC measures the link with a ping for the data that it gets.
        if self._idle_frames > MAX_IDLE_FRAMES + self.outflow.data_frames:
            raise ConnectionFault(Code.ENHANCE_YOUR_CALM, "too many frames that ask for no work")

    def _find(self, stream_id: int) -> Stream | None:
        """None if it has closed."""
        if stream_id > self._highest_stream or not stream_id % 2:
            raise ConnectionFault(Code.PROTOCOL_ERROR, f"stream {stream_id} has not been opened")
        return self._streams.get(stream_id)

    def _on_headers(self, flags: int, stream_id: int, block: bytes) -> None:
        self._waiting_since = None
        head = self._heads.read(block)
        if stream_id <= self._highest_stream or not stream_id % 2:
            self._on_trailers(flags, stream_id)
            return
        self._highest_stream = stream_id
        if head is None:
            raise StreamFault(Code.PROTOCOL_ERROR)
        crowded = len(self._streams) >= self._terms.limits.max_open_calls or len(self._arriving) >= MAX_ARRIVING
        if crowded or self.held + head.size > MAX_HELD or not self._lifetime.takes_streams:
            raise StreamFault(Code.REFUSED_STREAM)
        self._lifetime.last_stream = stream_id
        stream = Stream(self, stream_id, head, self._first_window)
        self._streams[stream_id] = stream
        if flags & f.END_STREAM:
            stream.end_request()
        else:
            self._arriving[stream_id] = stream
        stream.task = self._loop.create_task(self._run(stream, head), context=Context())

    def _on_trailers(self, flags: int, stream_id: int) -> None:
        """Their fields are dropped, so that they cannot pass for headers that a proxy has checked."""
        stream = self._find(stream_id)
        if stream is None:
            if stream_id not in self._reset_by_us:
                raise ConnectionFault(Code.STREAM_CLOSED, f"stream {stream_id} has closed")
            self._count_idle_frame()
        elif flags & f.END_STREAM:
            stream.end_request()
            del self._arriving[stream_id]
        else:
            raise StreamFault(Code.STREAM_CLOSED if stream.request_ended else Code.PROTOCOL_ERROR)

    async def _run(self, stream: Stream, head: Head) -> None:
        scope = self._scope | head.scope
        if head.size > MAX_METADATA_SIZE:
            scope[REFUSAL] = headers_too_large()
        try:
            await self._terms.app(scope, stream.receive, stream.send)
        except Exception:
            logger.exception("a request failed")
        finally:
            stream.task = None
            if not (stream.complete or stream.closed):
                self.reset(stream.id, Code.INTERNAL_ERROR)

    def _on_data(self, flags: int, stream_id: int, payload: bytes) -> None:
        # Only a stream's own window slows its sender, so that one which waits cannot hold up the others.
        self._uncredited += len(payload)
        if self._uncredited > _WINDOW // 2:
            self.outflow.put(f.window_update(0, self._uncredited))
            self._uncredited = 0
        data = f.unpadded(payload) if flags & f.PADDED else payload
        if not data and not flags & f.END_STREAM:
            self._count_idle_frame()
        stream = self._find(stream_id)
        if stream is None:
            if stream_id not in self._reset_by_us:
                raise StreamFault(Code.STREAM_CLOSED)
            return
        if self.held + len(data) > MAX_HELD:
            raise StreamFault(Code.ENHANCE_YOUR_CALM)
        stream.take_data(data, len(payload))
        if flags & f.END_STREAM:
            stream.end_request()
            del self._arriving[stream_id]

    def _on_reset(self, flags: int, stream_id: int, payload: bytes) -> None:
        stream = self._find(stream_id)
        if stream and not stream.answered and time.monotonic() - stream.since < _HASTY_SECONDS:
            self._count_idle_frame()
        self._remove(stream_id)

    def _on_window_update(self, flags: int, stream_id: int, payload: bytes) -> None:
        size = f.WORD.unpack(payload)[0] & f.LARGEST
        wrong = Code.FLOW_CONTROL_ERROR if size else Code.PROTOCOL_ERROR
        if not stream_id:
            if not 0 < size <= f.LARGEST - self.outflow.window:
                raise ConnectionFault(wrong, "the connection's window cannot grow by that")
            self.outflow.window += size
            self.outflow.flush_soon()
        elif stream := self._find(stream_id):
            if not 0 < size <= f.LARGEST - stream.reply.window:
                raise StreamFault(wrong)
            stream.reply.widen(size)

    def _on_settings(self, flags: int, stream_id: int, payload: bytes) -> None:
        self._count_idle_frame(1 + len(payload) // _UNITS_PER_FRAME)
        if flags & f.ACK:
            if payload:
                raise ConnectionFault(Code.FRAME_SIZE_ERROR, "an acknowledgement has no settings")
            return
        if not self._greeted:
            self._greeted = True
            self._waiting_since = None
        window = f.window_in(payload)
        if window is not None and window != self._first_window:
            self._count_idle_frame(len(self._streams) // _UNITS_PER_FRAME)
            for stream in self._streams.values():
                stream.reply.widen(window - self._first_window)
            self._first_window = window
        self.outflow.put(f.frame(f.SETTINGS, f.ACK, 0))

    def _on_ping(self, flags: int, stream_id: int, payload: bytes) -> None:
        self._count_idle_frame()
        if flags & f.ACK:
            self._lifetime.hear_answer(payload, busy=bool(self._streams))
        else:
            self.outflow.put(f.frame(f.PING, f.ACK, 0, payload))

    def _on_push_promise(self, flags: int, stream_id: int, payload: bytes) -> None:
        raise ConnectionFault(Code.PROTOCOL_ERROR, "a caller cannot push")

    def _ignore(self, flags: int, stream_id: int, payload: bytes) -> None:
        """Priorities, extensions, and the caller's GOAWAY, which concerns only streams that we would open."""
        self._count_idle_frame()


_ACTIONS = {
    f.DATA: Http2Connection._on_data,
    f.HEADERS: Http2Connection._on_headers,
    f.RST_STREAM: Http2Connection._on_reset,
    f.SETTINGS: Http2Connection._on_settings,
    f.PUSH_PROMISE: Http2Connection._on_push_promise,
    f.PING: Http2Connection._on_ping,
    f.WINDOW_UPDATE: Http2Connection._on_window_update,
}

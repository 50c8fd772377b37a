"""An HTTP/2 caller that sends exactly the frames that it is told to, and grants no window by itself."""

import asyncio
from contextlib import asynccontextmanager

import hpack
from hyperframe import frame as h

from tests.support.one_port import SERVICE, envelope, envelopes

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
WIDE_OPEN = 2**31 - 1
FIRST_WINDOW = 65_535


class Peer:
    def __init__(self, reader, writer):
        self.reader = reader
        self.writer = writer
        self._encoder = hpack.Encoder()
        self._decoder = hpack.Decoder()
        self._last_stream = -1
        self.unread = []

    def send(self, *frames):
        self.writer.write(b"".join(frame if isinstance(frame, bytes) else frame.serialize() for frame in frames))

    def head(self, method="SendMessage", flags=("END_HEADERS",), extra=()):
        """The HEADERS of a gRPC call, on a new stream."""
        self._last_stream += 2
        path = method if method.startswith("/") else f"/{SERVICE}/{method}"
        fields = [(":method", "POST"), (":scheme", "http"), (":path", path), (":authority", "localhost")]
        fields += [("content-type", "application/grpc"), ("te", "trailers"), *extra]
        return h.HeadersFrame(self._last_stream, self._encoder.encode(fields, huffman=False), flags=flags)

    def call(self, method, request, extra=()):
        """Sends a whole small call, and returns its stream."""
        head = self.head(method, extra=extra)
        self.send(head, h.DataFrame(head.stream_id, envelope(request.SerializeToString()), flags=["END_STREAM"]))
        return head.stream_id

    async def frame(self):
        """The next one, or None when the server has closed. HEADERS have `fields`."""
        if self.unread:
            return self.unread.pop(0)
        try:
            async with asyncio.timeout(30):
                frame, size = h.Frame.parse_frame_header(memoryview(await self.reader.readexactly(9)))
                frame.parse_body(memoryview(await self.reader.readexactly(size)))
        except (asyncio.IncompleteReadError, ConnectionError):
            return None
        if isinstance(frame, h.HeadersFrame):
            frame.fields = dict(self._decoder.decode(frame.data))
        return frame

    async def next(self, kind):
        while not isinstance(frame := await self.frame(), kind):
            assert frame, f"the connection closed before a {kind} came"
        return frame

    async def until_pong(self):
        """All that the server sends before it answers a ping."""
        self.send(h.PingFrame(opaque_data=b"barrier."))
        frames = []
        while getattr(frame := await self.frame(), "opaque_data", b"") != b"barrier.":
            assert frame, "the connection closed"
            frames.append(frame)
        return frames

    async def reply(self, stream, begun=b""):
        """The messages and the trailers of a call."""
        body = bytearray(begun)
        while True:
            frame = await self.next((h.HeadersFrame, h.DataFrame))
            if frame.stream_id == stream and isinstance(frame, h.DataFrame):
                body += frame.data
            elif frame.stream_id == stream and "END_STREAM" in frame.flags:
                return [data for _, data in envelopes(body)], frame.fields


@asynccontextmanager
async def peer(server, window=FIRST_WINDOW):
    """`window` is each stream's. The connection's is wide open."""
    host, _, port = server.url.removeprefix("http://").partition(":")
    caller = Peer(*await asyncio.open_connection(host, port))
    settings = h.SettingsFrame(settings={h.SettingsFrame.INITIAL_WINDOW_SIZE: window})
    caller.send(PREFACE, settings, h.WindowUpdateFrame(0, WIDE_OPEN - FIRST_WINDOW))
    try:
        greeting = (h.SettingsFrame, h.WindowUpdateFrame)
        caller.unread = [frame for frame in await caller.until_pong() if not isinstance(frame, greeting)]
        yield caller
    finally:
        caller.writer.transport.abort()

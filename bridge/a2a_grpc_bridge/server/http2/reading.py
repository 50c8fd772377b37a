"""Cuts a connection's bytes into frames, with each header block whole."""

from collections.abc import Iterator

from a2a_grpc_bridge.server.http2 import frames as f
from a2a_grpc_bridge.server.http2.frames import Code, ConnectionFault
from a2a_grpc_bridge.server.http2.heads import MAX_BLOCK_SIZE

MAX_CONTINUATIONS = 64
Frame = tuple[int, int, int, bytes]
"""Its type, flags, stream and payload. The payload of HEADERS is the block alone."""


class FrameReader:
    def __init__(self) -> None:
        self._rest = b""
        self._opening: Frame | None = None
        """HEADERS whose block goes on in CONTINUATION frames."""
        self._continuations: list[bytes] = []

    @property
    def in_headers(self) -> bool:
        """Whether a header block has begun to arrive, and not ended."""
        return self._opening is not None or self._rest[3:4] == bytes([f.HEADERS])

    def feed(self, data: bytes) -> Iterator[Frame]:
        data = self._rest + data
        start = 0
        while len(data) - start >= f.HEADER.size:
            size_and_kind, flags, stream_id = f.HEADER.unpack_from(data, start)
            size = size_and_kind >> 8
            if size > f.FRAME_SIZE:
                raise ConnectionFault(Code.FRAME_SIZE_ERROR, f"a frame has more than {f.FRAME_SIZE} bytes")
            end = start + f.HEADER.size + size
            if end > len(data):
                break
            start = end
            kind = size_and_kind & 0xFF
            stream_id &= f.LARGEST
            payload = data[end - size : end]
            if kind > f.HEADERS or not stream_id:
                f.check_shape(kind, stream_id, size)
            if self._opening or kind == f.CONTINUATION:
                yield from self._continue(kind, flags, stream_id, payload)
            elif kind != f.HEADERS:
                yield kind, flags, stream_id, payload
            elif flags & f.END_HEADERS:
                yield kind, flags, stream_id, _block_in(payload, flags)
            else:
                self._opening = (kind, flags, stream_id, _block_in(payload, flags))
        self._rest = data[start:]

    def _continue(self, kind: int, flags: int, stream_id: int, payload: bytes) -> Iterator[Frame]:
        if not self._opening or kind != f.CONTINUATION or stream_id != self._opening[2]:
            raise ConnectionFault(Code.PROTOCOL_ERROR, "the frames of a header block must follow each other")
        pieces = self._continuations
        pieces.append(payload)
        if len(pieces) > MAX_CONTINUATIONS or sum(map(len, pieces)) > MAX_BLOCK_SIZE:
            raise ConnectionFault(Code.ENHANCE_YOUR_CALM, "the headers are far too large")
        if flags & f.END_HEADERS:
            _, first_flags, _, first = self._opening
            self._opening = None
            self._continuations = []
            yield f.HEADERS, first_flags, stream_id, first + b"".join(pieces)


def _block_in(payload: bytes, flags: int) -> bytes:
    if flags & f.PADDED:
        payload = f.unpadded(payload)
    if flags & f.HAS_PRIORITY:
        if len(payload) < f.PRIORITY_SIZE:
            raise ConnectionFault(Code.FRAME_SIZE_ERROR, "HEADERS is too short for its priority")
        return payload[f.PRIORITY_SIZE :]
    return payload

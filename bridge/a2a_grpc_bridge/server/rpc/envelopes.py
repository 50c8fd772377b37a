"""The five bytes before each message, which the three framings share, and the base64 of gRPC-Web's text form."""

import binascii
import re
import struct
from typing import NamedTuple

from a2a_grpc.errors import InvalidRequestError
from a2a_grpc.transport.wire import SizeLimit

PREFIX = struct.Struct(">BI")
COMPRESSED = 0x01
CONNECT_END = 0x02
WEB_TRAILERS = 0x80
_RUNS = re.compile(rb"[^=]+=*|=+")


def envelope(data: bytes, flags: int = 0) -> bytes:
    return PREFIX.pack(flags, len(data)) + data


class Envelope(NamedTuple):
    compressed: bool
    data: bytes


class EnvelopeReader:
    """Takes a request's body in pieces of any size."""

    __slots__ = ("_buffer", "_text")

    def __init__(self, text: bool) -> None:
        self._buffer = bytearray()
        self._text = b"" if text else None
        """Base64 that does not yet make a group of four."""

    @property
    def pending(self) -> int:
        """How much has come and has not been taken."""
        return len(self._buffer) + len(self._text or b"")

    def feed(self, piece: bytes) -> None:
        if self._text is None:
            self._buffer += piece
            return
        text = self._text + piece
        whole = len(text) - len(text) % 4
        self._text = text[whole:]
        try:
            # A sender pads wherever it flushes.
            for run in _RUNS.findall(text, 0, whole):
                self._buffer += binascii.a2b_base64(run, strict_mode=True)
        except binascii.Error:
            raise InvalidRequestError("the body is not base64, which its Content-Type says") from None

    def take(self, limit: SizeLimit) -> Envelope | None:
        """The next message, if it is whole. One that is too large is refused as soon as its length is known."""
        buffer = self._buffer
        if len(buffer) < PREFIX.size:
            return None
        flags, size = PREFIX.unpack_from(buffer)
        if flags & ~COMPRESSED:
            raise InvalidRequestError(f"a message must begin with the byte 0 or 1 and its length, not with {flags}")
        limit.check(size)
        end = PREFIX.size + size
        if len(buffer) < end:
            return None
        data = bytes(memoryview(buffer)[PREFIX.size : end])
        del buffer[:end]
        return Envelope(bool(flags), data)

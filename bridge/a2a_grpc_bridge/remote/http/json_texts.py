"""Splits a stream of JSON objects, however they are laid out and whatever stands between them."""

import re

from a2a_grpc.errors import ResourceExhaustedError
from a2a_grpc_bridge.remote.http.sse import Frame

# White space, RFC 7464's record separator, and the punctuation of an array that holds the objects.
_GAP = re.compile(rb"[\s\x1e,\[\]]*+")
_REST_OF_LINE = re.compile(rb"[^\r\n\x1e]*+")
_REST_OF_STRING = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)
_UP_TO_BRACE = re.compile(rb'(?:[^"{}]++|"(?:[^"\\]++|\\.)*+")*+', re.DOTALL)
_OPEN = ord("{")
_QUOTE = ord('"')


class JsonTexts:
    """Gives each object as soon as its last brace arrives. Other text is given a line at a time."""

    def __init__(self, limit: int, most_objects: int) -> None:
        self._limit = limit
        self._most_objects = most_objects
        self._buffer = bytearray()
        """It begins with the text that is being read."""
        self._scanned = 0
        self._depth = 0
        self._objects = 0
        self._in_string = False

    @property
    def pending(self) -> int:
        """The bytes that are kept of a text that is not whole."""
        return len(self._buffer)

    def feed(self, chunk: bytes) -> list[Frame]:
        buffer = self._buffer
        buffer += chunk
        frames: list[Frame] = []
        while True:
            if not self._scanned:
                del buffer[: self._skip(_GAP)]
            if not buffer:
                return frames
            is_whole = self._scan_object() if buffer[0] == _OPEN else self._scan_line()
            if self._scanned > self._limit:
                raise ResourceExhaustedError.past("max_message_size", self._limit, "the agent's event is too large")
            if not is_whole:
                return frames
            frames.append((b"", bytes(memoryview(buffer)[: self._scanned])))
            del buffer[: self._scanned]
            self._scanned = 0
            self._objects = 0

    def rest(self) -> Frame | None:
        """The text that the stream's end has left open."""
        return (b"", bytes(self._buffer)) if self._buffer else None

    def _skip(self, pattern: re.Pattern[bytes]) -> int:
        match = pattern.match(self._buffer, self._scanned)
        return match.end() if match else self._scanned

    def _scan_line(self) -> bool:
        self._scanned = self._skip(_REST_OF_LINE)
        return self._scanned < len(self._buffer)

    def _scan_object(self) -> bool:
        while True:
            self._scanned = self._skip(_REST_OF_STRING if self._in_string else _UP_TO_BRACE)
            if self._scanned == len(self._buffer):
                return False
            byte = self._buffer[self._scanned]
            if self._in_string and byte != _QUOTE:
                return False  # A backslash, whose second half has yet to come.
            self._scanned += 1
            if byte == _QUOTE:
                self._in_string = not self._in_string
            elif byte == _OPEN:
                self._depth += 1
                self._objects += 1
                if self._objects > self._most_objects:
                    what = "the agent's event has too many JSON values"
                    raise ResourceExhaustedError.past("max_message_size", self._limit, what)
            else:
                self._depth -= 1
                if not self._depth:
                    return True

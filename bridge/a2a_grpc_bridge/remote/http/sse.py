"""Reads Server-Sent Events by the WHATWG rules, however the bytes are split."""

import re
from codecs import BOM_UTF8

from a2a_grpc.errors import ResourceExhaustedError

Frame = tuple[bytes, bytes | bytearray]
"""An event's name, which may be empty, and its data."""
_CR = ord("\r")
_LF = ord("\n")
_LONGEST_NAME = 100
# Nearly every event is one line of data and a blank line.
_PLAIN_EVENT = re.compile(rb"data: ([^\r\n]*+)\r?\n\r?\n")


class EventParser:
    """Ids and retry times mean nothing in A2A, so they are passed over."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._room = limit + len(b"data: \r\n")
        self._line = bytearray()
        self._name = b""
        self._data = bytearray()
        self._first = True
        self._after_cr = False

    @property
    def pending(self) -> int:
        """The bytes that are kept of an event that is not whole."""
        return len(self._data) + len(self._line)

    def feed(self, chunk: bytes) -> list[Frame]:
        if not chunk:
            return []
        ends_earlier_line = self._after_cr and chunk[0] == _LF
        self._after_cr = chunk[-1] == _CR
        if ends_earlier_line:
            chunk = chunk[1:]
        events: list[Frame] = []
        for line in self._take_plain_events(chunk, events).splitlines(keepends=True):
            if len(self._data) + len(self._line) + len(line) > self._room:
                raise ResourceExhaustedError.past("max_message_size", self._limit, "the agent's event is too large")
            if line[-1] not in b"\r\n":
                self._line += line
                break
            if self._line:
                self._line += line.rstrip(b"\r\n")
                if self._take_long_data():
                    continue
                line = bytes(self._line)
                self._line = bytearray()
            line = line.rstrip(b"\r\n")
            if self._first:
                line = line.removeprefix(BOM_UTF8)
                self._first = False
            if line.startswith(b"data:") or line == b"data":
                self._data += line[6:] if line[5:6] == b" " else line[5:]
                self._data += b"\n"
            elif not line:
                if self._data:
                    del self._data[-1]
                    events.append((self._name, self._data))
                    self._data = bytearray()
                self._name = b""
            elif line.startswith(b"event:") or line == b"event":
                self._name = line[6:].removeprefix(b" ")[:_LONGEST_NAME]
        return events

    def _take_plain_events(self, chunk: bytes, events: list[Frame]) -> bytes:
        """Adds those with which a chunk begins, and returns the rest."""
        if self._line or self._data or self._name or len(chunk) > self._limit:
            return chunk
        end = 0
        while event := _PLAIN_EVENT.match(chunk, end):
            events.append((b"", event[1]))
            end = event.end()
            self._first = False
        return chunk[end:]

    def _take_long_data(self) -> bool:
        """A large event is most often one line, which then becomes its data without being copied."""
        line = self._line
        if self._data or not line.startswith(b"data:"):
            return False
        del line[: 6 if line[5:6] == b" " else 5]
        line += b"\n"
        self._data = line
        self._line = bytearray()
        self._first = False
        return True

    def rest(self) -> Frame | None:
        """The event that the stream's end has left open."""
        events = self.feed(b"\r") + self.feed(b"\r")
        return events[0] if events else None

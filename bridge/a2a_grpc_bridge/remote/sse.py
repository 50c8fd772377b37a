"""Reads Server-Sent Events by the WHATWG rules, however the bytes are split."""

from a2a_grpc.errors import ResourceExhaustedError

_BOM = b"\xef\xbb\xbf"


class EventParser:
    """Gives each event's data. Names and ids mean nothing in A2A, so they are passed over."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._line = bytearray()
        self._data = bytearray()
        self._first = True
        self._after_cr = False

    @property
    def unfinished(self) -> bool:
        return bool(self._data) or self._line.startswith(b"data")

    def feed(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        skip = self._after_cr and chunk[0] == 10
        self._after_cr = chunk[-1] == 13
        events = []
        for line in (chunk[1:] if skip else chunk).splitlines(keepends=True):
            if len(self._data) + len(self._line) + len(line) > self._limit + len(b"data: \r\n"):
                raise ResourceExhaustedError.past("max_message_size", self._limit, "the agent's event is too large")
            if line[-1] not in b"\r\n":
                self._line += line
                break
            if self._line:
                line, self._line = b"".join((self._line, line)), bytearray()
            line = line.rstrip(b"\r\n")
            if self._first:
                line, self._first = line.removeprefix(_BOM), False
            if line.startswith(b"data:") or line == b"data":
                self._data += line[6:] if line[5:6] == b" " else line[5:]
                self._data += b"\n"
            elif not line and self._data:
                events.append(bytes(self._data[:-1]))
                self._data.clear()
        return events

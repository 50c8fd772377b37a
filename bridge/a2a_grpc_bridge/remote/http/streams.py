"""From the bytes of a streamed reply to the JSON of its events. The bytes tell the framing, not the media type."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import Any

from a2a_grpc import errors as e
from a2a_grpc.limits import Limits
from a2a_grpc.validation import check_body
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.dialects.errors_up import read_error
from a2a_grpc_bridge.remote.http.json_texts import JsonTexts
from a2a_grpc_bridge.remote.http.sse import EventParser

# Blank lines and comments keep a connection alive under either framing, so they tell nothing.
_PADDING = re.compile(rb"(?:\s++|:[^\r\n]*+[\r\n])*+")
_JSON_STARTS = (b"{", b"[", b"\x1e")
_SSE_STARTS = (b"data", b"event", b"id:", b"retry:")
# `[DONE]` is how some servers end any stream. Between JSON texts it has lost its first bracket.
_FILLER = re.compile(rb"\s*+(?::.*|\[?DONE\]\s*+)?", re.DOTALL)
_PLAIN_NAMES = (b"", b"message")
_KEEPALIVE_NAME = re.compile(rb"ping|pong|heart.?beat|keep.?alive", re.IGNORECASE)
# An event of any generation, wrapped or bare, has an object under one of these keys.
_EVENT_MEMBERS = (
    *("result", "params", "error", "task", "message", "msg", "status", "artifact"),
    *("statusUpdate", "status_update", "artifactUpdate", "artifact_update"),
)
# Or it has one of these.
_EVENT_KEYS = ("jsonrpc", "kind", "parts", "messageId", "artifacts")
# Some agents frame an event twice, as a record inside SSE.
_SEPARATORS = b"\x1e \r\n"
_NOT_JSON = object()


class StreamReader:
    def __init__(self, media_type: str, limit: int, room: Limits) -> None:
        self._media_type = media_type
        self._limit = limit
        self._room = room
        self._start = b""
        self._framing: EventParser | JsonTexts | None = None

    @property
    def pending(self) -> int:
        """The bytes that are kept of an event that is not whole."""
        return self._framing.pending if self._framing else 0

    def feed(self, chunk: bytes) -> Iterator[Any]:
        if self._framing is None:
            chunk = _unpadded(self._start + chunk)
            self._start = chunk
            self._framing = self._choose(chunk)
            if self._framing is None:
                return
            self._start = b""
        frames = self._framing.feed(chunk)
        frames.reverse()
        while frames:
            # Neither the bytes nor the JSON keep a name here, since the reader may be long in coming back.
            events = self._events_in(*frames.pop())
            if events:
                yield events.pop()

    def _events_in(self, name: bytes, data: bytes | bytearray) -> list[Any]:
        """One, or none."""
        event = self._parse(data)
        is_usual = not name and event is not _NOT_JSON
        return [event] if is_usual or _is_event(name, data, event) else []

    def end(self) -> Iterator[Any]:
        """The last event, if all that it lacks is what should have followed it."""
        frame = self._framing.rest() if self._framing else (b"", self._start)
        if frame is None:
            return
        name, data = frame
        event = self._parse(data)
        if event is _NOT_JSON and not _FILLER.fullmatch(data) and not _KEEPALIVE_NAME.fullmatch(name):
            cut = e.InvalidAgentResponseError("the agent's stream ended in the middle of an event")
            raise e.showing(e.Symptom.CUT, cut)
        if _is_event(name, data, event):
            yield event

    def _choose(self, start: bytes) -> EventParser | JsonTexts | None:
        """None until enough has arrived to tell."""
        if start.startswith(_JSON_STARTS):
            return JsonTexts(self._limit, self._room.max_values)
        if start.startswith(_SSE_STARTS):
            return EventParser(self._limit)
        if any(known.startswith(start) for known in (*_SSE_STARTS, BOM_UTF8, b":")):
            return None
        if self._media_type == "text/event-stream":
            return EventParser(self._limit)
        raise e.InvalidAgentResponseError(f"the agent's reply is not JSON ({self._media_type})")

    def _parse(self, data: bytes | bytearray) -> Any:
        check_body(data, self._room)
        try:
            return codec.loads(data.strip(_SEPARATORS))
        except ValueError:
            return _NOT_JSON


def _is_event(name: bytes, data: bytes | bytearray, event: Any) -> bool:
    """Whether to pass it on. One that is a failure in itself is raised."""
    if name in _PLAIN_NAMES:
        if event is _NOT_JSON and not _FILLER.fullmatch(data):
            raise e.InvalidAgentResponseError("an event from the agent is not JSON")
        return event is not _NOT_JSON
    if _KEEPALIVE_NAME.fullmatch(name):
        return False
    if _has_event_shape(event):
        return True
    if name == b"error":
        raise _stream_error(event, data)
    return False


def _unpadded(start: bytes) -> bytes:
    start = start.removeprefix(BOM_UTF8)
    padding = _PADDING.match(start)
    start = start[padding.end() if padding else 0 :]
    return b":" if start.startswith(b":") else start  # Of a comment, all that matters is that it is open.


def _has_event_shape(event: Any) -> bool:
    if type(event) is not dict:
        return False
    if not event.keys().isdisjoint(_EVENT_KEYS):
        return True
    return any(type(event.get(key)) is dict for key in _EVENT_MEMBERS)


def _stream_error(event: Any, data: bytes | bytearray) -> e.A2AError:
    """What an `error` event says when it has no envelope."""
    if type(event) is dict and "message" in event:
        return read_error(event, 200)
    words = event.get("error") if type(event) is dict else event
    return e.InternalError(words if type(words) is str else data.decode(errors="replace"))

"""One request and its reply, as ASGI's `receive` and `send`."""

import asyncio
import time
from typing import Protocol

from a2a_grpc.errors import A2AError
from a2a_grpc_bridge.server.exchange import Header, Scope
from a2a_grpc_bridge.server.http2 import frames as f
from a2a_grpc_bridge.server.http2.frames import Code, StreamFault
from a2a_grpc_bridge.server.http2.heads import Head, block_of
from a2a_grpc_bridge.server.http2.outflow import Outflow, Reply

WIDEST_WINDOW = 1024 * 1024
"""A request's window grows to this as the app reads it. Until then, a sender cannot get far ahead of the app."""


class Host(Protocol):
    """What a stream may touch of its connection."""

    outflow: Outflow
    held: int
    """Bytes of its streams' headers and unread bodies."""

    def date(self) -> list[Header]: ...
    def finish(self, stream_id: int) -> None: ...
    def reset(self, stream_id: int, code: Code) -> None: ...


class Stream:
    __slots__ = (
        "_arrived",
        "_body",
        "_head",
        "_host",
        "_read_all",
        "_received",
        "_refusal",
        "_start",
        "_trailers_follow",
        "_window",
        "answered",
        "closed",
        "complete",
        "id",
        "reply",
        "request_ended",
        "since",
        "task",
    )

    def __init__(self, host: Host, stream_id: int, head: Head, window: int) -> None:
        self.id = stream_id
        self.reply = Reply(host.outflow, stream_id, window, host.finish)
        self.task: asyncio.Task[None] | None = None
        self.since = time.monotonic()
        """When the caller was last owed nothing: the request's start, or our last word while it goes on."""
        self.request_ended = False
        self.answered = False
        """The reply has begun."""
        self.complete = False
        """The app has given all of the reply."""
        self.closed = False
        self._host = host
        self._head = head
        self._body = bytearray()
        self._received = 0
        self._window = f.FIRST_WINDOW
        self._read_all = False
        self._arrived: asyncio.Future[None] | None = None
        self._refusal: A2AError | None = None
        self._start: Scope | None = None
        """The reply's head waits for the next message, which may show that it is the whole reply."""
        self._trailers_follow = False
        host.held += head.size

    def take_data(self, data: bytes, padded_size: int) -> None:
        if self.request_ended:
            raise StreamFault(Code.STREAM_CLOSED)
        if padded_size > self._window:
            raise StreamFault(Code.FLOW_CONTROL_ERROR)
        declared = self._head.content_length
        if declared is not None and self._received + len(data) > declared:
            raise StreamFault(Code.PROTOCOL_ERROR)
        self._window -= len(data)
        if padded_size > len(data):
            self._host.outflow.put(f.window_update(self.id, padded_size - len(data)))
        self._body += data
        self._received += len(data)
        self._host.held += len(data)
        self._wake()

    def end_request(self) -> None:
        if self.request_ended:
            raise StreamFault(Code.STREAM_CLOSED)
        self.request_ended = True
        if self._head.content_length not in (None, self._received):
            raise StreamFault(Code.PROTOCOL_ERROR)
        self._wake()

    def refuse(self, refusal: A2AError) -> None:
        """The app gets this in place of the rest of the request, and words it for its caller."""
        self._refusal = refusal
        self._wake()

    def close(self) -> None:
        self.closed = True
        self._host.held -= self._head.size + len(self._body)
        self._body.clear()
        self.reply.drop()
        self._wake()

    def _wake(self) -> None:
        if self._arrived and not self._arrived.done():
            self._arrived.set_result(None)

    async def receive(self) -> Scope:
        while not self.closed:
            if self._refusal:
                refusal = self._refusal
                self._refusal = None
                raise refusal
            if self._body or (self.request_ended and not self._read_all):
                return self._read()
            if self._head.expects_continue and not (self._arrived or self._received or self.answered):
                self._host.outflow.put_block(self.id, block_of(100, ()), 0)
            self._arrived = asyncio.get_running_loop().create_future()
            await self._arrived
        return {"type": "http.disconnect"}

    def _read(self) -> Scope:
        body = bytes(self._body)
        self._body.clear()
        self._host.held -= len(body)
        self._read_all = self.request_ended
        if not self.request_ended:
            wanted = min(f.FIRST_WINDOW + self._received, WIDEST_WINDOW)
            if self._window <= wanted // 2:
                self._host.outflow.put(f.window_update(self.id, wanted - self._window))
                self._window = wanted
        return {"type": "http.request", "body": body, "more_body": not self.request_ended}

    async def send(self, message: Scope) -> None:
        if self.closed or self.complete:
            return
        kind = message["type"]
        if kind == "http.response.body":
            must_wait = self._send_body(message.get("body", b""), message.get("more_body", False))
        elif kind == "http.response.start":
            self.answered = True
            self._start = message
            self._trailers_follow = message.get("trailers", False)
            return
        else:
            self.complete = True
            self.reply.end(block_of(None, tuple(message["headers"])))
            return
        if must_wait:
            try:
                await self.reply.drained()
            except asyncio.CancelledError:
                # Its writer no longer answers for the queued bytes, so they must not stay for a reader who has paused.
                if not self.closed:
                    self.task = None
                    self._host.reset(self.id, Code.CANCEL)
                raise

    def _send_body(self, body: bytes, more: bool) -> bool:
        ends = not (more or self._trailers_follow)
        if self._start:
            ends = ends or self._head.scope["method"] == "HEAD"
            only_head = ends and (not body or self._head.scope["method"] == "HEAD")
            self._send_head(self._start, only_head)
            if only_head:
                return False
        if not self.request_ended:
            self.since = time.monotonic()
        must_wait = self.reply.add(body) if body else False
        if ends:
            self.complete = True
            self.reply.end()
        return must_wait

    def _send_head(self, start: Scope, is_all: bool) -> None:
        self._start = None
        headers = start["headers"] if self._trailers_follow else start["headers"] + self._host.date()
        block = block_of(start["status"], tuple(headers))
        self._host.outflow.put_block(self.id, block, f.END_STREAM if is_all else 0)
        if is_all:
            self.complete = True
            self._host.finish(self.id)

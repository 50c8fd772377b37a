"""When a connection ends, and how it does so without losing a call or a byte.

    OPEN ─ too old, or idle ─> WARNED ─ the caller answers ─> DRAINING ─ no streams ─> PARTING ─ it answers ─> closed

The first GOAWAY refuses nothing, since calls may be on their way. The answer to a PING shows that the caller has read
all that came before it: first the warning, and at last the replies, which closing any sooner could destroy.
"""

import asyncio
import time
from enum import Enum, auto

from a2a_grpc_bridge.server.http2 import frames as f
from a2a_grpc_bridge.server.http2.frames import Code
from a2a_grpc_bridge.server.http2.outflow import Outflow

IDLE_SECONDS = 300
PING_SECONDS = 120
"""A quiet connection gets a PING, so that TCP finds a caller who has vanished. A paused one need not answer."""
WARNING_SECONDS = 20
PARTING_SECONDS = 600
_WARNING = b"warning."
_PARTING = b"parting."


class Phase(Enum):
    OPEN = auto()
    WARNED = auto()
    DRAINING = auto()
    PARTING = auto()


class Lifetime:
    def __init__(self, transport: asyncio.Transport, outflow: Outflow, retire_at: float) -> None:
        self.last_stream = 0
        """The latest that we took."""
        self.takes_streams = True
        self._transport = transport
        self._outflow = outflow
        self._retire_at = retire_at
        self._stopping = False
        self._phase = Phase.OPEN
        now = time.monotonic()
        self._phase_began = now
        self._busy_at = now
        self._pinged_at = now
        self._last_stream_seen = 0

    def tick(self, now: float, busy: bool) -> None:
        if busy or self.last_stream != self._last_stream_seen:
            self._busy_at = now
            self._last_stream_seen = self.last_stream
        waited = now - self._phase_began
        if self._phase is Phase.OPEN and (now > self._retire_at or now - self._busy_at > IDLE_SECONDS):
            self._enter(Phase.WARNED)
            self._outflow.put(f.goaway(f.LARGEST, Code.NO_ERROR))
            self._ping(_WARNING)
        elif self._phase is Phase.WARNED and waited > WARNING_SECONDS:
            self._drain(busy)
        elif self._phase is Phase.PARTING and waited > PARTING_SECONDS:
            self._transport.abort()
        elif busy and now - self._pinged_at > PING_SECONDS:
            self._ping(bytes(8))

    def hear_answer(self, ping: bytes, busy: bool) -> None:
        if self._phase is Phase.WARNED and ping == _WARNING:
            self._drain(busy)
        elif self._phase is Phase.PARTING and ping == _PARTING:
            self._close()

    def stop(self, busy: bool) -> None:
        """The server is going down, and waits for no answers."""
        self._stopping = True
        if self.takes_streams:
            self._drain(busy)
        elif not busy:
            self._close()

    def note_idle(self) -> None:
        if self._phase is not Phase.DRAINING:
            return
        self._enter(Phase.PARTING)
        if self._stopping:
            self._close()
        else:
            self._ping(_PARTING)

    def fail(self, code: Code, reason: str) -> None:
        self.takes_streams = False
        self._enter(Phase.PARTING)
        self._outflow.put(f.goaway(self.last_stream, code, reason))
        self._close()

    def _drain(self, busy: bool) -> None:
        self.takes_streams = False
        self._enter(Phase.DRAINING)
        self._outflow.put(f.goaway(self.last_stream, Code.NO_ERROR))
        if not busy:
            self.note_idle()

    def _enter(self, phase: Phase) -> None:
        self._phase = phase
        self._phase_began = time.monotonic()

    def _ping(self, payload: bytes) -> None:
        self._pinged_at = time.monotonic()
        self._outflow.put(f.frame(f.PING, 0, 0, payload))

    def _close(self) -> None:
        self._outflow.write()
        self._transport.close()

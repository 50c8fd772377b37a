"""The audit log: a JSON line for each call, each turn's ending and each operator's action."""

import asyncio
import json
import logging
import time
from functools import lru_cache
from pathlib import Path

import orjson

from a2a_grpc import types as t
from a2a_grpc.guard import Unchecked
from a2a_grpc.service import Call
from a2a_grpc.task.outcome import Outcome
from a2a_grpc.task.states import state_name
from a2a_grpc_bridge.observe.appending import Appender, check_appendable

logger = logging.getLogger("a2a_grpc")
MAX_TEXT = 256
"""Characters kept of a name or an id."""
# The keys and the time take more than this on top, so a line that is no longer has nothing to cut.
_SHORT_LINE = MAX_TEXT + 140
_TURN_STATUSES = {
    t.TASK_STATE_FAILED: "UNKNOWN",
    t.TASK_STATE_CANCELED: "CANCELLED",
    t.TASK_STATE_REJECTED: "FAILED_PRECONDITION",
}
# A digest of credentials that only the agent checks. A weak password could be found from it.
_FINGERPRINT = "forwarded:"
_MILLISECONDS = [f".{count:03d}+00:00" for count in range(1000)]
_state_name = lru_cache(state_name)
Line = dict[str, object]
Details = dict[str, str | int]
"""What an operator's action was about, as keys of its line."""


def _without_fingerprint(name: str) -> str:
    return "" if name.startswith(_FINGERPRINT) else name


@lru_cache(maxsize=1)
def _second(since_epoch: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(since_epoch))


@lru_cache(maxsize=1)
def _moment(milliseconds: int) -> str:
    """As in the other logs. A `datetime` would be a third of a line's cost."""
    return _second(milliseconds // 1000) + _MILLISECONDS[milliseconds % 1000]


def _rounded(seconds: float) -> float:
    """To microseconds. `round` takes several times as long."""
    return int(seconds * 1e6) / 1e6


def _encode(line: Line) -> bytes:
    """As ASCII, so that no character in a name acts on a terminal, or ends the line for some reader."""
    try:
        data = orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE)
        if data.isascii() and len(data) <= _SHORT_LINE:
            return data
    except orjson.JSONEncodeError:
        pass  # Half of a surrogate pair, which a token's subject can hold.
    cut = {key: value[:MAX_TEXT] if isinstance(value, str) else value for key, value in line.items()}
    return json.dumps(cut, separators=(",", ":")).encode() + b"\n"


def _line(event: str, call: Call, operation: str, status: str, task_id: str, seconds: float) -> Line:
    caller = call.caller
    return {
        "time": _moment(int(time.time() * 1000)),
        "event": event,
        "caller": "" if type(caller) is Unchecked else caller.name,
        "scheme": caller.scheme,
        "agent": call.agent,
        "operation": operation,
        "status": status,
        "task_id": task_id,
        "peer": call.peer,
        "duration": _rounded(seconds),
        "transport": call.transport,
    }


class Audit:
    """Writes nothing until it is opened."""

    def __init__(self) -> None:
        self.is_on = False
        self.lost = 0
        """Lines that found no room, since the start."""
        self._unreported = 0
        self._fresh: list[Line] = []
        """Those of this round of the event loop. They share one hand-over to the thread."""
        self._appender: Appender | None = None

    @property
    def failing(self) -> bool:
        return bool((self._appender and self._appender.is_failing()) or self._unreported)

    @staticmethod
    def check(path: Path | None) -> None:
        """Raises `SetupError` if `open` would, and creates nothing."""
        if path:
            check_appendable(path)

    def open(self, path: Path | None) -> None:
        """Opens the log, opens it again, or with None turns it off. After a `SetupError`, nothing has changed."""
        if path and self._appender:
            self._appender.reopen(path)
        elif path:
            self._appender = Appender(path)
        self.is_on = path is not None

    async def close(self) -> None:
        appender = self._appender
        if appender is None:
            return
        self._hand_over()
        if self._unreported:
            appender.append(self._gap(), may_overflow=True)
        self.is_on = False
        self._appender = None
        unwritten = await asyncio.to_thread(appender.close)
        if unwritten:
            logger.error("%d lines of the audit log could not be written", unwritten + self._unreported)

    def call(self, call: Call, operation: str, status: str, task_id: str, seconds: float, reason: str) -> None:
        line = _line("call", call, operation, status, task_id, seconds)
        if reason:
            line["reason"] = reason
        self._write(line)

    def turn(self, outcome: Outcome) -> None:
        line: Line = {
            "time": _moment(int(time.time() * 1000)),
            "event": "turn",
            "caller": _without_fingerprint(outcome.caller),
            "scheme": outcome.scheme,
            "agent": outcome.agent,
            "operation": "Turn",
            "status": _TURN_STATUSES.get(outcome.state, "OK"),
            "task_id": outcome.task_id,
            "peer": outcome.peer,
            "duration": _rounded(outcome.seconds or 0),
            "state": _state_name(outcome.state),
        }
        if outcome.failure:
            line["reason"] = outcome.failure
        self._write(line)

    def action(self, call: Call, operation: str, status: str, seconds: float, details: Details) -> None:
        line = _line("admin", call, operation, status, "", seconds)
        for key, value in details.items():
            line[key] = _without_fingerprint(value) if isinstance(value, str) else value
        self._write(line)

    def _write(self, line: Line) -> None:
        if not self.is_on:
            return
        if not self._fresh:
            asyncio.get_running_loop().call_soon(self._hand_over)
        self._fresh.append(line)

    def _hand_over(self) -> None:
        appender = self._appender
        lines = self._fresh
        if not (lines and appender):
            return
        self._fresh = []
        if self._unreported and appender.append(self._gap()):
            self._unreported = 0
        if appender.append(b"".join(map(_encode, lines))):
            return
        if not self._unreported:
            logger.error("the audit log is too far behind, so its new lines are lost")
        self.lost += len(lines)
        self._unreported += len(lines)

    def _gap(self) -> bytes:
        """The log itself says where lines are missing."""
        line = _line("gap", Call(transport=""), "", "DATA_LOSS", "", 0)
        line["count"] = self._unreported
        return _encode(line)

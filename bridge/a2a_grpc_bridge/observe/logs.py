"""Log lines as text or JSON, with the task and trace that they belong to."""

import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime
from urllib.parse import quote

from a2a_grpc.engine.running.runner import TASK_ID
from a2a_grpc.service import Call

CALL: ContextVar[Call | None] = ContextVar("call", default=None)
AGENT = ContextVar("agent", default="")
"""Which of a bridge's many agents a line is about."""


def harmless(text: str, keep: str = "") -> str:
    """Escapes what a terminal would act on, or what would forge a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else repr(c)[1:-1] for c in text)


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        call = CALL.get()
        headers = call.headers if call else {}
        ids = {
            "agent": AGENT.get() or (call.agent if call else ""),
            "task_id": getattr(record, "task_id", "") or TASK_ID.get() or headers.get("x-task-id", "")[:128],
            "trace_id": headers.get("traceparent", "")[3:35] or headers.get("x-trace-id", "")[:128],
        }
        ids = {name: value for name, value in ids.items() if value}
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        traceback = self.formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            line = {
                "time": time,
                "level": record.levelname.lower(),
                "logger": record.name,
                "message": record.getMessage(),
            }
            return json.dumps(line | ids | ({"traceback": traceback} if traceback else {}))
        # A caller chooses some ids, and could forge another field with a space.
        fields = (f"{name}={quote(value, errors='replace')}" for name, value in ids.items())
        text = " ".join((time, record.levelname, record.getMessage(), *fields))
        return "\n  ".join(map(harmless, (text, *traceback.splitlines())))


def configure_logging(level: str, format: str, force: bool) -> None:
    """Unless forced, keeps the handlers of a program that has set up logging itself."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(format == "json"))
    logging.basicConfig(handlers=[handler], force=force)
    logging.captureWarnings(True)
    logging.getLogger("uvicorn").setLevel(logging.WARNING)
    set_log_level(level)


def set_log_level(level: str) -> None:
    """Other libraries' lines follow it only where the logging is ours."""
    logging.getLogger("a2a_grpc").setLevel(level.upper())
    root = logging.getLogger()
    if any(isinstance(handler.formatter, _Formatter) for handler in root.handlers):
        # Debugging is for our own lines: other libraries' would show headers and content.
        root.setLevel("INFO" if level == "debug" else level.upper())

"""Lists as columns that can be read, and cut up by other programs."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp
from rich.cells import cell_len

from a2a_grpc.task.states import state_name
from a2a_grpc.types import admin as a
from a2a_grpc_bridge.observe.logs import harmless

Columns = Mapping[str, Callable[[Any], str]]
_UNITS = (("d", 86400), ("h", 3600), ("m", 60))
_WIDEST = 40
"""A longer cell pushes only the rest of its own row aside."""


def age_of(moment: Timestamp) -> str:
    seconds = max(int(time.time() - moment.ToMilliseconds() / 1000), 0)
    for unit, length in _UNITS:
        if seconds >= 2 * length:
            return f"{seconds // length}{unit}"
    return f"{seconds}s"


def _owner_if_nameless(task: a.TaskSummary) -> str:
    return "" if task.caller_name else task.owner


TASKS: Columns = {
    "TASK": lambda task: task.id,
    "STATE": lambda task: state_name(task.state),
    "AGE": lambda task: age_of(task.update_time),
    "AGENT": lambda task: task.agent,
    "CALLER": lambda task: task.caller_name,
    "SCHEME": lambda task: task.caller_scheme,
    "OWNER": _owner_if_nameless,
}
WEBHOOKS: Columns = {
    "TASK": lambda webhook: webhook.task.id,
    "PARKED": lambda webhook: age_of(webhook.park_time),
    "OWED": lambda webhook: str(webhook.owed_event_count),
    "AGENT": lambda webhook: webhook.task.agent,
    "CALLER": lambda webhook: webhook.task.caller_name,
    "RECEIVER": lambda webhook: webhook.origin,
    "WEBHOOK": lambda webhook: webhook.id,
}


class Table:
    """Prints a page at a time. Its columns only ever widen."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._widths: dict[str, int] = {}

    @property
    def is_empty(self) -> bool:
        return not self._widths

    def add(self, items: Iterable[Any], is_last: bool) -> None:
        rows = [{name: harmless(cell(item)) for name, cell in self._columns.items()} for item in items]
        if rows and self.is_empty:
            # Only in a table of one page is a column known to stay empty.
            shown = [name for name in self._columns if not is_last or any(row[name] for row in rows)]
            self._widths = dict.fromkeys(shown, 0)
            rows.insert(0, {name: name for name in shown})
        self._print(rows)

    def _print(self, rows: Sequence[Mapping[str, str]]) -> None:
        for name, width in self._widths.items():
            self._widths[name] = max([width, *(min(cell_len(row[name]), _WIDEST) for row in rows)])
        for row in rows:
            print("  ".join(_padded(row[name] or "-", width) for name, width in self._widths.items()).rstrip())


def _padded(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))

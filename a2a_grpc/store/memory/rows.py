"""What the memory store holds: a row for each task, gathered by owner and by context."""

from collections import OrderedDict
from dataclasses import dataclass, field

from a2a_grpc.store.base import Key, Origin, Standing
from a2a_grpc.task.states import RUNNING

# What Python takes for a task, beyond its bytes.
_TASK_OVERHEAD = 1000


@dataclass(slots=True)
class Row:
    owner: "Holdings"
    context: "Context"
    context_id: str
    origin: Origin | None
    state: int = 0
    updated: int = 0
    version: int = 0
    snapshot: bytes | None = None
    snapshot_version: int = 0
    notes: bytes = b""
    size: int = 0
    events: list[bytes] = field(default_factory=list)
    entries: dict[int, bytes] | None = None

    def index_after(self, version: int) -> int:
        return max(len(self.events) - (self.version - version), 0)

    def enter(self, entries: dict[int, bytes]) -> int:
        """Returns by how many bytes the task has grown."""
        kept = self.entries or {}
        growth = sum(len(data) - len(kept.get(entry, b"")) for entry, data in entries.items())
        kept.update(entries)
        self.entries = kept
        return growth


@dataclass(slots=True)
class Holdings:
    """The tasks of one owner, or of all."""

    rows: dict[Key, Row] = field(default_factory=dict)
    finished: OrderedDict[Key, None] = field(default_factory=OrderedDict)
    finished_size: int = 0
    unfinished_size: int = 0

    def open_size(self) -> int:
        return self.unfinished_size + _TASK_OVERHEAD * (len(self.rows) - len(self.finished))


class Context(dict[Key, Row]):
    """The rows of one owner's context, with the records of its plain replies. Most contexts have nothing else."""

    value: bytes = b""
    payer: Row | None = None
    """The task whose size includes the value."""
    version: int = 0
    holder: Key | None = None
    running: dict[Key, None] | None = None
    """In order of arrival. Only a context whose turns are ordered keeps this up."""

    def note_state(self, key: Key, state: int) -> None:
        if self.running is None:
            return
        if state in RUNNING:
            self.running[key] = None
        else:
            self.running.pop(key, None)

    def standing(self, key: Key) -> Standing:
        if self.running is None:
            running = [other for other, row in self.items() if row.state in RUNNING]
            self.running = dict.fromkeys(sorted(running, key=lambda other: self[other].updated))
        holder = self.holder[1] if self.holder and self.holder in self.running else None
        return Standing(self[key].updated, self.version, holder, _ahead_of(key, self.running))


def _ahead_of(key: Key, queue: dict[Key, None]) -> str | None:
    """Those who ask are mostly at one end of the queue or the other."""
    if key == next(iter(queue)):
        return None
    latest_first = reversed(queue)
    while next(latest_first) != key:
        pass
    return next(latest_first)[1]

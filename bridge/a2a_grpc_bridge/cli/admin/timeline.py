"""A task and its events, as lines for a person."""

import json
import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from rich.cells import cell_len, set_cell_size

from a2a_grpc import types as t
from a2a_grpc.task.states import state_name
from a2a_grpc.types import admin as a
from a2a_grpc.values import read_value
from a2a_grpc_bridge.cli.admin.tables import age_of
from a2a_grpc_bridge.observe.logs import harmless

_LINE = "{:>5}  {:12}  {:14}  {}"
_WIDTH_IN_A_FILE = 200
_LONGEST_DETAIL = 1000
"""No more than this is gathered of an artifact's chunks."""


def print_task(task: a.TaskSummary) -> None:
    caller = f"{task.caller_name} ({task.caller_scheme})" if task.caller_scheme else task.caller_name
    fields = {
        "Task ID": task.id,
        "Context ID": task.context_id,
        "State": f"{state_name(task.state)}, for {age_of(task.update_time)}",
        "Agent": task.agent,
        "Tenant": "" if task.tenant == task.agent else task.tenant,
        "Caller": caller,
        "Owner": task.owner,
    }
    for label, value in fields.items():
        if value:
            print(f"{label}: {harmless(value)}")


def _part_text(part: t.Part) -> str:
    kind = part.WhichOneof("content")
    if kind == "data":
        return json.dumps(read_value(part.data), ensure_ascii=False, sort_keys=True)
    if kind in ("raw", "url"):
        size = f"{len(part.raw)} bytes" if part.raw else ""
        return f"[{', '.join(filter(None, ('file', part.filename, part.media_type, size, part.url)))}]"
    return part.text


def _content(parts: Iterable[t.Part]) -> str:
    return " ".join(map(_part_text, parts))


@dataclass
class _Step:
    """One line."""

    kind: str
    detail: str
    moment: datetime | None = None
    sequence: int = 0
    artifact_id: str | None = None
    name: str = ""
    notes: list[str] = field(default_factory=list)

    @property
    def content(self) -> str:
        label = f"{self.name} ({', '.join(self.notes)})".lstrip() if self.notes else self.name
        return f"{label}: {self.detail}" if label else self.detail


def _status_step(status: t.TaskStatus, detail: str) -> _Step:
    moment = status.timestamp.ToDatetime(UTC) if status.HasField("timestamp") else None
    return _Step(state_name(status.state), detail, moment)


def _step_of(event: t.StreamResponse) -> _Step:
    kind = event.WhichOneof("payload")
    if kind == "task":
        return _status_step(event.task.status, " ".join(_content(message.parts) for message in event.task.history))
    if kind == "status_update":
        status = event.status_update.status
        return _status_step(status, _content(status.message.parts))
    if kind == "message":
        speaker = "caller" if event.message.role == t.ROLE_USER else "agent"
        return _Step(f"{speaker} says", _content(event.message.parts))
    artifact = event.artifact_update.artifact
    return _Step("artifact", _content(artifact.parts), artifact_id=artifact.artifact_id, name=artifact.name)


def _steps(entries: Iterable[a.TaskEvent], join_chunks: bool) -> Iterator[_Step]:
    held: _Step | None = None
    chunks = 0
    for entry in entries:
        step = _step_of(entry.event)
        step.sequence = entry.sequence
        if entry.abridged:
            step.notes.append(f"the start of {entry.size:,} bytes")
        if join_chunks and held and entry.event.artifact_update.append and step.artifact_id == held.artifact_id:
            held.detail = (held.detail + step.detail)[:_LONGEST_DETAIL]
            chunks += 1
            continue
        if held:
            yield _counted(held, chunks)
        held = step
        chunks = 1
    if held:
        yield _counted(held, chunks)


def _counted(step: _Step, chunks: int) -> _Step:
    if chunks > 1:
        step.notes.append(f"{chunks:,} chunks")
    return step


def _cut(line: str) -> str:
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _WIDTH_IN_A_FILE
    return line if cell_len(line) <= width else set_cell_size(line, width - 1) + "…"


def print_timeline(entries: Iterable[a.TaskEvent], verbose: bool) -> None:
    print(f"\n{_LINE.format('#', 'TIME (UTC)', 'EVENT', 'CONTENT')}")
    day = None
    is_partly_rebuilt = False
    for step in _steps(entries, join_chunks=not verbose):
        if step.moment and step.moment.date() != day:
            day = step.moment.date()
            print(_LINE.format("", day.isoformat(), "", "").rstrip())
        clock = step.moment.time().isoformat("milliseconds") if step.moment else ""
        line = _LINE.format(step.sequence or "*", clock, step.kind, harmless(step.content)).rstrip()
        print(line if verbose else _cut(line))
        is_partly_rebuilt |= not step.sequence
    if is_partly_rebuilt:
        print("\n* Rebuilt from the whole task, which is all that is stored of a quick turn.")

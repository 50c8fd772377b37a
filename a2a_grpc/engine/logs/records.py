"""Facts that a task gathers without limit, such as its answers' idempotency keys and its children.

Notes are stored whole with each change. So only the first few records are notes, and each later one is an entry of
its own in the store, with a number that comes from its name.
"""

import json

from a2a_grpc.engine.logs.task_log import TaskLog
from a2a_grpc.values import digest

_MOST_NOTES = 16
_CHANGES = "records"
"""The note that counts changes to the records that are entries."""


def _number(name: str) -> int:
    """Above every `Entry`, and within a signed 64-bit column. Stores hold these, so it can never change."""
    return 2**62 + int(digest(name), 16) % 2**62


def keep_record(log: TaskLog, name: str, value: str) -> None:
    """It is stored with the next write."""
    notes = log.notes
    if name in notes or (len(notes) < _MOST_NOTES and _CHANGES not in notes):
        notes[name] = value
    else:
        log.keep_numbered(_number(name), json.dumps(value).encode())
        notes[_CHANGES] = str(int(notes.get(_CHANGES, 0)) + 1)


async def load_record(log: TaskLog, name: str) -> str | None:
    """What holds as this returns, whatever has been recorded while the store was read."""
    while name not in log.notes and _CHANGES in log.notes:
        notes = log.notes
        changes = notes[_CHANGES]
        data = await log.load_numbered(_number(name))
        is_changed_elsewhere = log.notes is not notes and log.notes.get(_CHANGES) != changes
        if not is_changed_elsewhere:
            return json.loads(data) if data else None
    return log.notes.get(name)

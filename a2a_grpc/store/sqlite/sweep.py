"""Retention on SQLite, in batches that each add little to the write-ahead log."""

from contextlib import closing
from typing import NamedTuple

from a2a_grpc.limits import MIB
from a2a_grpc.store.base import NEVER, Agents
from a2a_grpc.store.sqlite.contexts import delete_task
from a2a_grpc.store.sqlite.writer import Db

_BATCH_SIZE = 2 * MIB
_BATCH_TASKS = 200
"""Deleting a task may change a page in each index."""
_PAGE = 4096
START = -NEVER
# The states are written as the index has them.
_EXPIRED = """
SELECT row, updated FROM tasks INDEXED BY tasks_finished
WHERE state >= 3 AND state <= 7 AND state != 6 AND updated >= ?1 AND updated < ?2 AND {agents}
AND NOT EXISTS (SELECT 1 FROM webhooks WHERE task = row AND owed AND (parked = 0 OR parked >= ?2))
ORDER BY updated LIMIT {limit}
"""
_SNAPSHOT = "SELECT version, length(data) FROM snapshots WHERE task = ?"
_EVENTS = "SELECT version, length(data) FROM events WHERE task = ? ORDER BY version"


class Swept(NamedTuple):
    tasks: int
    resume: int
    """Where the next batch begins, so that tasks which have to stay are passed over only once in a sweep."""


def agent_test(agents: Agents) -> str:
    """A condition on `tasks`. Its parameters are `agents.names`."""
    places = ", ".join("?" * len(agents.names))
    test = "IN" if agents.only else "NOT IN"
    return f"coalesce(agent, '') {test} ({places})"


def sweep(db: Db, start: int, before: int, agents: Agents) -> Swept:
    sql = _EXPIRED.format(agents=agent_test(agents), limit=_BATCH_TASKS)
    expired = db.execute(sql, (start, before, *agents.names)).fetchall()
    room = _BATCH_SIZE
    for count, (task, updated) in enumerate(expired, 1):
        room -= _delete(db, task, room)
        if room <= 0 or count == _BATCH_TASKS:
            return Swept(count, updated)
    return Swept(len(expired), START)


def _delete(db: Db, task: int, room: int) -> int:
    """Deletes a task, or of a long one only early events that its snapshot stands for. Returns the cost."""
    covered, size = db.execute(_SNAPSHOT, (task,)).fetchone() or (0, 0)
    cost = 0
    with closing(db.execute(_EVENTS, (task,))) as rows:
        for version, length in rows:
            cost += _cost(length)
            if cost >= room and version <= covered:
                rows.close()
                db.execute("DELETE FROM events WHERE task = ? AND version <= ?", (task, version))
                return cost
    delete_task(db, task)
    return cost + _cost(size)


def _cost(size: int) -> int:
    """A value's first page is rewritten. The others are only read, which takes a little time."""
    return min(size + 50, _PAGE) + size // 8

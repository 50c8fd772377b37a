"""The SQLite store across owners."""

import json
from collections.abc import Collection, Iterator, Sequence
from itertools import product
from typing import Any

from a2a_grpc.store.base import Key
from a2a_grpc.store.overview import Parked, ParkedQuery, Summary, TaskQuery
from a2a_grpc.store.sqlite.reader import Reader
from a2a_grpc.store.sqlite.writer import Db, Writer

_INDEXES = (
    "tasks_by_agent ON tasks (agent, state, updated, id, owner)",
    "tasks_by_id ON tasks (id)",
    "tasks_by_caller ON tasks (caller_name, owner)",
    "webhooks_parked ON webhooks (parked) WHERE parked > 0",
)
_SUMMARY = "updated, tasks.id, owner, context_id, state, version, agent, tenant, caller_name, caller_scheme"
_SELECT = f"SELECT {_SUMMARY} FROM tasks"
# A run is the tasks of one agent or owner in one state, which an index has in order.
_RUN = """
SELECT updated, id, owner, row FROM tasks WHERE {whose} AND state = :state
AND updated >= :since AND (updated, id) <= (:updated, :id) AND (+updated, id, owner) < (:updated, :id, :owner)
ORDER BY updated DESC, id DESC, owner DESC LIMIT :limit
"""
_RUN_OF_AGENT = _RUN.format(whose="agent IS :whose")
_RUN_OF_OWNER = _RUN.format(whose="owner = :whose AND (:agent IS NULL OR +agent = :agent)")
# Each skips through an index from one value to the next, however many tasks it has.
_AGENTS = """
WITH RECURSIVE agents(name) AS (
    SELECT min(agent) FROM tasks UNION ALL
    SELECT (SELECT min(agent) FROM tasks WHERE agent > name) FROM agents WHERE name IS NOT NULL)
SELECT name FROM agents
"""
_NEXT_OWNER = f"{_SELECT} WHERE caller_name = ? AND owner > ? ORDER BY owner LIMIT 1"
_KNOWN = """
SELECT value FROM json_each(?)
WHERE EXISTS (SELECT 1 FROM tasks WHERE owner = value) OR EXISTS (SELECT 1 FROM contexts WHERE owner = value)
"""
_PARKED = f"""
SELECT w.id, config, delivered, parked, {_SUMMARY} FROM webhooks w CROSS JOIN tasks ON row = task
WHERE {{found_by}} AND (+parked, tasks.id, owner, w.id) > (:parked, :task_id, :owner, :id)
AND (:agent IS NULL OR agent = :agent) AND (:owners IS NULL OR owner IN (SELECT value FROM json_each(:owners)))
AND (:named IS NULL OR w.id = :named) ORDER BY parked, tasks.id, owner, w.id LIMIT :limit
"""
_ALL_PARKED = _PARKED.format(found_by="parked >= :parked AND parked > 0")
_PARKED_OF_TASK = _PARKED.format(
    found_by="task = (SELECT row FROM tasks WHERE owner = :task_owner AND id = :of_task) AND +parked > 0"
)
_REPLAY = """
UPDATE webhooks SET failing_since = 0, due = 0, parked = 0
WHERE task = (SELECT row FROM tasks WHERE owner = ? AND id = ?) AND id = ? AND parked = ?
"""


def _latest_rows(db: Db, query: TaskQuery) -> list[int]:
    """Merges the starts of the runs."""
    statement = _RUN_OF_AGENT if query.owners is None else _RUN_OF_OWNER
    values = query.before._asdict() | {"agent": query.agent, "since": query.since, "limit": query.limit}
    latest: list[Any] = []
    for whose, state in product(_whose_runs(db, query), query.states):
        latest += db.execute(statement, values | {"whose": whose, "state": state})
        latest.sort(reverse=True)
        del latest[query.limit :]
        if len(latest) == query.limit:
            values["since"] = latest[-1][0]  # Nothing earlier can get onto the page.
    return [row for *_, row in latest]


def _whose_runs(db: Db, query: TaskQuery) -> list[str | None]:
    if query.owners is not None:
        return list(query.owners)
    if query.agent is not None:
        return [query.agent]
    return [name for (name,) in db.execute(_AGENTS)]  # The last is NULL, for the tasks that have no names.


def _samples(db: Db, caller_name: str) -> Iterator[Summary]:
    owner = ""
    while row := db.execute(_NEXT_OWNER, (caller_name, owner)).fetchone():
        sample = Summary(*row)
        owner = sample.owner
        yield sample


class SqliteOverview:
    def __init__(self, reader: Reader, writer: Writer) -> None:
        self._reader = reader
        self._writer = writer

    async def prepare(self) -> None:
        def job(db: Db) -> None:
            for index in _INDEXES:
                db.execute(f"CREATE INDEX IF NOT EXISTS {index}")

        await self._writer.write(job)

    async def tasks(self, query: TaskQuery) -> list[Summary]:
        def job(db: Db) -> list[Summary]:
            rows = _latest_rows(db, query)
            return [Summary(*db.execute(f"{_SELECT} WHERE row = ?", (row,)).fetchone()) for row in rows]

        return await self._reader.read(job)

    async def task(self, key: Key) -> Summary | None:
        rows = await self._reader.select(f"{_SELECT} WHERE owner = ? AND id = ?", *key)
        return Summary(*rows[0]) if rows else None

    async def tasks_with_id(self, id: str, limit: int) -> list[Summary]:
        return [Summary(*row) for row in await self._reader.select(f"{_SELECT} WHERE id = ? LIMIT ?", id, limit)]

    async def samples_of(self, caller_name: str) -> list[Summary]:
        return await self._reader.read(lambda db: list(_samples(db, caller_name)))

    async def known_among(self, owners: Collection[str]) -> set[str]:
        return {owner for (owner,) in await self._reader.select(_KNOWN, json.dumps(list(owners)))}

    async def parked(self, query: ParkedQuery) -> list[Parked]:
        statement = _PARKED_OF_TASK if query.task else _ALL_PARKED
        task_owner, task_id = query.task or (None, None)
        values = query.after._asdict() | {
            "agent": query.agent,
            "owners": None if query.owners is None else json.dumps(list(query.owners)),
            "task_owner": task_owner,
            "of_task": task_id,
            "named": query.id,
            "limit": query.limit,
        }
        rows = await self._reader.read(lambda db: db.execute(statement, values).fetchall())
        return [Parked(Summary(*task), id, config, delivered, parked) for id, config, delivered, parked, *task in rows]

    async def replay(self, webhooks: Sequence[Parked]) -> int:
        names = [(*webhook.task.key, webhook.id, webhook.parked) for webhook in webhooks]
        return await self._writer.write(lambda db: db.executemany(_REPLAY, names).rowcount)

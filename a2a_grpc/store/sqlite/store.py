"""The SQLite store's tasks."""

import asyncio
import secrets
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from typing import Self

from a2a_grpc.store.base import (
    ALL_AGENTS,
    NEVER,
    Agents,
    Conflict,
    Key,
    Origin,
    Page,
    Query,
    Record,
    Standing,
    Write,
)
from a2a_grpc.store.health import Health
from a2a_grpc.store.packing import fill_page, unpack
from a2a_grpc.store.sqlite import contexts
from a2a_grpc.store.sqlite.file import File, open_file
from a2a_grpc.store.sqlite.overview import SqliteOverview
from a2a_grpc.store.sqlite.reader import Reader
from a2a_grpc.store.sqlite.sweep import START, agent_test, sweep
from a2a_grpc.store.sqlite.values import SMALL_DATA, event_rows, put_entry, put_events, put_snapshot, read_snapshot
from a2a_grpc.store.sqlite.webhooks import SqliteWebhooks, fits, put
from a2a_grpc.store.sqlite.writer import Db, Writer

_PLACE = "SELECT row, version FROM tasks WHERE owner = ? AND id = ?"
_INDEXED = "SELECT row, version, state, updated, runner FROM tasks WHERE owner = ? AND id = ?"
_ORIGIN = ", ".join(Origin._fields)
_NO_ORIGIN = (None,) * len(Origin._fields)
_CREATE = f"""
INSERT INTO tasks (owner, id, context_id, state, updated, version, runner, notes, {_ORIGIN})
VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (owner, id) DO NOTHING
"""
_UPDATE = "UPDATE tasks SET state = ?, updated = ?, version = ?, runner = ?, notes = coalesce(?, notes) WHERE row = ?"
# Most writes are chunks, which change nothing that is indexed.
_ADVANCE = "UPDATE tasks SET version = ?, notes = coalesce(?, notes) WHERE row = ?"
_LOAD = f"""
SELECT row, tasks.version, notes, snapshots.version, {SMALL_DATA}, {_ORIGIN}
FROM tasks LEFT JOIN snapshots ON task = row AND ? WHERE owner = ? AND id = ?
"""
_SIZE = """
SELECT coalesce(length(s.data), 0)
    + (SELECT total(length(e.data)) FROM events e WHERE e.task = row AND e.version > coalesce(s.version, 0))
FROM tasks LEFT JOIN snapshots s ON s.task = row WHERE owner = ? AND id = ?
"""
_ENTRY = "SELECT data FROM tasks JOIN saved ON task = row WHERE owner = ? AND id = ? AND saved.version = ?"
# `totals` names the owners who have waiting tasks, which spares every write one more index.
_UNANSWERED = """
SELECT tasks.owner, id, version FROM totals CROSS JOIN tasks INDEXED BY tasks_by_state
ON tasks.owner = totals.owner AND tasks.state = totals.state
WHERE totals.state IN (6, 8) AND n > 0 AND updated < ? AND {agents} LIMIT ?
"""


class SqliteStore(SqliteWebhooks):
    shared = False
    durable = True

    def __init__(self, file: File, health: Health) -> None:
        self._handles = file.handles
        self._migrated = bool(file.reader.execute("SELECT 1 FROM format_1_contexts LIMIT 1").fetchall())
        self._sweep_from = START
        # The file is locked, so whoever else is named as a runner or a sender has died.
        run = secrets.randbits(62)
        super().__init__(Reader(file.reader), Writer(file.writer, file.disk, health), run)

    @classmethod
    async def open(cls, path: str, health: Health) -> Self:
        return cls(await asyncio.to_thread(open_file, path), health)

    def append(self, write: Write) -> asyncio.Future[bool]:
        return self._writer.write(partial(self._append, write), write.size)

    def _append(self, write: Write, db: Db) -> bool | Conflict:
        version = write.version
        runner = self._run if write.running else None
        values = write.state, write.updated, version, runner
        if write.after:
            task, current, *indexed = db.execute(_INDEXED, write.key).fetchone() or (None, 0)
            if current != write.after or (write.webhook and not fits(db, write.webhook)):
                return Conflict()
            if indexed == [write.state, write.updated, runner]:
                db.execute(_ADVANCE, (version, write.notes, task))
            else:
                db.execute(_UPDATE, (*values, write.notes, task))
        else:
            origin = write.origin or _NO_ORIGIN
            cursor = db.execute(_CREATE, (*write.key, write.context_id, *values, write.notes or b"", *origin))
            if not cursor.rowcount:
                return Conflict()
            task = cursor.lastrowid
        assert task
        if write.snapshot is not None:
            put_snapshot(db, task, version, write.snapshot)
        if write.private:
            for entry, data in write.private.entries.items():
                put_entry(db, task, entry, data)
            if write.private.context_value is not None:
                contexts.put_value(db, write.key[0], write.context_id, write.updated, write.private.context_value)
        if not write.needs_log:
            return False
        put_events(db, task, version, write.events)
        if write.webhook:
            put(db, write.webhook)
        return db.execute("UPDATE webhooks SET owed = 1 WHERE task = ?", (task,)).rowcount > 0

    async def load(self, key: Key, after: int | None = None) -> Record | None:
        def job(db: Db) -> Record | None:
            found = db.execute(_LOAD, (after is None, *key)).fetchone()
            if not found:
                return None
            task, version, notes, snapshot_version, snapshot, *names = found
            origin = None if names[0] is None else Origin(*names)
            if snapshot_version and snapshot is None:
                snapshot = read_snapshot(db, task)
            base = after or snapshot_version or 0
            if base >= version:
                return Record(snapshot, [], version, notes, origin)
            rows = (packed for _, _, packed in event_rows(db, task, base))
            return Record(snapshot, unpack(rows, base, version), version, notes, origin)

        return await self._reader.read(job)

    async def read_log(self, key: Key, after: int, limit: int) -> Page:
        def job(db: Db) -> Page:
            task, latest = db.execute(_PLACE, key).fetchone() or (0, 0)
            if latest <= after:
                return Page([], after, latest, 0)
            with closing(event_rows(db, task, after)) as rows:
                return fill_page(rows, after, latest, limit)

        return await self._reader.read(job)

    async def size(self, key: Key) -> int:
        rows = await self._reader.select(_SIZE, *key)
        return int(rows[0][0]) if rows else 0

    async def find(self, query: Query) -> tuple[list[tuple[int, str]], int]:
        filters = {
            "owner = ?": query.owner,
            "context_id = ?": query.context_id or None,
            "state = ?": query.state or None,
            "updated >= ?": query.since,
        }
        where = " AND ".join(test for test, value in filters.items() if value is not None)
        values = [value for value in filters.values() if value is not None]
        # Without statistics, SQLite would as soon scan a state's million tasks as a context's few.
        table = "tasks INDEXED BY tasks_by_context" if query.context_id else "tasks"
        is_totalled = not query.context_id and query.since is None
        count = "total(n) FROM totals" if is_totalled else f"count(*) FROM {table}"

        def job(db: Db) -> tuple[list[tuple[int, str]], int]:
            page = db.execute(
                f"SELECT updated, id FROM {table} WHERE {where} AND (updated, id) < (?, ?) "
                "ORDER BY updated DESC, id DESC LIMIT ?",
                (*values, *(query.before or (NEVER, "")), query.limit),
            ).fetchall()
            return page, int(db.execute(f"SELECT {count} WHERE {where}", values).fetchone()[0])

        return await self._reader.read(job)

    async def context_predates_format_2(self, owner: str, context_id: str) -> bool:
        sql = "SELECT 1 FROM format_1_contexts WHERE owner = ? AND id = ?"
        return self._migrated and bool(await self._reader.select(sql, owner, context_id))

    async def load_entry(self, key: Key, entry: int) -> bytes:
        rows = await self._reader.select(_ENTRY, *key, entry)
        return bytes(rows[0][0]) if rows else b""

    async def load_context(self, owner: str, context_id: str) -> bytes:
        sql = "SELECT data FROM contexts WHERE owner = ? AND id = ? AND data IS NOT NULL"
        rows = await self._reader.select(sql, owner, context_id)
        return bytes(rows[0][0]) if rows else b""

    async def standing(self, key: Key) -> Standing | None:
        return await self._reader.read(lambda db: contexts.read_standing(db, key))

    async def hold_context(self, key: Key, at: int, *, held: bool, after: int, version: int) -> bool:
        return await self._writer.write(lambda db: contexts.hold(db, key, at, held, after, version))

    async def unanswered(self, before: int, agents: Agents, limit: int) -> list[tuple[Key, int]]:
        rows = await self._reader.select(_UNANSWERED.format(agents=agent_test(agents)), before, *agents.names, limit)
        return [((owner, id), version) for owner, id, version in rows]

    async def delete(self, key: Key) -> bool:
        def job(db: Db) -> bool:
            place = db.execute(_PLACE, key).fetchone()
            if place:
                contexts.delete_task(db, place[0])
            return bool(place)

        return await self._writer.delete(job)

    async def forget_owner(self, owner: str) -> None:
        def job(db: Db) -> None:
            db.execute("DELETE FROM format_1_contexts WHERE owner = ?", (owner,))

        await self._writer.delete(job)

    async def seize(self, key: Key) -> None:
        """There is no other process to take it from."""

    async def orphans(self, own: bool) -> list[tuple[Key, int]]:
        # Two ranges of the index, so that our own running tasks are not even looked at unless they are wanted.
        select = "SELECT owner, id, version FROM tasks WHERE runner"
        below = "<=" if own else "<"
        rows = await self._reader.select(f"{select} {below} ?1 UNION ALL {select} > ?1", self._run)
        return [((owner, id), version) for owner, id, version in rows]

    def watch(self, versions: Callable[[], Mapping[Key, int]], changed: Callable[[Key], None]) -> None:
        """There is no other process to hear from."""

    async def purge(self, before: int, agents: Agents = ALL_AGENTS, since: int = START) -> int:
        start = max(self._sweep_from, since)
        swept = await self._writer.delete(lambda db: sweep(db, start, before, agents))
        self._sweep_from = swept.resume
        return swept.tasks

    def overview(self) -> SqliteOverview:
        return SqliteOverview(self._reader, self._writer)

    async def close(self) -> None:
        await self._writer.close()
        self._reader.close()
        self._handles.close()

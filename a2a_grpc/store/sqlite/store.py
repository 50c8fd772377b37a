"""The default store: one file, one process, one thread that writes in groups and one that reads."""

import asyncio
import logging
import secrets
import sqlite3
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Self, TypeVar

from a2a_grpc.errors import UnavailableError
from a2a_grpc.store.base import (
    Conflict,
    GroupCommit,
    Key,
    Query,
    Record,
    Webhook,
    Write,
    pack,
    unpack,
)
from a2a_grpc.store.health import Health
from a2a_grpc.store.sqlite.file import File, open_file
from a2a_grpc.task.states import FINISHED

logger = logging.getLogger("a2a_grpc")
T = TypeVar("T")
Db = sqlite3.Connection
_ROW = "(SELECT row FROM tasks WHERE owner = ? AND id = ?)"
_WEBHOOKS = "SELECT owner, tasks.id, w.id, generation, config, delivered FROM webhooks w JOIN tasks ON row = task"


class SqliteStore:
    shared = False

    def __init__(self, file: File, health: Health) -> None:
        writer, reader = file.writer, file.reader
        self.health = health
        self._files = file.handles
        self._migrated = bool(reader.execute("SELECT 1 FROM format_1_contexts LIMIT 1").fetchall())
        self._closed = False
        self._writer = writer, ThreadPoolExecutor(1, "sqlite-writer")
        self._reader = reader, ThreadPoolExecutor(1, "sqlite-reader")
        self._writes: GroupCommit[Callable[[Db], Any]] = GroupCommit(
            lambda jobs: self._transact(self._writer, "BEGIN IMMEDIATE", lambda db: [job(db) for job in jobs])
        )
        # The file is locked, so whoever else is named as a runner or a sender has died.
        self._run = secrets.randbits(62)

    @classmethod
    async def open(cls, path: str, health: Health) -> Self:
        return cls(await asyncio.to_thread(open_file, path), health)

    async def _transact(self, side: tuple[Db, ThreadPoolExecutor], begin: str, job: Callable[[Db], T]) -> T:
        db, thread = side

        def run() -> T:
            db.execute(begin)
            with db:
                return job(db)

        if self._closed:
            raise UnavailableError("the server is shutting down")
        try:
            return await asyncio.get_running_loop().run_in_executor(thread, run)
        except sqlite3.Error as error:
            logger.error("the task store failed: %s", error)
            raise UnavailableError(f"the task store failed: {error}") from None

    async def _read(self, job: Callable[[Db], T]) -> T:
        return await self._transact(self._reader, "BEGIN", job)

    async def _select(self, sql: str, *values: object) -> list[Any]:
        return await self._read(lambda db: db.execute(sql, values).fetchall())

    def _write(self, job: Callable[[Db], T]) -> asyncio.Future[T]:
        return self._writes.submit(job)

    def append(self, write: Write) -> asyncio.Future[bool]:
        return self._writes.submit(partial(self._append, write))

    def _append(self, write: Write, db: Db) -> bool | Conflict:
        version = write.after + len(write.events)
        values = (
            write.state,
            write.updated,
            version,
            self._run if write.snapshot is None else None,
            write.notes,
        )
        if write.after:
            found = db.execute("SELECT row, version FROM tasks WHERE owner = ? AND id = ?", write.key).fetchone()
            if not found or found[1] != write.after:
                return Conflict()
            row = found[0]
            db.execute(
                "UPDATE tasks SET state = ?, updated = ?, version = ?, runner = ?, notes = ? WHERE row = ?",
                (*values, row),
            )
        else:
            cursor = db.execute(
                "INSERT INTO tasks (owner, id, context_id, state, updated, version, runner, notes) "
                "VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (owner, id) DO NOTHING",
                (*write.key, write.context_id, *values),
            )
            if not cursor.rowcount:
                return Conflict()
            row = cursor.lastrowid
        if write.snapshot is not None:
            db.execute("REPLACE INTO snapshots VALUES (?, ?, ?)", (row, version, write.snapshot))
        if not write.needs_log:
            return False
        db.execute("INSERT INTO events VALUES (?, ?, ?)", (row, version, pack(write.events)))
        if write.webhook:
            _put_webhook(write.webhook, db)
        return db.execute("UPDATE webhooks SET owed = 1 WHERE task = ?", (row,)).rowcount > 0

    async def load(self, key: Key, after: int | None = None) -> Record | None:
        def job(db: Db) -> Record | None:
            found = db.execute(
                "SELECT row, tasks.version, notes, coalesce(?1, snapshots.version, 0), data FROM tasks "
                "LEFT JOIN snapshots ON task = row AND ?1 IS NULL WHERE owner = ?2 AND id = ?3",
                (after, *key),
            ).fetchone()
            if not found:
                return None
            row, version, notes, base, snapshot = found
            tail = "SELECT version, data FROM events WHERE task = ? AND version > ? ORDER BY version"
            events = unpack(db.execute(tail, (row, base)), base) if base < version else []
            return Record(snapshot, events, version, notes)

        return await self._read(job)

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
        count = f"count(*) FROM {table}" if query.context_id or query.since is not None else "total(n) FROM totals"

        def job(db: Db) -> tuple[list[tuple[int, str]], int]:
            page = db.execute(
                f"SELECT updated, id FROM {table} WHERE {where} AND (updated, id) < (?, ?) "
                "ORDER BY updated DESC, id DESC LIMIT ?",
                (*values, *(query.before or (2**63 - 1, "")), query.limit),
            ).fetchall()
            return page, int(db.execute(f"SELECT {count} WHERE {where}", values).fetchone()[0])

        return await self._read(job)

    async def context_predates_format_2(self, owner: str, context_id: str) -> bool:
        sql = "SELECT 1 FROM format_1_contexts WHERE owner = ? AND id = ?"
        return self._migrated and bool(await self._select(sql, owner, context_id))

    async def seize(self, key: Key) -> None:
        """There is no other process to take it from."""

    async def orphans(self, own: bool) -> list[tuple[Key, int]]:
        select = "SELECT owner, id, version FROM tasks WHERE runner"
        rows = await self._select(f"{select} < ?1 + ?2 UNION ALL {select} > ?1", self._run, own)
        return [((owner, id), version) for owner, id, version in rows]

    def watch(self, versions: Callable[[], Mapping[Key, int]], changed: Callable[[Key], None]) -> None:
        """There is no other process to hear from."""

    async def purge(self, before: int) -> int:
        sql = (
            "DELETE FROM tasks WHERE row IN (SELECT row FROM totals CROSS JOIN tasks USING (owner, state) "
            f"WHERE totals.state IN {tuple(FINISHED)} AND updated < ? "
            "AND NOT EXISTS (SELECT 1 FROM webhooks WHERE task = row AND owed) LIMIT 1000)"
        )
        return await self._write(lambda db: db.execute(sql, (before,)).rowcount)

    async def put_webhook(self, webhook: Webhook) -> None:
        await self._write(partial(_put_webhook, webhook))

    async def webhooks(self, key: Key) -> list[Webhook]:
        rows = await self._select(f"{_WEBHOOKS} WHERE owner = ? AND tasks.id = ? ORDER BY w.id", *key)
        return [_webhook(row) for row in rows]

    async def delete_webhook(self, key: Key, id: str) -> None:
        sql = f"DELETE FROM webhooks WHERE task = {_ROW} AND id = ?"
        await self._write(lambda db: db.execute(sql, (*key, id)).rowcount)

    async def claim_webhooks(self, limit: int) -> list[Webhook]:
        free = f"{_WEBHOOKS} WHERE owed AND sender IS NOT ? LIMIT ?"

        def job(db: Db) -> list[Webhook]:
            webhooks = [_webhook(row) for row in db.execute(free, (self._run, limit)).fetchall()]
            db.executemany(
                f"UPDATE webhooks SET sender = ? WHERE task = {_ROW} AND id = ?",
                [(self._run, *webhook.key, webhook.id) for webhook in webhooks],
            )
            return webhooks

        return await self._write(job)

    async def advance_webhook(self, webhook: Webhook, delivered: int, release: bool) -> Webhook | None:
        name = *webhook.key, webhook.id

        def job(db: Db) -> Webhook | None:
            if not db.execute(
                "UPDATE webhooks SET delivered = ?, sender = ?, "
                "owed = ? < (SELECT version FROM tasks WHERE row = task) "
                f"WHERE task = {_ROW} AND id = ? AND sender = ?",
                (delivered, None if release else self._run, delivered, *name, self._run),
            ).rowcount:
                return None
            return _webhook(db.execute(f"{_WEBHOOKS} WHERE owner = ? AND tasks.id = ? AND w.id = ?", name).fetchone())

        return await self._write(job)

    async def close(self) -> None:
        await self._writes.drain()
        self._closed = True
        for _, thread in (self._reader, self._writer):
            thread.shutdown()
        self._files.close()


def _webhook(row: Any) -> Webhook:
    return Webhook((row[0], row[1]), *row[2:])


def _put_webhook(webhook: Webhook, db: Db) -> None:
    db.execute(
        "INSERT INTO webhooks (task, id, generation, config, delivered, owed, sender) "
        "SELECT row, ?, ?, ?, ?, ? < version, NULL FROM tasks WHERE owner = ? AND id = ? "
        "ON CONFLICT (task, id) DO UPDATE SET generation = excluded.generation, config = excluded.config",
        (*webhook[1:], webhook.delivered, *webhook.key),
    )

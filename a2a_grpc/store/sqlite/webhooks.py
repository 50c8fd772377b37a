"""The SQLite store's webhooks."""

from typing import Any

from a2a_grpc.limits import MAX_WEBHOOKS
from a2a_grpc.store.base import Key, Rest, Webhook
from a2a_grpc.store.sqlite.reader import Reader
from a2a_grpc.store.sqlite.writer import Db, Writer

TASK_ROW = "(SELECT row FROM tasks WHERE owner = ? AND id = ?)"
_OURS = f"task = {TASK_ROW} AND id = ? AND sender = ?"
_SELECT = """
SELECT owner, tasks.id, w.id, generation, config, delivered, caller, failing_since, coalesce(agent, '')
FROM webhooks w JOIN tasks ON row = task
"""
_OWED = "? < (SELECT version FROM tasks WHERE row = task)"
_PUT = """
INSERT INTO webhooks (task, id, generation, config, delivered, caller, owed)
SELECT row, ?3, ?4, ?5, ?6, ?7, ?6 < version FROM tasks WHERE owner = ?1 AND id = ?2
ON CONFLICT (task, id) DO UPDATE SET generation = ?4, config = ?5, caller = ?7,
    failing_since = 0, due = 0, waits_for = NULL, parked = 0
"""
_ADVANCE = f"""
UPDATE webhooks SET failing_since = CASE WHEN delivered = ? THEN failing_since ELSE 0 END,
    delivered = ?, owed = {_OWED}, sender = ?
WHERE {_OURS}
"""
_REST = f"""
UPDATE webhooks SET sender = NULL, delivered = ?, failing_since = ?, due = ?, waits_for = ?, parked = ?
WHERE {_OURS} AND config = ?
"""
_WAKE = (
    "UPDATE webhooks SET due = 0, waits_for = NULL "
    "WHERE rowid IN (SELECT rowid FROM webhooks WHERE {} ORDER BY due LIMIT ?)"
)


def _read(row: Any) -> Webhook:
    owner, task_id, *fields = row
    return Webhook((owner, task_id), *fields)


def fits(db: Db, webhook: Webhook) -> bool:
    others = f"SELECT count(*) FROM webhooks WHERE task = {TASK_ROW} AND id != ?"
    return bool(db.execute(others, (*webhook.key, webhook.id)).fetchone()[0] < MAX_WEBHOOKS)


def put(db: Db, webhook: Webhook) -> None:
    db.execute(_PUT, (*webhook.key, webhook.id, webhook.generation, webhook.config, webhook.delivered, webhook.caller))


class SqliteWebhooks:
    def __init__(self, reader: Reader, writer: Writer, run: int) -> None:
        self._reader = reader
        self._writer = writer
        self._run = run

    async def put_webhook(self, webhook: Webhook) -> bool:
        def job(db: Db) -> bool:
            if not fits(db, webhook):
                return False
            put(db, webhook)
            return True

        return await self._writer.write(job, len(webhook.config))

    async def webhooks(self, key: Key) -> list[Webhook]:
        rows = await self._reader.select(f"{_SELECT} WHERE owner = ? AND tasks.id = ? ORDER BY w.id", *key)
        return [_read(row) for row in rows]

    async def delete_webhook(self, key: Key, id: str) -> None:
        await self._change(f"DELETE FROM webhooks WHERE task = {TASK_ROW} AND id = ?", *key, id)

    async def claim_webhooks(self, limit: int) -> list[Webhook]:
        def job(db: Db) -> list[Webhook]:
            free = f"{_SELECT} WHERE owed AND due = 0 AND sender IS NOT ? LIMIT ?"
            webhooks = [_read(row) for row in db.execute(free, (self._run, limit)).fetchall()]
            db.executemany(
                f"UPDATE webhooks SET sender = ? WHERE task = {TASK_ROW} AND id = ?",
                [(self._run, *webhook.key, webhook.id) for webhook in webhooks],
            )
            return webhooks

        return await self._writer.write(job)

    async def advance_webhook(self, webhook: Webhook, delivered: int, release: bool) -> Webhook | None:
        name = *webhook.key, webhook.id
        sender = None if release else self._run

        def job(db: Db) -> Webhook | None:
            if not db.execute(_ADVANCE, (delivered, delivered, delivered, sender, *name, self._run)).rowcount:
                return None
            return _read(db.execute(f"{_SELECT} WHERE owner = ? AND tasks.id = ? AND w.id = ?", name).fetchone())

        return await self._writer.write(job)

    async def rest_webhooks(self, rests: list[Rest]) -> None:
        def job(db: Db) -> None:
            for webhook, due, waits_for, parked in rests:
                ours = *webhook.key, webhook.id, self._run
                values = webhook.delivered, webhook.failing_since, due, waits_for, parked
                if not db.execute(_REST, (*values, *ours, webhook.config)).rowcount:
                    db.execute(f"UPDATE webhooks SET sender = NULL WHERE {_OURS}", ours)

        await self._writer.write(job)

    async def wake_webhooks(self, until: int, limit: int) -> int:
        return await self._change(_WAKE.format("due > 0 AND due <= ?"), until, limit)

    async def wake_lane(self, lane: str, limit: int) -> int:
        return await self._change(_WAKE.format("waits_for = ?"), lane, limit)

    async def _change(self, sql: str, *values: object) -> int:
        return await self._writer.write(lambda db: db.execute(sql, values).rowcount)

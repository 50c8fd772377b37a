"""The PostgreSQL store's webhooks.

A write does not touch its task's webhooks. It only counts in the task's `changes`, and a claim looks at the tasks
whose count has moved since they last had no webhook ready. So whatever makes a webhook ready must count there too.
"""

import asyncio
from typing import Any

from a2a_grpc.limits import MAX_WEBHOOKS
from a2a_grpc.store.base import NEVER, Key, Rest, Webhook
from a2a_grpc.store.postgres.link import Link, token
from a2a_grpc.store.postgres.schema import LIVE, hashed

OWED = "FROM a2a_webhooks WHERE task = t.key AND delivered < t.version"
INSERT_WEBHOOK = "INSERT INTO a2a_webhooks (task, id, generation, config, delivered, caller)"
REPLACE_WEBHOOK = """
ON CONFLICT (task, id) DO UPDATE SET generation = excluded.generation, config = excluded.config,
    caller = excluded.caller, failing_since = 0, due = 0, waits_for = NULL, parked = 0
"""
WEBHOOK_FITS = f"""
webhooks_added = (SELECT webhooks_added FROM a2a_tasks WHERE key = w.key)
AND (SELECT count(*) FROM a2a_webhooks WHERE task = w.key AND id != w.webhook) < {MAX_WEBHOOKS}
"""
"""Tested on a task's locked row, for a write `w`. The subqueries see the task as it was when the statement began."""
_CONNECTIONS = 4
"""Senders leave the rest of the pool to calls."""
_READY = f"{OWED} AND due = 0"
_FIELDS = "id, (SELECT agent FROM a2a_tasks WHERE key = task), generation, config, delivered, caller, failing_since"
# A statement counts what was there when it began. If another has added a webhook since, it stores nothing.
_PUT = f"""
WITH seen AS (
    SELECT webhooks_added AS added,
        (SELECT count(*) FROM a2a_webhooks WHERE task = $1 AND id != $2) < {MAX_WEBHOOKS} AS has_room
    FROM a2a_tasks WHERE key = $1
), counted AS (
    UPDATE a2a_tasks SET changes = coalesce(changes, 0) + 1, webhooks_added = webhooks_added + 1
    WHERE key = $1 AND webhooks_added = (SELECT added FROM seen WHERE has_room) RETURNING key
), stored AS (
    {INSERT_WEBHOOK} SELECT key, $2, $3, $4, $5, $6 FROM counted {REPLACE_WEBHOOK}
)
SELECT has_room, EXISTS (SELECT FROM counted) FROM seen
"""
_CLAIM = f"""
WITH settled AS (
    -- The subquery sees the count as it was when nothing was ready, whatever has been committed since.
    UPDATE a2a_tasks t SET settled = (SELECT changes FROM a2a_tasks WHERE key = t.key) WHERE key = ANY(array(
        SELECT key FROM a2a_tasks t WHERE changes > settled AND NOT EXISTS (SELECT {_READY} OFFSET 0)
        FOR NO KEY UPDATE SKIP LOCKED))
)
UPDATE a2a_webhooks SET sender = $1, claim = $2 WHERE ctid = ANY(array(
    SELECT free.place FROM a2a_tasks t, LATERAL (
        SELECT ctid AS place {_READY} AND (
            sender IS NULL OR claim = $2 OR sender != $1 AND NOT EXISTS ({LIVE} AND id = sender))
        FOR UPDATE SKIP LOCKED) free
    WHERE changes > settled LIMIT $3))
RETURNING (SELECT (owner, id) FROM a2a_tasks WHERE key = task), {_FIELDS}
"""
_ADVANCE = f"""
UPDATE a2a_webhooks SET delivered = $4, sender = CASE WHEN NOT $5 THEN sender END,
    failing_since = CASE WHEN delivered = $4 THEN failing_since ELSE 0 END
WHERE task = $1 AND id = $2 AND sender = $3 RETURNING {_FIELDS}
"""
# Each row is found by its key and written through ON CONFLICT, which has only one plan.
_REST = """
INSERT INTO a2a_webhooks AS w (task, id, generation, config, delivered, failing_since, due, waits_for, parked)
SELECT task, id, '', config, delivered, failing_since, due, waits_for, parked FROM unnest(
    $2::bytea[], $3::bytea[], $4::bytea[], $5::bigint[], $6::bigint[], $7::bigint[], $8::text[], $9::bigint[]
) AS r(task, id, config, delivered, failing_since, due, waits_for, parked)
WHERE (SELECT sender = $1 FROM a2a_webhooks WHERE task = r.task AND id = r.id FOR NO KEY UPDATE)
ON CONFLICT (task, id) DO UPDATE SET sender = NULL, (delivered, failing_since, due, waits_for, parked) = (
    SELECT excluded.delivered, excluded.failing_since, excluded.due, excluded.waits_for, excluded.parked
    WHERE w.config = excluded.config
    UNION ALL SELECT w.delivered, w.failing_since, w.due, w.waits_for, w.parked WHERE w.config != excluded.config)
"""
# Tasks are locked before their webhooks, and in order, as a write locks them.
# It tells of all that it chose, even if another replica was first to wake them: fewer would mean that none is left.
_WAKE = """
WITH chosen AS (
    SELECT ctid AS place, task FROM a2a_webhooks WHERE {} ORDER BY due LIMIT $2
), counted AS (
    UPDATE a2a_tasks SET changes = changes + 1 WHERE key = ANY(array(
        SELECT key FROM a2a_tasks WHERE key = ANY(array(SELECT task FROM chosen)) ORDER BY key FOR NO KEY UPDATE))
    RETURNING key
), woken AS (
    UPDATE a2a_webhooks SET due = 0, waits_for = NULL
    WHERE ctid = ANY(array(SELECT place FROM chosen WHERE (SELECT count(*) FROM counted) > 0))
)
SELECT count(*) FROM chosen
"""
_REPLICAS = "SELECT id FROM a2a_replicas WHERE expires > clock_timestamp()"
_ORPHANS_WOKEN = 20_000
"""When a replica goes. Any more are woken when they are due."""


def _read(key: Key, id: bytes, agent: bytes | None, *fields: Any) -> Webhook:
    return Webhook(key, id.decode(), *fields)._replace(agent=(agent or b"").decode())


def _columns(rest: Rest) -> tuple[object, ...]:
    webhook = rest.webhook
    name = hashed(webhook.key), webhook.id.encode()
    return *name, webhook.config, webhook.delivered, webhook.failing_since, rest.due, rest.waits_for, rest.parked


class PostgresWebhooks:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._claim = token()
        self._senders = asyncio.Semaphore(_CONNECTIONS)
        self._replicas: set[int] = set()

    async def _fetch_for_sender(self, sql: str, *values: object) -> list[Any]:
        async with self._senders:
            return await self._link.fetch(sql, *values)

    async def put_webhook(self, webhook: Webhook) -> bool:
        name = hashed(webhook.key), webhook.id.encode()
        fields = webhook.generation, webhook.config, webhook.delivered, webhook.caller
        while rows := await self._link.fetch(_PUT, *name, *fields):
            has_room, stored = rows[0]
            if stored or not has_room:
                return bool(stored)
        return True  # The task is gone.

    async def webhooks(self, key: Key) -> list[Webhook]:
        rows = await self._link.fetch(f"SELECT {_FIELDS} FROM a2a_webhooks WHERE task = $1 ORDER BY id", hashed(key))
        return [_read(key, *row) for row in rows]

    async def delete_webhook(self, key: Key, id: str) -> None:
        await self._link.fetch("DELETE FROM a2a_webhooks WHERE task = $1 AND id = $2", hashed(key), id.encode())

    async def claim_webhooks(self, limit: int) -> list[Webhook]:
        await self._link.fresh_lease()
        # The token changes only once we have heard the answer, so a claim that was lost on its way is made again.
        rows = await self._link.fetch(_CLAIM, self._link.id, self._claim, limit)
        self._claim = token()
        return [_read((owner.decode(), task.decode()), *row) for (owner, task), *row in rows]

    async def advance_webhook(self, webhook: Webhook, delivered: int, release: bool) -> Webhook | None:
        name = hashed(webhook.key), webhook.id.encode()
        rows = await self._fetch_for_sender(_ADVANCE, *name, self._link.id, delivered, release)
        return _read(webhook.key, *rows[0]) if rows else None

    async def rest_webhooks(self, rests: list[Rest]) -> None:
        rows = sorted(map(_columns, rests), key=lambda row: row[:2])
        await self._link.fetch(_REST, self._link.id, *zip(*rows, strict=True))

    async def wake_webhooks(self, until: int, limit: int) -> int:
        await self._wake_lanes_of_the_dead()
        return await self._wake("due > 0 AND due <= $1", until, limit)

    async def _wake_lanes_of_the_dead(self) -> None:
        """Only the replica that put a webhook in a lane knows to wake it, and the store does not say which that was."""
        living = {id for (id,) in await self._link.fetch(_REPLICAS)}
        if self._replicas - living:
            await self._wake("waits_for IS NOT NULL AND due < $1", NEVER, _ORPHANS_WOKEN)
        self._replicas = living

    async def wake_lane(self, lane: str, limit: int) -> int:
        return await self._wake("waits_for = $1", lane, limit)

    async def _wake(self, condition: str, value: object, limit: int) -> int:
        [(chosen,)] = await self._link.fetch(_WAKE.format(condition), value, limit)
        return int(chosen)

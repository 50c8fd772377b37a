"""The shared store: any number of processes act as one agent, and PostgreSQL does all the coordination."""

import asyncio
import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Self

from a2a_grpc.errors import UnavailableError
from a2a_grpc.limits import MIB
from a2a_grpc.store.base import Conflict, GroupCommit, Key, Query, Record, Webhook, Write, pack, unpack
from a2a_grpc.store.health import Health
from a2a_grpc.store.postgres.append import APPEND, REPLACE_WEBHOOK
from a2a_grpc.store.postgres.link import Link, token
from a2a_grpc.store.postgres.schema import LIVE
from a2a_grpc.task.states import FINISHED

_POLL = 5
_GROUP_SIZE = 32 * MIB
_OWED = "FROM a2a_webhooks WHERE task = t.key AND delivered < t.version"
_IDLE = f"NOT EXISTS (SELECT {_OWED} OFFSET 0)"
_WEBHOOK = "id, generation, config, delivered"
_CLAIM = f"""
WITH settled AS (
    -- The subquery sees the count as it was when nothing was owed, whatever has been committed since.
    UPDATE a2a_tasks t SET settled = (SELECT changes FROM a2a_tasks WHERE key = t.key) WHERE key = ANY(array(
        SELECT key FROM a2a_tasks t WHERE changes > settled AND {_IDLE} FOR NO KEY UPDATE SKIP LOCKED))
)
UPDATE a2a_webhooks SET sender = $1, claim = $2 WHERE ctid = ANY(array(
    SELECT free.place FROM a2a_tasks t, LATERAL (
        SELECT ctid AS place {_OWED} AND (
            sender IS NULL OR claim = $2 OR sender != $1 AND NOT EXISTS ({LIVE} AND id = sender))
        FOR UPDATE SKIP LOCKED) free
    WHERE changes > settled LIMIT $3))
RETURNING (SELECT (owner, id) FROM a2a_tasks WHERE key = task), {_WEBHOOK}
"""


class PostgresStore:
    shared = True

    def __init__(self, link: Link, migrated: bool) -> None:
        self._migrated = migrated
        self._link = link
        self._fetch = link.fetch
        self._writes = GroupCommit(self._commit)
        self._polling: asyncio.Task[None] | None = None
        self._claim = token()

    @classmethod
    async def open(cls, url: str, health: Health) -> Self:
        link = Link(health)
        await link.open(url)
        return cls(link, bool(await link.fetch("SELECT FROM a2a_format_1_contexts LIMIT 1")))

    def append(self, write: Write) -> asyncio.Future[bool]:
        return self._writes.submit(write)

    async def _commit(self, writes: list[Write]) -> list[Any]:
        results: list[Any] = []
        try:
            for group in _groups(writes):
                done = await self._commit_group(group)
                results += [done[key] if key in done else Conflict() for key in group]
        except UnavailableError as error:
            results += [error] * (len(writes) - len(results))
        return results

    async def _commit_group(self, group: dict[bytes, Write]) -> dict[bytes, bool]:
        link, batch, retried = self._link, token(), asyncio.Event()
        columns = zip(*[_row(key, group[key]) for key in sorted(group)], strict=True)
        lease = await link.fresh_lease()
        rows = await self._fetch(APPEND, lease, batch, link.channel, link.id, *columns, on_retry=retried.set)
        if retried.is_set():
            # What now looks like a conflict may be our own first attempt.
            rows += await self._fetch(
                "SELECT key, (SELECT changes IS NOT NULL FROM a2a_tasks WHERE key = w.key) "
                "FROM unnest($1::bytea[], $2::bigint[]) w(key, version) WHERE $3 IN ("
                "(SELECT batch FROM a2a_tasks WHERE key = w.key), "
                "(SELECT batch FROM a2a_events WHERE task = key AND version = w.version))",
                list(group),
                [write.after + len(write.events) for write in group.values()],
                batch,
            )
        return dict(rows)

    async def load(self, key: Key, after: int | None = None) -> Record | None:
        for snapshot, base, version, notes, events in await self._fetch(
            "SELECT CASE WHEN $2::bigint IS NULL THEN snapshot END, coalesce($2, snapshot_version), version, notes, "
            "array(SELECT data FROM a2a_events e WHERE task = key AND e.version > coalesce($2, snapshot_version) "
            "ORDER BY e.version) FROM a2a_tasks WHERE key = $1",
            _hash(key),
            after,
        ):
            return Record(snapshot, unpack([(version, packed) for packed in events], base), version, notes)
        return None

    async def find(self, query: Query) -> tuple[list[tuple[int, str]], int]:
        filters = {
            "owner =": query.owner.encode(),
            "context =": query.context_id.encode() or None,
            "state =": query.state or None,
            "updated >=": query.since,
        }
        given = {test: value for test, value in filters.items() if value is not None}
        matches = "FROM a2a_tasks WHERE " + " AND ".join(f"{test} ${n}" for n, test in enumerate(given, 4))
        updated, id = query.before or (2**63 - 1, "")
        [(page, total)] = await self._fetch(
            f"SELECT array(SELECT (updated, id) {matches} AND (updated, id) < ($1, $2) "
            f"ORDER BY updated DESC, id DESC LIMIT $3), (SELECT count(*) {matches})",
            *(updated, id.encode(), query.limit, *given.values()),
        )
        return [(updated, id.decode()) for updated, id in page], total

    async def context_predates_format_2(self, owner: str, context_id: str) -> bool:
        sql = "SELECT FROM a2a_format_1_contexts WHERE owner = $1 AND id = $2"
        return self._migrated and bool(await self._fetch(sql, owner.encode(), context_id.encode()))

    async def seize(self, key: Key) -> None:
        sql = "UPDATE a2a_tasks SET runner = $2 WHERE key = $1 AND runner IS NOT NULL"
        await self._fetch(sql, _hash(key), await self._link.fresh_lease())

    async def orphans(self, own: bool) -> list[tuple[Key, int]]:
        # Skips through the index from one runner to the next, however many tasks each has.
        rows = await self._fetch(
            "WITH RECURSIVE runners(holder) AS (SELECT min(runner) FROM a2a_tasks UNION ALL "
            "SELECT (SELECT min(runner) FROM a2a_tasks WHERE runner > holder) FROM runners WHERE holder IS NOT NULL) "
            "SELECT t.* FROM runners, "
            "LATERAL (SELECT owner, id, version FROM a2a_tasks WHERE runner = holder OFFSET 0) t "
            f"WHERE holder = $1 OR NOT EXISTS ({LIVE} AND lease = holder)",
            self._link.lease if own else None,
        )
        return [((owner.decode(), id.decode()), version) for owner, id, version in rows]

    def watch(self, versions: Callable[[], Mapping[Key, int]], changed: Callable[[Key], None]) -> None:
        self._link.on_change = changed
        self._polling = asyncio.create_task(self._poll(versions, changed))

    async def _poll(self, versions: Callable[[], Mapping[Key, int]], changed: Callable[[Key], None]) -> None:
        sql = (
            "SELECT t.* FROM unnest($1::bytea[], $2::bigint[]) w(key, seen), "
            "LATERAL (SELECT owner, id FROM a2a_tasks WHERE key = w.key AND version > seen OFFSET 0) t"
        )
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL):
                    await self._link.reconnected.wait()
            self._link.reconnected.clear()
            if seen := versions():
                with suppress(UnavailableError):
                    for owner, id in await self._fetch(sql, list(map(_hash, seen)), list(seen.values())):
                        changed((owner.decode(), id.decode()))

    async def purge(self, before: int) -> int:
        sql = (
            "DELETE FROM a2a_tasks WHERE key = ANY(array(SELECT key FROM a2a_tasks t "
            f"WHERE updated < $1 AND state IN {tuple(sorted(FINISHED))} AND {_IDLE} "
            "LIMIT 1000 FOR UPDATE SKIP LOCKED)) RETURNING 1"
        )
        return len(await self._fetch(sql, before))

    async def put_webhook(self, webhook: Webhook) -> None:
        await self._fetch(
            "WITH t AS (UPDATE a2a_tasks SET changes = coalesce(changes, 0) + 1 WHERE key = $1 RETURNING key) "
            f"INSERT INTO a2a_webhooks SELECT key, $2, $3, $4, $5 FROM t {REPLACE_WEBHOOK}",
            *(_hash(webhook.key), webhook.id.encode(), *webhook[2:]),
        )

    async def webhooks(self, key: Key) -> list[Webhook]:
        rows = await self._fetch(f"SELECT {_WEBHOOK} FROM a2a_webhooks WHERE task = $1 ORDER BY id", _hash(key))
        return [_webhook(key, *row) for row in rows]

    async def delete_webhook(self, key: Key, id: str) -> None:
        await self._fetch("DELETE FROM a2a_webhooks WHERE task = $1 AND id = $2", _hash(key), id.encode())

    async def claim_webhooks(self, limit: int) -> list[Webhook]:
        await self._link.fresh_lease()
        # The token changes only once we have heard the answer, so a claim that was lost on its way is made again.
        rows = await self._fetch(_CLAIM, self._link.id, self._claim, limit)
        self._claim = token()
        return [_webhook((owner.decode(), task.decode()), *row) for (owner, task), *row in rows]

    async def advance_webhook(self, webhook: Webhook, delivered: int, release: bool) -> Webhook | None:
        rows = await self._fetch(
            "UPDATE a2a_webhooks SET delivered = $4, sender = CASE WHEN NOT $5 THEN sender END "
            f"WHERE task = $1 AND id = $2 AND sender = $3 RETURNING {_WEBHOOK}",
            *(_hash(webhook.key), webhook.id.encode(), self._link.id, delivered, release),
        )
        return _webhook(webhook.key, *rows[0]) if rows else None

    async def close(self) -> None:
        if self._polling:
            self._polling.cancel()
        await self._writes.drain()
        await self._link.close()


def _hash(key: Key) -> bytes:
    return hashlib.sha256(f"{len(key[0])} {key[0]}{key[1]}".encode()).digest()[:20]


def _webhook(key: Key, id: bytes, *rest: Any) -> Webhook:
    return Webhook(key, id.decode(), *rest)


def _groups(writes: list[Write]) -> Iterator[dict[bytes, Write]]:
    """Cuts writes into runs that fit one statement, which can change a task only once."""
    group: dict[bytes, Write] = {}
    size = 0
    for write in writes:
        if (key := _hash(write.key)) in group or size > _GROUP_SIZE:
            yield group
            group, size = {}, 0
        group[key] = write
        size += sum(map(len, write.events)) + len(write.snapshot or b"")
    yield group


def _row(key: bytes, write: Write) -> tuple[object, ...]:
    """A write, as the columns of `APPEND`."""
    return (
        *(key, write.key[0].encode(), write.key[1].encode(), write.context_id.encode(), write.state, write.updated),
        *(write.after, write.after + len(write.events), write.leased, write.notes, write.snapshot),
        pack(write.events) if write.needs_log else None,
        *((write.webhook.id.encode(), *write.webhook[2:]) if write.webhook else (None,) * 4),
    )

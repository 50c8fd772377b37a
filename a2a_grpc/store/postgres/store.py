"""The PostgreSQL store's tasks."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Self

from a2a_grpc.errors import UnavailableError
from a2a_grpc.limits import MIB
from a2a_grpc.store.base import ALL_AGENTS, NEVER, Agents, Key, Origin, Page, Query, Record, Standing, Write
from a2a_grpc.store.health import Health
from a2a_grpc.store.packing import fill_page, unpack
from a2a_grpc.store.postgres.append import Appender
from a2a_grpc.store.postgres.contexts import Contexts
from a2a_grpc.store.postgres.link import Link
from a2a_grpc.store.postgres.overview import PostgresOverview
from a2a_grpc.store.postgres.schema import LIVE, hashed
from a2a_grpc.store.postgres.webhooks import OWED, PostgresWebhooks

_POLL = 5
_LOAD = """
SELECT CASE WHEN $2::bigint IS NULL THEN snapshot END, coalesce($2, snapshot_version), version, notes, array(
    SELECT data FROM a2a_events e WHERE task = key AND e.version > coalesce($2, snapshot_version) ORDER BY e.version),
    agent, tenant, caller_name, caller_scheme, caller_scopes
FROM a2a_tasks WHERE key = $1
"""
# The first row past the limit comes without its data. A value's length is known without reading it.
_READ_LOG = """
SELECT version, array(
    SELECT (version, size, CASE WHEN total <= $3 THEN data END) FROM (
        SELECT version, data, length(data) AS size, sum(length(data)) OVER (ORDER BY version) AS total
        FROM (SELECT * FROM a2a_events WHERE task = $1 AND version > $2 ORDER BY version LIMIT 100) e) sized
    WHERE total - size <= $3 ORDER BY version)
FROM a2a_tasks WHERE key = $1
"""
_SIZE = """
coalesce(length(snapshot), 0)
+ (SELECT coalesce(sum(length(data)), 0) FROM a2a_events e WHERE task = key AND e.version > snapshot_version)
"""
_PURGE_TASKS = 1000
_PURGE_SIZE = 32 * MIB
_EVENT_SIZE = 200
"""A guess, for the events behind a snapshot."""
_AGENT_TEST = "(coalesce(agent, '') = ANY($3::bytea[])) = $4"
# The states are written as the index has them.
_PURGE = f"""
DELETE FROM a2a_tasks WHERE key = ANY(array(
    SELECT key FROM (
        SELECT key, sum(size) OVER (ORDER BY updated ROWS UNBOUNDED PRECEDING) - size AS ahead FROM (
            SELECT key, updated, {_SIZE} + version * {_EVENT_SIZE} AS size FROM a2a_tasks t
            WHERE updated >= $1 AND updated < $2 AND state IN (3, 4, 5, 7) AND {_AGENT_TEST}
                AND NOT EXISTS (SELECT {OWED} AND (parked = 0 OR parked >= $2) OFFSET 0)
            ORDER BY updated LIMIT {_PURGE_TASKS} FOR UPDATE SKIP LOCKED) expired) sized
    WHERE ahead < {_PURGE_SIZE}))
RETURNING updated, owner, context
"""
# Skips through the index from one owner to the next, which spares every write one more index.
# The state is tested as a range, or the planner may read all of an owner's tasks by time.
_UNANSWERED = f"""
WITH RECURSIVE owners(name) AS (
    (SELECT owner FROM a2a_tasks ORDER BY owner LIMIT 1) UNION ALL
    SELECT (SELECT owner FROM a2a_tasks WHERE owner > name ORDER BY owner LIMIT 1) FROM owners WHERE name IS NOT NULL)
SELECT t.* FROM owners, unnest(array[6, 8]) waiting, LATERAL (
    SELECT owner, id, version FROM a2a_tasks
    WHERE owner = name AND state >= waiting AND state <= waiting AND (state, updated) < (waiting, $1) AND {_AGENT_TEST}
    ORDER BY state, updated LIMIT $2) t
LIMIT $2
"""
_DELETE = """
DELETE FROM a2a_tasks WHERE key = $1
RETURNING owner, context, pg_notify($2, concat_ws(' ', $3::bigint, encode(owner, 'hex'), encode(id, 'hex')))
"""


def _agent_values(agents: Agents) -> tuple[list[bytes], bool]:
    return [name.encode() for name in agents.names], agents.only


class PostgresStore(PostgresWebhooks):
    shared = True
    durable = True

    def __init__(self, link: Link, migrated: bool) -> None:
        super().__init__(link)
        self._migrated = migrated
        self._fetch = link.fetch
        self._appender = Appender(link)
        self._contexts = Contexts(link)
        self._has_dropped_leftovers = False
        self._polling: asyncio.Task[None] | None = None
        self._sweep_from = -NEVER

    @classmethod
    async def open(cls, url: str, health: Health) -> Self:
        link = Link(health)
        await link.open(url)
        return cls(link, bool(await link.fetch("SELECT FROM a2a_format_1_contexts LIMIT 1")))

    def append(self, write: Write) -> asyncio.Future[bool]:
        return self._appender.submit(write)

    async def load(self, key: Key, after: int | None = None) -> Record | None:
        rows = await self._fetch(_LOAD, hashed(key), after)
        if not rows:
            return None
        snapshot, base, version, notes, packed, *names = rows[0]
        origin = None if names[0] is None else Origin(*map(bytes.decode, names))
        return Record(snapshot, unpack(packed, base, version), version, notes, origin)

    async def read_log(self, key: Key, after: int, limit: int) -> Page:
        found = await self._fetch_for_sender(_READ_LOG, hashed(key), after, limit)
        latest, rows = found[0] if found else (0, [])
        return fill_page(rows, after, latest, limit)

    async def size(self, key: Key) -> int:
        rows = await self._fetch(f"SELECT {_SIZE} FROM a2a_tasks WHERE key = $1", hashed(key))
        return int(rows[0][0]) if rows else 0

    async def find(self, query: Query) -> tuple[list[tuple[int, str]], int]:
        filters = {
            "owner =": query.owner.encode(),
            "context =": query.context_id.encode() or None,
            "state =": query.state or None,
            "updated >=": query.since,
        }
        given = {test: value for test, value in filters.items() if value is not None}
        matches = "FROM a2a_tasks WHERE " + " AND ".join(f"{test} ${n}" for n, test in enumerate(given, 4))
        updated, id = query.before or (NEVER, "")
        [(page, total)] = await self._fetch(
            f"SELECT array(SELECT (updated, id) {matches} AND (updated, id) < ($1, $2) "
            f"ORDER BY updated DESC, id DESC LIMIT $3), (SELECT count(*) {matches})",
            updated,
            id.encode(),
            query.limit,
            *given.values(),
        )
        return [(updated, id.decode()) for updated, id in page], total

    async def context_predates_format_2(self, owner: str, context_id: str) -> bool:
        sql = "SELECT FROM a2a_format_1_contexts WHERE owner = $1 AND id = $2"
        return self._migrated and bool(await self._fetch(sql, owner.encode(), context_id.encode()))

    async def load_entry(self, key: Key, entry: int) -> bytes:
        rows = await self._fetch("SELECT data FROM a2a_saved WHERE task = $1 AND version = $2", hashed(key), int(entry))
        return bytes(rows[0][0]) if rows else b""

    async def load_context(self, owner: str, context_id: str) -> bytes:
        return await self._contexts.load(owner, context_id)

    async def standing(self, key: Key) -> Standing | None:
        return await self._contexts.standing(key)

    async def hold_context(self, key: Key, at: int, *, held: bool, after: int, version: int) -> bool:
        return await self._contexts.hold(key, at, held, after, version)

    async def unanswered(self, before: int, agents: Agents, limit: int) -> list[tuple[Key, int]]:
        rows = await self._fetch(_UNANSWERED, before, limit, *_agent_values(agents))
        return [((owner.decode(), id.decode()), version) for owner, id, version in rows]

    async def delete(self, key: Key) -> bool:
        rows = await self._fetch(_DELETE, hashed(key), self._link.channel, self._link.id)
        await self._contexts.drop_empty((owner, context) for owner, context, _ in rows)
        return bool(rows)

    async def forget_owner(self, owner: str) -> None:
        await self._fetch("DELETE FROM a2a_format_1_contexts WHERE owner = $1", owner.encode())
        await self._contexts.drop_leftovers_of(owner)
        await self._fetch("SELECT pg_notify($1, $2)", self._link.channel, f"{self._link.id} {owner.encode().hex()} ")

    async def seize(self, key: Key) -> None:
        sql = "UPDATE a2a_tasks SET runner = $2 WHERE key = $1 AND runner IS NOT NULL"
        await self._fetch(sql, hashed(key), await self._link.fresh_lease())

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
            "SELECT key FROM unnest($1::bytea[], $2::bigint[]) w(key, seen) "
            "WHERE NOT EXISTS (SELECT FROM a2a_tasks WHERE key = w.key AND version <= seen OFFSET 0)"
        )
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL):
                    await self._link.reconnected.wait()
            self._link.reconnected.clear()
            seen = versions()
            if seen:
                keys = {hashed(key): key for key in seen}
                with suppress(UnavailableError):
                    for (moved,) in await self._fetch(sql, list(keys), list(seen.values())):
                        changed(keys[moved])

    async def purge(self, before: int, agents: Agents = ALL_AGENTS, since: int = -NEVER) -> int:
        # Each batch begins where the last ended, past the tasks that have to stay and the rows not yet vacuumed.
        start = max(self._sweep_from, since)
        rows = await self._fetch(_PURGE, start, before, *_agent_values(agents))
        self._sweep_from = max((updated for updated, _, _ in rows), default=-NEVER)
        await self._contexts.drop_empty((owner, context) for _, owner, context in rows)
        if not (rows or self._has_dropped_leftovers):
            self._has_dropped_leftovers = True
            await self._contexts.drop_leftovers(before)
        return len(rows)

    def overview(self) -> PostgresOverview:
        return PostgresOverview(self._link)

    async def close(self) -> None:
        if self._polling:
            self._polling.cancel()
        await self._appender.drain()
        await self._link.close()

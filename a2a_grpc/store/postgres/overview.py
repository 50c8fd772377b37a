"""The PostgreSQL store across owners."""

from collections.abc import Collection, Sequence
from typing import Any

import asyncpg

from a2a_grpc.errors import UnavailableError
from a2a_grpc.store.base import Key
from a2a_grpc.store.overview import Parked, ParkedQuery, Summary, TaskQuery
from a2a_grpc.store.postgres.link import FAILURES, Link, cause_of
from a2a_grpc.store.postgres.schema import hashed

# An index's row is limited in size, and a caller's name is not.
_START_OF = "substr({}, 1, 200)"
_CALLER = _START_OF.format("caller_name")
_INDEXES = {
    "a2a_tasks_by_agent": "a2a_tasks (agent, state, updated, id, owner)",
    "a2a_tasks_by_id": "a2a_tasks (id)",
    "a2a_tasks_by_caller": f"a2a_tasks ({_CALLER}, owner)",
    "a2a_webhooks_parked": "a2a_webhooks (parked) WHERE parked > 0",
}
_BUILD_TIMEOUT = 24 * 3600
_SUMMARY = "t.updated, t.id, t.owner, t.context, t.state, t.version, t.agent, t.tenant, t.caller_name, t.caller_scheme"
_SELECT = f"SELECT {_SUMMARY} FROM a2a_tasks t"
# A run is the tasks of one agent or owner in one state, which an index has in order.
_RUN = """
SELECT updated, id, owner FROM a2a_tasks WHERE {whose} AND state = wanted
AND updated >= $2 AND (updated, id) <= ($3, $4) AND (updated + 0, id, owner) < ($3, $4, $5)
ORDER BY {order} LIMIT $6
"""
_BY_AGENT = "agent DESC, state DESC, updated DESC, id DESC, owner DESC"
_RUN_OF_AGENT = _RUN.format(whose="agent = name", order=_BY_AGENT)
_RUN_OF_NO_AGENT = _RUN.format(whose="agent IS NULL", order=_BY_AGENT)
_RUN_OF_OWNER = _RUN.format(whose="owner = name AND ($8::bytea IS NULL OR agent = $8)", order="updated DESC, id DESC")
_STATES = "unnest($1::integer[]) wanted"
# This and _SAMPLES skip through an index from one value to the next, however many tasks it has.
_AGENTS = """
(WITH RECURSIVE agents(name) AS (
    (SELECT agent FROM a2a_tasks ORDER BY agent LIMIT 1) UNION ALL
    SELECT (SELECT agent FROM a2a_tasks WHERE agent > name ORDER BY agent LIMIT 1) FROM agents WHERE name IS NOT NULL)
SELECT name FROM agents) agents
"""
_NAMED = "unnest($7::bytea[]) name"
_MERGE = f"""
SELECT task.* FROM ({{runs}} ORDER BY 1 DESC, 2 DESC, 3 DESC LIMIT $6) page, LATERAL (
    {_SELECT} WHERE (t.owner, t.updated, t.id) = (page.owner, page.updated, page.id) OFFSET 0) task
ORDER BY 1 DESC, 2 DESC, 3 DESC
"""
_TASKS_OF_OWNERS = _MERGE.format(runs=f"SELECT run.* FROM {_NAMED}, {_STATES}, LATERAL ({_RUN_OF_OWNER}) run")
_TASKS_OF_AGENTS = _MERGE.format(runs=f"SELECT run.* FROM {_NAMED}, {_STATES}, LATERAL ({_RUN_OF_AGENT}) run")
_ALL_TASKS = _MERGE.format(
    runs=f"SELECT run.* FROM {_AGENTS}, {_STATES}, LATERAL ({_RUN_OF_AGENT}) run "
    f"UNION ALL SELECT run.* FROM {_STATES}, LATERAL ({_RUN_OF_NO_AGENT}) run"
)
_OF_CALLER = f"{_SELECT} WHERE {_CALLER} = {_START_OF.format('$1::bytea')} AND t.caller_name = $1"
_SAMPLES = f"""
WITH RECURSIVE samples AS (
    ({_OF_CALLER} ORDER BY t.owner LIMIT 1) UNION ALL
    SELECT next.* FROM samples, LATERAL ({_OF_CALLER} AND t.owner > samples.owner ORDER BY t.owner LIMIT 1) next)
SELECT * FROM samples
"""
_KNOWN = """
SELECT name FROM unnest($1::bytea[]) name WHERE EXISTS (SELECT FROM a2a_tasks WHERE owner = name OFFSET 0)
    OR EXISTS (SELECT FROM a2a_contexts WHERE owner = name OFFSET 0)
"""
_PARKED = f"""
SELECT w.id, config, delivered, parked, t.* FROM a2a_webhooks w, LATERAL ({_SELECT} WHERE key = task OFFSET 0) t
WHERE {{found_by}} AND (parked + 0, t.id, owner, w.id) > ($1, $2, $3, $4)
AND ($5::bytea IS NULL OR agent = $5) AND ($6::bytea[] IS NULL OR owner = ANY($6))
AND ($7::bytea IS NULL OR w.id = $7) ORDER BY parked, t.id, owner, w.id LIMIT $8
"""
_ALL_PARKED = _PARKED.format(found_by="parked > 0 AND parked >= $1")
_PARKED_OF_TASK = _PARKED.format(found_by="task = $9 AND parked + 0 > 0")
# As in waking a webhook, the tasks are locked first and in order, and count the change.
_REPLAY = """
WITH counted AS (
    UPDATE a2a_tasks SET changes = changes + 1 WHERE key = ANY(array(
        SELECT key FROM a2a_tasks WHERE key = ANY($1) ORDER BY key FOR NO KEY UPDATE))
    RETURNING key
)
UPDATE a2a_webhooks SET failing_since = 0, due = 0, parked = 0 WHERE parked > 0 AND ctid = ANY(array(
    SELECT (SELECT ctid FROM a2a_webhooks WHERE task = r.task AND id = r.id AND parked + 0 = r.parked)
    FROM unnest($1::bytea[], $2::bytea[], $3::bigint[]) r(task, id, parked) WHERE (SELECT count(*) FROM counted) > 0))
RETURNING 1
"""


def _summary(row: Sequence[Any]) -> Summary:
    return Summary._make(value.decode() if isinstance(value, bytes) else value for value in row)


def _encoded(text: str | None) -> bytes | None:
    return None if text is None else text.encode()


def _all_encoded(texts: Collection[str] | None) -> list[bytes] | None:
    return None if texts is None else [text.encode() for text in texts]


async def _build_indexes(db: asyncpg.Connection) -> None:
    """Writes go on meanwhile. A build that was cut off leaves an index that is not valid."""
    if not await db.fetchval("SELECT pg_try_advisory_lock('a2a_tasks'::regclass::oid::bigint)"):
        return  # Another replica is at it.
    await db.execute("SET statement_timeout = 0")
    for name, definition in _INDEXES.items():
        if not await db.fetchval("SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass($1)", name):
            await db.execute(f"DROP INDEX CONCURRENTLY IF EXISTS {name}", timeout=_BUILD_TIMEOUT)
            await db.execute(f"CREATE INDEX CONCURRENTLY {name} ON {definition}", timeout=_BUILD_TIMEOUT)


class PostgresOverview:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def prepare(self) -> None:
        try:
            db = await self._link.connect()
            try:
                await _build_indexes(db)
            finally:
                db.terminate()
        except FAILURES as error:
            raise UnavailableError(f"the task store failed: {cause_of(error)}") from None

    async def _summaries(self, sql: str, *values: object) -> list[Summary]:
        return [_summary(row) for row in await self._link.fetch(sql, *values)]

    async def tasks(self, query: TaskQuery) -> list[Summary]:
        updated, id, owner = query.before
        values = list(query.states), query.since, updated, id.encode(), owner.encode(), query.limit
        if query.owners is not None:
            return await self._summaries(_TASKS_OF_OWNERS, *values, _all_encoded(query.owners), _encoded(query.agent))
        if query.agent is not None:
            return await self._summaries(_TASKS_OF_AGENTS, *values, [query.agent.encode()])
        return await self._summaries(_ALL_TASKS, *values)

    async def task(self, key: Key) -> Summary | None:
        found = await self._summaries(f"{_SELECT} WHERE key = $1", hashed(key))
        return found[0] if found else None

    async def tasks_with_id(self, id: str, limit: int) -> list[Summary]:
        return await self._summaries(f"{_SELECT} WHERE id = $1 LIMIT $2", id.encode(), limit)

    async def samples_of(self, caller_name: str) -> list[Summary]:
        return await self._summaries(_SAMPLES, caller_name.encode())

    async def known_among(self, owners: Collection[str]) -> set[str]:
        return {owner.decode() for (owner,) in await self._link.fetch(_KNOWN, _all_encoded(owners))}

    async def parked(self, query: ParkedQuery) -> list[Parked]:
        since, *names = query.after
        filters = _encoded(query.agent), _all_encoded(query.owners), _encoded(query.id)
        values = since, *map(str.encode, names), *filters, query.limit
        if query.task:
            rows = await self._link.fetch(_PARKED_OF_TASK, *values, hashed(query.task))
        else:
            rows = await self._link.fetch(_ALL_PARKED, *values)
        return [
            Parked(_summary(task), id.decode(), config, delivered, parked)
            for id, config, delivered, parked, *task in rows
        ]

    async def replay(self, webhooks: Sequence[Parked]) -> int:
        tasks = [hashed(webhook.task.key) for webhook in webhooks]
        ids = [webhook.id.encode() for webhook in webhooks]
        times = [webhook.parked for webhook in webhooks]
        return len(await self._link.fetch(_REPLAY, tasks, ids, times))

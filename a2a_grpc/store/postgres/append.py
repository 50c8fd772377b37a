"""Commits writes in groups, each group in one statement."""

import asyncio
from collections.abc import Iterator
from functools import cache, partial

from a2a_grpc.errors import UnavailableError
from a2a_grpc.limits import MIB
from a2a_grpc.store.base import Conflict, Origin, Write, without_replies
from a2a_grpc.store.grouping import GroupCommit
from a2a_grpc.store.packing import pack, pieces
from a2a_grpc.store.postgres.link import Link, RefusedError, token
from a2a_grpc.store.postgres.schema import LIVE, hashed
from a2a_grpc.store.postgres.upload import upload
from a2a_grpc.store.postgres.webhooks import INSERT_WEBHOOK, REPLACE_WEBHOOK, WEBHOOK_FITS

_GROUP_SIZE = 8 * MIB
_Group = dict[bytes, Write]

# One statement is one round trip, and a replica that is paused cannot be holding its locks.
# The writes come sorted by key, so that replicas lock rows in the same order.
_STATEMENT = f"""
WITH w AS (
    SELECT * FROM unnest(
        $5::bytea[], $6::bytea[], $7::bytea[], $8::bytea[], $9::integer[], $10::bigint[], $11::bigint[],
        $12::bigint[], $13::boolean[], $14::boolean[], $15::bytea[], $16::bytea[], $17::bytea[],
        $18::bytea[], $19::text[], $20::bytea[], $21::bigint[], $22::text[],
        $23::bytea[], $24::bytea[], $25::bytea[], $26::bytea[], $27::bytea[]
    ) AS w(key, owner, id, context, state, updated, after, version, leased, running, notes, snapshot, events,
        webhook, generation, config, delivered, caller, agent, tenant, caller_name, caller_scheme, caller_scopes)
), stored AS (
    INSERT INTO a2a_tasks AS t
    SELECT key, owner, id, context, state, updated, version, CASE WHEN running THEN $1::bigint END,
        coalesce(notes, (SELECT notes FROM a2a_tasks WHERE key = w.key), ''),
        snapshot, CASE WHEN snapshot IS NULL THEN 0 ELSE version END,
        CASE WHEN after = 0 THEN $2::bigint ELSE 0 END, CASE WHEN webhook IS NOT NULL THEN 1 END,
        0, agent, tenant, caller_name, caller_scheme, caller_scopes
    FROM w WHERE after = 0 OR (
        SELECT version = w.after AND (NOT w.leased OR runner = $1 AND EXISTS ({LIVE} AND lease = $1))
            AND (w.webhook IS NULL OR {WEBHOOK_FITS})
        FROM a2a_tasks WHERE key = w.key FOR NO KEY UPDATE)
    ON CONFLICT (key) DO UPDATE SET
        state = excluded.state, updated = excluded.updated, version = excluded.version, runner = excluded.runner,
        notes = excluded.notes, snapshot = coalesce(excluded.snapshot, t.snapshot),
        snapshot_version = greatest(excluded.snapshot_version, t.snapshot_version),
        changes = coalesce(t.changes + 1, excluded.changes),
        webhooks_added = t.webhooks_added + coalesce(excluded.changes, 0)
        WHERE excluded.batch = 0 -- A task is created only once.
    RETURNING key, changes IS NOT NULL AS hooked, CASE WHEN batch != $2 THEN
        pg_notify($3, concat_ws(' ', $4::bigint, encode(owner, 'hex'), encode(id, 'hex'))) END
), done AS (
    SELECT * FROM w WHERE (key IN (SELECT key FROM stored)) IS TRUE -- Always hashed, unlike a join.
), {{upload}} {{private}} logged AS (
    INSERT INTO a2a_events SELECT key, version, $2, {{events}} FROM done WHERE events IS NOT NULL
), registered AS (
    {INSERT_WEBHOOK} SELECT key, webhook, generation, config, delivered, caller FROM done WHERE webhook IS NOT NULL
    {REPLACE_WEBHOOK}
)
SELECT key, hooked FROM stored
"""
_UPLOAD = "uploaded AS (DELETE FROM a2a_uploads WHERE batch = $2 RETURNING data),"
# Of two values for one context, the later stands. Contexts too are locked in one order.
_PRIVATE = """
entered AS (
    INSERT INTO a2a_saved SELECT key, entry, $2, data
    FROM unnest($28::bytea[], $29::bigint[], $30::bytea[]) e(key, entry, data)
    WHERE (key IN (SELECT key FROM stored)) IS TRUE
    ON CONFLICT (task, version) DO UPDATE SET batch = excluded.batch, data = excluded.data
), remembered AS (
    INSERT INTO a2a_contexts SELECT DISTINCT ON (owner, id) owner, id, 0, updated, NULL, data
    FROM unnest($31::bytea[], $32::bytea[], $33::bytea[], $34::bigint[], $35::bytea[])
        WITH ORDINALITY c(key, owner, id, updated, data, place)
    WHERE (key IN (SELECT key FROM stored)) IS TRUE ORDER BY owner, id, place DESC
    ON CONFLICT (owner, id) DO UPDATE SET updated = excluded.updated, data = excluded.data
),
"""
_NO_ORIGIN = (None,) * len(Origin._fields)
_LANDED = """
SELECT key, (SELECT changes IS NOT NULL FROM a2a_tasks WHERE key = w.key)
FROM unnest($1::bytea[], $2::bigint[]) w(key, version) WHERE $3 IN (
    (SELECT batch FROM a2a_tasks WHERE key = w.key),
    (SELECT batch FROM a2a_events WHERE task = key AND version = w.version))
"""


@cache
def _statement(is_uploaded: bool, has_private: bool) -> str:
    """Most groups need neither part, and do not pay for them."""
    return _STATEMENT.format(
        upload=_UPLOAD if is_uploaded else "",
        events="(SELECT data FROM uploaded)" if is_uploaded else "events",
        private=_PRIVATE if has_private else "",
    )


class Appender:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._groups = GroupCommit(self._commit, _GROUP_SIZE)

    def submit(self, write: Write) -> asyncio.Future[bool]:
        return self._groups.submit(write, write.size)

    async def drain(self) -> None:
        await self._groups.drain()

    async def _commit(self, writes: list[Write]) -> list[object]:
        results: list[object] = []
        try:
            for group in _statements(writes):
                results += await self._commit_or_split(group)
        except UnavailableError as error:
            results += [error.with_traceback(None)] * (len(writes) - len(results))
        return results

    async def _commit_or_split(self, group: _Group) -> list[object]:
        """Halves a group that the database refuses, until only the writes at fault fail."""
        try:
            owed = await self._commit_group(group)
        except RefusedError as error:
            if len(group) == 1:
                return [error.with_traceback(None)]
        else:
            return [owed[key] if key in owed else Conflict() for key in group]
        items = list(group.items())
        half = len(items) // 2
        return await self._commit_or_split(dict(items[:half])) + await self._commit_or_split(dict(items[half:]))

    async def _commit_group(self, group: _Group) -> dict[bytes, bool]:
        link = self._link
        batch = token()
        retried = asyncio.Event()
        writes = list(group.values())
        is_large = len(writes) == 1 and writes[0].needs_log and writes[0].size > _GROUP_SIZE
        has_private = any(write.private for write in writes)
        statement = _statement(is_large, has_private)
        first = partial(upload, batch, pieces(writes[0].events)) if is_large else None
        columns = zip(*[_row(key, group[key], is_large) for key in sorted(group)], strict=True)
        values: tuple[object, ...] = await link.fresh_lease(), batch, link.channel, link.id, *columns
        if has_private:
            values += (*_entry_columns(group), *_context_columns(group))
        rows = await link.fetch(statement, *values, first=first, on_retry=retried.set)
        if retried.is_set():
            # What now looks like a conflict may be our own first attempt.
            rows += await link.fetch(_LANDED, list(group), [write.version for write in writes], batch)
        return dict(rows)


def _statements(writes: list[Write]) -> Iterator[_Group]:
    """Cuts writes into runs that fit one statement, which can change a task only once."""
    group: _Group = {}
    for write in writes:
        key = hashed(write.key)
        if key in group:
            yield group
            group = {}
        group[key] = write
    yield group


def _row(key: bytes, write: Write, is_uploaded: bool) -> tuple[object, ...]:
    """A write, as the columns of `w`."""
    owner, id = write.key
    names = key, owner.encode(), id.encode(), write.context_id.encode()
    progress = write.state, write.updated, write.after, write.version, write.leased, write.running
    events = [] if is_uploaded else write.events
    data = write.notes, write.snapshot, pack(events) if write.needs_log else None
    hook = write.webhook
    webhook = (hook.id.encode(), hook.generation, hook.config, hook.delivered, hook.caller) if hook else (None,) * 5
    origin = map(str.encode, write.origin) if write.origin else _NO_ORIGIN
    return *names, *progress, *data, *webhook, *origin


def _entry_columns(group: _Group) -> list[list[object]]:
    rows: list[tuple[object, ...]] = []
    for key, write in group.items():
        if write.private:
            rows += [(key, int(entry), data) for entry, data in write.private.entries.items()]
    return _columns(rows, width=3)


def _context_columns(group: _Group) -> list[list[object]]:
    rows: list[tuple[object, ...]] = []
    for key, write in group.items():
        if write.private and write.private.context_value is not None:
            owner = without_replies(write.key[0])
            rows.append((key, owner.encode(), write.context_id.encode(), write.updated, write.private.context_value))
    return _columns(rows, width=5)


def _columns(rows: list[tuple[object, ...]], width: int) -> list[list[object]]:
    return [[row[index] for row in rows] for index in range(width)]

"""The PostgreSQL store's formats. A new store takes the same steps as an old one, so the two cannot differ."""

import asyncio
import hashlib
import logging

import asyncpg

from a2a_grpc.errors import SetupError
from a2a_grpc.store.base import Key
from a2a_grpc.store.postgres.url import MAX_SECONDS

logger = logging.getLogger("a2a_grpc")
LIVE = "SELECT FROM a2a_replicas WHERE expires > clock_timestamp()"
# Callers' text is bytea, because `text` refuses NUL. A task's `key` is a hash of its owner and id.
_FORMAT_1 = """
CREATE TABLE a2a_format AS SELECT 1 AS format;
-- A process keeps its id for life, and takes a new lease whenever it has let one expire.
CREATE TABLE a2a_replicas (id bigint PRIMARY KEY, lease bigint NOT NULL, expires timestamptz NOT NULL);
CREATE TABLE a2a_tasks (
    key bytea PRIMARY KEY, owner bytea NOT NULL, id bytea NOT NULL, context bytea NOT NULL,
    state integer NOT NULL, updated bigint NOT NULL, version bigint NOT NULL,
    runner bigint, -- A lease, while the task is running.
    notes bytea NOT NULL, snapshot bytea, snapshot_version bigint NOT NULL,
    -- The commit that created it. With a2a_events.batch, tells a writer how a commit that was cut off went.
    batch bigint NOT NULL,
    -- Counts writes and new webhooks, from the first webhook on. Nothing was owed when it stood at `settled`.
    changes bigint, settled bigint NOT NULL DEFAULT 0);
CREATE INDEX a2a_tasks_by_time ON a2a_tasks (owner, updated, id);
CREATE INDEX a2a_tasks_by_state ON a2a_tasks (owner, state, updated, id);
CREATE INDEX a2a_tasks_by_context ON a2a_tasks (owner, context, updated, id);
CREATE INDEX a2a_tasks_running ON a2a_tasks (runner) WHERE runner IS NOT NULL;
CREATE INDEX a2a_tasks_finished ON a2a_tasks (updated) WHERE state IN (3, 4, 5, 7);
CREATE INDEX a2a_tasks_owing ON a2a_tasks (settled) WHERE changes > settled;
CREATE TABLE a2a_events (
    task bytea REFERENCES a2a_tasks ON DELETE CASCADE, version bigint, batch bigint NOT NULL, data bytea NOT NULL,
    PRIMARY KEY (task, version));
CREATE TABLE a2a_webhooks (
    task bytea REFERENCES a2a_tasks ON DELETE CASCADE, id bytea, generation text NOT NULL, config bytea NOT NULL,
    delivered bigint NOT NULL, sender bigint, claim bigint, PRIMARY KEY (task, id));
"""
_FORMAT_2 = """
-- With no default, so that a replica of format 1 which wakes from a pause can take no lease, and so cannot write.
DELETE FROM a2a_replicas;
ALTER TABLE a2a_replicas ADD format integer NOT NULL;
ALTER TABLE a2a_tasks
    -- Whom a task is for, in words, since `owner` is a digest. NULL where that was not recorded.
    ADD agent bytea, ADD tenant bytea, ADD caller_name bytea, ADD caller_scheme bytea, ADD caller_scopes bytea,
    -- Tells a statement that has counted the task's webhooks whether another has added one since.
    ADD webhooks_added bigint NOT NULL DEFAULT 0;
-- A task's private entries. Here `version` is the kind of entry.
CREATE TABLE a2a_saved (
    task bytea REFERENCES a2a_tasks ON DELETE CASCADE, version bigint, batch bigint NOT NULL, data bytea NOT NULL,
    PRIMARY KEY (task, version));
CREATE TABLE a2a_contexts (
    owner bytea, id bytea, version bigint NOT NULL, updated bigint NOT NULL,
    holder bytea, -- The task whose turn it is.
    data bytea, PRIMARY KEY (owner, id));
CREATE INDEX a2a_contexts_by_time ON a2a_contexts (updated);
-- A large write's events, for the moment between their arrival and its commit.
CREATE UNLOGGED TABLE a2a_uploads (
    batch bigint PRIMARY KEY, made timestamptz NOT NULL DEFAULT clock_timestamp(), data bytea NOT NULL);
CREATE TABLE a2a_format_1_contexts AS SELECT DISTINCT owner, context AS id FROM a2a_tasks;
ALTER TABLE a2a_format_1_contexts ADD PRIMARY KEY (owner, id);
-- A webhook rests until `due`, or until there is room in the lane that it `waits_for`. Times are 0 for none.
ALTER TABLE a2a_webhooks
    ADD caller text NOT NULL DEFAULT '', ADD failing_since bigint NOT NULL DEFAULT 0,
    ADD due bigint NOT NULL DEFAULT 0, ADD waits_for text, ADD parked bigint NOT NULL DEFAULT 0;
CREATE INDEX a2a_webhooks_resting ON a2a_webhooks (due) WHERE due > 0;
CREATE INDEX a2a_webhooks_waiting ON a2a_webhooks (waits_for, due) WHERE waits_for IS NOT NULL;
"""
_STEPS = _FORMAT_1, _FORMAT_2
FORMAT = len(_STEPS)
# Replicas may start together. One that is paused or cut off in here must not keep the others out.
_ONE_AT_A_TIME = """
SET LOCAL idle_in_transaction_session_timeout = '10s'; SET LOCAL statement_timeout = 0;
SELECT pg_advisory_xact_lock(1093812583)
"""
_MIGRATION_TIMEOUT = 3600


def key_prefix(owner: str) -> bytes:
    """What is hashed before a task's id."""
    return f"{len(owner)} {owner}".encode()


def hashed(key: Key) -> bytes:
    """A task's `key` column."""
    owner, id = key
    return hashlib.sha256(key_prefix(owner) + id.encode()).digest()[:20]


async def prepare(db: asyncpg.Connection) -> None:
    """Brings the store to this release's format in one transaction, so a process killed in it changes nothing."""
    async with db.transaction(isolation="read_committed"):
        await db.execute(_ONE_AT_A_TIME, timeout=_MIGRATION_TIMEOUT)
        format = await read_format(db)
        if format == FORMAT:
            return
        if format:
            await _outlast_replicas(db, format)
            logger.warning("migrating the PostgreSQL store from format %d to %d", format, FORMAT)
        steps = "".join(_STEPS[format:])
        await db.execute(f"{steps} UPDATE a2a_format SET format = {FORMAT}", timeout=_MIGRATION_TIMEOUT)


async def read_format(db: asyncpg.Connection) -> int:
    """An empty database has format 0."""
    if not await db.fetchval("SELECT 1 FROM pg_tables WHERE tablename = 'a2a_format' AND schemaname = current_schema"):
        return 0
    format: int = await db.fetchval("SELECT format FROM a2a_format")
    if format > FORMAT:
        raise SetupError(f"the PostgreSQL store has the newer format {format}; this release reads {FORMAT}, so upgrade")
    return format


async def _outlast_replicas(db: asyncpg.Connection, format: int) -> None:
    """Waits for the leases of killed replicas to run out. A lease that is renewed belongs to one that still serves."""
    # No lease is that long, so a later one comes from a clock that has since been set back.
    sql = (
        "SELECT id, expires FROM a2a_replicas "
        f"WHERE expires - clock_timestamp() BETWEEN interval '0' AND interval '{MAX_SECONDS} s'"
    )
    leases = set(map(tuple, await db.fetch(sql)))
    if leases:
        logger.warning("waiting for the leases of %d replicas of an earlier release to run out", len(leases))
    while leases:
        await asyncio.sleep(0.2)
        earlier = leases
        leases = set(map(tuple, await db.fetch(sql)))
        if leases - earlier:
            raise SetupError(
                f"a replica of an earlier release is using the PostgreSQL store, which has format {format}; "
                f"stop them all, then start this release, which migrates it to format {FORMAT}"
            )

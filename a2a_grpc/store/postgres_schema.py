"""The PostgreSQL store's format, and the one statement that commits a group of writes."""

from typing import Any

from a2a_grpc.errors import SetupError

FORMAT = 1
# Callers' text is bytea, because `text` refuses NUL. A task's `key` is a hash of its owner and id.
_SCHEMA = f"""
CREATE TABLE a2a_format AS SELECT {FORMAT} AS format;
-- A process keeps its id for life, and takes a new lease whenever it has let one expire.
CREATE TABLE a2a_replicas (id bigint PRIMARY KEY, lease bigint NOT NULL, expires timestamptz NOT NULL);
CREATE TABLE a2a_tasks (
    key bytea PRIMARY KEY, owner bytea NOT NULL, id bytea NOT NULL, context bytea NOT NULL,
    state integer NOT NULL, updated bigint NOT NULL, version bigint NOT NULL,
    runner bigint, -- A lease, while the task is running.
    notes bytea NOT NULL, snapshot bytea, snapshot_version bigint NOT NULL,
    -- With the same column of a2a_events, tells a writer whether a commit that it never heard of took place.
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

LIVE = "SELECT FROM a2a_replicas WHERE expires > clock_timestamp()"
REPLACE_WEBHOOK = "ON CONFLICT (task, id) DO UPDATE SET generation = excluded.generation, config = excluded.config"

# One statement is one round trip, and a replica that is paused cannot be holding its locks.
# The writes come sorted by key, so that replicas lock rows in the same order.
APPEND = f"""
WITH w AS (
    SELECT * FROM unnest(
        $5::bytea[], $6::bytea[], $7::bytea[], $8::bytea[], $9::integer[], $10::bigint[], $11::bigint[],
        $12::bigint[], $13::boolean[], $14::bytea[], $15::bytea[], $16::bytea[],
        $17::bytea[], $18::text[], $19::bytea[], $20::bigint[]
    ) AS w(key, owner, id, context, state, updated, after, version, leased, notes, snapshot, events,
        webhook, generation, config, delivered)
), moved AS (
    UPDATE a2a_tasks t SET
        state = w.state, updated = w.updated, version = w.version, notes = w.notes,
        runner = CASE WHEN w.snapshot IS NULL THEN $1::bigint END,
        snapshot = coalesce(w.snapshot, t.snapshot),
        snapshot_version = CASE WHEN w.snapshot IS NULL THEN t.snapshot_version ELSE w.version END,
        changes = CASE WHEN w.webhook IS NULL THEN t.changes ELSE coalesce(t.changes, 0) END + 1
    FROM w WHERE w.after > 0 AND t.key = w.key AND t.version = w.after
        AND (NOT w.leased OR t.runner = $1 AND EXISTS ({LIVE} AND lease = $1))
    RETURNING t.key, t.changes, w.version, w.events, w.webhook, w.generation, w.config, w.delivered,
        pg_notify($3, concat_ws(' ', $4::bigint, encode(t.owner, 'hex'), encode(t.id, 'hex')))
), created AS (
    INSERT INTO a2a_tasks
    SELECT key, owner, id, context, state, updated, version, CASE WHEN snapshot IS NULL THEN $1 END, notes,
        snapshot, CASE WHEN snapshot IS NULL THEN 0 ELSE version END, $2, CASE WHEN webhook IS NOT NULL THEN 1 END
    FROM w WHERE after = 0 ON CONFLICT (key) DO NOTHING
    RETURNING key, changes
), done AS (
    SELECT key, changes, version, events, webhook, generation, config, delivered FROM moved
    UNION ALL
    SELECT key, NULL, version, events, webhook, generation, config, delivered FROM w
    WHERE (key IN (SELECT key FROM created)) IS TRUE -- Hashed, where a join would be a nested loop.
), logged AS (
    INSERT INTO a2a_events SELECT key, version, $2, events FROM done WHERE events IS NOT NULL
), hooked AS (
    INSERT INTO a2a_webhooks SELECT key, webhook, generation, config, delivered FROM done WHERE webhook IS NOT NULL
    {REPLACE_WEBHOOK}
)
SELECT key, changes IS NOT NULL OR webhook IS NOT NULL FROM done
"""


async def prepare(db: Any) -> str:
    """Makes the tables, or checks their format. Returns a channel that is this store's alone."""
    async with db.transaction():
        # Replicas may start together on an empty database.
        await db.execute(
            "SET LOCAL idle_in_transaction_session_timeout = '10s'; SELECT pg_advisory_xact_lock(1093812583)"
        )
        if not await db.fetchval(
            "SELECT 1 FROM pg_tables WHERE tablename = 'a2a_format' AND schemaname = current_schema"
        ):
            await db.execute(_SCHEMA)
        format, table = await db.fetchrow("SELECT format, tableoid FROM a2a_format")
    if format > FORMAT:
        raise SetupError(f"the PostgreSQL store has the newer format {format}; this release reads {FORMAT}, so upgrade")
    return f"a2a_{table}"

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
), stored AS (
    INSERT INTO a2a_tasks AS t
    SELECT key, owner, id, context, state, updated, version, CASE WHEN snapshot IS NULL THEN $1::bigint END,
        notes, snapshot, CASE WHEN snapshot IS NULL THEN 0 ELSE version END,
        CASE WHEN after = 0 THEN $2::bigint ELSE 0 END, CASE WHEN webhook IS NOT NULL THEN 1 END
    FROM w WHERE after = 0 OR (
        SELECT version = w.after AND (NOT w.leased OR runner = $1 AND EXISTS ({LIVE} AND lease = $1))
        FROM a2a_tasks WHERE key = w.key FOR NO KEY UPDATE)
    ON CONFLICT (key) DO UPDATE SET
        state = excluded.state, updated = excluded.updated, version = excluded.version, runner = excluded.runner,
        notes = excluded.notes, snapshot = coalesce(excluded.snapshot, t.snapshot),
        snapshot_version = greatest(excluded.snapshot_version, t.snapshot_version),
        changes = coalesce(t.changes + 1, excluded.changes)
        WHERE excluded.batch = 0 -- A task is created only once.
    RETURNING key, changes IS NOT NULL AS hooked, CASE WHEN batch != $2 THEN
        pg_notify($3, concat_ws(' ', $4::bigint, encode(owner, 'hex'), encode(id, 'hex'))) END
), done AS (
    SELECT * FROM w WHERE (key IN (SELECT key FROM stored)) IS TRUE -- Always hashed, unlike a join.
), logged AS (
    INSERT INTO a2a_events SELECT key, version, $2, events FROM done WHERE events IS NOT NULL
), registered AS (
    INSERT INTO a2a_webhooks SELECT key, webhook, generation, config, delivered FROM done WHERE webhook IS NOT NULL
    {REPLACE_WEBHOOK}
)
SELECT key, hooked FROM stored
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

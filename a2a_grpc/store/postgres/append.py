"""The one statement that commits a group of writes."""

from a2a_grpc.store.postgres.schema import LIVE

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

"""The SQLite store's formats. A new store takes the same steps as an old one, so the two cannot differ."""

import sqlite3

from a2a_grpc.errors import SetupError

_APPLICATION_ID = 0x41324167
_FORMAT_1 = f"""
CREATE TABLE tasks (
    row INTEGER PRIMARY KEY, owner TEXT NOT NULL, id TEXT NOT NULL, context_id TEXT NOT NULL,
    state INTEGER NOT NULL, updated INTEGER NOT NULL, version INTEGER NOT NULL,
    -- The run of the process that holds the lease, while the task is running.
    runner INTEGER,
    notes BLOB NOT NULL, UNIQUE (owner, id));
CREATE INDEX tasks_by_time ON tasks (owner, updated, id);
CREATE INDEX tasks_by_state ON tasks (owner, state, updated, id);
CREATE INDEX tasks_by_context ON tasks (owner, context_id, updated, id);
CREATE INDEX tasks_running ON tasks (runner) WHERE runner IS NOT NULL;
-- Apart from `tasks`, because SQLite rewrites a whole row to change any of it.
CREATE TABLE snapshots (
    task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE, version INTEGER NOT NULL, data BLOB NOT NULL);
CREATE TABLE events (
    task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE, version INTEGER NOT NULL, data BLOB NOT NULL,
    PRIMARY KEY (task, version));
CREATE TABLE webhooks (
    task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE, id TEXT NOT NULL, generation TEXT NOT NULL,
    config BLOB NOT NULL, delivered INTEGER NOT NULL, owed INTEGER NOT NULL, sender INTEGER,
    PRIMARY KEY (task, id));
CREATE INDEX webhooks_owed ON webhooks (sender) WHERE owed;
-- ListTasks reports a total, and counting a million rows for each page is too slow.
CREATE TABLE totals (
    owner TEXT NOT NULL, state INTEGER NOT NULL, n INTEGER NOT NULL, PRIMARY KEY (owner, state)) WITHOUT ROWID;
CREATE TRIGGER count_new AFTER INSERT ON tasks BEGIN
    INSERT INTO totals VALUES (new.owner, new.state, 1) ON CONFLICT (owner, state) DO UPDATE SET n = n + 1;
END;
CREATE TRIGGER count_moved AFTER UPDATE OF state ON tasks WHEN new.state != old.state BEGIN
    UPDATE totals SET n = n - 1 WHERE owner = old.owner AND state = old.state;
    INSERT INTO totals VALUES (new.owner, new.state, 1) ON CONFLICT (owner, state) DO UPDATE SET n = n + 1;
END;
CREATE TRIGGER count_gone AFTER DELETE ON tasks BEGIN
    UPDATE totals SET n = n - 1 WHERE owner = old.owner AND state = old.state;
END;
PRAGMA application_id = {_APPLICATION_ID};
"""
_FORMAT_2 = """
-- Whom a task is for, in words, since `owner` is a digest. NULL where that was not recorded.
ALTER TABLE tasks ADD COLUMN agent TEXT;
ALTER TABLE tasks ADD COLUMN tenant TEXT;
ALTER TABLE tasks ADD COLUMN caller_name TEXT;
ALTER TABLE tasks ADD COLUMN caller_scheme TEXT;
ALTER TABLE tasks ADD COLUMN caller_scopes TEXT;
-- With IN, every write would build a table of the finished states.
CREATE INDEX tasks_finished ON tasks (updated) WHERE state >= 3 AND state <= 7 AND state != 6;
-- A task's private entries. Here `version` is the kind of entry.
CREATE TABLE saved (
    task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE, version INTEGER NOT NULL, data BLOB NOT NULL,
    PRIMARY KEY (task, version));
CREATE TABLE contexts (
    owner TEXT NOT NULL, id TEXT NOT NULL, version INTEGER NOT NULL, updated INTEGER NOT NULL,
    -- The task whose turn it is.
    holder TEXT,
    data BLOB, PRIMARY KEY (owner, id));
CREATE INDEX contexts_by_time ON contexts (updated);
CREATE TABLE format_1_contexts (owner TEXT NOT NULL, id TEXT NOT NULL, PRIMARY KEY (owner, id)) WITHOUT ROWID;
INSERT INTO format_1_contexts SELECT DISTINCT owner, context_id FROM tasks INDEXED BY tasks_by_context;
-- A webhook rests until `due`, or until there is room in the lane that it `waits_for`. Times are 0 for none.
ALTER TABLE webhooks ADD COLUMN caller TEXT NOT NULL DEFAULT '';
ALTER TABLE webhooks ADD COLUMN failing_since INTEGER NOT NULL DEFAULT 0;
ALTER TABLE webhooks ADD COLUMN due INTEGER NOT NULL DEFAULT 0;
ALTER TABLE webhooks ADD COLUMN waits_for TEXT;
ALTER TABLE webhooks ADD COLUMN parked INTEGER NOT NULL DEFAULT 0;
DROP INDEX webhooks_owed;
CREATE INDEX webhooks_ready ON webhooks (sender) WHERE owed AND due = 0;
CREATE INDEX webhooks_resting ON webhooks (due) WHERE due > 0;
CREATE INDEX webhooks_waiting ON webhooks (waits_for, due) WHERE waits_for IS NOT NULL;
DROP TRIGGER count_gone;
CREATE TRIGGER count_gone AFTER DELETE ON tasks BEGIN
    UPDATE totals SET n = n - 1 WHERE owner = old.owner AND state = old.state;
    DELETE FROM totals WHERE owner = old.owner AND n = 0;
END;
-- Written to learn whether the store takes writes.
CREATE TABLE probe (row INTEGER PRIMARY KEY, data BLOB NOT NULL);
"""
_STEPS = _FORMAT_1, _FORMAT_2
FORMAT = len(_STEPS)


def read_format(db: sqlite3.Connection, name: str) -> int:
    """Writes nothing. An empty file has format 0."""
    application, format, tables = db.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if tables and application != _APPLICATION_ID:
        raise SetupError(f"{name} is another program's database, not a task store")
    if format > FORMAT:
        raise SetupError(f"the store {name} has the newer format {format}; this release reads {FORMAT}, so upgrade")
    return int(format) if tables else 0


def migrate(db: sqlite3.Connection, format: int) -> None:
    """One transaction, so a process that is killed in it leaves the old format."""
    steps = "".join(_STEPS[format:])
    db.executescript(f"BEGIN IMMEDIATE; {steps} PRAGMA user_version = {FORMAT}; COMMIT")

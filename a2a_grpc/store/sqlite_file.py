"""Opening a SQLite store: its format, its lock, and what a person is told when that fails."""

import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

from a2a_grpc.errors import SetupError

FORMAT = 1
_APPLICATION_ID = 0x41324167
_SCHEMA = f"""
BEGIN;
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
PRAGMA user_version = {FORMAT};
COMMIT;
"""


def open_file(name: str) -> tuple[sqlite3.Connection, sqlite3.Connection, ExitStack]:
    """Returns a connection for writing, one for reading, and what closes them and frees the lock."""
    if name in ("", ":memory:"):
        raise SetupError("sqlite: needs a path, as in sqlite:tasks.db; for no file, use the store `memory`")
    path = Path(name).expanduser().resolve()
    with ExitStack() as stack:

        def connect(file: object, timeout: float) -> sqlite3.Connection:
            connection = sqlite3.connect(str(file), timeout=timeout, isolation_level=None, check_same_thread=False)
            return stack.enter_context(closing(connection))

        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                path.touch(mode=0o600)  # It will hold webhooks' credentials.
            # SQLite's own locking is the one kind that works on every system and dies with the process.
            lock = connect(f"{path}-lock", timeout=1)
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            writer = connect(path, timeout=2)
            _prepare(writer, name)
            return writer, connect(path, timeout=2), stack.pop_all()
        except OSError as error:
            raise SetupError(f"cannot open the store {name}: {error.strerror}") from None
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise SetupError(
                    f"the store {name} is locked by another process; stop that one, choose another file "
                    "with --store, or share tasks through PostgreSQL"
                ) from None
            raise SetupError(f"cannot open the store {name}: {error}") from None


def _prepare(db: sqlite3.Connection, name: str) -> None:
    # Nothing is written until the file is known to be ours, and of a format that we can read.
    application, format, tables = db.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if tables and application != _APPLICATION_ID:
        raise SetupError(f"{name} is another program's database, not a task store")
    if format > FORMAT:
        raise SetupError(f"the store {name} has the newer format {format}; this release reads {FORMAT}, so upgrade")
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")
    if not tables:
        db.executescript(_SCHEMA)
    db.executescript("BEGIN IMMEDIATE; ROLLBACK")

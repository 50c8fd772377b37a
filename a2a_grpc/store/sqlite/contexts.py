"""The SQLite store's contexts: each one's value, and whose turn it is."""

from a2a_grpc.store.base import LATE_COMMIT, REPLIES, Key, Standing, without_replies
from a2a_grpc.store.sqlite.writer import Db

_PUT = """
INSERT INTO contexts VALUES (?1, ?2, 0, ?3, NULL, ?4) ON CONFLICT (owner, id) DO UPDATE SET updated = ?3, data = ?4
"""
# Only a running task has a runner.
_STANDING = f"""
SELECT t.updated, coalesce(c.version, 0),
    (SELECT id FROM tasks WHERE owner = t.owner AND id = c.holder AND +context_id = c.id AND runner IS NOT NULL),
    (SELECT id FROM tasks INDEXED BY tasks_by_context
        WHERE owner = t.owner AND context_id = t.context_id AND runner IS NOT NULL
        AND updated BETWEEN coalesce(c.version, 0) - {LATE_COMMIT} AND t.updated AND (updated < t.updated OR id < t.id)
        ORDER BY updated DESC, id DESC LIMIT 1)
FROM tasks t LEFT JOIN contexts c ON c.owner = t.owner AND c.id = t.context_id
WHERE t.owner = ? AND t.id = ? AND t.runner IS NOT NULL
"""
_HOLD = """
INSERT INTO contexts SELECT owner, context_id, ?5, updated, ?3, NULL
FROM tasks WHERE owner = ?1 AND id = ?2 AND version = ?6
ON CONFLICT (owner, id) DO UPDATE SET version = ?5, holder = ?3 WHERE version = ?4
"""
_DROP = f"""
DELETE FROM contexts WHERE owner = ?1 AND id = ?2 AND NOT EXISTS (
    SELECT 1 FROM tasks INDEXED BY tasks_by_context WHERE owner IN (?1, ?1 || '{REPLIES}') AND context_id = ?2)
"""


def put_value(db: Db, owner: str, context_id: str, updated: int, value: bytes) -> None:
    db.execute(_PUT, (without_replies(owner), context_id, updated, value))


def read_standing(db: Db, key: Key) -> Standing | None:
    row = db.execute(_STANDING, key).fetchone()
    return Standing(*row) if row else None


def hold(db: Db, key: Key, at: int, held: bool, after: int, version: int) -> bool:
    holder = key[1] if held else None
    return db.execute(_HOLD, (*key, holder, after, version, at)).rowcount > 0


def delete_task(db: Db, task: int) -> None:
    """Deletes a task, and its context if no other task is in it."""
    owner, context_id = db.execute("SELECT owner, context_id FROM tasks WHERE row = ?", (task,)).fetchone()
    db.execute("DELETE FROM tasks WHERE row = ?", (task,))
    db.execute(_DROP, (without_replies(owner), context_id))

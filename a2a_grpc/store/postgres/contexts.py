"""The PostgreSQL store's contexts: each one's value, and whose turn it is."""

from collections.abc import Iterable

from a2a_grpc.store.base import LATE_COMMIT, REPLIES, Key, Standing
from a2a_grpc.store.postgres.link import Link
from a2a_grpc.store.postgres.schema import hashed, key_prefix

# A task's key is made here as `hashed` makes it. Only a running task has a runner.
_STANDING = f"""
SELECT t.updated, coalesce(c.version, 0),
    (SELECT id FROM (SELECT * FROM a2a_tasks WHERE key = substr(sha256($2 || c.holder), 1, 20) OFFSET 0) h
        WHERE context = t.context AND runner IS NOT NULL),
    (SELECT id FROM (
        SELECT id, runner FROM a2a_tasks WHERE owner = t.owner AND context = t.context
        AND updated >= coalesce(c.version, 0) - {LATE_COMMIT} AND (updated, id) < (t.updated, t.id)
        ORDER BY updated DESC, id DESC OFFSET 0) earlier WHERE runner IS NOT NULL LIMIT 1)
FROM (SELECT * FROM a2a_tasks WHERE key = $1 OFFSET 0) t LEFT JOIN LATERAL (
    SELECT version, holder FROM a2a_contexts WHERE owner = t.owner AND id = t.context OFFSET 0) c ON true
WHERE t.runner IS NOT NULL
"""
_HOLD = """
INSERT INTO a2a_contexts AS c SELECT owner, context, $4, updated, CASE WHEN $2 THEN id END
FROM a2a_tasks WHERE key = $1 AND version = $5
ON CONFLICT (owner, id) DO UPDATE SET version = $4, holder = excluded.holder WHERE c.version = $3
RETURNING 1
"""
_IS_EMPTY = f"""
NOT EXISTS (SELECT FROM a2a_tasks WHERE owner = c.owner AND context = c.id OFFSET 0)
AND NOT EXISTS (SELECT FROM a2a_tasks WHERE owner = c.owner || '{REPLIES}'::bytea AND context = c.id OFFSET 0)
"""
# A row that a new task changes meanwhile moves to another place, and so stays.
_DROP = f"""
DELETE FROM a2a_contexts WHERE ctid = ANY(array(
    SELECT c.place FROM unnest($1::bytea[], $2::bytea[]) w(owner, id), LATERAL (
        SELECT ctid AS place, owner, id FROM a2a_contexts WHERE owner = w.owner AND id = w.id OFFSET 0) c
    WHERE {_IS_EMPTY}))
"""
_DROP_ALL = (
    f"DELETE FROM a2a_contexts WHERE ctid = ANY(array(SELECT ctid FROM a2a_contexts c WHERE {{}} AND {_IS_EMPTY}))"
)


class Contexts:
    def __init__(self, link: Link) -> None:
        self._fetch = link.fetch

    async def load(self, owner: str, context_id: str) -> bytes:
        sql = "SELECT data FROM a2a_contexts WHERE owner = $1 AND id = $2 AND data IS NOT NULL"
        rows = await self._fetch(sql, owner.encode(), context_id.encode())
        return bytes(rows[0][0]) if rows else b""

    async def standing(self, key: Key) -> Standing | None:
        rows = await self._fetch(_STANDING, hashed(key), key_prefix(key[0]))
        if not rows:
            return None
        arrived, version, holder, ahead = rows[0]
        return Standing(arrived, version, holder and holder.decode(), ahead and ahead.decode())

    async def hold(self, key: Key, at: int, held: bool, after: int, version: int) -> bool:
        return bool(await self._fetch(_HOLD, hashed(key), held, after, version, at))

    async def drop_empty(self, contexts: Iterable[tuple[bytes, bytes]]) -> None:
        """Deletes those of these `(owner, id)` that have no task left."""
        names = {(owner.removesuffix(REPLIES.encode()), id) for owner, id in contexts}
        if names:
            await self._fetch(_DROP, *zip(*names, strict=True))

    async def drop_leftovers(self, before: int) -> None:
        """A replica may have died between deleting a context's last task and deleting the context."""
        await self._fetch(_DROP_ALL.format("updated < $1"), before)

    async def drop_leftovers_of(self, owner: str) -> None:
        await self._fetch(_DROP_ALL.format("owner = $1"), owner.encode())

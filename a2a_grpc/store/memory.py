"""A store that lasts as long as the process."""

import asyncio
import heapq
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from a2a_grpc.limits import MIB
from a2a_grpc.store.base import Conflict, Key, Query, Record, Webhook, Write
from a2a_grpc.task.states import FINISHED


@dataclass(slots=True)
class _Row:
    context_id: str
    state: int = 0
    updated: int = 0
    version: int = 0
    snapshot: bytes | None = None
    snapshot_version: int = 0
    notes: bytes = b""
    size: int = 0
    events: list[bytes] = field(default_factory=list)


class MemoryStore:
    """Keeps the latest finished tasks, up to a count and a size, and every unfinished one."""

    shared = False

    def __init__(self, max_finished: int = 10_000, max_finished_size: int = 512 * MIB) -> None:
        self._max_finished = max_finished
        self._max_finished_size = max_finished_size
        self._rows: dict[Key, _Row] = {}
        self._finished: OrderedDict[Key, None] = OrderedDict()
        self._finished_size = 0
        self._webhooks: dict[Key, dict[str, Webhook]] = {}
        self._owed: set[tuple[Key, str]] = set()
        self._claimed: set[tuple[Key, str]] = set()

    def append(self, write: Write) -> asyncio.Future[bool]:
        future: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        row = self._rows.get(write.key) or _Row(write.context_id)
        if row.version != write.after:
            future.set_exception(Conflict())
            return future
        self._rows[write.key] = row
        row.state, row.updated, row.notes = write.state, write.updated, write.notes
        row.version += len(write.events)
        if write.needs_log:
            row.events += write.events
            row.size += sum(map(len, write.events))
        if write.snapshot is not None:
            row.snapshot, row.snapshot_version = write.snapshot, row.version
        if write.webhook:
            self._put(write.webhook)
        webhooks = self._webhooks.get(write.key, ())
        for id in webhooks:
            self._owed.add((write.key, id))
        if write.state in FINISHED:
            row.size += len(write.snapshot or b"")
            self._finished[write.key] = None
            self._finished_size += row.size
            while len(self._finished) > self._max_finished or self._finished_size > self._max_finished_size:
                self._delete(next(iter(self._finished)))
        future.set_result(bool(webhooks))
        return future

    def _delete(self, key: Key) -> None:
        del self._finished[key]
        self._finished_size -= self._rows.pop(key).size
        for id in self._webhooks.pop(key, ()):
            self._owed.discard((key, id))

    async def load(self, key: Key, after: int | None = None) -> Record | None:
        if (row := self._rows.get(key)) is None:
            return None
        snapshot, base = (row.snapshot, row.snapshot_version) if after is None else (None, after)
        return Record(snapshot, row.events[max(len(row.events) - (row.version - base), 0) :], row.version, row.notes)

    async def find(self, query: Query) -> tuple[list[tuple[int, str]], int]:
        matches = [
            (row.updated, id)
            for (owner, id), row in self._rows.items()
            if owner == query.owner
            and query.context_id in ("", row.context_id)
            and query.state in (0, row.state)
            and (query.since is None or row.updated >= query.since)
        ]
        rest = [match for match in reversed(matches) if query.before is None or match < query.before]
        return heapq.nlargest(query.limit, rest), len(matches)

    async def context_predates_format_2(self, owner: str, context_id: str) -> bool:
        return False

    async def seize(self, key: Key) -> None:
        """There is no other process to take it from."""

    async def orphans(self, own: bool) -> list[tuple[Key, int]]:
        rows = self._rows.items() if own else ()
        return [(key, row.version) for key, row in rows if row.version > row.snapshot_version]

    def watch(self, versions: Callable[[], Mapping[Key, int]], changed: Callable[[Key], None]) -> None:
        """There is no other process to hear from."""

    async def purge(self, before: int) -> int:
        owing = {key for key, _ in self._owed}
        old = [key for key in self._finished if self._rows[key].updated < before and key not in owing]
        for key in old:
            self._delete(key)
        return len(old)

    def _put(self, webhook: Webhook) -> None:
        webhooks = self._webhooks.setdefault(webhook.key, {})
        webhook = webhooks[webhook.id] = webhook._replace(delivered=webhooks.get(webhook.id, webhook).delivered)
        if webhook.delivered < self._rows[webhook.key].version:
            self._owed.add((webhook.key, webhook.id))

    async def put_webhook(self, webhook: Webhook) -> None:
        if webhook.key in self._rows:
            self._put(webhook)

    async def webhooks(self, key: Key) -> list[Webhook]:
        return sorted(self._webhooks.get(key, {}).values())

    async def delete_webhook(self, key: Key, id: str) -> None:
        self._webhooks.get(key, {}).pop(id, None)
        self._owed.discard((key, id))
        self._claimed.discard((key, id))

    async def claim_webhooks(self, limit: int) -> list[Webhook]:
        free = list(self._owed - self._claimed)[:limit]
        self._claimed.update(free)
        return [self._webhooks[key][id] for key, id in free]

    async def advance_webhook(self, webhook: Webhook, delivered: int, release: bool) -> Webhook | None:
        name = webhook.key, webhook.id
        current = self._webhooks.get(webhook.key, {}).get(webhook.id) if name in self._claimed else None
        if release or not current:
            self._claimed.discard(name)
        if current:
            current = self._webhooks[webhook.key][webhook.id] = current._replace(delivered=delivered)
            if delivered >= self._rows[webhook.key].version:
                self._owed.discard(name)
        return current

    async def close(self) -> None:
        """There is nothing to release."""

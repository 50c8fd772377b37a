"""The memory store's tasks, and which of them go when there are too many."""

import asyncio
import heapq
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate

from a2a_grpc.errors import ResourceExhaustedError
from a2a_grpc.limits import MAX_WEBHOOKS, MIB
from a2a_grpc.store.base import Conflict, Key, Page, Query, Record, Webhook, Write
from a2a_grpc.store.memory.webhooks import MemoryWebhooks
from a2a_grpc.task.states import FINISHED, RUNNING

MAX_UNFINISHED_SIZE = 512 * MIB
"""For one owner. All together have twice that."""
# What Python takes for a task and for an event, beyond their bytes.
_TASK_OVERHEAD = 1000
_EVENT_OVERHEAD = 40
_PAGE_EVENTS = 256


@dataclass(slots=True)
class _Row:
    owner: "_Holdings"
    context_id: str
    state: int = 0
    updated: int = 0
    version: int = 0
    snapshot: bytes | None = None
    snapshot_version: int = 0
    notes: bytes = b""
    size: int = 0
    events: list[bytes] = field(default_factory=list)

    def index_after(self, version: int) -> int:
        return max(len(self.events) - (self.version - version), 0)


@dataclass(slots=True)
class _Holdings:
    """The tasks of one owner, or of all."""

    rows: dict[Key, _Row] = field(default_factory=dict)
    finished: OrderedDict[Key, None] = field(default_factory=OrderedDict)
    finished_size: int = 0
    unfinished_size: int = 0

    def open_size(self) -> int:
        return self.unfinished_size + _TASK_OVERHEAD * (len(self.rows) - len(self.finished))


class MemoryStore(MemoryWebhooks):
    """Keeps the latest finished tasks, up to a count and a size. Unfinished ones are never dropped, only refused."""

    shared = False

    def __init__(
        self,
        max_finished: int = 10_000,
        max_finished_size: int = 512 * MIB,
        max_unfinished_size: int = MAX_UNFINISHED_SIZE,
    ) -> None:
        super().__init__(lambda key: self._rows[key].version)
        self._max_finished = max_finished
        self._max_finished_size = max_finished_size
        self._max_unfinished_size = max_unfinished_size
        self._all = _Holdings()
        self._rows = self._all.rows
        self._owners: dict[str, _Holdings] = {}
        self._contexts: dict[tuple[str, str], dict[Key, _Row]] = {}
        self._heaviest = _Holdings()
        """The owner last seen to have the most finished tasks."""

    def append(self, write: Write) -> asyncio.Future[bool]:
        future: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        row = self._rows.get(write.key)
        if write.after != (row.version if row else 0):
            future.set_exception(Conflict())
            return future
        events_size = sum(map(len, write.events))
        if write.state in FINISHED or self._has_room(write.key, events_size):
            future.set_result(self._apply(write, row or self._create(write), events_size))
        else:
            future.set_exception(self._refusal())
        return future

    def _has_room(self, key: Key, size: int) -> bool:
        """An owner may have half of what the others leave."""
        total = self._all.open_size()
        if total + size <= self._max_unfinished_size:
            return True
        owner = self._owners.get(key[0])
        own = owner.open_size() if owner else 0
        return own + size <= self._max_unfinished_size - (total - own) // 2

    def _refusal(self) -> ResourceExhaustedError:
        what = "the memory store holds too many bytes of unfinished tasks; finish or cancel some"
        return ResourceExhaustedError.past("memory store", self._max_unfinished_size, what)

    def _create(self, write: Write) -> _Row:
        key = write.key
        owner = self._owners.get(key[0]) or self._owners.setdefault(key[0], _Holdings())
        row = _Row(owner, write.context_id)
        self._rows[key] = row
        owner.rows[key] = row
        self._contexts.setdefault((key[0], row.context_id), {})[key] = row
        return row

    def _grow(self, row: _Row, growth: int) -> None:
        row.size += growth
        if row.state in FINISHED:
            self._all.finished_size += growth
            row.owner.finished_size += growth
        else:
            self._all.unfinished_size += growth
            row.owner.unfinished_size += growth

    def _apply(self, write: Write, row: _Row, events_size: int) -> bool:
        key = write.key
        growth = 0
        row.updated = write.updated
        row.version += len(write.events)
        if write.notes is not None:
            growth += len(write.notes) - len(row.notes)
            row.notes = write.notes
        if write.needs_log:
            row.events += write.events
            growth += events_size + _EVENT_OVERHEAD * len(write.events)
        if write.snapshot is not None:
            growth += len(write.snapshot) - len(row.snapshot or b"")
            row.snapshot = write.snapshot
            row.snapshot_version = row.version
        if write.webhook:
            growth += self._put(write.webhook)
        webhooks = self._webhooks.get(key, ())
        for id in webhooks:
            self._offer((key, id))
        if write.state in FINISHED:
            self._finish(key, row, write.state, row.size + growth)
        else:
            row.state = write.state
            self._grow(row, growth)
        return bool(webhooks)

    def _finish(self, key: Key, row: _Row, state: int, size: int) -> None:
        """Moves the task's bytes from the one count to the other."""
        if row.size:
            self._grow(row, -row.size)
        row.state = state
        self._grow(row, size)
        self._all.finished[key] = None
        row.owner.finished[key] = None
        self._make_room(row.owner)

    def _weight(self, holdings: _Holdings) -> float:
        """The part of a limit on finished tasks that is used."""
        return max(len(holdings.finished) / self._max_finished, holdings.finished_size / self._max_finished_size)

    def _make_room(self, grown: _Holdings) -> None:
        """Drops the earliest finished tasks of whoever has the most, so that a flood pushes out only its own."""
        if grown is not self._heaviest and self._weight(grown) > self._weight(self._heaviest):
            self._heaviest = grown
        everyone = self._all
        while len(everyone.finished) > self._max_finished or everyone.finished_size > self._max_finished_size:
            owner, _ = next(iter(everyone.finished))
            loser = self._owners[owner]
            if loser is not self._heaviest and self._weight(self._heaviest) > self._weight(loser):
                loser = self._heaviest
            self._delete(next(iter(loser.finished)))

    def _delete(self, key: Key) -> None:
        row = self._rows[key]
        self._grow(row, -row.size)
        owner = row.owner
        for holdings in (self._all, owner):
            del holdings.rows[key]
            del holdings.finished[key]
        if not owner.rows:
            del self._owners[key[0]]
        context = self._contexts[key[0], row.context_id]
        del context[key]
        if not context:
            del self._contexts[key[0], row.context_id]
        self._remove_all(key)

    async def load(self, key: Key, after: int | None = None) -> Record | None:
        row = self._rows.get(key)
        if row is None:
            return None
        if after is None:
            return Record(row.snapshot, row.events[row.index_after(row.snapshot_version) :], row.version, row.notes)
        return Record(None, row.events[row.index_after(after) :], row.version, row.notes)

    async def read_log(self, key: Key, after: int, limit: int) -> Page:
        row = self._rows.get(key)
        if row is None:
            return Page([], after, 0, 0)
        start = row.index_after(after)
        ahead = row.events[start : start + _PAGE_EVENTS]
        totals = list(accumulate(map(len, ahead)))
        count = bisect_right(totals, limit)
        if not count:
            return Page([], after, row.version, totals[0] if totals else 0)
        unread = len(row.events) - start - count
        return Page(ahead[:count], row.version - unread, row.version, totals[count - 1])

    async def size(self, key: Key) -> int:
        record = await self.load(key)
        return len(record.snapshot or b"") + sum(map(len, record.events)) if record else 0

    async def find(self, query: Query) -> tuple[list[tuple[int, str]], int]:
        if query.context_id:
            rows = self._contexts.get((query.owner, query.context_id), {})
        else:
            rows = self._owners.get(query.owner, _Holdings()).rows
        matches = [
            (row.updated, id)
            for (_, id), row in rows.items()
            if query.state in (0, row.state) and (query.since is None or row.updated >= query.since)
        ]
        rest = [match for match in reversed(matches) if query.before is None or match < query.before]
        return heapq.nlargest(query.limit, rest), len(matches)

    async def context_predates_format_2(self, owner: str, context_id: str) -> bool:
        return False

    async def seize(self, key: Key) -> None:
        """There is no other process to take it from."""

    async def orphans(self, own: bool) -> list[tuple[Key, int]]:
        if not own:
            return []
        return [(key, row.version) for key, row in self._rows.items() if row.state in RUNNING]

    def watch(self, versions: Callable[[], Mapping[Key, int]], changed: Callable[[Key], None]) -> None:
        """There is no other process to hear from."""

    async def purge(self, before: int) -> int:
        old = [key for key in self._all.finished if self._rows[key].updated < before]
        old = [key for key in old if not self._keeps_task(key, before)]
        for key in old:
            self._delete(key)
        return len(old)

    async def put_webhook(self, webhook: Webhook) -> bool:
        key = webhook.key
        if key not in self._rows:
            return True
        if len(self._webhooks.get(key, {}).keys() - {webhook.id}) >= MAX_WEBHOOKS:
            return False
        if self._rows[key].state not in FINISHED and not self._has_room(key, len(webhook.config)):
            raise self._refusal()
        self._resize(key, self._put(webhook))
        return True

    async def delete_webhook(self, key: Key, id: str) -> None:
        if key in self._rows:
            self._resize(key, -self._remove(key, id))

    def _resize(self, key: Key, growth: int) -> None:
        row = self._rows[key]
        self._grow(row, growth)
        self._make_room(row.owner)

    async def close(self) -> None:
        """There is nothing to release."""

"""The memory store's tasks, and which of them go when there are too many."""

import asyncio
import heapq
from bisect import bisect_right
from collections.abc import Callable, Mapping
from itertools import accumulate, islice

from a2a_grpc.errors import ResourceExhaustedError
from a2a_grpc.limits import MIB
from a2a_grpc.store.base import (
    ALL_AGENTS,
    NEVER,
    Agents,
    Conflict,
    Key,
    Page,
    Private,
    Query,
    Record,
    Standing,
    Webhook,
    Write,
    without_replies,
)
from a2a_grpc.store.memory.overview import MemoryOverview
from a2a_grpc.store.memory.rows import Context, Holdings, Row
from a2a_grpc.store.memory.webhooks import MemoryWebhooks
from a2a_grpc.task.states import FINISHED, RUNNING, WAITING

MAX_UNFINISHED_SIZE = 512 * MIB
"""For one owner. All together have twice that."""
# What Python takes for an event, beyond its bytes.
_EVENT_OVERHEAD = 40
_PAGE_EVENTS = 256


class MemoryStore(MemoryWebhooks):
    """Keeps the latest finished tasks, up to a count and a size. Unfinished ones are never dropped, only refused."""

    shared = False
    durable = False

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
        self._all = Holdings()
        self._rows = self._all.rows
        self._owners: dict[str, Holdings] = {}
        self._contexts: dict[tuple[str, str], Context] = {}
        self._heaviest = Holdings()
        """The owner last seen to have the most finished tasks."""

    def append(self, write: Write) -> asyncio.Future[bool]:
        future: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        row = self._rows.get(write.key)
        if write.after != (row.version if row else 0) or (write.webhook and not self._fits(write.webhook)):
            future.set_exception(Conflict())
            return future
        events_size = sum(map(len, write.events))
        private_size = write.private.size if write.private else 0
        if write.state in FINISHED or self._has_room(write.key, events_size + private_size):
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

    def _create(self, write: Write) -> Row:
        key = write.key
        owner = self._owners.get(key[0]) or self._owners.setdefault(key[0], Holdings())
        name = (without_replies(key[0]), write.context_id)
        context = self._contexts.get(name) or self._contexts.setdefault(name, Context())
        row = Row(owner, context, write.context_id, write.origin)
        self._rows[key] = row
        owner.rows[key] = row
        context[key] = row
        return row

    def _grow(self, row: Row, growth: int) -> None:
        row.size += growth
        if row.state in FINISHED:
            self._all.finished_size += growth
            row.owner.finished_size += growth
        else:
            self._all.unfinished_size += growth
            row.owner.unfinished_size += growth

    def _apply(self, write: Write, row: Row, events_size: int) -> bool:
        key = write.key
        growth = 0
        row.updated = write.updated
        row.version += len(write.events)
        if row.context.running is not None:
            row.context.note_state(key, write.state)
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
        if write.private:
            self._keep(row, write.private)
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

    def _keep(self, row: Row, private: Private) -> None:
        self._grow(row, row.enter(private.entries))
        if private.context_value is not None:
            context = row.context
            if context.payer:
                self._grow(context.payer, -len(context.value))
            context.value = private.context_value
            self._charge(context, row)

    def _charge(self, context: Context, payer: Row) -> None:
        context.payer = payer
        self._grow(payer, len(context.value))

    def _finish(self, key: Key, row: Row, state: int, size: int) -> None:
        """Moves the task's bytes from the one count to the other."""
        if row.size:
            self._grow(row, -row.size)
        row.state = state
        self._grow(row, size)
        self._all.finished[key] = None
        row.owner.finished[key] = None
        self._make_room(row.owner)

    def _weight(self, holdings: Holdings) -> float:
        """The part of a limit on finished tasks that is used."""
        return max(len(holdings.finished) / self._max_finished, holdings.finished_size / self._max_finished_size)

    def _make_room(self, grown: Holdings) -> None:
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
        context = row.context
        self._grow(row, -row.size)
        owner = row.owner
        for holdings in (self._all, owner):
            del holdings.rows[key]
            holdings.finished.pop(key, None)
        if not owner.rows:
            del self._owners[key[0]]
        del context[key]
        if context.running:
            context.note_state(key, state=0)
        if not context:
            if context.payer:
                context.payer = None  # They refer to each other, and would wait for the collector.
            del self._contexts[without_replies(key[0]), row.context_id]
        elif context.payer is row:
            self._charge(context, next(reversed(context.values())))
        self._remove_all(key)

    async def load(self, key: Key, after: int | None = None) -> Record | None:
        row = self._rows.get(key)
        if row is None:
            return None
        if after is None:
            events = row.events[row.index_after(row.snapshot_version) :]
            return Record(row.snapshot, events, row.version, row.notes, row.origin)
        return Record(None, row.events[row.index_after(after) :], row.version, row.notes, row.origin)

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
            rows: dict[Key, Row] = self._contexts.get((without_replies(query.owner), query.context_id), Context())
        else:
            rows = self._owners.get(query.owner, Holdings()).rows
        matches = [
            (row.updated, id)
            for (owner, id), row in rows.items()
            if owner == query.owner
            and query.state in (0, row.state)
            and (query.since is None or row.updated >= query.since)
        ]
        rest = [match for match in reversed(matches) if query.before is None or match < query.before]
        return heapq.nlargest(query.limit, rest), len(matches)

    async def context_predates_format_2(self, owner: str, context_id: str) -> bool:
        return False

    async def load_entry(self, key: Key, entry: int) -> bytes:
        row = self._rows.get(key)
        return row.entries.get(entry, b"") if row and row.entries else b""

    async def load_context(self, owner: str, context_id: str) -> bytes:
        context = self._contexts.get((owner, context_id))
        return context.value if context else b""

    async def standing(self, key: Key) -> Standing | None:
        row = self._rows.get(key)
        return row.context.standing(key) if row and row.state in RUNNING else None

    async def hold_context(self, key: Key, at: int, *, held: bool, after: int, version: int) -> bool:
        row = self._rows.get(key)
        if row is None or row.version != at or row.context.version != after:
            return False
        context = row.context
        context.version = version
        context.holder = key if held else None
        return True

    async def unanswered(self, before: int, agents: Agents, limit: int) -> list[tuple[Key, int]]:
        waiting = ((key, row) for key, row in self._rows.items() if row.state in WAITING and row.updated < before)
        return list(islice(((key, row.version) for key, row in waiting if agents.include(row.origin)), limit))

    async def delete(self, key: Key) -> bool:
        if key not in self._rows:
            return False
        self._delete(key)
        return True

    async def forget_owner(self, owner: str) -> None:
        """Everything goes with the owner's last task."""

    async def seize(self, key: Key) -> None:
        """There is no other process to take it from."""

    async def orphans(self, own: bool) -> list[tuple[Key, int]]:
        if not own:
            return []
        return [(key, row.version) for key, row in self._rows.items() if row.state in RUNNING]

    def watch(self, versions: Callable[[], Mapping[Key, int]], changed: Callable[[Key], None]) -> None:
        """There is no other process to hear from."""

    async def purge(self, before: int, agents: Agents = ALL_AGENTS, since: int = -NEVER) -> int:
        old = [key for key in self._all.finished if since <= self._rows[key].updated < before]
        old = [key for key in old if agents.include(self._rows[key].origin) and not self._keeps_task(key, before)]
        for key in old:
            self._delete(key)
        return len(old)

    async def put_webhook(self, webhook: Webhook) -> bool:
        key = webhook.key
        if key not in self._rows:
            return True
        if not self._fits(webhook):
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

    def overview(self) -> MemoryOverview:
        return MemoryOverview(self._rows, self)

    async def close(self) -> None:
        """There is nothing to release."""

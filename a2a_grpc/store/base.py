"""What the engine asks of a store. A store keeps protobuf bytes and never looks inside them."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

Key = tuple[str, str]
"""A task's owner and id. With the owner in the key, nobody can even name another's task."""


class Webhook(NamedTuple):
    """A push config. It is also its own outbox: every event after `delivered` is owed to it."""

    key: Key
    id: str
    generation: str
    config: bytes
    delivered: int


@dataclass(slots=True)
class Write:
    """One atomic step of one task. A task's version is the number of events in its log."""

    key: Key
    after: int
    """The version that this follows; 0 creates the task."""
    events: list[bytes]
    context_id: str
    state: int
    updated: int
    """The status timestamp, in microseconds."""
    snapshot: bytes | None
    """The whole task, given when it stops running, which frees its lease. Without one, the writer holds it."""
    notes: bytes = b""
    """The engine's own facts about the task, which callers never see."""
    leased: bool = False
    """The write goes on with a running turn, so it needs the lease."""
    webhook: Webhook | None = None

    @property
    def needs_log(self) -> bool:
        """A task that stops within its first write has no reader behind its snapshot."""
        return bool(self.after or self.snapshot is None or self.webhook)


class Record(NamedTuple):
    """A stored task: its last snapshot, if any, and the events since."""

    snapshot: bytes | None
    events: list[bytes]
    version: int
    notes: bytes


class Query(NamedTuple):
    owner: str
    limit: int
    context_id: str = ""
    state: int = 0
    since: int | None = None
    before: tuple[int, str] | None = None
    """The `(updated, id)` of the previous page's last task."""


class Conflict(Exception):
    """The task is not at the version that a write follows, or the writer has lost the lease."""


class Store(Protocol):
    """Every method raises `UnavailableError`, promptly, while the storage is failing."""

    shared: bool
    """Other processes write here too."""

    def append(self, write: Write) -> asyncio.Future[bool]:
        """Commits a write, or fails with `Conflict`. True if a webhook is now owed events."""

    async def load(self, key: Key, after: int | None = None) -> Record | None:
        """Reads a task or, for a reader that has it up to the version `after`, only the later events."""

    async def find(self, query: Query) -> tuple[list[tuple[int, str]], int]:
        """A page of `(updated, id)`, greatest first, and the number of matches on all pages."""

    async def context_predates_format_2(self, owner: str, context_id: str) -> bool:
        """Whether the context held a task when the store left format 1. The answer never changes."""

    async def seize(self, key: Key) -> None:
        """Takes a running task's lease, so that its runner can write no more."""

    async def orphans(self, own: bool) -> list[tuple[Key, int]]:
        """Running tasks, with their versions, whose runner is dead or, with `own`, this process."""

    def watch(self, versions: Callable[[], Mapping[Key, int]], changed: Callable[[Key], None]) -> None:
        """Reports each task that another process moves past the version that `versions` gives."""

    async def purge(self, before: int) -> int:
        """Deletes some tasks that finished before then and owe no webhook; returns how many."""

    async def put_webhook(self, webhook: Webhook) -> None:
        """Adds a webhook. One that replaces another takes over its place in the log."""

    async def webhooks(self, key: Key) -> list[Webhook]:
        """A task's webhooks, by id."""

    async def delete_webhook(self, key: Key, id: str) -> None: ...

    async def claim_webhooks(self, limit: int) -> list[Webhook]:
        """Takes webhooks that are owed events and that no living process holds."""

    async def advance_webhook(self, webhook: Webhook, delivered: int, release: bool) -> Webhook | None:
        """Records progress. Returns the webhook as it is now, or None if it is gone or not ours."""

    async def close(self) -> None: ...


def pack(events: Iterable[bytes]) -> bytes:
    """Joins a write's events into one value, each behind its length, so that a write is one row."""
    return b"".join([piece for event in events for piece in (len(event).to_bytes(4), event)])


def unpack(rows: Iterable[tuple[int, bytes]], after: int) -> list[bytes]:
    """The events that follow a version, from ordered rows of `(version reached, packed events)`."""
    events: list[bytes] = []
    version = after
    for version, packed in rows:  # noqa: B007
        at = 0
        while at < len(packed):
            start = at + 4
            at = start + int.from_bytes(packed[at:start])
            events.append(packed[start:at])
    return events[max(len(events) - (version - after), 0) :]


Item = TypeVar("Item")


class GroupCommit(Generic[Item]):
    """Gathers what arrives during one commit into the next.

    `commit` returns a result or an exception for each item. If it raises, all of them fail.
    """

    def __init__(self, commit: Callable[[list[Item]], Awaitable[list[Any]]]) -> None:
        self._commit = commit
        self._waiting: list[tuple[Item, asyncio.Future[Any]]] = []
        self._running: asyncio.Task[None] | None = None

    def submit(self, item: Item) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        self._waiting.append((item, future))
        self._running = self._running or loop.create_task(self._run())
        return future

    async def _run(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, []
            try:
                results = await self._commit([item for item, _ in batch])
            except Exception as error:
                results = [error] * len(batch)
            for (_, future), result in zip(batch, results, strict=True):
                if future.cancelled():
                    continue
                if isinstance(result, Exception):
                    future.set_exception(result)
                else:
                    future.set_result(result)
        self._running = None

    async def drain(self) -> None:
        if self._running:
            await self._running

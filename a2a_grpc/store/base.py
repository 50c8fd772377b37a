"""What the engine asks of a store. A store keeps protobuf bytes and never looks inside them."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple, Protocol

from a2a_grpc.task.states import RUNNING

if TYPE_CHECKING:
    from a2a_grpc.store.overview import Overview

Key = tuple[str, str]
"""A task's owner and id. With the owner in the key, nobody can even name another's task."""
NEVER = 2**62
"""Later than any time. A store's times are microseconds since 1970."""
REPLIES = "+replies"
"""Ends the owner of a plain reply's record. That keeps it from ListTasks, though it is part of the owner's context."""
LATE_COMMIT = 5_000_000
"""A turn that is stored more than this long after a later one of its context has begun may lose its place."""


def without_replies(owner: str) -> str:
    return owner.removesuffix(REPLIES)


class Origin(NamedTuple):
    """Whom a task is for, in words, since its owner is a digest."""

    agent: str
    """Its name among a bridge's agents. A lone agent has none."""
    tenant: str
    caller_name: str
    caller_scheme: str
    caller_scopes: str
    """Sorted, and joined by spaces."""


NO_NAMES = Origin("", "", "", "", "")
"""An anonymous caller's task on a lone agent."""


class Entry(IntEnum):
    """What a task keeps beside its log, out of callers' sight. Stores hold these numbers, and take any other."""

    REQUEST = 0
    VALUE = 1


@dataclass(slots=True)
class Private:
    """The part of a write that no reader of the task is given."""

    entries: dict[int, bytes] = field(default_factory=dict)
    """Each replaces the one before it."""
    context_value: bytes | None = None

    @property
    def size(self) -> int:
        return sum(map(len, self.entries.values())) + len(self.context_value or b"")


class Standing(NamedTuple):
    """Where a running task stands among those of its context."""

    arrived: int
    """Its status timestamp, which does not change while it waits."""
    version: int
    """Changes whenever the context is held or let go. It is about when the latest holder arrived."""
    holder: str | None
    """The task that holds the context, if it is still running."""
    ahead: str | None
    """The running task that arrived last before this one."""


class Agents(NamedTuple):
    """Selects tasks by `Origin.agent`. A task with no origin counts as a lone agent's."""

    names: frozenset[str]
    only: bool
    """Otherwise all but these."""

    def include(self, origin: Origin | None) -> bool:
        name = origin.agent if origin else ""
        return (name in self.names) == self.only


ALL_AGENTS = Agents(frozenset(), only=False)


class Webhook(NamedTuple):
    """A push config. It is also its own outbox: every event after `delivered` is owed to it."""

    key: Key
    id: str
    generation: str
    config: bytes
    delivered: int
    caller: str = ""
    """Whose share of the senders it uses."""
    failing_since: int = 0
    """When the next event first could not be delivered; 0 if that has not happened."""
    agent: str = ""
    """Its task's, for the metrics. It is not stored with the webhook."""


class Rest(NamedTuple):
    """A claimed webhook is let go, and cannot be claimed again until it is woken."""

    webhook: Webhook
    """With the `delivered` and `failing_since` to record."""
    due: int
    """When to wake it at the latest. With `NEVER`, it is parked."""
    waits_for: str | None = None
    """A lane by whose name it can be woken sooner."""
    parked: int = 0
    """When it was parked."""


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
    """The whole task, which spares readers the events so far."""
    notes: bytes | None = b""
    """The engine's own facts about the task, which callers never see. None leaves them as they are."""
    leased: bool = False
    """The write goes on with a running turn, so it needs the lease."""
    webhook: Webhook | None = None
    origin: Origin | None = None
    """For the write that creates the task."""
    private: Private | None = None

    @property
    def version(self) -> int:
        return self.after + len(self.events)

    @property
    def running(self) -> bool:
        """The writer holds a running task's lease. A write that stops the task frees it."""
        return self.state in RUNNING

    @property
    def size(self) -> int:
        size = sum(map(len, self.events)) + len(self.snapshot or b"")
        return size + self.private.size if self.private else size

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
    origin: Origin | None = None


class Page(NamedTuple):
    """A stretch of a task's log."""

    events: list[bytes]
    version: int
    """That of the last event here."""
    latest: int
    """The task's."""
    size: int
    """Bytes read. With no events, the least limit that gives some, or 0 at the end of the log."""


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
    durable: bool
    """It outlives this process."""

    def append(self, write: Write) -> asyncio.Future[bool]:
        """Commits a write, or fails with `Conflict`. True if a webhook is now owed events."""

    async def load(self, key: Key, after: int | None = None) -> Record | None:
        """Reads a task or, for a reader that has it up to the version `after`, only the later events."""

    async def read_log(self, key: Key, after: int, limit: int) -> Page:
        """The next events after a version, up to `limit` bytes."""

    async def size(self, key: Key) -> int:
        """The bytes that `load` would read."""

    async def find(self, query: Query) -> tuple[list[tuple[int, str]], int]:
        """A page of `(updated, id)`, greatest first, and the number of matches on all pages."""

    async def context_predates_format_2(self, owner: str, context_id: str) -> bool:
        """Whether the context held a task when the store left format 1. The answer never changes."""

    async def load_entry(self, key: Key, entry: int) -> bytes:
        """Empty if there is none."""

    async def load_context(self, owner: str, context_id: str) -> bytes:
        """A context's value; empty if there is none. It lasts as long as any task of the context."""

    async def standing(self, key: Key) -> Standing | None:
        """None unless the task is running."""

    async def hold_context(self, key: Key, at: int, *, held: bool, after: int, version: int) -> bool:
        """Gives a task's context to that task, or else to none.

        It does so only if the task's version is still `at`, and `Standing.version` is still `after`.
        """

    async def unanswered(self, before: int, agents: Agents, limit: int) -> list[tuple[Key, int]]:
        """Tasks, with their versions, that have been waiting since before then."""

    async def delete(self, key: Key) -> bool:
        """Deletes a task with all that it has, in whatever state, and tells other processes. False if there is none."""

    async def forget_owner(self, owner: str) -> None:
        """Deletes what is left of an owner who has no tasks. Other processes are told of a key with an empty id."""

    async def seize(self, key: Key) -> None:
        """Takes a running task's lease, so that its runner can write no more."""

    async def orphans(self, own: bool) -> list[tuple[Key, int]]:
        """Running tasks, with their versions, whose runner is dead or, with `own`, this process."""

    def watch(self, versions: Callable[[], Mapping[Key, int]], changed: Callable[[Key], None]) -> None:
        """Reports each task that another process deletes, or moves past the version that `versions` gives."""

    async def purge(self, before: int, agents: Agents = ALL_AGENTS, since: int = -NEVER) -> int:
        """Deletes a batch of the tasks that finished between those times; returns 0 once nothing is left to do.

        A task stays while a webhook is owed its events, unless that webhook was parked before then.
        """

    async def put_webhook(self, webhook: Webhook) -> bool:
        """Adds a webhook, unless the task has `MAX_WEBHOOKS` others.

        One that replaces another takes over its place in the log, and is neither failing, resting nor parked.
        """

    async def webhooks(self, key: Key) -> list[Webhook]:
        """A task's webhooks, by id."""

    async def delete_webhook(self, key: Key, id: str) -> None: ...

    async def claim_webhooks(self, limit: int) -> list[Webhook]:
        """Takes webhooks that are owed events, do not rest, and are held by no living process."""

    async def advance_webhook(self, webhook: Webhook, delivered: int, release: bool) -> Webhook | None:
        """Records progress, which ends any failing. Returns the webhook as it is now, if it is still ours."""

    async def rest_webhooks(self, rests: list[Rest]) -> None:
        """A webhook whose config has been replaced meanwhile is only let go."""

    async def wake_webhooks(self, until: int, limit: int) -> int:
        """Wakes webhooks that are due by then; returns how many."""

    async def wake_lane(self, lane: str, limit: int) -> int:
        """Wakes webhooks that wait for a lane, those that are due first; returns how many."""

    def overview(self) -> "Overview":
        """What operators see: the tasks of all owners."""

    async def close(self) -> None: ...

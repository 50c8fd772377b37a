"""What an operator asks of a store: questions across owners, which the engine never asks."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from a2a_grpc.store.base import NEVER, Key


class TaskPlace(NamedTuple):
    """Orders the tasks of all owners."""

    updated: int
    id: str = ""
    owner: str = ""


class Summary(NamedTuple):
    """A task without its content. The names are None where they were not recorded."""

    updated: int
    id: str
    owner: str
    context_id: str
    state: int
    version: int
    agent: str | None
    tenant: str | None
    caller_name: str | None
    caller_scheme: str | None

    @property
    def key(self) -> Key:
        return self.owner, self.id

    @property
    def place(self) -> TaskPlace:
        return TaskPlace(self.updated, self.id, self.owner)


@dataclass(frozen=True, kw_only=True)
class TaskQuery:
    """A filter that is None takes everything."""

    limit: int
    states: Collection[int]
    agent: str | None = None
    owners: Collection[str] | None = None
    since: int = -NEVER
    before: TaskPlace


class ParkedPlace(NamedTuple):
    """Orders parked webhooks."""

    parked: int
    task_id: str = ""
    owner: str = ""
    id: str = ""


class Parked(NamedTuple):
    task: Summary
    id: str
    config: bytes
    delivered: int
    parked: int

    @property
    def place(self) -> ParkedPlace:
        return ParkedPlace(self.parked, self.task.id, self.task.owner, self.id)


@dataclass(frozen=True, kw_only=True)
class ParkedQuery:
    """A filter that is None takes everything."""

    limit: int
    agent: str | None = None
    owners: Collection[str] | None = None
    task: Key | None = None
    id: str | None = None
    after: ParkedPlace


class Overview(Protocol):
    """Its methods fail as a store's do."""

    async def prepare(self) -> None:
        """Builds the indexes that keep the rest quick. They cost every write, so a store has none until this."""

    async def tasks(self, query: TaskQuery) -> list[Summary]:
        """Greatest place first."""

    async def task(self, key: Key) -> Summary | None: ...

    async def tasks_with_id(self, id: str, limit: int) -> list[Summary]: ...

    async def samples_of(self, caller_name: str) -> list[Summary]:
        """One task of each owner that has been recorded under the name."""

    async def known_among(self, owners: Collection[str]) -> set[str]:
        """The owners that have a task, or values in a context."""

    async def parked(self, query: ParkedQuery) -> list[Parked]:
        """Least place first."""

    async def replay(self, webhooks: Sequence[Parked]) -> int:
        """Makes those that are still parked as they were ready to be claimed, as if they had never failed."""

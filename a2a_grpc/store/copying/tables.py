"""All that a store holds, in a form that belongs to neither database, and what each must do with it.

Leases, claims, counts and scratch tables are left out: a target makes its own.
"""

from collections.abc import AsyncIterator, Sequence
from typing import Any, NamedTuple, Protocol

Row = Sequence[Any]
DEAD_RUNNER = 1
"""Given to a running task, so that the next server takes it for an orphan."""


class Column(NamedTuple):
    name: str
    kind: type[str | int | bytes]
    in_format_1: str | None = None
    """The SQL for its value, if that format has no such column."""


class Table(NamedTuple):
    name: str
    columns: tuple[Column, ...]
    is_of_task: bool = False
    """Each row has its task's owner and id in front of these columns."""
    first_format: int = 1

    def columns_in(self, format: int, renamed: dict[str, str]) -> list[str]:
        """The SQL for each column's value, where the table is called `r`."""
        return [
            column.in_format_1 if format == 1 and column.in_format_1 else renamed.get(column.name, f"r.{column.name}")
            for column in self.columns
        ]


_NAME = Column("owner", str), Column("id", str)
_ENTRY = Column("version", int), Column("data", bytes)
TASKS = Table(
    "tasks",
    (
        *_NAME,
        Column("context_id", str),
        Column("state", int),
        Column("updated", int),
        Column("version", int),
        Column("runner", int),
        Column("notes", bytes),
        Column("agent", str, "NULL"),
        Column("tenant", str, "NULL"),
        Column("caller_name", str, "NULL"),
        Column("caller_scheme", str, "NULL"),
        Column("caller_scopes", str, "NULL"),
        Column("snapshot_version", int),
        Column("snapshot", bytes),
    ),
)
WEBHOOKS = Table(
    "webhooks",
    (
        Column("id", str),
        Column("generation", str),
        Column("config", bytes),
        Column("delivered", int),
        Column("caller", str, "''"),
        Column("failing_since", int, "0"),
        Column("due", int, "0"),
        Column("waits_for", str, "NULL"),
        Column("parked", int, "0"),
    ),
    is_of_task=True,
)
FORMAT_1_CONTEXTS = Table("format_1_contexts", _NAME)
"""In a store of format 1, these are the contexts of all its tasks."""
TABLES = (
    TASKS,
    Table("events", _ENTRY, is_of_task=True),
    Table("saved", _ENTRY, is_of_task=True, first_format=2),
    WEBHOOKS,
    Table(
        "contexts",
        (*_NAME, Column("version", int), Column("updated", int), Column("holder", str), Column("data", bytes)),
        first_format=2,
    ),
    FORMAT_1_CONTEXTS,
)
"""Tasks come first, since other rows refer to them."""
RUNNER = f"CASE WHEN r.runner IS NOT NULL THEN {DEAD_RUNNER} END"


class Source(Protocol):
    """A store that no server can use while it is open."""

    @property
    def format(self) -> int: ...

    async def count(self, table: Table) -> int: ...

    def rows(self, table: Table) -> AsyncIterator[Row]:
        """In any order."""


class Target(Source, Protocol):
    """An empty store. Unless it is committed, it is left as it was."""

    async def add(self, table: Table, rows: list[Row]) -> None: ...

    async def commit(self) -> None: ...

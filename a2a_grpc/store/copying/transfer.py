"""Opens the two stores, moves the rows, and compares."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

from a2a_grpc.errors import InternalError, SetupError
from a2a_grpc.limits import MIB
from a2a_grpc.store import POSTGRES_SCHEMES, missing_driver
from a2a_grpc.store.copying import sqlite
from a2a_grpc.store.copying.tables import TABLES, Row, Source, Table, Target

_BATCH_ROWS = 2000
_BATCH_SIZE = 4 * MIB


class Progress(NamedTuple):
    stage: str
    rows: int
    total: int


Copied = dict[str, int]
"""The number of rows in each table."""


@dataclass
class _Tally:
    """The same for the same rows in any order, so that neither database has to sort them."""

    rows: int = 0
    digests: int = 0

    def add(self, rows: list[Row]) -> None:
        self.rows += len(rows)
        self.digests += sum(map(_digest, rows))


def _digest(row: Row) -> int:
    outline = [[len(value)] if isinstance(value, bytes) else value for value in row]
    digest = hashlib.sha256(ascii(outline).encode())
    for value in row:
        if isinstance(value, bytes):
            digest.update(value)
    return int.from_bytes(digest.digest())


async def _batches(store: Source, table: Table) -> AsyncIterator[list[Row]]:
    """Each is emptied when the next is asked for, so that two large rows are never in memory together."""
    if store.format < table.first_format:
        return
    batch: list[Row] = []
    size = 0
    async for row in store.rows(table):
        batch.append(row)
        size += sum(len(value) for value in row if isinstance(value, bytes | str))
        del row
        if size >= _BATCH_SIZE or len(batch) >= _BATCH_ROWS:
            yield batch
            batch.clear()
            size = 0
            await asyncio.sleep(0)  # SQLite never waits, and Ctrl-C needs a wait to act on.
    if batch:
        yield batch


async def _pass_over(store: Source, target: Target | None, tell: Callable[[int], None]) -> dict[str, _Tally]:
    """Reads every row, adds it to the target if there is one, and tells how many it has read."""
    tallies = {table.name: _Tally() for table in TABLES}
    tell(0)
    for table in TABLES:
        async for batch in _batches(store, table):
            tallies[table.name].add(batch)
            if target:
                await target.add(table, batch)
            tell(sum(tally.rows for tally in tallies.values()))
    return tallies


def _driver(url: str, role: str) -> ModuleType:
    if url.startswith("sqlite:"):
        return sqlite
    if not url.startswith(POSTGRES_SCHEMES):
        # What was given may hold a password.
        raise SetupError(f"write the {role} as sqlite:PATH or postgresql://USER:PASSWORD@HOST:PORT/DATABASE")
    try:
        from a2a_grpc.store.copying import postgres
    except ModuleNotFoundError as error:
        raise missing_driver(error) from None
    return postgres


async def copy_store(from_url: str, to_url: str, on_progress: Callable[[Progress], None]) -> Copied:
    """Raises `SetupError` for stores that cannot be used, and an `A2AError` if one fails on the way."""
    reading = _driver(from_url, "source")
    writing = _driver(to_url, "target")
    async with AsyncExitStack() as stack:
        source: Source = await stack.enter_async_context(reading.open_source(from_url))
        target: Target = await stack.enter_async_context(writing.open_target(to_url, source))
        total = sum([await source.count(table) for table in TABLES if table.first_format <= source.format])
        read = await _pass_over(source, target, lambda rows: on_progress(Progress("Copying", rows, total)))
        found = await _pass_over(target, None, lambda rows: on_progress(Progress("Verifying", rows, total)))
        differing = [name for name in read if read[name] != found[name]]
        if differing:
            raise InternalError(f"the copy's {', '.join(differing)} differ from the source's, so it was not kept")
        await target.commit()
    return {name: tally.rows for name, tally in read.items()}

"""The `data` of events and snapshots. SQLite copies a bound or selected value twice, so large ones go round that."""

import sqlite3
from collections.abc import Generator
from contextlib import closing
from typing import Literal, cast

from a2a_grpc.store.packing import Packed

_LARGE = 256 * 1024
Table = Literal["events", "snapshots"]
SMALL_DATA = f"CASE WHEN length(data) < {_LARGE} THEN data END"
"""Selects a value, or NULL for one that is to be opened as a blob."""


def put_value(db: sqlite3.Connection, table: Table, task: int, version: int, pieces: list[bytes]) -> None:
    size = sum(map(len, pieces))
    if size < _LARGE:
        db.execute(f"REPLACE INTO {table} VALUES (?, ?, ?)", (task, version, b"".join(pieces)))
        return
    place = db.execute(f"REPLACE INTO {table} VALUES (?, ?, zeroblob(?))", (task, version, size)).lastrowid
    assert place
    with db.blobopen(table, "data", place) as blob:
        for piece in pieces:
            blob.write(piece)


def read_snapshot(db: sqlite3.Connection, task: int) -> bytes:
    with db.blobopen("snapshots", "data", task, readonly=True) as blob:
        return blob.read()


def event_rows(db: sqlite3.Connection, task: int, after: int) -> Generator[tuple[int, int, Packed], None, None]:
    """Yields `(version reached, size, packed events)`. The last is readable only until the next row is asked for."""
    sql = f"SELECT rowid, version, length(data), {SMALL_DATA} FROM events WHERE task = ? AND version > ? ORDER BY 2"
    with closing(db.execute(sql, (task, after))) as rows:
        for place, version, size, packed in rows:
            if packed is None:
                with db.blobopen("events", "data", place, readonly=True) as blob:
                    yield version, size, cast(Packed, blob)  # Its stub leaves out slices.
            else:
                yield version, size, packed

"""The `data` of events, snapshots and entries. SQLite copies a value twice, so large ones go round that."""

import sqlite3
from collections.abc import Generator
from contextlib import closing
from typing import cast

from a2a_grpc.store.packing import Packed, pack, pieces

_LARGE = 256 * 1024
SMALL_DATA = f"CASE WHEN length(data) < {_LARGE} THEN data END"
"""Selects a value, or NULL for one that is to be opened as a blob."""


def put_snapshot(db: sqlite3.Connection, task: int, version: int, snapshot: bytes) -> None:
    if len(snapshot) < _LARGE:
        db.execute("REPLACE INTO snapshots VALUES (?, ?, ?)", (task, version, snapshot))
    else:
        _put_large(db, "snapshots", task, version, [snapshot])


def put_events(db: sqlite3.Connection, task: int, version: int, events: list[bytes]) -> None:
    if sum(map(len, events)) < _LARGE:
        db.execute("INSERT INTO events VALUES (?, ?, ?)", (task, version, pack(events)))
    else:
        _put_large(db, "events", task, version, pieces(events))


def put_entry(db: sqlite3.Connection, task: int, entry: int, data: bytes) -> None:
    if len(data) < _LARGE:
        db.execute("REPLACE INTO saved VALUES (?, ?, ?)", (task, entry, data))
    else:
        _put_large(db, "saved", task, entry, [data])


def _put_large(db: sqlite3.Connection, table: str, task: int, version: int, parts: list[bytes]) -> None:
    size = sum(map(len, parts))
    place = db.execute(f"REPLACE INTO {table} VALUES (?, ?, zeroblob(?))", (task, version, size)).lastrowid
    assert place
    with db.blobopen(table, "data", place) as blob:
        for part in parts:
            blob.write(part)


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

"""A SQLite store as the source or the target of a copy."""

import os
import sqlite3
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from pathlib import Path

from a2a_grpc.errors import SetupError, UnavailableError
from a2a_grpc.store.copying.tables import FORMAT_1_CONTEXTS, RUNNER, TASKS, WEBHOOKS, Row, Source, Table
from a2a_grpc.store.sqlite.file import find_path
from a2a_grpc.store.sqlite.schema import FORMAT, migrate, read_format
from a2a_grpc.store.sqlite.webhooks import TASK_ROW

_IN_TASKS = {"runner": RUNNER, "snapshot_version": "coalesce(s.version, 0)", "snapshot": "s.data"}
_SNAPSHOT_COLUMNS = 2
"""The last of a task's. Here they have a table of their own."""
_ADD_SNAPSHOT = "INSERT INTO snapshots SELECT row, ?, ? FROM tasks WHERE owner = ? AND id = ?"


def _select(table: Table, format: int) -> str:
    if table is FORMAT_1_CONTEXTS and format == 1:
        return "SELECT DISTINCT owner, context_id FROM tasks INDEXED BY tasks_by_context"
    columns = ", ".join(table.columns_in(format, _IN_TASKS))
    if table is TASKS:
        return f"SELECT {columns} FROM tasks r LEFT JOIN snapshots s ON task = row"
    if table.is_of_task:
        return f"SELECT t.owner, t.id, {columns} FROM {table.name} r CROSS JOIN tasks t ON row = task"
    return f"SELECT {columns} FROM {table.name} r"


def _insert(table: Table) -> str:
    columns = table.columns[:-_SNAPSHOT_COLUMNS] if table is TASKS else table.columns
    values = {column.name: "?" for column in columns}
    if table.is_of_task:
        values = {"task": TASK_ROW} | values
    if table is WEBHOOKS:
        values["owed"] = "0"  # Until the commit.
    return f"INSERT INTO {table.name} ({', '.join(values)}) VALUES ({', '.join(values.values())})"


@contextmanager
def _failures(what: str, kind: type[Exception] = UnavailableError) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise kind(f"{what}: {error.strerror}") from None
    except sqlite3.Error as error:
        raise kind(f"{what}: {error}") from None


class _Source:
    def __init__(self, db: sqlite3.Connection, path: Path, format: int) -> None:
        self._db = db
        self.path = path
        self.format = format

    async def count(self, table: Table) -> int:
        with _failures(f"cannot read {self.path}"):
            return int(self._db.execute(f"SELECT count(*) FROM ({_select(table, self.format)})").fetchone()[0])

    async def rows(self, table: Table) -> AsyncIterator[Row]:
        with _failures(f"cannot read {self.path}"):
            for row in self._db.execute(_select(table, self.format)):
                yield row
                del row


class _Target(_Source):
    """It is built in a file beside its place, which no server would take for a store, and is then moved there."""

    def __init__(self, db: sqlite3.Connection, draft: Path, path: Path) -> None:
        super().__init__(db, path, FORMAT)
        self._draft = draft
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -32000")
        migrate(db, 0)
        (self._application_id,) = db.execute("PRAGMA application_id").fetchone()
        db.executescript("PRAGMA application_id = 0; BEGIN")

    async def add(self, table: Table, rows: list[Row]) -> None:
        with _failures(f"cannot write {self.path}"):
            if table is not TASKS:
                self._db.executemany(_insert(table), rows)
                return
            self._db.executemany(_insert(table), (row[:-_SNAPSHOT_COLUMNS] for row in rows))
            snapshots = ((version, data, owner, id) for owner, id, *_, version, data in rows if data is not None)
            self._db.executemany(_ADD_SNAPSHOT, snapshots)

    async def commit(self) -> None:
        with _failures(f"cannot write {self.path}"):
            self._db.execute("UPDATE webhooks SET owed = delivered < (SELECT version FROM tasks WHERE row = task)")
            self._db.commit()
            self._db.execute(f"PRAGMA application_id = {self._application_id}")
            self._db.close()
            _flush(self._draft)
            for suffix in ("-wal", "-shm"):  # An earlier store's log would be applied to this one.
                Path(f"{self.path}{suffix}").unlink(missing_ok=True)
            self._draft.replace(self.path)
            if os.name == "posix":
                _flush(self.path.parent)


def _flush(path: Path) -> None:
    handle = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


def _connect(path: Path) -> closing[sqlite3.Connection]:
    """To a file that exists."""
    return closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=2, isolation_level=None))


@contextmanager
def _locked(path: Path, role: str) -> Iterator[None]:
    """Takes the lock that a server holds."""
    with closing(sqlite3.connect(f"{path}-lock", timeout=1, isolation_level=None)) as lock:
        try:
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.Error as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            raise SetupError(f"the {role} {path} is in use; stop its server first") from None
        yield


def _path_of(url: str) -> Path:
    return find_path(url.removeprefix("sqlite:"))


@asynccontextmanager
async def open_source(url: str) -> AsyncIterator[_Source]:
    path = _path_of(url)
    with _failures(f"cannot open the source {path}", SetupError):
        if not path.is_file():
            raise SetupError(f"the source {path} does not exist, or is no file")
        with _locked(path, "source"), _connect(path) as db:
            db.executescript("PRAGMA query_only = ON; BEGIN")
            format = read_format(db, str(path))
            if not format:
                raise SetupError(f"the source {path} holds no store")
            yield _Source(db, path, format)


def _check_empty(path: Path) -> None:
    with _connect(path) as db:
        format = read_format(db, str(path))
        tables = {0: [], 1: ["tasks"]}.get(format, ["tasks", "contexts"])
        if any(db.execute(f"SELECT 1 FROM {table} LIMIT 1").fetchall() for table in tables):
            raise SetupError(f"the target {path} is not empty; name a new file")


@asynccontextmanager
async def open_target(url: str, source: Source) -> AsyncIterator[_Target]:
    path = _path_of(url)
    draft = Path(f"{path}-unfinished")
    with _failures(f"cannot open the target {path}", SetupError):
        if isinstance(source, _Source) and any(file.exists() and file.samefile(source.path) for file in (path, draft)):
            raise SetupError("the source and the target are the same store")
        if path.is_dir():
            raise SetupError(f"the target {path} is a folder; name a file")
        path.parent.mkdir(parents=True, exist_ok=True)
        with _locked(path, "target"):
            if path.exists():
                _check_empty(path)
            draft.unlink(missing_ok=True)
            draft.touch(mode=0o600)  # It will hold webhooks' credentials.
            try:
                with _connect(draft) as db:
                    yield _Target(db, draft, path)
            finally:
                draft.unlink(missing_ok=True)

"""Opening a SQLite store: its path, its lock, and what a person is told when that fails."""

import logging
import re
import sqlite3
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from a2a_grpc.errors import SetupError
from a2a_grpc.store.sqlite.disk import LOG_SIZE, Disk
from a2a_grpc.store.sqlite.schema import FORMAT, migrate, read_format

logger = logging.getLogger("a2a_grpc")
_SETTINGS = f"""
PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = {LOG_SIZE};
-- On macOS, a plain fsync leaves data in the drive's cache.
PRAGMA fullfsync = ON;
-- Some builds overwrite all that is deleted, and so need as much room to delete a task as to write it.
PRAGMA secure_delete = FAST
"""


@dataclass(frozen=True, slots=True)
class File:
    disk: Disk
    writer: sqlite3.Connection
    reader: sqlite3.Connection
    handles: ExitStack
    """Closes the connections and frees the lock."""


def find_path(name: str, root: Path = Path("/")) -> Path:
    """SQLAlchemy reads `sqlite:///a/b` as relative, and a URL's grammar as absolute. Whether `/a` exists decides."""
    slashes = re.match(r"/{2,3}(?!/)", name)
    rest = name[slashes.end() :] if slashes else name
    if rest in ("", ":memory:"):
        raise SetupError("sqlite: needs a path, as in sqlite:tasks.db; for no file, use the store `memory`")
    first = rest.partition("/")[0]
    if slashes and first not in (".", "..") and (root / first).exists():
        logger.warning("the store is %s; write sqlite:/PATH for an absolute path, or sqlite:PATH", root / rest)
        return (root / rest).resolve()
    return Path(rest).expanduser().resolve()


def open_file(name: str) -> File:
    path = find_path(name)
    with ExitStack() as stack:

        def connect(file: object, timeout: float) -> sqlite3.Connection:
            connection = sqlite3.connect(str(file), timeout=timeout, isolation_level=None, check_same_thread=False)
            return stack.enter_context(closing(connection))

        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                path.touch(mode=0o600)  # It will hold webhooks' credentials.
            # SQLite's own locking is the one kind that works on every system and dies with the process.
            lock = connect(f"{path}-lock", timeout=1)
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            disk = Disk(path)
            disk.spend_reserve()  # Opening needs some room, and a full disk is when retention gets turned on.
            writer = connect(path, timeout=2)
            _prepare(writer, name)
            disk.lay_reserve()
            reader = connect(path, timeout=2)
            return File(disk, writer, reader, stack.pop_all())
        except OSError as error:
            raise SetupError(f"cannot open the store {name}: {error.strerror}") from None
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise SetupError(
                    f"the store {name} is locked by another process; stop that one, choose another file "
                    "with --store, or share tasks through PostgreSQL"
                ) from None
            raise SetupError(f"cannot open the store {name}: {error}") from None


def _prepare(db: sqlite3.Connection, name: str) -> None:
    # Nothing is written until the file is known to be ours, and of a format that we can read.
    format = read_format(db, name)
    db.executescript(_SETTINGS)
    if 0 < format < FORMAT:
        logger.warning("migrating the store %s from format %d to %d", name, format, FORMAT)
    if format < FORMAT:
        migrate(db, format)
    db.executescript("BEGIN IMMEDIATE; ROLLBACK")

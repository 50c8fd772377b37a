"""Keeps a disk that fills from locking the store up for good.

A commit goes to the write-ahead log, and a checkpoint later copies it into the database. If the disk has no room for
that copy, the log can neither be emptied nor grow, and then nothing can even be deleted.
"""

import os
import shutil
import sqlite3
from contextlib import suppress
from pathlib import Path

from a2a_grpc.limits import MIB

LOG_SIZE = 6 * MIB
"""What the log is cut back to. SQLite checkpoints it at 4 MB, and a group of writes may pass that."""
_RESERVE = 8 * MIB
_MAX_PAGES = 2**32 - 2


class Disk:
    """Holds a reserve: a file whose only use is to be deleted when room is needed to make room."""

    def __init__(self, path: Path) -> None:
        self._folder = path.parent
        self._log = Path(f"{path}-wal")
        self._reserve = Path(f"{path}-reserve")
        self._kept_spare = 0
        """Bytes that the database may not grow into. None are kept from it until the disk has once been full."""

    def _free(self) -> int:
        return shutil.disk_usage(self._folder).free

    def is_full(self) -> bool:
        try:
            return self._free() < MIB
        except OSError:
            return False

    def log_size(self) -> int:
        return self._log.stat().st_size

    def has_room(self, db: sqlite3.Connection, size: int) -> bool:
        """For a write in the log and then in the database, with the log empty."""
        sql = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
        reusable: int = db.execute(sql).fetchone()[0]
        needed = size + size // 50  # Pages have headers.
        return self._free() >= needed + max(needed - reusable, 0)

    def _spare(self) -> int:
        return self._free() + sum(file.stat().st_size for file in (self._log, self._reserve) if file.exists())

    def keep_spare(self) -> None:
        """Otherwise each time that the disk filled would leave less to sweep it with."""
        self._kept_spare = max(self._kept_spare, min(self._spare(), 2 * _RESERVE))

    def limit_growth(self, db: sqlite3.Connection) -> None:
        """Fits the database's limit to the room that there is now. Best called after a checkpoint."""
        if not self._kept_spare:
            return
        with suppress(sqlite3.Error, OSError):
            count, size = db.execute("SELECT * FROM pragma_page_count, pragma_page_size").fetchone()
            more = max(self._spare() - self._kept_spare, 0) // size
            db.execute(f"PRAGMA max_page_count = {min(count + more, _MAX_PAGES)}").fetchall()

    def spend_reserve(self) -> None:
        self._reserve.unlink(missing_ok=True)

    def lay_reserve(self) -> None:
        """Takes at most half of what is free, since the log needs room too."""
        with suppress(OSError), open(os.open(self._reserve, os.O_WRONLY | os.O_CREAT, 0o600), "ab") as file:
            held = file.seek(0, os.SEEK_END)
            size = min(_RESERVE, (held + self._free()) // 2)
            if size <= held:
                return
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
            else:
                file.write(bytes(size - held))

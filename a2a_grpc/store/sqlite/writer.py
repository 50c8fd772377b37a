"""The one thread that writes: it commits in groups, fails only the write at fault, and knows the store's health."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from a2a_grpc.errors import UnavailableError
from a2a_grpc.limits import MIB
from a2a_grpc.store.base import Conflict
from a2a_grpc.store.grouping import GroupCommit
from a2a_grpc.store.health import Health
from a2a_grpc.store.sqlite.disk import LOG_SIZE, Disk

logger = logging.getLogger("a2a_grpc")
T = TypeVar("T")
Db = sqlite3.Connection
LOCK_PATIENCE = 10.0
"""Seconds for which another program's lock is waited out."""
_BRIEF_WAIT = 0.2
_GROUP_SIZE = MIB
_KEPT_SIZE = 24 * MIB
"""Up to this size, a write's pages stay in memory until its commit. There is one write at a time."""
_ROW_SIZE = 300
"""What any write counts for, beyond its data."""
_SMALL = 64 * 1024
"""A store that cannot take this many bytes is failing. A larger write may just be too large."""
PROBE_SECONDS = 1.0
"""Between probes of a failing store. An idle one that is well has a third as many."""


@dataclass(slots=True)
class _Job:
    run: Callable[[Db], object]
    size: int
    frees_room: bool = False


class _Outcome(NamedTuple):
    results: list[object]
    wrote: bool
    problem: str = ""
    """Why the store as a whole is failing."""


def failure(cause: object) -> UnavailableError:
    return UnavailableError(f"the task store failed: {cause}")


class Writer:
    def __init__(self, db: Db, disk: Disk, health: Health) -> None:
        self._db = db
        self._disk = disk
        self._health = health
        self._thread = ThreadPoolExecutor(1, "sqlite-writer")
        self._groups = GroupCommit(self._commit, _GROUP_SIZE)
        self._closed = False
        self._last_write = time.monotonic()
        self._unchecked = 0
        """Bytes written since the log's size was looked at."""
        self._patience = 0.0
        self._probing = asyncio.create_task(self._probe())

    def write(self, job: Callable[[Db], T | Conflict], size: int = 0) -> asyncio.Future[T]:
        """Runs a job in a transaction. It may be rolled back and run again. A `Conflict` that it returns is raised."""
        return self._groups.submit(_Job(job, size), size + _ROW_SIZE)

    def delete(self, job: Callable[[Db], T]) -> asyncio.Future[T]:
        """The same, in a transaction of its own that works on a full disk."""
        return self._groups.submit(_Job(job, 0, frees_room=True), _GROUP_SIZE)

    async def _commit(self, jobs: list[_Job]) -> list[object]:
        if self._closed:
            raise UnavailableError("the server is shutting down")
        outcome = await asyncio.get_running_loop().run_in_executor(self._thread, self._run, jobs)
        if outcome.problem:
            self._health.failed(outcome.problem)
        elif outcome.wrote:
            self._last_write = time.monotonic()
        return outcome.results

    async def _probe(self) -> None:
        """Only a probe declares the store well again: a disk that is full may still take the odd small write."""
        while True:
            await asyncio.sleep(PROBE_SECONDS)
            with suppress(UnavailableError):
                if not self._health.ok:
                    await self.write(lambda db: _scribble(db, 4 * _SMALL))
                    self._health.worked()
                elif time.monotonic() - self._last_write > 2.5 * PROBE_SECONDS:
                    await self.write(lambda db: _scribble(db, 8))

    async def close(self) -> None:
        self._probing.cancel()
        await self._groups.drain()
        self._closed = True
        self._thread.shutdown()

    # The rest runs in the thread.

    def _run(self, jobs: list[_Job]) -> _Outcome:
        changes = self._db.total_changes
        try:
            if jobs[0].frees_room:
                return _Outcome(self._free_room(jobs[0]), wrote=False)
            if jobs[0].size > _GROUP_SIZE:
                return _Outcome(self._write_large(jobs[0]), wrote=False)
            return _Outcome(self._transact(jobs), wrote=self._db.total_changes > changes)
        except (sqlite3.Error, OSError) as error:
            if _is_locked(error):
                return _Outcome([failure(error)] * len(jobs), wrote=False, problem=str(error))
            if jobs[0].frees_room or jobs[0].size > _GROUP_SIZE:
                return self._blame(jobs[0], error)
        return self._run_singly(jobs)

    def _run_singly(self, jobs: list[_Job]) -> _Outcome:
        results: list[object] = []
        problem = ""
        must_empty_log = True
        for job in jobs:
            if must_empty_log:
                self._checkpoint("PASSIVE")  # The log can then be written from its start.
                self._disk.limit_growth(self._db)
            try:
                results += self._transact([job])
                must_empty_log = self._disk.is_full()
            except sqlite3.Error as error:
                must_empty_log = False
                outcome = self._blame(job, error)
                results += outcome.results
                problem = problem or outcome.problem
        return _Outcome(results, wrote=False, problem=problem)

    def _blame(self, job: _Job, error: Exception) -> _Outcome:
        if job.size <= _SMALL:
            return _Outcome([failure(error)], wrote=False, problem=str(error))
        logger.error("the task store failed a write of %d bytes: %s", job.size, error)
        return _Outcome([failure(error)], wrote=False)

    def _transact(self, jobs: list[_Job]) -> list[object]:
        # Once a lock has outlasted our patience, callers are told at once.
        self._wait_for_locks(LOCK_PATIENCE if self._health.ok else _BRIEF_WAIT)
        db = self._db
        db.execute("BEGIN IMMEDIATE")
        with db:
            results = [job.run(db) for job in jobs]
        self._unchecked += sum(job.size + _ROW_SIZE for job in jobs)
        if self._unchecked > _GROUP_SIZE:
            self._trim_log()
        return results

    def _write_large(self, job: _Job) -> list[object]:
        if not self._disk.has_room(self._db, job.size + LOG_SIZE):
            self._checkpoint("TRUNCATE")
            if not self._disk.has_room(self._db, job.size):
                raise OSError("the disk is too full for so large a write")
        self._disk.limit_growth(self._db)
        try:
            with self._pages_kept() if job.size <= _KEPT_SIZE else nullcontext():
                return self._transact([job])
        except sqlite3.Error:
            self._checkpoint("TRUNCATE")  # What was rolled back is still in the log.
            raise

    @contextmanager
    def _pages_kept(self) -> Iterator[None]:
        """Otherwise a large value's pages go to the log as zeros, come back to be filled, and are written again."""
        self._db.execute("PRAGMA cache_spill = OFF")
        try:
            yield
        finally:
            with suppress(sqlite3.Error):  # The commit stands, whatever happens here.
                self._db.execute("PRAGMA cache_spill = ON")

    def _free_room(self, job: _Job) -> list[object]:
        try:
            results = self._transact([job])
        except sqlite3.OperationalError as error:
            if _is_locked(error):
                raise
            return self._with_reserve(job)
        self._trim_log()
        return results

    def _with_reserve(self, job: _Job) -> list[object]:
        self._disk.spend_reserve()
        try:
            self._checkpoint("TRUNCATE")
            return self._transact([job])
        finally:
            self._checkpoint("TRUNCATE")
            self._disk.lay_reserve()
            self._disk.keep_spare()
            self._disk.limit_growth(self._db)

    def _trim_log(self) -> None:
        """SQLite's own checkpoints never wait, so readers that follow each other closely let the log grow."""
        self._unchecked = 0
        with suppress(OSError):  # The commit stands, whatever happens here.
            if self._disk.log_size() > 2 * LOG_SIZE:
                self._checkpoint("TRUNCATE")

    def _checkpoint(self, mode: str) -> None:
        with suppress(sqlite3.Error):
            self._wait_for_locks(_BRIEF_WAIT)
            self._db.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()

    def _wait_for_locks(self, seconds: float) -> None:
        if seconds != self._patience:
            self._db.execute(f"PRAGMA busy_timeout = {seconds * 1000:.0f}").fetchall()
            self._patience = seconds


def _is_locked(error: Exception) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")


def _scribble(db: Db, size: int) -> None:
    db.execute("REPLACE INTO probe VALUES (1, randomblob(?))", (size,))

"""The one thread that reads. Each job sees the store as of one commit."""

import asyncio
import logging
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from a2a_grpc.errors import UnavailableError
from a2a_grpc.store.sqlite.writer import Db, failure

logger = logging.getLogger("a2a_grpc")
T = TypeVar("T")


class Reader:
    def __init__(self, db: Db) -> None:
        self._db = db
        self._thread = ThreadPoolExecutor(1, "sqlite-reader")
        self._closed = False

    async def read(self, job: Callable[[Db], T]) -> T:
        if self._closed:
            raise UnavailableError("the server is shutting down")
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, self._run, job)
        except sqlite3.Error as error:
            logger.error("the task store failed: %s", error)
            raise failure(error) from None

    def _run(self, job: Callable[[Db], T]) -> T:
        self._db.execute("BEGIN")
        with self._db:
            return job(self._db)

    async def select(self, sql: str, *values: object) -> list[Any]:
        return await self.read(lambda db: db.execute(sql, values).fetchall())

    def close(self) -> None:
        self._closed = True
        self._thread.shutdown()

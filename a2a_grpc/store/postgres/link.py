"""One replica's link to PostgreSQL: its connections, its lease, and what it hears from the others."""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import asyncpg

from a2a_grpc.errors import SetupError, UnavailableError
from a2a_grpc.store.base import Key
from a2a_grpc.store.health import Health
from a2a_grpc.store.postgres.fitness import check_server
from a2a_grpc.store.postgres.schema import FORMAT, prepare, read_format
from a2a_grpc.store.postgres.url import LEASE, bad_url, read_url

logger = logging.getLogger("a2a_grpc")
_CONNECTIONS = 8
_PATIENCE = 8
"""Seconds of an outage that are waited out, unless the lease is longer than usual."""
_TIMEOUT = 15
_FAILED = "the task store failed; the server's log has the cause"
FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
# By SQLSTATE: a lost connection, a deadlock, a restart, no free connection, a primary that has become a standby.
_PASSING = ("08", "40", "57P", "53300", "25006")
# A plan made while the tables were small is kept when they are large, and a join planned then can be quadratic.
# So statements use subqueries that have only one plan (OFFSET 0 keeps them so), and always use an index.
_SESSION = """
SET enable_seqscan = off; SET plan_cache_mode = force_generic_plan; SET jit = off;
SET default_transaction_isolation = 'read committed'
"""
_RENEW = f"""
INSERT INTO a2a_replicas AS r VALUES ($1, $2, clock_timestamp() + $3 * interval '1 s', {FORMAT})
ON CONFLICT (id) DO UPDATE
SET lease = CASE WHEN r.expires > clock_timestamp() THEN r.lease ELSE $2 END, expires = excluded.expires
RETURNING lease
"""


def check_url(url: str) -> None:
    try:
        read_url(url)
    except (ValueError, OverflowError):
        raise bad_url() from None


def token() -> int:
    return secrets.randbits(63)


def cause_of(error: Exception) -> str:
    # The lines after the first may quote a row.
    return str(error).partition("\n")[0] or "no answer in time"


async def _leave_as_is(db: object) -> None:
    """Saves the round trip in which the pool would reset a connection."""


class RefusedError(UnavailableError):
    """The database answered, and would not run the statement."""


class Link:
    def __init__(self, health: Health) -> None:
        self.id = token()
        self.lease = 0
        self.channel = ""
        self.on_change: Callable[[Key], None] = lambda key: None
        self.reconnected = asyncio.Event()
        """Set when notifications may have been missed."""
        self._health = health
        self._renewed = 0.0

    async def open(self, url: str) -> None:
        try:
            self._address = read_url(url)
            self._seconds = self._address.lease
            await self._prepare()
            db = await self._listen()
        except (ValueError, OverflowError):
            raise bad_url() from None
        except FAILURES as error:
            raise SetupError(f"cannot open the PostgreSQL store: {cause_of(error)}") from None
        self._pool = await asyncpg.create_pool(
            self._address.url,
            min_size=0,
            max_size=_CONNECTIONS,
            timeout=self._address.connect_timeout,
            init=lambda db: db.execute(_SESSION),
            reset=_leave_as_is,
        )
        self._heart = asyncio.create_task(self._beat(db))

    async def connect(self) -> asyncpg.Connection:
        address = self._address
        return await asyncpg.connect(
            address.url, timeout=address.connect_timeout, command_timeout=_TIMEOUT, statement_cache_size=0
        )

    async def _prepare(self) -> None:
        db = await self.connect()
        try:
            await check_server(db, self.connect)
            await prepare(db)
        finally:
            db.terminate()

    async def _listen(self) -> asyncpg.Connection:
        """The heartbeat has this connection to itself, so it waits behind nothing and shows when it is lost."""
        db = await self.connect()
        try:
            await db.execute(_SESSION)
            await read_format(db)
            # Stores in other schemas of the database have other channels.
            self.channel = await db.fetchval("SELECT 'a2a_' || tableoid FROM a2a_format")
            await db.add_listener(self.channel, self._notified)
            await self._renew(db.fetch)
        except BaseException:
            db.terminate()
            raise
        return db

    def _notified(self, db: object, pid: int, channel: str, payload: Any) -> None:
        sender, owner, id = payload.split(" ")
        if int(sender) != self.id:
            self.on_change((bytes.fromhex(owner).decode(), bytes.fromhex(id).decode()))

    async def _renew(self, fetch: Callable[..., Any]) -> None:
        asked = time.monotonic()
        [(lease,)] = await fetch(_RENEW, self.id, token(), self._seconds)
        if self.lease not in (0, lease):
            logger.warning("this replica was silent for %g s, so it has lost the turns that it ran", self._seconds)
        self.lease = lease
        self._renewed = asked
        self._health.worked()

    async def _beat(self, db: asyncpg.Connection) -> None:
        try:
            while True:
                await asyncio.sleep(min(self._seconds / 5, 1))
                try:
                    if db.is_closed():
                        db = await self._listen()
                        self.reconnected.set()
                    # A connection that has gone silent is replaced while there is some lease left.
                    async with asyncio.timeout(self._seconds / 3):
                        await self._renew(db.fetch)
                except (*FAILURES, SetupError) as error:
                    self._health.failed(cause_of(error))
                    db.terminate()
        finally:
            db.terminate()

    async def fresh_lease(self) -> int:
        """After a pause, new turns must not begin under the lease that ran out."""
        if time.monotonic() - self._renewed > self._seconds / 2:
            await self._renew(self.fetch)
        return self.lease

    async def fetch(
        self,
        sql: str,
        *values: object,
        first: Callable[[Any], Awaitable[None]] | None = None,
        on_retry: Callable[[], None] = lambda: None,
    ) -> list[Any]:
        """Runs a statement as its own transaction. After a lost connection it may run twice.

        `first` is given the connection before each try.
        """
        began = time.monotonic()
        patience = _PATIENCE * max(self._seconds / LEASE, 1)
        while not self._pool.is_closing():
            # Once the heartbeat too has long gone unanswered, there is little to wait for.
            seconds = _TIMEOUT if time.monotonic() - self._renewed < patience else 3
            try:
                async with asyncio.timeout(seconds), self._pool.acquire() as db:
                    try:
                        if first:
                            await first(db)
                        return await db.fetch(sql, *values)
                    except BaseException:
                        with suppress(asyncpg.InterfaceError):  # The pool has taken it back already.
                            db.terminate()  # Or the pool would wait for a silent server to confirm a cancel.
                        raise
            except FAILURES as error:
                state = getattr(error, "sqlstate", None)
                if state and not state.startswith(_PASSING):
                    logger.error("the task store failed: %s", cause_of(error))
                    raise RefusedError(_FAILED) from None
                if time.monotonic() - min(began, self._renewed) > patience:
                    self._health.failed(cause_of(error))
                    raise UnavailableError(_FAILED) from None
            on_retry()
            await asyncio.sleep(0.1)
        raise UnavailableError("the server is shutting down")

    async def close(self) -> None:
        self._heart.cancel()
        await asyncio.wait([self._heart])
        with suppress(UnavailableError, TimeoutError):
            async with asyncio.timeout(2):
                # The others need not wait for our lease to run out.
                await self.fetch("DELETE FROM a2a_replicas WHERE id = $1 OR expires < clock_timestamp()", self.id)
                await self._pool.close()
        self._pool.terminate()

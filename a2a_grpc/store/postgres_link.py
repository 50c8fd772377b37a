"""One replica's link to PostgreSQL: its connections, its lease, and what it hears from the others."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import asyncpg

from a2a_grpc.errors import SetupError, UnavailableError
from a2a_grpc.store.base import Key
from a2a_grpc.store.postgres_schema import prepare

logger = logging.getLogger("a2a_grpc")
_LEASE = 12
_PATIENCE = 8
"""Seconds of an outage that are waited out, unless the lease is longer than usual."""
_TIMEOUT = 15
_FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
# By SQLSTATE: a lost connection, a deadlock, a restart, no free connection, a primary that has become a standby.
_PASSING = ("08", "40", "57P", "53300", "25006")
# A plan made while the tables were small is kept when they are large, and a join planned then can be quadratic.
# So statements use subqueries that have only one plan (OFFSET 0 keeps them so), and always use an index.
_SESSION = """
SET enable_seqscan = off; SET plan_cache_mode = force_generic_plan; SET jit = off;
SET default_transaction_isolation = 'read committed'
"""
_RENEW = """
INSERT INTO a2a_replicas AS r VALUES ($1, $2, clock_timestamp() + $3 * interval '1 s') ON CONFLICT (id) DO UPDATE
SET lease = CASE WHEN r.expires > clock_timestamp() THEN r.lease ELSE $2 END, expires = excluded.expires
RETURNING lease
"""


def token() -> int:
    return secrets.randbits(63)


def _read_url(url: str) -> tuple[str, float]:
    """Takes our own parameter out of the URL."""
    parts = urlsplit(url)
    if parts.netloc.count("@") > 1 or "@" in parts.path + parts.fragment:
        raise ValueError  # The rest of a password would be taken for a name, and be quoted in errors.
    options = dict(parse_qsl(parts.query, strict_parsing=True))
    with suppress(ValueError):
        if 1 <= (lease := float(options.pop("lease", _LEASE))) <= 3600:
            return f"{url.partition('?')[0]}?{urlencode(options)}", lease
    raise SetupError("the store's lease must be a number of seconds from 1 to 3600")


def _cause(error: Exception) -> str:
    # The lines after the first may quote a row.
    return str(error).partition("\n")[0] or "no answer in time"


async def _leave_as_is(db: object) -> None:
    """Saves the round trip in which the pool would reset a connection."""


class Link:
    def __init__(self) -> None:
        self.id = token()
        self.lease = 0
        self.channel = ""
        self.on_change: Callable[[Key], None] = lambda key: None
        self.reconnected = asyncio.Event()
        """Set when notifications may have been missed."""
        self._renewed = 0.0

    async def open(self, url: str) -> None:
        try:
            self._url, self._seconds = _read_url(url)
            db = await self._listen()
        except (ValueError, OverflowError):
            raise SetupError(
                "the store's URL is not valid: write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
                "with any of @ / ? # % [ ] in the password percent-encoded"
            ) from None
        except _FAILURES as error:
            raise SetupError(f"cannot open the PostgreSQL store: {_cause(error)}") from None
        self._pool = await asyncpg.create_pool(
            self._url, min_size=0, max_size=8, init=lambda db: db.execute(_SESSION), reset=_leave_as_is
        )
        self._heart = asyncio.create_task(self._beat(db))

    async def _listen(self) -> Any:
        """The heartbeat has this connection to itself, so it waits behind nothing and shows when it is lost."""
        db = await asyncpg.connect(self._url, timeout=_PATIENCE, command_timeout=_TIMEOUT)
        try:
            await db.execute(_SESSION)
            self.channel = await prepare(db)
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
        self.lease, self._renewed = lease, asked

    async def _beat(self, db: Any) -> None:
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
                except (*_FAILURES, SetupError):
                    db.terminate()
        finally:
            db.terminate()

    async def fresh_lease(self) -> int:
        """After a pause, new turns must not begin under the lease that ran out."""
        if time.monotonic() - self._renewed > self._seconds / 2:
            await self._renew(self.fetch)
        return self.lease

    async def fetch(self, sql: str, *values: object, on_retry: Callable[[], None] = lambda: None) -> list[Any]:
        """Runs a statement as its own transaction. After a lost connection it may run twice."""
        began, patience = time.monotonic(), _PATIENCE * max(self._seconds / _LEASE, 1)
        while not self._pool.is_closing():
            # Once the heartbeat too has long gone unanswered, there is little to wait for.
            seconds = _TIMEOUT if time.monotonic() - self._renewed < patience else 3
            try:
                async with asyncio.timeout(seconds), self._pool.acquire() as db:
                    try:
                        return await db.fetch(sql, *values)
                    except BaseException:
                        with suppress(asyncpg.InterfaceError):  # The pool has taken it back already.
                            db.terminate()  # Or the pool would wait for a silent server to confirm a cancel.
                        raise
            except _FAILURES as error:
                passing = (getattr(error, "sqlstate", None) or "08").startswith(_PASSING)
                if not passing or time.monotonic() - min(began, self._renewed) > patience:
                    logger.error("the task store failed: %s", _cause(error))
                    raise UnavailableError("the task store failed; the server's log has the cause") from None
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

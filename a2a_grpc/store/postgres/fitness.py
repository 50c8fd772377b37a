"""Refuses, at start, a server on which the store would fail later."""

from collections.abc import Awaitable, Callable

import asyncpg

from a2a_grpc.errors import SetupError

OLDEST_VERSION = 12
"""The first with `plan_cache_mode`."""
_ROUNDS = 8


async def check_server(db: asyncpg.Connection, connect: Callable[[], Awaitable[asyncpg.Connection]]) -> None:
    """The connections must not cache statements, as that is among the things that a pooler would break."""
    version = db.get_server_version().major
    if version < OLDEST_VERSION:
        raise SetupError(f"the store needs PostgreSQL {OLDEST_VERSION} or later, and the server is {version}")
    if await _session(db) == db.get_server_pid():
        return  # A pooler would have made up a process id of its own.
    other = await connect()
    try:
        shared = await _share_sessions(db, other)
    finally:
        other.terminate()
    if shared:
        raise SetupError(
            "the PostgreSQL store is behind a pooler in transaction or statement mode, which breaks LISTEN and "
            "prepared statements; use the database's direct address, or a pool with pool_mode = session"
        )


async def _share_sessions(one: asyncpg.Connection, other: asyncpg.Connection) -> bool:
    """A pool that lends by the transaction gives both the same session, or one of them several."""
    # Not by turns: a pool of two sessions that lends them by turns would give each its own.
    ones = {await _session(one) for _ in range(_ROUNDS)}
    others = {await _session(other) for _ in range(_ROUNDS)}
    return ones == others or len(ones) > 1 or len(others) > 1


async def _session(db: asyncpg.Connection) -> int:
    pid: int = await db.fetchval("SELECT pg_backend_pid()")
    return pid

"""A PostgreSQL store as the source or the target of a copy. Each is one transaction."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import asyncpg

from a2a_grpc.errors import SetupError, UnavailableError
from a2a_grpc.store.copying.tables import FORMAT_1_CONTEXTS, RUNNER, TASKS, Row, Source, Table
from a2a_grpc.store.postgres.link import FAILURES, cause_of, token
from a2a_grpc.store.postgres.schema import FORMAT, LIVE, hashed, prepare, read_format
from a2a_grpc.store.postgres.url import bad_url, read_url

logger = logging.getLogger("a2a_grpc")
_NAMES = {"context_id": "context"}
_PLAIN_TEXT = {"generation", "caller", "waits_for"}
"""The rest is callers' text, which is kept as bytea."""
_HAVE_BATCHES = {"tasks", "events", "saved"}
_LARGE_ROW = 32 * 1024
_SMALL_ROWS_AT_ONCE = 250
_NO_TIMEOUTS = "SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0"
_LAST_LEASE = "SELECT max(expires) FROM a2a_replicas WHERE expires > clock_timestamp()"
# A server cannot start, and one that was paused cannot write.
_KEEP_SERVERS_OUT = "SET LOCAL lock_timeout = '10s'; LOCK TABLE a2a_replicas, a2a_tasks, a2a_webhooks IN EXCLUSIVE MODE"
# A claim looks only at the tasks whose `changes` have moved.
_OFFER_WEBHOOKS = "UPDATE a2a_tasks SET changes = 1 WHERE key IN (SELECT task FROM a2a_webhooks)"


def _select(table: Table, format: int) -> str:
    if table is FORMAT_1_CONTEXTS and format == 1:
        return "SELECT * FROM (SELECT DISTINCT owner, context FROM a2a_tasks) r"
    renamed = {name: f"r.{own}" for name, own in _NAMES.items()} | {"runner": RUNNER}
    columns = ", ".join(table.columns_in(format, renamed))
    if table.is_of_task:
        return f"SELECT t.owner, t.id, {columns} FROM a2a_{table.name} r JOIN a2a_tasks t ON key = task"
    return f"SELECT {columns} FROM a2a_{table.name} r"


def _size(table: Table) -> str:
    lengths = [f"coalesce(length(r.{column.name}), 0)" for column in table.columns if column.kind is bytes]
    return " + ".join(lengths) or "0"


def _encoded_places(table: Table) -> list[int]:
    """Where a row has text that is kept as bytea."""
    are_encoded = [column.kind is str and column.name not in _PLAIN_TEXT for column in table.columns]
    if table.is_of_task:
        are_encoded = [True, True, *are_encoded]
    return [place for place, is_encoded in enumerate(are_encoded) if is_encoded]


@contextmanager
def _failures(what: str, kind: type[Exception] = UnavailableError) -> Iterator[None]:
    try:
        yield
    except FAILURES as error:
        raise kind(f"{what}: {cause_of(error)}") from None


class _Source:
    role = "source"

    def __init__(self, db: asyncpg.Connection, format: int) -> None:
        self._db = db
        self.format = format

    async def is_reached_by(self, other: asyncpg.Connection) -> bool:
        """However its URL is spelled: only sessions of one database contend for an advisory lock."""
        sql = "SELECT pg_try_advisory_xact_lock($1), current_schema"
        name = token()
        [(_, our_schema)] = await self._db.fetch(sql, name)
        [(is_free, schema)] = await other.fetch(sql, name)
        return not is_free and schema == our_schema

    async def count(self, table: Table) -> int:
        with _failures(f"cannot read the {self.role}"):
            return int(await self._db.fetchval(f"SELECT count(*) FROM ({_select(table, self.format)}) counted"))

    async def rows(self, table: Table) -> AsyncIterator[Row]:
        encoded = _encoded_places(table)
        with _failures(f"cannot read the {self.role}"):
            for comparison, at_once in (("<", _SMALL_ROWS_AT_ONCE), (">=", 1)):
                sql = f"{_select(table, self.format)} WHERE {_size(table)} {comparison} {_LARGE_ROW}"
                cursor = await self._db.cursor(sql)
                while rows := [list(record) for record in await cursor.fetch(at_once)]:
                    for row in rows:
                        for place in encoded:
                            row[place] = None if row[place] is None else row[place].decode()
                        yield row
                    del rows, row


class _Target(_Source):
    role = "target"

    def __init__(self, db: asyncpg.Connection, transaction: asyncpg.transaction.Transaction) -> None:
        super().__init__(db, FORMAT)
        self._transaction = transaction

    async def add(self, table: Table, rows: list[Row]) -> None:
        names = [_NAMES.get(column.name, column.name) for column in table.columns]
        if table is TASKS:
            names.insert(0, "key")
        elif table.is_of_task:
            names.insert(0, "task")
        if table.name in _HAVE_BATCHES:
            names.append("batch")
        with _failures("cannot write the target"):
            await self._db.copy_records_to_table(f"a2a_{table.name}", records=_records(table, rows), columns=names)

    async def commit(self) -> None:
        with _failures("cannot write the target"):
            await self._db.execute(f"{_OFFER_WEBHOOKS}; ANALYZE a2a_tasks, a2a_events, a2a_webhooks")
            await self._transaction.commit()


def _records(table: Table, rows: list[Row]) -> Iterator[Row]:
    encoded = _encoded_places(table)
    for row in rows:
        record = list(row)
        for place in encoded:
            record[place] = None if row[place] is None else row[place].encode()
        if table is TASKS:
            record.insert(0, hashed((row[0], row[1])))
        elif table.is_of_task:
            record[:2] = [hashed((row[0], row[1]))]
        if table.name in _HAVE_BATCHES:
            record.append(0)
        yield record


@asynccontextmanager
async def _connected(url: str, role: str) -> AsyncIterator[asyncpg.Connection]:
    with _failures(f"cannot open the {role}", SetupError):
        try:
            address = read_url(url)
            db = await asyncpg.connect(address.url, timeout=address.connect_timeout, statement_cache_size=0)
        except (ValueError, OverflowError):  # Its text may hold the password.
            raise bad_url(role) from None
        try:
            yield db
        finally:
            db.terminate()


def _in_use(role: str) -> SetupError:
    return SetupError(f"the {role} is in use; stop all its servers first")


async def _outlast_servers(db: asyncpg.Connection, role: str) -> None:
    """The lease of a server that was killed runs out. That of one which is running is renewed."""
    first = await db.fetchval(_LAST_LEASE)
    if first:
        logger.warning("a server has a lease on the %s; waiting to see whether it runs out", role)
    while latest := await db.fetchval(_LAST_LEASE):
        if latest != first:
            raise _in_use(role)
        await asyncio.sleep(0.2)


async def _keep_servers_out(db: asyncpg.Connection, role: str) -> None:
    await db.execute(f"{_NO_TIMEOUTS}; {_KEEP_SERVERS_OUT}")
    if await db.fetch(LIVE):
        raise _in_use(role)


async def _check_empty(db: asyncpg.Connection, format: int) -> None:
    for table in ("tasks",) if format == 1 else ("tasks", "contexts"):
        if await db.fetch(f"SELECT FROM a2a_{table} LIMIT 1"):
            raise SetupError("the target is not empty; name a new database")


@asynccontextmanager
async def open_source(url: str) -> AsyncIterator[_Source]:
    async with _connected(url, "source") as db:
        format = await read_format(db)
        if not format:
            raise SetupError("the source's database holds no store")
        await _outlast_servers(db, "source")
        await db.transaction(isolation="repeatable_read").start()
        await _keep_servers_out(db, "source")
        yield _Source(db, await read_format(db))


@asynccontextmanager
async def open_target(url: str, source: Source) -> AsyncIterator[_Target]:
    async with _connected(url, "target") as db:
        if isinstance(source, _Source) and await source.is_reached_by(db):
            raise SetupError("the source and the target are the same store")
        format = await read_format(db)
        if format:
            await _check_empty(db, format)
            await _outlast_servers(db, "target")
        transaction = db.transaction(isolation="read_committed")
        await transaction.start()
        await prepare(db)
        await _keep_servers_out(db, "target")
        await _check_empty(db, FORMAT)
        await db.execute("DELETE FROM a2a_format_1_contexts")  # What is left of tasks that have gone.
        yield _Target(db, transaction)

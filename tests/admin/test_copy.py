"""`a2a-grpc store copy`. The stores here are filled and read by their own layout, so no column escapes the tests."""

import asyncio
import os
import signal
import sqlite3
import tracemalloc
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import asyncpg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from a2a_grpc.demo import demo
from a2a_grpc.errors import A2AError, SetupError
from a2a_grpc.limits import MIB
from a2a_grpc.store.copying import copy_store, sqlite
from a2a_grpc.store.sqlite.schema import migrate
from tests.admin.support import restore
from tests.store.test_formats import aimed_at, check_whole, dump
from tests.support.calls import chunks, client, eventually, running, texts
from tests.support.processes import COMMAND, Process, run_cli
from tests.support.receiver import Receiver
from tests.support.tricks import tricky
from tests.support.writes import DONE, opened, write

pytestmark = pytest.mark.slow
KINDS = ("sqlite", "postgres")
every_kind = pytest.mark.parametrize("kind", KINDS)
EXAMPLES = int(os.environ.get("COPY_EXAMPLES", "8"))
# What a target makes for itself. All else must be copied.
OWN_TABLES = {"totals", "probe", "a2a_format", "a2a_replicas", "a2a_uploads"}
OWN_COLUMNS = {"row", "sender", "claim", "batch", "settled", "webhooks_added"}


@pytest.fixture
def place(request, tmp_path):
    """Makes the URL of a place that holds no store yet."""
    names = iter(range(10**6))

    def make(kind):
        if kind == "postgres":
            return request.getfixturevalue("postgres").database()
        return f"sqlite:{tmp_path / f'store{next(names)}.db'}"

    return make


@pytest.fixture
async def two_schemas(postgres):
    """Empties two places in one database, which is far quicker than making two databases."""
    url = postgres.database()
    db = await asyncpg.connect(url)

    async def empty():
        await db.execute("DROP SCHEMA IF EXISTS one, two CASCADE; CREATE SCHEMA one; CREATE SCHEMA two")
        return f"{url}?search_path=one", f"{url}?search_path=two"

    yield empty
    await db.close()


def copy(source, target, on_progress=lambda progress: None):
    return copy_store(source, target, on_progress)


def connect(url):
    return closing(sqlite3.connect(url.removeprefix("sqlite:"), isolation_level=None))


def layout_of(db):
    """Each copied table's columns: their type, and whether they need a value."""
    tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")} - OWN_TABLES
    sql = 'SELECT name, type, "notnull" OR pk FROM pragma_table_info(?)'
    return {
        table: {name: rest for name, *rest in db.execute(sql, (table,)) if name not in OWN_COLUMNS}
        for table in sorted(tables, key=lambda table: (table != "tasks", table))
    }


with closing(sqlite3.connect(":memory:")) as _db:
    migrate(_db, 0)
    LAYOUT = layout_of(_db)


def fill(url, rows):
    """A row's `task` picks one of the tasks. A row whose key is taken is dropped."""
    with connect(url) as db:
        migrate(db, 0)
        db.execute("BEGIN")
        for table in LAYOUT:
            tasks = [row for (row,) in db.execute("SELECT row FROM tasks")]
            for row in rows[table]:
                row = row | {"task": tasks[row["task"] % len(tasks)]} if "task" in row else row
                marks = ", ".join("?" * len(row))
                db.execute(f"INSERT OR IGNORE INTO {table} ({', '.join(row)}) VALUES ({marks})", list(row.values()))
        db.execute("UPDATE webhooks SET owed = delivered < (SELECT version FROM tasks WHERE row = task)")
        db.execute("COMMIT")
    return url


def contents(url):
    """Of a SQLite store, with tasks named by their keys and only the fact of a lease."""
    named = {"task": "t.owner, t.id", "runner": "r.runner IS NULL"}
    with connect(url) as db:
        found = {"totals": set(db.execute("SELECT * FROM totals WHERE n"))}
        for table, columns in layout_of(db).items():
            join = "JOIN tasks t ON t.row = task" if "task" in columns else ""
            values = ", ".join(named.get(name, f"r.{name}") for name in columns)
            found[table] = set(db.execute(f"SELECT {values} FROM {table} r {join}"))
        return found


def values_for(table, name, type, is_needed):
    # PostgreSQL keeps these as text, which has no NUL. They are digests and versions.
    is_plain = table == "webhooks" and name != "id"
    values = {
        "INTEGER": st.integers(0, 8) if name == "state" else st.integers(0, 3) | st.integers(-(2**62), 2**62),
        "TEXT": st.text(st.characters(codec="utf-8", exclude_characters="\0" if is_plain else ""), max_size=8)
        | st.sampled_from(["1", "1.0", "'; --"] if is_plain else ["", "007", "a\0b", "\\x00"]),
        "BLOB": st.binary(max_size=8) | st.just(b"\0large" * 10_000),
    }[type]
    return values if is_needed else st.none() | values


STORES = st.fixed_dictionaries(
    {
        table: st.lists(
            st.fixed_dictionaries({name: values_for(table, name, *rest) for name, rest in columns.items()}),
            min_size=1,
            max_size=6,
        )
        for table, columns in LAYOUT.items()
    }
)
SAMPLE = {"INTEGER": 5, "TEXT": "text", "BLOB": b"blob"}
FULL = {table: [{name: SAMPLE[type] for name, (type, _) in columns.items()}] for table, columns in LAYOUT.items()}


@settings(max_examples=EXAMPLES)
@given(STORES)
async def test_any_store_is_the_same_after_a_journey_through_all_four_pairings(place, two_schemas, rows):
    stops = [fill(place("sqlite"), rows), *await two_schemas(), place("sqlite"), place("sqlite")]
    for source, target in pairwise(stops):
        await copy(source, target)
    assert contents(stops[-1]) == contents(stops[0])


async def test_no_table_or_column_of_either_database_is_left_out(place):
    first, middle, last = fill(place("sqlite"), FULL), place("postgres"), place("sqlite")
    await copy(first, middle)
    await copy(middle, last)
    assert contents(last) == contents(first)
    db = await asyncpg.connect(middle)
    sql = "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = 'public'"
    for table, column in await db.fetch(sql):
        if table not in OWN_TABLES and column not in OWN_COLUMNS:
            assert await db.fetchval(f"SELECT {column} FROM {table}"), f"the copy leaves out {table}.{column}"
    await db.close()


@pytest.mark.parametrize(("kind", "to"), [("sqlite", "postgres"), ("postgres", "sqlite")])
async def test_a_store_of_format_1_is_copied_whole_and_left_in_its_format(kind, to, place, request, tmp_path):
    old = restore(request, place(kind), dump(1, kind))
    new = place(to)
    assert (await copy(old, new))["format_1_contexts"] == 4
    await check_whole(new, tmp_path)
    if kind == "sqlite":
        with connect(old) as db:
            assert db.execute("PRAGMA user_version").fetchone() == (1,)
    else:
        assert request.getfixturevalue("postgres").sql(old, "SELECT format FROM a2a_format") == "1"


@pytest.mark.parametrize(("kind", "to", "format"), [("sqlite", "postgres", 2), ("postgres", "sqlite", 1)])
async def test_a_bridge_carries_on_from_the_copy_with_what_it_owes(kind, to, format, place, request, tmp_path):
    (tmp_path / "keys").write_text(f"ann:{'a' * 32}\n")
    agents_store = restore(request, place("sqlite"), dump(format, f"bridge-{kind}-agent"))
    async with Receiver() as receiver, running(demo, store=agents_store) as agent:
        old = restore(request, place(kind), aimed_at(receiver, dump(format, f"bridge-{kind}")))
        new = place(to)
        await copy(old, new)
        async with (
            running(agent.url, store=new, api_keys=tmp_path / "keys", webhook_allow="127.0.0.1") as bridge,
            client(bridge, headers={"x-api-key": "a" * 32}) as calls,
        ):
            assert await receiver.story(path="/new") == ["working", *chunks(2), "completed"]
            waiting = (await calls.list()).tasks[0]
            assert texts(await calls.send("at last", task=waiting)) == ["at last"]


@pytest.mark.parametrize(("kind", "to"), [("sqlite", "postgres"), ("postgres", "sqlite")])
async def test_a_bridged_task_that_was_running_is_followed_to_its_end_from_the_copy(kind, to, place, tmp_path):
    old, new = place(kind), place(to)
    async with running(tricky) as agent:
        async with running(agent.url, store=old) as bridge, client(bridge) as calls:
            task = await calls.start(f"until {tmp_path / 'end'}")
            await eventually(lambda: _has_artifact(calls, task.id))
        await copy(old, new)
        async with running(agent.url, store=new) as bridge, client(bridge) as calls:
            (tmp_path / "end").touch()
            [done] = await eventually(lambda: _completed(calls))
    assert texts(done) == chunks(len(texts(done)))


async def _has_artifact(calls, id):
    return (await calls.get(id)).artifacts


async def _completed(calls):
    return (await calls.list(status=DONE, include_artifacts=True)).tasks


async def stored(url, *events):
    async with opened(url) as store:
        for number, event in enumerate(events or [b"event"]):
            await store.append(write(0, event, key=("ann", str(number))))
    return url


@every_kind
async def test_stores_that_cannot_be_used_are_refused_and_left_as_they_are(kind, place, tmp_path):
    source, full, unused = await stored(place(kind)), await stored(place(kind)), place(kind)
    missing = place(kind).replace("store", "absent/store")
    with pytest.raises(SetupError, match=r"source.* (does not exist|holds no store)"):
        await copy(missing, f"sqlite:{tmp_path}/absent/target.db")
    assert not (tmp_path / "absent").exists()
    with pytest.raises(SetupError, match=r"target.* is not empty"):
        await copy(source, full)
    if kind == "sqlite":
        os.link(source.removeprefix("sqlite:"), tmp_path / "link")
    with pytest.raises(SetupError, match="the same store"):
        await copy(source, f"sqlite:{tmp_path}/link" if kind == "sqlite" else f"{source}?application_name=other")
    brief = "?lease=2" if kind == "postgres" else ""
    async with opened(source + brief):
        with pytest.raises(SetupError, match=r"source.* is in use"):
            await copy(source, unused)
    async with opened(unused + brief):
        with pytest.raises(SetupError, match=r"target.* is in use"):
            await copy(source, unused)
    assert (await copy(source, unused))["tasks"] == 1


async def test_a_file_that_is_no_store_is_neither_read_nor_replaced(place, tmp_path):
    text, foreign = tmp_path / "notes.txt", place("sqlite")
    text.write_text("not a database, " * 20)
    with connect(foreign) as db:
        db.execute("CREATE TABLE theirs (x)")
    for url in (f"sqlite:{text}", foreign, f"sqlite:{tmp_path}"):
        for pair in ((url, place("sqlite")), (await stored(place("sqlite")), url)):
            with pytest.raises(SetupError, match=r"not a database|another program's|no file|a folder"):
                await copy(*pair)
    assert text.read_text() == "not a database, " * 20


@every_kind
async def test_a_copy_that_differs_is_not_kept(kind, place, monkeypatch):
    source, target = await stored(place("sqlite")), place(kind)
    rows = sqlite._Source.rows

    async def overwritten_in_flight(self, table):
        async for row in rows(self, table):
            # A database takes True, and gives back 1.
            yield (*row[:3], True, *row[4:]) if table.name == "tasks" else row

    with monkeypatch.context() as patch:
        patch.setattr(sqlite._Source, "rows", overwritten_in_flight)
        patch.setattr(sqlite._Target, "rows", rows)
        with pytest.raises(A2AError, match="the copy's tasks differ"):
            await copy(source, target)
    with pytest.raises(SetupError, match=r"does not exist|holds no store"):
        await copy(target, place("sqlite"))


KILLED = """
import asyncio, os, sys
from a2a_grpc.store.copying import copy_store
asyncio.run(copy_store(*sys.argv[1:], lambda progress: progress.stage == "Verifying" and os.kill(os.getpid(), 9)))
"""


@every_kind
async def test_a_copy_that_is_killed_leaves_no_store_and_can_be_made_again(kind, place):
    source, target = await stored(place("sqlite")), place(kind)
    with Process([COMMAND[0], "-c", KILLED, source, target]) as copier:
        assert await asyncio.to_thread(copier.popen.wait, 90) == -signal.SIGKILL, copier.output
    with pytest.raises(SetupError, match=r"does not exist|holds no store"):
        await copy(target, place("sqlite"))
    if kind == "sqlite":
        with pytest.raises(SetupError, match="not a task store"):
            await stored(f"{target}-unfinished")
    assert (await copy(source, target))["tasks"] == 1
    assert not Path(f"{target.removeprefix('sqlite:')}-unfinished").exists()


async def test_memory_does_not_grow_with_the_store(place):
    stops = [await stored(place("sqlite"), *[bytes(MIB)] * 40), place("postgres"), place("sqlite")]
    tracemalloc.start()
    try:
        await copy(*stops[:2])
        await copy(*stops[1:])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 16 * MIB


async def test_the_command_shows_progress_and_never_a_password(place, postgres):
    source, target = await stored(place("sqlite")), place("postgres")
    done = run_cli("store", "copy", source, target)
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "Tasks: 1")
    assert "Copying" in done.stderr and "Verifying" in done.stderr and "verified" in done.stdout
    assert postgres.password not in done.stdout + done.stderr
    extra = run_cli("store", "copy", source, source, target)
    assert (extra.returncode, extra.stderr) == (2, "error: give exactly two stores: FROM and TO\n")
    for url in (
        target,
        target.replace("postgresql", "postgresq"),
        target.replace("a2a:", "nobody:"),
        target.replace("a2a:", "a2a:x@/"),
        target.replace("a2a:", "a2a:x#"),
        target.replace("a2a:", "a2a:x?"),
        target.replace("@127.0.0.1:", "@127.0.0.1:x"),
        f"host=127.0.0.1 password={postgres.password}",
    ):
        with pytest.raises(SetupError) as refusal:
            await copy(source, url)
        assert postgres.password not in str(refusal.value)

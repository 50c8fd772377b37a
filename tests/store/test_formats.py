"""What one release has stored must open in every later one."""

import asyncio
import re
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import asyncpg
import pytest

from a2a_grpc import types as t
from a2a_grpc.demo import demo
from a2a_grpc.errors import SetupError
from a2a_grpc.store import open_store
from a2a_grpc.store.base import NEVER, Query
from tests.support.calls import Calls, chunks, client, eventually, running, state, texts
from tests.support.processes import Process
from tests.support.pushing import Push
from tests.support.receiver import Receiver
from tests.support.tricks import tricky
from tests.support.writes import ASKING, DONE, opened, write

HERE = Path(__file__).parent
ANN = "41e15abb1e7d1a9a927458839d4987bf"
LAYOUT = {
    "sqlite": "SELECT sql FROM sqlite_master UNION SELECT user_version FROM pragma_user_version ORDER BY 1",
    "postgres": """
        SELECT concat_ws(' ', table_name, ordinal_position, column_name, data_type, is_nullable, column_default)
        FROM information_schema.columns WHERE table_schema = 'public'
        UNION SELECT indexname FROM pg_indexes WHERE schemaname = 'public'
        UNION SELECT format::text FROM a2a_format ORDER BY 1""",
}
durable = pytest.mark.parametrize("kind", LAYOUT)


def dump(format, name):
    """Its replica was killed a moment ago."""
    script = (HERE / f"format{format}" / f"{name}.sql").read_text()
    return re.sub(r"'\d{4}-\d\d-\d\d [^']+'", "now() + interval '0.3 s'", script)


@pytest.fixture
def restore(request, new_store, tmp_path):
    def restore(kind, script, name="old.db"):
        if kind == "postgres":
            url = new_store(kind)
            request.getfixturevalue("postgres").sql(url, script)
            return url
        with closing(sqlite3.connect(tmp_path / name)) as db:
            db.executescript(script)
        return f"sqlite:{tmp_path / name}"

    return restore


@pytest.fixture
def old(kind, restore):
    return restore(kind, dump(1, kind))


@pytest.fixture
def layout(kind, request):
    def layout(url):
        if kind == "postgres":
            return request.getfixturevalue("postgres").sql(url, LAYOUT[kind])
        with closing(sqlite3.connect(url.removeprefix("sqlite:"))) as db:
            return [" ".join(str(text).split()) for (text,) in db.execute(LAYOUT[kind])]

    return layout


@durable
async def test_format_1_opens_with_its_owners_keys_webhooks_and_unfinished_tasks(old, tmp_path):
    await check_whole(old, tmp_path)


async def check_whole(old, tmp_path):
    (tmp_path / "keys").write_text(f"ann:{'a' * 32}\n")
    async with (
        running(tricky, store=old, api_keys=tmp_path / "keys") as server,
        client(server, headers={"x-api-key": "a" * 32}) as calls,
    ):

        async def recovered():
            tasks = (await calls.list(include_artifacts=True)).tasks
            return t.TASK_STATE_FAILED in map(state, tasks) and {state(task): task for task in tasks}

        def keyed(key):
            return Calls(calls.service, calls.headers | {"idempotency-key": key})

        tasks = await eventually(recovered)
        done, waiting = tasks[DONE], tasks[ASKING]
        assert (texts(done), texts(tasks[t.TASK_STATE_FAILED])) == (["café\0"], chunks(2))
        assert [message.parts[0].text for message in waiting.history] == ["again 1", "and after 1?", "again 2"]
        filters = [{}, {"context_id": "talk"}, {"tenant": "shop"}]
        assert [(await calls.list(**filter)).total_size for filter in filters] == [3, 1, 1]
        assert await keyed("first").send("repeated") == done
        assert await keyed("second").send("repeated", task=waiting) == waiting
        name = {"task_id": waiting.id, "id": "hook"}
        service, call = calls.service, calls.call()
        config = await service.get_task_push_notification_config(t.GetTaskPushNotificationConfigRequest(**name), call)
        assert config.url == "http://127.0.0.1/hook"
        await service.delete_task_push_notification_config(t.DeleteTaskPushNotificationConfigRequest(**name), call)
        assert texts(await calls.send("at last", task=waiting)) == ["at last"]


def aimed_at(receiver, script):
    """Changes the port in the webhooks' configs, which are protobuf in hex, for another of five digits."""
    host = b"127.0.0.1:".hex()
    port = str(receiver.port).encode().hex()
    assert len(port) == 10
    return re.sub(f"{host}(3[0-9]){{5}}", host + port, script, flags=re.IGNORECASE)


@durable
@pytest.mark.parametrize("format", [1, 2])
async def test_a_stored_bridge_carries_on_with_its_agent_its_keys_and_what_it_owes(kind, format, restore, tmp_path):
    (tmp_path / "keys").write_text(f"ann:{'a' * 32}\n")
    agents_store = restore("sqlite", dump(format, f"bridge-{kind}-agent"), "agent.db")
    async with Receiver() as receiver, running(demo, store=agents_store) as agent, client(agent) as direct:
        store = restore(kind, aimed_at(receiver, dump(format, f"bridge-{kind}")))
        async with (
            running(agent.url, store=store, api_keys=tmp_path / "keys", webhook_allow="127.0.0.1") as bridge,
            client(bridge, headers={"x-api-key": "a" * 32}) as calls,
            client(bridge, "0.3", headers=calls.headers) as older,
        ):
            assert await receiver.story(path="/new") == ["working", *chunks(2), "completed"]
            assert receiver.taken("/new")[0].headers["a2a-notification-token"] == "t"
            waiting, echoed, chunked = (await calls.list(include_artifacts=True)).tasks
            if format == 2:  # There it is parked.
                assert not receiver.attempts["/old"]
                await Push(older, echoed.id).create(receiver.url("/old"), id="old")
            assert await receiver.story(path="/old") == ["working", "completed"]
            assert await Calls(calls.service, calls.headers | {"idempotency-key": "first"}).send("x") == chunked
            repeated = Calls(calls.service, calls.headers | {"idempotency-key": "second"})
            assert await repeated.send("x", task=waiting) == waiting
            assert texts(await calls.send("at last", task=waiting)) == ["at last"]
            await calls.send("and more", context_id="talk")
        contexts = [task.context_id for task in (await direct.list()).tasks]
    assert (len(contexts), contexts.count(contexts[0])) == (4, 3)


@durable
@pytest.mark.parametrize("format", [1, 2])
async def test_an_old_store_once_opened_has_the_layout_of_a_new_one(kind, format, restore, layout, new_store):
    old, new = restore(kind, dump(format, f"bridge-{kind}")), new_store(kind)
    async with opened(old), opened(new):
        assert layout(old) == layout(new)


@durable
async def test_a_context_of_format_1_is_known_as_one_whatever_is_deleted_or_added(old):
    async with opened(old) as store:
        await store.append(write(0, b"a", key=(ANN, "later"), context_id="later", state=DONE))
        while await store.purge(NEVER):
            pass
        assert await store.find(Query(ANN, 9, "talk")) == ([], 0)
    async with opened(old) as store:
        asked = [(ANN, "talk"), (ANN, "later"), ("", "talk")]
        assert [await store.context_predates_format_2(*context) for context in asked] == [True, False, False]


# Kills a migration before each statement in turn, with a cache so small that its pages are on the disk by then.
KILLER = """
import itertools, os, signal, sqlite3, sys
from a2a_grpc.store.sqlite.file import open_file

def contents():
    db = sqlite3.connect(sys.argv[1])
    try:
        return db.execute("PRAGMA user_version").fetchone(), list(db.iterdump())
    finally:
        db.close()

def doomed(*arguments, connect=sqlite3.connect, **options):
    db = connect(*arguments, **options)
    db.execute("PRAGMA cache_size = 1")
    db.set_trace_callback(lambda sql: next(left, None) is None and os.kill(os.getpid(), signal.SIGKILL))
    return db

before = contents()
for count in itertools.count():
    if not os.fork():
        left = iter(range(count))
        sqlite3.connect = doomed
        open_file(sys.argv[1])
        os._exit(0)
    assert os.WIFSIGNALED(os.wait()[1])
    if contents() != before:
        print("kills", count, "format", *contents()[0])
        break
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sqlite"])
async def test_a_sqlite_migration_killed_at_any_statement_leaves_one_format_or_the_other(old, tmp_path):
    with Process([sys.executable, "-c", KILLER, old.removeprefix("sqlite:")]) as killer:
        assert await asyncio.to_thread(killer.popen.wait, 100) == 0, killer.output
        kills, format = re.search(r"kills (\d+) format (\d+)", killer.output).groups()
    assert int(kills) > 30 and format == "2"
    await check_whole(old, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["postgres"])
async def test_a_postgres_migration_killed_midway_leaves_format_1(old, postgres, layout, tmp_path):
    before = layout(old)
    opener = "import asyncio, sys, a2a_grpc.store as s; asyncio.run(s.open_store(sys.argv[1]))"
    blocker = await asyncpg.connect(old)
    # Each table stops the migration at another step.
    for table in ("a2a_tasks", "a2a_webhooks", "a2a_format"):
        async with blocker.transaction():
            await blocker.execute(f"LOCK {table} IN SHARE MODE")
            with Process([sys.executable, "-c", opener, old]):
                stopped = f"SELECT 1 FROM pg_locks WHERE NOT granted AND relation = '{table}'::regclass"
                await eventually(lambda stopped=stopped: blocker.fetchval(stopped), 90)
        await eventually(lambda: blocker.fetchval("SELECT count(*) = 0 FROM pg_locks WHERE locktype = 'advisory'"))
        assert layout(old) == before
    await blocker.close()
    await check_whole(old, tmp_path)


@pytest.mark.parametrize("kind", ["postgres"])
async def test_a_replica_of_format_1_stops_the_migration_and_cannot_come_back_after_it(old, layout):
    before = layout(old)
    renew = (
        "INSERT INTO a2a_replicas VALUES (1, 1, clock_timestamp() + $1 * interval '1 s') "
        "ON CONFLICT (id) DO UPDATE SET expires = excluded.expires"
    )
    replica = await asyncpg.connect(old)
    await replica.execute(renew, 600)
    opening = asyncio.create_task(open_store(old))
    while not (await asyncio.wait([opening], timeout=0.1))[0]:
        await replica.execute(renew, 600)
    with pytest.raises(SetupError, match=r"earlier release is using .* stop them all"):
        await opening
    assert layout(old) == before
    await replica.execute(renew, 0.3)
    async with opened(old):
        with pytest.raises(asyncpg.NotNullViolationError):
            await replica.execute(renew, 600)
    await replica.close()

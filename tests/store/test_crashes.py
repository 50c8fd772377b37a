"""kill -9 under load, SIGTERM, and disks and files that fail. KILLS=500 runs the long test."""

import asyncio
import os
import random
import resource
import signal
import sqlite3
import sys
from contextlib import closing, suppress
from dataclasses import dataclass, field

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from a2a_grpc import types as t
from a2a_grpc.errors import A2AError, UnavailableError
from tests.support.calls import chunks, client, collect, eventually, running, state, texts
from tests.support.postgres import Postgres
from tests.support.processes import ANY_PORTS, run_cli
from tests.support.tricks import serve, tricky
from tests.support.writes import ASKING, DONE, WORKING

pytestmark = pytest.mark.slow
KILLS = int(os.environ.get("KILLS", 3))
FAILED = t.TASK_STATE_FAILED
RUNNING = (t.TASK_STATE_SUBMITTED, WORKING)
durable = pytest.mark.parametrize("kind", ["sqlite", "postgres"])


@dataclass
class Seen:
    """What a caller has been told of one task."""

    state: int = 0
    texts: list = field(default_factory=list)
    history: list = field(default_factory=list)


async def work(calls, rng, seen):
    def note(task):
        seen[task.id] = Seen(state(task), texts(task), list(task.history))

    with suppress(A2AError):
        while True:
            text = rng.choice(["ask", "ask", f"echo {rng.random()}", f"chunks {rng.randrange(400)}", "drip", "tick 3"])
            if text == "ask" or text.startswith("echo"):
                note(task := await calls.send(text))
                if text == "ask" and rng.random() < 0.5:
                    seen[task.id].state = 0  # The answer may be taken without our hearing of it.
                    note(await calls.send("this one", task=task))
                continue
            async for event in calls.stream(text):
                if event.HasField("task"):
                    note(task := event.task)
                else:
                    seen[task.id].texts += texts(event)
                    seen[task.id].state = state(event) or WORKING
                if text == "drip" and len(seen[task.id].texts) == 30:
                    note(await calls.cancel(task.id))
                    break


async def check(calls, seen):
    async def settled():
        return not any([(await calls.list(status=status)).total_size for status in RUNNING])

    await eventually(settled, 20)
    unchecked = iter(list(seen.items()))

    async def check_some():
        for id, told in unchecked:
            task = await calls.get(id)
            assert texts(task)[: len(told.texts)] == told.texts
            assert task.history[: len(told.history)] == told.history
            if told.state not in (0, *RUNNING):
                assert (state(task), texts(task)) == (told.state, told.texts)
            if state(task) == FAILED:
                assert "stopped" in task.status.message.parts[0].text
            elif state(task) == ASKING:
                task = await calls.send("later", task=task)
                assert (state(task), texts(task)) == (DONE, ["later"])
            seen[id] = Seen(state(task), texts(task), list(task.history))

    await asyncio.gather(*(check_some() for _ in range(16)))


@pytest.fixture
def synced_store(kind, new_store):
    """The long test has a PostgreSQL of its own, which syncs each commit. SQLite always does."""
    if kind == "sqlite":
        yield new_store(kind)
    elif "KILLS" in os.environ:
        with Postgres("fsync=on", "synchronous_commit=on") as postgres:
            yield postgres.database() + "?lease=2"
    else:
        yield new_store(kind) + "?lease=2"


@durable
@pytest.mark.timeout(120 + 30 * KILLS)
async def test_all_that_callers_saw_survives_kills_at_random_moments(synced_store):
    url = synced_store
    rng, seen, earlier = random.Random(5), {}, {}
    for _ in range(KILLS):
        with serve(url) as server:
            async with client(server) as calls, client(server, "1.0") as over_http:
                await check(calls, seen)
                earlier |= seen
                seen = {}
                seen[(await calls.start("slow")).id] = Seen()
                load = [work(each, random.Random(rng.random()), seen) for each in [calls, over_http] * 6]
                load = asyncio.gather(*load)
                await eventually(lambda seen=seen: len(seen) > 12)
                await asyncio.sleep(rng.random())
                server.kill()
                await load
    seen |= earlier
    with serve(url) as server:
        async with client(server) as calls:
            await check(calls, seen)
    states = [told.state for told in seen.values()]
    print(f"{KILLS} kills, {len(seen)} tasks, {sum(len(told.texts) for told in seen.values())} chunks and replies")
    assert states.count(FAILED) >= KILLS and DONE in states


@durable
async def test_sigterm_lets_turns_finish_and_records_what_became_of_the_rest(new_store, kind, tmp_path):
    url = new_store(kind)
    with serve(url, "--grace", "4") as server:
        async with client(server) as calls, grpc.aio.insecure_channel(server.grpc) as channel:

            async def stopping():
                answer = await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
                return answer.status == answer.NOT_SERVING

            waiting, short, long = await calls.send("ask"), calls.stream(f"until {tmp_path}/go"), calls.stream("slow")
            tasks = [(await anext(short)).task, (await anext(long)).task, waiting]
            assert not await stopping()
            server.popen.send_signal(signal.SIGTERM)
            await eventually(stopping)
            with pytest.raises(UnavailableError, match="shutting down"):
                await calls.send("too late")
            (tmp_path / "go").touch()
            assert [state((await collect(events))[-1]) for events in (short, long)] == [DONE, FAILED]
        assert await asyncio.to_thread(server.popen.wait, 30) == 0
        assert "Traceback" not in server.output
    async with running(tricky, store=url) as server, client(server) as calls:
        tasks = [await calls.get(task.id) for task in tasks]
        assert list(map(state, tasks)) == [DONE, FAILED, ASKING]
        assert "shut down" in tasks[1].status.message.parts[0].text


async def test_a_turn_that_has_just_ended_is_stored_before_the_server_stops(new_store):
    url = new_store("sqlite")
    with closing(sqlite3.connect(url.removeprefix("sqlite:"), isolation_level=None)) as other:
        async with running(tricky, store=url) as server, client(server) as calls:
            task = await calls.start("tick 3")
            other.execute("BEGIN IMMEDIATE")  # So one write is under way, and the ending waits behind it.
            await asyncio.sleep(0.6)
            asyncio.get_running_loop().call_later(0.4, other.rollback)
    async with running(tricky, store=url) as server, client(server) as calls:
        task = await calls.get(task.id)
        assert (state(task), texts(task)) == (DONE, chunks(3))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can change another process's limits")
async def test_a_full_disk_is_an_error_and_the_server_recovers_when_the_disk_does(new_store, tmp_path):
    with serve(new_store("sqlite")) as server:
        async with client(server) as calls, asyncio.timeout(60):
            done, waiting, events = await calls.send("kept"), await calls.send("ask"), calls.stream("drip")
            seen = [await anext(events) for _ in range(5)]
            limits = resource.prlimit(server.popen.pid, resource.RLIMIT_FSIZE)
            resource.prlimit(server.popen.pid, resource.RLIMIT_FSIZE, (8192, limits[1]))
            with pytest.raises(UnavailableError, match="the task store failed"):
                async for event in events:
                    seen.append(event)
            for call in (calls.send("lost"), calls.send("this one", task=waiting), calls.cancel(waiting.id)):
                with pytest.raises(UnavailableError, match="the task store failed"):
                    await call
            assert [await calls.get(done.id), await calls.get(waiting.id)] == [done, waiting]
            await asyncio.sleep(1.5)  # The first try at failing the stranded task is refused too.
            resource.prlimit(server.popen.pid, resource.RLIMIT_FSIZE, limits)
            assert texts(await calls.send("this one", task=waiting)) == ["this one"]
            [failed] = await eventually(lambda: failures(calls), 20)
            assert texts(failed) == texts(*seen)
            assert (await calls.list()).total_size == 3
    with closing(sqlite3.connect(tmp_path / "tasks.db")) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


async def failures(calls):
    return (await calls.list(status=FAILED, include_artifacts=True)).tasks


def refusal(url):
    result = run_cli("serve", "--demo", *ANY_PORTS, "--store", url)
    assert result.returncode and "Traceback" not in result.stderr
    return " ".join(result.stderr.split())


async def test_a_second_server_on_one_file_is_refused_and_disturbs_nothing(new_store):
    url = new_store("sqlite")
    async with running(tricky, store=url) as server, client(server) as calls:
        task = await calls.start("slow")
        assert "locked by another process" in await asyncio.to_thread(refusal, url)
        assert state(await calls.get(task.id)) == WORKING


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_text("a shopping list\n" * 100), "not a database"),
        (lambda path: path.write_bytes(path.read_bytes()[:6000]), "malformed"),
        (lambda path: run_sql(path, "PRAGMA user_version = 3"), "newer format 3"),
        (lambda path: run_sql(path, "PRAGMA application_id = 7"), "another program's database"),
    ],
    ids=["text", "cut short", "newer", "foreign"],
)
async def test_a_file_that_cannot_be_read_is_refused_and_left_as_it_was(new_store, tmp_path, spoil, cause):
    url, path = new_store("sqlite"), tmp_path / "tasks.db"
    async with running(tricky, store=url) as server, client(server) as calls:
        await calls.send("hello")
    spoil(path)
    before = path.read_bytes()
    assert cause in await asyncio.to_thread(refusal, url)
    assert path.read_bytes() == before


async def test_a_damaged_task_is_an_error_for_that_task_alone(new_store, tmp_path):
    url = new_store("sqlite")
    with serve(url) as server:
        async with client(server) as calls:
            damaged, *others = [await calls.start("slow") for _ in range(150)]
    run_sql(tmp_path / "tasks.db", "UPDATE events SET data = x'00000001ff' WHERE task = 1")
    async with running(tricky, store=url) as server, client(server) as calls:

        async def all_failed():
            return (await calls.list(status=FAILED)).total_size == len(others)

        await eventually(all_failed, 20)
        with pytest.raises(A2AError, match=f"{damaged.id}.* is damaged"):
            await calls.get(damaged.id)
        assert len((await calls.list(status=WORKING)).tasks) == 0

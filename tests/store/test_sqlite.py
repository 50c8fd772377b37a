"""Paths, locks and disks that fill."""

import asyncio
import os
import resource
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from a2a_grpc import types as t
from a2a_grpc.errors import SetupError, UnavailableError
from a2a_grpc.limits import MIB
from a2a_grpc.store import open_store
from a2a_grpc.store.base import NEVER, Query, Write
from a2a_grpc.store.health import Health
from a2a_grpc.store.sqlite import writer
from a2a_grpc.store.sqlite.file import find_path, open_file
from tests.support.calls import chunks, client, collect, eventually, running, state, texts
from tests.support.tricks import serve, tricky
from tests.support.writes import DONE, KEY, opened, write

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("tasks.db", "here/tasks.db"),
        ("///tasks.db", "here/tasks.db"),
        ("//tasks.db", "here/tasks.db"),
        ("///./tasks.db", "here/tasks.db"),
        ("///../tasks.db", "tasks.db"),
        ("///state/tasks.db", "here/state/tasks.db"),
        ("///earlier.db", "root/earlier.db"),
        ("///data/new/tasks.db", "root/data/new/tasks.db"),
        ("{}/tasks.db", "tasks.db"),
        ("///{}/tasks.db", "tasks.db"),
    ],
)
def test_three_slashes_are_relative_unless_they_lead_to_what_exists(tmp_path, monkeypatch, name, meant):
    (tmp_path / "root/data").mkdir(parents=True)
    (tmp_path / "root/earlier.db").touch()
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    assert find_path(name.format(tmp_path), tmp_path / "root") == tmp_path / meant


@pytest.mark.parametrize("name", ["", "//", "///", ":memory:", "///:memory:"])
def test_a_url_with_no_file_in_it_is_refused(name):
    with pytest.raises(SetupError, match="needs a path"):
        find_path(name)


def test_commits_reach_the_drive_on_macos_too(tmp_path):
    file = open_file(str(tmp_path / "tasks.db"))
    with file.handles:
        assert [file.writer.execute(f"PRAGMA {name}").fetchone() for name in ("synchronous", "fullfsync")] == [
            (2,),
            (1,),
        ]


async def test_another_programs_short_lock_is_waited_out(new_store, tmp_path):
    async with running(tricky, store=new_store("sqlite")) as server, client(server) as calls:
        events = calls.stream("tick 5")
        first = await anext(events)
        with closing(sqlite3.connect(tmp_path / "tasks.db", check_same_thread=False)) as other:
            await asyncio.to_thread(other.execute, "BEGIN IMMEDIATE")
            sending = asyncio.create_task(calls.send("kept"))
            await asyncio.sleep(3)
        assert texts(await sending) == ["kept"]
        assert texts(first, *await collect(events)) == chunks(5)


async def test_a_long_lock_is_an_error_and_health_follows_it_while_nobody_calls(new_store, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "LOCK_PATIENCE", 0.1)
    monkeypatch.setattr(writer, "PROBE_SECONDS", 0.02)
    health, told = Health(), []
    health.watch(told.append)
    async with opened(new_store("sqlite"), health) as store:
        with closing(sqlite3.connect(tmp_path / "tasks.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            await eventually(lambda: told)
            with pytest.raises(UnavailableError, match="locked"):
                await store.append(write(0, b"lost"))
        await eventually(lambda: health.ok)
        await store.append(write(0, b"kept"))
    assert told == [False, True]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can change another process's limits")
async def test_a_send_too_large_for_the_disk_fails_alone(new_store, tmp_path):
    with serve(new_store("sqlite")) as server:
        resource.prlimit(server.popen.pid, resource.RLIMIT_FSIZE, (10 * MIB, 10 * MIB))
        async with client(server) as calls:
            streams = [calls.stream(f"until {tmp_path}/go") for _ in range(20)]
            for events in streams:
                await anext(events)
            with pytest.raises(UnavailableError, match="the task store failed"):
                await calls.send(t.Part(raw=bytes(12 * MIB)))
            (tmp_path / "go").touch()
            assert [state((await collect(events))[-1]) for events in streams] == [DONE] * 20


async def test_deleting_large_and_long_tasks_adds_little_to_the_log(new_store, tmp_path):
    async with opened(new_store("sqlite")) as store:
        await store.append(write(0, bytes(20 * MIB), key=("", "large")))
        await store.append(write(1, b"end", key=("", "large"), state=DONE))
        await asyncio.gather(*(store.append(write(version, bytes(2000))) for version in range(8000)))
        await store.append(write(8000, b"end", state=DONE))
        while await store.purge(NEVER):
            assert (tmp_path / "tasks.db-wal").stat().st_size < 8 * MIB
            record = await store.load(KEY)
            assert record is None or record.snapshot == b"snapshot 8001"
        assert [await store.load(KEY), await store.load(("", "large"))] == [None, None]


@pytest.fixture
def small_disk(tmp_path):
    command = ["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", tmp_path]
    if not shutil.which("mount") or subprocess.run(command, capture_output=True).returncode:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("this user cannot mount a small file system")
    yield tmp_path
    subprocess.run(["umount", tmp_path], check=True)


def fill_up(folder):
    with suppress(OSError), Path(folder, "filler").open("ab", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("size", [20_000, 3 * MIB])
async def test_a_full_disk_is_swept_and_then_takes_writes_again(small_disk, size, restart):
    url, data = f"sqlite:{small_disk}/tasks.db", os.urandom(size)

    async def fill(store):
        """Returns how many tasks were acknowledged before the disk was full."""
        results = []
        while UnavailableError not in map(type, results):
            keys = [("", os.urandom(8).hex()) for _ in range(MIB // size + 1)]
            writes = [Write(key, 0, [b"a"], key[1], DONE, 1, data) for key in keys]
            results += await asyncio.gather(*map(store.append, writes), return_exceptions=True)
        assert (await store.find(Query("", 1)))[1] == results.count(False)
        return results.count(False)

    async def sweep_and_refill(store):
        for _ in range(3):
            while await store.purge(NEVER):
                pass
            assert await fill(store) > first / 2
        (small_disk / "filler").unlink()
        while await store.purge(NEVER):
            pass
        assert await fill(store) > first / 2

    async with opened(url) as store:
        first = await fill(store)
        assert first * size > 12 * MIB
        fill_up(small_disk)
        if not restart:
            await sweep_and_refill(store)
            return
    fill_up(small_disk)
    async with opened(url) as store:
        await sweep_and_refill(store)


@pytest.mark.parametrize("rounds", range(3))
def test_a_store_takes_writes_after_a_loop_closed_in_the_middle_of_one(tmp_path, rounds):
    async def leave_writing():
        store = await open_store(f"sqlite:{tmp_path}/tasks.db")
        for name in "abc":  # Each goes alone, and has a callback that the closed loop cannot run.
            store.append(write(0, bytes(MIB), key=("", name))).add_done_callback(id)
        for _ in range(rounds):
            await asyncio.sleep(0)
        return store

    async def write_again(store):
        async with asyncio.timeout(10):
            await store.append(write(0, b"later", state=DONE))
            record = await store.load(KEY)
        await store.close()
        return record

    store = asyncio.run(leave_writing())
    assert asyncio.run(write_again(store)).version == 1

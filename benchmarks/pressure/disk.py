"""What is written, posted and swept, and who suffers when a write cannot be made."""

import asyncio
import resource
import sqlite3
import time
import uuid
from contextlib import closing, suppress
from pathlib import Path

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.store import open_store
from a2a_grpc.store.base import Write
from benchmarks.calls import expect
from benchmarks.pressure.lab import MB, SERVE, Lab
from tests.support.calls import client, collect, eventually, state
from tests.support.receiver import Receiver

_BATCH = 5000


async def many_turns(lab: Lab) -> float:
    few = lab.count(50)
    async with lab.server() as server, client(server) as calls:
        counters = Path(f"/proc/{server.popen.pid}/io")
        written = []
        task = None
        for _ in range(10 * few + 1):
            written.append(int(counters.read_text().partition("wchar:")[2].split()[0]))
            task = await calls.send("ask " + "x" * 2000, task=task, history_length=0)
    return (written[-1] - written[0]) / (written[few] - written[0])


async def progress_posts(lab: Lab) -> float:
    posted = []
    async with lab.server() as server, Receiver() as receiver, client(server, "0.3") as calls:
        for steps in (lab.count(100), 10 * lab.count(100)):
            path = f"/{steps}"
            await calls.send(f"steps:{steps}", **receiver.config(path))
            await receiver.story(path=path)
            posted.append(sum(len(attempt.body) for attempt in receiver.taken(path)))
    return posted[1] / posted[0]


async def log_while_sweeping(lab: Lab) -> float:
    path = lab.new_path()
    await _fill(path, lab.count(600), 100_000)
    largest = 0
    command = (*SERVE, "--store", f"sqlite:{path}", "--retention", "1")
    async with lab.process(*command) as server, client(server) as calls:

        async def is_empty() -> bool:
            nonlocal largest
            largest = max(largest, Path(f"{path}-wal").stat().st_size)
            return not (await calls.list(page_size=1)).total_size

        await eventually(is_empty, 120)
    return largest / MB


async def _fill(path: Path, count: int, size: int) -> None:
    """Makes a store of tasks that finished long ago."""
    store = await open_store(f"sqlite:{path}")
    for start in range(0, count, _BATCH):
        writes = []
        for number in range(start, min(start + _BATCH, count)):
            task = t.Task(id=str(uuid.uuid4()), context_id=str(uuid.uuid4()), artifacts=[{"name": "x" * size}])
            finished = task.status.state = t.TASK_STATE_COMPLETED
            event = t.StreamResponse(task=task).SerializeToString()
            writes.append(store.append(Write(("", task.id), 0, [event], task.context_id, finished, number + 1, None)))
        await asyncio.gather(*writes)
    await store.close()


async def sweep_cost(lab: Lab) -> float:
    seconds = []
    for count in (lab.count(20_000), 10 * lab.count(20_000)):
        path = lab.new_path()
        await _fill(path, count, 200)
        store = await open_store(f"sqlite:{path}")
        began = time.process_time()
        while await store.purge(10**9):
            pass
        seconds.append(time.process_time() - began)
        await store.close()
    return seconds[1] / seconds[0]


async def streams_lost(lab: Lab) -> float:
    """Streams go on through a write lock from outside, and through a send that is too large for the store's files."""
    path = lab.new_path()
    over = lab.new_path()
    async with lab.process(*SERVE, "--store", f"sqlite:{path}") as server, client(server) as calls:
        streams = [calls.stream(f"until:{over}") for _ in range(lab.count(50))]
        for stream in streams:
            await anext(stream)
        with closing(sqlite3.connect(path, timeout=30)) as outsider:
            outsider.execute("BEGIN IMMEDIATE")
            await asyncio.sleep(lab.seconds(5))
        resource.prlimit(server.popen.pid, resource.RLIMIT_FSIZE, (10 * MB, 10 * MB))
        taken = None
        with suppress(e.A2AError):
            taken = await calls.send("hello", t.Part(raw=bytes(12 * MB)))
        expect(taken is None, "a send was taken that could not be stored")
        over.touch()
        ends = await asyncio.gather(*map(collect, streams), return_exceptions=True)
    return sum(isinstance(end, BaseException) or state(end[-1]) != t.TASK_STATE_COMPLETED for end in ends)

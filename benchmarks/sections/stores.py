"""Stores that are large, long in use, or shared."""

import asyncio
import random
import statistics
import tempfile
import time
import uuid
from collections.abc import Callable
from typing import Any

from a2a_grpc import types as t
from a2a_grpc.service import GET, LIST, SEND, AnyOperation
from a2a_grpc.store import open_store
from a2a_grpc.store.base import Write
from benchmarks.calls import TEXT, expect, message
from benchmarks.load import AT_ONCE, GRPC, JSONRPC, Plan, echo, percentiles
from benchmarks.report import Figures, Row
from benchmarks.sections.streams import subscribe
from benchmarks.servers import Server, ours, started
from tests.support.postgres import Postgres

_IN_CONTEXT = 10
_EPOCH = 1_700_000_000
"""Task `n` finished `n` seconds after this."""


def _id(number: int) -> str:
    return str(uuid.UUID(int=number))


async def _seed(url: str, numbers: range) -> None:
    task = t.Task(history=[message(TEXT).message], artifacts=[t.Artifact(artifact_id="a", parts=[t.Part(text=TEXT)])])
    state = task.status.state = t.TASK_STATE_COMPLETED
    store = await open_store(url)
    for start in range(0, len(numbers), 5000):
        writes = []
        for number in numbers[start : start + 5000]:
            task.id, task.context_id = id, context_id = _id(number), _id(number // _IN_CONTEXT)
            seconds = task.status.timestamp.seconds = _EPOCH + number
            event, snapshot = t.StreamResponse(task=task).SerializeToString(), task.SerializeToString()
            writes.append(store.append(Write(("", id), 0, [event], context_id, state, seconds * 10**6, snapshot)))
        for write in writes:
            await write
    await store.close()


def _reads(size: int) -> dict[str, Callable[[int], tuple[AnyOperation, Any, Callable[[Any], bool]]]]:
    """For a task's number, each gives a call and a test of its reply."""

    def listing(total: int, **filters: Any) -> tuple[AnyOperation, Any, Callable[[Any], bool]]:
        request = t.ListTasksRequest(**filters)
        return LIST, request, lambda page: (page.total_size, len(page.tasks)) == (total, min(total, 50))

    return {
        "GetTask": lambda n: (GET, t.GetTaskRequest(id=_id(n)), lambda task: task.id == _id(n)),
        "ListTasks, a page of 50": lambda n: listing(size),
        "ListTasks by state": lambda n: listing(size, status=t.TASK_STATE_COMPLETED),
        "ListTasks by context, 10 tasks": lambda n: listing(_IN_CONTEXT, context_id=_id(n // _IN_CONTEXT)),
        "ListTasks since a time, half of all": lambda n: listing(
            size // 2, status_timestamp_after={"seconds": _EPOCH + size // 2}
        ),
    }


async def stored(plan: Plan) -> Figures:
    """Reading from a large SQLite store"""
    sizes = plan.count(100_000), plan.count(1_000_000)
    medians: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as folder:
        url, numbers = f"sqlite:{folder}/tasks.sqlite", random.Random(0)
        for seeded, size in zip((0, *sizes), sizes, strict=False):
            await _seed(url, range(seeded, size))
            async with started(ours(url)) as (server,):
                for label, read in _reads(size).items():
                    times = []
                    for _ in range(6 * plan.rounds):
                        operation, request, is_right = read(numbers.randrange(size))
                        began = time.perf_counter()
                        reply = await server.call(operation, request)
                        times.append(time.perf_counter() - began)
                        expect(is_right(reply), f"{label} gave a wrong reply at {size:,} tasks")
                    medians.setdefault(label, []).append(statistics.median(times) * 1e3)
    return Figures(("Call", *(f"{size:,} tasks, ms" for size in sizes)), [(k, *v) for k, v in medians.items()])


async def soak(plan: Plan) -> Figures:
    """Memory as tasks gather on SQLite"""
    steps, half = 5, plan.count(20_000)
    async with started(ours()) as (server,):
        loads = [await echo(server, way) for way in (GRPC, JSONRPC)]
        sizes = [server.kib() / 1024]
        for _ in range(steps):
            for load in loads:
                await load.run(half)
            sizes.append(server.kib() / 1024)
        kept = await server.call(LIST, t.ListTasksRequest(status=t.TASK_STATE_COMPLETED))
        expect(kept.total_size == 2 * half * steps + len(loads), f"the store holds {kept.total_size} completed tasks")
    return Figures(("Tasks", *(2 * half * step for step in range(steps + 1))), [("Resident MiB", *sizes)])


async def _event_delays(runner: Server, reader: Server, count: int) -> list[float]:
    """From the timestamp that one replica gives a status until a subscriber at another has it."""
    task = (await runner.call(SEND, message("ask"))).task
    stream = await subscribe(reader, task.id)

    async def next_question() -> float:
        while (status := (await stream.read()).status_update.status).state != t.TASK_STATE_INPUT_REQUIRED:
            expect(status.state == t.TASK_STATE_WORKING, f"the subscriber got {status}")
        return float(time.time_ns() - status.timestamp.ToNanoseconds()) / 1e9

    delays = []
    for _ in range(count):
        delay, _ = await asyncio.gather(next_question(), runner.call(SEND, message("ask", task_id=task.id)))
        delays.append(delay)
    stream.cancel()
    return delays


async def replicas(plan: Plan) -> Figures:
    """One and two replicas on PostgreSQL"""
    calls = max(plan.count(2000), AT_ONCE)
    with Postgres() as postgres:
        alone, shared = postgres.database(), postgres.database()
        async with started(ours(alone), ours(shared), ours(shared)) as servers:
            groups = {"One": servers[:1], "Two": servers[1:]}
            loads = {
                name: [await echo(s, GRPC, AT_ONCE // len(group)) for s in group] for name, group in groups.items()
            }
            rounds = [
                {
                    name: await asyncio.gather(*(load.run(calls // len(own)) for load in own))
                    for name, own in loads.items()
                }
                for _ in range(min(plan.rounds, 3))
            ]
            rows: list[Row] = []
            for name, group in groups.items():
                got = [each[name] for each in rounds]
                rate = statistics.median(len(group) * min(sample.rate for sample in both) for both in got)
                cpu = statistics.median(statistics.mean(sample.cpu for sample in both) for both in got)
                taken = [seconds for both in got for sample in both for seconds in sample.latencies]
                delays = await _event_delays(group[0], group[-1], plan.count(200))
                rows.append((name, rate, cpu * 1e6, *percentiles(taken), *percentiles(delays)))
    header = "Replicas", "Calls a second", "CPU, µs", "Call: median, ms", "99th, ms", "Event: median, ms", "99th, ms"
    return Figures(header, rows)

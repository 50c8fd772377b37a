"""What excess costs, at the size that each row names and at a tenth of it."""

import asyncio
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.load import Plan
from benchmarks.pressure import disk, memory, sharing
from benchmarks.pressure.lab import Lab
from benchmarks.report import Figures, Row, number

Measure = Callable[[Lab], Awaitable[float | tuple[float, ...]]]


class Figure(NamedTuple):
    label: str
    most: float


_STORED = ("--store", "sqlite:tasks.db")
_IN_TURN: dict[Measure, list[Figure]] = {
    memory.refused_calls: [Figure("150 refused calls of 4 MB: MB kept", 50)],
    memory.empty_parts: [Figure("16 MB of empty parts, gRPC: MB", 200)],
    memory.empty_values: [Figure("16 MB of empty values in a Struct, gRPC: MB", 200)],
    memory.empty_json_parts: [Figure("16 MB of empty parts, JSON-RPC: MB", 200)],
    partial(memory.stalled_subscribers, over_grpc=True): [
        Figure("A task of 10 MB that 40 subscribers never read, gRPC: copies for each", 1.5)
    ],
    partial(memory.stalled_subscribers, over_grpc=False): [Figure("The same, JSON-RPC: copies for each", 1.5)],
    partial(memory.stalled_subscribers, over_grpc=True, bridge=()): [
        Figure("The same, through a bridge: copies for each", 1.5)
    ],
    memory.hanging_webhooks: [Figure("100 webhooks that hang on a task of 10 MB, and a restart: MB", 250)],
    partial(memory.requests_at_once, dialect="grpc"): [
        Figure("Requests of 60 MB, four at once, one turn, a budget of 256 MiB, gRPC: MB", 537)
    ],
    partial(memory.requests_at_once, dialect="1.0"): [Figure("The same, JSON-RPC: MB", 537)],
    partial(memory.one_file, dialect="grpc"): [Figure("A file of 45 MB, gRPC: copies", 4)],
    partial(memory.one_file, dialect="1.0"): [Figure("The same, JSON-RPC: copies", 4)],
    partial(memory.one_file, dialect="grpc", bridge=()): [Figure("The same, through a bridge: copies", 4)],
    partial(memory.one_file, dialect="grpc", bridge=_STORED): [Figure("The same, through a stored bridge: copies", 4)],
    disk.many_turns: [Figure("500 turns of 2 kB on a task: times the bytes that a tenth of them write", 15)],
    disk.progress_posts: [Figure("1,000 updates to a 0.3 webhook: times the bytes that a tenth of them post", 15)],
    disk.log_while_sweeping: [Figure("Sweeping 60 MB of tasks: MB of WAL", 32)],
    disk.sweep_cost: [Figure("Sweeping 200,000 tasks: times the CPU for a tenth of them", 15)],
    disk.streams_lost: [Figure("50 streams, a lock of 5 s and a send too large to store: streams lost", 0)],
    sharing.locked_out: [Figure("2,000 long turns of one caller: another's calls unanswered", 0)],
    sharing.webhooks_at_once: [Figure("1,020 webhooks for one task at once: taken", 100)],
    sharing.large_metadata: [Figure("660,000 bytes of gRPC metadata: calls let in", 0)],
    sharing.files_short: [Figure("10,000 streams allowed, and 1,024 open files at the start: files short", 0)],
}
# These mostly wait, so they do it together.
_AT_ONCE: dict[Measure, list[Figure]] = {
    sharing.owed_webhooks: [
        Figure("5,000 webhooks owed to a dead receiver: % of a core", 2),
        Figure("The same: lines logged", 2),
    ],
    sharing.absent_agents: [
        Figure("1,000 agents down: % of a core", 2),
        Figure("The same: lines logged for each", 1),
    ],
}


def _rows(figures: list[Figure], found: list[float | tuple[float, ...]]) -> list[Row]:
    """`found` has a result for each size, the full one last."""
    by_size = [each if isinstance(each, tuple) else (each,) for each in found]
    rows: list[Row] = []
    for figure, tenth, full in zip(figures, by_size[0], by_size[-1], strict=True):
        rows.append(
            (figure.label, tenth, full, f"at most {number(figure.most)}", "yes" if full <= figure.most else "no")
        )
    return rows


async def pressure(plan: Plan) -> Figures:
    """Memory, disk and fairness under excess"""
    rows: list[Row] = []
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        labs = [Lab(folder, 10), Lab(folder, 1)] if plan.shrink == 1 else [Lab(folder, plan.shrink, stack)]
        for measure, figures in _IN_TURN.items():
            rows += _rows(figures, [await measure(lab) for lab in labs])
        found = await asyncio.gather(*(asyncio.gather(*map(measure, labs)) for measure in _AT_ONCE))
        for figures, results in zip(_AT_ONCE.values(), found, strict=True):
            rows += _rows(figures, results)
    return Figures(("Load: figure", "At a tenth", "In full", "Target", "Met"), rows)

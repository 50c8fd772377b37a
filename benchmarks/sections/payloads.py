"""Large messages: what they cost, and how long they keep the server from everyone else."""

import asyncio
import random
import statistics
import time
from itertools import product

import aiohttp
from google.protobuf.json_format import ParseDict

from a2a_grpc import types as t
from benchmarks.load import GRPC, JSONRPC, Load, Plan, cpu, echo, latency, ratio, take_turns
from benchmarks.report import Figures, Row
from benchmarks.servers import HTTP2_SQLITE, SDK, SQLITE, named
from benchmarks.targets import Target


def _records(count: int) -> t.Part:
    """Each is 100 bytes of JSON."""
    rows = [
        {"id": 10_000 + n, "name": f"product number {n:010d}", "price": 10.25, "tags": ["new", "sale"], "stocked": True}
        for n in range(count)
    ]
    return ParseDict({"data": {"rows": rows}}, t.Part())


async def _longest_wait(load: Load) -> float:
    """The slowest of the trivial requests that are made, one after another, for the length of one call."""
    async with aiohttp.ClientSession() as session:

        async def knock() -> float:
            began = time.perf_counter()
            async with session.get(f"{load.server.url}/healthz") as response:  # The SDK's 404 is as good.
                await response.read()
            return time.perf_counter() - began

        await knock()
        longest, call = 0.0, asyncio.create_task(load.run(1))
        while not call.done():
            longest = max(longest, await knock())
        await call
    return longest


async def payloads(plan: Plan) -> Figures:
    """Echoing a large part"""
    file = "10 MB file"
    parts = {
        "100 KB of data": _records(plan.count(1000)),
        file: t.Part(raw=random.Random(0).randbytes(plan.count(10_000_000))),
    }
    ways = {GRPC: (HTTP2_SQLITE, SQLITE, SDK), JSONRPC: (SQLITE, SDK)}
    rows: list[Row] = []
    got = {}
    async with named(*ways[GRPC]) as servers:
        for (label, part), (way, names) in product(parts.items(), ways.items()):
            loads = {name: await echo(servers[name], way, 1, part) for name in names}
            samples = await take_turns(loads, dict.fromkeys(names, 1), plan.rounds)
            got[label, way] = samples
            for name, load in loads.items():
                waits = [await _longest_wait(load) for _ in range(min(plan.rounds, 3))]
                taken, _ = latency(samples[name])
                rows.append((label, way, name, cpu(samples[name]) * 1e3, taken, statistics.median(waits) * 1e3))
    return Figures(
        ("Part", "Transport", "Server", "CPU, ms", "Call, ms", "Event loop held, ms"),
        rows,
        {Target.FILE: ratio(got[file, GRPC][SQLITE], got[file, GRPC][SDK])},
    )

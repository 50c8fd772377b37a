"""What one call and one event cost."""

from dataclasses import replace

from benchmarks import load
from benchmarks.load import AT_ONCE, GRPC, JSONRPC, Plan, chunks, cpu, echo, interleave, ratio, take_turns
from benchmarks.report import Figures, Row, Target
from benchmarks.servers import (
    CLI,
    COMMANDS,
    FLOOR,
    LEGACY,
    MEMORY,
    SDK,
    SDK_SQLITE,
    SQLITE,
    named,
    ours,
    peer,
    started,
)
from tests.support.postgres import Postgres
from tests.support.processes import ANY_PORTS

TRANSPORTS = GRPC, JSONRPC


async def calls(plan: Plan) -> Figures:
    """CPU for a SendMessage"""
    async with named(*COMMANDS) as servers:
        loads = {(name, way): await echo(server, way) for way in TRANSPORTS for name, server in servers.items()}
        got = await interleave(loads, plan)
    return Figures(
        ("Server", "gRPC, µs", "Against ours in memory", "JSON-RPC, µs", "Against ours in memory"),
        [
            (
                name,
                *(
                    x
                    for way in TRANSPORTS
                    for x in (cpu(got[name, way]) * 1e6, ratio(got[name, way], got[MEMORY, way]))
                ),
            )
            for name in servers
        ],
        {
            Target.GRPC: ratio(got[SDK, GRPC], got[MEMORY, GRPC]),
            Target.JSONRPC: ratio(got[SDK, JSONRPC], got[MEMORY, JSONRPC]),
            Target.DURABLE: ratio(got[SDK, GRPC], got[SQLITE, GRPC]),
            Target.SQLITE: ratio(got[SDK_SQLITE, GRPC], got[SQLITE, GRPC]),
        },
    )


async def events(plan: Plan) -> Figures:
    """CPU for a streamed event"""
    count, widths = max(plan.count(200), 100), (AT_ONCE, 1)
    async with named(MEMORY, SQLITE, SDK, LEGACY, FLOOR) as servers:
        loads = {(name, n): await chunks(server, count, n) for n in widths for name, server in servers.items()}
        got = await interleave(loads, plan)
    return Figures(
        ("Server", f"{AT_ONCE} streams, µs", "Against the floor", "One stream, µs", "Against the floor"),
        [
            (name, *(x for n in widths for x in (cpu(got[name, n]) / count * 1e6, ratio(got[name, n], got[FLOOR, n]))))
            for name in servers
        ],
        {
            Target.EVENT_MEMORY: ratio(got[MEMORY, AT_ONCE], got[FLOOR, AT_ONCE]),
            Target.EVENT_SQLITE: ratio(got[SQLITE, AT_ONCE], got[FLOOR, AT_ONCE]),
        },
    )


async def long(plan: Plan) -> Figures:
    """CPU for an event in a short stream and in a long one"""
    short, longer = counts = max(plan.count(500), 100), plan.count(50_000)
    targets = {"Memory": Target.LONG_MEMORY, "SQLite": Target.LONG_SQLITE, "PostgreSQL": Target.LONG_POSTGRES}
    with Postgres() as postgres:
        async with started(ours("memory"), ours(), ours(postgres.database())) as servers:
            pairs = zip(targets, servers, strict=True)
            loads = {(store, n): await chunks(server, n, 1) for store, server in pairs for n in counts}
            streams = {(store, n): plan.count(20) if n == short else 1 for store, n in loads}
            got = await take_turns(loads, streams, min(plan.rounds, 3))
    growth = {store: ratio(got[store, longer], got[store, short]) * short / longer for store in targets}
    return Figures(
        ("Store", *(f"Stream of {n:,}, µs" for n in counts)),
        [(store, *(cpu(got[store, n]) / n * 1e6 for n in counts)) for store in targets],
        {target: growth[store] for store, target in targets.items()},
    )


async def bridge(plan: Plan) -> Figures:
    """A bridge's own CPU, and the time that it adds"""
    count = 100
    async with (
        started(ours("memory")) as (agent,),
        started((CLI, "bridge", agent.url, *ANY_PORTS), peer("sdk_bridge", f"{agent.url}/")) as (mine, theirs),
    ):
        bridges = {"a2a-grpc bridge": mine, "Bridge on the SDK": theirs}
        loads = {("direct", "alone"): await echo(agent, JSONRPC, 1)}
        loads |= {(name, "alone"): await echo(server, GRPC, 1) for name, server in bridges.items()}
        loads |= {(name, "call"): await echo(server) for name, server in bridges.items()}
        loads |= {(name, "event"): await chunks(server, count) for name, server in bridges.items()}
        got = await interleave(loads, plan)
    direct = load.latency(got["direct", "alone"])
    rows: list[Row] = [("None: JSON-RPC to the agent", "", "", *direct, "")]
    for name in bridges:
        median, slowest = load.latency(got[name, "alone"])
        costs = cpu(got[name, "call"]) * 1e6, cpu(got[name, "event"]) / count * 1e6
        rows.append((name, *costs, median, slowest, median - direct[0]))
    us, sdk = bridges
    return Figures(
        ("Bridge", "Call, µs", "Event, µs", "Median, ms", "99th, ms", "Added to the median, ms"),
        rows,
        {
            Target.BRIDGED_CALL: ratio(got[sdk, "call"], got[us, "call"]),
            Target.BRIDGED_EVENT: ratio(got[sdk, "event"], got[us, "event"]),
        },
    )


async def latency(plan: Plan) -> Figures:
    """The time that a SendMessage takes"""
    widths = 1, AT_ONCE
    async with named(MEMORY, SQLITE, SDK, FLOOR) as servers:
        cases = [(name, way) for way in TRANSPORTS for name in servers]
        loads = {(name, way, n): await echo(servers[name], way, n) for name, way in cases for n in widths}
        got = await interleave(loads, replace(plan, rounds=min(plan.rounds, 3), seconds=plan.seconds / 2))
    return Figures(
        ("Server", "Transport", "Alone: median, ms", "99th, ms", f"{AT_ONCE} at a time: median, ms", "99th, ms"),
        [(name, way, *(x for n in widths for x in load.latency(got[name, way, n]))) for name, way in cases],
    )

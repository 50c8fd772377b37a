"""What one call and one event cost."""

from collections.abc import Mapping
from dataclasses import replace

from benchmarks import load
from benchmarks import servers as s
from benchmarks.load import AT_ONCE, GRPC, JSONRPC, Plan, Sample, chunks, cpu, echo, interleave, ratio, take_turns
from benchmarks.report import Figures, Row
from benchmarks.servers import ours, started
from benchmarks.targets import Target
from tests.support.postgres import Postgres
from tests.support.processes import ANY_PORTS

TRANSPORTS = GRPC, JSONRPC
_ONLY_GRPC = s.HTTP2_MEMORY, s.HTTP2_SQLITE, s.HTTP2_FLOOR
"""`--http2` changes nothing for a JSON-RPC caller on HTTP/1.1."""
# For each target, our server and the one that it is held against.
_CALL_TARGETS = {
    Target.HTTP2_CALL: (s.HTTP2_MEMORY, s.FLOOR),
    Target.HTTP2_CALL_GO: (s.HTTP2_MEMORY, s.GO),
    Target.HTTP2_CALL_RUST: (s.HTTP2_MEMORY, s.RUST),
    Target.HTTP2_CALL_SQLITE: (s.HTTP2_SQLITE, s.FLOOR),
    Target.GRPCIO_CALL: (s.MEMORY, s.FLOOR),
    Target.GRPC: (s.MEMORY, s.SDK),
    Target.DURABLE: (s.SQLITE, s.SDK),
    Target.SQLITE: (s.SQLITE, s.SDK_SQLITE),
}
_EVENT_TARGETS = {
    Target.HTTP2_EVENT: (s.HTTP2_MEMORY, s.FLOOR),
    Target.HTTP2_EVENT_RUST: (s.HTTP2_MEMORY, s.RUST_ONE_THREAD),
    Target.EVENT_MEMORY: (s.MEMORY, s.FLOOR),
    Target.EVENT_SQLITE: (s.SQLITE, s.FLOOR),
}
_Samples = Mapping[tuple[str, str], list[Sample]]
"""By server, and by the way in which it was loaded."""


def _shares(pairs: Mapping[Target, tuple[str, str]], got: _Samples, way: str) -> dict[Target, float | None]:
    return {
        target: ratio(got[mine, way], got[theirs, way]) if (theirs, way) in got else None
        for target, (mine, theirs) in pairs.items()
    }


def _against_floor(name: str, got: _Samples, ways: tuple[str, ...], each: int = 1) -> Row:
    """For each way, the microseconds for one of a call's `each` events, and their ratio to the floor's."""
    row: list[str | float] = [name]
    for way in ways:
        samples = got.get((name, way))
        row += (cpu(samples) / each * 1e6, ratio(samples, got[s.FLOOR, way])) if samples else ("", "")
    return row


async def calls(plan: Plan) -> Figures:
    """CPU for a SendMessage"""
    names, note = s.available(s.COMMANDS, plan.builds)
    async with s.named(*names) as servers:
        cases = [(name, GRPC) for name in names] + [(name, JSONRPC) for name in names if name not in _ONLY_GRPC]
        got = await interleave({(name, way): await echo(servers[name], way) for name, way in cases}, plan)
    return Figures(
        ("Server", "gRPC, µs", "Against the floor", "JSON-RPC, µs", "Against the floor"),
        [_against_floor(name, got, TRANSPORTS) for name in names],
        _shares(_CALL_TARGETS, got, GRPC) | _shares({Target.JSONRPC: (s.MEMORY, s.SDK)}, got, JSONRPC),
        note,
    )


async def events(plan: Plan) -> Figures:
    """CPU for a streamed event"""
    count = max(plan.count(200), 100)
    left_out = s.SDK_SQLITE, s.LEGACY_SQLITE, s.RUST
    widths = {"many": AT_ONCE, "one": 1}
    names, note = s.available((name for name in s.COMMANDS if name not in left_out), plan.builds)
    async with s.named(*names) as servers:
        loads = {(name, way): await chunks(servers[name], count, widths[way]) for way in widths for name in names}
        got = await interleave(loads, plan)
    return Figures(
        ("Server", f"{AT_ONCE} streams, µs", "Against the floor", "One stream, µs", "Against the floor"),
        [_against_floor(name, got, tuple(widths), count) for name in names],
        _shares(_EVENT_TARGETS, got, "many"),
        note,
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
    one_port = "a2a-grpc bridge --http2"
    grpcio = "a2a-grpc bridge"
    sdk = "Bridge on the Python SDK"
    async with (
        # A bridge takes the first interface on the card, which would be gRPC if the agent served it.
        started(ours("memory", ("--grpc", "off", "--http", "127.0.0.1:0"))) as (agent,),
        started(
            (s.CLI, "bridge", agent.url, *s.ONE_PORT),
            (s.CLI, "bridge", agent.url, *ANY_PORTS),
            s.peer("sdk_bridge", f"{agent.url}/"),
        ) as servers,
    ):
        bridges = dict(zip((one_port, grpcio, sdk), servers, strict=True))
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
    return Figures(
        ("Bridge", "Call, µs", "Event, µs", "Median, ms", "99th, ms", "Added to the median, ms"),
        rows,
        {
            Target.HTTP2_BRIDGED_CALL: ratio(got[one_port, "call"], got[sdk, "call"]),
            Target.HTTP2_BRIDGED_EVENT: ratio(got[one_port, "event"], got[sdk, "event"]),
            Target.BRIDGED_CALL: ratio(got[grpcio, "call"], got[sdk, "call"]),
            Target.BRIDGED_EVENT: ratio(got[grpcio, "event"], got[sdk, "event"]),
        },
    )


async def latency(plan: Plan) -> Figures:
    """The time that a SendMessage takes"""
    widths = 1, AT_ONCE
    async with s.named(s.HTTP2_MEMORY, s.MEMORY, s.SQLITE, s.SDK, s.FLOOR) as servers:
        cases = [(name, way) for way in TRANSPORTS for name in servers if way == GRPC or name not in _ONLY_GRPC]
        loads = {(name, way, n): await echo(servers[name], way, n) for name, way in cases for n in widths}
        got = await interleave(loads, replace(plan, rounds=min(plan.rounds, 3), seconds=plan.seconds / 2))
    return Figures(
        ("Server", "Transport", "Alone: median, ms", "99th, ms", f"{AT_ONCE} at a time: median, ms", "99th, ms"),
        [(name, way, *(x for n in widths for x in load.latency(got[name, way, n]))) for name, way in cases],
    )

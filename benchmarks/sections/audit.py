"""What the audit log and an agent's own limits add to a call."""

import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks import servers as s
from benchmarks.calls import expect
from benchmarks.load import Plan, cpu, echo, interleave, ratio
from benchmarks.report import Figures, Row
from benchmarks.servers import Command, ours, started
from benchmarks.targets import Target
from tests.support.processes import ANY_PORTS

_AGENT = "echo"
# Each is checked for each call, and none is reached.
_OWN_LIMITS = """
max_rate = 40000
max_streams = 1000
max_turns = 1000
max_turns_per_caller = 500
max_queued_turns = 1000
turn_timeout = "10m"
"""
_OWN_ACCESS = """
require_scopes = ["call"]
caller_header = "X-Caller"
"""
_KEY = "the-key-of-the-benchmark"
# A few percent must show through the noise, so there are more rounds, and shorter ones.
_MORE_ROUNDS = 3


def _pairs(folder: Path, upstream: str) -> dict[str, tuple[Command, Command]]:
    """Each server as it is, and with its own rules."""

    def saved(name: str, text: str) -> Path:
        (folder / name).write_text(text)
        return folder / name

    table = f'[agents.{_AGENT}]\nupstream = "{upstream}"\n'
    plain = ("--config", saved("plain.toml", table))
    limited = ("--config", saved("limited.toml", table + _OWN_LIMITS))
    guarded = ("--config", saved("guarded.toml", table + _OWN_LIMITS + _OWN_ACCESS), "--grant-scopes", "ann=call")
    one_port = (s.CLI, "bridge", *s.ONE_PORT)
    stored = (*one_port, "--store", "memory", "--api-keys", saved("keys", f"ann:{_KEY}"))
    grpcio = (s.CLI, "bridge", *ANY_PORTS)
    return {
        "bridge --http2": ((*one_port, *plain), (*one_port, *limited)),
        "bridge --http2, memory, keys": ((*stored, *plain), (*stored, *guarded)),
        "bridge": ((*grpcio, *plain), (*grpcio, *limited)),
        "serve --http2, memory": (ours("memory", s.ONE_PORT), ours("memory", s.ONE_PORT)),
    }


async def audit(plan: Plan) -> Figures:
    """CPU for a SendMessage, without and with the audit log and an agent's own limits"""
    if plan.rounds > 1:
        plan = replace(plan, rounds=plan.rounds * _MORE_ROUNDS, seconds=plan.seconds / 2)
    rows: list[Row] = []
    shares = []
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "audit.jsonl")
        async with started(ours("memory", ("--grpc", "off", "--http", "127.0.0.1:0"))) as (agent,):
            for name, (plain, limited) in _pairs(Path(folder), agent.url).items():
                async with started(plain, (*limited, "--audit-log", log)) as servers:
                    for server in servers:
                        server.metadata["x-api-key"] = _KEY
                    loads = [await echo(server, tenant=_AGENT) for server in servers]
                    without, audited = (await interleave(dict(enumerate(loads)), plan)).values()
                expect(b'"event":"turn"' in log.read_bytes(), "the audit log was not written")
                log.unlink()
                shares.append(ratio(audited, without))
                rows.append((name, cpu(without) * 1e6, cpu(audited) * 1e6, shares[-1]))
    return Figures(("Server", "Without, µs", "With, µs", "Ratio"), rows, {Target.AUDIT: max(shares)})

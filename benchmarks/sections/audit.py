"""What the audit log and an agent's own limits add to a call."""

import tempfile
from dataclasses import replace
from itertools import product
from pathlib import Path

from benchmarks import servers as s
from benchmarks.calls import expect
from benchmarks.load import Plan, Sample, cpu, echo, ratio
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
# A few percent must show through the noise, so there are more rounds.
_MORE_ROUNDS = 8
# The same on both sides, so that what a turn costs to begin weighs the same.
_CALLS_IN_A_TURN = 512


def _servers(folder: Path, upstream: str) -> dict[str, tuple[Command, str, str]]:
    """Each server's command, and its configuration without and with its own rules."""
    keys = folder / "keys"
    keys.write_text(f"ann:{_KEY}")
    table = f'[agents.{_AGENT}]\nupstream = "{upstream}"\n'
    one_port = (s.CLI, "bridge", *s.ONE_PORT)
    stored = (*one_port, "--store", "memory", "--api-keys", keys, "--grant-scopes", "ann=call")
    return {
        "bridge --http2": (one_port, table, table + _OWN_LIMITS),
        "bridge --http2, memory, keys": (stored, table, table + _OWN_LIMITS + _OWN_ACCESS),
        "bridge": ((s.CLI, "bridge", *ANY_PORTS), table, table + _OWN_LIMITS),
        "serve --http2, memory": (ours("memory", s.ONE_PORT), "", ""),
    }


async def _compare(command: Command, plain: str, limited: str, folder: Path, plan: Plan) -> list[list[Sample]]:
    """One process is reloaded before each turn, since two of one program differ by more than is measured here."""
    file = folder / "a2a.toml"
    file.write_text(plain)
    log = folder / "audit.jsonl"
    samples: dict[str, list[Sample]] = {plain: [], f'audit_log = "{log}"\n{limited}': []}
    calls = plan.count(_CALLS_IN_A_TURN)
    async with started((*command, "--config", file)) as (server,):
        server.metadata["x-api-key"] = _KEY
        load = await echo(server, tenant=_AGENT)
        # Always in this order, so that every turn follows a change.
        for _, text in product(range(plan.rounds), samples):
            file.write_text(text)
            server.reload()
            await load.run(max(calls // 4, 1))  # A changed agent is found, and connected to, anew.
            samples[text].append(await load.run(calls))
    expect(b'"event":"turn"' in log.read_bytes(), "the audit log was not written")
    log.unlink()
    return list(samples.values())


async def audit(plan: Plan) -> Figures:
    """CPU for a SendMessage, without and with the audit log and an agent's own limits"""
    if plan.rounds > 1:
        plan = replace(plan, rounds=plan.rounds * _MORE_ROUNDS)
    rows: list[Row] = []
    shares = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        async with started(ours("memory", ("--grpc", "off", "--http", "127.0.0.1:0"))) as (agent,):
            for label, (command, plain, limited) in _servers(folder, agent.url).items():
                without, audited = await _compare(command, plain, limited, folder, plan)
                shares.append(ratio(audited, without))
                rows.append((label, cpu(without) * 1e6, cpu(audited) * 1e6, shares[-1]))
    return Figures(("Server", "Without, µs", "With, µs", "Ratio"), rows, {Target.AUDIT: max(shares)})

"""What the audit log and an agent's own limits add to a call."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks import servers as s
from benchmarks.calls import expect
from benchmarks.load import Load, Plan, Sample, cpu, echo, interleave, ratio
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
_MORE_ROUNDS = 8


@dataclass
class _Configured(Load):
    """Reloads its server before each turn. Two processes of one program can differ by more than is measured here."""

    file: Path
    text: str

    async def run(self, calls: int) -> Sample:
        self.file.write_text(self.text)
        self.server.reload()
        await super().run(self.at_once)  # A changed agent is found anew.
        return await super().run(calls)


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
    file = folder / "a2a.toml"
    file.write_text(plain)
    log = folder / "audit.jsonl"
    texts = (plain, f'audit_log = "{log}"\n{limited}')
    async with started((*command, "--config", file)) as (server,):
        server.metadata["x-api-key"] = _KEY
        load = await echo(server, tenant=_AGENT)
        loads = {text: _Configured(**vars(load), file=file, text=text) for text in texts}
        samples = await interleave(loads, plan)
    expect(b'"event":"turn"' in log.read_bytes(), "the audit log was not written")
    log.unlink()
    return list(samples.values())


async def audit(plan: Plan) -> Figures:
    """CPU for a SendMessage, without and with the audit log and an agent's own limits"""
    if plan.rounds > 1:
        plan = replace(plan, rounds=plan.rounds * _MORE_ROUNDS, seconds=plan.seconds / 2)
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

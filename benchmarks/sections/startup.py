"""How long the command takes to start."""

import statistics
import subprocess
import time

from a2a_grpc.service import SEND
from benchmarks.calls import TEXT, check_echo, expect, message
from benchmarks.load import Plan
from benchmarks.report import Figures
from benchmarks.servers import CLI, COMMANDS, SDK, SQLITE, Command, started


def _to_help() -> float:
    began = time.perf_counter()
    expect(b"serve" in subprocess.run([CLI, "--help"], capture_output=True).stdout, "--help does not list serve")
    return time.perf_counter() - began


async def _to_ready(command: Command) -> float:
    began, request = time.perf_counter(), message(TEXT)
    async with started(command) as (server,):
        check_echo(request, await server.call(SEND, request))
        return time.perf_counter() - began


async def startup(plan: Plan) -> Figures:
    """The time from starting a process"""
    labels = (
        "`a2a-grpc --help`, to its end",
        "`a2a-grpc serve --demo`, to its first reply",
        "The SDK, to its first reply",
    )
    rounds = [
        (_to_help(), await _to_ready(COMMANDS[SQLITE]), await _to_ready(COMMANDS[SDK]))
        for _ in range(min(plan.rounds, 3))
    ]
    return Figures(
        ("Command", "Median, ms"),
        [(label, statistics.median(times) * 1e3) for label, *times in zip(labels, *rounds, strict=True)],
    )

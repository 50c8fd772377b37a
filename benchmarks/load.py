"""Repeats one call with h2load, and takes turns between servers so that a drifting machine treats all alike."""

import asyncio
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import aiohttp
import orjson
from google.protobuf.json_format import MessageToDict, ParseDict

from a2a_grpc import types as t
from a2a_grpc.service import SEND, STREAM, AnyOperation
from benchmarks.calls import SERVICE, TEXT, check_chunks, check_echo, expect, message
from benchmarks.servers import Server

GRPC, JSONRPC = "gRPC", "JSON-RPC"
JSON_HEADERS = {"content-type": "application/json", "a2a-version": "1.0"}
AT_ONCE = 32
GRPC_CONNECTIONS = 4
Name = TypeVar("Name")


@dataclass(frozen=True)
class Plan:
    """How much to measure."""

    rounds: int = 5
    seconds: float = 0.5
    """What each server gets in a round."""
    shrink: int = 1
    """Divides every count."""
    builds: bool = True
    """Whether to build a compiled peer that is not in the cache."""

    def count(self, full: int) -> int:
        return max(full // self.shrink, 2)


class Sample(NamedTuple):
    cpu: float
    """The server's seconds for each call."""
    rate: float
    latencies: list[float]


def json_body(operation: AnyOperation, request: Any) -> bytes:
    return orjson.dumps({"jsonrpc": "2.0", "id": 1, "method": operation.name, "params": MessageToDict(request)})


@dataclass
class Load:
    """A call whose reply has been decoded and checked once. h2load's replies must be of the same size."""

    server: Server
    transport: str
    method: str
    """As gRPC names it: the service, a slash and the method."""
    body: bytes
    reply_size: int
    at_once: int

    @classmethod
    async def of(
        cls,
        server: Server,
        operation: AnyOperation,
        request: Any,
        check: Callable[[Any], object],
        transport: str = GRPC,
        at_once: int = AT_ONCE,
    ) -> Self:
        method = f"{SERVICE}/{operation.name}"
        if transport == GRPC:
            call = server.call(operation, request)
            replies = [event async for event in call] if operation.streaming else [await call]
            check(replies if operation.streaming else replies[0])
            body = b"\0" + request.ByteSize().to_bytes(4) + request.SerializeToString()
            return cls(server, transport, method, body, sum(5 + reply.ByteSize() for reply in replies), at_once)
        body = json_body(operation, request)
        async with aiohttp.request("POST", server.url, data=body, headers=JSON_HEADERS) as response:
            data = await response.read()
        reply = orjson.loads(data)
        expect("result" in reply, f"{operation} failed: {data[:300]!r}")
        check(ParseDict(reply["result"], operation.response()))
        return cls(server, transport, method, body, len(data), at_once)

    async def run(self, calls: int) -> Sample:
        at_once = min(self.at_once, calls)
        if self.transport == GRPC:
            headers = {"content-type": "application/grpc", "te": "trailers"} | self.server.metadata
            connections = min(GRPC_CONNECTIONS, at_once)
            target = [
                f"-c{connections}",
                f"-m{at_once // connections}",
                f"http://{self.server.grpc}/{self.method}",
            ]
        else:
            headers = JSON_HEADERS
            target = ["--h1", f"-c{at_once}", f"{self.server.url}/"]
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "body").write_bytes(self.body)
            options = [f"-n{calls}", "-dbody", "--log-file=log", "-N120", *(f"-H{k}: {v}" for k, v in headers.items())]
            cpu = self.server.cpu()
            began = time.perf_counter()
            h2load = await asyncio.create_subprocess_exec("h2load", *options, *target, cwd=folder, stdout=-1, stderr=-2)
            output = (await h2load.communicate())[0].decode()
            cpu = self.server.cpu() - cpu
            seconds = time.perf_counter() - began
            expect(f" {calls} succeeded" in output, f"some calls failed:\n{output}")
            latencies = [int(line.split()[2]) / 1e6 for line in Path(folder, "log").read_text().splitlines()]
        # To h2load, a gRPC or JSON-RPC error is a success. Sizes vary a little, with timestamps and end markers.
        size = int(re.findall(r"\((\d+)\) data", output)[0]) / calls
        expect(abs(size / self.reply_size - 1) < 0.02, f"replies average {size:.0f} bytes, not {self.reply_size}")
        return Sample(cpu / calls, calls / seconds, latencies)


async def echo(
    server: Server, transport: str = GRPC, at_once: int = AT_ONCE, content: str | t.Part = TEXT, tenant: str = ""
) -> Load:
    request = message(content)
    request.tenant = tenant
    return await Load.of(server, SEND, request, lambda reply: check_echo(request, reply), transport, at_once)


async def chunks(server: Server, count: int, at_once: int = AT_ONCE) -> Load:
    request = message(f"chunks {count}")
    return await Load.of(server, STREAM, request, lambda events: check_chunks(count, events), GRPC, at_once)


async def interleave(loads: Mapping[Name, Load], plan: Plan) -> dict[Name, list[Sample]]:
    """A sample of every load in each round. The warm-up also finds how many calls fill a turn."""
    calls = {}
    for name, load in loads.items():
        calls[name] = least = min(load.at_once, plan.count(800))
        while (rate := (await load.run(calls[name])).rate) * plan.seconds > 4 * calls[name]:
            calls[name] *= 4
        calls[name] = max(round(rate * plan.seconds), least)
    return await take_turns(loads, calls, plan.rounds)


async def take_turns(loads: Mapping[Name, Load], calls: Mapping[Name, int], rounds: int) -> dict[Name, list[Sample]]:
    samples: dict[Name, list[Sample]] = {name: [] for name in loads}
    for index in range(rounds):
        for name in list(loads)[:: -1 if index % 2 else 1]:
            samples[name].append(await loads[name].run(calls[name]))
    return samples


def cpu(samples: Sequence[Sample]) -> float:
    return statistics.median(sample.cpu for sample in samples)


def ratio(over: Sequence[Sample], under: Sequence[Sample]) -> float:
    """The median of the rounds' own ratios of CPU."""
    return statistics.median(a.cpu / b.cpu for a, b in zip(over, under, strict=True))


def percentiles(seconds: Sequence[float]) -> tuple[float, float]:
    """The median and the 99th percentile, in milliseconds."""
    ordered = sorted(seconds)
    return statistics.median(ordered) * 1e3, ordered[len(ordered) * 99 // 100] * 1e3


def latency(samples: Sequence[Sample]) -> tuple[float, float]:
    return percentiles([seconds for sample in samples for seconds in sample.latencies])

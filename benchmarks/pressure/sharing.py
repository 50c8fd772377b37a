"""What the absent cost, and what one caller's excess costs the others."""

import asyncio
import resource
from pathlib import Path
from types import SimpleNamespace

import grpc

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.limits import MAX_WEBHOOKS
from benchmarks.calls import expect
from benchmarks.pressure.lab import RATIONED, SERVE, Lab, dead_address
from tests.pressure.stage import detour
from tests.support.calls import client, eventually
from tests.support.pressure import SERVICE, channel
from tests.support.pushing import Push

_AT_ONCE = 100


async def owed_webhooks(lab: Lab) -> tuple[float, float]:
    """The percentage of a core, and the lines that are logged."""
    count = lab.count(5000)
    with dead_address() as url:
        async with lab.server() as server, client(server) as calls:
            for start in range(0, count, _AT_ONCE):
                configs = [{"url": f"{url}/{number}"} for number in range(start, min(start + _AT_ONCE, count))]
                await asyncio.gather(*(calls.send("hi", task_push_notification_config=each) for each in configs))
            await asyncio.sleep(lab.seconds(5))
            return await lab.idle_cpu(server), sum("webhook" in line for line in server.output.splitlines())


async def absent_agents(lab: Lab) -> tuple[float, float]:
    """The percentage of a core, and the lines that are logged for each agent."""
    count = lab.count(1000)
    config = lab.new_path().with_suffix(".toml")
    with dead_address() as url:
        config.write_text("".join(f'[agents.a{number}]\nupstream = "{url}/{number}"\n' for number in range(count)))
        async with lab.process("bridge", "--config", str(config)) as server:

            def lines() -> int:
                return int(server.output.count("cannot be reached"))

            await eventually(lambda: lines() >= count, 120)
            await asyncio.sleep(lab.seconds(5))
            return await lab.idle_cpu(server), lines() / count


async def locked_out(lab: Lab) -> float:
    """Of ten calls by a second caller, those that get no answer while the first has more long turns than may run."""
    async with lab.server(*RATIONED) as server, client(server) as noisy, detour(server.grpc) as address:
        count = lab.count(2000)
        for start in range(0, count, _AT_ONCE):
            await asyncio.gather(*(noisy.start("sleep:600") for _ in range(min(_AT_ONCE, count - start))))
        async with client(SimpleNamespace(grpc=address)) as quiet:
            sends = [asyncio.wait_for(quiet.send("hello"), 20) for _ in range(10)]
            ends = await asyncio.gather(*sends, return_exceptions=True)
    return sum(not isinstance(end, t.Task) for end in ends)


async def webhooks_at_once(lab: Lab) -> float:
    """How many are taken."""
    with dead_address() as url:
        async with lab.server() as server, client(server) as calls:
            push = Push(calls, (await calls.send("ask")).id)
            creating = [push.create(url, id=str(number)) for number in range(max(lab.count(1020), MAX_WEBHOOKS + 2))]
            ends = await asyncio.gather(*creating, return_exceptions=True)
    expect(any(isinstance(end, e.ResourceExhaustedError) for end in ends), "no webhook was refused")
    return sum(isinstance(end, t.TaskPushNotificationConfig) for end in ends)


async def large_metadata(lab: Lab) -> float:
    """Of ten calls, those that are let in."""
    metadata = (("x", "x" * max(lab.count(660_000), 66_000)),)
    data = t.GetTaskRequest(id="none").SerializeToString()
    let_in = 0
    async with lab.server() as server:
        for _ in range(10):
            async with channel(server) as connection:
                code = await connection.unary_unary(SERVICE + "GetTask")(data, metadata=metadata).code()
            let_in += code == grpc.StatusCode.NOT_FOUND
    return let_in


async def files_short(lab: Lab) -> float:
    """By how many open files a server that starts with a soft limit of 1,024 stays short of its `max_streams`."""
    streams = lab.count(10_000)
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    expect(before[1] > streams, f"the hard limit on open files is only {before[1]}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(1024, before[1]), before[1]))
    try:
        async with lab.process(*SERVE, "--max-streams", str(streams)) as server:
            limits = Path(f"/proc/{server.popen.pid}/limits").read_text()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
    return max(streams - int(limits.partition("Max open files")[2].split()[0]), 0)

"""The quiet caller. It has a process of its own, so that making the noise does not slow it. It ends at a failure."""

import asyncio
import itertools
import sys
import time
from types import SimpleNamespace

from a2a_grpc import types as t
from tests.pressure.stage import detour
from tests.support.calls import client, collect, state

PATIENCE = 60
PARTS = {"send": t.Part(raw=b"small"), "file": t.Part(raw=bytes(range(256)) * 1000)}


async def call_once(calls, what, tenant):
    if what == "stream":
        last = (await collect(calls.stream("make:10", tenant=tenant), PATIENCE))[-1]
    else:
        last = await calls.send("echo", PARTS[what], tenant=tenant)
        assert last.artifacts[0].parts[0].raw == PARTS[what].raw
    assert state(last) == t.TASK_STATE_COMPLETED


async def main(grpc_address, url, pause, *tenants):
    async with detour(grpc_address) as grpc, detour(url) as http:
        server = SimpleNamespace(grpc=grpc, url=f"http://{http}")
        async with client(server) as binary, client(server, "1.0") as json:
            ways = itertools.product(("send", "stream", "file"), tenants, (binary, json))
            for what, tenant, calls in itertools.cycle(ways):
                began = time.monotonic()
                await asyncio.wait_for(call_once(calls, what, tenant), PATIENCE)
                print(f"served in {time.monotonic() - began:.4f} s at {time.strftime('%X')}:", what, tenant, flush=True)
                await asyncio.sleep(float(pause))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))

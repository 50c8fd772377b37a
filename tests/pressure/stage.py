"""The servers of a soak, and the means to reach them as two different callers."""

import asyncio
import re
import resource
import socket
import sys
import tempfile
import time
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

from tests.support.processes import ROOT, Process, Served

KINDS = ("serve", "plain bridge", "stored bridge")
CAP = 1_000_000_000
QUIET_ADDRESS = "127.0.0.2"
AGENT = ("serve", "tests.support.pressure:heavy")
KEEPING = ("--retention", "20", "--webhook-allow", "127.0.0.1")
ENV = {"PYTHONPATH": str(ROOT)}


def documented_options():
    return re.search(r"For 1 GB.*?```toml\n(.*?)```", (ROOT / "docs/limits.md").read_text(), re.S)[1]


def cpu_of(process):
    return time.clock_gettime(~process.popen.pid << 3 | 2)


def resident(process):
    return int(Path(f"/proc/{process.popen.pid}/statm").read_text().split()[1]) * resource.getpagesize()


def _upstreams(agent):
    """One agent, reached as a correct one is, as an old one is, and over gRPC."""
    return {
        "current": f'upstream = "{agent.url}"\ndialect = "1.0"',
        "old": f'upstream = "{agent.url}"\ndialect = "0.3"',
        "binary": f'upstream = "grpc://{agent.grpc}"',
    }


@asynccontextmanager
async def staged(kind, quiet_pause):
    """A server that can map no more than `CAP` bytes of data. Behind a bridge is an agent with room to spare."""
    async with AsyncExitStack() as stack:
        config = Path(stack.enter_context(tempfile.TemporaryDirectory()), "limits.toml")
        options = documented_options()
        processes = []
        tenants = [""]
        command = (*AGENT, *KEEPING)
        if kind != "serve":
            agent = await asyncio.to_thread(Served, *command, "--max-buffered-bytes", "16GB", env=ENV)
            processes.append(stack.enter_context(agent))
            upstreams = _upstreams(agent)
            tenants = list(upstreams)
            options += "".join(f"[agents.{name}]\n{table}\n" for name, table in upstreams.items())
            command = ("bridge", "--store", "sqlite:tasks.db", *KEEPING) if kind == "stored bridge" else ("bridge",)
        config.write_text(options)
        server = stack.enter_context(await asyncio.to_thread(Served, *command, "--config", config, env=ENV))
        resource.prlimit(server.popen.pid, resource.RLIMIT_DATA, (CAP, CAP))
        calling = [sys.executable, "-m", "tests.pressure.quiet", server.grpc, server.url, quiet_pause, *tenants]
        quiet = stack.enter_context(Process(calling, ENV))
        yield SimpleNamespace(server=server, quiet=quiet, processes=[server, quiet, *processes], tenants=tenants)


def port_of(address):
    return int(address.rstrip("/").rpartition(":")[2])


async def _pipe(reader, writer):
    with suppress(OSError):
        while data := await reader.read(1 << 18):
            writer.write(data)
            await writer.drain()
    writer.close()


@asynccontextmanager
async def detour(address):
    """An address that leads to this one, but from `QUIET_ADDRESS`. Without credentials, a caller is its address."""

    async def connect(reader, writer):
        with suppress(OSError, asyncio.CancelledError):
            back, forth = await asyncio.open_connection("127.0.0.1", port_of(address), local_addr=(QUIET_ADDRESS, 0))
            await asyncio.gather(_pipe(reader, forth), _pipe(back, writer))
        writer.close()

    listener = await asyncio.start_server(connect, "127.0.0.1", 0)
    try:
        yield f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    finally:
        listener.close()


@asynccontextmanager
async def unread(address, data):
    """A connection that sends this, and reads nothing."""
    loop = asyncio.get_running_loop()
    with socket.socket() as connection:
        for buffer in (socket.SO_RCVBUF, socket.SO_SNDBUF):  # Or the kernel would take megabytes for each.
            connection.setsockopt(socket.SOL_SOCKET, buffer, 65536)
        connection.setblocking(False)
        await loop.sock_connect(connection, ("127.0.0.1", port_of(address)))
        with suppress(OSError):  # The server may refuse it midway.
            await loop.sock_sendall(connection, data)
        yield connection

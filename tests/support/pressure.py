"""Means to put a gRPC server under pressure, and to see what that costs it."""

import asyncio
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import grpc

from a2a_grpc import Caller, agent
from a2a_grpc.engine.engine import Engine
from a2a_grpc.guard import Guarded
from a2a_grpc.limits import Limits
from a2a_grpc.store.memory import MemoryStore
from a2a_grpc.transport.handler import Site
from a2a_grpc.transport.methods import Methods
from a2a_grpc.transport.server import GrpcServer

SERVICE = "/lf.a2a.v1.A2AService/"


@agent()
async def heavy(turn):
    """Does what the words of the first part say, in order: `make:BYTES`, `echo`, `ask`, `sleep:SECONDS`, `read`."""
    for word in turn.message.parts[0].text.split():
        verb, _, amount = word.partition(":")
        if verb == "make":
            await turn.add_artifact(bytes(int(amount)))
        elif verb == "echo":
            await turn.add_artifact(*turn.files)
        elif verb == "ask":
            await turn.require_input("more?")
        elif verb == "sleep":
            await asyncio.sleep(float(amount))
        elif verb == "read":
            counts = len(await turn.context_tasks()), len(await turn.referenced_tasks())
            await turn.add_artifact(str(counts))


@asynccontextmanager
async def budgeted(**limits):
    """Serves `heavy` over gRPC in this process, and shows its `budget`. The header `who` names the caller."""

    async def authenticate(call):
        return Caller(call.headers.get("who", "anyone"))

    limits = Limits(**limits)
    engine = Engine(heavy, MemoryStore(), limits)
    service = Guarded(engine, limits, authenticate)
    server = GrpcServer(
        Methods(Site(service=service, limits=limits, greet=lambda call, named: service.identify(call))), limits
    )
    port = await server.start("127.0.0.1:0")
    try:
        yield SimpleNamespace(grpc=f"127.0.0.1:{port}", budget=limits.budget)
    finally:
        await engine.close()
        await server.stop(0)


def channel(server, **options):
    """A connection of its own that takes replies of any size, but only as fast as they are read."""
    settings = {"max_receive_message_length": -1, "use_local_subchannel_pool": 1, "http2.bdp_probe": 0}
    return grpc.aio.insecure_channel(server.grpc, [(f"grpc.{k}", v) for k, v in settings.items()], **options)


def sized(number, content):
    """A protobuf field that has a length."""
    size, length = len(content), b""
    while size >= 0x80:
        length += bytes([size & 0x7F | 0x80])
        size >>= 7
    return bytes([number << 3 | 2]) + length + bytes([size]) + content


class Growth:
    """By how many bytes a process has grown since this was made."""

    def __init__(self, process):
        self._folder = Path(f"/proc/{process.popen.pid}")
        (self._folder / "clear_refs").write_text("5")  # Resets the peak.
        self._before = self._read("VmRSS")

    def _read(self, name):
        return int((self._folder / "status").read_text().partition(f"{name}:")[2].split()[0]) * 1024

    def now(self):
        return self._read("VmRSS") - self._before

    def peak(self):
        return self._read("VmHWM") - self._before

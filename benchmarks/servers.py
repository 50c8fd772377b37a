"""Starts the servers under test, and reads their CPU time and memory from the kernel."""

import re
import signal
import sys
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import grpc

from a2a_grpc.service import AnyOperation
from benchmarks.calls import SERVICE
from benchmarks.compiled import GO_PEER, RUST_PEER
from tests.support.processes import ANY_PORTS, BIN, ROOT, Process

Command = Sequence[object]
CLI = BIN / "a2a-grpc"
ONE_PORT = ("--http2", "--grpc", "off", "--http", "127.0.0.1:0")
_RELOADED = "reloaded the configuration"


def ours(store: str | None = None, ports: Command = ANY_PORTS) -> Command:
    """With no store named, this is the shipped one: a SQLite file in the working directory."""
    return CLI, "serve", "--demo", *ports, *(("--store", store) if store else ())


def peer(name: str, *arguments: str) -> Command:
    return sys.executable, "-m", f"benchmarks.peers.{name}", *arguments


MEMORY = "a2a-grpc, memory"
SQLITE = "a2a-grpc, SQLite"
HTTP2_MEMORY = "a2a-grpc --http2, memory"
HTTP2_SQLITE = "a2a-grpc --http2, SQLite"
SDK = "Python SDK, memory"
SDK_SQLITE = "Python SDK, SQLite"
LEGACY = "Its legacy handler, memory"
LEGACY_SQLITE = "Its legacy handler, SQLite"
GO = "Go SDK, memory"
RUST = "Rust SDK, memory"
RUST_ONE_THREAD = "Rust SDK, one thread"
FLOOR = "Floor"
HTTP2_FLOOR = "Floor of --http2"
COMPILED = {GO: GO_PEER, RUST: RUST_PEER, RUST_ONE_THREAD: RUST_PEER}
COMMANDS: dict[str, Command] = {
    HTTP2_MEMORY: ours("memory", ONE_PORT),
    HTTP2_SQLITE: ours(None, ONE_PORT),
    MEMORY: ours("memory"),
    SQLITE: ours(),
    SDK: peer("sdk_server", "default", "memory"),
    SDK_SQLITE: peer("sdk_server", "default", "sqlite"),
    LEGACY: peer("sdk_server", "legacy", "memory"),
    LEGACY_SQLITE: peer("sdk_server", "legacy", "sqlite"),
    GO: (GO_PEER.program,),
    RUST: (RUST_PEER.program,),
    # With more threads, its agent at times runs too far ahead of the reader, and the SDK fails the stream.
    RUST_ONE_THREAD: ("env", "TOKIO_WORKER_THREADS=1", RUST_PEER.program),
    FLOOR: peer("floor"),
    HTTP2_FLOOR: peer("floor_http2"),
}


def available(names: Iterable[str], may_build: bool) -> tuple[list[str], str]:
    """The servers that can run here, and a note on the rest."""
    found = []
    notes = []
    for name in names:
        reason = COMPILED[name].why_missing(may_build) if name in COMPILED else None
        if reason:
            notes.append(f'"{name}" is left out: {reason}.')
        else:
            found.append(name)
    return found, " ".join(notes)


class Server:
    def __init__(self, process: Process) -> None:
        self._process = process
        self.pid = process.popen.pid
        self.grpc, self.url = process.wait_until(
            lambda: re.search(r"gRPC +(\S+)\nHTTP +(\S+)\n", process.output)
        ).groups()
        self.metadata = {"a2a-version": "1.0"}
        """Of each gRPC call."""
        self.channel = grpc.aio.insecure_channel(
            self.grpc, [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
        )

    def call(self, operation: AnyOperation, request: Any) -> Any:
        """A gRPC call, to await or to iterate."""
        kind: Any = self.channel.unary_stream if operation.streaming else self.channel.unary_unary
        method = kind(f"/{SERVICE}/{operation.name}", type(request).SerializeToString, operation.response.FromString)
        return method(request, metadata=list(self.metadata.items()), timeout=600)

    def reload(self) -> None:
        """Returns when the server has taken up its configuration again."""
        process = self._process
        before = process.output.count(_RELOADED)
        process.popen.send_signal(signal.SIGHUP)
        process.wait_until(lambda: process.output.count(_RELOADED) > before)

    def cpu(self) -> float:
        """Seconds used by all threads. The clock's id is what Linux's `clock_getcpuclockid` gives."""
        return time.clock_gettime(~self.pid << 3 | 2)

    def kib(self) -> int:
        """Resident memory."""
        return int(Path(f"/proc/{self.pid}/status").read_text().partition("VmRSS:")[2].split()[0])


@asynccontextmanager
async def started(*commands: Command) -> AsyncIterator[list[Server]]:
    """Fresh processes, each in an empty directory of its own."""
    async with AsyncExitStack() as stack:
        environment = {"PYTHONPATH": f"{ROOT}:{ROOT / 'bridge'}"}
        processes = [stack.enter_context(Process(command, environment)) for command in commands]
        servers = [Server(process) for process in processes]
        for server in servers:
            await stack.enter_async_context(server.channel)
        yield servers


_KEPT: ContextVar[tuple[AsyncExitStack, dict[str, Server]] | None] = ContextVar("kept", default=None)


@asynccontextmanager
async def keeping() -> AsyncIterator[None]:
    """Within this, `named` starts each server only once. That spoils figures, and saves most of a quick run's time."""
    async with AsyncExitStack() as stack:
        token = _KEPT.set((stack, {}))
        stack.callback(_KEPT.reset, token)
        yield


@asynccontextmanager
async def named(*names: str) -> AsyncIterator[dict[str, Server]]:
    async with AsyncExitStack() as own:
        stack, running = _KEPT.get() or (own, {})
        missing = [name for name in names if name not in running]
        servers = await stack.enter_async_context(started(*(COMMANDS[name] for name in missing)))
        running.update(zip(missing, servers, strict=True))
        yield {name: running[name] for name in names}

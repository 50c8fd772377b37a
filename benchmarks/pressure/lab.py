"""Servers to measure, and the size at which to do so."""

import asyncio
import socket
import time
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tests.support.calls import client
from tests.support.processes import ROOT, Served

MB = 1_000_000
_IDLE_PERCENT = 1
SERVE = ("serve", "benchmarks.pressure.agent:pressed", "--webhook-allow", "127.0.0.1", "--log-level", "info")
RATIONED = (*SERVE, "--max-turns", "2", "--max-turns-per-caller", "1", "--max-buffered-bytes", "256MiB")


@dataclass(frozen=True)
class Lab:
    folder: Path
    shrink: int
    """Divides the count or the size that a measurement names."""
    reusing: AsyncExitStack | None = None
    """Set for a quick run, whose figures mean nothing. It starts each kind of server once, and hardly waits."""
    _started: dict[tuple[str, ...], Any] = field(default_factory=dict)

    def count(self, full: int) -> int:
        return max(full // self.shrink, 2)

    def seconds(self, full: float) -> float:
        return full / 100 if self.reusing else full

    def new_path(self) -> Path:
        return self.folder / str(uuid.uuid4())

    @asynccontextmanager
    async def process(self, *command: str) -> AsyncIterator[Any]:
        with await asyncio.to_thread(Served, *command, env={"PYTHONPATH": str(ROOT)}) as server:
            yield server

    @asynccontextmanager
    async def server(self, *command: str) -> AsyncIterator[Any]:
        """By default, the agent on SQLite. It has answered a call on each transport."""
        command = command or SERVE
        async with AsyncExitStack() as own:
            server = self._started.get(command)
            if server is None:
                server = await (self.reusing or own).enter_async_context(self.process(*command))
                for dialect in ("grpc", "1.0"):
                    async with client(server, dialect) as calls:
                        await calls.send("hello")
            if self.reusing:
                self._started[command] = server
            yield server

    async def until_idle(self, server: Any) -> None:
        while await self.idle_cpu(server, 3) > _IDLE_PERCENT and not self.reusing:
            pass

    async def idle_cpu(self, server: Any, seconds: float = 40) -> float:
        """The percentage of a core that a server uses while nobody calls it."""
        clock = ~server.popen.pid << 3 | 2
        began = time.monotonic()
        before = time.clock_gettime(clock)
        await asyncio.sleep(self.seconds(seconds))
        return 100 * (time.clock_gettime(clock) - before) / (time.monotonic() - began)


@contextmanager
def dead_address() -> Iterator[str]:
    """A URL of our own at which connections are refused."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"

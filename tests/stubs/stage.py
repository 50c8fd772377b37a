"""A typed agent that a test steers, behind TLS, a key and a cutter, for programs in any language to call."""

import asyncio
import os
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from a2a_grpc import agent
from a2a_grpc import types as t
from a2a_grpc.demo import demo
from tests.support.calls import running
from tests.support.cutter import Cutter

KEY = "key-of-alice"
FILE_SIZE = 5_000_000
END = None


class Puppet:
    """The demo agent, with a few more words. `drip` writes what the test puts in `chunks`, until END."""

    def __init__(self, cutter):
        self.cutter = cutter
        self.chunks = asyncio.Queue()
        self.runs = []
        """The call of each turn."""
        self.begun = asyncio.Event()
        self.ended = asyncio.Event()
        self.agent = agent(name="Travel", description="Plans a trip.")(self._converse)

    async def _converse(self, turn):
        self.runs.append(turn.call)
        if turn.text == "unheard":
            self.cutter.muted = True  # The first event is still on its way to the cutter, which shares our loop.
        self.begun.set()
        if turn.text in ("drip", "unheard"):
            await self._drip(turn)
        elif turn.text == "file":
            await turn.add_artifact(t.Part(raw=bytes(FILE_SIZE)))
        elif turn.text == "half":
            await turn.add_artifact("first half")
            await turn.require_input("and the rest?")
        else:
            await demo.executor(turn)
        self.ended.set()

    async def _drip(self, turn):
        async with turn.artifact("drops") as out:
            while (chunk := await self.chunks.get()) is not END:
                await out.write(chunk)

    def write(self, *chunks):
        for chunk in chunks:
            self.chunks.put_nowait(chunk)


@dataclass
class Stage:
    puppet: Puppet
    cutter: Cutter
    url: str
    env: dict

    @asynccontextmanager
    async def start(self, command, *arguments, **env):
        """A program that is given the agent's URL, and then the arguments."""
        words = map(str, command(self.url, *arguments))
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *words, env=os.environ | self.env | env, stdout=pipe, stderr=pipe
        )
        try:
            yield Program(process)
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()

    async def run(self, command, *arguments, code=0, **env):
        async with self.start(command, *arguments, **env) as program:
            return await program.finish(code)


class Program:
    def __init__(self, process):
        self._process = process
        self._lines = []

    async def prints(self, line):
        """Waits until it has printed that line."""
        while line not in self._lines:
            printed = await self._process.stdout.readline()
            assert printed, f"it ended before {line!r}: {self._lines}\n{await self._process.stderr.read()}"
            self._lines.append(printed.decode().rstrip("\r\n"))

    async def finish(self, code=0):
        """All of its lines."""
        rest, complaints = await self._process.communicate()
        self._lines += rest.decode().splitlines()
        assert self._process.returncode == code, f"{self._lines}\n{complaints.decode()}"
        return self._lines


@asynccontextmanager
async def staged(way, authority, keys):
    """Serves a puppet "direct", or "bridged" as one tenant of a plain bridge. Only gRPC goes through the cutter."""
    async with AsyncExitStack() as stack:
        cutter = await stack.enter_async_context(Cutter())
        puppet = Puppet(cutter)
        public_grpc = await cutter.front(lambda: int(front.grpc.rpartition(":")[2]))
        options = {"public_grpc": public_grpc, **authority.serving}
        if way == "direct":
            front = await stack.enter_async_context(running(puppet.agent, api_keys=keys, **options))
            url = front.url
        else:
            behind = await stack.enter_async_context(running(puppet.agent, api_keys=keys))
            agents = {"trips": {"upstream": behind.url}, "other": {"upstream": behind.url}}
            front = await stack.enter_async_context(running(None, agents=agents, **options))
            url = f"{front.url}/trips"
        yield Stage(puppet, cutter, url, {"A2A_CA": str(authority.path), "A2A_API_KEY": KEY})

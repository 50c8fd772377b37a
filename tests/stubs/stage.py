"""A typed agent that a test steers, behind TLS, a key and a cutter, for programs in any language to call."""

import asyncio
import os
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field

from a2a_grpc import agent
from a2a_grpc import types as t
from a2a_grpc.demo import demo
from a2a_grpc_bridge import codec
from tests.support.calls import running
from tests.support.cutter import Cutter

KEY = "key-of-alice"
FILE_SIZE = 5_000_000
END = None


class Order(BaseModel):
    city: str = Field(description="Where to fly.", examples=["Oslo"])
    seats: int = Field(ge=1, le=9, examples=[2])
    cabin: Literal["economy", "business"] = "economy"
    note: str = ""


class Booking(BaseModel):
    reference: str
    gate: str = "none"
    euros: int = 0


class LaterOrder(BaseModel, title="Order"):
    """It has lost the note, gained a meal and a cabin, and changed its order."""

    meal: str = "soup"
    cabin: Literal["first", "business", "economy"] = "economy"
    seats: int
    city: str


class LaterBooking(BaseModel, title="Booking"):
    """It has lost the gate, gained a terminal, and changed its order."""

    terminal: str = "T2"
    euros: int = 0
    reference: str


class Puppet:
    """The demo agent, with a few more words and a skill. `drip` writes what the test puts in `chunks`, until END."""

    def __init__(self, cutter=None, order_type=Order, booking_type=Booking):
        self.cutter = cutter
        self.chunks = asyncio.Queue()
        self.runs = []
        """The call of each turn."""
        self.begun = asyncio.Event()
        self.ended = asyncio.Event()
        self.agent = agent(name="Travel", description="Plans a trip.")(self._converse)
        self.plan = ""
        """What the skill does before it books: drip, unheard, ask or fail."""
        self.orders = []

        @self.agent.skill
        async def book(turn, order: order_type) -> booking_type:
            """Books a flight."""
            self.orders.append(order)
            self._begin(turn, self.plan)
            if self.plan == "fail":
                return await turn.fail("sold out")
            if self.plan == "ask" and turn.text != "yes":
                return await turn.require_input("Go ahead?")
            if self.plan in ("drip", "unheard"):
                await self._drip(turn)
            self.ended.set()
            return booking_type(reference=f"{order.city}-{order.seats}", euros=420)

    def _begin(self, turn, word):
        self.runs.append(turn.call)
        if word == "unheard":
            self.cutter.muted = True  # The first event is still on its way to the cutter, which shares our loop.
        self.begun.set()

    async def _converse(self, turn):
        self._begin(turn, turn.text)
        if turn.text in ("drip", "unheard"):
            await self._drip(turn)
        elif turn.text == "go on":
            self.write("c", END)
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


def card_file(folder):
    """The puppet's card, for `--agent-card`."""
    path = folder / "card.json"
    path.write_bytes(codec.dumps(codec.encode(Puppet().agent.card)))
    return path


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
async def staged(way, authority, keys, *models):
    """Serves a puppet "direct", or "bridged" as one tenant of a plain bridge. Only gRPC goes through the cutter."""
    async with AsyncExitStack() as stack:
        cutter = await stack.enter_async_context(Cutter())
        puppet = Puppet(cutter, *models)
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

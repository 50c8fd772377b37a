"""A server whose files a test rewrites and reloads, and an agent whose turns last until the test says so."""

import asyncio
import json
from collections import defaultdict
from contextlib import asynccontextmanager
from functools import partial

from a2a_grpc import agent
from a2a_grpc import types as t
from a2a_grpc.demo import demo
from a2a_grpc_bridge.app.assembly import Assembly
from a2a_grpc_bridge.app.listening import listen
from a2a_grpc_bridge.app.reloading import Reloader
from a2a_grpc_bridge.settings import load_settings
from tests.support.calls import eventually, running


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, default=str)


def key_of(name):
    return {"x-api-key": f"key-of-{name}"}


class Files:
    def __init__(self, folder):
        self.config = folder / "bridge.toml"
        self.keys = folder / "keys.txt"
        self.options = {}

    def write(self, **changes):
        """An option that is None is taken out."""
        self.options = {name: value for name, value in (self.options | changes).items() if value is not None}
        self.config.write_text("".join(f"{name} = {toml(value)}\n" for name, value in self.options.items()))

    def write_keys(self, *names):
        self.keys.write_text("".join(f"{name}:key-of-{name}\n" for name in names))
        return self.keys


class Reloadable:
    def __init__(self, listening, files, read):
        self.url = listening.server.url
        self.grpc = listening.server.grpc
        self._files = files
        self._reloader = Reloader(listening, read)

    async def reload(self, **changes):
        if changes:
            self._files.write(**changes)
        await self._reloader.reload()


@asynccontextmanager
async def reloadable(files, served=None, **options):
    """In this process, where a test can count its tasks and objects. `reload` does what SIGHUP does."""
    files.write(**{"grpc": "127.0.0.1:0", "http": "127.0.0.1:0", "grace": 0} | options)
    read = partial(load_settings, config=files.config)
    async with listen(Assembly(served, read())) as listening:
        yield Reloadable(listening, files, read)


class Holder:
    """`hold X` writes a chunk and waits for `release(X)`. `name` gives its name, and the rest is as the demo's."""

    def __init__(self, name="held"):
        self.holding = set()
        self._gates = defaultdict(asyncio.Event)

        @agent(name=name, extended_card=t.AgentCard(name=name))
        async def hold(turn):
            """Waits."""
            if turn.text == "name":
                await turn.add_artifact(name)
            elif turn.text.startswith("hold "):
                await self._hold(turn, turn.text.removeprefix("hold "))
                await turn.add_artifact(f"released by {name}")
            else:
                await demo.executor(turn)

        self.agent = hold

    async def _hold(self, turn, gate):
        await turn.add_artifact("holding")
        self.holding.add(gate)
        try:
            await self._gates[gate].wait()
        finally:
            self.holding.discard(gate)

    def release(self, *gates):
        for gate in gates:
            self._gates[gate].set()

    async def holds(self, *gates):
        await eventually(lambda: self.holding.issuperset(gates))


@asynccontextmanager
async def holder(name="held", **options):
    held = Holder(name)
    async with running(held.agent, **options) as server:
        held.url = server.url
        held.grpc = server.grpc
        yield held

"""A real agent whose `slow` lasts until the test says so."""

from tests.support.peers import OFFLINE, agent_script, python_with
from tests.support.processes import Process, free_port

LAUNCHER = """
import asyncio, os, runpy, sys

sleep = asyncio.sleep
script = sys.argv.pop(1)
gate = sys.argv.pop()

async def gated(seconds, *rest):
    if seconds != 30:
        return await sleep(seconds, *rest)
    open(gate + ".reached", "w").close()
    while not os.path.exists(gate):
        await sleep(0.02)

asyncio.sleep = gated
runpy.run_path(script, run_name="__main__")
"""


class GatedAgent(Process):
    def __init__(self, name, gate, port=None):
        self.name = name
        self.port = port or free_port()
        self._gate = gate
        self.url = f"http://127.0.0.1:{self.port}"
        script = agent_script(name)
        super().__init__([python_with(name), "-P", "-c", LAUNCHER, script, self.port, gate], env=OFFLINE)
        self.wait_for_port(self.port)

    def is_slow(self):
        return self._gate.with_suffix(".reached").exists()

    def finish(self):
        self._gate.touch()

    def again(self):
        """The same agent at the same address, with nothing in its memory."""
        return GatedAgent(self.name, self._gate, self.port)

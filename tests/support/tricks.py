"""The demo agent, with more tricks for tests of crashes and replicas. `serve` runs it as a process."""

import asyncio
import itertools
import os

from a2a_grpc import agent
from a2a_grpc.demo import demo
from tests.support.processes import ROOT, Served


@agent(name="Tricky")
async def tricky(turn):
    """Also acts on: flood, drip, quick, until FILE, mark FILE and again."""
    word, _, rest = turn.text.partition(" ")
    if word in ("flood", "drip"):
        async with turn.artifact() as out:
            for index in itertools.count():
                await out.write(f"{index:015d} ")
                await asyncio.sleep(0.005 if word == "drip" else 0)
    elif word == "until":
        async with turn.artifact() as out:
            for index in itertools.count():
                await out.write(f"{index:015d} ")
                if os.path.exists(rest):
                    return
                await asyncio.sleep(0.02)
    elif word == "quick":
        await asyncio.sleep(float(rest))
    elif word == "mark":
        with open(rest, "a") as marks:
            marks.write("x")
    elif word == "again":
        await turn.require_input(f"and after {rest}?")
    else:
        await demo.executor(turn)


def serve(store, *arguments):
    return Served("serve", "tests.support.tricks:tricky", "--store", store, *arguments, env={"PYTHONPATH": str(ROOT)})

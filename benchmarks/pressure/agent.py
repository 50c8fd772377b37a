"""The agent that is put under pressure."""

import asyncio
import os
from pathlib import Path

from a2a_grpc import Turn, agent


@agent()
async def pressed(turn: Turn) -> None:
    """Does what the words of the first part say: `make:BYTES`, `steps:COUNT`, `sleep:SECONDS`, `until:FILE`, `ask`."""
    for word in turn.message.parts[0].text.split():
        verb, _, amount = word.partition(":")
        if verb == "make":
            await turn.add_artifact(os.urandom(int(amount)))
        elif verb == "steps":
            for step in range(int(amount)):
                await turn.progress(f"step {step}")
        elif verb == "sleep":
            await asyncio.sleep(float(amount))
        elif verb == "until":
            async with turn.artifact() as out:
                while not await asyncio.to_thread(Path(amount).exists):
                    await out.write("x")
                    await asyncio.sleep(0.1)
        elif verb == "ask":
            await turn.require_input("more?")

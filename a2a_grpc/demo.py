"""The agent behind `a2a-grpc serve --demo`."""

import asyncio
import re

from a2a_grpc import Turn, agent

_COUNTED = re.compile(r"(chunks|tick) ([0-9]{1,9})")


@agent(name="Demo")
async def demo(turn: Turn) -> None:
    """Echoes a message. Or try: ask, chunks N, tick N, slow, fail."""
    text = turn.text
    if text == "ask":
        await turn.require_input("which?")
    elif text == "slow":
        await asyncio.sleep(600)
    elif text == "fail":
        raise RuntimeError("the demo agent was asked to fail")
    elif counted := _COUNTED.fullmatch(text):
        async with turn.artifact("chunks") as out:
            for index in range(int(counted[2])):
                if index and counted[1] == "tick":
                    await asyncio.sleep(0.1)
                await out.write(f"{index:015d} ")
    else:
        await turn.add_artifact(*turn.message.parts, name="echo")

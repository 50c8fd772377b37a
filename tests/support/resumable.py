"""An agent whose output shows which run of a turn wrote each chunk. `serve` runs it as a process."""

import asyncio
import secrets

from a2a_grpc import agent
from tests.support.processes import ROOT, Served


@agent(resume=True, ordered=True)
async def scribe(turn):
    """Takes `HOW COUNT NAME`. After a resume it will continue its artifact, replace it, or repeat it exactly."""
    how, count, name = turn.text.split()
    run = "same" if how == "repeat" else secrets.token_hex(4)
    first = (turn.saved or {}).get("next", 0) if how == "continue" else 0
    runs = (turn.saved or {}).get("runs", 0) + 1
    await turn.save({"next": first, "runs": runs})
    async with turn.artifact(id="text", append=how == "continue") as out:
        for index in range(first, int(count)):
            await out.write(f"{index}:{run} ")
            if how == "continue":
                await turn.save({"next": index + 1, "runs": runs})
            await asyncio.sleep(0.02)
    names = [*(await turn.load_context() or []), name]
    await turn.save_context(names)
    return {"runs": runs, "names": names}


def serve(store, *arguments):
    environment = {"PYTHONPATH": str(ROOT)}
    return Served("serve", "tests.support.resumable:scribe", "--store", store, *arguments, env=environment)

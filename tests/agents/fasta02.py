# The worker loop is serial, so "slow" runs as a background task; otherwise it would hold up every other call.
import asyncio
import sys
from contextlib import asynccontextmanager

import uvicorn
from fasta2a import FastA2A, Worker
from fasta2a.broker import InMemoryBroker
from fasta2a.storage import InMemoryStorage

PORT = int(sys.argv[1])
running = {}


def part(text):
    return {"type": "text", "text": text}


class Zoo(Worker):
    async def run_task(self, params):
        tid, parts = params["id"], params["message"]["parts"]
        text = next((p["text"] for p in parts if "text" in p), "")
        await self.storage.update_task(tid, state="working")
        if text == "ask":
            await self.storage.update_task(
                tid, state="input-required", message={"role": "agent", "parts": [part("which?")]}
            )
        elif text == "fail":
            raise RuntimeError("boom")
        elif text == "slow":
            running[tid] = asyncio.create_task(self.slow(tid, parts))
        elif text == "chunks":  # this release cannot stream
            await self.storage.update_task(
                tid,
                state="completed",
                artifacts=[
                    {"index": 0, "append": i > 0, "last_chunk": i == 2, "parts": [part(c)]} for i, c in enumerate("abc")
                ],
            )
        else:
            await self.echo(tid, parts)

    async def echo(self, tid, parts):
        await self.storage.update_task(tid, state="completed", artifacts=[{"index": 0, "name": "echo", "parts": parts}])

    async def slow(self, tid, parts):
        await asyncio.sleep(30)
        running.pop(tid, None)
        await self.echo(tid, parts)

    async def cancel_task(self, params):
        if job := running.pop(params["id"], None):
            job.cancel()
            await self.storage.update_task(params["id"], state="canceled")

    def build_message_history(self, history):
        return history

    def build_artifacts(self, result):
        return []


storage, broker = InMemoryStorage(), InMemoryBroker()


@asynccontextmanager
async def lifespan(app):
    async with app.task_manager, Zoo(broker=broker, storage=storage).run():
        yield


app = FastA2A(storage=storage, broker=broker, name="zoo", url=f"http://127.0.0.1:{PORT}", lifespan=lifespan)
uvicorn.run(app, host="127.0.0.1", port=PORT, log_level="warning")
